"""Dynamo cannot follow C callables of Legato's, so it traces what they stand for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from legato import _core, _markers
from legato._core import intrinsics
from legato.compat import _view


def _call(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return function(*args, **keywords)


def _nothing(*args: Any, **keywords: Any) -> None:
    """For a hint that is meant for Legato alone."""


_SUBSTITUTES: dict[int, Callable[..., Any]] = {
    id(intrinsics.call_disabled): _call,
    id(intrinsics.call_leaf): _call,
    id(intrinsics.graph_break): _nothing,
    id(_markers.mark_dynamic): _nothing,
}


def install() -> None:
    from torch._C._dynamo.eval_frame import set_eval_frame
    from torch._dynamo import trace_rules
    from torch._dynamo.guards import GuardBuilder
    from torch._dynamo.source import AttrSource
    from torch._dynamo.variables import UserFunctionVariable
    from torch._dynamo.variables.builder import VariableBuilder

    _core.add_frame_compiler(set_eval_frame)
    theirs = VariableBuilder._wrap

    @functools.wraps(theirs)
    def wrap(builder: Any, value: Any) -> Any:
        if id(value) in _SUBSTITUTES:
            builder.install_guards(GuardBuilder.ID_MATCH)
            return UserFunctionVariable(_SUBSTITUTES[id(value)])
        is_compiled = type(value) is _core.Compiled
        if not is_compiled and not issubclass(type(value), _view.View):
            return theirs(builder, value)
        name = "_target" if is_compiled else "_orig_mod"
        builder.install_guards(GuardBuilder.TYPE_MATCH)
        return VariableBuilder(builder.tx, AttrSource(builder.source, name))(getattr(value, name))

    VariableBuilder._wrap = wrap
    trace_rules.add(_view)  # whose own frames would get the module for `self`
