"""The public functions, their errors, and the environment variables."""

import copy
import dataclasses
import functools
import inspect
import pickle
import signal
import sys
import threading
import weakref

import numpy as np
import pytest
from scenarios import run_python

import legato

ONES = np.ones(3)


@legato.jit
def double(x, gain=2):
    """Twice as much."""
    return x * gain


def test_compiled_function_looks_like_the_original():
    assert (double.__name__, double.__doc__) == ("double", "Twice as much.")
    assert str(inspect.signature(double)) == "(x, gain=2)"
    assert legato.unjit(double) is double.__wrapped__
    assert pickle.loads(pickle.dumps(double)) is copy.deepcopy(double) is double


class Gain:
    def __init__(self, gain):
        self.gain = gain

    def apply(self, x, shift=0):
        """Scales it."""
        return x * self.gain + shift


def test_compiled_bound_method_acts_as_one():
    owner, other = Gain(2), Gain(3)
    method = legato.jit(owner.apply)
    assert inspect.ismethod(method) and inspect.isfunction(method.__func__) and method.__self__ is owner
    assert (method.__name__, method.__doc__, str(inspect.signature(method))) == ("apply", "Scales it.", "(x, shift=0)")
    assert inspect.getfullargspec(method) == inspect.getfullargspec(owner.apply)
    assert inspect.getsource(method) == inspect.getsource(owner.apply)
    assert {method, legato.jit(owner.apply), copy.copy(method), weakref.WeakMethod(method)()} == {method}
    assert method != legato.jit(other.apply) and method != legato.jit(owner.apply, backend="replay")
    assert legato.unjit(method) == owner.apply and legato.unjit(method.__func__) is Gain.apply
    calls = [
        method,
        weakref.WeakMethod(method)(),
        functools.partial(method.__func__, owner),
        method.__func__.__get__(other),
    ]
    assert [call(ONES * n)[0] for n, call in enumerate(calls)] == [0, 2, 4, 9]
    assert (legato.stats(method).calls, legato.stats(method).replays) == (4, 2)
    assert not hasattr(double, "__self__") and not hasattr(double, "__func__")
    with pytest.raises(TypeError, match="a function and an instance"):
        type(method)(double)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copied_method_is_compiled_and_bound_to_the_copy(clone):
    owner = Gain(2)
    owner.apply = legato.jit(owner.apply)
    for method in (clone(owner).apply, clone(owner.apply)):
        method.__self__.gain = 5
        assert [method(ONES * n)[0] for n in (1, 2, 3)] == [5, 10, 15]
        assert legato.stats(method).replays >= 2 and owner.gain == 2


def test_captured_code_can_look_at_a_compiled_callable():
    method = legato.jit(Gain(2).apply)
    look = legato.jit(lambda x, f: x * inspect.ismethod(f) + hasattr(f, "__self__"), fullgraph=True)
    assert [look(ONES, f)[0] for f in (method, double) * 2] == [2, 0, 2, 0]
    assert legato.stats(look).replays == 2


def test_wrong_arguments_raise_cpythons_error():
    with pytest.raises(TypeError, match=r"double\(\) missing 1 required positional argument: 'x'"):
        double()


def test_methods_and_other_callables():
    class Scaler:
        gain = 3

        @legato.jit(backend="replay")
        def apply(self, x):
            return x * self.gain

        @legato.jit
        @classmethod
        def shared(cls, x):
            return x * cls.gain

        def __call__(self, x):
            return double(x, 3)

    for target in (Scaler().apply, Scaler.shared, legato.jit(Scaler()), legato.jit(functools.partial(np.multiply, 3))):
        assert [target(ONES * n).tolist() for n in (1, 2)] == [[3] * 3, [6] * 3]
        assert legato.stats(target).replays == 1
    assert legato.stats(double).calls == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: legato.jit(3), TypeError, "int cannot be called"),
        (lambda: legato.jit(None), TypeError, "NoneType cannot be called"),
        (lambda: legato.jit(len, "replay"), TypeError, "options by keyword"),
        (lambda: legato.jit(backend="fast"), ValueError, "the back ends are native, replay"),
        (lambda: legato.jit(full_graph=True), TypeError, "the options are backend, fullgraph, dynamic"),
        (lambda: legato.jit(fullgraph="yes"), TypeError, "True or False"),
        (lambda: legato.jit(dynamic=1), TypeError, "None, True or False"),
        (lambda: legato.stats(len), TypeError, "len was not compiled"),
        (lambda: legato.explain(len), TypeError, "len was not compiled"),
        (lambda: legato.unjit(len), TypeError, "len was not compiled"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_stats_and_reset():
    for _ in range(3):
        double(ONES)
    counts = legato.stats(double)
    assert (counts.calls, counts.replays, counts.recordings, counts.statements) == (3, 2, 1, 2)
    assert counts == legato.stats()
    with pytest.raises(dataclasses.FrozenInstanceError):
        counts.calls = 0
    legato.reset()
    assert legato.stats(double).calls == legato.stats().calls == 0
    assert not legato.explain(double).segments


def test_explain_names_boundaries_and_misses():
    @legato.jit
    def f(x, mode):
        y = np.tanh(x) * (2 if mode else 3)
        print(end="")
        return y

    for mode in (True, False):
        f(ONES, mode)
    report = legato.explain(f)
    (boundary,), (miss,) = report.boundaries, report.misses
    assert (boundary.file, boundary.line) == (__file__, f.__wrapped__.__code__.co_firstlineno + 3)
    assert "print()" in boundary.reason
    assert (miss.guard, miss.old, miss.new) == ("mode is True", "True", "False")
    assert "f64[3] = tanh(v0)" in report.segments[0].graph
    assert "type(x) is numpy.ndarray" in str(report.segments[0].guards)
    assert 'print(end="")' in str(report)


def test_generators_and_coroutines_run_in_cpython_and_say_so():
    @legato.jit
    def numbers():
        yield 1

    @legato.jit
    async def later():
        return 2

    assert list(numbers()) == [1]
    with pytest.raises(StopIteration, match="2"):
        later().send(None)
    assert "generator function" in legato.explain(numbers).boundaries[0].reason
    assert "coroutine" in legato.explain(later).boundaries[0].reason


@pytest.mark.parametrize(("dynamic", "recordings"), [(None, 2), (True, 1), (False, 4)])
def test_dynamic_option(dynamic, recordings):
    f = legato.jit(lambda x: x / x.shape[0], dynamic=dynamic)
    for size in (2, 4, 5, 8):
        assert f(np.ones(size)).tolist() == [1 / size] * size
    assert legato.stats(f).recordings == recordings


def test_a_hit_runs_no_python():
    double(ONES), double(ONES)
    started = []
    sys.setprofile(lambda frame, event, _: event == "call" and started.append(frame.f_code.co_name))
    result = double(ONES)
    sys.setprofile(None)
    assert (result.tolist(), started) == ([2] * 3, [])


def test_a_tracer_sees_every_line():
    double(ONES)
    started = []
    before = sys.gettrace()
    sys.settrace(lambda frame, *_: started.append(frame.f_code.co_name))
    double(ONES)
    sys.settrace(before)
    assert (started, legato.stats(double).fallbacks) == (["double"], 1)


def test_threads_share_a_function_while_it_is_reset():
    @legato.jit
    def f(x, n):
        return x * n if x.sum() > 0 else x - n

    wrong = []

    def work(sign):
        x = np.full(5000, sign * 1.0)
        wrong.extend(n for n in range(1500) if f(x, n)[0] != (n if sign > 0 else -1 - n))

    threads = [threading.Thread(target=work, args=(sign,)) for sign in (1, -1, 1)]
    for thread in threads:
        thread.start()
    legato.reset()
    for thread in threads:
        thread.join()
    assert not wrong
    assert legato.stats(f).replays > 0


PROGRAM = """
import sys, numpy as np, legato
assert "torch" not in sys.modules and "paddle" not in sys.modules
f = legato.jit(lambda x, n: (print(end=""), x * n))
for n in (1, 2, 3, 4):
    assert f(np.ones(2), n)[1][0] == n
print(legato.stats(f).replays)
"""


def test_disable():
    assert run_python(PROGRAM).stdout == "2\n"
    assert run_python(PROGRAM, LEGATO_DISABLE="1").stdout == "0\n"


def test_log():
    logged = run_python(PROGRAM, LEGATO_LOG="boundaries, misses,graphs,guards").stderr
    for expected in ("legato.boundaries: <string>:4: print()", "n == 1 failed on 2", "= mul(", "type(x) is"):
        assert expected in logged


@pytest.mark.parametrize("name", ["LEGATO_LOG", "LEGATO_DISABLE", "LEGATO_ISA", "LEGATO_NUM_THREADS"])
def test_bad_variable_is_named(name):
    assert name in run_python(PROGRAM, **{name: "wrong"}).stderr.splitlines()[-1]


def test_python_without_a_decoder_runs_eagerly_with_one_warning():
    run = run_python("import legato; legato._core.HAS_DECODER = False; legato.jit(abs)" + PROGRAM)
    assert run.stdout == "0\n"
    assert run.stderr.count("Warning: Legato cannot interpret") == 1


def test_function_without_tensor_work_goes_back_to_cpython():
    source = (
        "import legato\nf = legato.jit(lambda n: n + 1)\nprint([f(1) for _ in range(5)], legato.stats(f).fallbacks)"
    )
    assert run_python(source).stdout == "[2, 2, 2, 2, 2] 4\n"
    assert run_python(source, LEGATO_RECORD_ALL="1").stdout == "[2, 2, 2, 2, 2] 0\n"


def test_a_signal_stops_a_compiled_loop():
    @legato.jit(backend="replay")
    def forever(x):
        while True:
            x = x + 1

    def stop(*_):
        raise SystemExit

    before = signal.signal(signal.SIGALRM, stop)
    try:
        for seconds in (0.005, 1):  # while it records, and while it replays
            signal.setitimer(signal.ITIMER_REAL, seconds)
            with pytest.raises(SystemExit):
                forever(ONES)
    finally:
        signal.signal(signal.SIGALRM, before)
