"""Generators' methods, iterators that call back, and how to make an iterator or a view anew."""

from __future__ import annotations

import itertools as real_itertools
import math
import re
from collections import OrderedDict, deque
from collections.abc import Iterator
from functools import partial
from operator import attrgetter, index, is_, itemgetter
from types import BuiltinMethodType, MappingProxyType, MethodType, MethodWrapperType, TracebackType
from typing import Any
from warnings import warn

from legato._core.intrinsics import (
    DONE,
    advance,
    bind_special,
    bump,
    call_special,
    call_unrecorded,
    held_by,
    is_finished,
    is_subtype,
    iterator_field,
    lookup,
    make_iterator,
    over_iterators,
    product_state,
    reduced,
    report_unraisable,
    reraise,
    resume,
    returned_by,
    set_iterator_field,
    size_of,
    skip,
    type_name,
)
from legato._prelude import BUILTINS, itertools, messages, newer_syntax
from legato._prelude.messages import MINOR

__builtins__ = BUILTINS


def _outcome(generator: Any, value: Any) -> Any:
    if value is not DONE:
        return value
    returned = returned_by(generator)
    raise StopIteration if returned is None else StopIteration(returned)


def generator_send(generator: Any, value: Any = None, /) -> Any:
    if is_finished(generator):
        raise StopIteration
    return _outcome(generator, resume(generator, value, False))


def generator_throw(generator: Any, kind: Any, value: Any = DONE, traceback: Any = None, /) -> Any:
    if value is DONE:
        value = None
    elif MINOR >= 12:
        warn(messages.OLD_THROW, DeprecationWarning, stacklevel=1)
    if traceback is not None and type(traceback) is not TracebackType:
        raise TypeError("throw() third argument must be a traceback object")
    if isinstance(kind, type) and issubclass(kind, BaseException):
        if not isinstance(value, kind):
            value = kind() if value is None else kind(*value) if isinstance(value, tuple) else kind(value)
        if not isinstance(value, BaseException):
            value = TypeError(
                f"calling {kind!r} should have returned an instance of BaseException, not {type_name(value)}"
            )
    elif not isinstance(kind, BaseException):
        raise TypeError(f"exceptions must be classes or instances deriving from BaseException, not {type_name(kind)}")
    elif value is not None:
        raise TypeError("instance exception may not have a separate value")
    else:
        value = kind
    if traceback is not None and traceback is not value.__traceback__:
        value.__traceback__ = traceback
    if is_finished(generator):
        context = value.__context__
        try:
            reraise(value)
        finally:
            value.__context__ = context  # no frame runs, so nothing is chained
    return _outcome(generator, resume(generator, value, True))


def generator_close(generator: Any, /) -> Any:
    if is_finished(generator):
        return None
    try:
        value = resume(generator, GeneratorExit(), True)
    except GeneratorExit:
        return None
    if value is not DONE:
        raise RuntimeError("generator ignored GeneratorExit")
    return returned_by(generator) if MINOR >= 13 else None


def drop_generator(generator: Any) -> None:
    """Its finalizer. It must not raise, since it runs between two instructions."""
    try:
        generator_close(generator)
    except BaseException as error:
        report_unraisable(error, generator)


def delegate_send(value: Any, receiver: Any) -> tuple[bool, Any]:
    """One turn of a `yield from`: whether the receiver has finished, and what it returned or yielded."""
    try:
        return False, (next(receiver) if value is None else receiver.send(value))
    except StopIteration as stop:
        return True, stop.value


def delegate_throw(exception: BaseException, receiver: Any) -> tuple[bool, Any]:
    closing = isinstance(exception, GeneratorExit)
    try:
        method = getattr(receiver, "close" if closing else "throw", None)
    except Exception as error:
        if not closing:
            raise
        method = None
        report_unraisable(error, receiver)
    if method is not None and closing:
        method()
    if method is None or closing:
        reraise(exception)
    try:
        return False, method(exception)
    except StopIteration as stop:
        return True, stop.value


_PLACE, _SEQUENCE = range(2)
_CALLABLE, _SENTINEL = range(2)
_BY_INDEX = type(iter(type("Indexed", (), {"__getitem__": None})()))
_BY_CALLS = type(iter(int, 0))
_SCANNER = type(re.compile("").scanner(""))  # type: ignore[attr-defined]


def advance_by_index(iterator: Any, pull: Any = advance) -> Any:
    sequence = iterator_field(iterator, _SEQUENCE)
    try:
        item = DONE if sequence is DONE else sequence[iterator_field(iterator, _PLACE)]
    except (IndexError, StopIteration):
        item = DONE
    if item is DONE:
        set_iterator_field(iterator, _SEQUENCE, DONE)
    else:
        set_iterator_field(iterator, _PLACE, iterator_field(iterator, _PLACE) + 1)
    return item


def advance_rows(iterator: Any, pull: Any = advance) -> Any:
    """The same over a tensor, by its length rather than until an op fails."""
    shape = iterator_field(iterator, _SEQUENCE).shape
    if len(shape) > 0 and iterator_field(iterator, _PLACE) >= shape[0]:
        set_iterator_field(iterator, _SEQUENCE, DONE)
    return advance_by_index(iterator)


def iterate_by_row(tensor: Any) -> Any:
    return make_iterator(_BY_INDEX, 0, tensor) if len(tensor.shape) > 0 else call_unrecorded(iter, tensor)


def advance_reversed(iterator: Any, pull: Any = advance) -> Any:
    place = iterator_field(iterator, _PLACE)
    item = DONE
    try:
        if place >= 0:
            item = iterator_field(iterator, _SEQUENCE)[place]
    except (IndexError, StopIteration):
        pass
    finally:
        set_iterator_field(iterator, _PLACE, -1 if item is DONE else iterator_field(iterator, _PLACE) - 1)
        if item is DONE:
            set_iterator_field(iterator, _SEQUENCE, DONE)
    return item


def count_on(at: int, stop: int, step: int) -> Iterator[int]:
    """`csrc/interp/iterator_state.cpp` reads its variables."""
    while True:
        yield at
        at += step
        if not (at < stop if step > 0 else at > stop):
            return


def count_range(*bounds: Any) -> Any:
    """`range(*bounds)` where it is only iterated over. Its bounds and its place may be dynamic."""
    if not 1 <= len(bounds) <= 3:
        return range(*bounds)
    first = index(bounds[0])
    start, stop = (first, index(bounds[1])) if len(bounds) > 1 else (0, first)
    step = index(bounds[2]) if len(bounds) > 2 else 1
    if step == 0:
        return range(0, 0, 0)
    counter = count_on(start - step, stop, step)
    advance(counter)  # so that it stands at the same place before its first turn as before any other
    return counter


def reduce_counter(counter: Any) -> tuple[Any, ...]:
    """`__reduce__` of a generator that walks a dynamic range or a tensor's rows, inside a `zip` or the like."""
    names = counter.gi_frame.f_locals if counter.gi_frame is not None else {}
    if "at" in names:
        return iter, (range(names["at"] + names["step"], names["stop"], names["step"]),)
    return (iter, (names["tensor"],), names.get("row", -1) + 1) if "tensor" in names else (iter, ((),))


def iterate_by_protocol(iterable: Any) -> Any:
    method = lookup(type(iterable), "__iter__")
    if method is DONE and lookup(type(iterable), "__getitem__") is not DONE:
        return make_iterator(_BY_INDEX, 0, iterable)
    if method is DONE or method is None:
        raise TypeError(f"'{type_name(iterable)}' object is not iterable")
    iterator = call_special(method, iterable)
    if lookup(type(iterator), "__next__") is DONE:
        raise TypeError(messages.bad_iterator(iterable, iterator))
    return iterator


def reverse_by_protocol(sequence: Any) -> Any:
    method = lookup(type(sequence), "__reversed__")
    if method is None or (method is DONE and lookup(type(sequence), "__getitem__") is DONE):
        raise TypeError(f"'{type_name(sequence)}' object is not reversible")
    return make_iterator(reversed, len(sequence) - 1, sequence) if method is DONE else call_special(method, sequence)


def call_until(function: Any, sentinel: Any) -> Any:
    if not callable(function):
        raise TypeError(messages.SENTINEL_NEEDS_CALLABLE)
    return make_iterator(_BY_CALLS, function, sentinel)


def advance_by_call(iterator: Any, pull: Any = advance) -> Any:
    function = iterator_field(iterator, _CALLABLE)
    try:
        value = DONE if function is DONE else function()
    except StopIteration:
        value = DONE
    sentinel = iterator_field(iterator, _SENTINEL)
    try:
        if value is not DONE and sentinel is not DONE and not (value is sentinel or sentinel == value):
            return value
    except StopIteration:
        if pull is next:
            raise
        return DONE
    set_iterator_field(iterator, _CALLABLE, DONE)
    set_iterator_field(iterator, _SENTINEL, DONE)
    return DONE


def scans_text(iterator: Any) -> bool:
    function = iterator_field(iterator, _CALLABLE)
    return isinstance(function, BuiltinMethodType) and type(function.__self__) is _SCANNER


def advance_by_method(method: Any, iterator: Any) -> Any:
    try:
        return call_special(method, iterator)
    except StopIteration:
        return DONE


def next_or_default(iterator: Any, default: Any) -> Any:
    item = advance(iterator)
    return default if item is DONE else item


def next_or_raise(iterator: Any, /) -> Any:
    item = advance(iterator)
    if item is DONE:
        raise StopIteration
    return item


def next_by_step(step: Any, iterator: Any) -> Any:
    item = step(iterator, next)
    if item is DONE:
        raise StopIteration
    return item


def call_on_iterators(callee: Any, first: int, last: int, /, *args: Any, **keywords: Any) -> Any:
    """For `zip` and the like."""
    ready = list(args)
    for place in range(first, last):
        ready[place] = iter(args[place])
    return over_iterators(callee, first, last, *ready, **keywords)


def _advance_all(iterators: tuple[Any, ...], pull: Any) -> list[Any]:
    items = []
    for iterator in iterators:
        item = pull(iterator)
        if item is DONE:
            break
        items.append(item)
    return items


def _refuse_uneven(name: str, iterators: tuple[Any, ...], count: int) -> None:
    problem = "shorter"
    if count == 0:
        problem = "longer"
        count = 1
        while count < len(iterators) and advance(iterators[count]) is DONE:
            count += 1
    if count < len(iterators):
        others = " 1" if count == 1 else f"s 1-{count}"
        raise ValueError(f"{name}() argument {count + 1} is {problem} than argument{others}")


def advance_zip(zipped: Any, pull: Any = advance) -> Any:
    iterators, strict = reduced(zipped)
    items = _advance_all(iterators, advance if strict else pull)
    if items and len(items) == len(iterators):
        return tuple(items)
    if strict:
        _refuse_uneven("zip", iterators, len(items))
    return DONE


def advance_enumerate(counted: Any, pull: Any = advance) -> Any:
    item = pull(reduced(counted)[0][0])
    return DONE if item is DONE else (bump(counted), item)


def advance_map(mapped: Any, pull: Any = advance) -> Any:
    parts, strict = reduced(mapped)
    items = _advance_all(parts[1:], advance if strict else pull)
    if strict:
        _refuse_uneven("map", parts[1:], len(items))
    try:
        return parts[0](*items) if len(items) == len(parts) - 1 else DONE
    except StopIteration:
        if pull is next:
            raise
        return DONE


def advance_filter(filtered: Any, pull: Any = advance) -> Any:
    function, iterator = reduced(filtered)[0]
    while True:
        item = pull(iterator)
        try:
            if item is DONE or (item if function is None else function(item)):
                return item
        except StopIteration:
            if pull is next:
                raise
            return DONE


_SAMPLES: tuple[Any, ...] = (
    [],
    (),
    "",
    "\u0101",
    b"",
    range(0),
    set(),
    {},
    {}.values(),
    {}.items(),
    OrderedDict(),
    deque(),
)
_BACKWARD: tuple[Any, ...] = ([], (), deque(), {}, {}.values(), {}.items())
SIMPLE_ITERATORS = frozenset(
    {type(iter(one)) for one in _SAMPLES} | {type(reversed(one)) for one in _BACKWARD} | {real_itertools.product}
)
_INDEXED: tuple[Any, ...] = ([], (), "", "\u0101", b"", range(0))
STEPPING_ITERATORS = (SIMPLE_ITERATORS - {real_itertools.product}) - {
    type(walk(one)) for one in _INDEXED for walk in (iter, reversed)
}
_COMBINERS = {zip: advance_zip, enumerate: advance_enumerate, map: advance_map, filter: advance_filter}
ITERATOR_STEPS: dict[Any, Any] = {
    **_COMBINERS,
    **itertools.STEPS,
    _BY_INDEX: advance_by_index,
    _BY_CALLS: advance_by_call,
    reversed: advance_reversed,
}

_VIEW_MAKERS = [(kind, getattr(kind, name)) for kind in (dict, OrderedDict) for name in ("keys", "values", "items")]
VIEWS = {type(make(kind())): make for kind, make in _VIEW_MAKERS}
_DICT_WALKS = {type(start(make({}))): (start, make) for _, make in _VIEW_MAKERS[:3] for start in (iter, reversed)}


def _same_items(left: list[Any], right: list[Any]) -> bool:
    return len(left) == len(right) and all(
        a is b or (type(a) is type(b) is tuple and all(map(is_, a, b))) for a, b in zip(left, right, strict=True)
    )


def _call_over_dict(iterator: Any, items: dict[Any, Any], remaining: list[Any]) -> tuple[Any, ...] | None:
    """The iterator does not say which view it is of, so this finds the one that has the same items left."""
    taken = size_of(items) - len(remaining)
    for kind, make in _VIEW_MAKERS:
        for start in (iter, reversed) if isinstance(items, kind) else ():
            candidate = start(make(items))
            skip(candidate, taken)
            if type(candidate) is type(iterator) and _same_items(list(candidate), remaining):
                return start, (make(items),), skip, taken
    return None


def constructor_call_for(value: Any) -> tuple[Any, ...] | None:
    """`(callee, args)` that make an equal object, perhaps with `(method, argument)` to call on it; or None.

    The callee and the method are C, since a replay calls them. The arguments are rebuilt in their turn.
    """
    kind = type(value)
    if kind in VIEWS:
        return VIEWS[kind], (held_by(value),)
    if kind is MappingProxyType:
        return kind, (held_by(value),)
    if kind is MethodType:
        return kind, (value.__func__, value.__self__)
    if kind is BuiltinMethodType or kind is MethodWrapperType:
        owner = getattr(value, "__objclass__", type(value.__self__))
        method = lookup(owner, value.__name__)
        fits = type(method) in _C_METHODS and bind_special(method, value.__self__) == value
        return (bind_special, (method, value.__self__)) if fits else None
    if kind in newer_syntax.ARGUMENTS:
        return kind, newer_syntax.ARGUMENTS[kind](value)
    if kind is super:
        return kind, (value.__thisclass__, value.__self__)
    if kind is float:  # a NaN, of which each call must make its own
        return kind, ("-nan" if math.copysign(1, value) < 0 else "nan",)
    if kind is complex:
        return kind, (value.real, value.imag)
    if kind is real_itertools.product:
        pools, taken = product_state(value)
        return (kind, pools, skip, taken) if taken >= 0 else (kind, ((),), skip, 1)
    if kind is partial:
        return kind, (value.func,), kind.__setstate__, (value.func, value.args, value.keywords, vars(value) or None)
    if kind is type(iter(set())):  # it does not tell its place
        return None
    if kind in SIMPLE_ITERATORS or kind in _COMBINERS or kind is itemgetter or kind is attrgetter:
        try:
            callee, args, *state = value.__reduce__()
        except RuntimeError:  # its container has changed size
            return None
        if kind in _DICT_WALKS and held_by(value) is None:  # it has run out, and would come back as a list's
            start, make = _DICT_WALKS[kind]
            return start, (make({}),), skip, 1
        if kind in SIMPLE_ITERATORS and is_subtype(type(held_by(value)), dict):
            return _call_over_dict(value, held_by(value), args[0])
        if kind in _COMBINERS:
            first = 0 if kind is zip or kind is enumerate else 1
            callee, args = over_iterators, (kind, first, 1 if kind is enumerate else len(args), *args)
        return (callee, args, kind.__setstate__, state[0]) if state and state[0] is not None else (callee, args)
    return None


_C_METHODS = (type(list.append), type(list.__len__))
