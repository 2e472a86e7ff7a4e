"""Runs random programs with and without Legato, and compares all that can be seen. Hypothesis shrinks a failure.

scripts/fuzz [--programs N] [--seed N] [FRAMEWORK...]
"""

import argparse
import collections
import contextlib
import functools
import random
import re
import sys
import warnings

import hypothesis
import hypothesis.database
import numpy as np
from fuzz.programs import COMMON, WORLD, Writer
from hypothesis import strategies
from scenarios import ALL, Library, freeze, outcome

import legato
from legato._core import testing

_SET_UP = compile(f"{WORLD}\nn, flag, same, given, held = 2, True, False, box, [new()]", "<world>", "exec")
_VISIBLE = ("G", "log", "table", "pool", "box", "second", "given", "held", "seen", "window", "tally", "order")
_COMMON = {}
exec(COMMON, _COMMON)
_compiled_change = functools.cache(lambda change: compile(change, "<change>", "exec"))


def _tools(lib):
    """What a program needs of its framework, in one spelling."""
    size = [3]

    def gradient(t):
        weight = lib.of([2.0], "float64", grad=True)
        (t * weight).sum().backward()
        return weight.grad

    if lib.name == "numpy":
        tools = {"draw": lambda n: np.floor(np.random.random(n) * 3), "quiet": lambda: np.errstate(all="ignore")}
        tools |= {"track": lambda t: t.copy(), "gradient": lambda t: None}
    else:
        cast = lib.Tensor.double if lib.name == "torch" else lambda t: t.astype("float64")
        tools = {"draw": lambda n: cast(lib.module.randint(0, 3, [n])), "quiet": lib.no_grad}
        tools |= {"track": lambda t: t.detach().clone().requires_grad_(), "gradient": gradient}
    whole = (lambda t: t.long()) if lib.name == "torch" else (lambda t: t.astype("int64"))
    return (
        _COMMON
        | tools
        | {
            "xp": lib.module,
            "new": lambda: lib.of([random.randrange(-4, 5) for _ in range(size[0])], "float64"),
            "count": lambda t: whole(t[:3] > 0).sum(),
            "size": size,
            "graph_break": legato.graph_break,
            "warn": warnings.warn,
            "fail_at": testing.fail_at,
            "hand_over_at": testing.hand_over_at,
        }
    )


def _without_names(error):
    """Paddle numbers its tensors through the whole process."""
    return re.sub(r"(tensor|tmp)_\d+", "", str(error))


@contextlib.contextmanager
def _unraisables_in(log):
    before, sys.unraisablehook = sys.unraisablehook, lambda report: log.append(type(report.exc_value))
    try:
        yield
    finally:
        sys.unraisablehook = before


@contextlib.contextmanager
def _all_warnings(name):
    """PyTorch gives some only once in a process, which the second run of a program would miss."""
    warn_always = sys.modules["torch"].set_warn_always if name == "torch" else bool
    warn_always(True)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield caught
    finally:
        warn_always(False)


def observe(code, changes, name, jit):
    """All that each call shows, and the compiled function."""
    world = _tools(Library(name))

    def resize(size):
        world["size"][0] = size
        world["box"].w, world["second"].w = world["new"](), world["new"]()
        world["pool"][:], world["held"][:] = [world["new"](), world["new"]()], [world["new"]()]

    world["resize"] = resize
    exec(_SET_UP, world)
    exec(code, world)
    function = jit(world["program"])
    seen = []
    for change in changes:
        with contextlib.suppress(Exception):
            exec(_compiled_change(change), world)
        x = world["new"]()
        y = x if world["same"] else world["new"]()
        with _all_warnings(name) as caught, _unraisables_in(world["log"]):
            result = outcome(function, x, y, world["n"], world["flag"], world["given"], world["held"])
        testing.fail_at(0)
        testing.hand_over_at(0, 0)
        # A traceback holds frames, and those may hold a generator whose end is an effect.
        is_error = isinstance(result, Exception)
        result = (type(result).__name__, _without_names(result), type(result.__context__)) if is_error else result
        visible = (
            [world[one] for one in _VISIBLE],
            world["Box"].shared,
            world["bump"](0),
            world["square"].cache_info(),
            world["draw"](2),
        )
        seen.append(freeze([result, x, y, visible, [str(one.message) for one in caught]], {}))
    return seen, function


def jit_for(program):
    mark = legato.capture_control_flow if program.captures else lambda function: function
    return lambda function: legato.jit(mark(function), **program.options)


def _is_erratic(code, changes, name):
    """Whether eager differs from itself, as Paddle does where it assigns an empty tensor to a larger one."""
    first, *others = (observe(code, changes, name, lambda function: function)[0] for _ in range(4))
    return any(other != first for other in others)


def compare(program, name):
    """Gives the counts of the compiled run."""
    code = compile(program.source, "<program>", "exec")
    wanted, _ = observe(code, program.changes, name, lambda function: function)
    got, compiled = observe(code, program.changes, name, jit_for(program))
    if got != wanted and name == "paddle" and _is_erratic(code, program.changes, name):
        return {"left_out": 1}
    for call, (ours, eagers) in enumerate(zip(got, wanted, strict=True)):
        assert ours == eagers, f"call {call} differs"
    stats = legato.stats(compiled)
    return {"programs": 1, "calls": stats.calls, "replays": stats.replays, "catch_ups": stats.catch_ups}


def write(next_byte):
    return Writer(lambda count: next_byte() % count).program()


def choices_for(seed, number):
    return random.Random(f"{seed}/{number}").randbytes(8192)


def program_for(seed, number):
    return write(iter(choices_for(seed, number)).__next__)


def shrink(choices, name):
    """Raises with the smallest program that Hypothesis can make of the one that these choices give."""
    programs = strategies.composite(lambda draw: write(lambda: draw(strategies.integers(0, 255))))()

    @hypothesis.settings(
        database=hypothesis.database.InMemoryExampleDatabase(),
        derandomize=False,
        deadline=None,
        phases=[hypothesis.Phase.reuse, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs)
    def run(program):
        compare(program, name)

    with contextlib.suppress(Exception):
        run.hypothesis.fuzz_one_input(choices)  # which leaves the failure in the database
    run()


def fuzz(name, count, seed, shrinks=True):
    """Gives the totals. The programs come from plain random bytes, since Hypothesis would take as long as they do."""
    totals = collections.Counter()
    for number in range(count):
        program = program_for(seed, number)
        try:
            totals.update(compare(program, name))
        except Exception as error:
            print(f"program {number} of seed {seed} fails on {name}", flush=True)
            if shrinks:
                shrink(choices_for(seed, number), name)
            error.add_note(repr(program))
            raise
    return totals


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__.splitlines()[0])
    parser.add_argument("frameworks", nargs="*", metavar="FRAMEWORK", help="default: all three")
    parser.add_argument("--programs", type=int, default=10000, help="for each framework")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-shrink", action="store_true", help="show a failing program as it is")
    arguments = parser.parse_args()
    for name in arguments.frameworks or ALL:
        print(name, dict(fuzz(name, arguments.programs, arguments.seed, not arguments.no_shrink)), flush=True)


if __name__ == "__main__":
    main()
