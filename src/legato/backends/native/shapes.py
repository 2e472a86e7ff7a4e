"""Views, indexing and joining, as all the frameworks do them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import require


def axis_of(axis: Any, rank: int) -> int:
    require(type(axis) is int and -rank <= axis < rank, "an axis is out of range")
    return int(axis % rank)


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
        raise NotImplementedError("the sizes do not fit")
    return view


def with_inferred_size(shape: Sequence[int], count: int) -> list[int]:
    sizes = list(shape)
    if -1 in sizes:
        sizes[sizes.index(-1)] = count // -math.prod(sizes)
    return sizes


def reshape(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """A view if there is one, and a copy otherwise."""
    sizes = with_inferred_size(shape, x.size)
    return x.reshaped(sizes) or some(b.copy(x, x.dtype, True).reshaped(sizes))


def flatten(b: Builder, x: Tensor, first: int, last: int) -> Tensor:
    first, last = axis_of(first, x.ndim), axis_of(last, x.ndim)
    require(first <= last)
    return reshape(b, x, [*x.shape[:first], -1, *x.shape[last + 1 :]])


def select_axes(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Those axes in that order. Of any other axis, only the first entry is left."""
    shape, strides = x.shape, x.strides
    return b.view(x, [shape[axis] for axis in axes], [strides[axis] for axis in axes], 0)


def permute(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    require(len(axes) == x.ndim)
    return select_axes(b, x, axes_of(axes, x.ndim))


def swap_axes(b: Builder, x: Tensor, first: int = -2, second: int = -1, /) -> Tensor:
    axes = list(range(x.ndim))
    first, second = axis_of(first, x.ndim), axis_of(second, x.ndim)
    axes[first], axes[second] = second, first
    return select_axes(b, x, axes)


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
    require(0 <= start <= shape[axis] - length, "a part is out of range")
    shape[axis] = length
    return b.view(x, shape, x.strides, start * x.strides[axis])


def split(b: Builder, x: Tensor, axis: int, lengths: Sequence[int]) -> list[Tensor]:
    require(sum(lengths) == x.shape[axis], "the parts do not add up")
    return [narrow(b, x, axis, sum(lengths[:i]), length) for i, length in enumerate(lengths)]


def index(b: Builder, x: Tensor, key: Any, *, backwards: bool = True) -> Tensor:
    """The view for a key of integers, slices, None and at most one Ellipsis."""
    items = key if type(key) is tuple else (key,)
    old_shape, old_strides = x.shape, x.strides
    shape: list[int] = []
    strides: list[int] = []
    axis = offset = 0
    for item in items:
        if type(item) is slice:
            start, stop, step = item.indices(old_shape[axis])
            require(backwards or step > 0)
            shape.append(len(range(start, stop, step)))
            strides.append(step * old_strides[axis])
            offset += start * old_strides[axis]
            axis += 1
        elif type(item) is int:
            offset += axis_of(item, old_shape[axis]) * old_strides[axis]
            axis += 1
        elif item is None:
            shape.append(1)
            strides.append(old_shape[axis] * old_strides[axis] if axis < x.ndim else 1)
        else:
            require(item is ... and items.count(...) == 1, "only integers, slices, None and ... can be indices")
            end = axis + x.ndim - (len(items) - items.count(None) - 1)
            require(end >= axis)
            shape += old_shape[axis:end]
            strides += old_strides[axis:end]
            axis = end
    return b.view(x, (*shape, *old_shape[axis:]), (*strides, *old_strides[axis:]), offset)


def take_rows(b: Builder, x: Tensor, indices: Tensor) -> Tensor:
    """`x[indices]`. With other strides the frameworks give their results other strides too."""
    require(indices.ndim > 0 and indices.is_row_major and x.is_row_major)
    return b.gather(x, indices, True)


def is_ordered(x: Tensor) -> bool:
    """Whether its axes lie in memory in their own order, if perhaps with gaps."""
    strides = [abs(stride) for size, stride in zip(x.shape, x.strides, strict=True) if size != 1 and stride != 0]
    return strides == sorted(strides, reverse=True)


def concatenate(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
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


def full(b: Builder, shape: Sequence[int], value: float, dtype: str) -> Tensor:
    require(type(value) in (bool, int, float))
    result = b.empty(dtype, shape)
    b.assign(result, value)
    return result


def arange(b: Builder, start: int, stop: int, step: int, dtype: str) -> Tensor:
    """Of integers only: with floats, each framework rounds in its own way."""
    require(all(type(bound) is int and abs(bound) < 2**24 for bound in (start, stop, step)) and dtype != "bool")
    result = b.iota(len(range(start, stop, step)))
    if (start, step) != (0, 1):
        result = b.map("add", "int64", b.map("mul", "int64", result, step), start)
    return result if dtype == "int64" else b.copy(result, dtype, True)
