"""As much of complex64 as rotary embeddings need: views, products and `polar`."""

from __future__ import annotations

from typing import Any

import torch

from legato.backends.native import arithmetic, keys, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import Rule, require
from legato.backends.native.torch.common import methods, operators, rule

COMPLEX = "complex64"
VIEWS = "view unsqueeze squeeze transpose permute expand expand_as narrow reshape flatten detach to contiguous"


def is_complex(x: Any) -> bool:
    return type(x) is Tensor and x.dtype == COMPLEX


def from_parts(b: Builder, real: Tensor, imaginary: Tensor) -> Tensor:
    """It has the real part's strides."""
    whole = b.empty("float32", [2 * real.size])
    parts = b.view(whole, (*real.shape, 2), (*(2 * stride for stride in real.strides), 1), 0)
    for place, part in zip(shapes.unbind(b, parts, -1), (real, imaginary), strict=True):
        b.assign(place, part)
    return parts.as_complex()


@rule("view_as_complex")
def view_as_complex(b: Builder, input: Tensor) -> Tensor:
    require(not b.is_tracked(input), "the op has no native derivative")
    b.require_of_input(input, torch._C.TensorBase.storage_offset, 0)  # PyTorch raises for an odd one
    return input.as_complex()


@rule("view_as_real")
def view_as_real(b: Builder, input: Tensor) -> Tensor:
    require(is_complex(input), "it is not complex")
    return input.as_real()


@rule("polar")
def polar(b: Builder, abs: Tensor, angle: Tensor) -> Tensor:
    require(abs.dtype == angle.dtype == "float32", "there is no kernel for this type")
    real, imaginary = (b.map("mul", "float32", abs, b.map(op, "float32", angle)) for op in ("cos", "sin"))
    require(shapes.have_one_layout(real, model := b.map("mul", "float32", abs, angle)), "the operands' layouts differ")
    return from_parts(b, b.view(real, real.shape, model.strides, 0), imaginary)


def multiplying(otherwise: Rule) -> Rule:
    def compute(b: Builder, input: Any, other: Any) -> Any:
        if not is_complex(input) and not is_complex(other):
            return otherwise(b, input, other)
        left, right = (input, other) if is_complex(input) else (other, input)
        require(type(right) is not Tensor or is_complex(right), "it multiplies a real tensor by a complex one")
        u, v = shapes.unbind(b, left.as_real(), -1)
        x, y = shapes.unbind(b, right.as_real(), -1) if is_complex(right) else (right, 0.0)
        ux, vy, uy, vx = (b.map("mul", "float32", *pair) for pair in ((u, x), (v, y), (u, y), (v, x)))
        real, imaginary = b.map("sub", "float32", ux, vy), b.map("add", "float32", uy, vx)
        # With an infinity or NaN, the result depends on which of its loops PyTorch takes.
        for part in (real, imaginary):
            arithmetic.give_up_unless(b, arithmetic.is_finite(b, part))
        return from_parts(b, b.view(real, ux.shape, ux.strides, 0), imaginary)

    return compute


def picking(otherwise: Rule) -> Rule:
    def compute(b: Builder, x: Tensor, key: Any) -> Any:
        if not is_complex(x) or not keys.has_tensors(key):
            return otherwise(b, x, key)
        require(
            type(key) is Tensor and key.dtype != "bool" and x.is_row_major, "only rows of complex numbers can be picked"
        )
        return otherwise(b, x.as_real(), key).as_complex()

    return compute


PRODUCTS = (*rule.named("mul __mul__ __rmul__"), *operators.named("mul"))
SUBSCRIPTS = (*methods.named("__getitem__"), *operators.named("getitem"))
OPS = (*rule.named(f"{VIEWS} view_as_real"), *PRODUCTS, *SUBSCRIPTS)


def with_complex(rules: dict[Any, Rule]) -> dict[Any, Rule]:
    return rules | {op: multiplying(rules[op]) for op in PRODUCTS} | {op: picking(rules[op]) for op in SUBSCRIPTS}
