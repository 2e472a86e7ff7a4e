"""PyTorch's convolutions, pooling, padding and resizing. An op on one axis is that on an image of one row."""

from __future__ import annotations

from typing import Any

import torch

from legato.backends.native import arithmetic, images, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, HALVES, kind_of
from legato.backends.native.table import Rule, require
from legato.backends.native.torch.common import (
    fits,
    in_format,
    in_single,
    is_channels_last,
    rule,
)
from legato.backends.native.torch.rounding import multiply_add, require_no_faster_unit

NNPACK_BATCH = 16


def as_image(b: Builder, x: Tensor) -> Tensor:
    require(x.ndim == 3, "it is not a batch of sequences")
    require(x.strides[0] != 0 or x.is_row_major, "a broadcast batch has an ambiguous memory format")
    return shapes.unsqueeze(b, x, 2)


def across(setting: Any, down: int) -> Any:
    """A setting for one axis as that for the width."""
    if type(setting) is str:
        return setting
    (value,) = shapes.spread((setting,))
    return down, value


def finite_if_half(b: Builder, result: Tensor) -> Tensor:
    """oneDNN's convolutions of halves spread an infinity or NaN to pixels that it has no part in."""
    if result.dtype in HALVES:
        total = arithmetic.reduce(b, "sum", b.copy(result.detached(), "float32", False), None, False)
        arithmetic.give_up_unless(b, arithmetic.is_finite(b, total))
    return result


def convolve(
    b: Builder, x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    require(x.ndim == weight.ndim == 4 and x.shape[1] == groups * weight.shape[1], "the groups do not fit the channels")
    stride, dilation = images.pair(stride), images.pair(dilation)
    if padding == "same":
        reaches = [step * (size - 1) for step, size in zip(dilation, weight.shape[2:], strict=True)]
        require(stride == (1, 1) and not any(reach % 2 for reach in reaches), "uneven padding may warn")
        padding = [reach // 2 for reach in reaches]
    padding = images.pair(0 if padding == "valid" else padding)
    require_no_faster_unit(x, x.size)
    return finite_if_half(b, images.convolution(b, x, weight, bias, stride, dilation, padding))


@rule("conv2d")
def conv2d(
    b: Builder,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    # Without oneDNN, PyTorch may give a large batch to NNPACK, whose result is always row-major.
    has_onednn = torch._C._has_mkldnn and torch._C._get_mkldnn_enabled()
    require(
        has_onednn or input.shape[0] < NNPACK_BATCH or not any(map(is_channels_last, (input, weight))),
        "PyTorch may use NNPACK, which has its own layout",
    )
    return in_format(b, convolve(b, input, weight, bias, stride, padding, dilation, groups), input, weight)


@rule("conv1d")
def conv1d(
    b: Builder,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    require(weight.is_row_major, "the weight is not row-major")
    # The strides of a unit axis can make even a row-major operand count as having its channels last.
    require(
        not any(part.is_row_major and is_channels_last(as_image(b, part)) for part in (input, weight)),
        "an operand's memory format is ambiguous",
    )
    settings = across(stride, 1), across(padding, 0), across(dilation, 1)
    return shapes.squeeze(b, convolve(b, as_image(b, input), as_image(b, weight), bias, *settings, groups), 2)


@rule("conv3d")
def conv3d(
    b: Builder,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    require(
        input.ndim == weight.ndim == 5 and input.shape[1] == groups * weight.shape[1],
        "the groups do not fit the channels",
    )
    require(not is_channels_last(input) and not is_channels_last(weight), "a tensor has its channels last")
    require_no_faster_unit(input, input.size)
    settings = [shapes.spread((setting,)) for setting in (stride, dilation, padding)]
    require(
        all(len(one) in (1, 3) and {*map(type, one)} == {int} for one in settings),
        "a setting is not one integer or three",
    )
    return finite_if_half(
        b, images.volume_convolution(b, input, weight, bias, *(one * (3 // len(one)) for one in settings))
    )


@rule("conv_transpose1d")
def conv_transpose1d(
    b: Builder,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    x, taps = as_image(b, input), as_image(b, weight)
    require(not is_channels_last(x) and not is_channels_last(taps), "an operand's memory format is ambiguous")
    settings = across(stride, 1), across(padding, 0), across(output_padding, 0), groups, across(dilation, 1)
    return shapes.squeeze(b, conv_transpose2d(b, x, taps, bias, *settings), 2)


@rule("grid_sampler")
def grid_sampler(b: Builder, x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    dtype = x.dtype
    require(x.ndim == grid.ndim == 4 and (grid.shape[0], grid.shape[3]) == (x.shape[0], 2), "the grid does not fit")
    require(dtype == grid.dtype and dtype in ("float32", "float64"), "there is no kernel for this type")
    require(mode in (0, 1) and padding in (0, 1) and type(corners) is bool, "it is bicubic, or reflects at the edges")
    places = []
    for along, size in zip(shapes.unbind(b, grid, 3)[::-1], x.shape[2:], strict=True):
        shifted = b.map("add", dtype, along, 1)
        if corners:
            pixels = b.map("mul", dtype, shifted, (size - 1) / 2)
        else:
            pixels = b.map(multiply_add("addcmul", dtype), dtype, shifted, size / 2, -0.5)
        places.append(arithmetic.clamp(b, pixels, 0, size - 1) if padding == 1 else pixels)
    return images.sample(b, x, *places, nearest=mode == 1)


@rule("im2col")
def im2col(b: Builder, x: Tensor, *settings: Any) -> Tensor:
    require(kind_of(x) == FLOAT and len(settings) == 4, "it is not of floats")
    return shapes.new_row_major(b, images.patches(b, x, *settings))


@rule("conv_transpose2d")
def conv_transpose2d(
    b: Builder,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    require(groups == 1 and images.pair(dilation) == (1, 1), "it has groups or dilation")
    require_no_faster_unit(input, input.size)
    result = in_single(images.transposed_convolution)(b, input, weight, bias, stride, padding, output_padding)
    return in_format(b, finite_if_half(b, result), input, weight)


def or_else(stride: Any, size: Any) -> Any:
    return size if stride in (None, (), []) else stride


@rule("max_pool2d")
@in_single
def max_pool2d(
    b: Builder, x: Tensor, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    return in_format(
        b, images.pool(b, "max", x, (size, or_else(stride, size), padding, dilation), ceil_mode=ceil_mode), x
    )


@rule("max_pool1d")
def max_pool1d(
    b: Builder, x: Tensor, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    settings = across(size, 1), across(or_else(stride, size), 1), across(padding, 0), across(dilation, 1)
    return shapes.squeeze(b, images.pool(b, "max", as_image(b, x), settings, ceil_mode=ceil_mode), 2)


@rule("avg_pool2d")
@in_single
def avg_pool2d(
    b: Builder,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: None = None,
) -> Tensor:
    require(divisor_override is None, "it overrides the divisor")
    settings = kernel_size, or_else(stride, kernel_size), padding, 1
    return in_format(b, images.pool(b, "mean", x, settings, ceil_mode=ceil_mode, counts_padding=count_include_pad), x)


@rule("avg_pool1d")
def avg_pool1d(b: Builder, x: Tensor, size: Any, stride: Any = None, padding: Any = 0, *options: bool) -> Tensor:
    settings = across(size, 1), across(or_else(stride, size), 1), across(padding, 0)
    return shapes.squeeze(b, avg_pool2d(b, as_image(b, x), *settings, *options[:2]), 2)


@rule("adaptive_avg_pool2d")
@in_single
def adaptive_avg_pool2d(b: Builder, x: Tensor, size: Any) -> Tensor:
    return in_format(b, images.adaptive_mean(b, x, images.pair(size)), x)


@rule("adaptive_avg_pool1d")
def adaptive_avg_pool1d(b: Builder, x: Tensor, size: Any) -> Tensor:
    return shapes.squeeze(b, adaptive_avg_pool2d(b, as_image(b, x), across(size, 1)), 2)


@rule("pad")
def pad(b: Builder, input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Tensor:
    require(
        len(pad) % 2 == 0 and (any(pad) or input.is_row_major),
        "the amounts are not pairs, or are all zero for a tensor that is not row-major",
    )
    amounts = [*pad, *[0] * (2 * input.ndim - len(pad))]
    before, after = amounts[-2::-2], amounts[::-2]
    if mode == "constant":
        require(fits(value, input.dtype), "the value does not fit the type")
        return in_format(b, b.pad(input, before, after, 0.0 if value is None else value), input)
    require(
        not value and len(pad) in (2, 4) and input.ndim - len(pad) // 2 in (1, 2) and kind_of(input) == FLOAT,
        "this mode pads only the last one or two axes of floats",
    )
    result = shapes.pad_with_edges(b, input, before, after, mode)
    return result if mode == "circular" else in_format(b, result, input)


def resized(x: Tensor, axes: int, sizes: Any, scales: Any) -> tuple[list[int], list[float]]:
    """The new sizes of the last axes, and the distances between their entries."""
    require(
        x.ndim == 2 + axes and (sizes is None) != (scales is None) and len(sizes or scales) == axes,
        "it needs either sizes or factors, one for each axis",
    )
    require(kind_of(x) == FLOAT, "it is not of floats")
    require(all(0 < size < 2**62 for size in sizes or scales), "a size or a factor is out of range")
    old = x.shape[2:]
    if sizes is not None:
        return list(sizes), [before / after for before, after in zip(old, sizes, strict=True)]
    return [int(size * scale) for size, scale in zip(old, scales, strict=True)], [1 / scale for scale in scales]


def nearest(axes: int) -> Rule:
    def compute(b: Builder, x: Tensor, output_size: Any, scales: Any) -> Tensor:
        sizes, steps = resized(x, axes, output_size, scales)
        # Some of its kernels pass over the scale at these two sizes.
        pairs = zip(x.shape[2:], sizes, steps, strict=True)
        require(
            all(new not in (old, 2 * old) or step == old / new for old, new, step in pairs),
            "PyTorch has a special case for this size, which ignores the factor",
        )
        return in_format(b, images.nearest(b, x, sizes, steps), x)

    return compute


def places_of(b: Builder, dtype: str, old: int, new: int, step: float, *, corners: bool) -> Tensor:
    """Where the new entries lie among the old. Along a long axis, each rounding shows in the result."""
    require(max(old, new) <= 2**24, "a size is not exact in float32")
    counts = b.copy(b.iota(new), dtype, True)
    if new == old:
        return counts
    if corners:
        return b.map("mul", dtype, counts, (old - 1) / (new - 1) if new > 1 else 0)
    centres = b.map(multiply_add("addcmul", dtype), dtype, b.map("add", dtype, counts, 0.5), step, -0.5)
    return arithmetic.clamp(b, centres, 0, None)


def linear(axes: int) -> Rule:
    def compute(b: Builder, x: Tensor, output_size: Any, corners: bool, scales: Any) -> Tensor:
        changes = zip(x.shape[2:], *resized(x, axes, output_size, scales), strict=True)
        places = [places_of(b, x.dtype, *change, corners=corners) for change in changes]
        return in_format(b, images.interpolate(b, x, places), x)

    return in_single(compute)


rule.add("upsample_nearest1d", nearest(1))
rule.add("upsample_nearest2d", nearest(2))
rule.add("upsample_linear1d", linear(1))
rule.add("upsample_bilinear2d", linear(2))
rule.add("pixel_shuffle", lambda b, input, factor: in_format(b, images.pixel_shuffle(b, input, factor), input))
