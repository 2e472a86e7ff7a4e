"""Paddle's optimizer ops. Each writes a weight and its state in place, and moves no version counter."""

from __future__ import annotations

import itertools
from typing import Any

from legato.backends.native import shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import real, single
from legato.backends.native.paddle.common import rule
from legato.backends.native.table import require


class Update:
    """Arithmetic in a weight's type. Settings reach Paddle's kernels as float32."""

    def __init__(
        self, b: Builder, weight: Tensor, *states: Any, scalars: tuple[Tensor, ...], unused: tuple[Any, ...]
    ) -> None:
        self.b, self.dtype = b, weight.dtype
        require(weight.dtype == "float32", "there is no kernel for this type")
        require(not any(unused), "it has a master weight, or an option without a kernel")
        tensors = [shapes.tensor(one) for one in (weight, *states, *scalars)]
        require(
            all(one.dtype == self.dtype and one.is_row_major for one in tensors)
            and all(one.shape == weight.shape for one in states)
            and all(one.size == 1 for one in scalars),
            "the state does not fit the weight",
        )
        require(
            not any(one.shares_memory(other) for one, other in itertools.combinations(tensors, 2)), "operands overlap"
        )

    def __call__(self, op: str, *operands: Any) -> Tensor:
        return self.b.map(op, self.dtype, *operands)

    def scalar(self, x: Tensor) -> Tensor:
        return shapes.reshape(self.b, x, ())

    def set(self, state: Tensor, value: Tensor) -> Tensor:
        self.b.assign_unversioned(state, value)
        return value

    def average(self, state: Tensor, kept: float, value: Tensor) -> Tensor:
        return self.set(
            state, self("add", self("mul", state, single(kept)), self("mul", value, single(1 - single(kept))))
        )


@rule("sgd_")
def sgd(b: Builder, weight: Tensor, rate: Tensor, gradient: Tensor, master: Any, is_mixed: bool) -> Any:
    u = Update(b, weight, gradient, scalars=(rate,), unused=(master, is_mixed))
    u.set(weight, u("sub", weight, u("mul", gradient, u.scalar(rate))))
    return weight, None


@rule("momentum_")
def momentum(b: Builder, weight: Tensor, gradient: Tensor, velocity: Tensor, rate: Tensor, *settings: Any) -> Any:
    master, kept, is_nesterov, regularizer, decay, is_mixed, rescale = settings
    u = Update(b, weight, gradient, velocity, scalars=(rate,), unused=(master, is_mixed, real(rescale) != 1))
    if regularizer == "l2_decay":
        gradient = u("add", u("mul", weight, single(decay)), gradient)
    step = u.set(velocity, u("add", u("mul", velocity, single(kept)), gradient))
    if is_nesterov:
        step = u("add", gradient, u("mul", step, single(kept)))
    u.set(weight, u("sub", weight, u("mul", step, u.scalar(rate))))
    return weight, velocity, None


@rule("rmsprop_")
def rmsprop(b: Builder, weight: Tensor, squares: Tensor, gradient: Tensor, velocity: Tensor, *settings: Any) -> Any:
    rate, mean, master, epsilon, decay, kept, is_centred, is_mixed = settings
    u = Update(b, weight, gradient, squares, velocity, mean, scalars=(rate,), unused=(master, is_mixed))
    spread = u.average(squares, decay, u("mul", gradient, gradient))
    if is_centred:
        centre = u.average(mean, decay, gradient)
        spread = u("sub", spread, u("mul", centre, centre))
    step = u("div", u("mul", gradient, u.scalar(rate)), u("sqrt", u("add", spread, single(epsilon))))
    u.set(weight, u("sub", weight, u.set(velocity, u("add", u("mul", velocity, single(kept)), step))))
    return weight, velocity, squares, mean, None


def adam_step(b: Builder, operands: tuple[Any, ...], decay: float | None, ratio: float, settings: list[Any]) -> Any:
    weight, gradient, rate, mean, squares, largest, *powers, master, skips, first, second, epsilon = operands
    is_lazy, _rows, is_mixed, shares_powers, is_amsgrad = settings
    unused = (master, skips, is_lazy, is_mixed, shares_powers, is_amsgrad, largest)
    u = Update(b, weight, gradient, mean, squares, scalars=(rate, *powers), unused=unused)
    rate = u.scalar(rate)
    root = u("sqrt", u("sub", 1, u.scalar(powers[1])))
    scaled_rate = u("mul", rate, u("div", root, u("sub", 1, u.scalar(powers[0]))))
    floor = u("mul", root, single(epsilon))
    # On a CPU, Paddle applies the ratio to the decay alone.
    shrinking = None if decay is None else u("mul", u("mul", rate, single(ratio)), single(decay))
    for power, factor in zip(powers, (first, second), strict=True):
        u.set(power, u("mul", power, single(factor)))
    start = weight if shrinking is None else u("sub", weight, u("mul", weight, shrinking))
    direction = u.average(mean, first, gradient)
    spread = u("add", u("sqrt", u.average(squares, second, u("mul", gradient, gradient))), floor)
    u.set(weight, u("sub", start, u("mul", u("div", direction, spread), scaled_rate)))
    return weight, mean, squares, None, *powers, None


@rule("adam_")
def adam(b: Builder, *arguments: Any) -> Any:
    require(len(arguments) == 18, "it has other arguments than are known")
    return adam_step(b, arguments[:13], None, 1, list(arguments[13:]))


@rule("adamw_")
def adamw(b: Builder, *arguments: Any) -> Any:
    require(len(arguments) == 21, "it has other arguments than are known")
    ratio, decay, decays, *settings = arguments[13:]
    return adam_step(b, arguments[:13], decay if decays else None, real(ratio), settings)
