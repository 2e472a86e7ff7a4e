"""A drop falls into a pond: the wave equation in plain NumPy, eagerly and under Legato."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

import legato

SIZE, STEPS = 384, 300
SHADES = " .:-=+*#"

Step = Callable[[np.ndarray, np.ndarray], None]


def step(height: np.ndarray, speed: np.ndarray) -> None:
    """Moves both arrays on, in place."""
    around = height[2:, 1:-1] + height[:-2, 1:-1] + height[1:-1, 2:] + height[1:-1, :-2]
    speed[1:-1, 1:-1] += 0.25 * (around - 4 * height[1:-1, 1:-1])
    speed *= 0.999
    height += speed


def simulate(advance: Step) -> tuple[np.ndarray, float]:
    """The final heights, and the milliseconds that it took, the first call included."""
    y, x = np.mgrid[:SIZE, :SIZE].astype(np.float32) / SIZE
    height = np.exp(-np.minimum(((x - 0.4) ** 2 + (y - 0.5) ** 2) * 400, 20))
    speed = np.zeros_like(height)
    start = time.perf_counter()
    for _ in range(STEPS):
        advance(height, speed)
    return height, (time.perf_counter() - start) * 1e3


def main() -> None:
    compiled = legato.jit(step)
    (expected, eager_time), (actual, legato_time) = simulate(step), simulate(compiled)

    levels = abs(actual[::24, ::8]) / abs(actual).max() * (len(SHADES) - 1)
    print(*("".join(SHADES[round(level)] for level in row) for row in levels), sep="\n")
    print(f"\n{STEPS} steps: eager {eager_time:.0f} ms, Legato {legato_time:.0f} ms")
    stats = legato.stats(compiled)
    print(f"Legato replayed {stats.replays} of {stats.calls} calls, with {stats.boundaries} boundaries.")
    print(f"Largest difference from eager: {abs(actual - expected).max():.1e}")


if __name__ == "__main__":
    main()
