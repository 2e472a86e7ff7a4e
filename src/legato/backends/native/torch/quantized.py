"""PyTorch's products with quantized weights."""

from __future__ import annotations

import functools
from typing import Any

import torch

from legato._prelude.torch import linear_with_packed_parts
from legato.backends.native import arithmetic, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, kind_of
from legato.backends.native.table import Rule, require
from legato.backends.native.torch.common import CPU
from legato.backends.native.torch.rounding import require_no_faster_unit
from legato.frameworks.adapter import existing

COLUMNS_FOR_VNNI = 48  # in a block of FBGEMM's


def dynamic_linear(b: Builder, x: Tensor, packed: None, reduce_range: Any, depth: int, *parts: Any) -> Tensor:
    weights, sums, scales, bias = parts
    require(x.ndim >= 2 and x.shape[-1] == depth and type(reduce_range) is bool, "the input does not fit the weights")
    require(reduce_range or weights.shape[3] == 4 * COLUMNS_FOR_VNNI, "without VNNI, PyTorch's sums may saturate")
    require_no_faster_unit(weights, x.size // depth)
    rows = b.quantized_matmul(
        shapes.reshape(b, x, (-1, depth)), weights, bias, sums, scales, 127 if reduce_range else 255
    )
    return shapes.new_row_major(b, shapes.reshape(b, rows, (*x.shape[:-1], -1)))


@functools.cache
def _columns_in_a_block() -> int:
    """Of four-bit weights, which depends on the processor. Zero for a layout that the kernel does not know."""
    require(not torch._C._is_tracing(), "a tracer would record the test of PyTorch's packing")
    weights = (torch.arange(128 * 32, dtype=torch.int32, device=CPU) ** 2 % 251 % 16).view(128, 32)
    packed = torch._convert_weight_to_int4pack_for_cpu(weights, 1).flatten().tolist()
    for columns in (64, 32):
        low, high = weights.view(-1, 2, columns // 2, 32).permute(1, 0, 3, 2)
        if (low + 16 * high).flatten().tolist() == packed:
            return columns
    return 0


def require_rows(x: Tensor, *others: Tensor) -> None:
    require(x.ndim == 2 and kind_of(x) == FLOAT and x.dtype != "float64", "the input is not a matrix of narrow floats")
    require(all(one.strides == shapes.row_major_strides(one.shape) for one in (x, *others)), "an operand has gaps")


def int4_product(b: Builder, x: Tensor, weights: Tensor, group: int, scales: Tensor) -> Tensor:
    require_rows(x, weights, scales)
    block, depth = _columns_in_a_block(), x.shape[1]
    require(block and weights.ndim == 2 and weights.shape[0] % block == 0, "the weights end in a part of a block")
    require(
        group in (32, 64, 128, 256) and depth == 2 * weights.shape[1] == group * shapes.size_along(scales, 0),
        "the groups do not fit the weights",
    )
    require(scales.dtype == x.dtype, "operands differ in type")
    blocks = shapes.reshape(b, weights, (-1, depth, block // 2))
    return arithmetic.converted(b, b.nibble_matmul(arithmetic.converted(b, x, "float32"), blocks, scales), x.dtype)


def int8_product(b: Builder, x: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
    require_rows(x, weights, scales)
    require(weights.ndim == 2 and weights.dtype == "int8", "the weights are not a matrix of int8")
    require((scales.shape, scales.dtype) == (weights.shape[:1], x.dtype), "the scales do not fit")
    wide = shapes.reverse_axes(b, b.copy(weights, "float32", True))
    sums = b.matmul(arithmetic.converted(b, x, "float32"), wide, None)
    return arithmetic.converted(b, b.map("mul", "float32", sums, scales), x.dtype)


RULES: dict[Any, Rule] = {linear_with_packed_parts: dynamic_linear}
for _name, _rule in {"_weight_int4pack_mm_for_cpu": int4_product, "_weight_int8pack_mm": int8_product}.items():
    RULES |= dict.fromkeys(existing(torch, f"{_name} ops.aten.{_name}._op"), _rule)
