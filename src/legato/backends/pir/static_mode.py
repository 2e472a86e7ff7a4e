"""Paddle's static mode, for one thread.

Paddle keeps the mode by thread, but a thread that first uses it starts in the mode that any thread has set last. One
that did so while a program was being built would stay static for good, and add its ops to that program.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from paddle.base import core, framework

# There is one builder of programs in a process.
_turn = threading.RLock()
_set_for_all = framework.GlobalThreadLocal.__setattr__


@contextlib.contextmanager
def unshared() -> Iterator[None]:
    """Meanwhile no other thread builds a program here, and none inherits this thread's changes of mode."""
    builder = threading.get_ident()

    def set_for_builder(state: Any, name: str, value: Any) -> None:
        if name != "_dygraph_tracer_" or threading.get_ident() != builder:
            return _set_for_all(state, name, value)  # type: ignore[no-any-return]
        core._switch_tracer(value)
        vars(state)[name] = value
        return None

    with _turn:
        before, framework.GlobalThreadLocal.__setattr__ = framework.GlobalThreadLocal.__setattr__, set_for_builder
        try:
            yield
        finally:
            framework.GlobalThreadLocal.__setattr__ = before
