"""Paddle's ops as native primitives."""

from __future__ import annotations

import functools
import operator
import os
import struct
import types
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base import core

from legato.backends.native import arithmetic, layers, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import BOOL, FLOAT, INTEGER, KINDS, kind_of
from legato.backends.native.table import ROW_MAJOR, Rule, Rules, Table, Test, require

CPU = core.CPUPlace()
DTYPE_NAMES = {getattr(paddle, name): name for name in KINDS if type(name) is str}
IN_PLACE = ("add", "subtract", "multiply", "divide", "scale", "clip", "relu", "tanh", "exp", "sqrt", "silu", "sigmoid")
ORDERINGS = {"lt": "less_than", "le": "less_equal", "gt": "greater_than", "ge": "greater_equal"}
SOFTMAX_FLOOR = -64.0  # Paddle's softmax lets no input fall further below the largest

rule, methods, operators = Rules(paddle._C_ops), Rules(core.eager.Tensor), Rules(operator)


def name_of(dtype: Any) -> str:
    require(type(dtype) is core.DataType, "there is no kernel for this type")
    return DTYPE_NAMES[dtype]


def single(setting: float) -> float:
    """Some settings reach their kernel as float32, whatever the tensor's type."""
    return float(struct.unpack("f", struct.pack("f", arithmetic.real(setting)))[0])


def op(names: str, compute: Rule) -> None:
    """Also with `out=None`, which Paddle's wrappers pass along, and in the in-place forms."""

    def plain(b: Builder, *arguments: Any, out: None = None, name: Any = None, **options: Any) -> Any:
        require(out is None, "it writes to `out`")
        return compute(b, *arguments, **options)

    def overwrite(b: Builder, x: Tensor, *arguments: Any) -> Tensor:
        require(x.is_row_major and not any(type(other) is Tensor and other.overlaps(x) for other in arguments))
        result: Tensor = compute(b, x, *arguments)
        require(result.dtype == x.dtype)
        return arithmetic.overwrite(b, x, result)

    rule.add(names, plain)
    rule.add(" ".join(f"{name}_" for name in names.split() if name in IN_PLACE), overwrite)


# ---- Elementwise ops.


def unary(name: str) -> Rule:
    def compute(b: Builder, x: Tensor, out: None = None) -> Tensor:
        require(out is None)
        return b.map(name, x.dtype, x)

    return compute


def binary(name: str) -> Rule:
    def compute(b: Builder, x: Tensor, y: Tensor) -> Tensor:
        require(x.dtype == y.dtype, "operands differ in type")
        return arithmetic.binary(b, name, x.dtype, x, y)

    return compute


def extreme(name: str) -> Rule:
    return lambda b, x, y: binary(name)(b, y, x)  # a tie goes to x


def scale(b: Builder, x: Tensor, factor: float, bias: float, bias_after_scale: bool) -> Tensor:
    require(kind_of(x) == FLOAT)
    factor, bias = arithmetic.real(factor), arithmetic.real(bias)
    if bias_after_scale:
        return b.map("add", x.dtype, b.map("mul", x.dtype, x, factor), bias)
    return b.map("mul", x.dtype, b.map("add", x.dtype, x, bias), factor)


def power(b: Builder, x: Tensor, y: Any) -> Tensor:
    if type(y) is Tensor:
        require(x.dtype == y.dtype, "operands differ in type")
        return b.map("pow", x.dtype, x, y)
    require(kind_of(x) == FLOAT)
    if arithmetic.real(y) not in (2, 3):
        require(x.dtype == "float32" or single(y) == y)
        return b.map("pow", x.dtype, x, y)
    squared = b.map("mul", x.dtype, x, x)
    return squared if y == 2 else b.map("mul", x.dtype, squared, x)


def operation(name: str) -> Rule:
    """An operator, either side of which may be a Python number."""

    def compute(b: Builder, x: Any, y: Any) -> Tensor:
        if type(x) is type(y):
            return binary(name)(b, x, y)  # type: ignore[no-any-return]
        tensor, number = (x, y) if type(x) is Tensor else (y, x)
        require(kind_of(tensor) != BOOL and kind_of(number) != BOOL and kind_of(number) <= kind_of(tensor))
        if kind_of(tensor) == INTEGER:
            require(abs(arithmetic.known(number)) < 2**24)  # on its way to the kernel it may be a float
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
    require(condition.dtype == "bool" and x.dtype == y.dtype and condition.shape == x.shape == y.shape)
    return b.map("where", x.dtype, condition, x, y)


def logical(name: str) -> Rule:
    def compute(b: Builder, *operands: Tensor) -> Tensor:
        require(all(operand.dtype == "bool" for operand in operands))
        return b.map(name, "bool", *operands)

    return compute


def sqrt(b: Builder, x: Tensor) -> Tensor:
    """In float32, the root of an infinity is NaN or not depending on its place in the tensor."""
    return b.map("sqrt", x.dtype, b.map("bounded", x.dtype, x) if x.dtype == "float32" else x)


def hardsigmoid(b: Builder, x: Tensor, slope: float, offset: float) -> Tensor:
    return arithmetic.clamp(b, scale(b, x, single(slope), single(offset), True), 0, 1)


for _name in ("abs", "floor", "ceil", "exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "atan"):
    op(_name, unary(_name))
for _name in ("tanh", "erf", "sigmoid", "silu", "hardswish"):
    op(_name, unary(_name))
for _name, _function in {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", **ORDERINGS}.items():
    op(_function, binary(_name))
op("floor_divide", binary("floor_div"))
op("remainder", binary("mod"))
for _name in ("and", "or", "xor"):
    op(f"bitwise_{_name}", binary(f"bit_{_name}"))
    op(f"logical_{_name}", logical(f"bit_{_name}"))
for _name, _special in {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv"}.items():
    add_operator(_special, operation(_name), has_mirror=True)
for _name, _special in {"floor_div": "floordiv", "mod": "mod", "lt": "lt", "le": "le", "gt": "gt", "ge": "ge"}.items():
    add_operator(_special, operation(_name), has_mirror=False)


def exact_equality(name: str) -> Rule:
    def compute(b: Builder, x: Any, y: Any) -> Any:
        require(FLOAT not in (kind_of(x), kind_of(y)), "Paddle compares floats with a tolerance")
        return operation(name)(b, x, y)

    return compute


for _name, _function in {"eq": "equal", "ne": "not_equal"}.items():
    add_operator(_name, exact_equality(_name), has_mirror=False)
    op(_function, exact_equality(_name))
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
op("rsqrt", lambda b, x: layers.rsqrt(b, x, x.dtype))
op("reciprocal", lambda b, x: b.map("div", x.dtype, 1, x))
op("relu6", lambda b, x: arithmetic.clamp(b, x, 0, 6))
op("clip", arithmetic.clamp)
op("hardtanh", lambda b, x, low, high: arithmetic.clamp(b, x, single(low), single(high)))
op("leaky_relu", layers.leaky_relu)
op("hardsigmoid", hardsigmoid)
op(
    "gelu",
    lambda b, x, approximate=False: layers.gelu(
        b, x, {False: False, True: True, "none": False, "tanh": True}[approximate]
    ),
)


# ---- Reductions and products.


def reduction(name: str) -> Rule:
    def compute(b: Builder, x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
        require(x.dtype == "bool" if name in ("any", "all") else name == "sum" or x.dtype != "bool")
        return arithmetic.reduce(b, name, x, None if axis in ((), []) else axis, keepdim)

    return compute


def total(b: Builder, x: Tensor, axis: Any = None, dtype: None = None, keepdim: bool = False) -> Any:
    require(dtype is None and x.dtype in ("bool", "int32", "int64", "float32", "float64"))
    return reduction("sum")(b, x, axis, keepdim)


def arg_reduction(name: str) -> Rule:
    def compute(b: Builder, x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
        require(x.dtype != "bool")
        return arithmetic.arg_reduce(b, name, x, axis, keepdim)

    return compute


def matmul(b: Builder, x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    return arithmetic.matmul(
        b, shapes.swap_axes(b, x) if transpose_x else x, shapes.swap_axes(b, y) if transpose_y else y
    )


def bmm(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    require(x.ndim == y.ndim == 3 and x.shape[0] == y.shape[0])
    return b.matmul(x, y, None)


def linear(b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool = False) -> Tensor:
    require(weight.ndim == 2)
    return arithmetic.matmul(b, x, shapes.swap_axes(b, weight) if transposed else weight, bias)


for _name in ("mean", "any", "all"):
    op(_name, reduction(_name))
for _name in ("max", "min"):
    op(f"{_name} a{_name}", reduction(_name))
    op(f"arg{_name}", arg_reduction(_name))
op("sum", total)
op("matmul", matmul)
op("bmm", bmm)
op("linear linear_v2", linear)
methods.add("__matmul__", matmul)
operators.add("matmul imatmul", matmul)


# ---- Layers.


@rule("layer_norm")
def layer_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float, axis: int) -> Tensor:
    require(all(part is None or part.ndim == 1 for part in (weight, bias)))
    return layers.layer_norm(b, x, axis, weight, bias, single(epsilon))


@rule("batch_norm batch_norm_")
def batch_norm(b: Builder, x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    is_test, _momentum, epsilon, data_format, _use_global_stats, trainable_statistics = settings
    require(is_test and not trainable_statistics and data_format == "NCHW", "batch statistics have no kernel")
    # The other results are for training, and `...` stands for a result that must not be used.
    return layers.batch_norm(b, x, mean, variance, weight, bias, single(epsilon)), ..., ..., ..., ..., ...


@rule("dropout")
def dropout(b: Builder, x: Tensor, seed: Any, p: float, is_test: bool, mode: str, *seeding: Any) -> Tensor:
    require(is_test is True and mode == "upscale_in_train" and kind_of(x) == FLOAT, "it draws random numbers")
    return b.copy(x, x.dtype, True)


@rule("embedding")
def embedding(b: Builder, indices: Tensor, weight: Tensor, padding_index: int, sparse: bool) -> Tensor:
    require(weight.ndim == 2)
    rows = b.gather(weight, indices, False)
    if padding_index == -1:
        return rows
    is_padding = b.map("eq", indices.dtype, shapes.unsqueeze(b, indices, -1), padding_index)
    return b.map("where", rows.dtype, is_padding, 0, rows)


@rule("conv2d")
def conv2d(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, algorithm: str, *settings: Any) -> Tensor:
    dilation, groups, data_format = settings
    require(algorithm == "EXPLICIT" and data_format == "NCHW" and x.shape[1] == groups * weight.shape[1])
    before, after = (padding[::2], padding[1::2]) if len(padding) == 4 else (padding, padding)
    return b.convolution(x, weight, None, stride, dilation, before, after)


@rule("depthwise_conv2d")
def depthwise_conv2d(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, *settings: Any) -> Tensor:
    algorithm, groups, dilation, data_format = settings
    return conv2d(b, x, weight, stride, padding, algorithm, dilation, groups, data_format)


@rule("pool2d")
def pool2d(b: Builder, x: Tensor, size: Any, stride: Any, padding: Any, *settings: Any) -> Tensor:
    ceil_mode, exclusive, data_format, kind, is_global, adaptive, algorithm = settings
    require(data_format == "NCHW" and algorithm == "EXPLICIT" and not ceil_mode and not is_global)
    if adaptive:
        require(kind == "avg")
        return layers.adaptive_mean(b, x, layers.pair(size))
    require(kind == "max" or not exclusive or not any(padding))
    return layers.pool(b, {"max": "max", "avg": "add"}[kind], x, size, stride, padding)


op("softmax", lambda b, x, axis: layers.softmax(b, x, axis, False, SOFTMAX_FLOOR))
op("log_softmax", lambda b, x, axis: layers.softmax(b, x, axis, True, SOFTMAX_FLOOR))


# ---- Views, copies and new tensors.


@rule("reshape")
def reshape(b: Builder, x: Tensor, shape: Any) -> Tensor:
    return shapes.reshape(b, x, [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)])


@rule("flatten")
def flatten(b: Builder, x: Tensor, first: int, last: int) -> Tensor:
    require(x.is_row_major)
    return shapes.flatten(b, x, first, last)


@rule("unsqueeze")
def unsqueeze(b: Builder, x: Tensor, axes: Any) -> Tensor:
    (axis,) = shapes.spread((axes,))
    return shapes.unsqueeze(b, x, axis)


@rule("split")
def split(b: Builder, x: Tensor, lengths: Any, axis: int) -> list[Tensor]:
    parts = shapes.split(b, x, shapes.axis_of(axis, x.ndim), lengths)
    return [b.copy(part, x.dtype, True) for part in parts]


@rule("full")
def full(b: Builder, shape: Any, value: float, dtype: Any, place: Any, out: None = None) -> Tensor:
    require(
        out is None and (type(place) is core.CPUPlace or place.is_cpu_place()), "it makes a tensor on another device"
    )
    whole = KINDS[name_of(dtype)] != FLOAT and abs(value) < 2**24 and value == int(value)
    return shapes.full(b, shape, int(value) if whole else value, name_of(dtype))


@methods("_getitem_dygraph")
def getitem(b: Builder, x: Tensor, key: Any) -> Tensor:
    return shapes.index(b, x, key, backwards=False)


@methods("_setitem_dygraph")
def setitem(b: Builder, x: Tensor, key: Any, value: Any) -> None:
    place = getitem(b, x, key)
    require(value.dtype == x.dtype and not value.overlaps(place) if type(value) is Tensor else kind_of(x) == FLOAT)
    b.assign(place, value)


def set_attribute(b: Builder, descriptor: Any, x: Tensor, value: Any) -> None:
    """Paddle's factories end with this, which changes nothing."""
    require(descriptor is core.eager.Tensor.stop_gradient and value is True and b.is_new(x), "it sets an attribute")


rule.rules[types.GetSetDescriptorType.__set__] = set_attribute
op("concat", shapes.concatenate)
op("stack", shapes.stack)
rule.add("split_with_num", lambda b, x, count, axis: split(b, x, [x.shape[axis] // count] * count, axis))
rule.add("transpose", shapes.permute)
rule.add("squeeze", lambda b, x, axes: shapes.squeeze(b, x, axes if axes != [] else None))
rule.add("expand", lambda b, x, shape: b.copy(shapes.expand(x, shape), x.dtype, True))
rule.add("cast", lambda b, x, dtype: b.copy(x, name_of(dtype), True))
rule.add("assign", lambda b, x: b.copy(x, x.dtype, True))
methods.add("_tensor_use_gpudnn", lambda b, x, use: shapes.index(b, x, ...))
methods.add("clone", rule.rules[paddle._C_ops.assign])


def allocator(shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> Callable[[], Any]:
    return functools.partial(paddle._C_ops.empty, list(shape), getattr(paddle, dtype), CPU)


def threads() -> Callable[[], int]:
    """Paddle has no way to ask. Its kernels go by this variable, which importing it sets to 1."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return functools.partial(int, setting if setting.isdecimal() and len(setting) < 5 else 1)


TABLE = Table(
    tensor_types=(core.eager.Tensor, paddle.base.framework.EagerParamBase),
    order=ROW_MAJOR,
    # Without strided kernels, what these rules take for views are copies.
    rules=rule.rules | methods.rules | operators.rules
    if all(paddle.get_flags("FLAGS_use_stride_kernel").values())
    else {},
    arithmetic=(*methods.arithmetic, *operators.arithmetic),
    layout_reads=methods.named("shape dtype place type is_dist is_dense is_sparse _is_initialized _numel element_size"),
    new_tensor_reads=methods.named("stop_gradient"),
    readable=(Test(core.eager.Tensor.is_dist, False),),
    grad_enabled=core._has_grad,
    needs_no_gradient=Test(operator.attrgetter("stop_gradient"), True),
    allocator=allocator,
    note_write=core.eager.Tensor._bump_inplace_version,
    threads=threads(),
)
