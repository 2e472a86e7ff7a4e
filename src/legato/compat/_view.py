"""What `compile` returns for a module: a second object over the same attributes, whose `forward` is compiled.

PyTorch's own wrapper would take seconds to import, and would change the module's class and the keys of its state.
"""

from __future__ import annotations

import copy
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from legato import _checkpoints, _core, frameworks
from legato._jit import jit

_SLOTS = ("_orig_mod", "_compiled_call_impl", "_legato_options", "_legato_forwards", "_legato_own_hooks")
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_set, _CLASS = object.__setattr__, vars(object)["__class__"]
_view_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()  # by their base's address


def _definition(module: Any) -> Any:
    """What the module's `forward` comes from, or None."""
    own = module.__dict__
    return own["forward"] if "forward" in own else getattr(type(module), "forward", None)


class _Forward:
    """A data descriptor, so that it comes before a `forward` in the shared attributes."""

    def __get__(self, view: Any, owner: Any) -> Any:
        if view is None:
            return owner.__bases__[-1].forward
        source, forward = view._legato_forwards
        if source is not None and source is not _definition(view._orig_mod):
            forward = view._legato_compile()
        return forward

    def __set__(self, view: Any, forward: Any) -> None:
        view._legato_forwards = None, forward

    def __delete__(self, view: Any) -> None:
        view._legato_compile()


def _noting(register: str) -> Callable[..., Any]:
    def method(view: Any, *args: Any, **keywords: Any) -> Any:
        handle = getattr(view._orig_mod, register)(*args, **keywords)
        view._legato_own_hooks.add(handle.id)
        return handle

    return method


def _call_hook(hook: Callable[..., Any], module: Any, _: Any, /, *args: Any) -> Any:
    return hook(module, *args)


class View:
    """The first base of a view's class. The second is the class of its module."""

    __slots__ = ()
    _orig_mod: Any
    _legato_options: dict[str, Any]
    _legato_forwards: tuple[Any, Any]
    """The definition that was compiled, and the view's `forward`. With None for the first, the second is final."""
    _legato_own_hooks: set[int]
    """The numbers of the hooks that were registered through the view."""
    _legato_global_hooks: tuple[dict[int, Any], ...]

    forward = _Forward()
    register_forward_pre_hook = _noting("register_forward_pre_hook")
    register_forward_hook = _noting("register_forward_hook")
    register_full_backward_pre_hook = _noting("register_full_backward_pre_hook")
    register_full_backward_hook = _noting("register_full_backward_hook")

    def __init_subclass__(cls) -> None:
        """A library that keeps a register of its model classes must not hear of this one."""

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        """`type(view)(...)` and class methods make a plain module."""
        return cls.__bases__[-1](*args, **keywords)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._orig_mod)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_orig_mod":
            self._legato_show(value)
        elif name == "forward" or name in _SLOTS:
            _set(self, name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        if name == "forward":
            object.__delattr__(self, name)
        else:
            delattr(self._orig_mod, name)

    def _legato_compile(self) -> Any:
        forward, source = self._orig_mod.forward, _definition(self._orig_mod)
        # `jit` would change a `forward` that is itself a module.
        compiled = jit(forward.__call__ if frameworks.is_model(forward) else forward, **self._legato_options)
        # A descriptor may give a new object each time.
        self._legato_forwards = source if source is _definition(self._orig_mod) else None, compiled
        return compiled

    def _call_impl(self, *args: Any, **keywords: Any) -> Any:
        own = self.__dict__
        if own["_forward_hooks"] or own["_forward_pre_hooks"] or own["_backward_hooks"] or own["_backward_pre_hooks"]:
            return super(View, self._legato_with_bound_hooks())._call_impl(*args, **keywords)  # type: ignore[misc]
        if any(self._legato_global_hooks):
            return super()._call_impl(*args, **keywords)  # type: ignore[misc]
        return self.forward(*args, **keywords)

    def _legato_with_bound_hooks(self) -> View:
        """A copy for one call, whose hooks each get the object that they were registered with."""
        attributes = self.__dict__.copy()
        module, own_hooks = self._orig_mod, self._legato_own_hooks
        for name in _HOOKS:
            if hooks := attributes[name]:
                attributes[name] = bound = {}
                for key, hook in hooks.items():
                    bound[key] = functools.partial(_call_hook, hook, self if key in own_hooks else module)
        twin: View = object.__new__(type(self))
        _set(twin, "__dict__", attributes)
        _set(twin, "_orig_mod", module)
        _set(twin, "_legato_forwards", (None, self.forward))
        return twin

    def _legato_show(self, module: Any) -> None:
        _CLASS.__set__(self, _view_class(type(module)))
        _set(self, "__dict__", vars(module))
        _set(self, "_orig_mod", module)
        self._legato_compile()

    @property
    def _torchdynamo_orig_callable(self) -> Any:
        return self._orig_mod.forward

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        _checkpoints.respell(self._orig_mod, *arguments)
        self._orig_mod._load_from_state_dict(*arguments, **keywords)

    def _legato_like(self, module: Any) -> View:
        return view_of(module, self._legato_current_options())

    def _legato_current_options(self) -> dict[str, Any]:
        """`jit` may have given it others."""
        forward = self.forward
        return forward._options.keywords() if isinstance(forward, _core.Compiled) else self._legato_options

    def _replicate_for_data_parallel(self) -> View:
        return self._legato_like(self._orig_mod._replicate_for_data_parallel())

    def __prepare_scriptable__(self) -> Any:
        module = self._orig_mod
        return module.__prepare_scriptable__() if hasattr(module, "__prepare_scriptable__") else module

    def __copy__(self) -> View:
        return self._legato_like(self._orig_mod)

    def __deepcopy__(self, memo: dict[int, Any]) -> View:
        return self._legato_like(copy.deepcopy(self._orig_mod, memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return view_of, (self._orig_mod, self._legato_current_options())


class _WithSlots(View):
    """Views whose classes share this base can change between them. A module's class with slots of its own cannot."""

    __slots__ = _SLOTS


def _view_class(base: type) -> type:
    if (known := _view_classes.get(id(base))) is None:
        home = sys.modules["torch.nn.modules.module"]
        is_plain = base.__basicsize__ == home.Module.__basicsize__
        members: dict[str, Any] = {
            "__slots__": () if is_plain else _SLOTS,
            "__module__": base.__module__,
            "__qualname__": base.__qualname__,
            "__doc__": base.__doc__,
            "_legato_global_hooks": tuple(getattr(home, f"_global{name}") for name in _HOOKS),
        }
        if hasattr(base, "__del__"):
            # The finalizer is for the module alone. This one does nothing, and runs no Python.
            members["__del__"] = tuple
        # The metaclass's own `__new__` and `__init__` do not run, since they too may register or rewrite a class.
        bases = _WithSlots if is_plain else View, base
        known = _view_classes[id(base)] = type.__new__(type(base), base.__name__, bases, members)
    return known


def view_of(module: Any, options: dict[str, Any]) -> View:
    """`options` are those of `jit`. Pickles name this function, so its name and its arguments must stay."""
    # In a cycle that is being copied, the module has no attributes yet.
    while isinstance(module, View) or "_orig_mod" in vars(module).get("_modules", ()):
        module = module._orig_mod
    view: View = object.__new__(_view_class(type(module)))
    view._compiled_call_impl, view._legato_options, view._legato_own_hooks = None, options, set()
    view._legato_show(module)
    return view
