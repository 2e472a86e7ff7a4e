"""A Llama with a growing KV cache, in Paddle alone, laid out as Paddle's own libraries lay theirs out."""

from __future__ import annotations

import paddle
from paddle import Tensor, nn
from paddle.nn import functional

Cache = tuple[Tensor, Tensor]


class RMSNorm(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = self.create_parameter([width], default_initializer=nn.initializer.Constant(1.0))

    def forward(self, x: Tensor) -> Tensor:
        with paddle.amp.auto_cast(False):
            x = x * paddle.rsqrt(x.astype("float32").pow(2).mean(-1, keepdim=True) + 1e-6)
        return x * self.weight


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cos + paddle.concat([-x[..., half:], x[..., :half]], axis=-1) * sin


class Attention(nn.Layer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width, bias_attr=False) for _ in range(4))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor, past: Cache | None) -> tuple[Tensor, Cache]:
        batch, length, width = x.shape
        query, key, value = (
            project(x).reshape([batch, length, self.heads, -1]).transpose([0, 2, 1, 3])
            for project in (self.query, self.key, self.value)
        )
        query, key = rotate(query, cos, sin), rotate(key, cos, sin)
        if past is not None:
            key, value = paddle.concat([past[0], key], axis=2), paddle.concat([past[1], value], axis=2)
        scores = paddle.matmul(query, key, transpose_y=True) * query.shape[-1] ** -0.5 + mask
        mixed = paddle.matmul(functional.softmax(scores), value).transpose([0, 2, 1, 3])
        return self.output(mixed.reshape([batch, length, width])), (key, value)


class Block(nn.Layer):
    def __init__(self, width: int, heads: int, inner: int) -> None:
        super().__init__()
        self.attention, self.first_norm, self.second_norm = Attention(width, heads), RMSNorm(width), RMSNorm(width)
        self.gate, self.up = nn.Linear(width, inner, bias_attr=False), nn.Linear(width, inner, bias_attr=False)
        self.down = nn.Linear(inner, width, bias_attr=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor, past: Cache | None) -> tuple[Tensor, Cache]:
        attended, cache = self.attention(self.first_norm(x), cos, sin, mask, past)
        x = x + attended
        normed = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed)), cache


class Llama(nn.Layer):
    def __init__(self, vocabulary: int, width: int, layers: int, heads: int, inner: int) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(vocabulary, width), RMSNorm(width)
        self.blocks = nn.LayerList(Block(width, heads, inner) for _ in range(layers))
        self.head = nn.Linear(width, vocabulary, bias_attr=False)
        self.register_buffer("frequencies", 1e4 ** -paddle.arange(0, 1, 2 * heads / width, dtype="float32"))

    def forward(self, ids: Tensor, past: list[Cache] | None = None) -> tuple[Tensor, list[Cache]]:
        seen = 0 if past is None else past[0][0].shape[2]
        total = seen + ids.shape[1]
        angles = paddle.outer(paddle.arange(seen, total, dtype="float32"), self.frequencies).tile([1, 2])
        cos, sin = angles.cos(), angles.sin()
        mask = paddle.full([ids.shape[1], total], -1e9).triu(seen + 1)
        x, caches = self.embed(ids), []
        for number, block in enumerate(self.blocks):
            x, cache = block(x, cos, sin, mask, None if past is None else past[number])
            caches.append(cache)
        return self.head(self.norm(x)), caches

    @paddle.no_grad()
    def generate(self, ids: Tensor, max_new_tokens: int, do_sample: bool = False) -> Tensor:
        latest, past = ids, None
        for _ in range(max_new_tokens):
            logits, past = self(latest, past)
            last = logits[:, -1]
            latest = paddle.multinomial(functional.softmax(last)) if do_sample else last.argmax(-1, keepdim=True)
            ids = paddle.concat([ids, latest], axis=1)
        return ids
