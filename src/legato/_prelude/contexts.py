"""The `ctx` of a custom autograd function. Where no gradient flows, a plain object can take the place of the node."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from legato._core.intrinsics import attributes_used
from legato._prelude import BUILTINS

__builtins__ = BUILTINS


def takes_plain_context(function: Any, offered: tuple[str, ...], reserved: tuple[str, ...]) -> bool:
    """Whether the function cannot tell: it only keeps notes in its first argument, and reads what `offered` names.

    The node itself checks or acts on what is stored under one of the `reserved` names.
    """
    used = attributes_used(function.__code__) if type(function) is FunctionType else None
    if used is None:
        return False
    read, written = used
    return all(name in offered or name in written for name in read) and not any(name in reserved for name in written)
