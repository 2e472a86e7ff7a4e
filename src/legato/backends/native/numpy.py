"""NumPy's ops as native primitives."""

from __future__ import annotations

import functools
import math
import operator
import struct
from typing import Any

import numpy as np

from legato.backends.native import arithmetic, indexing, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import BOOL, FLOAT, INTEGER, KINDS, kind_of
from legato.backends.native.table import UNANIMOUS, Rule, Rules, Table, require

DEFAULT_DTYPES = {BOOL: "bool", INTEGER: "int64", FLOAT: "float64"}
DTYPE_NAMES = {np.dtype(name).num: name for name in KINDS if type(name) is str and name != "bfloat16"}
COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
MOST_MULTIPLICATIONS = 1 << 24  # beyond this, a product is as well off with NumPy's BLAS

functions, methods, operators = Rules(np, np._core.umath), Rules(np.ndarray), Rules(operator)


def name_of(dtype: Any) -> str:
    descriptor = np.dtype(dtype)
    name = DTYPE_NAMES.get(descriptor.num, "")
    require(name and descriptor is np.dtype(name), "there is no kernel for this type")
    return name


@functools.cache
def promote_types(first: str, second: str) -> str:
    return name_of(np.promote_types(first, second))


def result_type(x: Any, y: Any) -> str:
    """A Python number is weak: it counts only where it is of a higher kind than the array."""
    if type(x) is not Tensor:
        x, y = y, x
    if type(x) is not Tensor:
        return DEFAULT_DTYPES[max(kind_of(x), kind_of(y))]
    if type(y) is Tensor:
        return promote_types(x.dtype, y.dtype)
    return x.dtype if kind_of(y) <= KINDS[x.dtype] else DEFAULT_DTYPES[kind_of(y)]


def stored_as(value: Any, dtype: str) -> Any:
    """NumPy rounds to float16 at once, where a kernel would go through float32."""
    if dtype != "float16":
        return value
    if type(value) is Tensor:
        require(value.dtype != "float64", "there is no such conversion")
        return value
    return struct.unpack("e", struct.pack("e", arithmetic.known(value)))[0]


def overwrite(b: Builder, x: Tensor, result: Tensor) -> Tensor:
    require(
        result.dtype == x.dtype or np.can_cast(result.dtype, x.dtype, "same_kind"), "the result does not fit its place"
    )
    return arithmetic.overwrite(b, x, stored_as(result, x.dtype))


def unwrapped(result: Tensor) -> Tensor:
    """Ufuncs and reductions give a scalar in place of an array with no axes."""
    result.is_scalar = result.ndim == 0
    return result


def is_array(value: Any) -> bool:
    return type(value) is Tensor and not value.is_scalar


def array(value: Tensor) -> Tensor:
    require(is_array(value), "a scalar is used as an array")
    return value


def in_order(value: Tensor) -> Tensor:
    """For a function whose result would have another layout otherwise."""
    require(array(value).is_row_major)
    return value


# ---- Ufuncs and operators. Each function here gives a result with no axes as an array.


def unary(op: str, *, on_floats: bool) -> Rule:
    def compute(b: Builder, x: Tensor) -> Tensor:
        require(not x.is_scalar or kind_of(x) != INTEGER or on_floats, "an integer scalar may warn of overflow")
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
    return b.map("pow", dtype, x, y)


def sign(b: Builder, x: Tensor) -> Tensor:
    return b.map("where", x.dtype, arithmetic.is_nan(b, x), x, arithmetic.sign(b, x))


def matmul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    require(all(part.ndim <= 3 or shapes.is_ordered(part) for part in (x, y)))
    require(
        math.prod(x.shape[-2:]) * (y.shape[-1] if y.ndim > 1 else 1) <= MOST_MULTIPLICATIONS,
        "NumPy's own kernel is as fast at this size",
    )
    is_square = x.shares_memory(y) and x.ndim == 2 and x.strides == y.strides[::-1]
    require(not is_square or x.size * y.shape[-1] <= MOST_MULTIPLICATIONS >> 8, "NumPy computes only half of it")
    dtype = result_type(x, y)
    return arithmetic.matmul(b, arithmetic.converted(b, x, dtype), arithmetic.converted(b, y, dtype))


def as_ufunc(compute: Rule, arity: int) -> Rule:
    def rule(b: Builder, *operands: Any, out: Any = None) -> Tensor:
        if len(operands) == arity + 1 and out is None:
            *inputs, out = operands
            return rule(b, *inputs, out=out)
        require(len(operands) == arity)
        result: Tensor = compute(b, *operands)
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

    takes_numbers = compute is not matmul
    functions.add(ufunc, as_ufunc(compute, 2), arithmetic=takes_numbers)
    if name:
        operators.add(f"__{name}__", lambda b, x, y: unwrapped(compute(b, x, y)), arithmetic=takes_numbers)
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
add_binary(binary("max"), "maximum")
add_binary(binary("min"), "minimum")
add_binary(power, "power", "pow")
add_binary(matmul, "matmul", "matmul")


@functions("where")
def where(b: Builder, condition: Tensor, x: Any, y: Any, /) -> Tensor:
    require(type(condition) is Tensor)
    dtype = result_type(x, y)
    return b.map("where", dtype, condition, stored_as(x, dtype), stored_as(y, dtype))


@functions("clip")
@methods("clip")
def clip(b: Builder, x: Tensor, low: Any, high: Any, /) -> Tensor:
    require(low is not None and high is not None and x.dtype != "float16")
    return unwrapped(arithmetic.clamp(b, x, low, high))


@functions("dot")
@methods("dot")
def dot(b: Builder, x: Tensor, y: Tensor, /) -> Tensor:
    require(x.ndim <= 2 and y.ndim <= 2)
    return unwrapped(matmul(b, x, y))


@functions("outer")
def outer(b: Builder, x: Tensor, y: Tensor, /) -> Any:
    return binary("mul")(b, shapes.reshape(b, x, (-1, 1)), shapes.reshape(b, y, (1, -1)))


def outer_ufunc(b: Builder, ufunc: Any, x: Tensor, y: Tensor, /) -> Any:
    require(ufunc.nin == 2 and ufunc.signature is None and x.ndim == y.ndim == 1)
    return functions.rules[ufunc](b, shapes.unsqueeze(b, x, 1), y)


functions.rules[np.ufunc.outer] = outer_ufunc


# ---- Reductions and scans.


def reduced(b: Builder, op: str, x: Tensor, axis: Any, dtype: Any, out: Any, keepdims: Any) -> Tensor:
    require(dtype is None and out is None and type(axis) is not list)
    if op == "mean" and kind_of(x) != FLOAT:
        x = b.copy(x, "float64", False)
    result = arithmetic.reduce(b, op, x, axis, keepdims, row_major=False)
    return unwrapped(arithmetic.converted(b, result, total_type(x)) if op == "sum" else result)


def total_type(x: Tensor) -> str:
    return x.dtype if kind_of(x) == FLOAT else "uint64" if x.dtype.startswith("u") else "int64"


def scan(op: str) -> Rule:
    def rule(b: Builder, x: Tensor, axis: Any = None) -> Tensor:
        require(axis is None or shapes.is_ordered(x))
        x, axis = (shapes.reshape(b, x, [-1]), 0) if axis is None else (x, axis)
        return arithmetic.scan(b, op, x, axis, total_type(x))

    return rule


def norm(b: Builder, x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    require(type(axis) is int or (axis is None and (ord is None or x.ndim == 1)))
    return unwrapped(arithmetic.norm(b, x, 2 if ord is None else ord, axis, keepdims, row_major=False))


def reduction(op: str) -> Rule:
    if op in ("sum", "mean"):
        return lambda b, x, axis=None, dtype=None, out=None, keepdims=False: reduced(
            b, op, x, axis, dtype, out, keepdims
        )
    return lambda b, x, axis=None, out=None, *, keepdims=False: reduced(b, op, x, axis, None, out, keepdims)


def arg_reduction(op: str) -> Rule:
    return lambda b, x, axis=None, *, keepdims=False: unwrapped(arithmetic.arg_reduce(b, op, x, axis, keepdims))


def variance(b: Builder, x: Tensor, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    require(type(axis) is not list)
    return unwrapped(arithmetic.variance(b, x, axis, keepdims, ddof, row_major=False))


def deviation(b: Builder, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return unwrapped(b.map("sqrt", x.dtype, variance(b, x, *arguments, **options)))


REDUCING_UFUNCS = {np.add: "sum", np.maximum: "max", np.minimum: "min", np.logical_or: "any", np.logical_and: "all"}


def reduce_ufunc(
    b: Builder, ufunc: Any, x: Tensor, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Tensor:
    return reduced(b, REDUCING_UFUNCS[ufunc], x, axis, dtype, out, keepdims)


functions.rules[np.ufunc.reduce] = reduce_ufunc
for _rules in (functions, methods):
    for _name in ("sum", "mean", "any", "all"):
        _rules.add(_name, reduction(_name))
    for _name in ("max", "min"):
        _rules.add(f"{_name} a{_name}", reduction(_name))
        _rules.add(f"arg{_name}", arg_reduction(_name))
    _rules.add("var", variance)
    _rules.add("std", deviation)
    _rules.add("cumsum", scan("add"))
    _rules.add("cumprod", scan("mul"))
functions.rules[np.linalg.norm] = norm
functions.add("diff", lambda b, x, *, axis=-1: arithmetic.difference(b, x, axis))


# ---- Views, copies and new arrays.


@operators("getitem")
@methods("__getitem__")
def getitem(b: Builder, x: Tensor, key: Any) -> Tensor:
    if indexing.has_tensors(key):
        return indexing.by_tensors(b, array(x), key, indices_lead=True)
    view = shapes.index(b, array(x), key)
    if view.ndim > 0 or key is ... or (type(key) is tuple and ... in key):
        return view
    return unwrapped(b.copy(view, x.dtype, True))


@operators("setitem")
@methods("__setitem__")
def setitem(b: Builder, x: Tensor, key: Any, value: Any) -> None:
    # A scalar that does not fit an integer array raises, where an array would wrap around.
    require(
        kind_of(x) == FLOAT or ((type(value) is not Tensor or value.dtype == x.dtype) and kind_of(value) <= kind_of(x))
    )
    if type(key) is Tensor:
        indexing.fill_masked(b, array(x), key, stored_as(value, x.dtype))
    else:
        b.assign(shapes.index(b, array(x), key), stored_as(value, x.dtype))


@functions("take")
@methods("take")
def take(b: Builder, x: Tensor, indices: Tensor, axis: Any = None) -> Tensor:
    x, axis = (shapes.reshape(b, x, [-1]), 0) if axis is None else (x, axis)
    return unwrapped(indexing.take(b, x, indices, axis, from_end=True))


@functions("roll")
def roll(b: Builder, x: Tensor, shift: Any, axis: Any = None) -> Tensor:
    return shapes.roll(b, in_order(x), shift, axis)


@functions("pad")
def pad(b: Builder, x: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    require(in_order(x).ndim > 0 and (constant_values == 0 or x.dtype in ("float32", "float64")))
    widths = [pad_width] * 2 if type(pad_width) is int else pad_width
    before, after = zip(*([widths] * x.ndim if type(widths[0]) is int else widths), strict=True)
    if mode == "constant":
        return b.pad(x, before, after, arithmetic.real(constant_values))
    return shapes.pad_with_edges(
        b, x, before, after, {"edge": "replicate", "wrap": "circular", "reflect": "reflect"}[mode]
    )


@functions("arange")
def arange(b: Builder, first: int, stop: int | None = None, step: int = 1, /) -> Tensor:
    return shapes.arange(b, 0 if stop is None else first, first if stop is None else stop, step, "int64")


@methods("astype")
def astype(b: Builder, x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    require(type(copy) is bool)
    stored_as(x, name_of(dtype))
    return b.copy(x, name_of(dtype), False) if copy else arithmetic.converted(b, x, name_of(dtype))


@functions("asarray asanyarray")
def asarray(b: Builder, x: Tensor, dtype: Any = None) -> Tensor:
    name = x.dtype if dtype is None else name_of(dtype)
    return arithmetic.converted(b, stored_as(array(x), name), name)


@methods("transpose")
def transpose(b: Builder, x: Tensor, *axes: Any) -> Tensor:
    return shapes.reverse_axes(b, x) if axes in ((), (None,)) else shapes.permute(b, x, shapes.spread(axes))


@functions("squeeze")
@methods("squeeze")
def squeeze(b: Builder, x: Tensor, axis: Any = None) -> Tensor:
    require(axis is None or (type(axis) is int and x.shape[axis] == 1))
    require(1 in x.shape)
    return shapes.squeeze(b, x, axis)


@functions("ravel")
@methods("ravel")
def ravel(b: Builder, x: Tensor) -> Tensor:
    return shapes.reshape(b, x if array(x).is_row_major else b.copy(x, x.dtype, True), [-1])


@methods("reshape")
def reshape(b: Builder, x: Tensor, first: Any, *others: Any) -> Tensor:
    return shapes.reshape(b, array(x), shapes.spread((first, *others)))


def joining(join: Rule) -> Rule:
    def rule(b: Builder, arrays: Any, axis: int = 0) -> Any:
        require(all(is_array(part) and shapes.is_ordered(part) and 0 not in part.strides for part in arrays))
        return join(b, arrays, axis)

    return rule


def filled(value: float | None) -> tuple[Rule, Rule]:
    """The rules for a new array of some shape, and for one like another."""

    def new(b: Builder, shape: Any, dtype: Any = None) -> Tensor:
        sizes = shapes.spread((shape,))
        return b.empty(name_of(dtype), sizes) if value is None else shapes.full(b, sizes, value, name_of(dtype))

    def like(b: Builder, x: Tensor, dtype: Any = None) -> Tensor:
        require(x.is_row_major)
        return new(b, x.shape, x.dtype if dtype is None else dtype)

    return new, like


def scalar(dtype: str) -> Rule:
    def rule(b: Builder, value: Any, /) -> Tensor:
        result = b.empty(dtype, ())
        b.assign(result, value)
        return unwrapped(result)

    return rule


for _name in ("float32", "float64"):
    functions.add(_name, scalar(_name), arithmetic=True)
for _name, _value in {"empty": None, "zeros": 0, "ones": 1}.items():
    functions.add(_name, filled(_value)[0])
    functions.add(f"{_name}_like", filled(_value)[1])
functions.add("concatenate", joining(shapes.concatenate))
functions.add("stack", joining(shapes.stack))
functions.add("tile", lambda b, x, reps: shapes.tile(b, in_order(x), shapes.spread((reps,))))
functions.add("repeat", lambda b, x, repeats, axis=None: shapes.repeat_entries(b, array(x), repeats, axis))
functions.add("flip", lambda b, x, axis: shapes.flip(b, array(x), axis))
functions.add("moveaxis", lambda b, x, source, destination: shapes.move_axis(b, array(x), source, destination))
methods.add("repeat", functions.rules[np.repeat])
functions.add("copy", lambda b, x: b.copy(x, x.dtype, False))
functions.add("reshape", lambda b, x, shape: reshape(b, x, shape))
functions.add("transpose", lambda b, x, axes=None: transpose(b, array(x), axes))
functions.add("expand_dims", lambda b, x, axis: shapes.unsqueeze(b, array(x), axis))
functions.add("swapaxes", lambda b, x, first, second, /: shapes.swap_axes(b, x, first, second))
methods.add("swapaxes", functions.rules[np.swapaxes])
methods.add("copy", lambda b, x: b.copy(x, x.dtype, True))
methods.add("flatten", lambda b, x: shapes.reshape(b, b.copy(x, x.dtype, True), [-1]))
methods.add("T", shapes.reverse_axes)
methods.add("mT", shapes.swap_axes)

TABLE = Table(
    tensor_types=(np.ndarray, *(np.dtype(name).type for name in DTYPE_NAMES.values())),
    order=UNANIMOUS,
    rules=functions.rules | methods.rules | operators.rules,
    arithmetic=(*functions.arithmetic, *operators.arithmetic),
    layout_reads=(len, *Rules(np.ndarray, np.generic).named("shape ndim size dtype itemsize nbytes __len__")),
    error_state=np._core.umath._extobj_contextvar,
    error_modes=np.geterr,
)
