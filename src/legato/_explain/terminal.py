"""A report as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from legato._explain import digest
from legato._explain.digest import where
from legato._explain.records import Function, GuardTree, Tensor
from legato._records import PROCESS, Findings, Loop, Segment, Stats
from legato._text import counted, duration, for_terminal, table

# Of any one list, unless the details are wanted.
_MOST = 8


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for text in lines for line in text.splitlines())


def _headline(name: str, stats: Stats) -> str:
    return f"{name}: {counted(stats.calls, 'call')}, {stats.replays:,} replayed, {stats.fallbacks:,} eager"


def _tree(tree: GuardTree) -> Iterator[str]:
    yield from tree.guards
    yield from (f"=> segment {number}" for number in tree.segments)
    for branch in tree.branches:
        first, *rest = _tree(branch)
        is_last = branch is tree.branches[-1]
        yield ("└─ " if is_last else "├─ ") + first
        yield from (("   " if is_last else "│  ") + line for line in rest)


def _tensor(direction: str, tensor: Tensor) -> list[str]:
    makers = ", ".join(f"{name} of segment {number}" for number, name in tensor.made_by)
    shapes = " ".join(str(list(shape)) for shape in tensor.shapes)
    return [direction, tensor.name, str(tensor), shapes, tensor.source + (makers and f" ({makers})")]


def _graph(segment: Segment) -> Iterator[str]:
    rows = [_tensor("in", one) for one in segment.inputs] + [_tensor("out", one) for one in segment.outputs]
    yield from table([["", "", "symbolic", "real", "from"], *rows], left=5) if rows else ()
    place = None
    for statement in segment.body:
        if statement.place not in (None, place) and (place := statement.place):
            yield f"        # {where(place)}: {place.source}"
        mark = "native" if statement.native else "replay" if statement.kind == "op" and segment.hits else ""
        yield f"{mark:8}" + statement.text.replace("\n", "\n" + " " * 8)


class _Text:
    def __init__(self, details: bool) -> None:
        self.details = details

    def some(self, blocks: Iterable[Iterable[str]]) -> Iterator[str]:
        every = list(blocks)
        shown = every if self.details else every[:_MOST]
        yield from (line for block in shown for line in block)
        if len(shown) < len(every):
            yield f"... and {len(every) - len(shown)} more; `report.text(details=True)` has all"

    def boundaries(self, function: Function) -> Iterator[str]:
        for group in digest.boundary_groups(function.boundaries):
            yield f"{group[0].reason} ({digest.group_size(group)})"
            yield from _indented(
                self.some(
                    [
                        f"{where(one)}, {counted(one.count, 'time')}",
                        *_indented([one.source]),
                        *_indented(f"called from {where(at)}: {at.source}" for at in one.stack[-2:-5:-1]),
                    ]
                    for one in group
                )
            )
            yield f"  Hint: {group[0].hint}."

    def misses(self, function: Function) -> Iterator[str]:
        for group in digest.miss_groups(function.misses):
            yield f"{where(group[0])} ({counted(len(group), 'recording')})"
            yield from _indented([group[0].source])
            yield from _indented(self.some([f"{one.guard} failed: was {one.old}, is {one.new}"] for one in group))

    def loop(self, loop: Loop) -> Iterator[str]:
        yield f"{where(loop)}: {loop.summary}"
        yield from _indented([loop.source, *(str(loop.programs).splitlines() if self.details else ())])

    def segment(self, segment: Segment) -> Iterator[str]:
        size = f"{counted(segment.statements, 'statement')} ({digest.op_count(segment)})"
        start = where(segment.place) if segment.place else segment.start
        uses = f"{counted(len(segment.guards), 'guard')}, {digest.replay_count(segment)}"
        yield f"{segment.number}. {start}: {size}, {uses}"
        lines = ["; ".join(segment.contexts)]
        if segment.after:
            before = ", ".join(f"{number} ({counted(count, 'time')})" for number, count in segment.after)
            lines.append(f"follows {before}; {digest.inherited(segment)}")
        lines += self.some(
            [f"{counted(len(ops), 'op')} not native ({digest.op_names(ops)}): {reason}"]
            for reason, ops in digest.replayed_ops(segment).items()
        )
        yield from _indented([*lines, digest.ending(segment), *(_graph(segment) if self.details else ())])

    def function(self, function: Function) -> Iterator[str]:
        yield from filter(None, [digest.verdict(function)])
        times = digest.times(function.stats)
        yield "Time: " + ", ".join(f"{name} {duration(time)}" for name, time in times.items() if time is not None)
        if len(recordings := digest.recordings_by_function(function)) > 1 or function.misses:
            yield "Recordings: " + ", ".join(f"{count} in {name}" for name, count in recordings.items())
        for title, items, lines in (
            ("Boundaries", function.boundaries, self.boundaries(function)),
            ("Misses", function.misses, self.misses(function)),
            ("Segments", function.segments, self.some(map(self.segment, function.segments))),
        ):
            yield f"\n{title}: {len(items) or 'none'}"
            yield from _indented(lines)
        if function.loops:
            yield f"\nLoops: {len(function.loops)}"
            yield from _indented(self.some(map(self.loop, function.loops)))
        for position in function.positions if self.details else ():
            yield f"\nGuard tree at {where(position.place)}, in {position.place.function}"
            yield from _indented(_tree(position.guard_tree))


def render(report: Findings, details: bool) -> str:
    lines = [_headline(report.name, report.stats)]
    for function in report.functions:
        if report.name == PROCESS:
            lines.append(f"\n=== {_headline(function.name, function.stats)}")
        lines += _Text(details).function(function)
    if report.stats.replays and not report.stats.timed_calls:
        lines.append(f"\n{digest.UNTIMED}")
    return for_terminal("\n".join(lines))
