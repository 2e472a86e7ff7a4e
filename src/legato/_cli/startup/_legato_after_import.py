"""An import hook. It needs nothing of Legato's, since `sitecustomize` loads it as a module of its own."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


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
