"""The training steps that speed is measured on. Each builder takes the framework's module."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from benchmarks.workloads import RNG, Arguments, from_transformers, normal, tensor
from benchmarks.zoo.networks import is_paddle


@dataclass
class Task:
    model: Any
    loss: Callable[..., Any]
    """Of the model, as it is to be called, and a batch."""
    batch: Callable[[], Arguments]
    optimizer: str = "Adam"


def _layer(lib: ModuleType, name: str) -> Any:
    """By PyTorch's name."""
    return getattr(lib.nn, name.replace("1d", "1D").replace("2d", "2D") if is_paddle(lib) else name)


def _classifier(lib: ModuleType, layers: list[Any], inputs: Callable[[], Any], classes: int, optimizer: str) -> Task:
    def batch() -> Arguments:
        x = inputs()
        return x, tensor(lib, RNG.integers(0, classes, x.shape[0]))

    return Task(lib.nn.Sequential(*layers), lambda m, x, y: lib.nn.functional.cross_entropy(m(x), y), batch, optimizer)


def mlp(lib: ModuleType) -> Task:
    """Batch norm and dropout, on 128 rows of a table."""
    nn, layers = lib.nn, []
    for inputs, outputs in ((48, 256), (256, 128)):
        layers += [nn.Linear(inputs, outputs), _layer(lib, "BatchNorm1d")(outputs), nn.ReLU(), nn.Dropout(0.2)]
    return _classifier(lib, [*layers, nn.Linear(128, 10)], lambda: normal(lib, 128, 48), 10, "Adam")


def cnn(lib: ModuleType) -> Task:
    """Six convolutions with batch norm, on 32 images of 32 by 32 pixels."""
    layers, channels = [], 3
    for width in (32, 64, 128):
        for inputs in (channels, width):
            convolution = _layer(lib, "Conv2d")(inputs, width, 3, padding=1)
            layers += [convolution, _layer(lib, "BatchNorm2d")(width), lib.nn.ReLU()]
        layers.append(_layer(lib, "MaxPool2d")(2))
        channels = width
    head = [lib.nn.Flatten(), lib.nn.Linear(128 * 16, 10)]
    return _classifier(lib, layers + head, lambda: normal(lib, 32, 3, 32, 32), 10, "SGD")


def lstm(lib: ModuleType) -> Task:
    """Two layers of 64 units, over 32 series of 50 steps."""
    model = lib.nn.LSTM(16, 64, 2, **{} if is_paddle(lib) else {"batch_first": True})
    return Task(
        model, lambda m, x, y: (m(x)[0] - y).square().mean(), lambda: (normal(lib, 32, 50, 16), normal(lib, 32, 50, 64))
    )


def penalty(lib: ModuleType) -> Task:
    """A critic under a penalty on its gradient, which takes second derivatives."""
    nn, differentiate = lib.nn, lib.grad if is_paddle(lib) else lib.autograd.grad

    def loss(critic: Any, x: Any) -> Any:
        x = x.detach()
        x.requires_grad = True
        score = critic(x).sum()
        (slope,) = differentiate(score, x, create_graph=True)
        return score / 256 + (slope.square().sum(1) - 1).square().mean()

    layers = [one for inputs in (8, 64, 64) for one in (nn.Linear(inputs, 64), nn.Tanh())]
    return Task(nn.Sequential(*layers, nn.Linear(64, 1)), loss, lambda: (normal(lib, 256, 8),))


def transformer(lib: ModuleType) -> Task:
    """Four of the framework's own encoder layers of width 128, on 12 texts of 64 tokens."""
    nn, order = lib.nn, {} if is_paddle(lib) else {"batch_first": True}
    blocks = [nn.TransformerEncoderLayer(128, 4, 512, activation="gelu", **order) for _ in range(4)]
    layers = [nn.Embedding(1000, 128), *blocks, nn.Flatten(), nn.Linear(64 * 128, 4)]
    return _classifier(lib, layers, lambda: tensor(lib, RNG.integers(0, 1000, (12, 64))), 4, "AdamW")


def llama(lib: ModuleType) -> Task:
    """Four layers of width 128, likewise."""
    sizes = {"hidden_size": 128, "intermediate_size": 352, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = from_transformers("LlamaForCausalLM", "LlamaConfig", vocab_size=512, use_cache=False, **sizes).train()
    return Task(
        model, lambda m, x: m(x, labels=x).loss, lambda: (tensor(lib, RNG.integers(0, 512, (12, 64))),), "AdamW"
    )


TASKS = {
    f"{name}/{one.__name__}": one for name in ("paddle", "torch") for one in (mlp, cnn, lstm, penalty, transformer)
}
TASKS["torch/llama"] = llama
