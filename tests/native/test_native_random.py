"""A seeded, quick run of the kernel fuzzer, and the smallest regions of what it has found."""

import importlib.util
import itertools
import os
import re
from pathlib import Path

import numpy as np
import pytest
from native_support import FRAMEWORKS, Framework, assert_all_native, compare
from scenarios import run_python

import legato


def fuzz(*arguments, before=""):
    code = f"import sys\nfrom fuzz import regions\n{before}\nsys.argv[1:] = {list(arguments)}\nsys.exit(regions.main())"
    return run_python(
        code, PYTHONPATH=os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(Path(__file__).parents[1])])
    )


def test_random_regions_equal_eager():
    names = [name for name in FRAMEWORKS if importlib.util.find_spec(name)]
    run = fuzz("--count", "540", "--batch", "90", "--frameworks", *names)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(re.search(r"(\d+) ran natively", run.stdout)[1]) > 350


@pytest.mark.parametrize("name", ["torch", "paddle"])
def test_random_regions_have_eagers_gradients(name):
    pytest.importorskip(name)
    run = fuzz("--gradients", "--count", "200", "--batch", "100", "--frameworks", name)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(re.search(r"(\d+) ran natively", run.stdout)[1]) > 50


def test_a_difference_is_shrunk():
    wrong_rule = """
start = regions.Batch.start
def start_wrongly(batch):
    start(batch)
    from legato.backends.native import arithmetic
    arithmetic.MIRRORED["ge"] = "lt"
regions.Batch.start = start_wrongly
"""
    run = fuzz("--count", "2000", "--frameworks", "numpy", before=wrong_rule)
    steps = re.findall(r"v\d+ = .*", run.stdout)
    assert run.returncode == 1 and 1 <= len(steps) <= 2 and any(">=" in step for step in steps), run.stdout


@pytest.mark.parametrize("source", ["x.astype('float64')", "lib.copy(x)", "lib.asarray(x, 'int32')"])
def test_numpy_copies_a_broadcast_axis_last(source):
    fw = Framework("numpy")
    function = fw.function(f"{source}, x * 2 + 1 + x", "x")
    assert_all_native(compare(fw, function, [lambda: (np.broadcast_to(fw.random(1, 3), (2, 3)),)] * 3, exact=True))


def test_numpy_picks_from_a_broadcast_array_in_its_own_order():
    fw = Framework("numpy")
    function = fw.function("lib.sort(x * 2 + 1), lib.broadcast_to(x, (2, 4, 3))[..., i % 3]", "x, i")
    compiled = compare(fw, function, [lambda: (fw.random(1, 4, 3), np.array([0, 5]))] * 3, exact=True)
    assert legato.stats(compiled).native_statements > 0


@pytest.mark.parametrize("source", ["x.sum()", "x @ lib.ones(x.shape)", "x[None] @ lib.ones((x.size, 9))"])
def test_numpy_hears_of_infinities_that_cancel_in_any_order(source):
    def make(places):
        x = np.ones(40)
        x[places] = [np.nan, np.inf, -np.inf][: len(places)]
        return (x,)

    fw = Framework("numpy")
    orders = [[], [], *(np.random.default_rng(seed).permutation(40)[:3] for seed in range(40))]
    makers = [lambda places=places: make(places) for order in orders for places in (order, [])]
    assert legato.stats(compare(fw, fw.function(f"{source} + 1", "x"), makers)).native_statements > 0


@pytest.mark.parametrize(
    ("source", "x", "y"),
    [
        ("F.batch_norm(x, y * y, y * y)", ((1, 2, 1, 2), (1, 1, 2, 2)), ((2,), (1,))),
        ("F.batch_norm(x.half(), y.half()[::2], (y * y).half()[::2])", ((1, 2, 1, 2), (1, 1, 2, 2)), ((4,), (1,))),
        ("F.interpolate(F.batch_norm(x, y[::2], (y * y)[::2]), (2, 2))", ((1, 2, 1, 1), (2, 1, 2, 2)), ((4,), (1,))),
        ("lib.cat([x[y.long() * 0, y.long() * 0]] * 2, 3)", ((1, 2, 2, 1, 1), (4, 2, 1, 2, 2)), ((1,), (1,))),
        ("x[..., y.long() * 0]", ((2, 4), (4, 1)), ((2, 1), (1, 2))),
        ("x + x + x, F.pad(x, (2, 1))", ((1, 1, 2, 1, 1), (2, 1, 1, 1, 1)), ((2,), (1,))),
        ("F.conv1d(x, y, None, 1, 1)", ((4, 1, 1), (1, 1, 1)), ((3, 1, 2), (2, 1, 1))),
        ("x < y.double()", ((1, 2), (1, 1)), ((2, 1, 1), (1, 2, 2))),
        ("F.conv2d(F.pad(x, [1, 1, 0, 1]), y)", ((1, 1, 2, 3), (6, 1, 3, 1)), ((2, 1, 2, 2), (4, 4, 2, 1))),
        ("y - x.reciprocal()", ((1, 1, 3, 1), (1, 3, 1, 1)), ((2, 1, 1), (6, 6, 1))),
        ("F.group_norm(3 / x.half(), 1)", ((1, 2, 2, 1), (1, 1, 2, 4)), ((2,), (1,))),
        ("F.conv1d(x.gather(1, (x * 0).long()).half(), y.half())", ((2, 1, 4), (4, 4, 1)), ((3, 1, 2), (2, 2, 1))),
    ],
)
def test_the_strides_of_unit_axes_decide_torchs_layouts(source, x, y):
    fw = Framework("torch")
    makers = [lambda: (fw.random(1, 8).as_strided(*x), fw.random(2, 8).as_strided(*y))] * 3
    compiled = compare(fw, fw.function(f"lib.cummax(y * 2 + y - 1, 0)[0], {source}", "x, y"), makers)
    assert legato.stats(compiled).native_statements > 0


@pytest.mark.parametrize(
    ("source", "odd"),
    [("F.softmax(x)", np.nan), ("F.softmax(x)", np.inf), ("x ** 3", -np.inf), ("x ** -1", -0.0), ("x.rsqrt()", 1e-40)],
)
def test_paddle_keeps_its_own_way_with_special_values(source, odd):
    fw = Framework("paddle")
    makers = [lambda value=value: (fw.tensor(np.float32([value] + [1] * 31)),) for value in (2, 2, 2, odd)]
    assert legato.stats(compare(fw, fw.function(f"{source} + 1", "x"), makers)).native_statements > 0


@pytest.mark.parametrize(
    "source",
    [
        "F.scaled_dot_product_attention(y[:, :, :2], y, x, is_causal=True)",
        "F.interpolate(x[:, :, -1:, -1:], [6, 5], mode='bilinear')",
    ],
)
def test_torch_multiplies_an_infinity_by_zero_in_its_own_places(source):
    def make(last):
        x = fw.random(1, 1, 2, 9, 4)
        x[..., -1, -1] = last
        return x, fw.random(2, 1, 2, 9, 4)

    fw = Framework("torch")
    makers = [lambda last=last: make(last) for last in (1, 1, 1, np.inf, np.nan)]
    assert legato.stats(compare(fw, fw.function(f"{source} + 1", "x, y"), makers)).native_statements > 0


def test_torch_does_not_square_a_vector_of_one_element():
    fw = Framework("torch")
    assert_all_native(
        compare(fw, fw.function("lib.linalg.vector_norm(x + 1e30)", "x"), [lambda: (fw.random(1, 1),)] * 3)
    )


@pytest.mark.parametrize(
    "source", ["x * y", "x.astype('float64').std((0, 1)) + 1", "lib.broadcast_to(y, x.shape).sum(0)"]
)
def test_numpys_broadcast_axes_have_no_say_in_a_results_order(source):
    fw = Framework("numpy")
    for order in itertools.permutations(range(4)):

        def make(order=order):
            x = np.broadcast_to(np.arange(8, dtype="int32").reshape(2, 1, 2, 2), (2,) * 4).transpose(order)
            return x, fw.random(1, 2, 2, 2, 2).T

        function = fw.function(f"{source}, lib.broadcast_to(y[:1], y.shape).transpose({order}).std((3, 1))", "x, y")
        assert legato.stats(compare(fw, function, [make] * 3)).native_statements > 0


def test_numpy_hears_what_its_blas_makes_of_an_infinity():
    fw = Framework("numpy")

    def make(last):
        x, y = fw.random(1, 2, 2), fw.random(2, 2, 1, 2, 5)
        x[-1, -1] = y[-1, -1, -1, -1] = last
        return x, y

    makers = [lambda last=last: make(last) for last in (1, 1, 1, np.inf)]
    assert legato.stats(compare(fw, fw.function("x @ y + 1", "x, y"), makers)).native_statements > 0


@pytest.mark.parametrize("name", ["torch", "paddle"])
@pytest.mark.parametrize(
    "source",
    [
        "F.conv2d(x, w, padding=1)",
        "F.conv2d(x, w[:, :1], padding=1, groups=4)",
        "F.batch_norm(x, w[:, 1, 1, 1], abs(w[:, 1, 1, 2]), w[:, 0, 0, 0], w[:, 1, 2, 2])",
        "F.group_norm(x, 2, weight=w[:, 0, 0, 0], bias=w[:, 1, 2, 2])",
    ],
)
def test_an_infinite_weight_gives_what_the_framework_makes_of_it(name, source):
    fw = Framework(name)

    def make(first):
        weight = np.random.default_rng(2).normal(size=(4, 4, 3, 3)).astype("float32")
        weight[0, 0, 0, 0] = first
        return fw.random(1, 2, 4, 9, 9), fw.tensor(weight)

    makers = [lambda first=first: make(first) for first in (1, 1, 1, np.inf)]
    assert legato.stats(compare(fw, fw.function(f"{source} + 1", "x, w"), makers)).native_statements > 0


@pytest.mark.parametrize("name", ["torch", "paddle"])
def test_a_mean_whose_square_overflows_gives_what_the_framework_makes_of_it(name):
    fw = Framework(name)
    makers = [lambda mean=mean: (fw.random(1, 2, 4) + mean,) for mean in (0, 0, 0, 2.0**100)]
    assert legato.stats(compare(fw, fw.function("F.layer_norm(x, [4]) + 1", "x"), makers)).native_statements > 0


def test_numpy_hears_of_a_variance_that_overflows_by_its_own_rounding():
    fw = Framework("numpy")
    makers = [lambda mean=mean: (fw.random(1, 31, 1) + mean,) for mean in (0, 0, 0, 1e30)]
    assert legato.stats(compare(fw, fw.function("(x + 1).var(0)", "x"), makers)).native_statements > 0


@pytest.mark.parametrize(
    ("name", "source", "huge"), [("torch", "(x + 1).var(-2)", 1e30), ("paddle", "F.swiglu(x + 1, x - 1)", -3e38)]
)
def test_an_overflow_inside_the_frameworks_op_shows(name, source, huge):
    fw = Framework(name)
    makers = [lambda mean=mean: (fw.random(1, 3, 1) + mean,) for mean in (0, 0, 0, huge)]
    assert legato.stats(compare(fw, fw.function(source, "x"), makers)).native_statements > 0


def test_the_variance_of_equal_huge_numbers_is_numpys():
    fw = Framework("numpy")
    makers = [lambda mean=mean: (fw.random(1, 1, 254).astype("float64") + mean,) for mean in (0, 0, 0, 1e30)]
    assert legato.stats(compare(fw, fw.function("(1 - x).var(-1)", "x"), makers)).native_statements > 0


@pytest.mark.parametrize(
    ("write", "sizes"), [("y[None, None] += x[None, None]", (1, 1, 1, 2)), ("y[:] = x[None]", (2, 3, 4, 1))]
)
def test_paddle_refuses_some_writes_at_some_sizes(write, sizes):
    fw = Framework("paddle")
    makers = [lambda size=size: (fw.random(1, size, size),) for size in sizes]
    function = fw.function(f"y = x * 2 + 1; {write}; y - 1", "x")
    assert legato.stats(compare(fw, function, makers)).native_statements > 0


@pytest.mark.parametrize("name", ["torch", "paddle"])
@pytest.mark.parametrize(
    "source", ["x + 1", "x @ (w[0, 0] + 2)", "F.conv2d(x, w + 2)", "F.conv2d(x, w[:, :1], groups=2)"]
)
def test_gelu_of_a_huge_number_is_the_frameworks(name, source):
    fw = Framework(name)

    def make(first):
        x = np.random.default_rng(1).normal(size=(1, 2, 3, 1)).astype("float32")
        x.flat[0] = first
        return fw.tensor(x), fw.tensor(np.ones((2, 2, 1, 1), "float32"))

    makers = [lambda first=first: make(first) for first in (1, 1, 1, 1e38, 3e38, np.inf)]
    assert legato.stats(compare(fw, fw.function(f"F.gelu({source}) / 2", "x, w"), makers)).native_statements > 0


@pytest.mark.parametrize("source", ["x ** y", "x ** y[:1, :1]"])
def test_numpy_takes_a_root_for_a_half_that_repeats(source):
    fw = Framework("numpy")

    def make(first):
        return np.array([[first, 2.0, 0.0]]), np.broadcast_to(0.5, (1, 3))

    makers = [lambda first=first: make(first) for first in (1.0, 3.0, 4.0, -np.inf)]
    compiled = compare(fw, fw.function(f"lib.sort(x * 2 + x - 1), {source} + 1", "x, y"), makers)
    assert legato.stats(compiled).native_statements > 0


def test_numpy_takes_a_factor_that_repeats_out_of_a_sum():
    fw = Framework("numpy")

    def make(factor):
        return np.broadcast_to(np.array([[factor], [1.0]]), (2, 2)), np.array([[3.0, -1.0], [1.0, 2.0]])

    function = fw.function("lib.sort(y * 2 + y - 1), lib.einsum('ij,ij->i', x, y + y + y) + 1", "x, y")
    makers = [lambda factor=factor: make(factor) for factor in (1.0, 2.0, 3.0, np.inf)]
    with np.errstate(all="ignore"):
        assert legato.stats(compare(fw, function, makers)).native_statements > 0


@pytest.mark.parametrize(
    ("source", "shape", "strides"),
    [
        ("x + y", (1, 2), (1, 1)),
        ("x**1.7, x.lerp(x, 0.8), x.int().clip(-1, 1)", (1, 2), (1, 1)),
        ("x.flip(0), lib.zeros_like(x), F.relu6(x), x.isfinite()", (1, 2, 1), (1, 1, 3)),
        ("x.trunc(), 3 / x.int()", (2, 1, 2), (1, 0, 2)),
        ("F.scaled_dot_product_attention(x, x, x)", (1, 1, 1, 4), (0, 8, 4, 1)),
    ],
)
def test_a_result_has_torchs_strides_along_unit_axes(source, shape, strides):
    fw = Framework("torch")
    makers = [lambda: (fw.random(1, 8).abs().as_strided(shape, strides), fw.random(2, 2))] * 3
    assert_all_native(compare(fw, fw.function(f"y + y + y + y + y + y + y, {source}", "x, y"), makers))
