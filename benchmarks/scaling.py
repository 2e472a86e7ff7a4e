"""How much of a call is serial, and what that predicts for more cores than this machine has.

    python -m benchmarks.scaling [--cores N...]

One thread runs each call, with the kernels' loops cut as they would be for so many. A loop then counts with its busiest
thread, and with the time in which threads meet. So the prediction knows serial code, loops that are too short to share,
and uneven shares. It does not know the limits of memory and caches, and is a ceiling. A decoding step, which memory
bounds, will stay far below it.
"""

from __future__ import annotations

import argparse
import functools
import os
import timeit
from collections.abc import Callable, Iterator

import torch

import legato
from benchmarks.workloads import from_transformers, tokens
from legato._core import testing

MEETING_SECONDS = 2e-6  # assumed, for each loop
CALLS_TO_SETTLE = 10


def cases() -> Iterator[tuple[str, Callable[[], object]]]:
    bert = legato.jit(from_transformers("BertModel", "BertConfig"))
    yield "BERT-base, 128 tokens", functools.partial(bert, tokens(torch, 128))
    yield "BERT-base, 512 tokens", functools.partial(bert, tokens(torch, 512))
    resnet = legato.jit(from_transformers("ResNetModel", "ResNetConfig"))
    yield "ResNet-50, one image", functools.partial(resnet, torch.randn(1, 3, 224, 224))
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 8, "num_attention_heads": 16}
    llama = legato.jit(from_transformers("LlamaForCausalLM", "LlamaConfig", **sizes))
    yield "Llama, one token", functools.partial(llama, tokens(torch, 1))


def predict(call: Callable[[], object], cores: int) -> tuple[float, float]:
    """The share of the time that is in no shared loop, and the speed-up over one core."""
    found: list[tuple[int, float, float]] = []
    totals = timeit.repeat(lambda: found.append(testing.forecast(cores, call)), number=1, repeat=3)
    total, (loops, shared, busiest) = min(zip(totals, found, strict=True))
    return 1 - shared / total, total / (total - shared + busiest + loops * MEETING_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cores", type=int, nargs="+", default=[2, 16, 64])
    options = parser.parse_args()
    os.environ["LEGATO_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    with torch.no_grad():
        for name, call in cases():
            timeit.timeit(call, number=CALLS_TO_SETTLE)
            predictions = {cores: predict(call, cores) for cores in options.cores}
            cells = (f"{cores}: {serial:5.1%} serial, {gain:4.1f}×" for cores, (serial, gain) in predictions.items())
            print(f"{name:24}", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
