"""PyTorch's fused optimizer ops. Each writes weights and their state in place, and moves no version counter."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from legato.backends.native import shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import require
from legato.backends.native.torch.common import rule


def rows_of(*lists: Any) -> list[tuple[Tensor, ...]]:
    """Each weight with its gradient and its state."""
    require(
        all(type(one) in (list, tuple) for one in lists) and {len(one) for one in lists} == {len(lists[0])} != {0},
        "the lists do not fit",
    )
    rows = [tuple(map(shapes.tensor, row)) for row in zip(*lists, strict=True)]
    for row in rows:
        require(row[0].dtype in ("float32", "float64"), "there is no kernel for this type")
        require(
            all((one.dtype, one.shape) == (row[0].dtype, row[0].shape) and one.is_row_major for one in row),
            "the state does not fit the weight",
        )
        require(not any(one.shares_memory(other) for one, other in itertools.combinations(row, 2)), "operands overlap")
    return rows


def require_plain(scaling: tuple[Any, Any], flags: tuple[Any, ...], numbers: tuple[Any, ...]) -> None:
    require(all(one is None for one in scaling), "it unscales the gradients")
    require(all(type(one) is bool for one in flags), "a flag is no bool")
    require(not any(type(one) is Tensor for one in numbers), "a tensor stands for a number")


def slope_of(b: Builder, weight: Tensor, gradient: Tensor, maximize: bool, decay: Any) -> Tensor:
    slope = b.map("neg", weight.dtype, gradient) if maximize else gradient
    return b.map("affine", weight.dtype, weight, decay, slope) if decay != 0 else slope


def sgd(
    b: Builder,
    weights: Any,
    gradients: Any,
    velocities: Any,
    /,
    *,
    weight_decay: Any,
    momentum: Any,
    lr: Any,
    dampening: Any,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Any = None,
    found_inf: Any = None,
) -> None:
    require_plain((grad_scale, found_inf), (nesterov, maximize, is_first_step), (weight_decay, momentum, lr, dampening))
    require(momentum != 0 or not velocities, "the lists do not fit")
    for weight, gradient, *state in rows_of(weights, gradients, *[velocities] * (momentum != 0)):
        dtype = weight.dtype
        step = slope = slope_of(b, weight, gradient, maximize, weight_decay)
        for velocity in state:
            if not is_first_step:
                damped = b.map("mul", dtype, slope, b.map("sub", "float64", 1, dampening))
                step = b.map("affine", dtype, velocity, momentum, damped)
            b.assign_unversioned(velocity, step)
            step = b.map("affine", dtype, velocity, momentum, slope) if nesterov else velocity
        b.assign_unversioned(weight, b.map("sub", dtype, weight, b.map("mul", dtype, step, lr)))


def adam(
    is_decoupled: bool,
    b: Builder,
    weights: Any,
    gradients: Any,
    means: Any,
    squares: Any,
    peaks: Any,
    counts: Any,
    /,
    *,
    lr: Any,
    beta1: Any,
    beta2: Any,
    weight_decay: Any,
    eps: Any,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Any = None,
    found_inf: Any = None,
) -> None:
    require_plain((grad_scale, found_inf), (amsgrad, maximize), (lr, beta1, beta2, weight_decay, eps))
    rows = rows_of(weights, gradients, means, squares, *[peaks] * amsgrad)
    require((amsgrad or not peaks) and len(counts) == len(rows), "the lists do not fit")
    require(all((one.dtype, one.ndim) == ("float32", 0) for (one,) in rows_of(counts)), "a count is no float32 number")

    def wide(op: str, *operands: Any) -> Tensor:
        return b.map(op, "float64", *operands)

    for (weight, gradient, mean, square, *peak), count in zip(rows, counts, strict=True):

        def own(op: str, *operands: Any, dtype: str = weight.dtype) -> Tensor:
            return b.map(op, dtype, *operands)

        rate = wide("div", lr, wide("sub", 1, wide("pow", beta1, count)))
        root = wide("sqrt", wide("sub", 1, wide("pow", beta2, count)))
        slope = slope_of(b, weight, gradient, maximize, 0 if is_decoupled else weight_decay)
        b.assign_unversioned(mean, own("affine", own("sub", slope, mean), wide("sub", 1, beta1), mean))
        added = own("mul", own("mul", slope, wide("sub", 1, beta2)), slope)
        b.assign_unversioned(square, own("affine", square, beta2, added))
        for largest in peak:
            b.assign_unversioned(largest, own("max", largest, square))
        spread = own("add", own("div", own("sqrt", peak[0] if peak else square), root), eps)
        start = own("mul", weight, wide("sub", 1, wide("mul", lr, weight_decay))) if is_decoupled else weight
        b.assign_unversioned(weight, own("sub", start, own("div", own("mul", mean, rate), spread)))


rule.add("_fused_sgd_", sgd, arithmetic=True)
rule.add("_fused_adam_", functools.partial(adam, False), arithmetic=True)
rule.add("_fused_adamw_", functools.partial(adam, True), arithmetic=True)
