"""`to_static`: Paddle's own StaticFunction, with Legato behind its call."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import sys
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import paddle
from paddle.jit.dy2static import program_translator
from paddle.jit.dy2static.utils import Backend, infer_use_cinn_backend

from legato import _core, _hooks
from legato._jit import jit

_OWN_BACKENDS = ("native", "replay", "paddle")
# Looked up on import, where a failure leaves `to_static` to Paddle.
_backend_named, _CINN, _PHI = Backend.from_arg, Backend.CINN, Backend.PHI
_IS_ENABLED = functools.partial(getattr, program_translator.ProgramTranslator(), "enable_to_static")


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Those of `to_static`."""

    input_spec: Any
    build_strategy: Any
    backend: Any
    keywords: dict[str, Any]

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

    _legato_call: Any = None
    # A property, so that no Python frame lies between the caller and the compiled function.
    __call__ = property(operator.attrgetter("_legato_call"))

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
        if isinstance(self._legato_call, MethodType):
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

    def concrete_program_specify_input_spec(self, input_spec: Any = None, **options: Any) -> Any:
        """With no `input_spec` anywhere, the program is made for the arguments of the first call."""
        compiled = _compiled_in(self._legato_call)
        if input_spec is None and self._arguments.input_spec is None and getattr(compiled, "_first_call", None):
            args, keywords = compiled._first_call
            return self.get_concrete_program(*args, **keywords, is_train=self._is_train_mode(), **options)[0]
        return super().concrete_program_specify_input_spec(input_spec, **options)


def _spec_of(value: Any) -> Any:
    """With an InputSpec for each tensor. Anything but plain data raises TypeError, since it must not be kept alive."""
    if isinstance(value, paddle.Tensor):
        return paddle.static.InputSpec(value.shape, value.dtype, stop_gradient=value.stop_gradient)
    if type(value) in (list, tuple):
        return type(value)(map(_spec_of, value))
    if type(value) is dict:
        return {key: _spec_of(item) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError


def _note_first_call(compiled: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    if hasattr(compiled, "_enabled"):
        is_method = isinstance(compiled._target, FunctionType) and args and isinstance(args[0], paddle.nn.Layer)
        try:
            compiled._first_call = _spec_of((args[1:] if is_method else args, keywords))
        except (TypeError, ValueError, RecursionError):
            compiled._first_call = None


_hooks.before_first_calls(_note_first_call)


def _compiled_in(call: Any) -> Any:
    return call.__func__ if isinstance(call, MethodType) else call


def _in_front_of(call: Any, arguments: Arguments) -> StaticFunction:
    function = _compiled_in(call)._target
    return StaticFunction(
        MethodType(function, call.__self__) if isinstance(call, MethodType) else function, call, arguments
    )


def _wrap(call: Any, arguments: Arguments) -> StaticFunction:
    _compiled_in(call)._enabled = _IS_ENABLED
    return _in_front_of(call, arguments)


def prepare_to_save(layer: Any) -> None:
    """`paddle.jit.save` cannot see through what `legato.jit` leaves in a Layer, so a StaticFunction goes in front."""
    for part in layer.sublayers(include_self=True):
        if isinstance(_compiled_in(part.forward), _core.Compiled):
            part.forward = _in_front_of(part.forward, Arguments(None, None, None, {}))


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
