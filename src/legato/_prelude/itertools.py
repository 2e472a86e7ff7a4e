"""Generators that stand in for iterators of `itertools`. Each checks its arguments at once, as the original does."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from operator import index
from typing import Any

from legato._core.intrinsics import DONE, advance, call_unrecorded
from legato._prelude import BUILTINS

__builtins__ = BUILTINS


def _chain(iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        for item in iterable:  # noqa: UP028 (`yield from` would close it)
            yield item


def chain(*iterables: Any) -> Iterator[Any]:
    return _chain(iterables)


def chain_from_iterable(iterables: Any, /) -> Iterator[Any]:
    return _chain(iter(iterables))


def _repeat(value: Any, times: int | None) -> Iterator[Any]:
    while times is None or times > 0:
        yield value
        times = None if times is None else times - 1


def repeat(object: Any, times: Any = DONE) -> Iterator[Any]:
    return _repeat(object, None if times is DONE else index(times))


def _slice(iterator: Any, start: int, stop: int | None, step: int) -> Iterator[Any]:
    place = 0
    while (stop is None or place < max(start, stop)) and (item := advance(iterator)) is not DONE:
        if place >= start and (place - start) % step == 0:
            yield item
        place += 1


def islice(iterable: Any, first: Any, /, *more: Any) -> Any:
    bounds = slice(first, *more)
    for bound, least in ((bounds.start, 0), (bounds.stop, 0), (bounds.step, 1)):
        if bound is not None and (type(bound) is not int or bound < least):
            return call_unrecorded(itertools.islice, iterable, first, *more)
    return _slice(iter(iterable), bounds.start or 0, bounds.stop, bounds.step or 1)


def _accumulate(iterator: Any, function: Any, total: Any) -> Iterator[Any]:
    if total is not DONE:
        yield total
    while (item := advance(iterator)) is not DONE:
        total = item if total is DONE else total + item if function is None else function(total, item)
        yield total


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    return _accumulate(iter(iterable), func, DONE if initial is None else initial)


def _product(pools: list[tuple[Any, ...]], chosen: tuple[Any, ...]) -> Iterator[Any]:
    if len(chosen) == len(pools):
        yield chosen
        return
    for item in pools[len(chosen)]:
        for whole in _product(pools, (*chosen, item)):  # noqa: UP028
            yield whole


def product(*iterables: Any, repeat: Any = 1) -> Any:
    if type(repeat) is not int or repeat < 1:
        return call_unrecorded(itertools.product, *iterables, repeat=repeat)
    return _product([tuple(iterable) for iterable in iterables] * repeat, ())


def _zip_longest(iterators: list[Any], fill: Any) -> Iterator[Any]:
    active = len(iterators)
    while active > 0:
        row = []
        for place, iterator in enumerate(iterators):
            item = DONE if iterator is None else advance(iterator)
            if item is DONE and iterator is not None:
                iterators[place] = None
                active -= 1
                if active == 0:
                    return
            row.append(fill if item is DONE else item)
        yield tuple(row)


def zip_longest(*iterables: Any, fillvalue: Any = None) -> Iterator[Any]:
    return _zip_longest([iter(iterable) for iterable in iterables], fillvalue)


def _pairwise(iterator: Any) -> Iterator[Any]:
    last = advance(iterator)
    while last is not DONE and (item := advance(iterator)) is not DONE:
        yield last, item
        last = item


def pairwise(iterable: Any, /) -> Iterator[Any]:
    return _pairwise(iter(iterable))


def starmap(function: Any, iterable: Any, /) -> Iterator[Any]:
    return (function(*args) for args in iterable)


STAND_INS = {
    itertools.chain: chain,
    itertools.chain.from_iterable: chain_from_iterable,
    itertools.repeat: repeat,
    itertools.islice: islice,
    itertools.accumulate: accumulate,
    itertools.product: product,
    itertools.zip_longest: zip_longest,
    itertools.pairwise: pairwise,
    itertools.starmap: starmap,
}
