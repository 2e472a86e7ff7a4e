"""What a framework's own compiler must offer to be a back end."""

from __future__ import annotations

import abc
import logging
import os
import sys
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from legato import frameworks
from legato._errors import warn_of_release
from legato.backends.graph import Constant, Kind, Operand, Statement, Subgraph, Value
from legato.backends.tracing import Cuts, Outline, brief

_logger = logging.getLogger("legato.backends")
_HOME = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CHOICES = {
    "paddle": '"native", "replay" or "paddle"',
    "torch": '"native", "replay", "inductor" or another back end of torch.compile',
    "numpy": '"native" or "replay"',
}
_TITLES = {"paddle": "Paddle", "torch": "PyTorch", "numpy": "NumPy"}

Axes = frozenset[tuple[int, int]]
"""Pairs of an argument's index and one of its axes."""


def call(function: Any, *operands: Operand, result: Value | None = None) -> Statement:
    """A step for the core to take around a compiled program."""
    return Statement(Kind.OP, Constant(function), operands, result)


def check(value: Value, expected: Any) -> Statement:
    return Statement(Kind.CHECK, None, (value, Constant(expected)))


def framework_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def unavailable(framework: str, error: Exception) -> Any:
    """Stands for a compiler's class that this release of the framework does not fit. No compiler means replay."""
    return lambda *_: warn_of_release(framework, "replay takes the place of its compiler", error)


class StateRead(NamedTuple):
    """A part of the framework's state that decides what a region computes. The core reads it on each run."""

    read: Any
    arguments: tuple[Any, ...] = ()
    required: Any = ...
    """The only answer with which regions run. By default any will do, and becomes part of the signature."""


@dataclass(frozen=True)
class Request:
    """A subgraph with the arguments of one run."""

    subgraph: Subgraph
    arguments: Sequence[Any]
    dynamic_axes: Axes
    may_be_dynamic: bool


@dataclass(frozen=True)
class Binding:
    """What one signature adds to a compilation."""

    data: dict[Value, Any]
    """The values of the outline's `known`."""
    extras: tuple[Any, ...] = ()
    """Given to the program after the arguments."""


@dataclass(eq=False)
class Compilation(abc.ABC):
    """A subgraph as compiled for one context, and for the signatures that fit."""

    compiler: Compiler
    subgraph: Subgraph
    outline: Outline
    listing: str
    fault: str | None = None
    """Why it is no longer used."""
    data: list[str] = field(default_factory=list)
    """The text of the arguments that it takes for constants."""
    is_reentrant: ClassVar[bool] = True
    """Whether it can run twice at once. If not, replay runs a call that comes while it runs."""

    @abc.abstractmethod
    def run(self, *arguments: Any) -> Sequence[Any]:
        """The results, for the subgraph's arguments and a binding's extras."""

    @abc.abstractmethod
    def steps(self, binding: Binding, new_value: Callable[[], Value], results: Value) -> list[Statement]:
        """Define `results` as `run` would, with no Python of Legato's unless gradients are tracked."""

    @abc.abstractmethod
    def landing(self, argument: Value, written: Value, new_value: Callable[[], Value]) -> list[Statement]:
        """Steps that copy `written` into the argument."""

    def finish(self, value: Value, result: Value) -> list[Statement]:
        """Steps that define a value that is not a tensor from the program's result for it."""
        raise NotImplementedError

    def retire(self, fault: str) -> None:
        """Replay runs its signatures from now on, and the subgraph's new ones."""
        self.fault = self.subgraph.fault = fault

    def fail(self, error: Exception) -> None:
        if self.fault is None:
            fault = self.compiler.fault_of(error)
            self.retire(fault)
            self.compiler.warn(fault)

    def blame(self, error: Exception, arguments: Sequence[Any]) -> None:
        """A run has raised. That is the back end's fault unless eager raises too."""
        if not self.subgraph.raises(arguments, self.outline.written):
            self.fail(error)


class TracedRegion(abc.ABC):
    """A request that the back end has looked at, and takes."""

    @abc.abstractmethod
    def bind(self, compilation: Any) -> Binding | None:
        """For a compilation of the same subgraph, context and kinds of arguments: None unless it fits these."""

    @abc.abstractmethod
    def compile(self) -> Compilation: ...


class Compiler(abc.ABC):
    """A back end with its options. It compares by them, since it is a part of the compile cache's key."""

    framework: ClassVar[str]
    fewest_ops: ClassVar[int]
    """In a region that is worth compiling, unless the user says otherwise."""
    flag_reads: ClassVar[tuple[Any, ...]]
    """C callables and attributes that give a bool for a tensor, which is a part of its signature."""
    binds_new_sizes: ClassVar[bool]
    """Whether `fit` serves a new size, so that it need not be traced."""

    def __init__(self, name: str, dynamic: bool | None, identity: Any) -> None:
        self.name, self.dynamic, self._identity = name, dynamic, identity
        self.is_broken = False

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (other.dynamic, other._identity) == (self.dynamic, self._identity)

    def __hash__(self) -> int:
        return hash((type(self), self.name))

    @abc.abstractmethod
    def state_reads(self) -> Sequence[StateRead]: ...

    @abc.abstractmethod
    def refusal(self, statement: Statement) -> str | None:
        """Why an op or a read is left to replay whatever its arguments, or None."""

    @abc.abstractmethod
    def is_parameter(self, tensor: Any) -> bool: ...

    @abc.abstractmethod
    def trace(self, request: Request) -> TracedRegion | Cuts:
        """Traces the subgraph. It may raise `Declined`."""

    def fit(self, compilation: Any, arguments: Sequence[Any]) -> Binding | None:
        """As `TracedRegion.bind`, where that needs no trace."""
        return None

    def suits(self, given: Collection[type], recorded: Collection[type]) -> bool:
        """From the types of a call's tensors and of those recorded so far. False if it is too early to say."""
        given_by, recorded_by = ({framework_of(kind) for kind in kinds} for kinds in (given, recorded))
        is_unknown = self.framework in sys.modules and not frameworks.has_adapter(self.framework)
        if is_unknown or self.framework in given_by | recorded_by:
            return True
        # NumPy arrays may be on their way into the framework.
        for other in sorted(recorded_by | (given_by - {"numpy"}), key=list(_TITLES).index):
            raise self._mismatch(other)
        return False

    def check_model(self, model: Any) -> None:
        """Raises unless the module is of this compiler's framework."""
        homes = [home for home in map(framework_of, type(model).__mro__) if home in _TITLES]
        if self.framework not in homes:
            raise self._mismatch(homes[0])

    def _mismatch(self, framework: str) -> ValueError:
        return ValueError(
            f"the back end {self.name!r} compiles {_TITLES[self.framework]} programs, and this one uses "
            f"{_TITLES[framework]}; choose {_CHOICES[framework]}"
        )

    def fault_of(self, error: Exception) -> str:
        _logger.debug("the back end %r failed on a region", self.name, exc_info=error)
        return f"the back end {self.name!r} failed on a region, which replay runs: {brief(error)}"

    def warn(self, fault: str) -> None:
        level, frame = 1, sys._getframe()
        while frame.f_back is not None and frame.f_code.co_filename.startswith(_HOME):
            level, frame = level + 1, frame.f_back
        warnings.warn(fault, stacklevel=level)
