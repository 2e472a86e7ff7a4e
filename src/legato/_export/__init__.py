"""`export`: each graph as a Python file that runs without Legato."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from legato import _core
from legato._export import folders, recorded
from legato._export.script import WEIGHT_SUFFIXES, Script
from legato._jit import compiled_part


def _save_weights(framework: str, weights: Mapping[str, Any], path: Path) -> None:
    library = sys.modules[framework]
    if framework == "numpy":
        # By position, since a name may be one of `savez`'s own parameters, and becomes a path in the archive.
        library.savez(path, *weights.values())
    else:
        library.save({name: tensor.detach() for name, tensor in weights.items()}, str(path))


def _save_text(text: str, path: Path) -> None:
    path.write_text(text, encoding="utf-8")


def export(target: Any, folder: str | os.PathLike[str], *, weights: bool = False) -> list[Path]:
    """Writes each graph of a compiled function, method or module as a stand-alone Python file, and gives their paths.

    With `weights`, the target's tensors as they are now go beside each, in the framework's own format.
    An earlier export in the folder is replaced. No other file is, nor one that has been edited since.
    """
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"export() takes the path of a folder, not {folder!r}")
    if not isinstance(weights, bool):
        raise TypeError(f"weights must be True or False, not {weights!r}")
    compiled = None if isinstance(target, _core.reports.History) else compiled_part(target)
    history = target if compiled is None else _core.reports.history_of(compiled)
    graphs = recorded.graphs_of(history, compiled, target)
    if not graphs:
        raise ValueError(f"{history.name} has recorded no tensor work, so there is nothing to export; call it first")
    files: dict[str, Callable[[Path], None]] = {}
    for number, graph in enumerate(graphs, 1):
        script = Script(graph, history.name, f"graph_{number}", weights)
        files[f"graph_{number}.py"] = functools.partial(_save_text, script.text())
        if script.weights_file is not None:
            files[script.weights_file] = functools.partial(_save_weights, script.framework, script.weights)
        if weights and graph.may_lack_weights:
            warnings.warn(
                f"graph_{number} last ran for another instance, so some weights may be missing from it; "
                "call this one, and export it again",
                stacklevel=2,
            )
    folders.replace(Path(folder), files, [".py", *WEIGHT_SUFFIXES.values()])
    return [Path(folder, name) for name in files if name.endswith(".py")]
