"""A compiled program as one node of autograd's graph, with the gradients that eager gives.

A compiled backward serves one case: a first derivative, with a gradient for each primary result and for no other.
For any other, and where it fails, the region is computed again with eager ops, and those are differentiated.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Collection, Sequence
from typing import Any

from legato.backends.compiler import Compilation
from legato.backends.graph import Value, evaluate


class Run(abc.ABC):
    """One forward pass, kept for its backward passes."""

    def __init__(self, compilation: Compilation, arguments: Sequence[Any]) -> None:
        self.compilation, self.outline = compilation, compilation.outline
        self.arguments = list(arguments)
        for i, value in enumerate(compilation.subgraph.arguments):
            if value in self.outline.written:
                self.arguments[i] = arguments[i].clone()
        self.inputs = [arguments[i] for i in self.outline.differentiable]
        self._leaves: list[Any] = []
        self._results: dict[int, Any] = {}
        self._versions: list[int | None] = []
        self._result_versions: dict[int, int | None] = {}
        self._is_spent = False

    @abc.abstractmethod
    def context(self) -> contextlib.AbstractContextManager[Any]:
        """The forward pass's: gradients are tracked, and autocast is as it was."""

    @abc.abstractmethod
    def leaf(self, tensor: Any) -> Any:
        """The same data, as a new leaf that tracks gradients."""

    @abc.abstractmethod
    def grad(self, outputs: list[Any], leaves: list[Any], gradients: list[Any], keeps: bool) -> list[Any]:
        """None for a leaf that is not reached."""

    @abc.abstractmethod
    def differentiable_grad(self, given: dict[int, Any]) -> list[Any]:
        """The gradients of `inputs`, as functions of those and of the gradients that the results are `given`."""

    @abc.abstractmethod
    def version_of(self, value: Any) -> int | None:
        """None for what has none."""

    @abc.abstractmethod
    def bump_version(self, tensor: Any) -> None: ...

    def would_miss(self, changed_arguments: Collection[int], changed_results: Collection[int]) -> bool:
        """Whether the compiled backward might miss something, such as a write to what it has saved."""
        return False

    def compiled_forward(self) -> Sequence[Any]:
        """A result that nothing reads may be None."""
        arguments = list(self.arguments)
        for i in self.outline.differentiable:
            arguments[i] = self.leaf(arguments[i])
            self._leaves.append(arguments[i])
        return self.compilation.run(*arguments)

    def forward(self) -> list[Any]:
        results = self.compiled_forward()
        self._results = {i: results[i] for i in self.outline.primary}
        self._versions = list(map(self.version_of, self.arguments))
        self._result_versions = {i: self.version_of(result) for i, result in self._results.items()}
        return [None if result is None else result.detach() for result in results]

    def backward(self, given: dict[int, Any], keeps: bool, builds: bool) -> list[Any]:
        """From the gradients of some results, one or None for each of `inputs`.

        It `keeps` what a later pass needs, and `builds` a graph.
        """
        if not given:
            return [None] * len(self.outline.differentiable)
        changed_arguments = [i for i, one in enumerate(self.arguments) if self.version_of(one) != self._versions[i]]
        changed_results = [i for i, one in self._results.items() if self.version_of(one) != self._result_versions[i]]
        is_usual = list(given) == self.outline.primary and not builds and not self._is_spent
        failure = None
        if is_usual and self.compilation.fault is None and not self.would_miss(changed_arguments, changed_results):
            try:
                return self.compiled_backward(list(given.values()), keeps)
            except Exception as error:
                failure = error
        if changed_arguments:
            raise RuntimeError(
                "one of the tensors needed for gradient computation has been modified by an inplace operation: "
                "it was an input of a compiled region"
            ) from failure
        if builds:
            return self.differentiable_grad(given)
        leaves = [self.leaf(tensor) for tensor in self.inputs]
        results = self.recompute(leaves)
        for i in changed_results:
            self.bump_version(results[i])  # so that it raises where eager would
        computed = self.grad([results[i] for i in given], leaves, list(given.values()), False)
        if failure is not None and not changed_results:
            self.compilation.fail(failure)
        return computed

    def compiled_backward(self, gradients: list[Any], keeps: bool) -> list[Any]:
        self._is_spent = not keeps
        return self.grad(list(self._results.values()), self._leaves, gradients, keeps)

    def own_values(self) -> dict[Value, Any]:
        """The arguments, with copies of those that the body writes."""
        pairs = zip(self.compilation.subgraph.arguments, self.arguments, strict=False)
        return {value: one.clone() if value in self.outline.written else one for value, one in pairs}

    def recompute(self, inputs: Sequence[Any]) -> list[Any]:
        """The results from eager ops, with these tensors in the place of `inputs`."""
        subgraph, results = self.compilation.subgraph, self.outline.results
        values = self.own_values()
        values.update(zip((subgraph.arguments[i] for i in self.outline.differentiable), inputs, strict=True))
        with self.context():
            evaluate(subgraph.body, values, set(results))
        return [values[value] for value in results]
