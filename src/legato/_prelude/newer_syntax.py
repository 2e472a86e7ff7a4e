"""What the opcodes do that CPython has gained since 3.11."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from opcode import opmap
from types import CodeType, FunctionType
from typing import Any

from legato._core.intrinsics import call_unrecorded
from legato._prelude import BUILTINS

__builtins__ = BUILTINS

COMMON_CONSTANTS = (AssertionError, NotImplementedError, tuple, all, any, list, set, None, "", True, False, -1)


def _code_of_intrinsic(number: int, count: int) -> CodeType:
    """Code that applies an intrinsic to its arguments: a lambda's, with the instruction before the return replaced."""
    code = (lambda first: -first).__code__ if count == 1 else (lambda first, second: first is second).__code__
    instruction = bytes([opmap[f"CALL_INTRINSIC_{count}"], number])
    return code.replace(co_code=code.co_code[:-4] + instruction + code.co_code[-2:])


def make_type_parameter(operands: tuple[Any, ...], number: int, parent: FunctionType) -> Any:
    function = FunctionType(_code_of_intrinsic(number, len(operands)), parent.__globals__)
    function.__module__ = parent.__module__  # which a type alias takes for its own
    return function(*operands)


def run_intrinsic(operands: tuple[Any, ...], number: int, parent: FunctionType) -> Any:
    """For type parameters and aliases. Only CPython's own instruction can make them so that they evaluate lazily."""
    return call_unrecorded(make_type_parameter, operands, number, parent)


if sys.version_info >= (3, 14):
    from string.templatelib import Interpolation, Template

    def interpolation_of(value: Any, expression: str, spec: str, conversion: int) -> Interpolation[Any]:
        letters: Any = (None, "s", "r", "a")
        return Interpolation(value, expression, letters[conversion], spec)

    def template_of(strings: tuple[str, ...], interpolations: tuple[Interpolation[Any], ...]) -> Template:
        return Template(*_template_parts(strings, interpolations))

    def _template_parts(strings: tuple[str, ...], interpolations: tuple[Any, ...]) -> Iterator[Any]:
        for place, text in enumerate(strings):
            if text:
                yield text
            if place < len(interpolations):
                yield interpolations[place]

    def iterate_template(template: Template, /) -> Iterator[Any]:
        return _template_parts(template.strings, template.interpolations)

    ROWS: dict[Any, str] = {Interpolation: "pv", Template: "e"}
    SUBSTITUTES: dict[Any, Any] = {Template.__iter__: iterate_template}
    # For each type: the arguments that make an equal object.
    ARGUMENTS: dict[type, Any] = {
        Interpolation: lambda one: (one.value, one.expression, one.conversion, one.format_spec),
        Template: tuple,
    }
else:
    ROWS: dict[Any, str] = {}
    SUBSTITUTES: dict[Any, Any] = {}
    ARGUMENTS: dict[type, Any] = {}
