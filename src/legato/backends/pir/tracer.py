"""Runs a subgraph on PIR values, which builds its program."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base import core, framework
from paddle.pir.core import create_parameter

from legato.backends.compiler import Axes
from legato.backends.graph import Kind, Statement, Subgraph, Value, perform, walk
from legato.backends.pir import ops, programs
from legato.backends.pir.control_flow import ControlFlow
from legato.backends.pir.ops import Number, Symbol, is_tracked
from legato.backends.tracing import Declined, Tracer, Untraceable


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, tuple | list | slice):
        for item in (data.start, data.stop, data.step) if isinstance(data, slice) else data:
            yield from _leaves(item)
    else:
        yield data


def _is_plain(data: Any) -> bool:
    return not any(isinstance(leaf, Symbol | Number) for leaf in _leaves(data))


class PirTracer(Tracer):
    """The first trace of a signature has its sizes, so it can answer reads and pass checks.

    A general one takes those answers from the `first`. It has dynamic axes, and the `fed` ints are its inputs.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        arguments: Sequence[Any],
        first: PirTracer | None = None,
        dynamic_axes: Axes = frozenset(),
        fed: Collection[Value] = (),
    ) -> None:
        super().__init__(subgraph)
        self.program = paddle.static.Program()
        self.first: PirTracer = first or self
        self.fed = list(fed)
        self.inputs: list[Any] = []
        """The program's: the arguments that are tensors, and then the fed ints."""
        self.weights: list[int] = []
        """Those of the inputs that are the program's parameters, on which the executor spends no instruction."""
        self.baked: dict[Value, None] = {}
        """The plain data that the program depends on."""
        self.control_flow = ControlFlow(self)
        self._tracks = core._has_grad()
        self._last_read = {v: at for statement, at in subgraph.positions.items() for v in statement.inputs()}
        with programs.building(self.program):
            for i, (value, argument) in enumerate(zip(subgraph.arguments, arguments, strict=True)):
                if isinstance(argument, paddle.Tensor):
                    shape = [-1 if (i, axis) in dynamic_axes else size for axis, size in enumerate(argument.shape)]
                    is_weight = argument.persistable and not self._tracks and -1 not in shape
                    stop_gradient = argument.stop_gradient or not self._tracks
                    data = self._input(value, shape, argument.dtype, stop_gradient, is_weight)
                    self.bind(value, Symbol(data, is_contiguous=argument.is_contiguous()), True)
                else:
                    self.values[value] = argument
            self.values |= {value: Number(self._input(value, [], "int64", True), int) for value in fed}

    def _input(self, value: Value, shape: list[int], dtype: Any, stop_gradient: bool, is_weight: bool = False) -> Any:
        if 0 in shape:
            raise Declined("an argument is empty")
        name = f"v{value.number}"
        if is_weight:
            self.weights.append(len(self.inputs))
            self.inputs.append(create_parameter(dtype, shape, name, initializer=paddle.nn.initializer.Constant()))
        else:
            self.inputs.append(paddle.static.data(name, shape, dtype))
        self.inputs[-1].stop_gradient = stop_gradient
        return self.inputs[-1]

    def trace(self) -> None:
        with programs.building(self.program):
            super().trace()

    def memory_of(self, tensor: Symbol) -> Hashable:
        return tensor.memory

    def is_tracked(self, value: Value) -> bool:
        return self._tracks and value in self.roots and is_tracked(self.values[value].value)

    def is_computed(self, value: Value) -> bool:
        return isinstance(self.values[value], Symbol | Number)

    def example_of(self, data: Any) -> Any:
        return data.type() if isinstance(data, Number) else data

    def require_equal(self, expected: Any, data: Any) -> None:
        if not _is_plain(data):
            raise Untraceable("it checks what depends on a tensor's value")
        super().require_equal(expected, data)

    def visit(self, statement: Statement) -> None:
        result, is_data = statement.result, statement.kind in (Kind.READ, Kind.SCALAR, Kind.ITEM)
        if self.first is not self:
            if statement.kind is Kind.CHECK or result in self.fed:
                return
            if is_data and result is not None and _is_plain(self.first.values[result]):
                self.values[result] = self.first.values[result]
                return
        super().visit(statement)
        if statement.kind is not Kind.CHECK and not (is_data and result and _is_plain(self.values[result])):
            self.note_baked(statement.operands)

    def note_baked(self, operands: Sequence[Any]) -> None:
        for value in operands:
            is_pack = value in self.definers and self.definers[value].kind is Kind.PACK
            if isinstance(value, Value) and not is_pack and _is_plain(self.values[value]):
                self.baked[value] = None

    def visit_nested(self, statement: Statement) -> None:
        self.control_flow.visit(statement)

    def call(self, statement: Statement, arguments: list[Any]) -> Any:
        if statement.kind is Kind.OP:
            return self._op(statement, arguments)
        if statement.kind is Kind.READ and arguments and isinstance(arguments[0], Symbol):
            return self._read(statement, arguments[0])
        if statement.kind is Kind.SCALAR and not _is_plain(arguments):
            return ops.compute(statement.function, arguments)
        return perform(statement, arguments)

    def _read(self, statement: Statement, tensor: Symbol) -> Any:
        value = tensor.value
        if statement.function in ops.DATA_READS:
            is_index = statement.function is not bool
            if any(size != 1 for size in value.shape) or (is_index and value.dtype not in (paddle.int32, paddle.int64)):
                raise Untraceable("it reads a tensor that is not one number")
            value = _C_ops.reshape(ops.detach(tensor), [])
            # That is the truth of a tensor in Paddle: a negative number is false.
            is_true = value if value.dtype == paddle.bool else value > 0
            return Number(value.astype("int64"), int) if is_index else Number(is_true, bool)
        place = framework._current_expected_place_()
        if statement.name == "place" and (isinstance(place, core.CPUPlace) or value.is_floating_point()):
            answer = core.Place()
            answer.set_place(place)
            return answer
        if statement.name == "is_contiguous" and tensor.is_contiguous:
            return True
        if statement.name not in ops.READS or (statement.name == "shape" and -1 in value.shape):
            raise Untraceable("PIR does not know the answer")
        return ops.READS[statement.name](value)

    def _op(self, statement: Statement, arguments: list[Any]) -> Any:
        result = statement.result
        if statement.name == "batch_norm":
            return self._batch_norm(statement, arguments)
        built = ops.build(statement, arguments)
        if any(isinstance(one, paddle.pir.Value) and 0 in one.shape for one in _leaves(built) if one is not None):
            raise Declined("a result is empty")
        if ops.writes(statement):
            self._write(statement, arguments[0], built, is_versioned=True)
            return None if result is None else arguments[0]
        first = arguments[0] if arguments else None
        if result is not None and result.same_as is not None and statement.name == "contiguous":
            if not first.is_contiguous and self._owners[first.memory] in self.subgraph.arguments:  # type: ignore[union-attr]
                raise Untraceable("PIR does not know whether it copies")
            return first
        has_unknown_size = any(-1 in leaf.value.shape for leaf in _leaves(arguments) if isinstance(leaf, Symbol))
        return self._wrap(built, first if statement.name in ops.VIEWS else None, has_unknown_size)

    def _wrap(self, built: Any, base: Symbol | None, has_unknown_size: bool) -> Any:
        if isinstance(built, tuple | list):
            return type(built)(self._wrap(item, base, has_unknown_size) for item in built)
        if built is None or not built.initialized():
            return None
        if self.first is self and -1 in built.shape and not has_unknown_size:
            raise Untraceable("its result's size depends on data")
        return Symbol(built) if base is None else Symbol(built, base.memory, is_contiguous=False)

    def _batch_norm(self, statement: Statement, arguments: list[Any]) -> Any:
        """It updates its statistics in place, and its second and third results are those."""
        statistics, is_test, uses_statistics, trains_statistics = arguments[1:3], arguments[5], *arguments[9:11]
        is_training = not (uses_statistics or (is_test and not trains_statistics))
        if is_training:
            arguments = [arguments[0], *(Symbol(_C_ops.assign(one.value)) for one in statistics), *arguments[3:]]
        built = ops.build(statement, arguments)
        if is_training:
            for tensor, updated in zip(statistics, built[1:3], strict=True):
                updated.stop_gradient = True
                self._write(statement, tensor, updated, is_versioned=False)
        shared = [Symbol(one.value, one.memory) for one in statistics]
        return (Symbol(built[0]), *shared, *(Symbol(one) for one in built[3:]))

    def _write(self, statement: Statement, tensor: Symbol, new: Any, is_versioned: bool) -> None:
        root = self._owners[tensor.memory]
        is_nested = statement not in self.subgraph.positions
        sharers = (one for one, own in self.roots.items() if own is root and self.values[one] is not tensor)
        horizon = self.position - 1 if is_nested else self.position
        if self.values[root] is not tensor or any(
            self._last_read.get(one, -1) > horizon or one in self.subgraph.outputs for one in sharers
        ):
            self.leave("it writes to a tensor that has views")
        if not self.control_flow.may_write(tensor):
            self.leave("it writes to a tensor that an arm or a loop shares")
        if self.first is self and (new.shape, new.dtype) != (tensor.value.shape, tensor.value.dtype):
            raise ValueError("a write changes its tensor's size or dtype")
        if root in self.subgraph.arguments:
            if is_tracked(new) or is_tracked(tensor.value) or not tensor.is_contiguous:
                self.leave("it writes to a tensor from outside the region")
            self.hold_back_write(root, new.shape, is_versioned)
        tensor.value = new

    def ranks(self) -> list[int]:
        """An op such as `squeeze` gives another rank for another size, which a general program would not."""
        defined = (value for statement in walk(self.subgraph.body) for value in statement.defined())
        return [len(self.values[value].value.shape) for value in defined if value in self.roots]
