"""Measures generation, guards, changing lengths, long loops and peak memory, at one thread."""

from __future__ import annotations

import argparse
import copy
import importlib
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import legato
from benchmarks import report
from benchmarks.measure import THREAD_POOLS, time_in_turns
from benchmarks.report import duration
from benchmarks.workloads import RNG, from_transformers, tensor, tokens
from benchmarks.zoo import networks

BACKENDS = ("replay", "native")
Lines = Iterator[str]


def speed_ups(functions: dict[str, Any], fresh: Callable[[], tuple[Any, ...]], warm_up: int) -> Lines:
    for function in functions.values():
        for _ in range(warm_up):
            function(*fresh())
    samples = time_in_turns(functions, fresh)
    for label, times in samples.items():
        ratio = statistics.median(eager / own for eager, own in zip(samples["eager"], times, strict=True))
        yield f"{label}: {duration(statistics.median(times))}, {ratio:.2f}×"


def small_llama(lib: ModuleType) -> Any:
    if networks.is_paddle(lib):
        from benchmarks.zoo.paddle_llama import Llama

        return Llama(vocabulary=2000, width=256, layers=8, heads=4, inner=688)
    sizes = {"num_hidden_layers": 8, "hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 4}
    return from_transformers("LlamaForCausalLM", "LlamaConfig", vocab_size=2000, eos_token_id=None, **sizes)


def generation(lib: ModuleType) -> Lines:
    """16 greedy tokens after a prompt of 8, from a Llama of 8 layers and width 256."""
    model = small_llama(lib)
    functions = {"eager": model.generate}
    for backend in BACKENDS:
        functions[f"{backend}, the model"] = legato.jit(copy.deepcopy(model), backend=backend).generate
    functions["replay, all of generate"] = legato.jit(copy.deepcopy(model).generate, backend="replay")
    functions = {label: partial(function, max_new_tokens=16) for label, function in functions.items()}
    return speed_ups(functions, lambda: (tokens(lib, 8),), warm_up=3)


def narrow_bert(layers: int) -> Any:
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "vocab_size": 1000}
    return from_transformers("BertModel", "BertConfig", num_hidden_layers=layers, **sizes)


def _legato_guard_seconds(model: Any, ids: Any) -> float:
    """From the call to its first statement, a leaf that reads the clock."""
    reached: list[float] = []
    stamp = legato.leaf(lambda: reached.append(time.perf_counter()))

    @partial(legato.jit, backend="replay", fullgraph=True)
    def forward(ids: Any) -> Any:
        stamp()
        return model(ids)

    spans = []
    for _ in range(40):
        start = time.perf_counter()
        forward(ids)
        spans.append(reached[-1] - start)
    return statistics.median(spans[10:])


def _dynamo_guard_seconds(model: Any, ids: Any) -> tuple[float, float]:
    """From the call to its graph, and `check` of the guards alone."""
    import torch

    reached: list[float] = []

    def backend(graph: Any, examples: Any) -> Any:
        return lambda *inputs: (reached.append(time.perf_counter()), graph(*inputs))[1]

    def forward(model: Any, ids: Any) -> Any:
        return model(ids)

    compiled = torch.compile(forward, backend=backend, fullgraph=True)
    compiled(model, ids)
    (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(forward.__code__)
    spans, checks = [], []
    for _ in range(30):
        start = time.perf_counter()
        compiled(model, ids)
        spans.append(reached[-1] - start)
        start = time.perf_counter()
        if not entry.guard_manager.check({"model": model, "ids": ids}):
            raise RuntimeError("Dynamo's guards do not pass")
        checks.append(time.perf_counter() - start)
    return statistics.median(spans), statistics.median(checks)


def guards(lib: ModuleType) -> Lines:
    """From a call of BERT to its first op. Each call follows a whole forward pass, so the caches are cold."""
    ids = tokens(lib, 8)
    with lib.no_grad():
        for layers in (12, 120):
            model = narrow_bert(layers)
            modules = sum(1 for _ in model.modules())
            yield f"Legato, {layers} layers, {modules} modules: {duration(_legato_guard_seconds(model, ids))}"
        to_graph, alone = _dynamo_guard_seconds(narrow_bert(12), ids)
    yield f"Dynamo, 12 layers: {duration(to_graph)}, of which guards {duration(alone)}"


def _seconds(function: Any, *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def lengths(lib: ModuleType) -> Lines:
    """The Llama's forward pass at each length from 1 to 100, shuffled."""
    model = small_llama(lib)
    calls = [tokens(lib, length) for length in RNG.permutation(100) + 1]
    with lib.no_grad():
        model(calls[0])
        eager = [_seconds(model, ids) for ids in calls]
        for backend in BACKENDS:
            compiled = legato.jit(copy.deepcopy(model), backend=backend)
            excess = max(_seconds(compiled, ids) - 2 * seconds for ids, seconds in zip(calls, eager, strict=True))
            yield f"{backend}: {legato.stats(compiled).recordings} recordings, at most 2 × eager {excess * 1e3:+.0f} ms"


def _peak_growth(function: Any, *arguments: Any) -> int:
    """The most bytes by which the process grew during the call."""

    def status(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    function(*arguments)
    return status("VmHWM") - before


def loop(lib: ModuleType) -> Lines:
    """One call of a loop with two small ops an iteration."""

    def decay(x: Any, count: int) -> Any:
        for step in range(count):
            x = x * 0.5 + step
        return x

    x = np.zeros(4)
    for count in (100_000, 1_000_000):
        legato.reset()
        compiled, start = legato.jit(decay, backend="replay"), time.perf_counter()
        growth = _peak_growth(compiled, x, count)
        first, counts = time.perf_counter() - start, legato.stats(compiled)
        yield (
            f"{count:,} iterations: eager {duration(_seconds(decay, x, count))}, first call {duration(first)}, "
            f"{counts.recordings} recordings in {duration(counts.record_seconds)}, {growth / 2**20:.0f} MiB"
        )


def memory(lib: ModuleType) -> Lines:
    """The growth of the process during a call, over eager's: the first call, and the most of the next three."""
    model, ids = small_llama(lib), tensor(lib, RNG.integers(5, 1000, (4, 256)))

    def infer(model: Any, ids: Any) -> Any:
        with lib.no_grad():
            return model(ids)[0]

    def train(model: Any, ids: Any) -> None:
        model(ids)[0].square().mean().backward()

    for function in (infer, train):
        function(model, ids)
        eager = _peak_growth(function, model, ids)
        for backend in BACKENDS:
            compiled = legato.jit(function, backend=backend)
            first, *later = (_peak_growth(compiled, model, ids) / eager for _ in range(4))
            yield f"{function.__name__}, {backend}: {first:.2f}×, {max(later):.2f}× of {eager / 2**20:.0f} MiB"


BOTH = ("paddle", "torch")
TARGETS = {
    f"{framework}/{measure.__name__}": measure
    for measure, frameworks in (
        (generation, BOTH),
        (guards, ("torch",)),
        (lengths, BOTH),
        (loop, ("numpy",)),
        (memory, BOTH),
    )
    for framework in frameworks
}


def measure_here(name: str) -> None:
    print(f"{name}: {TARGETS[name].__doc__}")
    for line in TARGETS[name](importlib.import_module(name.partition("/")[0])):
        print(f"  {line}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/zoo targets", description=__doc__, epilog=", ".join(TARGETS))
    parser.add_argument("patterns", nargs="*", help="only measurements whose name contains one of these")
    patterns = parser.parse_args().patterns
    for pattern in patterns:
        if not any(pattern in name for name in TARGETS):
            parser.error(f"no measurement's name contains {pattern!r}; --help lists them")
    print(report.setting(1), flush=True)
    status = 0
    for name in TARGETS:
        if not any(pattern in name for pattern in patterns or [""]):
            continue
        environment = os.environ | {f"{pool}_NUM_THREADS": "1" for pool in THREAD_POOLS}
        if TARGETS[name] is memory:
            # Freed tensors then go back to the system at once.
            environment |= {"MALLOC_MMAP_THRESHOLD_": "65536", "FLAGS_use_system_allocator": "1"}
        source = f"from benchmarks.zoo.targets import measure_here; measure_here({name!r})"
        status |= subprocess.run([sys.executable, "-c", source], env=environment, check=False).returncode != 0
    return status


if __name__ == "__main__":
    sys.exit(main())
