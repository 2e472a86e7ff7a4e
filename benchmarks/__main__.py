"""Measures first-call time and steady speed-up over eager, side by side. Compare only figures from one run."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import report
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import Results, measure_in_new_process
from benchmarks.workloads import WORKLOADS

ON_REQUEST_ONLY = {("numpy/pendulums", "inductor")}  # It compiles for over ten minutes.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark", description=__doc__, epilog=f"workloads: {', '.join(sorted(WORKLOADS))}"
    )
    parser.add_argument("patterns", nargs="*", help="only workloads whose name contains one of these")
    parser.add_argument(
        "--with",
        dest="contenders",
        nargs="+",
        choices=CONTENDERS,
        metavar="NAME",
        help=f"any of {', '.join(CONTENDERS)} (default: all that are installed; Inductor takes half a minute a model)",
    )
    parser.add_argument("--threads", type=int, default=1, help="for every contender (default: 1, as in Paddle)")
    parser.add_argument("--markdown", action="store_true", help="print a table for each framework")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    options = parser.parse_args()
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    for pattern in options.patterns:
        if not any(pattern in name for name in WORKLOADS):
            parser.error(f"no workload's name contains {pattern!r}; --help lists them")
    for label in options.contenders or ():
        if not CONTENDERS[label].installed:
            parser.error(f"{label} needs {CONTENDERS[label].module}, which is not installed")
    return options


def contenders_for(name: str, requested: list[str] | None) -> list[str]:
    labels = requested or [
        label for label, contender in CONTENDERS.items() if contender.installed and (name, label) not in ON_REQUEST_ONLY
    ]
    return [label for label in labels if WORKLOADS[name].framework in CONTENDERS[label].frameworks]


def main() -> int:
    """The exit status is 1 if eager or Legato failed or gave a wrong result. A peer's failure is only reported."""
    options = parse_arguments()
    print(report.setting(options.threads), end="\n\n", flush=True)
    results: Results = {}
    for name, workload in sorted(WORKLOADS.items()):
        if options.patterns and not any(pattern in name for pattern in options.patterns):
            continue
        if find_spec(workload.framework) is None:
            print(f"{name}: skipped, since {workload.framework} is not installed", file=sys.stderr)
            continue
        results[name] = measure_in_new_process(name, contenders_for(name, options.contenders), options.threads)
        print(report.as_text(name, results[name]), file=sys.stderr if options.markdown else sys.stdout, flush=True)
    if options.markdown:
        print(report.as_markdown(results))
    if options.json:
        options.json.write_text(json.dumps(results, default=dataclasses.asdict, indent=1))
    failed = {label for rows in results.values() for label, row in rows.items() if row.error}
    return int(any(label == "eager" or CONTENDERS[label].is_legato for label in failed))


if __name__ == "__main__":
    sys.exit(main())
