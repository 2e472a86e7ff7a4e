"""A function's segments as an SVG: the order in which they ran on the left, the tensors that pass on the right."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from legato._explain import digest
from legato._explain.markup import Markup, tag
from legato._explain.records import Function, GuardTree, Tensor
from legato._records import Segment
from legato._text import counted, shortened

MOST_SEGMENTS = 40
_WIDTH, _HEIGHT, _GAP = 470, 70, 46
_LANE = 14
_LABEL_WIDTH = 330
_MOST_LABELS = 4

Edge = tuple[int, int]  # from one row to another


def _lanes(edges: Iterable[Edge]) -> dict[Edge, int]:
    """Edges that overlap get different lanes, the shorter one the nearer."""
    taken: list[set[int]] = []
    lanes = {}
    for edge in sorted(edges, key=lambda edge: abs(edge[0] - edge[1])):
        rows = set(range(min(edge), max(edge) + 1))
        lane = next((lane for lane, used in enumerate(taken) if not used & rows), len(taken))
        if lane == len(taken):
            taken.append(set())
        taken[lane] |= rows
        lanes[edge] = lane
    return lanes


def _top(row: int) -> int:
    return row * (_HEIGHT + _GAP) + 2


def _arrow(kind: str, path: str, tip: tuple[int, int], turn: int, title: str) -> Markup:
    head = tag("path.head", d="M0 0l-7 -4v8z", transform=f"translate({tip[0]} {tip[1]}) rotate({turn})")
    return tag(f"g.{kind}", tag("title", title), tag("path", d=path), head)


def _detour(kind: str, edge: Edge, lane: int, side: int, title: str) -> Markup:
    """Out of the boxes' right side (1) or their left (-1), and back in."""
    x, reach = _WIDTH if side > 0 else 0, side * (22 + lane * _LANE)
    start, end = _top(edge[0]) + _HEIGHT - 16, _top(edge[1]) + 16
    down = 6 if end > start else -6
    path = (
        f"M{x} {start}h{reach - 6 * side}q{6 * side} 0 {6 * side} {down}V{end - down}q0 {down} {-6 * side} {down}H{x}"
    )
    return _arrow(kind, path, (x, end), 180 if side > 0 else 0, title)


def _box(segment: Segment, row: int, link: str) -> Markup:
    top, ops = _top(row), segment.ops
    start = f"from {digest.where(segment.place)} in {segment.place.function}" if segment.place else ""
    bar = {"x": 12, "y": top + _HEIGHT - 15, "height": 5}
    native = (_WIDTH - 24) * segment.native_seconds / (digest.op_seconds(segment) or 1)
    return tag(
        "a",
        tag("title", start),
        tag("rect.box", x=0, y=top, width=_WIDTH, height=_HEIGHT, rx=8),
        tag("text.name", f"Segment {segment.number}", x=12, y=top + 23),
        tag("text.end", f"{digest.op_count(segment)} · {digest.replay_count(segment)}", x=_WIDTH - 12, y=top + 23),
        tag("text.code", shortened(start, 61), x=12, y=top + 43),
        tag("rect.replay", width=_WIDTH - 24 if ops and segment.hits else 0, **bar),
        tag("rect.native", width=round(native, 1), **bar),
        tag("text.stop" if segment.boundary else "text", _ending(segment), x=36, y=top + _HEIGHT + 19),
        href=f"#{link}-{segment.number}",
    )


def _ending(segment: Segment) -> str:
    if segment.boundary is None:
        return digest.ending(segment)
    return shortened(f"line {segment.boundary.line}: {segment.boundary.reason}", 66)


def _flow_text(tensor: Tensor) -> str:
    makers = " or ".join(map(str, dict.fromkeys(number for number, _ in tensor.made_by)))
    return f"{shortened(tensor.source, 16)}: {tensor} from {makers}"


def _labels(segment: Segment, row: int, x: int) -> Iterator[Markup]:
    lines = [_flow_text(tensor) for tensor in segment.inputs if tensor.made_by]
    if len(lines) > _MOST_LABELS:
        lines[_MOST_LABELS - 1 :] = [f"and {len(lines) - _MOST_LABELS + 1} more"]
    if segment.after and segment.inputs:
        yield tag("text.share", digest.inherited(segment), x=x, y=_top(row) + 20)
    for at, line in enumerate(lines):
        yield tag("text.code", tag("title", line), shortened(line, 45), x=x, y=_top(row) + 38 + 16 * at)


def in_order_of_running(function: Function) -> list[Segment]:
    """The variants at one position stay together."""

    def numbers(tree: GuardTree) -> list[int]:
        return sorted([*tree.segments, *(number for branch in tree.branches for number in numbers(branch))])

    variants = [numbers(position.guard_tree) for position in function.positions]
    position_of = {number: at for at, group in enumerate(variants) for number in group}
    segments = {segment.number: segment for segment in function.segments}
    order: list[int] = []
    for at, group in enumerate(variants):
        # A branch that was taken late goes before the position at which it joins the others again.
        later = {position_of[one.number] for one in function.segments if any(n in group for n, _ in one.after)}
        order.insert(next((row for row, other in enumerate(order) if other in later), len(order)), at)
    return [segments[number] for at in order for number in variants[at]]


def draw(function: Function, link: str) -> Markup:
    """Of the segments that were replayed most. Each box links to `#<link>-<number>`."""
    busiest = {one.number for one in sorted(function.segments, key=lambda one: -one.hits)[:MOST_SEGMENTS]}
    segments = [segment for segment in in_order_of_running(function) if segment.number in busiest]
    rows = {segment.number: row for row, segment in enumerate(segments)}
    ways = {
        (rows[before], rows[one.number]): count for one in segments for before, count in one.after if before in rows
    }
    flows: dict[Edge, list[str]] = {}
    for segment in segments:
        for tensor in segment.inputs:
            for maker in rows.keys() & {number for number, _ in tensor.made_by}:
                flows.setdefault((rows[maker], rows[segment.number]), []).append(f"{tensor.source}: {tensor}")

    left, right = _lanes(edge for edge in ways if edge[1] != edge[0] + 1), _lanes(flows)
    margin, labels = (36 + max(lanes.values(), default=-2) * _LANE for lanes in (left, right))
    parts = [_box(segment, row, link) for row, segment in enumerate(segments)]
    for edge, count in ways.items():
        end, title = _top(edge[1]), counted(count, "time")
        straight = _arrow("way", f"M22 {end - _GAP}V{end}", (22, end), 90, title)
        parts.append(_detour("way", edge, left[edge], -1, title) if edge in left else straight)
    parts += [_detour("flow", edge, right[edge], 1, "\n".join(names)) for edge, names in flows.items()]
    parts += [label for row, one in enumerate(segments) for label in _labels(one, row, _WIDTH + labels + 4)]
    width, height = margin + _WIDTH + labels + _LABEL_WIDTH, _top(len(segments)) - 14
    return tag("svg.picture", parts, viewBox=f"{-margin} 0 {width} {height}", width=width, role="img")
