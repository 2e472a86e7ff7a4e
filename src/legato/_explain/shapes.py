"""Symbolic shapes. The core has no shape algebra, so they are read off its guards and the sizes that it saw."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any


def _dynamic_axes(tensor: dict[str, Any], rank: int, reads: Iterable[tuple[str, str, Any]]) -> set[int]:
    """The axes whose size the program has read, and which no guard pins."""
    axes = set()
    for source, read, axis in reads:
        name = read.rpartition(".")[2]
        if source == tensor["source"] and rank:
            if name in ("shape", "size") and isinstance(axis, int):
                axes.add(axis % rank)
            elif name in ("len", "__len__"):
                axes.add(0)
    return axes


def symbolic_shapes(
    inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]], reads: Sequence[tuple[str, str, Any]]
) -> list[tuple[int | str, ...]]:
    """Inputs first. An output's size takes the symbol of an input's that it has always equalled."""
    names = (f"s{number}" for number in itertools.count())
    symbols: dict[tuple[int, ...], str] = {}  # by an axis's sizes on the sampled calls
    shapes: list[tuple[int | str, ...]] = []
    for index, tensor in enumerate([*inputs, *outputs]):
        if len({len(sizes) for sizes in tensor["sizes"]}) != 1:
            shapes.append(("...",))
            continue
        axes = list(zip(*tensor["sizes"], strict=True))
        dynamic = _dynamic_axes(tensor, len(axes), reads)
        shape: list[int | str] = []
        for axis, sizes in enumerate(axes):
            has_changed = len(set(sizes)) > 1
            if sizes in symbols and (has_changed or index >= len(inputs)):
                shape.append(symbols[sizes])
            elif has_changed or axis in dynamic:
                shape.append(name := next(names))
                symbols.setdefault(sizes, name)
            else:
                shape.append(sizes[0])
        shapes.append(tuple(shape))
    return shapes
