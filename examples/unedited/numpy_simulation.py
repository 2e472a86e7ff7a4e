"""Plain NumPy: a function that is called often, and a kernel with long loops that is called once."""

import time

import numpy as np


def diffuse(heat: np.ndarray) -> np.ndarray:
    around = heat[2:, 1:-1] + heat[:-2, 1:-1] + heat[1:-1, 2:] + heat[1:-1, :-2]
    heat[1:-1, 1:-1] += 0.2 * (around - 4 * heat[1:-1, 1:-1])
    return heat


def warping_distance(first: np.ndarray, second: np.ndarray) -> float:
    cost = np.full((len(first) + 1, len(second) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(first)):
        for j in range(len(second)):
            cost[i + 1, j + 1] = abs(first[i] - second[j]) + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return cost[-1, -1]


start = time.perf_counter()
plate = np.random.default_rng(0).random((400, 400))
for _ in range(600):
    plate = diffuse(plate)
print(f"result: spread {plate[1:-1, 1:-1].std():.6f}")
print(f"result: distance {warping_distance(plate[1:4].ravel(), plate[-4:-1].ravel()):.6f}")
print(f"took {time.perf_counter() - start:.2f} s")
