"""Paddle's elementwise ops and operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import paddle

from legato.backends.native import arithmetic, layers, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import BOOL, FLOAT, INTEGER, kind_of, single
from legato.backends.native.paddle.common import legacy, methods, on_floats, op, operators, require_exact, rule
from legato.backends.native.paddle.provenance import is_convolved, note_convolved
from legato.backends.native.table import Rule, require
from legato.frameworks.paddle import LEGACY_ACTIVATIONS

ORDERINGS = {"lt": "less_than", "le": "less_equal", "gt": "greater_than", "ge": "greater_equal"}
SMALLEST_NORMAL = {"float32": 2.0**-126, "float64": 2.0**-1022}


def unary(name: str) -> Rule:
    def compute(b: Builder, x: Tensor, out: None = None) -> Tensor:
        require(out is None, "it writes to `out`")
        return b.map(name, x.dtype, x)

    return compute


def binary(name: str) -> Rule:
    def compute(b: Builder, x: Tensor, y: Tensor) -> Tensor:
        require(x.dtype == y.dtype, "operands differ in type")
        return arithmetic.binary(b, name, x.dtype, x, y)

    return compute


def extreme(name: str) -> Rule:
    """Between zeros of both signs Paddle picks the operand with fewer axes, or else the second."""
    return lambda b, x, y: binary(name)(b, *((y, x) if x.ndim < y.ndim else (x, y)))


def add(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return note_convolved(b, binary("add")(b, x, y), x)


def scale(b: Builder, x: Tensor, factor: float, bias: float, bias_after_scale: bool) -> Tensor:
    require(kind_of(x) == FLOAT, "it scales integers")
    factor, bias = arithmetic.real(factor), arithmetic.real(bias)
    if bias_after_scale:
        return b.map("add", x.dtype, b.map("mul", x.dtype, x, factor), bias)
    return b.map("mul", x.dtype, b.map("add", x.dtype, x, bias), factor)


def power(b: Builder, x: Tensor, y: Any) -> Tensor:
    """An infinite result is left to Paddle, which loses its sign depending on its place in the tensor."""
    if type(y) is Tensor:
        require(shapes.tensor(x).dtype == y.dtype, "operands differ in type")
        return b.map("pow", x.dtype, x, y)
    require(kind_of(x) == FLOAT, "it is a power of integers")
    y = arithmetic.known(y)
    require_exact(y)
    if arithmetic.real(y) not in (2, 3):
        require(x.dtype == "float32" or single(y) == y, "Paddle rounds the exponent to float32")
        return b.map("bounded", x.dtype, b.map("pow", x.dtype, x, y))
    squared = b.map("mul", x.dtype, x, x)
    return squared if y == 2 else b.map("bounded", x.dtype, b.map("mul", x.dtype, squared, x))


def operation(name: str) -> Rule:
    """An operator, either side of which may be a Python number."""

    def compute(b: Builder, x: Any, y: Any) -> Tensor:
        if type(x) is type(y):
            return binary(name)(b, x, y)  # type: ignore[no-any-return]
        tensor, number = (x, y) if type(x) is Tensor else (y, x)
        require(
            kind_of(tensor) != BOOL and kind_of(number) != BOOL and kind_of(number) <= kind_of(tensor),
            "the number is of a wider kind than the tensor, or one is a bool",
        )
        require_exact(number)
        if kind_of(tensor) == INTEGER:
            require(tensor.ndim > 0 or name not in ("floor_div", "mod"), "Paddle adds an axis")
            require(
                abs(arithmetic.known(number)) < 2**24, "the integer is too large for float32"
            )  # on its way to the kernel it may be a float
        elif name == "mul":
            return b.map("affine", tensor.dtype, tensor, number, 0)  # it is a scale, whose bias turns -0.0 to 0.0
        return arithmetic.binary(b, name, tensor.dtype, x, y)

    return compute


def add_operator(special: str, compute: Rule, *, has_mirror: bool) -> None:
    methods.add(f"__{special}__", compute, arithmetic=True)
    operators.add(f"{special} i{special}", compute, arithmetic=True)  # a tensor has no in-place operators
    if has_mirror:
        methods.add(f"__r{special}__", lambda b, x, y: compute(b, y, x), arithmetic=True)


def where(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    require(
        condition.dtype == "bool" and x.dtype == y.dtype and condition.shape == x.shape == y.shape,
        "the operands differ in type or sizes",
    )
    return b.map("where", x.dtype, condition, x, y)


def logical(name: str) -> Rule:
    def compute(b: Builder, *operands: Tensor) -> Tensor:
        require(all(operand.dtype == "bool" for operand in operands), "an operand is not of bools")
        return b.map(name, "bool", *operands)

    return compute


def sqrt(b: Builder, x: Tensor) -> Tensor:
    """In float32, the root of an infinity or a subnormal number depends on its place in the tensor."""
    if x.dtype == "float32":
        is_small = b.map("lt", x.dtype, b.map("abs", x.dtype, x), SMALLEST_NORMAL[x.dtype])
        is_subnormal = b.map("bit_and", "bool", is_small, b.map("ne", x.dtype, x, 0))
        b.map("bounded", x.dtype, b.map("where", x.dtype, is_subnormal, math.inf, x))
    return b.map("sqrt", x.dtype, x)


def rsqrt(b: Builder, x: Tensor) -> Tensor:
    """In float32, a subnormal number may count as zero. Only theirs overflow among the scaled inverses."""
    result = layers.rsqrt(b, x, x.dtype)
    if x.dtype == "float32":
        arithmetic.give_up_on_overflow(b, "div", x.dtype, 4, x)
    return result


def prelu(b: Builder, x: Tensor, slopes: Tensor, data_format: str, mode: str) -> Tensor:
    require(
        data_format == "NCHW" and mode == ("all" if slopes.size == 1 else "channel"),
        "the channels are not first, or the mode does not fit the slopes",
    )
    return layers.prelu(b, x, slopes)


def masked_fill(b: Builder, x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    require(
        mask.dtype == "bool" and mask.broadcast(x.shape) and value.dtype == x.dtype and value.ndim == 0,
        "the mask or the value does not fit the tensor",
    )
    return b.map("where", x.dtype, mask, value, x)


def hardsigmoid(b: Builder, x: Tensor, slope: float, offset: float) -> Tensor:
    return arithmetic.relu(b, scale(b, x, single(slope), single(offset), True), 1)


def gelu(b: Builder, x: Tensor, approximate: bool | str = False, name: Any = None) -> Tensor:
    return layers.gelu(b, x, {False: False, True: True, "none": False, "tanh": True}[approximate])


def swiglu(b: Builder, x: Tensor, y: Tensor | None) -> Tensor:
    if y is None:
        x, y = shapes.split(b, x, x.ndim - 1, [x.shape[-1] // 2] * 2)
    require(x.dtype == y.dtype and x.shape == y.shape and x.ndim > 0, "the operands differ in type or sizes")
    arithmetic.give_up_on_overflow(b, "mul", x.dtype, x, y)  # Paddle multiplies these first
    return b.map("mul", x.dtype, b.map("silu", x.dtype, x), y)


def add_all(b: Builder, parts: Sequence[Tensor]) -> Tensor:
    first = parts[0]
    require(len(parts) > 1 and first.dtype in ("float32", "float64"), "there is no kernel for this type")
    require(all(part.shape == first.shape for part in parts), "the operands differ in sizes")
    from_zero = b.map("add", first.dtype, first, 0)  # which turns -0.0 to 0.0
    return functools.reduce(lambda total, part: binary("add")(b, total, part), parts[1:], from_zero)


def elu(b: Builder, x: Tensor, alpha: float) -> Tensor:
    require(math.isfinite(single(alpha)), "`alpha` is not finite")
    return layers.elu(b, x, single(alpha))


def leaky_relu(b: Builder, x: Tensor, slope: float) -> Tensor:
    """Paddle compares x with its multiple, which tells at zeros and where that multiple is NaN."""
    scaled = b.map("mul", x.dtype, x, arithmetic.real(slope))
    smaller, larger = (x, scaled) if slope < 1 else (scaled, x)
    return b.map("where", x.dtype, b.map("lt", x.dtype, smaller, larger), scaled, x)


def flushed(b: Builder, x: Tensor) -> Tensor:
    """With zeros of the same sign in place of subnormal numbers."""
    is_subnormal = b.map("lt", x.dtype, b.map("abs", x.dtype, x), SMALLEST_NORMAL[x.dtype])
    return b.map("where", x.dtype, is_subnormal, b.map("mul", x.dtype, x, 0), x)


def legacy_activation(compute: Rule) -> Rule:
    """A legacy op runs with subnormal numbers rounded to zero.

    Straight after a convolution that is left out, so that its kernel can apply the activation. The convolution's
    own result is only right up to rounding.
    """

    def activate(b: Builder, x: Tensor) -> Any:
        return compute(b, x) if is_convolved(b, x) else flushed(b, compute(b, flushed(b, x)))

    return on_floats(activate)


for _name in ("abs", "floor", "ceil", "exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "atan"):
    op(_name, unary(_name))
for _name in ("tan", "asin", "acos", "tanh", "erf", "sigmoid", "silu", "hardswish"):
    op(_name, unary(_name))
for _name, _function in {"sub": "subtract", "mul": "multiply", "div": "divide", **ORDERINGS}.items():
    op(_function, binary(_name))
op("add", add)
op("floor_divide", binary("floor_div"))
op("remainder", binary("mod"))
for _name in ("and", "or", "xor"):
    op(f"bitwise_{_name}", binary(f"bit_{_name}"))
    op(f"logical_{_name}", logical(f"bit_{_name}"))
for _name, _special in {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv"}.items():
    add_operator(_special, operation(_name), has_mirror=True)
for _name, _special in {"floor_div": "floordiv", "mod": "mod", "lt": "lt", "le": "le", "gt": "gt", "ge": "ge"}.items():
    add_operator(_special, operation(_name), has_mirror=False)


def equality(name: str) -> Rule:
    """Paddle takes floats for equal within 1e-8 or less, by its release. So those that are so near are left to it."""

    def compute(b: Builder, x: Any, y: Any) -> Any:
        if FLOAT in (kind_of(x), kind_of(y)):
            difference = operation("sub")(b, x, y)
            dtype = difference.dtype
            is_near = b.map("lt", dtype, b.map("abs", dtype, difference), 2e-8)
            is_unsure = b.map("bit_and", "bool", is_near, b.map("ne", dtype, difference, 0))
            b.map("bounded", dtype, b.map("where", dtype, is_unsure, math.inf, 0))
        return operation(name)(b, x, y)

    return compute


for _name, _function in {"eq": "equal", "ne": "not_equal"}.items():
    add_operator(_name, equality(_name), has_mirror=False)
    op(_function, equality(_name))
methods.add("__pow__", power)
operators.add("pow ipow", power)
op("pow elementwise_pow", power)
op("maximum", extreme("max"))
op("minimum", extreme("min"))
op("scale", scale)
op("sqrt", sqrt)
op("where", where)
op("logical_not", logical("invert"))
op("bitwise_not", unary("invert"))
op("relu", unary("rectify"))
op("swish", unary("silu"))
op("square", lambda b, x: b.map("mul", x.dtype, x, x))
op("rsqrt", rsqrt)
op("reciprocal", lambda b, x: b.map("div", x.dtype, 1, x))
op("relu6", on_floats(lambda b, x: arithmetic.relu(b, x, 6)))
op("clip", on_floats(arithmetic.clamp))
op("elu", elu)
op("softplus", lambda b, x, beta=1, threshold=20, name=None: layers.softplus(b, x, beta, threshold))
op("mish", layers.mish)
op("prelu", on_floats(prelu))
op("masked_fill", masked_fill)
op("isnan", on_floats(arithmetic.is_nan))
op("isinf", arithmetic.is_infinite)
op("isfinite", arithmetic.is_finite)
op("hardtanh", lambda b, x, low, high: arithmetic.clamp(b, x, single(low), single(high), "last"))
op("leaky_relu", on_floats(leaky_relu))
op("hardsigmoid", hardsigmoid)
op("gelu", gelu)
op("selu", lambda b, x, factor, alpha: b.map("mul", x.dtype, elu(b, x, alpha), single(factor)))
op("swiglu", swiglu)
op("add_n", add_all)

for _name in LEGACY_ACTIVATIONS:
    legacy.add(_name, legacy_activation(rule.rules[getattr(paddle._C_ops, _name.replace("_", ""))]))
