"""Constants and calls as Python source. Nothing of the user's is written but through `repr`."""

from __future__ import annotations

import enum
import math
import operator
import sys
import types
from collections.abc import Sequence
from typing import Any

from legato import _core
from legato._core.intrinsics import require_truth
from legato.backends import names
from legato.backends.graph import is_attribute

_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@"}
_BINARY |= {"and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_BINARY |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_UNARY = {"neg": "-", "pos": "+", "invert": "~"}
_GETS_ITEM = ("getitem", "__getitem__", "_getitem_dygraph")
_SETS_ITEM = ("setitem", "__setitem__", "_setitem_dygraph")
_FUNCTIONAL = "paddle.nn.functional"
_SAME_OPERANDS = {
    "paddle": "abs cos erf exp log rsqrt sin sqrt square tanh add subtract multiply divide maximum minimum pow cast "
    "reshape transpose concat stack unsqueeze expand tile flatten scale mean matmul",
    _FUNCTIONAL: "relu relu6 sigmoid silu gelu softmax log_softmax hardswish hardsigmoid leaky_relu linear",
}
# Paddle's ops and their public functions. The operands that these lack must be as given.
_PADDLE_FUNCTIONS: dict[str, tuple[str, dict[int, str]]] = {
    **{name: (f"{home}.{name}({{all}})", {}) for home, words in _SAME_OPERANDS.items() for name in words.split()},
    "conv2d": (_FUNCTIONAL + ".conv2d({0}, {1}, None, {2}, {3}, {5}, {6}, {7})", {4: "'EXPLICIT'"}),
    "embedding": (_FUNCTIONAL + ".embedding({0}, {1}, sparse={3})", {2: "-1"}),
    "dropout": (_FUNCTIONAL + ".dropout({0}, {2}, training=False, mode={4})", {1: "None", 3: "True"}),
}


def _arguments(operands: Sequence[str], keywords: Sequence[str]) -> str:
    prefixes = [""] * (len(operands) - len(keywords)) + [f"{word}=" for word in keywords]
    return ", ".join(prefix + one for prefix, one in zip(prefixes, operands, strict=True))


class Unspellable(Exception):
    """The object has no name outside this process."""


class Spelling:
    def __init__(self) -> None:
        self.modules: set[str] = set()
        """Those that the text so far needs."""

    def named(self, name: str) -> str:
        module = name.partition(".")[0]
        if module == "builtins":
            return name.partition(".")[2]
        self.modules.add(module)
        return name

    def constant(self, value: Any) -> str:
        kind = type(value)
        if value is None or value is ... or kind in (bool, int, str, bytes, range):
            return "..." if value is ... else repr(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else f"float('{value}')"
        if kind is complex:
            return f"complex({self.constant(value.real)}, {self.constant(value.imag)})"
        if isinstance(value, tuple | list | slice):
            items = (value.start, value.stop, value.step) if isinstance(value, slice) else value
            return self.pack(kind, [self.constant(item) for item in items])
        if isinstance(value, int | str) and (isinstance(value, enum.Enum) or kind.__module__ != "numpy"):
            return int.__repr__(value) if isinstance(value, int) else str.__repr__(value)
        if name := names.name_of(value):
            return self.named(name)
        return self._framework_constant(value)

    def _framework_constant(self, value: Any) -> str:
        kind, home = type(value), type(value).__module__.partition(".")[0]
        if home == "numpy" and isinstance(value, sys.modules[home].dtype):
            return f"{self.named('numpy.dtype')}({str(value)!r})"
        if home == "numpy" and isinstance(value, sys.modules[home].generic):
            return f"{self.constant(kind)}({self.constant(value.item())})"
        if home == "torch" and kind.__name__ == "device":
            return f"{self.named('torch.device')}({str(value)!r})"
        if home == "paddle" and kind.__name__.endswith("Place"):
            device = str(value).removeprefix("Place(").removesuffix(")")
            return (
                self.named("paddle.CPUPlace") + "()"
                if device == "cpu"
                else f"paddle.framework._get_paddle_place({device!r})"
            )
        if home in ("torch", "paddle"):
            member = getattr(value, "name", "")
            for name in (str(value), f"paddle.base.core.{kind.__qualname__}.{member}"):
                if _core.same_value(value, names.resolve(name)):
                    return self.named(name)
        raise Unspellable(getattr(value, "__qualname__", kind.__qualname__))

    def pack(self, kind: type, items: Sequence[str]) -> str:
        if kind is slice:
            return f"slice({', '.join(items)})"
        if issubclass(kind, list):
            return f"[{', '.join(items)}]"
        return f"({', '.join(items)}{',' if len(items) == 1 else ''})"

    def index(self, value: Any) -> str:
        """A constant, as it stands between brackets."""
        if isinstance(value, slice):
            parts = ["" if one is None else self.constant(one) for one in (value.start, value.stop, value.step)]
            return ":".join(parts).removesuffix(":")
        if type(value) is tuple and value and not any(isinstance(item, tuple) for item in value):
            return ", ".join(map(self.index, value)) + ("," if len(value) == 1 else "")
        return self.constant(value)

    def call(self, callee: Any, operands: Sequence[str], keywords: Sequence[str], index: str | None) -> str:
        """`index` is the second operand as `index` spells it, if that is a constant."""
        name = getattr(callee, "__name__", "")
        is_operator = getattr(operator, name, None) is callee
        is_method = hasattr(callee, "__objclass__") or names.method_of(callee) is not None
        if name in _GETS_ITEM and (is_operator or is_method):
            return f"{operands[0]}[{index or operands[1]}]"
        if name in _SETS_ITEM and (is_operator or is_method):
            return f"{operands[0]}[{index or operands[1]}] = {operands[2]}"
        if is_operator and name in _BINARY:
            return f" {_BINARY[name]} ".join(f"({one})" if one.startswith("-") else one for one in operands)
        if is_operator and name in _UNARY:
            return _UNARY[name] + operands[0]
        if callee is types.GetSetDescriptorType.__set__:
            return f"{operands[1]}.{operands[0]} = {operands[2]}"
        if callee is require_truth:
            return f"assert bool({operands[1]}({_arguments(operands[2:], keywords)})) is {operands[0]}"
        if is_attribute(callee):
            return f"{operands[0]}.{name}"
        count = len(operands) - len(keywords)
        if not all(word.isidentifier() for word in keywords):
            raise Unspellable(name)
        named = [
            f"{word}={one}"
            for word, one in zip(keywords, operands[count:], strict=True)
            if (word, one) != ("out", "None")
        ]
        if is_method:
            return self._method_call(callee, operands[0], [*operands[1:count], *named])
        return self._function_call(callee, operands[:count], named)

    def _method_call(self, callee: Any, owner: str, arguments: Sequence[str]) -> str:
        if found := names.method_of(callee):
            name, use = found
            if use != "call":
                return f"{owner}.{name}" if use == "get" else f"{owner}.{name} = {arguments[0]}"
        else:
            name, kind = callee.__name__, callee.__objclass__
            # A subclass in Python may take other arguments under the same name.
            if getattr(names.resolve("torch.Tensor") if kind.__name__ == "TensorBase" else kind, name) is not callee:
                return f"{self.constant(kind)}.{name}({', '.join([owner, *arguments])})"
        return (
            f"{owner if owner.isidentifier() or owner.endswith(']') else f'({owner})'}.{name}({', '.join(arguments)})"
        )

    def _function_call(self, callee: Any, positional: Sequence[str], named: Sequence[str]) -> str:
        name, arguments = getattr(callee, "__name__", ""), ", ".join([*positional, *named])
        if name in _PADDLE_FUNCTIONS and names.resolve(f"paddle._C_ops.{name}") is callee and not named:
            template, required = _PADDLE_FUNCTIONS[name]
            if all(positional[place] == text for place, text in required.items()):
                return self.named(template).format(*positional, all=arguments.removesuffix(", None"))
        return f"{self.constant(callee)}({arguments})"
