"""One capture of a region: its graphs, and the buffers through which tensors go in and out."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from legato._collector import collector_paused
from legato.backends.cuda_graphs import cuda, scratch
from legato.backends.graph import Subgraph, evaluate
from legato.backends.tracing import Outline

# By queue, the living graphs that keep nothing from launch to launch. They share their memory.
_forgetful: dict[Hashable, weakref.WeakSet[Any]] = {}


@dataclass(frozen=True)
class Recipe:
    """What all the captures of one compilation have in common."""

    subgraph: Subgraph
    outline: Outline
    device: Any
    draws: bool
    tensors: tuple[int, ...]
    """The arguments that are tensors."""
    written: tuple[int, ...]

    @property
    def is_tracked(self) -> bool:
        return bool(self.outline.primary or self.outline.spare)

    def results_of(self, arguments: Sequence[Any]) -> list[Any]:
        """From eager ops. None stands for an argument that is written."""
        values = dict(zip(self.subgraph.arguments, arguments, strict=True))
        evaluate(self.subgraph.body, values, set(self.outline.results))
        return [None if value in self.outline.written else values[value] for value in self.outline.results]

    def with_leaves(self, arguments: Sequence[Any]) -> list[Any]:
        """The same memory without the program's history, hooks and versions."""
        own = [one.data if i in self.tensors else one for i, one in enumerate(arguments)]
        for i in self.tensors if self.is_tracked else ():
            own[i].requires_grad_(arguments[i].requires_grad)
        return own

    def gradients_of(self, results: Sequence[Any], arguments: Sequence[Any], seeds: Sequence[Any]) -> Sequence[Any]:
        """The graph is retained, so that no gradient takes the memory of what a second pass would need."""
        outputs = [results[i] for i in self.outline.primary]
        leaves = [arguments[i] for i in self.outline.differentiable]
        with torch._C._DisableAutocast():
            return torch.autograd.grad(outputs, leaves, seeds, retain_graph=True, allow_unused=True)  # type: ignore[no-any-return]


class Capture:
    """It reads the `pinned` arguments where they lie, and so only serves calls that have them at the same addresses.

    The other tensors are copied into buffers. It keeps no argument alive, and making it changes none.
    """

    def __init__(self, recipe: Recipe, arguments: Sequence[Any], pinned: Collection[int], queue: Hashable) -> None:
        self.launches = 0
        self.holder: weakref.ref[Any] | None = None
        """The run whose backward pass needs what the latest launch has saved."""
        self._recipe = recipe
        self._storages = [StorageWeakRef(arguments[i].untyped_storage()) for i in pinned]
        self._copied = [i for i in recipe.tensors if i not in pinned]
        own = list(arguments)
        for i in self._copied:
            own[i] = scratch.twin(arguments[i]).requires_grad_(arguments[i].requires_grad)
        self._inputs = [scratch.distinct(own[i].data) for i in self._copied]
        self._written = {i: own[i].data for i in recipe.written if i not in pinned}
        pairs = zip(recipe.subgraph.arguments, range(len(arguments)), strict=True)
        self._versioned = [i for value, i in pairs if recipe.outline.written.get(value)]
        with cuda.aside(recipe.device), scratch.unnoticed() as has_waited:
            self._seeds = self._warm_up(own)
            if has_waited():
                raise RuntimeError("the host waits for the device in it, or in its backward pass")
            with collector_paused():  # a graph that died during a capture would spoil it
                self._capture(recipe.with_leaves(own), queue)

    def _warm_up(self, arguments: Sequence[Any]) -> list[Any]:
        """Lets the libraries set themselves up, and gives buffers for the results' gradients."""
        recipe = self._recipe
        own = recipe.with_leaves([scratch.twin(one) if i in recipe.written else one for i, one in enumerate(arguments)])
        with cuda.drawing_from(recipe.device, cuda.random_state(recipe.device)):
            results = recipe.results_of(own)
        seeds = [torch.zeros_like(results[i]) for i in recipe.outline.primary]
        if seeds:
            recipe.gradients_of(results, own, seeds)
        return seeds

    def _capture(self, own: Sequence[Any], queue: Hashable) -> None:
        recipe = self._recipe
        # If the capture fails, their memory may take no other.
        siblings = weakref.WeakSet() if self._seeds else _forgetful.pop(queue, weakref.WeakSet())
        with cuda.capturing(next(iter(siblings), None)) as self._forward:
            results = recipe.results_of(own)
        self._results = [None if one is None else one.detach() for one in results]
        if self._seeds:
            with cuda.capturing(self._forward) as self._backward:
                self._gradients = recipe.gradients_of(results, own, self._seeds)
        else:
            siblings.add(self._forward)
            _forgetful[queue] = siblings

    def is_held(self) -> bool:
        return self.holder is not None and self.holder() is not None

    def is_orphaned(self) -> bool:
        return any(storage.expired() for storage in self._storages)

    def forward(self, arguments: Sequence[Any]) -> list[Any]:
        self.launches += 1
        with torch.no_grad():
            # All that may run out of memory comes before the launch, which may write and draw.
            results = scratch.empty_copies(self._results)
            scratch.copy_all(self._inputs, [scratch.distinct(arguments[i]) for i in self._copied])
            self._forward.replay()
            scratch.copy_all(
                [*results, *(arguments[i].data for i in self._written)], [*self._results, *self._written.values()]
            )
        if self._versioned:
            torch.autograd.graph.increment_version([arguments[i] for i in self._versioned])
        return results

    def backward(self, seeds: Sequence[Any]) -> list[Any]:
        with torch.no_grad():
            gradients = scratch.empty_copies(self._gradients)
            scratch.copy_all(self._seeds, seeds)
            self._backward.replay()
            scratch.copy_all(gradients, self._gradients)
        return gradients
