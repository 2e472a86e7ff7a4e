"""`x[key]` and `x[key] = value`, for a key with tensors of integers or with a mask."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from legato.backends.native import indexing, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import INTEGERS, NUMBERS, require

ALL = slice(None)
MOST_SCATTERED = 1024  # single elements of an input, beyond which NumPy's own write is the faster


class Choice(NamedTuple):
    """What a key chooses."""

    view: Tensor
    """By its integers and slices."""
    axes: list[int]
    """Those of the view that its tensors stand for."""
    indices: Tensor
    """Along those axes, taken as one."""
    is_checked: bool
    """Otherwise an index may be negative, or out of range."""
    is_masked: bool = False

    @property
    def first(self) -> int:
        """Where the axes of the indices stand in the result."""
        return self.axes[0] if self.axes[-1] - self.axes[0] == len(self.axes) - 1 else 0

    def table(self, b: Builder, first: int) -> Tensor:
        """The view, with the chosen axes side by side from there on."""
        others = [axis for axis in range(self.view.ndim) if axis not in self.axes]
        return shapes.select_axes(b, self.view, [*others[:first], *self.axes, *others[first:]])


def items_of(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def has_tensors(key: Any) -> bool:
    return Tensor in map(type, items_of(key))


def choose(b: Builder, x: Tensor, key: Any, is_numpy: bool, value: Tensor | None = None) -> Choice:
    """Several tensors of integers are broadcast together. A mask must be the only tensor.

    An integer chooses first. NumPy takes it for one more tensor, which is the same where all of those are neighbours.
    """
    items = items_of(key)
    lists = [item for item in items if type(item) is Tensor]
    require(
        all(part.ndim > 0 and shapes.is_ordered(part) for part in lists), "an index has no axes, or some out of order"
    )
    if is_numpy:
        places = [place for place, item in enumerate(items) if type(item) in (Tensor, *INTEGERS)]
        between = [item for item in items[places[0] : places[-1]] if type(item) not in (Tensor, *INTEGERS)]
        require(not between or (len(places) == len(lists) and ... not in between), "the key's indices stand apart")
    is_masked = any(part.dtype == "bool" for part in lists)
    require(not is_masked or len(lists) == 1, "the key has a mask beside another tensor")

    spread = [one for item in items for one in [item] * (item.ndim if is_masked and type(item) is Tensor else 1)]
    view = shapes.index(b, x, tuple(ALL if type(item) is Tensor else item for item in spread), backwards=is_numpy)
    kept = [item for item in spread if type(item) not in INTEGERS]
    axes = [
        place + (view.ndim - len(kept) if ... in kept[:place] else 0)
        for place, item in enumerate(kept)
        if type(item) is Tensor
    ]
    later_axes = view.ndim - 1 - axes[-1]
    if is_masked:
        require(lists[0].shape == tuple(view.shape[axis] for axis in axes), "the mask does not fit")
        likely_count = value.shape[-1 - later_axes] if value and value.ndim > later_axes else 2
        return Choice(view, axes, b.positions(lists[0], likely_count), True, True)
    if len(lists) == 1:
        return Choice(view, axes, lists[0], False)
    indices = indexing.position(b, lists[0], view.shape[axes[0]])
    for axis, part in zip(axes[1:], lists[1:], strict=True):
        size = view.shape[axis]
        indices = b.map("add", "int64", b.map("mul", "int64", indices, size), indexing.position(b, part, size))
    return Choice(view, axes, indices, True)


def read(b: Builder, x: Tensor, key: Any, *, is_numpy: bool = False) -> Tensor:
    """The result is row-major, but in NumPy the axes of the indices come first in memory.

    Where the operands' axes are not in order, each framework has its own layout.
    """
    require(shapes.is_ordered(x) and not shapes.is_broadcast(x), "an operand's axes are broadcast, or out of order")
    choice = choose(b, x, key, is_numpy)
    first, indices = choice.first, choice.indices
    stored = 0 if is_numpy else first
    table = choice.table(b, stored)
    entries = math.prod(choice.view.shape[axis] for axis in choice.axes)
    shape = (*table.shape[:stored], entries, *table.shape[stored + len(choice.axes) :])
    table = indexing.as_tables(b, table, shape, table.size // entries * indices.size)
    result = indexing.take(b, table, indices, stored, from_end=True)
    if stored == first:
        return result
    rank = indices.ndim
    return shapes.select_axes(b, result, [*range(rank, rank + first), *range(rank), *range(rank + first, result.ndim)])


def write(b: Builder, x: Tensor, key: Any, value: Any, *, is_numpy: bool = False) -> None:
    """The value is a number that fits, or a tensor of x's type. Of the entries with one index, the last stays."""
    is_number = type(value) in (bool, *NUMBERS)
    require(is_number or (type(value) is Tensor and value.dtype == x.dtype), "the value has another type")
    mask, *others = items_of(key)
    if is_number and not others and mask.dtype == "bool" and mask.shape == x.shape[: mask.ndim]:
        b.fill_where(x, shapes.index(b, mask, (..., *[None] * (x.ndim - mask.ndim))), value)
        return
    require(
        not any(type(part) is Tensor and part.shares_memory(x) for part in (value, *items_of(key))), "operands overlap"
    )
    value = shapes.full(b, (), value, x.dtype) if is_number else value
    choice = choose(b, x, key, is_numpy, value)
    axes = range(choice.first, choice.first + len(choice.axes))
    table, indices = choice.table(b, axes.start), choice.indices
    entries = shapes.some(value.broadcast((*table.shape[: axes.start], *indices.shape, *table.shape[axes.stop :])))
    require(
        not is_numpy
        or b.is_new(x)
        or choice.is_masked
        or indices.size <= MOST_SCATTERED
        or entries.size >= 8 * indices.size,
        "saving so many scattered elements would cost more than it gains",
    )
    if not choice.is_checked:
        indices = indexing.position(b, indices, table.shape[axes.start])
    indexing.put(b, table, axes, shapes.reshape(b, indices, [-1]), entries)
