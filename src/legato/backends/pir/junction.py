"""Puts results into autograd's graph with a backward function of their own.

That is a `PyLayer`'s job, but one ignores hooks on its results, and crashes in a second backward pass. So this builds
the edges from ordinary ops on one number, and the real gradients leave and enter them through hooks.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base import core

from legato.backends.pir import programs

Group = tuple[Collection[int], Collection[int]]
"""Some results, and the inputs that get a gradient if any of those does."""

# The gradient of the number says, in its bits, which groups have had theirs in this pass. Any dtype holds this many.
MOST_GROUPS = 8


def _cast(number: Any, dtype: Any) -> Any:
    return number if number.dtype == dtype else _C_ops.cast(number, dtype)


def _with_data(tensor: Any, data: Any) -> Any:
    data._share_underline_tensor_to(tensor)
    return tensor


class _Junction:
    def __init__(self, backward: Callable[[dict[int, Any]], Sequence[Any]]) -> None:
        self._backward = backward
        self._given: dict[int, Any] = {}
        self._given_groups = 0
        self._builds = False
        self._computed: dict[int, list[Any]] = {}
        """For the groups that were differentiated together, the gradients that are not handed on yet."""

    def take(self, group: int, result: int, gradient: Any) -> Any:
        self._computed = {groups: own for groups, own in self._computed.items() if not groups & group}
        is_first = not self._given_groups & group
        self._given[result] = gradient
        self._given_groups |= group
        number = paddle.full([], group if is_first else 0, gradient.dtype)
        number.stop_gradient = False  # so that it arrives with a history if the pass builds a graph
        return number

    def note(self, number: Any) -> None:
        self._builds = not number.is_leaf

    def give(self, index: int, shape: Sequence[int], dtype: Any, number: Any) -> Any:
        if self._given:
            given, groups = dict(sorted(self._given.items())), self._given_groups
            self._given, self._given_groups = {}, 0
            with paddle.set_grad_enabled(self._builds):
                self._computed[groups] = list(self._backward(given))
        arrived = int(number.item().real) if len(self._computed) > 1 else -1
        parts = []
        for groups, own in self._computed.items():
            if groups & arrived and own[index] is not None:
                parts.append(own[index])
                own[index] = None
        return functools.reduce(operator.add, parts) if parts else paddle.zeros(shape, dtype)


def attach(
    results: Sequence[Any],
    inputs: Sequence[Any],
    groups: Sequence[Group],
    backward: Callable[[dict[int, Any]], Sequence[Any]],
) -> list[Any]:
    """The results, which track gradients if they are in a group.

    `backward` gets the gradients of some of them, by index, and gives a gradient or None for each input.
    Gradients are tracked in it if the pass builds a graph.
    """
    junction, attached = _Junction(backward), list(results)
    zero = functools.cache(functools.partial(paddle.zeros, []))

    @functools.cache
    def entrance(index: int) -> Any:
        shape, dtype = inputs[index].shape, inputs[index].dtype
        end = _with_data(_C_ops.reshape(inputs[index], shape), zero(dtype))
        end._register_grad_hook(functools.partial(junction.give, index, shape, dtype))
        return _cast(end, paddle.float32)

    with programs.amp_as({"_amp_level": core.AmpLevel.O0}):
        for bit, (members, sources) in enumerate(group for group in groups if group[1]):
            joined = _C_ops.add_n([entrance(index) for index in sources])
            for member in members:
                probe = _C_ops.scale(_cast(joined, results[member].dtype), 1.0, 0.0, True)
                probe._register_grad_hook(junction.note)
                start = _C_ops.scale(probe, 1.0, 0.0, True)
                _with_data(start, results[member])._register_grad_hook(
                    functools.partial(junction.take, 1 << bit, member)
                )
                # The user's hooks go on this view, and so run before that one.
                attached[member] = _C_ops.reshape(start, start.shape)
    return attached
