"""Runs the programs of examples/unedited under `python` and under `legato run`, compares their results, and times them.

It ends with the status 1 if a result differs, or if nothing of a program was replayed.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[1] / "examples" / "unedited"
PROGRAMS = {path.stem: [str(path)] for path in sorted(FOLDER.glob("*.py"))}
PROGRAMS["trainer_torch_compile"] = [*PROGRAMS["trainer_lora"], "--compile"]
# These libraries' pins contradict the others'.
OF_THE_ECOSYSTEM = ("paddleclas_training", "paddlenlp_training")
_DECIMAL = re.compile(r"(-?\d+\.\d+)")


class Run(NamedTuple):
    results: str
    process_seconds: float
    work_seconds: float
    """From the end of the program's imports."""


def run(command: list[str]) -> Run:
    start = time.perf_counter()
    ran = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    took = re.search(r"^took (\S+) s$", ran.stdout, re.MULTILINE)
    if ran.returncode or took is None:
        sys.exit(f"{' '.join(command)} has failed:\n{ran.stderr}")
    return Run("\n".join(re.findall(r"^result: (.*)", ran.stdout, re.MULTILINE)), seconds, float(took[1]))


def agree(expected: str, actual: str) -> bool:
    """Words and integers must be equal. A decimal may be off by a thousandth, or by one in its last place."""
    ours, theirs = _DECIMAL.split(actual), _DECIMAL.split(expected)
    return ours[::2] == theirs[::2] and all(
        math.isclose(float(one), float(other), rel_tol=1e-3, abs_tol=1.5 * 10 ** -len(one.partition(".")[2]))
        for one, other in zip(ours[1::2], theirs[1::2], strict=True)
    )


def replays_of(legato: list[str], program: list[str]) -> int:
    """In a run of its own, since a report costs time. It also brings the program's files into memory."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        run([*legato, "--report", str(report), *program])
        return json.loads(report.read_text())["stats"]["replays"]


def check(name: str, python: str, rounds: int) -> bool:
    program, legato = PROGRAMS[name], [python, "-m", "legato", "run"]
    replays = replays_of(legato, program)
    # Under plain Python, `--compile` would be Inductor's run and not eager's.
    pairs = [(run([python, program[0]]), run([*legato, *program])) for _ in range(rounds)]
    cells = []
    for field in ("process_seconds", "work_seconds"):
        eager, compiled = (min(getattr(one, field) for one in side) for side in zip(*pairs, strict=True))
        cells.append(f"{eager:.1f} s, {compiled:.1f} s: {eager / compiled:.2f} ×")
    differing = [pair for pair in pairs if not agree(pair[0].results, pair[1].results)]
    print(f"| {name} | {' | '.join(cells)} | {replays:,} | {'DIFFER' if differing else 'agree'} |", flush=True)
    for eager_run, compiled_run in differing[:1]:
        print(f"eager:\n{eager_run.results}\nlegato run:\n{compiled_run.results}", file=sys.stderr)
    return replays > 0 and not differing


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-programs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(PROGRAMS)}; by default all")
    parser.add_argument("--rounds", type=int, default=3, help="the shortest of this many runs counts (default: 3)")
    parser.add_argument("--ecosystem", default=sys.executable, metavar="PYTHON", help="has PaddleClas and PaddleNLP")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in PROGRAMS]:
        parser.error(f"there is no program {unknown[0]!r}; choose from {', '.join(PROGRAMS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    print("| program | the process: eager, Legato | after its imports | replayed calls | results |")
    print("| --- | --- | --- | --- | --- |")
    outcomes = [
        check(name, options.ecosystem if name in OF_THE_ECOSYSTEM else sys.executable, options.rounds)
        for name in options.names or PROGRAMS
    ]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
