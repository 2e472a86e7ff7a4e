"""Indexing by tensors, as all the frameworks do it. An index that is out of range makes the kernel give up."""

from __future__ import annotations

import math
from typing import Any

from legato.backends.native import shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import INTEGERS, NUMBERS, require

ALL = slice(None)
SMALL = 2048  # elements that take less time to copy than a call of the framework does


def as_tables(b: Builder, x: Tensor, shape: tuple[int, ...], picked: int) -> Tensor:
    """Its rows must be contiguous, and a copy of all of it pays only if much of it is picked."""
    view = x.reshaped(shapes.with_inferred_size(shape, x.size))
    if view and 1 in (view.shape[-1], view.strides[-1]):
        return view
    require(x.size <= 4 * picked + SMALL, "it picks little from a tensor that would have to be copied")
    return shapes.reshape(b, x, shape)


def take(b: Builder, x: Tensor, indices: Tensor, axis: int, *, from_end: bool = False, frozen_row: int = -1) -> Tensor:
    """That axis gives way to the axes of `indices`."""
    require(type(indices) is Tensor, "the indices are not a tensor")
    axis = shapes.axis_of(axis, x.ndim)
    shape = (math.prod(x.shape[:axis]), x.shape[axis], -1)
    tables = as_tables(b, x, shape, x.size // x.shape[axis] * indices.size)
    rows = b.gather(tables, shapes.reshape(b, indices, (1, -1)), from_end, frozen_row)
    return shapes.some(rows.reshaped((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])))


def take_along(b: Builder, x: Tensor, indices: Tensor, axis: int, *, from_end: bool = False) -> Tensor:
    """One element for each index. Along the other axes, `indices` may be shorter than x."""
    axis = shapes.axis_of(axis, x.ndim)
    require(indices.ndim == x.ndim, "the indices have another number of axes")
    for other, size in enumerate(indices.shape):
        x = x if other == axis else shapes.narrow(b, x, other, 0, size)
    tables = as_tables(b, shapes.move_axis(b, x, axis, -1), (-1, x.shape[axis], 1), indices.size)
    lists = shapes.move_axis(b, indices, axis, -1)
    found = b.gather(tables, shapes.reshape(b, lists, (-1, lists.shape[-1])), from_end, -1)
    return shapes.new_row_major(b, shapes.move_axis(b, shapes.reshape(b, found, lists.shape), -1, axis))


def checked(b: Builder, indices: Tensor, size: int) -> Tensor:
    require(indices.dtype in ("int32", "int64"), "indices are not integers")
    return b.map("index", "int64", indices, size)


def one_hot(b: Builder, indices: Tensor, size: int, axis: int) -> Tensor:
    """Bools. The indices have a size of one along the axis."""
    later_axes = indices.ndim - 1 - shapes.axis_of(axis, indices.ndim)
    return b.map("eq", "int64", checked(b, indices, size), shapes.reshape(b, b.iota(size), [-1] + [1] * later_axes))


def add_at(b: Builder, x: Tensor, axis: int, indices: Tensor, terms: Tensor) -> Tensor:
    """x, with each entry of `terms` along the axis added at its index. `indices` is a vector, or has their sizes."""
    axis = shapes.axis_of(axis, x.ndim)
    size = x.shape[axis]
    require(x.dtype == terms.dtype and x.dtype in ("float32", "float64"), "there is no kernel for this type")
    require(
        terms.ndim == x.ndim
        and (*terms.shape[:axis], size, *terms.shape[axis + 1 :]) == x.shape
        and indices.shape in (terms.shape, (terms.shape[axis],)),
        "the terms or the indices do not fit",
    )
    if indices.ndim == 1:
        sums = b.scatter(shapes.around(b, terms, axis), shapes.unsqueeze(b, checked(b, indices, size), 0), size)
        sums = shapes.reshape(b, sums, x.shape)
    else:
        rows, lists = (shapes.move_axis(b, part, axis, -1) for part in (terms, checked(b, indices, size)))
        count = terms.shape[axis]
        sums = b.scatter(shapes.reshape(b, rows, (-1, count, 1)), shapes.reshape(b, lists, (-1, count)), size)
        sums = shapes.move_axis(b, shapes.reshape(b, sums, (*rows.shape[:-1], size)), -1, axis)
    # An element that no index names keeps the sign of its zero.
    return shapes.new_row_major(b, b.map("sub", x.dtype, x, b.map("sub", x.dtype, 0, sums)))


def put(b: Builder, x: Tensor, axis: int, indices: Tensor, entries: Tensor) -> Tensor:
    """x, with each of the entries along the axis at its index in a vector. Of those with one index, the last stays."""
    axis = shapes.axis_of(axis, x.ndim)
    require(
        entries.dtype == x.dtype and entries.shape == (*x.shape[:axis], indices.size, *x.shape[axis + 1 :]),
        "the entries or the indices do not fit",
    )
    last = shapes.reshape(b, b.last_index(shapes.unsqueeze(b, indices, 0), x.shape[axis]), [-1])
    is_kept = shapes.reshape(b, b.map("lt", "int64", last, 0), [-1] + [1] * (x.ndim - 1 - axis))
    return shapes.new_row_major(
        b, b.map("where", x.dtype, is_kept, x, take(b, entries, b.map("max", "int64", last, 0), axis))
    )


def put_along(b: Builder, x: Tensor, axis: int, indices: Tensor, values: Any) -> Tensor:
    """Likewise with an index for each element. `values` is a number, or a tensor that is at least as large."""
    axis = shapes.axis_of(axis, x.ndim)
    lists, rows = (shapes.move_axis(b, part, axis, -1) for part in (indices, x))
    require(lists.shape[:-1] == rows.shape[:-1], "the indices cover only a part of the other axes")
    last = b.last_index(shapes.reshape(b, lists, (-1, lists.shape[-1])), x.shape[axis])
    last = shapes.move_axis(b, shapes.reshape(b, last, rows.shape), -1, axis)
    if type(values) is Tensor:
        require(values.dtype == x.dtype and shapes.size_along(values, axis) >= lists.shape[-1], "the values do not fit")
        values = take_along(b, values, b.map("max", "int64", last, 0), axis)
    return shapes.new_row_major(b, b.map("where", x.dtype, b.map("lt", "int64", last, 0), x, values))


def has_tensors(key: Any) -> bool:
    return type(key) is Tensor or (type(key) is tuple and Tensor in map(type, key))


def position(b: Builder, indices: Tensor, size: int) -> Tensor:
    require(indices.dtype in ("int32", "int64"), "indices are not integers")
    from_end = b.map("add", "int64", indices, size)
    return b.map("index", "int64", b.map("where", "int64", b.map("lt", "int64", indices, 0), from_end, indices), size)


def by_tensors(b: Builder, x: Tensor, key: Any, *, indices_lead: bool) -> Tensor:
    """`x[key]` for a key of slices, None, an Ellipsis and tensors of integers, which are broadcast together.

    The result is row-major, but with `indices_lead` the axes of the indices come first in memory. Where the operands'
    axes are not in order, each framework has its own layout.
    """
    items = key if type(key) is tuple else (key,)
    lists = [item for item in items if type(item) is Tensor]
    require(
        not any(type(item) in INTEGERS for item in items)
        and all(part.ndim > 0 and shapes.is_ordered(part) for part in (x, *lists)),
        "the key mixes integers with tensors, or an operand's axes are out of order",
    )
    require(not shapes.is_broadcast(x), "a broadcast axis has no place in the order")
    places = [place for place, item in enumerate(items) if type(item) is Tensor]
    view = shapes.index(b, x, tuple(ALL if type(item) is Tensor else item for item in items), backwards=indices_lead)
    axes = [place + (view.ndim - len(items) if ... in items[:place] else 0) for place in places]

    indices = lists[0] if len(lists) == 1 else position(b, lists[0], view.shape[axes[0]])
    for axis, part in zip(axes[1:], lists[1:], strict=True):
        size = view.shape[axis]
        indices = b.map("add", "int64", b.map("mul", "int64", indices, size), position(b, part, size))
    first = axes[0] if places[-1] - places[0] == len(places) - 1 else 0
    stored = 0 if indices_lead else first
    others = [axis for axis in range(view.ndim) if axis not in axes]
    table = shapes.select_axes(b, view, [*others[:stored], *axes, *others[stored:]])
    entries = math.prod(view.shape[axis] for axis in axes)
    shape = (*table.shape[:stored], entries, *table.shape[stored + len(axes) :])
    table = as_tables(b, table, shape, table.size // entries * indices.size)
    result = take(b, table, indices, stored, from_end=True)
    if stored == first:
        return result
    rank = indices.ndim
    return shapes.select_axes(b, result, [*range(rank, rank + first), *range(rank), *range(rank + first, result.ndim)])


def fill_masked(b: Builder, x: Tensor, mask: Tensor, value: Any) -> None:
    """`x[mask] = value`, for a number."""
    require(
        mask.dtype == "bool" and mask.shape == x.shape and type(value) in (bool, *NUMBERS),
        "the mask is not of bools with the tensor's sizes, or the value is a tensor",
    )
    b.fill_where(x, mask, value)
