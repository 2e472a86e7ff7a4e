"""Objects die when they would in eager."""

import contextlib
import functools
import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from scenarios import ALL, AUTOGRAD, like_eager

import legato


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


@like_eager(*ALL, replays=4)
def test_arguments_and_results_are_not_kept(jit, lib):
    class Batch:
        pass

    f = jit(lambda batch: [batch.x * 2])
    for _ in range(5):
        batch = Batch()
        batch.x = lib.new()
        watched = [weakref.ref(one) for one in (batch, batch.x, f(batch)[0])]
        del batch
        yield [one() is None for one in watched]


@like_eager(*AUTOGRAD, replays=4)
def test_models_and_their_classes_are_not_kept(jit, lib):
    f = jit(lambda model, x: model(x).detach())

    class Model(lib.nn.Linear):
        pass

    model = Model(3, 2)
    watched = [weakref.ref(one) for one in (Model, model, model.weight)]
    yield [f(model, lib.new()) for _ in range(5)]
    del model, Model
    gc.collect()
    yield [one() is None for one in watched]


@like_eager(whole=False, replays=2)
def test_finalizers_run_in_their_place(jit, lib):
    class Noted:
        def __init__(self, log):
            self.log = log

        def __del__(self):
            self.log.append("finalized")

    def unfinished(log):
        try:
            yield
        finally:
            log.append("cleaned")

    @jit
    def f(x, log):
        noted, generator = Noted(log), unfinished(log)
        next(generator)
        log.append(x * 2)
        del noted
        log.append("between")
        del generator
        log.append("end")

    for _ in range(6):
        log = []
        yield f(lib.new(), log), log


def test_temporaries_are_freed_while_recording_and_replaying():
    @legato.jit(backend="replay")
    def f(x):
        for _ in range(50):
            x = x + 1
        return x

    x = np.zeros(100_000)
    for _ in range(2):
        tracemalloc.start()
        f(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 3 * x.nbytes
    assert legato.stats(f).replays == 1


def closing(log, name):
    try:
        yield name
    finally:
        log.append(name)


@like_eager(whole=False, replays=2)
def test_an_iterator_takes_its_generator_with_it(jit, lib):
    @jit
    def f(x, log):
        for _ in enumerate(zip(closing(log, "closed"), [x], strict=False)):
            legato.graph_break()
            break
        log.append("after")
        return x * 2

    for _ in range(4):
        log = []
        yield f(lib.new(), log), log


@like_eager(whole=False, replays=2)
def test_a_variable_that_is_dropped_unread_may_hold_a_generator_next_time(jit, lib):
    def drop_by_returning(waiting):
        waiting = waiting()
        legato.graph_break()

    @jit
    def f(x, log, begin):
        waiting = begin()
        legato.graph_break()
        waiting = None  # noqa: F841
        log.append("overwritten")
        drop_by_returning(begin)
        log.append("returned")
        return x * 2

    def started(log):
        waiting = closing(log, "closed")
        next(waiting)
        return waiting

    for has_cleanup in [False] * 3 + [True] * 3:
        log = []
        yield f(lib.new(), log, functools.partial(started if has_cleanup else iter, log)), log


@like_eager(whole=False, replays=4)
def test_generators_that_die_together_close_in_eagers_order(jit, lib):
    @jit
    def f(x, log, breaks, fails):
        first, second = closing(log, "first"), closing(log, "second")
        next(second), next(first)
        for _ in closing(log, "outer"):
            for _ in enumerate(closing(log, "inner")):
                if breaks:
                    legato.graph_break()
                if fails:
                    [].pop()
        return x * 2

    for breaks, fails in [(True, True), (True, False), (False, True)] * 3:
        log = []
        try:
            yield f(lib.new(), log, breaks, fails)
        except IndexError:
            log.append("caught")
        yield log[:2], sorted(log)


@like_eager(whole=False, replays=2)
def test_a_bound_method_does_not_keep_its_generator_past_a_boundary(jit, lib):
    @jit
    def f(x, log):
        waiting = closing(log, "closed")
        waiting.send(legato.graph_break())
        waiting = None
        log.append("after")
        return x * 2

    for _ in range(4):
        log = []
        yield f(lib.new(), log), log


@like_eager(whole=False, replays=2)
def test_a_generator_that_moves_on_and_is_dropped_closes_once(jit, lib):
    def counting(log):
        try:
            for number in range(9):
                yield number + 1
        finally:
            log.append("closed")

    def delegating(log):
        yield from counting(log)

    @jit
    def f(x, log):
        waiting = delegating(log)
        next(waiting)
        legato.graph_break()
        x = x * next(waiting)
        waiting = None
        return x

    for _ in range(4):
        log = []
        yield f(lib.new(), log), log


@like_eager(whole=False, replays=2)
def test_what_only_locals_has_kept_dies_after_the_variables(jit, lib):
    def closing(log, name):
        try:
            yield
        finally:
            log.append(name)

    @jit
    def f(x, log):
        waiting = closing(log, "first")
        next(waiting)
        log.append(len(locals()))
        waiting = closing(log, "second")
        next(waiting)
        legato.graph_break()
        return x * 2

    for _ in range(4):
        log = []
        yield f(lib.new(), log), log


def test_an_exception_that_a_generator_swallows_keeps_no_frame():
    """On some Pythons eager has a cycle of its own here, so it is no oracle."""
    closed = []

    def steps(x, count):
        try:
            yield from (x + i for i in range(count))
        finally:
            closed.append(count)

    @contextlib.contextmanager
    def swallowing():
        with contextlib.suppress(KeyError):
            yield

    @legato.jit
    def f(x):
        waiting = steps(x, 2)
        next(waiting)
        for _ in enumerate(steps(x, 1)):
            with swallowing():
                if abs(x).sum() >= 0:
                    raise KeyError

    for calls in range(1, 7):
        f(np.full(3, calls))
        assert closed == [1, 2] * calls
    assert legato.stats(f).replays >= 3
