"""One adapter for each framework. It is loaded after its framework has been imported, never the other way round."""

from __future__ import annotations

import importlib
import sys
import threading
from types import FunctionType
from typing import Any

from legato import _core, _marks
from legato._errors import warn_of_release
from legato._prelude import markers
from legato.frameworks.adapter import Adapter
from legato.frameworks.memory import try_to_read

_waiting = ["numpy", "numpy.random", "torch", "paddle"]
_loaded: list[Adapter] = []
_lock = threading.RLock()
_MODULE_CLASSES = (("torch.nn", "Module"), ("paddle.nn", "Layer"))
_MANY_LAYERS = 32


def _is_imported(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not getattr(getattr(module, "__spec__", None), "_initializing", False)


def load_adapters() -> None:
    """Loads those of the frameworks that have been imported since the last call."""
    if not _core.HAS_DECODER or not any(map(_is_imported, _waiting)):
        return
    with _lock:
        for name in list(filter(_is_imported, _waiting)):
            try:
                adapter = importlib.import_module(f"{__name__}.{name.replace('.', '_')}").build()
                _core.add_adapter(adapter)
                _loaded.append(adapter)
            except Exception as error:
                _waiting.remove(name)
                warn_of_release(name, "its ops run eagerly", error)
            else:
                _waiting.remove(name)
                try_to_read(name)


def has_adapter(name: str) -> bool:
    return any(adapter.name == name for adapter in _loaded)


def is_model(value: object) -> bool:
    """Whether it is a `torch.nn.Module` or a `paddle.nn.Layer`."""
    return any(isinstance(value, getattr(sys.modules.get(home), name, ())) for home, name in _MODULE_CLASSES)


def is_model_class(kind: type) -> bool:
    return any(issubclass(kind, getattr(sys.modules.get(home), name, ())) for home, name in _MODULE_CLASSES)


def has_many_layers(model: object) -> bool:
    """Whether its call is sure enough to be a large one. It runs none of the model's code."""
    layers = [model]
    for layer in layers:
        attributes = object.__getattribute__(layer, "__dict__")
        children = attributes.get("_modules", attributes.get("_sub_layers"))
        if issubclass(type(children), dict):
            layers += (child for child in dict.values(children) if is_model_class(type(child)))
        if len(layers) > _MANY_LAYERS:
            return True
    return False


def marker_for(function: FunctionType, owner: type) -> Any:
    """What to inline for a function that bears a framework's marker, or None. `owner` is its first argument's type."""
    for adapter in _loaded:
        if adapter.marker is not None and (replacement := adapter.marker(function, owner)) is not None:
            return replacement
    return None


def is_kept_eager(function: FunctionType, owner: type) -> bool:
    """Whether a marker keeps it in CPython, with all that it calls. `owner` is its first argument's type."""
    load_adapters()
    marker = marker_for(function, owner)
    return function.__code__ in _marks.eager_codes or marker in (markers.run_disabled, markers.run_leaf)


def is_captured(function: FunctionType, owner: type) -> bool:
    """Whether it is marked with `capture_control_flow`, or a framework's own. `owner` is its first argument's type."""
    return _marks.CAPTURED in vars(function) or any(
        adapter.is_captured is not None and adapter.is_captured(function, owner) for adapter in _loaded
    )


def marked_sizes(tensor: Any) -> list[int]:
    """The sizes of the axes that `mark_dynamic` or a framework's own marker has named."""
    axes = [*_marks.dynamic_axes.get(id(tensor), ())]
    if attributes := getattr(tensor, "__dict__", None):
        for adapter in _loaded:
            axes += attributes.get(adapter.dynamic_axes, ())
    return [tensor.shape[axis] for axis in axes if -len(tensor.shape) <= axis < len(tensor.shape)]
