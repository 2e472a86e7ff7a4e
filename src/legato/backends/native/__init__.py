"""How each framework's ops map to native primitives. The core loads a table when a graph first holds such tensors."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from legato.backends.native.table import Table

FRAMEWORKS = ("numpy", "paddle", "torch")


def table_of(tensor_type: type) -> Table | None:
    """The table of the framework whose plain tensors have this type."""
    framework = tensor_type.__module__.partition(".")[0]
    if framework not in FRAMEWORKS or framework not in sys.modules:
        return None
    table: Table = importlib.import_module(f"{__name__}.{framework}").TABLE
    return table if tensor_type in table.tensor_types else None
