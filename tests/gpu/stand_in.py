"""CUDA graphs on the CPU, with all that makes them hard to use.

- A capture runs nothing: afterwards memory and the generator are as before, and its results hold garbage.
- A graph knows addresses and Python's numbers as they were. It keeps no outside tensor alive, and bumps no version.
- Each launch overwrites the same results, and spoils what later graphs have put in the memory that it shares with them.
- An op that the host must wait for fails the capture.
"""

import contextlib
import warnings
import weakref
from typing import NamedTuple
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from legato.backends.cuda_graphs import cuda

aten = torch.ops.aten
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
WAITING_OPS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.lift_fresh}
# These wait inside, where no tag tells.
QUIETLY_WAITING_OPS = {aten._linalg_check_errors, aten.histc}


def tensors_in(data):
    return [leaf for leaf in tree_leaves(data) if isinstance(leaf, torch.Tensor)]


def bytes_of(storage):
    return torch.empty(0, dtype=torch.uint8).set_(storage)


class Pointer(NamedTuple):
    address: int
    size: int
    dtype: torch.dtype
    layout: tuple

    @classmethod
    def to(cls, tensor):
        storage = tensor.untyped_storage()
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return cls(storage.data_ptr(), storage.nbytes(), tensor.dtype, layout)

    def tensor(self):
        storage = torch._C._construct_storage_from_data_pointer(self.address, torch.device("cpu"), self.size)
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.layout)


class Frozen:
    """Hides a pointer from `tree_map`."""

    def __init__(self, tensor):
        self.pointer = Pointer.to(tensor)


class Watching(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE):
            with self:
                return op._op_dk(COMPOSITE, *arguments, **keywords or {})
        return self.run(op, arguments, keywords or {})


class WarningOfWaits(Watching):
    def run(self, op, arguments, keywords):
        if op.overloadpacket in WAITING_OPS | QUIETLY_WAITING_OPS:
            warnings.warn(f"called a {cuda.WAITING}", stacklevel=1)
        return op(*arguments, **keywords)


class Graph(Watching):
    def __init__(self, sibling):
        super().__init__()
        self.pool = [] if sibling is None else sibling.pool
        self.place = len(self.pool)
        self.pool.append(weakref.ref(self))
        self.launches, self.own, self.before = [], {}, {}

    def run(self, op, arguments, keywords):
        is_masked = op.overloadpacket in (aten.index, aten.index_put_) and any(
            index.dtype is torch.bool for index in tensors_in(arguments[1])
        )
        if op.overloadpacket in WAITING_OPS | QUIETLY_WAITING_OPS or is_masked:
            raise RuntimeError(f"{op}: operation not permitted when stream is capturing")
        given = {one.untyped_storage().data_ptr(): one.untyped_storage() for one in tensors_in((arguments, keywords))}
        for address, storage in given.items():
            if address not in self.own and address not in self.before:
                self.before[address] = storage, bytes_of(storage).clone()
        frozen = tree_map_only(torch.Tensor, Frozen, (arguments, keywords))
        result = op(*arguments, **keywords)
        made = [None if one.untyped_storage().data_ptr() in given else one for one in tensors_in(result)]
        self.own.update({one.untyped_storage().data_ptr(): one.untyped_storage() for one in tensors_in(made)})
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            self.launches.append((op, frozen, [None if one is None else Pointer.to(one) for one in made]))
        return result

    def undo(self):
        for storage, contents in self.before.values():
            bytes_of(storage).copy_(contents)
        self.before = {}
        self.spoil()

    def spoil(self):
        for storage in self.own.values():
            bytes_of(storage).fill_(0xFF)

    def replay(self):
        with torch.no_grad(), torch._C._DisableAutocast():
            for later in filter(None, (graph() for graph in self.pool[self.place + 1 :])):
                later.spoil()
            for op, frozen, targets in self.launches:
                arguments, keywords = tree_map_only(Frozen, lambda one: one.pointer.tensor(), frozen)
                for target, result in zip(targets, tensors_in(op(*arguments, **keywords)), strict=True):
                    if target is not None:
                        bytes_of(target.tensor().untyped_storage()).copy_(bytes_of(result.untyped_storage()))


@contextlib.contextmanager
def capturing(sibling):
    graph, state = Graph(sibling), torch.get_rng_state()
    try:
        with graph:
            yield graph
    finally:
        with torch._C._DisableTorchDispatch():
            graph.undo()
            torch.set_rng_state(state)


@contextlib.contextmanager
def drawing_from(device, state):
    own = torch.get_rng_state()
    torch.set_rng_state(state)
    try:
        yield
    finally:
        torch.set_rng_state(own)


def installed():
    """A context manager."""
    return mock.patch.multiple(
        cuda,
        KIND="cpu",
        queue_of=lambda device: 0,
        random_state=lambda device: torch.get_rng_state(),
        drawing_from=drawing_from,
        warning_of_waits=WarningOfWaits,
        aside=lambda device: contextlib.nullcontext(),
        capturing=capturing,
    )
