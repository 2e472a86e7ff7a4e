"""Sizes as symbols: a region is lowered once, and a size that it has never seen runs no rule."""

import numpy as np
import pytest
from native_support import FRAMEWORKS, Framework, assert_all_native, assert_close, compare, programs, python_calls

import legato
from legato.backends.native import _primitives


@pytest.fixture(params=FRAMEWORKS)
def fw(request):
    return Framework(request.param)


def assert_fresh_sizes_run_no_rule(fw, function, make, seen=(5, 7, 6), fresh=(9, 2, 64, 33, 700)):
    compiled = compare(fw, function, [lambda size=size: make(size) for size in seen])
    for size in fresh:
        before, got = legato.stats(compiled), []
        assert python_calls(lambda size=size, got=got: got.append(fw.observe(compiled, make(size)))) == []
        after = legato.stats(compiled)
        assert after.native_statements > before.native_statements and after.recordings == before.recordings
        facts, arrays = fw.observe(function, make(size))
        assert got[0][0] == facts
        for (one, _), (other, tolerance) in zip(got[0][1], arrays, strict=True):
            assert_close(one, other, False, tolerance)
    assert_all_native(compiled)
    return compiled


@pytest.mark.parametrize(
    "source",
    [
        "x * 2 + 1",
        "(x * 2).sum(0) / x.shape[0]",
        "(x + 1).reshape([x.shape[0] * 2, 2]) * 3",
        "(x * 2)[1:] - x[:-1]",
        "lib.concatenate([x * 2, x + 1], 0) * 3",
        "(x @ x.T + 1) @ x",
        "y = x * 2; y[x.shape[0] // 2 :] = 0; y + 1",
        "x *= 2; x += 1; x",
    ],
)
def test_a_fresh_size_runs_no_rule(fw, source):
    fresh = (9, 12, 64, 33, 70)
    assert_fresh_sizes_run_no_rule(fw, fw.function(source, "x"), lambda n: (fw.random(n, n, 4),), fresh=fresh)


def test_two_sizes_vary_apart(fw):
    function = fw.function("lib.tanh(x * 2) @ y + 1", "x, y")
    make = lambda n: (fw.random(1, n, 2 * n + 1), fw.random(2, 2 * n + 1, 4))
    compiled = assert_fresh_sizes_run_no_rule(fw, function, make, fresh=(9, 20))
    assert "s0" in programs(compiled)[0] and "s1" in programs(compiled)[0]


def test_a_size_that_breaks_a_condition_is_lowered_again(fw):
    """With one row the sum broadcasts, which the plan for equal sizes does not do."""
    function = fw.function("x * 2 + y", "x, y")
    shapes = [(5, 5), (7, 7), (6, 6), (8, 1), (1, 8), (9, 9), (3, 2), (4, 1)]
    makers = [lambda n=n, m=m: (fw.random(1, n, 3), fw.random(2, m, 3)) for n, m in shapes]
    compiled = compare(fw, function, makers, exact=True)
    assert python_calls(compiled, fw.random(1, 11, 3), fw.random(2, 1, 3)) == []


def test_a_growing_cache_is_one_plan():
    fw = Framework("torch")
    source = "k = lib.cat([cache, q * 2], 2); (F.scaled_dot_product_attention(q + 1, k, k), k)"
    make = lambda n: (fw.random(1, 1, 4, 1, 16), fw.random(2, 1, 4, n, 16))
    assert_fresh_sizes_run_no_rule(fw, fw.function(source, "q, cache"), make, fresh=range(8, 15))


def test_sizes_that_never_come_again_hold_no_memory():
    compiled = legato.jit(lambda x: (x * 2 + 1) * x)
    held = []
    for size in range(3, 200):
        np.testing.assert_array_equal(compiled(np.ones(size)), np.full(size, 3.0))
        held.append(_primitives.plan_bytes())
    assert_all_native(compiled)
    assert 0 < held[10] == held[-1]
    for size in [*range(3, 50)] * 2:
        compiled(np.ones(size))
    assert _primitives.plan_bytes() > held[-1]
