"""All that the back end asks of CUDA. The tests put a stand-in for the CPU in the place of these functions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator
from typing import Any

import torch

KIND = "cuda"
WAITING = "synchronizing CUDA operation"
"""A part of the warning that an op gives under `warning_of_waits`."""


def queue_of(device: Any) -> Hashable | None:
    """The stream that a launch would go to, or None if there may be none now."""
    if device.index != torch.cuda.current_device() or torch.cuda.is_current_stream_capturing():
        return None
    return device.index, torch._C._cuda_getCurrentRawStream(device.index)


def generator_of(device: Any) -> Any:
    return torch.cuda.default_generators[device.index]


@contextlib.contextmanager
def warning_of_waits() -> Iterator[None]:
    """An op warns if the host waits for the device in it. No capture survives such an op."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode(max(mode, 1))
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


@functools.cache
def _side_stream(device: Any) -> Any:
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def aside(device: Any) -> Iterator[None]:
    """Around captures and their warm-up, since the default stream cannot be captured."""
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.stream(_side_stream(device)):
            yield
    finally:
        torch.cuda.synchronize(device)


@contextlib.contextmanager
def capturing(sibling: Any) -> Iterator[Any]:
    """Gives a graph, whose `replay()` makes the block's launches. It shares its memory with `sibling`, unless None.

    `torch.cuda.graph` would also empty the allocator's cache. A workspace of cuBLAS must lie in the graph's own memory,
    since anybody may free the common ones.
    """
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    graph.capture_begin(*(() if sibling is None else (sibling.pool(),)), capture_error_mode="thread_local")
    try:
        yield graph
    finally:
        try:
            graph.capture_end()
        finally:
            torch._C._cuda_clearCublasWorkspaces()
