"""What the core needs to know about a tensor framework."""

from __future__ import annotations

import enum
import functools
import inspect
import os
import re
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Role(enum.IntEnum):
    """What a callable, or an attribute's descriptor, does. The numbers are those of `adapter::Role` in the core.

    The core itself makes a call a boundary unless each argument is a tensor, a handle, a value (a number, a string,
    one of `value_types`, a class) or a list, tuple or slice of those. So a role need only hold for such arguments.
    """

    UNKNOWN = 0
    """A boundary. For a Python function: it is inlined, like any other."""
    OP = 1
    """Returns tensors or None, alone or in lists and tuples, and changes nothing. It is replayed in order."""
    WRITE = 2
    """An op that may change an operand's data or metadata. The core also takes an op for one if it gets `out=`."""
    RANDOM = 3
    """An op whose result is not decided by its operands: a random draw, uninitialised memory."""
    MEASURE = 4
    """An op whose result depends on its operands' sizes alone, so that reading its value is no boundary."""
    METADATA = 5
    """Returns a value that depends on its tensors' metadata, which only a WRITE changes."""
    SIZES = 6
    """Metadata that is an int, or a new list or tuple of ints."""
    STATE_READ = 7
    """Returns a value, a handle or new sets of strings that depend on the framework's state. It changes nothing."""
    STATE_WRITE = 8
    """Changes the framework's state, and may return a value or a handle. It is replayed in order with the ops.

    It may also take sets of values, which it must not change. To return a list is a boundary.
    """
    PURE = 9
    """Makes a value from values alone. It runs while recording and never on replay."""
    VALUE_READ = 10
    """Brings a tensor's data into Python: a boundary, unless the tensor was computed from sizes and constants."""
    RUNS_PYTHON = 11
    """May call the user's code, as `backward` does: a boundary. A Python function with this role is not inlined."""
    IDENTITY = 12
    """A method, such as a `__hash__`, that depends on the object's identity alone. C code may call it unseen."""
    TYPES = 13
    """Returns a value that the exact types of its arguments decide, while the entry guards hold."""
    OPAQUE = 14
    """A Python function that is better one boundary than inlined, with many inside it."""
    SET_UP = 15
    """It fills a cache, and so is not called again. The recording is dropped, but that is no boundary."""
    COUNTER = 16
    """Reads a number that the framework keeps in a tensor, such as an optimizer's step. It is dynamic at once."""
    WHOLE = 17
    """A Python function that is inlined, until a boundary falls inside it. From then on that call is the boundary."""
    SCOPE = 18
    """Makes, enters or leaves the `scope` of `Overrides`. It runs while recording and never on replay."""


@dataclass(frozen=True)
class EntryGuard:
    """`read(*arguments) == expected` must hold for ops to run none of the user's Python. It is tested on every call."""

    read: Callable[..., Any]
    arguments: tuple[Any, ...]
    expected: Any
    what: str
    """What is the matter otherwise, for reports: "a torch function mode is active"."""
    usual: EntryGuard | None = None
    """A cheaper and stricter guard, which takes this one's place where it holds, until a write to state."""


class Switch(NamedTuple):
    """The argument that decides whether an op draws numbers or updates statistics. By default it always may."""

    position: int = -1
    keyword: str = ""
    idle: bool = False
    """The argument's truth, and its default's, when the call does neither."""


class Overrides(NamedTuple):
    """How a subclass of a tensor takes a call over with Python of its own."""

    follows: Callable[[Any, type, bool], bool]
    """For a callee, the type of an operand, and whether it only reads metadata: whether to inline `dispatch`."""
    dispatch: Callable[..., Any]
    """It gets the callee, and then its arguments. Its role must be WHOLE."""
    are_on: Callable[[], bool]
    """A C callable."""
    scope: type
    """The C class of a context manager that switches them off."""


@dataclass(frozen=True)
class Adapter:
    """One framework's tables. Building one must take well under a millisecond: it is part of the first call."""

    name: str
    home: str
    """The framework's folder. An op may run Python from there and from the standard library, but from nowhere else."""
    tensor_types: Sequence[type]
    """Exact types. An instance of any other subclass makes an op a boundary."""
    classify: Callable[[Any], Role]
    """The role of a C callable, or of reading a C attribute (a getset or member descriptor, or a C property's `fget`).

    It is asked once for each object, when a program first uses it, and also about objects that are not the
    framework's. Methods arrive unbound, as they stand in their class; a pybind11 method without its `instancemethod`
    wrapper. A class arrives when it is called. Setting a tensor's C attribute is always a WRITE, and so is not asked.
    Slot wrappers of a tensor type arrive too, but a binary operator between a tensor and a tensor or a value whose
    methods are all slot wrappers is recorded as an op of the `operator` module (`operator.add`, `operator.iadd`).
    """
    placeholder: Callable[[type], Any]
    """A new and tiny tensor of one of `tensor_types`, which stands for a dead result during a catch-up."""
    functions: Mapping[Any, Role] = field(default_factory=dict)
    """Python functions that have a role, and so are not inlined. Such an op or read runs its Python on each replay."""
    substitutes: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)
    """Python functions that are inlined in place of a callable, and behave exactly as it does.

    One for the descriptor of a C class method gets that descriptor, the class, and then the arguments.
    """
    switches: Mapping[Any, Switch] = field(default_factory=dict)
    """For the ops whose role does not tell whether a call leaves a trace."""
    ops_warn: bool = True
    """Whether an op may warn on each call, because of its data. Then none can be run twice unnoticed."""
    iterate: Callable[[Any], Any] | None = None
    """Inlined in place of `iter(tensor)`, where the framework's own way cannot be recorded."""
    value_types: Mapping[type, Callable[[Any, Any], bool] | None] = field(default_factory=dict)
    """Exact types of immutable values (dtypes, devices), each with a C function that compares two, or None for `==`.

    Their C methods and attributes are pure, and so is calling the class, unless `classify` gives another role.
    """
    sequence_types: Sequence[type] = ()
    """C subclasses of tuple or list, such as a shape, whose methods of the base's names only move items around."""
    handle_types: Sequence[type] = ()
    """Opaque objects that ops, reads and writes may take and return: a generator of random numbers, a tracer."""
    fixed_types: Sequence[type] = ()
    """Types of callables that are made once and never change, as C functions are."""
    shared_scalars: Sequence[type] = ()
    """Those `tensor_types` whose instances are singletons, and plain data."""
    context_variables: Sequence[Any] = ()
    """Context variables that ops read. Setting one cannot be held back to a segment's exit, so it is a boundary."""
    entry_guards: Sequence[EntryGuard] = ()
    holds_objects: Callable[[Any], bool] | None = None
    """A C callable: whether ops on this tensor call its items' methods, which would not see held-back effects."""
    marker: Callable[[types.FunctionType, type], Any] | None = None
    """For a Python function and its first argument's type: None, or a function of the prelude to inline in its place.

    That gets the function, and then its arguments.
    """
    is_captured: Callable[[types.FunctionType, type], bool] | None = None
    """For the same two: whether the framework's own `capture_control_flow` has marked the function or the class."""
    overrides: Overrides | None = None
    loop_functions: Callable[[], Mapping[str, Sequence[Any]]] | None = None
    """If it is given, compiled loops may call the adapter's ops. It lists those that they compute themselves, by the
    names that `csrc/loops` has for them."""
    dynamic_axes: str = ""
    """The attribute in which the framework's own marker lists a tensor's dynamic axes."""


def roles(**names: str) -> dict[str, Role]:
    """From `OP="a b", WRITE="c"`: the role of each name."""
    return {name: Role[role] for role, words in names.items() for name in words.split()}


def find(owner: Any, path: str) -> Any:
    """The attribute at a dotted path, or None if this release lacks it."""
    return functools.reduce(lambda found, name: getattr(found, name, None), path.split("."), owner)


def existing(owner: Any, paths: str) -> list[Any]:
    """Those of the attributes that this release has."""
    return [found for path in paths.split() if (found := find(owner, path)) is not None]


def has_all(owner: Any, paths: str) -> bool:
    return len(existing(owner, paths)) == len(paths.split())


def functions_of(owner: Any, by_name: Mapping[str, Role]) -> dict[Any, Role]:
    """Those of the names that are Python functions in a class or a module. A release may lack any of them."""
    found = ((inspect.getattr_static(owner, name, None), role) for name, role in by_name.items())
    return {function: role for function, role in found if isinstance(function, types.FunctionType)}


def switches_of(homes: Sequence[Any], by_names: Mapping[str, Switch]) -> dict[Any, Switch]:
    return {op: switch for names, switch in by_names.items() for home in homes for op in existing(home, names)}


def home_of(module: Any) -> str:
    return os.path.dirname(str(module.__file__)) + os.sep


_RANDOM = re.compile(
    "rand|(?<!is_)empty|drop|normal(?!iz)|gaussian|uniform|bernoulli|(bi|multi)nomial|poisson$|gumbel|rrelu|"
    "standard_gamma$|dirichlet|shuffle_batch|(?<!up)(?<!grid_)(?<!index_)sampl"
)


def role_of_op(name: str) -> Role:
    """By the convention that Paddle and PyTorch share: a trailing underscore writes in place."""
    if name.endswith("__"):
        writes = name in ("__setitem__", "__delitem__") or (name.startswith("__i") and name != "__invert__")
        return Role.WRITE if writes else Role.OP
    return Role.WRITE if name.endswith("_") else Role.RANDOM if _RANDOM.search(name) else Role.OP
