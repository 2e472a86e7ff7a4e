"""NumPy's generators of random numbers. They have an adapter of their own, since NumPy imports them only on demand."""

from __future__ import annotations

from typing import Any

import numpy as np

from legato.frameworks.adapter import Adapter, Role, home_of, roles

_GENERATORS = (np.random.RandomState, np.random.Generator)
# `shuffle` also changes lists, which no op may.
_DRAWS = roles(UNKNOWN="seed get_state set_state spawn bytes shuffle __getstate__ __setstate__ __reduce__")


def _classify(callee: Any) -> Role:
    name = "" if isinstance(callee, type) else getattr(callee, "__name__", "")
    if any(vars(generator).get(name) is callee for generator in _GENERATORS):
        return _DRAWS.get(name, Role.UNKNOWN if name.startswith("_") else Role.RANDOM)
    return Role.UNKNOWN


def build() -> Adapter:
    return Adapter(
        name="numpy.random",
        home=home_of(np.random),
        tensor_types=(),
        classify=_classify,
        placeholder=lambda kind: kind(np.random.PCG64(0)),
        handle_types=_GENERATORS,
        loop_functions=dict,
        fixed_types=[*{type(vars(generator)["random"]) for generator in _GENERATORS}],
    )
