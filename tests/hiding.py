"""Runs a program once for each private name of a framework that Legato uses, with that name hidden.

    python tests/hiding.py FRAMEWORK [NAME...]

The framework needs its own names, so it is Legato's source that is read with one renamed, as if a release had done it.
Each run is a fork. It fails if it raises or differs from eager.
"""

import ast
import contextlib
import gc
import importlib.machinery
import importlib.util
import io
import os
import re
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np

HOME = Path(importlib.util.find_spec("legato").origin).parent
TREES = {str(path): ast.parse(path.read_text()) for path in HOME.rglob("*.py*") if path.suffix in (".py", ".pyi")}


def own_names():
    for node in (node for tree in TREES.values() for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield node.target.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) != "layer":
            yield node.attr


OWN = set(own_names())


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name not in OWN


def uses(tree, framework):
    """Each import or attribute that reaches past the framework's public API, with the name."""
    inner = {"_CORE", "_EAGER_HOME", "_PIR_HOME", "_C", "_TENSOR", "paddle.base", "paddle.framework", "paddle.pir"}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == framework:
            inner |= {alias.name for alias in node.names}
            yield from ((alias, alias.name) for alias in node.names)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not node.attr.startswith("__"):
            path = ast.unparse(node)
            if is_private(node.attr) or any(path.startswith(f"{root}.") for root in inner):
                yield node, node.attr
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("find", "existing", "has_all"):
            yield from (
                (None, word) for word in re.findall(r"\w+", ast.unparse(node.args[1])) if re.match("_[a-z]", word)
            )


def modules_for(framework):
    """Those that import it, and the hooks, which find it by themselves."""
    imports = re.compile(rf"^(import|from) {framework}\b", re.MULTILINE)
    for path, tree in TREES.items():
        is_other = framework == "numpy" and "import paddle" in Path(path).read_text()
        if (imports.search(Path(path).read_text()) and not is_other) or (framework != "numpy" and "_hooks" in path):
            yield path, tree


def hide(name, framework):
    renamed = {}
    for path, tree in modules_for(framework):
        found = [node for node, used in uses(tree, framework) if used == name and node]
        for node in found:
            if isinstance(node, ast.alias):
                node.name, node.asname = f"{name}_gone", node.asname or name
            else:
                node.attr += "_gone"
        for node in ast.walk(tree) if is_private(name) else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and name in node.value:
                node.value = re.sub(rf"\b{name}\b", f"{name}_gone", node.value)
                found.append(node)
        if found:
            renamed[path] = compile(tree, path, "exec")
    loader = importlib.machinery.SourceFileLoader
    read = loader.get_code
    loader.get_code = lambda self, module: renamed.get(self.path) or read(self, module)


def numpy_program(jit, legato):
    @jit
    def step(x):
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.asarray(x) * 2 - 1) + np.zeros(3)

    for scale in (1, 2, 0, 3):
        yield step(np.full(3, scale, float))


def torch_program(jit, legato):
    import torch

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)

    def forward(x, weight):
        with torch.profiler.record_function("forward"):
            return torch.tanh(x @ weight + 1) * Double.apply(x)

    torch.manual_seed(0)
    for backend in ("native", "eager"):
        step, weight = jit(forward, backend=backend), torch.randn(2, 2, requires_grad=True)
        for rows in (2, 2, 3, 3):
            step(torch.randn(rows, 2), weight).sum().backward()
            with torch.inference_mode():
                yield from (weight.grad.numpy().copy(), step(torch.randn(2, 2), weight).numpy())


def paddle_program(jit, legato):
    import paddle

    def forward(x, weight):
        y = paddle.tanh(x @ weight + 1)
        return y * 2 if x.sum() > 0 else y[0] - y

    paddle.seed(0)
    for backend in ("native", "paddle"):
        step, weight = jit(legato.capture_control_flow(forward) if legato else forward, backend=backend), paddle.eye(2)
        weight.stop_gradient = False
        for sign in (1, -1, 1, -1):
            step(paddle.rand([2, 2]) * sign, weight).sum().backward()
            with paddle.no_grad():
                yield from (weight.grad.numpy(), step(paddle.rand([2, 2]) * sign, weight).numpy())
    layer = paddle.nn.Tanh()
    layer = legato.compat.to_static(layer, full_graph=True) if legato else layer
    yield from (layer(paddle.ones([2]) * scale).numpy() for scale in (1, 2))


def run(name, framework, program, wanted):
    """In a child. With no name hidden, there must be no warning, and replays."""
    hide(name, framework) if name else warnings.filterwarnings("error", "Legato|the back end")
    import legato

    got = list(program(legato.jit, legato))
    for pair in zip(got, wanted, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5)
    assert str(legato.explain())
    assert name or (legato.stats().replays >= 2 and legato.stats().compiles >= 1)


def main(framework, *chosen):
    program = globals()[f"{framework}_program"]
    wanted = list(program(lambda function, **_: function, None))
    if framework == "torch":  # its first use takes seconds
        sys.modules["torch"].compile(lambda x: x + 1, backend="eager")(sys.modules["torch"].ones(2))
    used = {name for _, tree in modules_for(framework) for _, name in uses(tree, framework)}
    assert used.issuperset(chosen), f"Legato no longer uses {set(chosen) - used}"
    names = chosen or sorted(used)
    gc.disable()  # it would touch, and so copy, every page
    failed = []
    for name in (None, *names):
        if (child := os.fork()) == 0:
            try:
                with contextlib.redirect_stderr(io.StringIO()):
                    run(name, framework, program, wanted)
            except BaseException:
                print(traceback.format_exc(-2), flush=True)
                os._exit(1)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            failed.append(name)
    print(f"{framework}: hid {len(names)} names; {failed or 'none'} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*sys.argv[1:])
