"""The names by which a program can reach the frameworks' callables."""

from __future__ import annotations

import functools
import sys
from collections.abc import Collection
from typing import Any

from legato.frameworks.adapter import find


def words(text: str) -> Collection[str]:
    """The names in a text, in order."""
    return dict.fromkeys(text.split())


# Public ones first.
_NAMESPACES = words(
    "builtins operator math warnings numpy numpy.linalg numpy.fft numpy.random torch torch.nn.functional "
    "torch.linalg torch.fft torch.special torch.autograd paddle paddle.nn.functional paddle.linalg "
    "numpy._core.multiarray numpy._core.umath torch._C._nn torch._C._VariableFunctions torch._C "
    "torch._C._functorch torch._C._autograd paddle._C_ops paddle._legacy_C_ops paddle.base.core "
    "paddle.base.core.eager"
)
_CLASSES = words(
    "torch.Tensor torch._C._InferenceMode numpy.random.RandomState numpy.random.Generator paddle.Tensor "
    "paddle.base.core.Tracer paddle.base.core.AmpAttrs paddle.base.core.GlobalVarGetterSetterRegistry "
    "paddle.base.core.pir.Program"
)


def resolve(name: str) -> Any:
    """What a dotted name stands for among the modules that have been imported, or None."""
    first, _, rest = name.partition(".")
    return find(sys.modules.get(first), rest) if rest else sys.modules.get(first)


@functools.cache
def _index(namespace: str) -> dict[int, tuple[str, Any]]:
    owner = resolve(namespace)
    members = vars(owner) if hasattr(owner, "__dict__") else {name: getattr(owner, name) for name in dir(owner)}
    found: dict[int, tuple[str, Any]] = {}
    # By a callable's own name if it has that too, and else by the first that is not private.
    for name, member in sorted(members.items(), key=lambda item: item[0].startswith("_")):
        if callable(member) and (id(member) not in found or name == getattr(member, "__name__", None)):
            found[id(member)] = (f"{namespace}.{name}", member)
    return found


def name_of(callee: Any) -> str | None:
    """A dotted name that stands for this very object, and begins with a module's."""
    home = str(getattr(callee, "__module__", ""))
    if home.startswith("torch._ops.") and callable(callee):
        return f"torch.ops.{home.removeprefix('torch._ops.')}.{callee.__name__}"
    for namespace in _NAMESPACES:
        if resolve(namespace) is not None and (found := _index(namespace).get(id(callee))):
            return found[0]
    return None


@functools.cache
def _methods(owner: Any) -> dict[int, tuple[str, str]]:
    found: dict[int, tuple[str, str]] = {}
    for name, member in vars(owner).items():
        uses = {"get": member.fget, "set": member.fset} if isinstance(member, property) else {"call": member}
        found |= {id(getattr(one, "__func__", one)): (name, use) for use, one in uses.items() if callable(one)}
    return found


def method_of(callee: Any) -> tuple[str, str] | None:
    """For a function in a tensor's or a handle's class that does not say so: its name, and "call", "get" or "set"."""
    if hasattr(callee, "__objclass__") or name_of(callee) is not None:
        return None
    owners = filter(None, map(resolve, _CLASSES))
    return next((_methods(owner)[id(callee)] for owner in owners if id(callee) in _methods(owner)), None)
