"""A seeded, quick run of the program fuzzers."""

import collections

import pytest
from fuzz import differential, faults, interleavings, loops
from scenarios import ALL, on

import legato


@on(*ALL)
def test_random_programs_equal_eager(lib):
    totals = differential.fuzz(lib.name, 400 if lib.name == "numpy" else 120, seed=0)
    assert totals["replays"] > totals["calls"] / 5
    assert totals["catch_ups"] > 0


def test_random_programs_in_threads_and_under_a_timer_end_as_eager_could():
    totals = interleavings.fuzz(300, seed=0)
    assert totals["replays"] > totals["calls"] / 5
    assert totals["interleaved"] > 0


def test_random_loops_equal_eager():
    totals = collections.Counter()
    for seed in range(150):
        loops.check(seed, totals)
    assert totals["compiled"] > totals["programs"] * 0.7
    assert totals["turns"] > 10 * totals["side_exits"] > 0


def test_a_failure_is_shrunk(monkeypatch):
    def forgetful(function, **options):
        compiled = jit(function, **options)
        function.__globals__["bump"]()
        return compiled

    jit = legato.jit
    monkeypatch.setattr(legato, "jit", forgetful)
    with pytest.raises(AssertionError, match="call 0 differs") as raised:
        differential.fuzz("numpy", 1, seed=0)
    assert "    local = abs\n    a = a\n    return" in "".join(raised.value.__notes__)


@pytest.mark.parametrize("name", faults.FAULTS)
def test_each_fault_can_still_be_planted(name):
    fault = faults.FAULTS[name]
    assert faults.planted(fault) != (faults.ROOT / fault.file).read_text()
