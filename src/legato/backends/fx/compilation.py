"""What a back end made of an FX graph, and for which sizes it holds."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from legato.backends.compiler import Binding, Compilation, call
from legato.backends.fx.tracer import Extent, FxTracer, layout_of
from legato.backends.gradients import Run
from legato.backends.graph import Constant, Statement, Value

_TENSOR = torch._C.TensorBase
# Looked up now, since a backward pass has no replay to fall back on.
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


@functools.cache
def autocast_devices() -> tuple[str, ...]:
    accelerator = torch.accelerator.current_accelerator()
    return ("cpu",) if accelerator is None else ("cpu", accelerator.type)


class FxCompilation(Compilation):
    def load(self, program: Callable[..., Any], extents: list[Extent], tracer: FxTracer) -> Self:
        """After the back end has run, since it adds guards of its own. Nothing of the tracer's tensors is kept."""
        self._program, self._extents, self._operands = program, extents, list(tracer.examples)
        self._indices = {value: self.subgraph.arguments.index(value) for value in self._operands}
        self._fixed = [None if isinstance(one, torch.SymInt) else one for one in tracer.layout]
        symbols = [one for one in tracer.layout if isinstance(one, torch.SymInt)]
        self._symbols = [one.node._expr for one in symbols]
        guards = tracer.shapes.produce_guards_expression(symbols, ignore_static=False) if symbols else None
        self._guards = compile(guards or "True", "<guards>", "eval")
        self._known = {value: _Formula(tracer.values[value]) for value in self.outline.known}
        self.autocast = [
            (one, torch.get_autocast_dtype(one), torch.is_autocast_enabled(one)) for one in autocast_devices()
        ]
        return self

    def fit(self, arguments: Sequence[Any]) -> Binding | None:
        pairs = list(zip(self._fixed, (number for one in arguments for number in layout_of(one)), strict=True))
        if any(fixed is not None and fixed != number for fixed, number in pairs):
            return None
        numbers = [number for fixed, number in pairs if fixed is None]
        try:
            if not eval(self._guards, SYMPY_INTERP, {"L": {f"t{i}": number for i, number in enumerate(numbers)}}):
                return None
        except ArithmeticError:
            return None
        sizes = dict(zip(self._symbols, numbers, strict=True))
        return Binding({value: formula.compute(sizes) for value, formula in self._known.items()})

    def run(self, *arguments: Any) -> Sequence[Any]:
        given = {value: arguments[i] for value, i in self._indices.items()}
        extents = [read(given[tensor], axis) for read, tensor, axis in self._extents]
        return self._program(*extents, *given.values())  # type: ignore[no-any-return]

    def _run_tracked(self, *arguments: Any) -> Sequence[Any]:
        run = _FxRun(self, arguments)
        return _Region.apply(run, *run.inputs)  # type: ignore[no-any-return]

    def steps(self, binding: Binding, new_value: Callable[[], Value], results: Value) -> list[Statement]:
        if self.outline.primary or self.outline.spare:
            return [call(self._run_tracked, *self.subgraph.arguments, result=results)]
        reads = [call(read, tensor, Constant(axis), result=new_value()) for read, tensor, axis in self._extents]
        extents = [one.result for one in reads if one.result is not None]
        return [*reads, call(self._program, *extents, *self._operands, result=results)]

    def landing(self, argument: Value, written: Value, new_value: Callable[[], Value]) -> list[Statement]:
        if self.outline.written[argument]:
            return [call(_TENSOR.copy_, argument, written)]
        data = new_value()
        return [call(getattr, argument, Constant("data"), result=data), call(_TENSOR.copy_, data, written)]


class _Formula:
    """Plain data in which ints are expressions of the arguments' sizes."""

    def __init__(self, data: Any) -> None:
        self._kind = type(data) if isinstance(data, tuple | list | slice) else None
        if self._kind is None:
            self._parts = data.node.expr if isinstance(data, torch.SymInt) else data
        else:
            items = (data.start, data.stop, data.step) if isinstance(data, slice) else data
            self._parts = [_Formula(item) for item in items]
        self._is_expression = isinstance(data, torch.SymInt)

    def compute(self, sizes: dict[Any, int]) -> Any:
        """`sizes` gains each expression that is worked out."""
        if self._kind is not None:
            items = [part.compute(sizes) for part in self._parts]
            return slice(*items) if self._kind is slice else self._kind(items)
        if self._is_expression and self._parts not in sizes:
            sizes[self._parts] = int(self._parts.subs(sizes))
        return sizes[self._parts] if self._is_expression else self._parts


class _FxRun(Run):
    compilation: FxCompilation

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        with torch.enable_grad(), contextlib.ExitStack() as stack:
            for device, dtype, is_enabled in self.compilation.autocast:
                stack.enter_context(torch.autocast(device, dtype, is_enabled))
            yield

    def leaf(self, tensor: Any) -> Any:
        return tensor.detach().requires_grad_()

    def grad(self, outputs: list[Any], leaves: list[Any], gradients: list[Any], keeps: bool) -> list[Any]:
        return list(torch.autograd.grad(outputs, leaves, gradients, keeps, allow_unused=True))

    def differentiable_grad(self, given: dict[int, Any]) -> list[Any]:
        # A gradient by a view leaves out what reaches the tensor through its other uses.
        views = [tensor.view_as(tensor) for tensor in self.inputs]
        results = self.recompute(views)
        outputs = [results[i] for i in given]
        return list(torch.autograd.grad(outputs, views, list(given.values()), create_graph=True, allow_unused=True))

    def version_of(self, value: Any) -> int | None:
        return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else None

    def bump_version(self, tensor: Any) -> None:
        torch.autograd.graph.increment_version(tensor)


class _Region(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, run: _FxRun, *inputs: Any) -> tuple[Any, ...]:
        with torch.enable_grad():
            results = run.forward()
        tracked = {*run.outline.primary, *run.outline.spare}
        context.mark_non_differentiable(*(result for i, result in enumerate(results) if i not in tracked))
        context.set_materialize_grads(False)
        context.run = run
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        run = context.run
        if run is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time: a compiled region has freed what it saved. "
                "Specify retain_graph=True if you need to backward through the graph a second time."
            )
        keeps = _keeps_graph()
        given = {i: gradient for i, gradient in enumerate(gradients) if gradient is not None}
        computed = run.backward(given, keeps, torch.is_grad_enabled())
        # A pass that has left some results out has freed nothing of theirs in eager.
        if not keeps and given.keys() >= set(run.outline.primary):
            context.run = None
        return (None, *computed)
