"""Larger work in PyTorch and Paddle beside eager: batches of 32, BERT-base, and text generation with distilgpt2.

    python -m benchmarks.large [PATTERN...] [--threads N]

Each time is the least of a few calls, taken in turns. Generation downloads its model. Its limit is the rate at which
the framework can read the weights that a token needs, by summing each.
"""

from __future__ import annotations

import argparse
import copy
import functools
import importlib
import os
import timeit
from collections.abc import Callable
from typing import Any

ROUNDS = 3
BATCH = 32
BATCHED = ("minilm", "gpt2", "llama", "resnet", "mobilenet_v2"), ("encoder", "transformer", "resnet18", "mobilenet")
PROMPT, NEW_TOKENS = 12, 32


def least_seconds(*calls: Callable[[], Any], rounds: int = ROUNDS) -> list[float]:
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def compare(lib: Any, model: Any, arguments: list[Any]) -> str:
    legato, measure = map(importlib.import_module, ("legato", "benchmarks.measure"))
    compiled = legato.jit(copy.deepcopy(model))  # it changes a module in place
    with lib.no_grad():
        measure.check(measure.CONTENDERS["legato"], compiled(*arguments), compiled(*arguments))  # the first is eager
        eager, own = least_seconds(lambda: model(*arguments), lambda: compiled(*arguments), rounds=2)
    return f"eager {eager * 1e3:8.1f} ms   legato {own * 1e3:8.1f} ms   {eager / own:.2f}×"


def batched(name: str) -> str:
    workload = importlib.import_module("benchmarks.workloads").WORKLOADS[name]
    lib = importlib.import_module(workload.framework)
    model, fresh = workload.build(lib)
    return compare(lib, model, [lib.concat(parts) for parts in zip(*(fresh() for _ in range(BATCH)), strict=True)])


def bert_base() -> str:
    torch, workloads = map(importlib.import_module, ("torch", "benchmarks.workloads"))
    return compare(torch, workloads.from_transformers("BertModel", "BertConfig"), [workloads.tokens(torch, 128)])


def generation() -> str:
    torch, transformers, legato = map(importlib.import_module, ("torch", "transformers", "legato"))
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    prompt, eager_forward = torch.arange(500, 500 + PROMPT)[None], model.forward
    compiled_forward = legato.jit(eager_forward)

    def generate(forward: Any, prompt: Any = prompt) -> Any:
        model.forward = forward
        return model.generate(prompt, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, pad_token_id=0)

    for _ in range(2):
        if not torch.equal(generate(compiled_forward), generate(eager_forward)):
            raise SystemExit("the tokens are not eager's")
    weights = [weight.detach().clone() for name, weight in model.named_parameters() if "wpe" not in name]
    eager, own, reading = least_seconds(
        lambda: generate(eager_forward), lambda: generate(compiled_forward), lambda: [w.sum() for w in weights]
    )
    return (
        f"eager {NEW_TOKENS / eager:.1f} tokens/s   legato {NEW_TOKENS / own:.1f} tokens/s   {eager / own:.2f}×   "
        f"{reading * NEW_TOKENS / own:.0%} of the limit, {sum(w.nbytes for w in weights) / reading / 1e9:.1f} GB/s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""], help="only the cases whose name contains one of these")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    # These are read on import.
    os.environ |= {f"{pool}_NUM_THREADS": str(options.threads) for pool in ("OMP", "MKL", "OPENBLAS", "LEGATO")}

    cases: dict[str, Callable[[], str]] = {"torch/generate": generation, "torch/bert_base": bert_base}
    for framework, names in zip(("torch", "paddle"), BATCHED, strict=True):
        cases |= {
            f"{framework}/{name}, batch {BATCH}": functools.partial(batched, f"{framework}/{name}") for name in names
        }
    for name, case in cases.items():
        if any(pattern in name for pattern in options.patterns):
            print(f"{name:32}{case()}", flush=True)


if __name__ == "__main__":
    main()
