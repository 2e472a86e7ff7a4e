"""The examples, run as a user runs them."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def needs(*packages):
    missing = [package for package in packages if find_spec(package) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def run(name):
    return subprocess.run([sys.executable, EXAMPLES / name], capture_output=True, text=True, timeout=900, check=False)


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
        assert (replays, boundaries) == (calls - 1, 0)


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
    assert replays == calls - 1
