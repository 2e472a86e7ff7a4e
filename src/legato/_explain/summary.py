"""The one line with which `legato run` ends."""

from __future__ import annotations

import time

from legato import _core, _settings
from legato._explain import digest, gather
from legato._explain.records import Gain, Obstacle
from legato._records import PROCESS, Stats
from legato._text import for_terminal, shortened

_MOST_OBSTACLES = 3
_USUAL_RECORDINGS = 2
# Of the time in compiled calls and in Legato's own work. A smaller saving may as well have been a loss.
_SHARE_IN_DOUBT = 0.1
_COSTS = "start-up, search, recording and compiling"


def closing_line(own_seconds: float = 0.0) -> str | None:
    """On all compiled targets of the process, or None if Legato is switched off.

    `own_seconds` is what Legato has cost outside their calls. The time that this function takes is added.
    """
    if _settings.DISABLED:
        return None
    began = time.perf_counter()
    report = gather.findings(PROCESS, Stats(**_core.reports.process_counts()), _core.reports.histories())
    gain = report.gain.less(own_seconds + time.perf_counter() - began)
    if not report.stats.recordings and not report.stats.replays and not report.obstacles:
        why = "every call ran eagerly" if report.stats.calls else "no tensor work was found that repeats"
        return f"legato: nothing was compiled, so no time was saved, and {digest.rounded(gain.investment)} lost: {why}."
    line = f"legato: {gain_text(gain)}."
    obstacles = list(filter(_is_worth_naming, report.obstacles))[:_MOST_OBSTACLES]
    if obstacles:
        items = (f"({rank}) {_phrase(one)}" for rank, one in enumerate(obstacles, 1))
        line += f" In the way of more: {'; '.join(items)}."
    return for_terminal(line.replace("\n", " "))


def gain_text(gain: Gain) -> str:
    if 0 <= gain.saved < _SHARE_IN_DOUBT * (gain.seconds + gain.investment):
        return f"saved no clear amount against eager, after {digest.rounded(gain.investment)} of {_COSTS}"
    return digest.gain_text(gain, _COSTS)


def _is_worth_naming(obstacle: Obstacle) -> bool:
    """Any program has a backward pass's boundary, and records again once or twice."""
    if obstacle.kind == "recordings":
        return any(site.count > _USUAL_RECORDINGS for site in obstacle.sites)
    return obstacle.kind != "backward"


def _phrase(obstacle: Obstacle) -> str:
    remedy = ", so use no_grad" if obstacle.kind == "gradients" else ""
    place, cost = digest.where(obstacle.sites[0].place), digest.rounded(obstacle.seconds)
    return f"{place}: {shortened(obstacle.reason, 90)}{remedy} ({cost})"
