"""Paddle's eager callables on PIR values. An op of `_C_ops` builds itself; what only eager has is spelled out."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base import core, variable_index

from legato.backends import indexing, names
from legato.backends.graph import Constant, Kind, Statement
from legato.backends.tracing import Untraceable
from legato.frameworks.adapter import Role

DTYPES = {bool: "bool", int: "int64", float: "float64"}


@dataclass(eq=False)
class Symbol:
    """A tensor. PIR has neither views nor writes, so a write gives the symbol another value."""

    value: Any
    memory: object = field(default_factory=object)
    is_contiguous: bool = True
    """False where that is not known."""


@dataclass(eq=False)
class Number:
    """A Python number that only the running program knows, as a tensor with no axes."""

    value: Any
    type: type

    @staticmethod
    def of(number: Any) -> Number:
        if isinstance(number, Number):
            return number
        if type(number) not in DTYPES:
            raise Untraceable(f"a {type(number).__name__} depends on a tensor's value")
        return Number(paddle.full([], number, DTYPES[type(number)]), type(number))


READS: dict[str, Callable[[Any], Any]] = {
    "shape": lambda value: paddle.Size(value.shape),
    "dtype": lambda value: value.dtype,
    "stop_gradient": lambda value: value.stop_gradient or not core._has_grad(),
    "element_size": lambda value: core.size_of_dtype(value.dtype),
    "type": lambda _: core.VarDesc.VarType.DENSE_TENSOR,
    "is_dense": lambda _: True,
    "_is_initialized": lambda _: True,
    **dict.fromkeys(("is_dist", "is_sparse", "is_sparse_coo", "is_sparse_csr", "is_selected_rows"), lambda _: False),
}
DATA_READS = (bool, operator.index)
VIEWS = names.words(
    "reshape transpose squeeze unsqueeze flatten slice strided_slice diagonal unbind split split_with_num real "
    "imag as_real as_complex expand view_shape view_dtype tensor_unfold index_select_strided _getitem_dygraph "
    "detach contiguous _tensor_use_gpudnn"
)
"""The ops that may share their first operand's memory. To name one too many costs only speed."""

_HAS_EFFECTS = re.compile(
    r"^(c_|p_send|p_recv|send|recv|all_|reduce$|reduce_scatter|broadcast$|barrier|print|assert|check_|save|load|memcpy|"
    r"share_|set$|as_strided|view_slice|rnn|cudnn_lstm|data_norm|spectral_norm|sparse_)|"
    r"flash_attn|efficient_attention|fused_(attention|feedforward|bn|batch_norm)|moving_average|_copy_to"
)
_OPERATORS = {
    getattr(operator, prefix + name): getattr(operator, name)
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
    for prefix in ("", "i")  # a tensor has no in-place operators
} | {getattr(operator, name): getattr(operator, name) for name in ("lt", "le", "eq", "ne", "gt", "ge")}


def _is_inexact(value: Any) -> bool:
    return bool(value.is_floating_point() or value.is_complex())


def is_tracked(value: Any) -> bool:
    return bool(core._has_grad() and not value.stop_gradient and _is_inexact(value))


def _operate(function: Any, left: Any, right: Any) -> Any:
    def convert(one: Any, other: Any) -> Any:
        if isinstance(one, Number):
            if not _is_inexact(other.value) and (one.type is not int or other.value.dtype == paddle.bool):
                raise Untraceable("a number from a tensor's value would change the result's dtype")
            return one.value.astype(other.value.dtype)
        if type(one) is int and other.value.dtype in (paddle.int32, paddle.int64):
            return paddle.full([], one, other.value.dtype)  # PIR's own operators would take it as a float
        return one.value if isinstance(one, Symbol) else one

    if (
        function is operator.pow
        and isinstance(left, Symbol)
        and type(right) in (int, float)
        and _is_inexact(left.value)
    ):
        return _C_ops.pow(left.value, right)
    return function(convert(left, right), convert(right, left))


def lower(operand: Any) -> Any:
    """With PIR values for its symbols and numbers."""
    if isinstance(operand, Symbol | Number):
        return operand.value
    if isinstance(operand, slice):
        return slice(lower(operand.start), lower(operand.stop), lower(operand.step))
    if isinstance(operand, tuple | list):
        return (list if isinstance(operand, list) else tuple)(map(lower, operand))
    return operand


def _get_item(tensor: Symbol, index: Any) -> Any:
    parts = indexing.parts_of(index)
    numbers = [part for part in parts if isinstance(part, Number)]
    if any(type(part) is bool for part in parts) or (
        numbers and not (indexing.is_basic(index, Number) and all(number.type is int for number in numbers))
    ):
        raise Untraceable("PIR does not index so as eager does")
    result = variable_index._getitem_static(tensor.value, lower(indexing.without_symbols(index, Number)))
    for axis, number in indexing.selections(index, Number, len(result.shape)):
        result = _C_ops.gather(result, number.value, axis)
    return _C_ops.assign(result) if result.is_same(tensor.value) else result


def _set_item(tensor: Symbol, index: Any, value: Any) -> Any:
    if not indexing.is_basic(index) or isinstance(value, Number):
        raise Untraceable("PIR does not write through such an index as eager does")
    return variable_index._setitem_static(_C_ops.assign(tensor.value), lower(index), lower(value))


def detach(tensor: Symbol) -> Any:
    result = _C_ops.assign(tensor.value)
    result.stop_gradient = True
    return result


def _linear(tensor: Symbol, weight: Symbol, bias: Symbol | None) -> Any:
    product = _C_ops.matmul(tensor.value, weight.value, False, False)
    return product if bias is None else _C_ops.add(product, bias.value)


_SPELLED_OUT: dict[str, Callable[..., Any]] = {
    "_getitem_dygraph": _get_item,
    "_setitem_dygraph": _set_item,
    "detach": detach,
    "linear": _linear,
    "clone": lambda tensor: _C_ops.assign(tensor.value),
    "contiguous": lambda tensor: tensor.value,
    "_tensor_use_gpudnn": lambda tensor, _: tensor.value,
}


def _is_spelled_out(statement: Statement) -> bool:
    return hasattr(statement.function, "__objclass__") or statement.function is _C_ops.linear


def writes(statement: Statement) -> bool:
    """Whether it changes its first operand."""
    return statement.role is Role.WRITE and statement.function not in _OPERATORS and statement.name != "contiguous"


def _static_op(statement: Statement) -> Any:
    name = statement.name
    if writes(statement):
        # Only where the op changes nothing but the values of its first operand, which it returns.
        result = statement.result
        if result is None or result.length >= 0 or name[:-1] in VIEWS or name == "assign_out_":
            return None
        name = name[:-1]
    is_shared = getattr(core.pir.ops, statement.name, None) is statement.function
    return getattr(core.pir.ops, name, None) if is_shared else None


def _is_inactive_dropout(statement: Statement) -> bool:
    is_test = statement.operands[3] if statement.name == "dropout" and not statement.keywords else None
    return isinstance(is_test, Constant) and is_test.value is True


def refusal(statement: Statement) -> str | None:
    name, function = statement.name, statement.function
    if statement.blocks or function in _OPERATORS:
        return None
    if statement.kind is Kind.READ:
        is_known = function in DATA_READS or name in READS or name in ("place", "is_contiguous")
        return None if is_known else "it reads more of a tensor than its layout"
    if _is_spelled_out(statement):
        return None if name in _SPELLED_OUT else "PIR has no such op"
    if statement.role is Role.RANDOM and not _is_inactive_dropout(statement):
        return "it draws random numbers"
    if _HAS_EFFECTS.search(name) or statement.result is None or (statement.writes and statement.role is Role.OP):
        return "it does more than compute its result"
    if name == "embedding" and getattr(statement.operands[-1], "value", None) is True:
        return "its gradient is sparse"
    return None if _static_op(statement) is not None else "PIR has no such op"


def build(statement: Statement, operands: list[Any]) -> Any:
    """The op's PIR values. For a write, the new value of its first operand."""
    if statement.function in _OPERATORS:
        return _operate(_OPERATORS[statement.function], *operands)
    if _is_spelled_out(statement):
        return _SPELLED_OUT[statement.name](*operands)
    positional, keywords = statement.split(lower(operands))
    keywords.pop("out", None)  # it is None, and PIR would log a warning
    return _static_op(statement)(*positional, **keywords)


_ARITHMETIC = {function: plain for function, plain in _OPERATORS.items() if plain.__name__ in ("add", "sub", "mul")}
_DIVISIONS = {function: plain for function, plain in _OPERATORS.items() if plain.__name__ in ("floordiv", "mod")}
_COMPARISONS = {getattr(operator, name) for name in ("lt", "le", "eq", "ne", "gt", "ge")}


def compute(function: Any, operands: list[Any]) -> Any:
    """A function of Python numbers, at least one of which is a `Number`."""
    if function in (operator.is_, operator.is_not):
        if any(one is None for one in operands):
            return function is operator.is_not
        if all(Number.of(one).type is bool for one in operands):
            function = operator.eq if function is operator.is_ else operator.ne
    numbers = [Number.of(one) for one in operands]
    kind = float if any(number.type is float for number in numbers) else int
    values = [number.value.astype(DTYPES[kind]) for number in numbers]
    if function in _COMPARISONS:
        return Number(function(*values), bool)
    if function in (bool, operator.truth, operator.not_):
        return Number(values[0] == 0 if function is operator.not_ else values[0] != 0, bool)
    if function in _ARITHMETIC:
        return Number(_ARITHMETIC[function](*values), kind)
    if function in _DIVISIONS and kind is int and type(operands[1]) is int and operands[1] > 0:
        return Number(_DIVISIONS[function](*values), int)
    if function in (int, operator.index) and kind is int and len(values) == 1:
        return Number(values[0], int)
    if function in (max, min) and len(values) == 2 and numbers[0].type is numbers[1].type is int:
        return Number((paddle.maximum if function is max else paddle.minimum)(*values), int)
    raise Untraceable("PIR cannot compute it as Python does")
