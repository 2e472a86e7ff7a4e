"""NumPy's ops as native primitives."""

from __future__ import annotations

import numpy as np

from legato.backends.native._primitives import Order
from legato.backends.native.numpy import copies, elementwise, reductions  # noqa: F401
from legato.backends.native.numpy.common import DTYPE_NAMES, functions, methods, operators
from legato.backends.native.table import Rules, Table

reads = Rules(np.ndarray, np.generic)

TABLE = Table(
    tensor_types=(np.ndarray, *(np.dtype(name).type for name in DTYPE_NAMES.values())),
    order=Order.UNANIMOUS,
    rules=functions.rules | methods.rules | operators.rules,
    arithmetic=(*functions.arithmetic, *operators.arithmetic),
    type_reads=reads.named("ndim dtype itemsize"),
    size_reads=reads.each("shape", lambda x: x.shape)
    | reads.each("size", lambda x: x.size)
    | reads.each("nbytes", lambda x: x.size * np.dtype(x.dtype).itemsize)
    | dict.fromkeys((len, *reads.named("__len__")), lambda x: x.shape[0]),
    most_atomic_elements=500,
    error_state=np._core.umath._extobj_contextvar,
    error_modes=np.geterr,
)
