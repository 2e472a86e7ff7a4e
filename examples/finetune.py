"""Fine-tunes the pretrained all-MiniLM-L6-v2 twice from one seed, eagerly and under Legato, and plots both losses.

The task is to tell which package of Python's standard library a docstring comes from, so there is no data to download.
It needs torch, transformers and matplotlib, and downloads the model (90 MB) from huggingface.co the first time.
"""

from __future__ import annotations

import argparse
import ast
import copy
import random
import statistics
import sys
import sysconfig
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from matplotlib.figure import Figure

import legato

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ("asyncio", "email", "logging", "unittest")
BATCH = 16
HELD_OUT = 160

Batch = dict[str, torch.Tensor]


@dataclass
class Run:
    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    accuracy: float = 0


def read_docstrings() -> list[tuple[str, int]]:
    """Each one's first line, with the number of its package, shuffled."""
    found = {
        text.splitlines()[0]: label
        for label, package in enumerate(PACKAGES)
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and (text := ast.get_docstring(node))
    }
    return random.Random(0).sample(list(found.items()), len(found))


def train(model: Any, wrap: Callable[[Any], Any], batches: list[Batch], test: Batch) -> Run:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))

    @wrap
    def step(batch: Batch) -> Any:
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    run = Run()
    torch.manual_seed(1)
    model.train()
    for batch in batches:
        start = time.perf_counter()
        run.losses.append(step(batch).item())
        schedule.step()
        run.seconds.append(time.perf_counter() - start)
    with torch.no_grad():
        run.accuracy = (model.eval()(**test).logits.argmax(1) == test["labels"]).float().mean().item()
    return run


def plot(runs: dict[str, Run], path: Path) -> None:
    figure = Figure((9, 3.2), layout="constrained")
    by_step, by_time = figure.subplots(1, 2, sharey=True)
    for (name, run), width in zip(runs.items(), (3, 1), strict=True):
        by_step.plot(run.losses, linewidth=width, label=name)
        by_time.plot(torch.tensor(run.seconds).cumsum(0), run.losses, linewidth=1)
    by_step.set(xlabel="step", ylabel="loss")
    by_time.set(xlabel="seconds")
    by_step.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--plot", type=Path, default=Path("finetune.png"), help="the picture to write")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(PACKAGES))
    except OSError as error:
        sys.exit(f"Cannot download {MODEL}: {error}")

    def encode(examples: list[tuple[str, int]]) -> Batch:
        texts, labels = zip(*examples, strict=True)
        tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=32, return_tensors="pt")
        return {**tokens, "labels": torch.tensor(labels)}

    examples, draw = read_docstrings(), random.Random(0)
    batches = [encode(draw.sample(examples[HELD_OUT:], BATCH)) for _ in range(options.steps)]
    test = encode(examples[:HELD_OUT])
    runs = {
        "eager": train(copy.deepcopy(model), lambda step: step, batches, test),
        "Legato": train(model, legato.jit, batches, test),
    }

    print(f"{'':8}{'first step':>12}{'median':>12}{'all':>10}{'accuracy':>10}")
    for name, run in runs.items():
        first, median = run.seconds[0] * 1e3, statistics.median(run.seconds) * 1e3
        print(f"{name:8}{first:9.0f} ms{median:9.0f} ms{sum(run.seconds):8.1f} s{run.accuracy:10.3f}")
    stats = legato.stats()
    print(f"\nLegato replayed {stats.replays} of {stats.calls} calls, with {stats.boundaries} boundaries.")
    difference = max(abs(a - b) for a, b in zip(runs["eager"].losses, runs["Legato"].losses, strict=True))
    print(f"Largest difference from eager: {difference:.1e}")
    plot(runs, options.plot)
    print(f"The losses are in {options.plot}.")


if __name__ == "__main__":
    main()
