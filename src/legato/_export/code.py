"""A graph's statements as the lines of a Python function."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence

from legato._export.spelling import Spelling, Unspellable
from legato.backends.graph import Block, Constant, Kind, Operand, Statement, Value, is_attribute, walk
from legato.frameworks.adapter import Role

INDENT = "    "
_NEVER_RAN = "this arm never ran while the function was recorded, so nothing is known of it"


def pruned(block: Block, needed: set[Value], about_layout: set[Value]) -> Block:
    """Without what nothing needs, and without the checks on dtypes, devices and state. `needed` gains what is read."""
    needed.update(one for one in block.results if isinstance(one, Value))
    kept: list[Statement] = []
    for statement in reversed(block.statements):
        if statement.kind is Kind.CHECK and statement.operands[0] in about_layout:
            continue
        is_pure = statement.kind in (Kind.READ, Kind.SCALAR, Kind.PACK, Kind.ITEM)
        if is_pure and statement.result not in needed:
            continue
        statement.blocks = tuple(pruned(inner, needed, about_layout) for inner in statement.blocks)
        needed.update(statement.inputs())
        kept.append(statement)
    return Block(tuple(reversed(kept)), block.results, block.never_ran)


def values_about_layout(statements: Sequence[Statement]) -> set[Value]:
    found: set[Value] = set()
    for statement in walk(statements):
        is_read = statement.kind is Kind.READ and statement.role in (Role.METADATA, Role.STATE_READ)
        if is_read or (statement.kind is Kind.ITEM and statement.operands[0] in found):
            found.update(statement.defined())
    return found


class Code:
    def __init__(self, body: Block, inputs: Mapping[Value, str], spelling: Spelling) -> None:
        self.missing: dict[str, str] = {}
        """Functions that the file cannot reach: the name that it gives each, and what that stands for."""
        self._body, self._spelling = body, spelling
        self._texts: dict[Value, str] = dict(inputs)
        self._count = 0
        self._reads = collections.Counter(one for statement in body.statements for one in statement.inputs())
        self._reads.update(one for one in body.results if isinstance(one, Value))

    def lines(self) -> list[str]:
        lines = list(self._block(self._body))
        return [*lines, f"return {', '.join(map(self._text, self._body.results)) or None}"]

    def _text(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            return self._texts[operand]
        if is_attribute(operand.value):
            return str(operand.value.__name__)
        try:
            return self._spelling.constant(operand.value)
        except Unspellable as what:
            return self.stub(str(what)) + "()"

    def stub(self, what: str) -> str:
        name = next((name for name, other in self.missing.items() if other == what), f"missing_{len(self.missing) + 1}")
        self.missing[name] = what
        return name

    def _new_name(self, value: Value) -> str:
        self._count += 1
        self._texts[value] = f"v{self._count}"
        return self._texts[value]

    def _assignment(self, targets: Sequence[Value], sources: Sequence[Operand]) -> Iterator[str]:
        if targets:
            yield f"{', '.join(map(self._text, targets))} = {', '.join(map(self._text, sources))}"

    def _block(self, block: Block) -> Iterator[str]:
        if block.never_ran:
            yield f"raise NotImplementedError({_NEVER_RAN!r})"
        for statement, following in zip(block.statements, (*block.statements[1:], None), strict=False):
            yield from self._nested(statement) if statement.blocks else self._plain(statement, following)

    def _arm(self, statement: Statement, block: Block) -> list[str]:
        lines = [*self._block(block)]
        lines += () if block.never_ran else self._assignment(statement.outputs, block.results)
        return [INDENT + line for line in lines]

    def _nested(self, statement: Statement) -> Iterator[str]:
        for output in statement.outputs:
            self._new_name(output)
        first, second = statement.blocks
        if statement.kind is Kind.IF:
            condition = self._text(statement.operands[0])
            taken, other = self._arm(statement, first), self._arm(statement, second)
            if not taken:
                condition, taken, other = f"not {condition}", other or [INDENT + "pass"], []
            yield from (f"if {condition}:", *taken, *(["else:", *other] if other else ()))
            return
        yield from self._assignment(statement.outputs, statement.operands)
        if head := list(self._block(first)):
            ending = (f"if not {self._text(first.results[0])}:", INDENT + "break")
            yield from ("while True:", *(INDENT + line for line in (*head, *ending)))
        else:
            yield f"while {self._text(first.results[0])}:"
        yield from self._arm(statement, second) or [INDENT + "pass"]

    def _plain(self, statement: Statement, following: Statement | None) -> Iterator[str]:
        result = statement.result
        if statement.kind is Kind.CHECK:
            yield self._check(*statement.operands)
            return
        text = self._expression(statement)
        if result is None or (not self._reads[result] and statement.kind in (Kind.OP, Kind.STATE)):
            yield text
        elif self._can_be_inlined(statement, following):
            self._texts[result] = text
        else:
            yield f"{self._new_name(result)} = {text}"

    def _can_be_inlined(self, statement: Statement, following: Statement | None) -> bool:
        if statement.kind is Kind.PACK or statement.callee is None:
            return True
        is_read_next = (
            following is not None and following.kind is not Kind.PACK and statement.result in following.operands
        )
        return statement.kind is Kind.READ and is_read_next and self._reads[statement.result] == 1  # type: ignore[index]

    def _check(self, value: Operand, expected: Operand) -> str:
        text = self._text(value)
        if isinstance(expected, Constant) and (expected.value is None or isinstance(expected.value, bool)):
            return f"assert {text} is {expected.value}"
        if isinstance(expected, Constant) and expected.value != expected.value:
            return f"assert {text} != {text}"
        return f"assert {text} == {self._text(expected)}"

    def _expression(self, statement: Statement) -> str:
        if statement.kind is Kind.PACK:
            kind, *items = statement.operands
            return self._spelling.pack(getattr(kind, "value", tuple), list(map(self._text, items)))
        operands = list(map(self._text, statement.operands))
        if statement.callee is None:  # another name for a value
            return operands[0]
        second = statement.operands[1] if len(operands) > 1 else None
        try:
            if isinstance(statement.callee, Value):
                raise Unspellable(self._texts[statement.callee])
            index = (
                self._spelling.index(second.value)
                if isinstance(second, Constant) and "item" in statement.name
                else None
            )
            return self._spelling.call(statement.function, operands, statement.keywords, index)
        except Unspellable as what:
            positional, keywords = statement.split(operands)
            named = [f"**{{{', '.join(f'{word!r}: {one}' for word, one in keywords.items())}}}"] if keywords else []
            return f"{self.stub(str(what))}({', '.join([*positional, *named])})"
