"""What the native back end does when memory runs out, a limit is passed, or a framework is not as it expects."""

import numpy as np
import pytest
from native_support import Framework, compare, programs
from scenarios import run_python

import legato
from legato.backends.native import _primitives


@pytest.fixture
def limit_plans():
    before = _primitives.limit_plans(0)
    _primitives.limit_plans(before)
    yield _primitives.limit_plans
    _primitives.limit_plans(before)


def test_past_the_limit_on_the_arena_a_region_is_replayed():
    """Eager then fails at its second op, before it would need the memory."""
    function = Framework("numpy").function("y = x[:4] * 2 + x[i]; z = x[:, None] * x; (z - z.max()).min() + y", "x, i")
    compiled = legato.jit(function, dynamic=True)
    for size in (5, 6, 7):
        np.testing.assert_array_equal(compiled(np.ones(size), np.array([4])), function(np.ones(size), np.array([4])))
    assert legato.stats(compiled).native_statements > 0
    with pytest.raises(IndexError):
        compiled(np.ones(30_000), np.array([30_000]))
    assert "limit on the arena" in programs(compiled)[0]


def test_past_the_limit_on_scratch_a_region_is_replayed():
    fw = Framework("torch")
    function = fw.function("F.conv2d(x, w, None, 1, 30_000, 30_000) + 1", "x, w")
    compiled = compare(fw, function, [lambda: (fw.random(1, 1, 2, 2, 2), fw.random(2, 1, 2, 3, 3))] * 3)
    assert "limit on scratch" in programs(compiled)[0]


def test_plans_keep_within_their_memory(limit_plans):
    fw = Framework("numpy")
    functions = [legato.jit(fw.function(f"x * {k} + 1", "x"), dynamic=True, min_region_size=1) for k in range(2, 8)]
    limit_plans(20_000)
    for size in range(2, 40):
        for k, function in enumerate(functions, 2):
            assert function(np.ones(size)).tolist() == [k + 1] * size
            assert size == 2 or 0 < _primitives.plan_bytes() <= 20_000
    assert [legato.stats(function).native_statements for function in functions] == [2 * 37] * 6

    limit_plans(100)
    assert functions[0](np.ones(50)).tolist() == [3] * 50
    assert "limit on the plans' memory" in programs(functions[0])[0]
    del function, functions
    legato.reset()
    assert _primitives.plan_bytes() == 0


def test_a_long_chain_of_views_needs_no_stack():
    code = """
import threading, numpy as np, legato
from legato._core import testing
testing.compile_loops(False, True)
testing.set_limits(testing.limits() | {'unrolled_turns': 10**9})
def chain(x):
    x = x * 2 + 1
    for _ in range(4000):
        x = x.T.T
    return x
def work():
    compiled = legato.jit(chain)
    print([compiled(np.ones((2, 2))).sum().item() for _ in range(2)], legato.stats(compiled).native_statements)
threading.stack_size(1 << 20)
threading.Thread(target=work).start()
"""
    assert run_python(code).stdout == "[12.0, 12.0] 8002\n"


STARVED = """
import itertools, _testcapi, numpy as np, legato
def program(x, y):
    x += 1
    z = np.tanh(x * y).sum(0)
    x *= z.max()
    return z[1:], x.sum()
def call(function, x, y):
    return [one.round(9).tolist() for one in (*function(x, y), x)]
def fresh():
    return np.ones((3, 4)), np.arange(4.0)
wanted, strikes = call(program, *fresh()), 0
for _ in range(2):
    call(legato.jit(program), *fresh())
for place in range(0, 900, 3):
    legato.reset()
    compiled, (x, y) = legato.jit(program), fresh()
    call(compiled, *fresh())
    try:
        _testcapi.set_nomemory(place, place + 1)
        try:
            results = compiled(x, y)
        finally:
            _testcapi.remove_mem_hooks()
        assert call(lambda *_: results, x, y) == wanted, place
    except MemoryError:
        pass
    strikes += legato.stats(compiled).native_statements < 7
    assert call(compiled, *fresh()) == wanted, place
print(strikes > 20, legato.stats(compiled).native_statements > 0)
"""


def test_any_of_pythons_allocations_may_fail_while_a_plan_is_made():
    pytest.importorskip("_testcapi")
    run = run_python(STARVED)
    assert run.stdout == "True True\n", run.stderr[-2000:]


def test_without_memory_for_the_arena_a_region_is_replayed():
    code = """
import resource, numpy as np, legato
def program(x, y):
    x += 1
    z = y[:, None] * y
    return (z @ y).max() + x
compiled, (_, hard) = legato.jit(program, dynamic=True), resource.getrlimit(resource.RLIMIT_AS)
for size in 3, 4:
    compiled(np.zeros(2), np.ones(size))
x, y = np.zeros(2), np.ones(4000)
with open("/proc/self/statm") as sizes:
    resource.setrlimit(resource.RLIMIT_AS, (int(sizes.read().split()[0]) * resource.getpagesize() + (50 << 20), hard))
try:
    compiled(x, y)
except MemoryError:
    print(x, "out of memory" in str(legato.explain(compiled).segments[0].programs))
resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
before = legato.stats(compiled).native_statements
print(compiled(x, y), legato.stats(compiled).native_statements > before)
"""
    run = run_python(code, LEGATO_NUM_THREADS="1")
    assert run.stdout == "[1. 1.] True\n[4002. 4002.] True\n", run.stderr


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("torch", "lib.Tensor.__dlpack_c_exchange_api__ = lib._C._dispatch_keys = None"),
        ("numpy", "lib._core._multiarray_umath._ARRAY_API = None"),
        ("numpy", "sys.modules['legato.backends.native.numpy'] = None"),
    ],
)
def test_a_framework_that_lacks_what_kernels_need_is_replayed(name, change):
    pytest.importorskip(name)
    code = f"""
import sys, {name} as lib, legato
{change}
f = legato.jit(lambda x: x * 2 + 1)
print([f(lib.ones(2) * i).tolist() for i in range(3)], legato.stats(f).replays, legato.stats(f).native_statements)
"""
    run = run_python(code)
    assert run.stdout == "[[1.0, 1.0], [3.0, 3.0], [5.0, 5.0]] 2 0\n", run.stderr
