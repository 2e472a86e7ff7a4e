"""Products, convolutions and attention at the sizes where their kernels change ways, in wide and narrow types."""

import pytest
from commands import python
from native_support import Framework, assert_all_native

import legato

torch = pytest.importorskip("torch")
F = torch.nn.functional
TYPES = ["float32", "bfloat16", "float16"]


def error_of(function, arguments, want):
    return (function(*arguments).double() - want).abs().mean().item()


def assert_as_exact_as_eager(function, dtype, *shapes, slack=1.05, masks=()):
    """Against float64, on average. Sums of float32 may have twice eager's error."""
    from legato.backends.native.torch.rounding import HAS_MATRIX_UNIT

    if HAS_MATRIX_UNIT and dtype == "bfloat16":
        pytest.skip("this processor's matrix instructions are left to PyTorch")
    fw, compiled = Framework("torch"), legato.jit(function, min_region_size=1)
    for seed in range(3):
        arguments = [fw.random(seed * 9 + i, *shape, dtype=dtype) for i, shape in enumerate(shapes)]
        want = function(*(one.double() for one in arguments), *masks)
        ours, eagers = (error_of(one, [*arguments, *masks], want) for one in (compiled, function))
        assert ours <= eagers * (2 if dtype == "float32" else slack) + 1e-7 * want.abs().mean()
    assert_all_native(compiled)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 700, 401), (7, 300, 130), (20, 64, 200), (49, 900, 100), (133, 1700, 261), (400, 130, 70), (70, 40, 1100)],
)
def test_a_linear_layer_with_its_epilogue(rows, depth, columns, dtype):
    def layer(x, weight, turned, bias, residual):
        return F.gelu(F.linear(x, weight, bias) + residual) + torch.addmm(bias, x, turned)

    shapes = (rows, depth), (columns, depth), (depth, columns), (columns,), (rows, columns)
    assert_as_exact_as_eager(layer, dtype, *shapes)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("batch", "channels", "side", "taps", "groups"),
    [(1, 160, 7, 1, 1), (2, 34, 14, 3, 1), (5, 32, 4, 3, 2), (1, 3, 30, 3, 1), (1, 8, 9, 3, 8), (1, 20, 1, 1, 1)],
)
def test_a_convolution(batch, channels, side, taps, groups, dtype):
    shapes = (batch, channels, side, side), (40, channels // groups, taps, taps), (40,)
    assert_as_exact_as_eager(
        lambda *parts: F.conv2d(*parts, padding=taps // 2, groups=groups), dtype, *shapes, slack=1.1
    )


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("way", ["plain", "causal", "padded"])
@pytest.mark.parametrize(("queries", "keys", "features"), [(1, 1100, 64), (3, 21, 10), (101, 533, 80), (620, 620, 7)])
def test_attention(queries, keys, features, way, dtype):
    def attend(query, key, value, mask=None):
        return F.scaled_dot_product_attention(query, key, value, mask, is_causal=way == "causal", enable_gqa=True)

    # All of the first block of keys may be masked, and all keys of the first query.
    mask = (torch.arange(keys) >= keys - 20) & (torch.arange(queries) > (queries == 1) * -1)[:, None]
    shapes = (2, 4, queries, features), (2, 2, keys, features), (2, 2, keys, features)
    assert_as_exact_as_eager(attend, dtype, *shapes, slack=1.1, masks=[mask] * (way == "padded"))


@pytest.mark.parametrize("dtype", TYPES)
def test_a_mixture_of_experts_is_one_region(dtype):
    def mixture(x, router, experts):
        chances, chosen = (x.double() @ router.double()).softmax(-1).topk(2)
        ordered, order = chosen.flatten().sort()
        ends = torch.histc(ordered.float(), 5, 0, 4).cumsum(0, dtype=torch.int32)
        if x.dtype == torch.float64:
            rows = torch.bmm(x[order // 2, None], experts[ordered].mT)[:, 0]
        else:
            rows = torch._grouped_mm(x[order // 2], experts.mT, offs=ends)
        back = torch.empty_like(order)
        back[order] = torch.arange(order.numel())
        return (rows[back].view(-1, 2, 24) * chances[..., None]).sum(1)

    assert_as_exact_as_eager(mixture, dtype, (31, 32), (32, 5), (5, 24, 32))


@pytest.mark.parametrize("name", ["torch", "paddle"])
@pytest.mark.parametrize(("count", "k"), [(9, 2), (40, 8), (640, 10), (5000, 50), (700, 700)])
def test_equal_entries_come_in_the_frameworks_order(name, count, k):
    fw = Framework(name)
    compiled = legato.jit(
        lambda x: [
            *fw.lib.topk(x * 2, k),
            *fw.lib.topk(x, k, largest=False),
            x.argsort(stable=True),
            x.argsort(descending=True),
        ],
        min_region_size=1,
    )
    for seed in range(4):
        x = fw.random(seed, 3, count, special=True).round()
        for got, want in zip(compiled(x), compiled.__wrapped__(x), strict=True):
            assert got.numpy().tobytes() == want.numpy().tobytes()
    assert_all_native(compiled)


def test_a_normal_draw_around_a_tensor_is_eagers():
    def sample(mean, spread):
        drawn = torch.normal(mean * 2, spread)
        return drawn, torch._is_all_true(drawn > -9) & torch._is_any_true(drawn > 9)

    def run(function):
        torch.manual_seed(0)
        found = [[part.tolist() for part in function(torch.randn(5, 7), torch.rand(5, 7))] for _ in range(4)]
        with pytest.raises(RuntimeError, match="std >= 0"):
            function(torch.ones(5, 7), -torch.ones(5, 7))
        return found, torch.randn(1).item()

    compiled = legato.jit(sample)
    assert run(compiled) == run(sample)
    assert legato.stats(compiled).native_statements >= 3 * 7


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_many_samples_from_even_chances_are_eagers(dtype):
    def sample(logits):
        return torch.rand(1), torch.multinomial((logits * 0.1).softmax(-1), 1)

    def run(function):
        torch.manual_seed(0)
        found = [function(torch.randn(rows, 311, dtype=dtype))[1].tolist() for rows in (2, 2, 500, 1, 501)]
        return found, torch.get_rng_state().tolist()

    compiled = legato.jit(sample)
    assert run(compiled) == run(compiled) == run(sample)
    assert any("log(" in str(one) for segment in legato.explain(compiled).segments for one in segment.programs)


def test_sampling_draws_eagers_tokens_and_leaves_its_random_state():
    def sample(logits, seen):
        picked = logits.gather(1, seen)
        logits = logits.scatter(1, seen, torch.where(picked < 0, picked * 1.3, picked / 1.3))
        logits = logits.masked_fill(logits < logits.topk(50)[0][..., -1, None], -torch.inf)
        ordered, order = logits.sort()
        logits = logits.masked_fill((ordered.softmax(-1).cumsum(-1) <= 0.1).scatter(1, order, ordered < -9), -torch.inf)
        noise = F.dropout(torch.randn(3) + torch.rand_like(logits[0, :3]))
        return torch.multinomial(logits.softmax(-1), 1).tolist(), noise.tolist()

    def run(function):
        torch.manual_seed(0)
        found = [function(torch.randn(2, 4000), torch.randint(4000, (2, 9))) for _ in range(6)]
        with pytest.raises(RuntimeError, match="probability tensor"):
            function(torch.full((2, 4000), torch.nan), torch.zeros(2, 9, dtype=int))
        return found, torch.randn(1).item(), torch.get_rng_state().tolist()

    compiled = legato.jit(sample)
    assert run(compiled) == run(sample)
    assert not [
        program
        for segment in legato.explain(compiled).segments
        for program in segment.programs
        if "ends before" in str(program)
    ]
    assert legato.stats(compiled).native_statements > 100


RACE = """
import torch, legato
torch.set_num_threads(1)
x, weight = torch.randn(256, 512).bfloat16(), torch.randn(512, 512).bfloat16()
layer = lambda x: (torch.nn.functional.linear(x, weight) * 2).sin().cos()
compiled = legato.jit(layer)
results = [compiled(x) for _ in range(16)]
print(torch.ops.mkldnn._is_mkldnn_bf16_supported(), all(torch.equal(one, results[1]) for one in results[1:10]))
print(legato.stats(compiled).native_statements, legato.explain(compiled).segments[0].ops[0].reason)
"""


def test_a_product_that_the_framework_computes_faster_is_left_to_it():
    """The baseline kernels stand for a processor that ours were not tuned for."""
    run = python("-c", RACE, LEGATO_ISA="baseline")
    assert run.returncode == 0, run.stderr
    if run.stdout.startswith("False"):
        pytest.skip("PyTorch has no fast bfloat16 here")
    assert run.stdout.startswith("True True")
    assert "measured to be faster" in run.stdout
