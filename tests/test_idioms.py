"""What many programs write stays one graph, and is not recorded again and again."""

import bisect
import collections
import operator
import tempfile
import traceback

import pytest
from scenarios import ALL, AUTOGRAD, freeze, like_eager, on, outcome

import legato
from legato._core import testing


@like_eager(*ALL, replays=3, recordings=1)
def test_builtins_that_spell_an_operator(jit, lib):
    f = jit(lambda x: (pow(x, 2), pow(2, x), pow(base=x, exp=3), operator.call(abs, x), x * pow(3, 4, 5)))
    for _ in range(4):
        yield f(lib.new())


@like_eager(replays=4, recordings=2)
def test_bisect_on_a_number_that_changes(jit, lib):
    f = jit(lambda x, step: x * 0.5 ** bisect.bisect_right([2, 4], step))
    for step in range(7):
        yield f(lib.new(), step)


@like_eager(replays=4, recordings=1)
def test_a_count_is_dynamic_at_once(jit, lib):
    counts = collections.defaultdict(int, calls=0)

    @jit
    def f(x):
        counts["calls"] += 1
        return x * counts["calls"]

    for _ in range(5):
        yield f(lib.new()), counts


@like_eager("torch", replays=2, recordings=1)
def test_old_variable(jit, lib):
    variable = lib.autograd.Variable

    @jit
    def f(x):
        fixed, leaf = variable(x, requires_grad=False), variable(x * 2, requires_grad=True)
        return fixed, leaf, (x * fixed * leaf).sum() + variable(lib.HalfTensor([1.0]))

    for _ in range(3):
        x = lib.new(grad=True)
        fixed, leaf, loss = f(x)
        loss.backward()
        yield fixed, fixed.data_ptr() == x.data_ptr(), leaf.is_leaf, leaf.grad, x.grad


@like_eager("paddle", replays=3, recordings=1)
def test_functions_that_count_their_calls(jit, lib):
    names = lib.utils.unique_name
    f = jit(lambda x: lib.nn.functional.interpolate(x, scale_factor=2, mode="bicubic"))
    with names.guard():
        lib.base.unique_name.generator.ids["bicubic_interp_v2"] = 0
        for _ in range(4):
            yield f(lib.new(1, 1, 2, 2)), names.generate("bicubic_interp_v2")


@on("paddle")
def test_a_name_that_is_counted_for_the_first_time(lib):
    f = legato.jit(lambda x: (x + 1, lib.utils.unique_name.generate("never_before")))
    assert [f(lib.new())[1] for _ in range(3)] == [f"never_before_{count}" for count in range(3)]
    assert legato.stats(f).recordings == 1
    for _ in range(3):
        with lib.utils.unique_name.guard():
            assert f(lib.new())[1] == "never_before_0"
    assert legato.stats(f).replays == 4


@like_eager("paddle", replays=6)
def test_paddles_own_control_flow(jit, lib):
    flow = lib.static.nn

    @jit
    def f(x):
        y = flow.cond(x.sum() > 0, lambda: x + 1, lambda: x * 2)
        y = flow.switch_case((x[0] > 0).astype("int32"), {0: lambda: y - 1, 1: lambda: y * 3})
        (y,) = flow.while_loop(lambda y: y.abs().sum() < 500, lambda y: [y * 2], [y])
        return y

    for shift in (9, -9, 300, -300) * 3:
        yield f(lib.new() + shift)
    if hasattr(f, "__wrapped__"):
        assert len(legato.explain(f).segments) == 1


@like_eager("paddle", replays=4, recordings=2)
def test_cond_takes_one_recording_for_each_arm(jit, lib):
    f = jit(lambda x: lib.static.nn.cond(x.sum() > 0, lambda: x + 1, lambda: x * 2) * 3)
    for shift in (9, 9, -9, 9, -9, -9):
        yield f(lib.new() + shift)


@like_eager("paddle", replays=3, recordings=1)
def test_while_loop_takes_one_recording(jit, lib):
    f = jit(lambda x: lib.static.nn.while_loop(lambda y: y.sum() < 500, lambda y: [y * 2], [x.abs() + 1])[0] + 1)
    for scale in (1, 2, 9, 0.1):
        yield f(lib.new() * scale)


@on("paddle")
def test_a_loaded_sublayer(lib):
    with tempfile.TemporaryDirectory() as folder:
        lib.jit.save(lib.nn.Linear(3, 3), f"{folder}/layer", [lib.static.InputSpec([None, 3])])
        loaded = lib.jit.load(f"{folder}/layer")
    model = lib.nn.Sequential(lib.nn.Linear(3, 3), loaded, lib.nn.Tanh())
    compiled = legato.jit(lambda x: model(x).sum(), backend="replay", fullgraph=True)
    for mode in (model.train, model.train, model.eval, model.eval):
        mode()
        x, results = lib.new(2, 3), []
        for f in (compiled.__wrapped__, compiled):
            model.clear_gradients()
            loss = f(x)
            if model.training:
                loss.backward()
            results.append([loss.item(), *(freeze(weight.grad, {}) for weight in model.parameters())])
        assert results[0] == results[1]
    assert legato.stats(compiled).replays >= 2


def schedules(lib, weight):
    """Each gives an optimizer and its scheduler. These have the most paths."""
    if lib.name == "paddle":
        lr = lib.optimizer.lr
        for scheduler in (
            lr.CyclicLR(0.01, 0.1, 3),
            lr.MultiplicativeDecay(0.1, lambda epoch: 0.9),
            lr.LinearWarmup(lr.MultiStepDecay(0.1, [3, 6]), 3, 0.0, 0.1),
        ):
            yield lib.optimizer.SGD(scheduler, parameters=[weight]), scheduler
        return
    lr = lib.optim.lr_scheduler
    for make in (
        lambda sgd: lr.SequentialLR(sgd, [lr.ConstantLR(sgd), lr.CosineAnnealingWarmRestarts(sgd, 2, 2)], [4]),
        lambda sgd: lr.StepLR(sgd, 5),
        lambda sgd: lr.LambdaLR(sgd, lambda step: min(1, (step + 1) / 4)),
    ):
        optimizer = lib.optim.SGD([weight], 0.1)
        yield optimizer, make(optimizer)


@like_eager(*AUTOGRAD, replays=30, recordings=7)
def test_schedulers(jit, lib):
    weight = lib.new(grad=True)
    (weight * weight).sum().backward()

    @jit
    def step(optimizer, scheduler):
        optimizer.step()
        scheduler.step()

    for optimizer, scheduler in schedules(lib, weight):
        for _ in range(12):
            step(optimizer, scheduler)
            yield weight, scheduler.last_epoch


@like_eager("torch", replays=10, recordings=1)
def test_a_scheduler_that_cycles_the_momentum(jit, lib):
    weight = lib.new(grad=True)
    (weight * weight).sum().backward()
    optimizer = lib.optim.Adam([weight])
    optimizer.step()
    scheduler = lib.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 20)

    @jit
    def step(x):
        optimizer.step()
        y = x * weight
        scheduler.step()
        return x, y

    for _ in range(11):
        yield step(lib.new()), weight


@on("paddle")
def test_an_optimizers_step_has_few_segments_beside_a_thread(lib):
    def trained(jit):
        weights = [
            lib.create_parameter([3], "float32", default_initializer=lib.nn.initializer.Constant(n)) for n in range(12)
        ]
        step = jit(lib.optimizer.Adam(0.1, parameters=weights).step)
        for _ in range(6):
            sum(weight.sin().sum() for weight in weights).backward()
            step()
        return step, freeze(weights, {})

    testing.ignore_threads(-1)
    step, weights = trained(lambda target: legato.jit(target, backend="replay"))
    assert weights == trained(lambda target: target)[1]
    hits = {segment.number: segment.hits for segment in legato.explain(step).segments}
    step()
    steady = [str(one.graph).count("adam_(") for one in legato.explain(step).segments if one.hits > hits[one.number]]
    assert sum(one.hits - hits[one.number] for one in legato.explain(step).segments) == len(steady)
    assert len(steady) <= 10 and max(steady) == 12


@like_eager("paddle", replays=2, recordings=2)
def test_minimize(jit, lib):
    used, frozen, unused = (lib.create_parameter([3], "float32") for _ in range(3))
    optimizer = lib.optimizer.SGD(0.1, parameters=[used, frozen, unused])
    step = jit(lambda loss: [gradient for _, gradient in optimizer.minimize(loss)[1]])
    for _ in range(4):
        frozen.stop_gradient = False
        loss = (used * frozen * lib.new()).sum()
        loss.backward()
        frozen.stop_gradient = True
        yield step(loss), used, frozen, unused


def checked(x, log):
    log.append("began")
    y = x * 2
    assert (y < 100).all(), f"too large: {y.tolist()}"
    if (y < -100).any().item():
        raise ValueError("too small")
    log.append("passed")
    return y + 1


@like_eager(*ALL, replays=3, recordings=1)
def test_checks_that_only_raise(jit, lib):
    f = jit(lambda x, log: checked(x - 1, log))
    for shift in (0, 0, 90, 0, -90, 0):
        log = []
        result = outcome(f, lib.new() + shift, log)
        lines = [frame.line for frame in traceback.extract_tb(getattr(result, "__traceback__", None))]
        yield result if isinstance(result, ValueError) or not lines else type(result), log, lines


@like_eager(*ALL, replays=2, recordings=1)
def test_a_check_that_fails_on_the_first_call(jit, lib):
    f = jit(checked)
    for shift in (-90, 0, 0, 0):
        yield outcome(f, lib.new() + shift, [])


@on("numpy")
def test_a_check_that_often_fails_becomes_a_boundary(lib):
    @legato.jit
    def f(x):
        try:
            return checked(x, [])
        except ValueError:
            return x * 0

    for shift in (0, -90) * 12:
        x = lib.new() + shift
        assert (f(x) == f.__wrapped__(x)).all()
    assert legato.stats(f).catch_ups <= 5
    assert "often fails" in legato.explain(f).boundaries[0].reason


@like_eager("torch", replays=3, recordings=1)
def test_distributions(jit, lib):
    kinds = lib.distributions

    @jit
    def act(mean, scale):
        normal, choice = (
            kinds.Normal(mean, scale * 2, validate_args=True),
            kinds.Categorical(logits=mean, validate_args=True),
        )
        action, pick = normal.sample(), choice.sample()
        if not lib.equal(mean, normal.mean):
            raise RuntimeError
        return action, pick, normal.log_prob(action) + choice.log_prob(pick) + normal.entropy()

    for sign in (1, 1, -1, 1, 1):
        yield outcome(act, lib.of([1, 2, 3]), lib.of([0.5, 1, 2 * sign])), lib.rand(1)


@on(*ALL)
def test_a_check_does_not_cut_a_native_region(lib):
    f = legato.jit(lambda x: checked(x, []))
    for _ in range(3):
        f(lib.new())
    (segment,) = legato.explain(f).segments
    assert len(segment.programs) == 1
    with pytest.raises(ValueError, match="too small"):
        f(lib.new() - 90)


@like_eager("torch", replays=2, recordings=1)
def test_noise_on_the_device_of_a_generator(jit, lib):
    generator = lib.Generator().manual_seed(1)
    f = jit(lambda x: x + lib.randn(3, generator=generator, device=generator.device))
    for _ in range(3):
        yield f(lib.new())


@like_eager("torch", replays=2, recordings=1)
def test_a_missing_attribute_of_a_module(jit, lib):
    layer = lib.nn.Linear(3, 3)
    f = jit(lambda x: x * 2 if hasattr(layer, "hook") else layer(x))
    for _ in range(3):
        yield f(lib.new())


@on("numpy")
def test_the_variables_of_a_closure_that_is_refused_at_its_entry(lib):
    log = []

    @legato.jit(fullgraph=True)
    @legato.capture_control_flow
    def f(x):
        if x.sum() > 0:
            log.append(x)
        return x + 1

    errors = [outcome(f, lib.new() + shift) for shift in (9, -9, 9)]
    error = next(one for one in errors if isinstance(one, legato.CaptureError))
    assert [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)][-1]["log"] is log


@like_eager(*AUTOGRAD, replays=3, recordings=1)
def test_a_failed_check_between_writes_and_gradients(jit, lib):
    weight, before, after = lib.new(grad=True), lib.new(), lib.new()

    @jit
    def f(x):
        before.add_(x)
        y = checked(x + weight, [])
        after.add_(x)
        return y.sum()

    for shift in (0, 0, 0, -90, 0):
        loss = outcome(f, lib.new() + shift)
        if not isinstance(loss, ValueError):
            loss.backward()
        yield loss, before, after, weight.grad
