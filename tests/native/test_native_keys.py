"""Reads and writes by tensors of indices, and by masks."""

import numpy as np
import pytest
from native_support import FRAMEWORKS, Framework, assert_all_native, compare, programs

import legato


@pytest.fixture(params=FRAMEWORKS)
def fw(request):
    return Framework(request.param)


@pytest.fixture
def torch_fw():
    return Framework("torch")


def operands(fw, seed, share=0.5):
    """x and y, a mask for each of x's runs of axes, and indices with repeats that fit any axis."""
    generator = np.random.default_rng(seed)
    masks = (fw.tensor(generator.random(shape) < share) for shape in [(9, 7, 5), (9, 7), (9,), (7,), (7, 5)])
    lists = (fw.tensor(generator.integers(-5, 5, shape)) for shape in [(6,), (6,), (2, 3)])
    return fw.random(seed, 9, 7, 5), fw.random(seed + 99, 9, 7, 5), *masks, *lists


NAMES = "x, y, m012, m01, m0, m1, m12, i, j, k"
FIRST_AXIS = ["m012", "m01", "m0", "i", "k"]
OTHER_AXES = [":, m1", ":, m12", "..., m12", "2, m1", "1:8:2, m1, 1:3", "None, m0", ":, i", "i, j", ":, i, j", "3, k"]


def fresh(fw, shares=(0.5, 0.5, 0.4, 0.6, 0.7)):
    return [lambda seed=seed, share=share: operands(fw, seed, share) for seed, share in enumerate(shares)]


@pytest.mark.parametrize("key", FIRST_AXIS + OTHER_AXES)
def test_a_key_reads_and_writes_as_in_eager(fw, key):
    function = fw.function(f"z = x[{key}] * 2 + y[{key}]; x[{key}] = z; y[{key}] = 0.5; (z, x + y)", NAMES)
    compiled = compare(fw, function, fresh(fw), exact=True)
    if key in FIRST_AXIS[:-1] if fw.name == "paddle" else key != "1:8:2, m1, 1:3":
        assert_all_native(compiled)


@pytest.mark.parametrize("key", ["i, :, j", "0, :, i", "i, ..., j", ":, i, ..., j", "i, None, j", "i, 0, j"])
@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_indices_that_stand_apart(name, key):
    fw = Framework(name)
    function = fw.function(f"z = x[{key}] * 2; x[{key}] = z; (z, x + y)", NAMES)
    assert legato.stats(compare(fw, function, fresh(fw)[:3], exact=True)).replays > 0


def test_a_region_begins_where_its_mask_is_known(fw):
    source = "m = x * y > 0.1; x[m] = x[m] * y[m] + 1; z = y[m]; (z * z).sum() / z.shape[0] + x.sum()"
    function = fw.function(source, "x, y")
    makers = [lambda seed=seed: (fw.random(seed, 50, 40), fw.random(seed + 50, 50, 40)) for seed in range(12)]
    compiled = compare(fw, function, makers)
    before = legato.stats(compiled)
    compiled(*makers[0]())
    after = legato.stats(compiled)
    first, second = programs(compiled)[-2:]
    assert "selects by a mask" in first and second.count("positions") == 1 and "left to replay" not in second
    assert after.native_statements - before.native_statements == after.statements - before.statements


def test_a_mask_that_is_written_is_counted_again(fw):
    function = fw.function("a = x[m0] * 2; m0[:3] = m1[:3]; (a, x[m0] * 3 + y[m0])", NAMES)
    assert legato.stats(compare(fw, function, fresh(fw), exact=True)).native_statements > 0


def test_masks_that_choose_nothing_one_or_all(fw):
    function = fw.function("z = x[m01] * 2; y[m01] = z; (z, y * 2)", NAMES)

    def with_truths(count):
        x, y, whole, _, *others = operands(fw, count)
        return x, y, whole, fw.tensor(np.arange(63).reshape(9, 7) < count), *others

    makers = [lambda count=count: with_truths(count) for count in (20, 30, 0, 1, 63, 9, 7, 0, 1, 5, 40)]
    assert legato.stats(compare(fw, function, makers, exact=True)).native_statements > 0


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_errors_leave_the_earlier_writes_and_no_others(name):
    fw = Framework(name)
    function = fw.function("x[i] = y[:6]; z = x * 2; x[m0] = z[:4]; y[j] = z[:6]; y + z[k][1, 2]", NAMES)

    def spoilt(place, value):
        arguments = operands(fw, 1)
        arguments[4][:] = fw.tensor(np.arange(9) < 4)
        arguments[place][-1] = value
        return arguments

    cases = [(7, 1), (7, 2), (7, 3), (7, 9), (4, True), (8, -10), (9, 77), (7, 4)]
    compiled = compare(fw, function, [lambda case=case: spoilt(*case) for case in cases], exact=True)
    assert any("put" in program for program in programs(compiled))


@pytest.mark.parametrize(
    "source",
    [
        "x.index_copy_(1, i.unique() % 7, y[:, : len(i.unique())])",
        "x.index_add_(2, j % 5, y[:, :6].transpose(1, 2)[:, :1].expand(9, 7, 6))",
        "x.scatter_(1, (k % 7).view(2, 3, 1), y)",
        "x.scatter_(0, (k % 9).view(3, 1, 2), 1.5)",
        "x.scatter_add_(2, (k % 5).view(1, 2, 3), y[:1, :2, :3])",
        "x.masked_scatter_(m12, y)",
        "x.masked_select(m12)",
    ],
)
def test_pytorchs_methods_write_to_inputs(torch_fw, source):
    compiled = compare(torch_fw, torch_fw.function(f"{source} * 2", NAMES), fresh(torch_fw), exact=True)
    assert programs(compiled) and "left to replay" not in programs(compiled)[-1]
    assert any(word in programs(compiled)[-1] for word in ("put", "scan", "positions"))


def test_a_static_cache_is_written_in_place_within_one_plan(torch_fw):
    source = "cache.index_copy_(2, at, x * 2); F.scaled_dot_product_attention(x, cache, cache) + 1"
    function = torch_fw.function(source, "cache, at, x")

    def make(at):
        return torch_fw.random(0, 2, 3, 500, 16), torch_fw.tensor([at]), torch_fw.random(at, 2, 3, 1, 16)

    compiled = compare(torch_fw, function, [lambda at=at: make(at) for at in range(4)])
    assert_all_native(compiled)
    assert "copy" not in programs(compiled)[0].replace("index_copy", "").partition("put")[2]


@pytest.mark.parametrize("key", ["i", ":, i", "m01", ":, m1", "i, j"])
def test_gradients_pass_through_keys_with_repeats(torch_fw, key):
    torch = torch_fw.lib
    function = torch_fw.function(f"z = x * x; z[{key}] = y[{key}].sin(); (z * z).sum()", NAMES)
    compiled = legato.jit(function)
    for make in fresh(torch_fw):
        x, y, *others = make()
        leaves = x.requires_grad_(), y.requires_grad_()
        want, got = (torch.autograd.grad(one(x, y, *others), leaves) for one in (function, compiled))
        torch.testing.assert_close(got, want)
    assert_all_native(compiled)
