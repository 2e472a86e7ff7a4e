"""Where releases before 3.3 compute something else than the rules do, or are called in another way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import paddle

from legato.backends.native import arithmetic, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.paddle.common import require_exact
from legato.backends.native.paddle.elementwise import binary
from legato.backends.native.table import Rule, release_of, require

Mend = Callable[..., Any]
"""Takes the rule, and then its arguments."""


def round_settings(rule: Rule, b: Builder, *arguments: Any, **options: Any) -> Any:
    return rule(b, *(arithmetic.single(one) if type(one) is float else one for one in arguments), **options)


def find_extreme(rule: Rule, b: Builder, x: Tensor, *settings: Any, **options: Any) -> Any:
    if len(settings) != 4:
        return rule(b, x, *settings, **options)
    axis, keepdim, flatten, dtype = settings
    require(dtype == paddle.int64, "the indices are of another type")
    require(flatten is False or (flatten is True and keepdim is False), "it keeps the axes of one vector")
    return rule(b, x, None if flatten else axis, keepdim, **options)


def log_sum_exp(rule: Rule, b: Builder, x: Tensor, *settings: Any, **options: Any) -> Any:
    if len(settings) == 3:
        axis, keepdim, reduces_all = settings
        settings = (None if reduces_all else axis, keepdim)
    return rule(b, x, *settings, **options)


def expand_as(rule: Rule, b: Builder, x: Tensor, y: Any, *sizes: Any, **options: Any) -> Any:
    if sizes and y is None:
        y = shapes.expand(x, *sizes)
    require(not sizes or list(y.shape) == list(*sizes), "the sizes are not the other tensor's")
    return rule(b, x, y, **options)


def without_float16(rule: Rule, b: Builder, *arguments: Any, **options: Any) -> Any:
    result = rule(b, *arguments, **options)
    require(
        not any(type(one) is Tensor and one.dtype == "float16" for one in (result, *arguments)),
        "this release of Paddle rounds to float16 towards zero",
    )
    return result


def untracked(rule: Rule, b: Builder, *arguments: Any, **options: Any) -> Any:
    require(
        not any(type(one) is Tensor and b.is_tracked(one) for one in (*arguments, *options.values())),
        "this release of Paddle has another gradient for the op",
    )
    return rule(b, *arguments, **options)


def without_nans(rule: Rule, b: Builder, x: Tensor, y: Tensor, **options: Any) -> Any:
    """A NaN may lose to a number."""
    result = rule(b, x, y, **options)
    if arithmetic.kind_of(x) == arithmetic.FLOAT:
        arithmetic.give_up_unless(b, b.map("eq", x.dtype, result.detached(), result.detached()))
    return result


def power(rule: Rule, b: Builder, x: Any, y: Any, **options: Any) -> Any:
    if type(y) is not Tensor:
        return rule(b, x, y, **options)
    require(arithmetic.kind_of(y) == arithmetic.FLOAT, "this release of Paddle has other powers of integers")
    return untracked(rule, b, x, y, **options)


def divide(rule: Rule, b: Builder, x: Any, y: Any) -> Any:
    """A division of floats by a number is a scale by its inverse."""
    if type(y) is Tensor or type(x) is not Tensor or arithmetic.kind_of(x) != arithmetic.FLOAT:
        return rule(b, x, y)
    require(arithmetic.kind_of(y) != arithmetic.BOOL, "the divisor is a bool")
    require_exact(y)
    if type(y) in (int, float):
        require(y != 0, "the divisor is zero")
        return b.map("affine", x.dtype, x, 1 / y, 0)
    require(x.dtype not in arithmetic.HALVES, "halves are divided by a number that changes")
    return b.map("add", x.dtype, b.map("mul", x.dtype, x, b.map("div", "float64", 1, y)), 0)


def add_all(rule: Rule, b: Builder, parts: Sequence[Tensor]) -> Any:
    """The sum starts from the first part, and not from 0.0."""
    rule(b, parts)  # for its refusals
    return functools.reduce(functools.partial(binary("add"), b), parts)


# The first release that was seen not to need it, the names of the ops or None for all, and what to do.
MENDS: tuple[tuple[tuple[int, ...], str | None, Mend], ...] = (
    ((3, 3), "group_norm leaky_relu pad3d softplus", round_settings),
    ((3, 3), "argmax argmin", find_extreme),
    ((3, 3), "logsumexp", log_sum_exp),
    ((3, 3), "expand_as", expand_as),
    ((3, 3), "truediv itruediv __truediv__", divide),
    ((3, 2, 2), None, without_float16),
    ((3, 1, 1), "maximum minimum clip clip_ max min amax amin gather", untracked),
    ((3, 1, 1), "maximum minimum", without_nans),
    ((3, 1, 1), "add_n", add_all),
    ((3, 1, 1), "elementwise_pow pow ipow __pow__", power),
)


def mended(rules: dict[Any, Rule]) -> dict[Any, Rule]:
    release = release_of(paddle.__version__)
    for since, names, mend in MENDS:
        if release and release < since:
            chosen = [op for op in rules if names is None or op.__name__ in names.split()]
            rules = rules | {op: functools.partial(mend, rules[op]) for op in chosen}
    return rules
