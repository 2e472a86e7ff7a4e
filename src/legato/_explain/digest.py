"""The groups, the totals and the phrases that the text, the JSON and the page share."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from legato._explain.records import Function, Place, Statement
from legato._records import Boundary, Loop, Miss, Segment, Stats
from legato._text import counted, share, short_path

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

UNTIMED = "Guards and kernels are timed only under `legato.profile()` and `legato run --report`."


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
    """By reason. What is crossed most comes first."""
    groups = grouped(sorted(boundaries, key=lambda one: -one.count), lambda one: one.reason)
    return sorted(groups.values(), key=lambda group: -crossings(group))


def group_size(group: Sequence[Boundary]) -> str:
    return f"{counted(len(group), 'place')}, crossed {counted(crossings(group), 'time')}"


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
    names = list(grouped(ops, lambda op: op.name))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def native_count(ops: Iterable[Statement]) -> int:
    return sum(op.native for op in ops)


def op_count(segment: Segment) -> str:
    ops = segment.ops
    native = f", {share(native_count(ops), len(ops))} native" if ops and segment.hits else ""
    return counted(len(ops), "op") + native


def replay_count(segment: Segment) -> str:
    return counted(segment.hits, "replay") if segment.hits else "not replayed yet"


def inherited(segment: Segment) -> str:
    made = sum(bool(tensor.made_by) for tensor in segment.inputs)
    return (
        f"{made} of {counted(len(segment.inputs), 'input')} ({share(made, len(segment.inputs))}) from earlier segments"
    )


def ending(segment: Segment) -> str:
    if segment.boundary is not None:
        return f"ends at {where(segment.boundary)}: {segment.boundary.reason}"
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
