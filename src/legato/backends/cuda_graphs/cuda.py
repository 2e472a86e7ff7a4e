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

# The graphs whose captures have broken off. PyTorch's allocators may still point to them.
_broken: list[Any] = []


def queue_of(device: Any) -> Hashable | None:
    """The stream that a launch would go to, or None if there may be none now."""
    if device.index != torch.cuda.current_device() or torch.cuda.is_current_stream_capturing():
        return None
    return device.index, torch._C._cuda_getCurrentRawStream(device.index)


def random_state(device: Any) -> Any:
    """A copy of the default generator's."""
    return torch.cuda.default_generators[device.index].clone_state()


@contextlib.contextmanager
def drawing_from(device: Any, state: Any) -> Iterator[None]:
    """The block draws from this state, and the generator is then as it was.

    After `set_state`, cuDNN's recurrent layers would seed their dropout again, and so draw other numbers than in eager.
    """
    generator = torch.cuda.default_generators[device.index]
    own = generator.graphsafe_get_state()
    generator.graphsafe_set_state(state.clone_state())
    try:
        yield
    finally:
        generator.graphsafe_set_state(own)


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

    A workspace of cuBLAS must lie in the graph's own memory, since anybody may free the common ones.
    """
    pool = torch.cuda.graph_pool_handle() if sibling is None else sibling.pool()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    # A capture can neither use the allocator's cache nor free it. But eager ops are slow until it has filled again.
    if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > torch.cuda.mem_get_info()[0]:
        torch.cuda.empty_cache()
    graph = _begin_capture(pool)
    try:
        yield graph
    finally:
        try:
            graph.capture_end()
        except RuntimeError:
            _recover(graph, pool)
            raise
        finally:
            torch._C._cuda_clearCublasWorkspaces()


def _begin_capture(pool: Any) -> Any:
    graph = torch.cuda.CUDAGraph()
    # The generator makes tensors here, which captures outside inference mode will write to as well.
    with torch.inference_mode(False):
        graph.capture_begin(pool, capture_error_mode="thread_local")
    return graph


def _recover(graph: Any, pool: Any) -> None:
    """After CUDA has refused a capture, PyTorch's allocator and generator take it to be going on.

    The allocator would then never free its cache, and each eager draw would raise until another capture has ended.
    """
    _broken.append(graph)
    with contextlib.suppress(RuntimeError):  # some releases have done it
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
    _begin_capture(torch.cuda.graph_pool_handle()).capture_end()
