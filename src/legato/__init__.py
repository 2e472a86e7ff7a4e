"""Legato: a graph-capture JIT for Paddle, PyTorch and NumPy programs."""

from typing import TYPE_CHECKING, Any

from legato import _settings, compat
from legato._errors import CaptureError
from legato._jit import jit, reset, unjit
from legato._markers import capture_control_flow, disable, graph_break, leaf, mark_dynamic
from legato._profile import Profile, profile
from legato._records import Boundary, Loop, Miss, Segment, Stats
from legato._reports import Report, explain, stats

if TYPE_CHECKING:
    from legato._export import export

__version__ = "0.1.0"
__all__ = [
    "Boundary",
    "CaptureError",
    "Loop",
    "Miss",
    "Profile",
    "Report",
    "Segment",
    "Stats",
    "capture_control_flow",
    "compat",
    "disable",
    "explain",
    "export",
    "graph_break",
    "jit",
    "leaf",
    "mark_dynamic",
    "profile",
    "reset",
    "stats",
    "unjit",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Few programs export, so the rest need not wait for that import."""
        if name != "export":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from legato._export import export

        return export


_settings.start()
