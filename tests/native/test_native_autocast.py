"""Under autocast, and with gradients of halves."""

import contextlib
import copy

import pytest
from scenarios import default_settings

import legato
from legato.backends.native._primitives import backward_runs

torch = pytest.importorskip("torch")
nn = torch.nn
F = nn.functional


@pytest.fixture(autouse=True)
def needs_our_products():
    from legato.backends.native.torch.rounding import HAS_MATRIX_UNIT

    if HAS_MATRIX_UNIT:
        pytest.skip("this processor's matrix instructions are left to PyTorch")
    torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(4, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU(), nn.AvgPool2d(2))
        self.norm, self.parts, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)
        self.places = nn.Embedding(16, 16)

    def forward(self, x):
        x = self.image(x).flatten(2).mT + self.places(torch.arange(16))
        parts = self.parts(self.norm(x)).view(-1, 16, 3, 2, 8).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*parts.unbind(), is_causal=True).transpose(1, 2).flatten(2)
        logits = self.out(F.gelu(self.out(mixed)) + x)
        return logits, F.cross_entropy(logits.flatten(0, 1), torch.arange(logits.shape[0] * 16) % 16)


def gradients(model):
    return torch.cat([weight.grad.flatten().double() for weight in model.parameters()])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("way", ["autocast", "converted"])
def test_results_and_gradients_are_as_exact_as_eagers(dtype, way):
    plain = Block().eval() if way == "converted" else Block()
    plain = plain.to(dtype) if way == "converted" else plain
    exact, compiled = copy.deepcopy(plain).double(), legato.jit(copy.deepcopy(plain))
    errors, before = torch.zeros(2, 2), backward_runs()
    with default_settings():
        for _ in range(8):
            x = torch.randn(6, 4, 8, 8).to(dtype if way == "converted" else torch.float32)
            found = []
            for model, given in ((exact, x.double()), (plain, x), (compiled, x)):
                model.zero_grad()
                with torch.autocast("cpu", dtype, enabled=way == "autocast"):
                    logits, loss = model(given)
                loss.backward()
                found.append((logits.detach(), gradients(model), loss.dtype))
            assert (found[1][0].dtype, found[1][2]) == (found[2][0].dtype, found[2][2])
            errors += torch.tensor([[(one[i] - found[0][i]).abs().mean() for i in range(2)] for one in found[1:]])
    assert (errors[1] <= 1.1 * errors[0]).all(), errors
    assert backward_runs() - before >= 6


def scenario(jit, inside):
    """Small integers, so that every result is exact."""
    layer = nn.Linear(8, 8)
    with torch.no_grad():
        for weight in layer.parameters():
            weight.copy_(torch.randint(-2, 3, weight.shape))

    def forward(x):
        with torch.autocast("cpu") if inside else contextlib.nullcontext():
            return layer(layer(x * 2).relu().clamp(max=4)) + 1

    function = jit(forward)

    def call():
        y = function(torch.randint(-2, 3, (3, 8)).float())
        if y.requires_grad:
            y.sum().backward()
        return y.dtype, y.tolist(), None if layer.weight.grad is None else layer.weight.grad.tolist()

    for mode in (torch.no_grad, torch.enable_grad, torch.inference_mode):
        for options in ({"enabled": False}, {}, {"cache_enabled": False}, {"dtype": torch.float16}):
            with mode(), torch.autocast("cpu", **options):
                for _ in range(3):
                    yield call()
                    layer.weight.data.neg_()  # which a copy in autocast's cache does not follow
    layer.requires_grad_(False)
    with torch.autocast("cpu"):
        for _ in range(3):
            yield call()
            layer.weight.neg_()


@pytest.mark.parametrize("inside", [False, True])
def test_a_weight_is_as_fresh_or_as_stale_as_in_eager(inside):
    def run(jit):
        torch.manual_seed(1)
        return list(scenario(jit, inside))

    wanted = run(lambda function: function)
    assert run(legato.jit) == wanted
    assert legato.stats().native_statements > 150


def test_an_op_that_autocast_reaches_into_is_left_to_it():
    cell = nn.GRUCell(4, 4).requires_grad_(False)
    compiled = legato.jit(lambda x: cell(x.sin()).cos())
    for is_on in (False, False, False, True, True):
        x = torch.randn(2, 4)
        with torch.autocast("cpu", enabled=is_on):
            torch.testing.assert_close(compiled(x), cell(x.sin()).cos())
    assert legato.stats().native_statements > 0
    assert "autocast changes" in str(legato.explain(compiled).segments[0].programs[0])
