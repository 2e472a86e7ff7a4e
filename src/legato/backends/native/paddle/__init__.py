"""Paddle's ops as native primitives."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base import core

from legato.backends.native._primitives import Order
from legato.backends.native.paddle import autograd, copies, elementwise, losses, networks, optimizers, reductions  # noqa: F401
from legato.backends.native.paddle.common import CPU, DTYPE_NAMES, STORED, legacy, methods, operators, rule
from legato.backends.native.paddle.older import mended
from legato.backends.native.paddle.signatures import SIGNATURES
from legato.backends.native.paddle.symbols import address_of
from legato.backends.native.table import Allocator, Setting, Table, Test, is_later


def threads() -> Callable[[], int]:
    """Paddle has no way to ask. Its kernels go by this variable, which importing it sets to 1."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return functools.partial(int, setting if setting.isdecimal() and len(setting) < 5 else 1)


def flag(name: str, expected: bool) -> Test:
    """Asking Paddle takes over a microsecond, so the variable is read where it lies if it can be found."""
    try:
        address = address_of(f"_ZN12paddle_flags{len(name)}{name}E")
        return Test(operator.truth, expected, (ctypes.c_bool.from_address(address),))
    except (AttributeError, OSError, ValueError):
        return Test(core.globals().__getitem__, expected, (name,))


def accessors(name: str) -> tuple[Any, ...]:
    """Of one of autocast's settings, which both these classes show."""
    properties = vars(core.Tracer)[name], vars(core.AmpAttrs)[name]
    return tuple(function for one in properties for function in (one.fget, one.fset))


AMP_LISTS = [vars(core.Tracer)[name].__func__ for name in ("_get_amp_op_list", "_set_amp_op_list")]

TABLE = Table(
    tensor_types=(core.eager.Tensor, paddle.base.framework.EagerParamBase),
    order=Order.ROW_MAJOR,
    rules=SIGNATURES.guard(mended(rule.rules | legacy.rules | methods.rules | operators.rules)),
    arithmetic=(*methods.arithmetic, *operators.arithmetic),
    type_reads=methods.named("dtype place type is_dist is_dense is_sparse _is_initialized element_size"),
    size_reads=methods.each("shape", lambda x: x.shape) | methods.each("_numel", lambda x: x.size),
    new_tensor_reads=methods.named("stop_gradient"),
    stable_reads=methods.named("name"),
    unread_operands=dict.fromkeys(rule.named("rnn"), 4),
    gradients=autograd.GRADIENTS,
    autograd=autograd.describe,
    context=(
        flag("FLAGS_check_nan_inf", False),
        # Without strided kernels, what the rules take for views are copies.
        flag("FLAGS_use_stride_kernel", True),
        # oneDNN has its own kernels and layouts.
        *(flag(name, False) for name in ("FLAGS_use_onednn", "FLAGS_use_mkldnn") if name in core.globals()),
        Test(core.AmpAttrs._amp_level.fget, core.AmpLevel.O0, (core._get_amp_attrs(),)),
    ),
    settings=(
        Setting(accessors("_amp_level"), core.AmpLevel.O0),
        Setting(accessors("_amp_dtype")),
        Setting((*AMP_LISTS, core._get_amp_op_list)),
    ),
    grad_enabled=core._has_grad,
    set_grad_enabled=core._set_has_grad,
    needs_no_gradient=Test(operator.attrgetter("stop_gradient"), True),
    allocator=Allocator(paddle._C_ops.empty, False, {name: (dtype, CPU) for dtype, name in DTYPE_NAMES.items()}),
    note_write=core.eager.Tensor._bump_inplace_version,
    threads=threads(),
    openmp_library=os.fsencode(os.path.join(os.path.dirname(paddle.__file__), "libs", "libiomp5.so")),
    is_untested=is_later(paddle.__version__, 3, 3),
    stored_only=STORED,
)
