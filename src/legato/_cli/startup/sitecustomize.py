"""What `legato run` adds to each Python as it starts. Legato is imported only once the program needs it."""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

VARIABLE = "_LEGATO_RUN"


class AfterImport:
    """A finder that finds nothing itself. It calls back when one of these packages has been imported."""

    def __init__(self, names: Sequence[str], callback: Callable[[str], None]) -> None:
        self.names, self.callback = names, callback
        sys.meta_path.insert(0, self)
        for name in names:
            if sys.modules.get(name) is not None:
                callback(name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                vars(spec.loader).pop("exec_module", None)
                self.callback(name)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def watch() -> None:
    settings = os.environ[VARIABLE]

    def imported(name: str) -> None:
        try:
            from legato._cli import session
        except ImportError as error:
            print(f"legato: {sys.executable} runs without Legato, which it cannot import: {error}", file=sys.stderr)
        else:
            session.imported(name, settings)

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

    AfterImport(("legato", "paddle", "torch"), imported)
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
        watch()
    _hand_over()
