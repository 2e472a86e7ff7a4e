"""The quick part of the zoo, and its command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.zoo.families import FAMILIES


def zoo(module, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    root = Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600, check=False)


@pytest.mark.parametrize("family", ["transformers", "paddle.vision"])
def test_quick_models_equal_eager_with_no_boundary(family, tmp_path):
    pytest.importorskip(FAMILIES[family].library)
    run = zoo("zoo", f"{family}/", "--quick", "--with", "legato", "--markdown", "--json", tmp_path / "zoo.json")
    assert run.returncode == 0, run.stderr
    models = json.loads((tmp_path / "zoo.json").read_text())[family]
    assert tuple(models) == FAMILIES[family].quick
    for name, row in models.items():
        assert f"\n| {name} | " in run.stdout
        assert list(row) == ["legato"]
        for trial in row.values():
            assert (trial["error"], trial["boundaries"]) == ("", []), name
            assert trial["replays"] >= 7, name


@pytest.mark.parametrize("family", ["transformers", "paddle.vision"])
def test_quick_models_have_eagers_gradients(family, tmp_path):
    pytest.importorskip(FAMILIES[family].library)
    names = [f"{family}/{name}" for name in FAMILIES[family].quick[:2]]
    run = zoo("zoo", *names, "--quick", "--train", "--with", "legato", "--json", tmp_path / "zoo.json")
    assert run.returncode == 0, run.stdout + run.stderr
    assert all(
        row["legato"]["replays"] >= 7 for row in json.loads((tmp_path / "zoo.json").read_text())[family].values()
    )


def test_every_model_of_paddle_vision_is_in_the_zoo():
    models = pytest.importorskip("paddle.vision.models")
    assert {name for name in models.__all__ if name.islower()} | {"LeNet"} == set(FAMILIES["paddle.vision"].specimens)


@pytest.mark.parametrize("module", ["zoo", "zoo.targets"])
def test_rejects_an_unknown_name(module):
    run = zoo(module, "nothing")
    assert run.returncode == 2
    assert "name contains 'nothing'" in run.stderr
