"""Writes text with the pretrained DistilGPT2 and transformers' own `generate`, eagerly and under Legato.

It needs torch and transformers, and downloads the model (350 MB) from huggingface.co the first time.
"""

from __future__ import annotations

import sys
import time

import torch
import transformers

import legato

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The best way to learn music is", "When the orchestra had tuned its instruments, the conductor"]
NEW_TOKENS = 20


def write(name: str, model: torch.nn.Module, tokenizer: transformers.PreTrainedTokenizerBase) -> None:
    for prompt in PROMPTS:
        start = time.perf_counter()
        tokens = model.generate(
            **tokenizer(prompt, return_tensors="pt"), max_new_tokens=NEW_TOKENS, do_sample=False, repetition_penalty=1.3
        )
        speed = NEW_TOKENS / (time.perf_counter() - start)
        print(f"{name:7}{speed:5.1f} tokens/s  {tokenizer.decode(tokens[0])!r}")


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    except OSError as error:
        sys.exit(f"Cannot download {MODEL}: {error}")

    write("eager", model, tokenizer)
    # The cache grows with each token, and the prompts differ in length. Those sizes turn dynamic by themselves.
    write("Legato", legato.jit(model), tokenizer)
    stats = legato.stats(model)
    print(f"\nLegato replayed {stats.replays} of {stats.calls} calls, with {stats.boundaries} boundaries.")


if __name__ == "__main__":
    main()
