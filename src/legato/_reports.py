"""`stats` and `explain`."""

from __future__ import annotations

import linecache
import textwrap
from dataclasses import dataclass
from typing import Any

from legato import _core
from legato._jit import compiled_part


@dataclass(frozen=True)
class Stats:
    """Counts for one compiled target, or for the process."""

    calls: int
    """Calls of compiled targets from outside."""
    replays: int
    """Calls that ran at least one cached segment and recorded nothing."""
    recordings: int
    """Segments recorded."""
    boundaries: int
    """Distinct sites of something that cannot be recorded."""
    catch_ups: int
    """Replays that were left for the interpreter."""
    fallbacks: int
    """Calls that ran no segment and recorded none."""
    statements: int
    """Statements replayed."""
    native_statements: int
    """Those of them that ran in native kernels."""
    compiles: int
    """Regions compiled."""
    compile_hits: int
    """Regions found in the compile cache."""
    record_seconds: float
    compile_seconds: float


def stats(target: Any = None) -> Stats:
    """The counts of a compiled function, method or module, or without one those of the whole process."""
    return Stats(**_core.counts(None if target is None else compiled_part(target)))


class Lines(tuple[str, ...]):
    """Strings that print one below the other."""

    def __str__(self) -> str:
        return "\n".join(self)


@dataclass(frozen=True)
class Segment:
    start: str
    """The file and the line where it begins."""
    graph: str
    guards: Lines
    programs: Lines
    """Its regions, as their back end got them. They are made at the first replay."""
    statements: int
    hits: int

    def __str__(self) -> str:
        counts = f"{_counted(self.statements, 'statement')}, {_counted(len(self.guards), 'guard')}"
        return f"{self.start}: {counts}, {_counted(len(self.programs), 'region')}, {_counted(self.hits, 'replay')}"


@dataclass(frozen=True)
class Boundary:
    reason: str
    file: str
    line: int
    hint: str

    def __str__(self) -> str:
        details = [linecache.getline(self.file, self.line).strip(), self.hint and f"Hint: {self.hint}."]
        return "\n    ".join([f"{self.file}:{self.line}: {self.reason}", *filter(None, details)])


@dataclass(frozen=True)
class Miss:
    """A guard or a check that failed, and so led to another recording."""

    guard: str
    old: str
    new: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.guard} (was {self.old}, is {self.new})"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Report:
    name: str
    stats: Stats
    segments: tuple[Segment, ...]
    boundaries: tuple[Boundary, ...]
    misses: tuple[Miss, ...]

    def __str__(self) -> str:
        counts = self.stats
        lines = [f"{self.name}: {_counted(counts.calls, 'call')}, {counts.replays} replayed, {counts.fallbacks} eager"]
        if counts.fallbacks and not self.boundaries and not any(segment.statements for segment in self.segments):
            lines.append("No tensor work was recorded, so there is nothing to gain by replay.")
        for title, items in (("Segments", self.segments), ("Boundaries", self.boundaries), ("Misses", self.misses)):
            lines.append(f"\n{title}: {len(items) or 'none'}")
            lines += [textwrap.indent(str(item), "  ") for item in items]
        return "\n".join(lines)


def explain(target: Any) -> Report:
    """Reports on the calls of a compiled function, method or module so far. It runs nothing."""
    compiled = compiled_part(target)
    segments, boundaries, misses = _core.report(compiled)
    return Report(
        getattr(compiled, "__qualname__", type(compiled._target).__name__),
        stats(compiled),
        tuple(
            Segment(start, graph, Lines(guards), Lines(programs), *rest)
            for start, graph, guards, programs, *rest in segments
        ),
        tuple(Boundary(*boundary) for boundary in boundaries),
        tuple(Miss(*miss) for miss in misses),
    )
