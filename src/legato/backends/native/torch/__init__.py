"""PyTorch's ops as native primitives."""

from __future__ import annotations

import operator
import os

import torch
from torch.autograd import forward_ad

from legato._prelude.torch import linear_with_packed_parts
from legato.backends.native._primitives import DTYPES, Order
from legato.backends.native.table import Allocator, Storage, Table, Test, is_later
from legato.backends.native.torch import (  # noqa: F401
    autocast,
    autograd,
    complex_numbers,
    copies,
    elementwise,
    foreach,
    losses,
    networks,
    optimizers,
    products,
    quantized,
    reductions,
    rounding,
    selections,
    windows,
)
from legato.backends.native.torch.common import CPU, methods, operators, rule
from legato.backends.native.torch.signatures import SIGNATURES
from legato.frameworks.memory import offset_of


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
    rules=SIGNATURES.guard(
        autocast.with_autocast(complex_numbers.with_complex(rule.rules | methods.rules | operators.rules))
        | quantized.RULES
    ),
    arithmetic=(*rule.arithmetic, *methods.arithmetic, *operators.arithmetic),
    type_reads=rule.named(
        "dim ndim ndimension dtype device layout is_floating_point is_complex element_size is_cpu is_cuda is_meta "
        "is_mps is_xpu is_sparse is_nested is_quantized"
    ),
    size_reads=rule.each("shape size", lambda x, dim=None: x.shape if dim is None else x.shape[dim])
    | rule.each("numel nelement", lambda input: input.size)
    | rule.each("is_contiguous", lambda x: x.is_row_major),
    new_tensor_reads=methods.named("requires_grad"),
    read_counter=torch._C.TensorBase.item,
    unread_operands={linear_with_packed_parts: 1},
    complex_ops=complex_numbers.OPS,
    autocast=autocast.AUTOCAST,
    gradients=autograd.GRADIENTS,
    autograd=autograd.describe,
    tracking_context=(Test(torch.is_anomaly_enabled, False),),
    context=(
        Test(torch.get_default_dtype, ...),
        Test(torch._C._is_tracing, False),
        Test(torch._C._are_functorch_transforms_active, False),
        Test(torch._C._get_flash_sdp_enabled, ...),
        Test(torch._C._get_math_sdp_enabled, ...),
        Test(torch._C._get_mkldnn_enabled, ...),
        Test(torch._C._get_deterministic_algorithms, ...),
        Test(getattr, -1, (forward_ad, "_current_level")),
        *(rounding.full_precision() if rounding.CAN_NARROW_PRODUCTS else ()),
    ),
    readable=(Test(torch._C.TensorBase.is_neg, False),),
    readable_complex=(Test(torch._C.TensorBase.is_conj, False),),
    writable=(Test(torch._C.TensorBase.is_inference, False),),
    storage=storage(),
    grad_enabled=torch.is_grad_enabled,
    set_grad_enabled=torch._C._set_grad_enabled,
    needs_no_gradient=Test(operator.attrgetter("requires_grad"), False),
    allocator=Allocator(
        torch.empty_strided, True, {name: (getattr(torch, name), CPU) for name in DTYPES}, ("dtype", "device")
    ),
    note_write=torch._C._increment_version,
    threads=torch.get_num_threads,
    openmp_library=os.fsencode(torch._C.__file__) if torch.backends.openmp.is_available() else None,
    is_untested=is_later(torch.__version__, 2, 14),
    stored_only=("uint16", "uint32", "uint64"),
)
