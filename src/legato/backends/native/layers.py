"""The layers of neural networks, as Paddle and PyTorch both do them."""

from __future__ import annotations

import math
from typing import Any

from legato.backends.native import arithmetic, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import INTEGERS, require


def gelu(b: Builder, x: Tensor, approximate: bool) -> Tensor:
    return b.map("gelu_tanh" if approximate else "gelu", x.dtype, x)


def unless_positive(b: Builder, x: Tensor, other: Tensor) -> Tensor:
    return b.map("where", x.dtype, b.map("lt", x.dtype, 0, x), x, other)


def up_to(b: Builder, x: Tensor, limit: float) -> Tensor:
    """The operand of a branch that is only chosen up to the limit. An overflow there would make a gradient NaN."""
    return b.map("where", x.dtype, b.map("lt", x.dtype, limit, x), 0, x) if b.is_tracked(x) else x


def elu(b: Builder, x: Tensor, alpha: float) -> Tensor:
    falling = b.map("expm1", x.dtype, up_to(b, x, 0))
    return unless_positive(b, x, b.map("mul", x.dtype, falling, arithmetic.real(alpha)))


def prelu(b: Builder, x: Tensor, slopes: Tensor) -> Tensor:
    require(slopes.dtype == x.dtype and slopes.ndim <= 1, "the slopes are not a vector of the input's type")
    slopes = shapes.reshape(b, slopes, ()) if slopes.size == 1 else by_channel(b, x, slopes)
    return unless_positive(b, x, b.map("mul", x.dtype, x, slopes))


def softplus(b: Builder, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    dtype, beta, threshold = x.dtype, arithmetic.real(beta), arithmetic.real(threshold)
    scaled = x if beta == 1 else b.map("mul", dtype, x, beta)
    soft = b.map("log1p", dtype, b.map("exp", dtype, up_to(b, scaled, threshold)))
    soft = soft if beta == 1 else b.map("div", dtype, soft, beta)
    return b.map("where", dtype, b.map("lt", dtype, threshold, scaled), x, soft)


def log_sigmoid(b: Builder, x: Tensor) -> Tensor:
    dtype = x.dtype
    is_negative = b.map("lt", dtype, x, 0)
    tail = b.map("log1p", dtype, b.map("exp", dtype, b.map("where", dtype, is_negative, x, b.map("neg", dtype, x))))
    return b.map("sub", dtype, b.map("where", dtype, is_negative, x, 0), tail)


def mish(b: Builder, x: Tensor, threshold: float = 20) -> Tensor:
    return b.map("mul", x.dtype, x, b.map("tanh", x.dtype, softplus(b, x, 1, threshold)))


def leaky_relu(b: Builder, x: Tensor, slope: float) -> Tensor:
    return unless_positive(b, x, b.map("mul", x.dtype, x, arithmetic.real(slope)))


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
    require(x.ndim > 1, "the input has no axis of channels")
    require(values.shape == (x.shape[1],) and values.dtype == x.dtype, "a statistic does not fit its input")
    return shapes.reshape(b, values, [-1] + [1] * (x.ndim - 2))


def batch_norm(
    b: Builder,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    *,
    multiply_add: str = "affine",
) -> Tensor:
    """With the given statistics. The scale and the shift are computed on each call, since weights can change."""
    dtype = x.dtype
    scale = inverse_deviation(b, x, variance, epsilon)
    scale = b.map("mul", dtype, scale, by_channel(b, x, weight)) if weight else scale
    scale = b.map("bounded", dtype, scale)  # the frameworks differ on an infinite one
    negated = b.map("neg", dtype, by_channel(b, x, mean))
    shift = b.map(multiply_add, dtype, negated, scale, by_channel(b, x, bias) if bias else 0)
    return b.map(multiply_add, dtype, x, scale, shift)


def norm_of_batch(
    b: Builder, x: Tensor, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """With the batch's own statistics. It also gives each channel's mean and biased variance."""
    dtype = x.dtype
    require(dtype in ("float32", "float64"), "there is no kernel for this type")
    require(x.ndim > 1 and x.size > x.shape[1], "a channel has only one value")
    axes = [0, *range(2, x.ndim)]
    mean = arithmetic.reduce(b, "mean", x, axes, False)
    arithmetic.give_up_on_overflow(b, "mul", dtype, mean, arithmetic.OVERFLOWS_WITHOUT_FRACTION[dtype])
    centred = b.map("sub", dtype, x, by_channel(b, x, mean))
    variance = b.map("bounded", dtype, arithmetic.reduce(b, "mean", b.map("mul", dtype, centred, centred), axes, False))
    scale = inverse_deviation(b, x, variance, epsilon)
    scale = b.map("bounded", dtype, b.map("mul", dtype, scale, by_channel(b, x, weight)) if weight else scale)
    return b.map("affine", dtype, centred, scale, by_channel(b, x, bias) if bias else 0), mean, variance


def update_average(b: Builder, average: Tensor, kept: float, value: Tensor, added: Any) -> None:
    """A running statistic, which no framework counts as an in-place change."""
    require(average.shape == value.shape and average.dtype == value.dtype, "a statistic does not fit its input")
    require(not b.is_tracked(average), "a running statistic needs a gradient")
    dtype = average.dtype
    fresh = b.map("mul", dtype, value.detached(), added)
    b.assign_unversioned(average, b.map("add", dtype, b.map("mul", dtype, average, kept), fresh))


def inverse_deviation(b: Builder, x: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    """For each channel of x."""
    return rsqrt(b, b.map("add", x.dtype, by_channel(b, x, variance), arithmetic.real(epsilon)), x.dtype)


def group_norm(
    b: Builder, x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    require(
        x.ndim >= 2 and type(groups) in INTEGERS and groups > 0 and x.shape[1] % groups == 0,
        "the groups do not divide the channels",
    )
    rows = b.normalize(shapes.reshape(b, x, (x.shape[0] * groups, -1)), None, None, arithmetic.real(epsilon))
    result = shapes.reshape(b, rows, x.shape)
    if not weight and not bias:
        return result
    scale = b.map("bounded", x.dtype, by_channel(b, x, weight)) if weight else 1
    return b.map("affine", x.dtype, result, scale, by_channel(b, x, bias) if bias else 0)


def rms_norm(b: Builder, x: Tensor, axes: int, weight: Tensor | None, epsilon: float) -> Tensor:
    """Over that many of the last axes."""
    dtype = x.dtype
    squares = arithmetic.reduce(b, "mean", b.map("mul", dtype, x, x), list(range(-axes, 0)), True)
    result = b.map("mul", dtype, x, rsqrt(b, b.map("add", dtype, squares, arithmetic.real(epsilon)), dtype))
    return b.map("mul", dtype, result, weight) if weight else result


def linear(b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The weight has a row for each output."""
    require(weight.ndim == 2, "the weight is not a matrix")
    return arithmetic.matmul(b, x, shapes.reverse_axes(b, weight), bias)
