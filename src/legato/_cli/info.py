"""`legato info`. It imports no framework."""

from __future__ import annotations

import argparse
import os
import platform
import sys

import legato
from legato import _core
from legato._text import counted, table
from legato.backends.native._primitives import instruction_set

# The names under which each may be installed.
_FRAMEWORKS = {
    "NumPy": ["numpy"],
    "Paddle": ["paddlepaddle", "paddlepaddle-gpu", "paddlepaddle-xpu"],
    "PyTorch": ["torch"],
}


def _installed(*distributions: str) -> str | None:
    from importlib import metadata

    return next((found.version for name in distributions for found in metadata.distributions(name=name)), None)


def _threads() -> str:
    if wanted := os.environ.get("LEGATO_NUM_THREADS", "").strip():
        return f"{wanted}, by LEGATO_NUM_THREADS"
    cores = counted(len(os.sched_getaffinity(0)), "usable core")
    return f"as many as Paddle or PyTorch is set to; for NumPy, the {cores}"


def main(options: argparse.Namespace) -> None:
    capture = "" if _core.HAS_DECODER else " (Legato cannot interpret it, so everything runs eagerly)"
    rows = [
        ("Legato", f"{legato.__version__} in {os.path.dirname(legato.__file__)}"),
        ("Python", f"{platform.python_version()} at {sys.executable}{capture}"),
        ("System", platform.platform()),
        *((name, _installed(*distributions) or "not installed") for name, distributions in _FRAMEWORKS.items()),
        ("Instruction set", instruction_set),
        ("Threads", _threads()),
        *((name, value) for name, value in sorted(os.environ.items()) if name.startswith("LEGATO_")),
    ]
    print(*table(rows, left=2), sep="\n")
