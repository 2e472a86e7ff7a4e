"""What other threads, signal handlers, leaves and hooks see of a compiled call's Python state, and it of theirs."""

import collections
import signal
import threading
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scenarios import AUTOGRAD, freeze, like_eager, on

import legato
from legato._core import testing


def borrow(s, x):
    buffer = s.free.pop()
    y = 1 / x
    s.free.append(buffer)
    return y, buffer


def count_and_test(s, x):
    s.calls += 1
    if s.calls % 2 == 0:
        s.even += 1
    return 1 / x


def count_afterwards(s, x):
    y = 1 / x
    s.calls = s.calls * 2 + 1
    return y + s.calls


def gauge(s, x):
    s.busy += 1
    try:
        return 1 / x
    finally:
        s.busy -= 1


def read_twice(s, x):
    before = s.calls
    y = 1 / x
    return y if s.calls == before else "changed"


def read_afterwards(s, x):
    y = 1 / x
    return y * len(s.free) + s.table.get("b", 5)


def swap_the_log(s, x):
    log, s.free = s.free, []
    return 1 / x + len(log), log


def take_a_job(s, x):
    job = s.jobs.popleft()
    s.table[job] = "running"
    y = 1 / x
    s.table[job] = "done"
    return y, job


def meddle(s):
    seen = freeze(s, {})
    s.calls += 3
    s.busy += 1
    s.free.append("spare")
    s.jobs.appendleft("urgent")
    s.table["b"] = 7
    return seen


@pytest.mark.parametrize("backend", ["replay", "native"])
@pytest.mark.parametrize("threads_come_late", [False, True])
@pytest.mark.parametrize(
    "step", [borrow, count_and_test, count_afterwards, gauge, read_twice, read_afterwards, swap_the_log, take_a_job]
)
def test_a_thread_that_runs_during_an_op_sees_and_is_seen_as_in_eager(step, threads_come_late, backend):
    def run(function):
        def on_division_by_zero(*warning):
            seen.append(other.submit(meddle, state).result())

        seen = []
        with ThreadPoolExecutor(1) as other, warnings.catch_warnings(action="always"):
            warnings.showwarning = on_division_by_zero
            for call in range(12):
                if call == (3 if threads_come_late else 0):
                    other.submit(int).result()
                state = types.SimpleNamespace(calls=0, even=0, busy=0, free=["a", "b"], table={})
                state.jobs = collections.deque(["first", "second"])
                x = np.array([call + 1.0, 0.0 if call in (6, 10, 11) else 2.0])
                seen.append(freeze((function(state, x), state), {}))
        return seen

    compiled = legato.jit(step, backend=backend)
    assert run(compiled) == run(step)
    assert legato.stats(compiled).replays >= 6


def grow_caches(layers, x):
    for layer in layers:
        x = x.sin() * layer.gain
        layer.length += 1
        layer.keys = layer.keys * 0.5 + x
        layer.history[0] = layer.history[0] + x
        x = layer.keys.tanh()
    return x


def caches(lib):
    return [types.SimpleNamespace(gain=2.0, length=0, keys=lib.ones([4]), history=[lib.ones([4])]) for _ in range(6)]


@on(*AUTOGRAD)
def test_caches_that_each_layer_brings_up_to_date_leave_one_segment_beside_threads(lib):
    def run(function):
        layers = caches(lib)
        return [freeze((function(layers, lib.ones([4]) * call), layers), {}) for call in range(12)]

    compiled = legato.jit(grow_caches, backend="replay")
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()
        assert run(compiled) == run(grow_caches)
    assert max(segment.hits for segment in legato.explain(compiled).segments) >= 9
    assert legato.stats(compiled).replays <= 12


@on(*AUTOGRAD)
def test_transactions_lose_no_update(lib):
    def step(state, x):
        y = (x @ x).sum()
        state.count += 1
        return (x @ x).sum() + y

    def draw(state, x):
        y = x @ x
        state.count += 1
        y = y @ x
        state.count += 1
        return lib.nn.functional.dropout(y, 0.5) @ x

    state, x = types.SimpleNamespace(count=0, table=lib.ones([2])), lib.ones([96, 96])
    compiled = legato.jit(step), legato.jit(draw, backend="replay")
    in_threads(4, lambda _: [function(state, x) for _ in range(100) for function in compiled])
    assert state.count == 1200
    assert all(legato.stats(function).replays > 300 for function in compiled)


def in_threads(count, function):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


@on("numpy", *AUTOGRAD)
def test_workers_never_share_a_buffer_or_lose_a_count(lib):
    free = [lib.of(np.zeros((96, 96))) for _ in range(3)]
    stats = {"calls": 0, "fifths": 0, "busy": 0}

    @legato.jit(fullgraph=True)
    def serve(x):
        stats["calls"] += 1
        stats["busy"] += 1
        if stats["calls"] % 5 == 0:
            stats["fifths"] += 1
        buffer = free.pop()
        buffer[:] = x
        y = buffer @ buffer
        free.append(buffer)
        stats["busy"] -= 1
        return y

    def client(number):
        x = lib.of(np.full((96, 96), number + 1))
        return all(float(serve(x)[5, 7]) == 96 * (number + 1) ** 2 for _ in range(100))

    assert in_threads(3, client) == [True] * 3
    assert (stats, len(free)) == ({"calls": 300, "fifths": 60, "busy": 0}, 3)
    assert legato.stats(serve).replays > 200


@pytest.mark.parametrize("kind", ["attribute", "event", "list"])
def test_a_watcher_sees_a_loops_progress_and_stops_it(kind):
    state = types.SimpleNamespace(steps=0, stop=False, event=threading.Event(), orders=[])
    goes_on, stop = {
        "attribute": (lambda: not state.stop, lambda: setattr(state, "stop", True)),
        "event": (lambda: not state.event.is_set(), state.event.set),
        "list": (lambda: not state.orders, lambda: state.orders.append("stop")),
    }[kind]

    @legato.jit(fullgraph=True)
    def train(x):
        while goes_on():
            x = np.sqrt(x) + 1
            state.steps += 1
        return x

    def watch():
        while state.steps < 50:
            time.sleep(0.001)
        stop()
        state.steps_when_stopped = state.steps

    watcher = threading.Thread(target=watch)
    watcher.start()
    train(np.ones(50_000))
    watcher.join()
    assert state.steps <= state.steps_when_stopped + 1
    assert legato.stats(train).statements > 50


def test_writes_to_a_calls_own_objects_do_not_end_a_segment_beside_threads(unrolled):
    @legato.jit
    def collect(x):
        parts = []
        legato.graph_break()
        for i in range(20):
            parts.append(x * i)
        return parts

    testing.ignore_threads(-1)
    for _ in range(3):
        x = np.random.rand(2)
        assert np.array_equal(collect(x)[7], x * 7)
    assert len(legato.explain(collect).segments) == 2
    assert legato.stats(collect).replays == 2


@pytest.mark.parametrize("backend", ["replay", "native"])
def test_a_timers_handler_sees_the_state_that_goes_with_the_tensors(backend):
    state = types.SimpleNamespace(steps=0)

    def train(w):
        for _ in range(40):
            w += 1
            state.steps += 1

    def checkpoint(number, frame):
        lags.append(w[0] - state.steps)

    compiled, lags, w = legato.jit(train, backend=backend, fullgraph=True), [], np.zeros(400_000)
    for _ in range(3):
        compiled(w)
    before = signal.signal(signal.SIGVTALRM, checkpoint)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.002, 0.002)
    try:
        while len(lags) < 20:
            compiled(w)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert set(lags) <= {0, 1}
    assert w[0] == state.steps
    assert legato.stats(compiled).replays > 2


@like_eager(replays=3)
def test_a_leaf_sees_the_effects_before_it(jit, lib):
    state = {"scale": 0}
    scaled = legato.leaf(lambda x: x * state["scale"])

    @jit
    def f(x):
        state["scale"] = 2
        y = scaled(x)
        state["scale"] = 3
        y = scaled(y)
        state["scale"] = 0
        return y

    for _ in range(4):
        yield f(lib.new())


@like_eager(*AUTOGRAD, whole=False, replays=2)
def test_saved_tensor_hooks_see_the_state_at_their_op(jit, lib):
    hooks = lib.autograd.saved_tensors_hooks if lib.name == "paddle" else lib.autograd.graph.saved_tensors_hooks
    state, packed = {"layer": None}, []

    @jit
    def f(x):
        for layer in "ab":
            state["layer"] = layer
            x = x.sin()
        state["layer"] = None
        return x

    def pack(tensor):
        packed.append(state["layer"])
        return tensor

    for call in range(7):
        x = lib.new(grad=True)
        if call in (3, 4, 5):
            with hooks(pack, lambda tensor: tensor):
                y = f(x)
        else:
            y = f(x)
        y.sum().backward()
        yield x.grad, packed


@like_eager(replays=4)
def test_a_captured_branch_that_writes_is_no_boundary_beside_threads(jit, lib):
    state = types.SimpleNamespace(ups=0, downs=0)

    @jit
    @legato.capture_control_flow
    def f(x):
        if x.sum() > 0:
            state.ups += 1
            return x * 2
        state.downs += 1
        return x - 1

    testing.ignore_threads(-1)
    for shift in (9, -9) * 6:
        yield f(lib.new() + shift), state
