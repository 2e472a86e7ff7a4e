"""What `explain` finds out, as records, text and JSON."""

import gc
import inspect
import json
import pickle

import numpy as np
import pytest
from scenarios import AUTOGRAD, on

import legato

WEIGHTS = np.ones((8, 3), np.float32)


def rows(count, value=1.0):
    return np.full((count, 8), value, np.float32)


def clip(x):
    if x.max() > 10:
        x = x / 10
    return x


def model(x, w, mode="train"):
    hidden = x @ w * x.shape[0]
    hidden = clip(hidden)
    if mode == "train":
        hidden = np.sort(hidden + 1) * 2 - 1
    return hidden + w[0]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (line,) = (number for number, line in enumerate(lines, first) if text in line)
    return line


def explained(*calls, **options):
    compiled = legato.jit(model, **options)
    for x, *more in calls:
        np.testing.assert_allclose(compiled(x, WEIGHTS, *more), model(x, WEIGHTS, *more), rtol=1e-6)
    return legato.explain(compiled)


def test_a_boundary_has_its_line_its_callers_and_its_count():
    (boundary,) = explained(*[[rows(2)]] * 3).boundaries
    assert (boundary.file, boundary.line) == (__file__, line_of(clip, "if x.max()"))
    assert (boundary.source, boundary.count, boundary.target) == ("if x.max() > 10:", 3, "model")
    assert [(place.function, place.source) for place in boundary.stack] == [
        ("model", "hidden = clip(hidden)"),
        ("clip", "if x.max() > 10:"),
    ]


def test_boundaries_are_grouped_by_reason_and_each_has_a_hint():
    class Noisy:
        def __del__(self):
            pass

    @legato.jit
    def f(x):
        print(end="")
        for _ in range(2):
            print(end="")
        Noisy()
        return x + 1

    f(rows(1)), f(rows(1))
    report = legato.explain(f)
    assert all(boundary.hint for boundary in report.boundaries)
    groups = json.loads(report.json())["boundary_groups"]
    assert [(group["places"], group["count"]) for group in groups] == [(2, 6), (1, 2)]
    assert "print() is not known to the recorder (2 places, crossed 6 times)" in str(report)


def test_a_miss_names_the_line_that_needed_the_guard():
    report = explained([rows(2)], [rows(3)], [rows(3), "eval"])
    assert [(miss.old, miss.new, miss.line, miss.segment) for miss in report.misses] == [
        ("(2, 8)", "(3, 8)", line_of(model, "x.shape"), 3),
        ("'train'", "'eval'", line_of(model, "if mode"), 4),
    ]
    assert json.loads(report.json())["functions"][0]["recordings"] == {"model": 2, "clip": 2}


def test_a_failed_check_names_its_line():
    @legato.jit
    def f(x):
        positive = x[x > 0]
        return positive / len(positive)

    f(np.array([1.0, 1, -1])), f(np.array([1.0, 1, 1]))
    (miss,) = legato.explain(f).misses
    assert (miss.old, miss.new, miss.source) == ("2", "3", "return positive / len(positive)")


def test_guard_tree_shares_what_the_variants_share():
    report = explained([rows(2)], [rows(2), "eval"], [rows(2, 0)])
    entry, branch = report.functions[0].positions
    assert (entry.recordings, entry.guard_tree.segments, entry.guard_tree.branches) == (1, (1,), ())
    large, small = branch.guard_tree.branches
    assert (large.guards[0], small.guards[0], small.segments) == ("<temporary> is True", "<temporary> is False", (4,))
    assert [(*large.guards, *leaf.guards) for leaf in large.branches] == [one.guards for one in report.segments[1:3]]


def test_symbolic_and_real_shapes():
    first, after_branch, dynamic = explained([rows(2)], [rows(3)], [rows(5)]).segments
    assert [str(tensor) for tensor in first.inputs] == ["f32[2, 8]", "f32[8, 3]"]
    x, w = dynamic.inputs
    assert (x.source, x.symbolic, x.shapes, w.symbolic) == ("x", ("s0", 8), ((3, 8), (5, 8)), (8, 3))
    assert [str(tensor) for tensor in dynamic.outputs] == ["f32[s0, 3]", "bool[]"]
    # No guard reads this shape, so only the replays have shown it to change.
    assert after_branch.outputs[0].symbolic == ("s0", 3)


@on("numpy", "torch", "paddle")
def test_a_dynamic_size_is_symbolic_before_it_has_changed(lib):
    f = legato.jit(lambda x: x * x.shape[0])
    x = lib.new(5, 7)
    legato.mark_dynamic(x, 0)
    f(x)
    (segment,) = legato.explain(f).segments
    assert segment.inputs[0].symbolic == segment.outputs[0].symbolic == ("s0", 7)


@on(*AUTOGRAD)
def test_contexts(lib):
    @legato.jit
    def f(x):
        with lib.enable_grad():
            return x + 1

    with lib.no_grad():
        f(lib.new())
    contexts = legato.explain(f).segments[0].contexts
    assert contexts[0] == "no gradients" and len(contexts) == 3
    assert any(context.startswith("calls") and "True" in context for context in contexts)


def test_which_statements_are_native_and_why_the_others_are_not():
    ops = explained(*[[rows(2)]] * 3).segments[1].ops
    assert [op.name for op in ops if op.native][-4:] == ["mul", "sub", "getitem", "add"]
    assert [(op.reason, op.place.line) for op in ops if op.name == "sort"] == [
        ("the op has no native kernel", line_of(model, "np.sort"))
    ]
    assert not any(op.native for op in explained(*[[rows(2)]] * 3, backend="replay").segments[1].ops)


def test_statements_inside_captured_control_flow():
    @legato.jit
    @legato.capture_control_flow
    def shrink(x):
        while x.max() > 1:
            x = np.sort(x) / 2 if x.sum() > 0 else x * 0.25 + 0.1
        return x

    with legato.profile() as profile:
        for _ in range(4):
            shrink(rows(2, 9))
    (segment,) = legato.explain(shrink).segments
    assert ["    " + statement.text for statement in segment.body] == segment.graph.splitlines()[1:-1]
    assert "leave the graph" in segment.graph
    sorts = {
        (op.reason, op.place.source[:11]) for op in segment.ops if op.name == "sort" and "replayed" not in op.reason
    }
    assert sorts == {("the op has no native kernel", "x = np.sort")}
    assert {"while", "sort"} <= {event.name for event in profile.events if event.activity == "op"}


def test_tensors_are_followed_from_segment_to_segment():
    # The second branch is recorded after a replay, and the new first segment is followed by a replay.
    first, large, small, dynamic = explained([rows(2)], [rows(2, 0)], [rows(2)], [rows(3)]).segments
    hidden = [(one.number, one.outputs[0].name) for one in (first, dynamic)]
    assert [(tensor.source, tensor.made_by) for tensor in large.inputs] == [("x", tuple(hidden)), ("w", ())]
    assert small.inputs[0].made_by == (hidden[0],)
    assert (first.input_share, large.input_share) == (0, 0.5)
    assert (first.after, large.after, small.after) == ((), ((1, 2), (4, 1)), ((1, 1),))


def test_what_a_boundary_makes_is_not_credited_to_a_segment():
    fresh = legato.disable(lambda: np.ones(3))

    @legato.jit
    def f(x):
        dead = x + 1
        legato.graph_break()
        del dead  # whose address the next array gets
        return fresh() * 2

    for _ in range(3):
        f(np.ones(3))
    assert [tensor.made_by for tensor in legato.explain(f).segments[-1].inputs] == [()]


def test_the_whole_process():
    twins = [legato.jit(lambda x: x + 1), legato.jit(lambda x: x * 2)]
    same = [legato.jit(clip) for _ in range(2)]
    for function in (*twins, *same):
        function(rows(1))
    report = legato.explain()
    name = twins[0].__qualname__
    assert [(one.name, one.stats.calls) for one in report.functions] == [(name, 1), (f"{name} (2)", 1), ("clip", 2)]
    assert [(one.target, one.count) for one in report.boundaries] == [("clip", 2)]
    del twins, same, function
    gc.collect()
    assert legato.explain().functions == ()


def test_text():
    report = explained([rows(2)], [rows(3)], [rows(3)])
    brief, detailed = str(report), report.text(details=True)
    for expected in (
        "model: 3 calls, 1 replayed",
        "was (2, 8), is (3, 8)",
        "1 op not native (sort)",
        "(50%) from earlier",
    ):
        assert expected in brief and expected in detailed
    for expected in ("native  v2: f32[3, 3] = matmul(v0, v1)", "f32[s0, 3]", "├─ ndarray.shape(x) == (2, 8)"):
        assert expected in detailed and expected not in brief


def test_a_name_cannot_steer_the_terminal():
    def f(x):
        return x + 1

    f.__qualname__ = "\x1b[2Jf\udc80"
    assert str(legato.explain(legato.jit(f))).startswith("\\x1b[2Jf\\udc80: 0 calls")


def test_save(tmp_path):
    report = explained([rows(2)], [rows(3)])
    for name in ("r.json", "r.HTML", "r.txt"):
        report.save(tmp_path / name)
    saved = json.loads((tmp_path / "r.json").read_text())
    assert saved["stats"]["calls"] == 2
    assert [segment["graph"] for segment in saved["segments"]] == [segment.graph for segment in report.segments]
    assert (saved["boundaries"][0]["line"], saved["misses"][0]["new"]) == (report.boundaries[0].line, "(3, 8)")
    assert (tmp_path / "r.HTML").read_text().startswith("<!doctype html>")
    assert (tmp_path / "r.txt").read_text() == report.text(details=True) + "\n"
    assert pickle.loads(pickle.dumps(report)) == report
    with pytest.raises(ValueError, match=r"\.html, \.json or \.txt"):
        report.save(tmp_path / "r.pdf")
