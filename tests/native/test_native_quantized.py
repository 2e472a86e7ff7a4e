"""Models that were quantized by PyTorch or by torchao."""

import gc
import textwrap
import weakref

import pytest
from native_support import assert_all_native, programs
from scenarios import run_python

import legato

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|DEPRECATED)")


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def dynamic(depth, columns, bias=True, **options):
    layers = nn.Sequential(nn.Linear(depth, columns, bias), nn.ReLU(), nn.Linear(columns, 5, bias))
    return torch.ao.quantization.quantize_dynamic(layers, **options)


def has_kernel():
    return torch.cpu._is_avx2_supported() and not torch.cpu._is_amx_tile_supported()


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 64, 48), (5, 7, 3), (37, 1030, 100), (200, 130, 700)])
def test_a_dynamic_layer_gives_eagers_bits(rows, depth, columns, by_column):
    spec = {nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig} if by_column else None
    compiled = legato.jit(lambda model, x: model(x * 2))
    for model in (dynamic(depth, columns, qconfig_spec=spec), dynamic(depth, columns, qconfig_spec=spec)):
        for x in (torch.randn(2, rows, depth), torch.rand(2, rows, depth), -torch.rand(2, rows, depth)):
            assert torch.equal(compiled(model, x), model(x * 2))
    assert legato.stats(compiled).recordings <= 2
    assert not legato.explain(compiled).boundaries
    if has_kernel():
        assert_all_native(compiled)


@pytest.mark.skipif(not torch.cpu._is_avx512_supported() or not has_kernel(), reason="it tries the narrower sets")
@pytest.mark.parametrize("packing", ["AVX2", "AVX512"])
def test_weights_that_were_packed_for_other_instructions(packing):
    program = """
        import torch, legato
        layer = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(530, 75)))
        compiled = legato.jit(lambda x: layer(x * 2))
        for rows in (1, 1, 1, 6, 29, 3):
            x, before = torch.randn(rows, 530), legato.stats(compiled).native_statements
            assert torch.equal(compiled(x), layer(x * 2))
        assert legato.stats(compiled).native_statements > before
        assert "left to replay" not in str(legato.explain(compiled).segments[-1].programs)
    """
    done = run_python(textwrap.dedent(program), FBGEMM_ENABLE_INSTRUCTIONS=packing, LEGATO_RECORD_ALL="1")
    assert done.returncode == 0, done.stderr


def test_unusual_inputs_and_layers_are_left_to_pytorch():
    compiled = legato.jit(lambda model, x: model(x * 2))
    models = [dynamic(8, 8, bias=False), dynamic(8, 8, dtype=torch.float16), dynamic(8, 8)]
    for model in models:
        model(torch.ones(1, 8))  # which sets its op up
        for x in (torch.randn(3, 8), torch.randn(3, 8), torch.zeros(3, 8), torch.randn(3, 8) * 1e-9):
            assert torch.equal(compiled(model, x), model(x * 2))
    with pytest.raises(RuntimeError, match="number of rows"):
        compiled(models[-1], torch.randn(3, 7))
    assert not legato.explain(compiled).boundaries
    assert legato.stats(compiled).replays >= 9


def test_new_weights_and_a_changed_bias_are_seen_and_old_weights_are_freed():
    model = dynamic(16, 16)
    compiled = legato.jit(lambda x: model(x * 2))
    for _ in range(4):
        x = torch.randn(2, 16)
        assert torch.equal(compiled(x), model(x * 2))
        model[0].bias().add_(1)
        assert torch.equal(compiled(x), model(x * 2))
        old = weakref.ref(model[0]._packed_params._packed_params)
        model.load_state_dict(dynamic(16, 16).state_dict())
        gc.collect()
        assert old() is None
    assert legato.stats(compiled).replays >= 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_products_with_packed_weights(rows, dtype):
    def product(x, bytes_, scales, nibbles, pairs):
        widened = torch.mm(x, bytes_.t().to(x.dtype)) * scales
        return (
            torch._weight_int8pack_mm(x, bytes_, scales),
            torch.ops.aten._weight_int4pack_mm_for_cpu(x, nibbles, 32, pairs),
            widened,
        )

    compiled = legato.jit(product)
    for _ in range(3):
        nibbles = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (192, 320), dtype=torch.int32), 1)
        arguments = (
            torch.randn(rows, 320).to(dtype),
            torch.randint(-128, 128, (100, 320), dtype=torch.int8),
            (torch.rand(100) / 100).to(dtype),
            nibbles,
            torch.randn(10, 192, 2).to(dtype),
        )
        for got, want in zip(compiled(*arguments), product(*arguments), strict=True):
            torch.testing.assert_close(got, want, rtol=0, atol=want.abs().max() * max(torch.finfo(dtype).eps, 1e-5))
    if not torch.cpu._is_amx_tile_supported():
        assert_all_native(compiled)
        assert ("[320, 100 by 1, 320] = copy" in programs(compiled)[0]) == (rows > 8)


class Quantized(torch.Tensor):
    """It holds no elements of its own, like torchao's."""

    calls = 0

    def __new__(cls, weight):
        return torch.Tensor._make_wrapper_subclass(cls, weight.shape, dtype=weight.dtype)

    def __init__(self, weight):
        self.scale = weight.abs().amax(1) / 127
        self.bytes = (weight / self.scale[:, None]).round().to(torch.int8)

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        Quantized.calls += 1
        if func is nn.functional.linear:
            x, weight, bias = args
            assert x.shape[-1] == weight.shape[1]
            return (x @ weight.bytes.t().to(weight.dtype) * weight.scale).view(-1, weight.size()[0]) + bias
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError(func)


def test_a_subclass_that_overrides_linear_is_followed():
    def layer(x, weight, bias):
        return nn.functional.linear(x, weight, bias).tanh()

    compiled = legato.jit(layer, fullgraph=True)
    for columns in (6, 6, 6, 9, 9):
        arguments = torch.randn(2, 8), Quantized(torch.randn(columns, 8)), torch.randn(columns)
        found = []
        for function in (layer, compiled):
            Quantized.calls = 0
            found.append((function(*arguments), Quantized.calls))
        torch.testing.assert_close(*found)
    assert_all_native(compiled)
    assert torch._C._is_torch_function_enabled()


def test_a_subclass_still_gets_the_calls_that_are_not_followed():
    compiled = legato.jit(lambda x, weight: (weight.shape, nn.functional.linear(x, weight, x[0])))
    arguments = torch.randn(2, 8), Quantized(torch.randn(8, 8))
    for _ in range(3):
        assert compiled(*arguments)[0] == (8, 8)
    with torch._C.DisableTorchFunctionSubclass(), pytest.raises(NotImplementedError):
        compiled(*arguments)
    with pytest.raises(AssertionError):
        compiled(torch.randn(2, 7), arguments[1])
    assert legato.stats(compiled).replays >= 1
    assert torch._C._is_torch_function_enabled()


@pytest.mark.parametrize("bits", [8, 4])
def test_torchao(bits):
    quantization = pytest.importorskip("torchao.quantization")
    model = nn.Sequential(nn.Linear(256, 128), nn.GELU(), nn.Linear(128, 64, bias=False)).bfloat16()
    int4 = pytest.importorskip("torchao.prototype.quantization.int4")
    quantization.quantize_(
        model, quantization.Int8WeightOnlyConfig() if bits == 8 else int4.PrototypeInt4WeightOnlyConfig(group_size=32)
    )
    compiled = legato.jit(lambda x: model(x), fullgraph=True)
    for rows in (1, 1, 1, 20, 20, 20):
        x = torch.randn(2, rows, 256).bfloat16()
        torch.testing.assert_close(compiled(x), model(x), atol=0.01, rtol=0.02)
    assert_all_native(compiled)
