"""Tests that run a scenario twice, with and without Legato, and compare all that it yields."""

import collections
import dataclasses
import enum
import functools
import importlib
import os
import random
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import legato

ALL = ("numpy", "torch", "paddle")
AUTOGRAD = ("torch", "paddle")


def on(*names):
    """Parametrizes a test by `lib`, a Library for each of the frameworks that is installed."""
    absent = pytest.mark.skip(reason="the framework is not installed")
    cases = [pytest.param(name, marks=[] if find_spec(name) else absent) for name in names]

    def decorate(test):
        def run(name):
            test(Library(name))

        return pytest.mark.parametrize("name", cases)(run)

    return decorate


class Library:
    """A framework's module, seeded, with one spelling for what the tests need of it."""

    def __init__(self, name):
        self.name, self.module = name, importlib.import_module(name)
        self.numbers = np.random.default_rng(1)
        random.seed(1)
        np.random.seed(1)
        if name != "numpy":
            (self.module.seed if name == "paddle" else self.module.manual_seed)(1)
            self.Model = self.module.nn.Layer if name == "paddle" else self.module.nn.Module

    def __getattr__(self, name):
        return getattr(self.module, name)

    def of(self, data, dtype="float32", grad=False):
        array = np.array(data, dtype)
        if self.name == "torch":
            return self.module.from_numpy(array).requires_grad_(grad)
        return self.module.to_tensor(array, stop_gradient=not grad) if self.name == "paddle" else array

    def new(self, *sizes, grad=False):
        """Other values on each call."""
        return self.of(self.numbers.normal(size=sizes or 3), grad=grad)

    def take(self, tensor, index):
        """Raises if an index is out of range."""
        return tensor[index] if self.name == "numpy" else self.module.index_select(tensor, dim=0, index=index)


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


_PLAIN = int, float, complex, str, bytes, range, enum.Enum, np.generic
_dtype_name = functools.cache(str)


def freeze(value, numbers):
    """The value as it is now, as data that compares bit for bit. `numbers` tells which objects were met before."""
    kind = type(value).__name__
    if value is None or isinstance(value, _PLAIN):
        return kind, repr(value)
    if isinstance(value, type) or hasattr(value, "__code__"):
        return kind, value.__name__
    if isinstance(value, tuple):
        return kind, [freeze(item, numbers) for item in value]
    if id(value) in numbers:
        return "again", numbers[id(value)][0]
    numbers[id(value)] = len(numbers), value
    if hasattr(value, "dtype"):
        tracks = getattr(value, "requires_grad", False)
        data = value if isinstance(value, np.ndarray) else value.detach().cpu().double().numpy()
        items = freeze(tuple(data.flat), numbers) if data.dtype.hasobject else data.tobytes()
        return kind, _dtype_name(value.dtype), tuple(value.shape), tracks, items
    if type(value) is list:
        return kind, [freeze(item, numbers) for item in value]
    if type(value) is dict:
        return kind, [("tuple", [freeze(key, numbers), freeze(item, numbers)]) for key, item in value.items()]
    if isinstance(value, BaseException):
        return kind, str(value), freeze(value.__cause__, numbers), freeze(value.__context__, numbers)
    if isinstance(value, set | frozenset):
        return kind, [repr(item) for item in value]
    parts = list(
        value.items() if isinstance(value, dict) else value if isinstance(value, list | collections.deque) else ()
    )
    names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    names = names or [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    parts += [(name, getattr(value, name, "unset")) for name in names]
    return kind, [freeze(part, numbers) for part in parts]


def like_eager(*frameworks, whole=True, replays=1, recordings=None):
    """Makes a test of a generator function `scenario(jit, lib)`.

    What it yields must be the same with and without Legato, and at least `replays` of its calls must be replayed.
    Unless `whole` is false there may be no boundary. `recordings` is the most that it may take.
    """

    def decorate(scenario):
        @on(*frameworks or ["numpy"])
        def test(lib):
            def jit(target):
                return legato.jit(target, backend="replay", fullgraph=whole)

            wanted = [freeze(value, {}) for value in scenario(lambda target: target, lib)]
            got = [freeze(value, {}) for value in scenario(jit, Library(lib.name))]
            assert wanted
            assert got == wanted
            assert legato.stats().replays >= replays
            assert recordings is None or legato.stats().recordings <= recordings

        return test

    return decorate


def run_python(source, **variables):
    """In a new process, with only these of Legato's environment variables."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LEGATO_")} | variables
    return subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, text=True, timeout=300)
