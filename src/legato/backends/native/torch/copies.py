"""PyTorch's views, copies and new tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from legato.backends.native import arithmetic, images, indexing, keys, shapes
from legato.backends.native._primitives import Absent, Builder, Tensor
from legato.backends.native.arithmetic import BOOL, FLOAT, HALVES, INTEGER, kind_of
from legato.backends.native.table import INTEGERS, Rule, require
from legato.backends.native.torch.common import (
    CPU,
    as_if_empty_like,
    default_float,
    fits,
    in_format,
    is_channels_last,
    methods,
    name_of,
    operators,
    rule,
)


def has_ordered_unit_axes(x: Tensor) -> bool:
    """PyTorch sorts axes by their strides and then by their sizes, and those of size one with the others."""
    axes = [(stride, size) for stride, size in zip(x.strides, x.shape, strict=True) if stride != 0]
    return 1 not in x.shape or axes == sorted(axes, reverse=True)


@methods("__getitem__")
@operators("getitem")
def getitem(b: Builder, x: Tensor, key: Any) -> Tensor:
    if keys.has_tensors(key):
        tensors = [part for part in (x, *keys.items_of(key)) if type(part) is Tensor]
        require(all(map(has_ordered_unit_axes, tensors)), "an axis of size one is out of order")
        return keys.read(b, x, key)
    return shapes.index(b, x, key, backwards=False)


@rule("index_select")
def index_select(b: Builder, input: Tensor, dim: int, index: Tensor) -> Tensor:
    require(index.ndim == 1, "the index is not a vector")
    return indexing.take(b, input, index, dim)


@rule("gather")
def gather(b: Builder, input: Tensor, dim: int, index: Tensor) -> Tensor:
    require(index.dtype == "int64" or 0 not in index.strides, "PyTorch misreads such an index")
    return indexing.take_along(b, input, index, dim)


def ready_for(b: Builder, x: Tensor, dtype: str) -> Tensor:
    """PyTorch takes a float to uint8 through int64, and the kernels through int32, which holds less of a float64."""
    return b.copy(x, "int64", False) if (x.dtype, dtype) == ("float64", "uint8") else x


def converted(b: Builder, x: Tensor, dtype: str) -> Tensor:
    return arithmetic.converted(b, ready_for(b, x, dtype), dtype)


def copy_into(b: Builder, x: Tensor, value: Any) -> Tensor:
    require(type(value) is not Tensor or not value.overlaps(x), "operands overlap")
    require(fits(value, x.dtype), "the value does not fit the type")
    b.assign(x, ready_for(b, value, x.dtype) if type(value) is Tensor else value)
    return x


methods.add("copy_", copy_into)
methods.add("zero_", lambda b, x: copy_into(b, x, 0))


@methods("fill_")
def fill(b: Builder, x: Tensor, value: Any) -> Tensor:
    require(
        type(value) is not Tensor or (value.ndim == 0 and value.dtype == x.dtype),
        "the value is a tensor with axes, or of another type",
    )
    return copy_into(b, x, value)


@methods("__setitem__")
@operators("setitem")
def setitem(b: Builder, x: Tensor, key: Any, value: Any) -> None:
    if keys.has_tensors(key):
        require(fits(value, x.dtype), "the value does not fit the type")
        keys.write(b, x, key, value)
    else:
        copy_into(b, shapes.index(b, x, key, backwards=False), value)


@methods("to")
def to(
    b: Builder,
    x: Tensor,
    *targets: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    given = [target for target in (*targets, device, dtype) if target is not None]
    if given and given[0] in (CPU, "cpu"):
        del given[0]
    require(len(given) <= 1 and type(copy) is bool, "it names another device, or has further arguments")
    target = given[0] if given else x
    name = target.dtype if type(target) is Tensor else name_of(target)
    return clone(b, x) if copy and name == x.dtype else converted(b, x, name)


@rule("clone")
def clone(b: Builder, input: Tensor, *, memory_format: Any = None) -> Tensor:
    is_row_major = memory_format is torch.contiguous_format
    require(is_row_major or memory_format in (None, torch.preserve_format), "the memory format is not known")
    return b.copy(input, input.dtype, is_row_major)


@rule("flatten")
def flatten(b: Builder, input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    same = shapes.axis_of(start_dim, input.ndim) == shapes.axis_of(end_dim, input.ndim)
    return input if same else shapes.flatten(b, input, start_dim, end_dim)


@rule("split split_with_sizes")
def split(b: Builder, input: Tensor, size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    axis = shapes.axis_of(dim, input.ndim)
    total = input.shape[axis]
    if type(size) in INTEGERS:
        require(size > 0, "the size is not positive")
        size = [min(size, total - part * size) for part in range(-(-total // size))]
    return tuple(shapes.split(b, input, axis, size))


@rule("tensor_split")
def tensor_split(b: Builder, input: Tensor, parts: Any, dim: int = 0) -> tuple[Tensor, ...]:
    total = shapes.size_along(input, dim)
    if type(parts) is int:
        require(parts > 0, "the number of parts is not positive")
        return split(b, input, [total // parts + (part < total % parts) for part in range(parts)], dim)
    require(type(parts) in (list, tuple) and all(type(bound) in INTEGERS for bound in parts), "a bound is not plain")
    return split(b, input, [end - start for start, end in itertools.pairwise((0, *parts, total))], dim)


@rule("chunk")
def chunk(b: Builder, input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return split(b, input, -(-input.shape[dim] // chunks), dim)


@rule("select")
def select(b: Builder, input: Tensor, dim: int, index: int) -> Tensor:
    require(type(index) in INTEGERS, "the index is not a plain integer")
    return shapes.index(b, input, (slice(None),) * shapes.axis_of(dim, input.ndim) + (index,))


@rule("t T")
def transpose_matrix(b: Builder, input: Tensor) -> Tensor:
    require(input.ndim == 2, "it is not a matrix")
    return shapes.reverse_axes(b, input)


@rule("cat concat concatenate")
def cat(b: Builder, tensors: Any, dim: int = 0) -> Tensor:
    parts = [part for part in tensors if type(part) is not Absent]
    if len(dtypes := {part.dtype for part in tensors}) > 1:
        require(
            dtypes <= {"float32", *HALVES}
            and all(part.ndim not in (4, 5) or not is_channels_last(part) for part in parts),
            "the parts differ in their types",
        )
        parts = [arithmetic.converted(b, part, "float32") for part in parts]
    result = shapes.concatenate(b, parts, dim)
    return (
        in_format(b, result, parts[0]) if len(parts) == len(tensors) and all(map(is_channels_last, parts)) else result
    )


@rule("stack")
def stack(b: Builder, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """In PyTorch's own steps, which decide the memory format."""
    shape = tensors[0].shape
    axis = shapes.axis_of(dim, len(shape) + 1)
    if axis == len(shape):
        return cat(b, [shapes.unsqueeze(b, part, axis) for part in tensors], axis)
    require(all(part.shape == shape for part in tensors), "the operands differ in sizes")
    return shapes.reshape(b, cat(b, tensors, axis), [*shape[:axis], len(tensors), *shape[axis:]])


@methods("contiguous")
def contiguous(b: Builder, x: Tensor, *, memory_format: Any = torch.contiguous_format) -> Tensor:
    if memory_format is torch.contiguous_format:
        return shapes.row_major(b, x)
    require(memory_format is torch.channels_last, "the memory format is not known")
    if shapes.permute(b, x, (0, 2, 3, 1)).is_row_major:
        return x
    return images.channels_first(b, images.channels_last(b, x))


@rule("roll")
def roll(b: Builder, input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    require(not is_channels_last(input), "a tensor has its channels last")
    return shapes.roll(b, input, shifts, None if dims in ((), []) else dims)


@rule("flip")
def flip(b: Builder, input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    require(
        (dims is None) == bool(axes) and input.is_dense,
        "the axes are given twice or not at all, or the tensor has gaps",
    )
    flipped = shapes.flip(b, input, shapes.spread(axes) if axes else dims)
    return as_if_empty_like(b, b.copy(flipped, input.dtype, False), input)


@methods("repeat")
def repeat(b: Builder, x: Tensor, *counts: Any) -> Tensor:
    require(len(shapes.spread(counts)) >= max(x.ndim, 1), "there are fewer counts than axes")
    return shapes.tile(b, x, shapes.spread(counts))


@rule("unflatten")
def unflatten(b: Builder, input: Tensor, dim: int, sizes: Any) -> Tensor:
    axis = shapes.axis_of(dim, input.ndim)
    require(len(sizes) > 0, "no size is given")
    return view(b, input, [*input.shape[:axis], *sizes, *input.shape[axis + 1 :]])


@methods("view")
def view(b: Builder, x: Tensor, first: Any, *sizes: int) -> Tensor:
    return shapes.some(x.reshaped(shapes.with_inferred_size(shapes.spread((first, *sizes)), x.size)))


@rule("broadcast_tensors")
def broadcast_tensors(b: Builder, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    require(all(part.shape == tensors[0].shape for part in tensors), "the operands differ in sizes")
    return tuple(tensors)


def new_dtype(otherwise: str, dtype: Any = None, device: Any = None) -> str:
    require(device in (None, CPU, "cpu"), "it makes a tensor on another device")
    return otherwise if dtype is None else name_of(dtype)


@rule("arange")
def arange(b: Builder, *bounds: int, **options: Any) -> Tensor:
    names = ("end",) if len(bounds) == 1 and "end" not in options else ("start", "end", "step")
    given = dict(zip(names, bounds, strict=False))
    given |= {name: options.pop(name) for name in ("start", "end", "step") if name in options and name not in given}
    require(len(bounds) <= 3 and "end" in given and ("start" in given or "step" not in given), "a bound is missing")
    start, stop, step = given.get("start", 0), given["end"], given.get("step", 1)
    dtype = new_dtype("int64", **options)
    # PyTorch rounds the first entry of each vector before it adds the steps.
    require(
        dtype not in HALVES or max(abs(start), abs(stop)) <= 2 / torch.finfo(getattr(torch, dtype)).eps,
        "the type cannot hold each entry",
    )
    return shapes.arange(b, start, stop, step, dtype)


@rule("full")
def full(b: Builder, size: Any, fill_value: float, **options: Any) -> Tensor:
    inferred = {BOOL: "bool", INTEGER: "int64", FLOAT: default_float()}[kind_of(fill_value)]
    dtype = new_dtype(inferred, **options)
    require(fits(fill_value, dtype), "the value does not fit the type")
    return shapes.full(b, size, fill_value, dtype)


@methods("new_full")
def new_full(b: Builder, x: Tensor, size: Any, fill_value: float, dtype: Any = None, **options: Any) -> Tensor:
    return full(b, size, fill_value, dtype=dtype or getattr(torch, x.dtype), **options)


@rule("tensor")
def tensor(b: Builder, data: Any, **options: Any) -> Tensor | Absent:
    """Of a number, or of no elements: a cache starts so."""
    if type(data) is list and not data:
        return Absent(new_dtype(default_float(), **options))
    return full(b, (), data, **options)


@rule("full_like")
def full_like(b: Builder, input: Tensor, fill_value: float, **options: Any) -> Tensor:
    require(input.is_row_major, "the model is not row-major")
    return as_if_empty_like(b, new_full(b, input, input.shape, fill_value, **options), input)


def add_filling(name: str, value_of: Callable[[], int]) -> None:
    def new(b: Builder, first: Any, *sizes: int, **options: Any) -> Tensor:
        return shapes.full(b, shapes.spread((first, *sizes)), value_of(), new_dtype(default_float(), **options))

    rule.add(name, new)
    methods.add(
        f"new_{name}",
        lambda b, x, first, *sizes, **options: new_full(b, x, shapes.spread((first, *sizes)), value_of(), **options),
    )
    rule.add(f"{name}_like", lambda b, input, **options: full_like(b, input, value_of(), **options))


def any_value() -> int:
    require(not torch.are_deterministic_algorithms_enabled(), "PyTorch may fill new memory with NaN")
    return 0


def conversion(dtype: str) -> Rule:
    return lambda b, x: converted(b, x, dtype)


add_filling("zeros", lambda: 0)
add_filling("ones", lambda: 1)
add_filling("empty", any_value)
for _name, _dtype in {"float": "float32", "double": "float64", "int": "int32", "long": "int64", "bool": "bool"}.items():
    methods.add(_name, conversion(_dtype))
methods.add("type_as", lambda b, x, other: converted(b, x, other.dtype))
methods.add("half", conversion("float16"))
methods.add("bfloat16", conversion("bfloat16"))
methods.add("type", lambda b, x, dtype: converted(b, x, name_of(dtype)))
methods.add("view_as", lambda b, x, other: view(b, x, other.shape))
methods.add("reshape_as", lambda b, x, other: shapes.reshape(b, x, other.shape))
rule.add("tile", lambda b, input, first, *counts: shapes.tile(b, input, shapes.spread((first, *counts))))
rule.add("repeat_interleave", lambda b, input, repeats, dim=None: shapes.repeat_entries(b, input, repeats, dim))
rule.add("movedim moveaxis", shapes.move_axis)
rule.add("tril", lambda b, input, diagonal=0: shapes.triangle(b, input, diagonal, lower=True))
rule.add("triu", lambda b, input, diagonal=0: shapes.triangle(b, input, diagonal, lower=False))
methods.add("expand", lambda b, x, first, *sizes: shapes.expand(x, shapes.spread((first, *sizes))))
methods.add("expand_as", lambda b, x, other: shapes.expand(x, other.shape))
methods.add("mT", shapes.swap_axes)
rule.add("broadcast_to", lambda b, input, size: shapes.expand(input, size))
rule.add("detach", lambda b, input: input.detached())
rule.add("reshape", lambda b, x, first, *sizes: shapes.reshape(b, x, shapes.spread((first, *sizes))))
rule.add("permute", lambda b, x, first, *axes: shapes.permute(b, x, shapes.spread((first, *axes))))
rule.add("transpose swapaxes", lambda b, input, dim0, dim1: shapes.swap_axes(b, input, dim0, dim1))
rule.add("unsqueeze", lambda b, input, dim: shapes.unsqueeze(b, input, dim))
rule.add("squeeze", lambda b, input, dim=None: shapes.squeeze(b, input, dim))
rule.add(
    "narrow",
    lambda b, input, dim, start, length: shapes.narrow(b, input, shapes.axis_of(dim, input.ndim), start, length),
)
rule.add("unbind", lambda b, input, dim=0: tuple(shapes.unbind(b, input, dim)))
