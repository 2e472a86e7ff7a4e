"""NumPy's reductions and scans."""

from __future__ import annotations

from typing import Any

import numpy as np

from legato.backends.native import arithmetic, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, kind_of
from legato.backends.native.numpy.common import (
    functions,
    methods,
    unwrapped,
)
from legato.backends.native.table import Rule, require


def reduced(b: Builder, op: str, x: Tensor, axis: Any, dtype: Any, out: Any, keepdims: Any) -> Tensor:
    require(dtype is None and out is None and type(axis) is not list, "it has a `dtype` or an `out`, or a list of axes")
    if op == "mean" and kind_of(x) != FLOAT:
        x = b.copy(x, "float64", False)
    result = arithmetic.reduce(b, op, x, axis, keepdims, row_major=False)
    return unwrapped(arithmetic.converted(b, result, total_type(x)) if op == "sum" else result)


def total_type(x: Tensor) -> str:
    return x.dtype if kind_of(x) == FLOAT else "uint64" if x.dtype.startswith("u") else "int64"


def scan(op: str) -> Rule:
    def rule(b: Builder, x: Tensor, axis: Any = None) -> Tensor:
        require(axis is None or shapes.is_ordered(x), "the axes are out of order")
        x, axis = (shapes.reshape(b, x, [-1]), 0) if axis is None else (x, axis)
        return arithmetic.scan(b, op, x, axis, total_type(x))

    return rule


def norm(b: Builder, x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    require(type(axis) is int or (axis is None and (ord is None or x.ndim == 1)), "only norms of vectors have kernels")
    return unwrapped(arithmetic.norm(b, x, 2 if ord is None else ord, axis, keepdims, row_major=False))


def reduction(op: str) -> Rule:
    if op in ("sum", "mean"):
        return lambda b, x, axis=None, dtype=None, out=None, keepdims=False: reduced(
            b, op, x, axis, dtype, out, keepdims
        )
    return lambda b, x, axis=None, out=None, *, keepdims=False: reduced(b, op, x, axis, None, out, keepdims)


def arg_reduction(op: str) -> Rule:
    return lambda b, x, axis=None, *, keepdims=False: unwrapped(arithmetic.arg_reduce(b, op, x, axis, keepdims))


def variance(b: Builder, x: Tensor, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    require(type(axis) is not list, "the axes are a list")
    return unwrapped(arithmetic.variance(b, x, axis, keepdims, ddof, row_major=False))


def deviation(b: Builder, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return unwrapped(b.map("sqrt", x.dtype, variance(b, x, *arguments, **options)))


REDUCING_UFUNCS = {np.add: "sum", np.maximum: "max", np.minimum: "min", np.logical_or: "any", np.logical_and: "all"}


def reduce_ufunc(
    b: Builder, ufunc: Any, x: Tensor, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Tensor:
    require(ufunc in REDUCING_UFUNCS, "this reduction has no kernel")
    return reduced(b, REDUCING_UFUNCS[ufunc], x, axis, dtype, out, keepdims)


functions.rules[np.ufunc.reduce] = reduce_ufunc
for _rules in (functions, methods):
    for _name in ("sum", "mean", "any", "all"):
        _rules.add(_name, reduction(_name))
    for _name in ("max", "min"):
        _rules.add(f"{_name} a{_name}", reduction(_name))
        _rules.add(f"arg{_name}", arg_reduction(_name))
    _rules.add("var", variance)
    _rules.add("std", deviation)
    _rules.add("cumsum", scan("add"))
    _rules.add("cumprod", scan("mul"))
functions.rules[np.linalg.norm] = norm
functions.add("diff", lambda b, x, *, axis=-1: arithmetic.difference(b, x, axis))
