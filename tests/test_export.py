"""`legato.export`."""

import json
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from compilers import assert_close, plain, small_model
from scenarios import ALL, AUTOGRAD, on

import legato
from legato import export

ONES = np.ones(3)
WITHOUT_LEGATO = "import runpy, sys; sys.modules['legato'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"


def exported(target, **options):
    """For each file: its names and its text, with the weights loaded."""
    with tempfile.TemporaryDirectory() as folder:
        files = [runpy.run_path(path) | {"text": path.read_text()} for path in export(target, folder, **options)]
        for file in files:
            file["main"]()
            file["weights"] = file["load_weights"]() if "WEIGHTS" in file else None
    return files


@on(*ALL)
def test_file_runs_without_legato(lib):
    weight = lib.new(3, 2)
    f = legato.jit(lambda x, y: (lib.tanh(x[1:, ::2] @ weight) * -2.5, y.sum() ** 2))
    f(lib.new(4, 6), lib.of([1, 2], "int64"))
    with tempfile.TemporaryDirectory() as folder:
        (path,) = export(f, folder, weights=True)
        run = subprocess.run([sys.executable, "-c", WITHOUT_LEGATO, path], capture_output=True, text=True, check=True)
        assert f"{lib.name}.tanh(" in path.read_text()
        assert "x[1:, ::2]" in path.read_text()
    assert [line.partition(" ")[2] for line in run.stdout.splitlines()] == ["(3, 2)", "()"]


@on(*AUTOGRAD)
def test_weights_are_those_of_the_live_instance(lib):
    first, second = legato.jit(small_model(lib)), legato.jit(small_model(lib))
    second(lib.new(3, 4)), first(lib.new(3, 4))
    second[0].weight = lib.nn.Linear(4, 8).weight
    (file,), x = exported(second, weights=True), lib.new(3, 4)
    assert set(file["WEIGHTS"]) == set(second.state_dict())
    assert list(file["INPUTS"].values()) == [(lib.name, "float32", (3, 4))]
    assert f"{lib.name}.nn.functional.linear(" in file["text"]
    with lib.no_grad():
        assert_close(plain(file["graph"](x, file["weights"])), plain(second(x)))


@on(*AUTOGRAD)
def test_weights_after_a_boundary_in_a_sublayer(lib):
    class Block(lib.Model):
        def __init__(self):
            super().__init__()
            self.inner = lib.nn.Linear(4, 4)

        def forward(self, x):
            y = x * 2
            legato.graph_break()
            with lib.no_grad():
                return self.inner(y)

    model, x = legato.jit(lib.nn.Sequential(Block())), lib.new(3, 4)
    result = model(x)
    first, second = exported(model, weights=True)
    assert set(second["WEIGHTS"]) == set(model.state_dict())
    assert_close(plain(second["graph"](first["graph"](x), second["weights"])), plain(result))


@on(*ALL)
def test_dynamic_sizes_are_read_and_dynamic_numbers_are_arguments(lib):
    f = legato.jit(lambda x, gain: x.reshape([x.shape[0] * 2]) * gain)
    for rows in (3, 4):
        f(lib.new(rows, 2), rows / 2)
    file, x = exported(f)[-1], lib.new(7, 2)
    assert file["random_inputs"]()["gain"] == 2
    np.testing.assert_array_equal(file["graph"](x=x, gain=0.5), f(x, 0.5))


@on(*ALL)
def test_writes_and_special_constants(lib):
    def f(x):
        x[0] = float("-inf")
        return (-2) ** lib.ones([3], dtype=lib.float64), x * float("nan"), x[None, ...]

    f = legato.jit(f)
    results, x = f(lib.of([1, 2, 3])), lib.of([1, 2, 3])
    for got, wanted in zip(exported(f)[0]["graph"](x), results, strict=True):
        np.testing.assert_array_equal(got, wanted)
    assert x[0] == -np.inf


def test_users_names_and_strings_stay_data():
    text = "\"\"\"'''\\\nraise SystemExit #\u2028é\ud800"
    table = {text: np.arange(3.0), "file": ONES * 2}

    def f(numpy, weights, inputs):
        return numpy * table[text] + weights * table["file"] + inputs[text]

    f.__qualname__ = text[:-1]
    f.__code__ = f.__code__.replace(co_filename=text[:-1], co_qualname=text[:-1])
    f = legato.jit(f)
    result = f(ONES * 3, ONES * 4, {text: ONES * 5})
    (file,) = exported(f, weights=True)
    assert file["START"].startswith(text[:-1])
    assert file["graph"](ONES * 3, ONES * 4, ONES * 5, file["weights"]).tolist() == result.tolist()


def test_leaf_is_left_for_the_user_to_define(tmp_path):
    @legato.leaf
    def secret(x):
        return x + 1

    f = legato.jit(lambda x: secret(x) * 2)
    f(ONES)
    with pytest.raises(NotImplementedError, match="secret could not be exported"):
        runpy.run_path(export(f, tmp_path)[0], run_name="__main__")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_only_an_earlier_export_is_replaced(tmp_path):
    weight = ONES * 2
    long, short = legato.jit(lambda x: (x * weight, print(end=""), x + 1)), legato.jit(lambda x: x - 1)
    long(ONES), short(ONES)
    (tmp_path / "notes.py").write_text("mine")
    assert len(export(long, tmp_path, weights=True)) == 2
    assert export(short, str(tmp_path)) == [tmp_path / "graph_1.py"]
    assert set(contents(tmp_path)) == {".legato-export.json", "graph_1.py", "notes.py"}

    for name in ("graph_2.py", "graph_1.npz", "graph_1.py", ".legato-export.json"):
        (tmp_path / name).write_text("mine")
        before = contents(tmp_path)
        with pytest.raises(FileExistsError, match=name):
            export(long, tmp_path, weights=True)
        assert contents(tmp_path) == before
        (tmp_path / name).unlink()


def test_manifest_cannot_name_other_files(tmp_path):
    f = legato.jit(lambda x: x - 1)
    f(ONES)
    (path,) = export(f, tmp_path / "out")
    manifest = path.with_name(".legato-export.json")
    digests = json.loads(manifest.read_text())["sha256"]
    (tmp_path / "copy.py").write_bytes(path.read_bytes())
    manifest.write_text(json.dumps({"sha256": digests | {"../copy.py": digests[path.name]}}))
    export(f, tmp_path / "out")
    assert (tmp_path / "copy.py").exists()


def test_bad_input(tmp_path):
    f = legato.jit(lambda x: x - 1)
    with pytest.raises(ValueError, match="call it first"):
        export(f, tmp_path / "out")
    f(ONES)
    (tmp_path / "file").write_text("mine")
    with pytest.raises(NotADirectoryError, match="not a folder"):
        export(f, tmp_path / "file")
    with pytest.raises(TypeError, match="was not compiled"):
        export(len, tmp_path)
    with pytest.raises(TypeError, match="path of a folder"):
        export(f, None)
    assert contents(tmp_path) == {"file": b"mine"}
