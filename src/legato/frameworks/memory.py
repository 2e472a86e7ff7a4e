"""Lets the core read tensors in the releases that lack DLPack's C exchange API, through `adapter/readers.cpp`."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from legato._core import memory
from legato._errors import warn_of_release

_DTYPES = "bool int8 int16 int32 int64 uint8 float16 bfloat16 float32 float64 complex64"
_PLAIN_KEYS = "CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView Negative Conjugate"


class _Torch(NamedTuple):
    library: bytes
    dtypes: dict[str, int]
    handle_offset: int
    """Of the pointer to the `TensorImpl`, in the Python object."""
    keys_offset: int
    """Of the dispatch keys, in the `TensorImpl`."""
    plain_keys: int
    """The bits that a dense tensor with memory of its own may have."""
    storage: Callable[[Any], Any]


class _Paddle(NamedTuple):
    library: bytes
    dtypes: dict[str, int]
    dense: Callable[[Any], Any]
    """From a tensor to its `DenseTensor`."""
    capsule: Callable[[Any], Any]
    """From that to an object that holds the allocation."""


def offset_of(word: int, start: int, words: int = 8) -> int:
    """Where the struct at `start` has that word among its first ones. Raises ValueError if it has not."""
    width = ctypes.sizeof(ctypes.c_size_t)
    return operator.indexOf((ctypes.c_size_t * words).from_address(start), word) * width


def _add_torch_reader(torch: Any) -> None:
    core = torch._C
    library = ctypes.CDLL(core.__file__, os.RTLD_LAZY | os.RTLD_NOLOAD)
    keys = functools.reduce(
        operator.or_, (core.DispatchKeySet(getattr(core.DispatchKey, key)) for key in _PLAIN_KEYS.split())
    )
    # The user's modes and transforms must neither see the sample nor change it.
    with core.DisableTorchFunction(), core._DisableTorchDispatch(), core._DisableFuncTorch():
        sample = torch.frombuffer(bytearray(24), dtype=torch.float32).view(2, 3)
        description = _Torch(
            library=os.fsencode(core.__file__),
            dtypes={name: library[f"aoti_torch_dtype_{name}"]() for name in f"{_DTYPES} uint16 uint32 uint64".split()},
            handle_offset=offset_of(sample._cdata, id(sample)),
            keys_offset=offset_of(core._dispatch_keys(sample).raw_repr(), sample._cdata, 26),
            plain_keys=keys.raw_repr(),
            storage=core.TensorBase.untyped_storage,
        )
        memory.add_torch_reader(torch.Tensor, description, sample, (sample.data_ptr(), [2, 3], [3, 1], 32))


def _add_paddle_reader(paddle: Any) -> None:
    core = paddle.base.libpaddle
    # With a name, it takes none from the user's count.
    sample = core.eager.Tensor(sys.modules["numpy"].zeros((2, 3), "float32"), core.CPUPlace(), name="sample")
    description = _Paddle(
        library=os.fsencode(core.__file__),
        dtypes={name: int(getattr(core.DataType, name.upper())) for name in _DTYPES.split()},
        dense=core.eager.Tensor.get_tensor,
        capsule=core.DenseTensor._to_dlpack,
    )
    memory.add_paddle_reader(paddle.Tensor, description, sample, (sample.data_ptr(), [2, 3], [3, 1], 32))


_READERS = {"torch": _add_torch_reader, "paddle": _add_paddle_reader}


def require_readable(framework: str) -> None:
    """Adds a reader for PyTorch or Paddle if it needs one. Raises ValueError if none fits this release."""
    module = sys.modules[framework]
    if memory.is_readable(module.Tensor):
        return
    try:
        _READERS[framework](module)
    except (AttributeError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"its tensors lack DLPack's C exchange API, and cannot be read otherwise: {error}") from error


def try_to_read(framework: str) -> None:
    """Capture and replay can do without."""
    try:
        if framework in _READERS:
            require_readable(framework)
    except ValueError as error:
        warn_of_release(framework, "its ops get no native kernels", error)
