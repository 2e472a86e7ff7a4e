"""PyTorch's ops as native primitives."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from legato.backends.native._primitives import Order
from legato.backends.native.table import Storage, Table, Test, offset_of
from legato.backends.native.torch import copies, elementwise, networks, reductions, rounding, windows  # noqa: F401
from legato.backends.native.torch.common import CPU, methods, operators, rule


def allocator(shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> Callable[[], Any]:
    return functools.partial(torch.empty_strided, shape, strides, dtype=getattr(torch, dtype), device=CPU)


def storage() -> Storage:
    """Found in a sample, so that a release that has moved the fields works, and one that lacks them is replayed."""
    sample = torch.empty(123, dtype=torch.uint8, device=CPU)
    held = sample.untyped_storage()
    return Storage(
        holder=torch._C.TensorBase.untyped_storage,
        path=(offset_of(sample._cdata, id(sample)), offset_of(held._cdata, sample._cdata)),
        address=offset_of(held.data_ptr(), held._cdata),
        size=offset_of(held.nbytes(), held._cdata),
    )


TABLE = Table(
    tensor_types=(torch.Tensor, torch.nn.Parameter),
    order=Order.FIRST_OPERAND,
    rules=rule.rules | methods.rules | operators.rules,
    arithmetic=(*rule.arithmetic, *methods.arithmetic, *operators.arithmetic),
    layout_reads=rule.named(
        "shape size dim ndim ndimension numel nelement dtype device layout is_contiguous is_floating_point is_complex "
        "element_size is_cpu is_cuda is_meta is_mps is_xpu is_sparse is_nested is_quantized"
    ),
    new_tensor_reads=methods.named("requires_grad"),
    context=(
        Test(torch.get_default_dtype, ...),
        Test(torch._C._is_any_autocast_enabled, False),
        Test(torch._C._is_tracing, False),
        Test(torch._C._are_functorch_transforms_active, False),
        Test(torch._C._get_flash_sdp_enabled, ...),
        Test(torch._C._get_math_sdp_enabled, ...),
        Test(torch._C._get_mkldnn_enabled, ...),
        Test(getattr, -1, (forward_ad, "_current_level")),
        *(rounding.full_precision() if rounding.CAN_NARROW_PRODUCTS else ()),
    ),
    readable=(Test(torch._C.TensorBase.is_neg, False),),
    writable=(Test(torch._C.TensorBase.is_inference, False),),
    storage=storage(),
    grad_enabled=torch.is_grad_enabled,
    needs_no_gradient=Test(operator.attrgetter("requires_grad"), False),
    allocator=allocator,
    note_write=torch._C._increment_version,
    threads=torch.get_num_threads,
    openmp_library=os.fsencode(torch._C.__file__) if torch.backends.openmp.is_available() else None,
    stored_only=("uint16", "uint32", "uint64"),
)
