"""The zoo's figures as text for a terminal, and as Markdown tables for the docs."""

from __future__ import annotations

import statistics

from benchmarks.report import counted, duration
from benchmarks.zoo.trial import Trial

Results = dict[str, dict[str, dict[str, Trial]]]
"""By family, model and contender."""

ALLOWANCE = 0.05  # Seconds that a call may take over twice eager's time.


def as_text(name: str, label: str, trial: Trial) -> str:
    if trial.error:
        return f"{name:44}{label:15}{trial.error}"
    times = "".join(
        f"{what} {duration(seconds):>8}  "
        for what, seconds in (("eager", trial.eager), ("first", trial.first_call), ("new size", trial.new_size))
    )
    line = f"{name:44}{label:15}{times}{trial.speed_up:5.2f}×  {counted(trial.graphs, 'graph', 'graphs')}"
    return "\n    ".join([line, *trial.boundaries])


def _table(lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (lines[0], ["---"] * len(lines[0]), *lines[1:]))


def _totals(trials: list[Trial]) -> list[str]:
    right = [trial for trial in trials if not trial.error]
    counts = right, [one for one in right if not one.boundaries], [one for one in right if one.excess <= ALLOWANCE]
    if not right:
        return [f"0 of {len(trials)}", *["-"] * 5]
    return [
        f"{len(counts[0])} of {len(trials)}",
        *(str(len(some)) for some in counts[1:]),
        duration(statistics.median(trial.first_call for trial in right)),
        duration(statistics.median(trial.new_size for trial in right)),
        f"{statistics.geometric_mean(trial.speed_up for trial in right):.2f}×",
    ]


def summary(results: Results) -> str:
    heads = (
        "family",
        "with",
        "equal eager",
        "no boundary",
        "within 2 × eager + 50 ms",
        "first call",
        "new size",
        "speed",
    )
    lines = [list(heads)]
    for family, models in results.items():
        for label in dict.fromkeys(label for row in models.values() for label in row):
            lines.append([family, label, *_totals([row[label] for row in models.values() if label in row])])
    return _table(lines)


def _cell(trial: Trial | None) -> str:
    if trial is None or trial.error:
        return "-" if trial is None else "fails"
    return f"{duration(trial.first_call)}, {duration(trial.new_size)}, {trial.graphs}/{len(trial.boundaries)}"


def _models(family: str, models: dict[str, dict[str, Trial]]) -> str:
    labels = list(dict.fromkeys(label for row in models.values() for label in row))
    lines = [[family, "eager", *labels]]
    for name, row in models.items():
        eager = next((duration(trial.eager) for trial in row.values() if not trial.error), "-")
        lines.append([name, eager, *(_cell(row.get(label)) for label in labels)])
    return _table(lines)


def as_markdown(results: Results) -> str:
    return "\n\n".join([summary(results), *(_models(family, models) for family, models in results.items())])
