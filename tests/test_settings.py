"""Calls that look pure, but depend on how the process is set up, or on who holds their operands."""

import contextlib
import locale
import math
import sys
import warnings

import numpy as np
import pytest
from scenarios import AUTOGRAD, like_eager, outcome

import legato


@like_eager(whole=False)
def test_a_pure_call_warns_each_time(jit, lib):
    f = jit(lambda x, text: (x * 2, text.decode("unicode_escape")))
    for action in ("ignore", "always", "always", "error", "always"):
        with warnings.catch_warnings(record=True, action=action) as caught:
            result = outcome(f, lib.new(), b"\\d")
        yield type(result), [(one.category, one.filename, one.lineno) for one in caught]


@like_eager(whole=False)
def test_a_complex_scalar_warns_at_its_line_when_it_is_made_a_float(jit, lib):
    f = jit(lambda x, z: x * math.hypot(z, 1))
    for call in range(4):
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = f(lib.new(), np.complex128(call))
        yield result, [(one.category, one.filename, one.lineno) for one in caught]


@like_eager(whole=False)
def test_the_limit_on_digits_may_change(jit, lib):
    large, text = 10**900, "1" * 900
    functions = [
        jit(lambda x: (x * 2, f"{large}")),
        jit(lambda x: (x * 2, str([large]))),
        jit(lambda x: (x + 1, int(text))),
    ]
    stated = sys.get_int_max_str_digits()
    for limit in (stated, stated, 700, stated):
        sys.set_int_max_str_digits(limit)
        results = [outcome(f, lib.new()) for f in functions]
        sys.set_int_max_str_digits(stated)
        yield results


@pytest.mark.parametrize("expression", ["f'{n:n}'", "'{:>9n}'.format(n)", "'{:{}}'.format(n, 'n')"])
def test_a_format_that_reads_the_locale_is_made_on_each_call(expression):
    f = eval(f"lambda x, n: (x * 2, {expression})")
    compiled = legato.jit(f)
    stated = locale.setlocale(locale.LC_NUMERIC)
    try:
        for name in ("C", "C", "en_US.UTF-8"):
            with contextlib.suppress(locale.Error):
                locale.setlocale(locale.LC_NUMERIC, name)
            assert compiled(np.ones(2), 1234567)[1] == f(np.ones(2), 1234567)[1]
    finally:
        locale.setlocale(locale.LC_NUMERIC, stated)
    assert ["depends on the locale" in one.reason for one in legato.explain(compiled).boundaries] == [True]


@like_eager(whole=False)
def test_a_replay_meets_the_recursion_limit(jit, lib):
    def nest(x, depth):
        return x + 1 if depth == 0 else nest(x, depth - 1)

    def below(depth, x):
        return f(x) if depth == 0 else below(depth - 1, x)

    f = jit(lambda x: nest(x, 300))
    for depth in (0, 0, sys.getrecursionlimit() - 250, 0):
        result = outcome(below, depth, lib.new())
        yield type(result) if isinstance(result, Exception) else result


LAYOUTS = [
    "a.T * 2 + b", "b * (a.T * 2)", "b - a.T * 2", "(a.T * 2) / b", "(a.T * 2) // b", "a.T * 2 + b.astype('f4')",
    "(a.T > 2) & (b > 0)", "(b > 0).astype('i1') + a.T * 2", "(a.T * 2) ** b", "a.T.astype('i8') << b.astype('i8')",
]  # fmt: skip


@pytest.mark.parametrize("backend", ["replay", "native"])
@pytest.mark.parametrize("expression", LAYOUTS)
def test_a_result_has_the_layout_of_the_temporary_that_numpy_reuses(expression, backend):
    f = eval(f"lambda a, b: {expression}")
    for sizes in ([600] * 3, [4, 4, 600]):
        compiled = legato.jit(f, backend=backend)
        for size in sizes:
            a, b = np.arange(size * size, dtype="f8").reshape(size, size), np.ones((size, size))
            wanted, got = f(a, b), compiled(a, b)
            assert (got.strides, got.dtype) == (wanted.strides, wanted.dtype)
            assert np.array_equal(got, wanted)
        assert legato.stats(compiled).replays >= 2
        legato.reset()


@like_eager(*AUTOGRAD, whole=False)
def test_a_custom_function_that_looks_at_its_context_gets_the_real_one(jit, lib):
    base = lib.autograd.Function if lib.name == "torch" else lib.autograd.PyLayer

    class Telling(base):
        @staticmethod
        def forward(ctx, x, log):
            log["kinds"].append((type(ctx).__name__, hasattr(ctx, "backward")))
            return x * 2

    f = jit(lambda x, log: Telling.apply(x + 1, log))
    for _ in range(3):
        log = {"kinds": []}
        yield f(lib.new(), log), log
