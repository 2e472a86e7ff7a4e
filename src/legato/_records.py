"""The main records of a report. `_explain/records.py` has the finer ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from legato._text import counted

if TYPE_CHECKING:
    from legato._explain.records import Function, Gain, Obstacle, Place, Statement, Tensor

PROCESS = "All compiled functions"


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
    timed_calls: int = 0
    """Calls under `legato.profile`. Only those add to the times below."""
    guard_seconds: float = 0.0
    kernel_seconds: float = 0.0
    """In replaying graphs, by Legato's kernels or by the framework's."""
    boundary_seconds: float = 0.0


class Lines(tuple[str, ...]):
    """Strings that print one below the other."""

    def __str__(self) -> str:
        return "\n".join(self)


@dataclass(frozen=True)
class Boundary:
    reason: str
    file: str
    line: int
    hint: str
    source: str = ""
    count: int = 0
    """How often it was crossed."""
    stack: tuple[Place, ...] = ()
    """The user's calls that first led to it, the outermost first. The last is its own line."""
    target: str = ""
    """The name of the compiled function."""
    seconds: float = 0.0
    """What all its crossings have cost: the instruction itself, and going from one segment to the next."""
    inside: Place | None = None
    """Where it really lies, if that is in an installed package. Its own line is then the user's that leads there."""

    def __str__(self) -> str:
        details = [self.source, self.hint and f"Hint: {self.hint}."]
        return "\n    ".join([f"{self.file}:{self.line}: {self.reason}", *filter(None, details)])


@dataclass(frozen=True)
class Miss:
    """A guard or a check that failed, and so led to another recording. The line is the one that needed it."""

    guard: str
    old: str
    new: str
    file: str
    line: int
    source: str = ""
    segment: int | None = None
    """The number of the segment that was recorded because of it."""
    target: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.guard} (was {self.old}, is {self.new})"


@dataclass(frozen=True)
class Loop:
    """A long loop that has been compiled, or for which that was tried."""

    file: str
    line: int
    source: str
    turns: int
    """Those that ran as compiled code, with the turns of the loops inside it."""
    side_exits: int
    """How often that code was left before the loop's end."""
    compilations: int
    reason: str
    """Why it was last refused or left to segments. Empty if it never was."""
    programs: Lines
    target: str = ""

    @property
    def summary(self) -> str:
        if not self.turns and self.reason:
            return f"not compiled: {self.reason}"
        counts = f"{counted(self.turns, 'compiled turn')}, {counted(self.side_exits, 'side exit')}"
        return f"{counts}; left to segments where {self.reason}" if self.reason else counts

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.summary}"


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
    number: int = 0
    """Among those of its function, in the order of recording."""
    target: str = ""
    place: Place | None = None
    """Where it begins."""
    contexts: tuple[str, ...] = ()
    """The grad mode and the autocast state in which it was recorded, and its own changes to such state."""
    body: tuple[Statement, ...] = ()
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    after: tuple[tuple[int, int], ...] = ()
    """The segments that have come right before it, each with how often."""
    boundary: Boundary | None = None
    """At which it ends."""
    returns: bool = False
    timed_replays: int = 0
    seconds: float = 0.0
    """Of those replays."""
    region_seconds: float = 0.0
    """In its regions, over all replays. It is worked out from a sample of them."""
    native_seconds: float = 0.0
    """The same if the back end is `native`."""
    framework: str = ""
    tracks_gradients: bool = False
    """Whether its native kernels keep tensors for a backward pass."""

    @property
    def ops(self) -> tuple[Statement, ...]:
        """The statements that do tensor work."""
        return tuple(statement for statement in self.body if statement.kind == "op")

    @property
    def input_share(self) -> float:
        """The share of its tensor inputs that earlier segments made."""
        return sum(bool(tensor.made_by) for tensor in self.inputs) / max(len(self.inputs), 1)

    def __str__(self) -> str:
        counts = f"{counted(self.statements, 'statement')}, {counted(len(self.guards), 'guard')}"
        return f"{self.start}: {counts}, {counted(len(self.programs), 'region')}, {counted(self.hits, 'replay')}"


@dataclass(frozen=True, repr=False)
class Findings:
    """The contents of a `Report`."""

    name: str
    stats: Stats
    segments: tuple[Segment, ...]
    boundaries: tuple[Boundary, ...]
    """The dearest first."""
    misses: tuple[Miss, ...]
    functions: tuple[Function, ...]
    """The same by compiled target."""
    loops: tuple[Loop, ...]
    gain: Gain
    obstacles: tuple[Obstacle, ...]
    """The dearest first."""
