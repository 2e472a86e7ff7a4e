"""The one line with which `legato run` ends."""

from __future__ import annotations

from legato import _core, _settings
from legato._explain import digest, gather
from legato._records import PROCESS, Stats
from legato._text import duration, for_terminal, shortened

_MOST_OBSTACLES = 3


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
    obstacles = [one for one in report.obstacles if one.kind != "backward"][:_MOST_OBSTACLES]
    items = (
        f"({rank}) {digest.where(one.sites[0].place)}: {shortened(one.reason, 90)}"
        + (f", so try {one.hint.split('`')[1].removeprefix('with ').rstrip(':')}" if one.kind == "gradients" else "")
        + f" [{duration(one.seconds)}]"
        for rank, one in enumerate(obstacles, 1)
    )
    if obstacles:
        line += f" In the way of more: {'; '.join(items)}."
    return for_terminal(" ".join(line.split("\n")))
