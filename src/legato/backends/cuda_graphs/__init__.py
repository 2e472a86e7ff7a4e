"""The `cuda-graphs` back end: a region's launches are captured once, and then made as one."""

from legato.backends.compiler import unavailable

__all__ = ["GraphCompiler"]

try:
    from legato.backends.cuda_graphs.compiler import GraphCompiler
except Exception as error:
    GraphCompiler = unavailable("torch", error)  # type: ignore[misc]
