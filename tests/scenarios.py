"""Tests that run a scenario twice, with and without Legato, and compare all that it yields."""

import collections
import contextlib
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
from legato._core import testing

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


def as_float64(tensor):
    return tensor.astype("float64") if hasattr(tensor, "astype") else tensor.double()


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
        data = value if isinstance(value, np.ndarray) else as_float64(value.detach().cpu()).numpy()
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


WEIGHED_AFTER = 24  # calls, from which on a function that only records may rightly be left to CPython
_HALVES = {"float16": 1e-2, "bfloat16": 5e-2}


def rounds_alike(got, wanted, noise):
    """Whether two results of `freeze` are equal but for the last digits of their floats."""
    if got == wanted:
        return True
    if type(got) is not type(wanted) or not isinstance(got, tuple | list) or len(got) != len(wanted):
        return False
    if len(got) == 5 and type(got[4]) is bytes and got[:4] == wanted[:4]:
        name = got[1].rpartition(".")[2]
        ours, eagers = (np.frombuffer(one[4], name if got[0] == "ndarray" else "float64") for one in (got, wanted))
    elif len(got) == 2 and got[0] == wanted[0] and got[0] in ("float", "float32", "float64"):
        name = "float32"
        ours, eagers = (float(one[1].rpartition("(")[2].rstrip(")")) for one in (got, wanted))
    else:
        return all(rounds_alike(one, other, noise) for one, other in zip(got, wanted, strict=True))
    tolerance = _HALVES.get(name, noise)
    return "float" in name and np.allclose(ours, eagers, tolerance, tolerance, equal_nan=True)


def like_eager(*frameworks, whole=True, replays=1, recordings=None, noise=1e-4):
    """Makes a test of a generator function `scenario(jit, lib)`, which runs eagerly and then compiled in two ways.

    With the `replay` back end and the self-checks, it must yield eager's very bits, and at least `replays` of its calls
    must be replayed. Unless `whole` is false there may be no boundary. `recordings` is the most that it may take.

    With default settings, as users run it, only rounding may differ: by `noise`, in a float32 or a float64.
    """

    def decorate(scenario):
        @on(*frameworks or ["numpy"])
        def test(lib):
            def run(jit):
                return [freeze(value, {}) for value in scenario(jit, Library(lib.name))]

            wanted = run(lambda target: target)
            assert wanted
            assert run(lambda target: legato.jit(target, backend="replay", fullgraph=whole)) == wanted
            assert legato.stats().replays >= replays
            assert recordings is None or legato.stats().recordings <= recordings

            legato.reset()
            with default_settings():
                got = run(legato.jit)
            if not rounds_alike(got, wanted, noise):
                assert got == wanted  # which shows the difference
            stats = legato.stats()
            assert stats.replays >= min(replays, 1) or stats.statements > 0 or stats.calls > WEIGHED_AFTER

        return test

    return decorate


@contextlib.contextmanager
def default_settings():
    """Takes back what `conftest.py` has switched."""
    checked = testing.set_self_checks(False)
    testing.weigh_by_clock(True)
    try:
        yield
    finally:
        testing.weigh_by_clock(False)
        testing.set_self_checks(checked)


def run_python(source, **variables):
    """In a new process, with only these of Legato's environment variables."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LEGATO_")} | variables
    return subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, text=True, timeout=300)
