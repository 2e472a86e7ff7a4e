"""Reading the environment variables. A value may have any letter case, and spaces around it."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence

_NAMES = [
    f"LEGATO_{name}"
    for name in ("DISABLE", "LOG", "NUM_THREADS", "ISA", "VERIFY", "RECORD_ALL", "DUMP_PASSES", "SKIP_PASSES")
]
_SWITCH = dict.fromkeys(("", "0", "false", "no", "off"), False) | dict.fromkeys(("1", "true", "yes", "on"), True)


def _is_command() -> bool:
    """Whether Legato is being imported for its own command line, which has had no chance to catch an error yet."""
    if sys.argv[:1] == ["-m"]:
        return sys.orig_argv[-len(sys.argv)] in ("legato", "-mlegato")
    return bool(sys.argv) and os.path.basename(sys.argv[0]) == "legato"


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """A wrong value raises. For the `legato` command, it ends the process with one line."""
    try:
        yield
    except (ImportError, ValueError) as error:
        if not (str(error).startswith("LEGATO_") and _is_command()):
            raise
        print(f"legato: {error}", file=sys.stderr)
        sys.exit(2)


def switch(name: str) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value not in _SWITCH:
        raise ValueError(f"{name} must be 0 or 1, not {os.environ[name]!r}")
    return _SWITCH[value]


def topics(name: str, known: Sequence[str]) -> set[str]:
    words = set(os.environ.get(name, "").lower().replace(",", " ").split())
    for unknown in sorted(words.difference(known)):
        raise ValueError(f"{name} has no topic {unknown!r}; the topics are {', '.join(known)}")
    return words


def warn_of_misspelt_names() -> None:
    if "_LEGATO_RUN" in os.environ:  # `legato run` has done so already
        return
    for name in [name for name in os.environ if name.upper().startswith("LEGATO") and name not in _NAMES]:
        import difflib

        for meant in difflib.get_close_matches(name.upper(), _NAMES, n=1, cutoff=0.8):
            logging.getLogger("legato").warning("legato: there is no setting %s; did you mean %s?", name, meant)
