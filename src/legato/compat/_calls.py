"""What the core keeps of the calls of `to_static`'s results, and what it needs to know for that."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.jit.dy2static import program_translator

_IS_ENABLED = functools.partial(getattr, program_translator.ProgramTranslator(), "enable_to_static")
_DESCRIBERS: dict[type, Callable[[Any], Any]] = {
    paddle.Tensor: operator.attrgetter("shape", "dtype", "stop_gradient"),
    paddle.base.framework.EagerParamBase: operator.attrgetter("shape", "dtype", "stop_gradient"),
    np.ndarray: operator.attrgetter("shape", "dtype"),
}


class DropIn(NamedTuple):
    """`csrc/python/drop_in.h` reads these by position. All callables but `fallback` are C, since a hit calls them."""

    is_enabled: Callable[[], bool]
    last_calls: dict[Any, Any] | None
    """By a weak reference to a first argument of `owner_type`, or else under None."""
    forget: Callable[[Any], Any] | None
    """Takes such a reference when its object dies."""
    owner_type: type
    read_mode: Callable[[Any], Any] | None
    """What to keep of the instance's state."""
    describers: dict[type, Callable[[Any], Any]]
    """What to keep of a tensor, by its exact type."""
    converted: type | None
    """A call with an argument of this type goes to `fallback`."""
    fallback: Callable[..., Any] | None
    """Gets the compiled function, what it has raised or None, and the arguments. An error that it returns stands."""
    takes_all: bool = False
    """Every call goes to `fallback`."""


class Call(NamedTuple):
    """With an InputSpec for each tensor."""

    args: tuple[Any, ...]
    keywords: dict[str, Any]
    was_training: bool | None


def drop_in(keeps_calls: bool, is_layers: bool, fallback: Callable[..., Any] | None) -> DropIn:
    """Only `full_graph=True` has a `fallback`. `is_layers` is false for a method of any other object."""
    calls: dict[Any, Any] = {}
    return DropIn(
        is_enabled=_IS_ENABLED,
        last_calls=calls if keeps_calls else None,
        forget=calls.pop,
        owner_type=paddle.nn.Layer,
        read_mode=operator.attrgetter("training") if fallback and is_layers else None,
        describers=_DESCRIBERS if keeps_calls else {},
        converted=np.ndarray if fallback else None,
        fallback=fallback,
    )


def _spec(shape: Any, dtype: Any, stop_gradient: bool = True) -> Any:
    return paddle.static.InputSpec(list(shape), dtype, stop_gradient=stop_gradient)


def _rebuilt(described: Any) -> Any:
    """The reverse of `DropIn::Walk::describe`."""
    if type(described) is not tuple:
        return described
    kind, parts, *keys = described
    if kind is None:
        return _spec(*parts)
    items = list(map(_rebuilt, parts))
    if keys:
        return (
            dict(zip(keys[0], items, strict=True))
            if hasattr(kind, "default_factory")
            else kind(zip(keys[0], items, strict=True))
        )
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def last_call(fields: DropIn | None, owner: Any) -> Call | None:
    """`owner` is the instance that was passed as the first argument, if any."""
    calls = (fields and fields.last_calls) or {}
    if (kept := calls.get(None if owner is None else weakref.ref(owner))) is None:
        return None
    described, names, mode = kept
    values = tuple(map(_rebuilt, described))
    count = len(values) - len(names or ())
    return Call(values[:count], dict(zip(names or (), values[count:], strict=True)), mode)
