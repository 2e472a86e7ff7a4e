"""NumPy's ops as native primitives."""

from __future__ import annotations

import numpy as np

from legato.backends.native._primitives import Order
from legato.backends.native.numpy import copies, elementwise, reductions  # noqa: F401
from legato.backends.native.numpy.common import DTYPE_NAMES, functions, methods, operators
from legato.backends.native.table import Rules, Table

TABLE = Table(
    tensor_types=(np.ndarray, *(np.dtype(name).type for name in DTYPE_NAMES.values())),
    order=Order.UNANIMOUS,
    rules=functions.rules | methods.rules | operators.rules,
    arithmetic=(*functions.arithmetic, *operators.arithmetic),
    layout_reads=(len, *Rules(np.ndarray, np.generic).named("shape ndim size dtype itemsize nbytes __len__")),
    most_atomic_elements=500,
    error_state=np._core.umath._extobj_contextvar,
    error_modes=np.geterr,
)
