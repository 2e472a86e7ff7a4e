"""PyTorch's losses. A `reduction` is 0 for none, 1 for the mean and 2 for the sum."""

from __future__ import annotations

from typing import Any

from legato.backends.native import arithmetic, indexing, layers, losses, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.losses import rounded_error, shared_type
from legato.backends.native.table import require
from legato.backends.native.torch.common import rule

NONE, MEAN, SUM = range(3)


def reduced(b: Builder, terms: Tensor, reduction: int, *operands: Tensor | None) -> Tensor:
    require(type(reduction) is int and reduction in (NONE, MEAN, SUM), "the reduction is not known")
    if reduction != NONE:
        return arithmetic.reduce(b, "mean" if reduction == MEAN else "sum", terms, None, False)
    require(
        all(part is None or part.strides == shapes.row_major_strides(part.shape) for part in operands),
        "an operand is not row-major",
    )
    return shapes.new_row_major(b, terms)


@rule("mse_loss")
def mse_loss(b: Builder, input: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    error = b.map("sub", shared_type(input, target), input, target)
    return reduced(b, b.map("mul", error.dtype, error, error), reduction, input, target)


@rule("l1_loss")
def l1_loss(b: Builder, input: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    error = b.map("sub", shared_type(input, target), input, target)
    return reduced(b, b.map("abs", error.dtype, error), reduction, input, target)


@rule("smooth_l1_loss")
def smooth_l1_loss(b: Builder, input: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1.0) -> Tensor:
    return reduced(b, rounded_error(b, input, target, arithmetic.real(beta), 1), reduction, input, target)


@rule("huber_loss")
def huber_loss(b: Builder, input: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1.0) -> Tensor:
    return reduced(b, rounded_error(b, input, target, arithmetic.real(delta), delta), reduction, input, target)


@rule("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    b: Builder, input: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = MEAN
) -> Tensor:
    dtype = shared_type(input, target)
    for factor in filter(None, (weight, pos_weight)):
        require(factor.dtype == dtype and factor.broadcast(input.shape), "a weight does not fit the input")
        require(not b.is_tracked(factor), "a weight needs a gradient")
    terms = losses.binary_entropy_of_logits(b, input, target, pos_weight)
    return reduced(b, b.map("mul", dtype, terms, weight) if weight else terms, reduction, input, target)


@rule("binary_cross_entropy")
def binary_cross_entropy(
    b: Builder, input: Tensor, target: Tensor, weight: None = None, reduction: int = MEAN
) -> Tensor:
    require(weight is None, "it has weights")
    return reduced(b, losses.binary_entropy(b, input, target), reduction, input, target)


@rule("kl_div")
def kl_div(b: Builder, input: Tensor, target: Tensor, reduction: int = MEAN, *, log_target: bool = False) -> Tensor:
    return reduced(b, losses.divergence(b, input, target, log_target), reduction, input, target)


@rule("nll_loss_nd")
def nll_loss(
    b: Builder,
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = MEAN,
    ignore_index: int = -100,
    /,
    *,
    smoothing: float = 0,
) -> Tensor:
    dtype = input.dtype
    require(dtype in ("float32", "float64") and target.dtype == "int64", "there is no kernel for this type")
    require(input.ndim > 1 and target.shape == input.shape[:1] + input.shape[2:], "the target does not fit the input")
    require(weight is None or not b.is_tracked(weight), "a weight needs a gradient")
    terms, counts, labels = losses.picked(b, input, shapes.unsqueeze(b, target, 1), 1, ignore_index)
    shares = b.copy(counts, dtype, True)
    if weight:
        by_class = layers.by_channel(b, input, weight)
        shares = b.map("where", dtype, counts, indexing.take(b, weight, labels, 0), 0)
        terms = b.map("mul", dtype, terms, shares)
        input = b.map("mul", dtype, input, by_class) if smoothing else input
    if smoothing:
        spread = b.map("where", dtype, counts, arithmetic.reduce(b, "sum", input, 1, True), 0)
        spread = b.map("mul", dtype, spread, smoothing / input.shape[1])
        terms = b.map("sub", dtype, b.map("mul", dtype, terms, 1 - smoothing), spread)
    if reduction != MEAN:
        return reduced(b, shapes.squeeze(b, terms, 1), reduction)
    return b.map("div", dtype, reduced(b, terms, SUM), reduced(b, shares, SUM))


@rule("cross_entropy_loss")
def cross_entropy(
    b: Builder,
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    require(input.ndim > 1 and 0 <= arithmetic.real(label_smoothing) <= 1, "it is no batch, or smooths out of range")
    logs = layers.softmax(b, input, 1, True)
    if target.shape == input.shape:
        dtype = shared_type(input, target)
        require(weight is None and ignore_index < 0, "its labels are chances, and it has weights or ignores a class")
        if label_smoothing:
            target = b.map("affine", dtype, target, 1 - label_smoothing, label_smoothing / input.shape[1])
        terms = arithmetic.reduce(b, "sum", b.map("mul", dtype, logs, target), 1, False)
        return b.map("neg", dtype, reduced(b, terms, reduction))
    return nll_loss(b, logs, target, weight, reduction, ignore_index, smoothing=label_smoothing)
