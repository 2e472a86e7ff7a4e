"""What a model of the zoo is, and the inputs that models share."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workloads import RNG, tensor

VOCABULARY = 500
LENGTHS = (7, 12, 5, 19)

Inputs = Callable[[int], dict[str, np.ndarray]]
"""For the number of a size, from 0 to 3: fresh keyword arguments of `forward`."""


@dataclass(frozen=True)
class Specimen:
    build: Callable[[], Any]
    inputs: Inputs
    by_position: bool = False
    """The arguments' names mean nothing."""


@dataclass(frozen=True)
class Family:
    """Models that can share a process."""

    framework: str
    library: str
    """The module that they come from."""
    specimens: dict[str, Specimen]
    quick: tuple[str, ...] = ()
    """Those that the tests run."""
    prepare: Callable[[], None] | None = None
    """Whatever it takes to import the library."""

    def arguments(self, name: str, size: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
        lib, specimen = importlib.import_module(self.framework), self.specimens[name]
        named = {key: tensor(lib, array) for key, array in specimen.inputs(size).items()}
        return (tuple(named.values()), {}) if specimen.by_position else ((), named)


def floats(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape).astype("float32")


def token_ids(size: int, extra: int = 0) -> np.ndarray:
    """A batch of two, and then of three."""
    return RNG.integers(5, VOCABULARY, (2 + size // 3, LENGTHS[size] + extra))


def text(size: int) -> dict[str, np.ndarray]:
    return {"input_ids": token_ids(size)}


def text_pair(size: int) -> dict[str, np.ndarray]:
    return text(size) | {"decoder_input_ids": token_ids(size, extra=-2)}


def images(side: int, step: int = 0, name: str = "pixel_values", channels: int = 3) -> Inputs:
    """With a `step` the height and the width change, and without one the batch."""

    def inputs(size: int) -> dict[str, np.ndarray]:
        batch = 1 if step else size + 1
        return {name: floats(batch, channels, side + size * step, side + (size + 1) // 2 * step)}

    return inputs
