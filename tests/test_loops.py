"""Long loops over NumPy's arrays and scalars run as compiled code, and those over other tensors roll early."""

import math
import random
import signal
import threading
import time
import traceback
import tracemalloc
import types
import warnings
import weakref

import numpy as np
import pytest
from scenarios import AUTOGRAD, freeze, on, outcome

import legato
from legato._core import testing

NUMBERS = np.random.default_rng(0)


@pytest.fixture(autouse=True, params=["machine code", "register machine"])
def engine(request, fresh_start):
    testing.compile_loops(True, request.param == "machine code")


def observed(function, args):
    """All that a call leaves behind, on copies of its arrays and lists."""
    args = [arg.copy() if isinstance(arg, np.ndarray | list) else arg for arg in args]
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        result = outcome(function, *args)
    frames = traceback.extract_tb(result.__traceback__) if isinstance(result, Exception) else ()
    lines = [frame.lineno for frame in frames if frame.filename == __file__]
    return freeze((result, args), {}), lines, [(str(one.message), one.filename, one.lineno) for one in warned]


def compare(function, *calls, turns, side_exits=0, **options):
    """Each call gives eager's bits. At least so many turns in all ran as compiled code, which was left so often."""
    compiled = legato.jit(function, **options)
    for args in calls:
        assert observed(compiled, args) == observed(function, args)
    loops = legato.explain(compiled).loops
    assert sum(loop.turns for loop in loops) >= turns, loops
    assert sum(loop.side_exits for loop in loops) <= side_exits, loops
    return compiled


def whole_numbers(*sizes, dtype=float):
    """Their sums are exact in any order."""
    return NUMBERS.integers(-9, 10, sizes).astype(dtype)


def test_the_first_call_runs_compiled_and_later_counts_need_no_more_code():
    def smooth(values):
        level = 0
        for i in range(len(values)):
            level += 0.25 * (values[i] - level)
            values[i] = level if level > 0 else -level
        return level

    compiled = compare(smooth, [NUMBERS.normal(size=500)], turns=500, fullgraph=True)
    for size in range(20, 60):
        args = [NUMBERS.normal(size=size)]
        assert observed(compiled, args) == observed(smooth, args)
    (loop,) = legato.explain(compiled).loops
    assert (loop.compilations, loop.turns) == (1, 500 + sum(range(20, 60)))
    assert legato.stats(compiled).recordings <= 6
    assert legato.stats(compiled).native_statements == loop.turns


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32", "int64", "complex128"])
def test_triangular_loops_over_slices(dtype):
    def update(c, a):
        for i in range(len(a)):
            c[i, : i + 1] *= 2
            for k in range(i):
                c[i, : i + 1] += a[i, k] * a[: i + 1, k]
                c[k, i] -= a[i, :k] @ a[:k, i]

    calls = [[whole_numbers(n, n, dtype=dtype), whole_numbers(n, n, dtype=dtype)] for n in (16, 16)]
    compare(update, *calls, turns=250)


def test_statements_that_feed_each_other_are_one_sweep():
    def diffuse(u, rate):
        for _ in range(40):
            left = u[:-2] - u[1:-1]
            right = u[2:] - u[1:-1]
            change = (left + right) * rate
            u[1:-1] += change
        return u

    def as_one_statement(u, rate):
        for _ in range(40):
            u[1:-1] += ((u[:-2] - u[1:-1]) + (u[2:] - u[1:-1])) * rate
        return u

    def with_a_write_between(u, rate):
        for _ in range(40):
            change = (u[:-2] - u[2:]) * rate
            u[5] = 1.0
            u[1:-1] += change
        return u

    calls = [(NUMBERS.normal(size=50), rate) for rate in (0.25, 0.125)]
    several, one = (compare(function, *calls, turns=80) for function in (diffuse, as_one_statement))
    stores = [legato.explain(compiled).loops[0].programs[0].count("store") for compiled in (several, one)]
    assert stores[0] == stores[1]
    compare(with_a_write_between, *calls, turns=80)
    compare(diffuse, (NUMBERS.normal(size=50), 1e30), turns=5, side_exits=200)


@pytest.mark.parametrize("shift", [None, -1, 0, 1])
def test_a_recurrence_sees_other_writes_to_what_it_has_just_stored(shift):
    def filter_both_ways(y, other, x):
        for i in range(1, len(x)):
            y[i] = 0.5 * y[i - 1] + x[i]
            if x[i] > 1:
                other[i] = 7.0
        for i in range(len(x) - 2, -1, -1):
            y[i] = 0.25 * y[i + 1] - y[i]

    def call(function):
        whole = np.linspace(0, 1, 402)
        function(whole[1:-1], np.zeros(400) if shift is None else whole[1 + shift :][:400], np.sin(np.arange(400)) * 2)
        return whole.tolist()

    compiled = legato.jit(filter_both_ways)
    assert call(compiled) == call(filter_both_ways)
    assert sum(loop.turns for loop in legato.explain(compiled).loops) >= 790


def test_a_stencil_reads_before_it_writes_wherever_its_arrays_overlap():
    def relax(pair, steps):
        a, b = pair(np.arange(40.0) ** 2)
        for _ in range(steps):
            b[1:-1] = 0.3 * (a[:-2] + a[2:]) + b[3]
            a[1:] += b[:-1]
        return a, b

    pairs = [lambda x: (x, x + 1), lambda x: (x, x), lambda x: (x[1:], x[:-1]), lambda x: (x, x[::-1])]
    compare(relax, *([pair, 20] for pair in pairs), turns=80)


def test_a_row_that_crosses_its_target_is_copied_as_numpy_does():
    def cross(m):
        for i in range(len(m)):
            m[:, i] = m[len(m) - 1 - i]

    compare(cross, [NUMBERS.normal(size=(16, 16))], turns=0, side_exits=16)


def test_numbers_keep_their_types():
    def mix(data, poly):
        crc, best, total = 0xFFFF, 0, 0
        for byte in data:
            bits = 0xFF & byte
            for _ in range(8):
                crc = (crc >> 1) ^ poly if (crc & 1) ^ (bits & 1) else crc >> 1
                bits >>= 1
            best = max(best, byte // 3, -0.5)
            total += int(byte) % -7 + math.floor(byte / 3) + (byte > 9)
        return crc, best, bits, total

    compare(mix, [NUMBERS.integers(0, 256, 99, np.uint8), 0x8408], [np.zeros(20, np.uint8), 3], turns=900)


def test_extremes_of_signed_and_unsigned_numbers():
    def largest(a, b):
        for i in range(len(a)):
            b[i] = max(a[i], b[i], 0.5)

    compare(largest, [np.arange(20, dtype=np.uint64), np.arange(10, -10, -1)], turns=0)


def test_an_int_that_outgrows_the_machine_goes_on_in_python():
    def grow(values):
        product = 1
        for i in range(len(values)):
            product = product * 3 + 1
            values[i] = product % 1000
        return product

    compare(grow, [np.zeros(100)], turns=35, side_exits=1)


def test_squares_round_as_the_c_library_does():
    def squares(values):
        for i in range(len(values)):
            values[i] = float(values[i]) ** 2 - values[i] * values[i]

    compare(squares, [NUMBERS.normal(size=20_000)], turns=20_000)


def helper(values, index, scale=2):
    return values[index] * scale


@pytest.mark.parametrize("bad", [20, -21])
def test_an_index_out_of_range_raises_at_its_line_with_earlier_writes_done(bad):
    def gather(values, indices, out):
        for i, index in enumerate(indices):
            out[i] = 1
            out[i] += helper(values, index)

    indices = np.array([*range(19), -1, bad, 0])
    compare(gather, [NUMBERS.normal(size=20), indices, np.zeros(22)], turns=19, side_exits=2)


def test_a_handler_inside_the_loop_goes_on_with_it():
    def invert(values):
        failures = 0
        for i in range(len(values)):
            try:
                values[i] = 1 / float(values[i])
            except ZeroDivisionError:
                failures += 1
        return failures

    compare(invert, [np.arange(100.0) % 30], turns=96, side_exits=4)


@pytest.mark.parametrize("mode", ["warn", "ignore", "raise", "error"])
@pytest.mark.parametrize(
    "line",
    [
        "out[i] = 1 / values[i]",
        "unused = values[i] / values[i]",
        "out[:] = 2 / (values * 99 + 9 - i)",
        "out += 1e300 * (values == 0) * (1e30 if i == 9 else 0)",
        "out[i] = np.exp(np.float32(100 if i == 9 else 0))",
        "out[i] = np.int8(120) + np.int8(10 * (i == 9))",
        "out[i] = np.log(abs(values[i]))",
    ],
)
def test_numpys_warnings_and_errors_are_eagers(line, mode):
    names = {"np": np}
    exec(f"def work(values, out):\n    for i in range(16):\n        {line}", names)

    def seen(function):
        values, out = np.r_[1:10, 0, 1:10] * 1.0, np.ones(19)
        with (
            warnings.catch_warnings(record=True) as warned,
            np.errstate(all="warn" if mode == "error" else mode, under="ignore"),
        ):
            warnings.simplefilter("error" if mode == "error" else "always")
            return freeze((outcome(function, values, out), out), {}), [(str(one.message), one.lineno) for one in warned]

    compiled, wanted = legato.jit(names["work"]), seen(names["work"])
    assert mode != "warn" or len(wanted[1]) == 1
    assert seen(compiled) == seen(compiled) == wanted
    (loop,) = legato.explain(compiled).loops
    assert loop.turns >= 18
    assert loop.side_exits == (0 if mode == "ignore" else 2)


def test_infinities_in_the_data_take_no_exit():
    def shortest(paths):
        for k in range(len(paths)):
            paths[:] = np.minimum(paths, paths[:, k, None] + paths[k])
            paths[k, k] = paths[k, 0] + 1

    compare(shortest, [np.where(NUMBERS.random((16, 16)) < 0.8, np.inf, 1.0)], turns=16)


def test_break_continue_else_and_return():
    def search(rows, wanted):
        i = 0
        while i < len(rows):
            i += 1
            if i % 3 == 0:
                continue
            for j, item in enumerate(rows[i - 1]):
                if item == wanted:
                    return i, j
                if item < 0:
                    break
            else:
                rows[i - 1, 0] += 1
        return None

    rows = np.arange(900.0).reshape(30, 30)
    rows[4, 7] = -1
    compare(search, [rows, 845], [rows, -5], [rows, 3], turns=1000)


def test_arrays_that_the_loop_makes_are_eagers_in_identity_and_memory():
    def evolve(x):
        kept = []
        for i in range(20):
            before, x = x, x * 2 + 1
            tail = x[1:]
            if i % 9 == 0:
                kept.append(x)
                kept[0][0] += 1
        return x, before, tail, kept, x

    compiled = compare(evolve, [np.ones(7)], [np.ones((5, 6))], turns=36, side_exits=2)
    x, before, tail, kept, again = compiled(np.ones(7))
    assert again is x and kept[-1] is before and tail.base is x
    assert x.flags.owndata and x.base is None and x.flags.writeable


def test_a_transposed_operand_gives_eagers_strides():
    def scale(m):
        for _ in range(20):
            m = m.T * 2
        return m

    compiled = compare(scale, [np.ones((5, 6))], turns=15, side_exits=3)
    assert compiled(np.ones((5, 6))).strides == scale(np.ones((5, 6))).strides


def test_a_read_only_array_is_not_written():
    def fill(values):
        for i in range(len(values)):
            values[i] = i

    compiled = compare(fill, [np.zeros(20)], turns=20)
    frozen = np.zeros(20)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(frozen)
    assert not frozen.any()


def test_small_matrices():
    def track(readings, move, state):
        spread = np.eye(3)
        for reading in readings:
            spread = move @ spread @ move.T + np.eye(3)
            state = state + np.linalg.solve(spread, reading - state) + np.cross(state, reading) / 9
            spread = np.linalg.inv(spread) + np.outer(state, state) / np.linalg.norm(state)
        return state, spread

    compiled = legato.jit(track)
    for _ in range(2):
        args = NUMBERS.normal(size=(300, 3)), NUMBERS.normal(size=(3, 3)) / 9, np.ones(3)
        for got, wanted in zip(compiled(*args), track(*args), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-9)
    assert [(loop.turns, loop.side_exits) for loop in legato.explain(compiled).loops] == [(600, 0)]


def test_a_singular_matrix_raises_even_where_errors_are_ignored():
    def invert(m):
        for i in range(300):
            m[1, 1] = 19 - i
            inverse = np.linalg.inv(m)
        return inverse

    with np.errstate(all="ignore"):
        compare(invert, [np.eye(2)], turns=19, side_exits=1)


def test_a_long_sum_of_float32_is_as_exact_as_numpys():
    def total(values, out):
        for i in range(len(out)):
            out[i] = values[i:].sum()

    compare(total, [NUMBERS.random(100_000, np.float32), np.zeros(20, np.float32)], turns=15, side_exits=2)


def test_other_functions_are_called_and_draws_keep_their_order():
    def walk(generator, places):
        for i in range(len(places)):
            step = generator.normal(size=3) + np.random.rand() + random.random() + random.gauss(0, 1)
            places[i] = np.cumsum(np.sort(step))[step.argsort()]
            places[i][places[i] < 0] = math.gamma(1 + i % 3)
        return places, generator.random(), np.random.rand(), random.random()

    def run(function):
        np.random.seed(1)
        random.seed(1)
        return freeze(function(np.random.default_rng(1), np.zeros((30, 3))), {})

    compiled = legato.jit(walk)
    assert run(compiled) == run(compiled) == run(walk)
    assert legato.explain(compiled).loops[0].turns >= 55


def test_lists_of_lists():
    def distance(a, b):
        table = [[i + j for j in range(len(b) + 1)] for i in range(len(a) + 1)]
        for i, x in enumerate(a, 1):
            for j, y in enumerate(b, 1):
                table[i][j] = min(table[i - 1][j] + 1, table[i][j - 1] + 1, table[i - 1][j - 1] + int(x != y))
        return table

    compare(distance, [whole_numbers(30), whole_numbers(25)], turns=700, side_exits=8)


def test_a_list_of_mixed_numbers_and_lists_that_the_loop_makes():
    def pack(weights, values):
        best, stack = [0] * 40, []
        for i in range(len(weights)):
            taken = alias = [i, 0.5]
            for j in range(39, weights[i] - 1, -1):
                best[j] = max(best[j], best[j - weights[i]] + values[i], 0.25)
                taken.append(j)
            stack.append((len(alias), taken))
            if i % 3 == 0:
                count, last = stack.pop()
                best[0] = last[count - 1] - last[-1]
        return best, stack, taken, alias

    compare(pack, *[[NUMBERS.integers(1, 9, 30), NUMBERS.random(30)]] * 2, turns=1500, side_exits=20)


def test_a_hash_needs_no_long_ints():
    def digest(words):
        first = second = 1
        for word in words:
            first = (first ^ int(word)) * 2654435761 % 2**32
            second = (second * 6364136223846793005 + 1442695040888963407) & (2**63 - 1)
        return first, second

    compare(digest, [NUMBERS.integers(0, 2**32, 100)], turns=100)


def test_moments_and_searches():
    def scores(values, edges):
        out = np.zeros(len(values) - 8)
        for i in range(len(out)):
            window = values[i : i + 8]
            out[i] = window.var() + np.std(window) + sum(window) + np.searchsorted(edges, edges[i % 5] + i % 2)
        return out

    compare(scores, [whole_numbers(40), np.array([-3, 0, 0, 2, np.nan])], turns=32)


def test_what_the_loop_reads_from_outside_is_read_again_on_each_call():
    settings = types.SimpleNamespace(rate=0.5, bounds=(-1, 1), table={"shift": 1})
    scale = legato.jit(lambda value: value * settings.rate)

    def apply(values):
        for i in range(len(values)):
            low, high = settings.bounds
            values[i] = min(max(scale(values[i]), low), high) + settings.table["shift"]

    compiled = compare(apply, [NUMBERS.normal(size=20)], turns=20)
    for change in ({"rate": 3}, {"bounds": (0.0, np.float32(2))}, {"table": {"shift": 0.5}}):
        vars(settings).update(change)
        args = [NUMBERS.normal(size=20)]
        assert observed(compiled, args) == observed(apply, args)
    scale = math.sin
    assert observed(compiled, args) == observed(apply, args)
    assert legato.explain(compiled).loops[0].turns == 100


def test_a_line_without_code_is_left_to_segments_and_reported(capsys):
    def count(values):
        for i in range(len(values)):
            values[i] += i
            if i % 100 == 99:
                print(values[i])

    compiled = legato.jit(count)
    compiled(np.ones(300))
    assert capsys.readouterr().out == "100.0\n200.0\n300.0\n"
    report = legato.explain(compiled)
    assert (report.loops[0].turns, len(report.boundaries)) == (297, 1)
    for text in (str(report), report.html(), report.json()):
        assert "print() has no code" in text
    with pytest.raises(legato.CaptureError, match="print"):
        legato.jit(count, fullgraph=True)(np.ones(300))


def test_an_iterator_that_the_program_holds_is_really_advanced():
    def split(values):
        walker = iter(range(100))
        for i in walker:
            if values[i] < 0:
                break
        return i, next(walker)

    compare(split, [np.r_[np.ones(50), -np.ones(50)]], turns=0)


def test_large_arrays_go_to_regions():
    def halve(x):
        for _ in range(30):
            x = x * 0.5 + 1
        return x

    compiled = compare(halve, *[[NUMBERS.normal(size=200_000)]] * 3, turns=0, side_exits=12)
    assert legato.stats(compiled).native_statements >= 120
    assert "large enough for regions" in str(legato.explain(compiled))


@pytest.mark.parametrize(("count", "turns"), [(100, 0), (300, 600)])
def test_only_a_long_loop_of_costly_functions_is_not_unrolled(count, turns):
    def swing(angles):
        for _ in range(count):
            angles = angles - 0.01 * np.sin(angles[::-1]) * np.cos(angles)
        return angles

    compiled = legato.jit(swing)
    for _ in range(2):
        angles = NUMBERS.normal(size=21)
        np.testing.assert_allclose(compiled(angles), swing(angles), rtol=1e-11)
    assert sum(loop.turns for loop in legato.explain(compiled).loops) == turns
    assert legato.stats(compiled).native_statements >= 600


def test_the_replay_back_end_compiles_no_loop():
    def double(values):
        for i in range(len(values)):
            values[i] *= 2

    assert legato.explain(compare(double, [np.ones(30)], turns=0, backend="replay")).loops == ()


def test_a_loop_keeps_nothing_and_needs_little():
    def churn(x, turns):
        for i in range(turns):
            y = np.sort(x[: 1 + i % len(x)] * 2)
            x = x + y[0]
        return x

    compiled = legato.jit(churn)
    compiled(np.zeros(200), 100)
    x = np.zeros(200)
    watched = weakref.ref(x)
    tracemalloc.start()
    compiled(x, 5000)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del x
    assert watched() is None and kept < 100_000 and peak < 200_000
    assert legato.explain(compiled).loops[0].turns > 5000


def spin(state, counts):
    while not state.stop:
        for i in range(len(counts)):
            counts[i] += 1
    return counts


def test_a_signal_interrupts_a_loop_between_two_turns():
    def interrupt(*_):
        raise KeyboardInterrupt

    compiled, counts = legato.jit(spin), np.zeros(1000, np.int64)
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt) as raised:
            compiled(types.SimpleNamespace(stop=False), counts)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert "spin" in [frame.name for frame in traceback.extract_tb(raised.value.__traceback__)]
    assert counts[0] - counts[-1] in (0, 1) and (np.diff(counts) <= 0).all()
    assert sum(loop.turns for loop in legato.explain(compiled).loops) >= counts.sum() - 20


def test_a_loop_lets_another_thread_in_and_sees_its_flag():
    compiled, counts, state = legato.jit(spin), np.zeros(1000, np.int64), types.SimpleNamespace(stop=False)

    def stop_later():
        while counts[-1] < 100:
            time.sleep(0.001)
        state.stop = True

    stopper = threading.Thread(target=stop_later)
    stopper.start()
    compiled(state, counts)
    stopper.join()
    assert counts.min() == counts.max() >= 100
    assert sum(loop.turns for loop in legato.explain(compiled).loops) >= counts.sum() - 20


@on(*AUTOGRAD)
def test_a_table_of_constants_does_not_split_a_model(lib):
    def encode(x):
        return x * 2 + sum([1 / (1 + i) for i in range(512)])

    compiled = legato.jit(encode)
    for _ in range(2):
        x = lib.new(4)
        assert np.array_equal(compiled(x).numpy(), encode(x).numpy())
    assert len(legato.explain(compiled).segments) == legato.stats(compiled).replays == 1


@on(*AUTOGRAD)
def test_a_long_loop_over_different_weights_stays_one_plan(lib):
    weights = [lib.new(4) for _ in range(300)]

    def deep(x):
        for i in range(len(weights)):
            x = x * 0.5 + weights[i]
        return x

    compiled = legato.jit(deep)
    for _ in range(2):
        x = lib.new(4)
        assert np.array_equal(compiled(x).numpy(), deep(x).numpy())
    assert (legato.stats(compiled).recordings, legato.stats(compiled).native_statements) == (1, 600)


@on(*AUTOGRAD)
def test_a_long_loop_over_tensors_records_a_few_turns(lib):
    weight = lib.new(4, 4)

    def cell(steps, h):
        states = []
        for t in range(steps.shape[0]):
            h = lib.tanh(steps[t] + h @ weight * 0.1)
            states.append(h)
        return lib.stack(states)

    compiled = legato.jit(cell, fullgraph=True)
    for call, count in enumerate([1000, 1000, 1003, 300]):
        args = lib.new(count, 2, 4), lib.new(2, 4)
        np.testing.assert_allclose(compiled(*args).numpy(), cell(*args).numpy(), atol=1e-5)
        if call == 1:
            assert sum(len(segment.ops) for segment in legato.explain(compiled).segments) < 30 * 5
            assert legato.stats(compiled).replays == 1
    assert legato.stats(compiled).native_statements > 3000 * 4
