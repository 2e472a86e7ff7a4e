"""`jit`, `unjit` and `reset`."""

from __future__ import annotations

import collections
import enum
import functools
import sys
import warnings
import weakref
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar, Unpack, overload

from legato import _checkpoints, _core, _settings, _tracers, frameworks
from legato._options import Keywords, Options, Review
from legato._prelude import markers
from legato._prelude.library import call_any

Target = TypeVar("Target", bound=Callable[..., Any])

# Targets own their caches. The most recent ones also outlive them, for a `jit` that is applied anew on each call.
_shared: weakref.WeakValueDictionary[Any, _core.Cache] = weakref.WeakValueDictionary()
_recent: collections.deque[tuple[_core.Cache, object]] = collections.deque(maxlen=32)
# These are told of each target that the program has compiled.
listeners: list[Callable[[Any], None]] = []


class Scope(enum.IntEnum):
    """What of a function is compiled. The numbers are those of `runtime::Scope` in the core, which explains them."""

    ALL = 0
    LOOPS = 1
    LOOPS_UNLESS_LARGE = 2


@functools.cache
def _warn_of_no_decoder() -> None:
    warnings.warn(f"Legato cannot interpret Python {sys.version}, so everything runs eagerly", stacklevel=1)


def _cache_for(function: FunctionType, first: tuple[Any, ...], options: Options) -> _core.Cache | None:
    if _settings.DISABLED:
        return None
    if not _core.HAS_DECODER:
        _warn_of_no_decoder()
        return None
    # By address, since code objects compare by content. A stale address only costs a missed guard.
    key = (id(function.__code__), *(id(one if function is call_any else type(one)) for one in first), options)
    cache = _shared.get(key)
    if cache is None:
        selection = options.min_region_size or 0, options.replay_regions
        cache = _core.Cache(
            options.backend == "native", options.fullgraph is True, options.dynamic, options.compiler, *selection
        )
        if isinstance(options.fullgraph, Review):
            cache.set_review(options.fullgraph.check)
        _shared[key] = cache
        _recent.append((cache, function.__code__))
    return cache


def _is_disabled(target: Any) -> bool:
    """By a framework's marker."""
    function, first = (target.__func__, target.__self__) if type(target) is MethodType else (target, None)
    return type(function) is FunctionType and frameworks.marker_for(function, type(first)) is markers.run_disabled


def _compile(target: Any, options: Options) -> Any:
    _tracers.prepare()
    for listener in listeners:
        listener(target)
    function: Any = call_any
    first: tuple[Any, ...] = (target,)
    if _is_disabled(target):
        pass  # The recorder only meets a marker at a call.
    elif type(target) is FunctionType:
        function, first = target, ()
    elif type(target) is MethodType and type(target.__func__) is FunctionType:
        function, first = target.__func__, (target.__self__,)
    compiled = _core.compile(target, function, first, _cache_for(function, first, options))
    functools.update_wrapper(compiled, target, updated=() if function is call_any else functools.WRAPPER_UPDATES)
    compiled._options = options
    if function is not call_any and first:
        functools.update_wrapper(compiled.__func__, function)
        compiled.__func__._options = options
    return compiled


def compile_code(function: FunctionType, name: str, scope: Scope) -> _core.Compiled:
    """For the core to make the calls of any function with this code. It keeps neither globals nor a closure alive."""
    code, options = function.__code__, Options()
    stand_in = FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))
    stand_in.__qualname__, stand_in.__module__ = name, function.__module__
    cache = _core.Cache(True, False, None, None, 0, options.replay_regions, scope)
    _shared[id(cache)] = cache
    compiled = _core.compile(stand_in, stand_in, (), cache)
    functools.update_wrapper(compiled, stand_in)
    compiled._options = options
    return compiled


def _behind_drop_in(callee: Any) -> Any:
    """What `compat.to_static` returns only stands in front of a compiled function."""
    return callee._legato_call if hasattr(type(callee), "_legato_call") else callee


def recompile(compiled: Any, change: Callable[[Any], Any]) -> Any:
    """Compiles `change(target)` with the options that `compiled` has."""
    return _compile(change(compiled._target), compiled._options)


def _original(callee: Any) -> Any:
    callee = _behind_drop_in(callee)
    if type(callee) is MethodType and isinstance(callee.__func__, _core.Compiled):
        return MethodType(callee.__func__._target, callee.__self__)
    return callee._target if isinstance(callee, _core.Compiled) else callee


def _is_view(model: Any) -> bool:
    """What `compat.compile` returns shares its attributes with a module that must stay plain."""
    return hasattr(type(model), "_legato_compile")


def _installed_view(model: Any) -> Any:
    """The one that `Module.compile` has put behind the module's call, or None."""
    view = getattr(vars(model).get("_compiled_call_impl"), "__self__", None)
    return view if _is_view(view) and not _is_view(model) else None


def _apply(target: Any, options: Options) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(_apply(target.__func__, options))
    if not callable(target):
        raise TypeError(f"jit() takes a function, a method or a module; a {type(target).__name__} cannot be called")
    frameworks.load_adapters()
    if not frameworks.is_model(target):
        return _compile(_original(target), options)
    if options.compiler is not None:
        options.compiler.check_model(target)
    compiled = _compile(_original(target.forward), options)
    if _is_view(target):
        target.forward = compiled
    else:
        vars(target)["forward"] = compiled
        _checkpoints.accept_both_spellings(target)
    return target


@overload
def jit(target: Target, /, **options: Unpack[Keywords]) -> Target: ...
@overload
def jit(**options: Unpack[Keywords]) -> Callable[[Target], Target]: ...
def jit(*target: Any, **options: Any) -> Any:
    """Compiles a function, a method, a `paddle.nn.Layer` or a `torch.nn.Module`. A module is changed in place.

    backend:   "native" runs Legato's own kernels where it has them; "replay" only calls the framework's.
               "paddle" builds PIR programs. Any back end of `torch.compile`, by name or as a callable, gets FX graphs.
    fullgraph: raise `CaptureError` at anything that cannot be recorded.
    dynamic:   None makes a size or a number dynamic when it changes, True makes sizes so at once, False never does.

    min_region_size:      regions with fewer ops stay with replay.
    replay_regions:       so do the regions with these numbers, which `explain` shows.
    mode, options:        those of `torch.compile`, for its back ends.
    cinn, build_strategy: for "paddle": compile with CINN where Paddle can.
    """
    parsed = Options.parse(options)
    if len(target) > 1:
        raise TypeError("jit() takes one target; pass options by keyword")
    return _apply(target[0], parsed) if target else functools.partial(_apply, options=parsed)


def compiled_part(target: Any) -> _core.Compiled:
    """What counts the calls of a compiled function, method or module."""
    callee = target
    if frameworks.is_model(target):
        view = _installed_view(target)
        callee = (target if view is None else view).forward
    callee = _behind_drop_in(callee)
    callee = callee.__func__ if type(callee) is MethodType else callee
    if not isinstance(callee, _core.Compiled):
        name = getattr(target, "__qualname__", f"this {type(target).__name__}")
        raise TypeError(f"{name} was not compiled with legato.jit")
    return callee


def unjit(target: Target) -> Target:
    """Undoes `jit`: a module is changed back and returned, and a function's original is returned."""
    compiled_part(target)
    model: Any = target
    if not frameworks.is_model(model):
        return _original(target)  # type: ignore[no-any-return]
    original = _original(model.forward)
    if _is_view(model):
        model.forward = original
        return target
    if _installed_view(model) is not None:
        model._compiled_call_impl = None
    _checkpoints.accept_own_spelling(model)
    vars(model).pop("forward", None)
    if model.forward != original:
        vars(model)["forward"] = original
    return target


def reduce_compiled(compiled: Any) -> Any:
    """For pickle and copy: by name where that leads to it, as for a function; else as `jit` of its target."""
    found: Any = sys.modules.get(getattr(compiled, "__module__", ""))
    for part in getattr(compiled, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    if found is compiled:
        return compiled.__qualname__
    return restore, (compiled._target, compiled._options.keywords())


def restore(target: Any, options: dict[str, Any]) -> Any:
    """Pickles name this function, so its name and its arguments must stay."""
    return _compile(_original(target), Options.parse(options))


def reset() -> None:
    """Forgets all recordings and counts."""
    _core.reset()
    for cache in list(_shared.values()):
        cache.clear()
