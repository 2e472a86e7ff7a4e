"""An audit hook cannot be removed, so each of these has a process of its own."""

from scenarios import run_python

PROGRAM = """
import sys
import numpy as np
import legato

events, names = [], {{}}
exec(compile("def hook(event, _): events.append(event)", {file!r}, "exec"), {{"events": events}}, names)

def f(x):
    return x * len(f.__code__.co_varnames) + 1

compiled = legato.jit(f)
sys.addaudithook(names["hook"])
for x in np.random.default_rng(0).normal(size=(6, 3)):
    wanted = f(x)
    events.clear()
    got = compiled(x)
    heard = "object.__getattr__" in events
    assert (got == wanted).all()
stats = legato.stats(compiled)
print(stats.replays > 0, stats.boundaries > 0, heard)
"""


def outcome(file):
    """Whether it was replayed, whether it has a boundary, and whether the hook heard the last call."""
    ran = run_python(PROGRAM.format(file=file))
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.split()


def test_a_librarys_hook_is_no_boundary():
    assert outcome("/lib/site-packages/locks.py")[:2] == ["True", "False"]


def test_the_programs_own_hook_hears_each_call():
    assert outcome("/home/my-packages/program.py")[2] == "True"
