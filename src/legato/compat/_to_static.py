"""`to_static`'s entry. Its work builds on Paddle's private modules, which a release may have changed."""

from __future__ import annotations

import functools
import importlib
import inspect
from typing import Any

from legato._errors import warn_of_release


@functools.cache
def _static() -> Any:
    """The module `_static`, or None."""
    importlib.import_module("paddle")
    try:
        return importlib.import_module("legato.compat._static")
    except Exception as error:
        warn_of_release("paddle", "to_static is Paddle's own; legato.jit still works", error)
        return None


def to_static(
    function: Any = None, input_spec: Any = None, build_strategy: Any = None, backend: Any = "CINN", **keywords: Any
) -> Any:
    """Takes the arguments of `paddle.jit.to_static`. A Layer is changed in place and returned.

    Calls go to Legato. Whatever needs a static program, as `paddle.jit.save` does, gets it from Paddle.
    """
    if _static() is None:
        original = inspect.unwrap(importlib.import_module("paddle.jit.api").to_static)
        return original(function, input_spec, build_strategy, "CINN" if backend == "CINN" else None, **keywords)
    decorate = _static().decorator(input_spec, build_strategy, backend, keywords)
    return decorate if function is None else decorate(function)


def prepare_to_save(layer: Any) -> None:
    if _static() is not None:
        _static().prepare_to_save(layer)
