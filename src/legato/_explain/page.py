"""A report as one HTML page."""

from __future__ import annotations

import html
import itertools
import linecache
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from typing import Any

from legato._explain import digest, picture
from legato._explain.digest import where
from legato._explain.markup import Content, Markup, tag
from legato._explain.records import Function, GuardTree, Place, Site, Statement, Tensor
from legato._records import Findings, Miss, Segment
from legato._text import counted, duration, share, shortened

# Further rows of a list are folded away.
_MOST_ROWS = 10
_MOST_CARDS = 6


def _code(text: str) -> Markup:
    return tag("code", text)


def _with_code(text: str) -> Content:
    """What stands between backticks is code."""
    return [_code(part) if at % 2 else part for at, part in enumerate(text.split("`"))]


def _faint(place: Place | None) -> Content:
    return None if place is None else tag("code.faint", where(place))


def _fold(summary: Content, *content: Content, is_open: bool = False) -> Markup:
    return tag("details", tag("summary", summary), content, open="" if is_open else None)


def _table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Content:
    """A heading that starts with `#` is that of a column of numbers."""
    kinds = [".number" if heading.startswith("#") else "" for heading in headings]
    head = tag("tr", (tag("th" + kind, text.lstrip("#")) for kind, text in zip(kinds, headings, strict=True)))
    lines = [tag("tr", (tag("td" + kind, cell) for kind, cell in zip(kinds, row, strict=True))) for row in rows]
    cut = _MOST_ROWS if len(lines) > _MOST_ROWS + 3 else len(lines)
    rest = (
        _fold(f"{len(lines) - cut:,} more", tag("div.scroll", tag("table", head, lines[cut:]))) if lines[cut:] else None
    )
    return [tag("div.scroll", tag("table", head, lines[:cut])), rest] if lines else None


def _bar(parts: Iterable[tuple[str, float, str]]) -> Markup:
    """From each part's class, size and title."""
    return tag(
        "div.bar", (tag(f"i.{kind}", style=f"flex:{size:.6g}", title=title) for kind, size, title in parts if size)
    )


def _native_bar(ops: Sequence[Statement]) -> Markup:
    native = digest.native_count(ops)
    return _bar(
        [("native", native, f"{native} native"), ("replay", len(ops) - native, f"{len(ops) - native} not native")]
    )


def _tiles(report: Findings) -> Markup:
    stats, gain = report.stats, report.gain
    outcome = f"{'lost' if gain.saved < 0 else 'saved'}, {'as measured' if gain.is_measured else 'by estimate'}"
    tiles: list[tuple[Any, ...]] = [
        (digest.rounded(abs(gain.saved)), outcome, gain.saved < 0),
        (share(gain.native_seconds, gain.op_seconds), "of the ops' time native", False),
        (f"{stats.replays:,} of {stats.calls:,}", "calls replayed", False),
        (*counted(len(report.segments), "segment").split(" ", 1), False),
        (*counted(len(report.boundaries), "boundary", "boundaries").split(" ", 1), bool(report.boundaries)),
        (*counted(len(report.misses), "repeated recording").split(" ", 1), bool(report.misses)),
    ]
    return tag(
        "div.tiles", (tag("div.warn" if warns else "div", tag("b", value), name) for value, name, warns in tiles)
    )


def _overview(report: Findings) -> Iterator[Content]:
    def row(number: int, function: Function) -> list[Content]:
        stats, times = function.stats, digest.times(function.stats)
        name = tag("a", _code(shortened(function.name, 60)), href=f"#f{number}")
        total = sum(filter(None, times.values()))
        bar = _bar((kind, 1000 * time / total, f"{kind}: {duration(time)}") for kind, time in times.items() if time)
        counts = (f"{count:,}" for count in (stats.calls, stats.replays, stats.fallbacks, stats.recordings))
        cells = (
            tag(f"span.key.{kind}", duration(time)) if time else "" if time is None else "0"
            for kind, time in times.items()
        )
        return [[name, bar], *counts, *cells]

    yield tag("h2", "Calls and time")
    headings = ["Function", "#Calls", "#Replayed", "#Eager", "#Recordings"]
    headings += [f"#{name.title()}" for name in digest.times(report.stats)]
    yield _table(headings, itertools.starmap(row, enumerate(report.functions, 1)))
    if report.stats.timed_calls < report.stats.calls:
        timed = f" That was so for {counted(report.stats.timed_calls, 'call')}." if report.stats.timed_calls else ""
        yield tag("p.note", _with_code(digest.UNTIMED + timed))


def _excerpt(at: Place | Miss) -> Content:
    """The line among its neighbours, unless the file has changed since the report was made."""
    if not at.source:
        return None
    is_current = linecache.getline(at.file, at.line).strip() == at.source
    around = range(max(at.line - 2, 1), at.line + 2)
    lines = {n: text for n in around if (text := linecache.getline(at.file, n))} if is_current else {at.line: at.source}
    texts = textwrap.dedent("\n".join(text.rstrip().expandtabs() for text in lines.values())).split("\n")
    rows = zip(lines, texts, strict=True)
    return tag("pre.source", (tag("mark" if n == at.line else "div", tag("i", str(n)), text) for n, text in rows))


def _site(site: Site) -> Markup:
    function = [" in ", _code(site.place.function)] if site.place.function else None
    lines = [("inside ", site.inside)] if site.inside else []
    lines += (("called from ", at) for at in site.callers)
    items = [tag("li", words, _code(where(at)), ": ", tag("code.faint", at.source)) for words, at in lines]
    items += (tag("li", _code(note)) for note in site.notes[:3])
    heading = tag("p", _code(where(site.place)), function, tag("span.aside", duration(site.seconds)))
    return tag("div.site", heading, _excerpt(site.place), tag("ul.callers", items))


def _obstacles(report: Findings) -> Iterator[Content]:
    yield tag("h2", "In the way of more", id="obstacles")
    about = "Each cause stands once, with the time that goes into it. Removing it saves at most about that much."
    yield tag("p.note", about if report.obstacles else "Nothing that Legato knows of.")
    cards = []
    for obstacle in report.obstacles:
        sites = list(map(_site, obstacle.sites))
        card = tag(
            "section.card.obstacle",
            tag(
                "h3", obstacle.reason, tag("span.aside", tag("b", duration(obstacle.seconds)), f" · {obstacle.extent}")
            ),
            tag("p.hint", tag("b", "Hint: "), _with_code(f"{obstacle.hint}.")),
            sites[:2],
            _fold(counted(len(sites) - 2, "more place"), sites[2:]) if sites[2:] else None,
        )
        cards.append(card)
    yield cards[:_MOST_CARDS]
    yield _fold(f"{len(cards) - _MOST_CARDS:,} more", cards[_MOST_CARDS:]) if cards[_MOST_CARDS:] else None


def _misses(report: Findings) -> Iterator[Content]:
    links = {
        (one.target, one.number): f"#f{n}-{one.number}" for n, f in enumerate(report.functions, 1) for one in f.segments
    }

    def row(miss: Miss) -> list[Content]:
        link = links.get((miss.target, miss.segment or 0))
        led_to = (
            tag("a", f"segment {miss.segment}", href=link) if link else "since replaced" if miss.segment else "not kept"
        )
        return [_code(miss.guard), tag("code.old", miss.old), tag("code.new", miss.new), led_to]

    yield tag("h2", "Repeated recordings", id="misses")
    about = "A guard failed, so the call was recorded again. The line is the one that needed the guard."
    yield tag("p.note", about if report.misses else "None: no guard has failed.")
    for group in digest.miss_groups(report.misses):
        heading = tag("h3", _code(where(group[0])), tag("span.aside", counted(len(group), "recording")))
        yield tag(
            "section.card.miss", heading, _excerpt(group[0]), _table(["Guard", "Was", "Is", "Led to"], map(row, group))
        )


def _loops(report: Findings) -> Iterator[Content]:
    if report.loops:
        yield tag("h2", "Loops", id="loops")
        rows = ([_code(where(loop)), _code(shortened(loop.source, 110)), loop.summary] for loop in report.loops)
        yield tag("section.card", _table(["Place", "Line", "Compiled code"], rows))


def _by_line(segment: Segment) -> Content:
    lines = digest.grouped((op for op in segment.ops if op.place), lambda op: op.place)
    rows = (
        [
            [_faint(place), tag("div", _code(shortened(place.source, 110)))],
            f"{len(ops):,}",
            _native_bar(ops),
        ]
        for place, ops in lines.items()
        if place
    )
    return _table(["Line", "#Ops", "Native ops"], rows)


def _not_native(segment: Segment) -> Content:
    rows = (
        [
            reason,
            duration(sum(op.seconds for op in ops)),
            f"{len(ops):,}",
            _code(digest.op_names(ops)),
            _faint(ops[0].place),
        ]
        for reason, ops in digest.replayed_ops(segment).items()
    )
    return _table(["Not native, since", "#Time", "#Ops", "Which", "First at"], rows)


def _tensors(segment: Segment) -> Content:
    def row(tensor: Tensor, role: Content) -> list[Content]:
        return [_code(tensor.name), role, _code(str(tensor)), _code("  ".join(str(list(one)) for one in tensor.shapes))]

    def origin(tensor: Tensor) -> Content:
        makers = "".join(f" ← {name} of segment {number}" for number, name in tensor.made_by)
        return [_code(tensor.source.replace("._modules", "").replace("._sub_layers", "")), makers]

    # A model's weights, which neither change their shape nor come from a segment, go last.
    inputs = sorted(segment.inputs, key=lambda one: (not one.made_by and len(one.shapes) == 1, len(one.source) > 20))
    return [
        _table(["Input", "Read from", "Symbolic", "Real"], (row(one, origin(one)) for one in inputs)),
        _table(["Output", "", "Symbolic", "Real"], (row(one, "") for one in segment.outputs)),
    ]


def _listing(segment: Segment) -> Iterator[Content]:
    place = None
    for statement in segment.body:
        if statement.place not in (None, place) and (place := statement.place):
            yield tag("div.place", f"{where(place)}  {place.source}")
        is_left = statement.kind == "op" and not statement.native and segment.hits > 0
        kind = (
            "replay"
            if is_left
            else "native"
            if statement.native
            else "control"
            if statement.kind == "control"
            else "plain"
        )
        yield tag(f"div.{kind}", statement.text, tag("i", f"  {statement.reason}") if is_left else None)


def _segment(segment: Segment, link: str, is_open: bool) -> Markup:
    whole = digest.op_seconds(segment)
    times = {"native": segment.native_seconds, "replay": whole - segment.native_seconds}
    strip = _bar((kind, 1000 * time / whole, f"{kind}: {duration(time)}") for kind, time in times.items() if time > 0)
    facts = [counted(segment.statements, "statement"), counted(len(segment.guards), "guard"), *segment.contexts]
    if segment.timed_replays:
        facts.append(f"{duration(segment.seconds / segment.timed_replays)} a replay")
    start = ["Begins at ", _code(where(segment.place)), " and "] if segment.place else None
    is_small = segment.statements <= 30
    regions = (tag("pre.listing", program) for program in segment.programs)
    summary = tag(
        "summary",
        tag("b", f"Segment {segment.number}"),
        strip,
        tag("span.aside", f"{digest.op_count(segment)} · {digest.replay_count(segment)}"),
    )
    body = tag(
        "div",
        tag("p.facts", (tag("span", shortened(fact, 80)) for fact in facts)),
        tag("p", start, f"{digest.ending(segment)}."),
        _not_native(segment),
        _fold("Ops by line", _by_line(segment), is_open=not is_small) if segment.ops else None,
        _fold("Graph", tag("pre.listing", _listing(segment)), is_open=is_small) if segment.body else None,
        _fold(f"Tensors: {len(segment.inputs):,} in, {len(segment.outputs):,} out", _tensors(segment), is_open=is_small)
        if segment.inputs or segment.outputs
        else None,
        _fold(f"Regions, as the back end got them: {len(segment.programs)}", regions) if segment.programs else None,
        id=f"{link}-{segment.number}",
    )
    return tag("details.card.segment", summary, body, open="" if is_open else None)


def _guard_tree(tree: GuardTree, link: str) -> Content:
    first, rest = tree.guards[:3], tree.guards[3:]
    return [
        tag("pre", "\n".join(first)) if first else None,
        _fold(counted(len(rest), "more guard"), tag("pre.listing", "\n".join(rest))) if rest else None,
        (tag("a.leaf", f"→ segment {number}", href=f"#{link}-{number}") for number in tree.segments),
        tag("ul", (tag("li", _guard_tree(branch, link)) for branch in tree.branches)) if tree.branches else None,
    ]


def _function(number: int, function: Function) -> Iterator[Content]:
    link = f"f{number}"
    yield tag("h2", _code(function.name), tag("span.aside", _faint(function.place)), id=link)
    yield tag("p.note", digest.verdict(function)) if digest.verdict(function) else None
    if not function.segments:
        return
    keys = {"native": "ops in Legato's kernels", "replay": "other ops", "way": "order of running", "flow": "tensors"}
    legend = [tag(f"span.key.{kind}", text) for kind, text in keys.items()]
    if len(function.segments) > picture.MOST_SEGMENTS:
        legend.append(tag("span", f"the {picture.MOST_SEGMENTS} segments that were replayed most"))
    yield tag("figure", tag("div.scroll", picture.draw(function, link)), tag("figcaption", legend))
    busiest = max(function.segments, key=lambda segment: (digest.op_seconds(segment), len(segment.ops)))
    yield (_segment(segment, link, segment is busiest) for segment in picture.in_order_of_running(function))
    yield tag("h3.part", "Guard trees")
    recordings = ", ".join(f"{count} in {name}" for name, count in digest.recordings_by_function(function).items())
    yield tag("p.note", f"One for each position at which a segment begins. Recordings: {recordings}.")
    for position in function.positions:
        at, tree = position.place, position.guard_tree
        summary = tag(
            "summary",
            _code(where(at)),
            tag("code.faint", shortened(at.source, 70)),
            tag("span.aside", counted(position.recordings, "recording")),
        )
        yield tag("details.card", summary, tag("div.tree", _guard_tree(tree, link)), open="" if tree.branches else None)


def render(report: Findings, base: str | None = None) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        base and tag("base", href=base),
        tag("title", f"{report.name} · Legato"),
        tag("style", Markup(resources.files(__package__).joinpath("page.css").read_text("utf-8"))),
    )
    parts: list[Content] = [tag("p.brand", "Legato report"), tag("h1", report.name)]
    if report.functions:
        parts += [_tiles(report), _obstacles(report), _overview(report), _misses(report), _loops(report)]
        parts += itertools.starmap(_function, enumerate(report.functions, 1))
    else:
        parts.append(tag("p.note", "No compiled function was called."))
    return "<!doctype html>\n" + tag("html", head, tag("body", tag("main", parts)), lang="en") + "\n"


def render_embedded(report: Findings) -> str:
    """In a frame, which keeps its style and a notebook's apart."""
    page = html.escape(render(report, base="about:srcdoc"))
    style = "width:100%;height:720px;border:1px solid #8884;resize:vertical"
    return f'<iframe title="Legato report" sandbox style="{style}" srcdoc="{page}"></iframe>'
