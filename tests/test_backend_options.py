"""Choosing a back end, the compile cache, and what happens when a back end fails."""

import copy
import pickle
import sys
import threading
import warnings

import numpy as np
import pytest
from compilers import assert_close, plain, small_model, with_compiler
from scenarios import Library, on, run_python

import legato


def calls(lib, function, count=3, *sizes):
    """Of a compiled function, each compared with eager."""
    for _ in range(count):
        x = lib.new(*sizes)
        assert_close(plain(function(x)), plain(function.__wrapped__(x)))


def three_regions(lib):
    def f(x):
        x = lib.sin(x * 2) + 1
        legato.graph_break()
        x = lib.sin(x * 3) + 1
        legato.graph_break()
        return lib.sin(x * 4) + 1

    return f


@with_compiler()
def test_two_instances_compile_once(jit, lib):
    for model in (jit(small_model(lib)), jit(small_model(lib))):
        for _ in range(3):
            model(lib.new(3, 4)).sum().backward()
    assert (legato.stats().compiles, jit.served()) == (1, 5)
    assert legato.stats().compile_seconds > 0


@with_compiler()
def test_equal_regions_share_a_program_and_others_do_not(jit, lib):
    def counts(function, *sizes):
        calls(lib, jit(function), 3, *sizes)
        return legato.stats(jit.targets[-1]).compiles, legato.stats(jit.targets[-1]).compile_hits

    assert counts(lambda x: 1 / (x * 0.0)) == (1, 0)
    assert counts(lambda y: 1 / (y * 0.0)) == (0, 1)
    assert counts(lambda x: 1 / (x * -0.0)) == (1, 0)
    assert counts(lambda x: 1 / (x * 0.0), 5) == (1, 0)
    with lib.no_grad():
        assert counts(lambda x: 1 / (x * 0.0)) == (1, 0)
    legato.reset()
    assert counts(lambda x: 1 / (x * 0.0)) == (1, 0)


def test_cache_is_bounded(lower):
    pytest.importorskip("torch")
    lib = Library("torch")
    lower(cached_regions=2, region_compilations=3)
    for f in (lambda x: x * 2 + 1, lambda x: x * 3 + 1, lambda x: x * 4 + 1, lambda x: x * 2 + 1):
        calls(lib, legato.jit(f, backend="eager"))
    assert (legato.stats().compiles, legato.stats().compile_hits) == (4, 0)
    f = legato.jit(lambda x: x * 5 + 1, backend="eager", dynamic=False)
    for size in range(2, 9):
        calls(lib, f, 2, size)
    assert legato.stats(f).compiles == 3
    assert "compiled for 3 signatures already" in legato.explain(f).segments[-1].programs[0]

    # An equal region has a quota of its own.
    g = legato.jit(lambda y: y * 5 + 1, backend="eager", dynamic=False)
    calls(lib, g, 2, 8)
    assert legato.stats(g).compiles == 1


def test_binding_is_not_rationed_and_a_forgotten_signature_is_bound_again(lower):
    torch = pytest.importorskip("torch")
    runs = []

    def backend(module, examples):
        return lambda *arguments: runs.append(None) or module(*arguments)

    lower(region_compilations=1)
    f, sizes = legato.jit(lambda x: x * 2 + 1, backend=backend, dynamic=True), [*range(2, 300), 3, 4]
    for size in sizes:
        x = torch.randn(size)
        assert torch.equal(f(x), x * 2 + 1)
    assert (legato.stats(f).compiles, len(runs)) == (1, len(sizes) - 1)


@with_compiler("torch")
def test_a_region_past_its_quota_is_not_traced(jit, lib):
    from legato.backends.fx import FxCompiler

    traces, trace = [], FxCompiler.trace
    f = jit(lambda x: x * 2 + 1, dynamic=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FxCompiler, "trace", lambda *arguments: traces.append(None) or trace(*arguments))
        for size in range(2, 22):
            calls(lib, f, 2, size)
    assert len(traces) == legato.stats(f).compiles == 16
    assert jit.served() >= 16


@with_compiler()
def test_small_regions_stay_with_replay(jit, lib):
    for size, compiles in ((None, 0), (1, 1)):
        calls(lib, jit(lambda x: x * 2, min_region_size=size))
        assert legato.stats(jit.targets[-1]).compiles == compiles
    for size, compiles in ((4, 0), (3, 3)):
        calls(lib, jit(three_regions(lib), min_region_size=size))
        assert legato.stats(jit.targets[-1]).compiles == compiles


@with_compiler()
def test_chosen_regions_go_to_replay(jit, lib):
    calls(lib, jit(three_regions(lib), replay_regions=range(2, 4)))
    assert [text.partition(":")[0] for text in jit.programs()] == ["#1", "#2 (sent to replay)", "#3 (sent to replay)"]
    assert (legato.stats().compiles, jit.served()) == (1, 2)


@on("numpy")
def test_native_regions_can_be_chosen_too(lib):
    for options, native in (({}, 9), ({"replay_regions": [2]}, 6), ({"min_region_size": 4}, 0)):
        f = legato.jit(three_regions(lib), **options)
        for _ in range(2):
            np.testing.assert_allclose(f(np.ones(3)), f.__wrapped__(np.ones(3)))
        assert legato.stats(f).native_statements == native


@on("torch", "paddle")
def test_a_hit_runs_none_of_legatos_python(lib):
    f = legato.jit(lambda x: (lib.sin(x * 2) + x * 3)[1:], backend="paddle" if lib.name == "paddle" else "eager")
    calls(lib, f)
    x, files = lib.new(), []
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_code.co_filename))
    f(x)
    sys.setprofile(None)
    assert legato.stats(f).compiles == 1
    assert not [file for file in files if file.startswith(legato.__path__[0])]


@with_compiler()
def test_threads_share_a_region(jit, lib):
    f, wrong = jit(lambda x: lib.tanh(x * 2) + 1), []

    def work(value):
        x = lib.of(np.full(20000, value))
        wrong.extend(n for n in range(50) if abs(float(f(x)[n]) - np.tanh(value * 2) - 1) > 1e-5)

    threads = [threading.Thread(target=work, args=(value,)) for value in (0.1, 0.2, 0.3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    work(0.4)
    assert not wrong
    assert legato.stats().compiles == 1


@on("paddle")
def test_a_thread_that_starts_while_a_program_is_built_stays_eager(lib):
    modes = []

    def start_a_thread(frame, event, _):
        if event == "call" and frame.f_code.co_name in ("visit", "apply_pir_program_pass"):
            thread = threading.Thread(target=lambda: modes.append(lib.in_dynamic_mode()))
            thread.start()
            thread.join()

    f, x = legato.jit(lambda x: lib.tanh(x * 2) + 1, backend="paddle", min_region_size=1), lib.new()
    f(x)
    sys.setprofile(start_a_thread)
    try:
        assert_close(plain([f(x)]), plain([lib.tanh(x * 2) + 1]))
    finally:
        sys.setprofile(None)
    assert len(modes) > 3 and all(modes)
    assert legato.stats(f).compiles == 1


@on("torch")
def test_callable_gets_a_graph_examples_and_options(lib):
    seen = []

    def backend(module, examples, **options):
        seen.append(([node.target for node in module.graph.nodes if node.op == "call_function"], options))
        assert module(*examples)[0].shape == (3,)
        return module.forward

    calls(lib, legato.jit(lambda x: lib.cos(lib.sin(x)), backend=backend, options={"level": 3}))
    assert seen == [([lib.sin, lib.cos], {"options": {"level": 3}})]


@on("torch")
def test_inductor_trains_with_dynamic_sizes_from_an_empty_and_a_filled_cache(lib):
    from torch._dynamo.utils import counters
    from torch._inductor.utils import fresh_cache

    def step(x):
        return (lib.sin(x) * x).reshape(x.shape[0] * 2).sum() / x.shape[0]

    with fresh_cache(), warnings.catch_warnings():
        warnings.filterwarnings("error", "the back end")
        for is_filled in (False, True):
            legato.reset()
            counters.clear()
            f = legato.jit(step, backend="inductor", dynamic=True, options={"cpp.simdlen": 0})
            for rows in (3, 4, 5):
                x = lib.new(rows, 2, grad=True)
                assert_close(*(plain([y, *lib.autograd.grad(y, x)]) for y in (f(x), step(x))))
            assert legato.stats(f).compiles == 1
            assert "inductor region" in legato.explain(f).segments[0].programs[0]
            assert bool(counters["inductor"]["fxgraph_cache_hit"]) is is_filled


@on("torch")
def test_graph_takes_each_symbolic_size_and_stride_as_an_argument(lib):
    seen = []

    def backend(module, examples):
        seen.append([type(example).__name__ for example in examples])
        return lambda *arguments: seen.append(arguments[:-1]) or module(*arguments)

    f = legato.jit(lambda x: lib.cos(lib.sin(x)), backend=backend, dynamic=True)
    for rows in (3, 4, 5):
        x = lib.new(rows, 2 * rows + 1)[:, : rows + 3]
        assert lib.equal(f(x), lib.cos(lib.sin(x)))
    assert seen[0] == ["SymInt", "SymInt", "SymInt", "Tensor"]
    assert seen[-1] == (5, 8, 11)


def raises(*_):
    raise RuntimeError("out of\nideas")


@pytest.mark.parametrize("backend", [raises, lambda *_: raises], ids=["compiling", "running"])
def test_failing_back_end_warns_once(backend):
    torch = pytest.importorskip("torch")
    f = legato.jit(lambda x: x * 2 + 1, backend=backend)
    with pytest.warns(UserWarning, match="failed on a region, which replay runs: RuntimeError: out of ideas") as caught:
        assert [f(torch.ones(size)).sum() for size in (2, 2, 2, 3, 4)] == [6, 6, 6, 9, 12]
    assert [warning.filename for warning in caught] == [__file__]
    assert "out of ideas" in legato.explain(f).segments[0].programs[0]


@on("torch")
def test_failing_backward_warns_once_and_gives_eagers_gradient(lib):
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.compilers import nop

    f = legato.jit(lambda x: lib.sin(x).sum(), backend=aot_autograd(fw_compiler=nop, bw_compiler=raises))
    with pytest.warns(UserWarning, match="out of ideas") as caught:
        for _ in range(4):
            x = lib.new(grad=True)
            f(x).backward()
            assert lib.equal(x.grad, lib.cos(x))
    assert len([warning for warning in caught if "back end" in str(warning.message)]) == 1


@on("paddle")
def test_program_that_differs_from_eager_is_not_used(lib):
    f = legato.jit(lambda x: x * 2 + 1, backend="paddle", min_region_size=1)
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="other values in the program"):
        patch.setattr(lib.pir.Value, "__mul__", lib.pir.Value.__add__)
        calls(lib, f)


@on("torch")
def test_interrupt_while_compiling_reaches_the_caller(lib):
    interrupts = [KeyboardInterrupt()]

    def backend(module, examples):
        if interrupts:
            raise interrupts.pop()
        return module

    f = legato.jit(lambda x: x * 2 + 1, backend=backend)
    with pytest.raises(KeyboardInterrupt):
        calls(lib, f)
    calls(lib, f)
    assert legato.stats(f).compiles == 1


@on("paddle")
def test_module_with_a_build_strategy_is_copied_and_pickled(lib):
    strategy = lib.static.BuildStrategy()
    strategy.build_cinn_pass = True
    model = legato.jit(small_model(lib), backend="paddle", build_strategy=strategy, min_region_size=1)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        for x in (lib.new(3, 4), lib.new(3, 4)):
            assert_close(plain(other(x)), plain(model(x)))
        assert "pd_op.tanh" in legato.explain(other).segments[0].programs[0]


def test_pickle_of_the_first_release_loads():
    f = legato._jit.restore(np.negative, {"backend": "replay", "fullgraph": True, "dynamic": None})
    assert [f(np.ones(1))[0] for _ in range(2)] == [-1, -1]
    assert legato.stats(f).replays == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backend": 3}, TypeError, "there is no back end 3"),
        ({"min_region_size": 0}, ValueError, "at least 1"),
        ({"min_region_size": "big"}, TypeError, "a number of ops"),
        ({"replay_regions": 3}, TypeError, r"such as \[3\]"),
        ({"replay_regions": ["3"]}, TypeError, "the numbers of regions"),
        ({"cinn": True}, ValueError, 'options of backend="paddle"'),
        ({"backend": "paddle", "build_strategy": "fast"}, TypeError, "BuildStrategy"),
        ({"mode": "max-autotune"}, ValueError, "back ends of torch.compile"),
    ],
)
def test_wrong_option(options, error, message):
    with pytest.raises(error, match=message):
        legato.jit(**options)


@on("torch")
def test_wrong_name_or_option_of_torch_compile(lib):
    with pytest.raises(ValueError, match=r"no back end 'indutor'.*inductor, aot_eager"):
        legato.jit(backend="indutor")
    with pytest.raises(ValueError, match="quick"):
        legato.jit(backend="inductor", mode="quick")


@pytest.mark.parametrize(
    ("module", "backend", "advice"),
    [("paddle", "paddle", "pip install paddlepaddle"), ("torch", "inductor", "pip install torch")],
)
def test_missing_framework_says_what_to_install(module, backend, advice):
    run = run_python(f"import sys, legato; sys.modules[{module!r}] = None; legato.jit(backend={backend!r})")
    assert advice in run.stderr.splitlines()[-1]


@on("torch", "paddle")
def test_back_end_of_another_framework_says_what_to_choose(lib):
    other, backend = ("paddle", "paddle") if lib.name == "torch" else ("torch", "eager")
    pytest.importorskip(other)
    log = []
    with pytest.raises(ValueError, match='choose "native"'):
        legato.jit(small_model(lib), backend=backend)
    with pytest.raises(ValueError, match='choose "native"'):
        legato.jit(lambda x: log.append(x * 2), backend=backend)(lib.new())
    assert not log
    with pytest.raises(ValueError, match='uses NumPy; choose "native" or "replay"'):
        legato.jit(lambda x: x * 2, backend=backend)(np.ones(3))


@with_compiler()
def test_numpy_may_prepare_the_frameworks_input(jit, lib):
    f = jit(lambda array: lib.tanh(lib.as_tensor(np.sqrt(array) + 1)) * 2)
    for value in (1.0, 2.0, 3.0):
        assert float(f(np.full(1, value))[0]) == pytest.approx(np.tanh(value**0.5 + 1) * 2)
    assert jit.served() == 2
