"""A short run of the checks over whole signatures, and cases in which a rule could assume too much."""

import contextlib
import os
import re
from pathlib import Path

import numpy as np
import pytest
from native_support import Framework, assert_all_native, compare
from scenarios import run_python

import legato
from legato._core import testing


def run_module(module, *arguments):
    folders = [os.environ.get("PYTHONPATH", ""), *map(str, Path(__file__).parents[:2])]
    code = f"import sys\nfrom {module} import main\nsys.argv[1:] = {list(arguments)}\nsys.exit(main())"
    run = run_python(code, PYTHONPATH=os.pathsep.join(folders), OMP_NUM_THREADS="1")
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.parametrize("name", ["numpy", "paddle"])
def test_every_rule_runs_natively_and_equals_eager(name):
    pytest.importorskip(name)
    assert re.search(r" 0 differ; \d{3} rules ran", run_module("signatures.check", name, "--count", "6"))


def test_torchs_own_samples_equal_eager():
    pytest.importorskip("torch")
    output = run_module("fuzz.opinfo", "--quick", "--samples", "2", "--variations", "1")
    assert int(re.search(r"(\d+) native, 0 failures", output)[1]) > 1000


def after_ordinary_calls(fw, source, ordinary, odd, **options):
    compiled = compare(fw, fw.function(source, "x"), [lambda: (ordinary(),)] * 3 + [lambda: (odd(),)] * 2, **options)
    assert legato.stats(compiled).native_statements > 0


@pytest.mark.parametrize(("factor", "sizes"), [(0.7, (21, 90)), (1.7, (30, 30))])
def test_paddle_resizes_by_a_factor_in_float64(factor, sizes):
    fw = Framework("paddle")
    function = fw.function(f"F.interpolate(x * 2, scale_factor={factor}, mode='nearest') + 1", "x")
    assert_all_native(compare(fw, function, [lambda: (fw.random(1, 1, 2, *sizes),)] * 3, exact=True))


def test_torch_finds_the_places_of_a_long_signal_in_float32():
    fw = Framework("torch")
    function = fw.function("F.interpolate(x, size=160_000, mode='linear') * 0.5", "x")
    assert_all_native(compare(fw, function, [lambda: (fw.random(1, 1, 1, 441_000),)] * 3))


@pytest.mark.parametrize("name", ["torch", "paddle"])
@pytest.mark.parametrize("masked", [slice(None), slice(40, 41)], ids=["all filters", "one filter"])
def test_a_pixel_under_a_zero_weight_is_not_seen(name, masked):
    fw, generator = Framework(name), np.random.default_rng(0)
    weight = generator.normal(size=(64, 64, 3, 3)).astype("float32") / 50
    weight[masked, :, 2] = weight[masked, :, 1, 1:] = 0
    function = fw.function("F.conv2d(x, w, padding=1) + 1", "x, w")
    compiled = legato.jit(function)
    for _ in range(3):
        x = generator.normal(size=(1, 64, 16, 16)).astype("float32")
        x[:, :, 11:] = x[:, :, 10, 11:] = -1e9
        got, want = (one(fw.tensor(x), fw.tensor(weight)).numpy()[:, masked, 10, :12] for one in (compiled, function))
        np.testing.assert_allclose(got, want, atol=1e-4)
    assert_all_native(compiled)


@pytest.mark.parametrize(
    "source", ["lib.add(x * 0.1, x, alpha=-0.1)", "lib.addcmul(-(x * x), x, x)", "lib.lerp(x * 3, x, 0.3)"]
)
def test_torchs_scaled_sums_round_as_it_does(source):
    fw = Framework("torch")
    assert_all_native(compare(fw, fw.function(source, "x"), [lambda: (fw.random(1, 64, 64) * 1000,)] * 3, exact=True))


@pytest.mark.parametrize("change", ["mask", "kernel"])
def test_attention_has_the_layout_of_the_kernel_that_torch_picks(change):
    fw = Framework("torch")
    from torch.nn.attention import SDPBackend, sdpa_kernel

    function = fw.function("y = x.transpose(1, 2) * 2; F.scaled_dot_product_attention(y, y, y, mask)", "x, mask")
    x, mask = fw.random(1, 2, 5, 3, 8), fw.random(2, 1, 3, 5, 5)
    with fw.lib.no_grad():
        compiled = compare(fw, function, [lambda: (x, mask)] * 3)
        assert_all_native(compiled)
        mask.requires_grad_(change == "mask")
        with sdpa_kernel(SDPBackend.MATH) if change == "kernel" else contextlib.nullcontext():
            assert [compiled(x, mask).stride() for _ in range(3)] == [function(x, mask).stride()] * 3


def test_torch_pools_a_broadcast_batch_into_rows():
    fw = Framework("torch")
    odd = fw.random(1, 27).as_strided((2, 3, 9), (0, 1, 3))
    after_ordinary_calls(fw, "F.avg_pool1d(x, 3), x * 2 + x + 1", lambda: fw.random(1, 2, 3, 9), lambda: odd)


def test_torchs_finfo_follows_the_default_type():
    fw = Framework("torch")
    compiled = legato.jit(fw.function("(x * 0).clamp(min=lib.finfo().eps)", "x"), fullgraph=True)
    assert [compiled(fw.random(1, 1)).item() for _ in range(3)] == [2**-23] * 3
    fw.lib.set_default_dtype(fw.lib.float64)
    try:
        assert [compiled(fw.random(1, 1)).item() for _ in range(3)] == [2**-52] * 3
    finally:
        fw.lib.set_default_dtype(fw.lib.float32)
    assert legato.stats(compiled).replays == 4


def test_paddle_passes_a_parameters_stop_gradient_on_in_an_assignment():
    fw = Framework("paddle")
    compiled = legato.jit(fw.function("copy[:] = weight; (copy + 1) * 2", "copy, weight"))
    for weight in (fw.random(1, 4, 4), fw.lib.nn.Linear(4, 4).weight, fw.random(1, 4, 4).requires_grad_()):
        for _ in range(3):
            copy = fw.lib.zeros([4, 4])
            with fw.lib.no_grad():
                compiled(copy, weight)
            assert copy.stop_gradient == weight.stop_gradient
    assert legato.stats(compiled).native_statements > 0


@pytest.mark.parametrize("write", ["y[:600:2] = y[:300]", "y[:300] = y[:600:2]", "y[1:] = y[:-1]", "y[:] = y[::-1]"])
def test_numpy_assigns_between_overlapping_slices_in_its_own_way(write):
    fw = Framework("numpy")
    function = fw.function(f"y = abs(x * 2 - x) + 1; {write}; y * 2", "x")
    assert legato.stats(compare(fw, function, [lambda: (fw.random(1, 900),)] * 3, exact=True)).native_statements > 0


def test_numpy_refuses_to_write_to_a_broadcast_even_what_is_there():
    source, odd = "x[:] = x[::-1]; (x + 1) * 2", lambda: np.broadcast_to(np.ones(2), (2, 2))
    after_ordinary_calls(Framework("numpy"), source, lambda: np.ones((2, 2)), odd)


def test_a_result_inherits_the_metadata_of_a_dtype():
    compiled = legato.jit(lambda x: np.zeros(2, x.dtype))
    for metadata in (None, None, None, {"unit": "m"}, {"unit": "s"}):
        dtype = np.dtype("i4", metadata=metadata) if metadata else np.dtype("i4")
        assert compiled(np.ones(2, dtype)).dtype.metadata == metadata
    assert legato.stats(compiled).replays >= 2


@pytest.mark.parametrize(
    ("source", "ordinary", "odd"),
    [
        ("F.leaky_relu(x * 2, 0.0)", np.float32([1]), np.float32([-np.inf])),
        ("x.repeat_interleave(2, 0).tile([2])", np.float32([1]), np.array([True])),
        ("F.embedding(lib.zeros([1], 'int64'), x) * 2", np.float32([[1]]), np.int64([[1]])),
        ("(x + x) * x, lib.full_like(x, 2**53 + 1) + x", np.int64([1]), np.int64([2])),
    ],
)
def test_paddles_corners(source, ordinary, odd):
    fw = Framework("paddle")
    after_ordinary_calls(fw, source, lambda: fw.tensor(ordinary), lambda: fw.tensor(odd), exact=True)


def test_paddle_counts_a_write_to_a_reshaped_copy(unchecked):
    fw = Framework("paddle")
    function = fw.function("x.T.reshape([-1])[0] = 7.0; (x + 1) * 2", "x")
    compiled = legato.jit(function)
    for _ in range(3):
        ours, eagers = fw.random(1, 2, 2), fw.random(1, 2, 2)
        assert compiled(ours).tolist() == function(eagers).tolist()
        assert ours.inplace_version == eagers.inplace_version
    assert legato.stats(compiled).native_statements > 0


def test_empty_memory_is_filled_in_deterministic_mode():
    torch = pytest.importorskip("torch")
    compiled = legato.jit(lambda x: (x * 2 + 1, torch.empty_like(x)))
    checks = testing.set_self_checks(False)  # they would compare the empty memory
    try:
        for _ in range(3):
            compiled(torch.rand(5))
        assert legato.stats(compiled).native_statements > 0
        torch.use_deterministic_algorithms(True)
        assert all(compiled(torch.rand(5))[1].isnan().all() for _ in range(3))
    finally:
        torch.use_deterministic_algorithms(False)
        testing.set_self_checks(checks)
