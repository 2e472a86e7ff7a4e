"""What the markers leave for the recorder to find."""

from __future__ import annotations

CAPTURED = "_legato_captures_control_flow"

# The marked axes of each tensor, by its address: not every tensor can take an attribute.
dynamic_axes: dict[int, frozenset[int]] = {}

# The keys or attributes under which a scheduler keeps a rate up to date, each with another that shows it to be there.
scheduled: dict[str, str] = {}
