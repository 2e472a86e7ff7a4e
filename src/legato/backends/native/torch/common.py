"""What PyTorch's rules share: their tables, and its rules for types and memory formats."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch

from legato.backends.native import images, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, HALVES, KINDS, kind_of
from legato.backends.native.table import NUMBERS, Rule, Rules, require

CPU = torch.device("cpu")
DTYPE_NAMES = {getattr(torch, name): name for name in KINDS if type(name) is str}

rule = Rules(torch._C._VariableFunctions, torch._C.TensorBase, torch._C._nn, torch._C._linalg)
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


def fits(value: Any, dtype: str) -> bool:
    """Many ops raise for a number that overflows a half."""
    if dtype not in HALVES or type(value) not in NUMBERS:
        return True
    return bool(not math.isfinite(value) or abs(value) <= torch.finfo(getattr(torch, dtype)).max)


def is_channels_last(x: Tensor) -> bool:
    """Whether ops would give their results that format. It goes by the strides alone, those of unit axes included."""
    if x.ndim not in (4, 5):
        return False
    least = x.strides[1]
    for axis in (1, *range(x.ndim - 1, 1, -1), 0):
        if least == 0 or x.strides[axis] < least or (axis == 0 and least == x.strides[1]):
            return False
        least = x.strides[axis] * x.shape[axis]
    require(x.ndim == 4, "a tensor of five axes has its channels last")
    return True


def in_format(b: Builder, x: Tensor, *models: Tensor) -> Tensor:
    """A new result, with its channels last if one of the models has, and row-major otherwise."""
    if leaders := list(filter(is_channels_last, models)):
        require(all(one.is_dense or 1 not in one.shape[1:] for one in leaders), "the op's own copy may lose the format")
        return images.channels_first(b, images.channels_last(b, x))
    return shapes.new_row_major(b, x)


def laid_out_like(b: Builder, result: Tensor, *operands: Any) -> Tensor:
    """A result that took several primitives, with the very strides that one elementwise op on these would give."""
    if 1 not in result.shape and sum(type(operand) is Tensor for operand in operands) == 1:
        return result
    dtype = result_type(operands[0], operands[-1])
    dtype = floating(dtype) if kind_of(result) == FLOAT else dtype
    op, given = ("affine", operands) if len(operands) == 3 else ("eq", (operands[0], operands[-1]))
    model = b.map(op, dtype, *given)
    require(shapes.have_one_layout(result, model), "the framework would lay the result out in another order")
    return b.view(result, result.shape, model.strides, 0)


def as_if_empty_like(b: Builder, result: Tensor, model: Tensor) -> Tensor:
    """A result that the op writes into `empty_like(model)`, which keeps all the strides of a dense model."""
    if 1 not in result.shape or result.shape != model.shape or not model.is_dense:
        return result
    require(shapes.have_one_layout(result, model), "the framework would lay the result out in another order")
    return b.view(result, model.shape, model.strides, 0)


def in_single(compute: Rule, *, mixed: bool = False) -> Rule:
    """For an op that computes in float32 from halves, and rounds once. If `mixed`, all but the first may be float32."""

    def widening(b: Builder, input: Tensor, *arguments: Any, **options: Any) -> Any:
        dtype = input.dtype
        if dtype not in HALVES:
            return compute(b, input, *arguments, **options)
        others = {value.dtype for value in (*arguments, *options.values()) if type(value) is Tensor}
        require(others <= {dtype} or (mixed and others == {"float32"}), "operands differ in type")

        def wide(value: Any) -> Any:
            return b.copy(value, "float32", False) if type(value) is Tensor and value.dtype == dtype else value

        def narrow(value: Tensor) -> Tensor:
            return b.copy(value, dtype, False) if value.dtype == "float32" else value

        widened = wide(input)
        require(
            input.ndim != 4 or is_channels_last(widened) == is_channels_last(input), "a copy would have another format"
        )
        result = compute(b, widened, *map(wide, arguments), **{name: wide(value) for name, value in options.items()})
        return tuple(map(narrow, result)) if type(result) is tuple else narrow(result)

    return widening


def in_mixed_single(compute: Rule) -> Rule:
    return in_single(compute, mixed=True)


def name_of(dtype: Any) -> str:
    """Python's own types are dtypes too."""
    name = {int: "int64", float: "float64", bool: "bool"}.get(dtype) or DTYPE_NAMES.get(dtype)
    require(name, "there is no kernel for this type")
    return str(name)
