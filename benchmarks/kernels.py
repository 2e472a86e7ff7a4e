"""Each native kernel beside the framework's own, and its share of what this machine can do at best.

    python -m benchmarks.kernels [PATTERN...] [--on torch|paddle] [--threads N]

A case's share is the time that its arithmetic would take at the peak rate, or its memory traffic at the peak bandwidth,
whichever is longer, over the time that it takes. The peak rate is that of the better large matrix product, NumPy's or
the framework's; the peak bandwidth is that of a copy that moves as many bytes as the case. Winograd's method saves
multiplications, so it can pass 100%. Times are the least of many calls, and include the call itself.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import math
import os
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

SECONDS_PER_CASE = 0.3
ROUNDS = 5


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]
    shapes: Sequence[Sequence[int]]
    operations: int = 0
    """Multiplications and additions, by the definition."""


def product_cases(lib: Any) -> Iterator[Case]:
    for rows, depth, columns in [(1, 768, 3072), (4, 256, 688), (16, 384, 1536), (128, 768, 3072), (1024, 1024, 1024)]:
        size, operations = f"{rows}x{depth}x{columns}", 2 * rows * depth * columns
        yield Case(f"matmul {size}", lambda x, w: x @ w, [(rows, depth), (depth, columns)], operations)
        yield Case(f"matmul {size}, transposed", lambda x, w: x @ w.T, [(rows, depth), (columns, depth)], operations)
    if lib.__name__ == "torch":
        for length in (16, 128, 1024):
            attention = lib.nn.functional.scaled_dot_product_attention
            shapes = [(1, 12, length, 64)] * 3
            yield Case(f"attention {length}", lambda q, k, v, f=attention: f(q, k, v), shapes, 4 * 12 * length**2 * 64)


def convolution_case(lib: Any, channels: int, side: int, filters: int, size: int, stride: int, groups: int) -> Case:
    def convolve(x: Any, weight: Any) -> Any:
        return lib.nn.functional.conv2d(x, weight, stride=stride, padding=size // 2, groups=groups)

    weight = (filters, channels // groups, size, size)
    name = f"{'depthwise' if groups > 1 else 'conv'} {size}x{size}/{stride} {channels}x{side}x{side} to {filters}"
    return Case(name, convolve, [(1, channels, side, side), weight], 2 * math.prod(weight) * (side // stride) ** 2)


def cases(lib: Any) -> Iterator[Case]:
    functional = lib.nn.functional
    yield from product_cases(lib)
    yield convolution_case(lib, 3, 224, 64, 7, 2, 1)
    for channels, side in [(64, 56), (128, 28), (256, 14), (512, 7)]:
        yield convolution_case(lib, channels, side, channels, 3, 1, 1)
    yield convolution_case(lib, 64, 56, 128, 3, 2, 1)
    yield convolution_case(lib, 24, 56, 144, 1, 1, 1)
    yield convolution_case(lib, 144, 56, 144, 3, 1, 144)
    yield convolution_case(lib, 576, 14, 576, 3, 2, 576)
    yield Case("max_pool", lambda x: functional.max_pool2d(x, 3, 2, 1), [(1, 64, 112, 112)])
    rows = [(512, 1024)]
    for name in ("exp", "log", "tanh", "erf", "sin", "sigmoid"):
        yield Case(name, lambda x, f=getattr(lib, name): f(x), rows)  # noqa: B008
    yield Case("add", lambda x, y: x + y, rows * 2)
    yield Case("sum of rows", lambda x: x.sum(-1), rows)
    yield Case("sum of columns", lambda x: x.sum(0), rows)
    yield Case("transpose", lambda x: lib.concat([x.T]), rows)
    yield Case("softmax", lambda x: functional.softmax(x, -1), rows)
    yield Case("layer_norm", lambda x: functional.layer_norm(x, [1024]), rows)


def least_seconds(*calls: Callable[[], Any]) -> list[float]:
    """They take turns, so that a slow spell of the machine hits all alike."""
    counts = [max(1, int(SECONDS_PER_CASE / ROUNDS / min(timeit.repeat(call, number=1, repeat=3)))) for call in calls]
    rounds = [
        [min(timeit.repeat(call, number=1, repeat=count)) for call, count in zip(calls, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""], help="only the cases whose name contains one of these")
    parser.add_argument("--on", choices=("torch", "paddle"), default="torch")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()

    # These are read on import. A lone op gets a region only with LEGATO_RECORD_ALL.
    os.environ |= {f"{pool}_NUM_THREADS": str(options.threads) for pool in ("OMP", "MKL", "OPENBLAS", "LEGATO")}
    os.environ["LEGATO_RECORD_ALL"] = "1"
    np, lib, legato = map(importlib.import_module, ("numpy", options.on, "legato"))

    square = np.ones((1536, 1536), "float32")
    tensor = lib.as_tensor(square)
    peak_rate = 2 * len(square) ** 3 / min(least_seconds(lambda: square @ square, lambda: tensor @ tensor))
    kernels = importlib.import_module("legato.backends.native._primitives").instruction_set
    print(f"{kernels}, {options.threads} thread(s), float32, peak {peak_rate / 1e9:.0f} GFLOP/s")
    print(f"{'':40}{options.on + ', us':>12}{'native, us':>12}{'speed-up':>10}{'share':>7}")

    generator = np.random.default_rng(0)
    for case in cases(lib):
        if not any(pattern in case.name for pattern in options.patterns):
            continue
        arguments = [lib.as_tensor(generator.uniform(0.1, 1, shape).astype("float32")) for shape in case.shapes]
        compiled = legato.jit(case.function)
        want, got = case.function(*arguments), [compiled(*arguments) for _ in range(3)][-1]
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-4, atol=1e-5)
        if legato.stats(compiled).native_statements == 0:
            raise SystemExit(f"{case.name} did not run natively")
        source, target = np.ones((2, sum(map(math.prod, [*case.shapes, want.shape])) // 2), "float32")
        eager, native, copy = least_seconds(
            functools.partial(case.function, *arguments),
            functools.partial(compiled, *arguments),
            functools.partial(np.copyto, target, source),
        )
        share = max(case.operations / peak_rate, copy) / native
        print(f"{case.name:40}{eager * 1e6:12.1f}{native * 1e6:12.1f}{eager / native:10.2f}{share:7.0%}", flush=True)


if __name__ == "__main__":
    main()
