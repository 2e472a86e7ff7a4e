"""What the `native` back end needs to know about a framework."""

from __future__ import annotations

import enum
import math
import operator
import re
import types
from collections.abc import Callable, Mapping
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

_SIZE_OPERATORS = (
    "add sub mul floordiv mod iadd isub imul ifloordiv imod neg abs eq ne lt le gt ge not_ truth getitem contains"
)
SIZE_FUNCTIONS = (
    *(getattr(operator, name) for name in _SIZE_OPERATORS.split()),
    abs,
    bool,
    len,
    max,
    min,
    sum,
    math.prod,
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


class Gradient(enum.IntFlag):
    """What eager's autograd makes of an op. An op without these flags is left to it wherever an operand is tracked."""

    FLOWS = 1
    """The derivative of its rule's primitives is eager's, at kinks and ties too."""
    SAVES_OPERANDS = 3
    """Besides, it is an error to overwrite an operand that a gradient depends on."""
    SAVES_RESULT = 5
    SAVES_BOTH = 7
    CONSTANT = 8
    """Its result never needs a gradient."""


class OneShot(NamedTuple):
    """For custom nodes that survive only one backward pass, and save nothing safely. `lower/one_shot.h` mends them."""

    gate: Callable[[Any, Any], Any]
    """From a tensor and its shape to a view of it, by an ordinary op."""
    add_hook: Callable[[Any, Any], Any]
    version: Callable[[Any], int]
    zeros: Callable[[Any], Any]
    """Like a tensor. It stands for a missing gradient, where the engine takes no None."""
    node_offset: int
    """Of the pointer to the node in its context, in bytes."""
    context_offset: int
    """The reverse."""
    edges_offset: int
    """Of the node's pointer to its lists of edges, one for each input."""
    methods: int
    """The address of the first entry of the node's virtual table."""
    call_slot: int
    copy_slot: int
    clear_slot: int


class Autograd(NamedTuple):
    """How the core makes nodes of autograd's graph. But for `unusual`, these are C callables."""

    apply: Callable[..., Any]
    """That of a custom node class, with `node_forward` and `node_backward` as its methods."""
    copy: Callable[..., Any]
    """It is differentiable. Under `Order.ROW_MAJOR` it takes the source, and otherwise a new tensor and the source."""
    unusual: Callable[..., Any]
    """Does what `node_backward` would, by `plain_backward`, where a gradient is no plain dense tensor."""
    will_need: Callable[[Any], bool] | None = None
    """Whether the present backward pass goes on to this node."""
    one_shot: OneShot | None = None


class CachedCasts(NamedTuple):
    """The addresses of the C++ functions with which `lower/casts.h` gets autocast's own copy of a weight."""

    convert: int
    """From a dtype's code, a tensor and a device's code to a tensor."""
    wrap: int
    """From a tensor to its Python object."""
    destroy: int
    """Deletes a tensor that `new` has made."""
    offset: int
    """Of the tensor in its Python object."""
    float16: int
    bfloat16: int


class Autocast(NamedTuple):
    """The rules convert the operands. This tells the core which calls they would do that differently for."""

    is_on: Callable[[], bool]
    context: tuple[Test, ...]
    """Tested on each call while it is on."""
    cached: tuple[Test, ...]
    """What a tensor passes if autocast would keep a converted copy of it."""
    casts: CachedCasts | None


class CopiedTwister(NamedTuple):
    """A generator with a 32-bit Mersenne twister, whose state is a tensor of bytes that `lower/draws.cpp` knows."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


class SharedTwister(NamedTuple):
    """A generator with a `std::mt19937_64`, by the addresses of the C++ functions that give each one's `shared_ptr`."""

    find_generator: int
    find_twister: int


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
    """Reads that depend on its sizes too, or with `Order.FIRST_OPERAND` on its strides. Each with its rule."""
    new_tensor_reads: tuple[Any, ...] = ()
    """Reads that give the same for every tensor that an op makes while no gradient is tracked."""
    stable_reads: tuple[Any, ...] = ()
    """Reads that no rule's write changes."""
    read_counter: Callable[[Any], float] | None = None
    """A C callable that does what the adapter's `COUNTER` functions do."""
    unread_operands: Mapping[Any, int] = types.MappingProxyType({})
    """For an op, the place of an operand that may be any tensor. Its rule gets None."""
    complex_ops: tuple[Any, ...] = ()
    """The ops whose rules take complex tensors."""
    autocast: Autocast | None = None
    gradients: Mapping[Any, Gradient] = types.MappingProxyType({})
    autograd: Callable[[], Autograd | None] | None = None
    """It is called once, when an input first needs a gradient."""
    tracking_context: tuple[Test, ...] = ()
    """Tested on each call while gradients are tracked."""
    context: tuple[Test, ...] = ()
    """Tested on each call. With `...` expected, any singleton will do, and each gets its own plans."""
    settings: tuple[Setting, ...] = ()
    readable: tuple[Test, ...] = ()
    """What every input must pass, if its memory is to hold its values."""
    readable_complex: tuple[Test, ...] = ()
    """What a complex one must pass besides."""
    writable: tuple[Test, ...] = ()
    storage: Storage | None = None
    """None where a DLPack export checks the allocation's size and holds the allocation itself, and for NumPy."""
    most_atomic_elements: int = 0
    """An op on up to this many elements keeps the GIL, so threads can update a small tensor without a lock."""
    grad_enabled: Callable[[], bool] | None = None
    set_grad_enabled: Callable[[bool], None] | None = None
    needs_no_gradient: Test | None = None
    allocator: Allocator | None = None
    """None for arrays, which the core makes through their own interface."""
    note_write: Callable[[Any], Any] | None = None
    """Bumps a version counter. It is a method of the tensor, or else a function of a tuple of tensors."""
    threads: Callable[[], int] | None = None
    """None for all usable cores."""
    openmp_library: bytes | None = None
    """The path of a loaded library that holds or links the framework's OpenMP runtime, whose threads kernels share."""
    is_untested: bool = False
    """Whether the release is later than any that the rules were tested on. Each plan's first run is then verified,
    and gradients are left to the framework."""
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

    def flag(self, names: str, gradient: Gradient) -> dict[Any, Gradient]:
        MISSING_NAMES.update(name for name in names.split() if not self.named(name))
        return dict.fromkeys(self.named(names), gradient)

    def __call__(self, names: str) -> Callable[[AnyRule], AnyRule]:
        def register(rule: AnyRule) -> AnyRule:
            self.add(names, rule)
            return rule

        return register


def release_of(version: str) -> tuple[int, ...]:
    """Its first three numbers. Empty for a build from a branch, which calls itself 0.0.0."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    return numbers if any(numbers) else ()


def is_later(version: str, major: int, minor: int) -> bool:
    """A build from a branch is taken for later too."""
    return not () < release_of(version)[:2] <= (major, minor)


def require(condition: object, otherwise: str) -> None:
    """Declines the call, with a reason that `explain` shows, unless the condition holds."""
    if not condition:
        raise Declined(otherwise)
