"""The weights of PyTorch's dynamically quantized layers, as tensors over the memory in which FBGEMM has packed them.

To unpack them would take ten nanoseconds a weight, and a second copy. So this reads FBGEMM's C++ objects, and offers
nothing unless their class names and their own sums of the weights agree with what it takes them for.
"""

from __future__ import annotations

import ctypes
import os
import struct
import weakref
from typing import Any

import torch

_FOUND: dict[int, tuple[Any, ...] | None] = {}
"""By the id of a packed object, for as long as that lives."""


def _read(address: int, layout: str) -> tuple[Any, ...]:
    """Through a pipe, so that a wrong address raises OSError and crashes nothing."""
    size = struct.calcsize(layout)
    reader, writer = os.pipe()
    try:
        os.write(writer, (ctypes.c_char * size).from_address(address))
        return struct.unpack(layout, os.read(reader, size))
    finally:
        os.close(reader)
        os.close(writer)


def _follow(address: int, *words: int) -> int:
    for word in words:
        (address,) = _read(address + 8 * word, "Q")
    return address


def _is_instance(address: int, mangled: bytes) -> bool:
    return _read(_follow(address, 0, -1, 1), f"{len(mangled) + 1}s") == (mangled + b"\0",)


def _tensor(start: int, end: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.frombuffer((ctypes.c_char * (end - start)).from_address(start), dtype=dtype)


def _find(packed: Any) -> tuple[Any, ...] | None:
    layer = _follow(id(packed), 2, 0, 10, 0)  # the C++ object, its TorchScript object, that one's slots, and the first
    if not _is_instance(layer, b"18PackedLinearWeight"):
        return None
    matrix, *vectors = _read(layer, "16xQ16xQQ8xQQ8xQQ")
    if not _is_instance(matrix, b"N6fbgemm11PackBMatrixIaiEE"):
        return None
    start, height, width, down, across, depth, columns = _read(matrix, "8xQ4i16x2i")
    lengths = [(end - first) // 4 for first, end in zip(vectors[::2], vectors[1::2], strict=True)]
    fits = 0 < depth <= down * height < depth + height and 0 < columns <= across * width < columns + width
    if not fits or height % 4 or lengths not in ([columns, 1, 1], [columns] * 3):
        return None
    end = start + down * across * height * width
    _read(start, "B"), _read(end - 1, "B")
    weights = _tensor(start, end, torch.int8).view(down, across, height // 4, width, 4)
    sums, scales, zeros = map(_tensor, vectors[::2], vectors[1::2], (torch.int32, torch.float32, torch.int32))
    last = weights[:, (columns - 1) // width, :, (columns - 1) % width].flatten()
    if zeros.any() or last[:depth].sum() != sums[-1]:
        return None
    return depth, weights.flatten(3), sums, scales.expand(columns), packed.bias()


def look_into(packed: Any) -> None:
    if id(packed) in _FOUND:
        return
    try:
        with torch.inference_mode(False):
            found = _find(packed)
    except (OSError, OverflowError, struct.error):
        found = None
    _FOUND[id(packed)] = found
    weakref.finalize(packed, _FOUND.pop, id(packed))


def parts_of(packed: Any) -> tuple[Any, ...] | None:
    """The depth, the weights, their sums and scales by column, and the bias. It is inlined, so that this is guarded."""
    return _FOUND.get(id(packed))
