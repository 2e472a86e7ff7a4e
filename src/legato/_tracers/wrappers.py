"""Tells what `jit` and the markers return from other decorators' wrappers."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import Any

from legato import _core, _marks
from legato._prelude import markers

_WRAPPER_CODES = [wrap(len).__code__ for wrap in (markers.disabled, markers.as_leaf, markers.calling)]


def wrapped_by(callee: Any) -> Any:
    """What a compiled or a marked callable stands for, or None."""
    if isinstance(callee, _core.Compiled):
        return callee._target
    if type(callee) is MethodType and (function := wrapped_by(callee.__func__)) is not None:
        return MethodType(function, callee.__self__)
    if type(callee) is not FunctionType or not hasattr(callee, "__wrapped__"):
        return None
    is_copy = _marks.CAPTURED in vars(callee) and callee.__code__ == getattr(callee.__wrapped__, "__code__", None)
    return callee.__wrapped__ if is_copy or callee.__code__ in _WRAPPER_CODES else None
