"""Where PyTorch's rounding depends on the processor, or on how PyTorch was built."""

from __future__ import annotations

import functools
import itertools
import platform
from collections.abc import Iterator

import torch

from legato.backends.native._primitives import Tensor
from legato.backends.native.table import Test, require
from legato.backends.native.torch.common import CPU

COUNT = 67  # enough for its vector loop, and for the scalar one that takes the rest

HAS_MATRIX_UNIT = platform.machine() == "aarch64" or torch.cpu._is_amx_tile_supported()
# Only on such a processor does oneDNN use a permission to multiply float32 as bfloat16.
CAN_NARROW_PRODUCTS = hasattr(torch._C, "_get_fp32_precision_getter") and HAS_MATRIX_UNIT


def require_no_faster_unit(x: Tensor, rows: int) -> None:
    """For a product with so many rows of x. With a few, the time goes into reading the other operand."""
    require(
        not HAS_MATRIX_UNIT or x.dtype not in ("bfloat16", "int8") or rows <= 4,
        "PyTorch multiplies this type with the processor's matrix instructions",
    )


def full_precision() -> Iterator[Test]:
    """That no such permission is given. Each test draws from an endless C iterator, since it must run no Python."""
    for op in ("matmul", "conv", "rnn"):
        settings = itertools.starmap(torch._C._get_fp32_precision_getter, itertools.repeat(("mkldnn", op)))
        yield Test(next, False, (map("bf16".__eq__, settings),))


@functools.cache
def _measure(op: str, dtype: str) -> str | None:
    """Subtracts a square, as rounded, from the square. Only a fused multiply-add leaves anything."""
    require(not torch._C._is_tracing(), "a tracer would record the test of PyTorch's rounding")
    require(dtype in ("float32", "float64"), "there is no kernel for this type")
    step = 2.0**-14 if dtype == "float32" else 2.0**-30
    factor, square = 1 + step, 1 + 2 * step

    def full(value: float) -> torch.Tensor:
        return torch.full((COUNT,), value, dtype=getattr(torch, dtype), device=CPU)

    if op == "add":
        left = torch.add(full(-square), full(factor), alpha=factor)
    elif op == "addcmul":
        left = torch.addcmul(full(-square), full(factor), full(factor))
    else:
        left = torch.lerp(full(-square / 4), full(factor - square / 4), factor / 4)
    return {0: "affine", COUNT: "fma"}.get(int(left.count_nonzero()))


def multiply_add(op: str, dtype: str) -> str:
    """The primitive that rounds as `add`, `addcmul` or `lerp` does."""
    primitive = _measure(op, dtype)
    require(primitive, "PyTorch rounds some of its elements once and others twice")
    return str(primitive)


def compiled_multiply_add(dtype: str) -> str:
    """The primitive for a kernel that spells out `a * b + c`, as `addcmul` does, and whose last bit may differ."""
    return _measure("addcmul", dtype) or "fma"
