"""Views, joining and new tensors, as all the frameworks do them."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from legato.backends.native._primitives import Builder, Declined, Size, Tensor
from legato.backends.native.table import INTEGERS, NUMBERS, require


def position_of(index: Any, count: int) -> Any:
    """Counted from the start."""
    require(type(index) in INTEGERS and -count <= index < count, "an axis or an index is out of range")
    return index + count if index < 0 else index


def axis_of(axis: Any, rank: int) -> int:
    return int(position_of(axis, rank))


def axes_of(axes: Any, rank: int) -> list[int]:
    """Distinct axes, from one or a sequence of them."""
    result = [axis_of(axis, rank) for axis in (axes if isinstance(axes, (list, tuple)) else (axes,))]
    require(len(set(result)) == len(result), "an axis is repeated")
    return result


def spread(arguments: Sequence[Any]) -> list[Any]:
    """Sizes or axes that are given either one by one or as a sequence."""
    return list(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], (list, tuple)) else arguments)


def some(view: Tensor | None) -> Tensor:
    if view is None:
        raise Declined("the sizes do not fit")
    return view


def tensor(value: Any) -> Tensor:
    """Declines an operand that is no tensor."""
    if type(value) is not Tensor:
        raise Declined("an operand is not a tensor")
    return value


def size_along(x: Tensor, axis: int) -> int:
    return x.shape[axis_of(axis, x.ndim)]


def with_inferred_size(shape: Sequence[int], count: int) -> list[int]:
    sizes = list(shape)
    if -1 in sizes:
        require(0 not in sizes, "a size is zero")
        sizes[sizes.index(-1)] = count // -math.prod(sizes)
    return sizes


def reshape(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """A view if there is one, and a copy otherwise."""
    sizes = with_inferred_size(shape, x.size)
    return x.reshaped(sizes) or some(b.copy(x, x.dtype, True).reshaped(sizes))


def flatten(b: Builder, x: Tensor, first: int, last: int) -> Tensor:
    first, last = axis_of(first, x.ndim), axis_of(last, x.ndim)
    require(first <= last, "the first axis comes after the last")
    return reshape(b, x, [*x.shape[:first], -1, *x.shape[last + 1 :]])


def around(b: Builder, x: Tensor, axis: int) -> Tensor:
    """With three axes: all that come before that one, itself, and all that come after it."""
    return reshape(b, x, (math.prod(x.shape[:axis]), x.shape[axis], -1))


def row_major(b: Builder, x: Tensor) -> Tensor:
    return x if x.is_row_major else b.copy(x, x.dtype, True)


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def new_row_major(b: Builder, x: Tensor) -> Tensor:
    """For a new result. Its unit axes get their usual strides too, since those can decide a later op's layout."""
    return b.view(row_major(b, x), x.shape, row_major_strides(x.shape), 0)


def select_axes(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Those axes in that order. Of any other axis, only the first entry is left."""
    shape, strides = x.shape, x.strides
    return b.view(x, [shape[axis] for axis in axes], [strides[axis] for axis in axes], 0)


def permute(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    require(len(axes) == x.ndim, "the order does not name every axis")
    return select_axes(b, x, axes_of(axes, x.ndim))


def swap_axes(b: Builder, x: Tensor, first: int = -2, second: int = -1, /) -> Tensor:
    axes = list(range(x.ndim))
    first, second = axis_of(first, x.ndim), axis_of(second, x.ndim)
    axes[first], axes[second] = second, first
    return select_axes(b, x, axes)


def move_axis(b: Builder, x: Tensor, source: int, destination: int) -> Tensor:
    axes = list(range(x.ndim))
    axes.insert(axis_of(destination, x.ndim), axes.pop(axis_of(source, x.ndim)))
    return select_axes(b, x, axes)


def flip(b: Builder, x: Tensor, axes: Any) -> Tensor:
    chosen = axes_of(axes, x.ndim)
    return index(b, x, tuple(slice(None, None, -1 if axis in chosen else 1) for axis in range(x.ndim)))


def reverse_axes(b: Builder, x: Tensor) -> Tensor:
    return select_axes(b, x, range(x.ndim)[::-1])


def squeeze(b: Builder, x: Tensor, axes: Any = None) -> Tensor:
    """Drops those of the axes whose size is one."""
    chosen = range(x.ndim) if axes is None else axes_of(axes, x.ndim)
    return select_axes(b, x, [axis for axis, size in enumerate(x.shape) if size != 1 or axis not in chosen])


def unsqueeze(b: Builder, x: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, x.ndim + 1)
    shape, strides = list(x.shape), list(x.strides)
    strides.insert(axis, shape[axis] * strides[axis] if axis < x.ndim else 1)
    shape.insert(axis, 1)
    return b.view(x, shape, strides, 0)


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    """A size of -1 keeps that axis as it is."""
    added = len(shape) - x.ndim
    return some(
        x.broadcast([x.shape[i - added] if size == -1 and i >= added else size for i, size in enumerate(shape)])
    )


def narrow(b: Builder, x: Tensor, axis: int, start: int, length: int) -> Tensor:
    shape = list(x.shape)
    require(type(start) in INTEGERS and type(length) in INTEGERS, "a bound is not a plain integer")
    require(0 <= start <= shape[axis] - length, "a part is out of range")
    shape[axis] = length
    return b.view(x, shape, x.strides, start * x.strides[axis])


def split(b: Builder, x: Tensor, axis: int, lengths: Sequence[int]) -> list[Tensor]:
    require(sum(lengths) == size_along(x, axis), "the parts do not add up")
    starts = itertools.accumulate(lengths, initial=0)
    return [narrow(b, x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


def unbind(b: Builder, x: Tensor, axis: int) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    return [index(b, x, (*[slice(None)] * axis, i)) for i in range(x.shape[axis])]


def entries_of(item: slice, size: int) -> tuple[int, int, int]:
    """The first entry, the number of entries, and the step."""
    if Size not in (type(size), type(item.start), type(item.stop)):
        start, stop, step = item.indices(size)
        return start, len(range(start, stop, step)), step
    step = slice(0, 0, item.step).indices(0)[2]
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def clipped(bound: Any, otherwise: int) -> Any:
        if bound is None:
            return otherwise
        bound = bound if type(bound) is Size else operator.index(bound)
        return max(bound + size, lowest) if bound < 0 else min(bound, highest)

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    start, stop = clipped(item.start, first), clipped(item.stop, last)
    return start, max(-((start - stop) // step) if step != 1 else stop - start, 0), step


def index(b: Builder, x: Tensor, key: Any, *, backwards: bool = True) -> Tensor:
    """The view for a key of integers, slices, None and at most one Ellipsis."""
    items = key if type(key) is tuple else (key,)
    require(sum(type(item) in (slice, *INTEGERS) for item in items) <= x.ndim, "the key has too many items")
    old_shape, old_strides = x.shape, x.strides
    shape: list[int] = []
    strides: list[int] = []
    axis = offset = 0
    for item in items:
        if type(item) is slice:
            start, count, step = entries_of(item, old_shape[axis])
            require(backwards or step > 0, "a step is not positive")
            shape.append(count)
            strides.append(step * old_strides[axis])
            offset += start * old_strides[axis]
            axis += 1
        elif type(item) in INTEGERS:
            offset += position_of(item, old_shape[axis]) * old_strides[axis]
            axis += 1
        elif item is None:
            shape.append(1)
            strides.append(old_shape[axis] * old_strides[axis] if axis < x.ndim else 1)
        else:
            require(item is ... and items.count(...) == 1, "only integers, slices, None and ... can be indices")
            end = axis + x.ndim - (len(items) - items.count(None) - 1)
            require(end >= axis, "the key has too many items")
            shape += old_shape[axis:end]
            strides += old_strides[axis:end]
            axis = end
    return b.view(x, (*shape, *old_shape[axis:]), (*strides, *old_strides[axis:]), offset)


def have_one_layout(x: Tensor, y: Tensor) -> bool:
    """Of two tensors of one shape. The strides of unit axes do not count."""
    return all(size == 1 or one == other for size, one, other in zip(x.shape, x.strides, y.strides, strict=True))


def is_broadcast(x: Tensor) -> bool:
    return any(stride == 0 and size > 1 for size, stride in zip(x.shape, x.strides, strict=True))


def is_ordered(x: Tensor) -> bool:
    """Whether its axes lie in memory in their own order, if perhaps with gaps."""
    strides = [abs(stride) for size, stride in zip(x.shape, x.strides, strict=True) if size != 1 and stride != 0]
    return strides == sorted(strides, reverse=True)


def concatenate(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    require(len({part.ndim for part in parts}) == 1, "there is no operand, or they differ in their numbers of axes")
    first = parts[0]
    axis = axis_of(axis, first.ndim)
    lengths = [part.shape[axis] for part in parts]
    result = b.empty(first.dtype, (*first.shape[:axis], sum(lengths), *first.shape[axis + 1 :]))
    for place, part in zip(split(b, result, axis, lengths), parts, strict=True):
        require(part.shape == place.shape and part.dtype == first.dtype, "the parts differ in their sizes or types")
        b.assign(place, part)
    return result


def stack(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate(b, [unsqueeze(b, part, axis) for part in parts], axis)


def roll(b: Builder, x: Tensor, shifts: Any, axes: Any) -> Tensor:
    """Without axes, it rolls the flattened tensor."""
    if axes is None:
        return reshape(b, roll(b, reshape(b, x, [-1]), shifts, 0), x.shape)
    require(len(spread((shifts,))) == len(axes_of(axes, x.ndim)), "the shifts do not match the axes one to one")
    result = b.empty(x.dtype, x.shape)
    parts = [(result, x)]
    for shift, axis in zip(spread((shifts,)), axes_of(axes, x.ndim), strict=True):
        require(type(shift) in INTEGERS, "the shift is not an integer")
        size = x.shape[axis]
        moves = ((0, size - shift % size, shift % size), (shift % size, 0, size - shift % size))
        parts = [
            (narrow(b, place, axis, to, length), narrow(b, part, axis, start, length))
            for place, part in parts
            for to, start, length in moves
            if length
        ]
    for place, part in parts:
        b.assign(place, part)
    return result


def repeated(b: Builder, x: Tensor, counts: Sequence[int], *, interleave: bool) -> Tensor:
    """Each axis that many times: the whole of it over and over, or else each of its entries."""
    shape: list[int] = []
    strides: list[int] = []
    for count, size, stride in zip(counts, x.shape, x.strides, strict=True):
        require(type(count) in INTEGERS and count > 0, "the count is not a positive integer")
        axes = ((size, stride), (count, 0)) if interleave else ((count, 0), (size, stride))
        shape += [length for length, _ in axes if length != 1]
        strides += [step for length, step in axes if length != 1]
    copy = b.copy(b.view(x, shape, strides, 0), x.dtype, True)
    return some(copy.reshaped([count * size for count, size in zip(counts, x.shape, strict=True)]))


def tile(b: Builder, x: Tensor, counts: Sequence[int]) -> Tensor:
    x = expand(x, [*[1] * (len(counts) - x.ndim), *x.shape])
    return repeated(b, x, [*[1] * (x.ndim - len(counts)), *counts], interleave=False)


def repeat_entries(b: Builder, x: Tensor, count: int, axis: int | None) -> Tensor:
    if axis is None:
        x, axis = reshape(b, x, [-1]), 0
    axis = axis_of(axis, x.ndim)
    return repeated(b, x, [count if other == axis else 1 for other in range(x.ndim)], interleave=True)


def pad_with_edges(b: Builder, x: Tensor, before: Sequence[int], after: Sequence[int], mode: str) -> Tensor:
    """`mode` is reflect, replicate or circular."""
    require(
        mode in ("reflect", "replicate", "circular") and min(*before, *after) >= 0,
        "the mode is not known, or an amount is negative",
    )
    result = b.empty(x.dtype, [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)])
    inside = [slice(start, start + size) for start, size in zip(before, x.shape, strict=True)]
    b.assign(index(b, result, tuple(inside)), x)
    for axis, size in enumerate(x.shape):
        inside[axis] = slice(None)
        band = index(b, result, tuple(inside))
        source = narrow(b, band, axis, before[axis], size)
        for is_first, start, length in ((True, 0, before[axis]), (False, before[axis] + size, after[axis])):
            if not length:
                continue
            if mode == "reflect":
                edge = flip(b, narrow(b, source, axis, 1 if is_first else size - 1 - length, length), axis)
            elif mode == "circular":
                edge = narrow(b, source, axis, size - length if is_first else 0, length)
            else:
                edge = narrow(b, source, axis, 0 if is_first else size - 1, 1)
            b.assign(narrow(b, band, axis, start, length), edge)
    return result


def triangle(b: Builder, x: Tensor, diagonal: int, *, lower: bool) -> Tensor:
    require(
        x.ndim >= 2 and type(diagonal) in INTEGERS and -(2**60) < diagonal < 2**60,
        "it is not a matrix, or the diagonal is out of range",
    )
    rows = b.map("add", "int64", unsqueeze(b, b.iota(x.shape[-2]), 1), diagonal)
    columns = b.iota(x.shape[-1])
    kept = b.map("le", "int64", columns, rows) if lower else b.map("le", "int64", rows, columns)
    return new_row_major(b, b.map("where", x.dtype, kept, x, 0))


def full(b: Builder, shape: Sequence[int], value: float, dtype: str) -> Tensor:
    require(type(value) in (bool, *NUMBERS), "the value is not a plain number")
    result = b.empty(dtype, shape)
    b.assign(result, value)
    return result


def arange(b: Builder, start: int, stop: int, step: int, dtype: str) -> Tensor:
    """Of integers only: with floats, each framework rounds in its own way."""
    require(
        all(type(bound) in INTEGERS and -(2**24) < bound < 2**24 for bound in (start, stop, step)) and dtype != "bool",
        "the bounds are not small integers",
    )
    require(step != 0, "the step is zero")
    result = b.iota(-((start - stop) // step))
    if type(start) is Size or (start, step) != (0, 1):
        result = b.map("add", "int64", b.map("mul", "int64", result, step), start)
    return result if dtype == "int64" else b.copy(result, dtype, True)
