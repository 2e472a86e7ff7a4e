"""Injects a fault at each statement of a segment in turn, and at each allocation of a recording and a plan."""

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scenarios import ALL, Library, freeze, on, outcome, run_python

import legato
from legato._core import testing


class Injected(Exception):
    pass


def program_for(lib):
    """Each line has one op at most, and it comes before the line's effects."""
    xp = lib.module
    draw = np.random.rand if lib.name == "numpy" else lambda size: xp.rand([size])
    quiet = contextlib.nullcontext if lib.name == "numpy" else lib.no_grad

    def halves(t, log):
        try:
            for _ in range(2):
                t = t * 0.5
                yield t
        finally:
            log.append("closed")

    def program(x, state, n):
        log = state["log"]
        y = x + n
        log.append(y)
        try:
            with quiet():
                x[0] = 7.0
                noise = draw(x.shape[0])
            state["count"] += 1
            for part in halves(y, log):
                y = y + part
                log.append(len(log))
            pair = xp.concat([y, y])
            state["weight"] += x
        except Injected:
            log.append("handled")
            return y - 1
        finally:
            state["count"] *= 2
        tail = pair[n:]
        return {"tail": tail, "noise": noise, "rows": tail.shape[0] + n}

    return program, draw, {program.__code__, halves.__code__}


def observe(name, function, draw, n=1):
    lib = Library(name)
    x, state = lib.new(3 + n), {"log": [], "count": n, "weight": lib.new(3 + n)}
    result = outcome(function, x, state, n)
    tracks = name == "numpy" or lib.is_grad_enabled()
    if not tracks:
        lib.set_grad_enabled(True)
    return freeze([type(result) if isinstance(result, Exception) else result, x, state, draw(2), tracks], {})


def warmed(lib, program, draw, backend="replay"):
    legato.reset()
    compiled = legato.jit(program, backend=backend)
    for n in (2, 3, 4):
        observe(lib.name, compiled, draw, n)
    return compiled


def each_fault(lib, program, draw, make_error):
    """What a call shows with a fault at each statement in turn. The calls after it must be sound."""
    wanted = observe(lib.name, program, draw)
    for statement in itertools.count(1):
        compiled = warmed(lib, program, draw)

        def faulty(*args, statement=statement, compiled=compiled):
            testing.fail_at(statement, make_error())
            return compiled(*args)

        seen = observe(lib.name, faulty, draw)
        if testing.fail_at(0):
            assert statement > 10
            return
        assert legato.stats(compiled).catch_ups == 1
        yield seen
        for _ in range(2):
            assert observe(lib.name, compiled, draw) == wanted
        assert legato.stats(compiled).replays >= 2


@on(*ALL)
def test_a_failed_check_at_any_statement_changes_nothing(lib):
    program, draw, _ = program_for(lib)
    wanted = observe(lib.name, program, draw)
    for seen in each_fault(lib, program, draw, lambda: None):
        assert seen == wanted


@on(*ALL)
def test_an_exception_at_any_op_is_as_in_eager(lib):
    """In eager, a tracer raises it at the start of each line in turn."""
    program, draw, codes = program_for(lib)

    def raising_at(number):
        lines = itertools.count()

        def trace(frame, event, argument):
            if event == "line" and next(lines) == number:
                raise Injected
            return trace if frame.f_code in codes else None

        def traced(*args):
            before = sys.gettrace()
            sys.settrace(trace)
            try:
                return program(*args)
            finally:
                sys.settrace(before)

        return traced

    possible = [observe(lib.name, raising_at(number), draw) for number in range(60)]
    whole = observe(lib.name, program, draw)
    lines = [possible.index(seen) for seen in each_fault(lib, program, draw, Injected) if seen != whole]
    assert lines == sorted(lines)
    assert len(set(lines)) >= 7


STARVED = """
import itertools, numpy as np, legato
{set_up}

class Box:
    def __init__(self, value):
        self.value = value

def rows(x):
    try:
        yield from (x * 2, x + 1)
    finally:
        x.shape

def program(x, log, n):
    try:
        y = sum(rows(x)) @ x.T + n
        log.append(Box(y))
        if y.sum() > 0:
            y = np.maximum(y * 2, 0).sum(0) - len(log)
        return y, log[-1].value[n]
    finally:
        log.append(None)

def calls(function):
    for n in 0, 0, 1, 1, 5:
        try:
            yield [one.tolist() for one in function(np.ones((3, 4)), [], n)]
        except IndexError:
            yield None

legato.capture_control_flow(program) if {captures} else None
wanted, outcomes = list(calls(program)), set()
list(calls(legato.jit(program)))
for place in itertools.count(1, {stride}):
    legato.reset()
    compiled = legato.jit(program)
    try:
        fail(place)
        try:
            got = list(calls(compiled))
        finally:
            has_struck = spare()
        assert got == wanted, place
        outcomes.add("as eager")
    except MemoryError:
        outcomes.add("MemoryError")
    for _ in range(2):
        assert list(calls(compiled)) == wanted, place
    assert legato.stats(compiled).replays > 0, place
    if not has_struck:
        break
print(place > 300, sorted(outcomes))
"""

IN_CPP = """
import ctypes
countdown = ctypes.c_long.in_dll(ctypes.CDLL(None), "allocations_until_failure")

def fail(place):
    countdown.value = place

def spare():
    left, countdown.value = countdown.value, 0
    return left == 0
"""


@pytest.fixture(scope="module")
def failing_new(tmp_path_factory):
    if shutil.which("c++") is None or "asan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("operator new cannot be replaced")
    library = tmp_path_factory.mktemp("faults") / "failing_new.so"
    subprocess.run(["c++", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("failing_new.cpp")], check=True)
    return str(library)


@pytest.mark.parametrize("captures", [False, True])
def test_any_allocation_may_fail(failing_new, captures):
    stride = os.environ.get("FAULT_STRIDE", "7")
    done = run_python(STARVED.format(set_up=IN_CPP, captures=captures, stride=stride), LD_PRELOAD=failing_new)
    assert done.stdout == "True ['MemoryError', 'as eager']\n", done.stderr[-2000:]
    assert "on_death" not in done.stderr
