"""What NumPy's rules share: their tables, and its rules for types and scalars."""

from __future__ import annotations

import functools
import math
import operator
import struct
from typing import Any

import numpy as np

from legato import _core
from legato.backends.native import arithmetic
from legato.backends.native._primitives import Tensor
from legato.backends.native.arithmetic import BOOL, FLOAT, INTEGER, KINDS, kind_of
from legato.backends.native.table import Rules, require

DEFAULT_DTYPES = {BOOL: "bool", INTEGER: "int64", FLOAT: "float64"}
DTYPE_NAMES = {np.dtype(name).num: name for name in KINDS if type(name) is str and name != "bfloat16"}

functions, methods, operators = Rules(np), Rules(np.ndarray), Rules(operator)


def name_of(dtype: Any) -> str:
    descriptor = np.dtype(dtype)
    name = DTYPE_NAMES.get(descriptor.num, "")
    require(name and _core.same_numpy_dtype(descriptor, np.dtype(name)), "there is no kernel for this type")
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
    number = arithmetic.real(arithmetic.known(value))
    require(not 65504 < abs(number) < math.inf, "the number overflows float16")
    return struct.unpack("e", struct.pack("e", number))[0]


def unwrapped(result: Tensor) -> Tensor:
    """Ufuncs and reductions give a scalar in place of an array with no axes."""
    result.is_scalar = result.ndim == 0
    return result


def is_array(value: Any) -> bool:
    return type(value) is Tensor and not value.is_scalar


def array(value: Tensor) -> Tensor:
    require(is_array(value), "a scalar is used as an array")
    return value
