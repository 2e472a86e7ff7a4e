"""Trains a small Transformer to reverse sequences. It is written for `torch.compile`, and knows nothing of Legato.

Compare `python examples/train_torch.py` with `legato run examples/train_torch.py`.
"""

from __future__ import annotations

import gc
import time

import torch

TOKENS, LENGTH, WIDTH, STEPS = 12, 8, 64, 60


class Reverser(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = torch.nn.Embedding(TOKENS, WIDTH)
        self.places = torch.nn.Parameter(torch.randn(LENGTH, WIDTH))
        layer = torch.nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.1, batch_first=True)
        self.body = torch.nn.TransformerEncoder(layer, 2)
        self.head = torch.nn.Linear(WIDTH, TOKENS)

    def forward(self, sequences: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(self.tokens(sequences) + self.places))


def main() -> None:
    torch.manual_seed(0)
    model = Reverser()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    gc.collect()  # The imports leave a long collection due, which counts against nobody.
    start = time.perf_counter()
    model = torch.compile(model)
    for step in range(1, STEPS + 1):
        sequences = torch.randint(TOKENS, (16, LENGTH))
        loss = torch.nn.functional.cross_entropy(model(sequences).flatten(0, 1), sequences.flip(1).flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step <= 2 or step % 10 == 0:
            print(f"step {step:2} after {time.perf_counter() - start:6.3f} s: loss {loss.item():.8f}")


if __name__ == "__main__":
    main()
