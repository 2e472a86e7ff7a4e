"""Which libraries a function of the script's may use, judged by its arguments and by the names in its code.

It is a guess, which decides only whether compiling is tried. It runs none of the program's code.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from legato import frameworks
from legato._finder import homes

OTHER_LIBRARY = "another library"
_MOST_VALUES = 400  # a function that reaches more is taken for a whole program
_ITEMS = 8  # of a container


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)


class _Survey:
    def __init__(self) -> None:
        self.uses: set[str] = set()
        self.names: set[str] = set()  # that the functions mention, as globals or as attributes
        self.namespaces: list[Mapping[str, Any]] = []  # of the script's own objects, classes and modules
        self.seen: dict[int, Any] = {}

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if len(self.seen) == _MOST_VALUES:
                self.uses.add(OTHER_LIBRARY)
            elif id(value) not in self.seen and type(value) not in (int, float, str):
                self.seen[id(value)] = value
                self._look_at(value)

    def add_attributes(self) -> None:
        """Each method that is found may mention further names."""
        count = 0
        while count < (count := len(self.seen)):
            self.add([namespace[name] for namespace in self.namespaces for name in namespace.keys() & self.names])

    def _look_at(self, value: Any) -> None:
        kind = type(value)
        if kind in (list, tuple):
            self.add(value[:_ITEMS])
        elif kind is dict:
            self.add(list(itertools.islice(value.values(), _ITEMS)))
        elif kind in (MethodType, staticmethod, classmethod, property):
            self.add(gc.get_referents(value))
        elif kind is FunctionType and homes.is_scripts(value):
            self._look_inside(value)
        elif frameworks.is_model_class(kind) or homes.is_optimizer(value):
            self.uses |= homes.FRAMEWORKS & {_module_of(base).partition(".")[0] for base in kind.__mro__}
        elif issubclass(kind, ModuleType):
            self._note_module(str(_vars(value).get("__name__")), value)
        elif kind in (FunctionType, BuiltinFunctionType):
            self._note_module(str(value.__module__ or _module_of(type(getattr(value, "__self__", None)))), value)
        else:
            self._note_module(_module_of(value if issubclass(kind, type) else kind), value)

    def _look_inside(self, function: FunctionType) -> None:
        names = set(_names_in(function.__code__))
        self.names |= names
        self.add(map(function.__globals__.get, names))
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                self.add([cell.cell_contents])

    def _note_module(self, name: str, value: Any) -> None:
        package = name.partition(".")[0]
        if f"{name}.".startswith(homes.DATA_PACKAGES):
            self.uses.add(OTHER_LIBRARY)
        elif package == "numpy" or package in homes.FRAMEWORKS:
            self.uses.add(package)
        elif package not in sys.stdlib_module_names and package != "legato":
            path = _vars(sys.modules.get(name)).get("__file__")
            if package == "__main__" or (path and homes.is_scripts_file(str(path))):
                kind = value if issubclass(type(value), type) else type(value)
                self.namespaces += map(_vars, [value, *kind.__mro__[:-1]])
            else:
                self.uses.add(OTHER_LIBRARY)


def _vars(value: Any) -> Mapping[str, Any]:
    """Unlike `vars`, it goes past a lazy module's or a proxy's own look-up."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _module_of(kind: type) -> str:
    return str(vars(type)["__module__"].__get__(kind))


def uses_of(function: FunctionType, args: tuple[Any, ...]) -> set[str]:
    """Of "numpy", the frameworks' names and `OTHER_LIBRARY`. The standard library does not count."""
    survey = _Survey()
    survey.add([*args, function])
    survey.add_attributes()
    return survey.uses
