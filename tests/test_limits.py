"""The stated limits, and programs that might outgrow the C stack."""

import collections
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
from scenarios import run_python

import legato
from legato._core import testing


def test_the_manual_states_each_limit():
    table = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    stated = dict(re.findall(r"^\| [^|]*<!-- (\w+) --> \| ([\d,]+)", table, re.MULTILINE))
    assert {name: int(value.replace(",", "")) for name, value in stated.items()} == testing.limits()


def tree(x, depth, log):
    """No loop, so nothing can roll."""
    if depth == 0:
        log.append(x[0])
        return x * 0.5 + 1
    return tree(tree(x, depth - 1, log), depth - 1, log)


def chain(x, link, log):
    log.append(x[0])
    return x if link is None else chain(x + link[0][0], link[1], log)


def links(count):
    link = None
    for i in range(count):
        link = [[i], link]
    return link


PASSING = {
    "statements in a segment": ({"statements": 100}, tree, 2, 7),
    "guards in a segment": ({"guards": 100}, chain, links(1), links(80)),
    "seconds of recording": ({"recording_seconds": 0}, tree, 2, 3),
    "MB of recordings": ({"cache_megabytes": 0}, tree, 2, 3),
}


@pytest.mark.parametrize("limit", PASSING)
def test_past_a_limit_calls_finish_and_misses_run_in_cpython(lower, limit):
    values, function, small, large = PASSING[limit]
    compiled = legato.jit(function, backend="replay", dynamic=False)

    def compare(size):
        x, got, wanted = np.random.rand(3), [], []
        assert np.array_equal(compiled(x, size, got), function(x, size, wanted))
        assert got == wanted

    compare(small)
    lower(**values)
    for size in (large, large, large, small):
        compare(size)
    stats = legato.stats(compiled)
    assert (stats.recordings, stats.replays) == (1, 1)
    assert stats.fallbacks >= 2
    (boundary,) = legato.explain(compiled).boundaries
    assert re.search(rf"the limit of \d+ {limit} is reached", boundary.reason)


@pytest.mark.parametrize("limit", PASSING)
def test_past_a_limit_fullgraph_raises(lower, limit):
    values, function, small, large = PASSING[limit]
    compiled = legato.jit(function, fullgraph=True, dynamic=False)
    compiled(np.ones(3), small, [])
    lower(**values)
    for _ in range(2):
        with pytest.raises(legato.CaptureError, match=limit):
            compiled(np.ones(3), large, [])


def test_past_the_compile_time_nothing_more_is_compiled(lower):
    def step(x):
        return np.tanh(x * 2 + 1)

    compiled, whole, x = legato.jit(step), legato.jit(step, fullgraph=True), np.random.rand(5)
    lower(compile_seconds=0)
    for _ in range(3):
        assert np.array_equal(compiled(x), step(x))
    assert (legato.stats(compiled).replays, legato.stats(compiled).native_statements) == (2, 0)
    assert "seconds of compiling" in legato.explain(compiled).boundaries[0].reason
    with pytest.raises(legato.CaptureError, match="seconds of compiling"):
        whole(x)


def test_variants_end():
    def step(x, key):
        return x + len(key)

    compiled, whole = legato.jit(step), legato.jit(step, fullgraph=True)
    for i in range(200):
        assert compiled(np.zeros(2), bytes(i))[0] == i
    assert legato.stats(compiled).recordings < 150
    assert any("the limit of 32 variants" in one.reason for one in legato.explain(compiled).boundaries)
    with pytest.raises(legato.CaptureError, match="variants"):
        collections.deque(whole(np.zeros(2), bytes(i)) for i in range(200))


def test_inline_depth_is_named():
    compiled = legato.jit(chain, backend="replay")
    for _ in range(2):
        x = np.random.rand(2)
        assert np.array_equal(compiled(x, links(500), []), chain(x, links(500), []))
    assert legato.stats(compiled).replays == 1
    assert "inline depth" in legato.explain(compiled).boundaries[0].reason


@pytest.mark.parametrize("limit", [{"unrolled_statements": 50}, {"unrolled_operations": 200}])
def test_a_loop_past_its_budget_rolls(lower, limit):
    def repeat(x):
        for i in range(1000):
            x = x * 0.5 + i
        return x

    lower(**limit)
    compiled = legato.jit(repeat, backend="replay", fullgraph=True)
    for _ in range(4):
        x = np.random.rand(3)
        assert np.array_equal(compiled(x), repeat(x))
    assert legato.stats(compiled).replays > 0
    assert max(len(str(one.graph).splitlines()) for one in legato.explain(compiled).segments) < 300


DEEP = """
import sys, threading, numpy as np, legato

def nested(kind, depth, core=1):
    for _ in range(depth):
        core = kind([core]) if kind is not dict else {"k": core}
    return core

def cyclic():
    items = []
    items += items, items, {"k": items}
    return items

def shared(depth, core=(1,)):
    for _ in range(depth):
        core = core, core
    return core

def main():
@@

threading.stack_size(1 << 20)
thread = threading.Thread(target=lambda: print(main() or "done"))
thread.start()
thread.join()
"""

PROGRAMS = {
    "arguments": """
        uses = [lambda v: v, len, lambda v: v is v, lambda v: [v, v], callable, lambda v: v in (1, 2)]
        for value in nested(list, 10**5), nested(tuple, 10**5), nested(dict, 10**5), cyclic(), shared(90), shared(200):
            for use in uses:
                step = legato.jit(lambda x, v, n: (x * n, use(v)))
                for n in range(1, 5):
                    y, used = step(np.ones(2), value, n)
                    assert y[0] == n and type(used) is type(use(value))
    """,
    "operands": """
        itself = []
        itself.append(itself)
        for value in nested(list, 10**5), itself:
            for use in np.add, getattr, lambda x, v: x[v], lambda x, v: x.reshape(v):
                step = legato.jit(lambda x, v, n: use(x * n, [v, n]))
                for n in range(1, 5):
                    try:
                        step(np.ones(2), value, n)
                    except (TypeError, ValueError, IndexError):
                        continue
                    raise AssertionError(use)
    """,
    "results": """
        def build(x, n):
            items = []
            for _ in range(5000):
                items = [items, n]
            items.append(items)
            try:
                getattr(x, items)
            except TypeError:
                return x * n, items

        step = legato.jit(build)
        for n in range(1, 6):
            y, items = step(np.ones(2), n)
            assert y[0] == n and items[2] is items and items[0][0][1] == n
    """,
    "links": """
        def walk(x, link):
            while type(link) is dict:
                link = link["k"]
            return x + link

        step = legato.jit(walk)
        for core in 1, 1, 2.5:
            assert step(np.zeros(2), nested(dict, 20000, core))[0] == core
        assert str(legato.explain(step))
    """,
    "recursion": """
        sys.setrecursionlimit(10**7)

        @legato.jit
        def down(x, n):
            return x if n == 0 else down(x + 1, n - 1)

        assert down(np.zeros(2), 600)[0] == 600
        for _ in range(3):
            try:
                assert down(np.zeros(2), 10**5)[0] == 10**5
            except RecursionError:
                pass
    """,
    "generators": """
        def wrap(inner):
            yield from inner

        # A generator that is returned would become CPython's, which does overflow.
        step = legato.jit(lambda box: box.append(wrap(box.pop())))
        sys.setrecursionlimit(10**6)
        for is_started in False, True:
            box = [iter([1])]
            for _ in range(50000):
                step(box)
            top = box.pop()
            try:
                assert not is_started or next(top) == 1
            except RecursionError:
                pass
            del top
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_depth_never_overflows_the_c_stack(name):
    body = textwrap.indent(textwrap.dedent(PROGRAMS[name]), "    ")
    done = run_python(DEEP.replace("@@", body), LEGATO_RECORD_ALL="1")
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr[-2000:]
