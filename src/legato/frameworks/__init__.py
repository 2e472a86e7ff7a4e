"""One adapter for each framework. It is loaded after its framework has been imported, never the other way round."""

from __future__ import annotations

import importlib
import sys
import threading
import warnings

from legato import _core

_waiting = ["numpy", "torch", "paddle"]
_lock = threading.RLock()
_MODULE_CLASSES = (("torch.nn", "Module"), ("paddle.nn", "Layer"))


def _is_imported(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not getattr(getattr(module, "__spec__", None), "_initializing", False)


def load_adapters() -> None:
    """Loads those of the frameworks that have been imported since the last call."""
    if not any(map(_is_imported, _waiting)):
        return
    with _lock:
        for name in list(filter(_is_imported, _waiting)):
            try:
                _core.add_adapter(importlib.import_module(f"{__name__}.{name}").build())
            except (AttributeError, ImportError, KeyError, TypeError) as error:
                warnings.warn(
                    f"Legato does not know this release of {name}, whose ops run eagerly: {error}", stacklevel=1
                )
            _waiting.remove(name)


def is_model(value: object) -> bool:
    """Whether it is a `torch.nn.Module` or a `paddle.nn.Layer`."""
    return any(isinstance(value, getattr(sys.modules.get(home), name, ())) for home, name in _MODULE_CLASSES)
