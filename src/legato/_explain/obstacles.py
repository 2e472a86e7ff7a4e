"""What stands in the way of a larger gain: each cause once, with its time, the user's lines and a hint."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from legato._explain import digest, hints
from legato._explain.records import Function, Obstacle, Place, Site, Statement
from legato._records import Miss, Segment
from legato._text import counted, installed_package

# The share of its kernels' time that a forward pass spends on what only a backward pass needs. It is a guess.
_SHARE_FOR_BACKWARD = 1 / 3


def _site(
    function: Function, place: Place | None, seconds: float, count: int, notes: Iterable[str] = ()
) -> Iterator[Site]:
    """At the line itself if the user has written it, and otherwise at the user's line that leads there."""
    own = function.own_place
    if place is not None and (own is None or not installed_package(place.file)):
        yield Site(place, seconds, count, notes=tuple(notes))
    elif own is not None:
        yield Site(own, seconds, count, inside=place, notes=tuple(notes))


def _merged(sites: Iterable[Site]) -> tuple[Site, ...]:
    """One for each line, the dearest first."""
    dearest_first = sorted(sites, key=lambda site: -site.seconds)
    merged = (
        Site(
            same[0].place,
            sum(site.seconds for site in same),
            sum(site.count for site in same),
            same[0].inside,
            same[0].callers,
            tuple(dict.fromkeys(note for site in same for note in site.notes)),
        )
        for same in digest.grouped(dearest_first, lambda site: (site.place.file, site.place.line)).values()
    )
    return tuple(sorted(merged, key=lambda site: -site.seconds))


def _obstacle(kind: str, reason: str, extent: str, hint: str, sites: Iterable[Site]) -> Iterator[Obstacle]:
    if merged := _merged(sites):
        yield Obstacle(kind, reason, extent, hint, sum(site.seconds for site in merged), merged)


def _boundaries(functions: Sequence[Function]) -> Iterator[Obstacle]:
    for group in digest.boundary_groups(one for function in functions for one in function.boundaries):
        sites = (
            Site(
                one.stack[-1] if one.stack else Place(one.file, one.line, "", one.source),
                one.seconds,
                one.count,
                one.inside,
                one.stack[-2::-1],
            )
            for one in group
        )
        kind = "backward" if hints.is_backward(group[0].reason) else "boundary"
        yield from _obstacle(kind, group[0].reason, digest.group_size(group), group[0].hint, sites)


def _tracks_in_vain(function: Function) -> list[Segment]:
    """The segments whose kernels keep tensors for a backward pass, if none has ever come."""
    if function.gain.has_met_backward or any(hints.is_backward(one.reason) for one in function.boundaries):
        return []
    segments = [one for one in function.segments if one.tracks_gradients]
    return segments if sum(one.hits for one in segments) > 1 else []


def _gradients(functions: Sequence[Function]) -> Iterator[Obstacle]:
    def sites(function: Function) -> Iterator[Site]:
        segments = _tracks_in_vain(function)
        left = sum(op.seconds for one in segments for op in one.ops if hints.is_about_gradients(op.reason))
        seconds = left + _SHARE_FOR_BACKWARD * sum(one.region_seconds for one in segments)
        return _site(function, function.caller or function.place, seconds, function.stats.calls)

    idle = [function for function in functions if _tracks_in_vain(function)]
    for framework, same in digest.grouped(idle, lambda function: _tracks_in_vain(function)[0].framework).items():
        yield from _obstacle(
            "gradients",
            "gradients are tracked, but no backward pass has used them",
            counted(sum(function.stats.calls for function in same), "call"),
            f"make the call under `with {framework}.no_grad():`",
            (site for function in same for site in sites(function)),
        )


def _ops(functions: Sequence[Function]) -> Iterator[Obstacle]:
    left: list[tuple[Function, Segment, Statement]] = []
    for function in functions:
        is_named = bool(_tracks_in_vain(function))
        left += (
            (function, segment, op)
            for segment in function.segments
            for op in segment.ops
            if op.seconds and not op.native and not (is_named and hints.is_about_gradients(op.reason))
        )
    left.sort(key=lambda one: -one[2].seconds)
    for advice, group in digest.grouped(left, lambda one: hints.for_op(one[2].reason)).items():
        if advice is None:
            continue
        ops = [op for _, _, op in group]
        sites = (
            site
            for function, segment, op in group
            for site in _site(function, op.place, op.seconds, segment.hits, [f"{op.name}()"] * _are_several(ops))
        )
        reason = advice.reason.replace("{ops}", digest.dearest_names(ops))
        hint = advice.hint.replace("{framework}", group[0][1].framework)
        yield from _obstacle("ops", reason, counted(len(ops), "op"), hint, sites)


def _are_several(ops: Sequence[Statement]) -> bool:
    return any(op.name != ops[0].name for op in ops)


def _place_of(miss: Miss) -> Place:
    return Place(miss.file, miss.line, "", miss.source)


def _recordings(functions: Sequence[Function]) -> Iterator[Obstacle]:
    misses = [(function, miss) for function in functions for miss in function.misses if not hints.is_verdict(miss)]
    for advice, group in digest.grouped(misses, lambda one: hints.for_miss(one[1])).items():
        sites = (
            site
            for function, miss in group
            for site in _site(
                function,
                _place_of(miss),
                function.gain.investment / max(function.stats.recordings, len(function.misses)),
                1,
                [f"{miss.guard} failed: was {miss.old}, is {miss.new}"],
            )
        )
        yield from _obstacle("recordings", advice.reason, counted(len(group), "recording"), advice.hint, sites)


def _verdicts(functions: Sequence[Function]) -> Iterator[Obstacle]:
    def sites(function: Function) -> Iterator[Site]:
        verdicts = list(filter(hints.is_verdict, function.misses))
        for miss in verdicts:
            why = re.sub("^not so: ", "", miss.new)
            yield from _site(function, _place_of(miss), function.gain.in_cpython / len(verdicts), 1, [why])

    found = [site for function in functions for site in sites(function)]
    yield from _obstacle(
        "cpython", "replay did not pay, so CPython runs it", counted(len(found), "verdict"), hints.FOR_VERDICT, found
    )


def _loops(functions: Sequence[Function]) -> Iterator[Obstacle]:
    """A loop's own time is not known, so it counts as all that its function spends outside ops."""
    refused = [
        (function, loop)
        for function in functions
        for loop in function.loops
        if loop.reason and not loop.turns and "large enough for regions" not in loop.reason
    ]
    for reason, group in digest.grouped(refused, lambda one: one[1].reason).items():
        sites = (
            site
            for function, loop in group
            for site in _site(function, Place(loop.file, loop.line, "", loop.source), _outside_ops(function), 1)
        )
        extent = counted(len(group), "loop")
        yield from _obstacle("loop", f"a loop is not compiled: {reason}", extent, hints.FOR_LOOP, sites)


def _outside_ops(function: Function) -> float:
    gain = function.gain
    known = gain.investment + gain.op_seconds + sum(one.seconds for one in function.boundaries)
    return max(gain.seconds - known, 0) / len(function.loops)


def ranked(functions: Sequence[Function]) -> tuple[Obstacle, ...]:
    """The dearest first."""
    kinds = (_boundaries, _gradients, _ops, _recordings, _verdicts, _loops)
    return tuple(sorted((one for kind in kinds for one in kind(functions)), key=lambda one: -one.seconds))
