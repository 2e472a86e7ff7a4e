"""PyTorch's random masks, drawn from its own generator."""

from __future__ import annotations

import functools
import math

import torch

from legato.backends.native._primitives import Builder, Tensor, draw_now
from legato.backends.native.table import CopiedTwister, require
from legato.backends.native.torch.common import CPU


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


def bernoulli(b: Builder, count: int, chance: float) -> Tensor:
    require(_draws_as_we_do(), "this build of PyTorch draws in another way")
    generator = torch.default_generator
    return b.draw(CopiedTwister(generator.get_state, generator.set_state), count, limit_for(chance))
