"""`legato bench`. Its times are not asserted, only that they are there."""

import re

import pytest
from commands import command, fewest_replays, needs, write

TIME = r"[\d.]+ [µm]?s"
ROW = re.compile(
    rf"^(\S+) +first call.*\n  eager +{TIME} +{TIME}\n  Legato +{TIME} +{TIME} +[\d.]+× +(.+)\n.* (\S+) of (\S+) calls",
    re.M,
)
SOURCE = """
import numpy as np, legato

steps = np.zeros(1)

def noisy(x, gain=1):
    return {"y": [x * gain + np.random.rand(3)]}

def in_place(x):
    x *= 0.5

def stateful(x):
    steps[0] += 1
    return x * steps

class Scaler:
    @legato.jit
    def apply(self, x):
        print("applied")
        return x * 2

if __name__ == "__main__":
    x = np.ones(3)
    for _ in range(2):
        legato.jit(in_place)(x)
    print(Scaler().apply(x))
"""


def bench(tmp_path, *arguments, source=SOURCE):
    write(tmp_path / "model.py", source)
    return command("bench", "--seconds", "0.02", *arguments, folder=tmp_path)


def differences(process):
    """By function. Each must have been replayed."""
    assert process.returncode == 0, process.stderr
    rows = ROW.findall(process.stdout.replace(",", ""))
    assert all(int(replays) >= fewest_replays(calls) for *_, replays, calls in rows)
    return {name: float(difference) for name, difference, *_ in rows}


def test_a_script_goes_on_unharmed(tmp_path):
    ran = bench(tmp_path, "model.py")
    assert differences(ran) == {"in_place": 0, "Scaler.apply": 0}
    assert ran.stdout.count("applied") == 1 and ran.stdout.endswith("applied\n[0.5 0.5 0.5]\n")
    assert ran.stderr == ""


@pytest.mark.parametrize(
    "arguments",
    [["--inputs", "np.ones(3), gain=2", "model.py:noisy"], ["model:noisy", "--inputs", "np.ones(3)"]],
)
def test_a_function_that_draws_random_numbers(arguments, tmp_path):
    ran = bench(tmp_path, "--progress", *arguments)
    assert re.search(r"× +0.0e\+00\n", ran.stdout)
    assert re.search(r"noisy \[#+\.+\] +\d+%", ran.stderr)


def test_a_terminal_that_takes_only_ascii(tmp_path):
    write(tmp_path / "model.py", SOURCE)
    ran = command("bench", "--seconds", "0.02", "model.py", folder=tmp_path, PYTHONIOENCODING="ascii")
    assert re.search(r"Legato .* [um]s +[\d.]+x ", ran.stdout)


def test_a_method(tmp_path):
    assert differences(bench(tmp_path, "--inputs", "np.ones(3)", "model.py:Scaler().apply")) == {"Scaler.apply": 0}


def test_a_function_of_a_package(tmp_path):
    write(tmp_path / "package/__init__.py", SOURCE)
    assert differences(bench(tmp_path, "--inputs", "np.ones(3)", "package:in_place")) == {"in_place": 0}


def test_a_file_that_is_not_python(tmp_path):
    ran = bench(tmp_path, "model.py", source="weights: 1 2 3")
    assert (ran.returncode, ran.stderr.count("\n"), "model.py, line 1" in ran.stderr) == (2, 1, True)


def test_a_difference_is_measured_and_explained(tmp_path):
    ran = bench(tmp_path, "--inputs", "np.full(3, 4.0)", "model.py:stateful")
    assert differences(ran) == {"stateful": 4}
    assert "Two eager calls differ too" in ran.stdout


@needs("torch")
def test_a_script_for_torch_compile(tmp_path):
    source = """
        import torch
        model = torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(), torch.nn.BatchNorm1d(4)))
        model(torch.randn(8, 4)).sum().backward()
        print(int(model[2].num_batches_tracked))
    """
    ran = bench(tmp_path, "model.py", source=source)
    assert differences(ran) == pytest.approx({"Sequential.forward": 0}, abs=1e-5)
    assert ran.stdout.endswith("\n1\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "cannot open the script 'missing.py'"),
        (["./models/net:step"], "there is no file or module './models/net'"),
        ([".:step"], "'.' is a folder"),
        (["."], "has no __main__.py"),
        (["json:nothing"], "name 'nothing' is not defined"),
        (["--inputs", "None", "model.py:noisy"], "noisy raised TypeError"),
        (["missing:f"], "there is no file or module 'missing'"),
        (["model.py:nosy"], "name 'nosy' is not defined"),
        (["model.py:noisy"], "missing a required argument: 'x'; give its arguments with --inputs"),
        (["--inputs", "np.ones(", "model.py:noisy"], "cannot evaluate --inputs: SyntaxError"),
        (["--seconds", "0", "model.py"], "must be a number above zero"),
        (["-m", "colorsys"], "called nothing that is compiled"),
        (["-m", "missing"], "there is no module 'missing'"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, tmp_path):
    ran = bench(tmp_path, *arguments)
    (line,) = ran.stderr.splitlines()
    assert (ran.returncode, message in line) == (2, True), line
