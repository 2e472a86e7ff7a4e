"""What only tests use."""

from collections.abc import Callable

def limits() -> dict[str, int]:
    """As `csrc/base/limits.h` names them."""

def set_limits(values: dict[str, int]) -> None:
    """It takes all of them."""

def weigh_by_clock(on: bool) -> None:
    """Whether what is timed as slower than CPython is given back to it. It is on at first, but for self-checks."""

def compile_loops(on: bool, to_machine_code: bool, /) -> None:
    """Whether loops are compiled from now on, and if so whether for the processor or for the register machine."""

def set_self_checks(on: bool, /) -> bool:
    """Switches what `LEGATO_VERIFY` does, and says whether it was on."""

def hand_over_at(position: int, frames: int, /) -> int:
    """At that position after a call's first, CPython takes over that many frames, as if replay did not pay there.

    Zero calls that off. It gives how far the earlier hand-over was still away, which is zero once that has happened.
    """

def forecast(threads: int, function: Callable[[], object], /) -> tuple[int, float, float]:
    """Calls it with the kernels' loops cut for so many threads, and run by this one. It gives how many loops there
    were, the seconds in them, and the seconds of the busiest thread in each."""

def copies_saved() -> int:
    """How often a tensor has grown in its room, where eager copies it."""

def repeats() -> int:
    """How often a captured loop has run a region as in its last turn, without asking the framework anything."""

def other_threads() -> int:
    """How many the interpreter has beside this one."""

def ignore_threads(count: int) -> None:
    """This many other threads are taken not to exist. With -1, other threads are taken to exist even if none does."""

def fail_at(statement: int, exception: BaseException | None = None) -> int:
    """The replayed statement with this number, counting from 1, fails its check; or, if it is an op, raises.

    Zero calls that off. It gives how far the earlier fault was still away, which is zero once that has struck.
    """
