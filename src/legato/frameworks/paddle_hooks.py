"""Whether Paddle's saved-tensor hooks are active. Any op may then run the user's Python, and Paddle does not tell."""

from __future__ import annotations

import functools
from typing import Any

from legato.frameworks.adapter import EntryGuard, has_all

_ACTIVE: set[bool] = set()


def watch_hooks(eager: Any) -> list[EntryGuard]:
    """Wraps the two functions of Paddle's `core.eager` that switch the hooks, and gives the guard that they are off."""
    if not has_all(eager, "register_saved_tensors_hooks reset_saved_tensors_hooks"):
        return []
    register, reset = eager.register_saved_tensors_hooks, eager.reset_saved_tensors_hooks

    @functools.wraps(register)
    def register_and_note(*hooks: Any) -> None:
        register(*hooks)
        _ACTIVE.add(True)

    @functools.wraps(reset)
    def reset_and_note() -> None:
        reset()
        _ACTIVE.clear()

    eager.register_saved_tensors_hooks, eager.reset_saved_tensors_hooks = register_and_note, reset_and_note
    return [EntryGuard(_ACTIVE.__len__, (), 0, "saved-tensor hooks are active")]
