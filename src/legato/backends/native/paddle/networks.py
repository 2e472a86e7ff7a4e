"""Paddle's layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle

from legato.backends.native import images, indexing, layers, recurrent, shapes
from legato.backends.native._primitives import Absent, Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, give_up_unless, is_finite, kind_of, single
from legato.backends.native.paddle import draws
from legato.backends.native.paddle.common import SOFTMAX_FLOOR, on_floats, op, rule
from legato.backends.native.paddle.provenance import note_convolved
from legato.backends.native.table import Rule, require

CELLS = {"LSTM": recurrent.lstm, "GRU": recurrent.gru, "RNN_TANH": recurrent.with_tanh}
# Older releases round the factors of a resizing to float32.
HAS_WIDE_SCALES = (int(paddle.version.major), int(paddle.version.minor)) >= (3, 3)


def in_format(b: Builder, x: Tensor, data_format: str, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """`compute` takes and gives a tensor with its channels first."""
    if data_format == "NCHW":
        return compute(x)
    require(data_format == "NHWC", "the data format is not known")
    return images.channels_last(b, compute(images.channels_first(b, x)))


@rule("layer_norm")
def layer_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float, axis: int) -> Tensor:
    require(all(part is None or part.ndim == 1 for part in (weight, bias)), "the weight or the bias is not a vector")
    require(not (weight and b.is_tracked(x)) or b.is_tracked(weight), "Paddle's gradient passes over a frozen weight")
    return layers.layer_norm(b, x, axis, weight, bias, single(epsilon))


@rule("batch_norm")
def batch_norm(b: Builder, x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    is_test, momentum, epsilon, data_format, use_global_stats, trainable_statistics = settings
    require(not (is_test and trainable_statistics), "its statistics are trainable")
    require(not b.is_tracked(mean) and not b.is_tracked(variance), "a running statistic needs a gradient")
    require(
        len({b.is_tracked(part) for part in (weight, bias) if part}) < 2,
        "Paddle gives the weight and the bias their gradients only together",
    )

    def compute(x: Tensor) -> Tensor:
        if is_test or use_global_stats:
            return layers.batch_norm(b, x, mean, variance, weight, bias, single(epsilon))
        others = [part for part in (x, weight, bias) if part]
        require(x.ndim < 6 and mean.is_row_major and variance.is_row_major, "an operand does not fit the kernel")
        require(not any(mean.shares_memory(one) or variance.shares_memory(one) for one in others), "operands overlap")
        result, *statistics = layers.norm_of_batch(b, x, weight, bias, single(epsilon))
        for average, own in zip((mean, variance), statistics, strict=True):
            layers.update_average(b, average, single(momentum), own, 1 - single(momentum))
        return result

    return note_convolved(b, shapes.row_major(b, in_format(b, x, data_format, compute)), x), *[Absent(x.dtype)] * 5


@rule("group_norm")
def group_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float, groups: int, data_format: str) -> Tensor:
    require(
        weight or not any(part and b.is_tracked(part) for part in (x, bias)),
        "Paddle's gradient is another without a weight",
    )
    if weight and any(part and b.is_tracked(part) for part in (x, weight)):
        # Paddle's gradient finds the normalised input by dividing by the weight, and takes zero where it cannot.
        give_up_unless(b, b.map("ne", weight.dtype, weight.detached(), 0))
    return in_format(b, x, data_format, lambda x: layers.group_norm(b, x, groups, weight, bias, epsilon))


@rule("instance_norm")
def instance_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float) -> Tensor:
    require(2 < x.ndim < 6, "it has fewer than three axes or more than five")
    return layers.group_norm(b, x, x.shape[1], weight, bias, single(epsilon))


@rule("dropout")
def dropout(b: Builder, x: Tensor, seed: Any, p: float, is_test: bool, mode: str, *seeding: Any) -> Tensor:
    require(x.dtype in ("float32", "float64") and type(is_test) is bool, "there is no kernel for this type")
    if not is_test:
        require(seed is None and seeding[1:] == (False,) and 0 < single(p) < 1, "it has a seed, or drops none or all")
        dropped = shapes.reshape(b, draws.below(b, x.size, single(p)), x.shape)
        kept = b.map("div", x.dtype, x, single(1 - single(p))) if mode == "upscale_in_train" else x
        return b.map("where", x.dtype, dropped, 0, kept)
    require(not b.is_tracked(x), "Paddle's gradient of an idle dropout goes by a mask that it has not made")
    if mode == "upscale_in_train":
        return b.copy(x, x.dtype, True)
    require(x.ndim > 1, "Paddle scales only what it can see as a matrix")
    return b.map("mul", x.dtype, x, single(1 - single(p)))


@rule("logsigmoid")
@on_floats
def log_sigmoid(b: Builder, x: Tensor) -> Tensor:
    give_up_unless(b, is_finite(b, x.detached()))
    return layers.log_sigmoid(b, x)


@rule("embedding")
def embedding(b: Builder, indices: Tensor, weight: Tensor, padding_index: int, sparse: bool) -> Tensor:
    require(weight.ndim == 2, "the table is not a matrix")
    require(kind_of(weight) == FLOAT or weight.dtype == "int8", "there is no kernel for this type")
    require(not (sparse and b.is_tracked(weight)), "its gradient is sparse")
    rows = indexing.take(b, weight, indices, 0)
    if padding_index == -1:
        return rows
    is_padding = b.map("eq", indices.dtype, shapes.unsqueeze(b, indices, -1), padding_index)
    return b.map("where", rows.dtype, is_padding, 0, rows)


@rule("rnn")
def rnn(b: Builder, x: Tensor, states: Any, weights: Any, lengths: None, _state: None, *settings: Any) -> Any:
    p, is_bidirectional, input_size, hidden_size, depth, mode, _seed, is_test = settings
    require(lengths is None and (p == 0 or is_test), "it has lengths, or draws random numbers")
    require(mode in CELLS and len(states) == 1 + (mode == "LSTM"), "this kind of cell has no kernel")
    require(not is_test or not any(map(b.is_tracked, (x, *states, *weights))), "Paddle keeps nothing for its gradient")
    directions = 2 if is_bidirectional else 1
    runs = depth * directions
    require(
        len(weights) == 4 * runs and x.shape[-1:] == (input_size,) and states[0].shape[-1:] == (hidden_size,),
        "the parameters do not fit the layers",
    )
    groups = [
        (*weights[2 * run : 2 * run + 2], *weights[2 * (runs + run) : 2 * (runs + run) + 2]) for run in range(runs)
    ]
    outputs, *ends = recurrent.unroll(b, CELLS[mode], x, states, groups, directions)
    return outputs, Absent("uint8"), ends


def sides(x: Tensor, padding: Any, algorithm: str, size: Any, stride: Any) -> tuple[Any, Any]:
    """The padding before and after the height and the width."""
    if algorithm == "EXPLICIT":
        return (padding[::2], padding[1::2]) if len(padding) == 4 else (padding, padding)
    if algorithm == "VALID":
        return (0, 0), (0, 0)
    require(algorithm == "SAME", "the padding algorithm is not known")
    totals = [max(-n % step + taps - step, 0) for n, taps, step in zip(x.shape[2:], size, stride, strict=True)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


@rule("conv2d")
def conv2d(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, algorithm: str, *settings: Any) -> Tensor:
    dilation, groups, data_format = settings

    def compute(x: Tensor) -> Tensor:
        require(
            x.shape[1] == groups * weight.shape[1] and (algorithm != "SAME" or images.pair(dilation) == (1, 1)),
            "the groups do not fit the channels, or SAME padding is dilated",
        )
        return b.convolution(x, weight, None, stride, dilation, *sides(x, padding, algorithm, weight.shape[2:], stride))

    return note_convolved(b, in_format(b, x, data_format, compute))


@rule("conv2d_transpose")
def conv2d_transpose(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, *settings: Any) -> Tensor:
    extra, output_size, algorithm, groups, dilation, data_format = settings
    require(
        not output_size and algorithm == "EXPLICIT" and groups == 1 and images.pair(dilation) == (1, 1),
        "it has an output size, groups, dilation or automatic padding",
    )
    return in_format(
        b, x, data_format, lambda x: images.transposed_convolution(b, x, weight, None, stride, padding, extra or 0)
    )


@rule("depthwise_conv2d")
def depthwise_conv2d(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, *settings: Any) -> Tensor:
    algorithm, groups, dilation, data_format = settings
    return conv2d(b, x, weight, stride, padding, algorithm, dilation, groups, data_format)


@rule("pool2d")
def pool2d(b: Builder, x: Tensor, size: Any, stride: Any, padding: Any, *settings: Any) -> Tensor:
    ceil_mode, exclusive, data_format, kind, is_global, adaptive, algorithm = settings
    require(
        algorithm == "EXPLICIT" and not is_global and (kind == "avg" or not adaptive),
        "the pooling is global, adaptive and of maxima, or padded automatically",
    )
    if adaptive:
        return in_format(b, x, data_format, lambda x: images.adaptive_mean(b, x, images.pair(size)))
    options = {"ceil_mode": ceil_mode, "starts_inside": False, "counts_padding": not exclusive}
    name = {"max": "max", "avg": "mean"}[kind]
    return in_format(b, x, data_format, lambda x: images.pool(b, name, x, (size, stride, padding, 1), **options))


@rule("nearest_interp bilinear_interp")
def interpolate(b: Builder, x: Tensor, *settings: Any) -> Tensor:
    *as_tensors, data_format, _depth, height, width, scales, method, corners, align_mode = settings
    require(
        as_tensors == [None] * 3 and x.dtype == "float32" and x.ndim == 4 and data_format == "NCHW",
        "only float32 images with the channels first, and sizes that are numbers, have kernels",
    )
    old = x.shape[2:]
    require(
        HAS_WIDE_SCALES or all(single(scale) == scale for scale in scales), "this release rounds the factor to float32"
    )
    sizes = [int(size * scale) for size, scale in zip(old, scales, strict=True)] if scales else [height, width]
    steps = [1 / scale for scale in scales] if scales else [old[0] / height, old[1] / width]
    require(min(sizes) > 1 and tuple(sizes) != old, "a size becomes one, or none changes")
    if method == "bilinear":
        return images.linear(b, x, sizes, steps, corners=corners, centred=align_mode == 0)
    require(not corners, "nearest resizing aligns the corners")
    return images.nearest(b, x, sizes, steps)


@rule("pad3d")
def pad3d(b: Builder, x: Tensor, amounts: Any, mode: str, value: float, data_format: str) -> Tensor:
    require(
        x.ndim == 5 and len(amounts) == 6 and data_format == "NCDHW" and x.dtype in ("float32", "float64"),
        "only floats of five axes with the channels first have a kernel",
    )
    before, after = [0, 0, *amounts[-2::-2]], [0, 0, *amounts[::-2]]
    if mode == "constant":
        return b.pad(x, before, after, value)
    return shapes.pad_with_edges(b, x, before, after, mode)


def shuffling(shuffle: Callable[[Builder, Tensor, int], Tensor]) -> Rule:
    def compute(b: Builder, x: Tensor, factor: int, data_format: str) -> Tensor:
        require(data_format == "NCHW", "the channels are not first")
        return shuffle(b, x, factor)

    return on_floats(compute)


op("pad", on_floats(lambda b, x, amounts, value: b.pad(x, amounts[::2], amounts[1::2], value)))
op("pixel_shuffle", shuffling(images.pixel_shuffle))
op("pixel_unshuffle", shuffling(images.pixel_unshuffle))
op("channel_shuffle", shuffling(images.channel_shuffle))
op("softmax", lambda b, x, axis: layers.softmax(b, x, axis, False, SOFTMAX_FLOOR))
op("log_softmax", lambda b, x, axis: layers.softmax(b, x, axis, True, SOFTMAX_FLOOR))
