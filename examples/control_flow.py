"""Newton's method, whose loop and branch depend on tensors' values, captured as one graph."""

from __future__ import annotations

import numpy as np

import legato


def solve_kepler(mean_anomaly: np.ndarray, eccentricity: np.ndarray) -> np.ndarray:
    """The angle E of each orbit for which E - e sin E = M."""
    angle = mean_anomaly
    error = angle - eccentricity * np.sin(angle) - mean_anomaly
    while np.abs(error).max() > 1e-12:
        step = error / (1 - eccentricity * np.cos(angle))
        if np.abs(step).max() > 0.5:  # A long step could overshoot.
            step = np.clip(step, -0.5, 0.5)
        angle = angle - step
        error = angle - eccentricity * np.sin(angle) - mean_anomaly
    return angle


def main() -> None:
    # Without the marker, the loop and the branch would be boundaries, and `fullgraph` would raise.
    compiled = legato.jit(legato.capture_control_flow(solve_kepler), fullgraph=True)
    rng = np.random.default_rng(0)
    differences = []
    for most_eccentric in np.linspace(0.9, 0.1, 12):  # Rounder orbits need fewer turns of the loop.
        orbits = rng.uniform(0, np.pi, 1000), rng.uniform(0, most_eccentric, 1000)
        differences.append(abs(compiled(*orbits) - solve_kepler(*orbits)).max())

    for segment in legato.explain(compiled).segments:
        print(segment.graph)
    stats = legato.stats(compiled)
    print(f"Legato replayed {stats.replays} of {stats.calls} calls, with {stats.boundaries} boundaries.")
    print(f"Largest difference from eager: {max(differences):.1e}")


if __name__ == "__main__":
    main()
