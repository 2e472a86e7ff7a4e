"""Draws the README's chart from the tables in docs/benchmarks.md: `python -m benchmarks.chart`."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import OVERHEAD_ONLY, duration

DOCS = Path(__file__).parents[1] / "docs"
FRAMEWORKS = {"paddle": "Paddle", "torch": "PyTorch", "numpy": "NumPy"}
CONTENDERS = {"legato": "Legato", "sot": "SOT", "dynamo": "Dynamo alone", "inductor": "Inductor"}
UNITS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6}
ROW, GAP, TOP, BAR, LEFT, RIGHT = 22, 10, 34, 230, 190, 510
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#57606a}.strong{font-weight:700;fill:#1f2328}rect{fill:#a6afbd}"
    "rect.strong{fill:#1a9373}#page{fill:#fff}"
    "@media(prefers-color-scheme:dark){text{fill:#9aa4b0}text.strong{fill:#e6edf3}rect{fill:#5c687a}#page{fill:#0d1117}}"
)


class Figures(NamedTuple):
    """Geometric means over a framework's workloads."""

    speed_up: float
    first_call: float


def read(markdown: str) -> dict[str, dict[str, Figures]]:
    """By framework and contender, from each framework's first table."""
    found: dict[str, dict[str, Figures]] = {}
    for table in re.findall(r"(?:^\|.*\n)+", markdown, re.MULTILINE):
        heading, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
        if heading[0] not in FRAMEWORKS or heading[0] in found:
            continue
        found[heading[0]] = {}
        for name in filter(heading.__contains__, CONTENDERS):
            cells = (row[heading.index(name)] for row in rows if row[0] != OVERHEAD_ONLY)
            matches = list(filter(None, (re.match(r"([\d.]+)×, ([\d.]+) (\w+)", cell) for cell in cells)))
            found[heading[0]][name] = Figures(
                statistics.geometric_mean(float(match[1]) for match in matches),
                statistics.geometric_mean(float(match[2]) * UNITS[match[3]] for match in matches),
            )
    return {framework: found[framework] for framework in FRAMEWORKS}


def _elements(figures: dict[str, dict[str, Figures]]) -> Iterator[str]:
    fastest, slowest = map(max, zip(*(one for some in figures.values() for one in some.values()), strict=True))
    yield '<rect id="page" width="100%" height="100%" rx="6"/>'
    yield f'<text class="strong" x="{LEFT}" y="18">Speed-up over eager (longer is better)</text>'
    yield f'<text class="strong" x="{RIGHT}" y="18">First call (shorter is better)</text>'
    y = TOP
    for framework, contenders in figures.items():
        yield f'<text class="strong" x="8" y="{y + 13}">{FRAMEWORKS[framework]}</text>'
        for name, (speed_up, first_call) in contenders.items():
            style = ' class="strong"' if name == "legato" else ""
            yield f'<text{style} x="{LEFT - 10}" y="{y + 13}" text-anchor="end">{CONTENDERS[name]}</text>'
            for x, part, label in (
                (LEFT, speed_up / fastest, f"{speed_up:.1f}×"),
                (RIGHT, first_call / slowest, duration(first_call)),
            ):
                width = math.ceil(BAR * part)
                yield f'<rect{style} x="{x}" y="{y}" width="{width}" height="17" rx="2"/>'
                yield f'<text{style} x="{x + width + 10}" y="{y + 13}">{label}</text>'
            y += ROW
        y += GAP


def draw(figures: dict[str, dict[str, Figures]]) -> str:
    height = TOP + sum(ROW * len(contenders) + GAP for contenders in figures.values())
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {height}" width="820" role="img">'
    return "\n".join([opening, f"<style>{STYLE}</style>", *_elements(figures), "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "chart.svg").write_text(draw(read((DOCS / "benchmarks.md").read_text("utf-8"))), "utf-8")
