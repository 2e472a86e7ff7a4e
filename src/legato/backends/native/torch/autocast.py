"""Autocast on the CPU: the rules of the ops that it acts on first convert their operands, as it would."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable
from typing import Any

import torch

from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import HALVES
from legato.backends.native.table import Autocast, CachedCasts, Rule, Test, require
from legato.backends.native.torch.common import CPU, DTYPE_NAMES, operators, rule
from legato.frameworks.memory import offset_of

NARROWED = (
    *rule.named(
        "conv1d conv2d conv3d conv_transpose1d conv_transpose2d linear matmul __matmul__ mm bmm addmm baddbmm prelu "
        "scaled_dot_product_attention"
    ),
    *operators.named("matmul"),
)
WIDENED = rule.named(
    "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits kl_div "
    "nll_loss_nd cross_entropy_loss polar view_as_complex grid_sampler"
)
PROMOTED = rule.named("cat concat concatenate stack index_copy roll diff")
"""They join tensors, and autocast raises for a half that is not its own."""
LEFT = rule.named(
    "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell _native_multi_head_attention _transformer_encoder_layer_fwd "
    "_grouped_mm"
)
"""It acts on some of the ops that these are made of."""


def narrow_type() -> str | None:
    return DTYPE_NAMES[torch.get_autocast_dtype("cpu")] if torch.is_autocast_enabled("cpu") else None


def converting(compute: Rule, target_of: Callable[..., str | None], *, caches: bool = False) -> Rule:
    def convert(b: Builder, *arguments: Any, **options: Any) -> Any:
        # While statements are accepted, the state is not yet theirs. Their recorded results tell what it did.
        target = b.recorded_dtype
        if target is None:
            target = target_of(*arguments, **options) if torch.is_autocast_enabled("cpu") else None
        if target not in ("float32", *HALVES):
            return compute(b, *arguments, **options)
        is_kept = caches and target in HALVES and b.recorded_dtype is None and keeps_copies()

        def cast(x: Any) -> Any:
            if type(x) in (list, tuple):
                return type(x)(map(cast, x))
            if type(x) is not Tensor or x.dtype == target or x.dtype not in ("float32", *HALVES):
                return x
            return b.autocast(x, target, is_kept and x.dtype == "float32")

        return compute(b, *map(cast, arguments), **{name: cast(value) for name, value in options.items()})

    return convert


def keeps_copies() -> bool:
    return torch.is_autocast_cache_enabled() and not torch.is_inference_mode_enabled()


def type_of_padding(input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> str | None:
    return "float32" if mode in ("reflect", "replicate") else None


def unless(compute: Rule, is_affected: Callable[..., bool]) -> Rule:
    def checked(b: Builder, *arguments: Any, **options: Any) -> Any:
        is_on = b.recorded_dtype is None and torch.is_autocast_enabled("cpu")
        require(not (is_on and is_affected(*arguments, *options.values())), "autocast changes what the op does")
        return compute(b, *arguments, **options)

    return checked


def has_other_half(*operands: Any) -> bool:
    return any(
        has_other_half(*x)
        if type(x) in (list, tuple)
        else type(x) is Tensor and x.dtype in HALVES and x.dtype != narrow_type()
        for x in operands
    )


def with_autocast(rules: dict[Any, Rule]) -> dict[Any, Rule]:
    return (
        rules
        | {op: converting(rules[op], lambda *_, **__: narrow_type(), caches=True) for op in NARROWED}
        | {op: converting(rules[op], lambda *_, **__: narrow_type()) for op in rule.named("einsum")}
        | {op: converting(rules[op], lambda *_, **__: "float32") for op in WIDENED}
        | {op: converting(rules[op], type_of_padding) for op in rule.named("pad")}
        | {op: unless(rules[op], has_other_half) for op in PROMOTED}
        | {op: unless(rules[op], lambda *_: True) for op in LEFT}
    )


def cached_casts() -> CachedCasts | None:
    library = ctypes.CDLL(torch._C.__file__, os.RTLD_LAZY | os.RTLD_NOLOAD)
    names = (
        "_ZN2at8autocast11cached_castEN3c1010ScalarTypeERKNS_6TensorENS1_10DeviceTypeE",
        "_Z16THPVariable_WrapRKN2at10TensorBaseE",
        "aoti_torch_delete_tensor_object",
    )
    try:
        convert, wrap, destroy = (ctypes.addressof(ctypes.c_char.in_dll(library, name)) for name in names)
        codes = library.aoti_torch_dtype_float16(), library.aoti_torch_dtype_bfloat16()
    except (AttributeError, ValueError):
        return None
    sample = torch.empty(0, device=CPU)
    return CachedCasts(convert, wrap, destroy, offset_of(sample._cdata, id(sample)), *codes)


AUTOCAST = Autocast(
    is_on=torch._C._is_any_autocast_enabled,
    context=(
        Test(torch.is_autocast_enabled, ..., ("cpu",)),
        Test(torch.get_autocast_dtype, ..., ("cpu",)),
        Test(torch.is_autocast_cache_enabled, ...),
        Test(torch.is_inference_mode_enabled, ...),
    ),
    cached=(
        Test(operator.attrgetter("requires_grad"), True),
        Test(operator.attrgetter("is_leaf"), True),
        Test(torch._C.TensorBase._is_view, False),
    ),
    casts=cached_casts(),
)
