"""Paddle converts a function's source, and runs its decorators again. It is to convert what Legato's stand for."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from legato import _core
from legato._tracers.wrappers import wrapped_by

_DECORATORS = ("jit", "capture_control_flow", "disable", "leaf")
_OPTIONS = "___jit_transform_options___"


def _plain(callee: Any) -> Any:
    """One of Paddle's own markers on a wrapper must stay in sight."""
    while (inner := wrapped_by(callee)) is not None and getattr(callee, _OPTIONS, None) is getattr(
        inner, _OPTIONS, None
    ):
        callee = inner
    return callee


def _in_its_module(function: Any) -> Any:
    """Paddle converts a function only if its module has it. There it may stand as a wrapper, with its code."""
    if type(function) is not FunctionType:
        return function
    found: Any = function.__globals__
    for name in function.__qualname__.split("."):
        found = (found if type(found) is dict else getattr(found, "__dict__", {})).get(name)
    found = found.__func__ if isinstance(found, staticmethod) else found
    return found if found is not None and _plain(found) is function else function


def _unwrapping(theirs: Callable[[Any], Any], choose: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(theirs)
    def unwrap_decorators(callee: Any) -> Any:
        decorators, inner = theirs(_plain(callee))
        return decorators, callee if _plain(inner) is callee else choose(_plain(inner))

    return unwrap_decorators


def _resolve(node: ast.expr, names: dict[str, Any]) -> Any:
    if isinstance(node, ast.Call):
        return _resolve(node.func, names)
    if isinstance(node, ast.Attribute):
        return getattr(_resolve(node.value, names), node.attr, None)
    return names.get(node.id) if isinstance(node, ast.Name) else None


def _without_decorators(source: str, function: Any) -> str:
    """Blank lines take the place of Legato's. Through a decorator, Paddle would pass only positional arguments."""
    legato = sys.modules["legato"]
    ours = [getattr(legato, name) for name in _DECORATORS]
    # An enclosing function may have imported them.
    names = {"legato": legato, **dict(zip(_DECORATORS, ours, strict=True)), **getattr(function, "__globals__", {})}
    lines = source.split("\n")
    for node in ast.walk(ast.parse(source)):
        for decorator in node.decorator_list if isinstance(node, ast.FunctionDef) else ():
            found = _resolve(decorator, names)
            # `jit(**options)` gives a partial, which may be kept under a name.
            if (
                any(found is one for one in ours)
                or getattr(getattr(found, "func", None), "__module__", "") == "legato._jit"
            ):
                first, last = decorator.lineno - 1, decorator.end_lineno or decorator.lineno
                lines[first:last] = [""] * (last - first)
    return "\n".join(lines)


def install() -> None:
    import paddle
    from paddle.jit import api
    from paddle.jit.dy2static import convert_call_func, program_translator

    _core.add_symbolic_test(lambda: not paddle.in_dynamic_mode())
    _core.add_frame_compiler(paddle.framework.core.set_eval_frame)
    unwrap, source_of = program_translator.unwrap_decorators, program_translator.func_to_source_code

    @functools.wraps(source_of)
    def func_to_source_code(function: Any, *args: Any, **keywords: Any) -> str:
        source: str = source_of(function, *args, **keywords)
        return _without_decorators(source, inspect.unwrap(function)) if "@" in source else source

    api.unwrap_decorators = _unwrapping(unwrap, lambda function: function)
    convert_call_func.unwrap_decorators = _unwrapping(unwrap, _in_its_module)
    program_translator.func_to_source_code = func_to_source_code
