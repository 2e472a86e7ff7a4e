"""The back ends of `torch.compile`: a region becomes an FX graph."""

from legato.backends.compiler import unavailable

__all__ = ["FxCompiler"]

try:
    from legato.backends.fx.compiler import FxCompiler
except Exception as error:
    FxCompiler = unavailable("torch", error)  # type: ignore[misc]
