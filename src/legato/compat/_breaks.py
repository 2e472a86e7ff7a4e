"""`fullgraph=True` in a program written for Dynamo, which takes much into one graph that is a boundary here."""

from __future__ import annotations

import ast
import linecache
import re
from typing import Any

from legato._errors import CaptureError
from legato._records import Boundary
from legato._reports import explain
from legato._text import installed_package

_BREAKS_DYNAMO = re.compile(r"a branch depends on a tensor|^print\(\)|graph_break\(\) is called|is marked to run in")
# Code that asks whether Dynamo is tracing it, or sets Dynamo up, may take another path there.
_KNOWS_DYNAMO = re.compile(r"is_\w*compiling|_dynamo\.config|set_stance")


def _is_graph_break(boundary: Boundary) -> bool:
    """False where in doubt. Dynamo has rules of its own for libraries, and puts an assertion into its graph."""
    if not _BREAKS_DYNAMO.search(boundary.reason) or boundary.inside or installed_package(boundary.file):
        return False
    source = "".join(linecache.getlines(boundary.file))
    try:
        assertions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Assert)]
    except SyntaxError:  # The file has been edited since, or is a notebook's cell.
        return False
    is_asserted = any(node.lineno <= boundary.line <= (node.end_lineno or 0) for node in assertions)
    return not is_asserted and not _KNOWS_DYNAMO.search(source)


def refuse_graph_breaks(compiled: Any) -> None:
    """Pickles name this function."""
    for boundary in filter(_is_graph_break, explain(compiled).boundaries):
        raise CaptureError(boundary.reason, boundary.hint, boundary.file, boundary.line)
