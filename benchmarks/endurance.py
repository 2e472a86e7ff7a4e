"""Measures what matters in a long-lived process: memory over time, growth with size, and how soon Ctrl-C lands."""

from __future__ import annotations

import argparse
import gc
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import legato
from benchmarks.report import duration

Lines = Iterator[str]
X = np.arange(8.0)


def resident_megabytes() -> float:
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def growth(title: str, count: int, action: Callable[[int], object]) -> str:
    """After a hundredth as many to warm up, in which the bounded caches fill."""
    warm_up = count // 100
    for i in range(warm_up):
        action(i)
    before = resident_megabytes()
    for i in range(warm_up, warm_up + count):
        action(i)
    return f"{count:,} {title}: {resident_megabytes() - before:+.2f} MB"


def hits() -> Lines:
    @legato.jit
    def step(x: Any, n: int) -> Any:
        y = np.tanh(x * n + 1)
        return {"y": y * 2 if y[0] > 0 else y, "n": [n]}

    yield growth("hits", 1_000_000, lambda i: step(X, i))
    assert legato.stats(step).replays > 1_000_000


def variants() -> Lines:
    def made(i: int) -> Any:
        return eval(f"lambda x: x * {i} + 1")

    cases: dict[str, tuple[Callable[..., Any], Callable[[int], Any]]] = {
        "constant": (lambda x, n: x * n + 1, lambda i: i),
        "class": (lambda x, box: x * box.n + 1, lambda i: type("Box", (), {"n": i})()),
        "function": (lambda x, f: f(x) * 2, made),
        "size": (lambda x, y: y * 2 + 1, lambda i: np.ones((i % 331 + 1, i // 331 + 1), "int8")),
    }
    for name, (function, argument) in cases.items():
        step = legato.jit(function, dynamic=None if name == "size" else False)
        yield growth(f"calls, each with a new {name}", 100_000, lambda i, s=step, a=argument: s(X, a(i)))


def functions() -> Lines:
    def use(i: int) -> None:
        step = legato.jit(eval(f"lambda x: np.tanh(x * {i}.5 + 1)"))
        for _ in range(3):
            step(X)
        assert legato.stats(step).native_statements > 0

    yield growth("functions compiled and dropped", 10_000, use)


def size(statements: int) -> Lines:
    """A chain of calls, since a loop would roll."""
    lines = "\n".join(["def block(x, w):", *["    x = np.maximum(x * w, -x) + 1"] * 25, "    return x"])
    calls = "\n".join(["def whole(x, w):", *["    x = block(x, w)"] * (statements // 100), "    return x"])
    names: dict[str, Any] = {"np": np}
    exec(f"{lines}\n{calls}", names)
    legato.jit(names["block"])(X, X / 8)
    step, before, times = legato.jit(names["whole"], fullgraph=True), resident_megabytes(), []
    for _ in range(3):
        began = time.process_time()
        step(X, X / 8)
        times.append(duration(time.process_time() - began))
    assert legato.stats(step).native_statements == 2 * statements
    memory = resident_megabytes() - before
    yield f"{statements:,} statements: recording {times[0]}, planning {times[1]}, a hit {times[2]}, {memory:.1f} MB"


def interruptions() -> Lines:
    def endless(x: Any) -> None:
        while True:
            x = x * 1.0

    def unrolled(x: Any) -> None:
        for _ in range(3000):
            x[1:] = x[:-1] * 0.5 + 1

    @legato.capture_control_flow
    def captured(x: Any) -> None:
        while x.sum() < 1e9 * (x.size - 8) + 40:
            x = x + 1

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for function, length in (endless, 9), (unrolled, 10**6), (captured, 9):
        for backend in "replay", "native":
            step, delays = legato.jit(function, backend=backend), []
            for _ in range(0 if function is endless else 3):
                step(X.copy())
            for wait in np.linspace(0.01, 0.5, 8):
                x = np.zeros(length)
                due = time.perf_counter() + wait
                try:
                    signal.setitimer(signal.ITIMER_REAL, wait)
                    step(x)
                    signal.pause()
                except KeyboardInterrupt:
                    delays.append(time.perf_counter() - due)
            yield f"Ctrl-C in a loop, {function.__name__}, {backend}: at most {duration(max(delays))}"


PARTS: dict[str, Callable[[], Lines]] = {
    "hits": hits,
    "variants": variants,
    "functions": functions,
    "small": lambda: size(10_000),
    "large": lambda: size(100_000),
    "interruptions": interruptions,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.endurance", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="default: each, in a process of its own")
    if part := parser.parse_args().part:
        for line in PARTS[part]():
            print(line, flush=True)
        return
    for part in PARTS:
        subprocess.run([sys.executable, "-m", "benchmarks.endurance", part], check=True)


if __name__ == "__main__":
    main()
