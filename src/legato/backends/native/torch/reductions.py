"""PyTorch's reductions and scans."""

from __future__ import annotations

import math
from typing import Any

from legato.backends.native import arithmetic, indexing, losses, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, HALVES, kind_of
from legato.backends.native.table import Rule, require
from legato.backends.native.torch import copies, elementwise
from legato.backends.native.torch.common import (
    in_single,
    name_of,
    rule,
)

UNSIGNED = ("uint8", "uint16", "uint32", "uint64")


def reduction(op: str) -> Rule:
    def compute(b: Builder, input: Tensor, dim: Any = None, keepdim: bool = False, **aliases: Any) -> Tensor:
        require(
            dim not in ((), []) and input.dtype not in UNSIGNED[op == "sum" :],
            "the list of axes is empty, or there is no kernel for this type",
        )
        require(not op.startswith("arg") or input.dtype != "bool", "there is no kernel for this type")
        if "axis" in aliases or "keepdims" in aliases:
            require((dim is None or "axis" not in aliases) and not keepdim, "an argument is given under two names")
            dim, keepdim = aliases.pop("axis", dim), aliases.pop("keepdims", False)
            return compute(b, input, dim, keepdim, **aliases)
        if op in ("sum", "mean") and (dtype := aliases.pop("dtype", None)):
            require(name_of(dtype) in ("int64", "float32", "float64"), "it sums in a type without a kernel")
            input = arithmetic.converted(b, input, name_of(dtype))
        require(not aliases, "an argument is not known")
        if op.startswith("arg"):
            return arithmetic.arg_reduce(b, op[3:], input, dim, keepdim)
        return arithmetic.reduce(b, op, input, dim, keepdim)

    widening = in_single(compute)
    return lambda b, *arguments, **options: (compute if options.get("dtype") else widening)(b, *arguments, **options)


def extreme(op: str) -> Rule:
    def compute(b: Builder, input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        if type(dim) is Tensor:
            return elementwise.binary(op)(b, input, dim)
        require(input.dtype not in UNSIGNED[1:], "there is no kernel for this type")
        if dim is None:
            return in_single(lambda b, x: arithmetic.reduce(b, op, x, None, keepdim))(b, input)
        values, indices = in_single(along)(b, input, dim, keepdim)
        b.note_unsaved(input)
        b.note_unsaved(values)
        return values, indices

    def along(b: Builder, input: Tensor, dim: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
        candidates = input
        if b.is_tracked(input):
            # Only the first of equal elements gets the gradient.
            is_first = indexing.one_hot(b, arithmetic.arg_reduce(b, op, input, dim, True), input.shape[dim], dim)
            candidates = b.map("where", input.dtype, is_first, input, -math.inf if op == "max" else math.inf)
        values = arithmetic.reduce(b, op, candidates, dim, keepdim)
        if b.is_tracked(input):
            b.map("bounded", values.dtype, values.detached())
        return values, arithmetic.arg_reduce(b, op, input, dim, keepdim)

    return compute


def variance(b: Builder, input: Tensor, dim: Any = None, *, keepdim: bool = False, **options: Any) -> Tensor:
    require(
        dim not in ((), []) and set(options) in (set(), {"unbiased"}, {"correction"}),
        "the list of axes is empty, or an argument is not known",
    )
    correction = options.get("correction", int(options.get("unbiased", True)))
    if input.dtype == "float64":
        # Equal elements have no variance in PyTorch, so the rounding of their mean must not give them one.
        axes = arithmetic.reduced_axes(input, dim)
        first = shapes.index(b, input, tuple(slice(1 if axis in axes else None) for axis in range(input.ndim)))
        arithmetic.give_up_on_overflow(b, "mul", "float64", first, arithmetic.OVERFLOWS_WITHOUT_FRACTION["float64"])
        input = b.map("sub", "float64", input, first)
    return arithmetic.variance(b, input, dim, keepdim, correction, wide=True)


def spread(*, is_root: bool) -> Rule:
    """In float64, as PyTorch's: no square of a float32 overflows or vanishes there."""

    def compute(b: Builder, input: Tensor, *arguments: Any, **options: Any) -> Tensor:
        require(kind_of(input) == FLOAT, "it is not of floats")
        result = variance(b, input, *arguments, **options)
        return arithmetic.converted(b, arithmetic.root_of_sum(b, result) if is_root else result, input.dtype)

    return compute


def vector_norm(
    b: Builder, input: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: None = None
) -> Tensor:
    require(dim not in ((), []) and dtype is None, "the list of axes is empty, or it has a `dtype`")
    is_single = all(input.shape[axis] == 1 for axis in arithmetic.reduced_axes(input, dim))  # then nothing is squared
    return arithmetic.norm(b, input, 1 if is_single and ord == 2 else ord, dim, keepdim)


def scan(op: str) -> Rule:
    def compute(b: Builder, input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
        input = copies.converted(b, input, name_of(dtype)) if dtype else input
        require(not dtype or input.dtype not in ("bool", *UNSIGNED[1:]), "there is no kernel for this type")
        if kind_of(input) != FLOAT:
            return arithmetic.converted(
                b, arithmetic.scan(b, op, input, dim, "int64"), input.dtype if dtype else "int64"
            )
        totals = arithmetic.scan(b, op, input, dim, "float32" if input.dtype in HALVES else "float64")
        return arithmetic.converted(b, totals, input.dtype)

    return compute


@rule("diff")
def diff(b: Builder, input: Tensor, *, dim: int = -1, prepend: Tensor | None = None) -> Tensor:
    require(prepend is None or input.ndim < 4, "it prepends to a tensor of four axes or more")
    return arithmetic.difference(b, shapes.concatenate(b, [prepend, input], dim) if prepend else input, dim)


@rule("logsumexp")
def logsumexp(b: Builder, input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    require(dim not in ((), [], None), "the list of axes is empty")
    return arithmetic.log_sum_exp(b, input, dim, keepdim)


@rule("cosine_similarity")
def cosine_similarity(b: Builder, x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """A vector that is shorter than `eps` is left to PyTorch, whose gradient then ignores the limit."""
    dtype = losses.shared_type(x1, x2)
    require(type(dim) is int and arithmetic.real(eps) >= 0, "the axis is no integer, or the limit is negative")
    directions = []
    for x in (x1, x2):
        length = vector_norm(b, x, 2, dim, True)
        arithmetic.give_up_unless(b, b.map("lt", dtype, eps, length))
        directions.append(b.map("div", dtype, x, length))
    return arithmetic.reduce(b, "sum", b.map("mul", dtype, *directions), dim, False)


@rule("_weight_norm")
def weight_norm(b: Builder, v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    norms = arithmetic.norm(b, v, 2, [axis for axis in range(v.ndim) if axis != dim], True)
    require(
        0 <= dim < v.ndim and g.shape == norms.shape and g.dtype == v.dtype and v.is_row_major,
        "the magnitude does not fit the direction",
    )
    return b.map("mul", v.dtype, v, b.map("div", v.dtype, g, norms))


def whole_mask(reduce: Rule) -> Rule:
    def compute(b: Builder, input: Tensor) -> Any:
        require(input.dtype == "bool", "it is not a mask")
        return reduce(b, input)

    return compute


for _name in ("sum", "mean", "any", "all", "argmax", "argmin"):
    rule.add(_name, reduction(_name))
for _name in ("any", "all"):
    rule.add(f"_is_{_name}_true", whole_mask(reduction(_name)))
for _name in ("max", "min"):
    rule.add(f"a{_name}", reduction(_name))
    rule.add(_name, extreme(_name))
rule.add("var", in_single(spread(is_root=False)))
rule.add("std", in_single(spread(is_root=True)))
rule.add("linalg_vector_norm", in_single(vector_norm))
rule.add("cumsum", scan("add"))
rule.add("cumprod", scan("mul"))
