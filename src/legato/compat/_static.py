"""`to_static`: Paddle's own StaticFunction, with Legato behind its call."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import paddle
from paddle.jit.dy2static import program_translator
from paddle.jit.dy2static.utils import ENV_ENABLE_SOT, Backend, infer_use_cinn_backend

from legato import _core
from legato._jit import jit
from legato.compat import _calls

_OWN_BACKENDS = ("native", "replay", "paddle")
# Looked up on import, where a failure leaves `to_static` to Paddle.
_backend_named, _CINN, _PHI = Backend.from_arg, Backend.CINN, Backend.PHI
_SLOTS = ("_legato_call",)
_HOME = os.path.dirname(paddle.__file__) + os.sep
# Where the functions lie that work only in a static program.
_STATIC_FILES = tuple(_HOME + path for path in ("static" + os.sep, f"base{os.sep}backward.py"))


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Those of `to_static`."""

    input_spec: Any
    build_strategy: Any
    backend: Any
    keywords: dict[str, Any]

    @property
    def is_full_graph(self) -> bool:
        asked = self.keywords.get("full_graph")
        return not ENV_ENABLE_SOT.get() if asked is None else bool(asked)

    def for_paddle(self) -> dict[str, Any]:
        strategy = self.build_strategy or paddle.static.BuildStrategy()
        asked = _backend_named(None if self.backend in _OWN_BACKENDS else self.backend)
        backend = _CINN if infer_use_cinn_backend(asked, strategy) else _PHI
        return {"build_strategy": strategy, "backend": backend, "property": self.keywords.get("property", False)}

    def for_jit(self) -> dict[str, Any]:
        if self.backend == "paddle":
            return {"backend": "paddle", "build_strategy": self.build_strategy}
        if self.backend in _OWN_BACKENDS:
            return {"backend": self.backend}
        if self.for_paddle()["backend"] is _CINN:
            return {"backend": "paddle", "cinn": True, "build_strategy": self.build_strategy}
        return {}


class StaticFunction(program_translator.ASTStaticFunction):  # type: ignore[misc]
    """Paddle's part of it is set up only when something asks for a static program."""

    __slots__ = _SLOTS

    def __init__(self, function: Any, call: Any, arguments: Arguments) -> None:
        self.__wrapped__, self._legato_call, self._arguments = function, call, arguments
        self.__doc__, self.__module__ = function.__doc__, getattr(function, "__module__", "")

    def __get__(self, instance: Any, owner: Any = None) -> StaticFunction:
        if instance is None or type(self.__wrapped__) is not FunctionType:
            return self
        return StaticFunction(
            MethodType(self.__wrapped__, instance), MethodType(self._legato_call, instance), self._arguments
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__"):
            return getattr(self.__wrapped__, name)
        if name.startswith("__") or "_input_spec" in vars(self):
            raise AttributeError(f"a function from to_static has no attribute {name!r}")
        function, instance, patched_name = self.__wrapped__, self.class_instance, vars(self).get("_patched_name")
        super().__init__(
            function if instance is None else function.__func__,
            self._arguments.input_spec,
            **self._arguments.for_paddle(),
        )
        self._class_instance, self._patched_name = None if instance is None else weakref.ref(instance), patched_name
        # A program dies with its StaticFunction, so one that `__get__` has made stays on its object from now on.
        in_class = getattr(type(instance), self.__name__, None) if instance is not None else None
        if isinstance(in_class, StaticFunction) and in_class.__wrapped__ is function.__func__:
            vars(instance).setdefault(self.__name__, self)
        return getattr(self, name)

    def __reduce__(self) -> Any:
        """By name where that leads to it, as for a function or a method."""
        if type(self._legato_call) is MethodType:
            return getattr, (self.class_instance, self.__name__)
        with contextlib.suppress(AttributeError, KeyError):
            if operator.attrgetter(self.__qualname__)(sys.modules[self.__module__]) is self:
                return self.__qualname__
        kept = self._arguments.input_spec, self._arguments.backend, self._arguments.keywords
        return restore, (self._legato_call, *kept), {"_patched_name": vars(self).get("_patched_name")}

    # Paddle's would drop the compiled function. Without one, `copy` goes by `__reduce__`.
    __deepcopy__ = None

    @property
    def class_instance(self) -> Any:
        return self.__wrapped__.__self__ if isinstance(self.__wrapped__, MethodType) else None

    @property
    def dygraph_function(self) -> Any:
        return self.__wrapped__

    def rollback(self) -> Any:
        """Returns the original function. A method is also put back on its object."""
        if self.class_instance is not None:
            setattr(self.class_instance, vars(self).get("_patched_name") or self.__name__, self.__wrapped__)
        return self.__wrapped__

    @property
    def program_cache(self) -> Any:
        self._trace_last_call()
        return self._program_cache

    def get_traced_count(self) -> int:
        return len(self.program_cache)

    def concrete_program_specify_input_spec(
        self, input_spec: Any = None, with_hook: bool = False, is_prim_infer: bool = False
    ) -> Any:
        """With no `input_spec` anywhere, the program is made for the arguments of this instance's last call."""
        options = {"with_hook": with_hook, "is_prim_infer": is_prim_infer}
        if input_spec is None and (program := self._trace_last_call(**options)) is not None:
            return program
        return super().concrete_program_specify_input_spec(input_spec, **options)

    def _trace_last_call(self, **options: bool) -> Any:
        """The concrete program, or None if no call is known."""
        owner = self._legato_call.__self__ if type(self._legato_call) is MethodType else None
        if (call := _calls.last_call(_compiled_in(self._legato_call)._drop_in, owner)) is None:
            return None
        args, keywords = self.function_spec.unified_args_and_kwargs(call.args, call.keywords)
        # Paddle names the inputs of a program only where it is given data.
        arrays = paddle.utils.map_structure(lambda one: np.empty(0) if _is_spec(one) else one, (args, keywords))
        named_args, named_keywords = self.function_spec.args_to_input_spec(*arrays)
        flatten = paddle.utils.flatten
        for spec, named in zip(flatten((args, keywords)), flatten((named_args, named_keywords or {})), strict=True):
            if _is_spec(spec):
                spec.name = named.name
        with _in_mode(self.class_instance, call.was_training):
            return self.get_concrete_program(*args, **keywords, is_train=self._is_train_mode(), **options)[0]


# The slot itself, so that no Python frame lies between the caller and the compiled function.
StaticFunction.__call__ = vars(StaticFunction)["_legato_call"]


def _is_spec(value: Any) -> bool:
    return isinstance(value, paddle.static.InputSpec)


@contextlib.contextmanager
def _in_mode(layer: Any, training: bool | None) -> Iterator[None]:
    """Under `full_graph=True` Paddle traces during the call, so a later `train()` or `eval()` changes nothing."""
    differs = layer is not None and training not in (None, layer.training)
    modes = [(part, part.training) for part in layer.sublayers(include_self=True)] if differs else []
    try:
        for part, _ in modes:
            part.training = training
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def _needs_static_mode(error: BaseException) -> bool:
    """Whether it was raised below a function of Paddle's that only builds programs, with no user code between."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = frame.f_code.co_filename
        if file.startswith(_STATIC_FILES) or frame.f_code.co_qualname.startswith("_static_only_."):
            return isinstance(error, Exception)
        if not file.startswith(_HOME):
            break
    return False


class _FullGraph:
    """What `full_graph=True` accepts and eager does not: arrays for tensors, and the functions of `paddle.static`."""

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._paddles: Any = None

    def __call__(self, compiled: Any, error: BaseException | None, /, *args: Any, **keywords: Any) -> Any:
        if error is not None and not _needs_static_mode(error):
            return error
        if error is None and self._paddles is None:
            args, keywords = paddle.utils.map_structure(
                lambda one: paddle.to_tensor(one) if type(one) is np.ndarray else one, (args, keywords)
            )
            return compiled(*args, **keywords)
        function = compiled._target
        if self._paddles is None:
            spec, options = self._arguments.input_spec, self._arguments.for_paddle()
            self._paddles = program_translator.ASTStaticFunction(function, spec, **options)
            _core.set_drop_in(compiled, compiled._drop_in._replace(takes_all=True))
        if _is_unbound_method(function, args):
            return self._paddles.__get__(args[0], type(args[0]))(*args[1:], **keywords)
        return self._paddles(*args, **keywords)


def _is_unbound_method(function: Any, args: tuple[Any, ...]) -> bool:
    is_first_self = type(function) is FunctionType and function.__code__.co_varnames[:1] == ("self",)
    return is_first_self and bool(args) and isinstance(args[0], paddle.nn.Layer)


def _compiled_in(call: Any) -> Any:
    return call.__func__ if type(call) is MethodType else call


def _in_front_of(call: Any, arguments: Arguments) -> StaticFunction:
    function = _compiled_in(call)._target
    return StaticFunction(
        MethodType(function, call.__self__) if type(call) is MethodType else function, call, arguments
    )


def _wrap(call: Any, arguments: Arguments) -> StaticFunction:
    compiled = _compiled_in(call)
    is_layers = not hasattr(compiled, "__self__") or isinstance(compiled.__self__, paddle.nn.Layer)
    fallback = _FullGraph(arguments) if arguments.is_full_graph else None
    _core.set_drop_in(compiled, _calls.drop_in(arguments.input_spec is None, is_layers, fallback))
    return _in_front_of(call, arguments)


def prepare_to_save(layer: Any) -> None:
    """`paddle.jit.save` looks for an `input_spec` on a StaticFunction, so one behind `jit` gets a new front."""
    forward = layer.forward
    if isinstance(forward, _core.Compiled) and isinstance(forward._target, program_translator.StaticFunction):
        hidden = forward._target
        layer.forward = StaticFunction(hidden.dygraph_function, forward, Arguments(hidden._input_spec, None, None, {}))


def restore(call: Any, input_spec: Any, backend: Any, keywords: dict[str, Any]) -> StaticFunction:
    """Pickles name this function, so its name and its arguments must stay."""
    return _wrap(call, Arguments(input_spec, None, backend, keywords))


def decorator(input_spec: Any, build_strategy: Any, backend: Any, keywords: dict[str, Any]) -> Callable[[Any], Any]:
    if not isinstance(build_strategy, paddle.static.BuildStrategy | None):
        raise TypeError(f"build_strategy must be a paddle.static.BuildStrategy, not a {type(build_strategy).__name__}")
    if not isinstance(backend, str | Backend | None):
        raise TypeError(f"backend must be 'CINN' or None, not {backend!r}")
    arguments = Arguments(input_spec, build_strategy, backend, keywords)
    compiler = jit(**arguments.for_jit())

    def decorate(target: Any) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if not isinstance(target, paddle.nn.Layer):
            return _wrap(compiler(getattr(target, "dygraph_function", target)), arguments)
        target.forward = decorate(target.forward)
        return target

    return decorate
