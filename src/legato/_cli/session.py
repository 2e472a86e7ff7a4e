"""Legato's part in one process under `legato run`."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import json
import os
import re
import sys
import time

import legato
from legato import _core, _costs, _finder, compat


@dataclasses.dataclass(frozen=True)
class Settings:
    """They reach every process as one environment variable: the first process's id, a space, and JSON."""

    first_process: int
    reports: list[str]
    export: str | None
    allow_boundaries: bool
    finds: bool
    uses_inductor: bool
    is_quiet: bool
    launch_seconds: float
    """What the command has taken before it turned into the first process."""

    def encoded(self) -> str:
        return f"{self.first_process} {json.dumps(dataclasses.asdict(self))}"


@functools.cache
def _begin(encoded: str) -> Settings:
    settings = Settings(**json.loads(encoded.partition(" ")[2]))
    if settings.reports or settings.export or not settings.is_quiet:
        _core.reports.keep_histories()
    if settings.reports:
        _core.reports.start_timing(events=False)
    if not settings.is_quiet:
        _core.reports.compare_with_eager(True)
    return settings


def imported(name: str, encoded: str, began: float) -> None:
    """`began` is the time before this module's import."""
    with _costs.counted(began):
        settings = _begin(encoded)
        if name in ("paddle", "torch"):
            backend = "inductor" if settings.uses_inductor else "native"
            compat.install(allow_boundaries=settings.allow_boundaries, default_backend=backend)
        if name != "legato" and settings.finds:
            _finder.look_in(name)


def _label() -> str:
    """What tells a child's files from the others'."""
    import multiprocessing

    rank = os.environ.get("RANK") or os.environ.get("PADDLE_TRAINER_ID", "")
    return f"rank{rank}" if rank.isdigit() and not multiprocessing.parent_process() else f"pid{os.getpid()}"


def _write_reports(paths: list[str], label: str) -> None:
    report = legato.explain()
    for path in paths:
        if path == "-":
            print(f"\n{label and f'[{label}] '}{report}", file=sys.stderr)
            continue
        stem, suffix = os.path.splitext(path)
        try:
            report.save(f"{stem}.{label}{suffix}" if label else path)
        except OSError as error:
            print(f"legato: cannot write the report {error.filename or path!r}: {error.strerror}", file=sys.stderr)


def _export(folder: str) -> None:
    """Each function that has recorded tensor work gets a folder of its own."""
    taken: collections.Counter[str] = collections.Counter()
    for history in _core.reports.histories():
        name = re.sub(r"[^\w.]+", "", history.name.replace("<locals>.", "")).strip(".")[-100:] or "function"
        taken[name] += 1
        path = os.path.join(folder, name if taken[name] == 1 else f"{name}-{taken[name]}")
        try:
            legato.export(history, path)
        except (OSError, ValueError) as error:
            print(f"legato: nothing was exported to {path!r}: {error}", file=sys.stderr)


def _has_the_last_word(settings: Settings, is_first: bool, label: str) -> bool:
    """A launcher leaves it to the first of its workers. A program without tensors gets none."""
    if legato.stats().calls:
        multiprocessing = sys.modules.get("multiprocessing")
        is_helper = multiprocessing is not None and multiprocessing.parent_process() is not None
        return is_first or label == "rank0" or not (is_helper or label.startswith("rank"))
    times = os.times()
    return settings.finds and "numpy" in sys.modules and times.children_user < times.user / 2


def _write_closing_line(launch_seconds: float, began: float) -> None:
    with _costs.counted(began):
        from legato._explain import summary

    if (line := summary.closing_line(launch_seconds + _costs.seconds() + _core.reports.search_seconds())) is not None:
        # The line must come last where both streams go to one place. The program may have closed either.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(f"{line}\n")


def finish(encoded: str) -> None:
    """However the program has ended. A child that compiled nothing writes nothing."""
    began = time.perf_counter()
    settings = _begin(encoded)
    _finder.stop()
    is_first = os.getpid() == settings.first_process
    if not is_first and not legato.stats().calls:
        return
    label = "" if is_first else _label()
    if settings.reports:
        _write_reports(settings.reports, label)
    if settings.export:
        _export(os.path.join(settings.export, label))
    if not settings.is_quiet and _has_the_last_word(settings, is_first, label):
        _write_closing_line(settings.launch_seconds, began)
