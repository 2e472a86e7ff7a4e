"""Compares compiled functions with eager: values, types, strides, sharing, writes, warnings and errors."""

import functools
import warnings

import numpy as np
import pytest
from lacking import IS_OTHER_RELEASE, skip_if_lacking

import legato
from legato.backends.native import arithmetic

FRAMEWORKS = ("numpy", "torch", "paddle")
SPECIAL = (0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 0.5, 2.5)
TOLERANCES = {
    "complex64": 200 * 2.0**-23,
    "float64": 200 * 2.0**-52,
    "float32": 200 * 2.0**-23,
    "float16": 4 * 2.0**-10,
    "bfloat16": 4 * 2.0**-7,
}


class Framework:
    def __init__(self, name):
        self.name = name
        self.lib = pytest.importorskip(name)
        self.functional = getattr(getattr(self.lib, "nn", None), "functional", None)

    @staticmethod
    @functools.cache
    def dtype_name(dtype):
        return str(dtype).rpartition(".")[2]

    def tensor(self, array):
        array = np.array(array)
        if self.name == "numpy":
            return array
        return self.lib.as_tensor(array) if self.name == "torch" else self.lib.to_tensor(array)

    def random(self, seed, *shape, dtype="float32", special=False):
        generator = np.random.default_rng(seed)
        values = generator.standard_normal(shape)
        if dtype == "bool":
            return self.tensor(values > 0)
        if "int" in dtype:
            return self.tensor((values * 5 + np.sign(values) * 2).astype("int64").astype(dtype))
        if special:
            values = np.where(generator.random(shape) < 0.4, generator.choice(SPECIAL, shape), values)
        if dtype == "bfloat16":
            x = self.tensor(values.astype("float32"))
            return x.bfloat16() if self.name == "torch" else x.astype(dtype)
        return self.tensor(values.astype(dtype))

    def permuted(self, x, axes):
        return x.permute(axes) if self.name == "torch" else x.transpose(axes)

    def function(self, source, parameters):
        """From an expression, or from statements that end with one, divided by semicolons."""
        *statements, result = source.split("; ")
        names = {"lib": self.lib, "F": self.functional}
        exec(f"def function({parameters}): {'; '.join([*statements, f'return {result}'])}", names)
        return names["function"]

    def memory(self, x):
        """An array of its values, the address of its first element, and its strides in elements."""
        if self.name == "numpy":
            address = x.__array_interface__["data"][0] if type(x) is np.ndarray else -1
            return np.array(x), address, [stride // x.itemsize for stride in x.strides]
        plain = x
        if x.dtype == self.lib.bfloat16:
            plain = x.float() if self.name == "torch" else x.astype("float32")
        elif self.dtype_name(x.dtype) == "complex32":
            plain = x.cfloat()
        return np.array(plain.detach().numpy()), x.data_ptr(), x.stride() if self.name == "torch" else x.strides

    def attempt(self, function, arguments):
        """Its result or its error, and its warnings."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = function(*arguments)
            except Exception as error:
                result = (type(error), str(error).partition("\n")[0])
        return result, [str(warning.message) for warning in caught]

    def observe(self, function, arguments):
        """What a call leaves behind: a description that must be equal, and arrays that must be close."""
        result, facts = self.attempt(function, arguments)
        arrays, seen = [], []
        pending = [result, arguments]
        while pending:
            value = pending.pop()
            facts.append(type(value))
            if isinstance(value, (tuple, list)):
                pending.extend(value)
            elif not hasattr(value, "shape") or isinstance(value, type):
                facts.append(value)
            else:
                array, address, strides = self.memory(value)
                axes = [(stride, size) for stride, size in zip(strides, array.shape, strict=True) if size > 1]
                # In PyTorch, the strides of axes of size one can decide a later op's layout.
                layout = strides if self.name == "torch" else axes
                facts.append((value.dtype, array.shape, layout if array.size else None))
                if address > 0 and array.size:
                    width = value.itemsize if self.name == "numpy" else value.element_size()
                    reaches = [stride * (size - 1) * width for stride, size in axes]
                    low, high = (address + sum(side(reach, 0) for reach in reaches) for side in (min, max))
                    facts.append(
                        [
                            (number, value is other, address - start)
                            for number, (other, start, first, last) in enumerate(seen)
                            if first <= high and low <= last
                        ]
                    )
                    seen.append((value, address, low, high))
                arrays.append((array, TOLERANCES.get(self.dtype_name(value.dtype), 0)))
        return facts, arrays


def assert_close(got, want, exact, tolerance):
    if exact or want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want)
    else:
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale / 4)
    if exact and want.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def compare(fw, function, makers, *, exact=False):
    """Calls it compiled and eagerly on each maker's arguments, and gives the compiled function."""
    if IS_OTHER_RELEASE:
        try:
            with warnings.catch_warnings(action="ignore"):
                function(*makers[0]())
        except Exception as error:
            skip_if_lacking(error)
    compiled = legato.jit(function)
    for make in makers:
        want_facts, want = fw.observe(function, make())
        got_facts, got = fw.observe(compiled, make())
        assert got_facts == want_facts, [
            pair for pair in zip(got_facts, want_facts, strict=False) if pair[0] != pair[1]
        ]
        for (got_array, _), (want_array, tolerance) in zip(got, want, strict=True):
            assert_close(got_array, want_array, exact, tolerance)
    return compiled


def python_calls(function, *arguments):
    """The rules for arithmetic that run under a call. A profiler would make the call eager, so they are wrapped."""
    calls, original = [], arithmetic.binary
    arithmetic.binary = lambda *operands: calls.append(operands[1]) or original(*operands)
    try:
        function(*arguments)
    finally:
        arithmetic.binary = original
    return calls


def programs(compiled):
    return [str(program) for segment in legato.explain(compiled).segments for program in segment.programs]


def assert_all_native(compiled):
    """Regions took everything from the first op on, and never left a call to replay."""
    if IS_OTHER_RELEASE and "this release" in str(legato.explain(compiled).segments):
        pytest.skip("it equals eager, but a rule leaves an op to this release")
    assert legato.stats(compiled).native_statements > 0, programs(compiled)
    assert programs(compiled), "the segments that ran natively are gone"
    for program in programs(compiled):
        assert "ends before" not in program and "left to replay" not in program, program
