"""What the core asks of Python for reports and for the drop-ins. None of it runs on a cache hit."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from legato import _core
from legato._prelude import markers

_listeners: list[Callable[..., None]] = []
# For each framework's profiler: a module, its flag that says whether one listens, and the maker of an event.
_unwatched_profilers = {
    "torch.autograd.profiler": ("_is_profiler_enabled", "torch._C._profiler._RecordFunctionFast"),
    "paddle.profiler.utils": ("_is_profiler_used", "RecordEvent"),
}


def _torch_contexts(torch: Any) -> Iterator[str]:
    is_inference = torch.is_inference_mode_enabled()
    yield "inference mode" if is_inference else "gradients on" if torch.is_grad_enabled() else "no gradients"
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        yield f"autocast to {torch.get_autocast_dtype(device)} on {device}"


def _paddle_contexts(paddle: Any) -> Iterator[str]:
    yield "gradients on" if paddle.is_grad_enabled() else "no gradients"
    tracer = paddle.base.framework._dygraph_tracer()
    if tracer._amp_level.name != "O0":
        yield f"auto_cast {tracer._amp_level.name} to {tracer._amp_dtype}"


def _watch_profilers() -> None:
    for name, (flag, path) in list(_unwatched_profilers.items()):
        try:
            module = sys.modules[name]
            event = operator.attrgetter(path)(module)
        except (AttributeError, KeyError):  # The framework is not in use, or is halfway through its import.
            continue
        if _unwatched_profilers.pop(name, None):
            _core.reports.add_profiler(vars(module), flag, event)


def _before_recording() -> dict[str, tuple[str, ...]]:
    """Gives each framework's grad mode and autocast state."""
    _watch_profilers()
    found = {}
    for name, read in (("torch", _torch_contexts), ("paddle", _paddle_contexts)):
        # The framework may be halfway through its import, or in static mode.
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            found[name] = tuple(read(sys.modules[name]))
    return found


def _forbids_boundary(*codes: CodeType) -> bool:
    """By SOT's `psdb.check_no_breakgraph` and `psdb.check_no_fallback`."""
    psdb = sys.modules.get("paddle.jit.sot.psdb")
    unbroken, unfallen = (getattr(psdb, name, ()) for name in ("NO_BREAKGRAPH_CODES", "NO_FALLBACK_CODES"))
    falls_back = codes[-1] is markers.run_fallback.__code__
    return any(code in unbroken or (falls_back and code in unfallen) for code in codes)


def _announce(compiled: _core.Compiled, /, *args: Any, **keywords: Any) -> None:
    for listener in _listeners:
        listener(compiled, args, keywords)


def before_first_calls(listener: Callable[[_core.Compiled, tuple[Any, ...], dict[str, Any]], None]) -> None:
    if not _listeners:
        _core.reports.on_first_call(_announce)
    _listeners.append(listener)


def install() -> None:
    _core.reports.set_hooks(_before_recording, _forbids_boundary)
