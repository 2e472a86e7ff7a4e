"""The Python half of a framework's compiler as a back end. `csrc/region/compiler.cpp` calls what is public here."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from legato import frameworks
from legato.backends.compiler import Axes, Binding, Compilation, Compiler, Request, StateRead, call, check, framework_of
from legato.backends.graph import Constant, Kind, Operand, Statement, Subgraph, Value, view, walk
from legato.backends.tracing import Cuts, Declined, Postponed
from legato.frameworks.adapter import Role

MOST_SINGLE_SPLITS = 4
"""After these, a statement that ends a trace takes all with the same callee out of the region."""


class Routine(NamedTuple):
    """The calls that the core makes to run a compilation for one signature."""

    compilation: Compilation
    steps: list[tuple[Any, tuple[Any, ...], tuple[str, ...] | None, int]]
    """Each is a callee, its operands, their keywords and the result's slot. An operand is a slot, or a constant in a
    tuple of one. A step without a callee is a check."""
    slot_count: int
    written: list[int]
    """The arguments that may share no memory with another."""


class SeenSizes:
    """What one region has seen of its arguments' sizes."""

    def __init__(self) -> None:
        self._first: dict[tuple[int, int], int] = {}
        self._dynamic: set[tuple[int, int]] = set()

    def dynamic_axes(self, compiler: Compiler, arguments: Sequence[Any]) -> Axes:
        """The axes to compile as dynamic: those that have changed, or that the user or the recorder has said may."""
        if compiler.dynamic is False:
            return frozenset()
        tensors = {i: one for i, one in enumerate(arguments) if hasattr(one, "shape")}
        marked = {one for one in arguments if type(one) is int}
        marked.update(size for tensor in tensors.values() for size in frameworks.marked_sizes(tensor))
        sizes = {(i, axis): size for i, tensor in tensors.items() for axis, size in enumerate(tensor.shape)}
        for place, size in sizes.items():
            is_marked = (compiler.dynamic or size in marked) and not compiler.is_parameter(tensors[place[0]])
            if self._first.setdefault(place, size) != size or is_marked:
                self._dynamic.add(place)
        return frozenset(place for place, size in sizes.items() if size > 1 and place in self._dynamic)


def examine(compiler: Compiler, fields: Any) -> tuple[tuple[StateRead, ...], list[tuple[int, str]]] | None:
    """The compiler's reads of state, and the statements of a graph that it refuses. None if it is broken."""
    if compiler.is_broken:
        return None
    reasons = (_refusal(statement, compiler) for statement in view(fields).body.statements)
    try:
        return tuple(compiler.state_reads()), [(position, reason) for position, reason in enumerate(reasons) if reason]
    except (AttributeError, TypeError) as error:
        compiler.is_broken = True
        compiler.warn(compiler.fault_of(error))
        return None


def _refusal(statement: Statement, compiler: Compiler) -> str | None:
    for inner in walk([statement]):
        types = (value.type for value in (*inner.inputs(), *inner.defined()) if value.is_tensor and value.type)
        if any(framework_of(kind) != compiler.framework for kind in types):
            return "it belongs to another framework"
        if any(block.never_ran for block in inner.blocks):
            return "one of its arms has not run yet"
        if inner.kind is Kind.STATE:
            return "it changes the framework's state"
        is_operator = getattr(operator, inner.name, None) is inner.function
        if isinstance(inner.callee, Value) or (
            inner.kind is Kind.OP and inner.role is Role.UNKNOWN and not is_operator
        ):
            return "it is not one of the framework's ops"
        needs_approval = inner.kind in (Kind.OP, Kind.READ, Kind.IF, Kind.WHILE) and inner.role is not Role.STATE_READ
        if needs_approval and (reason := compiler.refusal(inner)):
            return reason
    return None


def bind(compilation: Compilation, arguments: Sequence[Any]) -> Routine | None:
    """For arguments of the kinds that it was compiled for. It is None unless they fit without a trace."""
    if compilation.subgraph.fault or compilation.data != _data_in(arguments):
        return None
    try:
        binding = compilation.compiler.fit(compilation, arguments)
        return None if binding is None else _routine(compilation, binding)
    except Exception as error:
        compilation.fail(error)
        return None


def compile_region(
    compiler: Compiler,
    subgraph: Subgraph,
    arguments: Sequence[Any],
    seen: SeenSizes,
    earlier: Sequence[Compilation],
    prohibition: str,
    splits: int,
) -> Routine | Cuts | str | None:
    """Traces the subgraph, and compiles it unless an earlier compilation fits or there is a prohibition.

    A string is the reason why replay runs this signature. With None, replay runs only this call.
    """
    if subgraph.fault:
        return ""
    try:
        request = Request(subgraph, arguments, seen.dynamic_axes(compiler, arguments), compiler.dynamic is not False)
        traced = compiler.trace(request)
        if isinstance(traced, Cuts):
            return _checked(traced, request, splits)
        data = _data_in(arguments)
        for compilation in earlier:
            if compilation.data == data and (binding := traced.bind(compilation)):
                return _routine(compilation, binding)
        if prohibition:
            return prohibition
        compilation = traced.compile()
        compilation.data = data
        if binding := traced.bind(compilation):
            return _routine(compilation, binding)
        return "what was compiled does not fit the arguments that it was compiled for"
    except Postponed:
        return None
    except Declined as declined:
        return str(declined)
    except Exception as error:
        subgraph.fault = compiler.fault_of(error)
    compiler.warn(subgraph.fault)
    return ""


def _data_in(arguments: Sequence[Any]) -> list[str]:
    """The arguments that every compilation takes for constants: all but tensors and ints."""
    return [repr(one) for one in arguments if type(one) is not int and not hasattr(one, "shape")]


def _checked(cuts: Cuts, request: Request, splits: int) -> Cuts:
    """An error that eager raises too is no reason to split a region."""
    subgraph, culprit = request.subgraph, cuts.stopped_at
    if culprit is None:
        return cuts
    position = subgraph.positions[culprit]
    if cuts.may_be_an_error and subgraph.raises(request.arguments, cuts.written, position + 1):
        raise Declined("an op raises")
    if splits >= MOST_SINGLE_SPLITS:
        reason = cuts.left[position]
        cuts.left |= {at: reason for one, at in subgraph.positions.items() if one.function is culprit.function}
    return cuts


def _routine(compilation: Compilation, binding: Binding) -> Routine:
    new_value = map(Value, itertools.count(compilation.subgraph.slot_count)).__next__

    def operand(one: Operand) -> Any:
        return (
            (one.value,) if isinstance(one, Constant) else (binding.data[one],) if one in binding.data else one.number
        )

    steps = [
        (one.function, tuple(map(operand, one.operands)), one.keywords or None, (one.result or new_value()).number)
        for one in _statements(compilation, binding, new_value)
    ]
    written = [compilation.subgraph.arguments.index(value) for value in compilation.outline.written]
    return Routine(compilation, steps, new_value().number, written)


def _statements(compilation: Compilation, binding: Binding, new_value: Callable[[], Value]) -> Iterator[Statement]:
    """Only the last of them, which cannot fail, change what the program can see."""
    outline = compilation.outline
    fault, results = new_value(), new_value()
    yield from (call(getattr, Constant(compilation), Constant("fault"), result=fault), check(fault, None))
    yield from compilation.steps(binding, new_value, results)
    landings = []
    for i, value in enumerate(outline.results):
        result = value if value.is_tensor and value not in outline.written else new_value()
        yield call(operator.getitem, results, Constant(i), result=result)
        if value in outline.written:
            landings += compilation.landing(value, result, new_value)
        elif result is not value:
            yield from compilation.finish(value, result)
    for value in binding.data.keys() & compilation.subgraph.outputs:
        yield call(operator.getitem, Constant((binding.data[value],)), Constant(0), result=value)
    yield from outline.remade
    yield from landings
