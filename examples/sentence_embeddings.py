"""Finds each sentence's paraphrase with the pretrained all-MiniLM-L6-v2, eagerly and under Legato.

It needs torch and transformers, and downloads the model (90 MB) from huggingface.co the first time.
"""

from __future__ import annotations

import copy
import statistics
import sys
import time
from collections.abc import Mapping

import torch
import transformers

import legato

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ROUNDS = 10
SENTENCES = [
    "A man is playing the guitar on stage.",
    "The central bank raised interest rates again.",
    "How do I reset my password?",
    "The cat sleeps.",
]
PARAPHRASES = [
    "Borrowing costs went up once more.",
    "A kitten is taking a nap.",
    "A musician performs for the crowd.",
    "I forgot my login details.",
]

Batch = Mapping[str, torch.Tensor]


def embed(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
    """The mean over each sentence's tokens, without the padding, scaled to length one."""
    tokens = model(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    return torch.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1), dim=-1)


def milliseconds(model: torch.nn.Module, batch: Batch) -> float:
    start = time.perf_counter()
    embed(model, batch)
    return (time.perf_counter() - start) * 1e3


@torch.no_grad()
def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        eager = transformers.AutoModel.from_pretrained(MODEL)
    except OSError as error:
        sys.exit(f"Cannot download {MODEL}: {error}")
    compiled = legato.jit(copy.deepcopy(eager))

    sentences, paraphrases = (
        tokenizer(texts, padding="max_length", max_length=16, return_tensors="pt") for texts in (SENTENCES, PARAPHRASES)
    )
    embed(eager, sentences)  # PyTorch's own lazy set-up counts against nobody.
    rounds = [(milliseconds(eager, sentences), milliseconds(compiled, sentences)) for _ in range(1 + ROUNDS)]

    # The paraphrases are new to the recording: other words, and other amounts of padding.
    expected = torch.stack([embed(eager, sentences), embed(eager, paraphrases)])
    actual = torch.stack([embed(compiled, sentences), embed(compiled, paraphrases)])
    for sentence, similarities in zip(SENTENCES, actual[0] @ actual[1].T, strict=True):
        print(f"{similarities.max():.2f}  {sentence:47}{PARAPHRASES[similarities.argmax()]}")

    print(f"\n{'':8}{'first call':>12}{'steady':>12}")
    for name, (first, *rest) in zip(("eager", "Legato"), zip(*rounds, strict=True), strict=True):
        print(f"{name:8}{first:9.1f} ms{statistics.median(rest):9.1f} ms")
    stats = legato.stats(compiled)
    print(f"\nLegato replayed {stats.replays} of {stats.calls} calls, with {stats.boundaries} boundaries.")
    print(f"Largest difference from eager: {(actual - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
