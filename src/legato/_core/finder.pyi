"""Watches the calls of functions, and has them compiled once that is due. `legato._finder` drives it."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from legato._core import Compiled

def start(
    notice: Callable[[Any], None], take: Callable[[FunctionType, tuple[Any, ...], int, bool, bool], Compiled | None]
) -> None:
    """From now on, the script's own functions are watched too.

    `notice` gets the first argument of a scout, once for each class at each place. `take` gets a function that is about
    to be called, its arguments, its kind, whether it is a method, and whether only its loops are wanted. It gives what
    makes that function's calls from then on, or None.
    """

def stop() -> None:
    """Every function runs as it did before."""

def watch(function: FunctionType, kind: int) -> None:
    """`kind` is a `legato._finder.Kind`."""
