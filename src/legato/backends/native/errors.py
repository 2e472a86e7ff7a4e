"""Tells a rule that declines from one that has a bug. Either way replay runs the op, but only a bug fails the tests."""

from __future__ import annotations

import collections
import re
import traceback

BUGS: collections.deque[str] = collections.deque(maxlen=100)
"""The latest, each as its reason in `explain`."""

# CPython has no class for a call that does not fit a function's parameters.
_MISMATCH = re.compile(r"\(\) (got|takes|missing) ")


def reason_for(error: Exception) -> str:
    """Why a rule that has raised this takes no part. The core calls it for anything but `Declined`."""
    if type(error) is TypeError and (found := _MISMATCH.search(str(error))):
        return f"its rule does not know these arguments ({str(error)[found.start(1) :]})"
    places = traceback.extract_tb(error.__traceback__)[-1:]
    where = "".join(f" at {place.filename.rpartition('legato/')[2]}:{place.lineno}" for place in places)
    first_line = str(error).partition("\n")[0]
    BUGS.append(f"its rule has a bug: {type(error).__name__}{where}: {first_line}")
    return BUGS[-1]
