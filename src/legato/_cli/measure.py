"""One call, timed eagerly and under Legato. Each has its own copy of the arguments and of the model."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import importlib
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from legato import _core
from legato._records import Stats
from legato._reports import stats

# The recorded call and the first replays are compared, and left out of the steady time.
_COMPARED = 4
_FEWEST_TIMED = 3
_RANDOM_STATES = (
    ("random", "getstate", "setstate"),
    ("numpy.random", "get_state", "set_state"),
    ("torch", "get_rng_state", "set_rng_state"),
    ("paddle", "get_rng_state", "set_rng_state"),
)


@dataclasses.dataclass(frozen=True)
class Times:
    first: float
    steady: float


@dataclasses.dataclass(frozen=True)
class Comparison:
    eager: Times
    compiled: Times
    difference: float | None
    """None if the results hold no numbers."""
    is_repeatable: bool
    """Two eager calls give the same."""
    stats: Stats


def _arrays(value: Any, seen: set[int]) -> Iterator[Any]:
    """Copies of the tensors and the numbers in a result."""
    import numpy as np

    if hasattr(value, "detach") and hasattr(value, "dtype"):
        value = value.detach().cpu()
        yield np.array((value if value.is_complex() else value.double()).numpy())
    elif isinstance(value, np.ndarray | np.generic | int | float | complex):
        array = np.asarray(value)
        yield from [array.astype(complex if array.dtype.kind == "c" else float)] if array.dtype.kind in "biufc" else ()
    elif id(value) not in seen and not callable(value):
        seen.add(id(value))
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for part in value if isinstance(value, list | tuple) else fields.values():
            yield from _arrays(part, seen)


def _difference(expected: list[Any], actual: list[Any]) -> float:
    import numpy as np

    if [one.shape for one in expected] != [one.shape for one in actual]:
        return math.inf
    largest = 0.0
    for one, other in zip(expected, actual, strict=True):
        with np.errstate(all="ignore"):
            gaps = np.where((one == other) | (np.isnan(one) & np.isnan(other)), 0, abs(one - other))
        largest = max(largest, float(np.where(np.isnan(gaps), math.inf, gaps).max(initial=0)))
    return largest


class _Contender:
    def __init__(self, call: tuple[_core.Compiled, tuple[Any, ...], dict[str, Any]], is_eager: bool) -> None:
        # What cannot be copied, such as a tensor inside an autograd graph, is shared.
        with contextlib.suppress(Exception):
            call = copy.deepcopy(call)
        self.compiled, self.args, self.keywords = call
        self.is_eager = is_eager
        self.seconds: list[float] = []

    def run(self) -> Any:
        function = self.compiled._target if self.is_eager else self.compiled
        _core.reports.pause(self.is_eager)
        try:
            began = time.perf_counter()
            result = function(*self.args, **self.keywords)
            self.seconds.append(time.perf_counter() - began)
        finally:
            _core.reports.pause(False)
        return result

    def outcome(self) -> list[Any]:
        """What it returns; or if that holds no numbers, what has become of its arguments."""
        return list(_arrays(self.run(), set())) or list(_arrays((self.args, self.keywords), set()))

    def times(self) -> Times:
        return Times(self.seconds[0], statistics.median(self.seconds[_COMPARED:]))


def _random_state() -> Callable[[], None]:
    """A function that brings back the present one."""
    importlib.import_module("numpy.random")  # NumPy would only do so at the first draw
    modules = [(sys.modules[name], get, put) for name, get, put in _RANDOM_STATES if name in sys.modules]
    states = [(getattr(module, put), getattr(module, get)()) for module, get, put in modules]

    def restore() -> None:
        for put, state in states:
            put(state)

    return restore


def compare(
    compiled: _core.Compiled,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    seconds: float,
    show_progress: Callable[[float], None],
) -> Comparison:
    """They take turns for about `seconds`. What they print is dropped."""
    rewind = _random_state()

    def outcome(contender: _Contender) -> list[Any]:
        rewind()
        return contender.outcome()

    eager, legato = (_Contender((compiled, args, keywords), is_eager) for is_eager in (True, False))
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere), contextlib.ExitStack() as ending:
        ending.callback(rewind)
        # The framework's own lazy set-up counts against nobody.
        warm_up = outcome(_Contender((compiled, args, keywords), is_eager=True))
        differences, is_repeatable = [], True
        for turn in range(_COMPARED):
            expected = outcome(eager)
            differences.append(_difference(expected, outcome(legato)))
            is_repeatable = is_repeatable and (turn > 0 or _difference(warm_up, expected) == 0)
            show_progress(0.05 * (turn + 1))
        began = time.perf_counter()
        while (
            done := min((time.perf_counter() - began) / seconds, (len(eager.seconds) - _COMPARED) / _FEWEST_TIMED)
        ) < 1:
            show_progress(0.2 + 0.8 * done)
            eager.run()
            legato.run()
    return Comparison(
        eager.times(), legato.times(), max(differences) if warm_up else None, is_repeatable, stats(legato.compiled)
    )
