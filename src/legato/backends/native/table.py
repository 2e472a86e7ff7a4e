"""What the `native` back end needs to know about a framework."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from legato.backends.native._primitives import Declined, Order, Size

Rule = Callable[..., Any]
"""Takes a Builder and then the op's own arguments, with symbols for tensors, and returns what the op would.

It must decline, by `require`, every call that the op would reject and any that it does not reproduce exactly. Such a
call is left to the framework, and so is one with an argument that the rule has no parameter for. Any other exception
is a bug.
"""

INTEGERS = (int, Size)
"""The exact types of a size, a stride or a Python int among an op's arguments."""
NUMBERS = (*INTEGERS, float)

SIZE_FUNCTIONS = (
    *(
        getattr(operator, name)
        for name in [
            "add",
            "sub",
            "mul",
            "floordiv",
            "mod",
            "neg",
            "abs",
            "eq",
            "ne",
            "lt",
            "le",
            "gt",
            "ge",
            "not_",
            "truth",
        ]
    ),
    *(getattr(operator, name) for name in ["iadd", "isub", "imul", "ifloordiv", "imod", "getitem", "contains"]),
    *(abs, bool, len, max, min, sum, math.prod),
)
"""The pure functions that a region may apply to symbolic sizes without pinning them."""

MISSING_NAMES: set[str] = set()
"""The names of rules that this release of their framework has no op for. A test looks for misspelt ones here."""

AnyRule = TypeVar("AnyRule", bound=Rule)


class Test(NamedTuple):
    """`read(*arguments)`, or `read(tensor)` in a test of a tensor, must give `expected`. `read` is a C callable."""

    read: Callable[..., Any]
    expected: Any
    arguments: tuple[Any, ...] = ()


class Setting(NamedTuple):
    """A piece of state whose writes need not end a region. A write takes a handle, and then all of the new value."""

    accessors: tuple[Any, ...]
    """The C callables that write it, and all that read it."""
    harmless: Any = ...
    """The value that changes no op while the table's `context` holds, or `...` for any."""


class Storage(NamedTuple):
    """For a framework that can resize or replace a tensor's allocation in place: where it keeps its record of that.

    The core reads the record on each call, which asking the framework would be too slow for. All are offsets in bytes.
    """

    holder: Callable[[Any], Any]
    """From a tensor to an object that keeps the record alive."""
    path: tuple[int, ...]
    """Of the pointers that lead from the tensor's Python object to the record."""
    address: int
    size: int


class Allocator(NamedTuple):
    """The core calls `make(sizes, [strides], *options[dtype])`, a C callable, for an uninitialised tensor."""

    make: Callable[..., Any]
    takes_strides: bool
    options: dict[str, tuple[Any, ...]]
    keywords: tuple[str, ...] | None = None
    """The names of the last options."""


def offset_of(word: int, start: int) -> int:
    """Where the struct at `start` has that word among its first ones. Raises ValueError if it has not."""
    width = ctypes.sizeof(ctypes.c_size_t)
    return list((ctypes.c_size_t * 8).from_address(start)).index(word) * width


class Table(NamedTuple):
    """Callables are looked up by identity. Only rules are Python, and they run only while a region is lowered."""

    tensor_types: tuple[type, ...]
    """Exact types. The first is that of an op's result."""
    order: Order
    """How the axes of an elementwise result are ordered in memory."""
    rules: dict[Any, Rule]
    arithmetic: tuple[Any, ...]
    """The ops whose rules take a changing Python number as a Number, so that one plan serves all its values."""
    type_reads: tuple[Any, ...]
    """Reads whose result depends only on a tensor's dtype and number of axes."""
    size_reads: dict[Any, Callable[..., Any]]
    """Reads that depend on its sizes too, or with `Order.FIRST_OPERAND` on its strides. Each has the same for symbols."""
    new_tensor_reads: tuple[Any, ...] = ()
    """Reads that give the same for every tensor that an op makes while no gradient is tracked."""
    context: tuple[Test, ...] = ()
    """Tested on each call. With `...` expected, any singleton will do, and each gets its own plans."""
    settings: tuple[Setting, ...] = ()
    readable: tuple[Test, ...] = ()
    """What every input must pass, if its memory is to hold its values."""
    writable: tuple[Test, ...] = ()
    storage: Storage | None = None
    """None where a DLPack export checks the allocation's size and holds the allocation itself, and for NumPy."""
    most_atomic_elements: int = 0
    """An op on up to this many elements keeps the GIL, so threads can update a small tensor without a lock."""
    grad_enabled: Callable[[], bool] | None = None
    needs_no_gradient: Test | None = None
    allocator: Allocator | None = None
    """None for arrays, which the core makes through their own interface."""
    note_write: Callable[[Any], Any] | None = None
    """Bumps a version counter. It is a method of the tensor, or else a function of a tuple of tensors."""
    threads: Callable[[], int] | None = None
    """None for all usable cores."""
    openmp_library: bytes | None = None
    """The path of a loaded library that holds or links the framework's OpenMP runtime, whose threads kernels share."""
    stored_only: tuple[str, ...] = ()
    """The dtypes that the framework can copy and convert on the CPU, but has few or no other kernels for."""
    error_state: Any = None
    """A context variable whose value changes whenever the result of `error_modes` does."""
    error_modes: Callable[[], dict[str, str]] | None = None
    """As `numpy.geterr`."""


class Rules:
    """Collects rules by the names of their ops. A name stands for that attribute of every namespace that has it."""

    def __init__(self, *namespaces: Any) -> None:
        self.namespaces = namespaces
        self.rules: dict[Any, Rule] = {}
        self.arithmetic: list[Any] = []

    def named(self, names: str) -> tuple[Any, ...]:
        found = [getattr(space, name, None) for name in names.split() for space in self.namespaces]
        return tuple(callee for callee in found if callee is not None)

    def each(self, names: str, function: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
        return dict.fromkeys(self.named(names), function)

    def add(self, names: str, rule: Rule, *, arithmetic: bool = False) -> None:
        MISSING_NAMES.update(name for name in names.split() if not self.named(name))
        self.rules.update(self.each(names, rule))
        if arithmetic:
            self.arithmetic.extend(self.named(names))

    def __call__(self, names: str) -> Callable[[AnyRule], AnyRule]:
        def register(rule: AnyRule) -> AnyRule:
            self.add(names, rule)
            return rule

        return register


def require(condition: object, otherwise: str) -> None:
    """Declines the call, with a reason that `explain` shows, unless the condition holds."""
    if not condition:
        raise Declined(otherwise)
