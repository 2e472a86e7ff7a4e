"""TorchScript and FX. `torch.export` and the ONNX exporters trace through one or the other."""

from __future__ import annotations

import functools
from typing import Any

from legato import _core
from legato._tracers.wrappers import wrapped_by


def _run_eagerly_inside(owner: Any, *names: str) -> None:
    """A replay would hand the tracer sizes as constants. No call could afford to ask whether one is running."""
    for name in names:
        setattr(owner, name, _counted(getattr(owner, name)))


def _counted(trace: Any) -> Any:
    @functools.wraps(trace)
    def counted(*args: Any, **keywords: Any) -> Any:
        _core.count_tracers(1)
        try:
            return trace(*args, **keywords)
        finally:
            _core.count_tracers(-1)

    return counted


def install() -> None:
    import torch
    import torch.fx

    functions = "_create_function_from_trace", "_create_function_from_trace_with_dict", "_create_graph_by_tracing"
    _run_eagerly_inside(torch._C, *functions)
    _run_eagerly_inside(torch._C.ScriptModule, "_create_method_from_trace", "_create_method_from_trace_with_dict")
    _run_eagerly_inside(torch.fx.Tracer, "trace")
    mode_for, fake = torch._C._get_dispatch_mode, torch._C._TorchDispatchModeKey.FAKE
    _core.add_symbolic_test(lambda: mode_for(fake) is not None)
    theirs = torch._jit_internal.get_closure

    @functools.wraps(theirs)
    def get_closure(function: Any) -> Any:
        """TorchScript reads the source of the innermost function, so it needs that one's names."""
        while (inner := wrapped_by(function)) is not None:
            function = inner
        return theirs(function)

    torch._jit_internal.get_closure = get_closure
