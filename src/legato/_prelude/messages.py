"""The error messages that differ between CPython's versions."""

from __future__ import annotations

import sys
from typing import Any

from legato._core.intrinsics import DONE, lookup, size_of, type_name
from legato._prelude import BUILTINS

__builtins__ = BUILTINS

MINOR = sys.version_info.minor


def _complaint_of(mistake: Any) -> str:
    """CPython's own words, for those that are fixed. Some differ even between the releases of one version."""
    try:
        mistake(0)
    except TypeError as error:
        return str(error)
    raise AssertionError("it was no mistake")


def _match_as_class(value: Any) -> None:
    match value:
        case value():
            pass


NOT_A_CLASS_PATTERN = _complaint_of(_match_as_class)
SENTINEL_NEEDS_CALLABLE = _complaint_of(lambda value: iter(value, value))
OLD_THROW = "the (type, exc, tb) signature of throw() is deprecated, use the single-arg signature instead."


def full_type_name(value: Any) -> str:
    kind = type(value)
    module = kind.__module__
    if type(module) is not str or module == "builtins" or module == "__main__":
        return kind.__qualname__
    return f"{module}.{kind.__qualname__}"


def describe_function(function: Any) -> str:
    name = getattr(function, "__qualname__", DONE)
    if name is DONE:
        return str(function)
    module = getattr(function, "__module__", None)
    return f"{name}()" if module is None or module == "builtins" else f"{module}.{name}()"


def too_many_values(value: Any, count: int) -> str:
    kind = type(value)
    is_counted = MINOR >= 14 and (kind is list or kind is tuple or kind is dict)
    return f"too many values to unpack (expected {count}{f', got {size_of(value)}' if is_counted else ''})"


def not_a_mapping(value: Any) -> str:
    return f"'{full_type_name(value) if MINOR >= 15 else type_name(value)}' object is not a mapping"


def bad_star(value: Any) -> str:
    return f"Value after * must be an iterable, not {type_name(value)}"


def bad_star_argument(function: Any, value: Any) -> str:
    if MINOR >= 15:
        return bad_star(value)
    return f"{describe_function(function)} argument after * must be an iterable, not {type_name(value)}"


def bad_double_star_argument(function: Any, value: Any) -> str:
    if MINOR >= 15:
        return f"Value after ** must be a mapping, not {full_type_name(value)}"
    return f"{describe_function(function)} argument after ** must be a mapping, not {type_name(value)}"


def not_a_context_manager(manager: Any, missed: str) -> str:
    complaint = "object does not support the context manager protocol"
    if MINOR < 14:
        return f"'{type_name(manager)}' {complaint}{' (missed __exit__ method)' if missed == '__exit__' else ''}"
    text = f"'{full_type_name(manager)}' {complaint} (missed {missed} method)"
    for name in ("__aenter__", "__aexit__"):
        if lookup(type(lookup(type(manager), name)), "__get__") is DONE:
            return text
    return f"{text} but it supports the asynchronous context manager protocol. Did you mean to use 'async with'?"


def bad_truth(instance: Any, result: Any) -> str:
    if MINOR >= 15:
        return f"{full_type_name(instance)}.__bool__() must return a bool, not {full_type_name(result)}"
    return f"__bool__ should return bool, returned {type_name(result)}"


def bad_iterator(iterable: Any, result: Any) -> str:
    if MINOR >= 15:
        return f"{full_type_name(iterable)}.__iter__() must return an iterator, not {full_type_name(result)}"
    return f"iter() returned non-iterator of type '{type_name(result)}'"


def not_a_container(value: Any) -> str:
    return f"argument of type '{type_name(value)}' is not {'a container or ' if MINOR >= 14 else ''}iterable"


def not_in_list(wanted: Any) -> str:
    return "list.index(x): x not in list" if MINOR >= 14 else f"{wanted!r} is not in list"


def not_a_pair(number: int) -> TypeError:
    text = f"convert dictionary update sequence element #{number} to a sequence"
    if MINOR < 14:
        return TypeError(f"cannot {text}")
    error = TypeError("object is not iterable")
    error.__notes__ = [f"Cannot {text}"]
    return error
