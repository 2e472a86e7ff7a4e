"""Numbers, names and tables as people read them."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from legato._core import start_of_package

_AS_ASCII = str.maketrans("µ×…├└─│", "ux~+`-|")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}" if seconds else "0"


def share(part: float, whole: float) -> str:
    """It says 0% or 100% only when that is exact."""
    percent = round(100 * part / whole) if whole else 0
    return "<1%" if percent == 0 and part > 0 else ">99%" if percent == 100 and part < whole else f"{percent}%"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot steer the terminal."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(char if char == "\n" or char.isprintable() else repr(char)[1:-1] for char in text)


def for_terminal(text: str) -> str:
    """Printable, also where standard output takes only ASCII."""
    text, encoding = printable(text), getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeError:
        return text.translate(_AS_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    return text


def installed_package(file: str) -> str:
    """The name of the one that the file belongs to, or nothing."""
    start = start_of_package(file)
    return file[start:].partition(os.sep)[0].removesuffix(".py") if start else ""


def short_path(file: str) -> str:
    """From the current folder, or for an installed package from that package."""
    start = start_of_package(file)
    try:
        return file[start:] if start else file.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:
        return file


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """The first `left` columns are set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join((cell.ljust if at < left else cell.rjust)(widths[at]) for at, cell in enumerate(row)).rstrip()
        for row in rows
    ]
