"""Derivatives that can be differentiated again, for a backward pass with `create_graph`.

Eager ops cannot give them: only `paddle.grad` builds a graph, and one call of it inside another crashes.
So each order is a PIR program of its own.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import paddle
from paddle import _C_ops
from paddle.autograd import ir_backward
from paddle.base.core import _add_skip_comp_ops, _remove_skip_comp_ops
from paddle.jit.dy2static.utils import prim_guard

from legato.backends.graph import Kind, Statement, Value, evaluate, perform
from legato.backends.pir import junction, ops, programs
from legato.backends.pir.ops import Symbol
from legato.backends.tracing import brief

Builder = Callable[[Sequence[Any]], list[Any]]
"""Adds ops to the current program: from the PIR values of a function's inputs to those of its outputs."""


def unrolled(statements: Sequence[Statement], arguments: dict[Value, Any], results: Sequence[Value]) -> Builder:
    """A function of the tensors among the arguments, along the path that these take. It may write to them."""
    answers: list[Any] = []

    def note(statement: Statement, operands: Sequence[Any]) -> Any:
        result = perform(statement, operands)
        if statement.kind is Kind.READ:
            answers.append(result)
        return result

    def build(inputs: Sequence[Any]) -> list[Any]:
        waiting, symbols = collections.deque(answers), map(Symbol, inputs)

        def add(statement: Statement, operands: Sequence[Any]) -> Any:
            if statement.kind is not Kind.OP:
                return waiting.popleft() if statement.kind is Kind.READ else perform(statement, operands)
            built = ops.build(statement, list(operands))
            if ops.writes(statement):
                operands[0].value = built
                return operands[0]
            return [Symbol(one) for one in built] if isinstance(built, tuple | list) else Symbol(built)

        values: dict[Value, Any] = {value: next(symbols) if value.is_tensor else one for value, one in data.items()}
        evaluate(statements, values, results, add)
        return [values[value].value for value in results]

    data = {value: None if value.is_tensor else one for value, one in arguments.items()}
    with paddle.enable_grad():
        evaluate(statements, dict(arguments), (), note)
    return build


def derivative(function: Builder, count: int, outputs: Sequence[int], wanted: Sequence[int]) -> Builder:
    """Takes the `count` inputs of `function` and a gradient for each of these `outputs`; gives the `wanted` inputs'."""

    def build(inputs: Sequence[Any]) -> list[Any]:
        results = function(inputs[:count])
        pairs = [
            (results[i], one) for i, one in zip(outputs, inputs[count:], strict=True) if not results[i].stop_gradient
        ]
        sources = [inputs[i] for i in wanted]
        found = [None] * len(sources)
        if pairs:
            targets, weights = map(list, zip(*pairs, strict=True))
            found = ir_backward.grad(targets, sources, weights, create_graph=True, allow_unused=True)
        return [paddle.zeros_like(source) if one is None else one for source, one in zip(sources, found, strict=True)]

    return build


def apply(function: Builder, tensors: Sequence[Any]) -> list[Any]:
    """Runs it, and tracks gradients through it."""
    try:
        outputs = _run(function, tensors)
    except Exception as error:
        raise RuntimeError(
            f"PIR has no higher derivative for this region ({brief(error)}). Replay runs it from now on; "
            'choose backend="native" or "replay" to begin with that'
        ) from error
    wanted = [i for i, tensor in enumerate(tensors) if not tensor.stop_gradient and paddle.is_grad_enabled()]

    def backward(given: dict[int, Any]) -> list[Any]:
        return apply(derivative(function, len(tensors), list(given), wanted), [*tensors, *given.values()])

    return junction.attach(outputs, [tensors[i] for i in wanted], [(range(len(outputs)), range(len(wanted)))], backward)


@contextlib.contextmanager
def _primitive_derivatives() -> Iterator[None]:
    """Those have derivatives again. But a normalisation's takes the statistics for constants, which they are not."""
    norms = [f"{kind}_norm_grad" for kind in ("batch", "group", "instance", "layer", "rms")]
    with prim_guard(), contextlib.ExitStack() as stack:
        for name in norms:
            _add_skip_comp_ops(name)
            stack.callback(_remove_skip_comp_ops, name)
        yield


def _run(function: Builder, tensors: Sequence[Any]) -> list[Any]:
    program = paddle.static.Program()
    with programs.building(program), paddle.enable_grad(), _primitive_derivatives():
        inputs = [paddle.static.data(f"v{i}", one.shape, one.dtype) for i, one in enumerate(tensors)]
        for value, tensor in zip(inputs, tensors, strict=True):
            value.stop_gradient = tensor.stop_gradient
        outputs = [_C_ops.assign(one) for one in function(inputs)]
    return list(programs.layer_of(program, inputs, outputs, False, False).sot_call([one.detach() for one in tensors]))
