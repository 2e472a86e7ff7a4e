"""Times whole training steps beside eager and the frameworks' compilers, and checks the losses against eager's."""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

import legato
from benchmarks.measure import THREAD_POOLS, seconds, time_in_turns
from benchmarks.report import duration
from benchmarks.training_workloads import TASKS, Task
from benchmarks.zoo.networks import is_paddle, seed

CHECKED_STEPS = 5
TOLERANCE = 2e-3
LABELS = ("step", "model", "peer")
"""What Legato compiles; or SOT on the model, and Inductor on the step."""


def make_step(lib: ModuleType, task: Task, label: str) -> Callable[..., Any]:
    model, parameters = task.model, task.model.parameters()
    if is_paddle(lib):
        optimizer = getattr(lib.optimizer, task.optimizer)(1e-3, parameters=parameters)
    else:
        optimizer = getattr(lib.optim, task.optimizer)(parameters, 1e-3)
    clear = optimizer.clear_grad if is_paddle(lib) else optimizer.zero_grad
    if label == "model":
        model = legato.jit(model)
    elif label == "peer" and is_paddle(lib):
        model = lib.jit.to_static(model, full_graph=False)

    def step(*batch: Any) -> Any:
        clear()
        loss = task.loss(model, *batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    if label == "peer" and not is_paddle(lib):
        return lib.compile(step)
    return legato.jit(step) if label == "step" else step


def measure(name: str, labels: list[str]) -> str:
    """A row of the table. A peer's losses are not checked, since its random draws are its own."""
    lib = importlib.import_module(name.partition("/")[0])
    sample = TASKS[name](lib)
    batches = [sample.batch() for _ in range(CHECKED_STEPS)]
    make_step(lib, sample, "eager")(*batches[0])  # The framework's own lazy set-up belongs to no contender.
    steps, losses, slowest = {}, {}, {}
    for label in ("eager", *labels):
        seed(lib, 0)
        step, own = make_step(lib, TASKS[name](lib), label), losses.setdefault(label, [])
        try:
            slowest[label] = max(seconds(lambda *b, f=step, to=own: to.append(float(f(*b))), one) for one in batches)
        except Exception:
            if label != "peer":
                raise
            continue
        if label != "peer" and not all(
            abs(a - b) <= TOLERANCE * abs(a) for a, b in zip(losses["eager"], own, strict=True)
        ):
            raise ValueError(f"the losses under {label!r} are {own}, and eager's are {losses['eager']}")
        steps[label] = step
    samples = time_in_turns(steps, sample.batch)

    def cell(label: str) -> str:
        ratios = (eager / own for eager, own in zip(samples["eager"], samples[label], strict=True))
        return f"{statistics.median(ratios):.2f}×, {duration(slowest[label])}"

    cells = [cell(label) if label in steps else "raises" for label in labels]
    return f"| {' | '.join([name, duration(statistics.median(samples['eager'])), *cells])} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="only workloads whose name contains one of these")
    parser.add_argument("--with", dest="labels", nargs="+", choices=LABELS, default=list(LABELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [name for name in TASKS if any(pattern in name for pattern in options.patterns)]
    if not names:
        parser.error(f"no workload's name contains {options.patterns[0]!r}")
    if options.here:
        print(measure(names[0], options.labels))
        return 0
    print(f"| | eager | {' | '.join(options.labels)} |\n|{' --- |' * (2 + len(options.labels))}")
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {f"{pool}_NUM_THREADS": str(options.threads) for pool in THREAD_POOLS}
            command = [sys.executable, "-m", "benchmarks.training", name, "--here", "--with", *options.labels]
            child = subprocess.run(
                command,
                env=environment | {"TORCHINDUCTOR_CACHE_DIR": cache},
                capture_output=True,
                text=True,
                check=False,
            )
        if child.returncode != 0:
            print(f"{name} failed:\n{child.stderr}", file=sys.stderr)
            return 1
        print(child.stdout.splitlines()[-1], flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
