"""PyTorch: all that its op modules and `TensorBase` define are ops, except what is named here."""

from __future__ import annotations

import inspect
import re
import sys
import types
from typing import Any

import torch
from torch.utils import _foreach_utils

from legato._prelude import markers
from legato._prelude import torch as stand_ins
from legato.frameworks.adapter import Adapter, EntryGuard, Role, functions_of, home_of, role_of_op, roles

_C = torch._C
_HOME = home_of(torch)
_REPLACED = {
    id(function.__code__): replacement
    for function, replacement in (
        (torch._disable_dynamo(len), markers.run_wrapped),
        (torch.autograd.profiler.record_function.__enter__, stand_ins.enter_profiled),
        (torch.autograd.profiler.record_function.__exit__, stand_ins.leave_profiled),
        (inspect.unwrap(_foreach_utils._group_tensors_by_device_and_dtype), stand_ins.group_tensors),
        (torch.autograd.Function.apply.__func__, stand_ins.apply_function),
    )
}
_OP_HOMES = [getattr(_C, name, None) for name in ("_VariableFunctions", "_nn", "_linalg", "_fft", "_special")]
_LEGACY_TYPES = {getattr(torch, f"{name}Tensor", None) for name in ("Float", "Double", "Long", "Int", "Bool", "Byte")}

_ATTRIBUTES = roles(
    OP="T mT H mH real imag data grad _grad _base grad_fn",
    SIZES="shape nbytes",
    METADATA="dtype device layout ndim requires_grad retains_grad itemsize names output_nr _version grad_dtype",
)
_OPS = roles(
    SIZES="size numel nelement stride storage_offset __len__",
    METADATA="dim ndimension element_size get_device has_names result_type is_same_size is_contiguous is_complex "
    "is_floating_point is_signed is_conj is_neg is_inference is_pinned is_coalesced _is_view _is_zerotensor",
    MEASURE="_shape_as_tensor",
    VALUE_READ="item tolist is_nonzero equal allclose __bool__ __nonzero__ __int__ __long__ __float__ __complex__ "
    "__index__",
    WRITE="retain_grad",
    PURE="promote_types can_cast",
    UNKNOWN="data_ptr untyped_storage as_subclass _make_subclass _make_wrapper_subclass _parse_to __new__",
)
_STATE = roles(
    TYPES="_has_torch_function _has_torch_function_unary _has_torch_function_variadic",
    STATE_WRITE="_set_grad_enabled _set_fwd_grad_enabled _set_multithreading_enabled clear_autocast_cache "
    "autocast_increment_nesting autocast_decrement_nesting",
    PURE="_parse_to _infer_size _log_api_usage_once",
    UNKNOWN="_get_function_stack_at _get_dispatch_stack_at",
)
_READS_STATE = re.compile(
    "_?(get|is|are|has|len|is_any)_|_jit_is_|_current_graph_task_id|_profiler_enabled|_accelerator_get[A-Z]"
)
_PYTHON_METHODS = roles(
    IDENTITY="__hash__",
    RUNS_PYTHON="backward register_hook",
    OPAQUE="__deepcopy__",
    VALUE_READ="__repr__ __format__ __contains__",
)


def _classify_method(owner: type, name: str, is_attribute: bool) -> Role:
    if owner is not _C.TensorBase:
        return Role.UNKNOWN
    if is_attribute:
        return _ATTRIBUTES.get(name, Role.METADATA if name.startswith("is_") else Role.UNKNOWN)
    return _OPS.get(name, role_of_op(name))


def _classify_function(callee: Any, name: str) -> Role:
    if any(getattr(home, name, None) is callee for home in _OP_HOMES):
        return _STATE.get(name, _OPS.get(name, role_of_op(name)))
    if any(getattr(home, name, None) is callee for home in (_C, _C._functorch, _C._autograd)):
        if name.startswith("set_autocast_"):
            return Role.STATE_WRITE
        return _STATE.get(name, Role.STATE_READ if _READS_STATE.match(name) else Role.UNKNOWN)
    if any(getattr(method, "__func__", None) is callee for method in vars(_C._InferenceMode).values()):
        return Role.STATE_WRITE
    # What `torch.ops` holds. Its schema could say whether it writes, but nothing is lost by assuming so.
    return Role.WRITE if str(getattr(callee, "__module__", "")).startswith("torch._ops") else Role.UNKNOWN


def _classify(callee: Any) -> Role:
    if isinstance(callee, type):
        if callee is torch.Tensor or callee in _LEGACY_TYPES:
            return Role.RANDOM
        return {torch.Size: Role.PURE, _C._InferenceMode: Role.STATE_WRITE}.get(callee, Role.UNKNOWN)
    name = getattr(callee, "__name__", "")
    if hasattr(callee, "__objclass__"):
        return _classify_method(callee.__objclass__, name, isinstance(callee, types.GetSetDescriptorType))
    if name == "apply" and isinstance(getattr(callee, "__self__", None), torch.autograd.function.FunctionMeta):
        return Role.RUNS_PYTHON
    return _classify_function(callee, name) if isinstance(callee, types.BuiltinFunctionType) else Role.UNKNOWN


def _placeholder(kind: type) -> Any:
    if kind is _C._InferenceMode:
        return kind(False)
    return torch.empty(0) if kind is torch.Tensor else torch.nn.Parameter(torch.empty(0))


def _marker(function: types.FunctionType, _: type) -> Any:
    code = function.__code__
    if id(code) in _REPLACED:
        return _REPLACED[id(code)]
    if "torch._dynamo" not in sys.modules:
        return None
    if function is getattr(torch._dynamo, "graph_break", None):
        return markers.run_graph_break
    # Once Dynamo has run, every new module is noted for it. One that it has not seen is simply taken for older.
    if code.co_qualname == "GenerationTracker.tag" and code.co_filename.startswith(_HOME):
        return markers.run_nothing
    if code.co_filename.startswith(_HOME):
        # Dynamo's own entry needs CPython's frames.
        is_dynamos = code.co_name == "compile_wrapper" or vars(function).get("_torchdynamo_disable")
        return markers.run_disabled if is_dynamos else None
    allowed = getattr(getattr(torch._dynamo, "trace_rules", None), "_allowed_callable_ids", None)
    return markers.run_leaf if id(function) in (getattr(allowed, "function_ids", None) or ()) else None


def _entry_guards() -> list[EntryGuard]:
    saves_nothing = EntryGuard(torch.is_grad_enabled, (), False, "")
    return [
        EntryGuard(_C._is_torch_function_mode_enabled, (), False, "a torch function mode is active"),
        EntryGuard(_C._len_torch_dispatch_stack, (), 0, "a torch dispatch mode is active"),
        EntryGuard(
            _C._autograd._top_saved_tensors_default_hooks, (True,), None, "saved-tensor hooks are active", saves_nothing
        ),
    ]


def build() -> Adapter:
    functions = functions_of(torch.Tensor, _PYTHON_METHODS)
    functions |= functions_of(torch, roles(RUNS_PYTHON="cond while_loop"))
    functions |= functions_of(torch.autograd, roles(RUNS_PYTHON="backward grad"))
    functions |= functions_of(sys.modules["torch.optim.optimizer"], roles(COUNTER="_get_value"))
    return Adapter(
        name="torch",
        home=_HOME,
        tensor_types=[torch.Tensor, torch.nn.Parameter],
        classify=_classify,
        placeholder=_placeholder,
        functions=functions,
        iterate=stand_ins.iterate_unbound,
        value_types=dict.fromkeys(
            (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo)
        ),
        sequence_types=[torch.Size],
        handle_types=[torch.Generator, _C._InferenceMode],
        entry_guards=_entry_guards(),
        marker=_marker,
        dynamic_axes="_dynamo_dynamic_indices",
    )
