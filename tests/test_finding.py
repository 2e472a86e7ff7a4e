"""`legato run` on programs that name no compiler. Those of tests/found run each scenario both ways."""

import json
import re
from pathlib import Path

import pytest
from commands import command, needs, write

HOT = """
import numpy as np
def halve(x):
    return x / 2 + 1
print(sum([halve(np.full(2, n)).sum() for n in range(30)]))
"""


def outcome_of(library):
    ran = command("run", "-q", Path(__file__).parent / f"found/with_{library}.py", LEGATO_VERIFY="1")
    assert ran.returncode == 0 and "legato" not in ran.stderr, ran.stderr
    return json.loads(ran.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("library", "replayed", "left_alone"),
    [
        pytest.param(
            "numpy",
            {"smooth": 10, "sums_up": 1, "overruns": 1, "make_scaler.<locals>.scale": 10},
            ["tallies", "marked", "descend"],
            id="numpy",
        ),
        pytest.param(
            "torch",
            {
                "Net.forward": 8,
                "Adam.step": 6,
                "Adam.zero_grad": 6,
                "RMSprop.step": 6,
                "Policy.pick": 4,
                "Threaded.forward": 4,
            },
            ["Marked.forward", "Linear.forward", "Sequential.forward"],
            id="torch",
            marks=needs("torch"),
        ),
        pytest.param(
            "paddle",
            {"Net.forward": 16, "CrossEntropyLoss.forward": 8, "Momentum.minimize": 6, "AdamW.step": 6},
            ["Linear.forward"],
            id="paddle",
            marks=needs("paddle"),
        ),
    ],
)
def test_the_work_is_found_and_gives_eagers_results(library, replayed, left_alone):
    outcome = outcome_of(library)
    for name, expected in outcome["eager"].items():
        close = [one if isinstance(one, str) else pytest.approx(one, rel=1e-4, abs=1e-6) for one in expected]
        assert expected and outcome["found"][name] == close, name
    replays = outcome["replays"]
    assert {name: min(replays.get(name, 0), fewest) for name, fewest in replayed.items()} == replayed
    assert not replays.keys() & left_alone


def functions_in(source, folder, *options):
    write(folder / "script.py", source)
    ran = command("run", "--report", "r.json", *options, "script.py", folder=folder)
    assert ran.returncode == 0, ran.stderr
    return [function["name"] for function in json.loads((folder / "r.json").read_text())["functions"]], ran


def test_it_ends_with_one_line(tmp_path):
    names, ran = functions_in(HOT, tmp_path)
    assert (names, ran.stdout) == (["halve"], "495.0\n")
    assert re.fullmatch(r"legato: .*\d.*\n", ran.stderr)


def test_a_run_too_short_to_earn_its_start_up_is_called_a_loss(tmp_path):
    assert functions_in(HOT, tmp_path)[1].stderr.startswith("legato: lost ")


def test_finding_and_the_line_can_be_switched_off(tmp_path):
    names, ran = functions_in(HOT, tmp_path, "--no-find", "--quiet")
    assert (names, ran.stdout, ran.stderr) == ([], "495.0\n", "")


def test_a_program_that_compiles_something_gets_nothing_more(tmp_path):
    own_choice = "import numpy as np, legato\nlegato.jit(lambda x: -x)(np.ones(2))"
    assert functions_in(own_choice + HOT, tmp_path)[0] == ["<lambda>"]


def test_a_kernel_is_still_found_after_much_plain_python(tmp_path):
    source = """
        import numpy as np
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        def fill(out):
            for i in range(len(out)):
                out[i] = i * 0.5
        print(fibonacci(28))
        fill(np.zeros(1000))
    """
    assert functions_in(source, tmp_path)[0] == ["fill"]
