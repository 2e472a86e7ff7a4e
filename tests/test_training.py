"""Training, with the whole step in one compiled function or around a compiled model."""

import contextlib
import importlib
import itertools

import pytest
from commands import needs
from scenarios import AUTOGRAD, Library, like_eager

import legato
from benchmarks.zoo import networks
from legato._core import testing


def labels(lib, count):
    return lib.of(lib.numbers.integers(0, 10, count), "int64")


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def scheduled_optimizer(lib, model, name="AdamW", **settings):
    """The optimizer, its schedule, and the method that clears the gradients."""
    if name.startswith("Adam"):
        # With its usual epsilon, Adam scales the rounding error of a gradient that should be zero up to a whole step.
        settings["eps" if lib.name == "torch" else "epsilon"] = 1e-3
    if lib.name == "torch":
        optimizer = getattr(lib.optim, name)(model.parameters(), 0.01, **settings)
        return optimizer, lib.optim.lr_scheduler.CosineAnnealingLR(optimizer, 200), optimizer.zero_grad
    schedule = lib.optimizer.lr.CosineAnnealingDecay(0.01, 200)
    optimizer = getattr(lib.optimizer, name)(schedule, parameters=model.parameters(), **settings)
    return optimizer, schedule, optimizer.clear_grad


# Rounding can put a unit on the other side of a kink, and later steps build on that.
DRIFT = 0.01


def training_step(lib, model, *optimizer, **settings):
    optimizer, schedule, clear = scheduled_optimizer(lib, model, *optimizer, **settings)

    def step(x, y):
        clear()
        loss = lib.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        lib.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        schedule.step()
        return loss.detach()

    return step


def run(lib, step, model, sizes, count):
    return [step(lib.new(4, *sizes), labels(lib, 4)) for _ in range(count)], list(model.state_dict().values())


@like_eager(*AUTOGRAD, whole=False, replays=190, noise=DRIFT)
def test_200_steps_of_a_transformer(jit, lib):
    model = networks.transformer(lib.module)
    yield run(lib, jit(training_step(lib, model)), model, (6, 16), 200)


@like_eager(*AUTOGRAD, whole=False, replays=190, noise=DRIFT)
def test_200_steps_of_a_cnn(jit, lib):
    model = networks.cnn(lib.module)
    yield run(lib, jit(training_step(lib, model)), model, (3, 8, 8), 200)


@like_eager(*AUTOGRAD, whole=False, replays=20, noise=DRIFT)
def test_cpython_can_take_a_step_over_anywhere(jit, lib):
    model = networks.cnn(lib.module)
    step = jit(training_step(lib, model))
    testing.ignore_threads(-1)  # for more segments
    try:
        for position, frames in itertools.product(range(1, 13), (1, 2, 9)):
            testing.hand_over_at(position, frames)
            yield step(lib.new(4, 3, 8, 8), labels(lib, 4))
    finally:
        testing.hand_over_at(0, 0)


@like_eager(*AUTOGRAD, replays=36, recordings=4, noise=DRIFT)
def test_steps_around_a_compiled_model(jit, lib):
    for make, sizes in ((networks.transformer, (6, 16)), (networks.cnn, (3, 8, 8))):
        model = jit(make(lib.module))
        yield run(lib, training_step(lib, model), model, sizes, 20)


@like_eager(*AUTOGRAD, whole=False, replays=30)
def test_other_optimizers(jit, lib):
    if lib.name == "torch":
        choices = [("SGD", {"momentum": 0.9}), ("Adam", {"foreach": True}), ("Adam", {"fused": True}), ("RMSprop", {})]
    else:
        clip = {"grad_clip": lib.nn.ClipGradByGlobalNorm(0.1)}
        choices = [("SGD", {}), ("Momentum", {"weight_decay": 0.1}), ("Adam", clip), ("RMSProp", {})]
    for name, settings in choices:
        model = networks.mlp(lib.module, 8)
        yield run(lib, jit(training_step(lib, model, name, **settings)), model, (32,), 12)


@like_eager(*AUTOGRAD, whole=False, replays=8)
def test_mixed_precision_with_a_scaler(jit, lib):
    model = networks.mlp(lib.module, 8)
    optimizer, _, clear = scheduled_optimizer(lib, model)
    scaler = lib.amp.GradScaler("cpu", growth_interval=3) if lib.name == "torch" else lib.amp.GradScaler()

    @jit
    def step(x):
        clear()
        with lib.autocast("cpu", lib.bfloat16) if lib.name == "torch" else lib.amp.auto_cast(dtype="bfloat16"):
            loss = model(x).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    # One step overflows, and the scaler passes over it.
    scales = [1e30 if lib.name == "torch" and number == 9 else 1 for number in range(16)]
    yield [step(lib.new(4, 32) * scale) for scale in scales], list(model.parameters())


@like_eager("paddle", replays=6)
def test_amp_lists_follow_the_context_and_are_restored(jit, lib):
    tracer = lib.base.framework._dygraph_tracer()

    @jit
    def f(x, kept):
        with lib.amp.auto_cast(False, custom_black_list=kept):
            white, black = tracer._get_amp_op_list()
            black.add("mine")
            return x * 2, sorted(black), len(white), sorted(tracer._get_amp_op_list()[1])

    for outer in [[]] * 4 + [["tanh"]] * 4:
        with lib.amp.auto_cast(False, custom_white_list=outer) if outer else contextlib.nullcontext():
            yield f(lib.new(), {"sin"}), tracer._get_amp_op_list()
    yield f(lib.new(), {"cos"}), tracer._get_amp_op_list()


@like_eager(*AUTOGRAD, whole=False, replays=3)
def test_hooks_on_modules_parameters_and_results(jit, lib):
    model, seen = networks.mlp(lib.module, 8), []
    model[0].register_forward_pre_hook(lambda _, inputs: (inputs[0] * 2,))
    model[2].weight.register_hook(lambda gradient: gradient * 3)
    if lib.name == "torch":
        model[2].register_full_backward_hook(lambda _, inputs, outputs: seen.append(outputs[0].sum()))

    @jit
    def step(x):
        y = model(x)
        y.register_hook(lambda gradient: seen.append(gradient.sum()))
        y.square().sum().backward()

    for _ in range(6):
        yield step(lib.new(4, 32)), gradients(model), seen


def custom_function(lib, forward):
    """Its gradient is not that of `forward`."""
    base = lib.autograd.PyLayer if lib.name == "paddle" else lib.autograd.Function
    methods = {"forward": staticmethod(forward), "backward": staticmethod(lambda context, first, *_: first * 7)}
    return type(base)("Custom", (base,), methods)


@like_eager(*AUTOGRAD, whole=False, replays=6)
def test_custom_function_keeps_its_backward_whenever_gradients_flow(jit, lib):
    square = custom_function(lib, lambda context, x: x * x)
    f = jit(lambda x: square.apply(x + 1).sum())
    for tracks in (False, False, False, True, True, True, False, True) * 2:
        x = lib.new(grad=tracks)
        y = f(x)
        yield y, tracks and (y.backward(), x.grad)


@like_eager(*AUTOGRAD, replays=12)
def test_custom_function_is_no_boundary_without_gradients(jit, lib):
    def saving(context, x):
        context.save_for_backward(x)
        context.tracking = lib.is_grad_enabled()
        return x * 2, x + float(context.tracking)

    def in_place(context, x):
        context.mark_dirty(x)
        return x.add_(x)

    for forward in (saving, lambda context, x: x, in_place if lib.name == "torch" else lambda context, x: x.add_(x)):
        f = jit(lambda x, apply: ((y := apply(x)), y is x, lib.is_grad_enabled()))
        custom = custom_function(lib, forward)
        for _ in range(3):
            yield f(lib.new(), custom.apply)
            with lib.no_grad():
                yield f(lib.new(grad=True), custom.apply)


@like_eager("torch", replays=2)
def test_custom_function_with_a_separate_set_up(jit, lib):
    seen = []

    class Scale(lib.autograd.Function):
        @staticmethod
        def forward(x, gain):
            return x * gain

        @staticmethod
        def setup_context(context, inputs, output):
            seen.append((context.needs_input_grad, inputs[1], output))

    f = jit(lambda x: Scale.apply(x, 3))
    for _ in range(3):
        yield f(lib.new()), seen


@like_eager("paddle", whole=False, replays=2)
def test_layer_that_shares_its_input_or_returns_no_tensor(jit, lib):
    def sharing(context, x):
        context.mark_not_inplace(x)
        return x

    shared, empty = custom_function(lib, sharing), custom_function(lib, lambda context, x: 3)

    @jit
    def f(x):
        try:
            return empty.apply(x)
        except ValueError:
            return (y := shared.apply(x * 2)), y is x

    for _ in range(5):
        yield f(lib.new())


@like_eager(*AUTOGRAD, whole=False, replays=6)
def test_recomputation_draws_the_same_dropout(jit, lib):
    block = lib.nn.Sequential(lib.nn.Linear(3, 3), lib.nn.Dropout(0.5), lib.nn.Tanh())
    if lib.name == "torch":
        recompute = importlib.import_module("torch.utils.checkpoint").checkpoint
    else:
        recompute = importlib.import_module("paddle.distributed.fleet.utils").recompute

    @jit
    def step(x, reentrant):
        recompute(block, x * 2, use_reentrant=reentrant).square().sum().backward()

    for reentrant in (True,) * 7 + (False,) * 7:
        x = lib.new(4, 3, grad=True)
        yield step(x, reentrant), x.grad, gradients(block)


@like_eager(*AUTOGRAD, whole=False, replays=3)
def test_second_derivatives(jit, lib):
    model = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.Tanh(), lib.nn.Linear(4, 1))
    differentiate = lib.autograd.grad if lib.name == "torch" else lib.grad

    @jit
    def penalty(x):
        (slope,) = differentiate(model(x).sum(), x, create_graph=True)
        loss = (slope * slope).sum()
        loss.backward()
        return loss.detach()

    for _ in range(5):
        yield penalty(lib.new(2, 3, grad=True)), gradients(model)


@pytest.mark.parametrize("way", ["foreach", "fused"])
@pytest.mark.parametrize("backend", ["replay", "native"])
@needs("torch")
def test_optimizers_over_lists_of_tensors_add_no_boundary(way, backend):
    lib = Library("torch")

    def train(wrap):
        lib.manual_seed(0)
        model = networks.mlp(lib.module)
        optimizer = lib.optim.AdamW(model.parameters(), 0.01, **{way: True})
        schedule = lib.optim.lr_scheduler.MultiStepLR(optimizer, [3, 9])

        @wrap
        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            lib.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            schedule.step()

        for _ in range(16):
            step(lib.randn(4, 32))
        return step, model.state_dict()

    step, weights = train(legato.jit(backend=backend))
    lib.testing.assert_close(
        weights, train(lambda step: step)[1], **{"rtol": 0, "atol": 0} if backend == "replay" else {}
    )
    assert [boundary.reason for boundary in legato.explain(step).boundaries] == ["Tensor.backward() may run any Python"]
    assert legato.stats(step).replays >= 10


@like_eager("torch", whole=False, replays=2)
def test_a_catch_up_gives_an_op_its_own_list_back(jit, lib):
    @jit
    def scale(x, size):
        items = [x + 1, x + 2]
        same = lib._foreach_mul_(items, 2.0)
        return same is items, items, [0] * items[0].nonzero().shape[0]

    for size in (2, 2, 2, 3, 3, 3):
        yield scale(lib.ones(size), size)
