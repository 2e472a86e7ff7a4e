"""Where gradients flow in a subgraph's body."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from legato.backends.graph import Block, Kind, Operand, Statement, Subgraph, Value


@dataclass(frozen=True)
class Flow:
    subgraph: Subgraph
    roots: Mapping[Value, Value]
    """For each tensor, the first value that had its memory."""
    tracked: Collection[Value]

    def readers(self, results: Sequence[Value], skipped: Collection[Block] = ()) -> dict[Value, int]:
        """What gradients reach from `results` if the `skipped` blocks did not run.

        Each value comes with the position of the first statement that passes a gradient to it.
        """
        found: dict[Value, int] = {}
        reached = {value for value in results if value in self.tracked}
        memory = {self.roots[value] for value in reached}

        def reach(operands: Iterable[Operand], position: int) -> None:
            for value in operands:
                if isinstance(value, Value) and (value in self.tracked or value not in self.roots):
                    found[value] = position
                    reached.add(value)
                    memory.add(self.roots.get(value, value))

        def reach_through(statement: Statement, sources: Sequence[Operand], position: int) -> None:
            reach([one for output, one in zip(statement.outputs, sources, strict=True) if output in reached], position)

        def visit(statement: Statement, position: int) -> None:
            if statement.kind in (Kind.OP, Kind.PACK, Kind.ITEM):
                target = self.roots.get(next(statement.inputs(), None)) if statement.writes else None  # type: ignore[arg-type]
                if statement.result in reached:
                    reach(statement.operands, position)
                elif target in memory and (statement.result is None or statement.result.same_as is not None):
                    reach(statement.operands[1:], position)
            for block in statement.blocks[statement.kind is Kind.WHILE :]:
                count = -1
                while block not in skipped and count < len(reached):  # a loop's variables feed each other
                    count = len(reached)
                    reach_through(statement, block.results, position)
                    for inner in reversed(block.statements):
                        visit(inner, position)
            if statement.kind is Kind.WHILE:
                reach_through(statement, statement.operands, position)

        for statement in reversed(self.subgraph.body if reached else ()):
            visit(statement, self.subgraph.positions[statement])
        return found
