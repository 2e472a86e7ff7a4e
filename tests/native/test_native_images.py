"""Convolutional networks, whose images a region turns to have their channels last."""

import random

import pytest
from native_support import Framework, assert_all_native, compare, programs

import legato

# Each keeps the number of channels, which is `c`. `w` draws a weight, and gives its name.
LAYERS = """
    F.conv2d(x, {w(c, c, 3, 3)}, {w(c)}, 1, 1)
    F.conv2d(x, {w(c, c, 3, 3)}, None, 2, 2) + {w(c, 1, 1)}
    F.relu(F.conv2d(x, {w(c, c, 1, 1)}) + x)
    F.silu(F.conv2d(x, {w(c, 1, 5, 5)}, {w(c)}, 1, 2, 1, {c}))
    F.relu6(F.conv2d(F.pad(x, [1, 2, 1, 2]), {w(c, 1, 3, 3)}, None, 2, 0, 1, {c}))
    F.conv2d(x, {w(c, c // 2, 1, 3)}, None, 1, [0, 2], 2, 2)
    F.batch_norm(x, {w(c)}, abs({w(c)}) + 1, {w(c)}, {w(c)})
    F.max_pool2d(x, 3, 1, 1)
    F.conv2d(x, {w(c, c // 2, 3, 3)}, {w(c)}, 1, 1, 1, 2)
    ({w(c, c)} @ x.flatten(2)).reshape(x.shape)
    F.avg_pool2d(x, 3, 2, 1)
    x * F.sigmoid(F.conv2d(x.mean([2, 3], keepdim=True), {w(c, c, 1, 1)}))
    F.conv2d(lib.concatenate([x, F.relu(F.conv2d(x, {w(20, c, 1, 1)}))], 1), {w(c, c + 20, 1, 1)})
    lib.concatenate([x[:, {c // 2}:], F.conv2d(x[:, 2:], {w(c // 2, c - 2, 1, 1)})], 1)
    lib.moveaxis(x.reshape([x.shape[0], 2, {c // 2}, *x.shape[2:]]), 1, 2).reshape(x.shape)
    lib.moveaxis(F.layer_norm(lib.moveaxis(x, 1, 3), [{c}]) @ {w(c, c)}, 3, 1)
    lib.flip(x, [1, 3]) + x.flatten(2).mT.mT.reshape(x.shape)
    F.interpolate(x, scale_factor=2)[:, :, 1:, ::2]
    F.group_norm(x, 2)
    F.softmax(x, 1) - x.mean(1, keepdim=True)
    x.reshape([-1]).cos().reshape(x.shape).mT
    x; x[:, 1::2, :1] = x[:, ::2, -1:] * 2
"""
ENDINGS = ["x", "x.mean([2, 3])", "x.flatten(1)[:, ::3] * 2", "lib.moveaxis(x, 1, 3).contiguous()", "x[:, 3], first"]


def random_network(fw, seed):
    """Its source, and its weights by name."""
    choices, weights = random.Random(seed), {}

    def w(*shape):
        name = f"w{len(weights)}"
        x = fw.random(len(weights), *shape)
        weights[name] = x * (float(x.numel()) / shape[0]) ** -0.5
        return name

    c = choices.choice([16, 24, 34, 48, 66])
    steps = [f"first = x = F.conv2d(x, {w(c, 3, 3, 3)}, None, 1, 1)"]
    for layer in choices.choices(LAYERS.strip().splitlines(), k=choices.randint(2, 6)):
        steps.append(f"x = {eval(f'f{layer.strip()!r}', {'w': w, 'c': c})}")
        if choices.random() < 0.7:
            steps.append(f"x = F.conv2d(x, {w(c, c, 3, 3)}, None, 1, 1)")
    return "; ".join([*steps, choices.choice(ENDINGS)]), weights


def is_turned(compiled):
    return any("channels_last" in program for program in programs(compiled))


@pytest.fixture(params=["torch", "paddle"])
def fw(request):
    return Framework(request.param)


def check_random_network(fw, seed):
    source, weights = random_network(fw, seed)
    sizes = [(1, 3, 13, 18)] * 3 + [(2, 3, 20, 9), (3, 3, 11, 16), (2, 3, 17, 12), (1, 3, 5, 30)]
    makers = [lambda i=i, size=size: (fw.random(i, *size), *weights.values()) for i, size in enumerate(sizes)]
    compiled = compare(fw, fw.function(source, ", ".join(["x", *weights])), makers)
    assert legato.stats(compiled).native_statements > 0
    return is_turned(compiled)


def test_random_networks_at_changing_sizes(fw):
    assert sum(check_random_network(fw, seed) for seed in range(32)) >= 8


def test_branches_are_written_straight_into_their_concatenation(fw):
    source = "x = F.conv2d(x, a); F.max_pool2d(lib.concatenate([F.relu(F.conv2d(x, b)), F.conv2d(x, c)], 1), 7)"
    weights = [fw.random(1, *shape) for shape in [(32, 3, 1, 1), (20, 32, 1, 1), (17, 32, 1, 1)]]
    makers = [lambda seed=seed: (fw.random(seed, 2, 3, 14, 14), *weights) for seed in range(3)]
    compiled = compare(fw, fw.function(source, "x, a, b, c"), makers)
    assert_all_native(compiled)
    assert is_turned(compiled) and programs(compiled)[0].count("loop |") == 1


@pytest.mark.parametrize("taps", [1, 5])
def test_a_single_channel_may_have_a_stride_of_zero(taps):
    fw = Framework("torch")
    weight = fw.random(9, 32, 1, 1, taps)

    def make(seed):
        return fw.random(seed, 2, 9, 40).as_strided((2, 1, 9, 40), (360, 0, 40, 1)), weight

    function = fw.function("F.max_pool2d(F.conv2d(x, w, None, 1, [0, 2]), 2).mean([2, 3])", "x, w")
    compiled = compare(fw, function, [lambda seed=seed: make(seed) for seed in range(3)])
    assert_all_native(compiled)
    assert is_turned(compiled)


def test_a_window_far_larger_than_its_image_is_cut_down():
    fw = Framework("torch")
    function = fw.function("F.avg_pool2d(x * 2, 1280, ceil_mode=True), F.max_pool2d(x, 99, ceil_mode=True)", "x")
    compiled = compare(fw, function, [lambda seed=seed: (fw.random(seed, 2, 3, 7, 5),) for seed in range(3)])
    assert_all_native(compiled)
    assert "window=1280" not in programs(compiled)[0] and "window=7x5" in programs(compiled)[0]


@pytest.mark.parametrize("special", [float("inf"), float("nan")])
@pytest.mark.parametrize("place", ["x", "a", "b", "c"])
def test_special_values_spread_as_in_eager(fw, place, special):
    source = "F.max_pool2d(F.conv2d(F.conv2d(F.conv2d(x, a, None, 1, 1), b, None, 1, 1), c, None, 1, 1, 1, 32), 2)"
    shapes = {"x": (1, 3, 20, 20), "a": (32, 3, 3, 3), "b": (32, 32, 3, 3), "c": (32, 1, 3, 3)}

    def make(spoiled=None):
        arguments = {name: fw.random(1, *shape) for name, shape in shapes.items()}
        if spoiled:
            arguments[spoiled][0, 0, 0, 0] = special
        return list(arguments.values())

    assert is_turned(compare(fw, fw.function(source, ", ".join(shapes)), [make] * 3 + [lambda: make(place)]))
