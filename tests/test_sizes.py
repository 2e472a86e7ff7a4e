"""Sizes, counters and numbers of iterations that change from call to call."""

import importlib
import math

import numpy as np
import pytest
from scenarios import ALL, AUTOGRAD, Library, like_eager

import legato
from benchmarks.zoo.families import FAMILIES


def assert_few_recordings(lib, model, call):
    lengths = lib.numbers.permutation(100) + 1
    inputs = [lib.of(lib.numbers.integers(5, 90, (2, length)), "int64") for length in lengths]
    model.eval()
    with lib.no_grad():
        wanted = [call(model, ids).numpy().tobytes() for ids in inputs]
        legato.jit(model, backend="replay", fullgraph=True)
        assert [call(model, ids).numpy().tobytes() for ids in inputs] == wanted
    assert legato.stats(model).recordings <= 3
    assert legato.stats(model).replays >= 97


@pytest.mark.parametrize("name", ["BertModel", "GPTNeoXForCausalLM", "LlamaForCausalLM", "T5Model"])
def test_100_lengths_in_transformers(name):
    pytest.importorskip("transformers")
    model = FAMILIES["transformers"].specimens[name].build()
    names = ("input_ids", "decoder_input_ids") if name == "T5Model" else ("input_ids",)
    assert_few_recordings(Library("torch"), model, lambda model, ids: model(**dict.fromkeys(names, ids))[0])


def test_100_lengths_in_paddle():
    pytest.importorskip("paddle")
    from benchmarks.zoo.paddle_llama import Llama

    model = Llama(vocabulary=99, width=32, layers=2, heads=2, inner=32)
    assert_few_recordings(Library("paddle"), model, lambda model, ids: model(ids)[0])


@like_eager("paddle", replays=8, recordings=3)
def test_sizes_that_travel_as_tensors(jit, lib):
    @jit
    def f(x):
        rows, columns = lib.shape(x)
        mask = lib.ones([rows, columns])
        grown = lib.nn.functional.interpolate(x[None, None], lib.shape(x).numpy() * 2)
        return (x * mask).reshape([columns, rows]), grown, x.numel() == 0 or lib.arange(rows)

    for rows in range(4, 16):
        yield f(lib.new(rows, 3))


@like_eager(*AUTOGRAD, replays=12, recordings=3)
def test_sizes_that_depend_on_data(jit, lib):
    @jit
    def f(x):
        places = lib.nonzero(x > 0)
        return lib.ones([places.shape[0] + 1]), x[x > 0].sum() / (len(places) + 1)

    for _ in range(16):
        yield f(lib.new(40))


@like_eager(*ALL, replays=30, recordings=10)
def test_loop_over_a_changing_range_is_rolled(jit, lib):
    @jit
    def f(x):
        state = x[0]
        for step in range(1, x.shape[0]):
            for _ in range(2):
                state = lib.tanh(state + x[step]) * step
        return state

    for length in range(4, 44):
        yield f(lib.new(length, 3))


@like_eager(*ALL, replays=30, recordings=10)
def test_loop_until_a_size_is_reached_is_rolled(jit, lib):
    @jit
    def f(x):
        while x.shape[0] < 45:
            x = lib.concat([x, x[-1:] * 0.5])
        return x

    for length in range(2, 42):
        yield f(lib.new(length))


@like_eager(whole=False, replays=20)
def test_dynamic_range_is_still_a_range(jit, lib):
    @jit
    def f(x, *bounds):
        numbers, total = range(*bounds), x
        for place, number in enumerate(numbers):
            total = total * number + place
        return total, numbers, len(numbers), 4 in numbers, numbers[1:], list(reversed(numbers)), {numbers: 1}

    for bounds in [(0, 3, 1), (0, 4, 1), (0, 5, 1), (1, 9, 2), (9, 1, -2), (5, 5, 1), (2, 7, -1), (8, 0, -3)] * 5:
        yield f(lib.new(), *bounds)


def test_iterator_of_a_dynamic_range_outlives_the_call_as_the_real_thing():
    f = legato.jit(lambda x: (x * 2, iter(range(len(x)))))
    for length in [*range(2, 8)] * 2:
        numbers = f(np.ones(length))[1]
        assert type(numbers) is type(iter(range(0)))
        assert list(numbers) == list(range(length))
    assert legato.stats(f).replays >= 4


@like_eager(*ALL, replays=6, recordings=4)
def test_the_sizes_of_a_result_turn_dynamic_one_by_one(jit, lib):
    f = jit(lambda x: (y := x * 2).reshape([y.shape[2], y.shape[0] * y.shape[1]]))
    for sizes in [(2, 3, 4), (2, 5, 4), (3, 5, 4), (3, 5, 6), *((i, i + 1, i + 2) for i in range(4, 10))]:
        yield f(lib.new(*sizes))


class Count(int):
    """As Paddle's `Tensor.size` is."""

    def __new__(cls, shape):
        made = super().__new__(cls, math.prod(shape))
        made.shape = shape
        return made

    def __floordiv__(self, other):
        return int(self) % other


@like_eager(*ALL, replays=16, recordings=2)
def test_arithmetic_on_a_subclass_of_int_keeps_a_size_dynamic(jit, lib):
    @jit
    def f(x):
        count = Count(x.shape)
        if count == 0 or not count or 1.5 > count:
            return x
        return x * (count + 1) + 2 * count / Count(x.shape) + count.shape[0]

    for rows in range(2, 20):
        yield f(lib.new(rows, 3))


USES = """
    n | int(n) | float(n) | -n | abs(n) | n // 4 | n + True | n * "a" | [0] * n | f"{n} {n!r:>4}" | "%d" % n | hash(n)
    x * n | n - x | x.reshape(n) | x.ravel()[n - 1 :] | x.ravel()[: Count([len(x)])] | np.arange(n) | np.full(2, n)
    ROW[n] | ROW[:n] | tuple(ROW)[n] | ("ab" * 40)[n] | range(99)[n] | list(range(n)) | TABLE[n] | TABLE.get(n)
    n in TABLE | n in {6, 15} | n in [9, 18] | {n: 1} == {12: 1} | {1: 2, 12: 3}.get(n) | len({n, 12})
    (n, 1) < (12, 2) | [n] == [12] | max(n, 12) + 0 | sum([n, n]) | sorted([12, n])[0] + 0 | round(n, -1) | divmod(n, 5)
    pow(n, 2, 7) | math.sqrt(n) | n.bit_length() | n.real | n.numerator | n.__add__(1) | n.to_bytes(2)
    operator.index(n) | chr(60 + n) | bytes(n) | ROW.index(n) | ROW.count(n) | list(enumerate("ab", n))
    list(itertools.islice(ROW, n)) | n.__getnewargs__() | slice(n).indices(20) | collections.deque(ROW, n)
    collections.deque(ROW)[n] | ROW.copy().pop(n) | Count([n]) + 1 | int.__new__(Count, n) + 1 | str(ValueError(n))
    repr([n]) | fractions.Fraction(n, 4) * 4.0 | kept.append(n) | n is n | complex(n)
"""


@pytest.mark.parametrize("use", USES.strip().replace("\n    ", " | ").split(" | "))
def test_any_other_use_of_such_a_subclass_sees_its_value(use):
    def results(jit):
        modules = "collections fractions itertools math operator".split()
        scope = {name: importlib.import_module(name) for name in modules}
        scope |= {"np": np, "Count": Count, "ROW": list(range(80)), "TABLE": {n: -n for n in range(80)}, "kept": []}
        exec(f"def f(x):\n    n = Count(x.shape)\n    return x * 2, {use}", scope)
        f = jit(scope["f"])
        return [repr(f(np.ones((rows, 3)))) for rows in (2, 3, 4, 5, 4, 6, 7, 4, 4, 4, 4, 2)], scope["kept"]

    assert results(legato.jit) == results(lambda f: f)
    assert legato.stats().replays > 0


@like_eager("paddle", replays=15, recordings=4)
def test_resizing_by_a_factor_settles(jit, lib):
    import paddle

    f = jit(lambda x: paddle.nn.functional.interpolate(x * 2, scale_factor=2, mode="bilinear") + 1)
    for side in range(2, 22):
        yield f(lib.new(1, 2, side, side))
