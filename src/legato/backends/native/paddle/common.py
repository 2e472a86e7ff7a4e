"""What Paddle's rules share: their tables, its types, and the forms that its ops come in."""

from __future__ import annotations

import operator
from typing import Any

import paddle
from paddle.base import core

from legato.backends.native import arithmetic
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, kind_of
from legato.backends.native.paddle.provenance import note_write
from legato.backends.native.table import INTEGERS, Rule, Rules, require

CPU = core.CPUPlace()
COMPUTED = ("bool", "int32", "int64", "float32", "float64")
STORED = ("int8", "uint8", "int16", "float16", "bfloat16")
DTYPE_NAMES = {getattr(paddle, name): name for name in (*COMPUTED, *STORED)}
IN_PLACE = ("add", "subtract", "multiply", "divide", "scale", "clip", "relu", "tanh", "exp", "sqrt", "silu", "sigmoid")
# Paddle registers no kernel of these ops for bool.
WITHOUT_BOOL = frozenset(
    [
        "abs",
        "floor",
        "ceil",
        "square",
        "subtract",
        "floor_divide",
        "remainder",
        "maximum",
        "minimum",
        "isnan",
        "isinf",
        "isfinite",
        "take_along_axis",
        "repeat_interleave",
        "unstack",
    ]
)
EXACT_IN_FLOAT64 = 2**53
SOFTMAX_FLOOR = -64.0  # Paddle's softmax lets no input fall further below the largest

rule, methods, operators = Rules(paddle._C_ops), Rules(core.eager.Tensor), Rules(operator)
legacy = Rules(getattr(paddle, "_legacy_C_ops", None))


def name_of(dtype: Any) -> str:
    require(type(dtype) is core.DataType, "there is no kernel for this type")
    return DTYPE_NAMES[dtype]


def require_exact(value: Any) -> None:
    """Some ops take a Python int through float64 and others convert it at once, which differs only for a large one."""
    require(
        type(value) not in INTEGERS or -EXACT_IN_FLOAT64 <= value <= EXACT_IN_FLOAT64,
        "an integer is too large to be exact as a float",
    )


def op(names: str, compute: Rule) -> None:
    """Also with `out=None`, which Paddle's wrappers pass along, and in the in-place forms."""
    for name in names.split():
        add_forms(name, compute)


def add_forms(op_name: str, compute: Rule) -> None:
    dtypes = COMPUTED[1:] if op_name in WITHOUT_BOOL else COMPUTED

    def plain(b: Builder, *arguments: Any, out: None = None, name: Any = None, **options: Any) -> Any:
        require(out is None, "it writes to `out`")
        for argument in arguments:
            require(type(argument) is not Tensor or argument.dtype in dtypes, "there is no kernel for this type")
            require_exact(argument)
        return compute(b, *arguments, **options)

    def overwrite(b: Builder, x: Tensor, *arguments: Any) -> Tensor:
        require(
            x.is_row_major and not any(type(other) is Tensor and other.overlaps(x) for other in arguments),
            "the target is not row-major, or overlaps an operand",
        )
        note_write(b, x)
        result: Tensor = plain(b, x, *arguments)
        require(result.dtype == x.dtype, "the result has another type than the target")
        return arithmetic.overwrite(b, x, result)

    rule.add(op_name, plain)
    if op_name in IN_PLACE:
        rule.add(f"{op_name}_", overwrite)


def on_floats(compute: Rule) -> Rule:
    def checked(b: Builder, x: Tensor, *arguments: Any, **options: Any) -> Any:
        require(kind_of(x) == FLOAT, "there is no kernel for this type")
        return compute(b, x, *arguments, **options)

    return checked
