"""Drop-ins for `paddle.jit.to_static` and `torch.compile`. Importing this imports neither framework."""

from legato.compat._compile import compile
from legato.compat._install import install, uninstall
from legato.compat._to_static import to_static

__all__ = ["compile", "install", "to_static", "uninstall"]
