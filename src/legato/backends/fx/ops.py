"""Which of PyTorch's callables can stand in an FX graph, and as what."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from legato.backends import indexing, names
from legato.backends.graph import Constant, Kind, Statement, is_attribute
from legato.frameworks.adapter import Role

# What a fake tensor answers as the real one will.
_READS = names.words(
    "shape size numel nelement stride __len__ nbytes dim ndim ndimension dtype device layout element_size "
    "itemsize requires_grad get_device is_contiguous is_complex is_floating_point is_signed is_conj is_neg "
    "is_same_size result_type is_cpu is_cuda is_xpu is_mps is_meta is_xla is_mtia is_sparse is_sparse_csr "
    "is_mkldnn is_nested is_quantized"
)
_BEYOND_VALUES = names.words(
    "data grad _grad _base retain_grad requires_grad_ detach_ set_ numpy as_strided as_strided_ as_strided_copy "
    "as_strided_scatter pin_memory record_stream apply_ map_ map2_ from_numpy frombuffer"
)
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
_DIVISIONS = {"div", "div_", "floor_divide", "floor_divide_", "remainder", "remainder_", "fmod", "fmod_"}
_NORMS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm", "instance_norm"}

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
    if statement.kind is Kind.READ:
        return None if statement.name in _READS else "it reads more of a tensor than its layout"
    if statement.name in _BEYOND_VALUES or statement.name == "__set__":
        return "it works on a tensor's storage or on autograd's graph"
    if isinstance(statement.function, type) or str(getattr(statement.function, "__module__", "")).startswith(
        "torch._ops"
    ):
        return "it is a legacy constructor, or an op that may have effects"
    if statement.role is Role.RANDOM and _is_active_dropout(statement):
        return "it draws random numbers"
    if not all(_is_printable(one.value) for one in statement.operands if isinstance(one, Constant)):
        return "FX cannot write one of its operands"
    return None


def hazard(op: Any, arguments: Mapping[str, Any]) -> str | None:
    """Why a compiled ATen op might not do what eager's does with these arguments."""
    name = op.overloadpacket.__name__
    is_inert = arguments.get("dropout_p", arguments.get("dropout")) == 0 or arguments.get("train") is False
    if torch.Tag.nondeterministic_seeded in op.tags and not is_inert and arguments.get("training") is not False:
        return "it draws random numbers"
    if torch.Tag.inplace_view in op.tags and name not in ("squeeze_", "unsqueeze_", "transpose_", "t_"):
        return "it changes a tensor's layout"
    divisor = arguments.get("other")
    if name in _DIVISIONS and not any(map(_is_inexact, (arguments.get("self"), divisor))):
        is_true_division = name.startswith("div") and arguments.get("rounding_mode") is None
        if not is_true_division and not (type(divisor) is int and divisor != 0):
            return "a division of integers must raise if the divisor is zero"
    if name.startswith("embedding") and arguments.get("sparse"):
        return "its gradient is sparse"
    return None


def _is_inexact(value: Any) -> bool:
    return value.is_floating_point() or value.is_complex() if isinstance(value, torch.Tensor) else type(value) is float


def written_by(op: Any, arguments: Mapping[str, Any]) -> list[Any]:
    schema = op._schema
    targets = [one.name for one in schema.arguments if one.alias_info is not None and one.alias_info.is_write]
    if op.overloadpacket.__name__ in _NORMS and arguments.get("training", arguments.get("use_input_stats")):
        targets += ["running_mean", "running_var"]
    leaves = torch.utils._pytree.tree_leaves([arguments.get(name) for name in targets])
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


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
