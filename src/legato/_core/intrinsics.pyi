"""What lowered code and the prelude call where Python has no builtin for the job."""

from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn

DONE: Any
"""Stands for "nothing more" and "not there"."""

class Generator:
    """A generator that the interpreter made."""

# Variables and functions, as the opcodes of like names.
def load_global(function: FunctionType, name: str, /) -> Any: ...
def load_cell(cell: CellType, name: str, is_free: bool, /) -> Any: ...
def store_cell(cell: CellType, value: Any = ..., /) -> None: ...
def raise_unbound(name: str, /) -> NoReturn: ...
def closure_of(function: FunctionType, /) -> tuple[CellType, ...]: ...
def make_function(code: CodeType, parent: FunctionType, /) -> FunctionType: ...
def set_function_part(part: Any, function: FunctionType, flag: int, /) -> FunctionType: ...
def run_class_body(body: FunctionType, names: Any, /) -> Any: ...
def apply(function: Any, args: Any, keywords: dict[str, Any] = ..., /) -> Any: ...
def has_room_for(calls: int, /) -> bool:
    """Whether so many more calls can nest within the recursion limit."""

def attributes_used(code: CodeType, /) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The attributes of its first parameter that it reads, and those that it sets. None if it does more with it."""

# Displays. `dict_of` takes keys and values in turn; `dict_of_keys` the values, then a tuple of the keys.
def tuple_of(*items: Any) -> tuple[Any, ...]: ...
def list_of(*items: Any) -> list[Any]: ...
def set_of(*items: Any) -> set[Any]: ...
def dict_of(*items: Any) -> dict[Any, Any]: ...
def dict_of_keys(*items: Any) -> dict[Any, Any]: ...
def string_of(*parts: str) -> str: ...

# Exceptions.
def throw(exception: BaseException, /) -> NoReturn: ...
def reraise(exception: BaseException, /) -> NoReturn:
    """Raises it with the context that it has."""

def report_unraisable(exception: BaseException, culprit: Any, /) -> None: ...
def handled() -> BaseException | None: ...
def exception_matches(classes: Any, exception: BaseException, /) -> bool: ...

# Types.
def lookup(kind: type, name: str, /) -> Any:
    """The attribute as it stands in the class or a base, or DONE."""

def bind_special(method: Any, instance: Any, /) -> Any: ...
def call_special(method: Any, instance: Any, /, *args: Any) -> Any: ...
def is_subtype(kind: type, base: type, /) -> bool:
    """By the bases alone, whatever the metaclass says."""

def type_name(instance: Any, /) -> str:
    """As CPython's error messages give it."""

# Iterators and generators.
def advance(iterator: Any, /) -> Any:
    """The next item, or DONE."""

def peek(iterator: Any, ahead: int, /) -> Any:
    """An item that a builtin container's iterator has yet to give, or DONE."""

def skip(iterator: Any, count: int, /) -> None: ...
def bump(counted: enumerate[Any], /) -> int:
    """Takes its next number, and leaves its iterator alone."""

def make_iterator(kind: Any, /, *fields: Any) -> Any:
    """One of CPython's iterators that call back, from the fields of its struct. DONE stands for a null pointer."""

def iterator_field(iterator: Any, index: int, /) -> Any: ...
def set_iterator_field(iterator: Any, index: int, value: Any, /) -> Any: ...
def over_iterators(callee: Any, first: int, last: int, /, *args: Any, **keywords: Any) -> Any:
    """Calls it. `args[first:last]` are iterators, whose `__iter__` is not called again."""

def product_state(product: Any, /) -> tuple[tuple[Any, ...], int]:
    """Its pools, and how many items it has given: -1 once it has run out."""

def reduced(value: Any, /) -> tuple[tuple[Any, ...], Any]:
    """The arguments and the state that `__reduce__` gives."""

def resume(generator: Generator, value: Any, throwing: bool, /) -> Any:
    """What it yields next, or DONE."""

def is_finished(generator: Generator, /) -> bool: ...
def returned_by(generator: Generator, /) -> Any: ...

# Builtin containers, whatever a subclass overrides.
def contents_of(container: Any, /) -> tuple[Any, ...]: ...
def size_of(container: Any, /) -> int: ...
def held_by(holder: Any, /) -> Any:
    """The container behind a view, a proxy or an iterator, or None."""

def layout_of(items: set[Any] | frozenset[Any], /) -> bytes:
    """Which slots of its hash table are in use, or have been."""

def fill_set(empty: set[Any] | None, layout: bytes | None, /, *items: Any) -> Any:
    """With None in place of the set it gives a new frozenset. Without a layout the items are added in turn."""

def sort_order(keys: list[Any], reverse: Any, /) -> tuple[list[int], BaseException | None]:
    """The places of the keys as far as they could be sorted, and the error that stopped it."""

def local_dict(local: Any, /) -> dict[str, Any]:
    """This thread's attributes of a `threading.local`."""

def cached(function: Any, names: tuple[str, ...] | None, /, *args: Any) -> Any:
    """What an `lru_cache` holds for these arguments, or DONE."""

# Plain calls, which the recorder treats each in its own way.
def call_unrecorded(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """A boundary, for a case that the prelude leaves to the real builtin."""

def call_opaque(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """A boundary, for a function of a framework's that may call the user's code."""

def call_apart(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Runs between two segments, and is no boundary."""

def require_truth(expected: bool, read: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
    """The op that stands for an assertion. It raises unless the truth of `read(*args, **keywords)` is as expected."""

def call_disabled(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any: ...
def call_leaf(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any: ...
def graph_break() -> None: ...
