"""What the core knows of the calls so far. None of it is public."""

from collections.abc import Callable
from typing import Any

from legato._core import Compiled

class History:
    """A copy of a compiled target's counts, which shares its recordings."""

    @property
    def name(self) -> str: ...
    @property
    def place(self) -> tuple[str, int, str]:
        """The file, the line and the name of its function. They are empty if it is another kind of callable."""

    def counts(self) -> dict[str, Any]: ...
    def details(self) -> dict[str, Any]:
        """Its boundaries, its misses, its loops, its gain and its positions with their segments, as plain data."""

def history_of(compiled: Compiled) -> History: ...
def histories() -> list[History]:
    """Of all targets that have been called. Those with one name that share their recordings are added up."""

def keep_histories() -> None:
    """From now on, `histories` includes the targets that have died."""

def process_counts() -> dict[str, Any]: ...
def pause(paused: bool) -> None:
    """While paused, every compiled call runs eagerly and is not counted."""

def set_hooks(contexts: Callable[[], dict[str, Any]], forbids_boundary: Callable[..., bool]) -> None:
    """The first is called when a recording begins. The second gets the stack's code objects at a new boundary."""

def on_first_call(hook: Callable[..., None]) -> None:
    """`hook(compiled, *args, **keywords)` is called before each target's first call."""

def start_timing(events: bool) -> None:
    """Until as many calls of `stop_timing`, the counts get times, and perhaps the log gets events."""

def stop_timing(events: bool) -> None: ...
def search_seconds() -> float:
    """What `legato run` has spent on finding work. Its Python is timed, and the frames that it saw are counted."""

def compare_with_eager(compares: bool) -> None:
    """Whether a few calls of each target run in CPython, so that the time saved is measured rather than estimated."""

def add_profiler(variables: dict[str, Any], flag: str, range: Callable[[str], Any]) -> None:
    """While `variables[flag]` is True, each region runs inside the context manager `range(name)`."""

def event_count() -> int: ...
def events_from(first: int) -> tuple[list[tuple[int, str, int, int, int]], int]:
    """Each event's activity, name, start and end in nanoseconds, and thread; and how many found no room."""
