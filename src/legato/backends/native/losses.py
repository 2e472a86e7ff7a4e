"""What the losses of Paddle and PyTorch share. Each function gives one term for each element or label."""

from __future__ import annotations

from legato.backends.native import arithmetic, indexing, layers
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import require


def shared_type(x: Tensor, target: Tensor) -> str:
    require(x.dtype in ("float32", "float64"), "there is no kernel for this type")
    require((x.shape, x.dtype) == (target.shape, target.dtype), "the target has other sizes or another type")
    return x.dtype


def picked(b: Builder, logs: Tensor, labels: Tensor, axis: int, ignored: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each label's entry along the axis, negated, or zero for an ignored label.

    The labels have that axis too, with a size of one. It also gives which labels count, and the labels with zeros in
    place of the others.
    """
    dtype, counts = logs.dtype, b.map("ne", labels.dtype, labels, ignored)
    safe = b.map("where", labels.dtype, counts, labels, 0)
    if axis in (-1, logs.ndim - 1):
        entries = indexing.take_along(b, logs, safe, axis)
    else:
        chosen = b.map("where", dtype, indexing.one_hot(b, safe, logs.shape[axis], axis), logs, 0)
        entries = arithmetic.reduce(b, "sum", chosen, axis, True)
    return b.map("where", dtype, counts, b.map("neg", dtype, entries), 0), counts, safe


def rounded_error(b: Builder, x: Tensor, target: Tensor, knee: float, slope: float) -> Tensor:
    """A parabola up to the knee, and then a line with that slope."""
    dtype = shared_type(x, target)
    require(0 < knee < 1e18, "the knee is not positive, or is huge")
    error = b.map("sub", dtype, x, target)
    size = b.map("abs", dtype, error)
    is_near = b.map("lt", dtype, size, knee)
    near = b.map("where", dtype, is_near, error, 0)
    parabola = b.map("mul", dtype, b.map("mul", dtype, near, near), 0.5 * slope / knee)
    return b.map("where", dtype, is_near, parabola, b.map("mul", dtype, b.map("sub", dtype, size, 0.5 * knee), slope))


def give_up_unless_chances(b: Builder, x: Tensor, margin: float = 0) -> None:
    """They must lie between 0 and 1, with that much to spare."""
    spread = b.map("mul", x.dtype, x.detached(), b.map("sub", x.dtype, 1, x.detached()))
    arithmetic.give_up_unless(b, b.map("le", x.dtype, margin, spread))


def binary_entropy(b: Builder, chances: Tensor, target: Tensor) -> Tensor:
    """Near 0 and 1 the frameworks limit the logarithms and the gradient in other places. That is left to them."""
    dtype = shared_type(chances, target)
    give_up_unless_chances(b, chances, 1e-12)
    give_up_unless_chances(b, target)
    hits, misses = b.map("log", dtype, chances), b.map("log1p", dtype, b.map("neg", dtype, chances))
    for_misses = b.map("mul", dtype, b.map("sub", dtype, target, 1), misses)
    return b.map("sub", dtype, for_misses, b.map("mul", dtype, target, hits))


def binary_entropy_of_logits(b: Builder, x: Tensor, target: Tensor, hit_weight: Tensor | None = None) -> Tensor:
    dtype = shared_type(x, target)
    hits = layers.log_sigmoid(b, x)
    if hit_weight:
        hits = b.map("mul", dtype, hits, b.map("affine", dtype, target, b.map("sub", dtype, hit_weight, 1), 1))
    return b.map("sub", dtype, b.map("mul", dtype, b.map("sub", dtype, 1, target), x), hits)


def divergence(b: Builder, logs: Tensor, target: Tensor, target_is_log: bool) -> Tensor:
    """Kullback and Leibler's."""
    dtype = shared_type(logs, target)
    require(type(target_is_log) is bool and not b.is_tracked(target), "the target needs a gradient")
    for part in (logs, target):
        arithmetic.give_up_unless(b, arithmetic.is_finite(b, part.detached()))
    if target_is_log:
        return b.map("mul", dtype, b.map("exp", dtype, target), b.map("sub", dtype, target, logs))
    arithmetic.give_up_unless(b, b.map("le", dtype, 0, target))
    own_logs = b.map("log", dtype, b.map("where", dtype, b.map("lt", dtype, 0, target), target, 1))
    return b.map("sub", dtype, b.map("mul", dtype, target, own_logs), b.map("mul", dtype, target, logs))
