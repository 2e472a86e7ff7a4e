"""What cannot be recorded still runs, wherever it falls, and capture goes on after it."""

import contextlib
import io
import itertools
import logging
import sys
import traceback
import warnings

import pytest
from scenarios import ALL, Library, like_eager, on, outcome

import legato


@like_eager(*ALL, whole=False, replays=4)
def test_branch_inside_a_generator_a_loop_a_with_and_a_try(jit, lib):
    def scaled(x, log):
        for name, gain in {"a": 2, "b": -3}.items():
            with contextlib.nullcontext():
                try:
                    yield x * gain if (x * gain).sum() > 0 else x
                finally:
                    log.append(name)

    f = jit(lambda x, log: [n + value for n, value in enumerate(scaled(x + 1, log))])
    for shift in (9, -9) * 6:
        log = []
        yield f(lib.new() + shift, log), log


@like_eager(*ALL, whole=False, replays=4, recordings=5)
def test_item_turns_dynamic(jit, lib):
    @jit
    def f(x):
        total = x.sum().item()
        print(f"{total:.3f}")
        return x * total

    for _ in range(8):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            yield f(lib.new()), printed.getvalue()


@on(*ALL)
def test_independent_branches_need_few_segments(lib):
    lines = "".join(f"    x = x * 2 if signs[{i}] > 0 else x + {i}\n" for i in range(10))
    names = {}
    exec(f"def f(x, signs):\n{lines}    return x", names)
    compiled = legato.jit(names["f"], backend="replay")
    for signs in itertools.islice(itertools.product((1, -1), repeat=10), 0, None, 11):
        x, signs = lib.new(), lib.of(signs)
        assert compiled(x, signs).tolist() == names["f"](x, signs).tolist()
    assert legato.stats(compiled).recordings <= 31
    assert legato.stats(compiled).boundaries == 10


@like_eager(*ALL, whole=False, replays=2)
def test_failing_op_is_caught_up_with(jit, lib):
    @jit
    def f(x, index, counter, log):
        log.append("before")
        counter[0] = counter[0] + 1
        noise = lib.random.rand(3) if lib.name == "numpy" else lib.rand([3])
        kept = (x * 2 + 1) * noise
        try:
            picked = lib.take(x, index)
        except Exception:
            return kept
        finally:
            log.append("after")
        return picked

    counter = lib.of([0])
    for index in (1, 1, 50, 1, 50, 2):
        log = []
        yield f(lib.new(), lib.of([index], "int64"), counter, log), counter, log


@like_eager(*ALL, whole=False, replays=2)
def test_traceback_has_the_users_lines(jit, lib):
    def inner(x, index):
        return lib.take(x + 1, index)

    f = jit(lambda x, index: inner(x, index) * 2)
    for index in (1, 1, 1, 50):
        result = outcome(f, lib.new(), lib.of([index], "int64"))
    entries = traceback.extract_tb(result.__traceback__)
    yield type(result), [(entry.name, entry.lineno) for entry in entries]


@like_eager(whole=False, replays=2)
def test_callees_see_the_real_stack(jit, lib):
    records = []
    logger = logging.Logger("test")
    logger.handle = records.append

    def inner(x):
        try:
            raise KeyError(1)
        except KeyError:
            logger.exception("in a handler")
        return x * 2, sys._getframe(1).f_code.co_name, eval("x")

    f = jit(lambda x: inner(x + 1))
    for _ in range(6):
        yield f(lib.new()), [(record.funcName, record.lineno, record.exc_info[0]) for record in records]


@like_eager(replays=3)
def test_warnings_come_on_each_call_from_the_right_line(jit, lib):
    def inner(x):
        warnings.warn("here", stacklevel=1)
        warnings.warn("above", FutureWarning, stacklevel=2)
        warnings.warn("outside", stacklevel=3)
        return x / 0

    f = jit(lambda x: inner(x))
    for action in ("always",) * 4 + ("error",):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(action)
            result = outcome(f, lib.new())
        yield result, [(one.category, one.filename, one.lineno) for one in caught]


@like_eager(whole=False, replays=2)
def test_python_behind_a_c_call_is_not_lost(jit, lib):
    calls = []

    class Noisy(int):
        def __hash__(self):
            calls.append("hash")
            return 1

    f = jit(lambda x, key: (x * 2, sorted([3, 1], key=Noisy), {key: 1}))
    for _ in range(6):
        yield f(lib.new(), Noisy(4))[:2], calls


@like_eager(whole=False, replays=30)
def test_endless_variants_stop_recording(jit, lib):
    f = jit(lambda x, name: x * len({name: 1}) + 1)
    for number in range(100):
        yield f(lib.new(), f"name {number}")


def test_long_loop_rolls():
    @legato.jit(backend="replay", fullgraph=True)
    def f(x, count):
        for step in range(count):
            x = x * 0.5 + step
        return x

    x = Library("numpy").new()
    for count in (30_000, 30_000, 30_000):
        assert f(x, count).tolist() == f.__wrapped__(x, count).tolist()
    assert sum(segment.statements for segment in legato.explain(f).segments) < 21_000
    assert legato.stats(f).replays > 0


@like_eager(whole=False)
def test_deep_recursion(jit, lib):
    def down(x, depth):
        return x + 1 if depth == 0 else down(x, depth - 1)

    f = jit(lambda x, depth: down(x * 2, depth))
    for depth in (500, 500, 500, -1):
        result = outcome(f, lib.new(), depth)
        yield type(result) if depth < 0 else result


def test_fullgraph_names_the_line_and_cannot_be_swallowed():
    cleaned = []

    @legato.jit(fullgraph=True)
    def f(x):
        try:
            return x * 2 if x.sum() > 0 else x
        except Exception:
            return None
        finally:
            cleaned.append(True)

    for _ in range(2):
        with pytest.raises(legato.CaptureError, match="a branch depends on a tensor's value") as caught:
            f(Library("numpy").new())
        assert (caught.value.file, caught.value.line) == (__file__, f.__wrapped__.__code__.co_firstlineno + 3)
        assert "where" in caught.value.hint
    assert cleaned == [True, True]


@like_eager("torch", "paddle", whole=False, replays=2)
def test_many_boundaries_beside_a_frameworks_ops_are_still_replayed(jit, lib):
    @jit
    def f(x):
        x = x * 2
        for _ in range(100):
            legato.graph_break()
        return x + 1

    for _ in range(4):
        yield f(lib.new())
