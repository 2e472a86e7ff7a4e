"""Substitutes for PyTorch's functions. Only its adapter imports this."""

from __future__ import annotations

import functools
import types
from typing import Any

import torch
from torch.autograd import Function, forward_ad
from torch.autograd.function import FunctionCtx

from legato._core.intrinsics import call_opaque, call_unrecorded
from legato._prelude import BUILTINS
from legato._prelude.contexts import takes_plain_context
from legato.frameworks.torch_packed import look_into, parts_of

__builtins__ = BUILTINS
_NO_SET_UP = Function.setup_context


def iterate_unbound(tensor: Any) -> Any:
    """`iter(tensor)`, which takes all rows at once. Their count is made a guard, so that it is not a check."""
    if tensor.dim() > 0:
        _ = [None] * tensor.size(0)
    return tensor.__iter__()


def limits_of(*args: Any, **keywords: Any) -> Any:
    """`torch.finfo` with a type, which is pure. It is not inlined."""
    return torch.finfo(*args, **keywords)


def finfo(*args: Any, **keywords: Any) -> Any:
    """`torch.finfo`, which without a type reads the default one."""
    return limits_of(*args, **keywords) if args or keywords else limits_of(torch.get_default_dtype())


def new_variable(*args: Any, **keywords: Any) -> Any:
    """An op."""
    return torch.autograd.Variable(*args, **keywords)


def variable(*args: Any, **keywords: Any) -> Any:
    """The old `Variable(...)`, which mostly is `detach`."""
    is_plain = len(args) == 1 and type(args[0]) in (torch.Tensor, torch.nn.Parameter)
    if is_plain and all(name in ("requires_grad", "volatile") and value is False for name, value in keywords.items()):
        return args[0].detach()
    return new_variable(*args, **keywords)


def _ended_record() -> Any:
    with torch.autograd.profiler.record_function("") as scope:
        return scope.record


_ENDED_RECORD = _ended_record()


def enter_profiled(method: Any, scope: Any) -> Any:
    """`record_function.__enter__`, which does nothing unless a profiler listens.

    CPython may take the frame over and call the real `__exit__`, which needs some record to end.
    """
    if torch.autograd._profiler_enabled():
        return call_unrecorded(method, scope)
    if scope.record is not _ENDED_RECORD:
        scope.record = _ENDED_RECORD
    return scope


def leave_profiled(method: Any, scope: Any, *error: Any) -> Any:
    return None if scope.record is _ENDED_RECORD else call_unrecorded(method, scope, *error)


def group_tensors(function: Any, lists: Any, with_indices: bool = False) -> Any:
    """`_group_tensors_by_device_and_dtype`, for the usual case of one group."""
    first = lists[0][0] if lists and lists[0] else None
    for tensors in lists:
        for tensor in tensors:
            if first is None or tensor is None:
                first = None
            elif tensor.dtype != first.dtype or tensor.device != first.device:
                is_step = tensors is not lists[0] and tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)
                first = first if is_step else None
    if first is None or any(len(tensors) not in (0, len(lists[0])) for tensors in lists):
        return call_unrecorded(function, lists, with_indices)
    indices = list(range(len(lists[0]))) if with_indices else []
    return {(first.device, first.dtype): ([list(tensors) for tensors in lists], indices)}


def call_overridden(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """What PyTorch does with `linear`, or with a read of metadata, where one operand has a `__torch_function__`."""
    others = [arg for arg in args if arg is not None and type(arg) not in (torch.Tensor, torch.nn.Parameter)]
    is_linear = function is torch._C._nn.linear
    if keywords or len(others) != 1 or (is_linear and (len(args) not in (2, 3) or args[0] is None or args[1] is None)):
        return call_unrecorded(function, *args, **keywords)
    result = others[0].__torch_function__(
        function.__get__ if type(function) is types.GetSetDescriptorType else function, (type(others[0]),), args
    )
    if result is NotImplemented:
        raise TypeError(
            f"Multiple dispatch failed for '{function.__name__}'; "
            "all __torch_function__ handlers returned NotImplemented"
        )
    return result


def needs_python_dispatch(function: Any, args: Any, keywords: Any) -> Any:
    """`_must_dispatch_in_python`, which goes through all containers in search of a tracer's stand-ins."""
    for arg in (*args, *keywords.values()):
        if type(arg) not in (torch.Tensor, torch.ScriptObject, bool):
            return function(args, keywords)
    return False


def note_packed(packed: Any) -> None:
    """It only runs while recording."""
    look_into(packed)


def linear_with_packed_parts(x: Any, packed: Any, reduce_range: Any, *parts: Any) -> Any:
    """An op. The parts are for its rule."""
    return torch.ops.quantized.linear_dynamic._op(x, packed, reduce_range)


def linear_dynamic(*args: Any, **keywords: Any) -> Any:
    """`quantized.linear_dynamic`, with the tensors inside its packed weights as operands."""
    is_usual = len(args) == 2 and type(args[1]) is torch.ScriptObject and list(keywords) in ([], ["reduce_range"])
    if is_usual:
        note_packed(args[1])
    parts = parts_of(args[1]) if is_usual else None
    if parts is None:
        return linear_as_it_is(*args, **keywords)
    bias = parts[4] if parts[4] is None else parts[4].detach()
    return linear_with_packed_parts(*args, keywords.get("reduce_range", False), *parts[:4], bias)


def linear_as_it_is(*args: Any, **keywords: Any) -> Any:
    """An op."""
    return torch.ops.quantized.linear_dynamic._op(*args, **keywords)


@functools.cache
def _failure_of(query: Any) -> Any:
    try:
        query()
    except RuntimeError as error:
        return type(error), error.args, tuple(vars(error).items())
    return None


def is_stream_capturing() -> Any:
    """`torch.cuda.is_current_stream_capturing`. With no GPU it always raises, which libraries expect and catch."""
    query = torch._C._cuda_isCurrentStreamCapturing
    if torch._C._cuda_getDeviceCount() == 0 and (failure := _failure_of(query)) is not None:
        error = failure[0](*failure[1])
        for name, value in failure[2]:
            setattr(error, name, value)
        raise error
    return query()


def _needs_autograd(inputs: list[Any]) -> bool:
    return bool(
        (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs))
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
    )


def _untracked(output: Any, inputs: list[Any], context: Any) -> Any:
    """What autograd makes of one of `forward`'s results, if it attaches no gradient function."""
    if not isinstance(output, torch.Tensor):
        return output
    is_input = any(output is tensor for tensor in inputs)
    if output.requires_grad:
        return output.detach() if is_input else output if output._is_view() else output.detach_()
    is_dirty = any(output is tensor for tensor in getattr(context, "dirty_tensors", ()))
    return output.view_as(output) if is_input and not is_dirty else output


_OFFERED = (
    *("save_for_backward", "save_for_forward", "mark_dirty", "mark_non_differentiable", "set_materialize_grads"),
    "needs_input_grad",
)
_RESERVED = tuple(vars(torch._C._FunctionBase))
_AUTOCAST_WRAPPER = torch.amp.custom_fwd(len, device_type="cpu").__code__


def _takes_plain_context(function: Any) -> bool:
    if getattr(function, "__code__", None) is _AUTOCAST_WRAPPER:
        function = function.__wrapped__
    return takes_plain_context(function, _OFFERED, _RESERVED)


def apply_function(apply: Any, kind: Any, /, *args: Any, **keywords: Any) -> Any:
    """`Function.apply`. Where no gradient can flow through it, it is little more than its `forward`."""
    inputs = [arg for arg in args if isinstance(arg, torch.Tensor)]
    sets_up = kind.setup_context is not _NO_SET_UP
    if keywords or _needs_autograd(inputs) or (sets_up and len(args) != kind.forward.__code__.co_argcount):
        return call_opaque(apply, kind, *args, **keywords)
    if not _takes_plain_context(kind.setup_context if sets_up else kind.forward):
        return call_opaque(apply, kind, *args)
    context = FunctionCtx()
    context.needs_input_grad = tuple([isinstance(arg, torch.Tensor) and arg.requires_grad for arg in args])
    with torch.no_grad():
        result = kind.forward(*args) if sets_up else kind.forward(context, *args)
        if sets_up:
            kind.setup_context(context, args, result)
        if isinstance(result, tuple):
            return tuple([_untracked(output, inputs, context) for output in result])
        return _untracked(result, inputs, context)
