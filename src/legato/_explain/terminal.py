"""A report as text."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from legato._explain import digest
from legato._explain.digest import where
from legato._explain.records import Function, GuardTree, Obstacle, Site, Tensor
from legato._records import PROCESS, Findings, Loop, Segment, Stats
from legato._text import counted, duration, for_terminal, table

# Of any one list, unless the details are wanted.
_MOST = 8
_MOST_OF_A_CAUSE = 4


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

    def some(self, blocks: Iterable[Iterable[str]], most: int = _MOST) -> Iterator[str]:
        every = list(blocks)
        shown = every if self.details else every[:most]
        yield from (line for block in shown for line in block)
        if len(shown) < len(every):
            yield f"... and {len(every) - len(shown)} more; `report.text(details=True)` has all"

    def site(self, site: Site, has_time: bool) -> Iterator[str]:
        yield f"{where(site.place)}{f' ({duration(site.seconds)})' if has_time else ''}: {site.place.source}"
        inside = [f"inside {where(site.inside)}: {site.inside.source}"] if site.inside else []
        callers = (f"called from {where(at)}: {at.source}" for at in site.callers[:3])
        yield from _indented([*inside, *callers, *self.some(([note] for note in site.notes), _MOST_OF_A_CAUSE)])

    def obstacle(self, rank: int, obstacle: Obstacle) -> Iterator[str]:
        yield f"{rank}. {duration(obstacle.seconds)}: {obstacle.reason} ({obstacle.extent})"
        sites = self.some((self.site(site, len(obstacle.sites) > 1) for site in obstacle.sites), _MOST_OF_A_CAUSE)
        yield from (f" {line}" for line in _indented([*sites, f"Hint: {obstacle.hint}."]))

    def outcome(self, report: Findings) -> Iterator[str]:
        if report.gain.seconds:
            yield f"Legato has {digest.gain_text(report.gain)}."
        yield from filter(None, [digest.native_text(report.gain)])
        if report.obstacles:
            yield "\nIn the way of more, by the time that each takes:"
            yield from _indented(self.some(itertools.starmap(self.obstacle, enumerate(report.obstacles, 1))))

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
        left = digest.replayed_ops(segment)
        if self.details:
            lines += (
                f"{counted(len(ops), 'op')} not native ({digest.op_names(ops)}): {why}" for why, ops in left.items()
            )
        elif ops := [op for some in left.values() for op in some]:
            lines.append(f"{counted(len(ops), 'op')} not native ({digest.op_names(ops)})")
        yield from _indented([*lines, digest.ending(segment), *(_graph(segment) if self.details else ())])

    def function(self, function: Function) -> Iterator[str]:
        yield from filter(None, [digest.verdict(function)])
        times = digest.times(function.stats)
        yield "Time: " + ", ".join(f"{name} {duration(time)}" for name, time in times.items() if time is not None)
        if len(recordings := digest.recordings_by_function(function)) > 1 or function.misses:
            yield "Recordings: " + ", ".join(f"{count} in {name}" for name, count in recordings.items())
        yield f"Segments: {len(function.segments) or 'none'}"
        dearest = sorted(function.segments, key=lambda segment: -digest.op_seconds(segment))
        is_cut = not self.details and len(dearest) > _MOST
        yield from _indented(self.some(map(self.segment, dearest if is_cut else function.segments)))
        if function.loops:
            yield f"Loops: {len(function.loops)}"
            yield from _indented(self.some(map(self.loop, function.loops)))
        for position in function.positions if self.details else ():
            yield f"\nGuard tree at {where(position.place)}, in {position.place.function}"
            yield from _indented(_tree(position.guard_tree))


def render(report: Findings, details: bool) -> str:
    text = _Text(details)
    lines = [_headline(report.name, report.stats), *text.outcome(report)]
    for function in report.functions:
        lines.append(f"\n=== {_headline(function.name, function.stats)}" if report.name == PROCESS else "")
        if report.name == PROCESS and function.gain.seconds:
            lines.append(f"It has {digest.gain_text(function.gain)}.")
        lines += text.function(function)
    if report.stats.replays and not report.stats.timed_calls:
        lines.append(f"\n{digest.UNTIMED}")
    return for_terminal("\n".join(lines))
