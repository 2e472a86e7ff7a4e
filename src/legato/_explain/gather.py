"""From the core's plain data to a report's records."""

from __future__ import annotations

import collections
import functools
import itertools
import linecache
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from legato._core.reports import History
from legato._explain.records import Function, GuardTree, Place, Position, Statement, Tensor
from legato._explain.shapes import symbolic_shapes
from legato._records import Boundary, Findings, Lines, Loop, Miss, Segment, Stats

# For the boundaries to which the core gives no hint of its own. The first that matches the reason is taken.
_HINTS = (
    ("debugger", "remove the call of breakpoint() or set_trace(), or set PYTHONBREAKPOINT=0"),
    ("raised an exception", "test for the case before the op, rather than catching its exception"),
    ("is active", "leave that context before the compiled call"),
    ("neither a plain tensor|not plain data", "convert the argument to a tensor, a number or a list of those first"),
    ("cannot be rebuilt|__del__", "make the object outside the compiled function, and pass it in"),
    ("C code (calls|resumes)", "write that call as a Python loop, or move it out of the compiled function"),
    ("nested", "turn the recursion into a loop"),
    ("", "move this line out of the compiled function, or accept the boundary"),
)


def _place(file: str, line: int, function: str = "") -> Place:
    return Place(file, line, function, linecache.getline(file, line).strip())


def _plain(guard: str) -> str:
    """Which of the interpreter's frames holds a value is of no interest."""
    return re.sub(r"<frame \d+>\.", "", guard)


def _boundary(target: str, raw: dict[str, Any]) -> Boundary:
    hint = raw["hint"] or next(hint for pattern, hint in _HINTS if re.search(pattern, raw["reason"]))
    place = _place(raw["file"], raw["line"])
    stack = tuple(_place(*line) for line in raw["stack"])
    return Boundary(raw["reason"], place.file, place.line, hint, place.source, raw["count"], stack, target)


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
            yield Statement(text[start + 4 : done - 1], one["kind"], one["name"], not one["reason"], one["reason"], at)


def _segment(target: str, raw: dict[str, Any], boundaries: Sequence[Boundary], kept: Collection[int]) -> Segment:
    body = tuple(_body(raw))
    changes = dict.fromkeys(f"calls {one.text.rpartition(' = ')[2].strip()}" for one in body if one.kind == "state")
    inputs, outputs = _tensors(raw, kept)
    used = {one["type"].__module__.partition(".")[0] for one in raw["inputs"] + raw["outputs"] if one["type"]}
    start = _place(*raw["start"])
    boundary = next((one for one in boundaries if (one.reason, one.file, one.line) == raw["boundary"]), None)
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


def _function(name: str, history: History) -> Function:
    details = history.details()
    boundaries = tuple(_boundary(name, raw) for raw in details["boundaries"])
    kept = {raw["number"] for _, raws in details["positions"] for raw in raws}
    positions, segments = [], []
    for recordings, raws in details["positions"]:
        variants = [_segment(name, raw, boundaries, kept) for raw in raws]
        positions.append(Position(_place(*raws[0]["start"]), recordings, _guard_tree(variants)))
        segments += variants
    return Function(
        name,
        _place(*history.place) if history.place[0] else None,
        Stats(**history.counts()),
        tuple(positions),
        tuple(sorted(segments, key=lambda segment: segment.number)),
        boundaries,
        tuple(_miss(name, raw) for raw in details["misses"]),
        tuple(sorted((_loop(name, raw) for raw in details["loops"]), key=lambda loop: (loop.file, loop.line))),
    )


def findings(name: str, stats: Stats, histories: Sequence[History]) -> Findings:
    seen: collections.Counter[str] = collections.Counter()
    functions = []
    for history in histories:
        seen[history.name] += 1
        number = f" ({seen[history.name]})" if seen[history.name] > 1 else ""
        functions.append(_function(history.name + number, history))
    return Findings(
        name,
        stats,
        tuple(segment for function in functions for segment in function.segments),
        tuple(boundary for function in functions for boundary in function.boundaries),
        tuple(miss for function in functions for miss in function.misses),
        tuple(functions),
        tuple(loop for function in functions for loop in function.loops),
    )
