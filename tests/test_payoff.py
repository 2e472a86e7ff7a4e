"""What does not pay goes back to CPython. Only verdicts that no load on the machine can turn are asserted."""

import sys
import time
import traceback

import numpy as np
import pytest
from scenarios import ALL, freeze, on, outcome

import legato
from legato._core import testing


@pytest.fixture(autouse=True)
def with_clock(fresh_start, unchecked, unrolled):
    testing.weigh_by_clock(True)


def statements_of(compiled, *args):
    """What one more call replays."""
    before = legato.stats(compiled).statements
    compiled(*args)
    return legato.stats(compiled).statements - before


def test_a_branching_loop_over_scalars_goes_back_to_cpython():
    def total(values):
        result = 0.0
        for i in range(len(values)):
            result += values[i] * 2 if values[i] > 0 else -values[i]
        return result

    compiled = legato.jit(total)
    for seed in range(50):
        values = np.random.default_rng(seed).normal(size=400)
        assert compiled(values) == total(values)
    assert statements_of(compiled, values) < 20
    assert "runs in CPython" in str(legato.explain(compiled))


@on(*ALL)
def test_a_decoder_runs_in_cpython_and_the_model_before_it_stays_compiled(lib):
    def decode(tokens):
        text, last = [], 0
        for token in tokens:
            if token and token != last:
                text.append(chr(96 + token))
            last = token
        return "".join(text)

    def transcribe(x):
        for _ in range(150):
            x = x * 1.0 + 0.0
        return decode(x.argmax(1).tolist())

    compiled = legato.jit(transcribe)
    for _ in range(50):
        x = lib.new(300, 2)
        assert compiled(x) == transcribe(x)
    assert 300 <= max(statements_of(compiled, lib.new(300, 2)) for _ in range(3)) < 320
    assert "runs in CPython" in str(legato.explain(compiled))


def test_a_verdict_on_short_calls_does_not_hold_for_long_ones():
    def chain(x):
        for _ in range(800):
            x = x * 0.5 + 1
        return x

    def settle(x, flags, pause):
        x, total = chain(x), 0
        for flag in flags.tolist():
            total += 1 if flag > 0 else 2
        if pause:
            time.sleep(pause)
            total += chain(x)
        return total

    def replays(pause):
        return statements_of(compiled, np.random.rand(4), np.random.randn(100), pause)

    compiled = legato.jit(settle)
    assert any(replays(0) == 1600 and "runs in CPython" in str(legato.explain(compiled)) for _ in range(2000))
    assert any(replays(0.25) >= 3200 for _ in range(8))


@pytest.mark.parametrize("pause", [0, 0.2])
def test_a_loss_gets_a_verdict_unless_it_is_nothing_beside_its_call(pause):
    source = "def settle(x):\n    sleep(pause)\n    x = chain(x)\n" + "    sleep(0) if x[0] > 5 else x\n" * 40

    def chain(x):
        for _ in range(800):
            x = x * 0.5 + 1
        return x

    def gets_verdict():
        exec(source, names := {"sleep": time.sleep, "pause": pause, "chain": chain})
        compiled = legato.jit(names["settle"])
        for _ in range(24 if pause else 2000):
            compiled(np.random.rand(4))
            if "runs in CPython" in str(legato.explain(compiled)):
                return True
        return False

    # Two stalls of the thread are a real loss, so a long call has several tries.
    assert not all(gets_verdict() for _ in range(6)) if pause else gets_verdict()


def test_a_function_that_pays_is_never_given_back():
    def chain(x):
        for _ in range(200):
            x = x * 0.5 + 1
        return x

    compiled = legato.jit(chain)
    for _ in range(60):
        x = np.random.rand(4)
        assert np.array_equal(compiled(x), chain(x))
    assert max(statements_of(compiled, x) for _ in range(3)) == 400


def test_fullgraph_is_never_given_back():
    compiled = legato.jit(lambda x, names: x + len(names[0]), fullgraph=True)
    for _ in range(80):
        assert compiled(np.ones(1), ["ab"])[0] == 3
    assert legato.stats(compiled).fallbacks == 0


@pytest.mark.parametrize("walk", [dict.items, lambda table: zip(table, table.values(), strict=True)])
def test_a_boundary_in_a_loop_over_a_dict_needs_guards_for_few_items(walk):
    def largest(table):
        return {name: value.max().item() for name, value in walk(table)}

    testing.weigh_by_clock(False)
    guards = []
    for size in (100, 1000):
        legato.reset()
        compiled = legato.jit(largest)
        for _ in range(3):
            table = {f"w{i}": np.random.rand(2) for i in range(size)}
            assert compiled(table) == largest(table)
        assert legato.stats(compiled).replays > 0
        guards.append(max(len(segment.guards) for segment in legato.explain(compiled).segments[1:]))
    assert guards[1] <= guards[0]


class Noting:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        self.log.append(("exit", kind and [frame.name for frame in traceback.extract_tb(trace)]))


def with_everything_on_the_stack(x, fails, *rest, scale=2, **options):
    log, total = [], 0

    def add(value):
        nonlocal total
        total += value

    def numbers():
        try:
            yield from (x * scale).astype(int).tolist()
        finally:
            log.append("closed")

    try:
        raise KeyError("outer")
    except KeyError:
        with Noting(log):
            for index, number in enumerate(numbers()):
                log.append(max(index, number if number % 3 else -number, *rest, **options))
                add(number)
                if fails and index == 250:
                    raise ValueError(total) from None
        log.append(repr(sys.exception()))
    return log, total, sorted(locals())


def test_cpython_goes_on_from_the_middle_of_a_frame():
    compiled = legato.jit(with_everything_on_the_stack)
    for call in range(60):
        args = np.random.rand(300) * 50, call % 7 == 6, 3
        wanted = freeze(outcome(lambda a=args: with_everything_on_the_stack(*a, key=abs)), {})
        assert freeze(outcome(lambda a=args: compiled(*a, key=abs)), {}) == wanted
    assert "runs in CPython" in str(legato.explain(compiled))
