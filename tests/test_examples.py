"""The examples, run as a user runs them."""

import json
import re
from pathlib import Path

import pytest
from commands import command, fewest_replays, needs, python

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return python(EXAMPLES / name)


def capture_counts(output):
    """Replays, calls and boundaries."""
    return map(int, re.search(r"replayed (\d+) of (\d+) calls, with (\d+) boundaries", output).groups())


@needs("paddle")
def test_demo_replays_each_program_and_matches_eager():
    demo = run("demo.py")
    assert (demo.returncode, demo.stderr) == (0, "")

    _, *tables = demo.stdout.split("\n\n")
    assert [table.split(":")[0] for table in tables] == ["Paddle", "Paddle", "NumPy"]
    for table in tables:
        differences = dict(re.findall(r"^  (\w+) .*× +(\S+)$", table, re.MULTILINE))
        assert list(differences) == (["eager", "SOT", "Legato"] if table.startswith("Paddle") else ["eager", "Legato"])
        assert float(differences["Legato"]) < 1e-4
        replays, calls, boundaries = capture_counts(table)
        assert replays >= fewest_replays(calls) and boundaries == 0


@needs("torch", "transformers")
def test_pretrained_minilm_gives_the_embeddings_of_eager():
    example = run("sentence_embeddings.py")
    if "Cannot download" in example.stderr:
        pytest.skip(example.stderr.strip())
    assert example.returncode == 0, example.stderr

    matches = example.stdout.splitlines()[:4]
    pairs = [("guitar", "musician"), ("bank", "Borrowing"), ("password", "login"), ("cat", "kitten")]
    for line, (word, related) in zip(matches, pairs, strict=True):
        assert word in line and related in line
    assert float(re.search(r"Largest difference from eager: (\S+)", example.stdout)[1]) < 1e-5
    replays, calls, _ = capture_counts(example.stdout)
    assert replays >= fewest_replays(calls)


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in ("paddle", "torch")])
def test_an_unedited_training_script_gives_the_losses_of_eager(name, tmp_path):
    script, report = EXAMPLES / f"train_{name}.py", tmp_path / "report.json"
    assert "import legato" not in script.read_text()
    runs = command("run", script, LEGATO_DISABLE="1"), command("run", "--report", report, script)
    assert [one.returncode for one in runs] == [0, 0], runs[1].stderr
    eager, compiled = ([float(loss) for loss in re.findall(r"loss (\S+)", one.stdout)] for one in runs)
    assert compiled == pytest.approx(eager, rel=1e-4)
    assert eager[-1] < eager[0] / 2
    stats = json.loads(report.read_text())["stats"]
    assert stats["replays"] >= fewest_replays(stats["calls"]) and stats["boundaries"] == 0
    assert stats["native_statements"] > 0


@needs("torch", "transformers")
def test_pretrained_model_writes_the_text_of_eager():
    example = run("generation.py")
    if "Cannot download" in example.stderr:
        pytest.skip(example.stderr.strip())
    assert example.returncode == 0, example.stderr

    eager, compiled = (re.findall(rf"^{name} .* tokens/s +(.*)", example.stdout, re.M) for name in ("eager", "Legato"))
    assert compiled == eager and len(set(eager)) == 2
    replays, calls, boundaries = capture_counts(example.stdout)
    assert replays >= fewest_replays(calls, 5) and boundaries == 0


@needs("torch", "transformers", "matplotlib")
def test_pretrained_minilm_follows_eagers_loss_curve(tmp_path):
    example = python(EXAMPLES / "finetune.py", "--steps", "12", "--plot", tmp_path / "losses.png")
    if "Cannot download" in example.stderr:
        pytest.skip(example.stderr.strip())
    assert example.returncode == 0, example.stderr
    assert float(re.search(r"Largest difference from eager: (\S+)", example.stdout)[1]) < 1e-4
    eager, compiled = (float(line.split()[-1]) for line in example.stdout.splitlines()[1:3])
    assert compiled == pytest.approx(eager, abs=0.01) and eager > 0.3
    assert next(capture_counts(example.stdout)) > 0
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")


def test_numpy_simulation_matches_eager():
    example = run("waves.py")
    assert example.returncode == 0, example.stderr
    assert "Largest difference from eager: 0.0e+00" in example.stdout
    replays, calls, boundaries = capture_counts(example.stdout)
    assert replays >= fewest_replays(calls) and boundaries == 0


def test_newtons_method_is_one_graph():
    example = run("control_flow.py")
    assert example.returncode == 0, example.stderr
    assert example.stdout.count("graph(") == 1 and re.search(r"while v\d+:.*\n +if v\d+:", example.stdout, re.DOTALL)
    assert float(re.search(r"Largest difference from eager: (\S+)", example.stdout)[1]) < 1e-10
    replays, calls, boundaries = capture_counts(example.stdout)
    assert replays >= fewest_replays(calls, 3) and boundaries == 0
