"""A progress bar on one line of the terminal, which is wiped at the end."""

from __future__ import annotations

import sys

from legato._text import printable, shortened

_WIDTH = 30


class Progress:
    def __init__(self, title: str, is_shown: bool | None) -> None:
        self._title = shortened(printable(title), 40)
        self._is_shown = sys.stderr.isatty() if is_shown is None else is_shown
        self._line = ""

    def __enter__(self) -> Progress:
        self.show(0)
        return self

    def show(self, done: float) -> None:
        """From 0 to 1."""
        line = f"{self._title} [{'#' * round(done * _WIDTH):.<{_WIDTH}}] {done:4.0%}"
        if self._is_shown and line != self._line:
            self._line = line
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def __exit__(self, *exception: object) -> None:
        if self._is_shown:
            print(f"\r{' ' * len(self._line)}\r", end="", file=sys.stderr, flush=True)
