"""Builtins and standard functions, for arguments that their C would call back into.

A fallback gets the real callable first. It is used when an argument is more than the callable's row allows.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections import OrderedDict, deque
from operator import index
from types import FunctionType
from typing import Any

from legato._core.intrinsics import (
    DONE,
    advance,
    call_special,
    call_unrecorded,
    held_by,
    is_subtype,
    lookup,
    reduced,
    sort_order,
    type_name,
)
from legato._prelude import BUILTINS, messages

__builtins__ = BUILTINS


def _drain(iterable: Any) -> list[Any]:
    items = []
    for item in iterable:
        items.append(item)
    return items


def _hinted_by(consume: Any) -> str:
    """Whose length this Python's builtin asks for: the iterable's, the iterator's, or nobody's."""
    asked = []

    def hint(self: Any) -> int:
        asked.append(type(self).__name__)
        return 0

    iterator = type("iterator", (), {"__iter__": lambda self: self, "__next__": iter(()).__next__, "__len__": hint})
    consume(type("iterable", (), {"__iter__": lambda _: iterator(), "__len__": hint})())
    return asked[-1] if asked else ""


_LIST_HINT, _TUPLE_HINT = _hinted_by([].extend), _hinted_by(tuple)


def _ask_for_length(subject: Any) -> None:
    """The answer only sizes a buffer, but a method that is written in Python may raise or have effects."""
    method = lookup(type(subject), "__len__")
    try:
        if type(method) is FunctionType:
            len(subject)
        if method is not DONE:
            return
    except TypeError:
        pass
    method = lookup(type(subject), "__length_hint__")
    try:
        hint = call_special(method, subject) if type(method) is FunctionType else NotImplemented
    except TypeError:
        return
    if hint is not NotImplemented and not isinstance(hint, int):
        raise TypeError(f"__length_hint__ must be an integer, not {type_name(hint)}")
    if hint is not NotImplemented and hint < 0:
        raise ValueError("__length_hint__() should return >= 0")


def _iterate_with_hint(iterable: Any, whose: str) -> Any:
    iterator = iter(iterable)
    if whose:
        _ask_for_length(iterable if whose == "iterable" else iterator)
    return iterator


def call_drained(callee: Any, place: int, /, *args: Any, **keywords: Any) -> Any:
    ready = list(args)
    if (callee is deque.extend or callee is deque.extendleft) and len(args) == 2 and not keywords:
        for item in args[1]:
            callee(args[0], (item,))
        return None
    ready[place] = items = []
    iterator = _iterate_with_hint(args[place], _LIST_HINT if callee is list else _TUPLE_HINT if callee is tuple else "")
    while (item := advance(iterator)) is not DONE:
        items.append(item)
    return callee(*ready, **keywords)


def call_on_keys(callee: Any, place: int, /, *args: Any, **keywords: Any) -> Any:
    """For the methods of sets. Each takes no more items than it needs, and keeps what it has done before an error."""
    name = callee.__name__ if len(args) == 2 and place == 1 and not keywords else ""
    if name == "update":
        for item in args[1]:
            set.add(args[0], item)
        return None
    if name == "difference_update":
        for item in args[1]:
            set.discard(args[0], item)
        return callee(args[0], ())  # which may shrink the table
    if name == "isdisjoint" or name == "issuperset":
        # Some releases of Python ask a generator expression's iterable for its iterator twice.
        for item in args[1]:  # noqa: SIM110
            if not callee(args[0], (item,)):
                return False
        return True
    if name.startswith("intersection") and lookup(type(args[1]), "__next__") is not DONE:
        return call_unrecorded(callee, *args)
    ready = list(args)
    ready[place] = items = []
    for item in args[place]:
        items.append(item)
        if lookup(type(item), "__hash__") is None:
            break
    return callee(*ready, **keywords)


def extend_list(callee: Any, items: list[Any], more: Any, /) -> Any:
    iterator = _iterate_with_hint(more, _LIST_HINT)
    while (item := advance(iterator)) is not DONE:
        list.append(items, item)
    return None if callee is list.extend else items


def _store_pairs(store: Any, target: Any, source: Any, keywords: dict[str, Any]) -> None:
    if source is not DONE and hasattr(source, "keys"):
        for key in _drain(source.keys()):
            store(target, key, source[key])
    elif source is not DONE:
        for number, pair in enumerate(source):
            if lookup(type(pair), "__iter__") is DONE and lookup(type(pair), "__getitem__") is DONE:
                raise messages.not_a_pair(number)
            pair = tuple(pair)
            if len(pair) != 2:
                raise ValueError(f"dictionary update sequence element #{number} has length {len(pair)}; 2 is required")
            store(target, pair[0], pair[1])
    for key, value in keywords.items():
        store(target, key, value)


def make_dict(callee: Any, source: Any, /, **keywords: Any) -> dict[Any, Any]:
    made: dict[Any, Any] = {}
    _store_pairs(dict.__setitem__, made, source, keywords)
    return made


def update_dict(callee: Any, target: Any, source: Any = DONE, /, **keywords: Any) -> Any:
    _store_pairs(dict.__setitem__, target, source, keywords)
    return target if callee is dict.__ior__ else None


def update_ordered(target: Any, source: Any = DONE, /, **keywords: Any) -> None:
    _store_pairs(operator.setitem, target, source, keywords)


def set_default(target: Any, key: Any, default: Any = None, /) -> Any:
    if dict.__contains__(target, key):
        return dict.get(target, key)
    dict.__setitem__(target, key, default)
    return default


def set_default_ordered(target: Any, /, key: Any, default: Any = None) -> Any:
    if key in target:
        return target[key]
    target[key] = default
    return default


def copy_ordered(source: OrderedDict[Any, Any], /) -> Any:
    made = type(source)()
    for key in OrderedDict.__iter__(source):
        made[key] = source[key]
    return made


def fill_default(target: Any, key: Any, /) -> Any:
    if target.default_factory is None:
        raise KeyError(key)
    target[key] = value = target.default_factory()
    return value


def count_elements(counts: Any, items: Any, /) -> None:
    for item in items:
        counts[item] = counts.get(item, 0) + 1


def with_plain_index(callee: Any, sequence: Any, place: Any, /, *rest: Any) -> Any:
    if type(place) is slice:
        parts = place.start, place.stop, place.step
        if all(part is None or lookup(type(part), "__index__") is not DONE for part in parts):
            return callee(sequence, slice(*[None if part is None else index(part) for part in parts]), *rest)
    elif type(place) is not int and lookup(type(place), "__index__") is not DONE:
        return callee(sequence, index(place), *rest)
    return call_unrecorded(callee, sequence, place, *rest)


def store_in_list(callee: Any, items: list[Any], place: Any, value: Any, /) -> Any:
    if type(place) is slice and type(value) is not list:
        return callee(items, place, _drain(value))
    return with_plain_index(callee, items, place, value)


def _find(sequence: Any, wanted: Any, start: int = 0) -> int:
    base: Any = list if is_subtype(type(sequence), list) else tuple
    while start < base.__len__(sequence):
        item = base.__getitem__(sequence, start)
        if item is wanted or item == wanted:
            return start
        start += 1
    return -1


def sequence_contains(callee: Any, sequence: Any, wanted: Any, /) -> bool:
    return _find(sequence, wanted) >= 0


def sequence_index(callee: Any, sequence: Any, wanted: Any, /, *bounds: Any) -> Any:
    if bounds:
        return call_unrecorded(callee, sequence, wanted, *bounds)
    place = _find(sequence, wanted)
    if place < 0:
        raise ValueError(messages.not_in_list(wanted) if callee is list.index else "tuple.index(x): x not in tuple")
    return place


def list_remove(callee: Any, items: list[Any], wanted: Any, /) -> None:
    place = _find(items, wanted)
    if place < 0:
        raise ValueError("list.remove(x): x not in list")
    list.__delitem__(items, place)


def compare_sequences(callee: Any, left: Any, right: Any, /) -> Any:
    base, name = callee.__objclass__, callee.__name__
    if not is_subtype(type(right), base):
        return NotImplemented
    is_equality = name == "__eq__" or name == "__ne__"
    if base is list and is_equality and base.__len__(left) != base.__len__(right):
        return name == "__ne__"
    for first, second in zip(base.__iter__(left), base.__iter__(right)):  # noqa: B905
        if not (first is second or first == second):
            return name == "__ne__" if is_equality else _COMPARISONS[name](first, second)
    return _COMPARISONS[name](base.__len__(left), base.__len__(right))


_COMPARISONS = {f"__{name}__": getattr(operator, name) for name in ("lt", "le", "eq", "ne", "gt", "ge")}


def compare_dicts(callee: Any, left: Any, right: Any, /) -> Any:
    if not is_subtype(type(right), dict):
        return NotImplemented
    equal = dict.__len__(left) == dict.__len__(right)
    for key, first in dict.items(left) if equal else ():
        second = dict.get(right, key, DONE)
        if second is DONE or not (first is second or first == second):
            equal = False
            break
    return equal is (callee is dict.__eq__)


def any_of(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


def all_of(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


_NUMBERS = frozenset({int, bool, float, complex})


def add_up(callee: Any, iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, (str, bytes, bytearray)):
        return call_unrecorded(callee, iterable, start)
    iterator = iter(iterable)
    # Leading numbers are left to the builtin, which may add floats more exactly than `+` does.
    numbers = []
    item = advance(iterator)
    while type(item) in _NUMBERS and type(start) in _NUMBERS:
        numbers.append(item)
        item = advance(iterator)
    total = callee(numbers, start) if numbers else start
    while item is not DONE:
        total = total + item
        item = advance(iterator)
    return total


def multiply(callee: Any, iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


def extreme(callee: Any, first: Any, /, *more: Any, key: Any = None, default: Any = DONE) -> Any:
    if more and default is not DONE:
        return call_unrecorded(callee, first, *more, key=key, default=default)
    best = best_key = DONE
    for item in (first, *more) if more else first:
        item_key = item if key is None else key(item)
        if best is DONE or (item_key > best_key if callee is max else item_key < best_key):
            best, best_key = item, item_key
    if best is DONE and default is DONE:
        return callee(())
    return default if best is DONE else best


def power(callee: Any, /, base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else call_unrecorded(callee, base, exp, mod)


_MOST_CASES = 64


def _deciding_parts(items: list[Any]) -> list[Any]:
    """Tuples that all begin with different ints are ordered by those, whatever else they hold."""
    if len(items) > _MOST_CASES or not all(type(item) is tuple and item and type(item[0]) is int for item in items):
        return items
    firsts = [item[0] for item in items]
    return firsts if all(firsts[place] not in firsts[:place] for place in range(len(firsts))) else items


def sort_copy(callee: Any, iterable: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    items = list(iterable)
    order, error = sort_order(_deciding_parts(items) if key is None else [key(item) for item in items], reverse)
    if error is not None:
        raise error
    return [items[place] for place in order]


def sort_list(callee: Any, items: list[Any], /, *, key: Any = None, reverse: Any = False) -> None:
    """The list is empty meanwhile, and a comparison that fails leaves it half sorted."""
    if type(reverse) is not bool:
        return call_unrecorded(callee, items, key=key, reverse=reverse)  # type: ignore[no-any-return]
    saved = list.copy(items)
    list.clear(items)
    try:
        order, error = sort_order(saved if key is None else [key(item) for item in saved], reverse)
        saved = [saved[place] for place in order]
        is_changed = list.__len__(items) > 0
    finally:
        list.__setitem__(items, slice(None), saved)
    if error is not None:
        raise error
    if is_changed:
        raise ValueError("list modified during sort")


def reduce(function: Any, iterable: Any, initial: Any = DONE, /, **keywords: Any) -> Any:
    if keywords:
        if messages.MINOR < 14 or initial is not DONE or list(keywords) != ["initial"]:
            given = () if initial is DONE else (initial,)
            return call_unrecorded(functools.reduce, function, iterable, *given, **keywords)
        initial = keywords["initial"]
    for item in iterable:
        initial = item if initial is DONE else function(initial, item)
    if initial is DONE:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial


# For each builtin that converts: the methods that it asks in turn, and the type that it wants of them.
_CONVERSIONS: dict[Any, tuple[tuple[str, ...], Any]] = {
    int: (("__int__", "__index__"), int),
    float: (("__float__",), float),
    index: (("__index__",), int),
    str: (("__str__",), str),
    repr: (("__repr__",), str),
    format: (("__format__",), str),
    hash: (("__hash__",), int),
    round: (("__round__",), None),
}


def convert(callee: Any, value: Any = DONE, /, *args: Any, **keywords: Any) -> Any:
    names, wanted = _CONVERSIONS[callee]
    if value is not DONE and not keywords and len(args) <= (callee is format or callee is round):
        for name in names:
            method = lookup(type(value), name)
            if method is not DONE and method is not None:
                given = ("",) if callee is format and not args else () if args == (None,) else args
                return _converted(callee, type(value), name, wanted, call_special(method, value, *given))
    return call_unrecorded(callee, **keywords) if value is DONE else call_unrecorded(callee, value, *args, **keywords)


def _converted(callee: Any, kind: type, name: str, wanted: Any, result: Any) -> Any:
    if wanted is None or (type(result) is wanted and callee is not hash):
        return result
    if callee is hash and type(result) is int:
        return result if -(1 << 63) <= result < 1 << 63 and result != -1 else hash(result)
    # The real builtin knows what to make of an odd result: an error, a warning or a conversion.
    names = {name: lambda *_: result, "__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return call_unrecorded(callee, type(kind.__name__, (), names)())


def make_range(callee: Any, /, *bounds: Any) -> Any:
    return callee(*[index(bound) for bound in bounds])


_PLACEHOLDER = getattr(functools, "Placeholder", DONE)


def call_partial(bound: Any, /, *args: Any, **keywords: Any) -> Any:
    first = bound.args
    if _PLACEHOLDER is not DONE and (holes := [place for place, arg in enumerate(first) if arg is _PLACEHOLDER]):
        if len(args) < len(holes):
            return call_unrecorded(functools.partial.__call__, bound, *args, **keywords)
        first = list(first)
        for number, place in enumerate(holes):
            first[place] = args[number]
        args = args[len(holes) :]
    return bound.func(*first, *args, **{**bound.keywords, **keywords})


def shadowed_dict(kind: type) -> Any:
    """For `inspect.getattr_static`, which would go through weak references and a cache."""
    return _FIND_SHADOWED(*[lambda base=base: base for base in _MRO.__get__(kind)])


_MRO = vars(type)["__mro__"]
_FIND_SHADOWED: Any = inspect.unwrap(getattr(inspect, "_shadowed_dict_from_weakref_mro_tuple", len))
INSPECT_SUBSTITUTES = {} if _FIND_SHADOWED is len else {vars(inspect)["_shadowed_dict"]: shadowed_dict}


def is_none(value: Any, /) -> bool:
    return value is None


def is_not_none(value: Any, /) -> bool:
    return value is not None


def call_static(method: Any, /, *args: Any, **keywords: Any) -> Any:
    return method.__func__(*args, **keywords)


def call_itemgetter(getter: Any, source: Any, /) -> Any:
    keys = reduced(getter)[0]
    return source[keys[0]] if len(keys) == 1 else tuple([source[key] for key in keys])


def call_attrgetter(getter: Any, source: Any, /) -> Any:
    values = [reduce(getattr, path.split("."), source) for path in reduced(getter)[0]]
    return values[0] if len(values) == 1 else tuple(values)


def call_compiled(compiled: Any, /, *args: Any, **keywords: Any) -> Any:
    return compiled._target(*args, **keywords)


def call_any(callee: Any, /, *args: Any, **keywords: Any) -> Any:
    """The root of a compiled callable that is not a Python function."""
    return callee(*args, **keywords)


def proxy_getitem(proxy: Any, key: Any, /) -> Any:
    return held_by(proxy)[key]


def proxy_contains(proxy: Any, key: Any, /) -> bool:
    return key in held_by(proxy)


def proxy_length(proxy: Any, /) -> int:
    return len(held_by(proxy))


def proxy_iterate(proxy: Any, /) -> Any:
    return iter(held_by(proxy))


def proxy_get(proxy: Any, key: Any, default: Any = None, /) -> Any:
    return held_by(proxy).get(key, default)


def proxy_keys(proxy: Any, /) -> Any:
    return held_by(proxy).keys()


def proxy_values(proxy: Any, /) -> Any:
    return held_by(proxy).values()


def proxy_items(proxy: Any, /) -> Any:
    return held_by(proxy).items()


def proxy_copy(proxy: Any, /) -> Any:
    return held_by(proxy).copy()


def view_length(view: Any, /) -> Any:
    held = held_by(view)
    return dict.__len__(held) if is_subtype(type(held), dict) else call_unrecorded(len, view)


def keys_contain(view: Any, key: Any, /) -> Any:
    held = held_by(view)
    return dict.__contains__(held, key) if is_subtype(type(held), dict) else call_unrecorded(view.__contains__, key)
