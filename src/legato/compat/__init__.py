"""Drop-ins for `paddle.jit.to_static` and `torch.compile`. Importing this imports neither framework."""

from __future__ import annotations

from typing import Any

from legato.compat._compile import compile
from legato.compat._install import install, uninstall

__all__ = ["compile", "install", "to_static", "uninstall"]


def to_static(
    function: Any = None, input_spec: Any = None, build_strategy: Any = None, backend: Any = "CINN", **keywords: Any
) -> Any:
    """Takes the arguments of `paddle.jit.to_static`. A Layer is changed in place and returned.

    Calls go to Legato. Whatever needs a static program, as `paddle.jit.save` does, gets it from Paddle.
    """
    from legato.compat import _static

    decorate = _static.decorator(input_spec, build_strategy, backend, keywords)
    return decorate if function is None else decorate(function)
