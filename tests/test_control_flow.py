"""`capture_control_flow`: branches and loops on tensors as `if` and `while` statements of one graph."""

import collections
import signal
import warnings

import numpy as np
import pytest
from scenarios import ALL, AUTOGRAD, Library, freeze, on, outcome

import legato

# Sums of either sign and of several magnitudes, so that each arm runs and loops take several counts of turns.
SCALES = [0.4, -0.4, 3.0, -3.0, 0.05, 30.0, -30.0, 1.1, -0.02, 8.0, 0.0]


def inputs(lib):
    return [lib.of(scale * lib.numbers.uniform(0.9, 1.1, 3)) for scale in SCALES]


def check(lib, function, *, statement="if", backend="replay", segments=1, make=inputs):
    """After one round of inputs it is one graph, which gives eager's results on another round."""
    compiled = legato.jit(legato.capture_control_flow(function), backend=backend, fullgraph=True)
    for _ in range(3):
        before = legato.stats(compiled)
        arguments = make(lib)
        for x in arguments:
            assert freeze(outcome(compiled, x * 1), {}) == freeze(outcome(function, x * 1), {})
    assert legato.stats(compiled).replays - before.replays == len(arguments)
    report = legato.explain(compiled)
    assert len(report.segments) == segments, report
    assert f"    {statement} v" in report.segments[-1].graph
    assert not report.boundaries
    return report.segments[-1].graph


def if_else(x):
    if x.sum() > 0:
        y = x * 2
    else:
        y = x - 1
    return y + x


def if_alone(x):
    first = x
    if x.sum() > 0:
        x = x * 2
    return x + first


def ladder(x):
    total = x.sum()
    if total > 5:
        y, k = x * 2, 1
    elif total > 0:
        y, k = x + 1, 2
    elif total > -5:
        temporary = x * x
        y, k = temporary - 1, 3
    else:
        y, k = -x, 4
    return {"y": y * k, "k": k}


def expression(x):
    a, b = x * 2, x * 3
    return (a if x.sum() > 0 else b) + a * b


def as_argument(x):
    return x.__add__(x * 2 if x.sum() > 0 else x).reshape([3, 1] if x.max() > 1 else [1, 3])


def connectives(x):
    if (x.sum() > 0 and not x.max() > 2) or x.min() < -10:
        return x * 2
    return x + 1


def as_values(x):
    return x.sum() > 0 and x.max() > 2, not x.sum() > 0, x.sum() or x.max() + 1


def stored_flag(x):
    flag = bool(x.sum() > 0)
    y = x + 1
    return y * 2 if flag else y * 3


def early_returns(x):
    if x.sum() > 5:
        return x, 1
    y = x * 2
    if y.sum() > 0:
        if y.max() > 1:
            return y * y, 2
        y = y + 1
    return y - 3, 3


def is_large(x):
    if x.sum() > 2:
        return True
    return bool(x.sum() < -2)


def shrink(x):
    return x / 4 if is_large(x) else x


def across_callees(x):
    return shrink(shrink(x) + 1) * 2


def chosen_function(x):
    change = (lambda t: t * 2) if x.sum() > 0 else (lambda t: t + x)
    return change(x + 1)


def containers(x):
    parts = [x]
    named = {"x": x}
    if x.sum() > 0:
        parts.append(x * 2)
        named["y"] = parts[-1] + 1
    else:
        parts.append(x * 3)
        named["y"] = x
    return [part + named["y"] for part in parts], len(parts)


def known_loops(x):
    total = x * 0
    for i, (part, weight) in enumerate(zip([x, x + 1, x - 1], (1, 2, 3), strict=True)):
        if part.sum() > 0:
            total = total + part * weight * i
    for name, part in {"a": x, "b": -x}.items():
        total = total + (part * len(name) if part.sum() > 0 else 1 + part)
    return total


def in_handlers(x):
    try:
        if x.sum() > 0:
            raise KeyError("positive")
        y = x * 2
    except KeyError:
        y = x * 3
    finally:
        x = x + 1
    return x + y


def in_generator(x):
    def parts():
        yield x * 2 if x.sum() > 0 else x
        yield x + 1 if x.sum() > 5 else x - 1

    return sum(parts())


def in_place(x):
    y = x * 1
    if x.sum() > 0:
        y += 1
    else:
        y -= x
    return y.reshape([x.shape[0], 1]) * y.shape[0]


def leaving_a_list(x):
    for scale in [0.5, 0.4, 0.3, 0.2]:
        x = x * scale
        if (x * x).sum() < 0.1:
            break
    return x


BRANCHES = [
    if_else, if_alone, ladder, expression, as_argument, connectives, as_values, stored_flag, early_returns,
    across_callees, chosen_function, containers, known_loops, in_handlers, in_generator, in_place, leaving_a_list,
]  # fmt: skip


def halving(x):
    while (x * x).sum() > 1:
        x = x / 2
    return x


def counting(x):
    y, turns = x, 0
    while (y * y).sum() > 0.01 and turns < 6:
        y = y * 0.5 + x * 0.01
        turns += 1
    return y * turns, turns


def breaking(x):
    while True:
        x = x * 0.5
        if (x * x).sum() < 0.1:
            break
        x = -x
    return x + 1


def continuing(x):
    total = x * 0
    while (x * x).sum() > 0.1:
        x = x * -0.5
        if x.sum() > 0:
            continue
        total = total + x
    return total


def bounded(x):
    for turn in range(1000):
        x = x * 0.7
        if (x * x).sum() < 0.5:
            break
    return x, turn


def returning(x):
    for turn in range(5):
        if (x * x).sum() < 0.5:
            return x * turn
        x = x * 0.5
    else:
        x = x + 100
    return x


def nested(x):
    while (x * x).sum() > 1:
        y = x
        while (y * y).sum() > 10:
            y = y / 2
        x = y * 0.5 if y.sum() > 0 else y * -0.6
    return x


def swapping(x):
    a, b = x, x * 0.5
    while (a * a).sum() > 1:
        a, b = b * 0.5, a
    return a, b


def long_and_known(x):
    for i in range(100):
        x = x * -0.9 if x.sum() > 0 else x + i * 0.01
    return x


LOOPS = [halving, counting, breaking, continuing, bounded, returning, nested, swapping, long_and_known]


def each(functions):
    return pytest.mark.parametrize("function", functions, ids=lambda function: function.__name__)


def library(name):
    pytest.importorskip(name)
    return Library(name)


@each(BRANCHES)
@pytest.mark.parametrize("name", ALL)
def test_branches(name, function):
    check(library(name), function)


@each(LOOPS)
@pytest.mark.parametrize("name", ALL)
def test_loops(name, function):
    check(library(name), function, statement="while")


@on(*ALL)
def test_a_range_of_tensors(lib):
    def power(x):
        count = (lib.abs(x[0] * 2) % 5).round()
        count = count.long() if lib.name == "torch" else count.astype("int64")
        for i in range(count):
            x = x * 0.5 + i
        for i in range(count, 0, -2):
            x = x - i
        return x

    assert check(lib, power, statement="while").count("while") == 2


def gated_model(lib, mark):
    class Gated(lib.Model):
        def __init__(self):
            super().__init__()
            self.linear = lib.nn.Linear(3, 3)

        @mark
        def gate(self, x):
            if x.sum() > 0:
                y = self.linear(x)
                y += 1
            else:
                y = self.linear(x)
                y -= 1
            return y

        def forward(self, x):
            return self.gate(x) * 2

    return Gated()


def loss_and_gradients(model, x):
    for parameter in model.parameters():
        parameter.grad = None
    loss = (model(x) ** 2).sum()
    loss.backward()
    return [loss.detach(), *(parameter.grad.clone() for parameter in model.parameters())]


@pytest.mark.parametrize(
    ("name", "marker", "backend"),
    [(name, "legato", backend) for name in AUTOGRAD for backend in ("replay", "native")]
    + [("paddle", "own", "native")],
)
def test_a_sublayer_in_both_arms(name, marker, backend):
    lib = library(name)
    mark = legato.capture_control_flow if marker == "legato" else lib.jit.marker.capture_control_flow
    model, plain = gated_model(lib, mark), gated_model(lib, lambda method: method)
    legato.jit(model, backend=backend, fullgraph=True)
    for call, x in enumerate(inputs(lib)):
        with lib.no_grad():
            for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
                ours.copy_(lib.new(*ours.shape))
                theirs.copy_(ours)
        assert freeze(loss_and_gradients(model, x), {}) == freeze(loss_and_gradients(plain, x), {})
        (segment,) = legato.explain(model).segments
        assert ("has not run yet" in segment.graph) == (call == 0)
    assert legato.stats(model).replays == len(SCALES) - 2
    assert legato.stats(model).boundaries == 0


@on(*AUTOGRAD)
def test_layers_with_state_and_random_numbers(lib):
    class Block(lib.Model):
        def __init__(self):
            super().__init__()
            self.norm = lib.nn.BatchNorm1D(3) if lib.name == "paddle" else lib.nn.BatchNorm1d(3)
            self.drop = lib.nn.Dropout(0.3)

        def forward(self, x):
            if x.sum() > 0:
                return self.drop(self.norm(x))
            with lib.no_grad():
                scale = 2 if x.max() > 0.5 else 3
            return x * scale

    class Stack(lib.Model):
        def __init__(self):
            super().__init__()
            self.blocks = (lib.nn.LayerList if lib.name == "paddle" else lib.nn.ModuleList)([Block() for _ in range(3)])

        @legato.capture_control_flow
        def forward(self, x):
            for block in self.blocks:
                x = block(x) - 0.1
            return x

    def run(jit):
        fresh = Library(lib.name)
        model = jit(Stack())
        results = [model(fresh.new(4, 3, grad=True)) for _ in range(60)]
        return model, freeze([results, list(model.state_dict().values()), lib.rand([2])], {})

    with warnings.catch_warnings(action="ignore"):
        model, got = run(lambda model: legato.jit(model, backend="replay", fullgraph=True))
        assert got == run(lambda model: model)[1]
    assert len(legato.explain(model).segments) == 1
    assert legato.stats(model).replays >= 40


@on(*ALL)
def test_arms_run_in_native_kernels(lib):
    def function(x):
        while (x * x).sum() > 1:
            x = (x * 0.25 + x * 0.25) * 1.0 if x.sum() > 0 else (x * 0.5 - x) * 0.5
        return x

    compiled = legato.jit(legato.capture_control_flow(function), fullgraph=True)
    for x in inputs(lib) * 2:
        compiled(x)
    before = legato.stats(compiled)
    x = lib.of([64, 32, 16])
    assert freeze(compiled(x), {}) == freeze(function(x), {})
    assert legato.stats(compiled).native_statements - before.native_statements >= 7 * 7


@on(*ALL)
def test_sizes_turn_dynamic(lib):
    def function(x):
        y = x * 2 if x.sum() > 0 else x + x.shape[0]
        return y.reshape([y.shape[0], 1])

    compiled = legato.jit(legato.capture_control_flow(function), backend="replay", fullgraph=True)
    for size in range(2, 30):
        x = lib.of(np.full(size, (-1) ** size))
        assert freeze(compiled(x), {}) == freeze(function(x), {})
    assert legato.stats(compiled).replays >= 22


@on(*ALL)
def test_arms_of_different_shapes(lib):
    def function(x):
        y = x[:2] if x.sum() > 0 else x
        return y / y.shape[0] if len(y) > 2 else y * 2

    check(lib, function)


@on("numpy", "torch")
def test_an_op_raises_inside_a_loop(lib):
    def function(x, table, log):
        index = lib.of([0], "int64")
        log.append("before")
        try:
            while x.sum() > 0:
                x -= lib.take(table, index)
                index = index + 1
        except IndexError:
            log.append("ran out")
        return x, index

    compiled = legato.jit(legato.capture_control_flow(function), backend="replay")
    table = lib.of([1, 1, 1, 1])
    for start in [2.5, 0.5, -1, 3.5, 9, 1.5, 9, 2.5]:
        ours, theirs = [[lib.of([start]), table, []] for _ in range(2)]
        assert freeze([compiled(*ours), ours], {}) == freeze([function(*theirs), theirs], {})
    assert legato.stats(compiled).catch_ups == 2
    assert legato.stats(compiled).replays >= 2


@on(*ALL)
def test_an_arm_raises(lib):
    def function(x):
        if x.sum() < -20:
            raise ValueError("too small")
        return x * 2 if x.sum() > 0 else x

    compiled = legato.jit(legato.capture_control_flow(function), backend="replay", fullgraph=True)
    for x in inputs(lib) * 3:
        assert freeze(outcome(compiled, x), {}) == freeze(outcome(function, x), {})
    assert legato.stats(compiled).replays >= 3 * len(SCALES) - 5


@on(*ALL)
def test_the_truth_of_many_elements_is_an_error(lib):
    def function(x):
        return x * 2 if x > 0 else x

    compiled = legato.jit(legato.capture_control_flow(function), backend="replay", dynamic=True)
    for data in ([1], [-1], [2], [1, 2], [3]):
        got, wanted = outcome(compiled, lib.of(data)), outcome(function, lib.of(data))
        assert type(got) is type(wanted)
    assert legato.stats(compiled).replays == 2


class Tracker:
    def __init__(self):
        self.calls, self.last, self.seen = 0, None, []


@on(*ALL)
def test_effects_that_both_arms_have(lib):
    def function(x, tracker):
        tracker.calls += 1
        if x.sum() > 0:
            tracker.last = x * tracker.calls
            tracker.seen.append(1)
        else:
            tracker.last = x - tracker.calls
            tracker.seen.append(2)
        while (x * x).sum() > 1:
            x = tracker.last = x / 2
        return tracker.last + tracker.calls

    compiled = legato.jit(legato.capture_control_flow(function), backend="replay", fullgraph=True)
    ours, theirs = Tracker(), Tracker()
    for _ in range(3):
        before = legato.stats(compiled).replays
        for x in inputs(lib):
            assert freeze([compiled(x, ours), ours], {}) == freeze([function(x, theirs), theirs], {})
    assert legato.stats(compiled).replays - before == len(SCALES)
    assert "while" in legato.explain(compiled).segments[-1].graph


def test_a_write_before_a_branch_is_seen_through_an_alias():
    def function(x, written, read):
        written["scale"] = 5
        return x * read["scale"] if x.sum() > 0 else x - read["scale"]

    compiled = legato.jit(legato.capture_control_flow(function), backend="replay", fullgraph=True)
    for x in [np.ones(2), -np.ones(2)] * 2:
        compiled(x, {}, {"scale": 2})
    assert legato.stats(compiled).replays == 2
    both = {"scale": 2}
    assert compiled(np.ones(2), both, both).tolist() == [5, 5]


def test_an_outside_tensor_in_an_arm_keeps_its_attributes():
    lib = library("torch")

    def function(x, other):
        y = other if x.sum() > 0 else x * 2
        return y.abs()

    compiled = legato.jit(legato.capture_control_flow(function), backend="replay")
    for x in inputs(lib):
        compiled(x, lib.new())
    odd = lib.new()
    odd.abs = lambda: "its own"
    assert compiled(lib.of([1.0, 1, 1]), odd) == "its own"


def appends_in_one_arm(x, log):
    if x.sum() > 0:
        log.append(x)
    return x * 2


def returns_another_structure(x, log):
    if x.sum() > 0:
        return x, x * 2
    return x


def appends_in_each_turn(x, log):
    while x.sum() > -4:
        x = x - 1
        log.append(x)
    return x


def prints_in_one_arm(x, log):
    if x.sum() > 0:
        print(end="")
    return x * 2


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (appends_in_one_arm, "effects differ: only one calls list.append() on log"),
        (returns_another_structure, "the result is a tuple (a tensor, a tensor) in one and a tensor in the other"),
        (appends_in_each_turn, "from one turn of the loop to the next, their effects differ"),
        (prints_in_one_arm, "print() is not known"),
    ],
)
def test_arms_that_cannot_be_joined(function, words):
    compiled = legato.jit(legato.capture_control_flow(function), backend="replay")
    for x in inputs(Library("numpy"))[:4] * 4:
        ours, theirs = [], []
        assert freeze([compiled(x, ours), ours], {}) == freeze([function(x, theirs), theirs], {})
    (reason, *_) = [one for one in legato.explain(compiled).boundaries if "cannot be joined" in one.reason]
    assert words in reason.reason
    assert reason.line == function.__code__.co_firstlineno + 1
    assert legato.stats(compiled).replays >= 8

    whole = legato.jit(legato.capture_control_flow(function), fullgraph=True)
    with pytest.raises(legato.CaptureError):
        whole(-np.ones(3), [])
        whole(np.ones(3), [])


def test_many_branches_cost_one_if_each():
    def function(x):
        for i in range(12):
            x = x + 1 if x[i] > 0 else x * 0.5
        return x

    graph = check(Library("numpy"), function, make=lambda lib: [lib.new(12) * 9 for _ in range(30)])
    assert graph.count("if v") == 12
    assert legato.stats().recordings <= 10


def test_a_boundary_before_and_after():
    def function(x):
        legato.graph_break()
        y = x * 2 if x.sum() > 0 else x + 1
        legato.graph_break()
        return y + x

    compiled = legato.jit(legato.capture_control_flow(function), backend="replay")
    for x in inputs(Library("numpy")):
        assert freeze(compiled(x), {}) == freeze(function(x), {})
    assert ["if v" in segment.graph for segment in legato.explain(compiled).segments].count(True) == 1
    assert len(legato.explain(compiled).segments) == 3


def test_a_signal_stops_a_loop():
    def function(x, step):
        while x.sum() > 0:
            x = x - step
        return x

    compiled = legato.jit(legato.capture_control_flow(function), fullgraph=True)
    for start in (3.0, -1.0, 2.0):
        compiled(np.full(2, start), np.ones(2))
    assert "while" in legato.explain(compiled).segments[0].graph
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(KeyboardInterrupt) as caught:
        compiled(np.ones(2), np.zeros(2))
    signal.signal(signal.SIGALRM, previous)
    assert "function" in [entry.name for entry in caught.traceback]


def test_the_marker_goes_anywhere():
    class Callable:
        def __call__(self, x):
            return if_else(x)

    marked = legato.capture_control_flow
    targets = [
        marked(legato.jit(if_else, fullgraph=True)),
        legato.jit(marked(Callable()), fullgraph=True),
        legato.jit(marked(Callable().__call__), fullgraph=True),
        legato.jit(marked(Callable)(), fullgraph=True),
    ]
    for compiled in targets:
        for x in inputs(Library("numpy")):
            assert freeze(compiled(x), {}) == freeze(if_else(x), {})
        assert legato.stats(compiled).replays >= len(SCALES) - 2
    assert marked(if_else).__name__ == "if_else"
    with pytest.raises(legato.CaptureError, match="capture_control_flow"):
        legato.jit(if_else, fullgraph=True)(np.ones(2))
    with pytest.raises(TypeError, match="cannot be called"):
        marked(3)


def test_a_model_that_is_given_up_runs_no_finally():
    log = []

    def steps(t, name):
        try:
            yield from (t, t + 1)
        finally:
            log.append(name)

    class Mortal:
        def __del__(self):
            pass

    def function(x):
        waiting = steps(x, "closed")
        next(waiting)
        mortal = Mortal()
        return (x + 1 if x.sum() > 0 else x - 1) + next(waiting), mortal is None

    compiled = legato.jit(legato.capture_control_flow(function))
    assert [compiled(np.full(2, sign))[0][0] for sign in (1, -1, 1, -1, 1)] == [4, -2, 4, -2, 4]
    assert log == ["closed"] * 5
    assert legato.stats(compiled).replays > 0


def test_an_item_that_is_absent_after_an_effect_is_guarded():
    def count(x, seen, tally):
        for _ in range((x > 0).sum()):
            seen.add(2)
        tally[1] += 1

    compiled = legato.jit(legato.capture_control_flow(count), backend="replay", dynamic=False)
    tally, counts = collections.defaultdict(int), []
    for call in range(9):
        if call == 6:
            tally.clear()
        compiled(np.ones(3), set(), tally)
        counts.append(tally[1])
    assert counts == [1, 2, 3, 4, 5, 6, 1, 2, 3]
    compiled(np.ones(3), set(), collections.defaultdict(int))
    assert legato.stats(compiled).replays > 0


@pytest.mark.parametrize("by_keyword", [True, False])
def test_a_loop_stores_what_it_computed_and_returns(by_keyword):
    def search(x, table):
        while x.sum() > 0:
            if x[0] < 2:
                table.update(size=len(x[1:])) if by_keyword else table.setdefault(len(x[1:]), 0)
                return x
            x = x - 1
        return -x

    compiled = legato.jit(legato.capture_control_flow(search), backend="replay", dynamic=True)
    for size in range(3, 9):
        for start in (3.0, -1.0):
            ours, eagers = {}, {}
            x = np.full(size, start)
            assert freeze((compiled(x, ours), ours), {}) == freeze((search(x, eagers), eagers), {})
    assert legato.stats(compiled).replays > 0
