"""The compile cache of the frameworks' own compilers."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from dataclasses import dataclass, field

from legato.backends.compiler import Compiler, Executable
from legato.backends.fragments import Fragment, Key

MOST_FRAGMENTS = 256
MOST_VARIANTS = 32


@dataclass(eq=False)
class Line:
    """All that is known of one fragment under one back end."""

    fragment: Fragment
    variants: collections.deque[tuple[Hashable, Executable]] = field(
        default_factory=lambda: collections.deque(maxlen=MOST_VARIANTS)
    )
    """Each with the context and the kinds of arguments that it is for."""
    fault: str | None = None
    """Why the back end could not compile it."""

    def find_fault(self) -> str | None:
        return self.fault or next((variant.fault for _, variant in tuple(self.variants) if variant.fault), None)


# The most recently used last. A region keeps its line when the cache drops it.
_lines: collections.OrderedDict[tuple[Compiler, Key], Line] = collections.OrderedDict()


def line_for(compiler: Compiler, fragment: Fragment) -> Line:
    key = (compiler, fragment.key)
    line = _lines.setdefault(key, Line(fragment))
    _lines.move_to_end(key)
    while len(_lines) > MOST_FRAGMENTS:
        _lines.popitem(last=False)
    return line


def clear() -> None:
    _lines.clear()
