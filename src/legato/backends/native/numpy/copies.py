"""NumPy's views, copies and new arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from legato.backends.native import arithmetic, indexing, keys, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, kind_of
from legato.backends.native.numpy.common import (
    array,
    functions,
    is_array,
    methods,
    name_of,
    operators,
    stored_as,
    unwrapped,
)
from legato.backends.native.table import INTEGERS, Rule, require


def in_order(value: Tensor) -> Tensor:
    """For a function whose result would have another layout otherwise."""
    require(array(value).is_row_major, "the array is not row-major")
    return value


@operators("getitem")
@methods("__getitem__")
def getitem(b: Builder, x: Tensor, key: Any) -> Tensor:
    if keys.has_tensors(key):
        return keys.read(b, array(x), key, is_numpy=True)
    view = shapes.index(b, array(x), key)
    if view.ndim > 0 or key is ... or (type(key) is tuple and ... in key):
        return view
    return unwrapped(b.copy(view, x.dtype, True))


def assign(b: Builder, place: Tensor, value: Any) -> None:
    require(value is not None, "the value is None")
    if type(value) is Tensor and value.shares_memory(place):
        # NumPy copies a value that overlaps its place first, except between vectors that run in the same direction.
        if place.ndim == 1 and value.size > 1 and value.overlaps(place):
            to, source = place.strides[0], value.strides[-1]
            require(to == source or to * source < 0, "NumPy reads elements that it has just overwritten")
        if not b.is_written(place):  # a part that is assigned to itself must be writable too
            value = b.copy(value, value.dtype, False)
    b.assign(place, value)


@operators("setitem")
@methods("__setitem__")
def setitem(b: Builder, x: Tensor, key: Any, value: Any) -> None:
    # A scalar that does not fit an integer array raises, where an array would wrap around.
    require(
        kind_of(x) == FLOAT or ((type(value) is not Tensor or value.dtype == x.dtype) and kind_of(value) <= kind_of(x)),
        "the value would need an unsafe conversion",
    )
    if keys.has_tensors(key):
        keys.write(b, array(x), key, stored_as(value, x.dtype), is_numpy=True)
    else:
        assign(b, shapes.index(b, array(x), key), stored_as(value, x.dtype))


@functions("take")
@methods("take")
def take(b: Builder, x: Tensor, indices: Tensor, axis: Any = None) -> Tensor:
    x, axis = (shapes.reshape(b, x, [-1]), 0) if axis is None else (x, axis)
    return unwrapped(indexing.take(b, x, indices, axis, from_end=True))


@functions("roll")
def roll(b: Builder, x: Tensor, shift: Any, axis: Any = None) -> Tensor:
    return shapes.roll(b, in_order(x), shift, axis)


@functions("pad")
def pad(b: Builder, x: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    require(
        in_order(x).ndim > 0 and (constant_values == 0 or x.dtype in ("float32", "float64")),
        "it pads a scalar, or integers with another value than zero",
    )
    widths = [pad_width] * 2 if type(pad_width) in INTEGERS else pad_width
    pairs: Any = [widths] * x.ndim if type(widths[0]) in INTEGERS else widths
    require([len(pair) for pair in pairs] == [2] * x.ndim, "the widths are not one pair for each axis")
    before, after = zip(*pairs, strict=True)
    if mode == "constant":
        return b.pad(x, before, after, arithmetic.real(constant_values))
    require(mode in ("edge", "wrap", "reflect"), "this mode has no kernel")
    return shapes.pad_with_edges(
        b, x, before, after, {"edge": "replicate", "wrap": "circular", "reflect": "reflect"}[mode]
    )


@functions("arange")
def arange(b: Builder, first: int, stop: int | None = None, step: int = 1, /) -> Tensor:
    return shapes.arange(b, 0 if stop is None else first, first if stop is None else stop, step, "int64")


def copy_in_order(b: Builder, x: Tensor, dtype: str) -> Tensor:
    """Its axes are sorted by their strides alone, so unlike in a ufunc's result a broadcast one comes last."""
    axes = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    stored = b.copy(shapes.select_axes(b, stored_as(x, dtype), axes), dtype, True)
    return shapes.select_axes(b, stored, [axes.index(axis) for axis in range(x.ndim)])


@methods("astype")
def astype(b: Builder, x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    require(type(copy) is bool, "`copy` is not a bool")
    return copy_in_order(b, x, name_of(dtype)) if copy or x.dtype != name_of(dtype) else x


@functions("asarray asanyarray")
def asarray(b: Builder, x: Any, dtype: Any = None) -> Tensor:
    if type(x) is float and dtype is None:  # as `full` asks
        return shapes.full(b, (), x, "float64")
    return astype(b, array(x), x.dtype if dtype is None else dtype, copy=False)


@functions("array")
def new_array(b: Builder, x: Any, /) -> Tensor:
    """A copy of an array, or one from a list of arrays or scalars that agree in type and sizes."""
    if type(x) is Tensor:
        return copy_in_order(b, array(x), x.dtype)
    require(
        type(x) in (list, tuple) and all(type(part) is Tensor for part in x),
        "it makes an array of something other than arrays",
    )
    return shapes.stack(b, x, 0)


@functions("ascontiguousarray")
def ascontiguousarray(b: Builder, x: Tensor, /) -> Tensor:
    require(array(x).ndim > 0, "a scalar gets an axis")
    return shapes.row_major(b, x)


@functions("copyto")
def copyto(b: Builder, x: Tensor, value: Any, /, *, casting: str = "same_kind") -> None:
    require(casting in ("same_kind", "unsafe"), "the casting rule is a strict one")
    require(
        type(value) is not Tensor or (value.dtype == x.dtype and value.ndim <= x.ndim),
        "the value has another type, or more axes",
    )
    setitem(b, x, ..., value)


@methods("fill")
def fill(b: Builder, x: Tensor, value: Any, /) -> None:
    require(type(value) is not Tensor, "the value is an array")
    setitem(b, x, ..., value)


@methods("transpose")
def transpose(b: Builder, x: Tensor, *axes: Any) -> Tensor:
    return shapes.reverse_axes(b, x) if axes in ((), (None,)) else shapes.permute(b, x, shapes.spread(axes))


@functions("squeeze")
@methods("squeeze")
def squeeze(b: Builder, x: Tensor, axis: Any = None) -> Tensor:
    require(axis is None or (type(axis) is int and x.shape[axis] == 1), "the axis is not one of size one")
    require(1 in x.shape, "there is no axis of size one")
    return shapes.squeeze(b, x, axis)


@functions("ravel")
@methods("ravel")
def ravel(b: Builder, x: Tensor) -> Tensor:
    return shapes.reshape(b, x if array(x).is_row_major else b.copy(x, x.dtype, True), [-1])


@methods("reshape")
def reshape(b: Builder, x: Tensor, first: Any, *others: Any) -> Tensor:
    return shapes.reshape(b, array(x), shapes.spread((first, *others)))


def listed(arrays: Any) -> Any:
    require(type(arrays) in (list, tuple) and {*map(type, arrays)} == {Tensor}, "the operands are not a list of arrays")
    return arrays


def joining(join: Rule) -> Rule:
    def rule(b: Builder, arrays: Any, axis: int = 0) -> Any:
        require(
            all(is_array(part) and shapes.is_ordered(part) and 0 not in part.strides for part in listed(arrays)),
            "an operand is a scalar, is broadcast, or has its axes out of order",
        )
        return join(b, arrays, axis)

    return rule


concatenate = joining(shapes.concatenate)


@functions("hstack")
def hstack(b: Builder, arrays: Any, /) -> Any:
    return concatenate(b, arrays, 0 if listed(arrays)[0].ndim == 1 else 1)


def stacking(axis: int) -> Rule:
    """It joins along that axis, which vectors get first."""
    return lambda b, arrays, /: concatenate(
        b, [shapes.unsqueeze(b, array(part), axis) if part.ndim == 1 else part for part in listed(arrays)], axis
    )


def filled(value: float | None) -> tuple[Rule, Rule]:
    """The rules for a new array of some shape, and for one like another."""

    def new(b: Builder, shape: Any, dtype: Any = None, order: str = "C", *, device: None = None) -> Tensor:
        require(order == "C" and device is None, "it asks for another order or device")
        sizes = shapes.spread((shape,))
        return b.empty(name_of(dtype), sizes) if value is None else shapes.full(b, sizes, value, name_of(dtype))

    def like(b: Builder, x: Tensor, dtype: Any = None) -> Tensor:
        require(x.is_row_major, "the model is not row-major")
        return new(b, x.shape, x.dtype if dtype is None else dtype)

    return new, like


def scalar(dtype: str) -> Rule:
    def rule(b: Builder, value: Any, /) -> Tensor:
        require(value is not None, "the value is None")
        result = b.empty(dtype, ())
        b.assign(result, value)
        return unwrapped(result)

    return rule


for _name in ("float32", "float64"):
    functions.add(_name, scalar(_name), arithmetic=True)
functions.add("empty", filled(None)[0])
functions.add("zeros", filled(0)[0])
for _name, _value in {"empty": None, "zeros": 0, "ones": 1}.items():
    functions.add(f"{_name}_like", filled(_value)[1])
functions.add("concatenate", concatenate)
functions.add("vstack", stacking(0))
functions.add("column_stack", stacking(1))
functions.add("stack", joining(shapes.stack))
functions.add("tile", lambda b, x, reps: shapes.tile(b, in_order(x), shapes.spread((reps,))))
functions.add("repeat", lambda b, x, repeats, axis=None: shapes.repeat_entries(b, array(x), repeats, axis))
functions.add("flip", lambda b, x, axis: shapes.flip(b, array(x), axis))
functions.add("moveaxis", lambda b, x, source, destination: shapes.move_axis(b, array(x), source, destination))
methods.add("repeat", functions.rules[np.repeat])
functions.add("copy", lambda b, x: copy_in_order(b, x, shapes.tensor(x).dtype))
functions.add("reshape", lambda b, x, shape: reshape(b, x, shape))
functions.add("transpose", lambda b, x, axes=None: transpose(b, array(x), axes))
functions.add("expand_dims", lambda b, x, axis: shapes.unsqueeze(b, array(x), axis))
functions.add("swapaxes", lambda b, x, first, second, /: shapes.swap_axes(b, x, first, second))
methods.add("swapaxes", functions.rules[np.swapaxes])
methods.add("copy", lambda b, x: b.copy(x, x.dtype, True))
methods.add("flatten", lambda b, x: shapes.reshape(b, b.copy(x, x.dtype, True), [-1]))
methods.add("T", shapes.reverse_axes)
methods.add("mT", shapes.swap_axes)
