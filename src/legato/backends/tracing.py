"""Runs a subgraph's body on a back end's symbolic tensors, and works out what of it the back end can be given.

A compiled program is a pure function that returns new tensors. All else that eager does is kept around it:
a view that escapes is made again from its base, a write to an argument lands after the program has succeeded,
and a statement that fits neither is left to replay, which splits the region.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from legato import _core
from legato.backends.flow import Flow
from legato.backends.graph import Constant, Kind, Operand, Statement, Subgraph, Value, walk

# A write that is held back costs two copies. That is nothing for a counter or running statistics.
MOST_ITEMS_HELD_BACK = 1 << 16


class Untraceable(Exception):
    """The current statement is left to replay, and nothing is known of its result."""


class Declined(Exception):
    """With arguments like these, the whole region is left to replay."""


class Postponed(Exception):
    """Replay runs this call, whose data are of no use for compiling."""


@dataclass
class Cuts:
    """Where a region must be split, by positions in its subgraph's body."""

    left: dict[int, str] = field(default_factory=dict)
    """The statements that are left to replay, and why."""
    before: list[int] = field(default_factory=list)
    """The statements that must begin a new region."""
    stopped_at: Statement | None = None
    """Where tracing could not go on."""
    may_be_an_error: bool = False
    """Eager might raise there as well."""
    written: Collection[Value] = ()
    """The arguments that the statements up to there write."""


@dataclass
class Outline:
    """How a subgraph's outputs come about."""

    results: list[Value]
    """What the program returns. An argument stands for its value after the body's writes."""
    primary: list[int]
    """The results whose gradients the compiled backward takes."""
    spare: list[int]
    """The results that track gradients too, but are not expected to get any."""
    differentiable: list[int]
    """The arguments that gradients can reach."""
    remade: list[Statement]
    """Made again from the results and the arguments."""
    known: list[Value]
    """The plain data that `remade` reads or that escapes, and that the arguments' signature decides."""
    written: dict[Value, bool]
    """The arguments that the body writes, and whether eager counts that as a new version."""


class Tracer(abc.ABC):
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        self.values: dict[Value, Any] = {}
        self.definers: dict[Value, Statement] = {}
        self.roots: dict[Value, Value] = {}
        """For each tensor, the first value that had its memory."""
        self.written: dict[Value, bool] = {}
        self.cuts = Cuts(written=self.written)
        self.position = 0
        self._owners: dict[Hashable, Value] = {}

    @abc.abstractmethod
    def call(self, statement: Statement, arguments: list[Any]) -> Any:
        """The symbolic result of an op, a read, a scalar, a pack or an item."""

    @abc.abstractmethod
    def memory_of(self, tensor: Any) -> Hashable:
        """The same for tensors that may share memory."""

    @abc.abstractmethod
    def is_tracked(self, value: Value) -> bool:
        """Whether it is a tensor that tracks gradients."""

    @abc.abstractmethod
    def example_of(self, data: Any) -> Any:
        """What symbolic plain data stands for in this call."""

    def require_equal(self, expected: Any, data: Any) -> None:
        if not _core.same_value(expected, self.example_of(data)):
            raise Declined("a check fails")

    def is_computed(self, value: Value) -> bool:
        """Whether only the program can give it."""
        return value in self.roots

    def visit_nested(self, statement: Statement) -> None:
        raise Untraceable("it is control flow")

    def leave(self, reason: str) -> None:
        """Leaves the current statement to replay. Tracing goes on, to find the other cuts."""
        self.cuts.left.setdefault(self.position, reason)

    def hold_back_write(self, argument: Value, sizes: Sequence[int], is_versioned: bool) -> None:
        if math.prod(sizes) > MOST_ITEMS_HELD_BACK:
            self.leave("it writes to a large tensor from outside the region")
        self.written[argument] = self.written.get(argument, False) or is_versioned

    def get(self, operand: Operand) -> Any:
        return operand.value if isinstance(operand, Constant) else self.values[operand]

    def bind(self, value: Value, symbolic: Any, is_tensor: bool) -> None:
        self.values[value] = symbolic
        if is_tensor:
            self.roots[value] = self._owners.setdefault(self.memory_of(symbolic), value)

    def visit(self, statement: Statement) -> None:
        self.definers.update(dict.fromkeys(statement.defined(), statement))
        if statement.blocks:
            return self.visit_nested(statement)
        arguments = [self.get(operand) for operand in statement.operands]
        if statement.kind is Kind.CHECK:
            return self.require_equal(arguments[1], arguments[0])
        pairs = zip(statement.operands, arguments, strict=True)
        if any(type(argument) is float and operand in self.subgraph.arguments for operand, argument in pairs):
            self.leave("one of its operands is a float that changes")
        result, value = self.call(statement, arguments), statement.result
        if value is None:
            return self.require_equal(None, result)
        if value.same_as is not None and result is not self.get(value.same_as):
            raise Declined(f"`{statement.name}` does not return its operand, as it did when it was recorded")
        if value.length >= 0 and len(result) != value.length:
            raise Declined("an op returns another number of results than when it was recorded")
        if statement.kind is Kind.SCALAR and value.type not in (None, type(self.example_of(result))):
            raise Declined("a number is of another type than when it was recorded")
        return self.bind(value, result, value.is_tensor)

    def trace(self) -> None:
        """Visits the body. It has succeeded unless `cuts` says otherwise."""
        for statement in self.subgraph.body:
            self.position = self.subgraph.positions[statement]
            try:
                self.visit(statement)
            except Declined:
                raise
            except Exception as error:
                is_safe_to_run = not self.cuts.left and not any(inner.writes for inner in walk([statement]))
                self.cuts.may_be_an_error = is_safe_to_run and not isinstance(error, Untraceable)
                self.cuts.stopped_at = statement
                return self.leave(str(error) if isinstance(error, Untraceable) else f"tracing it fails: {brief(error)}")
        return self._cut_at_exposed_tensors()

    def flow(self) -> Flow:
        tracked = {value for value in self.roots if self.is_tracked(value)}
        return Flow(self.subgraph, self.roots, tracked)

    def _cut_at_exposed_tensors(self) -> None:
        """The user may hook a tensor or differentiate by it, so no gradient may pass it by inside one program."""
        subgraph = self.subgraph
        readers = self.flow().readers([self.roots[value] for value in subgraph.wanted if value in self.roots])
        latest = -1
        for value in sorted(subgraph.exposed & readers.keys(), key=readers.__getitem__):
            if value in self.definers and latest <= subgraph.positions[self.definers[value]] < readers[value]:
                latest = readers[value]
                self.cuts.before.append(latest)

    def outline(self) -> Outline:
        """After a trace with no cuts."""
        results: dict[Value, None] = {}
        remade: set[Statement] = set()
        known: dict[Value, None] = {}

        def provide(value: Value) -> None:
            definer = self.definers.get(value)
            if definer is None or (definer in remade and not definer.blocks):
                return
            is_view = self.roots.get(value, value) is not value
            if self.is_computed(value) and not is_view:
                results[value] = None
            elif is_view or definer.kind in (Kind.PACK, Kind.OP):
                remade.add(definer)
                for operand in definer.inputs():
                    provide(operand)
            else:
                known[value] = None

        for value in self.subgraph.outputs:
            if value in self.subgraph.wanted:
                provide(value)
        wanted_count = len(results)
        for value in self.subgraph.outputs:
            provide(value)
        if not results and not self.written:
            raise Declined("it computes nothing but views")
        tracked = [i for i, value in enumerate(results) if self.is_tracked(value)]
        reached = self.flow().readers(list(results))
        differentiable = [
            i for i, value in enumerate(self.subgraph.arguments) if value in reached and self.is_tracked(value)
        ]
        if tracked and self.subgraph.overwritten.difference(self.written):
            raise Declined("an argument is overwritten before the backward pass could read it")
        return Outline(
            [*results, *self.written, *self._unused(results)],
            [i for i in tracked if i < wanted_count],
            [i for i in tracked if i >= wanted_count],
            differentiable,
            [statement for statement in self.subgraph.body if statement in remade],
            list(known),
            self.written,
        )

    def _unused(self, results: Collection[Value]) -> list[Value]:
        """A tensor from each op that no other needs. A compiler would drop such an op, though it may raise."""
        body = self.subgraph.body
        used = {value for one in body if one.kind not in (Kind.READ, Kind.ITEM) for value in one.inputs()}
        used.update(results)
        items: dict[Value, list[Value]] = {}
        for statement in body:
            if statement.result is not None and self.roots.get(statement.result) is statement.result:
                owner = next(statement.inputs()) if statement.kind is Kind.ITEM else statement.result
                items.setdefault(owner, []).append(statement.result)
        return [tensors[0] for tensors in items.values() if used.isdisjoint(tensors)]


def brief(error: BaseException) -> str:
    """The exception in one line."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines)[:400]}"
