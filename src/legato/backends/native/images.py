"""The layers on [batch, channel, height, width], as Paddle and PyTorch both do them. Results are row-major."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from legato.backends.native import arithmetic, indexing, layers, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import INTEGERS, require

MOST_PARTS = 64  # of a result that is put together from parts


def pair(value: Any) -> tuple[int, int]:
    """A setting for the height and the width, or one for both."""
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    require(
        len(items) in (1, 2) and all(type(item) in INTEGERS for item in items), "a setting is not one integer or two"
    )
    return int(items[0]), int(items[-1])


def channels_first(b: Builder, x: Tensor) -> Tensor:
    """A view of [batch, height, width, channel]."""
    return shapes.permute(b, x, (0, 3, 1, 2))


def channels_last(b: Builder, x: Tensor) -> Tensor:
    """The reverse, which is row-major."""
    return shapes.new_row_major(b, shapes.permute(b, x, (0, 2, 3, 1)))


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int

    def overhang(self, length: int, *, starts_inside: bool) -> int:
        """The further padding that rounds the number of windows up. The last may have to start inside the input."""
        missing = (self.dilation * (self.size - 1) + 1 - length - 2 * self.padding) % self.stride
        last_start = length + self.padding + missing - self.dilation * (self.size - 1) - 1
        require(starts_inside or last_start < length, "a window holds only padding")
        return missing if last_start < length else 0

    def counts(self, length: int, windows: int, *, with_padding: bool) -> list[int]:
        """The elements in each window."""
        low, high = (-self.padding, length + self.padding) if with_padding else (0, length)
        starts = (window * self.stride - self.padding for window in range(windows))
        return [min(start + self.size, high) - max(start, low) for start in starts]


def pool(
    b: Builder,
    op: str,
    x: Tensor,
    settings: Sequence[Any],
    *,
    ceil_mode: bool = False,
    starts_inside: bool = True,
    counts_padding: bool = True,
) -> Tensor:
    """`op` is max or mean, and `settings` holds the fields of a Slide for both axes."""
    require(x.ndim == 4, "it is not a batch of images")
    size, stride, padding, dilation = pairs = [pair(setting) for setting in settings]
    require(min(stride) > 0, "a stride is not positive")
    slides = list(zip(map(Slide, *pairs), x.shape[2:], strict=True))
    require(
        type(ceil_mode) is bool and all(2 * slide.padding <= slide.size for slide, _ in slides),
        "the padding is more than half the window",
    )
    after = [
        slide.padding + (slide.overhang(length, starts_inside=starts_inside) if ceil_mode else 0)
        for slide, length in slides
    ]
    if op == "max":
        return b.pool("max", x, size, stride, dilation, padding, after, 1)
    if not any(padding) and all(
        length <= slide.size <= length + end for (slide, length), end in zip(slides, after, strict=True)
    ):
        return arithmetic.reduce(b, "mean", x, (2, 3), True)
    if tuple(after) == padding and (counts_padding or not any(padding)):
        return b.pool("add", x, size, stride, dilation, padding, after, math.prod(size))
    sums = b.pool("add", x, size, stride, dilation, padding, after, 1)
    rows, columns = (
        b.constants(x.dtype, slide.counts(length, windows, with_padding=counts_padding))
        for (slide, length), windows in zip(slides, sums.shape[2:], strict=True)
    )
    return b.map("div", x.dtype, sums, b.map("mul", x.dtype, shapes.unsqueeze(b, rows, 1), columns))


def adaptive_mean(b: Builder, x: Tensor, size: Sequence[int]) -> Tensor:
    require(x.ndim == 4 and min(size) > 0, "it is not a batch of images, or the result is empty")
    if tuple(size) == (1, 1):
        return arithmetic.reduce(b, "mean", x, (2, 3), True)
    if x.shape[2] % size[0] == 0 and x.shape[3] % size[1] == 0:
        window = (x.shape[2] // size[0], x.shape[3] // size[1])
        return pool(b, "mean", x, (window, window, 0, 1))
    require(sum(size) <= MOST_PARTS, "there would be too many uneven windows")
    for axis, count in zip((2, 3), size, strict=True):
        bounds = [(i * x.shape[axis] // count, -(-(i + 1) * x.shape[axis] // count)) for i in range(count)]
        parts = [shapes.narrow(b, x, axis, start, end - start) for start, end in bounds]
        x = shapes.concatenate(b, [arithmetic.reduce(b, "mean", part, axis, True) for part in parts], axis)
    return x


def volume_convolution(b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Sequence[int]) -> Tensor:
    """The settings are the strides, the dilations and the paddings. The slices that meet become further channels."""
    require(x.ndim == weight.ndim == 5, "it is not a batch of volumes")
    stride, dilation, padding = settings
    require(min(stride[0], dilation[0], padding[0] + 1) > 0, "a window is out of range")
    if padding[0]:
        x = b.pad(x, (0, 0, padding[0], 0, 0), (0, 0, padding[0], 0, 0), 0)
    (batch, channels, depth, *plane), (filters, _, taps, *window) = x.shape, weight.shape
    slices = (depth - (taps - 1) * dilation[0] - 1) // stride[0] + 1
    steps = (x.strides[0], stride[0] * x.strides[2], x.strides[1], dilation[0] * x.strides[2], *x.strides[3:])
    stacked = shapes.reshape(
        b, b.view(x, (batch, slices, channels, taps, *plane), steps, 0), (-1, channels * taps, *plane)
    )
    flat = shapes.reshape(b, weight, (filters, -1, *window))
    result = convolution(b, stacked, flat, bias, stride[1:], dilation[1:], padding[1:])
    return shapes.new_row_major(b, shapes.swap_axes(b, shapes.reshape(b, result, (batch, -1, *result.shape[1:])), 1, 2))


def convolution(b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Sequence[int]) -> Tensor:
    """With the same settings. A batch of images that each fill the window, as patches do, is one product."""
    stride, dilation, padding = settings
    if x.ndim == 4 and x.shape[1:] == weight.shape[1:] and x.shape[0] > 1 and (*dilation, *padding) == (1, 1, 0, 0):
        require(min(stride) > 0, "a window is out of range")
        rows, filters = (shapes.flatten(b, part, 1, 3) for part in (x, weight))
        return shapes.reshape(b, b.matmul(rows, shapes.reverse_axes(b, filters), bias, True), (x.shape[0], -1, 1, 1))
    return b.convolution(x, weight, bias, stride, dilation, padding, padding)


def patches(b: Builder, x: Tensor, *settings: Any) -> Tensor:
    """As [batch, channel and tap, window]. The settings are the window's size, dilation, padding and stride."""
    require(x.ndim == 4, "it is not a batch of images")
    size, dilation, padding, stride = map(pair, settings)
    require(min(*size, *dilation, *stride) > 0, "a window is out of range")
    x = b.pad(x, (0, 0, *padding), (0, 0, *padding), 0) if any(padding) else x
    counts = [(x.shape[2 + i] - (size[i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in range(2)]
    steps = [factors[i] * x.strides[2 + i] for factors in (dilation, stride) for i in range(2)]
    windows = b.view(x, (*x.shape[:2], *size, *counts), (*x.strides[:2], *steps), 0)
    return shapes.reshape(b, b.copy(windows, x.dtype, True), (x.shape[0], -1, math.prod(counts)))


def sample(b: Builder, x: Tensor, rows: Tensor, columns: Tensor, *, nearest: bool) -> Tensor:
    """x at these places in pixels, which are [batch, height, width]. Outside the image it is zero."""
    dtype, (batch, channels, height, width) = x.dtype, x.shape
    pixels = shapes.reshape(b, channels_last(b, x), (batch, -1, channels))

    def neighbours(places: Tensor, size: int) -> list[tuple[Tensor, Tensor, Any]]:
        """For each: its index, whether that is inside the image, and its share."""
        places = shapes.reshape(b, places, (batch, -1, 1))
        arithmetic.give_up_unless(b, b.map("lt", dtype, b.map("abs", dtype, places), 2.0**30))
        lower = b.map("rint" if nearest else "floor", dtype, places)
        far = b.map("sub", dtype, places, lower)
        found = []
        for step, share in enumerate([1] if nearest else [b.map("sub", dtype, 1, far), far]):
            index = b.map("add", "int64", lower, step)
            inside = b.map("min", "int64", b.map("max", "int64", index, 0), size - 1)
            found.append((inside, b.map("eq", "int64", inside, index), share))
        return found

    terms = []
    for (row, has_row, down), (column, has_column, across) in itertools.product(
        neighbours(rows, height), neighbours(columns, width)
    ):
        index = b.map("add", "int64", b.map("mul", "int64", row, width), column)
        values = b.gather(pixels, shapes.squeeze(b, index, 2), False, -1)
        values = b.map("where", dtype, b.map("bit_and", "bool", has_row, has_column), values, 0)
        terms.append(values if nearest else b.map("mul", dtype, values, b.map("mul", dtype, down, across)))
    total = functools.reduce(lambda so_far, term: b.map("add", dtype, so_far, term), terms)
    return shapes.new_row_major(b, channels_first(b, shapes.reshape(b, total, (*rows.shape, channels))))


def transposed_convolution(
    b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, extra: Any
) -> Tensor:
    """One product gives each tap's share. The taps that meet in a pixel have the same remainders by the strides."""
    require(x.ndim == 4, "it is not a batch of images")
    stride, padding, extra = pair(stride), pair(padding), pair(extra)
    batch, channels, height, width = x.shape
    _, filters, *taps = weight.shape
    require(
        weight.shape[0] == channels and len(taps) == 2 and math.prod(taps) <= MOST_PARTS,
        "the weight does not fit the input, or has too many taps",
    )
    require(
        min(*padding, *extra) >= 0 and all(more < step for more, step in zip(extra, stride, strict=True)),
        "a padding is negative, or the output padding is not below the stride",
    )
    matrix = shapes.reverse_axes(b, shapes.reshape(b, weight, (channels, -1)))
    product = b.matmul(matrix, shapes.reshape(b, x, (batch, channels, -1)), None)
    planes = shares = shapes.reshape(b, product, (batch, filters, *taps, height, width))
    ends = [(x.shape[2 + i] - 1) * stride[i] + taps[i] + extra[i] - padding[i] for i in range(2)]
    if tuple(taps) != stride or any(extra):
        sizes = [-(-(ends[i] + padding[i]) // stride[i]) for i in range(2)]
        planes = shapes.full(b, (batch, filters, *stride, *sizes), 0, x.dtype)
        for row, column in itertools.product(*map(range, taps)):
            (top, y_phase), (left, x_phase) = divmod(row, stride[0]), divmod(column, stride[1])
            place = shapes.index(
                b, planes, (..., y_phase, x_phase, slice(top, top + height), slice(left, left + width))
            )
            share = shapes.index(b, shares, (..., row, column, slice(None), slice(None)))
            b.assign(place, b.map("add", x.dtype, place, share))
    whole = interleave_planes(b, planes)
    require(all(end > start for start, end in zip(padding, ends, strict=True)), "the padding leaves nothing")
    result = shapes.index(b, whole, (..., *map(slice, padding, ends)))
    if bias:
        return b.map("add", x.dtype, result, layers.by_channel(b, result, bias))
    return result if result.size == whole.size else b.copy(result, x.dtype, True)


def interleave_planes(b: Builder, planes: Tensor) -> Tensor:
    """From [batch, channel, row's remainder, column's remainder, row, column] to a new image."""
    batch, channels, down, across, height, width = planes.shape
    result = b.empty(planes.dtype, (batch, channels, height, down, width, across))
    places = shapes.unbind(b, shapes.permute(b, result, (0, 1, 3, 5, 2, 4)), 3)
    for place, plane in zip(places, shapes.unbind(b, planes, 3), strict=True):  # so that the loops' rows are long
        b.assign(place, plane)
    return shapes.reshape(b, result, (batch, channels, height * down, width * across))


def pixel_shuffle(b: Builder, x: Tensor, factor: int) -> Tensor:
    require(
        x.ndim == 4 and type(factor) is int and factor > 0, "it is not a batch of images, or the factor is not positive"
    )
    batch, _, height, width = x.shape
    return interleave_planes(b, shapes.reshape(b, x, (batch, -1, factor, factor, height, width)))


def pixel_unshuffle(b: Builder, x: Tensor, factor: int) -> Tensor:
    require(
        x.ndim == 4 and type(factor) is int and factor > 0, "it is not a batch of images, or the factor is not positive"
    )
    batch, channels, height, width = x.shape
    cells = shapes.reshape(b, x, (batch, channels, height // factor, factor, width // factor, factor))
    planes = b.copy(shapes.permute(b, cells, (0, 1, 3, 5, 2, 4)), x.dtype, True)
    return shapes.reshape(b, planes, (batch, -1, height // factor, width // factor))


def channel_shuffle(b: Builder, x: Tensor, groups: int) -> Tensor:
    batch, _, height, width = x.shape
    require(groups > 0, "the number of groups is not positive")
    grouped = shapes.reshape(b, x, (batch, groups, -1, height, width))
    return shapes.reshape(b, b.copy(shapes.swap_axes(b, grouped, 1, 2), x.dtype, True), x.shape)


def nearest(b: Builder, x: Tensor, sizes: Sequence[int], steps: Sequence[float]) -> Tensor:
    """Resizes the last axes. `steps` are the distances between the new entries, which are reckoned in float32."""
    for axis, size, step in reversed(list(zip(range(-len(sizes), 0), sizes, steps, strict=True))):
        last, rounded = x.shape[axis] - 1, arithmetic.single(step)
        sources = [min(int(arithmetic.single(i * rounded)), last) for i in range(size)]
        require(
            x.dtype != "float64" or sources == [min(int(i * step), last) for i in range(size)],
            "float32 and float64 would pick other pixels",
        )
        x = indexing.take(b, x, b.constants("int64", sources), axis)
    return x


def linear(
    b: Builder, x: Tensor, sizes: Sequence[int], steps: Sequence[float], *, corners: bool, centred: bool = True
) -> Tensor:
    """Resizes the last axes. With `corners`, the first and the last entries keep their places."""
    dtype = x.dtype
    # How far an infinity or NaN spreads depends on which shares a framework rounds to zero.
    b.map("bounded", dtype, b.map("where", dtype, arithmetic.is_nan(b, x), math.inf, x))
    for axis, size, step in reversed(list(zip(range(-len(sizes), 0), sizes, steps, strict=True))):
        last = x.shape[axis] - 1
        require(size != x.shape[axis] or step == 1, "an axis keeps its size but is scaled")
        if corners:
            places = [i * last / max(size - 1, 1) for i in range(size)]
        else:
            places = [max((i + 0.5) * step - 0.5, 0) if centred else i * step for i in range(size)]
        lower = [min(int(place), last) for place in places]
        shares = [min(place - start, 1) for place, start in zip(places, lower, strict=True)]
        near, far = (
            indexing.take(b, x, b.constants("int64", [min(start + offset, last) for start in lower]), axis)
            for offset in (0, 1)
        )
        near_share, far_share = (
            shapes.reshape(b, b.constants(dtype, values), [-1] + [1] * (-1 - axis))
            for values in ([1 - share for share in shares], shares)
        )
        x = b.map("add", dtype, b.map("mul", dtype, near, near_share), b.map("mul", dtype, far, far_share))
    return x


def interpolate(b: Builder, x: Tensor, places: Sequence[Tensor]) -> Tensor:
    """Linearly, at these places along each of the last axes. They have x's type, and are not negative."""
    dtype = x.dtype
    # How far an infinity or NaN spreads depends on which shares a framework rounds to zero.
    b.map("bounded", dtype, b.map("where", dtype, arithmetic.is_nan(b, x), math.inf, x))
    for axis, along in reversed(list(enumerate(places, -len(places)))):
        last = x.shape[axis] - 1
        lower = b.map("min", "int64", arithmetic.converted(b, along, "float32"), last)
        upper = b.map("min", "int64", b.map("add", "int64", lower, 1), last)
        far_share = arithmetic.clamp(b, b.map("sub", dtype, along, lower), 0, 1)
        shares = [
            shapes.reshape(b, part, [-1] + [1] * (-1 - axis)) for part in (b.map("sub", dtype, 1, far_share), far_share)
        ]
        near, far = (indexing.take(b, x, indices, axis) for indices in (lower, upper))
        x = b.map("add", dtype, b.map("mul", dtype, near, shares[0]), b.map("mul", dtype, far, shares[1]))
    return x
