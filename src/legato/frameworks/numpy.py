"""NumPy 2: every ufunc, every function that dispatches on arrays, and the methods of arrays and scalars are ops."""

from __future__ import annotations

import contextvars
import operator
import types
from typing import Any

import numpy as np

from legato import _core
from legato._prelude.tensors import iterate_rows
from legato.frameworks.adapter import (
    Adapter,
    EntryGuard,
    Role,
    existing,
    find,
    functions_of,
    home_of,
    role_of_op,
    roles,
)

_C_HOME = find(np, "_core.multiarray")
_ERROR_STATE = np._core.umath._extobj_contextvar
_DISPATCHER = type(np.sum)
_SCALARS = [kind for kind in set(np.sctypeDict.values()) if issubclass(kind, (np.number, np.bool))]
_DTYPES = [type(np.dtype(kind)) for kind in _SCALARS]

_ATTRIBUTES = roles(OP="T mT real imag", METADATA="ndim dtype itemsize device", SIZES="shape size nbytes strides")
_METHODS = roles(
    SIZES="__len__",
    WRITE="sort partition fill put setflags setfield byteswap at __setstate__",
    VALUE_READ="item tolist tobytes is_integer as_integer_ratio __bool__ __int__ __float__ __complex__ __index__ "
    "__contains__ __hash__ __repr__ __str__ __format__",
    UNKNOWN="resize tofile dump dumps __iter__ __reduce__ __reduce_ex__ __sizeof__ __dlpack__ "
    "__array_function__ __buffer__",
)
_FUNCTIONS = roles(
    SIZES="shape size",
    METADATA="ndim iscomplexobj isrealobj result_type can_cast",
    # Medians and quantiles sort their operand if they are given `overwrite_input`.
    WRITE="copyto put place putmask put_along_axis fill_diagonal nan_to_num median nanmedian percentile nanpercentile "
    "quantile nanquantile assign_fields_by_name recursive_fill_fields",
    RANDOM="empty empty_like",
    UNKNOWN="save savez savez_compressed savetxt",
)
# C functions that do not dispatch. The rest of their module changes settings or reads files.
_CREATORS = roles(
    OP="array asarray asanyarray ascontiguousarray asfortranarray zeros arange",
    RANDOM="empty",
    PURE="promote_types normalize_axis_index",
)
_CLASSES = {np.dtype: Role.PURE, np.errstate: Role.STATE_WRITE}


def _classify_method(owner: type, name: str, is_attribute: bool) -> Role:
    if owner is np.ufunc:
        return Role.UNKNOWN if is_attribute or name.startswith("_") else _METHODS.get(name, Role.OP)
    if not issubclass(owner, (np.ndarray, np.generic)):
        return Role.UNKNOWN
    if is_attribute:
        return _ATTRIBUTES.get(name, Role.UNKNOWN)
    return _METHODS.get(name, role_of_op(name) if name.endswith("__") else Role.OP)


def _classify(callee: Any) -> Role:
    kind = type(callee)
    if kind is np.ufunc:
        # One from `frompyfunc` takes only objects, and calls whatever it was made of.
        return Role.UNKNOWN if callee.types and all("O" in loop for loop in callee.types) else Role.OP
    if isinstance(callee, type):
        return Role.OP if callee in _SCALARS else _CLASSES.get(callee, Role.UNKNOWN)
    name = getattr(callee, "__name__", "")
    if kind is _DISPATCHER:
        return _FUNCTIONS.get(name, Role.OP)
    if hasattr(callee, "__objclass__"):
        is_attribute = kind in (types.GetSetDescriptorType, types.MemberDescriptorType)
        return _classify_method(callee.__objclass__, name, is_attribute)
    if getattr(_C_HOME, name, None) is callee:
        return _CREATORS.get(name, Role.UNKNOWN)
    return Role.UNKNOWN


def _placeholder(kind: type) -> Any:
    return np.empty(0) if kind is np.ndarray else kind()


def _error_state_guard() -> EntryGuard:
    """With a function for floating-point errors, any op may call it."""
    what = "NumPy calls a function on floating-point errors"
    default = contextvars.Context().run(_ERROR_STATE.get)
    usual = EntryGuard(contextvars.ContextVar.get, (_ERROR_STATE,), default, what)
    return EntryGuard(np.geterrcall, (), None, what, usual)


def _loop_functions() -> dict[str, list[Any]]:
    """A function comes before the method that takes the same arguments. What a release lacks is left out."""
    functions = """add subtract multiply divide floor_divide remainder power matmul left_shift right_shift bitwise_and
        bitwise_or bitwise_xor invert negative positive absolute fabs square sqrt reciprocal maximum minimum floor ceil
        trunc rint sin cos isnan logical_and logical_or logical_not less less_equal equal not_equal greater
        greater_equal where outer cross flip array zeros ones empty zeros_like ones_like empty_like eye identity
        concatenate hstack geterr"""
    methods = "sum mean var std searchsorted max min argmax argmin any all dot clip copy"
    paths = {name: name for name in functions.split()} | {name: f"{name} ndarray.{name}" for name in methods.split()}
    paths |= {name: f"ndarray.{name}" for name in ("astype", "fill", "sort")}
    paths |= {name: f"linalg.{name}" for name in ("norm", "inv", "solve")}
    paths |= {
        "item": "generic.item",
        "outer_of": "ufunc.outer",
        "invert_loop": "linalg._umath_linalg.inv",
        "solve_loop": "linalg._umath_linalg.solve",
        "solve_one_loop": "linalg._umath_linalg.solve1",
        "clip_loop": "_core.umath.clip",
        "array_type": "ndarray",
    }
    return {name: found for name, path in paths.items() if (found := existing(np, path))} | {
        "error_state": [_ERROR_STATE]
    }


def build() -> Adapter:
    return Adapter(
        name="numpy",
        home=home_of(np),
        tensor_types=[np.ndarray, *_SCALARS],
        classify=_classify,
        placeholder=_placeholder,
        functions=functions_of(np.finfo, roles(SET_UP="_init"))
        | functions_of(np, roles(OP="eye identity", OPAQUE="set_printoptions"))
        | functions_of(np.errstate, roles(STATE_WRITE="__enter__ __exit__")),
        iterate=iterate_rows,
        value_types=dict.fromkeys(_DTYPES, _core.same_numpy_dtype),
        handle_types=[np.errstate],
        fixed_types=[np.ufunc, _DISPATCHER],
        shared_scalars=[np.bool],
        context_variables=[_ERROR_STATE, *existing(np, "_core.arrayprint.format_options")],
        entry_guards=[_error_state_guard()],
        loop_functions=_loop_functions,
        holds_objects=operator.attrgetter("dtype.hasobject"),
    )
