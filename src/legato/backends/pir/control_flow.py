"""`if` and `while` statements as PIR's `if` and `while` ops.

Two things that eager knows are lost in a program, so the program computes them as well:
which blocks ran, since an input that only the others use gets no gradient rather than zeros; and which tensor an
output is, since an arm may hand on one that exists already, where PIR makes a copy.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import paddle
from paddle import _C_ops
from paddle.base.libpaddle.pir import build_if_op, build_while_op, cf_yield

from legato.backends.graph import DTYPE_NAMES, Block, Kind, Statement, Value
from legato.backends.pir.ops import Number, Symbol, is_tracked
from legato.backends.tracing import Untraceable

if TYPE_CHECKING:
    from legato.backends.pir.tracer import PirTracer

_MOST_BLOCKS = 62


@dataclass
class _Origin:
    """Whose memory a tensor has: `code` gives the number of one of the `candidates`."""

    code: Any
    candidates: set[Value]


def _integer(number: int) -> Any:
    return paddle.full([], number, "int64")


def _own_copy(value: Any) -> Any:
    """A block must yield values of its own, each once."""
    return _C_ops.assign(value)


class ControlFlow:
    def __init__(self, tracer: PirTracer) -> None:
        self.blocks: list[Block] = []
        self.path: Any = None
        """Has bit *n* set if the *n*th of the `blocks` has run."""
        self._tracer = tracer
        self._origins: dict[Value, _Origin] = {}
        self._outer: set[object] = set()

    def may_write(self, tensor: Symbol) -> bool:
        shared = itertools.chain(self._origins, *(origin.candidates for origin in self._origins.values()))
        return tensor.memory not in self._outer and all(
            self._tracer.values[one].memory is not tensor.memory for one in shared
        )

    def aliasing(self, results: Collection[Value]) -> Any:
        """None, or a bool that says that one of the results is really an argument or another of them."""
        tensors = [value for value in results if value in self._tracer.roots]
        others = [value for value in self._tracer.subgraph.arguments if value in self._tracer.roots]
        tests = []
        for value in tensors:
            for other in others:
                if (value in self._origins or other in self._origins) and self._candidates(value) & self._candidates(
                    other
                ):
                    tests.append(self._origin(value).code == self._origin(other).code)
            others.append(value)
        return paddle.stack(tests).any() if tests else None

    def _candidates(self, root: Value) -> set[Value]:
        return self._origins[root].candidates if root in self._origins else {root}

    def _origin(self, value: Any) -> _Origin:
        root = self._tracer.roots.get(value)
        if root is None:
            return _Origin(_integer(-1), set())
        return self._origins.get(root) or _Origin(_integer(root.number), {root})

    def visit(self, statement: Statement) -> None:
        if self.path is None:
            self.path = _integer(0)
        outer = self._outer
        self._outer = {self._tracer.values[value].memory for value in self._tracer.roots}
        try:
            (self._if if statement.kind is Kind.IF else self._while)(statement)
        finally:
            self._outer = outer

    def _run(self, block: Block) -> None:
        if len(self.blocks) == _MOST_BLOCKS:
            raise Untraceable("the region has too many arms")
        self.path = _C_ops.bitwise_or(self.path, _integer(1 << len(self.blocks)))
        self.blocks.append(block)
        for statement in block.statements:
            self._tracer.visit(statement)
        self._tracer.note_baked(block.results)

    def _carried(self, outputs: Sequence[Value], operands: Sequence[Any]) -> tuple[list[Any], list[set[Value]]]:
        """What passes from a block to its op's outputs: their values, each tensor's origin, and the path."""
        values = [self._value_for(output, self._tracer.get(one)) for output, one in zip(outputs, operands, strict=True)]
        origins = [self._origin(one) for output, one in zip(outputs, operands, strict=True) if output.is_tensor]
        carried = [*values, *(origin.code for origin in origins), self.path]
        return [_own_copy(value) for value in carried], [origin.candidates for origin in origins]

    @staticmethod
    def _value_for(output: Value, symbolic: Any) -> Any:
        if isinstance(symbolic, Symbol):
            return symbolic.value
        if symbolic is None and output.is_tensor and output.dtype in DTYPE_NAMES:  # a variable that is not set yet
            return paddle.zeros(list(output.sizes), DTYPE_NAMES[output.dtype])
        number = Number.of(output.type() if symbolic is None and output.type else symbolic)
        if output.is_tensor or number.type is not output.type:
            raise Untraceable("one of its variables changes its type")
        return number.value

    def _bind(self, outputs: Sequence[Value], carried: Sequence[Any], candidates: Sequence[set[Value]]) -> None:
        origins = map(_Origin, carried[len(outputs) :], candidates)
        for output, value in zip(outputs, carried, strict=False):
            symbolic = Symbol(value, is_contiguous=False) if output.is_tensor else Number(value, output.type or int)
            self._tracer.bind(output, symbolic, output.is_tensor)
            if output.is_tensor:
                self._origins[output] = next(origins)
        self.path = carried[-1]

    def _if(self, statement: Statement) -> None:
        tracer = self._tracer
        condition = tracer.get(statement.operands[0])
        op = build_if_op(Number.of(condition).value)
        arms, before = [], self.path
        for block, scope in zip(statement.blocks, (op.true_block, op.false_block), strict=True):
            self.path = before
            with scope():
                self._run(block)
                arms.append(self._carried(statement.outputs, block.results))
                cf_yield(arms[-1][0])
        (first, first_candidates), (second, second_candidates) = arms
        unset = [
            tracer.get(a) is None or tracer.get(b) is None
            for a, b in zip(*(b.results for b in statement.blocks), strict=True)
        ]
        for one, other, is_unset in zip(first, second, unset, strict=False):
            if (len(one.shape), one.dtype) != (len(other.shape), other.dtype):
                raise Untraceable("its arms give tensors of different ranks or dtypes")
            if is_tracked(one) != is_tracked(other) and not is_unset:
                raise Untraceable("only one of its arms gives a tensor that tracks gradients")
        op.update_output()
        results = op.results()
        for result, one, other in zip(results, first, second, strict=True):
            result.stop_gradient = not (is_tracked(one) or is_tracked(other))
        self._bind(statement.outputs, results, list(map(set.union, first_candidates, second_candidates)))

    def _while(self, statement: Statement) -> None:
        tracer, outputs = self._tracer, statement.outputs
        head, body = statement.blocks
        if head.statements or head.results[0] not in outputs:
            raise Untraceable("its condition is not one of its variables")
        going = outputs.index(head.results[0])
        initial, candidates = self._carried(outputs, statement.operands)
        # A later iteration may see a gradient or an origin that the first does not, in any variable.
        tensors = [value for value in statement.inputs() if value in tracer.roots]
        everything = set().union(*(self._candidates(tracer.roots[value]) for value in tensors))
        is_any_tracked = any(map(tracer.is_tracked, tensors))
        for output, value in zip(outputs, initial, strict=False):
            value.stop_gradient = not (is_any_tracked and output.is_tensor and value.is_floating_point())
        op = build_while_op(_own_copy(initial[going]), initial)
        with op.body() as block:
            variables = block.args()
            for variable, value in zip(variables, initial, strict=True):
                variable.stop_gradient = value.stop_gradient
            self._bind(outputs, variables, [everything] * len(candidates))
            self._outer |= {tracer.values[output].memory for output in outputs if output.is_tensor}
            self._run(body)
            following, candidates = self._carried(outputs, body.results)
            cf_yield([_own_copy(following[going]), *following])
        for one, other in zip(initial, following, strict=True):
            if one.dtype != other.dtype or (tracer.first is tracer and one.shape != other.shape):
                raise Untraceable("one of its variables changes its size or dtype")
        results = op.optimize_update()
        for result, value in zip(results, following, strict=True):
            result.stop_gradient = not is_tracked(value)
        self._bind(outputs, results, [own | everything for own in candidates])
