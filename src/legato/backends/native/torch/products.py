"""PyTorch's products."""

from __future__ import annotations

from typing import Any

import torch

from legato.backends.native import arithmetic, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import HALVES
from legato.backends.native.table import release_of, require
from legato.backends.native.torch import elementwise
from legato.backends.native.torch.common import in_single, operators, rule
from legato.backends.native.torch.rounding import require_no_faster_unit


def product(b: Builder, x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    require_no_faster_unit(x, x.size // x.shape[-1] if x.ndim > 0 else 1)
    return arithmetic.matmul(b, x, y, bias, takes_halves=True)


@rule("linear")
def linear(b: Builder, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require(weight.ndim == 2, "the weight is not a matrix")
    columns = shapes.reverse_axes(b, weight)
    if not bias or input.dtype not in HALVES or input.ndim == 2 or (input.is_row_major and bias.is_row_major):
        return product(b, input, columns, bias)
    # Here PyTorch rounds the product before it adds the bias.
    require((bias.shape, bias.dtype) == (weight.shape[:1], input.dtype), "a bias or a scale does not fit")
    return b.map("add", input.dtype, product(b, input, columns), bias)


@rule("matmul __matmul__")
@operators("matmul")
def matmul(b: Builder, input: Tensor, other: Tensor) -> Tensor:
    return product(b, input, other)


@rule("mm")
def mm(b: Builder, input: Tensor, mat2: Tensor) -> Tensor:
    require(input.ndim == mat2.ndim == 2, "an operand is not a matrix")
    return product(b, input, mat2)


@rule("bmm")
def bmm(b: Builder, input: Tensor, mat2: Tensor) -> Tensor:
    require(
        input.ndim == mat2.ndim == 3 and input.shape[0] == mat2.shape[0], "the operands are not batches of one size"
    )
    return product(b, input, mat2)


@rule("addmm")
def addmm(b: Builder, input: Tensor, mat1: Tensor, mat2: Tensor) -> Tensor:
    require(mat1.ndim == mat2.ndim == 2, "an operand is not a matrix")
    return product(b, mat1, mat2, input)


@rule("baddbmm")
@in_single
def baddbmm(b: Builder, input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    sums = bmm(b, batch1, batch2)
    require(
        input.dtype == sums.dtype and input.broadcast(sums.shape) and beta != 0 and alpha != 0,
        "the addend does not fit the product, or a factor is zero",
    )
    terms = [
        x if factor == 1 else b.map("mul", x.dtype, x, arithmetic.real(factor))
        for x, factor in ((sums, alpha), (input, beta))
    ]
    return shapes.new_row_major(b, b.map("add", input.dtype, *terms))


@rule("outer")
def outer(b: Builder, input: Tensor, vec2: Tensor) -> Tensor:
    require(input.ndim == vec2.ndim == 1, "an operand is not a vector")
    return elementwise.binary("mul")(b, shapes.unsqueeze(b, input, 1), vec2)  # type: ignore[no-any-return]


@rule("_grouped_mm")
def grouped_mm(
    b: Builder, input: Tensor, mat2: Tensor, offs: Any = None, bias: None = None, out_dtype: None = None
) -> Tensor:
    require(offs and offs.dtype == "int32" and bias is None and out_dtype is None, "only rows in groups have a kernel")
    require(
        input.dtype in ("float32", *HALVES) and input.is_row_major, "the input has gaps, or a type without a kernel"
    )
    require_no_faster_unit(input, input.shape[0])
    result = b.grouped_matmul(input, mat2, b.copy(offs, "int64", True))
    # PyTorch wants rows to start at multiples of 16 bytes, and pads those of its result.
    starts = (input.strides[0], result.strides[0], max(mat2.strides[1:]))
    require(all(start % (4 if input.dtype == "float32" else 8) == 0 for start in starts), "a row is not aligned")
    require(min(*input.shape[1:], *mat2.shape[1:]) > 1 and not shapes.is_broadcast(mat2), "a matrix is a vector")
    return result


def contract(b: Builder, equation: str, x: Tensor, y: Tensor) -> Tensor:
    require_no_faster_unit(x, x.size)
    return arithmetic.contract(
        b, equation, x, y, takes_halves=True, swaps=not () < release_of(torch.__version__) < (2, 9)
    )


rule.add("einsum", lambda b, equation, operands: contract(b, equation, *operands))
