"""Whose a function or a class is, and where the frameworks keep their models and optimizers."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

from legato._text import installed_package
from legato.frameworks.adapter import find


class _Framework(NamedTuple):
    """Paths from its top module."""

    model: str
    optimizer: str
    steps: frozenset[str]
    data: str
    """The package of its data loaders."""


_FRAMEWORKS = {
    "torch": _Framework("nn.Module", "optim.Optimizer", frozenset({"step", "zero_grad"}), "utils.data"),
    "paddle": _Framework("nn.Layer", "optimizer.Optimizer", frozenset({"step", "minimize"}), "io"),
}
FRAMEWORKS = frozenset(_FRAMEWORKS)
DATA_PACKAGES = tuple(f"{name}.{framework.data}." for name, framework in _FRAMEWORKS.items())
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


def _imported(name: str, path: str) -> Any:
    return find(sys.modules.get(name), path)


def is_being_imported(name: str) -> bool:
    return bool(_imported(name, "__spec__._initializing"))


def scouts(name: str) -> list[tuple[type, str]]:
    """The methods whose calls show that the program uses a model or an optimizer."""
    framework = _FRAMEWORKS[name]
    pairs = (_imported(name, framework.model), "__call__"), (_imported(name, framework.optimizer), "__init__")
    return [(owner, method) for owner, method in pairs if owner is not None]


def optimizer_bases() -> Iterator[tuple[type, frozenset[str]]]:
    for name, framework in _FRAMEWORKS.items():
        if (base := _imported(name, framework.optimizer)) is not None:
            yield base, framework.steps


def step_wrapper() -> FunctionType | None:
    """A function with the code that PyTorch puts around each optimizer's step, for hooks and for its profiler."""
    wrap = _imported("torch", "optim.Optimizer.profile_hook_step")
    wrapper = wrap(step_wrapper) if wrap else None
    return wrapper if type(wrapper) is FunctionType and wrapper is not step_wrapper else None


def is_optimizer(value: object) -> bool:
    return any(base in type(value).__mro__ for base, _ in optimizer_bases())


def is_loading_data() -> bool:
    """In a data loader's worker. Those come and go with each epoch, and would each record anew."""
    asks = (_imported(name, f"{framework.data}.get_worker_info") for name, framework in _FRAMEWORKS.items())
    return any(ask() is not None for ask in filter(None, asks))


def package_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def is_scripts_file(path: str) -> bool:
    """Whether it is the program's own, and no installed library's."""
    return not installed_package(path) and not path.startswith(("<", _OWN_FOLDER, _STANDARD_FOLDER))


def is_scripts(function: FunctionType) -> bool:
    return package_of(function) not in FRAMEWORKS and is_scripts_file(function.__code__.co_filename)
