"""Lets the frameworks' own compilers, tracers and exporters see through compiled and marked functions."""

from __future__ import annotations

import functools
import importlib

from legato import _costs
from legato._cli.startup._legato_after_import import AfterImport
from legato._errors import warn_of_release

_MODULES = {"paddle": "dy2static", "torch": "torch", "torch._dynamo": "dynamo"}


@_costs.counted()
def _extend(name: str) -> None:
    try:
        importlib.import_module(f"{__name__}.{_MODULES[name]}").install()
    except Exception as error:
        warn_of_release(name, "its own compiler may fail on what Legato has compiled or marked", error)


@functools.cache
def prepare() -> None:
    """For the first use of `jit` or of a marker. Each compiler is extended once it has been imported."""
    AfterImport(tuple(_MODULES), _extend)
