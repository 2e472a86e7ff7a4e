"""From the core's plain data to a report's records."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import linecache
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from legato._core.reports import History
from legato._explain import hints, obstacles
from legato._explain.records import Function, Gain, GuardTree, Place, Position, Statement, Tensor
from legato._explain.shapes import symbolic_shapes
from legato._records import Boundary, Findings, Lines, Loop, Miss, Segment, Stats
from legato._text import installed_package

# In seconds: the least that it costs to go from one segment to the next.
_SHORTEST_SPLIT = 3e-7


def _place(file: str, line: int, function: str = "") -> Place:
    return Place(file, line, function, linecache.getline(file, line).strip())


def _plain(guard: str) -> str:
    """Which of the interpreter's frames holds a value is of no interest."""
    return re.sub(r"<frame \d+>\.", "", guard)


def _boundary(target: str, raw: dict[str, Any], caller: Place | None, split: float) -> Boundary:
    """One inside an installed package moves to the user's line that leads there."""
    place = _place(raw["file"], raw["line"])
    stack = tuple(_place(*line) for line in raw["stack"])
    own = tuple(line for line in stack if not installed_package(line.file)) or ((caller,) if caller else ())
    inside = None
    if own and installed_package(place.file):
        inside, place, stack = stack[-1] if stack else place, own[-1], own
    hint = hints.for_boundary(raw["reason"], raw["hint"], installed_package(inside.file) if inside else "")
    seconds = raw["count"] * (split + (0 if hints.is_backward(raw["reason"]) else raw["seconds_each"]))
    return Boundary(
        raw["reason"], place.file, place.line, hint, place.source, raw["count"], stack, target, seconds, inside
    )


def _miss(target: str, raw: dict[str, Any]) -> Miss:
    at = _place(*raw["place"])
    return Miss(
        _plain(raw["guard"]), raw["old"], raw["new"], at.file, at.line, at.source, raw["segment"] or None, target
    )


def _loop(target: str, raw: dict[str, Any]) -> Loop:
    at = _place(*raw["place"])
    counts = raw["turns"], raw["side_exits"], raw["compilations"]
    return Loop(at.file, at.line, at.source, *counts, raw["reason"], Lines(raw["programs"]), target)


def _tensors(raw: dict[str, Any], kept: Collection[int]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    makers = collections.defaultdict(list)
    for value, segment, result in raw["flows"]:
        makers[value].append((segment, f"v{result}"))
    both = raw["inputs"] + raw["outputs"]
    tensors = tuple(
        Tensor(
            f"v{one['value']}",
            one["dtype"],
            symbolic,
            tuple(dict.fromkeys(map(tuple, one["sizes"]))),
            _plain(one["source"]),
            # A segment that has been replaced is named only if no other is.
            tuple([maker for maker in makers[one["value"]] if maker[0] in kept] or makers[one["value"]]),
        )
        for one, symbolic in zip(
            both, symbolic_shapes(raw["inputs"], raw["outputs"], raw["dynamic_reads"]), strict=True
        )
    )
    return tensors[: len(raw["inputs"])], tensors[len(raw["inputs"]) :]


def _body(raw: dict[str, Any]) -> Iterator[Statement]:
    """The statements, indented as in the graph's text, and between them its other lines, such as `else:`."""
    place = functools.cache(_place)
    text = raw["graph"].partition("):\n")[2].rpartition("    return")[0]
    done = 0
    for one in [*raw["statements"], None]:
        found = len(text) if one is None else text.index(f" {one['text']}\n", done)
        start = text.rfind("\n", 0, found) + 1
        yield from (Statement(line[4:], "control", "", False, "", None) for line in text[done:start].splitlines())
        if one is not None:
            done = found + len(one["text"]) + 2
            at = one["place"] and place(*one["place"])
            line, reason = text[start + 4 : done - 1], one["reason"]
            yield Statement(line, one["kind"], one["name"], not reason, reason, at, one["seconds"])


def _segment(target: str, raw: dict[str, Any], boundary: Boundary | None, kept: Collection[int]) -> Segment:
    body = tuple(_body(raw))
    changes = dict.fromkeys(f"calls {one.text.rpartition(' = ')[2].strip()}" for one in body if one.kind == "state")
    inputs, outputs = _tensors(raw, kept)
    used = {one["type"].__module__.partition(".")[0] for one in raw["inputs"] + raw["outputs"] if one["type"]}
    start = _place(*raw["start"])
    return Segment(
        start=str(start),
        graph=raw["graph"],
        guards=Lines(map(_plain, raw["guards"])),
        programs=Lines(raw["programs"]),
        statements=len(raw["statements"]),
        hits=raw["hits"],
        number=raw["number"],
        target=target,
        place=start,
        contexts=(*(one for name, some in (raw["contexts"] or {}).items() if name in used for one in some), *changes),
        body=body,
        inputs=inputs,
        outputs=outputs,
        after=tuple(raw["ways"]),
        boundary=boundary,
        returns=raw["returns"],
        timed_replays=raw["timed_replays"],
        seconds=raw["seconds"],
        region_seconds=raw["region_seconds"],
        native_seconds=raw["region_seconds"] if raw["is_native"] else 0.0,
        framework=next((name for name in ("torch", "paddle", "numpy") if name in used), ""),
        tracks_gradients=any("\nautograd nodes: " in program for program in raw["programs"]),
    )


def _guard_tree(variants: Sequence[Segment], start: int = 0) -> GuardTree:
    """Of variants that agree in their first `start` guards."""
    rests = zip(*(variant.guards[start:] for variant in variants), strict=False)
    shared = Lines(row[0] for row in itertools.takewhile(lambda row: len(set(row)) == 1, rests))
    end = start + len(shared)
    branches = collections.defaultdict(list)
    for variant in variants:
        if len(variant.guards) > end:
            branches[variant.guards[end]].append(variant)
    complete = tuple(variant.number for variant in variants if len(variant.guards) == end)
    return GuardTree(shared, complete, tuple(_guard_tree(branch, end) for branch in branches.values()))


def _gain(details: dict[str, Any], stats: Stats, segments: Sequence[Segment]) -> Gain:
    raw = details["gain"]
    in_loops = raw["loop_turn"] * sum(loop["turns"] for loop in details["loops"])
    in_backward = raw["in_backward"] if any(one.tracks_gradients for one in segments) else 0.0
    return Gain(
        saved=raw["saved"] + in_backward - stats.compile_seconds,
        in_backward=in_backward,
        seconds=raw["compiled"],
        investment=raw["recording"] + stats.compile_seconds,
        is_measured=raw["is_measured"],
        op_seconds=in_loops + sum(one.region_seconds + sum(op.seconds for op in one.ops) for one in segments),
        native_seconds=in_loops + sum(one.native_seconds for one in segments),
        in_cpython=raw["handed_over"] + stats.fallbacks * raw["usual_call"],
        has_met_backward=raw["has_met_backward"],
    )


def _function(name: str, history: History, details: dict[str, Any]) -> Function:
    stats = Stats(**history.counts())
    caller = _place(*details["caller"]) if details["caller"][0] else None
    split = max(details["gain"]["split"], _SHORTEST_SPLIT)
    boundaries = {
        (raw["reason"], raw["file"], raw["line"]): _boundary(name, raw, caller, split) for raw in details["boundaries"]
    }
    kept = {raw["number"] for _, raws in details["positions"] for raw in raws}
    positions, segments = [], []
    for recordings, raws in details["positions"]:
        variants = [_segment(name, raw, boundaries.get(raw["boundary"]), kept) for raw in raws]
        positions.append(Position(_place(*raws[0]["start"]), recordings, _guard_tree(variants)))
        segments += variants
    return Function(
        name,
        _place(*history.place) if history.place[0] else None,
        stats,
        tuple(positions),
        tuple(sorted(segments, key=lambda segment: segment.number)),
        _dearest_first(boundaries.values()),
        tuple(_miss(name, raw) for raw in details["misses"]),
        tuple(sorted((_loop(name, raw) for raw in details["loops"]), key=lambda loop: (loop.file, loop.line))),
        _gain(details, stats, segments),
        caller,
    )


def _dearest_first(boundaries: Iterable[Boundary]) -> tuple[Boundary, ...]:
    """Those that have cost under a millisecond stay in the order in which they were met, whatever the clock says."""
    return tuple(sorted(boundaries, key=lambda boundary: -max(boundary.seconds, 1e-3)))


def _counted_once(function: Function) -> Function:
    """For a target that shares its recordings, and with them their times, with an earlier one."""
    compiling = function.stats.compile_seconds
    return dataclasses.replace(function, segments=(), misses=(), loops=(), gain=Gain().less(compiling))


def total(gains: Sequence[Gain]) -> Gain:
    sums = {
        field.name: sum(getattr(gain, field.name) for gain in gains)
        for field in dataclasses.fields(Gain)
        if field.type == "float"
    }
    # A model and its loss have timed the same backward passes. The one that has taken longest speaks for all.
    timers = [gain for gain in gains if gain.in_backward]
    once = max(timers, key=lambda gain: gain.seconds).in_backward if timers else 0.0
    sums["saved"] += once - sums["in_backward"]
    sums["in_backward"] = once
    measured = sum(gain.seconds for gain in gains if gain.is_measured)
    has_met_backward = any(gain.has_met_backward for gain in gains)
    return Gain(**sums, is_measured=2 * measured > sums["seconds"], has_met_backward=has_met_backward)


def findings(name: str, stats: Stats, histories: Sequence[History]) -> Findings:
    seen: collections.Counter[str] = collections.Counter()
    programs = set()
    functions, distinct = [], []
    for history in histories:
        seen[history.name] += 1
        number = f" ({seen[history.name]})" if seen[history.name] > 1 else ""
        details = history.details()
        functions.append(_function(history.name + number, history, details))
        distinct.append(_counted_once(functions[-1]) if details["program"] in programs else functions[-1])
        programs.add(details["program"])
    return Findings(
        name,
        stats,
        tuple(segment for function in functions for segment in function.segments),
        _dearest_first(boundary for function in functions for boundary in function.boundaries),
        tuple(miss for function in functions for miss in function.misses),
        tuple(functions),
        tuple(loop for function in functions for loop in function.loops),
        total([function.gain for function in distinct]),
        obstacles.ranked(distinct),
    )
