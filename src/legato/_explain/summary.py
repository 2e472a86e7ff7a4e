"""The one line with which `legato run` ends."""

from __future__ import annotations

from legato import _core, _settings
from legato._explain import digest, gather
from legato._explain.records import Obstacle
from legato._records import PROCESS, Stats
from legato._text import for_terminal, shortened

_MOST_OBSTACLES = 3
_USUAL_RECORDINGS = 2


def begin() -> None:
    """Call it before the program. From then on the time saved is measured, also for targets that die."""
    _core.reports.keep_histories()
    _core.reports.compare_with_eager(True)


def closing_line(own_seconds: float = 0.0) -> str | None:
    """On all compiled targets of the process, or None if Legato is switched off.

    `own_seconds` is what Legato has cost outside their calls.
    """
    if _settings.DISABLED:
        return None
    report = gather.findings(PROCESS, Stats(**_core.reports.process_counts()), _core.reports.histories())
    if not report.stats.recordings and not report.stats.replays and not report.obstacles:
        why = "every call ran eagerly" if report.stats.calls else "no tensor work was found that repeats"
        return f"legato: nothing was compiled, so no time was saved: {why}."
    line = f"legato: {digest.gain_text(report.gain.less(own_seconds))}."
    obstacles = list(filter(_is_worth_naming, report.obstacles))[:_MOST_OBSTACLES]
    if obstacles:
        items = (f"({rank}) {_phrase(one)}" for rank, one in enumerate(obstacles, 1))
        line += f" In the way of more: {'; '.join(items)}."
    return for_terminal(line.replace("\n", " "))


def _is_worth_naming(obstacle: Obstacle) -> bool:
    """Any program has a backward pass's boundary, and records again once or twice."""
    if obstacle.kind == "recordings":
        return any(site.count > _USUAL_RECORDINGS for site in obstacle.sites)
    return obstacle.kind != "backward"


def _phrase(obstacle: Obstacle) -> str:
    remedy = ", so use no_grad" if obstacle.kind == "gradients" else ""
    place, time = digest.where(obstacle.sites[0].place), digest.rounded(obstacle.seconds)
    return f"{place}: {shortened(obstacle.reason, 90)}{remedy} ({time})"
