"""PyTorch's ops as native primitives."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from legato.backends.native import arithmetic, layers, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import BOOL, FLOAT, INTEGER, KINDS, kind_of
from legato.backends.native.table import FIRST_OPERAND, Rule, Rules, Table, Test, require

CPU = torch.device("cpu")
DTYPE_NAMES = {getattr(torch, name): name for name in KINDS if type(name) is str}

rule = Rules(torch._C._VariableFunctions, torch._C.TensorBase, torch._C._nn)
methods, operators = Rules(torch._C.TensorBase), Rules(operator)


def default_float() -> str:
    return DTYPE_NAMES[torch.get_default_dtype()]


def floating(dtype: str) -> str:
    return dtype if KINDS[dtype] == FLOAT else default_float()


def result_type(x: Any, y: Any) -> str:
    """Tensors with axes rank above those without, and those above Python numbers. A lower rank counts by kind only."""
    if type(x) is not Tensor or (type(y) is Tensor and y.ndim > x.ndim):
        x, y = y, x
    if type(y) is not Tensor:
        return x.dtype if kind_of(y) <= kind_of(x) else default_float() if kind_of(y) == FLOAT else "int64"
    if x.dtype == y.dtype or (y.ndim == 0 < x.ndim and kind_of(y) <= kind_of(x)):
        return str(x.dtype)
    return DTYPE_NAMES[torch.promote_types(getattr(torch, x.dtype), getattr(torch, y.dtype))]


def is_channels_last(x: Tensor) -> bool:
    """Whether ops would give their results that format. It goes by the strides alone, those of unit axes included."""
    if x.ndim != 4:
        return x.ndim == 5 and not x.is_row_major
    least = x.strides[1]
    for axis in (1, 3, 2, 0):
        if least == 0 or x.strides[axis] < least or (axis == 0 and least == x.strides[1]):
            return False
        least = x.strides[axis] * x.shape[axis]
    return True


def plain_format(x: Tensor) -> Tensor:
    require(not is_channels_last(x), "a tensor has its channels last")
    return x


def in_place(compute: Rule) -> Rule:
    def overwrite(b: Builder, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        others = (*arguments, *options.values())
        require(not any(type(other) is Tensor and other.overlaps(x) for other in others), "operands overlap")
        return arithmetic.overwrite(b, x, compute(b, x, *arguments, **options))

    return overwrite


def elementwise(names: str, compute: Rule, *, arithmetic: bool = False) -> None:
    """Also the in-place forms, whose names end in an underscore."""
    rule.add(names, compute, arithmetic=arithmetic)
    rule.add(" ".join(f"{name}_" for name in names.split()), in_place(compute), arithmetic=arithmetic)


# ---- Elementwise ops.


def unary(op: str, *, on_floats: bool) -> Rule:
    return lambda b, input: b.map(op, floating(input.dtype) if on_floats else input.dtype, input)


def binary(op: str) -> Rule:
    def compute(b: Builder, input: Any, other: Any) -> Tensor:
        require(op != "sub" or BOOL not in (kind_of(input), kind_of(other)))
        require(op not in ("max", "min") or type(input) is type(other))
        dtype = result_type(input, other)
        return arithmetic.binary(b, op, floating(dtype) if op == "div" else dtype, input, other)

    return compute


def power(b: Builder, input: Any, exponent: Any) -> Tensor:
    exponent = arithmetic.known(exponent)
    dtype = result_type(input, exponent)
    if type(exponent) in (int, float):
        if exponent == 2:
            return b.map("mul", dtype, input, input)
        if exponent == 3:
            return b.map("mul", dtype, power(b, arithmetic.converted(b, input, dtype), 2), input)
        if exponent in (0.5, -0.5):
            return b.map("sqrt", dtype, input) if exponent > 0 else layers.rsqrt(b, input, dtype)
    require(type(input) is Tensor or exponent.is_row_major)
    return b.map("pow", dtype, input, exponent)


def mirrored(compute: Rule) -> Rule:
    return lambda b, x, y: compute(b, y, x)


def add_binary(compute: Rule, names: str, special: str = "") -> None:
    """Also as the operator with that special method, and as its in-place form."""
    elementwise(names, compute, arithmetic=True)
    if special:
        for rules in (methods, operators):
            rules.add(f"__{special}__", compute, arithmetic=True)
            rules.add(f"__i{special}__", in_place(compute), arithmetic=True)


def masked_fill(b: Builder, input: Tensor, mask: Tensor, value: float) -> Tensor:
    require(mask.dtype == "bool" and type(value) in (bool, int, float))
    result = b.map("where", input.dtype, mask, value, input)
    return result if result.is_row_major else b.copy(result, result.dtype, True)


@rule("where")
def where(b: Builder, condition: Tensor, input: Any, other: Any) -> Tensor:
    require(condition.dtype == "bool" and Tensor in (type(input), type(other)))
    return b.map("where", result_type(input, other), condition, input, other)


def clamp(b: Builder, input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    require(min is not None or max is not None)
    return arithmetic.clamp(b, input, min, max)


def gelu(b: Builder, input: Tensor, *, approximate: str = "none") -> Tensor:
    return layers.gelu(b, input, {"none": False, "tanh": True}[approximate])


def hardsigmoid(b: Builder, input: Tensor) -> Tensor:
    return b.map("div", input.dtype, arithmetic.clamp(b, b.map("add", input.dtype, input, 3), 0, 6), 6)


for _name in ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "atan", "tanh", "erf", "sigmoid"):
    elementwise(_name, unary(_name, on_floats=True))
for _name in ("neg", "abs", "floor", "ceil", "trunc", "silu", "hardswish"):
    elementwise(_name, unary(_name, on_floats=False))
for _name in ("neg", "abs", "invert"):
    methods.add(f"__{_name}__", unary(_name, on_floats=False))
    operators.add(_name, unary(_name, on_floats=False))
for _name in ("and", "or", "xor"):
    add_binary(binary(f"bit_{_name}"), f"bitwise_{_name}", _name)
add_binary(binary("div"), "div divide true_divide", "truediv")
add_binary(binary("floor_div"), "floor_divide", "floordiv")
add_binary(binary("mod"), "remainder", "mod")
add_binary(binary("max"), "maximum")
add_binary(binary("min"), "minimum")
for _name in ("add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne"):
    add_binary(binary(_name), _name, _name)
add_binary(power, "pow", "pow")
for _op, _name in {"add": "__radd__", "mul": "__rmul__"}.items():
    methods.add(_name, binary(_op), arithmetic=True)
rule.add("rsub", mirrored(binary("sub")), arithmetic=True)
elementwise("round", unary("rint", on_floats=False))
elementwise("bitwise_not", unary("invert", on_floats=False))
elementwise("logical_not", lambda b, input: b.map("invert", "bool", input))
elementwise("square", lambda b, input: b.map("mul", input.dtype, input, input))
elementwise("rsqrt", lambda b, input: layers.rsqrt(b, input, floating(input.dtype)))
elementwise("reciprocal", lambda b, input: b.map("div", floating(input.dtype), 1, input))
elementwise("masked_fill", masked_fill)
elementwise("clamp clip", clamp)
elementwise("clamp_min", lambda b, input, min: clamp(b, input, min))
elementwise("relu", lambda b, input: clamp(b, input, 0))
elementwise("relu6", lambda b, input: clamp(b, input, 0, 6))
elementwise("hardtanh", lambda b, input, min_val=-1, max_val=1: clamp(b, input, min_val, max_val))
elementwise("leaky_relu", lambda b, input, negative_slope=0.01: layers.leaky_relu(b, input, negative_slope))
elementwise("hardsigmoid", hardsigmoid)
elementwise("gelu", gelu)


# ---- Reductions and products.


def reduction(op: str) -> Rule:
    def compute(b: Builder, input: Tensor, dim: Any = None, keepdim: bool = False, **aliases: Any) -> Tensor:
        require(dim not in ((), []) and input.dtype != "uint8")
        if "axis" in aliases or "keepdims" in aliases:
            require((dim is None or "axis" not in aliases) and not keepdim)
            dim, keepdim = aliases.pop("axis", dim), aliases.pop("keepdims", False)
            return compute(b, input, dim, keepdim, **aliases)
        require(not aliases)
        if op.startswith("arg"):
            return arithmetic.arg_reduce(b, op[3:], input, dim, keepdim)
        return arithmetic.reduce(b, op, input, dim, keepdim)

    return compute


def extreme(op: str) -> Rule:
    def compute(b: Builder, input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        if type(dim) is Tensor:
            return binary(op)(b, input, dim)
        values = arithmetic.reduce(b, op, input, dim, keepdim)
        return values if dim is None else (values, arithmetic.arg_reduce(b, op, input, dim, keepdim))

    return compute


@rule("var")
def variance(b: Builder, input: Tensor, dim: Any = None, *, keepdim: bool = False, **options: Any) -> Tensor:
    require(dim not in ((), []) and set(options) in (set(), {"unbiased"}, {"correction"}))
    return arithmetic.variance(b, input, dim, keepdim, options.get("correction", int(options.get("unbiased", True))))


for _name in ("sum", "mean", "any", "all", "argmax", "argmin"):
    rule.add(_name, reduction(_name))
for _name in ("max", "min"):
    rule.add(f"a{_name}", reduction(_name))
    rule.add(_name, extreme(_name))
rule.add(
    "std", lambda b, input, *arguments, **options: b.map("sqrt", input.dtype, variance(b, input, *arguments, **options))
)


@rule("matmul __matmul__")
@operators("matmul")
def matmul(b: Builder, input: Tensor, other: Tensor) -> Tensor:
    return arithmetic.matmul(b, input, other)


@rule("mm")
def mm(b: Builder, input: Tensor, mat2: Tensor) -> Tensor:
    require(input.ndim == mat2.ndim == 2)
    return b.matmul(input, mat2, None)


@rule("bmm")
def bmm(b: Builder, input: Tensor, mat2: Tensor) -> Tensor:
    require(input.ndim == mat2.ndim == 3 and input.shape[0] == mat2.shape[0])
    return b.matmul(input, mat2, None)


@rule("addmm")
def addmm(b: Builder, input: Tensor, mat1: Tensor, mat2: Tensor) -> Tensor:
    require(mat1.ndim == mat2.ndim == 2)
    return b.matmul(mat1, mat2, input)


@rule("linear")
def linear(b: Builder, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require(weight.ndim == 2)
    return arithmetic.matmul(b, input, shapes.reverse_axes(b, weight), bias)


# ---- Layers.


def softmax(logarithm: bool) -> Rule:
    def compute(b: Builder, input: Tensor, dim: int, dtype: Any = None) -> Tensor:
        return layers.softmax(
            b, arithmetic.converted(b, input, DTYPE_NAMES[dtype] if dtype else input.dtype), dim, logarithm
        )

    return compute


rule.add("softmax", softmax(False))
rule.add("log_softmax", softmax(True))


@rule("layer_norm")
def layer_norm(
    b: Builder, input: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, cudnn: bool = True
) -> Tensor:
    require(all(part is None or part.shape == tuple(shape) for part in (weight, bias)))
    require(input.shape[-len(shape) :] == tuple(shape))
    return layers.layer_norm(b, input, -len(shape), weight, bias, eps)


@rule("batch_norm")
def batch_norm(
    b: Builder, x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, training: bool, *rest: Any
) -> Tensor:
    _momentum, epsilon, _cudnn = rest
    require(training is False, "batch statistics have no kernel")
    return layers.batch_norm(b, x, mean, var, weight, bias, epsilon)


@rule("dropout dropout_ feature_dropout")
def dropout(b: Builder, input: Tensor, p: float, train: bool) -> Tensor:
    require(0 <= p <= 1 and (train is False or p == 0), "it draws random numbers")
    return input


@rule("embedding")
def embedding(b: Builder, weight: Tensor, indices: Tensor, *gradient_options: Any) -> Tensor:
    require(weight.ndim == 2)
    return b.gather(weight, indices, False)


@rule("scaled_dot_product_attention")
def attention(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    require(dropout_p == 0 and (enable_gqa or query.shape[1] == key.shape[1]))
    require(all(part.strides[-1] == 1 for part in (query, key, value)))
    if attn_mask is not None:
        require(attn_mask.ndim in (2, 4) and not is_causal)
        if attn_mask.dtype == "bool":
            attn_mask = b.map("where", query.dtype, attn_mask, 0.0, -math.inf)
    return b.attention(query, key, value, attn_mask, query.shape[-1] ** -0.5 if scale is None else scale, is_causal)


@rule("conv2d")
def conv2d(
    b: Builder,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    require(input.shape[1] == groups * weight.shape[1])
    stride, padding, dilation = layers.pair(stride), layers.pair(padding), layers.pair(dilation)
    return b.convolution(plain_format(input), plain_format(weight), bias, stride, dilation, padding, padding)


@rule("max_pool2d")
def max_pool2d(
    b: Builder, x: Tensor, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    require(layers.pair(dilation) == (1, 1) and not ceil_mode)
    return layers.pool(b, "max", plain_format(x), size, size if stride in ((), []) else stride, padding)


@rule("avg_pool2d")
def avg_pool2d(b: Builder, x: Tensor, size: Any, stride: Any = None, padding: Any = 0, *options: Any) -> Tensor:
    require(options == (False, True, None)[: len(options)])
    return layers.pool(b, "add", plain_format(x), size, size if stride in (None, (), []) else stride, padding)


@rule("pad")
def pad(b: Builder, input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Tensor:
    require(mode == "constant" and len(pad) % 2 == 0 and (any(pad) or input.is_row_major))
    amounts = [*pad, *[0] * (2 * input.ndim - len(pad))]
    return b.pad(plain_format(input), amounts[-2::-2], amounts[::-2], 0.0 if value is None else value)


rule.add("adaptive_avg_pool2d", lambda b, x, size: layers.adaptive_mean(b, plain_format(x), layers.pair(size)))


# ---- Views, copies and new tensors.


@methods("__getitem__")
@operators("getitem")
def getitem(b: Builder, x: Tensor, key: Any) -> Tensor:
    return shapes.take_rows(b, x, key) if type(key) is Tensor else shapes.index(b, x, key, backwards=False)


@methods("copy_ fill_")
def copy_into(b: Builder, x: Tensor, value: Any) -> Tensor:
    require(type(value) is not Tensor or not value.overlaps(x), "operands overlap")
    b.assign(x, value)
    return x


@methods("__setitem__")
@operators("setitem")
def setitem(b: Builder, x: Tensor, key: Any, value: Any) -> None:
    copy_into(b, shapes.index(b, x, key, backwards=False), value)


@methods("to")
def to(
    b: Builder, x: Tensor, *targets: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False
) -> Tensor:
    given = [target for target in (*targets, device, dtype) if target is not None]
    if given and given[0] in (CPU, "cpu"):
        del given[0]
    if not given:
        return x
    (target,) = given
    return arithmetic.converted(b, x, target.dtype if type(target) is Tensor else DTYPE_NAMES[target])


@rule("flatten")
def flatten(b: Builder, input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    same = shapes.axis_of(start_dim, input.ndim) == shapes.axis_of(end_dim, input.ndim)
    return input if same else shapes.flatten(b, input, start_dim, end_dim)


@rule("split split_with_sizes")
def split(b: Builder, input: Tensor, size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    axis = shapes.axis_of(dim, input.ndim)
    total = input.shape[axis]
    lengths = [min(size, total - start) for start in range(0, total, size)] if type(size) is int else size
    return tuple(shapes.split(b, input, axis, lengths))


@rule("chunk")
def chunk(b: Builder, input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return split(b, input, -(-input.shape[dim] // chunks), dim)


@rule("select")
def select(b: Builder, input: Tensor, dim: int, index: int) -> Tensor:
    return shapes.index(b, input, (slice(None),) * shapes.axis_of(dim, input.ndim) + (operator.index(index),))


@rule("t T")
def transpose_matrix(b: Builder, input: Tensor) -> Tensor:
    require(input.ndim == 2)
    return shapes.reverse_axes(b, input)


@rule("cat concat concatenate")
def cat(b: Builder, tensors: Any, dim: int = 0) -> Tensor:
    require(not all(map(is_channels_last, tensors)), "a tensor has its channels last")
    return shapes.concatenate(b, tensors, dim)


def new_dtype(otherwise: str, dtype: Any = None, device: Any = None) -> str:
    require(device in (None, CPU, "cpu"), "it makes a tensor on another device")
    return otherwise if dtype is None else DTYPE_NAMES[dtype]


@rule("arange")
def arange(b: Builder, first: int, stop: int | None = None, step: int = 1, /, **options: Any) -> Tensor:
    return shapes.arange(
        b, 0 if stop is None else first, first if stop is None else stop, step, new_dtype("int64", **options)
    )


@rule("full")
def full(b: Builder, size: Any, fill_value: float, **options: Any) -> Tensor:
    inferred = {BOOL: "bool", INTEGER: "int64", FLOAT: default_float()}[kind_of(fill_value)]
    return shapes.full(b, size, fill_value, new_dtype(inferred, **options))


@rule("full_like")
def full_like(b: Builder, input: Tensor, fill_value: float, **options: Any) -> Tensor:
    require(input.is_row_major)
    return shapes.full(b, input.shape, fill_value, new_dtype(input.dtype, **options))


def add_filling(name: str, value: int) -> None:
    rule.add(name, lambda b, first, *sizes, **options: full(b, shapes.spread((first, *sizes)), float(value), **options))
    rule.add(f"{name}_like", lambda b, input, **options: full_like(b, input, value, **options))


def conversion(dtype: str) -> Rule:
    return lambda b, x: arithmetic.converted(b, x, dtype)


add_filling("zeros", 0)
add_filling("ones", 1)
for _name, _dtype in {"float": "float32", "double": "float64", "int": "int32", "long": "int64", "bool": "bool"}.items():
    methods.add(_name, conversion(_dtype))
methods.add("type_as", lambda b, x, other: arithmetic.converted(b, x, other.dtype))
methods.add("contiguous", lambda b, x: x if x.is_row_major else b.copy(x, x.dtype, True))
methods.add(
    "view",
    lambda b, x, first, *sizes: shapes.some(
        x.reshaped(shapes.with_inferred_size(shapes.spread((first, *sizes)), x.size))
    ),
)
methods.add("expand", lambda b, x, first, *sizes: shapes.expand(x, shapes.spread((first, *sizes))))
methods.add("expand_as", lambda b, x, other: shapes.expand(x, other.shape))
methods.add("mT", shapes.swap_axes)
rule.add("broadcast_to", lambda b, input, size: shapes.expand(input, size))
rule.add("clone", lambda b, input: b.copy(input, input.dtype, False))
rule.add("detach", lambda b, input: shapes.index(b, input, ...))
rule.add("reshape", lambda b, x, first, *sizes: shapes.reshape(b, x, shapes.spread((first, *sizes))))
rule.add("permute", lambda b, x, first, *axes: shapes.permute(b, x, shapes.spread((first, *axes))))
rule.add("transpose swapaxes", lambda b, input, dim0, dim1: shapes.swap_axes(b, input, dim0, dim1))
rule.add("unsqueeze", lambda b, input, dim: shapes.unsqueeze(b, input, dim))
rule.add("squeeze", lambda b, input, dim=None: shapes.squeeze(b, input, dim))
rule.add(
    "narrow",
    lambda b, input, dim, start, length: shapes.narrow(b, input, shapes.axis_of(dim, input.ndim), start, length),
)
rule.add("unbind", lambda b, input, dim=0: tuple(select(b, input, dim, i) for i in range(input.shape[dim])))
rule.add("stack", lambda b, tensors, dim=0: cat(b, [shapes.unsqueeze(b, part, dim) for part in tensors], dim))


def allocator(shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> Callable[[], Any]:
    return functools.partial(torch.empty_strided, shape, strides, dtype=getattr(torch, dtype), device=CPU)


TABLE = Table(
    tensor_types=(torch.Tensor, torch.nn.Parameter),
    order=FIRST_OPERAND,
    rules=rule.rules | methods.rules | operators.rules,
    arithmetic=(*rule.arithmetic, *methods.arithmetic, *operators.arithmetic),
    layout_reads=rule.named(
        "shape size dim ndim ndimension numel nelement dtype device layout is_contiguous is_floating_point is_complex "
        "element_size is_cpu is_cuda is_meta is_mps is_xpu is_sparse is_nested is_quantized"
    ),
    new_tensor_reads=methods.named("requires_grad"),
    context=(
        Test(torch.get_default_dtype, ...),
        Test(torch._C._is_any_autocast_enabled, False),
        Test(torch._C._is_tracing, False),
        Test(torch._C._are_functorch_transforms_active, False),
        Test(getattr, -1, (forward_ad, "_current_level")),
    ),
    readable=(Test(torch._C.TensorBase.is_neg, False),),
    writable=(Test(torch._C.TensorBase.is_inference, False),),
    grad_enabled=torch.is_grad_enabled,
    needs_no_gradient=Test(operator.attrgetter("requires_grad"), False),
    allocator=allocator,
    note_write=torch._C._increment_version,
    threads=torch.get_num_threads,
)
