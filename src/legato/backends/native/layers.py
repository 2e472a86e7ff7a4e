"""The layers of neural networks, as Paddle and PyTorch both do them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from legato.backends.native import arithmetic, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import require


def gelu(b: Builder, x: Tensor, approximate: bool) -> Tensor:
    dtype = x.dtype
    if approximate:
        root = math.sqrt(2 / math.pi)
        factor = b.map("affine", dtype, b.map("mul", dtype, x, x), 0.044715 * root, root)
        step = b.map("tanh", dtype, b.map("mul", dtype, x, factor))
    else:
        step = b.map("erf", dtype, b.map("mul", dtype, x, math.sqrt(0.5)))
    return b.map("mul", dtype, x, b.map("affine", dtype, step, 0.5, 0.5))


def leaky_relu(b: Builder, x: Tensor, slope: float) -> Tensor:
    return b.map("where", x.dtype, b.map("lt", x.dtype, 0, x), x, b.map("mul", x.dtype, x, arithmetic.real(slope)))


def rsqrt(b: Builder, x: Tensor, dtype: str) -> Tensor:
    return b.map("div", dtype, 1, b.map("sqrt", dtype, x))


def softmax(b: Builder, x: Tensor, axis: int, logarithm: bool, least: float = -math.inf) -> Tensor:
    """No input counts for less than `least` below the largest."""
    if shapes.axis_of(axis, x.ndim) == x.ndim - 1:
        return b.softmax(x, logarithm, least)
    result = b.softmax(shapes.swap_axes(b, x, axis, -1), logarithm, least)
    return b.copy(shapes.swap_axes(b, result, axis, -1), x.dtype, True)


def layer_norm(b: Builder, x: Tensor, axis: int, scale: Tensor | None, shift: Tensor | None, epsilon: float) -> Tensor:
    """Over the axes from `axis` on."""
    scale, shift = (part and shapes.reshape(b, part, [-1]) for part in (scale, shift))
    result = b.normalize(shapes.flatten(b, x, axis, -1), scale, shift, arithmetic.real(epsilon))
    return shapes.reshape(b, result, x.shape)


def by_channel(b: Builder, x: Tensor, values: Tensor) -> Tensor:
    """One value for each entry of x's second axis, ready to be broadcast."""
    require(values.shape == (x.shape[1],) and values.dtype == x.dtype, "a statistic does not fit its input")
    return shapes.reshape(b, values, [-1] + [1] * (x.ndim - 2))


def batch_norm(
    b: Builder, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    """With the given statistics. The scale and the shift are computed on each call, since weights can change."""
    dtype = x.dtype
    require(x.is_row_major)
    deviation = b.map("sqrt", dtype, b.map("add", dtype, by_channel(b, x, variance), arithmetic.real(epsilon)))
    scale = b.map("div", dtype, by_channel(b, x, weight) if weight else 1, deviation)
    shift = b.map(
        "sub", dtype, by_channel(b, x, bias) if bias else 0, b.map("mul", dtype, by_channel(b, x, mean), scale)
    )
    return b.map("affine", dtype, x, scale, shift)


def pair(value: Any) -> tuple[int, int]:
    """A setting for the height and the width, or one for both."""
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    require(len(items) in (1, 2) and all(type(item) is int for item in items))
    return items[0], items[-1]


def pool(b: Builder, op: str, x: Tensor, size: Any, stride: Any, padding: Any) -> Tensor:
    """`op` is max, or add for a mean in which the padding counts."""
    size, padding = pair(size), pair(padding)
    require(2 * padding[0] <= size[0] and 2 * padding[1] <= size[1])
    return b.pool(op, x, size, pair(stride), padding, padding)


def adaptive_mean(b: Builder, x: Tensor, size: Sequence[int]) -> Tensor:
    require(x.ndim == 4 and x.shape[2] % size[0] == 0 and x.shape[3] % size[1] == 0, "the windows would be uneven")
    if tuple(size) == (1, 1):
        return arithmetic.reduce(b, "mean", x, (2, 3), True)
    window = (x.shape[2] // size[0], x.shape[3] // size[1])
    return pool(b, "add", x, window, window, 0)
