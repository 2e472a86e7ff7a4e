"""What Paddle's rules share: their tables, its types, and the forms that its ops come in."""

from __future__ import annotations

import operator
from typing import Any

import paddle
from paddle.base import core

from legato.backends.native import arithmetic
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, kind_of
from legato.backends.native.table import Rule, Rules, require

CPU = core.CPUPlace()
COMPUTED = ("bool", "int32", "int64", "float32", "float64")
STORED = ("int8", "uint8", "int16", "float16", "bfloat16")
DTYPE_NAMES = {getattr(paddle, name): name for name in (*COMPUTED, *STORED)}
IN_PLACE = ("add", "subtract", "multiply", "divide", "scale", "clip", "relu", "tanh", "exp", "sqrt", "silu", "sigmoid")

rule, methods, operators = Rules(paddle._C_ops), Rules(core.eager.Tensor), Rules(operator)
legacy = Rules(getattr(paddle, "_legacy_C_ops", None))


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


def on_floats(compute: Rule) -> Rule:
    def checked(b: Builder, x: Tensor, *arguments: Any, **options: Any) -> Any:
        require(kind_of(x) == FLOAT, "there is no kernel for this type")
        return compute(b, x, *arguments, **options)

    return checked
