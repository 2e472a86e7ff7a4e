"""PyTorch's random numbers, from its own generator. The kernels draw masks and samples, and PyTorch all else."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from legato.backends.native import arithmetic, shapes
from legato.backends.native._primitives import Builder, Tensor, draw_now
from legato.backends.native.table import CopiedTwister, Rule, require
from legato.backends.native.torch import copies
from legato.backends.native.torch.common import CPU, as_if_empty_like, default_float, methods, rule


def limit_for(chance: float) -> int:
    """PyTorch compares a uniform float64, which has 53 random bits."""
    return math.ceil(chance * 2**53)


@functools.cache
def _draws_as_we_do() -> bool:
    """Some builds leave the draws to MKL. It tries past the point where the twister's words are used up."""
    require(not torch._C._is_tracing(), "a tracer would record the test of PyTorch's draws")
    theirs, ours = (torch.Generator(CPU).manual_seed(1) for _ in range(2))
    wanted = torch.empty(700, dtype=torch.float32, device=CPU).bernoulli_(0.7, generator=theirs)
    got = draw_now(CopiedTwister(ours.get_state, ours.set_state), 700, limit_for(0.7))
    return bool(list(got) == wanted.tolist() and torch.equal(theirs.get_state(), ours.get_state()))


@functools.cache
def _waits_as_we_do() -> bool:
    """Whether an exponential number is the logarithm of one fraction's complement."""
    require(not torch._C._is_tracing(), "a tracer would record the test of PyTorch's draws")
    theirs, ours = (torch.Generator(CPU).manual_seed(1) for _ in range(2))
    wanted = torch.empty(700, dtype=torch.float32, device=CPU).exponential_(generator=theirs).tolist()
    got = memoryview(draw_now(CopiedTwister(ours.get_state, ours.set_state), 700, None)).cast("d")
    agree = all(math.isclose(-math.log1p(-one), other, rel_tol=1e-7) for one, other in zip(got, wanted, strict=True))
    return agree and torch.equal(theirs.get_state(), ours.get_state())


def twister() -> CopiedTwister:
    require(_draws_as_we_do(), "this build of PyTorch draws in another way")
    return CopiedTwister(torch.default_generator.get_state, torch.default_generator.set_state)


def bernoulli(b: Builder, count: int, chance: float) -> Tensor:
    return b.draw(twister(), count, limit_for(chance))


def drawn_like(b: Builder, like: Tensor, method: str, *settings: float) -> Tensor:
    require(arithmetic.kind_of(like) == arithmetic.FLOAT and like.is_row_major, "it is not of floats, or not row-major")
    drawn = b.draw_by(twister(), (getattr(torch._C.TensorBase, method), *settings), like)
    return as_if_empty_like(b, b.copy(drawn, like.dtype, True), like)


def add_distribution(name: str, method: str) -> None:
    def new(b: Builder, first: Any, *sizes: int, generator: None = None, **options: Any) -> Tensor:
        like = b.empty(copies.new_dtype(default_float(), **options), shapes.spread((first, *sizes)))
        return drawn_like(b, like, method)

    rule.add(name, new)
    rule.add(
        f"{name}_like", lambda b, input, **options: drawn_like(b, copies.full_like(b, input, 0, **options), method)
    )


def filling(method: str) -> Rule:
    def fill(b: Builder, x: Tensor, *settings: float, generator: None = None) -> Tensor:
        require(b.is_new(x), "it draws into an input")
        require(
            tuple(map(arithmetic.real, settings)) in ((), (1,) if method == "exponential_" else (0, 1)),
            "it is not standard",
        )
        return arithmetic.overwrite(b, x, drawn_like(b, x, method))

    return fill


def clocks_like(b: Builder, like: Tensor) -> Tensor:
    """As `exponential_`, but for the last digit of a float64."""
    if not (like.is_row_major and _waits_as_we_do()):
        return drawn_like(b, like, "exponential_")
    fractions = shapes.reshape(b, b.draw(twister(), math.prod(like.shape), None), like.shape)
    logarithms = b.map("log", "float64", b.map("sub", "float64", 1, fractions))
    return b.copy(b.map("sub", "float64", 0, logarithms), like.dtype, True)


@rule("multinomial")
def multinomial(
    b: Builder, input: Tensor, num_samples: int, replacement: bool = False, *, generator: None = None
) -> Tensor:
    """The entry whose exponential clock rings first."""
    require(
        num_samples == 1 and type(replacement) is bool and input.ndim in (1, 2),
        "only one draw from each row has a kernel",
    )
    require(input.dtype in ("float32", "float64") and input.shape[-1] <= 2**24, "there is no kernel for this type")
    dtype, chances = input.dtype, input.detached()
    arithmetic.give_up_unless(b, b.map("le", dtype, 0, b.map("bounded", dtype, chances)))
    arithmetic.give_up_unless(b, b.map("lt", dtype, 0, arithmetic.reduce(b, "max", chances, -1, True)))
    return arithmetic.arg_reduce(b, "max", b.map("div", dtype, chances, clocks_like(b, chances)), -1, True)


@rule("normal")
def normal(b: Builder, mean: Tensor, std: Tensor, *, generator: None = None) -> Tensor:
    dtype = shapes.tensor(mean).dtype
    require(dtype == shapes.tensor(std).dtype in ("float32", "float64"), "there is no kernel for this type")
    require(mean.shape == std.shape, "the operands differ in size")
    arithmetic.give_up_unless(b, b.map("le", dtype, 0, std))
    drawn = drawn_like(b, b.empty(dtype, mean.shape), "normal_")
    return shapes.new_row_major(b, b.map("add", dtype, b.map("mul", dtype, drawn, std), mean))


add_distribution("rand", "uniform_")
add_distribution("randn", "normal_")
for _method in ("uniform_", "normal_", "exponential_"):
    methods.add(_method, filling(_method))
