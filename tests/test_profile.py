"""`legato.profile`, and the times that it adds to the counts."""

import collections
import json
import threading

import numpy as np
import pytest

import legato

ONES = np.ones((4, 4), np.float32)


def step(x):
    y = np.sort(np.tanh(x * 2) + 1)
    print(end="")
    return y / 2


def test_the_trace_has_every_activity_inside_its_call(tmp_path):
    compiled = legato.jit(step)
    with legato.profile(tmp_path / "trace.json") as profile:
        for _ in range(3):
            np.testing.assert_allclose(compiled(ONES), step(ONES), rtol=1e-6)
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    counts = collections.Counter(event["cat"] for event in events)
    assert counts == {
        "call": 3,
        "guards": 6,
        "recording": 2,
        "compiling": 2,
        "segment": 4,
        "kernel": 2,
        "op": 4,
        "boundary": 3,
    }
    assert {event["name"] for event in events if event["cat"] in ("kernel", "op")} == {
        "mul, tanh, add",
        "sort",
        "truediv",
    }
    calls = [(event["ts"], event["ts"] + event["dur"]) for event in events if event["cat"] == "call"]
    for event in events:
        assert event["args"] == {"function": "step"}
        assert any(start <= event["ts"] and event["ts"] + event["dur"] <= end + 0.01 for start, end in calls)
    whole = sum(event.seconds for event in profile.events if event.activity == "call")
    assert sum(event.own_seconds for event in profile.events) == pytest.approx(whole)
    assert ["guards", "6"] in [line.split()[:2] for line in str(profile).splitlines()]


def test_only_profiled_calls_are_timed():
    compiled = legato.jit(step)
    compiled(ONES), compiled(ONES)
    before = legato.stats(compiled)
    assert (before.timed_calls, before.guard_seconds, before.kernel_seconds, before.boundary_seconds) == (0, 0, 0, 0)
    assert "timed only under" in str(legato.explain(compiled))
    with legato.profile():
        compiled(ONES)
    timed = legato.stats(compiled)
    compiled(ONES)
    assert timed.timed_calls == 1 and min(timed.guard_seconds, timed.kernel_seconds, timed.boundary_seconds) > 0
    assert legato.stats(compiled).kernel_seconds == timed.kernel_seconds
    assert [segment.timed_replays for segment in legato.explain(compiled).segments] == [1, 1]


def calls_in(profile):
    return [event for event in profile.events if event.activity == "call"]


def test_profiles_nest_and_see_every_thread():
    compiled = legato.jit(step)
    with legato.profile() as outer:
        compiled(ONES)
        with legato.profile() as inner:
            thread = threading.Thread(target=compiled, args=[ONES])
            thread.start()
            thread.join()
    assert [event.thread for event in calls_in(inner)] == [thread.ident]
    assert [event.thread for event in calls_in(outer)] == [threading.get_ident(), thread.ident]


def test_an_op_that_raises_is_caught_up_and_the_trace_is_still_written(tmp_path):
    take = legato.jit(lambda x, index: x[index] + 1)
    with pytest.raises(IndexError, match="out of bounds"), legato.profile(tmp_path / "trace.json") as profile:
        for index in (0, 1, 9):
            take(ONES, np.array([index]))
    assert len(calls_in(profile)) == 3
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_an_unwritable_path_is_refused_before_the_work(tmp_path):
    with pytest.raises(FileNotFoundError), legato.profile(tmp_path / "no" / "trace.json"):
        pytest.fail("the block ran")
    legato.jit(step)(ONES)
    assert legato.stats().timed_calls == 0


def test_pytorchs_profiler_shows_the_kernels():
    torch = pytest.importorskip("torch")
    f, x = legato.jit(lambda x: torch.tanh(x * 2) + 1), torch.ones(8, requires_grad=True)
    f(x), f(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for _ in range(3):
            f(x).sum().backward()
    counts = {event.key: event.count for event in profile.key_averages()}
    assert (counts["legato::mul, tanh, add"], counts["LegatoRegionBackward"]) == (3, 3)
    assert legato.stats(f).recordings == 1


def test_paddles_profiler_shows_the_kernels(tmp_path):
    paddle = pytest.importorskip("paddle")
    f, x = legato.jit(lambda x: paddle.tanh(x * 2) + 1), paddle.ones([8])
    f(x), f(x)
    path = str(tmp_path / "trace.json")
    with paddle.profiler.Profiler(on_trace_ready=lambda profile: profile.export(path)):
        for _ in range(3):
            f(x)
    names = [event.get("name", "") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]]
    assert sum(name.startswith("legato::mul, tanh, add") for name in names) == 3
