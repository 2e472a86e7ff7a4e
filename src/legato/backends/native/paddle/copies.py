"""Paddle's views, copies and new tensors."""

from __future__ import annotations

import types
from typing import Any

import paddle
from paddle.base import core

from legato.backends.native import indexing, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, KINDS, kind_of
from legato.backends.native.paddle.common import COMPUTED, methods, name_of, op, rule
from legato.backends.native.table import require


@rule("reshape")
def reshape(b: Builder, x: Tensor, shape: Any) -> Tensor:
    if x.ndim == 0 and len(shape) > 0:  # Paddle makes no such view
        x = b.copy(x, x.dtype, True)
    return shapes.reshape(b, x, [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)])


@rule("view_shape")
def view(b: Builder, x: Tensor, shape: Any) -> Tensor:
    require(x.is_row_major and x.ndim > 0 and len(shape) > 0)
    return shapes.reshape(b, x, shape)


@rule("flatten")
def flatten(b: Builder, x: Tensor, first: int, last: int) -> Tensor:
    require(x.is_row_major)
    return shapes.flatten(b, x if x.ndim > 0 else b.copy(x, x.dtype, True), first, last)


@rule("unsqueeze")
def unsqueeze(b: Builder, x: Tensor, axes: Any) -> Tensor:
    require(axes not in ((), []))
    for axis in shapes.spread((axes,)):
        x = shapes.unsqueeze(b, x, axis)
    return x


@rule("slice")
def slice_axes(b: Builder, x: Tensor, axes: Any, starts: Any, ends: Any, inferred: Any, dropped: Any) -> Tensor:
    require(not dropped)
    key = dict(zip(shapes.axes_of(axes, x.ndim), map(slice, starts, ends), strict=True))
    return shapes.index(b, x, tuple(key.get(axis, indexing.ALL) for axis in range(x.ndim)))


def select(b: Builder, x: Tensor, index: Tensor, axis: int) -> Tensor:
    require(index.ndim == 1 and x.dtype != "bool")
    return indexing.take(b, x, index, axis)


def roll(b: Builder, x: Tensor, shifts: Any, axis: Any = None) -> Tensor:
    return shapes.roll(b, x, shifts, None if axis in ((), []) else axis)


@rule("split")
def split(b: Builder, x: Tensor, lengths: Any, axis: int) -> list[Tensor]:
    parts = shapes.split(b, x, shapes.axis_of(axis, x.ndim), lengths)
    return [b.copy(part, x.dtype, True) for part in parts]


@rule("full")
def full(b: Builder, shape: Any, value: float, dtype: Any, place: Any, out: None = None) -> Tensor:
    require(
        out is None and (type(place) is core.CPUPlace or place.is_cpu_place()), "it makes a tensor on another device"
    )
    whole = KINDS[name_of(dtype)] != FLOAT and abs(value) < 2**24 and value == int(value)
    return shapes.full(b, shape, int(value) if whole else value, name_of(dtype))


@methods("_getitem_dygraph")
def getitem(b: Builder, x: Tensor, key: Any) -> Tensor:
    if indexing.has_tensors(key):
        require(type(key) is tuple and len(key) == 1 and x.dtype in COMPUTED)
        return indexing.by_tensors(b, x, key, indices_lead=False)
    return shapes.index(b, x, key, backwards=False)


@methods("_setitem_dygraph")
def setitem(b: Builder, x: Tensor, key: Any, value: Any) -> None:
    place = shapes.index(b, x, key, backwards=False)
    require(x.dtype in COMPUTED)
    if type(value) is Tensor:
        require(value.dtype == x.dtype and not value.overlaps(place))
        new_axes = sum(item is None for item in key) if type(key) is tuple else 0
        require(new_axes < 2 and value.ndim <= place.ndim, "Paddle raises for some sizes of such a write")
    else:
        require(kind_of(x) == FLOAT)
    b.assign(place, value)


def set_attribute(b: Builder, descriptor: Any, x: Tensor, value: Any) -> None:
    """Paddle's factories end with this, which changes nothing."""
    require(descriptor is core.eager.Tensor.stop_gradient and value is True and b.is_new(x), "it sets an attribute")


rule.rules[types.GetSetDescriptorType.__set__] = set_attribute
op("gather index_select", select)
op("take_along_axis", lambda b, x, index, axis: indexing.take_along(b, x, index, axis))
op("roll", roll)
op("tile", shapes.tile)
op("flip", lambda b, x, axes: b.copy(shapes.flip(b, x, axes), x.dtype, True))
op("tril", lambda b, x, diagonal=0: shapes.triangle(b, x, diagonal, lower=True))
op("triu", lambda b, x, diagonal=0: shapes.triangle(b, x, diagonal, lower=False))
op("repeat_interleave", lambda b, x, count, axis, _size: shapes.repeat_entries(b, x, count, axis))
op("expand_as", lambda b, x, y: b.copy(shapes.expand(x, y.shape), x.dtype, True))
op("unstack", lambda b, x, axis, _count: [b.copy(part, x.dtype, True) for part in shapes.unbind(b, x, axis)])
op("unbind", shapes.unbind)
op("full_like", lambda b, x, value, dtype, place: full(b, x.shape, value, dtype, place))
op("concat", shapes.concatenate)
op("stack", shapes.stack)
rule.add("split_with_num", lambda b, x, count, axis: split(b, x, [x.shape[axis] // count] * count, axis))
rule.add("transpose", shapes.permute)
rule.add("squeeze", lambda b, x, axes: shapes.squeeze(b, x, axes if axes != [] else None))
rule.add("expand", lambda b, x, shape: b.copy(shapes.expand(x, shape), x.dtype, True))
rule.add("cast", lambda b, x, dtype: b.copy(x, name_of(dtype), True))
rule.add("assign", lambda b, x: b.copy(x, x.dtype, True))
methods.add("_tensor_use_gpudnn", lambda b, x, use: shapes.index(b, x, ...))
methods.add("detach", lambda b, x: shapes.index(b, x, ...))
methods.add("clone", rule.rules[paddle._C_ops.assign])
