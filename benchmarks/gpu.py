"""One contender on one model with random weights, at a batch size of one. `scripts/check-gpu` runs this."""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import legato

CONTENDERS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda function: function,
    "replay": lambda function: legato.jit(function, backend="replay"),
    "cuda-graphs": lambda function: legato.jit(function, backend="cuda-graphs"),
    "torch.compile": torch.compile,
    "reduce-overhead": lambda function: torch.compile(function, mode="reduce-overhead"),
}
WARM_CALLS, ROUNDS, CALLS = 10, 7, 20
Compile = Callable[[Any], Any]


def bert(compile_: Compile, device: str) -> Callable[[], Any]:
    """BERT-base in float32, on 128 tokens."""
    tiny = {"num_hidden_layers": 1, "hidden_size": 24, "intermediate_size": 32, "vocab_size": 1000}
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.BertModel(transformers.BertConfig(**tiny if device == "cpu" else {})).eval()
        inputs = iter(torch.randint(1000, (WARM_CALLS + ROUNDS * CALLS, 1, 128)).unbind())
    encode = compile_(lambda tokens: model(input_ids=tokens).last_hidden_state)
    return lambda: encode(next(inputs).clone())


def llama(compile_: Compile, device: str) -> Callable[[], Any]:
    """One token of a Llama with 16 layers of width 2,048 in bfloat16, with a static cache of 256 tokens.

    The tokens are drawn beforehand, so that a tie between two logits cannot send a contender another way.
    """
    width, layers, heads, vocabulary = (32, 2, 4, 1000) if device == "cpu" else (2048, 16, 32, 32000)
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        vocab_size=vocabulary,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        prompt, inputs = torch.randint(1000, (1, 32)), iter(torch.randint(1000, (224, 1, 1)).unbind())
        positions = iter(torch.arange(32, 256).view(-1, 1, 1).unbind())
    cache = transformers.StaticCache(config, max_cache_len=256)
    model(prompt, past_key_values=cache)
    decode = compile_(lambda token, position: model(token, position_ids=position, past_key_values=cache).logits)
    return lambda: decode(next(inputs).clone(), next(positions).clone())


MODELS = {"bert": bert, "llama": llama}


def timed(step: Callable[[], Any], calls: int, device: str) -> tuple[float, Any]:
    """The seconds until the device has finished, and the last result."""
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    wait()
    began = time.perf_counter()
    for _ in range(calls):
        result = step()
    wait()
    return time.perf_counter() - began, result.float()


def measure(model: str, contender: str, device: str) -> dict[str, Any]:
    """Eager goes first, on a model of its own, so that no contender pays for setting the libraries up."""
    _, wanted = timed(MODELS[model](CONTENDERS["eager"], device), WARM_CALLS, device)
    step = MODELS[model](CONTENDERS[contender], device)
    first, got = timed(step, WARM_CALLS, device)
    error = float((got - wanted).norm() / wanted.norm())
    call = statistics.median(timed(step, CALLS, device)[0] for _ in range(ROUNDS)) / CALLS
    return {
        "call": call,
        "warm_up": max(first - WARM_CALLS * call, 0),
        "error": error,
        "graphs": legato.stats().compiles,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("device", choices=("cuda", "cpu"))
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack, torch.no_grad():
        if arguments.device == "cpu":
            from gpu import stand_in

            stack.enter_context(stand_in.installed())
            # Inductor takes minutes on the CPU, which would show nothing about a GPU.
            CONTENDERS["torch.compile"] = CONTENDERS["reduce-overhead"] = torch.compile(backend="eager")
        print(json.dumps(measure(arguments.model, arguments.contender, arguments.device)))


if __name__ == "__main__":
    main()
