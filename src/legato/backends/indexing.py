"""Indexing by ints that a compiler knows only as symbols, which neither framework's `[]` keeps dynamic and checks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def parts_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def is_basic(index: Any, *symbols: type) -> bool:
    """Whether it holds only ints, slices, None, `...` and such symbols."""
    return all(type(part) in (int, slice, type(None), type(...), *symbols) for part in parts_of(index))


def without_symbols(index: Any, symbol: type) -> tuple[Any, ...]:
    """A basic index that keeps the whole axis of each symbol."""
    return tuple(slice(None) if type(part) is symbol else part for part in parts_of(index))


def selections(index: Any, symbol: type, rank: int) -> Iterator[tuple[int, Any]]:
    """Each symbol with its axis, last first, in what `without_symbols` gives, which has this rank."""
    kept = [part for part in parts_of(index) if type(part) is not int]
    for position, part in reversed(list(enumerate(kept))):
        if type(part) is symbol:
            follows_ellipsis = any(earlier is ... for earlier in kept[:position])
            yield (rank - len(kept) + position if follows_ellipsis else position), part
