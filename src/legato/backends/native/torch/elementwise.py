"""PyTorch's elementwise ops."""

from __future__ import annotations

from typing import Any

import torch

from legato.backends.native import arithmetic, layers, shapes
from legato.backends.native._primitives import Builder, Number, Tensor
from legato.backends.native.arithmetic import BOOL, FLOAT, HALVES, KINDS, kind_of
from legato.backends.native.table import INTEGERS, NUMBERS, Rule, is_later, require
from legato.backends.native.torch.common import (
    as_if_empty_like,
    fits,
    floating,
    in_single,
    laid_out_like,
    methods,
    operators,
    result_type,
    rule,
)
from legato.backends.native.torch.rounding import multiply_add


def in_place(compute: Rule) -> Rule:
    def overwrite(b: Builder, x: Any, *arguments: Any, **options: Any) -> Tensor:
        if type(x) is not Tensor:  # a number's in-place operator is its plain one
            return compute(b, x, *arguments)  # type: ignore[no-any-return]
        others = (*arguments, *options.values())
        require(not any(type(other) is Tensor and other.overlaps(x) for other in others), "operands overlap")
        return arithmetic.overwrite(b, x, compute(b, x, *arguments, **options))

    return overwrite


def elementwise(names: str, compute: Rule, *, arithmetic: bool = False) -> None:
    """Also the in-place forms, whose names end in an underscore."""
    rule.add(names, compute, arithmetic=arithmetic)
    rule.add(" ".join(f"{name}_" for name in names.split()), in_place(compute), arithmetic=arithmetic)


def composite(names: str, compute: Rule) -> None:
    """For an op on one tensor that takes several primitives."""

    def whole(b: Builder, input: Tensor, *arguments: Any, **options: Any) -> Tensor:
        return laid_out_like(b, compute(b, input, *arguments, **options), input)

    elementwise(names, whole)


def unary(op: str, *, on_floats: bool) -> Rule:
    return lambda b, input: b.map(op, floating(input.dtype) if on_floats else input.dtype, input)


def scale_halves(b: Builder, op: str, dtype: str, x: Any, y: Any) -> Tensor:
    """A second operand of one element is not rounded to the result's type."""
    if type(y) is Tensor and y.size > 1:
        return b.map(op, dtype, x, y)
    result = b.copy(b.map(op, "float32", arithmetic.converted(b, x, dtype), y), dtype, False)
    return laid_out_like(b, result, x, y)


def binary(op: str) -> Rule:
    def compute(b: Builder, input: Any, other: Any) -> Tensor:
        require(op != "sub" or BOOL not in (kind_of(input), kind_of(other)), "it subtracts bools")
        require(op not in ("max", "min") or type(input) is type(other), "it compares a tensor with a number")
        dtype = floating(result_type(input, other)) if op == "div" else result_type(input, other)
        if dtype in HALVES and op in ("mul", "div"):
            return scale_halves(b, op, dtype, input, other)
        result = arithmetic.binary(b, op, dtype, input, other)
        is_mirrored = op in arithmetic.MIRRORED and type(input) is type(other)
        return laid_out_like(b, result, input, other) if is_mirrored else result

    return compute


def power(b: Builder, input: Any, exponent: Any) -> Tensor:
    exponent = arithmetic.known(exponent)
    dtype = result_type(input, exponent)
    require(
        dtype not in HALVES or exponent == 2 or (dtype, exponent) == ("bfloat16", 3), "there is no kernel for this type"
    )
    if type(exponent) in (int, float):
        if exponent == 2:
            return b.map("mul", dtype, input, input)
        if exponent == 3:
            return b.map("mul", dtype, power(b, arithmetic.converted(b, input, dtype), 2), input)
        if exponent in (-1, -2) and KINDS[dtype] == FLOAT:
            return laid_out_like(
                b, b.map("div", dtype, 1, input if exponent == -1 else b.map("mul", dtype, input, input)), input
            )
        if exponent in (0.5, -0.5):
            return b.map("sqrt", dtype, input) if exponent > 0 else layers.rsqrt(b, input, dtype)
    require(type(input) is Tensor or exponent.is_row_major, "the exponent is not row-major")
    result = b.map("pow", dtype, input, exponent)
    return result if type(exponent) is Tensor else laid_out_like(b, result, input)


def mirrored(compute: Rule) -> Rule:
    return lambda b, x, y: compute(b, y, x)


def times(b: Builder, x: Any, y: Any) -> Any:
    """`x * y`. Python makes a number the second operand, where `torch.mul` would round it to a half."""
    return binary("mul")(b, x, y) if type(x) is Tensor else binary("mul")(b, y, x)


def add_binary(compute: Rule, names: str, special: str = "") -> None:
    """Also as the operator with that special method, and as its in-place form."""
    elementwise(names, compute, arithmetic=True)
    if special:
        for rules in (methods, operators):
            rules.add(f"__{special}__", compute, arithmetic=True)
            rules.add(f"__i{special}__", in_place(compute), arithmetic=True)


def masked_fill(b: Builder, input: Tensor, mask: Tensor, value: float) -> Tensor:
    require(
        mask.dtype == "bool" and type(value) in (bool, *NUMBERS), "the mask is not of bools, or the value is a tensor"
    )
    require(fits(value, input.dtype), "the value does not fit the type")
    return shapes.new_row_major(b, b.map("where", input.dtype, mask, value, input))


@rule("masked_fill_")
def masked_fill_in_place(b: Builder, input: Tensor, mask: Tensor, value: float) -> Tensor:
    require(
        type(value) in (bool, *NUMBERS) and fits(value, input.dtype),
        "the value is a tensor, or does not fit the type",
    )
    b.fill_where(input, mask, value)
    return input


@rule("where")
def where(b: Builder, condition: Tensor, input: Any, other: Any) -> Tensor:
    require(
        condition.dtype == "bool" and Tensor in (type(input), type(other)),
        "the condition is not of bools, or both choices are numbers",
    )
    dtype = result_type(input, other)
    require(fits(input, dtype) and fits(other, dtype), "a value does not fit the type")
    return b.map("where", dtype, condition, input, other)


methods.add("where", lambda b, input, condition, other: where(b, condition, input, other))


def alike(input: Tensor, *others: Tensor) -> str:
    """The type of floats whose result has one layout, in whatever steps it is computed."""
    require(
        input.dtype in ("float32", "float64") and all(other.dtype == input.dtype for other in others),
        "the operands are not all float32 or all float64",
    )
    require(
        all(one.is_row_major for one in (input, *others))
        or all((other.shape, other.strides) == (input.shape, input.strides) for other in others),
        "the operands' layouts differ",
    )
    return input.dtype


def with_alpha(op: str) -> Rule:
    def compute(b: Builder, input: Any, other: Any, *, alpha: Any = 1) -> Any:
        if type(alpha) in INTEGERS and alpha == 1:
            return binary(op)(b, input, other)
        dtype = alike(input, other)
        factor = factor_of(b, dtype, alpha, negated=op == "sub")
        result = b.map(multiply_add("add", dtype), dtype, other, factor, input)
        strides = shapes.some(other.broadcast(result.shape)).strides
        moving = [stride for stride, size in zip(strides, result.shape, strict=True) if size > 1]
        # For an operand that is the same all along a row, PyTorch rounds the product in parts of the row only.
        require(0 not in moving[-1:] and not shapes.is_broadcast(other), "the scaled operand is broadcast")
        return laid_out_like(b, result, input, other)

    return compute


def factor_of(b: Builder, dtype: str, value: Any, *, negated: bool = False) -> Any:
    """A number that scales an operand. PyTorch raises for one that overflows the type, and an integer has no -0."""
    require(type(value) is not Tensor and kind_of(value) != BOOL, "a setting is not a plain number")
    if type(value) is not Number:
        return -value if negated else value
    checked = b.map("bounded", dtype, value)
    return b.map("sub", dtype, -0.0 if kind_of(value) == FLOAT else 0.0, checked) if negated else checked


def add_scaled(op: str) -> Rule:
    def compute(b: Builder, input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
        dtype = alike(input, tensor1, tensor2)
        scaled = b.map("mul", dtype, tensor1, factor_of(b, dtype, value))
        if op == "mul":
            result = b.map(multiply_add("addcmul", dtype), dtype, scaled, tensor2, input)
        else:
            result = b.map("add", dtype, input, b.map("div", dtype, scaled, tensor2))
        return laid_out_like(b, result, input, tensor1, tensor2)

    return compute


def lerp(b: Builder, input: Tensor, end: Tensor, weight: float) -> Tensor:
    """From the nearer end."""
    dtype, weight = alike(input, end), arithmetic.real(weight)
    weight = arithmetic.single(weight) if dtype == "float32" else weight
    factor, base = (weight, input) if abs(weight) < 0.5 else (weight - 1, end)
    result = b.map(multiply_add("lerp", dtype), dtype, b.map("sub", dtype, end, input), factor, base)
    return laid_out_like(b, result, input, end)


def logical(op: str) -> Rule:
    def compute(b: Builder, input: Tensor, other: Tensor) -> Tensor:
        require(type(input) is type(other), "an operand is a number")
        return laid_out_like(b, b.map(op, "bool", input, other), input, other)

    return compute


def prelu(b: Builder, input: Tensor, weight: Tensor) -> Tensor:
    require(input.is_dense and kind_of(input) == FLOAT, "the input has gaps, or is not of floats")
    result = in_single(layers.prelu)(b, input, weight)
    require(shapes.have_one_layout(result, input), "the framework would lay the result out in another order")
    return as_if_empty_like(b, result, input)


def glu(b: Builder, input: Tensor, dim: int = -1) -> Tensor:
    axis = shapes.axis_of(dim, input.ndim)
    values, gates = shapes.split(b, input, axis, [input.shape[axis] // 2] * 2)
    return b.map("mul", input.dtype, values, b.map("sigmoid", input.dtype, gates))


def clamp(b: Builder, input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """From PyTorch 2.14 on, an element that lies on a bound gets no gradient."""
    return between(b, input, min, max, "last" if is_later(torch.__version__, 2, 13) else "first")


def between(b: Builder, input: Tensor, min: Any, max: Any, ties: Any) -> Tensor:
    require(min is not None or max is not None, "there is no bound")
    require(fits(min, input.dtype) and fits(max, input.dtype), "a bound does not fit the type")
    result = arithmetic.clamp(b, input, min, max, ties)
    return result if kind_of(input) == FLOAT else laid_out_like(b, result, input)


def hardtanh(b: Builder, input: Tensor, min_val: Any = -1, max_val: Any = 1) -> Tensor:
    return as_if_empty_like(b, between(b, input, min_val, max_val, "last"), input)


def is_finite(b: Builder, input: Tensor) -> Tensor:
    """PyTorch's is the product of two tests, or for integers a new tensor of ones."""
    result = arithmetic.is_finite(b, input)
    if kind_of(input) != FLOAT:
        return as_if_empty_like(b, result, input)
    return laid_out_like(b, result, arithmetic.is_nan(b, input), result)


def gelu(b: Builder, input: Tensor, *, approximate: str = "none") -> Tensor:
    return layers.gelu(b, input, {"none": False, "tanh": True}[approximate])


def hardsigmoid(b: Builder, input: Tensor) -> Tensor:
    return b.map("div", input.dtype, arithmetic.relu(b, b.map("add", input.dtype, input, 3), 6), 6)


for _name in ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "erf", "sigmoid"):
    elementwise(_name, unary(_name, on_floats=True))
for _name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh"):
    elementwise(_name, unary(_name, on_floats=True))
for _name in ("neg", "abs", "floor", "ceil", "trunc", "silu", "hardswish"):
    elementwise(_name, unary(_name, on_floats=False))
for _name in ("neg", "abs", "invert"):
    methods.add(f"__{_name}__", unary(_name, on_floats=False))
    operators.add(_name, unary(_name, on_floats=False))
for _name in ("and", "or", "xor"):
    add_binary(binary(f"bit_{_name}"), f"bitwise_{_name}", _name)
    rule.add(f"logical_{_name}", logical(f"bit_{_name}"))
add_binary(binary("lshift"), "bitwise_left_shift", "lshift")
add_binary(binary("rshift"), "bitwise_right_shift", "rshift")
add_binary(binary("div"), "div divide true_divide", "truediv")
add_binary(binary("floor_div"), "floor_divide", "floordiv")
add_binary(binary("mod"), "remainder", "mod")
add_binary(binary("mul"), "multiply")
add_binary(binary("max"), "maximum")
add_binary(binary("min"), "minimum")
for _name in ("add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne"):
    add_binary(binary(_name), _name, _name)
operators.add("__mul__", times, arithmetic=True)
operators.add("__imul__", in_place(times), arithmetic=True)
for _name in ("add", "sub"):
    elementwise(_name, with_alpha(_name), arithmetic=True)
elementwise("addcmul", add_scaled("mul"), arithmetic=True)
elementwise("addcdiv", add_scaled("div"), arithmetic=True)
elementwise("lerp", lerp)
add_binary(power, "pow", "pow")
for _op, _name in {"add": "__radd__", "mul": "__rmul__"}.items():
    methods.add(_name, binary(_op), arithmetic=True)
rule.add("rsub", mirrored(binary("sub")), arithmetic=True)
elementwise("round", unary("rint", on_floats=False))
elementwise("bitwise_not", unary("invert", on_floats=False))
elementwise("logical_not", lambda b, input: b.map("invert", "bool", input))
elementwise("square", lambda b, input: b.map("mul", input.dtype, input, input))
composite("rsqrt", in_single(lambda b, input: layers.rsqrt(b, input, floating(input.dtype))))
composite("reciprocal", lambda b, input: b.map("div", floating(input.dtype), 1, input))
rule.add("masked_fill", masked_fill)
elementwise("clamp clip", clamp)
elementwise("clamp_min", lambda b, input, min: clamp(b, input, min))
elementwise("clamp_max", lambda b, input, max: clamp(b, input, None, max))
elementwise("relu", lambda b, input: between(b, input, 0, None, "last"))
elementwise("relu6", lambda b, input: hardtanh(b, input, 0, 6))
elementwise("hardtanh", hardtanh)
composite("leaky_relu", in_single(lambda b, input, negative_slope=0.01: layers.leaky_relu(b, input, negative_slope)))
composite("hardsigmoid", in_single(hardsigmoid))
composite("elu", in_single(lambda b, input, alpha=1: layers.elu(b, input, alpha)))
composite("softplus", in_single(layers.softplus))
composite("mish", in_single(lambda b, input: layers.mish(b, input)))
composite("sign", arithmetic.sign)
rule.add("prelu", prelu)
rule.add("glu", in_single(glu))
rule.add("isnan", arithmetic.is_nan)
rule.add("isinf", arithmetic.is_infinite)
rule.add("isfinite", is_finite)
elementwise("gelu", gelu)
