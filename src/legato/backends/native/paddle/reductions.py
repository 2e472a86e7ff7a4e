"""Paddle's reductions, scans and products."""

from __future__ import annotations

from typing import Any

from legato.backends.native import arithmetic, indexing, shapes, sorting
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, kind_of
from legato.backends.native.paddle.common import methods, name_of, op, operators
from legato.backends.native.table import INTEGERS, Rule, require

SORTED = ("int32", "int64", "float32", "float64")


def reduction(name: str) -> Rule:
    def compute(b: Builder, x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
        require(
            x.dtype == "bool" if name in ("any", "all") else name == "sum" or x.dtype != "bool",
            "there is no kernel for this type",
        )
        return arithmetic.reduce(b, name, x, None if axis in ((), []) else axis, keepdim)

    return compute


def total(b: Builder, x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Any:
    require(dtype is None or name_of(dtype) == x.dtype in ("int64", "float32", "float64"), "it sums in another type")
    return reduction("sum")(b, x, axis, keepdim)


def p_norm(b: Builder, x: Tensor, order: float, axis: int, epsilon: float, keepdim: bool, as_vector: bool) -> Tensor:
    require(as_vector is False or (as_vector is True and axis == -1 and not keepdim), "it keeps the axes of one vector")
    return arithmetic.norm(b, x, order, None if as_vector else axis, keepdim)


def logsumexp(b: Builder, x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    require(x.ndim <= 4, "Paddle takes up to four axes")
    return arithmetic.log_sum_exp(b, x, None if axis in ((), []) else axis, keepdim)


def index_add(b: Builder, x: Tensor, index: Tensor, terms: Tensor, axis: int) -> Tensor:
    result = b.copy(x, x.dtype, True)
    indexing.put_at(b, result, axis, index, terms, "add")
    return result


def cumsum(b: Builder, x: Tensor, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    require(not exclusive and not reverse and x.dtype != "bool", "the running sum is exclusive, reversed or of bools")
    x = shapes.reshape(b, x, [-1]) if flatten else x
    return arithmetic.converted(
        b, arithmetic.scan(b, "add", x, axis, "float64" if kind_of(x) == FLOAT else "int64"), x.dtype
    )


def topk(b: Builder, x: Tensor, k: int, axis: int, largest: bool, in_order: bool) -> tuple[Tensor, Tensor]:
    require(x.dtype in SORTED and type(k) in INTEGERS and type(in_order) is bool, "a type or a setting has no kernel")
    is_few = k * 64 < shapes.size_along(x, axis)
    return sorting.first_in_order(b, x, axis, k, largest, "heap" if is_few else "partition" if in_order else "unsorted")


def argsort(b: Builder, x: Tensor, axis: int, descending: bool, stable: bool) -> tuple[Tensor, Tensor]:
    require(x.dtype in SORTED and type(stable) is bool, "a type or a setting has no kernel")
    return sorting.first_in_order(
        b, x, axis, shapes.size_along(x, axis), descending, "stable" if stable else "unstable"
    )


def arg_reduction(name: str) -> Rule:
    def compute(b: Builder, x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
        require(x.dtype != "bool", "there is no kernel for this type")
        return arithmetic.arg_reduce(b, name, x, axis, keepdim)

    return compute


def matmul(b: Builder, x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    return arithmetic.matmul(
        b, shapes.swap_axes(b, x) if transpose_x else x, shapes.swap_axes(b, y) if transpose_y else y
    )


def bmm(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    require(x.ndim == y.ndim == 3 and x.shape[0] == y.shape[0], "the operands are not batches of one size")
    return b.matmul(x, y, None)


def linear(b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool = False) -> Tensor:
    require(weight.ndim == 2, "the weight is not a matrix")
    return arithmetic.matmul(b, x, shapes.swap_axes(b, weight) if transposed else weight, bias)


for _name in ("mean", "any", "all"):
    op(_name, reduction(_name))
for _name in ("max", "min"):
    op(f"{_name} a{_name}", reduction(_name))
    op(f"arg{_name}", arg_reduction(_name))
op("mean_all", lambda b, x: arithmetic.reduce(b, "mean", x, None, False))
op("sum", total)
op("p_norm", p_norm)
op("logsumexp", logsumexp)
op("index_add", index_add)
op("cumsum", cumsum)
op("topk", topk)
op("argsort", argsort)
op("matmul", matmul)
op("bmm", bmm)
op("linear linear_v2", linear)
methods.add("__matmul__", matmul)
operators.add("matmul imatmul", matmul)
