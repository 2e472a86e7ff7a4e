"""Everyday loops over scalars, short rows and small matrices, beside NumPy and, if it is installed, Numba.

python -m benchmarks.loops [NAME...]
"""

from __future__ import annotations

import importlib
import importlib.util
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import legato

_NUMBERS = np.random.default_rng(0)
PROGRAMS: dict[str, tuple[Callable[..., Any], tuple[Any, ...]]] = {}


def on(*args: Any) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        PROGRAMS[function.__name__] = function, args
        return function

    return register


@on(_NUMBERS.normal(size=50_000), 0.1)
def moving_average(values: Any, weight: float) -> Any:
    smooth = np.empty_like(values)
    level = 0.0
    for i, value in enumerate(values):
        level += weight * (value - level)
        smooth[i] = level
    return smooth


@on(_NUMBERS.normal(size=200), _NUMBERS.normal(size=200))
def time_warp(a: Any, b: Any) -> Any:
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


@on(_NUMBERS.integers(0, 4, 200), _NUMBERS.integers(0, 4, 200))
def alignment(a: Any, b: Any) -> Any:
    score = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    best = 0
    for i in range(len(a)):
        for j in range(len(b)):
            match = score[i, j] + (2 if a[i] == b[j] else -1)
            score[i + 1, j + 1] = max(0, match, score[i, j + 1] - 1, score[i + 1, j] - 1)
            best = max(best, score[i + 1, j + 1])
    return best


@on(_NUMBERS.normal(size=600))
def insertion_sort(values: Any) -> Any:
    for i in range(1, len(values)):
        value, j = values[i], i - 1
        while j >= 0 and values[j] > value:
            values[j + 1] = values[j]
            j -= 1
        values[j + 1] = value
    return values


@on(80, 60)
def escape_times(size: int, limit: int) -> Any:
    counts = np.zeros((size, size), np.int32)
    for row in range(size):
        for column in range(size):
            c, z, count = complex(3 * column / size - 2, 2 * row / size - 1), 0j, 0
            while count < limit and z.real * z.real + z.imag * z.imag <= 4:
                z = z * z + c
                count += 1
            counts[row, column] = count
    return counts


@on(np.ones((32, 32), np.int64), _NUMBERS.integers(0, 32, (20_000, 2)), _NUMBERS.random(20_000))
def spin_flips(spins: Any, sites: Any, chances: Any) -> Any:
    n = len(spins)
    for step in range(len(sites)):
        i, j = sites[step]
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        change = 2 * spins[i, j] * around
        if change <= 0 or chances[step] < math.exp(-0.4 * change):
            spins[i, j] *= -1
    return spins


@on(_NUMBERS.normal(size=(40, 3)), np.zeros((40, 3)), 5)
def gravity(places: Any, speeds: Any, steps: int) -> Any:
    for _ in range(steps):
        for i in range(len(places)):
            for j in range(i):
                apart = places[j] - places[i]
                pull = 1e-3 * apart / (np.sum(apart * apart) + 0.1) ** 1.5
                speeds[i] += pull
                speeds[j] -= pull
        places += 0.01 * speeds
    return places


@on(np.array([1.0, 0.0]), 0.01, 2000)
def runge_kutta(state: Any, step: float, count: int) -> Any:
    turn = np.array([[0.0, 1.0], [-1.0, -0.1]])
    path = np.empty((count, 2))
    for i in range(count):
        first = turn @ state
        second = turn @ (state + step / 2 * first)
        third = turn @ (state + step / 2 * second)
        fourth = turn @ (state + step * third)
        state = state + step / 6 * (first + 2 * second + 2 * third + fourth)
        path[i] = state
    return path


@on(_NUMBERS.normal(size=(1000, 2)), np.eye(4) + np.eye(4, k=2) / 10, np.eye(2, 4))
def kalman_filter(readings: Any, move: Any, observe: Any) -> Any:
    state, spread, drift, noise = np.zeros(4), np.eye(4), np.eye(4) / 100, np.eye(2)
    for reading in readings:
        state = move @ state
        spread = move @ spread @ move.T + drift
        gain = spread @ observe.T @ np.linalg.inv(observe @ spread @ observe.T + noise)
        state = state + gain @ (reading - observe @ state)
        spread = spread - gain @ observe @ spread
    return state


@on(_NUMBERS.normal(size=(500, 12)), _NUMBERS.normal(size=(12, 12)))
def best_path(emissions: Any, moves: Any) -> Any:
    scores = np.zeros_like(emissions)
    sources = np.zeros(emissions.shape, np.int64)
    for t in range(1, len(emissions)):
        for state in range(len(moves)):
            ways = scores[t - 1] + moves[:, state]
            sources[t, state] = np.argmax(ways)
            scores[t, state] = ways[sources[t, state]] + emissions[t, state]
    return sources


@on(_NUMBERS.normal(size=(1000, 8)), _NUMBERS.normal(size=(10, 8)))
def nearest_centres(points: Any, centres: Any) -> Any:
    labels = np.zeros(len(points), np.int64)
    for i, point in enumerate(points):
        least = np.inf
        for j, centre in enumerate(centres):
            distance = np.sum((point - centre) ** 2)
            if distance < least:
                least, labels[i] = distance, j
    return labels


@on(_NUMBERS.normal(size=(3000, 20)), _NUMBERS.integers(0, 2, 3000))
def logistic_descent(rows: Any, labels: Any) -> Any:
    weights = np.zeros(rows.shape[1])
    for row, label in zip(rows, labels):  # noqa: B905 (Numba takes no `strict`)
        weights -= 0.01 * (1 / (1 + np.exp(-np.dot(row, weights))) - label) * row
    return weights


@on(2000)
def longest_collatz(limit: int) -> Any:
    longest = 0
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            steps += 1
        longest = max(longest, steps)
    return longest


def _timed(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[float, Any]:
    fresh = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    began = time.perf_counter()
    result = function(*fresh)
    return time.perf_counter() - began, result


def measure(name: str, rounds: int = 9) -> dict[str, tuple[float, float]]:
    """The seconds of the first call and the median of the later ones, for each contender."""
    function, args = PROGRAMS[name]
    contenders = {"numpy": function, "legato": legato.jit(function)}
    if importlib.util.find_spec("numba"):
        contenders["numba"] = importlib.import_module("numba").njit(function)
    wanted = _timed(function, args)[1]
    times: dict[str, list[float]] = {contender: [] for contender in contenders}
    for _ in range(1 + rounds):
        for contender, compiled in contenders.items():
            seconds, result = _timed(compiled, args)
            np.testing.assert_allclose(result, wanted, rtol=1e-7, atol=1e-10, err_msg=f"{contender} on {name}")
            times[contender].append(seconds)
    return {contender: (seen[0], statistics.median(seen[1:])) for contender, seen in times.items()}


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in PROGRAMS]:
        sys.exit(f"There is no program {unknown[0]!r}. There are: {', '.join(PROGRAMS)}.")
    for name in names or PROGRAMS:
        times = measure(name)
        eager = times.pop("numpy")[1]
        cells = (f"{who} {eager / later:6.1f}x, first {first * 1e3:7.1f} ms" for who, (first, later) in times.items())
        print(f"{name:17} numpy {eager * 1e3:6.1f} ms", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
