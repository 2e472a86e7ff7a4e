"""Legato: a graph-capture JIT for Paddle, PyTorch and NumPy programs."""

from legato import _settings
from legato._errors import CaptureError
from legato._jit import jit, reset, unjit
from legato._markers import disable, graph_break, leaf, mark_dynamic
from legato._reports import Boundary, Miss, Report, Segment, Stats, explain, stats

__all__ = [
    "Boundary",
    "CaptureError",
    "Miss",
    "Report",
    "Segment",
    "Stats",
    "disable",
    "explain",
    "graph_break",
    "jit",
    "leaf",
    "mark_dynamic",
    "reset",
    "stats",
    "unjit",
]

_settings.start()
