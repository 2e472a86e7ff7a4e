"""Stand-ins that the adapters use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from legato._core.intrinsics import call_unrecorded
from legato._prelude import BUILTINS

__builtins__ = BUILTINS


def _rows(tensor: Any, count: int) -> Iterator[Any]:
    for row in range(count):
        yield tensor[row]


def iterate_rows(tensor: Any) -> Iterator[Any]:
    """`iter(tensor)`, by the tensor's length rather than until an op fails."""
    shape = tensor.shape
    if len(shape) == 0:
        return call_unrecorded(iter, tensor)  # type: ignore[no-any-return]
    return _rows(tensor, shape[0])


def iterate_unbound(tensor: Any) -> Any:
    """`iter(tensor)` for a framework that takes all rows at once. Their count is then a guard, and not a check."""
    if tensor.dim() > 0:
        range(tensor.size(0))
    return tensor.__iter__()


def enter_profiled(method: Any, scope: Any) -> Any:
    """`record_function.__enter__`, which does nothing unless a profiler listens."""
    return call_unrecorded(method, scope) if method.__globals__["torch"].autograd._profiler_enabled() else scope


def leave_profiled(method: Any, scope: Any, *error: Any) -> Any:
    return None if scope.record is None else call_unrecorded(method, scope, *error)


def group_tensors(function: Any, lists: Any, with_indices: bool = False) -> Any:
    """`_group_tensors_by_device_and_dtype`, for the usual case of one group."""
    first = lists[0][0] if lists and lists[0] else None
    for tensors in lists:
        for tensor in tensors:
            if first is None or tensor is None or tensor.dtype != first.dtype or tensor.device != first.device:
                first = None
    if first is None or any(len(tensors) != len(lists[0]) for tensors in lists):
        return call_unrecorded(function, lists, with_indices)
    indices = list(range(len(lists[0]))) if with_indices else []
    return {(first.device, first.dtype): ([list(tensors) for tensors in lists], indices)}
