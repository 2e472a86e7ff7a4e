"""A large module that keeps being recorded for its caller's sake gets one recording, which serves every caller."""

import contextlib
import gc
import io
import threading
import traceback
import weakref

import pytest
from scenarios import AUTOGRAD, Library, default_settings, freeze, like_eager, on, outcome

import legato
from legato._core import testing

OPS = 60


def large_model(lib):
    class Large(lib.Model):
        def __init__(self):
            super().__init__()
            self.linear = lib.nn.Linear(3, 3)
            self.calls = []

        def forward(self, x, index=None):
            self.calls.append(None)
            for _ in range(OPS // 2):
                x = lib.tanh(self.linear(x))
            return x if index is None else lib.take(x, index)

    return Large()


def sampler(model):
    def sample(x, steps, index=None):
        for step in range(steps):
            x = x + model(x, index) * step
            if x.sum() > 1000:
                break
        return x

    return sample


def copies(target):
    """How many of the segments hold the model."""
    return sum(str(segment.graph).count("tanh") >= OPS // 2 for segment in legato.explain(target).segments)


@like_eager(*AUTOGRAD, whole=False, replays=3)
def test_results_gradients_effects_and_errors(jit, lib):
    model = large_model(lib)
    sample = jit(sampler(model))
    for steps in (3, 3, 5, 2, 4, 4, 4, 3):
        x = lib.new(grad=True)
        result = sample(x, steps)
        result.sum().backward()
        yield result, x.grad, model.linear.weight.grad, len(model.calls)
    error = outcome(sample, lib.new(), 2, lib.of([0, 1, 7], "int64"))
    yield type(error), [frame.name for frame in traceback.extract_tb(error.__traceback__)], len(model.calls)


@on(*AUTOGRAD)
def test_one_recording_serves_every_number_of_steps_and_every_caller(lib):
    model = large_model(lib)
    sample = legato.jit(sampler(model))
    for steps in (3, 5, 2, 8):
        sample(lib.new(), steps)
    before = legato.stats(sample)
    for steps in (6, 9, 4, 11):
        sample(lib.new(), steps)
    after = legato.stats(sample)
    assert (after.recordings, after.replays, after.calls) == (before.recordings, before.replays + 4, 8)
    assert after.statements - before.statements >= 30 * OPS
    assert copies(sample) == 1
    assert after.boundaries == 1

    other = type(model)()
    repeat = legato.jit(lambda x, steps: [print(other(x).shape, file=io.StringIO()) for _ in range(steps)])
    repeat(lib.new(), 3)
    assert [one.hits for one in legato.explain(repeat).segments if "tanh" in str(one.graph)] == [
        one.hits for one in legato.explain(sample).segments if "tanh" in str(one.graph)
    ]


@on(*AUTOGRAD)
def test_a_plain_caller_stays_one_graph(lib):
    model = large_model(lib)
    f = legato.jit(lambda x, gain: model(model(x)) * gain)
    for rows, gain in ((2, 1.0), (2, 2.0), (3, 3.0), (4, 4.0), (4, 5.0)):
        f(lib.new(rows, 3), gain)
    assert all(str(segment.graph).count("tanh") == OPS for segment in legato.explain(f).segments)
    whole = legato.jit(lambda x: [model(x) for _ in range(12)], fullgraph=True)
    whole(lib.new())
    assert legato.stats(whole).recordings == 1


@on(*AUTOGRAD)
def test_the_model_stays_compiled_when_its_caller_goes_to_cpython(lib):
    model = large_model(lib)

    def encode(texts):
        with contextlib.redirect_stdout(io.StringIO()):
            print(texts)
            words = [len(text) for text in texts if text]
            print(words)
            return model(lib.full([3], float(sum(words))))

    compiled = legato.jit(encode, backend="replay")
    with default_settings():
        for count in range(1, 40):
            texts = ["word"] * count
            before = legato.stats(compiled)
            assert freeze(compiled(texts), {}) == freeze(encode(texts), {})
    after = legato.stats(compiled)
    assert (after.recordings, after.replays) == (before.recordings, before.replays + 1)
    assert after.statements - before.statements >= OPS
    assert after.recordings < 40
    model(lib.new())
    assert legato.stats(compiled).statements == after.statements


def disabling_markers(lib):
    if lib.name == "torch":
        return legato.disable, lib.compiler.disable
    return legato.disable, lib.jit.marker.force_dynamic


@on(*AUTOGRAD)
def test_no_unit_runs_under_a_marker(lib):
    model = large_model(lib)

    def statements_of(run, x):
        before = legato.stats().statements
        run(x)
        return legato.stats().statements - before

    def helper(x):
        return model(x)

    def in_cpython(x, runs, counts):
        counts += [statements_of(run, x) for run in runs]

    def caller(x, steps, runs, counts):
        for _ in range(steps):
            x = model(x)
            legato.graph_break()
        in_cpython(x, runs, counts)

    def generate(x):
        yield model(x)

    ours, *theirs = disabling_markers(lib)
    marked = [ours(lambda x: helper(x)), ours(model), lambda x: list(ours(generate)(x))]
    marked += [mark(lambda x: helper(x)) for mark in theirs]
    own_choice = ours(legato.jit(lambda x: model(x)))
    compiled = legato.jit(caller, backend="replay")
    for _ in range(3):
        own_choice(lib.new())
        compiled(lib.new(), 3, [], [])
    counts = []
    testing.hand_over_at(1, 100)
    compiled(lib.new(), 3, [helper, *marked, own_choice, helper], counts)
    assert [count >= OPS for count in counts] == [True, *[False] * len(marked), True, True]


@on(*AUTOGRAD)
def test_a_model_of_many_layers_in_a_loop_is_recorded_once(lib):
    model = lib.nn.Sequential(*(one for _ in range(OPS // 2) for one in (lib.nn.Linear(3, 3), lib.nn.Tanh())))

    def sample(x, steps):
        legato.graph_break()
        for _ in range(steps):
            x = model(x) + x
            legato.graph_break()
        return x

    compiled = legato.jit(sample, backend="replay")
    for steps in (1, 3, 2):
        x = lib.new()
        assert freeze(compiled(x, steps), {}) == freeze(sample(x, steps), {})
    (unit,) = [one for one in legato.explain(compiled).segments if "tanh" in str(one.graph)]
    assert unit.hits == 5


@on(*AUTOGRAD)
def test_a_walk_through_all_layers_is_not_recorded_again(lib):
    model = lib.nn.Sequential(*(lib.nn.Tanh() for _ in range(10 * OPS)))

    def sample(x, steps):
        x = x * all(layer.training for layer in model.children()) * len(range(steps))
        legato.graph_break()
        for _ in range(steps):
            x = model(x)
        return x

    compiled = legato.jit(sample, backend="replay")
    compiled(lib.new(), 2)
    recordings, x = legato.stats(compiled).recordings, lib.new()
    assert freeze(compiled(x, 3), {}) == freeze(sample(x, 3), {})
    assert (legato.stats(compiled).recordings, legato.stats(compiled).replays) == (recordings, 1)


@pytest.fixture
def torch_lib():
    pytest.importorskip("torch")
    return Library("torch")


def test_hooks_and_a_change_of_the_model_are_seen(torch_lib):
    model = large_model(torch_lib)
    sample = legato.jit(sampler(model), backend="replay")
    x = torch_lib.new()
    for change in (
        lambda: None,
        lambda: model.register_forward_hook(lambda module, args, output: output * 2),
        lambda: setattr(model, "linear", torch_lib.nn.Identity()),
        lambda: legato.jit(model, backend="replay"),
    ):
        change()
        for _ in range(2):
            assert torch_lib.equal(sample(x, 3), sample.__wrapped__(x, 3))


def test_no_model_is_kept_alive_and_other_threads_stay_eager(torch_lib):
    model, bystander = large_model(torch_lib), large_model(torch_lib)
    sample = legato.jit(lambda model, x: sampler(model)(x, 4))
    for _ in range(3):
        sample(model, torch_lib.new())
    assert copies(sample) == 1
    statements = legato.stats().statements
    thread = threading.Thread(target=bystander, args=[torch_lib.new()])
    thread.start()
    thread.join()
    assert (len(bystander.calls), legato.stats().statements) == (1, statements)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
