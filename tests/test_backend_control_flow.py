"""Captured control flow under the compilers, and in an export."""

import runpy
import tempfile

import pytest
from compilers import assert_close, compiled_like_eager, gradient, grads, plain, with_compiler
from scenarios import ALL, on

import legato


def signed(lib, sign, grad=False):
    return lib.of(sign * (1 + lib.numbers.random((2, 4))), grad=grad)


def branching_model(lib):
    class Model(lib.Model):
        def __init__(self):
            super().__init__()
            self.shared, self.rare = lib.nn.Linear(4, 4), lib.nn.Linear(4, 4)

        @legato.capture_control_flow
        def choose(self, x):
            if x.sum() > 0:
                y = self.shared(x)
                y += 1
            else:
                y = self.rare(self.shared(x))
                y -= 1
            return y

        def forward(self, x):
            return lib.tanh(self.choose(x * 2))

    return Model()


def doubling(lib):
    @legato.capture_control_flow
    def f(x, gain):
        count = 0
        while x.sum() < 100:
            x = x * gain
            count += 1
        return x, count

    return f


@compiled_like_eager(runs=4)
def test_either_arm_gives_eagers_gradients_as_the_weights_change(jit, lib):
    model = jit(branching_model(lib), fullgraph=True)
    for sign in (1, -1, 1, -1, 1, 1, -1):
        x, parameters = signed(lib, sign, grad=True), list(model.parameters())
        y = model(x)
        y.sum().backward()
        yield y, grads(x, *parameters)
        with lib.no_grad():
            for parameter in parameters:
                parameter.add_(lib.full_like(parameter, 0.01))
        model.clear_gradients(set_to_zero=False) if lib.name == "paddle" else model.zero_grad()


@with_compiler("paddle")
def test_program_holds_the_conditional_and_the_loop(jit, lib):
    model, loop = jit(branching_model(lib), min_region_size=None), jit(doubling(lib), min_region_size=None)
    for sign in (1, -1, 1, -1):
        model(signed(lib, sign)).sum().backward()
        loop(signed(lib, 1, grad=True), lib.of(2))[0].sum().backward()
    for target, op in ((model, "pd_op.if"), (loop, "pd_op.while")):
        (segment,) = legato.explain(target).segments
        forward, backward = segment.programs[0].split("backward:")
        assert op in forward
        assert op in backward
        assert "left to replay" not in backward


@compiled_like_eager(runs=2)
def test_loop_gives_eagers_count_and_gradients(jit, lib):
    f = jit(doubling(lib))
    for scale in (1, 1, 3, 0.1, 5):
        x, gain = signed(lib, scale, grad=True), lib.of(2, grad=True)
        y, count = f(x, gain)
        y.sum().backward()
        yield y, count, grads(x, gain)


@compiled_like_eager(runs=2)
def test_loop_that_does_not_run_returns_its_argument(jit, lib):
    f = jit(doubling(lib))
    for scale in (1, 1, 100, 2, 100, 3):
        x = signed(lib, scale)
        y, count = f(x, lib.of(2))
        yield y, y is x, count


@compiled_like_eager(runs=2)
def test_range_of_a_tensor_with_break_and_an_index(jit, lib):
    @legato.capture_control_flow
    def f(rows, count):
        total = rows[0] * 0
        for i in range(count):
            total = total + rows[i] * i
            if total.sum() > 25:
                break
        return total * 2

    f = jit(f)
    for count in (3, 6, 2, 6, 0, 4, 5):
        yield f(lib.of(1 + lib.numbers.random((6, 2))), lib.of(count, "int64"))


@compiled_like_eager(runs=2)
def test_truth_of_a_number_and_dynamic_sizes(jit, lib):
    f = jit(legato.capture_control_flow(lambda x, flag: (lib.sin(x) if flag else x * 3) + 1))
    for rows, flag in ((2, 1), (2, 0), (2, -1), (3, 2), (4, 0), (5, -1)):
        yield f(lib.new(rows, 2), lib.of(flag))


@compiled_like_eager(runs=1)
def test_second_derivative_through_an_arm(jit, lib):
    model = jit(branching_model(lib))
    for sign in (1, -1, 1, -1):
        model(signed(lib, sign, grad=True))
    for sign in (-1, 1):
        x = signed(lib, sign, grad=True)
        yield gradient(lib, gradient(lib, model(x).sum(), x, create_graph=True).sum(), x)


def graph_of(target):
    with tempfile.TemporaryDirectory() as folder:
        (path,) = legato.export(target, folder)
        return runpy.run_path(path)["graph"], path.read_text()


@on(*ALL)
def test_export_has_plain_branches_and_says_which_never_ran(lib):
    f = legato.jit(legato.capture_control_flow(lambda x: x * 2 if x.sum() > 0 else x - 1))
    f(signed(lib, 1))
    with pytest.raises(NotImplementedError, match="never ran"):
        graph_of(f)[0](signed(lib, -1))
    f(signed(lib, -1))
    graph, text = graph_of(f)
    assert "    else:\n" in text
    for x in (signed(lib, 1), signed(lib, -1)):
        assert graph(x).tolist() == f.__wrapped__(x).tolist()


@on("torch", "paddle")
def test_export_has_a_plain_loop(lib):
    f = legato.jit(doubling(lib))
    for scale in (1, 2):
        f(signed(lib, scale), lib.of(2))
    (graph, text), x = graph_of(f), signed(lib, 0.01)
    assert "    while " in text
    assert_close(plain(graph(x=x, gain=lib.of(3))), plain(f(x, lib.of(3))))


@compiled_like_eager("paddle", runs=3, tolerance=1e-3)
def test_weights_in_a_loop_get_eagers_gradients(jit, lib):
    layer = lib.nn.Linear(4, 4)

    @legato.capture_control_flow
    def f(x):
        while x.abs().sum() < 100:
            x = x * 3 + lib.tanh(layer(x))
        return x * x

    f = jit(f)
    for scale in (1, -1, 4, 0.1, -2, 1):
        x = signed(lib, scale, grad=True)
        f(x).sum().backward()
        yield grads(x, layer.weight, layer.bias)
        layer.clear_gradients(set_to_zero=False)


@compiled_like_eager("paddle", runs=3, tolerance=1e-3)
def test_weights_in_a_branch_inside_a_loop_get_eagers_gradients(jit, lib):
    layer = lib.nn.Linear(4, 4)

    @legato.capture_control_flow
    def f(x):
        while x.abs().sum() < 100:
            turn = lib.tanh(layer(x))
            x = x * 2 + turn if x.sum() > 0 else x * 3 - turn
        return x * 1

    f = jit(f)
    for scale in (1, -1, 100, 2, -2, 1, -3, 100):
        x = signed(lib, scale, grad=True)
        f(x).sum().backward()
        yield grads(x, layer.weight)
        layer.clear_gradients(set_to_zero=False)
