"""PyTorch's ops on lists of tensors. On the CPU each is its plain op, applied to one tensor after another."""

from __future__ import annotations

import itertools
from typing import Any

from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import Rule, require
from legato.backends.native.torch import copies, elementwise, reductions  # noqa: F401
from legato.backends.native.torch.common import methods, rule


def for_each(name: str, compute: Rule, *, arithmetic: bool = False) -> None:
    def apply(b: Builder, tensors: Any, *arguments: Any, **options: Any) -> Any:
        lists = [one for one in (tensors, *arguments) if type(one) in (list, tuple)]
        require(
            lists and lists[0] is tensors and {len(one) for one in lists} == {len(tensors)} != {0},
            "the lists do not fit",
        )
        shared = [one for one in arguments if type(one) is Tensor]
        require(all(one.ndim == 0 and name[:4] != "addc" for one in shared), "a tensor stands for numbers")
        columns = [one if type(one) in (list, tuple) else itertools.repeat(one) for one in (tensors, *arguments)]
        results = tuple(compute(b, *row, **options) for row in zip(*columns, strict=False))
        if not name.endswith("_"):
            return results
        b.note_lists()
        return tensors

    rule.add(f"_foreach_{name}", apply, arithmetic=arithmetic)


def plain(name: str) -> Rule:
    (method,) = methods.named(name)
    return methods.rules.get(method) or rule.rules[method]


def with_value(compute: Rule) -> Rule:
    return lambda b, x, first, second, value=1: compute(b, x, first, second, value=value)


for _ending in ("", "_"):
    for _name in ("add", "sub", "mul", "div"):
        for_each(_name + _ending, plain(_name + _ending), arithmetic=True)
    for _name in ("addcmul", "addcdiv"):
        for_each(_name + _ending, with_value(plain(_name + _ending)), arithmetic=True)
    for _name in ("neg", "sqrt", "reciprocal", "lerp", "abs", "clamp_min", "clamp_max"):
        for_each(_name + _ending, plain(_name + _ending))
for_each("maximum_", lambda b, x, other: plain("clamp_min_")(b, x, other))
for_each("zero_", plain("zero_"))
for_each("norm", lambda b, x, ord=2: reductions.vector_norm(b, x, ord))
