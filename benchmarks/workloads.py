"""The programs that speed is measured on. Each builder takes the framework's module."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

Tensor = Any
Arguments = tuple[Tensor, ...]
Program = tuple[Any, Callable[[], Arguments]]
"""A function or a model, and a maker of fresh arguments for it."""
Builder = Callable[[ModuleType], Program]


@dataclass(frozen=True)
class Workload:
    framework: str
    build: Builder


WORKLOADS: dict[str, Workload] = {}
RNG = np.random.default_rng(0)


def workload(*frameworks: str) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        for framework in frameworks:
            WORKLOADS[f"{framework}/{build.__name__}"] = Workload(framework, build)
        return build

    return register


def tensor(lib: ModuleType, array: np.ndarray) -> Tensor:
    return getattr(lib, {"paddle": "to_tensor", "torch": "from_numpy", "numpy": "asarray"}[lib.__name__])(array)


def normal(lib: ModuleType, *shape: int, scale: float = 1.0) -> Tensor:
    return tensor(lib, (RNG.standard_normal(shape) * scale).astype("float32"))


def tokens(lib: ModuleType, length: int) -> Tensor:
    return tensor(lib, RNG.integers(5, 1000, (1, length)))


def for_inference(module: Any) -> Any:
    module.eval()
    return module


# ---- Small programs, where the framework's own overhead or memory traffic is the cost.


@workload("paddle", "torch", "numpy")
def call(lib: ModuleType) -> Program:
    return (lambda x, y: x + y), lambda: (normal(lib, 4), normal(lib, 4))


@workload("paddle", "torch")
def mlp(lib: ModuleType) -> Program:
    nn = lib.nn
    net = nn.Sequential(
        nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 8), nn.Softmax(-1)
    )
    return for_inference(net), lambda: (normal(lib, 1, 32),)


@workload("paddle", "torch", "numpy")
def pointwise(lib: ModuleType) -> Program:
    gain = normal(lib, 1024)

    def norm_and_gelu(x: Tensor, residual: Tensor) -> Tensor:
        x = x + residual
        x = x / lib.sqrt((x * x).mean(-1)[:, None] + 1e-6) * gain
        return 0.5 * x * (1 + lib.tanh(0.79788456 * (x + 0.044715 * x * x * x)))

    return norm_and_gelu, lambda: (normal(lib, 512, 1024), normal(lib, 512, 1024))


@workload("paddle", "torch", "numpy")
def lstm_loop(lib: ModuleType) -> Program:
    n = 64
    w, u, bias = normal(lib, n, 4 * n, scale=0.1), normal(lib, n, 4 * n, scale=0.1), normal(lib, 4 * n)

    def sigmoid(x: Tensor) -> Tensor:
        return 1 / (1 + lib.exp(-x))

    def run(steps: Tensor, h: Tensor, c: Tensor) -> Tensor:
        for t in range(steps.shape[0]):
            z = steps[t] @ w + h @ u + bias
            c = sigmoid(z[:, :n]) * c + sigmoid(z[:, n : 2 * n]) * lib.tanh(z[:, 2 * n : 3 * n])
            h = sigmoid(z[:, 3 * n :]) * lib.tanh(c)
        return h

    return run, lambda: (normal(lib, 16, 2, n), normal(lib, 2, n), normal(lib, 2, n))


# ---- Paddle models.


@workload("paddle")
def encoder(lib: ModuleType) -> Program:
    class Encoder(lib.nn.Layer):  # SOT starts a capture only in a user's own layer.
        def __init__(self) -> None:
            super().__init__()
            self.embed = lib.nn.Embedding(1000, 384)
            self.body = lib.nn.TransformerEncoder(lib.nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu"), 6)

        def forward(self, ids: Tensor) -> Tensor:
            return self.body(self.embed(ids)).mean(1)

    return for_inference(Encoder()), lambda: (tokens(lib, 16),)


@workload("paddle")
def transformer(lib: ModuleType) -> Program:
    class Translator(lib.nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.body = lib.nn.Transformer(128, 4, 3, 3, 512)

        def forward(self, source: Tensor, target: Tensor) -> Tensor:
            return self.body(source, target)

    return for_inference(Translator()), lambda: (normal(lib, 1, 16, 128), normal(lib, 1, 4, 128))


@workload("paddle")
def resnet18(lib: ModuleType) -> Program:
    return for_inference(lib.vision.models.resnet18()), lambda: (normal(lib, 1, 3, 224, 224),)


@workload("paddle")
def mobilenet(lib: ModuleType) -> Program:
    return for_inference(lib.vision.models.mobilenet_v3_small()), lambda: (normal(lib, 1, 3, 224, 224),)


# ---- PyTorch models, from transformers, with random weights.


def from_transformers(model: str, config: str, **settings: Any) -> Any:
    import transformers

    return for_inference(getattr(transformers, model)(getattr(transformers, config)(**settings)))


@workload("torch")
def minilm(lib: ModuleType) -> Program:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    return from_transformers("BertModel", "BertConfig", **sizes), lambda: (tokens(lib, 16),)


@workload("torch")
def gpt2(lib: ModuleType) -> Program:
    sizes = {"n_layer": 6, "n_embd": 256, "n_head": 4, "vocab_size": 2000, "use_cache": False}
    return from_transformers("GPT2LMHeadModel", "GPT2Config", **sizes), lambda: (tokens(lib, 16),)


@workload("torch")
def llama(lib: ModuleType) -> Program:
    sizes = {"num_hidden_layers": 8, "hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 4}
    net = from_transformers("LlamaForCausalLM", "LlamaConfig", vocab_size=2000, use_cache=False, **sizes)
    return net, lambda: (tokens(lib, 4),)


@workload("torch")
def resnet(lib: ModuleType) -> Program:
    sizes = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
    return from_transformers("ResNetModel", "ResNetConfig", **sizes), lambda: (normal(lib, 1, 3, 224, 224),)


@workload("torch")
def mobilenet_v2(lib: ModuleType) -> Program:
    net = from_transformers("MobileNetV2Model", "MobileNetV2Config", initializer_range=0.2)
    return net, lambda: (normal(lib, 1, 3, 224, 224),)


# ---- NumPy programs.


@workload("numpy")
def heat(lib: ModuleType) -> Program:
    def relax(grid: Tensor) -> Tensor:
        grid = grid.copy()
        for _ in range(10):
            grid[1:-1, 1:-1] = 0.25 * (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:])
        return grid

    return relax, lambda: (RNG.standard_normal((400, 400)),)


@workload("numpy")
def nearest_centre(lib: ModuleType) -> Program:
    def assign(points: Tensor, centres: Tensor) -> Tensor:
        return ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)

    return assign, lambda: (RNG.standard_normal((4000, 16)), RNG.standard_normal((16, 16)))


@workload("numpy")
def pendulums(lib: ModuleType) -> Program:
    def integrate(angle: Tensor, speed: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(200):
            speed = speed - 0.01 * (9.81 * np.sin(angle) + 0.1 * speed)
            angle = angle + 0.01 * speed
        return angle, speed

    return integrate, lambda: (RNG.standard_normal(32), RNG.standard_normal(32))
