"""Sorting and selecting along an axis, as Paddle and PyTorch both do them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from legato.backends.native import arithmetic, indexing, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, HALVES, kind_of
from legato.backends.native.table import INTEGERS, require

if TYPE_CHECKING:
    from legato.backends.native._primitives import Selection


def first_in_order(
    b: Builder, x: Tensor, axis: Any, count: Any, descending: Any, selection: Selection
) -> tuple[Tensor, Tensor]:
    """The first entries and their indices, both row-major. NaN is the largest."""
    require(type(count) in INTEGERS and type(descending) is bool, "the count or the direction is not plain")
    require(x.dtype not in ("bool", "uint16", "uint32", "uint64"), "there is no kernel for this type")
    axis = shapes.axis_of(axis, x.ndim)
    lists = shapes.move_axis(b, x.detached(), axis, -1)
    keys = arithmetic.converted(
        b, lists, "float32" if x.dtype in HALVES else x.dtype if kind_of(x) == FLOAT else "int64"
    )
    found = b.arg_sort("max" if descending else "min", shapes.reshape(b, keys, (-1, x.shape[axis])), count, selection)
    indices = shapes.move_axis(b, shapes.reshape(b, found, (*lists.shape[:-1], count)), -1, axis)
    return indexing.take_along(b, x, indices, axis), shapes.new_row_major(b, indices)
