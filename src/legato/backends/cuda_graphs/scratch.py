"""Runs that must leave no trace, and the copies of tensors that they and the graphs work on."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from legato.backends.cuda_graphs import cuda


def distinct(tensor: Any) -> Any:
    """A view without the repeats of an expanded axis, which `copy_` refuses to write."""
    if 0 not in tensor.stride():
        return tensor
    sizes = [min(size, 1) if stride == 0 else size for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.as_strided(sizes, tensor.stride())


def twin(tensor: Any) -> Any:
    """A copy with the same strides and no history."""
    with torch.no_grad():
        copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
        distinct(copy).copy_(distinct(tensor))
    return copy


def copy_all(targets: Sequence[Any], sources: Sequence[Any]) -> None:
    """With one launch for each dtype, where the layouts allow. None is passed over. Gradients must be off."""
    groups: dict[Any, tuple[list[Any], list[Any]]] = {}
    for target, source in zip(targets, sources, strict=True):
        if target is not None:
            into, out_of = groups.setdefault(target.dtype, ([], []))
            into.append(target)
            out_of.append(source)
    for into, out_of in groups.values():
        if len(into) == 1:
            into[0].copy_(out_of[0])
        else:
            torch._foreach_copy_(into, out_of)


def empty_copies(buffers: Sequence[Any]) -> list[Any]:
    """None stays None."""
    return [None if one is None else torch.empty_like(one) for one in buffers]


@contextlib.contextmanager
def unnoticed() -> Iterator[Callable[[], bool]]:
    """The block's warnings are dropped. It gets a function that says if the host has waited since it last asked.

    Autocast's cache is off, since a graph must cast each weight itself.
    """

    def has_waited() -> bool:
        answer = any(cuda.WAITING in str(one.message) for one in given)
        given.clear()
        return answer

    caches = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always")
            with cuda.warning_of_waits():
                given.clear()
                yield has_waited
    finally:
        torch.set_autocast_cache_enabled(caches)
