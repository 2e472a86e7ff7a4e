"""A PIR program with its backward, as Paddle's executor runs them."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Self

import paddle
from paddle import _C_ops
from paddle.base import core, framework

from legato import _core
from legato.backends.compiler import Binding, Compilation, call, check
from legato.backends.gradients import Run
from legato.backends.graph import Constant, Kind, Operand, Statement, Value, walk
from legato.backends.pir import derivatives, junction, programs
from legato.backends.pir.tracer import PirTracer

_MOST_PATHS = 64
# Looked up now, since a backward pass has no replay to fall back on.
_bump_version = paddle.Tensor._bump_inplace_version


class PirCompilation(Compilation):
    is_reentrant = False

    def load(self, tracer: PirTracer, cinn: bool) -> Self:
        outline, first, control_flow = self.outline, tracer.first, tracer.control_flow
        self.is_tracked = bool(outline.primary or outline.spare)
        self.fed, self._weights = tracer.fed, tracer.weights
        self._flow, self._blocks = first.flow(), control_flow.blocks
        self._groups: dict[int, list[junction.Group]] = {}
        self.amp = {name: getattr(core._get_amp_attrs(), name) for name in programs.AMP_SETTINGS}
        self.amp_lists = framework._dygraph_tracer()._get_amp_op_list()
        self.tensors = [i for i, value in enumerate(self.subgraph.arguments) if value in tracer.roots]
        pairs = zip(self.tensors, tracer.inputs, strict=False)
        self._unreached = [i for i, value in pairs if not value.stop_gradient and i not in outline.differentiable]
        self._shapes = [value.shape for value in tracer.inputs[: len(self.tensors)]]
        self._baked = {value: first.values[value] for value in first.baked if value not in tracer.fed}
        self._ranks = first.ranks()
        with programs.building(tracer.program):
            outputs = self._outputs(tracer)
            aliasing = control_flow.aliasing(outline.results)
            self._may_alias = aliasing is not None
            # After the results: which blocks ran, and whether a result is not a new tensor after all.
            outputs += [_C_ops.assign(one) for one in (control_flow.path, aliasing) if one is not None]
        flow = [statement for statement in walk(self.subgraph.body) if statement.blocks]
        # PIR's derivative of one block inside another drops gradients, so eager ops compute that.
        self.has_backward = bool(outline.primary) and all(statement in self.subgraph.positions for statement in flow)
        self.gradient_layer = None
        if self.has_backward and any(statement.kind is Kind.WHILE for statement in flow):
            sources = [tracer.inputs[self.tensors.index(i)] for i in outline.differentiable]
            primary = [outputs[i] for i in outline.primary]
            self.gradient_layer = programs.gradient_layer_of(tracer.program, tracer.inputs, primary, sources, cinn)
        is_training = self.has_backward and self.gradient_layer is None
        inputs, parameters = self._split(tracer.inputs)
        self._layer = programs.layer_of(tracer.program, inputs, outputs, is_training, cinn, parameters)
        self.is_fused = self._layer._backend.is_cinn()
        program = self._layer.program
        self.listing = str(program.forward_program)
        self.saved: set[str] = set()
        if self.gradient_layer is not None:
            self.listing += f"backward:\n{self.gradient_layer.program.forward_program}"
            self.saved = set(program.x_names)
        elif is_training:
            self.listing += f"backward:\n{program.backward_program}"
            self.saved = set(program.backward_program.global_block().kwargs()) - set(
                program.program_name_attr["no_need_buffers"]
            )
        self.input_names = dict(zip(self.tensors, program.x_names, strict=False))
        self.output_names = program.out_names
        self._scope, self._attributes = core.Scope(), self._layer._prepare_attributes(in_sot_mode=True)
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

    def inputs_in(self, arguments: Sequence[Any]) -> list[Any]:
        """The program's: the tensors, and a binding's extras."""
        return [*(arguments[i] for i in self.tensors), *arguments[len(self.subgraph.arguments) :]]

    def _split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Into those that are fed, and the parameters."""
        weights = set(self._weights)
        return [one for i, one in enumerate(inputs) if i not in weights], [inputs[i] for i in self._weights]

    def run(self, *arguments: Any) -> Sequence[Any]:
        if not self.is_tracked:
            tensors = (some or None for some in self._split(self.inputs_in(arguments)))
            return _C_ops.run_program(*tensors, [self._scope], *self._attributes)  # type: ignore[no-any-return]
        own = list(arguments)
        for i in self._unreached:
            own[i] = own[i].detach()  # or the executor would give it a gradient of zeros
        return self._layer.sot_call(self.inputs_in(own))  # type: ignore[no-any-return]

    def _run_tracked(self, *arguments: Any) -> Sequence[Any]:
        run = PirRun(self, arguments)
        results = run.forward()
        path = results[len(self.outline.results)].item() if self._blocks else 0
        if path not in self._groups:
            self._groups = dict(list(self._groups.items())[-_MOST_PATHS:]) | {path: self._groups_on(path)}
        return junction.attach(results, run.inputs, self._groups[path], run.gradients)

    def _groups_on(self, path: int) -> list[junction.Group]:
        """Each result that the user may or may not differentiate is a group of its own."""
        outline, arguments = self.outline, self.subgraph.arguments
        skipped = [block for bit, block in enumerate(self._blocks) if not path >> bit & 1]
        exposed = {self._flow.roots.get(value) for value in self.subgraph.exposed}
        tracked = [*outline.primary, *outline.spare]
        apart = [i for i in tracked if i in outline.spare or outline.results[i] in exposed][: junction.MOST_GROUPS - 1]
        groups: list[junction.Group] = []
        for members in ([i for i in tracked if i not in apart], *([i] for i in apart)):
            reached = self._flow.readers([outline.results[i] for i in members], skipped)
            groups.append((members, [n for n, i in enumerate(outline.differentiable) if arguments[i] in reached]))
        return groups

    def steps(self, binding: Binding, new_value: Callable[[], Value], results: Value) -> list[Statement]:
        arguments, extras = self.subgraph.arguments, [Constant(one) for one in binding.extras]
        if self.is_tracked:
            steps = [call(self._run_tracked, *arguments, *extras, result=results)]
        else:
            groups = self._split(self.inputs_in([*arguments, *extras]))
            lists: list[Operand] = [new_value() if some else Constant(None) for some in groups]
            pairs = zip(groups, lists, strict=True)
            steps = [
                call(_core.pack, Constant(list), *some, result=one) for some, one in pairs if isinstance(one, Value)
            ]
            rest = map(Constant, ([self._scope], *self._attributes))
            steps.append(call(_C_ops.run_program, *lists, *rest, result=results))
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
    compilation: PirCompilation

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        tracer = framework._dygraph_tracer()
        lists = tracer._get_amp_op_list()
        tracer._set_amp_op_list(*self.compilation.amp_lists)
        try:
            with programs.amp_as(self.compilation.amp), paddle.set_grad_enabled(self.compilation.is_tracked):
                yield
        finally:
            tracer._set_amp_op_list(*lists)

    def leaf(self, tensor: Any) -> Any:
        leaf = tensor.detach()
        leaf.stop_gradient = False
        return leaf

    def grad(self, outputs: list[Any], leaves: list[Any], gradients: list[Any], keeps: bool) -> list[Any]:
        """Not with `paddle.grad`, which crashes inside another call of itself."""
        if pairs := [pair for pair in zip(outputs, gradients, strict=True) if not pair[0].stop_gradient]:
            paddle.autograd.backward(*map(list, zip(*pairs, strict=True)), keeps)
        return [leaf.grad for leaf in leaves]

    def compiled_backward(self, gradients: list[Any], keeps: bool) -> list[Any]:
        if (layer := self.compilation.gradient_layer) is None:
            return super().compiled_backward(gradients, keeps)
        return list(layer.sot_call([one.detach() for one in (*self.compilation.inputs_in(self.arguments), *gradients)]))

    def differentiable_grad(self, given: dict[int, Any]) -> list[Any]:
        subgraph, outline = self.compilation.subgraph, self.outline
        self.compilation.retire("it has been differentiated twice, which eager ops do for any op")
        tensors = [self.arguments[i] for i in self.compilation.tensors]
        wanted = [self.compilation.tensors.index(i) for i in outline.differentiable]
        with self.context():
            function = derivatives.unrolled(subgraph.body, self.own_values(), [outline.results[i] for i in given])
            first = derivatives.derivative(function, len(tensors), range(len(given)), wanted)
            return derivatives.apply(first, [*tensors, *given.values()])

    def version_of(self, value: Any) -> int | None:
        return value.inplace_version if isinstance(value, paddle.Tensor) else None

    def bump_version(self, tensor: Any) -> None:
        _bump_version(tensor)

    def would_miss(self, changed_arguments: Collection[int], changed_results: Collection[int]) -> bool:
        compilation = self.compilation
        names = [
            *(compilation.input_names[i] for i in changed_arguments),
            *(compilation.output_names[i] for i in changed_results),
        ]
        return not (compilation.has_backward and compilation.saved.isdisjoint(names))

    def gradients(self, given: dict[int, Any]) -> list[Any]:
        """The executor frees what it has saved in the first pass, whether or not the graph is retained."""
        return self.backward(given, False, paddle.is_grad_enabled())
