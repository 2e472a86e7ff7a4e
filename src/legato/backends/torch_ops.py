"""Which of PyTorch's ops a region of any compiler can hold, and what they write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from legato.backends import names
from legato.backends.graph import Kind, Statement

# What a tensor's signature decides.
_READS = names.words(
    "shape size numel nelement stride __len__ nbytes dim ndim ndimension dtype device layout element_size "
    "itemsize requires_grad get_device is_contiguous is_complex is_floating_point is_signed is_conj is_neg "
    "is_same_size result_type is_cpu is_cuda is_xpu is_mps is_meta is_xla is_mtia is_sparse is_sparse_csr "
    "is_mkldnn is_nested is_quantized"
)
_BEYOND_VALUES = names.words(
    "data grad _grad _base retain_grad requires_grad_ detach_ set_ numpy as_strided as_strided_ as_strided_copy "
    "as_strided_scatter pin_memory record_stream apply_ map_ map2_ from_numpy frombuffer"
)
_DIVISIONS = {"div", "div_", "floor_divide", "floor_divide_", "remainder", "remainder_", "fmod", "fmod_"}
_NORMS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm", "instance_norm"}


def refusal(statement: Statement) -> str | None:
    """Why an op or a read is left to replay whatever its arguments, or None."""
    if statement.kind is Kind.READ:
        return None if statement.name in _READS else "it reads more of a tensor than its layout"
    if statement.name in _BEYOND_VALUES or statement.name == "__set__":
        return "it works on a tensor's storage or on autograd's graph"
    if isinstance(statement.function, type) or str(getattr(statement.function, "__module__", "")).startswith(
        "torch._ops"
    ):
        return "it is a legacy constructor, or an op that may have effects"
    return None


def named_arguments(op: Any, arguments: Any, keywords: Any) -> dict[str, Any]:
    """Of a call of an ATen op, with the defaults."""
    named = {one.name: one.default_value for one in op._schema.arguments if one.has_default_value()}
    return named | dict(zip((one.name for one in op._schema.arguments), arguments, strict=False)) | (keywords or {})


def draws(op: Any, arguments: Mapping[str, Any]) -> bool:
    is_inert = arguments.get("dropout_p", arguments.get("dropout")) == 0 or arguments.get("train") is False
    return torch.Tag.nondeterministic_seeded in op.tags and not is_inert and arguments.get("training") is not False


def hazard(op: Any, arguments: Mapping[str, Any]) -> str | None:
    """Why a compiled ATen op might not do what eager's does with these arguments."""
    name = op.overloadpacket.__name__
    if torch.Tag.inplace_view in op.tags and name not in ("squeeze_", "unsqueeze_", "transpose_", "t_"):
        return "it changes a tensor's layout"
    divisor = arguments.get("other")
    if name in _DIVISIONS and not any(map(_is_inexact, (arguments.get("self"), divisor))):
        is_true_division = name.startswith("div") and arguments.get("rounding_mode") is None
        if not is_true_division and not (type(divisor) is int and divisor != 0):
            return "a division of integers must raise if the divisor is zero"
    if name.startswith("embedding") and arguments.get("sparse"):
        return "its gradient is sparse"
    return None


def _is_inexact(value: Any) -> bool:
    return value.is_floating_point() or value.is_complex() if isinstance(value, torch.Tensor) else type(value) is float


def written_by(op: Any, arguments: Mapping[str, Any]) -> list[Any]:
    schema = op._schema
    targets = [one.name for one in schema.arguments if one.alias_info is not None and one.alias_info.is_write]
    if op.overloadpacket.__name__ in _NORMS and arguments.get("training", arguments.get("use_input_stats")):
        targets += ["running_mean", "running_var"]
    leaves = torch.utils._pytree.tree_leaves([arguments.get(name) for name in targets])
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
