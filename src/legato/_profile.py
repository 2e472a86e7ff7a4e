"""`profile`: where the time of compiled calls goes."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

from legato import _core
from legato._files import check_writable, write_text
from legato._text import counted, duration, for_terminal, printable, share, short_path, shortened, table

# In the order of `profiler::Activity`.
ACTIVITIES = ("call", "guards", "recording", "compiling", "segment", "kernel", "op", "boundary")


class Event(NamedTuple):
    activity: str
    name: str
    function: str
    """The compiled target that it belongs to."""
    start: float
    """In seconds, on the clock of `time.monotonic`."""
    seconds: float
    own_seconds: float
    """Without the events inside it."""
    thread: int


@dataclass
class _Open:
    """An event whose inner events are still being counted."""

    ended: int
    function: str
    own: int


def _nest(raw: list[tuple[int, str, int, int, int]]) -> tuple[Event, ...]:
    # Of two that begin and end together, the outer activity has the lower number.
    raw = sorted(raw, key=lambda event: (event[2], -event[3], event[0]))
    stacks: dict[int, list[_Open]] = {}
    opened = []
    for activity, name, began, ended, thread in raw:
        stack = stacks.setdefault(thread, [])
        while stack and stack[-1].ended < ended:
            stack.pop()
        function = name if ACTIVITIES[activity] == "call" else stack[-1].function if stack else ""
        if stack:
            stack[-1].own -= ended - began
        stack.append(_Open(ended, function, ended - began))
        opened.append(stack[-1])
    return tuple(
        Event(ACTIVITIES[activity], name, one.function, began / 1e9, (ended - began) / 1e9, one.own / 1e9, thread)
        for (activity, name, began, ended, thread), one in zip(raw, opened, strict=True)
    )


class Profile:
    """The events of a `with legato.profile():` block, once it has ended. It prints as a table."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = None if path is None else os.path.abspath(path)
        self.events: tuple[Event, ...] = ()
        self.dropped = 0
        """Events past the first million, for which there was no room."""
        self._first: int | None = None

    def __enter__(self) -> Profile:
        if self._first is not None:
            raise RuntimeError("this profile is running already")
        if self.path is not None:
            check_writable(self.path)
        self._first = _core.reports.event_count()
        _core.reports.start_timing(events=True)
        return self

    def __exit__(self, *exception: object) -> None:
        first, self._first = self._first, None
        if first is None:
            raise RuntimeError("this profile is not running")
        try:
            raw, self.dropped = _core.reports.events_from(first)
        finally:
            _core.reports.stop_timing(events=True)
        self.events = _nest(raw)
        if self.path is not None:
            self.save(self.path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace that Perfetto and `chrome://tracing` open."""
        import json

        process = os.getpid()
        threads = {ident: number for number, ident in enumerate(dict.fromkeys(e.thread for e in self.events), 1)}
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        origin = self.events[0].start if self.events else 0
        events: list[dict[str, Any]] = [
            {
                "name": event.name,
                "cat": event.activity,
                "ph": "X",
                "ts": round((event.start - origin) * 1e6, 3),
                "dur": round(event.seconds * 1e6, 3),
                "pid": process,
                "tid": threads[event.thread],
                "args": {"function": event.function},
            }
            for event in self.events
        ]
        events += [
            {"name": "thread_name", "ph": "M", "pid": process, "tid": number, "args": {"name": names[ident]}}
            for ident, number in threads.items()
            if ident in names
        ]
        write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ns", "droppedEvents": self.dropped}))

    def summary(self, rows: int = 15) -> str:
        """The time of each activity, and then of the `rows` dearest single things. None counts what lies inside it."""
        if not self.events:
            return "The profile is still running." if self._first is not None else "No compiled function was called."
        whole = sum(event.own_seconds for event in self.events)

        def totals(heading: tuple[str, ...], most: int) -> list[str]:
            sums: dict[tuple[str, ...], list[float]] = {}
            for event in self.events:
                sums.setdefault(event[: len(heading)], []).append(event.own_seconds)  # type: ignore[arg-type]
            lines = [[*heading, "count", "total", "each", "share"]]
            for key, times in sorted(sums.items(), key=lambda item: -sum(item[1]))[:most]:
                total = sum(times)
                figures = f"{len(times):,}", duration(total), duration(total / len(times)), share(total, whole)
                lines.append([*(shortened(printable(short_path(word)), 60) for word in key), *figures])
            return table(lines, left=len(heading))

        lines = [*totals(("activity",), len(ACTIVITIES)), "", *totals(("activity", "name", "function"), rows)]
        if self.dropped:
            lines.append(f"\nThere was no room for the last {counted(self.dropped, 'event')}.")
        return for_terminal("\n".join(lines))

    def __str__(self) -> str:
        return self.summary()


def profile(path: str | os.PathLike[str] | None = None) -> Profile:
    """Times all compiled calls in a `with` block, on every thread, and writes a Chrome trace to `path` if one is given.

    The times also reach `stats` and `explain`.
    """
    return Profile(path)
