"""How each framework's ops map to native primitives. The core loads a table when a graph first holds such tensors."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import TYPE_CHECKING

from legato._collector import collector_paused
from legato._errors import warn_of_release

if TYPE_CHECKING:
    from legato.backends.native.table import Table

FRAMEWORKS = ("numpy", "paddle", "torch")


@functools.cache
def _load(framework: str) -> Table | None:
    try:
        # So many new objects would start a full collection, which takes a tenth of a second beside a framework.
        with collector_paused():
            table: Table = importlib.import_module(f"{__name__}.{framework}").TABLE
    except (ImportError, AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        warn_of_release(framework, "its ops get no native kernels", error)
        return None
    return table._replace(rules={**table.rules, **importlib.import_module(f"{__name__}.assertions").RULES})


def table_of(tensor_type: type) -> Table | None:
    """The table of the framework whose plain tensors have this type."""
    framework = tensor_type.__module__.partition(".")[0]
    if framework not in FRAMEWORKS or framework not in sys.modules:
        return None
    table = _load(framework)
    return table if table is not None and tensor_type in table.tensor_types else None
