"""A run of statements, cut loose from its graph. Equal fragments share what has been compiled for them."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from legato import _core
from legato.backends.graph import Block, Constant, Graph, Kind, Operand, Statement, Value, block_results, evaluate, walk
from legato.frameworks.adapter import Role

_METADATA_AND_STATE = (Role.METADATA, Role.SIZES, Role.STATE_READ)
_NEVER = -1


class Lifetimes:
    """Where in a graph's body each value is last read, last written and released."""

    def __init__(self, graph: Graph) -> None:
        self.statements = graph.body.statements
        self.last_read: dict[Value, int] = {}
        self.last_written: dict[Value, int] = {}
        self.released: dict[Value, int] = {}
        for position, statement in enumerate(self.statements):
            self.last_read.update(dict.fromkeys(statement.inputs(), position))
            self.released.update(dict.fromkeys(statement.releases, position))
            for inner in walk([statement]):
                if inner.role is Role.WRITE or (inner.writes and inner.name.startswith("i")):
                    self.last_written.update((one, position) for one in inner.operands[:1] if isinstance(one, Value))
        for result in block_results(graph.body):
            self.released.pop(result, None)


class Key:
    """A fragment's structure and constants, which compare in full, by type and bits."""

    def __init__(self, structure: tuple[Any, ...], constants: tuple[Any, ...]) -> None:
        self._structure, self._constants = structure, constants
        self._hash = hash(structure)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Key)
            and self._structure == other._structure
            and _core.same_value(self._constants, other._constants)
        )


class Fragment:
    """The statements [first, last) of a graph's body, on values of their own that are numbered from 0.

    What only reads the state, the inputs' metadata or numbers from outside is the `prologue`, which is really run
    each time. The rest is the `body`, a function of its `arguments`, and that is what a back end gets.
    """

    def __init__(self, lifetimes: Lifetimes, first: int, last: int) -> None:
        self.values: list[Value] = []
        self.inputs: list[Value] = []
        self.prologue: list[Statement] = []
        self.body: list[Statement] = []
        self.positions: dict[Statement, int] = {}
        """Of the body's statements, counted from `first`."""
        self._copies: dict[Value, Value] = {}
        self._outside: set[Value] = set()
        self._constants: list[Any] = []
        self._structure: list[Any] = []

        for position, statement in enumerate(lifetimes.statements[first:last]):
            if copy := self._add(statement):
                self.body.append(copy)
                self.positions[copy] = position
        read = dict.fromkeys(value for statement in self.body for value in statement.inputs())
        self.arguments = [value for value in read if value in self._outside]

        defined = [value for statement in lifetimes.statements[first:last] for value in statement.defined()]
        escaping = [value for value in defined if lifetimes.released.get(value, last) >= last]
        self.outputs = [self._copies[value] for value in escaping]
        self.exposed = {self._copies[value] for value in escaping if value not in lifetimes.released}
        """The outputs that the user's Python will see."""
        self.wanted = self.exposed | {self._copies[v] for v in escaping if lifetimes.last_read.get(v, _NEVER) >= last}
        """Those, and what later statements read. The other outputs only matter to a catch-up."""
        self.overwritten = {own for v, own in self._copies.items() if lifetimes.last_written.get(v, _NEVER) >= last}
        self.registers = [value.number for value in self._copies]
        """The graph's number for each value."""

        marks = [(v.number, v in self.exposed, v in self.wanted) for v in self.outputs]
        marks += [(v.number, v in self.overwritten, False) for v in self.arguments]
        self.key = Key((*self._structure, *marks), tuple(self._constants))
        del self._copies, self._outside, self._constants, self._structure

    def raises(self, arguments: Sequence[Any], written: Collection[Value], count: int | None = None) -> bool:
        """Whether eager does, in the body's first statements. They get copies of the `written` arguments."""
        pairs = zip(self.arguments, arguments, strict=True)
        try:
            evaluate(self.body[:count], {value: one.clone() if value in written else one for value, one in pairs})
        except Exception:
            return True
        return False

    def _define(self, value: Value) -> Value:
        same_as = value.same_as if isinstance(value.same_as, Constant | None) else self._copies.get(value.same_as)
        copy = Value(len(self.values), value.type, value.is_tensor, value.dtype, value.sizes, same_as, value.length)
        self.values.append(copy)
        self._copies[value] = copy
        return copy

    def _operands(self, operands: Sequence[Operand]) -> tuple[Operand, ...]:
        for operand in operands:
            if isinstance(operand, Constant):
                self._constants.append(operand.value)
            elif operand not in self._copies:
                self.inputs.append(self._define(operand))
                self._outside.add(self.inputs[-1])
        own = tuple(one if isinstance(one, Constant) else self._copies[one] for one in operands)
        self._structure.append(tuple(None if isinstance(one, Constant) else one.number for one in own))
        return own

    def _results(self, values: Sequence[Value]) -> tuple[Value, ...]:
        own = tuple(map(self._define, values))
        self._structure += [(v.type, v.length, getattr(v.same_as, "number", None)) for v in own]
        return own

    def _block(self, block: Block) -> Block:
        statements = tuple(filter(None, map(self._add, block.statements)))
        self._structure.append("end")
        return Block(statements, self._operands(block.results))

    def _add(self, statement: Statement) -> Statement | None:
        """Its copy, unless that goes to the prologue."""
        self._structure.append((statement.kind, statement.keywords, id(statement.function)))
        self._constants.append(statement.function)
        copy = dataclasses.replace(statement, operands=self._operands(statement.operands))
        copy.outputs = self._results(statement.outputs)
        copy.blocks = tuple(map(self._block, statement.blocks))
        if statement.result is not None:
            (copy.result,) = self._results([statement.result])
        copy.releases = tuple(self._copies[value] for value in statement.releases if value in self._copies)
        is_read = copy.kind is Kind.READ and copy.role in _METADATA_AND_STATE
        if (is_read or copy.kind in (Kind.SCALAR, Kind.ITEM, Kind.CHECK)) and self._outside.issuperset(copy.inputs()):
            self.prologue.append(copy)
            self._outside.update(copy.defined())
            return None
        return copy
