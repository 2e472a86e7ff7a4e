"""NumPy's ufuncs, operators and products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from legato.backends.native import arithmetic, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, INTEGER, KINDS, kind_of
from legato.backends.native.numpy.common import (
    array,
    functions,
    is_array,
    methods,
    operators,
    result_type,
    stored_as,
    unwrapped,
)
from legato.backends.native.table import Rule, require

COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
MOST_MULTIPLICATIONS = 1 << 24  # beyond this, a product is as well off with NumPy's BLAS
FEWEST_REUSED = 256 * 1024 // 8  # elements of a temporary
# What `as_ufunc` and `add_binary` take gives a result with no axes as an array.


def unary(op: str, *, on_floats: bool) -> Rule:
    def compute(b: Builder, x: Tensor) -> Tensor:
        require(
            not shapes.tensor(x).is_scalar or kind_of(x) != INTEGER or on_floats,
            "an integer scalar may warn of overflow",
        )
        return b.map(op, "float64" if on_floats and x.dtype in ("int32", "int64") else x.dtype, x)

    return compute


def binary(op: str) -> Rule:
    def compute(b: Builder, x: Any, y: Any) -> Tensor:
        dtype = result_type(x, y)
        require(KINDS[dtype] != FLOAT or FLOAT in (kind_of(x), kind_of(y)), "mixed signs have kernels of their own")
        if dtype == "float16":
            x, y = stored_as(x, dtype), stored_as(y, dtype)
        if KINDS[dtype] != FLOAT:
            may_overflow = op in ("add", "sub", "mul") and not is_array(x) and not is_array(y)
            require(not may_overflow, "an integer scalar may warn of overflow")
            dtype = "float64" if op == "div" else dtype
        return arithmetic.binary(b, op, dtype, x, y)

    return compute


def logical(op: str) -> Rule:
    return lambda b, *operands: b.map(op, "bool", *[array(operand) for operand in operands])


def square(b: Builder, x: Tensor) -> Tensor:
    return b.map("mul", x.dtype, x, x)


def power(b: Builder, x: Any, y: Any) -> Tensor:
    y = arithmetic.known(y)
    dtype = result_type(x, y)
    if type(x) is Tensor and x.dtype == dtype and type(y) in (int, float):
        if y == 2 and (is_array(x) or kind_of(x) == FLOAT):
            return square(b, x)
        if y == 0.5 and is_array(x):
            return b.map("sqrt", dtype, x)
    require(dtype != "float16", "there is no kernel for this type")
    result = b.map("pow", dtype, x, y)
    if KINDS[dtype] == FLOAT and (type(y) is Tensor or math.isinf(y)):
        b.map("bounded", dtype, y)  # whether an infinite exponent is an error depends on the processor
    if type(y) is Tensor and KINDS[dtype] == FLOAT and (y.size < max(result.size, 2) or shapes.is_broadcast(y)):
        arithmetic.give_up_on_overflow(b, "mul", dtype, x, 1)  # where 0.5 is repeated, NumPy takes the square root
    return result


def sign(b: Builder, x: Tensor) -> Tensor:
    return b.map("where", x.dtype, arithmetic.is_nan(b, x), x, arithmetic.sign(b, x))


def of_floats(compute: Rule) -> Rule:
    def checked(b: Builder, x: Tensor) -> Any:
        require(x.dtype in ("float32", "float64"), "there is no kernel for this type")
        return compute(b, x)

    return checked


def matmul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    require(all(part.ndim <= 3 or shapes.is_ordered(part) for part in (x, y)), "the axes of a batch are out of order")
    require(
        math.prod(x.shape[-2:]) * (y.shape[-1] if y.ndim > 1 else 1) <= MOST_MULTIPLICATIONS,
        "NumPy's own kernel is as fast at this size",
    )
    is_square = x.shares_memory(y) and x.ndim == 2 and x.strides == y.strides[::-1]
    require(not is_square or x.size * y.shape[-1] <= MOST_MULTIPLICATIONS >> 8, "NumPy computes only half of it")
    dtype = result_type(x, y)
    return arithmetic.matmul(b, arithmetic.converted(b, x, dtype), arithmetic.converted(b, y, dtype))


def overwrite(b: Builder, x: Tensor, result: Tensor) -> Tensor:
    require(
        result.dtype == x.dtype or np.can_cast(result.dtype, x.dtype, "same_kind"), "the result does not fit its place"
    )
    return arithmetic.overwrite(b, x, stored_as(result, x.dtype))


def as_ufunc(compute: Rule, arity: int, *, out_by_position: bool = True) -> Rule:
    def rule(b: Builder, *operands: Any, out: Any = None) -> Tensor:
        if len(operands) == arity + 1 and out is None and out_by_position:
            *inputs, out = operands
            return rule(b, *inputs, out=out)
        require(len(operands) == arity, "it is given another number of operands")
        result: Tensor = compute(b, *(operands if arity > 1 else map(shapes.tensor, operands)))
        if out is None:
            return unwrapped(result)
        (target,) = out if type(out) is tuple else (out,)
        return overwrite(b, array(target), result)

    return rule


def add_binary(compute: Rule, ufunc: str, name: str = "") -> None:
    """Also as the operator of that name, and as its in-place form."""

    def in_place(b: Builder, x: Any, y: Any) -> Tensor:
        result: Tensor = compute(b, x, y)
        return overwrite(b, x, result) if is_array(x) else unwrapped(result)

    def operate(b: Builder, x: Any, y: Any) -> Tensor:
        result: Tensor = compute(b, x, y)
        for operand in (x, y) if takes_numbers and result.size >= FEWEST_REUSED else ():
            if is_array(operand) and b.is_new(operand) and operand.is_dense and operand.shape == result.shape:
                require(
                    shapes.have_one_layout(operand, result), "NumPy may compute into the temporary, and keep its layout"
                )
        return unwrapped(result)

    takes_numbers = compute is not matmul
    functions.add(ufunc, as_ufunc(compute, 2), arithmetic=takes_numbers)
    if name:
        operators.add(f"__{name}__", operate, arithmetic=takes_numbers)
    if name and takes_numbers:
        operators.add(f"__i{name}__", in_place, arithmetic=True)


for _name in ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh", "rint"):
    functions.add(_name, as_ufunc(unary(_name, on_floats=True), 1))
for _name in ("floor", "ceil", "trunc"):
    functions.add(_name, as_ufunc(unary(_name, on_floats=False), 1))
for _op, _ufunc in {"neg": "negative", "abs": "absolute", "invert": "invert"}.items():
    functions.add(_ufunc, as_ufunc(unary(_op, on_floats=False), 1))
    operators.add(_op, functions.rules[getattr(np, _ufunc)])
    methods.add(f"__{_op}__", functions.rules[getattr(np, _ufunc)])
functions.rules[abs] = functions.rules[np.absolute]
for _name in ("sin", "cos", "tan"):
    functions.add(f"arc{_name}", as_ufunc(unary(f"a{_name}", on_floats=True), 1))
functions.add("fabs", as_ufunc(of_floats(lambda b, x: b.map("abs", x.dtype, x)), 1))
functions.add("reciprocal", as_ufunc(of_floats(lambda b, x: b.map("div", x.dtype, 1, x)), 1))
functions.add("sign", as_ufunc(sign, 1))
functions.add("isnan", as_ufunc(arithmetic.is_nan, 1))
functions.add("isinf", as_ufunc(arithmetic.is_infinite, 1))
functions.add("isfinite", as_ufunc(arithmetic.is_finite, 1))
functions.add("square", as_ufunc(square, 1))
functions.add("logical_not", as_ufunc(logical("invert"), 1))
for _name in ("and", "or", "xor"):
    functions.add(f"logical_{_name}", as_ufunc(logical(f"bit_{_name}"), 2))
for _op, _ufunc in {"add": "add", "sub": "subtract", "mul": "multiply", "mod": "remainder", **COMPARISONS}.items():
    add_binary(binary(_op), _ufunc, _op)
for _name in ("and", "or", "xor"):
    add_binary(binary(f"bit_{_name}"), f"bitwise_{_name}", _name)
add_binary(binary("div"), "divide", "truediv")
add_binary(binary("floor_div"), "floor_divide", "floordiv")
add_binary(binary("lshift"), "left_shift", "lshift")
add_binary(binary("rshift"), "right_shift", "rshift")
for _op in ("max", "min"):  # a third operand is deprecated, and warns
    functions.add(f"{_op}imum", as_ufunc(binary(_op), 2, out_by_position=False), arithmetic=True)
add_binary(power, "power", "pow")
add_binary(matmul, "matmul", "matmul")


@functions("where")
def where(b: Builder, condition: Tensor, x: Any, y: Any, /) -> Tensor:
    require(type(condition) is Tensor, "the condition is not an array")
    dtype = result_type(x, y)
    return b.map("where", dtype, condition, stored_as(x, dtype), stored_as(y, dtype))


@functions("clip")
@methods("clip")
def clip(b: Builder, x: Tensor, low: Any, high: Any, /) -> Tensor:
    require(low is not None and high is not None and x.dtype != "float16", "a bound is missing, or the type is float16")
    return unwrapped(arithmetic.clamp(b, x, low, high))


@functions("dot")
@methods("dot")
def dot(b: Builder, x: Tensor, y: Tensor, /) -> Tensor:
    require(shapes.tensor(x).ndim <= 2 and shapes.tensor(y).ndim <= 2, "an operand has more than two axes")
    return unwrapped(matmul(b, x, y))


@functions("einsum")
def einsum(b: Builder, equation: str, x: Tensor, y: Tensor, /) -> Tensor:
    require(not any(map(shapes.is_broadcast, (x, y))), "NumPy takes a broadcast factor out of the sum")
    result = arithmetic.contract(b, equation, array(x), array(y))
    require(result.ndim <= 1, "NumPy lays a larger result out by its operands")
    return unwrapped(result)


@functions("outer")
def outer(b: Builder, x: Tensor, y: Tensor, /) -> Any:
    return binary("mul")(b, shapes.reshape(b, x, (-1, 1)), shapes.reshape(b, y, (1, -1)))


def outer_ufunc(b: Builder, ufunc: Any, x: Tensor, y: Tensor, /) -> Any:
    require(
        ufunc.nin == 2 and ufunc.signature is None and x.ndim == y.ndim == 1,
        "it is not the outer form of a binary ufunc on vectors",
    )
    return functions.rules[ufunc](b, shapes.unsqueeze(b, x, 1), y)


functions.rules[np.ufunc.outer] = outer_ufunc
