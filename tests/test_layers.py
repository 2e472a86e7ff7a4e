"""Dependencies point one way: no folder of the core includes a later one, and no imports go round in a circle."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = (
    "base compat tensor cpu codegen graph bytecode adapter interp guard record region lower loops runtime stitch "
    "driver numpy python"
).split()


def includes(path):
    return re.findall(r'#include "(\w+/[\w/.]+)"', path.read_text())


def sources(folder):
    return [path for path in (ROOT / "csrc" / folder).rglob("*") if path.suffix in (".h", ".cpp")]


def test_each_folder_of_the_core_includes_only_earlier_ones():
    assert sorted(LAYERS) == sorted(path.name for path in (ROOT / "csrc").iterdir())
    upward = [
        f"{path.name} includes {header}"
        for rank, folder in enumerate(LAYERS)
        for path in sources(folder)
        for header in includes(path)
        if header.partition("/")[0] not in LAYERS[: rank + 1]
    ]
    assert upward == []


def test_only_the_edge_of_the_core_names_a_framework():
    """Comments may name one, to give an example or a reason."""
    naming = {
        folder
        for folder in LAYERS
        for path in sources(folder)
        if re.search(r"numpy|ndarray|torch|paddle", re.sub(r"//.*", "", path.read_text()), re.IGNORECASE)
    }
    assert naming == {"numpy", "python"}


def test_the_kernels_need_no_python():
    outside = {
        header
        for path in sources("tensor") + sources("cpu") + sources("codegen")
        for header in includes(path)
        if not header.startswith(("tensor/", "cpu/", "codegen/"))
    }
    assert outside and [header for header in outside if includes(ROOT / "csrc" / header)] == []
    assert [header for header in outside if "Python.h" in (ROOT / "csrc" / header).read_text()] == []


def imported_by(node):
    """Also inside functions. An import for type checkers alone never runs."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((f"{node.module}.{alias.name}", node.module) for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_by(child)


def test_no_imports_go_round_in_a_circle():
    paths = {
        ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "src").rglob("*.py*")
        if path.suffix in (".py", ".pyi")
    }
    graph = {
        name: {part if part in paths else module for part, module in imported_by(ast.parse(path.read_text()))}
        for name, path in paths.items()
        if path.suffix == ".py"
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > len(graph)
