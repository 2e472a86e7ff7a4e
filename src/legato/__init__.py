"""Legato: a graph-capture JIT for Paddle, PyTorch and NumPy programs."""

from legato import _settings
from legato._errors import CaptureError
from legato._jit import jit, reset, unjit
from legato._reports import Boundary, Miss, Report, Segment, Stats, explain, stats

__all__ = [
    "Boundary",
    "CaptureError",
    "Miss",
    "Report",
    "Segment",
    "Stats",
    "explain",
    "jit",
    "reset",
    "stats",
    "unjit",
]

_settings.start()
