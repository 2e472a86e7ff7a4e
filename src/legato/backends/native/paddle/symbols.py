"""What Paddle's libraries export to C++ alone."""

from __future__ import annotations

import ctypes
import os

from paddle.base import core


def address_of(mangled_name: str) -> int:
    """Raises ValueError if this release has no such symbol."""
    library = ctypes.CDLL(core.libpaddle.__file__, os.RTLD_LAZY | os.RTLD_NOLOAD)
    return ctypes.addressof(ctypes.c_char.in_dll(library, mangled_name))
