"""The iterators of `itertools`. The program gets CPython's own objects, and these functions take their steps.

A step reads and writes the fields of the C struct, by their numbers. It takes its sources' items with `pull`, which is
`advance`, or else `next` where the caller must see the very StopIteration that ends a source.
"""

from __future__ import annotations

import itertools
import sys
from operator import index
from typing import Any

from legato._core.intrinsics import (
    DONE,
    advance,
    call_unrecorded,
    iterator_field,
    make_iterator,
    over_iterators,
    set_iterator_field,
)
from legato._prelude import BUILTINS

__builtins__ = BUILTINS

_LARGEST = sys.maxsize
_SOURCE = 0
_CHAIN_ACTIVE = 1
_REPEAT_VALUE, _REPEAT_LEFT = range(2)
_SLICE_NEXT, _SLICE_STOP, _SLICE_STEP, _SLICE_TAKEN = range(1, 5)
_SUM_TOTAL, _SUM_SOURCE, _SUM_FUNCTION, _SUM_INITIAL = range(4)
_LONGEST_COUNT, _LONGEST_ACTIVE, _LONGEST_FILL, _LONGEST_SOURCES = range(4)
_PAIR_LAST = 1
_STAR_FUNCTION, _STAR_SOURCE = range(2)
_CHAIN, _REPEAT, _ISLICE = itertools.chain, itertools.repeat, itertools.islice
_ACCUMULATE, _PRODUCT, _ZIP_LONGEST = itertools.accumulate, itertools.product, itertools.zip_longest
_PAIRWISE, _STARMAP = itertools.pairwise, itertools.starmap


def chain(*iterables: Any) -> Any:
    return make_iterator(_CHAIN, iter(iterables), DONE)


def chain_from_iterable(iterables: Any, /) -> Any:
    return make_iterator(_CHAIN, iter(iterables), DONE)


def _open_next(chained: Any, pull: Any) -> Any:
    """The iterator of the next iterable. If that cannot be had, for whatever reason, the chain is over."""
    active = DONE
    try:
        iterable = advance(iterator_field(chained, _SOURCE))
        if iterable is not DONE:
            active = iter(iterable)
    except StopIteration:
        if pull is next:
            raise
    finally:
        if active is DONE:
            set_iterator_field(chained, _SOURCE, DONE)
    set_iterator_field(chained, _CHAIN_ACTIVE, active)
    return active


def advance_chain(chained: Any, pull: Any = advance) -> Any:
    while iterator_field(chained, _SOURCE) is not DONE:
        active = iterator_field(chained, _CHAIN_ACTIVE)
        if active is DONE and (active := _open_next(chained, pull)) is DONE:
            break
        item = advance(active)
        if item is not DONE:
            return item
        active = DONE
        set_iterator_field(chained, _CHAIN_ACTIVE, DONE)
    return DONE


def repeat(object: Any, times: Any = DONE) -> Any:
    if times is DONE:
        return make_iterator(_REPEAT, object, -1)
    count = index(times)
    if not -_LARGEST <= count <= _LARGEST:
        return call_unrecorded(_REPEAT, object, count)
    return make_iterator(_REPEAT, object, max(count, 0))


def advance_repeat(repeated: Any, pull: Any = advance) -> Any:
    left = iterator_field(repeated, _REPEAT_LEFT)
    if left == 0:
        return DONE
    if left > 0:
        set_iterator_field(repeated, _REPEAT_LEFT, left - 1)
    return iterator_field(repeated, _REPEAT_VALUE)


def islice(iterable: Any, first: Any, /, *more: Any) -> Any:
    if len(more) > 2:
        return call_unrecorded(_ISLICE, iterable, first, *more)
    bounds = slice(first, *more)
    for bound, least in ((bounds.start, 0), (bounds.stop, 0), (bounds.step, 1)):
        if bound is not None and (type(bound) is not int or not least <= bound <= _LARGEST // 2):
            return call_unrecorded(_ISLICE, iterable, first, *more)
    stop = -1 if bounds.stop is None else bounds.stop
    return make_iterator(_ISLICE, iter(iterable), bounds.start or 0, stop, bounds.step or 1, 0)


def _take_from_slice(sliced: Any, source: Any, pull: Any) -> Any:
    stop = iterator_field(sliced, _SLICE_STOP)
    while iterator_field(sliced, _SLICE_TAKEN) < iterator_field(sliced, _SLICE_NEXT):
        if pull(source) is DONE:
            return DONE
        set_iterator_field(sliced, _SLICE_TAKEN, iterator_field(sliced, _SLICE_TAKEN) + 1)
    if 0 <= stop <= iterator_field(sliced, _SLICE_TAKEN) or (item := pull(source)) is DONE:
        return DONE
    set_iterator_field(sliced, _SLICE_TAKEN, iterator_field(sliced, _SLICE_TAKEN) + 1)
    following = iterator_field(sliced, _SLICE_NEXT) + iterator_field(sliced, _SLICE_STEP)
    set_iterator_field(sliced, _SLICE_NEXT, stop if 0 <= stop < following or following > _LARGEST else following)
    return item


def advance_islice(sliced: Any, pull: Any = advance) -> Any:
    source = iterator_field(sliced, _SOURCE)
    item = DONE
    try:
        if source is not DONE:
            item = _take_from_slice(sliced, source, pull)
    finally:
        if item is DONE:
            set_iterator_field(sliced, _SOURCE, DONE)
    return item


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    return make_iterator(_ACCUMULATE, DONE, iter(iterable), DONE if func is None else func, initial)


def advance_accumulate(sums: Any, pull: Any = advance) -> Any:
    item = iterator_field(sums, _SUM_INITIAL)
    if item is not None:
        set_iterator_field(sums, _SUM_INITIAL, None)
    elif (item := pull(iterator_field(sums, _SUM_SOURCE))) is DONE:
        return DONE
    elif (total := iterator_field(sums, _SUM_TOTAL)) is not DONE:
        function = iterator_field(sums, _SUM_FUNCTION)
        try:
            item = total + item if function is DONE else function(total, item)
        except StopIteration:
            if pull is next:
                raise
            return DONE
    set_iterator_field(sums, _SUM_TOTAL, item)
    return item


def product(*iterables: Any, repeat: Any = 1) -> Any:
    if type(repeat) is not int or repeat < 1:
        return call_unrecorded(_PRODUCT, *iterables, repeat=repeat)
    return over_iterators(_PRODUCT, 0, 0, *[(*tuple(iterable),) for iterable in iterables] * repeat)


def zip_longest(*iterables: Any, fillvalue: Any = None) -> Any:
    sources = [iter(iterable) for iterable in iterables]
    return make_iterator(_ZIP_LONGEST, len(sources), len(sources), fillvalue, *sources)


def _take_from_longest(zipped: Any, place: int) -> Any:
    """An item for this place in a row; or DONE if there is no such row."""
    source = iterator_field(zipped, place)
    try:
        item = iterator_field(zipped, _LONGEST_FILL) if source is DONE else advance(source)
    except BaseException:
        set_iterator_field(zipped, _LONGEST_ACTIVE, 0)
        raise
    if item is not DONE:
        return item
    active = iterator_field(zipped, _LONGEST_ACTIVE) - 1
    set_iterator_field(zipped, _LONGEST_ACTIVE, active)
    if active == 0:
        return DONE
    set_iterator_field(zipped, place, DONE)
    return iterator_field(zipped, _LONGEST_FILL)


def advance_zip_longest(zipped: Any, pull: Any = advance) -> Any:
    if iterator_field(zipped, _LONGEST_ACTIVE) == 0:
        return DONE
    row = []
    for place in range(_LONGEST_SOURCES, _LONGEST_SOURCES + iterator_field(zipped, _LONGEST_COUNT)):
        if (item := _take_from_longest(zipped, place)) is DONE:
            return DONE
        row.append(item)
    return tuple(row)


def pairwise(iterable: Any, /) -> Any:
    return make_iterator(_PAIRWISE, iter(iterable), DONE)


def advance_pairwise(pairs: Any, pull: Any = advance) -> Any:
    last = iterator_field(pairs, _PAIR_LAST)
    item = DONE
    try:
        if last is DONE and (source := iterator_field(pairs, _SOURCE)) is not DONE:
            set_iterator_field(pairs, _PAIR_LAST, last := pull(source))
        if last is not DONE and (source := iterator_field(pairs, _SOURCE)) is not DONE:
            item = pull(source)
    finally:
        if item is DONE:
            set_iterator_field(pairs, _SOURCE, DONE)
        set_iterator_field(pairs, _PAIR_LAST, item)
    return DONE if item is DONE else (last, item)


def starmap(function: Any, iterable: Any, /) -> Any:
    return make_iterator(_STARMAP, function, iter(iterable))


def advance_starmap(mapped: Any, pull: Any = advance) -> Any:
    args = pull(iterator_field(mapped, _STAR_SOURCE))
    try:
        return DONE if args is DONE else iterator_field(mapped, _STAR_FUNCTION)(*tuple(args))
    except StopIteration:
        if pull is next:
            raise
        return DONE


SUBSTITUTES = {
    _CHAIN: chain,
    _CHAIN.from_iterable: chain_from_iterable,
    _REPEAT: repeat,
    _ISLICE: islice,
    _ACCUMULATE: accumulate,
    _PRODUCT: product,
    _ZIP_LONGEST: zip_longest,
    _PAIRWISE: pairwise,
    _STARMAP: starmap,
}
STEPS = {
    _CHAIN: advance_chain,
    _REPEAT: advance_repeat,
    _ISLICE: advance_islice,
    _ACCUMULATE: advance_accumulate,
    _ZIP_LONGEST: advance_zip_longest,
    _PAIRWISE: advance_pairwise,
    _STARMAP: advance_starmap,
}
