"""The passes as a maintainer meets them: dumped, switched off, and fed by rules that keep what a gradient needs."""

import re

import pytest
from scenarios import run_python

LAYER = """
import numpy as np, legato
def layer(x, w, b):
    return np.tanh(x @ w + b) * np.tanh(x @ w + b)
compiled = legato.jit(layer)
for seed in range(3):
    x, w, b = (np.random.default_rng(seed).random(shape) for shape in [(4, 5), (5, 6), (6,)])
    np.testing.assert_allclose(compiled(x, w, b), layer(x, w, b))
assert legato.stats(compiled).native_statements > 0
"""


def dumps(source, **variables):
    run = run_python(source, LEGATO_DUMP_PASSES="1", LEGATO_VERIFY="1", **variables)
    assert run.returncode == 0 and "Error" not in run.stderr, run.stderr
    _, *parts = re.split(r"^== (?:after )?(.*)\n", run.stderr, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_the_graph_is_dumped_after_each_pass_that_changes_it():
    stages = dumps(LAYER)
    counts = [stages[name].count("= tanh(") for name in ("the rules", "merge_repeated_nodes", "plan")]
    assert counts == [2, 1, 1] and "fuse_attention" not in stages


def test_a_pass_can_be_switched_off():
    stages = dumps(LAYER, LEGATO_SKIP_PASSES="merge_repeated_nodes, forward_copies")
    assert stages["plan"].count("= tanh(") == 2 and "merge_repeated_nodes" not in stages


@pytest.mark.parametrize("name", ["fuse_everything", "flag_nans_in_sums"])
def test_only_an_optional_pass_can_be_switched_off(name):
    run = run_python("import legato", LEGATO_SKIP_PASSES=name)
    assert run.returncode != 0 and f"but not '{name}'" in run.stderr


@pytest.mark.parametrize("name", ["torch", "paddle"])
def test_rules_keep_what_a_gradient_needs(name):
    pytest.importorskip(name)
    graph = dumps(f"""
import legato, {name} as lib
F = lib.nn.functional
compiled = legato.jit(lambda ids, w: (F.relu6(F.embedding(ids, w, 2)), w.clip(0, 1) * w.detach()))
for _ in range(3):
    compiled(lib.arange(3), lib.ones([4, 5]))
""")["the rules"]
    assert "detached" in graph and ("frozen_row=2" if name == "torch" else "where(") in graph
    assert re.findall(r"clamp\(.*ties=(\w+)", graph) == ["last", "first"]
