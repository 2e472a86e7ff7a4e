"""Traces a region on PIR values, and builds the most general program that equals eager."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle.base import core

from legato.backends.compiler import Binding, Compiler, Request, StateRead, TracedRegion
from legato.backends.graph import Statement
from legato.backends.pir import ops, programs
from legato.backends.pir.compilation import PirCompilation
from legato.backends.pir.tracer import PirTracer
from legato.backends.pir.verify import verify
from legato.backends.tracing import Cuts, Declined, Postponed
from legato.frameworks.memory import require_readable

require_readable("paddle")


class PirCompiler(Compiler):
    framework = "paddle"
    fewest_ops = 4
    flag_reads = (core.eager.Tensor.stop_gradient, core.eager.Tensor.is_dist)
    binds_new_sizes = False

    def __init__(self, cinn: bool, dynamic: bool | None) -> None:
        super().__init__("paddle", dynamic, cinn)
        self.cinn = cinn

    def state_reads(self) -> Sequence[StateRead]:
        amp, tracer = core._get_amp_attrs(), paddle.framework._dygraph_tracer()
        return [
            StateRead(core._has_grad),
            *(StateRead(getattr, (amp, name)) for name in programs.AMP_SETTINGS),
            StateRead(core.Tracer._get_amp_op_list, (tracer,)),
        ]

    def refusal(self, statement: Statement) -> str | None:
        return ops.refusal(statement)

    def is_parameter(self, tensor: Any) -> bool:
        return bool(tensor.persistable) and isinstance(tensor, paddle.base.framework.EagerParamBase)

    def trace(self, request: Request) -> TracedRegion | Cuts:
        place = paddle.framework._current_expected_place_()
        for tensor in request.arguments:
            if isinstance(tensor, paddle.Tensor) and (tensor.is_dist() or not tensor.place._equals(place)):
                raise Declined("an argument is distributed, or is not on the current device")
        tracer = PirTracer(request.subgraph, request.arguments)
        tracer.trace()
        return tracer.cuts if tracer.cuts.left or tracer.cuts.before else _PirTracedRegion(self, tracer, request)


class _PirTracedRegion(TracedRegion):
    """Its trace has this call's sizes, and so has worked out every number and passed every check."""

    def __init__(self, compiler: PirCompiler, tracer: PirTracer, request: Request) -> None:
        self._compiler, self._tracer, self._request = compiler, tracer, request
        self._outline = tracer.outline()

    def bind(self, compilation: PirCompilation) -> Binding | None:
        if not compilation.fits(self._request.arguments, self._tracer) or compilation.outline != self._outline:
            return None
        values = self._tracer.values
        extras = (paddle.full([], values[value], "int64") for value in compilation.fed)
        return Binding({value: values[value] for value in self._outline.known}, tuple(extras))

    def compile(self) -> PirCompilation:
        request, first = self._request, self._tracer
        fed = [value for value in first.baked if type(first.values[value]) is int and request.may_be_dynamic]
        if fed or request.dynamic_axes:
            general = PirTracer(request.subgraph, request.arguments, first, request.dynamic_axes, fed)
            try:
                general.trace()
                if not general.cuts.left:
                    return self._build(general)
            except Postponed:
                raise
            except Exception:
                pass  # Some ops take no dynamic size, and the first trace will do for these sizes.
        return self._build(first)

    def _build(self, tracer: PirTracer) -> PirCompilation:
        compilation = PirCompilation(self._compiler, tracer.subgraph, self._outline, "").load(
            tracer, self._compiler.cinn
        )
        binding = self.bind(compilation)
        verify(compilation, self._request.arguments, binding.extras if binding else ())
        return compilation
