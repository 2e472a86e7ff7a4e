"""Times one workload under several contenders, and checks their results against eager's."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import gc
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import CONTENDERS, Contender, Function
from benchmarks.workloads import WORKLOADS, Arguments

ROUNDS = 15
SECONDS_PER_SAMPLE = 0.02
TOLERANCE = 1e-3  # Of the largest magnitude in eager's result.
THREAD_POOLS = ("OMP", "MKL", "OPENBLAS", "NUMBA", "LEGATO")


@dataclasses.dataclass
class Row:
    """One contender on one workload. Times are in seconds, and mean nothing if there is an error."""

    error: str = ""
    first_call: float = 0.0
    """Includes wrapping and compiling, but no imports."""
    next_four_calls: float = 0.0
    """Work that was put off shows here."""
    steady: float = 0.0
    speed_up: float = 0.0
    bit_identical: bool = False
    segments: int | None = None
    boundaries: int | None = None


Rows = dict[str, Row]
Results = dict[str, Rows]


def arrays_in(result: Any) -> list[np.ndarray]:
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [array for item in result for array in arrays_in(item)]
    if hasattr(result, "shape"):
        return [np.asarray(result.numpy() if hasattr(result, "numpy") else result)]
    return []


def check(contender: Contender, expected: Any, actual: Any) -> bool:
    """Raises ValueError if the result is wrong. Otherwise tells whether it is eager's bit for bit."""
    wanted, got = arrays_in(expected)[: 1 if contender.first_result_only else None], arrays_in(actual)
    if [array.shape for array in wanted] != [array.shape for array in got]:
        raise ValueError("the result does not have eager's shapes")
    pairs = list(zip(wanted, got, strict=True))
    if not all(abs(a - b).max() <= TOLERANCE * abs(a).max() for a, b in pairs):
        raise ValueError("the result is not eager's")
    identical = all(a.dtype == b.dtype and a.tobytes() == b.tobytes() for a, b in pairs)
    if contender.exact and not identical:
        raise ValueError("the result is close to eager's, but not bit-identical")
    return identical


def own_copy(target: Any, label: str) -> Any:
    """Contenders share neither a module, which a JIT may change in place, nor a code object, which keys caches."""
    if not isinstance(target, types.FunctionType):
        return copy.deepcopy(target)
    code = target.__code__.replace(co_name=f"{target.__name__}_{label.replace('-', '_')}")
    return types.FunctionType(code, target.__globals__, None, target.__defaults__, target.__closure__)


def seconds(function: Function, arguments: Arguments, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function(*arguments)
    return (time.perf_counter() - start) / repeats


def start_up(label: str, target: Any, fresh: Callable[[], Arguments], threads: int) -> tuple[Function, Row]:
    contender = CONTENDERS[label]
    importlib.import_module(contender.module)
    own, arguments = own_copy(target, label), fresh()
    gc.collect()  # A full collection takes a tenth of a second, and is due to the imports.
    start = time.perf_counter()
    function = contender.prepare(own, arguments, threads)
    function(*arguments)
    row = Row(first_call=time.perf_counter() - start)
    row.next_four_calls = sum(seconds(function, fresh()) for _ in range(4))
    arguments = fresh()
    row.bit_identical = check(contender, target(*arguments), function(*arguments))
    return function, row


def time_in_turns(functions: dict[str, Function], fresh: Callable[[], Arguments]) -> dict[str, list[float]]:
    """Taking turns spreads a change in the machine's load over all contenders."""
    repeats = {label: max(1, int(SECONDS_PER_SAMPLE / seconds(f, fresh(), 3))) for label, f in functions.items()}
    samples: dict[str, list[float]] = {label: [] for label in functions}
    for _ in range(ROUNDS):
        arguments = fresh()
        for label, function in functions.items():
            function(*arguments)  # Bring this contender's weights back into the cache.
            samples[label].append(seconds(function, arguments, repeats[label]))
    return samples


def measure(name: str, labels: list[str], threads: int) -> Rows:
    workload = WORKLOADS[name]
    lib = importlib.import_module(workload.framework)
    target, fresh = workload.build(lib)
    with getattr(lib, "no_grad", contextlib.nullcontext)():
        target(*fresh())  # The framework's own lazy set-up belongs to no contender.
        rows = {"eager": Row(first_call=seconds(target, fresh()), bit_identical=True)}
        functions = {"eager": target}
        for label in labels:
            try:
                functions[label], rows[label] = start_up(label, target, fresh, threads)
            except Exception as error:
                rows[label] = Row(error=f"{type(error).__name__}: {error}".splitlines()[0][:120])
        samples = time_in_turns(functions, fresh)
    for label, times in samples.items():
        row = rows[label]
        row.steady = statistics.median(times)
        row.speed_up = statistics.median(eager / own for eager, own in zip(samples["eager"], times, strict=True))
        if label != "eager" and CONTENDERS[label].is_legato:
            import legato

            row.segments = len(legato.explain(functions[label]).segments)
            row.boundaries = legato.stats(functions[label]).boundaries
    return rows


def measure_in_new_process(name: str, labels: list[str], threads: int) -> Rows:
    """Every workload starts with cold caches, and with thread pools of the right size."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "rows.json"
        environment = os.environ | {f"{pool}_NUM_THREADS": str(threads) for pool in THREAD_POOLS}
        environment |= {"TORCHINDUCTOR_CACHE_DIR": scratch, "TMPDIR": scratch}
        command = [sys.executable, "-m", "benchmarks.measure", str(output), name, str(threads), *labels]
        child = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
        if child.returncode != 0:
            return {"eager": Row(error=f"the process ended with {child.returncode}: {child.stderr.strip()[-400:]}")}
        return {label: Row(**fields) for label, fields in json.loads(output.read_text()).items()}


def main(output: str, name: str, threads: str, *labels: str) -> None:
    Path(output).write_text(json.dumps(measure(name, list(labels), int(threads)), default=dataclasses.asdict))


if __name__ == "__main__":
    main(*sys.argv[1:])
