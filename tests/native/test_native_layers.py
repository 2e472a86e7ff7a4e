"""Whole layers: what is fused, and how far the results are from those in float64."""

import copy

import numpy as np
import pytest
from native_support import Framework, assert_all_native, compare, programs

import legato

WRITTEN_OUT = "F.softmax({scores}, -1) @ {values}"
REPEATED = "k[:, :1, None].expand([2, 1, 3, 9, 8]).reshape([2, 3, 9, 8])"


@pytest.fixture(params=["torch", "paddle"])
def fw(request):
    return Framework(request.param)


def listing(fw, source, parameters, *shapes):
    makers = [lambda seed=seed: [fw.random(seed + i, *shape) for i, shape in enumerate(shapes)] for seed in range(3)]
    compiled = compare(fw, fw.function(source, parameters), makers)
    assert_all_native(compiled)
    return programs(compiled)[0]


@pytest.mark.parametrize(
    ("scores", "values"),
    [
        ("q @ k.mT", "k"),
        ("q @ k.mT / 3 + m", "k[..., :5]"),
        ("(q @ k.mT * 0.3).masked_fill(m > 0, -1e9)", "k"),
        ("q[0] @ k[0].mT + m", "k[1]"),
        (f"q @ {REPEATED}.mT", "k"),
    ],
)
def test_written_out_attention_is_one_kernel(fw, scores, values):
    source = WRITTEN_OUT.format(scores=scores, values=values)
    plan = listing(fw, source, "q, k, m", (2, 3, 60, 8), (2, 3, 9, 8), (60, 9))
    assert plan.count("call |") == 1 and "attention" in plan and ("copy" not in plan or fw.name == "paddle")


def test_written_out_attention_keeps_its_nan(fw):
    function = fw.function(WRITTEN_OUT.format(scores="q @ q.mT + m", values="q"), "q, m")
    masks = [np.full((4, 4), value, "float32") for value in (0, 0, 0, -np.inf)]
    compiled = compare(fw, function, [lambda m=m: (fw.random(1, 2, 4, 3), fw.tensor(m)) for m in masks])
    assert "attention" in programs(compiled)[0]


def test_products_take_their_epilogues(fw):
    plan = listing(fw, "F.gelu(x @ w + b) @ w.T + x", "x, w, b", (2, 7, 5), (5, 6), (6,))
    assert (plan.count("call |"), plan.count("loop |")) == (2, 0)


def test_repeated_work_is_done_once(fw):
    source = "a = lib.exp(y @ y) + lib.sin(x); x[0] = 1.0; a + lib.exp(y @ y) + lib.sin(x)"
    plan = listing(fw, source, "x, y", (4, 4), (4, 4))
    assert [plan.count(name) for name in ("matmul", "exp", "sin")] == [1, 1, 2]


def test_channels_last_needs_no_copies_between_layers():
    fw = Framework("torch")
    source = "F.conv2d(F.relu(F.conv2d(x.permute(0, 3, 1, 2), w) + b), w)"
    plan = listing(fw, source, "x, w, b", (2, 9, 9, 4), (4, 4, 3, 3), (4, 1, 1))
    assert (plan.count("call |"), plan.count("loop |")) == (2, 2)


def test_weights_that_are_not_aligned():
    fw = Framework("torch")
    stored = bytearray(b"." + np.linspace(-1, 1, 40 * 33, dtype="float32").tobytes())
    weight = fw.lib.frombuffer(stored, dtype=fw.lib.float32, offset=1).view(40, 33)
    function = fw.function("(x @ w).sum(0) + w.argmax(0) + w[3].double().float()", "x, w")
    assert_all_native(compare(fw, function, [lambda: (fw.random(1, 5, 40), weight)] * 3))


TORCH_LAYERS = {
    "nn.LSTM(6, 5, 2, bidirectional=True, batch_first=True)": (3, 7, 6),
    "nn.LSTM(6, 5, bias=False)": (7, 3, 6),
    "nn.GRU(6, 5, 2, bidirectional=True)": (7, 3, 6),
    "nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)": (3, 7, 8),
    "nn.TransformerEncoderLayer(8, 2, 16, activation='gelu', batch_first=True, norm_first=True)": (3, 7, 8),
    "nn.TransformerEncoderLayer(8, 2, 16)": (7, 3, 8),
    "nn.MultiheadAttention(8, 2, batch_first=True)": (3, 7, 8),
}


@pytest.mark.parametrize("source", TORCH_LAYERS)
def test_layers_that_are_one_op(source):
    fw = Framework("torch")
    layer = eval(source, {"nn": fw.lib.nn}).eval()

    def function(x):
        x = x * 2 + 1
        return layer(x, x, x) if "Multihead" in source else layer(x)

    with fw.lib.no_grad():
        makers = [lambda seed=seed: (fw.random(seed, *TORCH_LAYERS[source]),) for seed in range(3)]
        assert_all_native(compare(fw, function, makers))


def torch_networks(nn):
    block = [nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()]
    return {
        "convolutions": (nn.Sequential(*block, nn.Conv2d(64, 64, 5, groups=64), nn.Conv2d(64, 8, 1)), (2, 64, 20, 20)),
        "winograd": (nn.Sequential(nn.Conv2d(256, 64, 3), nn.ReLU()), (1, 256, 16, 16)),
        "transformer": (nn.TransformerEncoderLayer(128, 4, 512, activation="gelu"), (50, 2, 128)),
        "one row": (nn.Sequential(nn.Linear(4096, 512), nn.Tanh(), nn.Linear(512, 512), nn.Softmax(-1)), (1, 4096)),
        "many rows": (nn.Sequential(nn.Linear(2048, 64), nn.SiLU(), nn.LayerNorm(64)), (200, 2048)),
        "norms": (nn.Sequential(nn.GroupNorm(4, 16), nn.Mish(), nn.RMSNorm(900)), (3, 16, 900)),
    }


@pytest.mark.parametrize("name", ["convolutions", "winograd", "transformer", "one row", "many rows", "norms"])
def test_the_error_is_at_most_twice_eagers_and_always_the_same(name):
    fw = Framework("torch")
    fw.lib.manual_seed(0)
    net, shape = torch_networks(fw.lib.nn)[name]
    compiled, x = legato.jit(net.eval()), fw.random(1, *shape)
    with fw.lib.no_grad():
        exact = copy.deepcopy(net).double()(x.double())
        eager, *replays = (compiled(x) for _ in range(4))
    assert legato.stats(compiled).native_statements > 0
    assert all(fw.lib.equal(replay, replays[0]) for replay in replays)
    assert (replays[0] - exact).norm() <= 2 * (eager - exact).norm()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("rows", [1, 4, 70])
def test_a_block_in_halves_is_as_close_to_float64_as_eagers(dtype, rows):
    fw = Framework("torch")
    from legato.backends.native.torch.rounding import HAS_MATRIX_UNIT

    if HAS_MATRIX_UNIT and dtype == "bfloat16" and rows > 4:
        pytest.skip("such products are left to the processor's matrix instructions")
    function = fw.function(
        "q, k, v = F.linear(x, into, bias).view(1, -1, 3, 4, 16).permute(2, 0, 3, 1, 4); "
        "y = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(x.shape); "
        "F.silu(y @ out) + x",
        "x, into, bias, out",
    )
    compiled, errors = legato.jit(function), []
    for seed in range(0, 80, 4):
        sizes = (1, rows, 64), (192, 64), (192,), (64, 64)
        halves = [
            (fw.random(seed + i, *one) / (8 if i else 1)).to(getattr(fw.lib, dtype)) for i, one in enumerate(sizes)
        ]
        exact = function(*(one.double() for one in halves))
        errors.append([float((one(*halves) - exact).norm()) for one in (compiled, function)])
    assert_all_native(compiled)
    ours, eagers = map(sum, zip(*errors[1:], strict=True))
    assert ours <= 1.03 * eagers


def test_the_usual_layers_run_natively(fw):
    """A layer may call its op in another way than the function of the same name does."""
    nn = fw.lib.nn
    names = "ELU GELU Hardsigmoid Hardswish Hardtanh LeakyReLU Mish PReLU ReLU ReLU6 Sigmoid Softplus Tanh Dropout"
    layers = [getattr(nn, name)() for name in names.split()] + [nn.Softmax(1), nn.LayerNorm(6), nn.GroupNorm(2, 4)]
    if fw.name == "paddle":
        layers += [nn.Silu(), nn.Swish(), *(nn.BatchNorm(4, act=name) for name in (None, "relu", "hard_swish"))]
    for layer in layers:
        layer.eval()
        with fw.lib.no_grad():
            compiled = compare(fw, lambda x, f=layer: f(x * 2 + 1) - x, [lambda: (fw.random(1, 2, 4, 6, 6),)] * 3)
        assert_all_native(compiled)
        legato.reset()
