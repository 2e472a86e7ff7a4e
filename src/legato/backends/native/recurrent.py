"""Recurrent layers, unrolled over their steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from legato.backends.native import layers, shapes
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import require

MOST_STEPS = 1024  # of all layers and directions together
ROWS_WORTH_A_TRANSPOSE = 256  # of the hidden weights, once for all steps

Cell = Callable[[Builder, Tensor, Tensor, Sequence[Tensor]], tuple[Tensor, ...]]
"""From the products of the input and of the hidden state with their weights, and the state, to the next state."""


def gates(b: Builder, x: Tensor, count: int, state: Tensor) -> list[Tensor]:
    require(state.ndim == 2, "a state is not a matrix")
    require(x.shape == (state.shape[0], count * state.shape[1]) and x.dtype == state.dtype, "a state does not fit")
    return shapes.split(b, x, 1, [state.shape[1]] * count)


def lstm(b: Builder, given: Tensor, hidden: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, ...]:
    dtype, (_, memory) = given.dtype, state
    require(given.shape == hidden.shape and state[0].shape == memory.shape, "a state does not fit")
    enter, forget, candidate, leave = gates(b, b.map("add", dtype, hidden, given), 4, memory)
    kept = b.map("mul", dtype, b.map("sigmoid", dtype, forget), memory)
    added = b.map("mul", dtype, b.map("sigmoid", dtype, enter), b.map("tanh", dtype, candidate))
    memory = b.map("add", dtype, kept, added)
    return b.map("mul", dtype, b.map("sigmoid", dtype, leave), b.map("tanh", dtype, memory)), memory


def gru(b: Builder, given: Tensor, hidden: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, ...]:
    dtype, (old,) = given.dtype, state
    resets, updates, (fresh, recalled) = zip(gates(b, given, 3, old), gates(b, hidden, 3, old), strict=True)
    reset, update = (b.map("sigmoid", dtype, b.map("add", dtype, *terms)) for terms in (resets, updates))
    new = b.map("tanh", dtype, b.map("add", dtype, fresh, b.map("mul", dtype, recalled, reset)))
    return (b.map("add", dtype, b.map("mul", dtype, b.map("sub", dtype, old, new), update), new),)


def simple(activate: Callable[[Builder, Tensor], Tensor]) -> Cell:
    def cell(b: Builder, given: Tensor, hidden: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, ...]:
        (old,) = state
        require(given.shape == hidden.shape == old.shape, "a state does not fit")
        return (activate(b, b.map("add", given.dtype, hidden, given)),)

    return cell


with_tanh = simple(lambda b, x: b.map("tanh", x.dtype, x))


def step(
    b: Builder,
    cell: Cell,
    x: Tensor,
    state: Sequence[Tensor],
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    return cell(b, layers.linear(b, x, weight, bias), layers.linear(b, state[0], hidden_weight, hidden_bias), state)


def unroll(
    b: Builder,
    cell: Cell,
    x: Tensor,
    states: Sequence[Tensor],
    parameters: Sequence[Sequence[Tensor]],
    directions: int,
    between: Callable[[Tensor], Tensor] = lambda x: x,
) -> tuple[Tensor, ...]:
    """The outputs and the last states. x is [step, batch, feature]; the rest has an entry for each layer and direction.

    An entry of `parameters` is what `step` takes last. `between` is applied to the outputs of each layer but the last.
    """
    require(all(part.ndim == 3 for part in (x, *states)), "the input or a state has not three axes")
    steps, batch, _ = x.shape
    require(steps * len(parameters) <= MOST_STEPS, "it has too many steps to unroll")
    starts = zip(*(shapes.unbind(b, state, 0) for state in states), strict=True)
    size, ends, outputs = states[0].shape[2], [], x
    for run, (state, (weight, hidden_weight, *biases)) in enumerate(zip(starts, parameters, strict=True)):
        direction = run % directions
        if direction == 0:
            x = between(outputs) if run > 0 else x
            outputs = b.empty(x.dtype, (steps, batch, directions * size))
        if cell is lstm and len(biases) == 2:
            require(all((one.shape, one.dtype) == (weight.shape[:1], x.dtype) for one in biases), "a bias does not fit")
            biases = [b.map("add", x.dtype, *biases)]
        recurring = hidden_weight
        if steps * batch >= ROWS_WORTH_A_TRANSPOSE and hidden_weight.ndim == 2:
            recurring = shapes.permute(
                b, b.copy(shapes.permute(b, hidden_weight, (1, 0)), hidden_weight.dtype, True), (1, 0)
            )
        given = shapes.unbind(b, layers.linear(b, x, weight, *biases[:1]), 0)
        places = shapes.unbind(b, shapes.narrow(b, outputs, 2, direction * size, size), 0)
        now = state
        for time in range(steps)[:: -1 if direction else 1]:
            now = cell(b, given[time], layers.linear(b, now[0], recurring, *biases[1:]), now)
            b.assign(places[time], now[0])
        ends.append(now)
    return outputs, *(shapes.stack(b, parts, 0) for parts in zip(*ends, strict=True))
