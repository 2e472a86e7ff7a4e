"""`torch.compile`'s arguments, as those of `jit`."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
from types import MethodType
from typing import Any

from legato import frameworks
from legato._jit import jit, unjit


class Original:
    """A compiled module's `_orig_mod`: the module itself, but without that attribute, so that unwrapping ends."""

    __slots__ = ("_wrapped",)
    _wrapped: Any

    def __init__(self, module: Any) -> None:
        object.__setattr__(self, "_wrapped", module)

    def __getattribute__(self, name: str) -> Any:
        if name == "_orig_mod":
            raise AttributeError("this module is the original already")
        if name in ("_wrapped", "__reduce_ex__"):
            return object.__getattribute__(self, name)
        return getattr(self._wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._wrapped, name, value)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._wrapped(*args, **keywords)

    def __getitem__(self, key: Any) -> Any:
        return self._wrapped[key]

    def __len__(self) -> int:
        return len(self._wrapped)

    def __bool__(self) -> bool:
        return bool(self._wrapped)

    def __repr__(self) -> str:
        return repr(self._wrapped)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Original, (self._wrapped,)


def uncompiled(module: Any) -> Any:
    """A shallow copy for `torch.jit.script`. Pickles name this function."""
    plain = copy.copy(module)
    with contextlib.suppress(TypeError):  # it has been undone already
        unjit(plain)
    del vars(plain)["_orig_mod"], vars(plain)["__prepare_scriptable__"]
    if getattr(vars(plain).get("forward"), "__self__", None) is module:
        vars(plain)["forward"] = MethodType(plain.forward.__func__, plain)
    return plain.__prepare_scriptable__() if hasattr(plain, "__prepare_scriptable__") else plain


def _backend_options(backend: Any, mode: str | None, options: dict[str, Any] | None) -> dict[str, Any]:
    if backend in (None, "native", "replay", "paddle"):
        return {"backend": backend or "native"}
    # Dynamo's "eager" runs the framework's own ops, which is what replay does without building an FX graph first.
    return {"backend": "replay"} if backend == "eager" else {"backend": backend, "mode": mode, "options": options}


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    shapes_spec: Any = None,
    dynamic_shapes: Any = None,
) -> Any:
    """Takes the arguments of `torch.compile`. A module is changed in place and returned, as by `Module.compile`.

    With no back end named, Legato's own is used, and `mode` and `options` have no effect. Nor have `name` and the
    last four.
    """
    if mode is not None and options is not None:
        raise RuntimeError("compile() takes either mode or options, not both")
    compiler = jit(
        fullgraph=bool(fullgraph),
        dynamic=None if dynamic is None else bool(dynamic),
        **_backend_options(backend, mode, options),
    )

    def decorate(target: Any) -> Any:
        if disable or "1" in (os.environ.get("TORCH_COMPILE_DISABLE"), os.environ.get("TORCHDYNAMO_DISABLE")):
            return target
        if isinstance(target, type):
            method = "forward" if hasattr(target, "forward") else "__call__"
            setattr(target, method, compiler(getattr(target, method)))
            return target
        compiled = compiler(target._wrapped if type(target) is Original else target)
        if frameworks.is_model(compiled):
            vars(compiled).update(
                _orig_mod=Original(compiled), __prepare_scriptable__=functools.partial(uncompiled, compiled)
            )
        return compiled

    return decorate if model is None else decorate(model)
