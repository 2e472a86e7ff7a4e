"""The captures of one compilation, by the addresses of the tensors that they read in place."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from legato.backends.cuda_graphs.capture import Capture, Recipe

MOST_CAPTURES = 128
MOST_PENDING = 4
"""Forward passes with the same weights whose backward passes are still to come. Each needs a capture of its own."""
_LAUNCHES_PER_CAPTURE = 16
"""After the first `MOST_CAPTURES`, a capture must be earned by this many calls."""
_STEADY_LAUNCHES = 4
_LARGE = 1 << 20  # bytes

_address_of = torch._C.TensorBase.data_ptr

Key = tuple[Hashable, tuple[int, ...]]
"""A queue, and the addresses of the pinned arguments."""


class Captures:
    """Weights are always pinned. So is what is large or is written, until it is seen to move from call to call."""

    def __init__(self, recipe: Recipe, arguments: Sequence[Any]) -> None:
        self._recipe = recipe
        self._weights = [i for i in recipe.tensors if isinstance(arguments[i], torch.nn.Parameter)]
        others = [i for i in recipe.tensors if i not in self._weights]
        self._pinned = self._weights + [i for i in others if i in recipe.written or arguments[i].nbytes >= _LARGE]
        self._by_key: dict[Key, list[Capture]] = {}
        self._credit = MOST_CAPTURES * _LAUNCHES_PER_CAPTURE

    def find(self, arguments: Sequence[Any], queue: Hashable) -> Capture | None:
        """One that can be launched for these arguments now, which is made if the limits allow."""
        self._credit += 1
        key = self._key(arguments, queue)
        for capture in self._by_key.get(key, ()):
            if not capture.is_held():
                return capture
        if key not in self._by_key:
            self._unpin_what_moves(key)
            self._by_key = {other: some for other, some in self._by_key.items() if not some[0].is_orphaned()}
            key = self._key(arguments, queue)
        is_full = sum(map(len, self._by_key.values())) >= MOST_CAPTURES
        if is_full or len(self._by_key.get(key, ())) >= MOST_PENDING or self._credit < _LAUNCHES_PER_CAPTURE:
            return None
        self._credit = min(self._credit, MOST_CAPTURES * _LAUNCHES_PER_CAPTURE) - _LAUNCHES_PER_CAPTURE
        capture = Capture(self._recipe, arguments, set(self._pinned), queue)
        self._by_key.setdefault(key, []).append(capture)
        return capture

    def _key(self, arguments: Sequence[Any], queue: Hashable) -> Key:
        return queue, tuple(map(_address_of, map(arguments.__getitem__, self._pinned)))

    def _unpin_what_moves(self, key: Key) -> None:
        """Those are the tensors whose addresses have hardly been used, although the weights are the same.

        A cache that is made once for many calls stays pinned, and is captured again.
        """
        queue, addresses = key
        count = len(self._weights)
        for (other_queue, others), captures in self._by_key.items():
            is_related = other_queue == queue and others[:count] == addresses[:count]
            if is_related and sum(capture.launches for capture in captures) < _STEADY_LAUNCHES:
                self._pinned = [i for i, old, new in zip(self._pinned, others, addresses, strict=True) if old == new]
                self._by_key = {}
                return
