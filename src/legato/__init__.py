"""Legato: a graph-capture JIT for Paddle, PyTorch and NumPy programs."""

from legato import _settings
from legato._errors import CaptureError
from legato._jit import jit, reset, unjit
from legato._markers import disable, graph_break, leaf, mark_dynamic
from legato._profile import Profile, profile
from legato._reports import Boundary, Miss, Report, Segment, Stats, explain, stats

__version__ = "0.1.0"
__all__ = [
    "Boundary",
    "CaptureError",
    "Miss",
    "Profile",
    "Report",
    "Segment",
    "Stats",
    "disable",
    "explain",
    "graph_break",
    "jit",
    "leaf",
    "mark_dynamic",
    "profile",
    "reset",
    "stats",
    "unjit",
]

_settings.start()
