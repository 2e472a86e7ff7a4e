"""Runs a subgraph on fake tensors, and writes it as an FX graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import LocalSource
from torch._subclasses import fake_tensor
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.symbolic_shapes import DimDynamic
from torch.utils._python_dispatch import TorchDispatchMode

from legato import _core
from legato.backends import torch_ops
from legato.backends.compiler import Request
from legato.backends.fx import ops
from legato.backends.graph import Constant, Kind, Operand, Statement, Value, perform
from legato.backends.tracing import Declined, Outline, Tracer, Untraceable
from legato.frameworks.adapter import Role

_TENSOR = torch._C.TensorBase
_DEPENDS_ON_DATA = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    symbolic_shapes.GuardOnDataDependentSymNode,
)


class Extent(NamedTuple):
    """A size or a stride of an argument."""

    read: Callable[..., Any]
    tensor: Value
    axis: int


def map_symbols(data: Any, convert: Any) -> Any:
    """Plain data, with each symbolic int in it converted."""
    if isinstance(data, torch.SymInt):
        return convert(data)
    if isinstance(data, tuple | list):
        return type(data)([map_symbols(item, convert) for item in data])
    return slice(*map_symbols((data.start, data.stop, data.step), convert)) if isinstance(data, slice) else data


def _is_symbolic(data: Any) -> bool:
    if isinstance(data, slice):
        data = (data.start, data.stop, data.step)
    return (
        any(map(_is_symbolic, data))
        if isinstance(data, tuple | list)
        else isinstance(data, torch.SymInt | torch.Tensor)
    )


def _is_symbol(number: Any) -> bool:
    """Neither a formula, nor one that the trace has fixed."""
    return isinstance(number, torch.SymInt) and number.node._expr.is_Symbol and bool(number.node.expr.free_symbols)


def _example(tensor: Any) -> Any:
    """The same data, with no history and no offset: a program is compiled for any."""
    example = tensor.detach()
    if tensor.storage_offset() != 0:
        storage = tensor.untyped_storage()[tensor.storage_offset() * tensor.element_size() :]
        example = example.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())
    return example.requires_grad_() if tensor.requires_grad else example


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Sees what a callable really does."""

    def __init__(self, tracer: FxTracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if op.namespace == "aten":
            self._tracer.note(op, torch_ops.named_arguments(op, arguments, keywords))
        return op(*arguments, **keywords or {})


class FxTracer(Tracer):
    def __init__(self, request: Request) -> None:
        super().__init__(request.subgraph)
        self.shapes = symbolic_shapes.ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
        self.mode = fake_tensor.FakeTensorMode(shape_env=self.shapes)
        self.examples: dict[Value, Any] = {}
        """For each argument that the graph takes: a real tensor, or a symbolic int."""
        self.contexts: dict[Any, Any] = {}
        self.is_on_device = False
        self._statement: Statement | None = None
        self._nodes: dict[Value, Any] = {}
        self._graph = torch.fx.Graph()
        for i, (value, argument) in enumerate(zip(self.subgraph.arguments, request.arguments, strict=True)):
            source = LocalSource(f"v{value.number}")
            if isinstance(argument, torch.Tensor):
                self._add_tensor(value, argument, source, {axis for j, axis in request.dynamic_axes if j == i})
            elif type(argument) is int and request.may_be_dynamic:
                symbol = self.shapes.create_unspecified_symint_and_symbol(argument, source, DimDynamic.DYNAMIC)
                self.values[value] = self.examples[value] = symbol
            else:
                self.values[value] = argument
        self.layout = [number for value in self.subgraph.arguments for number in layout_of(self.values[value])]
        """The arguments' sizes, strides and ints, as the trace begins."""

    def _add_tensor(self, value: Value, tensor: Any, source: Any, dynamic_axes: set[int]) -> None:
        if tensor.is_neg() or tensor.is_conj() or tensor.is_meta:
            raise Declined("an argument is a lazy negation or conjugate, or has no data")
        example = self.examples[value] = _example(tensor)
        sizes = [DimDynamic.DYNAMIC if axis in dynamic_axes else DimDynamic.STATIC for axis in range(tensor.dim())]
        context = self.contexts[example] = symbolic_shapes.StatefulSymbolicContext(sizes, tensor_source=source)
        self.is_on_device |= not tensor.is_cpu
        fake = self.mode.from_tensor(example, source=source, symbolic_context=context)
        self.bind(value, fake, True)

    def trace(self) -> None:
        # A fake op logs its errors, which replay will raise as eager does.
        was_disabled, fake_tensor.log.disabled = fake_tensor.log.disabled, True
        try:
            with self.mode, enable_python_dispatcher(), _Watcher(self):
                super().trace()
        finally:
            fake_tensor.log.disabled = was_disabled

    def memory_of(self, tensor: Any) -> Hashable:
        return tensor.untyped_storage()._cdata  # type: ignore[no-any-return]

    def is_tracked(self, value: Value) -> bool:
        return value in self.roots and torch.is_grad_enabled() and self.values[value].requires_grad

    def example_of(self, data: Any) -> Any:
        return map_symbols(data, lambda symbol: symbol.node.hint)

    def require_equal(self, expected: Any, data: Any) -> None:
        super().require_equal(expected, data)
        map_symbols(data, int)  # which guards each

    def call(self, statement: Statement, arguments: list[Any]) -> Any:
        if statement.kind is Kind.SCALAR and _is_symbolic(arguments):
            return self._compute(statement, arguments)
        if statement.kind is Kind.PACK and arguments[0] is torch.Size:
            return torch.Size(arguments[1:])
        if statement.name == "__len__":
            return arguments[0].size(0)
        if ops.is_inert(statement):
            return arguments[0]
        self._statement = statement
        try:
            result = ops.select(*arguments) if ops.needs_select(statement, arguments) else perform(statement, arguments)
        except _DEPENDS_ON_DATA:
            raise Untraceable("its result's size or value depends on data") from None
        if isinstance(result, torch.Tensor) and (result.layout is not torch.strided or result.is_nested):
            raise Untraceable("its result is not dense")
        return result

    def _compute(self, statement: Statement, arguments: list[Any]) -> Any:
        function = statement.function
        if all(type(one) is int or isinstance(one, torch.SymInt) for one in arguments) and not statement.keywords:
            if function in ops.SYMBOLIC and len(arguments) <= 2:
                return ops.SYMBOLIC[function](*arguments)
            if function in ops.DECIDED:
                return bool(function(*arguments))
        self.leave("a graph cannot compute it on sizes that change")
        return perform(statement, self.example_of(arguments))

    def note(self, op: Any, arguments: dict[str, Any]) -> None:
        """The current statement runs this ATen op."""
        if torch_ops.draws(op, arguments):
            self.leave("it draws random numbers")
        if reason := torch_ops.hazard(op, arguments):
            self.leave(reason)
        for target in torch_ops.written_by(op, arguments):
            root = self._owners.get(self.memory_of(target))
            if root is not None and torch.Tag.inplace_view in op.tags:
                self.leave("it changes a tensor's layout")
            elif root in self.examples:
                self._note_write(root, arguments)

    def _note_write(self, argument: Value, operands: dict[str, Any]) -> None:
        example = self.examples[argument]
        tensors = [one for one in torch.utils._pytree.tree_leaves(operands) if isinstance(one, torch.Tensor)]
        is_versioned = self._statement is not None and (self._statement.writes or self._statement.role is Role.WRITE)
        is_tracked = is_versioned and torch.is_grad_enabled() and any(one.requires_grad for one in tensors)
        is_locked = example.is_inference() and not torch.is_inference_mode_enabled()
        if example.requires_grad or is_tracked or is_locked or not example.is_contiguous():
            self.leave("it writes to a tensor from outside the region")
        self.hold_back_write(argument, example.shape, is_versioned)

    def extents(self) -> dict[Extent, Any]:
        """Where each symbol first stands in a tensor's layout. A graph takes these ahead of its other arguments, since
        a back end's caches can guard only the symbols that are arguments."""
        found: dict[Any, tuple[Extent, Any]] = {}
        for value, example in self.examples.items():
            for read in (_TENSOR.size, _TENSOR.stride) if isinstance(example, torch.Tensor) else ():
                for axis, number in enumerate(read(self.values[value])):
                    if _is_symbol(number):
                        found.setdefault(number.node._expr, (Extent(read, value, axis), number))
        return dict(found.values())

    def module(self, outline: Outline, extents: dict[Extent, Any]) -> Any:
        """A graph that takes the extents and the `examples`."""
        graph = self._graph
        for extent, symbol in extents.items():
            name = f"v{extent.tensor.number}_{extent.read.__name__}{extent.axis}"
            graph.placeholder(name).meta["example_value"] = symbol
        for value in self.examples:
            self._note_node(value, graph.placeholder(f"v{value.number}"))
        for value in outline.written:
            self._note_node(value, graph.call_method("clone", (self._nodes[value],)))
        for statement in self.subgraph.body:
            if statement.kind is Kind.OP and not ops.is_inert(statement):
                node = self._add_call(statement)
                if statement.result is not None:
                    self._note_node(statement.result, node)
        results = [self._node_of(value) for value in outline.results]
        for i, value in enumerate(outline.results):
            if i not in outline.primary and self.values[value].requires_grad:
                results[i] = graph.call_method("detach", (results[i],))
                results[i].meta["example_value"] = self.values[value].detach()
        graph.output(tuple(results))
        return torch.fx.GraphModule(torch.nn.Module(), graph)

    def _note_node(self, value: Value, node: Any) -> None:
        node.meta["example_value"] = self.values[value]
        self._nodes[value] = node

    def _add_call(self, statement: Statement) -> Any:
        positional, keywords = statement.split([self._node_of(one) for one in statement.operands])
        if statement.kind is Kind.READ and statement.name == "__len__":
            return self._graph.call_method("size", (positional[0], 0))
        if ops.needs_select(statement, [self.get(one) for one in statement.operands]):
            return self._graph.call_function(ops.select, tuple(positional))
        callee = ops.SYMBOLIC[statement.function] if statement.kind is Kind.SCALAR else statement.function
        return ops.add_call(self._graph, callee, tuple(positional), keywords)

    def _node_of(self, operand: Operand) -> Any:
        """Ints and items get nodes only if an op needs them."""
        if isinstance(operand, Constant) or not _is_symbolic(self.values[operand]):
            return self.get(operand)
        if operand not in self._nodes:
            statement = self.definers[operand]
            if statement.kind is Kind.PACK:
                kind, *items = map(self._node_of, statement.operands)
                return _core.pack(kind if kind in (list, slice) else tuple, *items)
            self._note_node(operand, self._add_call(statement))
        return self._nodes[operand]


def layout_of(argument: Any) -> tuple[Any, ...]:
    if isinstance(argument, torch.Tensor):
        return (*argument.shape, *argument.stride())
    return (argument,) if type(argument) in (int, torch.SymInt) else ()
