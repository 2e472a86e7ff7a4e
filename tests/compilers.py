"""Runs a scenario under the frameworks' own compilers, and counts how often a compiled program really runs."""

import warnings

import numpy as np
import pytest
from scenarios import AUTOGRAD, Library, on

import legato


class Compiling:
    """Is `jit` for one framework's compiler: Paddle's executor, or `aot_eager`."""

    def __init__(self, lib, patch):
        self.runs = 0
        self.targets = []
        if lib.name == "paddle":
            self.backend = "paddle"
            patch.setattr(lib._C_ops, "run_program", self.counting(lib._C_ops.run_program))
        else:
            aot_eager = pytest.importorskip("torch._dynamo").lookup_backend("aot_eager")
            self.backend = lambda module, examples: self.counting(aot_eager(module, examples))

    def counting(self, program):
        def run(*arguments):
            results = program(*arguments)
            self.runs += 1
            return results

        return run

    def __call__(self, target, **options):
        self.targets.append(legato.jit(target, **{"backend": self.backend, "min_region_size": 1} | options))
        return self.targets[-1]

    def programs(self):
        return [text for target in self.targets for one in legato.explain(target).segments for text in one.programs]

    def served(self):
        """Each new PIR program also runs once to be compared with eager."""
        return self.runs - (legato.stats().compiles if self.backend == "paddle" else 0)


def with_compiler(*frameworks):
    """Makes a test of `check(jit, lib)`. A back end's failure is an error in it."""

    def decorate(check):
        @on(*frameworks or AUTOGRAD)
        def test(lib):
            with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
                warnings.filterwarnings("error", "the back end")
                check(Compiling(lib, patch), lib)

        return test

    return decorate


def plain(value):
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, Exception):
        return type(value).__name__
    if not hasattr(value, "detach"):
        return value
    tracks = not value.stop_gradient if hasattr(value, "stop_gradient") else value.requires_grad
    data = value.detach().cpu().double().numpy()
    return {"dtype": str(value.dtype), "shape": tuple(value.shape), "tracks": tracks, "data": data.copy()}


def assert_close(got, wanted, tolerance=1e-4):
    if isinstance(wanted, list):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_close(*pair, tolerance)
    elif isinstance(wanted, dict):
        assert isinstance(got, dict)
        assert got | {"data": None} == wanted | {"data": None}
        np.testing.assert_allclose(got["data"], wanted["data"], rtol=tolerance, atol=tolerance / 10)
    else:
        assert (type(got), got) == (type(wanted), wanted)


def compiled_like_eager(*frameworks, runs=1, compiles=None, tolerance=1e-4):
    """As `like_eager`. Compiled programs must run at least `runs` times, and at most `compiles` may be made."""

    def decorate(scenario):
        @with_compiler(*frameworks)
        def test(jit, lib):
            wanted = [plain(value) for value in scenario(lambda target, **_: target, lib)]
            got = [plain(value) for value in scenario(jit, Library(lib.name))]
            assert wanted
            assert_close(got, wanted, tolerance)
            assert jit.served() >= runs, "\n".join(jit.programs())
            assert compiles is None or legato.stats().compiles <= compiles
            assert legato.stats().native_statements == 0

        return test

    return decorate


def small_model(lib, width=4):
    return lib.nn.Sequential(lib.nn.Linear(width, 8), lib.nn.Tanh(), lib.nn.Linear(8, 2))


def gradient(lib, output, source, **options):
    return (lib.grad if lib.name == "paddle" else lib.autograd.grad)([output], [source], **options)[0]


def grads(*tensors):
    return [tensor.grad for tensor in tensors]
