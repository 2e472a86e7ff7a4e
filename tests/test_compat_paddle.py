"""`legato.compat.to_static` in the place of `paddle.jit.to_static`."""

import copy
import gc
import inspect
import pickle
import sys
import weakref

import numpy as np
import pytest

import legato
from legato.compat import to_static

paddle = pytest.importorskip("paddle")
from paddle.jit.sot import psdb  # noqa: E402
from paddle.static import InputSpec  # noqa: E402


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = paddle.nn.Linear(4, 3)

    def forward(self, x, gain=2):
        return paddle.nn.functional.relu(self.linear(x)) * gain


class Decorated(Net):
    @to_static(input_spec=[InputSpec([None, 4], name="x")], full_graph=True)
    def forward(self, x):
        return super().forward(x) + 1


class Outer(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = Decorated(), to_static(Net())

    def forward(self, x):
        return self.first(x) - scaled(self.second(x))


@to_static
def scaled(x, gain=3):
    """Some times as much."""
    return x * gain


def rows(count=2):
    return paddle.randn([count, 4])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-5, atol=1e-6)


def assert_replays(compiled, eager):
    before = legato.stats(compiled).replays
    for _ in range(3):
        x = rows()
        assert_close(compiled(x), eager(x))
    assert legato.stats(compiled).replays >= before + 2
    assert legato.stats(compiled).boundaries == 0


def test_function():
    assert_replays(scaled, lambda x: x * 3)
    assert (scaled.__name__, scaled.__doc__) == ("scaled", "Some times as much.")
    assert str(inspect.signature(scaled)) == "(x, gain=3)"
    assert scaled.rollback() is scaled.dygraph_function is legato.unjit(scaled)
    assert inspect.isfunction(scaled.dygraph_function)
    assert pickle.loads(pickle.dumps(scaled)) is copy.deepcopy(scaled) is scaled


def test_a_hit_runs_no_python():
    x, started = rows(), []
    scaled(x), scaled(x), scaled(x)
    sys.setprofile(lambda frame, event, _: event == "call" and started.append(frame.f_code.co_name))
    scaled(x)
    sys.setprofile(None)
    assert started == []


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"backend": None},
        {"backend": "replay"},
        {"backend": "cinn", "full_graph": False, "property": False},
        {"input_spec": [InputSpec([None, 4])], "build_strategy": paddle.static.BuildStrategy(), "full_graph": True},
    ],
)
def test_layer(arguments):
    eager = Net()
    layer = copy.deepcopy(eager)
    assert to_static(layer, **arguments) is layer
    assert_replays(layer, eager)
    assert layer.state_dict().keys() == eager.state_dict().keys()


def test_wrong_arguments():
    with pytest.raises(TypeError, match="BuildStrategy"):
        to_static(Net(), build_strategy="fast")
    with pytest.raises(ValueError, match="Unknown backend fast"):
        to_static(Net(), backend="fast")


def test_cinn_is_used_where_paddle_has_it(monkeypatch):
    monkeypatch.setattr(paddle.jit.dy2static.utils, "cinn_is_available", lambda: True)
    options = to_static(Net()).forward._legato_call._options
    assert (options.backend, options.cinn) == ("paddle", True)
    assert to_static(Net(), backend=None).forward._legato_call._options.backend == "native"


def test_decorated_method_uses_each_instances_weights():
    for layer in (Decorated(), Decorated()):
        assert_replays(layer, layer.forward.dygraph_function)


def test_drop_ins_inside_a_compiled_layer_are_captured_with_it():
    outer = Outer()
    eager = outer.forward
    assert_replays(to_static(outer), eager)


@pytest.mark.parametrize("make", [Decorated, lambda: to_static(Net())])
def test_rollback_affects_one_layer(make):
    layer, other, x = make(), make(), rows()
    expected = layer(x)
    assert layer.forward.rollback() == layer.forward
    assert inspect.ismethod(layer.forward)
    assert_close(layer(x), expected)
    assert legato.stats().calls == 1
    assert_replays(other, other.forward.dygraph_function)


def test_enable_to_static():
    x = rows()
    paddle.jit.enable_to_static(False)
    try:
        assert_close(scaled(x), x * 3)
    finally:
        paddle.jit.enable_to_static(True)
    assert (legato.stats(scaled).fallbacks, legato.stats(scaled).recordings) == (1, 0)
    assert_replays(scaled, lambda x: x * 3)


def test_not_to_static_and_full_graph_allow_what_paddle_allows():
    @paddle.jit.not_to_static
    def helper(x):
        return x - 1

    def branchy(x):
        return helper(x) if x.mean() < 0 else x + 1

    compiled = to_static(branchy, full_graph=True)
    for sign in (1, -1) * 3:
        x = rows().abs() * sign
        assert_close(compiled(x), x + sign)
    assert legato.stats(compiled).replays >= 3


@pytest.mark.parametrize("make", [Decorated, lambda: to_static(Net())])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_is_compiled_and_has_its_own_weights(make, clone):
    layer = make()
    layer(rows())
    twin = clone(layer)
    twin.linear.weight.set_value(twin.linear.weight * 2)
    assert twin.forward.class_instance is twin
    assert_replays(twin, twin.forward.dygraph_function)


def test_state_dict_loads_into_a_plain_layer(tmp_path):
    layer, plain = to_static(Net()), Net()
    paddle.save(layer.state_dict(), str(tmp_path / "weights"))
    assert plain.set_state_dict(paddle.load(str(tmp_path / "weights"))) == ([], [])
    assert_replays(layer, plain)


ANY_ROWS = [InputSpec([None, 4])]


@pytest.mark.parametrize(
    ("make", "input_spec"),
    [
        (lambda: to_static(Net()), ANY_ROWS),
        (lambda: to_static(Net(), input_spec=ANY_ROWS), None),
        (lambda: to_static(Net()), None),
        (Decorated, None),
        (lambda: to_static(Outer()), ANY_ROWS),
        (lambda: legato.jit(Net()), ANY_ROWS),
        (lambda: legato.jit(paddle.nn.Sequential(legato.jit(Net()))), ANY_ROWS),
        (lambda: scaled, ANY_ROWS),
    ],
)
@pytest.mark.filterwarnings("ignore:What you save is a function")
def test_jit_save_and_load(make, input_spec, tmp_path):
    compiled = make()
    compiled(rows())
    paddle.jit.save(compiled, str(tmp_path / "model"), input_spec)
    assert_replays(compiled, paddle.jit.load(str(tmp_path / "model")))


class Trainable(Net):
    def forward(self, x, extras=None, *, gain=1):
        y = self.linear(x) * (gain + 10 * self.training)
        return y if extras is None else y + extras["shifts"][0]


def exported(layer, path):
    """The inputs of the saved program, and what it makes of ones."""
    paddle.jit.save(layer, str(path))
    loaded = paddle.jit.load(str(path))
    specs = loaded._input_spec()
    result = loaded(*(paddle.ones(spec.shape) for spec in specs))
    return [(spec.name, spec.shape) for spec in specs], result.numpy().round(4).tolist()


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize("in_class", [False, True])
def test_jit_save_exports_each_instances_last_call_as_paddle_does(full_graph, in_class, tmp_path):
    def exports(decorate):
        paddle.seed(0)
        if in_class:
            kind = type("Decorated", (Trainable,), {"forward": decorate(Trainable.forward, full_graph=full_graph)})
        first, second = (kind() if in_class else decorate(Trainable(), full_graph=full_graph) for _ in range(2))
        first(rows(8), {"shifts": [paddle.ones([3])]})
        first.eval()
        for count in (2, 3, 4, 5):
            first(rows(count))
        second(rows(6), extras={"shifts": [paddle.ones([3])]})
        first.train()
        return exported(first, tmp_path / "first"), exported(second, tmp_path / "second")

    assert exports(to_static) == exports(paddle.jit.to_static)
    assert legato.stats().replays >= 2


def test_the_last_call_keeps_no_tensor_and_no_layer_alive():
    class Taking(Net):
        @to_static
        def forward(self, xs):
            return self.linear(xs[0]["x"])

    layer, x, endless = Taking(), rows(), []
    layer([{"x": x}])
    alive = weakref.ref(layer), weakref.ref(x)
    endless += [{"x": rows()}, endless, endless]
    Taking()(endless)
    del layer, x
    assert [one() for one in alive] == [None, None]
    assert not Taking.forward._legato_call._drop_in.last_calls


def test_full_graph_takes_arrays_for_tensors():
    compiled = to_static(lambda x, more: paddle.tanh(x) + more["y"], full_graph=True)
    for _ in range(3):
        x, y = rows(), rows()
        assert_close(compiled(x.numpy(), more={"y": y.numpy()}), x.tanh() + y)
    assert legato.stats(compiled).replays == 2


class Slope(Net):
    @to_static(full_graph=True)
    def forward(self, x):
        return paddle.static.gradients(self.linear(x).sum(), x)[0]


def test_full_graph_leaves_what_needs_a_static_program_to_paddle():
    for layer in (Slope(), Slope()):
        x = rows()
        x.stop_gradient = False
        assert_close(layer(x), layer.linear.weight.sum(1).expand([2, 4]))


def test_full_graph_lets_an_ordinary_error_stand():
    log = []
    compiled = to_static(lambda x: log.append(1) or x.reshape([7]), full_graph=True)
    with pytest.raises(ValueError, match="shape"):
        compiled(rows())
    assert log == [1]


def test_a_methods_static_program_lives_as_long_as_its_layer():
    layer = Decorated()
    block = layer.forward.main_program.global_block()
    gc.collect()
    assert "pd_op.relu" in [op.name() for op in block.ops]
    twin = copy.deepcopy(layer)
    assert twin.forward.class_instance is twin
    assert_replays(layer, twin.forward.dygraph_function)


def test_psdb_helpers(capsys):
    @to_static
    def step(x):
        psdb.assert_true(psdb.in_sot())
        psdb.print("half")
        psdb.breakgraph()
        x = x + 1
        psdb.fallback()
        return x * 2

    for _ in range(3):
        x = rows()
        assert_close(step(x), (x + 1) * 2)
    assert capsys.readouterr().out.count("half") == 3
    sources = [boundary.source for boundary in legato.explain(step).boundaries]
    assert sources == ['psdb.print("half")', "psdb.breakgraph()", "psdb.fallback()"]
    assert legato.stats(step).replays == 2


@pytest.mark.parametrize(
    ("check", "action", "raises"),
    [
        (psdb.check_no_breakgraph, psdb.breakgraph, True),
        (psdb.check_no_breakgraph, psdb.in_sot, False),
        (psdb.check_no_fallback, psdb.fallback, True),
        (psdb.check_no_fallback, psdb.breakgraph, False),
    ],
)
def test_psdb_checks(check, action, raises, monkeypatch):
    monkeypatch.setattr(psdb, "NO_BREAKGRAPH_CODES", set())
    monkeypatch.setattr(psdb, "NO_FALLBACK_CODES", set())

    @check
    def inner(x):
        action()
        return x + 1

    outer = to_static(lambda x: inner(x * 2))
    x = rows()
    if raises:
        with pytest.raises(legato.CaptureError):
            outer(x)
    else:
        assert_close(outer(x), x * 2 + 1)


def test_install_leaves_paddles_own_calls_alone():
    original = paddle.jit.to_static
    legato.compat.install()
    try:
        layer = paddle.jit.to_static(Net())
        from paddle.jit.api import to_static as imported

        assert_replays(imported(paddle.tanh), paddle.tanh)
        theirs = eval(
            "to_static(layer)", {"__name__": "paddle.incubate", "to_static": paddle.jit.to_static, "layer": Net()}
        )
    finally:
        legato.compat.uninstall()
    assert paddle.jit.to_static is original
    assert type(theirs.forward).__name__ == "SymbolicStaticFunction"
    assert_replays(layer, layer.forward.dygraph_function)
