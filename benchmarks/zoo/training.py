"""A model's forward and backward pass as one call, and the check of its gradients against eager's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.zoo.networks import seed

TOLERANCE = 1e-3
"""Of the error's norm, relative to the gradients'."""
NOISE = 3e-7


def _tracked(result: Any) -> Iterator[Any]:
    if isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _tracked(item)
    elif getattr(result, "requires_grad", False):
        yield result


class Step:
    """Each call draws the same random numbers, and gives the parameters' gradients."""

    def __init__(self, lib: ModuleType, model: Any, forward: Any) -> None:
        self.lib, self.parameters, self.forward = lib, list(model.parameters()), forward

    def __call__(self, *arguments: Any, **named: Any) -> list[Any]:
        for parameter in self.parameters:
            parameter.clear_gradient(False) if self.lib.__name__ == "paddle" else setattr(parameter, "grad", None)
        seed(self.lib, 1)
        sum((result * 0.1 + 1).sin().mean() for result in _tracked(self.forward(*arguments, **named))).backward()
        # Paddle's would be cleared in place.
        return [None if one.grad is None else one.grad.detach().clone() for one in self.parameters]

    def shaken(self, *arguments: Any, **named: Any) -> list[Any]:
        """With the floats among the inputs moved by a few units in the last place."""

        def shake(x: Any) -> Any:
            return x * (1 + NOISE * x.sin()) if x.is_floating_point() else x

        return self(*map(shake, arguments), **{name: shake(x) for name, x in named.items()})


def error_of(wanted: list[Any], got: list[Any]) -> float:
    if [one is None for one in wanted] != [one is None for one in got]:
        raise ValueError("other parameters have gradients than in eager")
    flat = [np.concatenate([one.numpy().ravel() for one in side if one is not None]) for side in (wanted, got)]
    return float(np.linalg.norm(flat[0] - flat[1]) / np.linalg.norm(flat[0]))


def check(wanted: list[Any], got: list[Any], shaken: list[Any]) -> None:
    """Raises ValueError. Batch norms over few pixels amplify rounding, so eager's own sensitivity is allowed for."""
    error = error_of(wanted, got)
    if not error <= TOLERANCE and not error <= 10 * error_of(wanted, shaken):
        raise ValueError(f"the gradients are {error:.1e} off eager's")
