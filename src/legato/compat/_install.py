"""Puts the drop-ins in the place of the frameworks' own functions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from legato._options import Review
from legato.compat._breaks import refuse_graph_breaks
from legato.compat._compile import compile
from legato.compat._to_static import to_static

_originals: dict[tuple[Any, str], Any] = {}  # by owner and name


def _replace(owner: Any, name: str, drop_in: Callable[..., Any]) -> None:
    original = _originals.setdefault((owner, name), getattr(owner, name))
    framework = original.__module__.partition(".")[0]

    @functools.wraps(original)
    def choose(*args: Any, **keywords: Any) -> Any:
        # The framework's own calls rely on its own compiler, as those of `torch.cond` and `paddle.jit.save` do.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return (original if caller.partition(".")[0] == framework else drop_in)(*args, **keywords)

    setattr(owner, name, choose)


def install(*, allow_boundaries: bool = False, default_backend: str | None = None) -> None:
    """Replaces `paddle.jit.to_static`, `torch.compile` and `Module.compile`, in the frameworks that have been imported.

    `fullgraph=True` then refuses only what PyTorch would; with `allow_boundaries`, nothing. A `default_backend`
    serves the calls of `torch.compile` that name no back end, and those that name PyTorch's default, `"inductor"`.
    """
    paddle_jit, torch = sys.modules.get("paddle.jit"), sys.modules.get("torch")
    if paddle_jit is None and torch is None:
        raise RuntimeError("import paddle or torch before calling legato.compat.install()")

    def compile_any(*args: Any, **keywords: Any) -> Any:
        if keywords.pop("fullgraph", False) and not allow_boundaries:
            keywords["fullgraph"] = Review(refuse_graph_breaks)
        if default_backend is not None and keywords.get("backend") in (None, "inductor"):
            keywords["backend"] = default_backend
        return compile(*args, **keywords)

    def compile_module(module: Any, **keywords: Any) -> None:
        # A pickle or a copy of the module leaves this attribute out.
        if (view := compile_any(module, **keywords)) is not module:
            module._compiled_call_impl = view._call_impl

    # One may still be halfway through its import, if it has imported the other.
    if hasattr(paddle_jit, "to_static"):
        _replace(paddle_jit, "to_static", to_static)
        _replace(sys.modules["paddle.jit.api"], "to_static", to_static)
    if torch is not None and hasattr(torch, "compile") and hasattr(torch, "compiler"):
        _replace(torch, "compile", compile_any)
        _replace(torch.compiler, "compile", compile_any)
        _replace(torch.nn.Module, "compile", compile_module)


def uninstall() -> None:
    """Puts the originals back. What has been compiled stays so."""
    while _originals:
        (owner, name), original = _originals.popitem()
        setattr(owner, name, original)
