"""Elementwise ops, reductions and products, as all the frameworks do them once the types are settled."""

from __future__ import annotations

import math
from typing import Any

from legato.backends.native import shapes
from legato.backends.native._primitives import Builder, Number, Tensor
from legato.backends.native.table import require

BOOL, INTEGER, FLOAT = range(3)
KINDS: dict[Any, int] = {
    "bool": BOOL,
    "float32": FLOAT,
    "float64": FLOAT,
    bool: BOOL,
    int: INTEGER,
    float: FLOAT,
    **dict.fromkeys(("int8", "uint8", "int16", "int32", "int64"), INTEGER),
}

MIRRORED = {"gt": "lt", "ge": "le"}


def kind_of(value: Any) -> int:
    """Of a tensor or a Python number."""
    kind = KINDS.get(value.dtype if type(value) is Tensor else value.kind if type(value) is Number else type(value))
    if kind is None:
        raise NotImplementedError("there is no kernel for this type")
    return kind


def known(value: Any) -> Any:
    return value.pin() if type(value) is Number else value


def real(value: Any) -> float:
    require(type(value) in (int, float), "a setting is not a plain number")
    return float(value)


def binary(b: Builder, op: str, dtype: str, x: Any, y: Any) -> Tensor:
    return b.map(MIRRORED[op], dtype, y, x) if op in MIRRORED else b.map(op, dtype, x, y)


def converted(b: Builder, x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else b.copy(x, dtype, False)


def overwrite(b: Builder, x: Tensor, result: Tensor) -> Tensor:
    """Ends an in-place op."""
    require(result.shape == x.shape and kind_of(result) <= kind_of(x), "the result does not fit its place")
    b.assign(x, result)
    return x


def clamp(b: Builder, x: Tensor, low: Any, high: Any) -> Tensor:
    """Between two numbers, either of which may be None."""
    low, high = -math.inf if low is None else real(low), math.inf if high is None else real(high)
    require(low <= high)
    return b.map("clamp", x.dtype, x, low, high)


def reduced_axes(x: Tensor, axes: Any) -> list[int]:
    return list(range(x.ndim)) if axes is None else shapes.axes_of(axes, x.ndim)


def drop_axes(b: Builder, x: Tensor, axes: list[int], keep: Any) -> Tensor:
    require(type(keep) is bool)
    return x if keep else shapes.select_axes(b, x, [axis for axis in range(x.ndim) if axis not in axes])


def reduce(b: Builder, op: str, x: Tensor, axes: Any, keep: Any, *, row_major: bool = True) -> Tensor:
    """`op` is sum, mean, max, min, any or all, and `axes` is None for all of them. Integers are summed as int64."""
    chosen = reduced_axes(x, axes)
    mask = sum(1 << axis for axis in chosen)
    if op in ("sum", "mean"):
        require(op == "sum" or kind_of(x) == FLOAT)
        x = x if kind_of(x) == FLOAT else converted(b, x, "int64")
        result = b.reduce("add", x, mask, row_major)
        if op == "mean":
            result = b.map("div", "float64", result, x.size // result.size)
        result = converted(b, result, x.dtype)
    elif op in ("any", "all"):
        result = b.reduce("max" if op == "any" else "min", converted(b, x, "bool"), mask, row_major)
    else:
        result = b.reduce(op, x, mask, row_major)
    return drop_axes(b, result, chosen, keep)


def variance(b: Builder, x: Tensor, axes: Any, keep: Any, correction: float, *, row_major: bool = True) -> Tensor:
    chosen = reduced_axes(x, axes)
    centred = b.map("sub", x.dtype, x, reduce(b, "mean", x, axes, True, row_major=row_major))
    total = b.reduce("add", b.map("mul", x.dtype, centred, centred), sum(1 << axis for axis in chosen), row_major)
    count = x.size // total.size - real(correction)
    require(count > 0)
    return drop_axes(b, converted(b, b.map("div", "float64", total, count), x.dtype), chosen, keep)


def arg_reduce(b: Builder, op: str, x: Tensor, axis: Any, keep: Any) -> Tensor:
    require(type(keep) is bool)
    if axis is None:
        result = b.arg_reduce(op, shapes.reshape(b, x, [-1]))
        return shapes.reshape(b, result, [1] * x.ndim) if keep else result
    axis = shapes.axis_of(axis, x.ndim)
    result = b.arg_reduce(op, shapes.select_axes(b, x, [*range(axis), *range(axis + 1, x.ndim), axis]))
    return shapes.unsqueeze(b, result, axis) if keep else result


def matmul(b: Builder, x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    """A vector is a row on the left and a column on the right, and that axis is dropped again."""
    left = shapes.unsqueeze(b, x, 0) if x.ndim == 1 else x
    right = shapes.unsqueeze(b, y, 1) if y.ndim == 1 else y
    result = b.matmul(left, right, bias)
    if x.ndim > 1 and y.ndim > 1:
        return result
    return shapes.squeeze(b, result, [-2] * (x.ndim == 1) + [-1] * (y.ndim == 1))
