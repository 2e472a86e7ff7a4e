"""Runs two Paddle models and a NumPy program eagerly, under Paddle's own JIT (SOT), and under Legato."""

from __future__ import annotations

import copy
import os
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

os.environ.setdefault("GLOG_minloglevel", "2")  # Paddle reads this on import.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["LEGATO_NUM_THREADS"] = "1"

import numpy as np

with warnings.catch_warnings(action="ignore"):
    import paddle

import legato

ROUNDS = 20
RNG = np.random.default_rng(0)


class Translator(paddle.nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.body = paddle.nn.Transformer(128, nhead=4, num_encoder_layers=3, num_decoder_layers=3, dim_feedforward=512)

    def forward(self, source: paddle.Tensor, target: paddle.Tensor) -> paddle.Tensor:
        return self.body(source, target)


def norm_and_gelu(x: np.ndarray, residual: np.ndarray, gain: np.ndarray) -> np.ndarray:
    x = x + residual
    x = x / np.sqrt((x * x).mean(-1)[:, None] + 1e-6) * gain
    return 0.5 * x * (1 + np.tanh(0.79788456 * (x + 0.044715 * x * x * x)))


def arrays(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    return [RNG.standard_normal(shape, dtype=np.float32) for shape in shapes]


def tensors(*shapes: tuple[int, ...]) -> list[paddle.Tensor]:
    return [paddle.to_tensor(array) for array in arrays(*shapes)]


def timed(function: Callable[..., Any], arguments: list[Any]) -> tuple[float, np.ndarray]:
    """One call's time in milliseconds, and its result."""
    start = time.perf_counter()
    result = function(*arguments)
    return (time.perf_counter() - start) * 1e3, np.asarray(result)


def compare(title: str, functions: dict[str, Callable[..., Any]], fresh: Callable[[], list[Any]]) -> None:
    """Prints a row for each function. They take turns, and every round has new inputs."""
    functions["eager"](*fresh())  # The framework's own lazy set-up counts against nobody.
    times: dict[str, list[float]] = {name: [] for name in functions}
    differences: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(1 + ROUNDS):
        arguments, results = fresh(), {}
        for name, function in functions.items():
            milliseconds, results[name] = timed(function, arguments)
            times[name].append(milliseconds)
            differences[name].append(abs(results[name] - results["eager"]).max())

    steady = {name: statistics.median(samples[1:]) for name, samples in times.items()}
    print(f"\n{title:28}{'first call':>12}{'steady':>12}{'speed-up':>11}{'largest difference':>21}")
    for name in functions:
        speed = f"{times[name][0]:9.1f} ms{steady[name]:9.2f} ms{steady['eager'] / steady[name]:10.2f}×"
        print(f"  {name:26}{speed}{np.max(differences[name]):21.1e}")
    stats = legato.stats(functions["Legato"])
    print(f"  Legato replayed {stats.replays} of {stats.calls} calls, with {stats.boundaries} boundaries.", flush=True)


def compare_model(title: str, model: paddle.nn.Layer, *shapes: tuple[int, ...]) -> None:
    model.eval()
    # Both JITs change a model in place, so each gets its own copy.
    functions = {
        "eager": model,
        "SOT": paddle.jit.to_static(copy.deepcopy(model), full_graph=False),
        "Legato": legato.jit(copy.deepcopy(model)),
    }
    with paddle.no_grad():
        compare(title, functions, lambda: tensors(*shapes))


def main() -> None:
    warnings.filterwarnings("ignore", module="paddle")
    paddle.seed(0)
    print(f"One thread, random weights. Steady times are medians of {ROUNDS} calls on new inputs.")
    compare_model("Paddle: Transformer", Translator(), (1, 16, 128), (1, 4, 128))
    compare_model("Paddle: MobileNetV3", paddle.vision.models.mobilenet_v3_small(), (1, 3, 224, 224))
    functions = {"eager": norm_and_gelu, "Legato": legato.jit(norm_and_gelu)}  # SOT takes only Paddle programs.
    compare("NumPy: RMSNorm and GELU", functions, lambda: arrays((512, 1024), (512, 1024), (1024,)))


if __name__ == "__main__":
    main()
