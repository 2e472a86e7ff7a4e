"""`capture_control_flow`, `disable`, `leaf`, `graph_break` and `mark_dynamic`."""

from __future__ import annotations

import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, TypeVar

from legato import _core, _tracers
from legato._core import intrinsics
from legato._jit import recompile
from legato._marks import CAPTURED, dynamic_axes, eager_codes
from legato._prelude import markers

Target = TypeVar("Target", bound=Callable[..., Any])

graph_break = intrinsics.graph_break


def _mark(target: Any, wrap: Callable[[Any], Any], marker: str) -> Any:
    _tracers.prepare()
    if isinstance(target, staticmethod | classmethod):
        return type(target)(_mark(target.__func__, wrap, marker))
    if not callable(target):
        raise TypeError(f"{marker}() takes a function or a class; a {type(target).__name__} cannot be called")
    if not isinstance(target, type):
        if wrap is not _captured and isinstance(inner := inspect.unwrap(target), FunctionType):
            eager_codes.add(inner.__code__)
        return functools.update_wrapper(wrap(target), target, updated=())
    name = "forward" if hasattr(target, "forward") else "__call__"
    method = inspect.getattr_static(target, name)
    if not isinstance(method, FunctionType):
        raise TypeError(f"{marker}() marks a class's forward or __call__ method, and {target.__name__} has neither")
    setattr(target, name, _mark(method, wrap, marker))
    return target


def _captured(target: Any) -> Any:
    if isinstance(target, _core.Compiled):
        return recompile(target, _captured)
    function = target if isinstance(target, FunctionType) else markers.calling(target)
    # Recordings go by code object, so the copy's own keeps them apart from those of the unmarked function.
    code = function.__code__.replace()
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    if function is target:
        vars(copy).update(vars(target))
    setattr(copy, CAPTURED, True)
    return copy


def capture_control_flow(target: Target) -> Target:
    """Branches and loops on tensors, in the function and in all that it calls, stay inside the graph.

    Of a class, this marks its `forward` or else its `__call__`.
    """
    return _mark(target, _captured, "capture_control_flow")  # type: ignore[no-any-return]


def disable(target: Target) -> Target:
    """The function always runs in CPython, as a boundary. Of a class, its `forward` or else its `__call__` does."""
    return _mark(target, markers.disabled, "disable")  # type: ignore[no-any-return]


def leaf(target: Target) -> Target:
    """The function is one statement, really called on each replay. You vouch that it touches only its tensors.

    Of a class, this marks its `forward` or else its `__call__`.
    """
    return _mark(target, markers.as_leaf, "leaf")  # type: ignore[no-any-return]


def mark_dynamic(tensor: Any, dims: int | Iterable[int]) -> None:
    """These sizes of the tensor are dynamic from the first call that gets it."""
    if not hasattr(tensor, "shape"):
        raise TypeError(f"mark_dynamic() takes a tensor, not a {type(tensor).__name__}")
    if not isinstance(tensor.shape, Sequence):  # a tracer's symbolic tensor
        return
    axes = [operator.index(axis) for axis in (dims if isinstance(dims, Iterable) else [dims])]
    rank = len(tensor.shape)
    for axis in axes:
        if not -rank <= axis < rank:
            raise IndexError(f"mark_dynamic() got axis {axis} of a tensor with {rank} axes")
    if id(tensor) not in dynamic_axes:
        weakref.finalize(tensor, dynamic_axes.pop, id(tensor))
    dynamic_axes[id(tensor)] = dynamic_axes.get(id(tensor), frozenset()) | {axis % rank for axis in axes}
