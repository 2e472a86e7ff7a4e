"""Indexing by tensors, as all the frameworks do it. An index that is out of range makes the kernel give up."""

from __future__ import annotations

import math

from legato.backends.native import shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import require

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


def put(b: Builder, x: Tensor, axes: range, indices: Tensor, entries: Tensor, combiner: str = "copy") -> None:
    """Writes entries to x along those axes, taken as one, in order. The vector of indices has been checked."""
    outer, inner = math.prod(x.shape[: axes.start]), math.prod(x.shape[axes.stop :])
    tables = x.reshaped((outer, x.size // outer // inner, inner))
    require(tables is not None, "the axes that it writes along lie apart")
    rows = shapes.reshape(b, entries, (outer, indices.size, inner))
    b.put(shapes.some(tables), shapes.unsqueeze(b, indices, 0), rows, combiner)


def put_at(b: Builder, x: Tensor, axis: int, indices: Tensor, entries: Tensor, combiner: str = "copy") -> None:
    """One entry along the axis for each index in a vector."""
    axis = shapes.axis_of(axis, x.ndim)
    require(
        indices.ndim == 1 and entries.shape == (*x.shape[:axis], indices.size, *x.shape[axis + 1 :]),
        "the entries or the indices do not fit",
    )
    put(b, x, range(axis, axis + 1), checked(b, indices, x.shape[axis]), entries, combiner)


def put_along(b: Builder, x: Tensor, axis: int, indices: Tensor, values: Tensor, combiner: str = "copy") -> None:
    """One element for each index. Along the other axes, `indices` may be shorter than x and the values."""
    axis = shapes.axis_of(axis, x.ndim)
    require(indices.ndim == values.ndim == x.ndim and x.is_dense, "the operands do not fit, or the target has gaps")
    offsets = b.map("mul", "int64", checked(b, indices, x.shape[axis]), x.strides[axis])
    for other, size in enumerate(indices.shape):
        require(other == axis or size <= x.shape[other], "the indices do not fit")
        values = shapes.narrow(b, values, other, 0, size)
        if other != axis and size != 1:
            steps = shapes.reshape(b, b.iota(size), [-1] + [1] * (x.ndim - 1 - other))
            offsets = b.map("add", "int64", offsets, b.map("mul", "int64", steps, x.strides[other]))
    put(b, b.view(x, (x.size,), (1,), 0), range(1), shapes.reshape(b, offsets, [-1]), values, combiner)


def position(b: Builder, indices: Tensor, size: int) -> Tensor:
    require(indices.dtype in ("int32", "int64"), "indices are not integers")
    from_end = b.map("add", "int64", indices, size)
    return b.map("index", "int64", b.map("where", "int64", b.map("lt", "int64", indices, 0), from_end, indices), size)
