"""Traces a region on fake tensors, and hands its graph to a back end as Dynamo would."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import _TorchCompileInductorWrapper, _TorchCompileWrapper

from legato.backends import torch_runs
from legato.backends.compiler import Binding, Compiler, Request, StateRead, TracedRegion
from legato.backends.fx import ops
from legato.backends.fx.compilation import FxCompilation
from legato.backends.fx.tracer import FxTracer
from legato.backends.graph import Statement
from legato.backends.tracing import Cuts
from legato.frameworks.memory import require_readable

require_readable("torch")


def _back_end(backend: str | Callable[..., Any], mode: str | None, options: Any, dynamic: bool | None) -> Any:
    """Wrapped as `torch.compile` wraps it, which gives the mode and the options their meaning."""
    if isinstance(backend, str) and backend not in torch.compiler.list_backends(exclude_tags=()):
        raise LookupError(", ".join(dict.fromkeys(["inductor", "aot_eager", *torch.compiler.list_backends()])))
    try:
        if backend == "inductor":
            return _TorchCompileInductorWrapper(mode, options, dynamic)
        return _TorchCompileWrapper(backend, mode, options, dynamic)
    except RuntimeError as error:
        raise ValueError(f"torch.compile does not take this mode or these options: {error}") from None


class FxCompiler(Compiler):
    framework = "torch"
    fewest_ops = 2
    flag_reads = torch_runs.FLAG_READS
    binds_new_sizes = True

    def __init__(self, backend: str | Callable[..., Any], mode: str | None, options: Any, dynamic: bool | None) -> None:
        """Raises LookupError, with the names that there are, for a name that is not registered."""
        self.back_end = _back_end(backend, mode, options, dynamic)
        name = backend if isinstance(backend, str) else getattr(backend, "__name__", type(backend).__name__)
        super().__init__(name, dynamic, self.back_end)

    def state_reads(self) -> Sequence[StateRead]:
        return torch_runs.state_reads()

    def refusal(self, statement: Statement) -> str | None:
        return ops.refusal(statement)

    def is_parameter(self, tensor: Any) -> bool:
        return isinstance(tensor, torch.nn.Parameter)

    def trace(self, request: Request) -> TracedRegion | Cuts:
        tracer = FxTracer(request)
        tracer.trace()
        return tracer.cuts if tracer.cuts.left or tracer.cuts.before else _FxTracedRegion(self, tracer, request)

    def fit(self, compilation: FxCompilation, arguments: Sequence[Any]) -> Binding | None:
        return compilation.fit(arguments)


class _FxTracedRegion(TracedRegion):
    def __init__(self, compiler: FxCompiler, tracer: FxTracer, request: Request) -> None:
        self._compiler, self._tracer, self._request = compiler, tracer, request
        self._outline = tracer.outline()

    def bind(self, compilation: FxCompilation) -> Binding | None:
        return compilation.fit(self._request.arguments)

    def compile(self) -> FxCompilation:
        tracer = self._tracer
        extents = tracer.extents()
        module = tracer.module(self._outline, extents)
        listing = module.print_readable(print_output=False)
        with _compiling(tracer):
            program = self._compiler.back_end(module, [*extents.values(), *tracer.examples.values()])
        if not callable(program):
            raise TypeError(f"it returned a {type(program).__name__}, which cannot be called")
        return FxCompilation(self._compiler, tracer.subgraph, self._outline, listing).load(program, [*extents], tracer)


@contextlib.contextmanager
def _compiling(tracer: FxTracer) -> Any:
    """What a back end finds in place when Dynamo calls it."""
    context = torch._guards.TracingContext(tracer.mode)
    context.tensor_to_context.update(tracer.contexts)
    # A backward pass may keep its graph, and runs outside autocast, as in eager.
    # PyTorch 2.8 has no setting for the latter, so there a region under autocast fails here and is replayed.
    wanted: dict[str, Any] = {"donated_buffer": False}
    if hasattr(torch._functorch.config, "backward_pass_autocast") or torch._C._is_any_autocast_enabled():
        wanted["backward_pass_autocast"] = "off"
    settings = torch._functorch.config.patch(wanted)
    devices = range(torch.accelerator.device_count())
    with torch._guards.tracing(context), settings, torch.random.fork_rng(devices if tracer.is_on_device else []):
        yield
