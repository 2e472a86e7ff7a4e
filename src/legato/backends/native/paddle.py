"""Paddle's ops as native primitives."""

from __future__ import annotations

import functools
import operator
import os
import types
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base import core

from legato.backends.native import arithmetic, images, indexing, layers, shapes
from legato.backends.native._primitives import Absent, Builder, Tensor
from legato.backends.native.arithmetic import BOOL, FLOAT, INTEGER, KINDS, kind_of, single
from legato.backends.native.table import ROW_MAJOR, Rule, Rules, Table, Test, require

CPU = core.CPUPlace()
COMPUTED = ("bool", "int32", "int64", "float32", "float64")
STORED = ("int8", "uint8", "int16", "float16", "bfloat16")
DTYPE_NAMES = {getattr(paddle, name): name for name in (*COMPUTED, *STORED)}
IN_PLACE = ("add", "subtract", "multiply", "divide", "scale", "clip", "relu", "tanh", "exp", "sqrt", "silu", "sigmoid")
ORDERINGS = {"lt": "less_than", "le": "less_equal", "gt": "greater_than", "ge": "greater_equal"}
SOFTMAX_FLOOR = -64.0  # Paddle's softmax lets no input fall further below the largest

rule, methods, operators = Rules(paddle._C_ops), Rules(core.eager.Tensor), Rules(operator)


def name_of(dtype: Any) -> str:
    require(type(dtype) is core.DataType, "there is no kernel for this type")
    return DTYPE_NAMES[dtype]


def op(names: str, compute: Rule) -> None:
    """Also with `out=None`, which Paddle's wrappers pass along, and in the in-place forms."""

    def plain(b: Builder, *arguments: Any, out: None = None, name: Any = None, **options: Any) -> Any:
        require(out is None, "it writes to `out`")
        require(
            all(type(x) is not Tensor or x.dtype in COMPUTED for x in arguments), "there is no kernel for this type"
        )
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


def on_floats(compute: Rule) -> Rule:
    def checked(b: Builder, x: Tensor, *arguments: Any, **options: Any) -> Any:
        require(kind_of(x) == FLOAT, "there is no kernel for this type")
        return compute(b, x, *arguments, **options)

    return checked


def prelu(b: Builder, x: Tensor, slopes: Tensor, data_format: str, mode: str) -> Tensor:
    require(data_format == "NCHW" and mode == ("all" if slopes.size == 1 else "channel"))
    return layers.prelu(b, x, slopes)


def masked_fill(b: Builder, x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    require(mask.dtype == "bool" and mask.broadcast(x.shape) and value.dtype == x.dtype and value.ndim == 0)
    return b.map("where", x.dtype, mask, value, x)


def hardsigmoid(b: Builder, x: Tensor, slope: float, offset: float) -> Tensor:
    return arithmetic.clamp(b, scale(b, x, single(slope), single(offset), True), 0, 1)


for _name in ("abs", "floor", "ceil", "exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "atan"):
    op(_name, unary(_name))
for _name in ("tan", "asin", "acos", "tanh", "erf", "sigmoid", "silu", "hardswish"):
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
op("relu6", lambda b, x: arithmetic.clamp(b, x, 0.0, 6.0))
op("clip", on_floats(arithmetic.clamp))
op("elu", lambda b, x, alpha: layers.elu(b, x, single(alpha)))
op("softplus", lambda b, x, beta=1, threshold=20, name=None: layers.softplus(b, x, beta, threshold))
op("mish", layers.mish)
op("prelu", on_floats(prelu))
op("masked_fill", masked_fill)
op("isnan", on_floats(arithmetic.is_nan))
op("isinf", arithmetic.is_infinite)
op("isfinite", arithmetic.is_finite)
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


def total(b: Builder, x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Any:
    require(dtype is None or name_of(dtype) == x.dtype in ("int64", "float32", "float64"))
    return reduction("sum")(b, x, axis, keepdim)


def p_norm(b: Builder, x: Tensor, order: float, axis: int, epsilon: float, keepdim: bool, as_vector: bool) -> Tensor:
    require(as_vector is False)
    return arithmetic.norm(b, x, order, axis, keepdim)


def cumsum(b: Builder, x: Tensor, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    require(not exclusive and not reverse and x.dtype != "bool")
    x = shapes.reshape(b, x, [-1]) if flatten else x
    return arithmetic.converted(
        b, arithmetic.scan(b, "add", x, axis, "float64" if kind_of(x) == FLOAT else "int64"), x.dtype
    )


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
op("p_norm", p_norm)
op("cumsum", cumsum)
op("matmul", matmul)
op("bmm", bmm)
op("linear linear_v2", linear)
methods.add("__matmul__", matmul)
operators.add("matmul imatmul", matmul)


# ---- Layers.


def in_format(b: Builder, x: Tensor, data_format: str, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """`compute` takes and gives a tensor with its channels first."""
    if data_format == "NCHW":
        return compute(x)
    require(data_format == "NHWC")
    return images.channels_last(b, compute(images.channels_first(b, x)))


@rule("layer_norm")
def layer_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float, axis: int) -> Tensor:
    require(all(part is None or part.ndim == 1 for part in (weight, bias)))
    return layers.layer_norm(b, x, axis, weight, bias, single(epsilon))


@rule("batch_norm batch_norm_")
def batch_norm(b: Builder, x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    is_test, _momentum, epsilon, data_format, _use_global_stats, trainable_statistics = settings
    require(is_test and not trainable_statistics and x.is_row_major, "batch statistics have no kernel")
    result = in_format(
        b, x, data_format, lambda x: layers.batch_norm(b, x, mean, variance, weight, bias, single(epsilon))
    )
    return result, *[Absent(x.dtype)] * 5


@rule("group_norm")
def group_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float, groups: int, data_format: str) -> Tensor:
    return in_format(b, x, data_format, lambda x: layers.group_norm(b, x, groups, weight, bias, epsilon))


@rule("instance_norm")
def instance_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float) -> Tensor:
    require(2 < x.ndim < 6)
    return layers.group_norm(b, x, x.shape[1], weight, bias, single(epsilon))


@rule("dropout")
def dropout(b: Builder, x: Tensor, seed: Any, p: float, is_test: bool, mode: str, *seeding: Any) -> Tensor:
    require(is_test is True and x.dtype in ("float32", "float64"), "it draws random numbers")
    return b.copy(x, x.dtype, True) if mode == "upscale_in_train" else b.map("mul", x.dtype, x, single(1 - single(p)))


@rule("embedding")
def embedding(b: Builder, indices: Tensor, weight: Tensor, padding_index: int, sparse: bool) -> Tensor:
    require(weight.ndim == 2)
    rows = indexing.take(b, weight, indices, 0)
    if padding_index == -1:
        return rows
    is_padding = b.map("eq", indices.dtype, shapes.unsqueeze(b, indices, -1), padding_index)
    return b.map("where", rows.dtype, is_padding, 0, rows)


def sides(x: Tensor, padding: Any, algorithm: str, size: Any, stride: Any) -> tuple[Any, Any]:
    """The padding before and after the height and the width."""
    if algorithm == "EXPLICIT":
        return (padding[::2], padding[1::2]) if len(padding) == 4 else (padding, padding)
    if algorithm == "VALID":
        return (0, 0), (0, 0)
    require(algorithm == "SAME")
    totals = [max(-n % step + taps - step, 0) for n, taps, step in zip(x.shape[2:], size, stride, strict=True)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


@rule("conv2d")
def conv2d(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, algorithm: str, *settings: Any) -> Tensor:
    dilation, groups, data_format = settings

    def compute(x: Tensor) -> Tensor:
        require(x.shape[1] == groups * weight.shape[1] and (algorithm != "SAME" or images.pair(dilation) == (1, 1)))
        return b.convolution(x, weight, None, stride, dilation, *sides(x, padding, algorithm, weight.shape[2:], stride))

    return in_format(b, x, data_format, compute)


@rule("conv2d_transpose")
def conv2d_transpose(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, *settings: Any) -> Tensor:
    extra, output_size, algorithm, groups, dilation, data_format = settings
    require(not output_size and algorithm == "EXPLICIT" and groups == 1 and images.pair(dilation) == (1, 1))
    return in_format(
        b, x, data_format, lambda x: images.transposed_convolution(b, x, weight, None, stride, padding, extra or 0)
    )


@rule("depthwise_conv2d")
def depthwise_conv2d(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, *settings: Any) -> Tensor:
    algorithm, groups, dilation, data_format = settings
    return conv2d(b, x, weight, stride, padding, algorithm, dilation, groups, data_format)


@rule("pool2d")
def pool2d(b: Builder, x: Tensor, size: Any, stride: Any, padding: Any, *settings: Any) -> Tensor:
    ceil_mode, exclusive, data_format, kind, is_global, adaptive, algorithm = settings
    require(algorithm == "EXPLICIT" and not is_global and (kind == "avg" or not adaptive))
    if adaptive:
        return in_format(b, x, data_format, lambda x: images.adaptive_mean(b, x, images.pair(size)))
    options = {"ceil_mode": ceil_mode, "starts_inside": False, "counts_padding": not exclusive}
    name = {"max": "max", "avg": "mean"}[kind]
    return in_format(b, x, data_format, lambda x: images.pool(b, name, x, (size, stride, padding, 1), **options))


@rule("nearest_interp bilinear_interp")
def interpolate(b: Builder, x: Tensor, *settings: Any) -> Tensor:
    *as_tensors, data_format, _depth, height, width, scales, method, corners, align_mode = settings
    require(as_tensors == [None] * 3 and x.dtype == "float32" and x.ndim == 4 and data_format == "NCHW")
    old = x.shape[2:]
    sizes = (
        [int(single(size * single(scale))) for size, scale in zip(old, scales, strict=True)]
        if scales
        else [height, width]
    )
    steps = [1 / single(scale) for scale in scales] if scales else [old[0] / height, old[1] / width]
    require(min(sizes) > 1 and tuple(sizes) != old)
    if method == "bilinear":
        return images.linear(b, x, sizes, steps, corners=corners, centred=align_mode == 0)
    require(not corners)
    return images.nearest(b, x, sizes, steps)


@rule("pad3d")
def pad3d(b: Builder, x: Tensor, amounts: Any, mode: str, value: float, data_format: str) -> Tensor:
    require(x.ndim == 5 and len(amounts) == 6 and data_format == "NCDHW" and x.dtype in ("float32", "float64"))
    before, after = [0, 0, *amounts[-2::-2]], [0, 0, *amounts[::-2]]
    if mode == "constant":
        return b.pad(x, before, after, value)
    return shapes.pad_with_edges(b, x, before, after, mode)


def pixel_shuffle(b: Builder, x: Tensor, factor: int, data_format: str) -> Tensor:
    require(data_format == "NCHW")
    return images.pixel_shuffle(b, x, factor)


op("pad", on_floats(lambda b, x, amounts, value: b.pad(x, amounts[::2], amounts[1::2], value)))
op("pixel_shuffle", on_floats(pixel_shuffle))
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
    require(axes not in ((), []))
    for axis in shapes.spread((axes,)):
        x = shapes.unsqueeze(b, x, axis)
    return x


@rule("slice")
def slice_axes(b: Builder, x: Tensor, axes: Any, starts: Any, ends: Any, inferred: Any, dropped: Any) -> Tensor:
    require(not dropped)
    key = dict(zip(shapes.axes_of(axes, x.ndim), map(slice, starts, ends), strict=True))
    return shapes.index(b, x, tuple(key.get(axis, indexing.ALL) for axis in range(x.ndim)))


def select(b: Builder, x: Tensor, index: Tensor, axis: int) -> Tensor:
    require(index.ndim == 1 and x.dtype != "bool")
    return indexing.take(b, x, index, axis)


def roll(b: Builder, x: Tensor, shifts: Any, axis: Any = None) -> Tensor:
    return shapes.roll(b, x, shifts, None if axis in ((), []) else axis)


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
    if indexing.has_tensors(key):
        require(type(key) is tuple and len(key) == 1 and x.dtype in COMPUTED)
        return indexing.by_tensors(b, x, key, indices_lead=False)
    return shapes.index(b, x, key, backwards=False)


@methods("_setitem_dygraph")
def setitem(b: Builder, x: Tensor, key: Any, value: Any) -> None:
    place = shapes.index(b, x, key, backwards=False)
    require(x.dtype in COMPUTED)
    require(value.dtype == x.dtype and not value.overlaps(place) if type(value) is Tensor else kind_of(x) == FLOAT)
    b.assign(place, value)


def set_attribute(b: Builder, descriptor: Any, x: Tensor, value: Any) -> None:
    """Paddle's factories end with this, which changes nothing."""
    require(descriptor is core.eager.Tensor.stop_gradient and value is True and b.is_new(x), "it sets an attribute")


rule.rules[types.GetSetDescriptorType.__set__] = set_attribute
op("gather index_select", select)
op("take_along_axis", lambda b, x, index, axis: indexing.take_along(b, x, index, axis))
op("roll", roll)
op("tile", shapes.tile)
op("flip", lambda b, x, axes: b.copy(shapes.flip(b, x, axes), x.dtype, True))
op("tril", lambda b, x, diagonal=0: shapes.triangle(b, x, diagonal, lower=True))
op("triu", lambda b, x, diagonal=0: shapes.triangle(b, x, diagonal, lower=False))
op("repeat_interleave", lambda b, x, count, axis, _size: shapes.repeat_entries(b, x, count, axis))
op("expand_as", lambda b, x, y: b.copy(shapes.expand(x, y.shape), x.dtype, True))
op("unstack", lambda b, x, axis, _count: [b.copy(part, x.dtype, True) for part in shapes.unbind(b, x, axis)])
op("unbind", shapes.unbind)
op("full_like", lambda b, x, value, dtype, place: full(b, x.shape, value, dtype, place))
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
    openmp_library=os.fsencode(os.path.join(os.path.dirname(paddle.__file__), "libs", "libiomp5.so")),
    stored_only=STORED,
)
