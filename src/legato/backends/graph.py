"""A segment's graph as Python objects. `csrc/graph/graph.h` says what each kind of statement does."""

from __future__ import annotations

import enum
import operator
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from legato import _core
from legato.frameworks.adapter import Role

DTYPE_NAMES = {"bool": "bool", "bf16": "bfloat16"} | {
    f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)
}
"""The frameworks' name for each `Value.dtype`, but for "?"."""


class Kind(enum.IntEnum):
    OP = 0
    STATE = 1
    READ = 2
    SCALAR = 3
    PACK = 4
    ITEM = 5
    CHECK = 6
    IF = 7
    WHILE = 8


@dataclass(eq=False, slots=True)
class Value:
    number: int
    type: type | None = None
    """The exact type that replay insists on, if any."""
    is_tensor: bool = False
    dtype: str = "?"
    """As recorded, like `sizes`. Replay promises neither."""
    sizes: tuple[int, ...] = ()
    same_as: Operand | None = None
    """An earlier value that this one must be."""
    length: int = -1


@dataclass(eq=False, slots=True)
class Constant:
    value: Any


Operand = Value | Constant


@dataclass(eq=False, slots=True)
class Statement:
    """A pack and an item are calls too: of `_core.pack` with the type first, and of `operator.getitem`."""

    kind: Kind
    callee: Operand | None
    operands: tuple[Operand, ...]
    result: Value | None = None
    keywords: tuple[str, ...] = ()
    """The names of the last operands."""
    role: Role = Role.UNKNOWN
    writes: bool = False
    releases: tuple[Value, ...] = ()
    blocks: tuple[Block, ...] = ()
    outputs: tuple[Value, ...] = ()

    @property
    def function(self) -> Any:
        """The callee, or None unless that is a constant."""
        return self.callee.value if isinstance(self.callee, Constant) else None

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", self.kind.name.lower()))

    def defined(self) -> tuple[Value, ...]:
        return self.outputs if self.result is None else (self.result,)

    def inputs(self) -> Iterator[Value]:
        """What it reads, in its blocks too."""
        for operand in (self.callee, *self.operands):
            if isinstance(operand, Value):
                yield operand
        for block in self.blocks:
            for statement in block.statements:
                yield from statement.inputs()
            yield from (result for result in block.results if isinstance(result, Value))

    def split(self, arguments: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """One object for each operand, as positional arguments and keywords."""
        count = len(arguments) - len(self.keywords)
        return arguments[:count], dict(zip(self.keywords, arguments[count:], strict=True))


@dataclass(eq=False, slots=True)
class Block:
    statements: tuple[Statement, ...]
    results: tuple[Operand, ...] = ()
    never_ran: bool = False


@dataclass(eq=False, slots=True)
class Graph:
    inputs: tuple[Value, ...]
    body: Block


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Each statement, followed by those in its blocks."""
    for statement in statements:
        yield statement
        for block in statement.blocks:
            yield from walk(block.statements)


def view(fields: Any) -> Graph:
    """From the tuples of `csrc/region/graph_view.cpp`."""
    constants = [Constant(value) for value in fields[0]]
    values = [Value(number, own[0], own[1], own[2], own[3], length=own[5]) for number, own in enumerate(fields[1])]

    def find(number: int | None) -> Any:
        return None if number is None else constants[~number] if number < 0 else values[number]

    def find_all(numbers: Sequence[int]) -> Any:
        return tuple(map(find, numbers))

    def statement(own: Any) -> Statement:
        kind, role, writes, result, callee, index, keywords, operands, releases, blocks, outputs = own
        callee, operands = find(callee), find_all(operands)
        if kind == Kind.PACK:
            callee, operands = Constant(_core.pack), (callee, *operands)
        elif kind == Kind.ITEM:
            callee, operands = Constant(operator.getitem), (*operands, Constant(index))
        nested = tuple(map(block, blocks))
        rest = Role(role), writes, find_all(releases), nested, find_all(outputs)
        return Statement(Kind(kind), callee, operands, find(result), keywords or (), *rest)

    def block(own: Any) -> Block:
        return Block(tuple(map(statement, own[0])), find_all(own[1]), own[2])

    for value, own in zip(values, fields[1], strict=True):
        value.same_as = find(own[4])
    return Graph(find_all(fields[2]), block(fields[3]))


def is_attribute(callee: Any) -> bool:
    """Whether a statement with this callee reads an attribute of its one operand."""
    return isinstance(callee, types.GetSetDescriptorType | types.MemberDescriptorType)


def perform(statement: Statement, arguments: Sequence[Any]) -> Any:
    """Makes the call of a statement whose callee is a constant."""
    if is_attribute(statement.function):
        return statement.function.__get__(arguments[0])
    positional, keywords = statement.split(arguments)
    return statement.function(*positional, **keywords)


def evaluate(
    statements: Sequence[Statement],
    values: dict[Value, Any],
    keep: Collection[Value] = (),
    perform: Callable[[Statement, Sequence[Any]], Any] = perform,
) -> None:
    """Runs statements as replay does, but for their checks. `values` gains their results, and loses the released."""

    def get(operands: Sequence[Operand]) -> list[Any]:
        return [one.value if isinstance(one, Constant) else values[one] for one in operands]

    def run(block: Block) -> list[Any]:
        evaluate(block.statements, values, block_results(block), perform)
        return get(block.results)

    for statement in statements:
        if statement.kind is Kind.IF:
            arm = statement.blocks[0 if get(statement.operands)[0] else 1]
            values.update(zip(statement.outputs, run(arm), strict=True))
        elif statement.kind is Kind.WHILE:
            values.update(zip(statement.outputs, get(statement.operands), strict=True))
            while run(statement.blocks[0])[0]:
                values.update(zip(statement.outputs, run(statement.blocks[1]), strict=True))
        elif statement.kind is not Kind.CHECK:
            result = perform(statement, get(statement.operands))
            if statement.result is not None:
                values[statement.result] = result
        for released in statement.releases:
            if released not in keep:
                values.pop(released, None)


def block_results(block: Block) -> set[Value]:
    return {result for result in block.results if isinstance(result, Value)}


class Subgraph:
    """The body of a region, as a function of its `arguments`. A value's number is its slot in the core's subgraph.

    Equal regions share one, and with it all that has been compiled for them.
    """

    def __init__(self, fields: Any, exposed: set[int], read_later: set[int], written_later: set[int]) -> None:
        graph = view(fields)
        self.slot_count = len(fields[1])
        self.arguments = graph.inputs
        self.body = graph.body.statements
        self.positions = {statement: position for position, statement in enumerate(self.body)}
        self.outputs = [one for one in graph.body.results if isinstance(one, Value)]
        self.exposed = {value for value in self.outputs if value.number in exposed}
        """The outputs that the user's Python will see."""
        self.wanted = self.exposed | {value for value in self.outputs if value.number in read_later}
        """Those, and what later statements read. The other outputs only matter to a catch-up."""
        self.overwritten = {value for value in self.arguments if value.number in written_later}
        """The arguments that later statements write."""
        self.fault: str | None = None
        """Why the back end compiles no more for it."""

    def raises(self, arguments: Sequence[Any], written: Collection[Value], count: int | None = None) -> bool:
        """Whether eager does, in the body's first statements. They get copies of the `written` arguments."""
        pairs = zip(self.arguments, arguments, strict=True)
        try:
            evaluate(self.body[:count], {value: one.clone() if value in written else one for value, one in pairs})
        except Exception:
            return True
        return False
