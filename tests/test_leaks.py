"""Leaked references: what is left over must not grow with the number of programs that have been recorded and run."""

import gc
import sys

import numpy as np
import pytest
from fuzz import differential
from scenarios import ALL, on

import legato

# Every leak of one of these shows in its count, though no memory is lost.
SHARED = None, True, False, (), int, list, dict, tuple, np.ndarray, np.float64, np.True_, np.False_, len, np.maximum
MOST_ROUNDS = 12


def census():
    legato.reset()
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    while gc.collect():
        pass
    return [len(gc.get_objects()), sys.getallocatedblocks(), *map(sys.getrefcount, SHARED)]


def growths(name, programs, jit):
    """From the fourth round on, the least that each count has grown in one. The first two only fill caches.

    A leak grows in every round. But the counts are the whole process's, and another thread, or a cache that fills
    slowly, may raise one for a few rounds.
    """
    counts = np.zeros((MOST_ROUNDS, 2 + len(SHARED)), int)
    for number, row in enumerate(counts):
        for program in programs:
            differential.observe(compile(program.source, "<program>", "exec"), program.changes, name, jit(program))
        row[:] = census()
        if number >= 3:
            yield np.diff(counts[1 : number + 1], axis=0).min(axis=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@on(*ALL)
def test_random_programs_leave_nothing_behind(lib):
    programs = [differential.program_for(1, number) for number in range(100 if lib.name == "numpy" else 30)]
    replays = differential.fuzz(lib.name, 10, seed=1)["replays"]
    rounds = growths(lib.name, programs, differential.jit_for)
    ours = next(rounds)
    assert replays > 0
    # Paddle leaks a list for each tensor that it makes from an array.
    if (ours > 0).any():
        allowed = next(growths(lib.name, programs, lambda program: lambda function: function)).clip(min=0)
        while (ours > allowed).any() and (later := next(rounds, None)) is not None:
            ours = later
        assert (ours <= allowed).all(), (ours, allowed)
