"""Replay assumes nothing about where a tensor lives. The CUDA tests skip without a GPU."""

import pytest
from scenarios import AUTOGRAD, Library, freeze, on

import legato
from benchmarks.zoo import networks

BACKENDS = ("replay", "native")


def to_gpu(lib):
    """A function that moves a tensor or a model."""
    if lib.name == "torch" and lib.cuda.is_available():
        return lambda thing: thing.to("cuda")
    if lib.name == "paddle" and lib.is_compiled_with_cuda() and lib.device.cuda.device_count() > 0:
        return lambda thing: thing.to("gpu")
    pytest.skip("there is no GPU")


def assert_like_eager(lib, scenario, replays):
    wanted = freeze(scenario(lambda target: target, Library(lib.name)), {})
    for backend in BACKENDS:
        legato.reset()
        got = scenario(lambda target, backend=backend: legato.jit(target, backend=backend), Library(lib.name))
        assert freeze(got, {}) == wanted
        assert legato.stats().replays >= replays


@on(*AUTOGRAD)
def test_cuda_inference_at_changing_sizes(lib):
    move = to_gpu(lib)

    def scenario(jit, lib):
        model = jit(move(networks.cnn(lib.module)))
        model.eval()
        with lib.no_grad():
            return [model(move(lib.new(batch, 3, 8, 8))) for batch in range(2, 8)]

    assert_like_eager(lib, scenario, replays=4)


@on(*AUTOGRAD)
def test_cuda_training_with_dropout(lib):
    move = to_gpu(lib)

    def scenario(jit, lib):
        model = move(lib.nn.Sequential(lib.nn.Dropout(0.2), networks.mlp(lib.module)))
        step = jit(networks.adam_step(lib.module, model))
        losses = [step(move(lib.new(4, 32)), move(lib.of([1, 2, 3, 4], "int64"))) for _ in range(10)]
        return losses, list(model.parameters())

    assert_like_eager(lib, scenario, replays=5)


@on(*AUTOGRAD)
def test_one_function_on_the_cpu_and_on_cuda_in_turns(lib):
    move = to_gpu(lib)

    def scenario(jit, lib):
        f = jit(lambda x: (x + lib.ones_like(x), str(x.device)))
        return [f(move(lib.new()) if turn % 2 else lib.new()) for turn in range(8)]

    assert_like_eager(lib, scenario, replays=4)


@on("torch")
def test_tensors_with_no_memory_at_all(lib):
    """PyTorch's `meta` device is one that every machine has, and on which any touch of the data fails."""

    def scenario(jit, lib):
        model, results = jit(networks.mlp(lib.module, 512).eval()), []
        with lib.no_grad():
            for device in ("cpu", "meta"):
                model.to(device)
                results += [model(lib.new(batch, 32).to(device)) for batch in (64, 64, 64, 70, 80)]
        return [(result.device.type, tuple(result.shape)) for result in results]

    assert_like_eager(lib, scenario, replays=7)
