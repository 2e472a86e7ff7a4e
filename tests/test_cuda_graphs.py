"""The `cuda-graphs` back end, with a stand-in for CUDA's graphs. `scripts/check-gpu` runs the same cases on a GPU."""

import pytest

import legato

torch = pytest.importorskip("torch")

from gpu import conformance, stand_in  # noqa: E402
from gpu.cases import CASES, CUDA_ONLY  # noqa: E402

from legato.backends.cuda_graphs import captures, cuda  # noqa: E402


@pytest.fixture
def graphs():
    """The graphs that have been captured."""
    made = []
    with stand_in.installed(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "capturing", lambda sibling: made.append(None) or stand_in.capturing(sibling))
        yield made


def jit(target):
    return legato.jit(target, backend="cuda-graphs", min_region_size=1)


def wave(x):
    return x.sin() * 2 + 1


@pytest.mark.parametrize("name", [name for name in CASES if name not in CUDA_ONLY])
def test_conformance(name, graphs):
    conformance.check(name, "cuda-graphs", "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", CASES)
def test_conformance_on_cuda(name):
    conformance.check(name, "cuda-graphs", "cuda")


def test_the_stand_in_is_as_unforgiving_as_a_cuda_graph():
    x, count, scale = torch.ones(2), torch.zeros(1), 2.0
    with stand_in.capturing(None) as graph:
        result = x * scale
        count += 1
    assert result.isnan().all() and count == 0
    old, scale, version = x.data, 5.0, count._version
    x.data = torch.zeros(2)
    old.fill_(3)
    graph.replay()
    assert (result.tolist(), count.item(), count._version) == ([6, 6], 1, version)
    with pytest.raises(RuntimeError, match="not permitted"), stand_in.capturing(None):
        x.sum().item()


def test_tensors_on_the_cpu_are_left_to_replay():
    f = jit(wave)
    for x in torch.randn(4, 3):
        assert torch.equal(f(x), wave(x))
    assert (legato.stats(f).replays, legato.stats(f).compiles) == (3, 0)
    assert "none of its arguments is on a CUDA device" in str(legato.explain(f).segments[0].programs)


def test_sizes_that_never_come_back_are_not_captured(graphs):
    f = jit(wave)
    for size in range(2, 30):
        x = torch.randn(size)
        assert torch.equal(f(x), wave(x))
    assert legato.stats(f).replays > 20 and not graphs


def test_a_large_input_that_moves_is_copied_from_then_on(graphs):
    f = jit(wave)
    for x in [torch.randn(1 << 18) for _ in range(8)]:
        assert torch.equal(f(x), wave(x))
    assert len(graphs) == 2


def test_weights_that_keep_moving_run_out_of_captures(graphs, monkeypatch):
    monkeypatch.setattr(captures, "MOST_CAPTURES", 3)
    f = jit(wave)
    with torch.no_grad():
        for weight in [torch.nn.Parameter(torch.randn(3)) for _ in range(10)]:
            assert torch.equal(f(weight), wave(weight))
    assert len(graphs) == 3


def test_a_failed_capture_warns_once_and_draws_nothing(graphs, monkeypatch):
    def fail(sibling):
        raise RuntimeError("out of memory")

    def noisy(x):
        return x * torch.rand_like(x) + 1

    def results(f):
        torch.manual_seed(0)
        return torch.stack([f(torch.ones(3)) for _ in range(6)])

    monkeypatch.setattr(cuda, "capturing", fail)
    with pytest.warns(UserWarning, match="'cuda-graphs' failed.*out of memory") as given:
        assert torch.equal(results(jit(noisy)), results(noisy))
    assert len(given) == 1


def test_it_takes_no_options_of_torch_compile():
    with pytest.raises(ValueError, match="mode and options are for"):
        legato.jit(wave, backend="cuda-graphs", mode="reduce-overhead")
