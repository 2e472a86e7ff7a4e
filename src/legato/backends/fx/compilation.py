"""What a back end made of an FX graph, and for which sizes it holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from legato.backends.compiler import Binding, Compilation, call
from legato.backends.fx.tracer import Extent, FxTracer, layout_of
from legato.backends.graph import Constant, Statement, Value
from legato.backends.torch_runs import TorchRun, autocast_state

_TENSOR = torch._C.TensorBase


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
        self._autocast = autocast_state()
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
        return TorchRun(self, arguments, self._autocast).attached()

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
