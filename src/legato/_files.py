"""The files that reports and traces are written to."""

from __future__ import annotations

import os

_FORMATS = {".html": "html", ".htm": "html", ".json": "json", ".txt": "text"}


def report_format(path: str | os.PathLike[str]) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in _FORMATS:
        raise ValueError(f"a report's name must end in .html, .json or .txt, and {os.fspath(path)!r} does not")
    return _FORMATS[suffix]


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises the OSError that writing would, before the work is done. It leaves the file as it is."""
    existed = os.path.lexists(path)
    with open(path, "ab"):
        pass
    if not existed:
        os.remove(path)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
