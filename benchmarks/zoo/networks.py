"""Small networks and training steps that are written once for both frameworks. Each maker takes the framework."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

Tensor = Any


def is_paddle(lib: ModuleType) -> bool:
    return lib.__name__ == "paddle"


def seed(lib: ModuleType, number: int) -> None:
    (lib.seed if is_paddle(lib) else lib.manual_seed)(number)


def mlp(lib: ModuleType, width: int = 64) -> Any:
    nn = lib.nn
    return nn.Sequential(nn.Linear(32, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))


def cnn(lib: ModuleType) -> Any:
    """For images of 3 × 8 × 8."""
    nn = lib.nn
    conv, norm, pool = (
        getattr(nn, name + ("2D" if is_paddle(lib) else "2d")) for name in ("Conv", "BatchNorm", "MaxPool")
    )
    features = conv(3, 8, 3, padding=1), norm(8), nn.ReLU(), pool(2), conv(8, 8, 3, padding=1), norm(8), nn.ReLU()
    return nn.Sequential(*features, nn.Flatten(), nn.Dropout(0.2), nn.Linear(8 * 4 * 4, 10))


def transformer(lib: ModuleType) -> Any:
    """For sequences of 6 × 16."""
    nn = lib.nn
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.1, **({} if is_paddle(lib) else {"batch_first": True}))
    return nn.Sequential(nn.TransformerEncoder(layer, 2), nn.Flatten(), nn.Linear(6 * 16, 10))


def adam_step(lib: ModuleType, model: Any) -> Callable[[Tensor, Tensor], Tensor]:
    """One whole step of classification, from clearing the gradients to updating the weights."""
    if is_paddle(lib):
        optimizer = lib.optimizer.Adam(1e-3, parameters=model.parameters())
    else:
        optimizer = lib.optim.Adam(model.parameters(), 1e-3)
    clear = optimizer.clear_grad if is_paddle(lib) else optimizer.zero_grad

    def step(x: Tensor, labels: Tensor) -> Tensor:
        clear()
        loss = lib.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
