"""PyTorch: all that its op modules and `TensorBase` define are ops, except what is named here."""

from __future__ import annotations

import inspect
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from legato import _marks
from legato._prelude import markers
from legato._prelude import torch as substitutes
from legato.frameworks.adapter import (
    Adapter,
    EntryGuard,
    Overrides,
    Role,
    Switch,
    existing,
    find,
    functions_of,
    has_all,
    home_of,
    role_of_op,
    roles,
    switches_of,
)

_C = torch._C
_HOME = home_of(torch)
_OP_HOMES = [_C._VariableFunctions, *existing(_C, "_nn _linalg _fft _special")]
_STATE_HOMES = [_C, *existing(_C, "_functorch _autograd")]
_TENSOR_BASE = _C.TensorBase
_INFERENCE_MODE = _C._InferenceMode
_SUBCLASS_SCOPE = _C.DisableTorchFunctionSubclass
_FUNCTION_CLASS = type(torch.autograd.Function)
_LEGACY_TYPES = {
    getattr(torch, f"{name}Tensor", None)
    for name in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Bool", "Byte")
}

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
    WRITE="retain_grad _cummax_helper _cummin_helper _native_batch_norm_legit fused_moving_avg_obs_fake_quant "
    "_fused_moving_avg_obs_fq_helper native_batch_norm _batch_norm_impl_index cudnn_batch_norm miopen_batch_norm "
    "batch_norm_update_stats batch_norm_gather_stats batch_norm_gather_stats_with_counts rrelu_with_noise "
    "_flash_attention_forward_no_dropout_inplace record_stream",
    RANDOM="new",
    PURE="promote_types can_cast",
    UNKNOWN="data_ptr const_data_ptr untyped_storage as_subclass _make_subclass _make_wrapper_subclass "
    "_parse_to __new__ _use_count _from_blob _cufft_clear_plan_cache _cufft_set_plan_cache_max_size",
)
_SWITCHES = {
    "dropout feature_dropout alpha_dropout feature_alpha_dropout": Switch(2, "train"),
    "scaled_dot_product_attention": Switch(4, "dropout_p"),
    "batch_norm": Switch(5, "training"),
    "instance_norm": Switch(5, "use_input_stats"),
    "lstm gru rnn_tanh rnn_relu _scaled_dot_product_attention_math": Switch(),
}
_STATE = roles(
    TYPES="_has_torch_function _has_torch_function_unary _has_torch_function_variadic",
    STATE_WRITE="_set_grad_enabled _set_fwd_grad_enabled _set_multithreading_enabled clear_autocast_cache "
    "autocast_increment_nesting autocast_decrement_nesting",
    STATE_READ="_cuda_getDeviceCount _cuda_getDevice _cuda_isCurrentStreamCapturing _cuda_isInBadFork "
    "_xpu_getDeviceCount _mps_is_available",
    PURE="_parse_to _infer_size _log_api_usage_once",
    # Named like reads of settings. But ops change their answers, or they read a tensor, or they write.
    UNKNOWN="_get_function_stack_at _get_dispatch_stack_at _get_sequence_nr _get_cpp_backtrace _get_value_trace "
    "_accelerator_getDeviceStats _accelerator_getMemoryInfo _get_DTensor_sharding_propagator_cache_stats "
    "_get_data_attr _get_tensor_metadata _get_creation_meta _has_storage _is_alias_of _is_cow_tensor "
    "_get_graph_executor_optimize _get_file_format _is_cached_tensor _get_obj_in_tls _get_nested_int get_unwrapped",
)
_READS_STATE = re.compile(
    "_?(get_(?!(mobile_)?model_|module_)|(is|are|has|len)_)|_jit_is_|_current_graph_task_id|_profiler_enabled|_accelerator_get[A-Z]"
)
_PYTHON_METHODS = roles(
    IDENTITY="__hash__",
    RUNS_PYTHON="backward register_hook",
    OPAQUE="__deepcopy__",
    VALUE_READ="__repr__ __format__ __contains__",
)


def _classify_method(owner: type, name: str, is_attribute: bool) -> Role:
    if owner is torch.device and name in ("__enter__", "__exit__"):
        return Role.OPAQUE  # unlike a value's other methods, these change the stack of modes
    if owner is _SUBCLASS_SCOPE and name in ("__enter__", "__exit__"):
        return Role.SCOPE
    if owner is torch.Generator and name == "device":
        return Role.STATE_READ
    if owner is not _TENSOR_BASE:
        return Role.UNKNOWN
    if is_attribute:
        return _ATTRIBUTES.get(name, Role.METADATA if name.startswith("is_") else Role.UNKNOWN)
    return _OPS.get(name, role_of_op(name))


def _classify_function(callee: Any, name: str) -> Role:
    if any(getattr(home, name, None) is callee for home in _OP_HOMES):
        return _STATE.get(name, _OPS.get(name, role_of_op(name)))
    if any(getattr(home, name, None) is callee for home in _STATE_HOMES):
        if name.startswith("set_autocast_"):
            return Role.STATE_WRITE
        return _STATE.get(name, Role.STATE_READ if _READS_STATE.match(name) else Role.UNKNOWN)
    if any(getattr(method, "__func__", None) is callee for method in vars(_INFERENCE_MODE).values()):
        return Role.STATE_WRITE
    home, _, namespace = str(getattr(callee, "__module__", "")).rpartition(".")
    return _role_of_registered(namespace, name) if home == "torch._ops" else Role.UNKNOWN


def _role_of_registered(namespace: str, name: str) -> Role:
    """For what `torch.ops` holds. Nothing is lost by taking all but the products of quantized layers for writes."""
    is_product = name.startswith("_weight_int") if namespace == "aten" else name.startswith("linear_dynamic")
    return Role.OP if is_product and namespace in ("aten", "quantized") else Role.WRITE


def _follows_override(callee: Any, kind: type, reads: bool) -> bool:
    """Weight-only quantization overrides `linear`. A subclass that inherits the default is left to PyTorch."""
    if not issubclass(kind, torch.Tensor) or not (reads or callee is _C._nn.linear) or callee.__name__.startswith("__"):
        return False
    own = inspect.getattr_static(kind, "__torch_function__")
    is_own = isinstance(own, classmethod) and own is not vars(torch.Tensor)["__torch_function__"]
    return is_own and (not reads or getattr(torch.Tensor, callee.__name__, None) is callee)


def _classify(callee: Any) -> Role:
    if isinstance(callee, type):
        if callee is torch.Tensor or callee in _LEGACY_TYPES:
            return Role.RANDOM
        known = {torch.Size: Role.PURE, _INFERENCE_MODE: Role.STATE_WRITE, _SUBCLASS_SCOPE: Role.SCOPE}
        return known.get(callee, Role.UNKNOWN)
    name = getattr(callee, "__name__", "")
    if hasattr(callee, "__objclass__"):
        return _classify_method(callee.__objclass__, name, isinstance(callee, types.GetSetDescriptorType))
    if name == "apply" and isinstance(getattr(callee, "__self__", None), _FUNCTION_CLASS):
        return Role.RUNS_PYTHON
    return _classify_function(callee, name) if isinstance(callee, types.BuiltinFunctionType) else Role.UNKNOWN


def _placeholder(kind: type) -> Any:
    if kind is _INFERENCE_MODE:
        return kind(False)
    return torch.empty(0) if kind is torch.Tensor else torch.nn.Parameter(torch.empty(0))


def _replaced() -> Iterator[tuple[Any, Any]]:
    """Callables with what is inlined in their place, where this release has all that that needs."""
    for disable in existing(torch, "_disable_dynamo"):
        yield disable(len), markers.run_wrapped
    for group in existing(torch, "utils._foreach_utils._group_tensors_by_device_and_dtype"):
        yield inspect.unwrap(group), substitutes.group_tensors
    for search in existing(torch, "_ops._must_dispatch_in_python"):
        yield search, substitutes.needs_python_dispatch
    if not has_all(torch, "autograd._profiler_enabled"):
        return
    yield torch.autograd.profiler.record_function.__enter__, substitutes.enter_profiled
    yield torch.autograd.profiler.record_function.__exit__, substitutes.leave_profiled
    states = "autograd.forward_ad._current_level _C._are_functorch_transforms_active _C._is_tracing"
    if has_all(torch, f"{states} Tensor._is_view"):
        yield inspect.getattr_static(torch.autograd.Function, "apply"), substitutes.apply_function


# By code, since a decorator makes many functions of one.
_REPLACED = {
    id(code): other for callee, other in _replaced() for code in existing(callee, "__code__ __func__.__code__")
}


def _substitutes() -> dict[Any, Any]:
    # A release may have moved a class method to C.
    found = {callee: other for callee, other in _replaced() if isinstance(callee, types.ClassMethodDescriptorType)}
    if has_all(_C, "_cuda_getDeviceCount _cuda_isCurrentStreamCapturing"):
        found[torch.cuda.is_current_stream_capturing] = substitutes.is_stream_capturing
    found |= dict.fromkeys(existing(torch, "ops.quantized.linear_dynamic._op"), substitutes.linear_dynamic)
    return found | {torch.finfo: substitutes.finfo, torch.autograd.Variable: substitutes.variable}


def _marker(function: types.FunctionType, owner: type) -> Any:
    code = function.__code__
    if id(code) in _REPLACED:
        return _REPLACED[id(code)]
    if function.__name__ == "step" and issubclass(owner, torch.optim.lr_scheduler.LRScheduler):
        return markers.run_apart
    if (dynamo := sys.modules.get("torch._dynamo")) is None:
        return None
    if function is getattr(dynamo, "graph_break", None):
        return markers.run_graph_break
    # Once Dynamo has run, every new module is noted for it. One that it has not seen is simply taken for older.
    if code.co_qualname == "GenerationTracker.tag" and code.co_filename.startswith(_HOME):
        return markers.run_nothing
    if code.co_filename.startswith(_HOME):
        # Dynamo's own entry needs CPython's frames.
        if not vars(function).get("_torchdynamo_disable"):
            return markers.run_disabled if code.co_name == "compile_wrapper" else None
        # PyTorch puts such a wrapper around its own functions, to keep Dynamo out. It is no marker of the user's.
        if not hasattr(function, "__wrapped__"):
            return None
        # Once it has run, it has disabled parts of the optimizers, but only for itself.
        is_optimizers = (function.__module__ or "").startswith("torch.optim.")
        return markers.run_wrapped if is_optimizers else markers.run_disabled
    allowed = find(dynamo, "trace_rules._allowed_callable_ids.function_ids")
    return markers.run_leaf if id(function) in (allowed or ()) else None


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
    _marks.scheduled.update(lr="initial_lr", momentum="max_momentum", betas="max_momentum")
    functions = functions_of(torch.Tensor, _PYTHON_METHODS)
    functions |= functions_of(torch, roles(RUNS_PYTHON="cond while_loop", OPAQUE="set_printoptions"))
    functions |= functions_of(torch.autograd, roles(RUNS_PYTHON="backward grad"))
    functions |= functions_of(sys.modules.get("torch.optim.optimizer"), roles(COUNTER="_get_value"))
    functions |= functions_of(
        substitutes,
        roles(
            PURE="limits_of",
            OP="linear_with_packed_parts linear_as_it_is new_variable",
            TYPES="note_packed",
            WHOLE="call_overridden",
        ),
    )
    return Adapter(
        name="torch",
        home=_HOME,
        tensor_types=[torch.Tensor, torch.nn.Parameter],
        classify=_classify,
        placeholder=_placeholder,
        functions=functions,
        substitutes=_substitutes(),
        switches=switches_of(_OP_HOMES, _SWITCHES),
        ops_warn=False,
        iterate=substitutes.iterate_unbound,
        value_types=dict.fromkeys(
            (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo)
        ),
        sequence_types=[torch.Size],
        handle_types=[torch.Generator, torch.ScriptObject, _INFERENCE_MODE],
        entry_guards=_entry_guards(),
        marker=_marker,
        overrides=Overrides(
            _follows_override, substitutes.call_overridden, _C._is_torch_function_enabled, _SUBCLASS_SCOPE
        ),
        dynamic_axes="_dynamo_dynamic_indices",
    )
