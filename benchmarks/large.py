"""Larger work in PyTorch and Paddle beside eager: batches of 32, full-size models in several types, and generation.

    python -m benchmarks.large [PATTERN...] [--threads N]

Each time is the least of a few calls, taken in turns. Generation downloads its model, and gives the median time of
a token. Its limit is the time in which the framework sums as many bytes as the weights have.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import functools
import importlib
import itertools
import os
import statistics
import timeit
from collections.abc import Callable
from typing import Any

ROUNDS = 3
BATCH = 32
BATCHED = ("minilm", "gpt2", "llama", "resnet", "mobilenet_v2"), ("encoder", "transformer", "resnet18", "mobilenet")
PROMPTS, NEW_TOKENS = (30, 1000), 96
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


def least_seconds(*calls: Callable[[], Any], rounds: int = ROUNDS) -> list[float]:
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def compare(lib: Any, model: Any, arguments: list[Any], is_narrow: bool = False) -> str:
    legato, measure = map(importlib.import_module, ("legato", "benchmarks.measure"))
    compiled = legato.jit(copy.deepcopy(model))  # it changes a module in place
    with lib.no_grad():
        expected, actual = compiled(*arguments), compiled(*arguments)  # the first is eager
        if not is_narrow:
            measure.check(measure.CONTENDERS["legato"], expected, actual)
        elif (expected[0] - actual[0]).abs().mean() > 0.05 * expected[0].abs().mean():
            raise ValueError("the result is not eager's")
        eager, own = least_seconds(lambda: model(*arguments), lambda: compiled(*arguments))
    return f"eager {eager * 1e3:8.1f} ms   legato {own * 1e3:8.1f} ms   {eager / own:.2f}×"


def batched(name: str) -> str:
    workload = importlib.import_module("benchmarks.workloads").WORKLOADS[name]
    lib = importlib.import_module(workload.framework)
    model, fresh = workload.build(lib)
    return compare(lib, model, [lib.concat(parts) for parts in zip(*(fresh() for _ in range(BATCH)), strict=True)])


def bert(precision: str, length: int, **sizes: int) -> str:
    torch, workloads = map(importlib.import_module, ("torch", "benchmarks.workloads"))
    model = workloads.from_transformers("BertModel", "BertConfig", **sizes)
    if precision == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    elif precision != "autocast":
        model = model.to(getattr(torch, precision))
    with torch.autocast("cpu") if precision == "autocast" else contextlib.nullcontext():
        return compare(torch, model, [workloads.tokens(torch, length)], precision != "float32")


def resnet50() -> str:
    torch, workloads = map(importlib.import_module, ("torch", "benchmarks.workloads"))
    return compare(torch, workloads.from_transformers("ResNetModel", "ResNetConfig"), [torch.randn(1, 3, 224, 224)])


def generation(dtype: str, length: int) -> str:
    """A token after a prompt of that length, with the model compiled and with all of `generate`."""
    torch, transformers, legato = map(importlib.import_module, ("torch", "transformers", "legato"))
    legato.reset()  # all models share the recordings of `generate`, and their limits
    model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=getattr(torch, dtype))
    alone = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    ways = {"eager": model.generate, "model": legato.jit(alone).generate, "generate": legato.jit(model.generate)}
    lengths = itertools.count(length)  # none comes twice

    def answer(generate: Any, length: int, new: int) -> Any:
        return generate(torch.arange(500, 500 + length)[None], min_new_tokens=new, max_new_tokens=new, pad_token_id=0)

    def token_seconds(generate: Any) -> float:
        whole, prompt = (functools.partial(answer, generate, next(lengths), new) for new in (NEW_TOKENS + 2, 2))
        return (timeit.timeit(whole, number=1) - timeit.timeit(prompt, number=1)) / NEW_TOKENS

    for turn, size in enumerate((20, 21, 22, length - 1)):  # as in a chat, the first prompts are short
        wanted, *others = (answer(generate, size, 12 + turn) for generate in ways.values())
        if dtype == "float32" and not all(torch.equal(wanted, other) for other in others):
            raise SystemExit("the tokens are not eager's")
    weights = torch.ones(sum(weight.nbytes for weight in model.parameters()) // 4)
    rounds = [[*map(token_seconds, ways.values()), *least_seconds(weights.sum)] for _ in range(ROUNDS)]
    times = map(statistics.median, zip(*rounds, strict=True))
    return "   ".join(f"{name} {seconds * 1e3:5.1f} ms" for name, seconds in zip([*ways, "limit"], times, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""], help="only the cases whose name contains one of these")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    # These are read on import.
    os.environ |= {f"{pool}_NUM_THREADS": str(options.threads) for pool in ("OMP", "MKL", "OPENBLAS", "LEGATO")}

    cases: dict[str, Callable[[], str]] = {"torch/resnet50": resnet50}
    for dtype, length in itertools.product(("float32", "bfloat16"), PROMPTS):
        cases[f"torch/generate, {dtype}, {length}"] = functools.partial(generation, dtype, length)
    for precision in ("float32", "bfloat16", "float16", "autocast", "int8"):
        cases[f"torch/bert_base, {precision}"] = functools.partial(bert, precision, 128)
    for length in (16, 128):
        cases[f"torch/minilm, int8, {length} tokens"] = functools.partial(bert, "int8", length, **MINILM)
    for framework, names in zip(("torch", "paddle"), BATCHED, strict=True):
        cases |= {
            f"{framework}/{name}, batch {BATCH}": functools.partial(batched, f"{framework}/{name}") for name in names
        }
    for name, case in cases.items():
        if any(pattern in name for pattern in options.patterns):
            print(f"{name:32}{case()}", flush=True)


if __name__ == "__main__":
    main()
