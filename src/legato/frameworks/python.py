"""The standard library, as an adapter with no tensors."""

from __future__ import annotations

import contextvars
import enum
import functools
import re
from collections import namedtuple

from legato.frameworks.adapter import Adapter, Role, home_of


def build() -> Adapter:
    field = type(namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
    return Adapter(
        name="python",
        home=home_of(functools),
        tensor_types=(),
        classify=lambda _: Role.UNKNOWN,
        placeholder=lambda _: None,
        functions={enum.Enum.__hash__: Role.IDENTITY},
        value_types={re.Pattern: None},
        fixed_types=(field, contextvars.ContextVar),
    )
