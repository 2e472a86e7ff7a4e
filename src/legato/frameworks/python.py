"""The standard library, as an adapter with no tensors."""

from __future__ import annotations

import contextvars
import copy
import enum
import functools
import logging
import random
import re
from collections import namedtuple

from legato.frameworks.adapter import Adapter, Role, functions_of, home_of, roles


def build() -> Adapter:
    field = type(namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
    return Adapter(
        name="python",
        home=home_of(functools),
        tensor_types=(),
        classify=lambda _: Role.UNKNOWN,
        placeholder=lambda _: None,
        functions={enum.Enum.__hash__: Role.IDENTITY}
        | functions_of(random.Random, {name: Role.OPAQUE for name in random.__all__})
        | functions_of(logging.Logger, roles(OPAQUE="_log"))
        | functions_of(copy, roles(OPAQUE="deepcopy")),
        value_types={re.Pattern: None},
        fixed_types=(field, contextvars.ContextVar),
    )
