"""Which of PyTorch's callables can stand in an FX graph, and as what."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from legato.backends import indexing, names, torch_ops
from legato.backends.graph import Constant, Kind, Statement, is_attribute
from legato.frameworks.adapter import Role

_PLAIN_DATA = (
    bool,
    int,
    float,
    str,
    type(None),
    type(...),
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
)

SYMBOLIC = {
    getattr(operator, prefix + name): getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod")
    for prefix in ("", "i")
} | {operator.neg: operator.neg, max: torch.sym_max, min: torch.sym_min}
"""Functions of ints that a graph can compute on sizes."""
DECIDED = {
    operator.lt,
    operator.le,
    operator.eq,
    operator.ne,
    operator.gt,
    operator.ge,
    operator.not_,
    operator.truth,
    bool,
}
"""Functions of ints whose answer becomes a guard."""


def _is_printable(data: Any) -> bool:
    """FX writes constants into source text."""
    if type(data) is slice:
        return _is_printable((data.start, data.stop, data.step))
    return all(map(_is_printable, data)) if type(data) in (tuple, list, torch.Size) else type(data) in _PLAIN_DATA


def is_inert(statement: Statement) -> bool:
    """A dropout that returns its operand, which its decomposition would copy."""
    returns_operand = (
        statement.result is not None and statement.result.same_as is statement.operands[0]
        if statement.operands
        else False
    )
    is_constant = all(isinstance(one, Constant) for one in statement.operands[1:])
    return "dropout" in statement.name and returns_operand and is_constant and not _is_active_dropout(statement)


def _is_active_dropout(statement: Statement) -> bool:
    rest = statement.operands[1:]
    return "dropout" in statement.name and all(one.value for one in rest if isinstance(one, Constant))


def refusal(statement: Statement) -> str | None:
    if statement.blocks:
        return "an FX graph holds no control flow"
    if (reason := torch_ops.refusal(statement)) or statement.kind is Kind.READ:
        return reason
    if statement.role is Role.RANDOM and _is_active_dropout(statement):
        return "it draws random numbers"
    if not all(_is_printable(one.value) for one in statement.operands if isinstance(one, Constant)):
        return "FX cannot write one of its operands"
    return None


def needs_select(statement: Statement, arguments: Sequence[Any]) -> bool:
    if statement.kind is not Kind.OP or statement.name not in ("getitem", "__getitem__"):
        return False
    return indexing.is_basic(arguments[1], torch.SymInt) and not indexing.is_basic(arguments[1])


def select(tensor: Any, index: Any) -> Any:
    """`tensor[index]`."""
    result = tensor[indexing.without_symbols(index, torch.SymInt)]
    for axis, symbol in indexing.selections(index, torch.SymInt, result.dim()):
        result = result.select(axis, symbol)
    return result


def add_call(graph: Any, callee: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """A node that looks as Dynamo would have made it."""
    name = callee.__name__
    if is_attribute(callee):
        return graph.call_function(getattr, (*arguments, name))
    if hasattr(callee, "__objclass__") and getattr(torch.Tensor, name, None) is callee:
        if name in ("__getitem__", "__setitem__"):
            return graph.call_function(getattr(operator, name), arguments)
        return graph.call_method(name, arguments, keywords)
    if hasattr(callee, "__objclass__") or not _is_found_by_name(callee):
        callee = _wrapped(callee)
    return graph.call_function(callee, arguments, keywords)


def _is_found_by_name(callee: Any) -> bool:
    """FX calls a function by its name, which for some C functions leads to a Python one with other parameters."""
    name = torch.fx.node._get_qualified_name(callee)
    return callee is (names.resolve(name) or names.resolve(f"builtins.{name}"))


def _wrapped(callee: Any) -> Callable[..., Any]:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return callee(*arguments, **keywords)

    wrapper.__name__ = wrapper.__qualname__ = callee.__name__
    return wrapper
