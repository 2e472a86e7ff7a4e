"""What the markers return, and what is inlined for a function that a framework has marked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from legato._core.intrinsics import call_apart, call_disabled, call_leaf, graph_break


def disabled(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return call_disabled(function, *args, **keywords)

    return wrapper


def as_leaf(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return call_leaf(function, *args, **keywords)

    return wrapper


def calling(callee: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return callee(*args, **keywords)

    return wrapper


def run_disabled(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return call_disabled(function, *args, **keywords)


def run_leaf(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return call_leaf(function, *args, **keywords)


def run_apart(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """For a scheduler's step. It has no tensor work, and each of its paths would have the optimizer recorded anew."""
    return call_apart(function, *args, **keywords)


def run_wrapped(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """For a wrapper that only keeps another compiler away."""
    return function.__wrapped__(*args, **keywords)


def run_graph_break(function: Any, /, *args: Any, **keywords: Any) -> None:
    graph_break()


def run_fallback(function: Any, /, *args: Any, **keywords: Any) -> None:
    """For a request to leave the rest to CPython. Capture can go on after it."""
    graph_break()


def run_true(function: Any, /) -> bool:
    """For the question whether the code is being captured."""
    return True


def run_nothing(function: Any, /, *args: Any, **keywords: Any) -> None:
    """For another compiler's book-keeping."""
