"""Substitutes that several adapters use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from legato._core.intrinsics import call_unrecorded
from legato._prelude import BUILTINS

__builtins__ = BUILTINS


def rows(tensor: Any, count: int) -> Iterator[Any]:
    """`csrc/interp/iterator_state.cpp` reads its variables."""
    for row in range(count):
        yield tensor[row]


def iterate_rows(tensor: Any) -> Iterator[Any]:
    """`iter(tensor)`, by the tensor's length rather than until an op fails."""
    shape = tensor.shape
    if len(shape) == 0:
        return call_unrecorded(iter, tensor)  # type: ignore[no-any-return]
    return rows(tensor, shape[0])
