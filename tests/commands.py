"""Running the `legato` command, and Python, as a user does."""

import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest


def needs(*packages):
    missing = [package for package in packages if find_spec(package) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def python(*arguments, folder=None, typed="", **variables):
    """With only these of Legato's environment variables."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LEGATO_")}
    paths = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    # Threads that wait for each other are very slow on a busy machine.
    environment["OMP_NUM_THREADS"] = "1"
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=environment | variables, input=typed, capture_output=True, text=True, timeout=600
    )


def command(*arguments, **options):
    return python("-m", "legato", *arguments, **options)


def write(path, source):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
    return path


def fewest_replays(calls, recording=1):
    """How many calls are replayed however busy the machine is. After the first 24, some may be timed in CPython."""
    return min(int(calls), 24) - recording
