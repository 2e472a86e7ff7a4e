"""Lets a compiled PyTorch module load a checkpoint whose keys have `_orig_mod.` in them, or lack it."""

from __future__ import annotations

import functools
from typing import Any

_WRAPPED = "_orig_mod"
_HOOK_KEY = "legato"


def _spelling(module: Any, path: str) -> str:
    """The dotted path below `module`, with `_orig_mod` exactly where one of PyTorch's own wrappers stands."""
    names = []
    for name in filter(_WRAPPED.__ne__, path.split(".")):
        children = getattr(module, "_modules", {})
        if _WRAPPED in children:
            names.append(_WRAPPED)
            children = children[_WRAPPED]._modules
        names.append(name)
        module = children.get(name)
    return ".".join(names)


def respell(module: Any, state: dict[str, Any], prefix: str, own_metadata: dict[str, Any], *_: Any) -> None:
    """Renames the keys of `state`, which is the loader's own copy, as `module` knows them. Pickles name this function.

    A key whose other spelling is there too stays, so that the loader reports it.
    """
    for key in [key for key in state if key.startswith(prefix)]:
        spelt = prefix + _spelling(module, key.removeprefix(prefix))
        if spelt not in state:
            state[spelt] = state.pop(key)
    # Modules look up the version of their format here. Only the root of a load is given the table.
    metadata = getattr(state, "_metadata", {}) if not prefix else {}
    for path, fields in list(metadata.items()):
        metadata.setdefault(_spelling(module, path), fields)
    own_metadata.update(metadata.get(_WRAPPED, {}))


def accept_both_spellings(model: Any) -> None:
    """Paddle's layers have no such hooks, and only one spelling."""
    if (hooks := vars(model).get("_load_state_dict_pre_hooks")) is not None:
        hooks[_HOOK_KEY] = functools.partial(respell, model)
        hooks.move_to_end(_HOOK_KEY, last=False)


def accept_own_spelling(model: Any) -> None:
    vars(model).get("_load_state_dict_pre_hooks", {}).pop(_HOOK_KEY, None)
