"""What the markers leave for the recorder to find."""

from __future__ import annotations

import weakref
from types import CodeType

CAPTURED = "_legato_captures_control_flow"

# Of the functions that `disable` or `leaf` keep in CPython. A wrapper does not always show on the stack. Nor is a
# decorator's code among them, which unmarked functions share.
eager_codes: weakref.WeakSet[CodeType] = weakref.WeakSet()

# The marked axes of each tensor, by its address: not every tensor can take an attribute.
dynamic_axes: dict[int, frozenset[int]] = {}

# The keys or attributes under which a scheduler keeps a rate up to date, each with another that shows it to be there.
scheduled: dict[str, str] = {}
