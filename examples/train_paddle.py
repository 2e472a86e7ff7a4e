"""Trains a small Transformer to reverse sequences. It is written for `to_static`, and knows nothing of Legato.

Compare `python examples/train_paddle.py` with `legato run examples/train_paddle.py`.
"""

from __future__ import annotations

import gc
import time

import paddle

TOKENS, LENGTH, WIDTH, STEPS = 12, 8, 64, 60


class Reverser(paddle.nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        normal = paddle.nn.initializer.Normal()
        self.tokens = paddle.nn.Embedding(TOKENS, WIDTH, weight_attr=normal)
        self.places = self.create_parameter([LENGTH, WIDTH], default_initializer=normal)
        layer = paddle.nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.1)
        self.body = paddle.nn.TransformerEncoder(layer, 2)
        self.head = paddle.nn.Linear(WIDTH, TOKENS)

    def forward(self, sequences: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.body(self.tokens(sequences) + self.places))


def main() -> None:
    paddle.seed(0)
    model = Reverser()
    optimizer = paddle.optimizer.Adam(3e-3, parameters=model.parameters())

    gc.collect()  # The imports leave a long collection due, which counts against nobody.
    start = time.perf_counter()
    model = paddle.jit.to_static(model)
    for step in range(1, STEPS + 1):
        sequences = paddle.randint(0, TOKENS, [16, LENGTH])
        loss = paddle.nn.functional.cross_entropy(model(sequences), sequences.flip(1))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if step <= 2 or step % 10 == 0:
            print(f"step {step:2} after {time.perf_counter() - start:6.3f} s: loss {loss.item():.8f}")


if __name__ == "__main__":
    main()
