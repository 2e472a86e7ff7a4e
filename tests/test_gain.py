"""The time saved, what stands in the way of more, and the line that says both."""

import importlib.util
import json
import threading
import time

import numpy as np
import pytest
from scenarios import AUTOGRAD, on

import legato
from legato import _core
from legato._explain import gather, summary
from legato._explain.records import Gain

X = np.linspace(0, 1, 8)


@pytest.fixture
def comparing():
    _core.reports.compare_with_eager(True)
    yield
    _core.reports.compare_with_eager(False)


def called(function, times, *arguments):
    compiled = legato.jit(function)
    for _ in range(times):
        compiled(*arguments)
    return compiled


def test_a_rare_slow_boundary_outranks_a_frequent_quick_one():
    def f(x):
        for _ in range(5):
            legato.graph_break()
            x = x + 1
        time.sleep(0.02)
        return x

    report = legato.explain(called(f, 3, X))
    assert [(one.source, one.count) for one in report.boundaries] == [
        ("time.sleep(0.02)", 3),
        ("legato.graph_break()", 15),
    ]
    assert report.obstacles[0].seconds == report.boundaries[0].seconds >= 0.06
    assert json.loads(report.json())["obstacles"][0]["sites"][0]["place"]["source"] == "time.sleep(0.02)"


def test_the_native_share_is_one_of_time():
    def f(small, large):
        return np.tanh(small * 2 + 1) * small - 3, np.sort(large)

    compiled = called(f, 6, X, np.random.default_rng(0).random(1_000_000))
    stats, report = legato.stats(compiled), legato.explain(compiled)
    assert stats.native_statements / stats.statements > 0.7 and 0 < report.gain.native_share < 0.5
    assert report.obstacles[0].reason == "there is no native kernel for sort()"


def test_one_cause_is_named_once():
    def f(x):
        x = np.sort(x + 1)
        print(end="")
        return np.sort(x * 2)

    def g(x):
        print(end="")
        return np.sort(x)

    kept = called(f, 3, X), called(g, 3, X)
    report = legato.explain()
    assert len(report.functions) == len(kept)
    assert sorted((one.kind, len(one.sites)) for one in report.obstacles) == [("boundary", 2), ("ops", 3)]
    assert (str(report).count("no native kernel"), str(report).count("print() is not known")) == (1, 1)


def test_a_cause_inside_a_package_is_given_at_the_users_line(tmp_path):
    path = tmp_path / "site-packages" / "shelf.py"
    path.parent.mkdir()
    path.write_text("import numpy\ndef tidy(x):\n    print(end='')\n    return numpy.sort(x)\n")
    spec = importlib.util.spec_from_file_location("shelf", path)
    shelf = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(shelf)

    def f(x):
        return shelf.tidy(x + 1)

    for target, source in ((f, "return shelf.tidy(x + 1)"), (shelf.tidy, "compiled(*arguments)")):
        report = legato.explain(called(target, 3, X))
        (boundary,) = report.boundaries
        assert (boundary.file, boundary.source, boundary.inside.line) == (__file__, source, 3)
        assert "inside shelf" in boundary.hint
        assert {(site.place.file, site.inside.file) for one in report.obstacles for site in one.sites} == {
            (__file__, str(path))
        }


@on(*AUTOGRAD)
def test_no_grad_is_suggested_only_where_no_backward_pass_comes(lib):
    def hints(use):
        legato.reset()
        model = legato.jit(lib.nn.Sequential(lib.nn.Linear(4, 8), lib.nn.Tanh(), lib.nn.Linear(8, 2)))
        for _ in range(4):
            use(model)
        return [(one.hint, one.sites[0].place.file) for one in legato.explain(model).obstacles]

    def infer(model):
        with lib.no_grad():
            model(lib.new(3, 4))

    assert hints(lambda model: model(lib.new(3, 4))) == [
        (f"make the call under `with {lib.name}.no_grad():`", __file__)
    ]
    assert hints(infer) == hints(lambda model: model(lib.new(3, 4)).sum().backward()) == []


def test_the_closing_line_names_three_obstacles_and_a_loss():
    def f(x):
        print(end="")
        legato.graph_break()
        time.sleep(0.01)
        return np.sort(x) if x[0] > 0 else x

    assert "nothing was compiled" in summary.closing_line()
    compiled = called(f, 3, X + 1)
    line = summary.closing_line(own_seconds=100)
    assert line.startswith("legato: lost an estimated 100 s against eager") and "\n" not in line
    assert f"test_gain.py:{legato.explain(compiled).boundaries[0].line}: sleep()" in line.partition("(2)")[0]
    assert "(3)" in line and "(4)" not in line


def test_a_saving_that_noise_could_explain_is_not_claimed():
    assert "no clear amount" in summary.gain_text(Gain(saved=0.1, seconds=3, investment=0.2, is_measured=True))
    assert summary.gain_text(Gain(saved=1, seconds=3, investment=0.2, is_measured=True)).startswith("saved about 1 s")


def test_a_backward_pass_that_a_model_and_its_loss_have_timed_counts_once():
    model, loss = Gain(saved=5, in_backward=2, seconds=4), Gain(saved=3, in_backward=2.5, seconds=1)
    total = gather.total([model, loss, Gain(saved=1, seconds=9)])
    assert (total.saved, total.in_backward) == (6.5, 2)


def test_a_few_calls_run_eagerly_with_all_that_they_call(comparing):
    inner = legato.jit(lambda x: x * 2)

    def f(x, log):
        log.append(1)
        return inner(x) + 1

    compiled, log = legato.jit(f), []
    for _ in range(300):
        assert (compiled(X, log) == X * 2 + 1).all()
    stats = legato.stats(compiled)
    assert (len(log), stats.replays, stats.fallbacks, legato.stats(inner).recordings) == (300, 288, 11, 0)
    assert legato.explain(compiled).gain.is_measured


def test_an_eager_call_that_raises_or_starts_a_thread_pauses_nothing_else(comparing):
    other = called(lambda x: x * 2, 2, X)

    def f(x, fails):
        if fails:
            thread = threading.Thread(target=other, args=[x])
            thread.start(), thread.join()
            raise KeyError("on purpose")
        return x + 1

    compiled = called(f, 32, X, False)
    with pytest.raises(KeyError, match="on purpose"):
        compiled(X, True)
    other(X)
    assert (legato.stats(compiled).fallbacks, legato.stats(other).fallbacks) == (1, 0)


def test_without_legato_run_no_call_is_given_up():
    compiled = called(lambda x: x * 2 + 1, 40, X)
    assert legato.stats(compiled).fallbacks == 0 and not legato.explain(compiled).gain.is_measured
