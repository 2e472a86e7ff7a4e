"""One graph as the text of a whole file."""

from __future__ import annotations

import builtins
import collections
import keyword
import re
from collections.abc import Iterator
from typing import Any

from legato._export.code import INDENT, Code, pruned, values_about_layout
from legato._export.recorded import Input, Recorded
from legato._export.spelling import Spelling, Unspellable
from legato.backends import names
from legato.backends.compiler import framework_of
from legato.backends.graph import DTYPE_NAMES, Value, walk

WEIGHT_SUFFIXES = {"numpy": ".npz", "paddle": ".pdparams", "torch": ".pt"}

_HEADER = '''"""A graph that legato.export wrote. It needs only the framework.

`graph` does one segment's tensor work, for inputs like INPUTS. It returns the values that the program went on to use.
Run this file to try it on random inputs.
"""
'''
_FROM_ARRAY = {"numpy": "array.astype(dtype)", "paddle": "paddle.to_tensor(array).astype(dtype)"}
_FROM_ARRAY["torch"] = "torch.from_numpy(array).to(getattr(torch, dtype))"
_LOADS = {
    "numpy": "dict(zip(WEIGHTS, numpy.load(path).values()))",
    "paddle": "paddle.load(str(path))",
    "torch": "torch.load(path, weights_only=True)",
}
_RANDOM = '''
def random_tensor(framework, dtype, shape, scale=1.0):
    """Floats from 0 to `scale`, or zeros and ones, which are valid as indices and as masks."""
    is_inexact = "float" in dtype or "complex" in dtype
    array = numpy.asarray(RANDOM.random(shape) * scale if is_inexact else RANDOM.integers(2, size=shape))
{conversions}
'''
_MAIN = """
def main():
    results = graph(**random_inputs(){weights})
    for result in results if isinstance(results, tuple) else [results]:
        print(*((result.dtype, tuple(result.shape)) if hasattr(result, "shape") else [result]))


if __name__ == "__main__":
    main()
"""
_HANDLES = {
    "numpy.random.RandomState": "numpy.random.RandomState(0)",
    "numpy.random.Generator": "numpy.random.default_rng(0)",
    "torch.Generator": "torch.Generator()",
    "paddle.base.core.AmpAttrs": "paddle.base.core._get_amp_attrs()",
    "paddle.base.core.GlobalVarGetterSetterRegistry": "paddle.base.core.globals()",
    "paddle.base.core.Tracer": "paddle.framework._dygraph_tracer()",
    "paddle.base.core.pir.Program": "paddle.static.default_main_program()",
}
_RESERVED = re.compile(r"v\d+|missing_\d+|weights|numpy|torch|paddle|operator|math|warnings")


def _unique(name: str, taken: Any) -> str:
    return next(one for one in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))) if one not in taken)


def _identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", text)[-40:].strip("_")
    is_taken = keyword.iskeyword(name) or (hasattr(builtins, name) and name != "input") or _RESERVED.fullmatch(name)
    return name if name.isidentifier() and not is_taken else f"input_{name}"


class Script:
    def __init__(self, recorded: Recorded, target: str, stem: str, has_weights: bool) -> None:
        self._recorded, self._target, self._spelling = recorded, target, Spelling()
        needed: set[Value] = set()
        self._body = pruned(recorded.body, needed, values_about_layout(recorded.body.statements))
        values = [*recorded.inputs, *(value for one in walk(self._body.statements) for value in one.defined())]
        homes = collections.Counter(framework_of(value.type) for value in values if value.is_tensor and value.type)
        self.framework = min(homes, key=lambda home: (home == "numpy", -homes[home]), default="numpy")
        self.weights: dict[str, Any] = {}
        self._weights: dict[str, Value] = {}
        self._parameters: dict[str, Value] = {}
        self._texts: dict[Value, str] = {}
        for value, described in recorded.inputs.items():
            if value in needed:
                self._texts[value] = self._add_input(value, described)
        self.weights_file = stem + WEIGHT_SUFFIXES[self.framework] if has_weights and self.weights else None

    def _add_input(self, value: Value, described: Input) -> str:
        if value.is_tensor and described.live is not None and framework_of(type(described.live)) == self.framework:
            name = _unique(described.name, self.weights)
            self.weights[name], self._weights[name] = described.live, value
            return f"weights[{name!r}]" + ("[()]" if self._is_numpy_scalar(value) else "")
        if isinstance(described.example, type):
            for kind, text in _HANDLES.items():
                if "paddle" in kind and issubclass(described.example, names.resolve(kind) or ()):
                    return self._spelling.named(text)
        if any(statement.callee is value for statement in walk(self._body.statements)):
            return getattr(described.live, "__qualname__", described.name)
        name = _unique(_identifier(described.name), self._parameters)
        self._parameters[name] = value
        return name

    @staticmethod
    def _is_numpy_scalar(value: Value) -> bool:
        return value.type is not None and framework_of(value.type) == "numpy" and value.type.__name__ != "ndarray"

    def _signature(self, value: Value) -> str:
        live = self._recorded.inputs[value].live
        if live is not None:
            return repr((framework_of(type(live)), str(live.dtype).rpartition(".")[2], tuple(live.shape)))
        return repr((framework_of(value.type or object), DTYPE_NAMES.get(value.dtype), value.sizes))

    def _example(self, name: str, value: Value, code: Code) -> str:
        described = self._recorded.inputs[value]
        if value.is_tensor and (value.dtype in DTYPE_NAMES or described.live is not None):
            return f"random_tensor(*INPUTS[{name!r}])" + ("[()]" if self._is_numpy_scalar(value) else "")
        for kind, text in _HANDLES.items():
            if isinstance(described.example, type) and issubclass(described.example, names.resolve(kind) or ()):
                return self._spelling.named(text)
        try:
            if described.example is not None and not isinstance(described.example, type):
                return self._spelling.constant(described.example)
        except Unspellable:
            pass
        return code.stub(f"an example of {described.name}") + "()"

    def _table(self, title: str, values: dict[str, Value]) -> Iterator[str]:
        yield f"{title} = {{"
        yield from (f"{INDENT}{name!r}: {self._signature(value)}," for name, value in values.items() if value.is_tensor)
        yield "}"

    def _weights_function(self) -> Iterator[str]:
        yield "def load_weights():"
        if self.weights_file is None:
            yield INDENT + '"""The weights were not exported, so these are random."""'
            yield INDENT + "return {name: random_tensor(*kind, scale=0.01) for name, kind in WEIGHTS.items()}"
        else:
            self._spelling.modules.add("pathlib")
            yield INDENT + f"path = pathlib.Path(__file__).with_name({self.weights_file!r})"
            yield INDENT + f"return {_LOADS[self.framework]}"

    def _functions(self) -> Iterator[str]:
        code = Code(self._body, self._texts, self._spelling)
        parameters = [*self._parameters, *(["weights"] if self.weights else [])]
        yield "\n".join([f"def graph({', '.join(parameters)}):", *(INDENT + line for line in code.lines())])
        examples = [
            f"{INDENT * 2}{name!r}: {self._example(name, one, code)}," for name, one in self._parameters.items()
        ]
        for name, what in code.missing.items():
            message = f"{what} could not be exported; define it here"
            yield f"def {name}(*arguments, **keywords):\n{INDENT}raise NotImplementedError({message!r})"
        if self.weights:
            yield "\n".join(self._weights_function())
        yield "\n".join(["def random_inputs():", INDENT + "return {", *examples, INDENT + "}"])
        tensors = (value for value in self._texts if value.is_tensor and value.type)
        *others, last = sorted({self.framework, *(framework_of(value.type or object) for value in tensors)})
        conversions = [f"{INDENT}if framework == {one!r}:\n{INDENT * 2}return {_FROM_ARRAY[one]}" for one in others]
        self._spelling.modules.update(("numpy", last, *others))
        yield _RANDOM.format(conversions="\n".join([*conversions, f"{INDENT}return {_FROM_ARRAY[last]}"])).strip()
        yield _MAIN.format(weights=", weights=load_weights()" if self.weights else "").strip()

    def text(self) -> str:
        functions = list(self._functions())
        lines = [_HEADER, *(f"import {module}" for module in sorted(self._spelling.modules)), ""]
        lines += [
            f"TARGET = {self._target!r}",
            f"START = {self._recorded.start!r}",
            "RANDOM = numpy.random.default_rng(0)",
        ]
        lines += [
            "",
            "# Each tensor's framework, dtype and shape, as recorded.",
            *self._table("INPUTS", self._parameters),
        ]
        lines += self._table("WEIGHTS", self._weights) if self.weights else ()
        return "\n\n\n".join(["\n".join(lines), *functions]) + "\n"
