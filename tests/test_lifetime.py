"""Objects die when they would in eager."""

import collections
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

    for breaks, fails in [(True, True), (True, False), (False, True)] * 5:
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


class Lease:
    def __init__(self, pool):
        self.pool = pool
        pool.open += 1

    def __del__(self):
        self.pool.open -= 1


class Plain:
    pass


def lease_by_weak_reference(pool):
    pool.open += 1
    weakref.finalize(made := Plain(), lambda: setattr(pool, "open", pool.open - 1))
    return made


# How something is put in the pool, and how the compiled function lets go of it.
PLACES = {
    "attribute": (lambda p, v: setattr(p, "held", v), lambda p: setattr(p, "held", None)),
    "deleted attribute": (lambda p, v: setattr(p, "held", v), lambda p: delattr(p, "held")),
    "item": (lambda p, v: setattr(p, "held", {"k": v}), lambda p: p.held.__setitem__("k", 0)),
    "popped": (lambda p, v: setattr(p, "held", [0, v]), lambda p: p.held.pop()),
    "cleared": (lambda p, v: setattr(p, "held", [v, 0]), lambda p: p.held.clear()),
    "nested": (lambda p, v: setattr(p, "held", {"k": [(v,)]}), lambda p: setattr(p, "held", None)),
    "pushed out": (lambda p, v: setattr(p, "held", collections.deque([v], 1)), lambda p: p.held.append(0)),
}


@pytest.mark.parametrize("make", [Lease, lease_by_weak_reference])
@pytest.mark.parametrize("at_first", ["shared", "plain"])
@pytest.mark.parametrize("place", PLACES)
def test_an_object_that_outlived_the_recording_may_die_in_its_place_later(place, at_first, make):
    put, drop = PLACES[place]

    def finish(x, pool):
        drop(pool)
        return x * 2 + pool.open

    def run(function):
        pool, results = Plain(), []
        pool.open = 0
        for call in range(8):
            held = Plain() if call < 2 and at_first == "plain" else make(pool)
            put(pool, held)
            if call >= 2:
                del held
            results.append(function(np.full(1, call), pool)[0])
            held = None
        return results

    compiled = legato.jit(finish)
    assert run(compiled) == run(finish)
    assert legato.stats(compiled).replays >= 4


MEGABYTE = 2**17  # of float64


def replace_each(state):
    for i in range(len(state)):
        state[i] = np.concatenate([state[i][1:], state[i][:1] * 2])


def average_each(state):
    for key in state:
        state[key] = state[key] * 0.9 + 0.1


def rotate(state):
    for _ in range(len(state)):
        state.append(state.popleft() + 1)


def drop_and_rebuild(state):
    count = len(state)
    state.clear()
    state.extend([np.ones(8 * MEGABYTE) for _ in range(count)])


@pytest.mark.parametrize(
    ("step", "holder"),
    [
        (replace_each, list),
        (average_each, lambda parts: dict(enumerate(parts))),
        (rotate, collections.deque),
        (drop_and_rebuild, list),
    ],
)
def test_state_that_is_replaced_piece_by_piece_is_freed_piece_by_piece(unchecked, step, holder):
    def peaks(function):
        tracemalloc.start()
        try:
            state, found = holder([np.ones(8 * MEGABYTE) for _ in range(20)]), []
            for _ in range(3):
                tracemalloc.reset_peak()
                function(state)
                found.append(tracemalloc.get_traced_memory()[1] >> 20)
        finally:
            tracemalloc.stop()
        return found, state[19][-4:].tolist()

    compiled = legato.jit(step, fullgraph=True)
    (wanted, values), (got, compiled_values) = peaks(step), peaks(compiled)
    assert compiled_values == values
    assert max(got) <= max(wanted) + 48
    assert legato.stats(compiled).replays > 0
