"""Paddle's views, copies and new tensors."""

from __future__ import annotations

import operator
import types
from typing import Any

import paddle
from paddle.base import core

from legato.backends.native import indexing, keys, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, KINDS, kind_of
from legato.backends.native.paddle.common import COMPUTED, methods, name_of, op, require_exact, rule
from legato.backends.native.paddle.provenance import note_reshaped_copy, note_write
from legato.backends.native.table import require

MOST_WRITTEN_AXES = 6


def copy_for_reshape(b: Builder, x: Tensor) -> Tensor:
    copy = b.copy(x, x.dtype, True)
    note_reshaped_copy(b, x, copy)
    return copy


@rule("reshape")
def reshape(b: Builder, x: Tensor, shape: Any) -> Tensor:
    if x.ndim == 0 and len(shape) > 0:  # Paddle makes no such view
        return shapes.reshape(b, copy_for_reshape(b, x), shape)
    require(0 not in shape[x.ndim :], "a size is copied from an axis that is not there")
    sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    sizes = shapes.with_inferred_size(sizes, x.size)
    return x.reshaped(sizes) or shapes.reshape(b, copy_for_reshape(b, x), sizes)


@rule("view_shape")
def view(b: Builder, x: Tensor, shape: Any) -> Tensor:
    require(x.is_row_major and x.ndim > 0 and len(shape) > 0, "the tensor is not row-major, or has or gets no axes")
    return shapes.reshape(b, x, shape)


@rule("flatten")
def flatten(b: Builder, x: Tensor, first: int, last: int) -> Tensor:
    require(x.is_row_major, "the tensor is not row-major")
    return shapes.flatten(b, x if x.ndim > 0 else copy_for_reshape(b, x), first, last)


@rule("unsqueeze")
def unsqueeze(b: Builder, x: Tensor, axes: Any) -> Tensor:
    require(axes not in ((), []), "no axis is given")
    for axis in shapes.spread((axes,)):
        x = shapes.unsqueeze(b, x, axis)
    return x


@rule("slice")
def slice_axes(b: Builder, x: Tensor, axes: Any, starts: Any, ends: Any, inferred: Any, dropped: Any) -> Tensor:
    require(not dropped, "the slice drops an axis")
    key = dict(zip(shapes.axes_of(axes, x.ndim), map(slice, starts, ends), strict=True))
    return shapes.index(b, x, tuple(key.get(axis, slice(None)) for axis in range(x.ndim)))


def select(b: Builder, x: Tensor, index: Tensor, axis: int) -> Tensor:
    require(index.ndim == 1 and x.dtype != "bool", "the index is not a vector, or the tensor is of bools")
    return indexing.take(b, x, index, axis)


def take_along_axis(b: Builder, x: Tensor, index: Tensor, axis: int) -> Tensor:
    require(axis >= 0, "only Paddle's Python wrapper counts this axis from the end")
    return indexing.take_along(b, x, index, axis)


def repeat_interleave(b: Builder, x: Tensor, count: int, axis: int, output_size: int = -1) -> Tensor:
    require(output_size in (-1, count * shapes.size_along(x, axis)), "`output_size` is not the result's")
    return shapes.repeat_entries(b, x, count, axis)


def roll(b: Builder, x: Tensor, shifts: Any, axis: Any = None) -> Tensor:
    return shapes.roll(b, x, shifts, None if axis in ((), []) else axis)


@rule("split")
def split(b: Builder, x: Tensor, lengths: Any, axis: int) -> list[Tensor]:
    parts = shapes.split(b, x, shapes.axis_of(axis, x.ndim), lengths)
    return [b.copy(part, x.dtype, True) for part in parts]


@rule("split_with_num")
def split_evenly(b: Builder, x: Tensor, count: int, axis: int) -> list[Tensor]:
    require(x.dtype != "int16", "there is no kernel for this type")
    require(count > 0, "the count is not positive")
    return split(b, x, [shapes.size_along(x, axis) // count] * count, axis)


@rule("full")
def full(b: Builder, shape: Any, value: float, dtype: Any, place: Any, out: None = None) -> Tensor:
    require(
        out is None and (type(place) is core.CPUPlace or place.is_cpu_place()), "it makes a tensor on another device"
    )
    require_exact(value)
    whole = KINDS[name_of(dtype)] != FLOAT and abs(value) < 2**24 and value == int(value)
    return shapes.full(b, shape, int(value) if whole else value, name_of(dtype))


@methods("_getitem_dygraph")
def getitem(b: Builder, x: Tensor, key: Any) -> Tensor:
    if keys.has_tensors(key):
        require(
            type(key) is tuple and len(key) == 1 and x.dtype in COMPUTED,
            "only one tensor of indices, along the first axis, has a kernel",
        )
        return keys.read(b, x, key)
    view = shapes.index(b, x, key, backwards=False)
    return alias(b, x) if view.shape == x.shape and view.strides == x.strides else view


def alias(b: Builder, x: Tensor) -> Tensor:
    """Another object for the same tensor, which has its gradient flags too."""
    view = shapes.index(b, x, ...)
    view.input_type = x.input_type
    return view


@methods("_setitem_dygraph")
def setitem(b: Builder, x: Tensor, key: Any, value: Any) -> None:
    has_tensors = keys.has_tensors(key)
    place = x if has_tensors else shapes.index(b, x, key, backwards=False)
    require(
        x.dtype in COMPUTED and 0 < x.ndim <= MOST_WRITTEN_AXES, "Paddle cannot write to this type or number of axes"
    )
    note_write(b, x)
    if type(value) is Tensor:
        require(
            value.dtype == x.dtype and not value.overlaps(place), "the value has another type, or overlaps its place"
        )
        if value.input_type:  # even while no gradient is tracked, x takes over a `stop_gradient` of False
            require(value.input_type is core.eager.Tensor, "a parameter passes on its `stop_gradient`")
            b.require_of_input(value, operator.attrgetter("stop_gradient"), True)
        new_axes = sum(item is None for item in key) if type(key) is tuple else 0
        require(new_axes < 2 and value.ndim <= place.ndim, "Paddle raises for some sizes of such a write")
        if value.shares_memory(x) and not b.is_written(x):  # a part that is assigned to itself counts as written too
            value = b.copy(value, x.dtype, True)
    else:
        require_exact(value)
        require(kind_of(x) == FLOAT, "a number is written to integers")
    if not has_tensors:
        return b.assign(place, value)
    require(
        type(key) is tuple and len(key) == 1 and x.is_row_major,
        "only one tensor of indices, along the first axis, has a kernel",
    )
    require(not any(type(part) is Tensor and b.is_tracked(part) for part in (x, value)), "it has no native derivative")
    return keys.write(b, x, key, value)


def set_attribute(b: Builder, descriptor: Any, x: Tensor, value: Any) -> None:
    """Paddle's factories end with this, which changes nothing."""
    require(descriptor is core.eager.Tensor.stop_gradient and value is True and b.is_new(x), "it sets an attribute")


rule.rules[types.GetSetDescriptorType.__set__] = set_attribute
op("gather index_select", select)
op("take_along_axis", take_along_axis)
op("roll", roll)
op("tile", shapes.tile)
op("flip", lambda b, x, axes: b.copy(shapes.flip(b, x, axes), x.dtype, True))
op("tril", lambda b, x, diagonal=0: shapes.triangle(b, x, diagonal, lower=True))
op("triu", lambda b, x, diagonal=0: shapes.triangle(b, x, diagonal, lower=False))
op("repeat_interleave", repeat_interleave)
op("expand_as", lambda b, x, y: b.copy(shapes.expand(x, y.shape), x.dtype, True))
op("unstack", lambda b, x, axis, _count: [b.copy(part, x.dtype, True) for part in shapes.unbind(b, x, axis)])
op("unbind", shapes.unbind)
op("full_like", lambda b, x, value, dtype, place: full(b, x.shape, value, dtype, place))
op("numel", lambda b, x: shapes.full(b, (), x.size, "int64"))
op("concat", shapes.concatenate)
op("stack", shapes.stack)
rule.add("transpose", shapes.permute)
rule.add("squeeze", lambda b, x, axes: shapes.squeeze(b, x, axes if axes != [] else None))
rule.add("expand", lambda b, x, shape: b.copy(shapes.expand(x, shape), x.dtype, True))
rule.add("cast", lambda b, x, dtype: b.copy(x, name_of(dtype), True))
rule.add("assign", lambda b, x: b.copy(x, x.dtype, True))
methods.add("_tensor_use_gpudnn", lambda b, x, use: alias(b, x))
methods.add("detach", lambda b, x: x.detached())
methods.add("clone", rule.rules[paddle._C_ops.assign])
