"""Elementwise ops, reductions and products, as all the frameworks do them once the types are settled."""

from __future__ import annotations

import itertools
import math
import struct
from typing import TYPE_CHECKING, Any

from legato.backends.native import shapes
from legato.backends.native._primitives import DTYPES, Builder, Declined, Number, Size, Tensor
from legato.backends.native.table import INTEGERS, NUMBERS, require

if TYPE_CHECKING:
    from legato.backends.native._primitives import Ties

BOOL, INTEGER, FLOAT = range(3)
"""The kinds of element, in the order of promotion."""
_KIND_NAMES = {"bool": BOOL, "signed": INTEGER, "unsigned": INTEGER, "half": FLOAT, "float": FLOAT}
HALVES = tuple(name for name, kind in DTYPES.items() if kind == "half")
KINDS: dict[Any, int] = {bool: BOOL, int: INTEGER, Size: INTEGER, float: FLOAT}
KINDS |= {name: _KIND_NAMES[kind] for name, kind in DTYPES.items() if kind != "complex"}

MIRRORED = {"gt": "lt", "ge": "le"}
OVERFLOWS_WITHOUT_FRACTION = {"float32": 2.0 ** (128 - 23), "float64": 2.0 ** (1024 - 52)}  # as a factor


def kind_of(value: Any) -> int:
    """Of a tensor or a Python number."""
    kind = KINDS.get(value.dtype if type(value) is Tensor else value.kind if type(value) is Number else type(value))
    if kind is None:
        raise Declined("there is no kernel for this type")
    return kind


def known(value: Any) -> Any:
    """A plain number in place of one that may change. The plan then holds only for that value."""
    return value.pin() if type(value) is Number else int(value) if type(value) is Size else value


def real(value: Any) -> float:
    require(type(value) in NUMBERS, "a setting is not a plain number")
    return float(value)


def single(setting: float) -> float:
    """Rounded to float32, in which some settings reach their kernel whatever the tensor's type."""
    return float(struct.unpack("f", struct.pack("f", real(setting)))[0])


def binary(b: Builder, op: str, dtype: str, x: Any, y: Any) -> Tensor:
    return b.map(MIRRORED[op], dtype, y, x) if op in MIRRORED else b.map(op, dtype, x, y)


def converted(b: Builder, x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else b.copy(x, dtype, False)


def overwrite(b: Builder, x: Tensor, result: Tensor) -> Tensor:
    """Ends an in-place op."""
    require(result.shape == x.shape and kind_of(result) <= kind_of(x), "the result does not fit its place")
    b.assign(x, result)
    return x


def clamp(b: Builder, x: Tensor, low: Any, high: Any, ties: Ties = "first") -> Tensor:
    """Between two numbers, either of which may be None. With `ties="last"`, x gets no gradient on a bound."""
    if kind_of(x) == INTEGER:
        require(
            {type(low), type(high)} <= {*INTEGERS, type(None)} and (None in (low, high) or low <= high),
            "the bounds of integers are not integers in order",
        )
        x = x if low is None else b.map("max", x.dtype, x, low)
        return x if high is None else b.map("min", x.dtype, x, high)
    low, high = -math.inf if low is None else real(low), math.inf if high is None else real(high)
    require(low <= high, "the lower bound is not below the upper one")
    return b.map("clamp", x.dtype, x, low, high, ties=ties)


def relu(b: Builder, x: Tensor, high: float | None = None) -> Tensor:
    return clamp(b, x, 0, high, "last")


def is_nan(b: Builder, x: Tensor) -> Tensor:
    return b.map("ne", x.dtype, x, x)


def is_infinite(b: Builder, x: Tensor) -> Tensor:
    return b.map("eq", x.dtype, b.map("abs", x.dtype, x), math.inf)


def is_finite(b: Builder, x: Tensor) -> Tensor:
    return b.map("lt", shapes.tensor(x).dtype, b.map("abs", x.dtype, x), math.inf)


def sign(b: Builder, x: Tensor) -> Tensor:
    """Zero for NaN."""
    return b.map("sub", x.dtype, b.map("lt", x.dtype, 0, x), b.map("lt", x.dtype, x, 0))


def give_up_on_overflow(b: Builder, op: str, dtype: str, x: Any, y: Any) -> None:
    """Leaves a call to the framework if this step, which only its own kernel takes, comes out infinite."""
    b.map("bounded", dtype, b.map(op, dtype, x, y))


def give_up_unless(b: Builder, condition: Tensor) -> None:
    """Leaves a call to the framework if any of these bools is false."""
    b.map("bounded", "float32", b.map("where", "float32", condition, 0, math.inf))


def root_of_sum(b: Builder, x: Tensor) -> Tensor:
    """The square root that ends a norm or a deviation, whose slope at zero counts as zero."""
    if not b.is_tracked(x):
        return b.map("sqrt", x.dtype, x)
    is_zero = b.map("eq", x.dtype, x, 0)
    return b.map("where", x.dtype, is_zero, 0, b.map("sqrt", x.dtype, b.map("where", x.dtype, is_zero, 1, x)))


def reduced_axes(x: Tensor, axes: Any) -> list[int]:
    return list(range(x.ndim)) if axes is None else shapes.axes_of(axes, x.ndim)


def drop_axes(b: Builder, x: Tensor, axes: list[int], keep: Any) -> Tensor:
    require(type(keep) is bool, "`keepdim` is not a bool")
    return x if keep else shapes.select_axes(b, x, [axis for axis in range(x.ndim) if axis not in axes])


def reduce(
    b: Builder, op: str, x: Tensor, axes: Any, keep: Any, *, row_major: bool = True, ties: Ties = "shared"
) -> Tensor:
    """`op` is sum, mean, max, min, any or all, and `axes` is None for all of them. Integers are summed as int64."""
    chosen = reduced_axes(x, axes)
    mask = sum(1 << axis for axis in chosen)
    if op in ("sum", "mean"):
        require(op == "sum" or kind_of(x) == FLOAT, "it is the mean of integers")
        x = x if kind_of(x) == FLOAT else converted(b, x, "int64")
        result = b.reduce("add", x, mask, row_major, ties)
        if op == "mean":  # the frameworks round the sum first, so that it can overflow
            result = b.map("div", "float64", converted(b, result, x.dtype), x.size // result.size)
        result = converted(b, result, x.dtype)
    elif op in ("any", "all"):
        result = b.reduce("max" if op == "any" else "min", converted(b, x, "bool"), mask, row_major, ties)
    else:
        wide = converted(b, x, "int32") if x.dtype in ("int8", "int16", "uint16") else x
        result = converted(b, b.reduce(op, wide, mask, row_major, ties), x.dtype)
    return drop_axes(b, result, chosen, keep)


def variance(
    b: Builder, x: Tensor, axes: Any, keep: Any, correction: float, *, wide: bool = False, row_major: bool = True
) -> Tensor:
    """If `wide`, it is computed and given in float64.

    A mean too large to have a fraction is left to the framework, since its rounding error may make all of the result.
    """
    chosen, dtype = reduced_axes(x, axes), x.dtype
    require(dtype in OVERFLOWS_WITHOUT_FRACTION, "the variance of this type has no kernel")
    x = converted(b, x, "float64") if wide else x
    mean = reduce(b, "mean", x, axes, True, row_major=row_major)
    give_up_on_overflow(b, "mul", dtype, mean, OVERFLOWS_WITHOUT_FRACTION[dtype])
    centred = b.map("sub", x.dtype, x, mean)
    total = b.reduce(
        "add", b.map("mul", x.dtype, centred, centred), sum(1 << axis for axis in chosen), row_major, "shared"
    )
    count = x.size // total.size - real(correction)
    require(count > 0, "the correction leaves no degree of freedom")
    return drop_axes(b, converted(b, b.map("div", "float64", total, count), x.dtype), chosen, keep)


def norm(b: Builder, x: Tensor, order: Any, axes: Any, keep: Any, *, row_major: bool = True) -> Tensor:
    """Of vectors."""
    require(order in (1, 2) and kind_of(x) == FLOAT, "only the 1-norm and the 2-norm of floats have kernels")
    terms = b.map("abs", x.dtype, x) if order == 1 else b.map("mul", x.dtype, x, x)
    total = reduce(b, "sum", terms, axes, keep, row_major=row_major)
    return total if order == 1 else root_of_sum(b, total)


def log_sum_exp(b: Builder, x: Tensor, axes: Any, keep: Any) -> Tensor:
    dtype = x.dtype
    require(dtype in ("float32", "float64") and x.ndim > 0, "there is no kernel for this type")
    largest = reduce(b, "max", x.detached(), axes, True)
    give_up_unless(b, is_finite(b, largest))
    total = reduce(b, "sum", b.map("exp", dtype, b.map("sub", dtype, x, largest)), axes, True)
    result = b.map("add", dtype, b.map("log", dtype, total), largest)
    return shapes.new_row_major(b, drop_axes(b, result, reduced_axes(x, axes), keep))


def arg_reduce(b: Builder, op: str, x: Tensor, axis: Any, keep: Any) -> Tensor:
    require(type(keep) is bool, "`keepdim` is not a bool")
    axes = reduced_axes(x, axis if axis is None else [axis])
    found = b.arg_reduce(op, shapes.reshape(b, x, (1, -1, 1)) if axis is None else shapes.around(b, x, axes[0]))
    return shapes.reshape(b, found, [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes])


def scan(b: Builder, op: str, x: Tensor, axis: Any, dtype: str) -> Tensor:
    """Running sums or products, which are computed in `dtype`."""
    totals = b.scan(op, shapes.around(b, converted(b, x, dtype), shapes.axis_of(axis, x.ndim)))
    return shapes.reshape(b, totals, x.shape)


def difference(b: Builder, x: Tensor, axis: Any) -> Tensor:
    axis = shapes.axis_of(axis, x.ndim)
    earlier, later = (shapes.narrow(b, x, axis, start, x.shape[axis] - 1) for start in (0, 1))
    return b.map("sub", x.dtype, later, earlier)


def matmul(b: Builder, x: Tensor, y: Tensor, bias: Tensor | None = None, takes_halves: bool = False) -> Tensor:
    """A vector is a row on the left and a column on the right, and that axis is dropped again."""
    left = shapes.unsqueeze(b, x, 0) if x.ndim == 1 else x
    right = shapes.unsqueeze(b, y, 1) if y.ndim == 1 else y
    result = b.matmul(left, right, bias, takes_halves)
    if x.ndim > 1 and y.ndim > 1:
        return result
    return shapes.squeeze(b, result, [-2] * (x.ndim == 1) + [-1] * (y.ndim == 1))


def contract(b: Builder, equation: str, x: Tensor, y: Tensor, takes_halves: bool = False, swaps: bool = True) -> Tensor:
    """`einsum` as one product. In memory, the axes of both operands come first, and then each one's own.

    If it `swaps`, the second operand's come before the first one's where they do in the output.
    """
    require(equation.count(",") == equation.count("->") == 1, "the equation has not two operands and an output")
    first, second, output = equation.replace(" ", "").replace("->", ",").split(",")
    require((len(first), len(second)) == (x.ndim, y.ndim), "the labels do not match the axes one to one")
    sizes = dict(zip(first, x.shape, strict=True))
    require(
        all(sizes.setdefault(label, size) == size for label, size in zip(second, y.shape, strict=True)),
        "a label has two sizes",
    )
    require(
        all(len(set(labels)) == len(labels) for labels in (first, second, output)) and "->" in equation,
        "a label repeats in an operand, or the output is implicit",
    )
    summed = [label for label in first if label not in output]
    require(
        all(map(str.isalpha, sizes)) and set(summed) == set(second) - set(output) and equation.isascii(),
        "the equation has an ellipsis, or sums over one operand alone",
    )
    require(math.prod(sizes[label] for label in summed) > 1, "the equation sums over nothing")
    batch, rows = (
        [label for label in output if sizes[label] > 1 and label in first and (label in second) == shared]
        for shared in (True, False)
    )
    columns = [label for label in output if label not in batch + rows]
    if swaps and rows and columns and output.index(columns[-1]) < output.index(rows[0]):
        x, first, rows, y, second, columns = y, second, columns, x, first, rows

    def matrices(operand: Tensor, labels: str, *groups: list[str]) -> Tensor:
        ordered = shapes.select_axes(
            b, operand, [labels.index(name) for name in itertools.chain(*groups) if name in labels]
        )
        return shapes.reshape(b, ordered, [math.prod(sizes[label] for label in group) for group in groups])

    product = b.matmul(
        matrices(x, first, batch, rows, summed), matrices(y, second, batch, summed, columns), None, takes_halves
    )
    # The summed axes leave one of size one, which has a say in the strides of the other unit axes.
    stored = [*batch, *rows, "", *columns]
    result = shapes.reshape(b, product, [sizes.get(label, 1) for label in stored])
    result = shapes.select_axes(b, result, [stored.index(label) for label in (*output, "")])
    return shapes.reshape(b, result, result.shape[:-1])
