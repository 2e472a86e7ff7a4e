"""The groups, the totals and the phrases that the text, the JSON and the page share."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from legato._explain.records import Function, Gain, Place, Statement
from legato._records import Boundary, Loop, Miss, Segment, Stats
from legato._text import counted, duration, share, short_path

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

UNTIMED = "Times come from samples. Every call is timed only under `legato.profile()` and `legato run --report`."


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The largest group first."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def where(place: Place | Boundary | Miss | Loop) -> str:
    return f"{short_path(place.file)}:{place.line}"


def crossings(boundaries: Iterable[Boundary]) -> int:
    return sum(boundary.count for boundary in boundaries)


def boundary_groups(boundaries: Iterable[Boundary]) -> list[list[Boundary]]:
    """By reason. The dearest comes first."""
    groups = grouped(sorted(boundaries, key=lambda one: -one.seconds), lambda one: one.reason)
    return sorted(groups.values(), key=lambda group: -sum(one.seconds for one in group))


def group_size(group: Sequence[Boundary]) -> str:
    places = {(one.file, one.line) for one in group}
    return f"{counted(len(places), 'place')}, crossed {counted(crossings(group), 'time')}"


def miss_groups(misses: Iterable[Miss]) -> list[list[Miss]]:
    """By line."""
    return list(grouped(misses, lambda miss: (miss.file, miss.line)).values())


def recordings_by_function(function: Function) -> dict[str, int]:
    """By the Python function in which they begin."""
    counts: collections.Counter[str] = collections.Counter()
    for position in function.positions:
        # The entry's own code may be only a decorator's wrapper.
        is_entry = function.place is not None and position.place.function == function.place.function
        counts[function.name if is_entry else position.place.function] += position.recordings
    return dict(counts.most_common())


def replayed_ops(segment: Segment) -> dict[str, list[Statement]]:
    """The ops that are not native, by the reason."""
    return grouped((op for op in segment.ops if segment.hits and not op.native), lambda op: op.reason)


def op_names(ops: Iterable[Statement], most: int = 4) -> str:
    names = list(grouped(ops, lambda op: op.name.rpartition(".")[2]))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def call_of(op: Statement) -> str:
    """Without the class that the framework has defined it in."""
    return f"{op.name.rpartition('.')[2]}()"


def dearest_names(ops: Iterable[Statement], most: int = 3) -> str:
    by_name = grouped(ops, call_of)
    names = sorted(by_name, key=lambda name: -sum(op.seconds for op in by_name[name]))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def native_count(ops: Iterable[Statement]) -> int:
    return sum(op.native for op in ops)


def op_seconds(segment: Segment) -> float:
    return segment.region_seconds + sum(op.seconds for op in segment.ops)


def op_count(segment: Segment) -> str:
    seconds = op_seconds(segment)
    native = f", {duration(seconds)}, {share(segment.native_seconds, seconds)} native" if seconds else ""
    return counted(len(segment.ops), "op") + native


def gain_text(gain: Gain, costs: str = "recording and compiling") -> str:
    """The time saved or lost, to follow a colon."""
    amount = f"{'about' if gain.is_measured else 'an estimated'} {rounded(abs(gain.saved))}"
    paid = f"{rounded(gain.investment)} of {costs}"
    if gain.saved < 0:
        return f"lost {amount} against eager, " + (
            f"since its {paid} was not earned back" if gain.investment >= -gain.saved / 2 else f"with {paid}"
        )
    return f"saved {amount} against eager, after {paid}"


def rounded(seconds: float) -> str:
    """An estimate has two digits."""
    return re.sub(r"(\.\d*?)0+ ", r"\1 ", duration(float(f"{seconds:.2g}"))).replace(". ", " ")


def native_text(gain: Gain) -> str:
    part = share(gain.native_seconds, gain.op_seconds)
    return f"Native kernels had {part} of the {rounded(gain.op_seconds)} in replayed ops." if gain.op_seconds else ""


def replay_count(segment: Segment) -> str:
    return counted(segment.hits, "replay") if segment.hits else "not replayed yet"


def inherited(segment: Segment) -> str:
    made = sum(bool(tensor.made_by) for tensor in segment.inputs)
    return (
        f"{made} of {counted(len(segment.inputs), 'input')} ({share(made, len(segment.inputs))}) from earlier segments"
    )


def ending(segment: Segment) -> str:
    if segment.boundary is not None:
        return f"ends at a boundary, {where(segment.boundary.inside or segment.boundary)}"
    return "returns" if segment.returns else "goes on in another segment"


def times(stats: Stats) -> dict[str, float | None]:
    """Seconds by activity. None for what was not timed."""
    timed = {"guards": stats.guard_seconds, "kernels": stats.kernel_seconds, "boundaries": stats.boundary_seconds}
    always = {"recording": stats.record_seconds, "compiling": stats.compile_seconds}
    return {**always, **(timed if stats.timed_calls else dict.fromkeys(timed))}


def verdict(function: Function) -> str:
    """Why nothing was replayed, if that needs saying."""
    stats = function.stats
    if not stats.calls:
        return "It has not been called yet."
    if stats.replays or function.boundaries:
        return ""
    if stats.fallbacks == stats.calls and not function.segments:
        return "Every call ran eagerly: Legato was switched off, or a debugger or a coverage tool was watching."
    if stats.fallbacks and not any(segment.statements for segment in function.segments):
        return "No tensor work was recorded, so there is nothing to gain by replay."
    return ""
