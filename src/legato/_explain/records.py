"""A report's finer records, which `import legato` need not wait for."""

from __future__ import annotations

from dataclasses import dataclass, replace

from legato._records import Boundary, Lines, Loop, Miss, Segment, Stats
from legato._text import installed_package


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
    seconds: float = 0.0
    """For an op, the time for which replay has run it. It is worked out from a sample of the replays."""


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
class Gain:
    """What compiling has brought. All times are in seconds."""

    saved: float = 0.0
    """Against eager, after the investment. A loss is negative."""
    in_backward: float = 0.0
    """The part of that which the backward passes between its calls have saved."""
    seconds: float = 0.0
    """Spent in compiled calls."""
    investment: float = 0.0
    """What recording and compiling have added to eager's time."""
    is_measured: bool = False
    """Whether most of the time in compiled calls has been compared with eager calls. The rest is estimated."""
    op_seconds: float = 0.0
    """In replayed ops, regions and compiled loops."""
    native_seconds: float = 0.0
    """The part of that in native kernels."""
    in_cpython: float = 0.0
    """In the calls and frames that were left to CPython."""
    has_met_backward: bool = False
    """Whether a native backward pass has run since the first call."""

    @property
    def native_share(self) -> float:
        return self.native_seconds / self.op_seconds if self.op_seconds else 0.0

    def less(self, seconds: float) -> Gain:
        """After a further investment."""
        return replace(self, saved=self.saved - seconds, investment=self.investment + seconds)


@dataclass(frozen=True)
class Site:
    """One of the user's lines at which an obstacle stands."""

    place: Place
    seconds: float
    count: int
    inside: Place | None = None
    """The line of an installed package that this one leads to, if the cause lies there."""
    callers: tuple[Place, ...] = ()
    """The innermost first."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Obstacle:
    """One cause that stands in the way of a larger gain."""

    kind: str
    """One of "boundary", "backward", "ops", "gradients", "recordings", "loop" and "cpython"."""
    reason: str
    extent: str
    """How many places, ops or recordings it concerns."""
    hint: str
    seconds: float
    """The time that goes into it. Removing the cause saves at most about that much."""
    sites: tuple[Site, ...]
    """The dearest first."""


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
    gain: Gain
    caller: Place | None
    """The user's line that first called it."""

    @property
    def own_place(self) -> Place | None:
        """Its definition if the user has written it, and otherwise the user's call."""
        return self.place if self.place is not None and not installed_package(self.place.file) else self.caller
