"""A report's finer records, which `import legato` need not wait for."""

from __future__ import annotations

from dataclasses import dataclass

from legato._records import Boundary, Lines, Loop, Miss, Segment, Stats


@dataclass(frozen=True)
class Place:
    """A line of the program."""

    file: str
    line: int
    function: str
    source: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Statement:
    text: str
    kind: str
    """One of "op", "state", "check", "control" and "value"."""
    name: str
    """What it calls."""
    native: bool
    reason: str
    """Why it is not native."""
    place: Place | None
    """For an op, the user's line."""


@dataclass(frozen=True)
class Tensor:
    """An input or an output of a graph."""

    name: str
    """As in the graph's text."""
    dtype: str
    symbolic: tuple[int | str, ...]
    """With a symbol for each size that is dynamic or was seen to change. Sizes that went together share one."""
    shapes: tuple[tuple[int, ...], ...]
    """The real ones, on the recorded call and on a sample of the replays."""
    source: str = ""
    """For an input, where it is read from."""
    made_by: tuple[tuple[int, str], ...] = ()
    """For an input, the earlier segments that it came from, each with its name there."""

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.symbolic))}]"


@dataclass(frozen=True)
class GuardTree:
    """Guards that are run once for all that lies below them."""

    guards: Lines
    segments: tuple[int, ...]
    """Those that need no further guard."""
    branches: tuple[GuardTree, ...]


@dataclass(frozen=True)
class Position:
    """A point in the program at which segments begin."""

    place: Place
    recordings: int
    guard_tree: GuardTree


@dataclass(frozen=True)
class Function:
    """One compiled target's part of a report."""

    name: str
    place: Place | None
    stats: Stats
    positions: tuple[Position, ...]
    segments: tuple[Segment, ...]
    boundaries: tuple[Boundary, ...]
    misses: tuple[Miss, ...]
    loops: tuple[Loop, ...]
