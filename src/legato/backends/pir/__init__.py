"""The `paddle` back end: a region becomes a PIR program, which Paddle's executor runs."""

from legato.backends.compiler import unavailable

__all__ = ["PirCompiler"]

try:
    from legato.backends.pir.compiler import PirCompiler
except Exception as error:
    PirCompiler = unavailable("paddle", error)  # type: ignore[misc]
