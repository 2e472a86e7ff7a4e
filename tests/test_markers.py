"""Legato's markers, and the frameworks' own."""

import numpy as np
import pytest
from scenarios import ALL, AUTOGRAD, on

import legato


def markers_of(lib):
    """Each way to disable, to make a leaf, to break and to mark sizes."""
    ours = legato.disable, legato.leaf, legato.graph_break, legato.mark_dynamic
    if lib.name == "numpy":
        return [ours]
    if lib.name == "torch":
        import torch._dynamo as dynamo

        return [ours, (lib.compiler.disable, lib.compiler.allow_in_graph, dynamo.graph_break, dynamo.mark_dynamic)]
    from paddle.jit import marker
    from paddle.jit.sot import psdb

    return [ours, (marker.force_dynamic, marker.unified, psdb.breakgraph, marker.dynamic_dims)]


def check(function, lib, *, boundaries, sizes=(3, 3, 3), prepare=lambda x: None):
    legato.reset()
    compiled = legato.jit(function, backend="replay")
    for size in sizes:
        x = lib.new(size)
        prepare(x)
        assert compiled(x).tolist() == function(x).tolist()
    assert (legato.stats(compiled).boundaries, legato.stats(compiled).replays) == (boundaries, len(sizes) - 1)
    return legato.explain(compiled)


@on(*ALL)
def test_disable_and_graph_break(lib):
    for disable, _, graph_break, _ in markers_of(lib):
        outside = disable(lambda x: x * 3)
        report = check(lambda x: (graph_break(), outside(x + 1))[1], lib, boundaries=2)  # noqa: B023
        assert "graph_break" in report.boundaries[0].reason
        assert "marked" in report.boundaries[1].reason
        assert sum(segment.statements for segment in report.segments) == 1


@on(*AUTOGRAD)
def test_a_disabled_function_stays_in_cpython_as_the_target_itself(lib):
    for disable, *_ in markers_of(lib):

        class Gate(lib.Model):
            @disable
            def forward(self, x):
                return x * 3

        for target in (disable(lambda x: x * 3), Gate()):
            compiled = legato.jit(target, backend="replay")
            for _ in range(3):
                x = lib.new()
                assert compiled(x).tolist() == (x * 3).tolist()
            assert not any(segment.ops for segment in legato.explain(compiled).segments)


@on(*ALL)
def test_leaf_is_one_statement_that_may_read_values(lib):
    for _, leaf, _, _ in markers_of(lib):
        flip = leaf(lambda x, gain: x * gain if x.sum() > 0 else -x)
        report = check(lambda x: flip(x, gain=2) + 1, lib, boundaries=0, sizes=[3] * 8)  # noqa: B023
        assert report.segments[0].statements == 2


@on(*AUTOGRAD)
def test_classes(lib):
    for mark, boundaries in ((legato.disable, 1), (legato.leaf, 0)):

        @mark
        class Gate(lib.Model):
            def forward(self, x):
                return x * 2 if x.sum() > 0 else x * 3 if x.max() > 0 else x

        gate = Gate()
        check(lambda x: gate(x + 1), lib, boundaries=boundaries)  # noqa: B023


@on(*ALL)
def test_marked_sizes_are_dynamic_at_once(lib):
    for *_, mark in markers_of(lib):
        check(lambda x: x / (x * 2).shape[0], lib, boundaries=0, sizes=(5, 6, 7), prepare=lambda x: mark(x, 0))  # noqa: B023


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: legato.disable(3), TypeError, "int cannot be called"),
        (lambda: legato.leaf(type("Empty", (), {})), TypeError, "Empty has neither"),
        (lambda: legato.mark_dynamic([1], 0), TypeError, "not a list"),
        (lambda: legato.mark_dynamic(np.ones(2), [1]), IndexError, "axis 1 of a tensor with 1 axes"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
