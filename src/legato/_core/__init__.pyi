"""The C++ core. None of it is public."""

from collections.abc import Callable, Container
from types import FunctionType
from typing import Any

from legato._core import finder as finder
from legato._core import intrinsics as intrinsics
from legato._core import reports as reports
from legato._core import testing as testing
from legato.backends.compiler import Compiler
from legato.compat._calls import DropIn
from legato.frameworks.adapter import Adapter

HAS_DECODER: bool

class Cache:
    """The recordings that compiled targets with the same code and options share."""

    def __init__(
        self,
        native: bool,
        fullgraph: bool,
        dynamic: bool | None,
        compiler: Compiler | None,
        fewest_ops: int,
        excluded: Container[int],
        scope: int = 0,
    ) -> None:
        """Regions with fewer ops stay with replay, and so do those whose numbers are `excluded`.

        `scope` is a `legato._jit.Scope`.
        """

    def set_review(self, review: Callable[[Compiled], None]) -> None:
        """It is called after each call that has met a new boundary, and may raise."""

    def clear(self) -> None: ...

class Compiled:
    """One of a Python function or method claims that type as its `__class__`, so test for this class first."""

    _target: Any
    _options: Any
    _drop_in: Any
    __func__: Compiled
    def __call__(self, *args: Any, **keywords: Any) -> Any: ...

def compile(wrapped: Any, function: FunctionType, first: tuple[Any, ...], cache: Cache | None) -> Compiled:
    """`function(*first, ...)` must do what `wrapped(...)` does. Without a cache, every call goes to `wrapped`."""

def set_drop_in(compiled: Compiled, fields: DropIn) -> None: ...
def add_symbolic_test(test: Callable[[], bool]) -> None:
    """A call runs eagerly if this says that tensors have no data now. It is asked for new types of arguments."""

def add_frame_compiler(swap_callback: Callable[[Any], Any]) -> None:
    """A C function that swaps a compiler's callback for this thread. Under a callback, calls run eagerly."""

def start_of_package(path: str) -> int:
    """Where a file's path goes on after the folder that packages are installed in. 0 if it lies in no such folder."""

def count_tracers(change: int) -> None:
    """A tracer starts (1) or ends (-1) on this thread. The calls that it makes run eagerly."""

def reset() -> None:
    """Zeroes all counts and empties the compile cache."""

def graphs_of(history: reports.History, compiled: Compiled | None, bound: tuple[Any, ...]) -> list[Any]:
    """What `legato._export.recorded` reads, for each segment with tensor work.

    Inputs are looked up in the `compiled` target, whose function takes `bound` as its first arguments.
    """

def same_value(expected: Any, actual: Any) -> bool:
    """Equal by type and bits, as a check compares."""

def same_numpy_dtype(one: Any, other: Any, /) -> bool:
    """Whether they differ in nothing but their addresses. NumPy's own `==` overlooks metadata and fields."""

def pack(kind: type, /, *items: Any) -> Any:
    """A new list, tuple or slice, or an instance of a subtype whose constructor does not run."""

def set_tables(
    hidden_folder: str,
    helpers: dict[str, Any],
    emulators: dict[Any, str],
    rows: dict[Any, Any],
    substitutes: dict[Any, Any],
) -> None: ...
def configure(
    record_all: bool,
    verify: bool,
    capture_error: type[Exception],
    load_adapters: Callable[[], None],
    topics: set[str],
    log: Callable[[str, str], None],
) -> None: ...
def add_adapter(adapter: Adapter) -> None: ...
def add_library_folder(folder: str) -> None:
    """Python from there may run under an op."""
