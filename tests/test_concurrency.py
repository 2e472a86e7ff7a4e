"""Threads, signals, re-entry, `fork` and the exit."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuzz import threads
from scenarios import ALL, AUTOGRAD, on, run_python

import legato


@on(*ALL)
def test_threads_get_eagers_results_through_recordings_and_resets(lib):
    totals = threads.stress(lib, rounds=40)
    assert totals["replays"] > 0
    assert totals["recordings"] > 0


@pytest.fixture
def meanwhile():
    """A leaf that lets another thread do something, in the middle of a segment."""
    actions = []
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()

        @legato.leaf
        def pause(x):
            if actions:
                other.submit(actions.pop()).result()
            return x + 1

        yield pause, actions.append


def test_a_shared_counter_loses_no_count(meanwhile):
    pause, later = meanwhile
    counts = {"calls": 0}

    @legato.jit(fullgraph=True)
    def step(x):
        counts["calls"] += 1
        return pause(x)

    for _ in range(8):
        later(lambda: step(np.ones(2)))
        step(np.ones(2))
    assert counts["calls"] == 16
    assert legato.stats(step).replays > 10


class Shared:
    __slots__ = ("__dict__", "slot")


DISTURBED = {
    "attribute": (lambda s: setattr(s, "depth", 1), lambda s: s.depth, lambda s: setattr(s, "depth", 9)),
    "slot": (lambda s: setattr(s, "slot", 1), lambda s: s.slot, lambda s: setattr(s, "slot", 9)),
    "grown list": (lambda s: s.items.append(1), lambda s: len(s.items), lambda s: s.items.append(9)),
    "list read whole": (lambda s: sum(s.items), lambda s: sum(s.items), lambda s: s.items.__setitem__(0, 9)),
    "dict read whole": (lambda s: list(s.table), lambda s: sum(s.table.values()), lambda s: s.table.update(a=9)),
    "set read whole": (lambda s: sorted(s.seen), lambda s: len(s.seen), lambda s: s.seen.add(9)),
}


@pytest.mark.parametrize("case", DISTURBED)
def test_what_another_thread_does_to_a_recording_is_not_replayed(meanwhile, case):
    pause, later = meanwhile
    before, after, disturb = DISTURBED[case]

    def fresh():
        state = Shared()
        state.items, state.table, state.seen = [1], {"a": 1}, {1}
        return state

    def step(x, state):
        before(state)
        return pause(x) * after(state)

    compiled, first = legato.jit(step, fullgraph=True), fresh()
    later(lambda: disturb(first))
    compiled(np.ones(2), first)
    for _ in range(3):
        x = np.random.rand(2)
        assert np.array_equal(compiled(x, fresh()), step(x, fresh()))
    assert legato.stats(compiled).replays == 2


def test_threads_that_record_the_same_keep_one_variant(meanwhile):
    pause, later = meanwhile
    step = legato.jit(lambda x: pause(x) * 2)
    later(lambda: step(np.ones(2)))
    assert step(np.ones(2))[0] == 4
    assert len(legato.explain(step).segments) == 1


def test_a_loop_sees_a_flag_that_another_thread_sets(lower):
    lower(unrolled_operations=200_000)
    flags = {"stop": False}

    @legato.jit
    def spin(x):
        while not flags["stop"]:
            pass
        return x + 1

    threading.Timer(0.05, flags.update, kwargs={"stop": True}).start()
    assert spin(np.ones(2))[0] == 2


@pytest.fixture
def handle():
    before = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, handler)
    signal.signal(signal.SIGUSR1, before)


@pytest.fixture
def alarm():
    """A signal that needs no second thread."""
    before = signal.getsignal(signal.SIGVTALRM)

    def start(handler, seconds):
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)

    yield start
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


def interrupt(number, frame):
    raise KeyboardInterrupt


def soon(seconds=0.05):
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGUSR1))
    timer.start()
    return timer


@pytest.mark.parametrize("backend", ["replay", "native"])
def test_a_signal_stops_a_replay_between_two_ops(alarm, backend, unrolled):
    def long(x, log):
        try:
            for i in range(2000):
                x[1:] = x[:-1] * 0.5 + 1
                log.append(i)
        finally:
            log.append("left")

    compiled = legato.jit(long, backend=backend, fullgraph=True)
    for _ in range(3):
        compiled(np.zeros(9), [])
    x, log = np.zeros(4_000_000), []
    alarm(interrupt, 0.3)
    with pytest.raises(KeyboardInterrupt):
        compiled(x, log)
    assert legato.stats(compiled).catch_ups == 1
    assert log == [*range(len(log) - 1), "left"]
    wanted = np.zeros(3000)
    for _ in log[:-1]:
        wanted[1:] = wanted[:-1] * 0.5 + 1
    assert np.array_equal(x[:3000], wanted)
    assert len(log) < 2000


def test_a_handled_interruption_is_not_recorded(handle):
    def patient(x, turns):
        try:
            while turns[0] > 0:
                x = x * 1.0
        except TimeoutError:
            return "timed out"
        return "done"

    def time_out(number, frame):
        signals.append(number)
        raise TimeoutError

    signals = []
    compiled = legato.jit(patient, backend="replay")
    handle(time_out)
    for seconds in (0.1, 0.2):
        before = len(signals)
        soon(seconds)
        assert compiled(np.ones(10**5), [1]) == "timed out"
        assert len(signals) == before + 1
    assert compiled(np.ones(2), [0]) == "done"


def test_a_loop_sees_a_flag_that_a_handler_sets(handle):
    flags = {"stop": False}

    @legato.jit(fullgraph=True)
    def train(x):
        steps = 0
        while not flags["stop"]:
            x, steps = x * 1.0, steps + 1
        return steps

    handle(lambda number, frame: flags.update(stop=True))
    soon()
    assert train(np.ones(10**6)) < 10_000


@on(*AUTOGRAD)
def test_a_hook_may_call_and_reset_the_function_that_it_runs_in(lib):
    def run(jit):
        seen = []

        @jit
        def step(x, inner):
            y = x * 3
            if not inner:
                y.register_hook(hook)
                y.sum().backward()
            return y + 1

        def hook(gradient):
            seen.append(step(gradient, True).tolist())
            if len(seen) == 3:
                legato.reset()

        for i in range(7):
            x = lib.of([i, 2], grad=True)
            seen.append(step(x, False).tolist() + x.grad.tolist())
        return seen

    assert run(lambda function: function) == run(legato.jit)
    assert legato.stats().replays > 0


def test_finalizers_may_call_and_reset_the_function_at_any_point():
    results = []

    @legato.jit
    def step(x, n):
        parts = [[x * i] for i in range(n)]
        return sum(part[0] for part in parts)

    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            results.append(step(np.ones(2), 3)[0])
            if len(results) % 50 == 0:
                legato.reset()
            if alive:
                Garbage()

    alive, thresholds, replays = True, gc.get_threshold(), 0
    Garbage()
    gc.set_threshold(3, 2, 10**6)
    try:
        for i in range(100):
            assert step(np.full(2, i), 2 + i % 3)[0] == i * sum(range(2 + i % 3))
            replays += legato.stats(step).replays
    finally:
        alive = False
        gc.set_threshold(*thresholds)
        gc.collect()
    assert set(results) == {3}
    assert replays > 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_while_a_thread_was_recording(meanwhile):
    pause, later = meanwhile
    step = legato.jit(lambda x: pause(x) * 2)
    children = []

    def fork():
        children.append(os.fork())
        if children == [0]:
            is_sound = False
            try:
                is_sound = (
                    all(step(np.full(2, i))[0] == 2 * i + 2 for i in range(4)) and legato.stats(step).replays == 3
                )
            finally:
                os._exit(0 if is_sound else 1)

    later(fork)
    step(np.ones(2))
    assert os.waitpid(children[0], 0)[1] == 0


DAEMONS = """
import threading, time, numpy as np, legato

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)  # the daemons wake while Python shuts down

def work(x):
    time.sleep(0.001)
    return np.sort(np.tanh(x * 2 + 1))

def spin(x):
    while True:
        x = x * 1.0

def serve(step, is_new):
    while True:
        step(np.ones(50_000))
        if is_new:
            step = legato.jit(work, min_region_size=time.time_ns() % 10**6)

for function, is_new in (work, False), (work, True), (spin, False):
    threading.Thread(target=serve, args=(legato.jit(function), is_new), daemon=True).start()
for _ in range(600):
    time.sleep(0.3)
    if legato.stats().replays > 0:
        break
time.slow = Slow()
print(legato.stats().replays > 0)
"""


def test_python_exits_cleanly_with_daemon_threads_in_compiled_code():
    done = run_python(DAEMONS)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
