"""pdb, `breakpoint()` and coverage.py see the user's lines."""

import json
import re

import pytest
from commands import command, needs, python, write

SCRIPT = """
import numpy as np, legato

def inner(x, stop):
    y = x * 2
    if stop:
        {}
    z = y + 1
    return z

@legato.jit
def outer(x, stop):
    half = x / 2
    return inner(half, stop) - 1

for stop in (False, False, True):
    print("result", outer(np.full(1, 4.0), stop))
"""


def stops(process):
    assert process.returncode == 0, process.stderr
    return [int(line) for line in re.findall(r"> \S+script.py\((\d+)\)", process.stdout)]


@pytest.mark.parametrize("call", ["breakpoint()", "__import__('pdb').set_trace()"])
def test_breakpoint_steps_and_changes_variables_as_in_eager(call, tmp_path):
    write(tmp_path / "script.py", SCRIPT.format(call))
    typed = "y = y * 10\nuntil 8\nup\np half\ncontinue\n"
    eager, compiled = (python("script.py", folder=tmp_path, typed=typed, LEGATO_DISABLE=off) for off in "10")
    assert stops(compiled) == stops(eager) and stops(eager)[1:] == [8, 13]
    assert compiled.stdout == eager.stdout
    assert "array([2.])" in compiled.stdout and "result [40.]" in compiled.stdout


def test_a_debugger_that_is_switched_off_costs_no_boundary(tmp_path):
    write(tmp_path / "script.py", SCRIPT.format("breakpoint()").replace("True", "False"))
    found = [command("run", "--report", "-", "script.py", folder=tmp_path, PYTHONBREAKPOINT=hook) for hook in ("", "0")]
    assert "inner() runs in CPython: it may start a debugger" in found[0].stderr
    assert "2 replayed" in found[1].stderr and "debugger" not in found[1].stderr


def test_pdb_stops_in_a_function_that_was_replayed_before(tmp_path):
    source = SCRIPT.format("pass") + "import pdb; pdb.run('outer(np.ones(1), False)')"
    write(tmp_path / "script.py", source)
    assert stops(python("script.py", folder=tmp_path, typed="break inner\ncontinue\nnext\ncontinue\n")) == [4, 5]


@needs("coverage")
@pytest.mark.parametrize("runner", [[], ["-m", "legato", "run"]])
def test_coverage_counts_every_line(runner, tmp_path):
    write(tmp_path / "script.py", SCRIPT.format("y = -y").replace("True", "False"))
    python("-m", "coverage", "run", "--include=script.py", *runner, "script.py", folder=tmp_path)
    covered = json.loads(python("-m", "coverage", "json", "-q", "-o-", folder=tmp_path).stdout)
    assert covered["files"]["script.py"]["missing_lines"] == [6]
