"""Runs a subgraph once on real tensors, unnoticed, to find what of it a graph can hold.

Fake tensors would take seconds to load, and cannot tell where the host waits for the device.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from legato.backends import names, torch_ops
from legato.backends.compiler import Request
from legato.backends.cuda_graphs import cuda, scratch
from legato.backends.graph import Statement, Value, perform
from legato.backends.tracing import Declined, Tracer, Untraceable
from legato.frameworks.adapter import Role

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# These take their numbers from the generator's counter, which a graph reads at each launch.
_DRAWS = names.words(
    "native_dropout bernoulli bernoulli_ normal normal_ uniform_ exponential_ rand rand_like randn randn_like randint "
    "randint_like random_ _scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention "
    "_scaled_dot_product_cudnn_attention"
)
_WAITS = "the host must wait for its result"
_WRITES = "it writes to a weight, or to a tensor whose gradient is tracked"


def _tensors(data: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(data) if isinstance(leaf, torch.Tensor)]


def _memory_of(tensor: Any) -> Hashable:
    """It keeps no data alive, and yet no later tensor gets an equal one."""
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-any-return]


def _depends_on_data(op: Any, arguments: dict[str, Any]) -> bool:
    if "indices" in arguments and op.overloadpacket.__name__.startswith(("index", "_index_put")):
        return any(index.dtype in (torch.bool, torch.uint8) for index in _tensors(arguments["indices"]))
    is_sized = arguments.get("output_size") is not None
    return torch.Tag.data_dependent_output in op.tags or (torch.Tag.dynamic_output_shape in op.tags and not is_sized)


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Shows the tracer each ATen op before it runs."""

    def __init__(self, tracer: GraphTracer) -> None:
        super().__init__()
        self._tracer = tracer

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise its first op would import Dynamo."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if op.namespace != "aten":
            return op(*arguments, **keywords)
        # In inference mode a composite op arrives whole.
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE):
            with self:
                return op._op_dk(_COMPOSITE, *arguments, **keywords)
        self._tracer.note(op, torch_ops.named_arguments(op, arguments, keywords))
        return op(*arguments, **keywords)


class GraphTracer(Tracer):
    def __init__(self, request: Request, device: Any, changing: Collection[Value]) -> None:
        super().__init__(request.subgraph)
        self.device, self._changing = device, changing
        self.draws = False
        self.saved: set[Value] = set()
        """The roots of the tensors that autograd keeps for the backward pass."""
        self._given = dict(zip(self.subgraph.arguments, request.arguments, strict=True))
        tensors = _tensors(request.arguments)
        if any(one.is_neg() or one.is_conj() for one in tensors):
            raise Declined("an argument is a lazy negation or conjugate")
        self._tracks = torch.is_grad_enabled() and any(one.requires_grad for one in tensors)
        self._statement: Statement | None = None
        self._has_waited: Callable[[], bool] = bool
        self._undo = contextlib.ExitStack()

    def trace(self) -> None:
        # Only a weight is not copied, and nothing may write to that.
        for value, given in self._given.items():
            is_copied = isinstance(given, torch.Tensor) and not isinstance(given, torch.nn.Parameter)
            own = scratch.twin(given).requires_grad_(given.requires_grad) if is_copied else given
            self.bind(value, own, isinstance(given, torch.Tensor))
        # Autograd's nodes keep the hooks, where the collector cannot see them. So those must not refer to the tracer.
        saved: set[Hashable] = set()
        saving = torch.autograd.graph.saved_tensors_hooks(lambda one: saved.add(_memory_of(one)), lambda none: none)
        with scratch.unnoticed() as self._has_waited, self._undo, saving, _Watcher(self):
            super().trace()
        self.saved = {self._owners[memory] for memory in saved if memory in self._owners}
        if any(self.written.get(value) for value in self.saved) and not self.cuts.left:
            raise Declined("it writes to a tensor that its backward pass reads")

    def visit(self, statement: Statement) -> None:
        if any(value in self._changing for value in statement.inputs()):
            self.leave("one of its operands is a number that changes")
        super().visit(statement)
        # An inference pass holds no more memory than eager does.
        for value in () if self._tracks else statement.releases:
            if value in self.roots:
                self.values[value] = None

    def memory_of(self, tensor: Any) -> Hashable:
        return _memory_of(tensor)

    def is_tracked(self, value: Value) -> bool:
        return self._tracks and value in self.roots and self.values[value].requires_grad

    def example_of(self, data: Any) -> Any:
        return data

    def call(self, statement: Statement, arguments: list[Any]) -> Any:
        self._statement = statement
        try:
            result = perform(statement, arguments)
        except Untraceable:
            raise
        except Exception:
            if statement.writes and self._tracks:
                raise Untraceable(_WRITES) from None
            raise Declined("an op raises") from None
        if self._has_waited():
            self.leave(_WAITS)
        results = _tensors(result)
        if any(one.layout is not torch.strided or one.is_nested for one in results):
            raise Untraceable("its result is not dense")
        if any(one.device != self.device for one in (*_tensors(arguments), *results)):
            self.leave("one of its tensors is on another device")
        if any(one.requires_grad for one in results) and torch.is_grad_enabled() and not self._tracks:
            raise Untraceable("it makes a tensor that needs a gradient")
        return result

    def note(self, op: Any, arguments: dict[str, Any]) -> None:
        """The current statement is about to run this ATen op."""
        name = op.overloadpacket.__name__
        if name == "lift_fresh":
            self.leave("it copies data from the host")
        if _depends_on_data(op, arguments):
            self.leave(_WAITS)
        if reason := torch_ops.hazard(op, arguments):
            self.leave(reason)
        if torch_ops.draws(op, arguments):
            self._note_draw(name, arguments)
        for target in torch_ops.written_by(op, arguments):
            root = self._owners.get(self.memory_of(target))
            if root is not None and torch.Tag.inplace_view in op.tags:
                raise Untraceable("it changes a tensor's layout")
            if root in self._given:
                self._note_write(root, arguments)

    def _note_draw(self, name: str, arguments: dict[str, Any]) -> None:
        device = next((one.device for one in _tensors(arguments)), arguments.get("device"))
        is_here = device is not None and device.type == self.device.type and device.index in (None, self.device.index)
        if name not in _DRAWS or arguments.get("generator") is not None or not is_here:
            raise Untraceable("a graph cannot draw its random numbers as eager does")
        if not self.draws:
            self._undo.enter_context(cuda.drawing_from(self.device, cuda.random_state(self.device)))
        self.draws = True

    def _note_write(self, argument: Value, operands: dict[str, Any]) -> None:
        given = self._given[argument]
        is_versioned = self._statement is not None and (self._statement.writes or self._statement.role is Role.WRITE)
        is_tracked = is_versioned and self._tracks and any(one.requires_grad for one in _tensors(operands))
        if isinstance(given, torch.nn.Parameter) or given.requires_grad or is_tracked:
            raise Untraceable(_WRITES)
        if not given.is_contiguous() or (given.is_inference() and not torch.is_inference_mode_enabled()):
            self.leave("it writes to a tensor from outside the region")
        # A tracked run keeps a copy of what it overwrites.
        self.hold_back_write(argument, given.shape if self._tracks else (), is_versioned)

    def _unused(self, results: Collection[Value]) -> list[Value]:
        """A graph drops no op."""
        return []
