"""`stats` and `explain`. The package `_explain` fills a report in and prints it, and is imported when first needed."""

from __future__ import annotations

import os
from typing import Any

from legato import _core
from legato._jit import compiled_part
from legato._records import PROCESS, Findings, Stats


def stats(target: Any = None) -> Stats:
    """The counts of a compiled function, method or module, or without one those of the whole process."""
    if target is None:
        return Stats(**_core.reports.process_counts())
    return Stats(**_core.reports.history_of(compiled_part(target)).counts())


class Report(Findings):
    """What `explain` returns. It prints for the terminal, and a notebook shows its page."""

    def text(self, details: bool = False) -> str:
        """For the terminal. The details are the graphs, their tensors and the guard trees."""
        from legato._explain import terminal

        return terminal.render(self, details)

    def json(self) -> str:
        from legato._explain import data

        return data.render(self)

    def html(self) -> str:
        """One page that needs no other file and runs no script."""
        from legato._explain import page

        return page.render(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.html`, a `.json` or a `.txt` file."""
        from legato._files import report_format, write_text

        kind = report_format(path)
        write_text(path, self.html() if kind == "html" else self.json() if kind == "json" else self.text(True) + "\n")

    def __str__(self) -> str:
        return self.text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from legato._explain import page

        return page.render_embedded(self)


def explain(target: Any = None) -> Report:
    """Reports on the calls so far of a compiled function, method or module, or of all living ones. It runs nothing."""
    from legato._explain import gather

    if target is None:
        return Report(**vars(gather.findings(PROCESS, stats(), _core.reports.histories())))
    compiled = compiled_part(target)
    name = getattr(compiled, "__qualname__", type(compiled._target).__name__)
    return Report(**vars(gather.findings(name, stats(compiled), [_core.reports.history_of(compiled)])))
