"""Paddle's own `to_static` and exporter, on what Legato has compiled or marked."""

import numpy as np
import pytest

import legato
from legato import jit as fast

paddle = pytest.importorskip("paddle")
ANY_ROWS = [paddle.static.InputSpec([None, 4])]
replaying = legato.jit(backend="replay")


def away(x, *, step=1):
    if x.sum() > 0:
        return x + step
    return x - step


@fast(
    dynamic=True,
)
@legato.capture_control_flow
def stacked(x, *, step=1):
    if x.sum() > 0:
        return x + step
    return x - step


class Helpers:
    @staticmethod
    @replaying
    def static(x, step=1):
        return x + step if x.sum() > 0 else x - step

    @legato.disable
    def method(self, x, **keywords):
        return x + keywords["step"] if x.sum() > 0 else x - keywords["step"]


class Net(paddle.nn.Layer):
    def __init__(self, helper=away):
        super().__init__()
        self.linear, self.helper = paddle.nn.Linear(4, 3), helper

    def forward(self, x):
        return self.linear(self.helper(x, step=5))


class Decorated(Net):
    @legato.jit(dynamic=True)
    def forward(self, x):
        return self.linear(x + 5 if x.sum() > 0 else x - 5)


MODELS = {
    "layer": lambda: legato.jit(Net()),
    "sublayers": lambda: paddle.nn.Sequential(legato.jit(Net()), legato.jit(paddle.nn.Linear(3, 3), fullgraph=True)),
    "forward": Decorated,
    "stacked decorators": lambda: Net(stacked),
    "wrapped later": lambda: Net(legato.jit(legato.disable(away))),
    "static method": lambda: Net(Helpers.static),
    "bound method": lambda: Net(legato.jit(Helpers().method)),
}


def assert_same_on_both_branches(actual, expected):
    for sign in (1, -1):
        x = paddle.rand([3, 4]) * sign
        np.testing.assert_allclose(actual(x).numpy(), expected(x).numpy(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_jit_save(name, tmp_path):
    model = MODELS[name]()
    model(paddle.ones([3, 4]))
    paddle.jit.save(model, str(tmp_path / "model"), ANY_ROWS)
    assert_same_on_both_branches(paddle.jit.load(str(tmp_path / "model")), model)
    assert legato.stats().calls >= 3


@pytest.mark.filterwarnings("ignore:.*(What you save is a function|will only save the)")
def test_jit_save_of_a_function(tmp_path):
    paddle.jit.save(Helpers.static, str(tmp_path / "function"), ANY_ROWS)
    assert_same_on_both_branches(paddle.jit.load(str(tmp_path / "function")), away)


def test_jit_save_of_a_layer_that_paddle_has_converted_first(tmp_path):
    model = legato.jit(paddle.jit.to_static(Net(), input_spec=ANY_ROWS, full_graph=True))
    paddle.jit.save(model, str(tmp_path / "model"))
    assert_same_on_both_branches(paddle.jit.load(str(tmp_path / "model")), model)


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_paddles_to_static_around_it(name, full_graph):
    paddle.seed(0)
    model = MODELS[name]()
    paddle.seed(0)
    assert_same_on_both_branches(paddle.jit.to_static(MODELS[name](), full_graph=full_graph), model)


def test_sot_calls_a_drop_in():
    inner = legato.compat.to_static(away)
    assert_same_on_both_branches(paddle.jit.to_static(lambda x: inner(x * 2) + 1), lambda x: inner(x * 2) + 1)
    assert legato.stats(inner).calls == 2


def test_a_static_program_takes_the_ops_of_a_compiled_function():
    compiled = legato.jit(lambda x: paddle.tanh(x), fullgraph=True)
    compiled(paddle.ones([2]))
    program = paddle.static.Program()
    with paddle.base.framework._dygraph_guard(None), paddle.static.program_guard(program):
        compiled(paddle.static.data("x", [2]))
    assert [op.name() for op in program.global_block().ops] == ["pd_op.data", "pd_op.tanh"]
    compiled(paddle.ones([2]))
    assert (legato.stats(compiled).calls, legato.stats(compiled).replays) == (2, 1)
