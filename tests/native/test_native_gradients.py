"""What a user can observe of autograd, when plans compute the gradients."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
from scenarios import AUTOGRAD, Library, default_settings, freeze, on, outcome, rounds_alike

import legato
from legato.backends.native._primitives import backward_runs

CALLS = 5
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn")


def natively(*frameworks, runs=CALLS - 2, noise=2e-5):
    """Makes a test of a generator function `scenario(jit, lib)`, which must yield what it does in eager.

    It runs with the self-checks and without. Each time at least `runs` backward plans must run, or none if that is 0.
    """

    def decorate(scenario):
        @on(*frameworks or AUTOGRAD)
        def test(lib):
            def run(jit):
                return [freeze(value, {}) for value in scenario(jit, Library(lib.name))]

            wanted = run(lambda target: target)
            assert wanted
            for settings in (contextlib.nullcontext, default_settings):
                legato.reset()
                before = backward_runs()
                with settings():
                    got = run(legato.jit)
                if not rounds_alike(got, wanted, noise):
                    assert got == wanted  # which shows the difference
                assert backward_runs() - before >= runs if runs else backward_runs() == before

        return test

    return decorate


def grad(lib, *arguments, **options):
    return (lib.autograd.grad if lib.name == "torch" else lib.grad)(*arguments, **options)


def gradients(*models):
    return [parameter.grad for model in models for parameter in model.parameters()]


def tower(lib):
    return lib.nn.Sequential(lib.nn.Linear(8, 16), lib.nn.Tanh(), lib.nn.Linear(16, 8))


def raises(function):
    return isinstance(outcome(function), Exception)


@natively()
def test_an_intermediate_that_escapes_has_its_hook_and_its_gradient(jit, lib):
    first, second = tower(lib), tower(lib)
    f = jit(lambda x: (hidden := first(x).sin(), (second(hidden) * hidden).mean()))
    for _ in range(CALLS):
        hidden, loss = f(lib.new(4, 8))
        yield grad(lib, [loss], [hidden], retain_graph=True)
        hidden.register_hook(lambda gradient: gradient * -3)
        hidden.retain_grad() if lib.name == "torch" else hidden.retain_grads()
        loss.backward()
        yield hidden.grad, gradients(first, second)


@natively()
def test_a_view_that_escapes_has_its_gradient(jit, lib):
    model = tower(lib)
    f = jit(lambda x: (part := model(x)[:, :3], (part * part + 1).log().sum()))
    for _ in range(CALLS):
        part, loss = f(lib.new(4, 8))
        yield grad(lib, [loss], [part], retain_graph=True), loss.backward(), gradients(model)


@natively()
def test_results_are_differentiated_in_turn_and_an_unreached_weight_keeps_none(jit, lib):
    models = [tower(lib) for _ in range(3)]
    f = jit(lambda x: [model(x).square().mean() for model in models])
    for _ in range(CALLS):
        for loss in f(lib.new(4, 8))[:2]:
            loss.backward()
            yield gradients(*models)
    assert all(gradient is None for gradient in gradients(models[2]))


@natively()
def test_a_second_pass_needs_a_retained_graph(jit, lib):
    model = tower(lib)
    f = jit(lambda x: model(x).exp().mean())
    for _ in range(CALLS):
        loss = f(lib.new(4, 8))
        loss.backward(retain_graph=True)
        loss.backward()
        yield gradients(model)
        assert raises(loss.backward)


@natively()
def test_ops_that_save_nothing_allow_a_second_pass(jit, lib):
    f = jit(lambda x, y: (x + y).tril().sum(0))
    for _ in range(CALLS):
        x = lib.new(4, 4, grad=True)
        y = f(x, lib.new(4, 4))
        yield [outcome(y.backward, lib.new(4)) is None for _ in range(2)], x.grad


@natively("torch")
def test_resizing_allows_a_second_pass(jit, lib):
    resize = lib.nn.functional.interpolate
    for mode in ("nearest", "bilinear"):
        f = jit(lambda x, mode=mode: resize(x + 1, [7, 5], mode=mode).sum(0))
        for _ in range(CALLS):
            x = lib.new(2, 2, 3, 4, grad=True)
            y = f(x)
            yield [outcome(y.backward, lib.new(2, 7, 5)) is None for _ in range(2)], x.grad


@natively("torch")
def test_a_write_between_a_tensor_and_its_detached_self_changes_the_history(jit, lib):
    def attach(x):
        alias = (x * 2).sin().detach()
        same = x.detach()
        same[...] = x
        return ((same * alias).tanh() * 3 + 1).sin() * 2

    def cut(x):
        y = x * 2
        y[0] = y.detach()[0]
        return ((y * y).tanh() * 3 + 1).sin() * 2

    for f in map(jit, (attach, cut)):
        for _ in range(CALLS):
            x = lib.new(4, 4, grad=True)
            f(x).sum().backward()
            yield x.grad


@natively("paddle")
def test_a_group_norms_weight_of_zero_gets_paddles_gradient(jit, lib):
    norm = lib.nn.functional.group_norm
    f = jit(lambda x, weight, bias: (norm(x, 2, weight=weight, bias=bias).tanh() * 3 + 1).sin() * 2)
    for factor in (1.0,) * CALLS + (0.0,):
        weight = (lib.new(4) * factor).detach()
        weight.stop_gradient = False
        x = lib.new(2, 4, 3, 3, grad=True)
        f(x, weight, lib.new(4)).backward()
        yield x.grad, weight.grad


@natively()
def test_an_overwritten_tensor_is_an_error_only_where_eager_has_saved_it(jit, lib):
    weight = lib.new(8, grad=True)
    f = jit(lambda saved, added: ((saved * weight + added).sin() * 2).sum())
    for overwritten in (None, None, None, 1, 0, 1, 0):
        arguments = lib.new(4, 8), lib.new(4, 8)
        loss = f(*arguments)
        if overwritten is not None:
            arguments[overwritten].add_(lib.new(4, 8))
        assert raises(loss.backward) == (overwritten == 0)
        yield weight.grad


@natively("torch")
def test_some_forms_of_an_op_save_less_than_the_others(jit, lib):
    attend = lib.nn.functional.scaled_dot_product_attention
    f = jit(lambda q, k, v, x: (attend(q, k, v, dropout_p=0.2) * 2 + x.max(-1, keepdim=True)[0]).sum())
    for overwritten in (0, 0, 0, 0, 1, 2, 3):
        arguments = [lib.new(1, 2, 3, 4, grad=True) for _ in range(4)]
        loss = f(*arguments)
        with lib.no_grad():
            arguments[overwritten].add_(1)
        assert raises(loss.backward) == (overwritten == 2)
        if overwritten != 2:
            yield [argument.grad for argument in arguments]


@natively("paddle")
def test_a_tensor_of_which_eager_saves_a_copy_can_be_overwritten(jit, lib):
    f = jit(lambda x: (lib.nn.functional.layer_norm(x, [8, 1]) * 2 + 1).sum())
    for _ in range(4):
        x = (lib.new(8, 1, 1, grad=True) * 1).permute(1, 0, 2)
        loss = f(x)
        with lib.no_grad():
            x.add_(lib.new(1, 8, 1))
        yield raises(loss.backward)


@natively()
def test_a_frozen_weight_changes_the_plan(jit, lib):
    model = tower(lib)
    f = jit(lambda x: model(x).square().sum())
    for is_frozen in (False, False, False, True, True, True, False):
        model[0].weight.requires_grad = not is_frozen
        f(lib.new(4, 8)).backward()
        yield gradients(model)


@natively(runs=12)
def test_gradients_accumulate_over_calls_of_changing_sizes(jit, lib):
    model = tower(lib)
    f = jit(lambda x: lib.nn.functional.softmax(model(x), -1).square().mean())
    for rows in range(2, 12):
        (f(lib.new(rows, 8)) + f(lib.new(rows + 20, 8))).backward()
        yield gradients(model)


@natively()
def test_kinks_and_ties(jit, lib):
    functional = lib.nn.functional

    @jit
    def f(x, y):
        curves = functional.relu(x) + 2 * x.clip(0, 1) + 4 * x.abs() + 8 * functional.leaky_relu(x, 0.25)
        return (curves + 16 * lib.maximum(x, y) + 32 * lib.minimum(x, y)).sum() + 64 * x.max() + 128 * lib.amin(y)

    for _ in range(CALLS):
        x, y = (lib.of(lib.numbers.integers(-1, 3, 40), grad=True) for _ in range(2))
        yield f(x, y).backward(), x.grad, y.grad


@natively()
def test_dropout_has_eagers_masks_and_leaves_its_generator(jit, lib):
    model, drop = tower(lib), lib.nn.Dropout(0.3)
    f = jit(lambda x: drop(drop(model(x)).tanh() + x))
    for rows in (4, 4, 4, 100, 100, 333):  # the twister's state lasts for 624 words
        y = f(lib.new(rows, 8))
        yield y, y.mean().backward(), gradients(model), lib.rand([2])


@natively()
def test_batch_norm_updates_its_statistics(jit, lib):
    norm = (lib.nn.BatchNorm2d if lib.name == "torch" else lib.nn.BatchNorm2D)(3)
    f = jit(lambda x: (norm(x * 2 + 1) * x).sin().mean())
    for _ in range(CALLS):
        x = lib.new(4, 3, 5, 5, grad=True)
        yield f(x).backward(), x.grad, gradients(norm), list(norm.state_dict().values())


@natively(noise=1e-4)
def test_convolutions_and_pools(jit, lib):
    functional = lib.nn.functional
    weights = [lib.new(*sizes, grad=True) for sizes in ((6, 2, 3, 3), (6, 1, 3, 3), (6, 3, 2, 2))]

    @jit
    def f(x):
        x = functional.conv2d(x, weights[0], stride=2, padding=1, groups=2).tanh()
        x = functional.max_pool2d(functional.conv2d(x, weights[1], padding=1, groups=6), 2)
        spread = functional.conv_transpose2d if lib.name == "torch" else functional.conv2d_transpose
        return functional.avg_pool2d(spread(x, weights[2], stride=2), 2).square().mean()

    for _ in range(CALLS):
        x = lib.new(2, 4, 12, 12, grad=True)
        yield f(x).backward(), x.grad, [weight.grad for weight in weights]


@natively()
def test_repeated_padded_and_ignored_indices(jit, lib):
    table, model = lib.nn.Embedding(6, 8, padding_idx=2), tower(lib)
    f = jit(lambda ids, labels: lib.nn.functional.cross_entropy(model(table(ids)), labels, ignore_index=3))
    for _ in range(CALLS):
        loss = f(*(lib.of(lib.numbers.integers(0, 6, 20), "int64") for _ in range(2)))
        yield loss, loss.backward(), gradients(table, model)


@natively()
def test_recurrent_layers(jit, lib):
    p, simple = (0.3, lib.nn.RNN(4, 3)) if lib.name == "torch" else (0, lib.nn.SimpleRNN(4, 3))
    lstm, gru = lib.nn.LSTM(3, 5, 2, dropout=p), lib.nn.GRU(5, 4, 2, dropout=p)
    f = jit(lambda x: simple(gru(lstm(x)[0])[0])[0].square().mean())
    for _ in range(CALLS):
        yield f(lib.new(4, 4, 3)).backward(), gradients(lstm, gru, simple)
    if jit is legato.jit:
        assert not [op for op in legato.explain(f).segments[-1].ops if op.reason and op.name in RECURRENT]


@natively()
def test_a_weight_that_many_small_products_share(jit, lib):
    cell, weight = lib.nn.Linear(32, 32), lib.new(64, 32, grad=True)

    @jit
    def f(x):
        for turn in range(6):
            x = (cell(x) + x @ weight[turn % 2 * 32 :][:32] * 0.1).tanh()[: len(x) - turn % 2]
        return x.sum()

    for rows in (5, 5, 5, 6, 7, 40, 5):
        yield f(lib.new(rows, 32)).backward(), gradients(cell), weight.grad


@natively()
def test_results_that_share_a_long_history_share_one_node(jit, lib):
    lstm = lib.nn.LSTM(3, 5, 2)
    f = jit(lambda x: lstm(x))
    for used in ([0], [0], [0], [1], [2], [0, 2], [0, 1, 2]):
        outputs, (hidden, memory) = f(lib.new(20, 20, 3))
        before = backward_runs()
        yield sum([outputs, hidden, memory][i].square().mean() for i in used).backward(), gradients(lstm)
        assert backward_runs() - before <= 8


@natively(runs=3 * (CALLS - 2))
def test_a_loss_holds_first_and_second_derivatives(jit, lib):
    model = tower(lib)
    f = jit(lambda x: model(x) * 2)
    for _ in range(CALLS):
        x = lib.new(4, 8, grad=True)
        (slope,) = grad(lib, f(x).sum(), x, create_graph=True)
        (curvature,) = grad(lib, slope[:, 0].sum(), x, create_graph=True)
        (slope.square().mean() + curvature.square().mean()).backward()
        yield slope, curvature, gradients(model)[:3]


@natively(runs=40)
def test_captured_control_flow_reaches_the_layers_in_its_arms(jit, lib):
    left, right, again = tower(lib), tower(lib), tower(lib)

    @jit
    @legato.capture_control_flow
    def f(x, turns):
        x = left(x).tanh() if x.sum() > 0 else right(x).sin()
        while turns > 0:
            x, turns = again(x) * 0.5 + x, turns - 1
        return (x * x).mean()

    for call in range(20):
        yield f(lib.new(4, 8), lib.of(call % 4)).backward(), gradients(left, right, again)


@natively(runs=2 * (CALLS - 2))
def test_a_custom_function_keeps_the_regions_around_it(jit, lib):
    base = lib.autograd.PyLayer if lib.name == "paddle" else lib.autograd.Function

    class Reversed(base):
        forward = staticmethod(lambda context, x: x * 1)
        backward = staticmethod(lambda context, gradient: -gradient)

    first, second = tower(lib), tower(lib)
    f = jit(lambda x: second(Reversed.apply(first(x))).square().mean())
    for _ in range(CALLS):
        yield f(lib.new(4, 8)).backward(), gradients(first, second)


@natively("torch")
def test_batched_and_sparse_gradients(jit, lib):
    model = tower(lib)
    f, sums = jit(lambda x: model(x).tanh()), jit(lambda x: x + x + x)
    for _ in range(CALLS):
        x = lib.new(4, 8, grad=True)
        yield grad(lib, f(x), x, lib.new(3, 4, 8), is_grads_batched=True)
        yield grad(lib, lib.nn.functional.embedding(lib.tensor([1, 1]), sums(x), sparse=True).sum(), x)[0].to_dense()


@natively("torch", runs=0)
def test_anomaly_mode_and_hooks_on_saved_tensors_see_eagers_ops(jit, lib):
    model, packed = tower(lib), []
    f = jit(lambda x: model(x).square().mean())
    hooks = lib.autograd.graph.saved_tensors_hooks(lambda x: packed.append(tuple(x.shape)) or x, lambda x: x)
    for context in [hooks] * CALLS + [None] * CALLS:
        with context or lib.autograd.set_detect_anomaly(True):
            loss = f(lib.new(4, 8))
            yield loss.grad_fn.name(), loss.backward(), packed


@on(*AUTOGRAD)
def test_a_dropped_result_frees_what_was_kept(lib):
    weight = lib.new(8, grad=True)
    f = legato.jit(lambda x: ((x * weight).exp() * x).tanh())
    gc.collect()
    gc.disable()
    try:
        for is_differentiated in (False, True) * CALLS:
            x = lib.new(4, 8)
            y = f(x)
            if is_differentiated:
                y.sum().backward()
            references = weakref.ref(x), weakref.ref(y)
            del x, y
            assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
    assert legato.stats(f).native_statements > 0


@on("torch")
def test_sums_do_not_depend_on_the_number_of_threads(lib):
    model = lib.nn.Sequential(lib.nn.Conv2d(8, 16, 3), lib.nn.BatchNorm2d(16), lib.nn.Flatten(2), lib.nn.Linear(900, 9))
    f, x, seen = legato.jit(lambda x: model(x).tanh().sum()), lib.new(16, 8, 32, 32), []
    threads, before = lib.get_num_threads(), backward_runs()
    try:
        for count in (1, 1, 1, 2, 3):
            lib.set_num_threads(count)
            seen.append(freeze(grad(lib, f(x), list(model.parameters())), {}))
    finally:
        lib.set_num_threads(threads)
    assert seen[2] == seen[3] == seen[4] and backward_runs() - before >= 3


@pytest.mark.parametrize("name", AUTOGRAD)
def test_gradients_are_as_close_to_float64_as_eagers(name):
    pytest.importorskip(name)
    lib = Library(name)

    def f(x, inner, outer):
        hidden = lib.nn.functional.layer_norm(lib.nn.functional.gelu(x @ inner), [96])
        return lib.nn.functional.log_softmax(hidden @ outer * 0.1, -1)[:, 0].mean()

    def slopes(function, arrays, dtype):
        leaves = [lib.of(array, dtype, grad=True) for array in arrays]
        return np.concatenate([one.numpy().ravel() for one in grad(lib, function(*leaves), leaves)])

    compiled, before = legato.jit(f), backward_runs()
    for _ in range(CALLS):
        arrays = [lib.numbers.normal(size=sizes).astype("float32") for sizes in ((2000, 64), (64, 96), (96, 10))]
        exact = slopes(f, arrays, "float64")
        ours, eagers = (np.linalg.norm(slopes(one, arrays, "float32") - exact) for one in (compiled, f))
        assert ours <= 2 * eagers
    assert backward_runs() - before >= CALLS - 2
