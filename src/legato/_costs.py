"""The time that `legato run` takes outside compiled calls, which its last line takes off the time saved."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

_seconds = 0.0


def seconds() -> float:
    return _seconds


@contextlib.contextmanager
def counted(began: float | None = None) -> Iterator[None]:
    """What is counted inside it, too, counts once. `began` is an earlier reading of `time.perf_counter`."""
    global _seconds
    before, began = _seconds, began or time.perf_counter()
    try:
        yield
    finally:
        _seconds = before + time.perf_counter() - began
