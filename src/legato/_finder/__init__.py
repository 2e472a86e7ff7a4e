"""Finds what is worth compiling in a program that names nothing. No object of the program's is changed.

The core intercepts calls and times them (`csrc/python/finder.cpp`). This tells it which functions to watch, and which
of those that have become due may be compiled.
"""

from __future__ import annotations

import enum
import inspect
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType, MethodType
from typing import Any

from legato import _core, _jit, _settings, _tracers, frameworks
from legato._finder import homes, survey
from legato._jit import Scope

_WEIGHTS_OF_A_SMALL_UPDATE = 64
_is_over = _settings.DISABLED or not _core.HAS_DECODER


class Kind(enum.IntEnum):
    """The numbers are those of `finder::Kind` in the core, which explains them."""

    OTHER = 0
    FORWARD = 1
    STEP = 2
    SCOUT = 3


def _innermost(callee: Any) -> FunctionType | None:
    """Many methods share a decorator's code, so the function inside is the one to watch."""
    callee = callee.__func__ if type(callee) in (MethodType, staticmethod, classmethod) else callee
    if type(callee) is not FunctionType:
        return None
    found = inspect.unwrap(callee, stop=lambda one: type(vars(one)["__wrapped__"]) is not FunctionType)
    return found if type(found) is FunctionType else None


def _watch(owner: type, name: str, kind: Kind) -> None:
    if function := _innermost(inspect.getattr_static(owner, name, None)):
        is_foreign_step = kind is Kind.STEP and homes.package_of(function) not in homes.FRAMEWORKS
        _core.finder.watch(function, Kind.OTHER if is_foreign_step else kind)


def _with_subclasses(base: type) -> Iterator[type]:
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)


def _watch_optimizers() -> None:
    for base, steps in homes.optimizer_bases():
        for optimizer in _with_subclasses(base):
            for name in vars(optimizer).keys() & steps:
                _watch(optimizer, name, Kind.STEP)


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _method_running_in(frame: FrameType) -> FunctionType | None:
    """It goes by names, since a look at the frame's variables would keep them alive."""
    code = frame.f_code
    owner, _, name = code.co_qualname.partition(".")
    if code.co_varnames[:1] != ("self",) or not issubclass(type(found := frame.f_globals.get(owner)), type):
        return None
    function = _innermost(vars(found).get(name))
    return function if function and function.__code__ is code else None


def _notice(seen: Any) -> None:
    """An optimizer is being made, or a model is being called from outside any other."""
    _watch_optimizers()
    if not frameworks.is_model_class(type(seen)):
        return
    _watch(type(seen), "forward", Kind.FORWARD)
    for frame in _callers():
        method = _method_running_in(frame)
        if method and homes.package_of(method) not in homes.FRAMEWORKS:
            _core.finder.watch(method, Kind.OTHER)


def _is_profiled() -> bool:
    """From Python 3.12 on, a profiler need set no hook on the thread. It would miss the functions that are compiled."""
    monitoring = getattr(sys, "monitoring", None)
    return monitoring is not None and monitoring.get_tool(monitoring.PROFILER_ID) is not None


def _scope_of(function: FunctionType, args: tuple[Any, ...], is_method: bool, only_loops: bool) -> Scope | None:
    """For a function that is neither a model's `forward` nor the step of a framework's optimizer."""
    name = function.__code__.co_name
    if name.startswith("__") and name.endswith("__") and name != "__call__" and not only_loops:
        return None
    if not homes.is_scripts(function):
        is_entry = is_method and args and (frameworks.is_model_class(type(args[0])) or homes.is_optimizer(args[0]))
        return Scope.ALL if is_entry and not only_loops else None
    uses = survey.uses_of(function, args)
    if only_loops and "numpy" in uses and not uses & homes.FRAMEWORKS:
        return Scope.LOOPS if survey.OTHER_LIBRARY in uses else Scope.LOOPS_UNLESS_LARGE
    # Recording another library's Python costs much, and seldom leads to a tensor.
    return Scope.ALL if uses and survey.OTHER_LIBRARY not in uses and not only_loops else None


def _is_small_update(optimizer: Any) -> bool:
    return sum(len(group["params"]) for group in optimizer.param_groups) <= _WEIGHTS_OF_A_SMALL_UPDATE


def _is_needless(function: FunctionType, args: tuple[Any, ...]) -> bool:
    """Clearing the gradients only counts beside a small update. So does what is around a step, if it has no closure."""
    step = _innermost(function)
    if step is function:
        return function.__name__ == "zero_grad" and not _is_small_update(args[0])
    is_frameworks = step is not None and homes.package_of(step) in homes.FRAMEWORKS
    return not (is_frameworks and len(args) == 1 and _is_small_update(args[0]))


def _take(
    function: FunctionType, args: tuple[Any, ...], kind: int, is_method: bool, only_loops: bool
) -> _core.Compiled | None:
    scope = _scope_of(function, args, is_method, only_loops) if kind == Kind.OTHER else Scope.ALL
    if (
        scope is None
        or homes.is_loading_data()
        or _is_profiled()
        or (kind == Kind.STEP and _is_needless(function, args))
    ):
        return None
    owner = type(args[0] if args else None)
    if frameworks.is_kept_eager(function, owner):
        return None
    name = f"{owner.__name__}.{function.__name__}" if is_method else function.__qualname__
    return _jit.compile_code(function, name, scope)


def _on_compile(target: Any) -> None:
    """A program that compiles something has made its own choice. A library's compiled helper is no such choice."""
    if type(target) is not FunctionType or homes.is_scripts(target):
        stop()


def look_in(package: str) -> None:
    """NumPy or a framework has just been imported."""
    if _is_over:
        return
    if _on_compile not in _jit.listeners:
        _jit.listeners.append(_on_compile)
    _core.finder.start(_notice, _take)
    if package in homes.FRAMEWORKS:
        # One framework may import the other. Then this is called again, for the first.
        if not any(map(homes.is_being_imported, homes.FRAMEWORKS - {package})):
            _tracers.prepare()
        for owner, name in homes.scouts(package):
            _watch(owner, name, Kind.SCOUT)
        if wrapper := homes.step_wrapper():
            _core.finder.watch(wrapper, Kind.STEP)
        _watch_optimizers()


def stop() -> None:
    global _is_over
    _is_over = True
    _core.finder.stop()
