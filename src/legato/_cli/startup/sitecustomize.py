"""What `legato run` adds to each Python as it starts. Legato is imported only once the program needs it."""

from __future__ import annotations

import atexit
import os
import sys
import time

VARIABLE = "_LEGATO_RUN"


def watch(after_import: type) -> None:
    """`after_import` is the class `AfterImport`, which has another home in a process that has imported Legato."""
    settings = os.environ[VARIABLE]

    def imported(name: str) -> None:
        began = time.perf_counter()
        try:
            from legato._cli import session
        except ImportError as error:
            print(f"legato: {sys.executable} runs without Legato, which it cannot import: {error}", file=sys.stderr)
        else:
            session.imported(name, settings, began)

    def finish() -> None:
        if "legato" in sys.modules or str(os.getpid()) == settings.partition(" ")[0]:
            from legato._cli import session

            session.finish(settings)
        # Any `exec` of a string makes CPython forget that it has to end by SIGINT, and one that raises reminds it.
        if getattr(sys, "last_type", None) is KeyboardInterrupt:
            try:  # noqa: SIM105
                exec("raise KeyboardInterrupt")
            except KeyboardInterrupt:
                pass

    after_import(("legato", "numpy", "paddle", "torch"), imported)
    atexit.register(finish)


def _hand_over() -> None:
    """To the `sitecustomize` that this one hides, if there is one."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if VARIABLE in os.environ:
        from _legato_after_import import AfterImport  # type: ignore[import-not-found]

        watch(AfterImport)
    _hand_over()
