"""PyTorch's layers."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch

from legato.backends.native import arithmetic, images, indexing, layers, recurrent, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import HALVES
from legato.backends.native.table import Rule, require
from legato.backends.native.torch import draws
from legato.backends.native.torch.common import (
    as_if_empty_like,
    in_format,
    in_mixed_single,
    in_single,
    name_of,
    rule,
)
from legato.backends.native.torch.rounding import compiled_multiply_add, require_no_faster_unit


def softmax(logarithm: bool) -> Rule:
    def compute(b: Builder, input: Tensor, dim: int, dtype: Any = None) -> Tensor:
        x = arithmetic.converted(b, input, name_of(dtype) if dtype else input.dtype)
        return in_single(layers.softmax)(b, x, dim, logarithm)  # type: ignore[no-any-return]

    return compute


rule.add("softmax", softmax(False))
rule.add("log_softmax", softmax(True))


@rule("layer_norm")
@in_mixed_single
def layer_norm(
    b: Builder, input: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, cudnn: bool = True
) -> Tensor:
    require(
        all(part is None or part.shape == tuple(shape) for part in (weight, bias)),
        "the weight or the bias has other sizes",
    )
    require(input.shape[-len(shape) :] == tuple(shape), "the normalized sizes are not the last ones")
    return layers.layer_norm(b, input, -len(shape), weight, bias, eps)


@rule("rms_norm")
@in_single
def rms_norm(b: Builder, input: Tensor, shape: Any, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    require(
        input.shape[-len(shape) :] == tuple(shape) and input.is_row_major,
        "the normalized sizes are not the last ones, or the input is not row-major",
    )
    require(
        weight is None or (weight.shape, weight.dtype) == (tuple(shape), input.dtype),
        "the weight has other sizes or another type",
    )
    require(arithmetic.kind_of(input) == arithmetic.FLOAT, "it is not of floats")
    epsilon = torch.finfo(getattr(torch, input.dtype)).eps if eps is None else eps
    return layers.rms_norm(b, input, len(shape), weight, epsilon)


@rule("group_norm")
@in_mixed_single
def group_norm(
    b: Builder, input: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, cudnn: bool = True
) -> Tensor:
    return in_format(b, layers.group_norm(b, input, groups, weight, bias, eps), input)


@rule("instance_norm")
def instance_norm(b: Builder, x: Tensor, weight: Any, bias: Any, mean: None, var: None, *rest: Any) -> Tensor:
    uses_input, _momentum, epsilon, _cudnn = rest
    require(uses_input is True and mean is None and var is None and x.ndim > 2, "it keeps statistics")
    return layers.group_norm(b, x, x.shape[1], weight, bias, epsilon)


@rule("batch_norm")
def batch_norm(
    b: Builder, x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, training: bool, *rest: Any
) -> Tensor:
    momentum, epsilon, _cudnn = rest
    require(type(training) is bool, "`training` is not a bool")
    require(not any(part and b.is_tracked(part) for part in (mean, var)), "a running statistic needs a gradient")
    require(training or (mean and var), "it has no statistics")
    is_last = x.ndim == 4 and shapes.permute(b, x, (0, 2, 3, 1)).is_row_major
    is_plain = (x.is_row_major or is_last) and all(
        part is None or part.is_row_major for part in (weight, bias, mean, var)
    )
    require(is_plain or not training, "only a dense batch has a kernel for its statistics")
    if is_plain:
        if training:
            require(not mean or mean.dtype not in HALVES, "there is no kernel for this type")
            result = trained_batch_norm(b, x, mean, var, weight, bias, arithmetic.real(momentum), epsilon)
        else:
            result = folded_batch_norm(b, x, mean, var, weight, bias, epsilon)
        # The format goes by where the elements lie, whatever the strides of the unit axes.
        if x.is_row_major:
            return shapes.new_row_major(b, result)
        return images.channels_first(b, images.channels_last(b, result))
    # With any other layout PyTorch subtracts the mean first, and computes in the tensor's own type.
    dtype = x.dtype
    require(dtype not in HALVES, "there is no kernel for this type")
    centred = b.map("sub", dtype, x, layers.by_channel(b, x, mean))
    result = b.map("mul", dtype, centred, b.map("bounded", dtype, layers.inverse_deviation(b, x, var, epsilon)))
    scale, shift = layers.by_channel(b, x, weight) if weight else 1, layers.by_channel(b, x, bias) if bias else 0
    return in_format(b, b.map("affine", dtype, result, scale, shift), x)


@in_mixed_single
def trained_batch_norm(b: Builder, x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, *settings: float) -> Tensor:
    momentum, epsilon = settings
    require((mean is None) == (var is None), "it has only one of the running statistics")
    result, own_mean, own_variance = layers.norm_of_batch(b, x, weight, bias, epsilon)
    if mean:
        others = [part for part in (x, weight, bias) if part]
        require(not any(mean.shares_memory(one) or var.shares_memory(one) for one in others), "operands overlap")
        count = x.size // x.shape[1]
        unbiased = b.map("mul", x.dtype, own_variance.detached(), b.map("div", "float64", count, count - 1))
        layers.update_average(b, mean, 1 - momentum, own_mean, momentum)
        layers.update_average(b, var, 1 - momentum, unbiased, momentum)
    return result


@in_mixed_single
def folded_batch_norm(b: Builder, x: Tensor, *operands: Any) -> Tensor:
    return layers.batch_norm(b, x, *operands, multiply_add=compiled_multiply_add(x.dtype))


@rule("dropout_ alpha_dropout feature_alpha_dropout")
def idle_dropout(b: Builder, input: Tensor, p: float, train: bool) -> Tensor:
    require(0 <= p <= 1 and (train is False or p == 0), "it draws random numbers")
    return input


@rule("dropout")
def dropout(b: Builder, input: Tensor, p: float, train: bool) -> Tensor:
    """PyTorch multiplies, so an infinity that is dropped turns into NaN."""
    if train is not True or not 0 < arithmetic.real(p) < 1:
        return idle_dropout(b, input, p, train)
    require(input.is_dense, "only a dense tensor has a kernel")
    return scaled_by_chance(b, input, p, input.shape, input.strides)


@rule("feature_dropout")
def feature_dropout(b: Builder, input: Tensor, p: float, train: bool) -> Tensor:
    if train is not True or not 0 < arithmetic.real(p) < 1:
        return idle_dropout(b, input, p, train)
    require(input.ndim > 1, "the input has no axis of channels")
    shape = (*input.shape[:2], *[1] * (input.ndim - 2))
    return scaled_by_chance(b, input, p, shape, shapes.row_major_strides(shape))


def scaled_by_chance(b: Builder, x: Tensor, p: float, shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    """The mask has this layout."""
    dtype = x.dtype
    require(arithmetic.kind_of(x) == arithmetic.FLOAT, "it is not of floats")
    kept = b.view(draws.bernoulli(b, math.prod(shape), 1 - p), shape, strides, 0)
    factor = 1 / (1 - p if dtype == "float64" else arithmetic.single(1 - p))
    return b.map("mul", dtype, x, b.view(b.map("mul", dtype, kept, factor), shape, strides, 0))


@rule("log_sigmoid")
@in_single
def log_sigmoid(b: Builder, input: Tensor) -> Tensor:
    require(arithmetic.kind_of(input) == arithmetic.FLOAT, "it is not of floats")
    return shapes.new_row_major(b, layers.log_sigmoid(b, input))


@rule("embedding")
def embedding(
    b: Builder,
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    require(weight.ndim == 2, "the table is not a matrix")
    require(not (b.is_tracked(weight) and (scale_grad_by_freq or sparse)), "its gradient is scaled or sparse")
    require(not b.is_tracked(weight) or padding_idx >= -1, "its padding index counts from the end")
    return indexing.take(b, weight, indices, 0, frozen_row=padding_idx)


def additive(b: Builder, mask: Any, dtype: str) -> Tensor:
    return b.map("where", dtype, mask, 0.0, -math.inf) if mask.dtype == "bool" else arithmetic.converted(b, mask, dtype)


def written_out_attention(
    b: Builder, query: Tensor, key: Tensor, value: Tensor, mask: Any, p: float, is_causal: bool, scale: float | None
) -> Tensor:
    """As PyTorch's math kernel. A query whose keys are all masked is left to that."""
    require(torch._C._get_math_sdp_enabled(), "PyTorch's math kernel is switched off")
    dtype = query.dtype
    require(dtype in ("float32", "float64"), "there is no kernel for this type")
    require(
        query.ndim == key.ndim == value.ndim == 4
        and query.shape[0] == key.shape[0]
        and key.shape[:3] == value.shape[:3],
        "queries, keys and values do not fit",
    )
    require(query.shape[1] % key.shape[1] == 0 and not (mask and is_causal), "the heads or the masks do not fit")
    if query.shape[1] != key.shape[1]:
        key, value = (shapes.repeat_entries(b, part, query.shape[1] // key.shape[1], 1) for part in (key, value))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else arithmetic.real(scale)
    scores = b.map("mul", dtype, b.matmul(query, shapes.swap_axes(b, key), None), scale)
    if is_causal:
        mask = b.map("le", "int64", b.iota(key.shape[2]), shapes.unsqueeze(b, b.iota(query.shape[2]), 1))
    if mask:
        require(mask.dtype in ("bool", dtype) and mask.broadcast(scores.shape), "the mask does not fit the scores")
        scores = b.map("add", dtype, scores, additive(b, mask, dtype))
    weights = b.softmax(scores, False, torch.finfo(getattr(torch, dtype)).min)
    return b.matmul(dropout(b, weights, p, True), value, None)


@rule("scaled_dot_product_attention")
def attention(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    require(torch._C._get_flash_sdp_enabled(), "PyTorch's flash kernel is switched off")
    require(query.ndim == key.ndim == value.ndim == 4, "attention needs four axes")
    require(query.dtype == key.dtype == value.dtype, "operands differ in type")
    require(enable_gqa or query.shape[1] == key.shape[1], "the numbers of heads differ")
    require(not attn_mask or attn_mask.dtype in ("bool", "float32", query.dtype), "the mask has another type")
    # For wider or narrower values PyTorch takes its math kernel too, but ours can still pass over the scores.
    is_uneven = value.shape[-1] != query.shape[-1]
    has_tracked_mask = attn_mask is not None and b.is_tracked(attn_mask)
    if dropout_p != 0 or has_tracked_mask or (is_uneven and any(map(b.is_tracked, (query, key, value)))):
        # The math kernel saves scaled copies of the queries and the keys, and widened ones of halves.
        for part in (query, key, value):
            if part is not value or part.dtype in HALVES:
                b.note_unsaved(part)
        mask = additive(b, attn_mask, "float32") if attn_mask and query.dtype in HALVES else attn_mask
        q, k, v = (b.copy(part, "float32", False) if part.dtype in HALVES else part for part in (query, key, value))
        return arithmetic.converted(
            b, written_out_attention(b, q, k, v, mask, dropout_p, is_causal, scale), query.dtype
        )
    require(all(part.strides[-1] == 1 for part in (query, key, value)), "an operand's last axis has gaps")
    require_no_faster_unit(query, query.size // (query.shape[0] * query.shape[1] * query.shape[-1]))
    if attn_mask is not None:
        require(attn_mask.ndim in (2, 4) and not is_causal, "the mask has three axes, or comes with `is_causal`")
        # PyTorch takes its math kernel, whose result is row-major, for a mask that requires a gradient.
        if query.strides != shapes.row_major_strides(query.shape) or not torch._C._get_math_sdp_enabled():
            b.require_of_input(attn_mask, operator.attrgetter("requires_grad"), False)
        if attn_mask.dtype == "bool" or query.dtype in HALVES:
            attn_mask = additive(b, attn_mask, "float32" if query.dtype in HALVES else query.dtype)
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    require(not is_causal or arithmetic.single(scale) > 0, "PyTorch scales the infinities that hide later keys")
    if not is_uneven:
        return as_if_empty_like(b, b.attention(query, key, value, attn_mask, scale, is_causal), query)
    require(torch._C._get_math_sdp_enabled(), "PyTorch's math kernel is switched off")
    return in_single(lambda b, *parts: b.attention(*parts, attn_mask, scale, is_causal))(b, query, key, value)  # type: ignore[no-any-return]


@rule("_native_multi_head_attention")
def multi_head_attention(b: Builder, query: Tensor, key: Tensor, value: Tensor, *settings: Any) -> Any:
    size, heads, weight, bias, out_weight, out_bias, mask, needs_weights, averages, _mask_type = settings
    require(
        mask is None and query.shape == key.shape == value.shape and weight.shape == (3 * size, size),
        "only unmasked self-attention with packed weights has a kernel",
    )
    batch, length, _ = query.shape
    thirds = (shapes.split(b, part, 0, [size] * 3) for part in (weight, bias))
    queries, keys, values = (
        shapes.swap_axes(b, shapes.reshape(b, layers.linear(b, *operands), (batch, length, heads, -1)), 1, 2)
        for operands in zip((query, key, value), *thirds, strict=True)
    )
    scores = b.matmul(queries, shapes.swap_axes(b, keys), None)
    weights = b.softmax(b.map("mul", query.dtype, scores, (size // heads) ** -0.5), False, -math.inf)
    mixed = shapes.reshape(b, shapes.swap_axes(b, b.matmul(weights, values, None), 1, 2), query.shape)
    result = layers.linear(b, mixed, out_weight, out_bias)
    if not needs_weights:
        return result, None
    return result, arithmetic.reduce(b, "mean", weights, 1, False) if averages else weights


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(b: Builder, x: Tensor, *settings: Any) -> Tensor:
    attending, (uses_gelu, norm_first, epsilon) = settings[:6], settings[6:9]
    norms, (weight, bias, out_weight, out_bias, mask, mask_type) = (settings[9:11], settings[11:13]), settings[13:]

    def attend(x: Tensor) -> Any:
        return multi_head_attention(b, x, x, x, *attending, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = layers.linear(b, x, weight, bias)
        x = layers.gelu(b, x, False) if uses_gelu else arithmetic.relu(b, x)
        return layers.linear(b, x, out_weight, out_bias)

    for block, (scale, shift) in zip((attend, feed_forward), norms, strict=True):
        x = b.map("add", x.dtype, block(b.normalize(x, scale, shift, epsilon) if norm_first else x), x)
        x = x if norm_first else b.normalize(x, scale, shift, epsilon)
    return x


def trains_faster_in_onednn(b: Builder, x: Tensor, hidden_weight: Tensor) -> bool:
    has_onednn = torch._C._has_mkldnn and torch._C._get_mkldnn_enabled() and x.dtype == "float32"
    return has_onednn and b.is_tracked(hidden_weight) and torch.get_num_threads() > 1 and hidden_weight.shape[-1] > 48


def recurrent_layers(cell: recurrent.Cell) -> Rule:
    def compute(b: Builder, x: Tensor, state: Any, parameters: Any, *settings: Any) -> tuple[Tensor, ...]:
        has_biases, depth, p, train, bidirectional, batch_first = settings
        each, directions = 4 if has_biases is True else 2, 2 if bidirectional else 1
        require(
            len(parameters) == each * depth * directions and type(has_biases) is bool,
            "the parameters do not fit the layers",
        )
        require(
            cell is not recurrent.lstm or not trains_faster_in_onednn(b, x, parameters[1]),
            "oneDNN shares an LSTM this wide out among threads better",
        )
        groups = [parameters[start : start + each] for start in range(0, len(parameters), each)]
        steps = shapes.swap_axes(b, x, 0, 1) if batch_first else x
        outputs, *ends = recurrent.unroll(
            b, cell, steps, shapes.spread((state,)), groups, directions, lambda x: dropout(b, x, p, train)
        )
        return shapes.swap_axes(b, outputs, 0, 1) if batch_first else outputs, *ends

    return compute


rule.add("lstm", recurrent_layers(recurrent.lstm))
rule.add("rnn_tanh", recurrent_layers(recurrent.with_tanh))
rule.add("rnn_relu", recurrent_layers(recurrent.simple(arithmetic.relu)))
rule.add("gru", recurrent_layers(recurrent.gru))
rule.add("lstm_cell", lambda b, x, state, *weights: recurrent.step(b, recurrent.lstm, x, state, *weights))
rule.add("gru_cell", lambda b, x, state, *weights: recurrent.step(b, recurrent.gru, x, [state], *weights)[0])
