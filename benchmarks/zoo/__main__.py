"""Runs real models at four input sizes, checks them against eager, and reports what was captured and what it cost."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.measure import THREAD_POOLS
from benchmarks.zoo import ecosystem, report
from benchmarks.zoo.families import FAMILIES
from benchmarks.zoo.trial import CAPTURES, Trial

ECOSYSTEM_PYTHON = Path(__file__).parents[2] / ".venv-ecosystem" / "bin" / "python"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/zoo", description=__doc__, epilog=f"families: {', '.join(FAMILIES)}")
    parser.add_argument("patterns", nargs="*", help="only models whose family/name contains one of these")
    parser.add_argument(
        "--with",
        dest="contenders",
        nargs="+",
        choices=CAPTURES,
        default=["legato", "legato-replay"],
        metavar="NAME",
        help=f"any of {', '.join(CAPTURES)} (default: the first two; the peers take seconds to minutes a model)",
    )
    parser.add_argument("--train", action="store_true", help="time both passes, and check the gradients")
    parser.add_argument("--quick", action="store_true", help="only the few models that the tests run")
    parser.add_argument("--markdown", action="store_true", help="print the tables of docs/models.md")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    options = parser.parse_args()
    for pattern in options.patterns:
        if not any(chosen(family, [pattern], options.quick) for family in FAMILIES):
            parser.error(f"no model's name contains {pattern!r}")
    return options


def chosen(family: str, patterns: list[str], quick: bool) -> list[str]:
    names = FAMILIES[family].quick if quick else FAMILIES[family].specimens
    return [name for name in names if any(pattern in f"{family}/{name}" for pattern in patterns or [""])]


def missing(family: str) -> str | None:
    """What keeps the family from running."""
    if family in ecosystem.FAMILIES:
        return None if ECOSYSTEM_PYTHON.exists() else "scripts/setup-ecosystem has not been run"
    packages = FAMILIES[family].framework, FAMILIES[family].library.partition(".")[0]
    return next((f"{package} is not installed" for package in packages if find_spec(package) is None), None)


def run_family(family: str, names: list[str], label: str, trains: bool) -> Iterator[tuple[str, Trial]]:
    python = ECOSYSTEM_PYTHON if family in ecosystem.FAMILIES else sys.executable
    environment = os.environ | {f"{pool}_NUM_THREADS": "1" for pool in THREAD_POOLS}
    environment["SOT_COLLECT_INFO"] = "breakgraph_reason"
    command = [python, "-m", "benchmarks.zoo.worker", family, label, "train" if trains else "infer", *names]
    waiting = list(names)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as worker:
            for line in worker.stdout or ():
                yield waiting.pop(0), Trial(**json.loads(line))
        log.seek(0)
        last_words = log.read().strip().rpartition("\n")[2]
    for name in waiting:
        yield name, Trial(error=f"the process ended with {worker.returncode}: {last_words}")


def main() -> int:
    """The exit status is 1 if a model failed or gave a wrong result under Legato. A peer's failure is only reported."""
    options = parse_arguments()
    progress = sys.stderr if options.markdown else sys.stdout
    results: report.Results = {}
    for family in FAMILIES:
        names = chosen(family, options.patterns, options.quick)
        if names and (reason := missing(family)):
            print(f"{family}: skipped, since {reason}", file=sys.stderr)
            continue
        for label in options.contenders:
            if not names or FAMILIES[family].framework not in CONTENDERS[label].frameworks:
                continue
            for name, trial in run_family(family, names, label, options.train):
                results.setdefault(family, {}).setdefault(name, {})[label] = trial
                print(report.as_text(f"{family}/{name}", label, trial), file=progress, flush=True)
    print(report.as_markdown(results) if options.markdown else f"\n{report.summary(results)}")
    if options.json:
        options.json.write_text(json.dumps(results, default=dataclasses.asdict, indent=1))
    trials = [pair for models in results.values() for row in models.values() for pair in row.items()]
    return int(any(trial.error and CONTENDERS[label].is_legato for label, trial in trials))


if __name__ == "__main__":
    sys.exit(main())
