"""`legato run` and `legato info`."""

import json
import os
import re
import signal
import zipapp

import numpy as np
import pytest
from commands import command, needs, python, write

import legato

COMPILES = """
import numpy as np, legato
def main():
    halve = legato.jit(lambda x: x / 2)
    return [halve(np.full(2, n)).sum() for n in (1.0, 2.0, 3.0)]
main()
"""
TELLS = """
import sys
print(sys.argv, __name__, __file__, __package__, __spec__ and __spec__.name, sys.path, sys.flags, sorted(globals()))
print(sys.modules["__main__"].__dict__ is globals(), sys.stdin.read(), "legato" in sys.modules)
"""


def outcome(process):
    return process.returncode, process.stdout, process.stderr


def assert_as_python(*arguments, flags=(), **options):
    expected = python(*flags, *arguments, **options)
    assert outcome(python(*flags, "-m", "legato", "run", *arguments, **options)) == outcome(expected)
    return expected


def report_in(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    "program", [["a b/tell.py"], ["-m", "package.tell"], ["-m", "package"], ["package"], ["package.pyz"]]
)
def test_a_program_finds_itself_as_under_python(program, tmp_path):
    for name in ("a b/tell.py", "package/tell.py", "package/__main__.py"):
        write(tmp_path / name, TELLS)
    zipapp.create_archive(tmp_path / "package")
    arguments = ["--report", "x", "--", "-m", "", "--help"]
    assert (
        str(arguments)[1:] in assert_as_python(*program, *arguments, flags=["-O"], folder=tmp_path, typed="hi").stdout
    )


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (b"raise SystemExit(3)", 3),
        (b"raise SystemExit('no data')", 1),
        (b"def f(): 1 / 0\nf()", 1),
        (b"raise KeyboardInterrupt", -signal.SIGINT),
        (b"def (", 1),
        (b"# coding: latin-1\r\nprint(ascii('\xe9'))\r\n", 0),
        (b"\xef\xbb\xbfprint(ascii('\xc3\xa9'))", 0),
    ],
)
def test_endings_and_encodings(source, status, tmp_path):
    (tmp_path / "script.py").write_bytes(source)
    assert assert_as_python("script.py", folder=tmp_path).returncode == status


def test_another_sitecustomize_still_runs(tmp_path):
    write(tmp_path / "site/sitecustomize.py", "print('mine')")
    write(tmp_path / "script.py", "import sitecustomize; print(sitecustomize.__file__)")
    paths = os.pathsep.join([str(tmp_path / "site"), os.path.dirname(os.path.dirname(legato.__file__))])
    ran = command("run", "script.py", folder=tmp_path, PYTHONPATH=paths)
    assert ran.stdout.endswith(f"mine\n{tmp_path}/site/sitecustomize.py\n")


def test_reports_are_written_when_the_script_raises_elsewhere(tmp_path):
    write(tmp_path / "script.py", COMPILES + "import gc, os; gc.collect(); os.chdir('/'); raise ValueError('late')")
    ran = command("run", "--report", "r.JSON", "--report=r.html", "--report", "-", "script.py", folder=tmp_path)
    assert ran.returncode == 1
    assert re.search(r"ValueError: late\n.*<lambda>: 3 calls, 2 replayed", ran.stderr, re.DOTALL)
    (function,) = report_in(tmp_path / "r.JSON")["functions"]
    assert (function["name"], function["stats"]["timed_calls"]) == ("main.<locals>.<lambda>", 3)
    assert "truediv" in (tmp_path / "r.html").read_text()


def test_export_gives_each_function_a_folder_of_files_that_run(tmp_path):
    write(
        tmp_path / "script.py",
        COMPILES + "legato.jit(lambda x: x - 1)(np.ones(2)); legato.jit(lambda x: -x)(np.ones(2))",
    )
    assert outcome(command("run", "-q", "--export", "out/graphs", "script.py", folder=tmp_path)) == (0, "", "")
    files = sorted((tmp_path / "out/graphs").glob("*/*.py"))
    assert {file.parent.name for file in files} == {"main.lambda", "lambda", "lambda-2"}
    assert [python(file).returncode for file in files] == [0, 0, 0]


def test_a_script_that_compiles_nothing_gets_a_report(tmp_path):
    write(tmp_path / "script.py", "")
    assert outcome(command("run", "--report", "r.html", "script.py", folder=tmp_path)) == (0, "", "")
    assert "No compiled function was called" in (tmp_path / "r.html").read_text()


def test_each_child_that_compiles_writes_its_own_report(tmp_path):
    write(tmp_path / "worker.py", COMPILES)
    launcher = """
        import os, subprocess, sys
        subprocess.run([sys.executable, "-c", "import legato"], check=True)
        for rank in "01":
            subprocess.run([sys.executable, "worker.py"], env=os.environ | {"RANK": rank}, check=True)
    """
    write(tmp_path / "launch.py", launcher)
    ran = command("run", "--report", "r.json", "launch.py", folder=tmp_path)
    assert (ran.returncode, ran.stdout) == (0, "") and re.fullmatch("legato: .*\n", ran.stderr)
    replays = {path.name: report_in(path)["stats"]["replays"] for path in tmp_path.glob("*.json")}
    assert replays == {"r.json": 0, "r.rank0.json": 2, "r.rank1.json": 2}


def test_under_a_profiler_it_stays_in_the_process(tmp_path):
    write(tmp_path / "script.py", COMPILES)
    ran = python("-m", "cProfile", "-m", "legato", "run", "--report", "r.json", "script.py", folder=tmp_path)
    assert "script.py:2(main)" in ran.stdout
    assert report_in(tmp_path / "r.json")["stats"]["calls"] == 3


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["run", "missing.py"], {}, "cannot open the script 'missing.py': No such file"),
        (["run", "."], {}, "has no __main__.py"),
        (["run", "-m", "missing.part"], {}, "cannot find the module 'missing.part'"),
        (["run", "-m", "json.nothing"], {}, "there is no module 'json.nothing'"),
        (["run"], {}, "name a script"),
        (["run", "--report", "no/r.html", "script.py"], {}, "cannot write the report 'no/r.html': No such file"),
        (["run", "--report", ".", "script.py"], {}, "cannot write the report '.': Is a directory"),
        (["run", "--report", "r.pdf", "script.py"], {}, "must end in .html, .json or .txt"),
        (["run", "--export", "script.py", "script.py"], {}, "cannot write to the folder 'script.py'"),
        (["run", "--reprot", "script.py"], {}, "unrecognized arguments: --reprot"),
        (["rum"], {}, "invalid choice: 'rum'"),
        (["run", "script.py"], {"LEGATO_LOG": "boundries"}, "LEGATO_LOG has no topic 'boundries'"),
        (["info"], {"LEGATO_ISA": "avx3"}, "LEGATO_ISA must be"),
    ],
)
def test_bad_input_gets_one_line_before_anything_runs(arguments, variables, message, tmp_path):
    write(tmp_path / "script.py", "print('ran')")
    ran = command(*arguments, folder=tmp_path, **variables)
    (line,) = ran.stderr.splitlines()
    assert message in line
    assert (ran.returncode, ran.stdout, os.listdir(tmp_path)) == (2, "", ["script.py"])


def test_settings_take_any_case_and_spaces(tmp_path):
    write(tmp_path / "script.py", COMPILES)
    ran = command("run", "script.py", folder=tmp_path, LEGATO_LOG=" Graphs, GUARDS ,", LEGATO_DISABLE=" Off")
    assert "legato.graphs" in ran.stderr and "legato.guards" in ran.stderr


def test_a_misspelt_name_is_pointed_out_once(tmp_path):
    write(tmp_path / "script.py", COMPILES)
    ran = command("run", "-q", "script.py", folder=tmp_path, LEGATO_LOGS="graphs")
    assert outcome(ran) == (0, "", "legato: there is no setting LEGATO_LOGS; did you mean LEGATO_LOG?\n")


def test_info_imports_no_framework():
    ran = python("-X", "importtime", "-m", "legato", "info", LEGATO_ISA=" Baseline", LEGATO_NUM_THREADS="3")
    facts = dict(re.split("  +", line, maxsplit=1) for line in ran.stdout.splitlines())
    assert facts["Legato"].startswith(legato.__version__)
    assert (facts["NumPy"], facts["Instruction set"]) == (np.__version__, "baseline")
    assert facts["Threads"].startswith("3")
    assert {"Python", "Paddle", "PyTorch"} < facts.keys()
    assert not re.search(r"\| +(numpy|paddle|torch)$", ran.stderr, re.MULTILINE)


@needs("torch")
def test_children_of_torchrun_compile_with_legato(tmp_path):
    worker = """
        import torch
        double = torch.compile(lambda x: x * 2)
        assert [double(torch.full([2], n)).sum() for n in (1, 2, 3)] == [4, 8, 12]
    """
    write(tmp_path / "worker.py", worker)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    ran = command("run", "--report", "r.json", *launcher, "worker.py", folder=tmp_path)
    assert ran.returncode == 0, ran.stderr
    assert [report_in(tmp_path / f"r.rank{rank}.json")["stats"]["replays"] for rank in (0, 1)] == [2, 2]
