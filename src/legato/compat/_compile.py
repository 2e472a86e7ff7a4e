"""`torch.compile`'s arguments, as those of `jit`."""

from __future__ import annotations

import contextlib
import copy
import os
import sys
from types import MethodType
from typing import Any

from legato import _core
from legato._jit import jit, unjit
from legato._options import Options, Review
from legato.compat._view import view_of


class Original:
    """A module's `_orig_mod` where that is the module itself. It lacks that attribute, so that unwrapping ends.

    Pickles of Legato 0.1.0 name this class, and `uncompiled`.
    """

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
    """A shallow copy for `torch.jit.script`."""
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
    """Takes the arguments of `torch.compile`. A module stays as it is, and the result shares all its attributes.

    With no back end named, Legato's own is used, and `mode` and `options` have no effect. Nor have `name` and the
    last four.
    """
    if mode is not None and options is not None:
        raise RuntimeError("compile() takes either mode or options, not both")
    chosen: dict[str, Any] = {
        "fullgraph": fullgraph if isinstance(fullgraph, Review) else bool(fullgraph),
        "dynamic": None if dynamic is None else bool(dynamic),
        **_backend_options(backend, mode, options),
    }
    back_end = Options.parse(chosen).compiler

    def decorate(target: Any) -> Any:
        if disable or "1" in (os.environ.get("TORCH_COMPILE_DISABLE"), os.environ.get("TORCHDYNAMO_DISABLE")):
            return target
        torch = sys.modules.get("torch")
        if torch is not None:
            # `torch.compile` does this for the whole process. Programs rely on it, for one graph and for soft labels.
            torch.distributions.Distribution.set_default_validate_args(False)
        if isinstance(target, type):
            method = "forward" if hasattr(target, "forward") else "__call__"
            setattr(target, method, jit(getattr(target, method), **chosen))
            return target
        target = target._wrapped if type(target) is Original else target
        if torch is None or not isinstance(target, torch.nn.Module):
            compiled = jit(target, **chosen)
            if isinstance(compiled, _core.Compiled):
                vars(compiled)["_torchdynamo_orig_callable"] = compiled._target
            return compiled
        if back_end is not None:
            back_end.check_model(target)
        return view_of(target, chosen)

    return decorate if model is None else decorate(model)
