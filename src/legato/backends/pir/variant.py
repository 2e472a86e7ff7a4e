"""A PIR program with its backward, as Paddle's executor runs them."""

from __future__ import annotations

import contextlib
import itertools
import operator
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Self

import paddle
from paddle import _C_ops
from paddle.base import core, framework
from paddle.jit.dy2static import program_translator, utils
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

from legato import _core
from legato.backends.compiler import Binding, Variant, call, check
from legato.backends.gradients import Run
from legato.backends.graph import Constant, Operand, Statement, Value
from legato.backends.pir.tracer import PirTracer

# Paddle's executors are cached by this number, for good. Its own comes from addresses, which are used again.
_program_ids = itertools.count(1 << 40)
_AMP_SETTINGS = ("_amp_level", "_amp_dtype", "_use_promote")


def _layer_of(tracer: PirTracer, outputs: list[Any], is_training: bool, cinn: bool) -> Any:
    """Prepared as `paddle.jit.to_static` prepares its own."""
    backend = utils.Backend.CINN if cinn else utils.Backend.PHI
    if not utils.infer_use_cinn_backend(backend, paddle.static.BuildStrategy()):
        backend = utils.Backend.PHI
    layer = PartialProgramLayer(tracer.program, tracer.inputs, [outputs], backend=backend)
    layer.training = is_training
    layer._train_program_id = layer._infer_program_id = next(_program_ids)
    with utils.backend_guard(backend):
        if core._is_fwd_prim_enabled():
            layer.add_hooker(program_translator.PirPrimHooker(tracer.program, backend))
    # Equal results must not become one tensor.
    with framework.flag_guard("FLAGS_enable_cse_in_dy2st", False):
        layer._prepare_attributes(in_sot_mode=True)
    return layer


class PirVariant(Variant):
    def load(self, tracer: PirTracer, cinn: bool) -> Self:
        outline, first, control_flow = self.outline, tracer.first, tracer.control_flow
        self.is_tracked = bool(outline.primary or outline.spare)
        self.fed = tracer.fed
        self.flow, self.blocks = first.flow(), control_flow.blocks
        self.amp = [getattr(core._get_amp_attrs(), name) for name in _AMP_SETTINGS]
        self.amp_lists = framework._dygraph_tracer()._get_amp_op_list()
        self.tensors = [i for i, value in enumerate(self.fragment.arguments) if value in tracer.roots]
        self._shapes = [value.shape for value in tracer.inputs[: len(self.tensors)]]
        self._baked = {value: first.values[value] for value in first.baked if value not in tracer.fed}
        self._ranks = first.ranks()
        with tracer.building():
            outputs = self._outputs(tracer)
            aliasing = control_flow.aliasing(outline.results)
            self._may_alias = aliasing is not None
            # After the results: which blocks ran, and whether a result is not a new tensor after all.
            outputs += [_C_ops.assign(one) for one in (control_flow.path, aliasing) if one is not None]
        self._layer = _layer_of(tracer, outputs, bool(outline.primary), cinn)
        self.is_fused = self._layer._backend.is_cinn()
        program = self._layer.program
        self.listing = str(program.forward_program)
        self.saved: set[str] = set()
        if outline.primary:
            self.listing += f"backward:\n{program.backward_program}"
            self.saved = set(program.backward_program.global_block().kwargs()) - set(
                program.program_name_attr["no_need_buffers"]
            )
        self.input_names = dict(zip(self.tensors, program.x_names, strict=False))
        self.output_names = program.out_names
        self._scope = core.Scope()
        self.lock = threading.Lock()
        return self

    def _outputs(self, tracer: PirTracer) -> list[Any]:
        outputs: list[Any] = []
        taken = paddle.autograd.backward_utils.ValueSet(tracer.inputs)
        for i, result in enumerate(self.outline.results):
            value = tracer.values[result].value
            is_detached = i not in self.outline.primary and not value.stop_gradient
            if is_detached or value in taken:
                value = _C_ops.assign(value)
                value.stop_gradient = i not in self.outline.primary
            taken.add(value)
            outputs.append(value)
        return outputs

    def fits(self, arguments: Sequence[Any], tracer: PirTracer) -> bool:
        """`tracer` has made the first trace for these arguments."""
        sizes = (
            pair
            for i, shape in zip(self.tensors, self._shapes, strict=True)
            for pair in zip(shape, arguments[i].shape, strict=True)
        )
        return (
            all(own == size or (own == -1 and size > 1) for own, size in sizes)
            and all(_core.same_value(own, tracer.values[value]) for value, own in self._baked.items())
            and self._ranks == tracer.ranks()
        )

    def run(self, *arguments: Any) -> Sequence[Any]:
        inputs = [arguments[i] for i in self.tensors] + list(arguments[len(self.fragment.arguments) :])
        return self._layer.sot_call(inputs)  # type: ignore[no-any-return]

    def _run_tracked(self, *arguments: Any) -> Sequence[Any]:
        run = PirRun(self, arguments)
        results = _Region.apply(run, *run.inputs)
        return results if isinstance(results, tuple | list) else [results]

    def steps(self, binding: Binding, new_value: Callable[[], Value], results: Value) -> list[Statement]:
        arguments, extras = self.fragment.arguments, [Constant(one) for one in binding.extras]
        if self.is_tracked:
            steps = [call(self._run_tracked, *arguments, *extras, result=results)]
        else:
            tensors: list[Operand] = [*(arguments[i] for i in self.tensors), *extras]
            inputs = new_value()
            rest = (None, [self._scope], *self._layer._prepare_attributes(in_sot_mode=True))
            steps = [
                call(_core.pack, Constant(list), *tensors, result=inputs),
                call(_C_ops.run_program, inputs if tensors else Constant(None), *map(Constant, rest), result=results),
            ]
        if self._may_alias:
            flag = new_value()
            steps.append(call(operator.getitem, results, Constant(-1), result=flag))
            steps += [call(paddle.Tensor.item, flag, result=flag), check(flag, False)]
        return steps

    def finish(self, value: Value, result: Value) -> list[Statement]:
        return [call(paddle.Tensor.item, result, result=value)]

    def landing(self, argument: Value, written: Value, new_value: Callable[[], Value]) -> list[Statement]:
        if self.outline.written[argument]:
            return [call(_C_ops.assign_out_, written, argument)]
        return [call(paddle.Tensor.copy_, argument, written, Constant(False))]


class PirRun(Run):
    variant: PirVariant

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        amp, tracer = core._get_amp_attrs(), framework._dygraph_tracer()

        def apply(settings: Sequence[Any], lists: Any) -> None:
            for name, setting in zip(_AMP_SETTINGS, settings, strict=True):
                setattr(amp, name, setting)
            tracer._set_amp_op_list(*lists)

        before = [getattr(amp, name) for name in _AMP_SETTINGS], tracer._get_amp_op_list()
        apply(self.variant.amp, self.variant.amp_lists)
        try:
            with paddle.enable_grad():
                yield
        finally:
            apply(*before)

    def leaf(self, tensor: Any) -> Any:
        leaf = tensor.detach()
        leaf.stop_gradient = False
        return leaf

    def branch(self, tensor: Any) -> Any:
        return _C_ops.scale(tensor, 1.0, 0.0, True)

    def grad(self, outputs: list[Any], inputs: list[Any], gradients: list[Any], keeps: bool, builds: bool) -> list[Any]:
        pairs = [pair for pair in zip(outputs, gradients, strict=True) if not pair[0].stop_gradient]
        if not pairs:
            return [None] * len(inputs)
        outputs, gradients = map(list, zip(*pairs, strict=True))
        return list(paddle.grad(outputs, inputs, gradients, keeps, builds, allow_unused=True))

    def version_of(self, value: Any) -> int | None:
        return value.inplace_version if isinstance(value, paddle.Tensor) else None

    def bump_version(self, tensor: Any) -> None:
        tensor._bump_inplace_version()

    def would_miss(self, changed_arguments: Collection[int], changed_results: Collection[int]) -> bool:
        variant = self.variant
        names = [
            *(variant.input_names[i] for i in changed_arguments),
            *(variant.output_names[i] for i in changed_results),
        ]
        return not variant.saved.isdisjoint(names)

    def forward(self, call: Any) -> list[Any]:
        results = super().forward(call)
        self._path = results[len(self.outline.results)] if self.variant.blocks else None
        return results

    def gradients(self, given: Sequence[Any], builds: bool) -> list[Any]:
        """Without those of the inputs that only blocks use which did not run."""
        variant, computed = self.variant, self.backward(given, False, builds)
        if self._path is None:
            return computed
        path = self._path.item()
        skipped = [block for bit, block in enumerate(variant.blocks) if not path >> bit & 1]
        reached = variant.flow.readers(self.outline.results, skipped)
        inputs = (variant.fragment.arguments[i] for i in self.outline.differentiable)
        return [gradient if value in reached else None for value, gradient in zip(inputs, computed, strict=True)]


class _Region(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, run: PirRun, *inputs: Any) -> tuple[Any, ...]:
        with paddle.enable_grad():
            results = run.forward(run.variant.run)
        tracked = {*run.outline.primary, *run.outline.spare}
        context.mark_non_differentiable(*(result for i, result in enumerate(results) if i not in tracked))
        context.set_materialize_grads(False)
        context.run = run
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        run = context.run
        computed = run.gradients(gradients, paddle.is_grad_enabled())
        # Paddle crashes if the op that made an input gets no gradient.
        return tuple(
            paddle.zeros_like(tensor) if gradient is None and not tensor.is_leaf else gradient
            for tensor, gradient in zip(run.inputs, computed, strict=True)
        )
