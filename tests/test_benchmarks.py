"""The benchmark command, on a workload that takes a moment."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def benchmark(*arguments, module="benchmarks"):
    root = str(Path(__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), root]))}
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)


def test_reports_speed_and_capture(tmp_path):
    figures = tmp_path / "figures.json"
    run = benchmark("numpy/lstm_loop", "--with", "legato", "legato-replay", "--markdown", "--json", figures)
    assert run.returncode == 0, run.stderr
    assert "| numpy | eager | legato | legato-replay | capture |" in run.stdout
    assert "| 1 segment, 0 boundaries, bit-identical |" in run.stdout
    assert json.loads(figures.read_text())["numpy/lstm_loop"]["legato"]["speed_up"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["nothing"], "no workload's name contains 'nothing'"), (["--threads", "0"], "at least 1")],
)
def test_rejects_bad_arguments(arguments, message):
    run = benchmark(*arguments)
    assert run.returncode == 2
    assert message in run.stderr


def test_reports_everyday_loops():
    run = benchmark("moving_average", module="benchmarks.loops")
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("moving_average") and "| legato" in run.stdout


def test_reports_training_steps():
    pytest.importorskip("torch")
    run = benchmark("torch/penalty", "--with", "step", module="benchmarks.training")
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines()[-1].startswith("| torch/penalty | ") and "×, " in run.stdout
