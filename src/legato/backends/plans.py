"""Cuts a graph into regions for a framework's compiler, and tells the core what to do for each new signature.

`csrc/runtime/compiler_regions.cpp` is the other half. It reads the attributes of a `CompilerRegion` and of an `Entry`.
"""

from __future__ import annotations

import functools
import itertools
import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from legato import frameworks
from legato.backends import cache
from legato.backends.compiler import (
    Axes,
    Binding,
    Compiler,
    Executable,
    Request,
    TracedRegion,
    call,
    check,
    framework_of,
)
from legato.backends.fragments import Fragment, Lifetimes
from legato.backends.graph import Constant, Kind, Statement, Value, view, walk
from legato.backends.tracing import Cuts, Declined, Postponed
from legato.frameworks.adapter import Role

MOST_COMPILES = 16
"""For one region. Further signatures are replayed."""
MOST_EAGER_TRACES = 8
"""Where each new size costs a trace, sizes after this many are only traced when they come a second time."""
MOST_SINGLE_SPLITS = 4
"""After these, a statement that ends a trace takes all with the same callee out of the region."""

# Neither framework can trace in two threads at once. A thread that finds this taken replays meanwhile.
_compiling = threading.Lock()

Step = tuple[Any, tuple[Any, ...], tuple[str, ...] | None, int | None]


def _steps(statements: Sequence[Statement], data: Mapping[Value, Any]) -> tuple[Step, ...]:
    """In the form of the core's `Routine`."""

    def operand(one: Value | Constant) -> Any:
        return (one.value,) if isinstance(one, Constant) else (data[one],) if one in data else one.number

    def step(statement: Statement) -> Step:
        operands = tuple(map(operand, statement.operands))
        if statement.kind is Kind.CHECK:
            return None, operands[::-1], None, None
        result = statement.result
        return statement.function, operands, statement.keywords or None, None if result is None else result.number

    return tuple(map(step, statements))


def _value_maker(first: int) -> Callable[[], Value]:
    return map(Value, itertools.count(first)).__next__


@dataclass(frozen=True)
class Entry:
    """How the core runs a region for one signature."""

    variant: Executable
    steps: tuple[Step, ...]
    written: list[int]
    """The arguments that may share no memory with another."""
    lock: Any
    is_compiled: bool
    is_found: bool

    def failed(self, error: Exception, arguments: Sequence[Any]) -> None:
        """The steps have raised. That is the back end's fault unless eager raises too."""
        if not self.variant.fragment.raises(arguments, self.variant.outline.written):
            self.variant.fail(error)


@dataclass(frozen=True)
class _Source:
    """What the regions of one graph have in common."""

    lifetimes: Lifetimes
    compiler: Compiler
    fewest_ops: int

    def plans(self, first: int, last: int, cuts: Cuts, splits: int) -> Iterator[CompilerRegion]:
        """For the statements [first, last), from which the cuts' positions count."""
        statements = self.lifetimes.statements
        ends = {first + position: reason for position, reason in cuts.left.items()}
        starts = {first + position for position in cuts.before}
        for end in sorted({*ends, *starts, last}):
            stop = end
            while first < stop < len(statements) and statements[stop - 1].kind is Kind.PACK:
                stop -= 1  # a pack stays with its op
            piece = list(walk(statements[first:stop]))
            count = sum(statement.kind is Kind.OP for statement in piece)
            if count >= self.fewest_ops or (count > 0 and any(statement.blocks for statement in piece)):
                why = ends.get(end, "a tensor that tracks gradients is also handed out" if end in starts else None)
                yield CompilerRegion(self, first, stop, splits, why and f"ends before `{statements[end].name}`: {why}")
            first = end + 1 if end in ends else stop


def _refusal(statement: Statement, compiler: Compiler) -> str | None:
    for inner in walk([statement]):
        types = (value.type for value in (*inner.inputs(), *inner.defined()) if value.is_tensor and value.type)
        if any(framework_of(kind) != compiler.framework for kind in types):
            return "it belongs to another framework"
        if any(block.never_ran for block in inner.blocks):
            return "one of its arms has not run yet"
        if inner.kind is Kind.STATE:
            return "it changes the framework's state"
        if isinstance(inner.callee, Value) or (
            inner.kind is Kind.OP and inner.role is Role.UNKNOWN and not _is_plain(inner)
        ):
            return "it is not one of the framework's ops"
        needs_approval = inner.kind in (Kind.OP, Kind.READ, Kind.IF, Kind.WHILE) and inner.role is not Role.STATE_READ
        if needs_approval and (reason := compiler.refusal(inner)):
            return reason
    return None


def _is_plain(statement: Statement) -> bool:
    return getattr(operator, statement.name, None) is statement.function


def plans_of(fields: Any, compiler: Compiler, fewest_ops: int, takes_all: bool) -> list[CompilerRegion]:
    """The regions of a graph. A `fewest_ops` of 0 leaves the choice to the compiler."""
    if compiler.is_broken:
        return []
    source = _Source(Lifetimes(view(fields)), compiler, fewest_ops or (1 if takes_all else compiler.fewest_ops))
    statements = source.lifetimes.statements
    reasons = ((position, _refusal(statement, compiler)) for position, statement in enumerate(statements))
    try:
        cuts = Cuts({position: reason for position, reason in reasons if reason})
        return list(source.plans(0, len(statements), cuts, 0))
    except (AttributeError, TypeError) as error:
        compiler.is_broken = True
        compiler.warn(compiler.fault_of(error))
        return []


class CompilerRegion:
    """One region."""

    def __init__(self, source: _Source, first: int, last: int, splits: int, ending: str | None) -> None:
        self.first, self.last = first, last
        self._source, self._compiler, self._splits, self._ending = source, source.compiler, splits, ending
        own = Fragment(source.lifetimes, first, last)
        self._line = cache.line_for(self._compiler, own)
        self._variants: list[Executable] = []
        self._refusal: str | None = None
        self._sizes: dict[tuple[int, int], int] = {}
        self._dynamic_axes: set[tuple[int, int]] = set()
        self._sightings: dict[Hashable, None] = {}

        self.registers = own.registers
        self.inputs, self.outputs, self.arguments = (
            [value.number for value in values] for values in (own.inputs, own.outputs, own.arguments)
        )
        self.state: list[int] = []
        self.prologue = _steps(list(self._prologue(own)), {})

    def _prologue(self, fragment: Fragment) -> Iterator[Statement]:
        """Also notes the slots of the `state`."""
        new_value = _value_maker(len(fragment.values))
        for read in self._compiler.state_reads():
            answer = new_value()
            yield call(read.read, *map(Constant, read.arguments), result=answer)
            if read.required is ...:
                self.state.append(answer.number)
            else:
                yield check(answer, read.required)
        answer = new_value()
        for statement in fragment.prologue:
            yield statement
            if (result := statement.result) is not None and result.type is not None:
                yield from (call(type, result, result=answer), check(answer, result.type))
            if result is not None and result.length >= 0:
                yield from (call(len, result, result=answer), check(answer, result.length))

    def __str__(self) -> str:
        lines = [f"{self._compiler.name} region of statements {self.first} to {self.last - 1}"]
        lines += [variant.listing.strip("\n") for variant in self._variants]
        if fault := self._line.find_fault():
            lines.append(f"left to replay: {fault}")
        if self._refusal:
            lines.append(f"left to replay at times: {self._refusal}")
        return "\n".join([*lines, *filter(None, [self._ending])]) + "\n"

    def examine(self, arguments: Sequence[Any], state: Sequence[Any]) -> Any:
        """For a new signature. The answer is one of:

        - NotImplemented: replay runs this call, and the core asks again;
        - the plans that take this one's place;
        - a function that does what is expensive. It gives an `Entry`, None for replay, or NotImplemented.
        """
        answer = None if self._line.find_fault() else self._alone(self._examine, arguments, state)
        return (lambda: None) if answer is None else answer

    def _alone(self, work: Callable[..., Any], *arguments: Any) -> Any:
        if not _compiling.acquire(blocking=False):
            return NotImplemented
        try:
            return work(*arguments)
        except Postponed:
            return NotImplemented
        except Declined as declined:
            self._refusal = str(declined)
        except Exception as error:
            self._line.fault = self._compiler.fault_of(error)
        finally:
            _compiling.release()
        if self._line.fault:
            self._compiler.warn(self._line.fault)
        return None

    def _examine(self, arguments: Sequence[Any], state: Sequence[Any]) -> Any:
        compiler, fragment = self._compiler, self._line.fragment
        tensors = {i: arguments[i] for i, value in enumerate(fragment.arguments) if hasattr(arguments[i], "shape")}
        kinds = [
            compiler.kind_of(one) if i in tensors else int if type(one) is int else repr(one)
            for i, one in enumerate(arguments)
        ]
        family = (tuple(state), tuple(kinds))
        candidates = [variant for other, variant in reversed(self._line.variants) if other == family]
        for variant in candidates:
            if binding := compiler.fit(variant, arguments):
                return functools.partial(self._entry, variant, binding, is_compiled=False)
        if not compiler.binds_cheaply and not self._is_worth_a_trace(arguments, tensors):
            return NotImplemented
        if compiler.binds_cheaply:
            self._require_room()
        request = Request(fragment, arguments, self._note_sizes(arguments, tensors), compiler.dynamic is not False)
        draft = compiler.trace(request)
        if isinstance(draft, Cuts):
            return self._split(draft, arguments)
        for variant in candidates:
            if binding := draft.bind(variant):
                return functools.partial(self._entry, variant, binding, is_compiled=False)
        self._require_room()
        return functools.partial(self._alone, self._compile, draft, family)

    def _require_room(self) -> None:
        if len(self._variants) >= MOST_COMPILES:
            raise Declined(f"it has been compiled for {MOST_COMPILES} signatures already")

    def _is_worth_a_trace(self, arguments: Sequence[Any], tensors: Mapping[int, Any]) -> bool:
        sizes = tuple(tuple(one.shape) if i in tensors else repr(one) for i, one in enumerate(arguments))
        is_worth_it = len(self._sightings) < MOST_EAGER_TRACES or sizes in self._sightings
        self._sightings[sizes] = None
        if len(self._sightings) > 8 * MOST_EAGER_TRACES:
            del self._sightings[next(iter(self._sightings))]
        return is_worth_it

    def _note_sizes(self, arguments: Sequence[Any], tensors: Mapping[int, Any]) -> Axes:
        """The axes to compile as dynamic: those that have changed, or that the user or the recorder has said may."""
        dynamic = self._compiler.dynamic
        if dynamic is False:
            return frozenset()
        marked = {one for one in arguments if type(one) is int}
        marked.update(size for tensor in tensors.values() for size in frameworks.marked_sizes(tensor))
        for i, tensor in tensors.items():
            is_data = not self._compiler.is_parameter(tensor)
            for axis, size in enumerate(tensor.shape):
                if self._sizes.setdefault((i, axis), size) != size or (is_data and (dynamic or size in marked)):
                    self._dynamic_axes.add((i, axis))
        sizes = (((i, axis), size) for i, tensor in tensors.items() for axis, size in enumerate(tensor.shape))
        return frozenset(place for place, size in sizes if size > 1 and place in self._dynamic_axes)

    def _split(self, cuts: Cuts, arguments: Sequence[Any]) -> list[CompilerRegion]:
        fragment, culprit = self._line.fragment, cuts.stopped_at
        may_raise = culprit is not None and cuts.may_be_an_error
        if may_raise and fragment.raises(arguments, cuts.written, fragment.body.index(culprit) + 1):  # type: ignore[arg-type]
            raise Declined("an op raises")
        if culprit is not None and self._splits >= MOST_SINGLE_SPLITS:
            reason = cuts.left[fragment.positions[culprit]]
            cuts.left |= {at: reason for one, at in fragment.positions.items() if one.function is culprit.function}
        parts = list(self._source.plans(self.first, self.last, cuts, self._splits + 1))
        if parts and parts[-1].last == self.last:
            parts[-1]._ending = self._ending
        return parts

    def _compile(self, draft: TracedRegion, family: Hashable) -> Entry:
        variant = draft.compile()
        self._line.variants.append((family, variant))
        binding = draft.bind(variant)
        if binding is None:
            raise Declined("what was compiled does not fit the arguments that it was compiled for")
        return self._entry(variant, binding, is_compiled=True)

    def _entry(self, variant: Executable, binding: Binding, is_compiled: bool) -> Entry:
        is_new = variant not in self._variants
        if is_new:
            self._variants.append(variant)
        steps = _steps(list(_entry_statements(variant, binding)), binding.data)
        written = [variant.fragment.arguments.index(value) for value in variant.outline.written]
        return Entry(variant, steps, written, variant.lock, is_compiled, is_new and not is_compiled)


def _entry_statements(variant: Executable, binding: Binding) -> Iterator[Statement]:
    """Nothing but the last of them, which cannot fail, changes what the program can see."""
    fragment, outline = variant.fragment, variant.outline
    new_value = _value_maker(len(fragment.values))
    fault, results = new_value(), new_value()
    yield from (call(getattr, Constant(variant), Constant("fault"), result=fault), check(fault, None))
    yield from variant.steps(binding, new_value, results)
    landings = []
    for i, value in enumerate(outline.results):
        result = value if value.is_tensor and value not in outline.written else new_value()
        yield call(operator.getitem, results, Constant(i), result=result)
        if value in outline.written:
            landings += variant.landing(value, result, new_value)
        elif result is not value:
            yield from variant.finish(value, result)
    for value in binding.data.keys() & fragment.outputs:
        yield call(operator.getitem, Constant((binding.data[value],)), Constant(0), result=value)
    yield from outline.remade
    yield from landings
