"""A target's graphs, with what is known of their inputs."""

from __future__ import annotations

import collections
import contextlib
import inspect
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from legato import _core, frameworks
from legato.backends.graph import Block, Constant, Graph, Kind, Operand, Statement, Value, view

_MOST_OBJECTS_SEARCHED = 1_000_000
_MEMBERS = re.compile(r"\._(?:modules|sub_layers|parameters|buffers)\['([^'\\]*)'\]")


@dataclass(frozen=True)
class Input:
    name: str
    """Where the program found it."""
    example: Any
    """Plain data as recorded, or a handle's type."""
    live: Any
    """The object that the target itself holds there now, if it does."""


@dataclass(frozen=True)
class Recorded:
    start: str
    body: Block
    inputs: dict[Value, Input]
    may_lack_weights: bool


def _holdings(owner: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(owner, FunctionType):
        yield from ((name, owner.__globals__.get(name)) for name in owner.__code__.co_names)
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                yield name, cell.cell_contents
    elif isinstance(owner, list | tuple):
        yield from ((str(index), item) for index, item in enumerate(owner))
    elif isinstance(owner, dict):
        yield from ((key, item) for key, item in owner.items() if isinstance(key, str))
    elif frameworks.is_model(owner):
        for name, member in vars(owner).items():
            is_table = name in ("_modules", "_sub_layers", "_parameters", "_buffers")
            yield from member.items() if is_table else [(name, member)]


def _held_by(target: Any) -> dict[int, tuple[str, Any]]:
    """By address, all that a module or a function's closure and globals hold, each with its dotted name."""
    found: dict[int, tuple[str, Any]] = {}
    roots = [target.__self__] if isinstance(target, MethodType) else [target, inspect.unwrap(target)]
    waiting = collections.deque(("", root) for root in roots)
    while waiting and len(found) < _MOST_OBJECTS_SEARCHED:
        path, owner = waiting.popleft()
        for name, member in _holdings(owner):
            if id(member) not in found and not isinstance(member, FunctionType):
                found[id(member)] = path + name, member
                waiting.append((f"{path}{name}.", member))
    return found


def _derive(formulas: Sequence[Any], source: int, known: dict[int, Operand], statements: list[Statement]) -> Any:
    """The operand for a guard's value, if that follows from the `known` ones: a size, or a function of sizes."""
    formula = formulas[source]
    if source in known or formula is None:
        return known.get(source)
    if len(formula) == 1:
        return Constant(formula[0])
    owner = _derive(formulas, formula[0], known, statements)
    if len(formula) == 2:
        callee, operands, keywords = Constant(operator.getitem), [owner, Constant(formula[1])], None
    else:
        callee, operands, keywords = (
            owner,
            [_derive(formulas, one, known, statements) for one in formula[1]],
            formula[2],
        )
    if not isinstance(callee, Constant) or None in operands:
        return None
    known[source] = result = Value(-source - 1)
    statements.append(Statement(Kind.SCALAR, callee, tuple(operands), result, keywords or ()))
    return result


def _recorded(fields: Any, held: dict[int, tuple[str, Any]], is_live: bool) -> Recorded:
    start, graph_fields, input_fields, formulas, returned = fields
    graph: Graph = view(graph_fields)
    described = dict(zip(graph.inputs, input_fields, strict=True))
    used = {value for statement in graph.body.statements for value in statement.inputs()}
    known: dict[int, Operand] = {own[0]: value for value, own in described.items() if value.is_tensor and value in used}
    derived: list[Statement] = []
    inputs, may_lack_weights = {}, False
    for value, (source, text, example, live, address) in described.items():
        if value not in used:
            continue
        if type(example) in (int, float) and (formula := _derive(formulas, source, known, derived)):
            derived.append(Statement(Kind.SCALAR, None, (formula,), value))
            continue
        if live is None and value.is_tensor and not text.isidentifier():
            other: Any = held[address][1] if address in held else None
            is_alike = tuple(getattr(other, "shape", ())) == value.sizes and type(other) is value.type
            live = other if is_alike else None
            may_lack_weights |= is_live and not address and "self." in text
        name = held[id(live)][0] if live is not None and id(live) in held else _MEMBERS.sub(r".\1", text)
        inputs[value] = Input(name, example, live)
    results = sorted(dict.fromkeys(graph.body.results), key=lambda one: getattr(one, "number", None) != returned)
    return Recorded(start, Block((*derived, *graph.body.statements), tuple(results)), inputs, may_lack_weights)


def graphs_of(history: _core.reports.History, compiled: _core.Compiled | None, target: Any) -> list[Recorded]:
    callee = target.forward if frameworks.is_model(target) else target
    is_bound = isinstance(callee, MethodType) and callee.__func__ is compiled
    held = {} if compiled is None else _held_by(callee if is_bound else compiled._target)
    segments = _core.graphs_of(history, compiled, (callee.__self__,) if is_bound else ())
    return [_recorded(fields, held, compiled is not None) for fields in segments]
