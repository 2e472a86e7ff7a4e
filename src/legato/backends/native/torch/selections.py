"""PyTorch's ops that order, count and place elements by data."""

from __future__ import annotations

import functools
from typing import Any

import torch

from legato.backends.native import arithmetic, indexing, keys, shapes, sorting
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import kind_of
from legato.backends.native.table import INTEGERS, Rule, require
from legato.backends.native.torch.common import CPU, as_if_empty_like, fits, result_type, rule

MOST_CANDIDATES = 64


@functools.cache
def _is_always_stable() -> bool:
    """That depends on the release."""
    require(not torch._C._is_tracing(), "a tracer would record the test of PyTorch's sort")
    return bool(torch.zeros(40, dtype=torch.float32, device=CPU).argsort().tolist() == list(range(40)))


@rule("sort")
def sort(b: Builder, input: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = False) -> Any:
    require(input.is_row_major and type(stable) is bool, "it is not row-major")
    count = shapes.size_along(input, dim)
    is_stable = stable or _is_always_stable()
    require(
        is_stable or input.ndim > 1 or kind_of(input) == arithmetic.FLOAT or count < 2**15,
        "PyTorch may sort it by digits",
    )
    results = sorting.first_in_order(b, input, dim, count, descending, "stable" if is_stable else "unstable")
    return tuple(as_if_empty_like(b, result, input) for result in results)


@rule("argsort")
def argsort(b: Builder, input: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = False) -> Any:
    return sort(b, input, dim, descending, stable=stable)[1]


@rule("topk")
def topk(b: Builder, input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    require(type(k) in INTEGERS and type(sorted) is bool, "a setting is not plain")
    is_few = k * 64 <= shapes.size_along(input, dim)
    return sorting.first_in_order(
        b, input, dim, k, largest, "heap" if is_few else "partition" if sorted else "unsorted"
    )


@rule("histc")
def histc(b: Builder, input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    dtype, low, high = input.dtype, arithmetic.real(min), arithmetic.real(max)
    require(dtype in ("float32", "float64") and input.size < 2**24, "there is no kernel for this type")
    require(type(bins) is int and bins > 0 and -(2**24) < low < high < 2**24, "the range is taken from the data")
    require(low.is_integer() and high.is_integer(), "the range does not end at whole numbers")
    x = shapes.reshape(b, input, (1, -1))
    is_inside = b.map("bit_and", "bool", b.map("le", dtype, low, x), b.map("le", dtype, x, high))
    places = b.map("div", dtype, b.map("mul", dtype, b.map("sub", dtype, x, low), bins), high - low)
    chosen = b.map("min", "int64", b.map("where", dtype, is_inside, places, 0), bins - 1)
    return shapes.reshape(b, b.scatter(shapes.unsqueeze(b, b.copy(is_inside, dtype, True), 2), chosen, bins), [bins])


@rule("isin")
def isin(b: Builder, elements: Any, test_elements: Any, *, invert: bool = False) -> Tensor:
    x, candidates = shapes.tensor(elements), shapes.tensor(test_elements)
    require(kind_of(x) == kind_of(candidates) == arithmetic.INTEGER and invert is False, "they are not integers")
    require(candidates.size <= MOST_CANDIDATES and x.is_row_major, "there are many candidates, or it is not row-major")
    dtype = result_type(shapes.reshape(b, x, [-1]), shapes.reshape(b, candidates, [-1]))
    require(dtype == result_type(x, candidates), "the operands differ in type")
    found = b.map("eq", dtype, shapes.reshape(b, x, (1, -1)), shapes.reshape(b, candidates, (-1, 1)))
    return shapes.new_row_major(b, shapes.reshape(b, arithmetic.reduce(b, "any", found, 0, False), x.shape))


@rule("masked_select")
def masked_select(b: Builder, input: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype == "bool" and mask.ndim > 0, "the mask is not of bools, or has no axes")
    chosen = keys.read(b, input, (..., mask))
    return shapes.new_row_major(b, shapes.reshape(b, chosen, [-1]))


def scatter(b: Builder, input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None) -> None:
    require((src is None) != (value is None) and type(value) is not Tensor, "it needs either a source or a value")
    given = value if src is None else src
    require(index.dtype == "int64" and fits(given, input.dtype), "an operand has another type")
    if type(given) is not Tensor:
        given = shapes.some(shapes.full(b, (), given, input.dtype).broadcast(index.shape))
    indexing.put_along(b, input, dim, index, given)


def scatter_add(b: Builder, input: Tensor, dim: int, index: Tensor, src: Tensor) -> None:
    require(index.dtype == "int64" and index.shape == src.shape, "the indices do not fit the terms")
    axis = shapes.axis_of(dim, index.ndim)
    is_vector = all(stride == 0 for other, stride in enumerate(index.strides) if other != axis)
    if is_vector and index.shape == (*input.shape[:axis], index.shape[axis], *input.shape[axis + 1 :]):
        indexing.put_at(b, input, axis, b.view(index, (index.shape[axis],), (index.strides[axis],), 0), src, "add")
    else:
        indexing.put_along(b, input, axis, index, src, "add")


def index_copy(b: Builder, input: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    require(index.dtype == "int64", "the index is not of int64")
    indexing.put_at(b, input, dim, index, source)


def index_add(b: Builder, input: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    indexing.put_at(b, input, dim, index, source, "add")


def masked_scatter(b: Builder, input: Tensor, mask: Tensor, source: Tensor) -> None:
    require(mask.dtype == "bool" and source.dtype == input.dtype, "an operand has another type")
    chosen = shapes.reshape(b, shapes.some(mask.broadcast(input.shape)), [-1])
    places = b.map("max", "int64", b.map("sub", "int64", arithmetic.scan(b, "add", chosen, 0, "int64"), 1), 0)
    values = indexing.take(b, shapes.reshape(b, source, [-1]), places, 0)
    b.fill_where(input, mask, shapes.reshape(b, values, input.shape))


def in_place(write: Rule) -> Rule:
    def writing(b: Builder, input: Tensor, *arguments: Any, **options: Any) -> Tensor:
        others = [one for one in (*arguments, *options.values()) if type(one) is Tensor]
        require(not any(map(input.shares_memory, others)), "operands overlap")
        write(b, input, *arguments, **options)
        return input

    return writing


def on_clone(write: Rule) -> Rule:
    def copying(b: Builder, input: Tensor, *arguments: Any, **options: Any) -> Tensor:
        require(input.strides == shapes.row_major_strides(input.shape), "it is not row-major")
        clone = b.copy(input, input.dtype, True)
        write(b, clone, *arguments, **options)
        return clone

    return copying


for _write in (scatter, scatter_add, index_copy, index_add, masked_scatter):
    rule.add(_write.__name__, on_clone(_write))
    rule.add(f"{_write.__name__}_", in_place(_write))
