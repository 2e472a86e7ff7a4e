"""A tensor that grows by concatenation is not copied while only kernels see it, and nobody else can tell."""

import contextvars
import gc
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from scenarios import ALL, AUTOGRAD, Library, freeze, on, outcome, rounds_alike

import legato
from legato._core import testing

STEPS = 40


@pytest.fixture(autouse=True)
def small_tensors_too(fresh_start, unchecked, lower):
    lower(growing_bytes=0)


def step(lib, cache, x):
    """Each element of the cache has a part in the result."""
    join = np.concatenate if lib.name == "numpy" else lib.concat
    cache.keys = join([cache.keys, x * 0.5 + 0.25], 2)
    weights = (cache.keys * x).sum(-1)[:, :, None]
    return lib.tanh(lib.matmul(weights * 0.125, cache.keys) + x)


def decoder(lib, visit=lambda cache, turn: None, make=SimpleNamespace, steps=STEPS):
    def decode(keys, x):
        cache, seen, turn = make(), [], 0
        cache.keys = keys
        while turn < steps:
            x = step(lib, cache, x)
            if (what := visit(cache, turn)) is not None:
                seen.append(what)
            turn += 1
            if x.max() > 2:
                break
        return x, seen, cache.keys

    return decode


def strides_of(tensor):
    return tuple(tensor.stride() if hasattr(tensor, "stride") else tensor.strides)


def copies_saved(lib, function, sizes=(2, 3, 16), compiled=None, calls=5):
    """In the last of several calls on fresh inputs, each of which must do as eager does."""
    compiled = compiled or legato.jit(function)
    for call in range(calls):
        args = lib.new(*sizes[:2], 5 + 3 * call, sizes[2]), lib.new(*sizes[:2], 1, sizes[2])
        wanted = freeze(outcome(function, *args), {})
        before = testing.copies_saved()
        got = freeze(outcome(compiled, *args), {})
        assert rounds_alike(got, wanted, 2e-3) or got == wanted
    assert legato.stats(compiled).native_statements > 0
    return testing.copies_saved() - before


@on(*ALL)
def test_most_steps_copy_nothing(lib):
    for sizes in (2, 3, 16), (1, 1, 16), (1, 4, 5):
        legato.reset()
        assert copies_saved(lib, decoder(lib), sizes) >= STEPS // 2


@on(*ALL)
def test_the_self_checks_see_eagers_elements(lib):
    testing.set_self_checks(True)
    assert copies_saved(lib, decoder(lib)) >= STEPS // 2


def test_a_small_tensor_is_simply_copied(lower):
    lower()
    lib = Library("numpy")
    assert copies_saved(lib, decoder(lib)) == 0


@on(*ALL)
def test_a_cache_of_some_size_grows_in_place_by_default(lib):
    def decode(keys, x):
        return decoder(lib)(lib.tile(keys, [1, 1, 100, 1]), x * 0.01)

    testing.set_limits(testing.limits() | {"growing_bytes": 1 << 18})
    assert copies_saved(lib, decode, (2, 4, 32)) >= STEPS // 2


def from_frames(_cache, _turn):
    frame = sys._getframe()
    while "cache" not in frame.f_locals:
        frame = frame.f_back
    return frame.f_locals["cache"].keys.tolist()


def overwrite(cache, _turn):
    cache.keys[:, :, 1] = 0.5


class Finalized:
    def __init__(self, keys, log):
        self.keys, self.log = keys, log

    def __del__(self):
        self.log.append(self.keys * 1)


def finalize(cache, _turn):
    log = []
    Finalized(cache.keys, log)
    return log


VISITS = {
    "strides": lambda cache, _: strides_of(cache.keys),
    "kept": lambda cache, _: cache.keys,
    "in a tuple": lambda cache, _: (1, [cache.keys]),
    "a view": lambda cache, _: cache.keys[:, 1],
    "a flat view": lambda cache, _: cache.keys.reshape([-1])[30:700:7] * 2,
    "a flat sum": lambda cache, _: (cache.keys.reshape([-1]) * 2).sum(),
    "a list": lambda cache, _: cache.keys.tolist(),
    "an array": lambda cache, _: np.asarray(cache.keys),
    "a text": lambda cache, _: len(str(cache.keys).replace("0.0", "")) > 99,
    "a weak reference": lambda cache, _: weakref.ref(cache.keys)() * 1,
    "the frames": from_frames,
    "a write": overwrite,
    "a finalizer": finalize,
    "the collector": lambda cache, _: gc.get_referents(vars(cache))[-1].tolist(),
}


@pytest.mark.parametrize("how", VISITS)
@pytest.mark.parametrize("framework", ALL)
def test_whoever_looks_sees_eagers_tensor(framework, how):
    pytest.importorskip(framework)
    lib = Library(framework)

    def visit(cache, turn):
        return VISITS[how](cache, turn) if turn % 13 == 12 else None

    assert copies_saved(lib, decoder(lib, visit)) > 0


def in_a_unit(lib, visit, pieces):
    """The step is a large module's, which visits the cache itself. It has so many segments."""

    class Step(lib.Model):
        def forward(self, cache, x, turn):
            x = step(lib, cache, x)
            for _ in range(pieces):
                for _ in range(30):
                    x = x * 0.999 + 0.001
                if pieces > 1 and x.max() > 9:
                    break
            return x, visit(cache, turn)

    model = Step()

    def decode(keys, x):
        cache, seen, turn = SimpleNamespace(keys=keys), [], 0
        while turn < STEPS and x.max() < 9:
            x, what = model(cache, x, turn)
            if what is not None:
                seen.append(what)
            turn += 1
        return x, seen, cache.keys

    return model, decode


@pytest.mark.parametrize("how", VISITS)
@pytest.mark.parametrize(("framework", "pieces"), [("torch", 1), ("paddle", 1), ("torch", 2)])
def test_a_unit_goes_on_with_its_callers_rooms(framework, pieces, how):
    pytest.importorskip(framework)
    lib = Library(framework)
    _, decode = in_a_unit(lib, lambda cache, turn: VISITS[how](cache, turn) if turn % 13 == 12 else None, pieces)
    compiled = legato.jit(decode)
    assert copies_saved(lib, decode, compiled=compiled) > 0
    assert pieces > 1 or max(segment.number for segment in legato.explain(compiled).segments) > 10_000


@on(*AUTOGRAD)
def test_a_unit_that_runs_in_cpython_gets_eagers_tensor(lib):
    model, decode = in_a_unit(lib, lambda cache, turn: None, 1)
    compiled = legato.jit(decode)
    assert copies_saved(lib, decode, compiled=compiled) > 0
    plain = legato.disable(model.forward)
    model.forward = lambda cache, x, turn: (plain if turn % 9 == 8 else plain.__wrapped__)(cache, x, turn)
    copies_saved(lib, decode, compiled=compiled)


@on(*ALL)
def test_a_cache_with_a_finalizer_is_copied(lib):
    def decode(keys, x):
        log, turn = [], 0
        cache = Finalized(keys, log)
        while turn < STEPS and x.max() < 9:
            x = step(lib, cache, x)
            turn += 1
        cache = None
        return log

    assert copies_saved(lib, decode) == 0


@on(*ALL)
def test_a_finalizer_sees_what_its_last_segment_has_stored(lib):
    def decode(keys, x):
        cache, log, turn = SimpleNamespace(keys=keys), [], 0
        watchers = [Finalized(keys, log) for _ in range(3)]
        while turn < STEPS and x.max() < 9:
            x = step(lib, cache, x)
            turn += 1
            if turn % 13 == 0:
                watchers[-1].keys = cache.keys
                watchers.pop()
        return log

    assert copies_saved(lib, decode) > 0


def test_a_compiled_loop_reads_eagers_elements():
    def visit(cache, turn):
        keys, total = cache.keys, 0.0
        for i in range(3000 if turn % 13 == 12 else 0):
            total += keys[1, 2, i % 15, i % 16]
        return total

    lib = Library("numpy")
    compiled = legato.jit(decode := decoder(lib, visit))
    assert copies_saved(lib, decode, compiled=compiled) > 0
    assert max(loop.turns for loop in legato.explain(compiled).loops) > 3000


@on(*ALL)
def test_only_what_a_context_variable_holds_is_copied(lib):
    variable = contextvars.ContextVar("variable")

    def decode(keys, x, shares):
        cache, turn = SimpleNamespace(keys=keys), 0
        while turn < STEPS:
            token = variable.set({"cache": cache if shares else None})
            x = step(lib, cache, x)
            turn += 1 if x.max() < 9 else 2
            variable.reset(token)
        return cache.keys

    assert copies_saved(lib, lambda keys, x: decode(keys, x, False)) >= STEPS // 2
    assert copies_saved(lib, lambda keys, x: decode(keys, x, True)) == 0


@on(*ALL)
def test_every_length_may_be_kept_and_then_written(lib):
    def decode(keys, x):
        _, seen, _ = decoder(lib, lambda cache, _: cache.keys)(keys, x)
        seen[20][:] = 0
        return seen

    assert copies_saved(lib, decode) > 0


@on(*ALL)
def test_two_tensors_may_grow_from_one(lib):
    def decode(keys, x):
        cache, other, turn = SimpleNamespace(keys=keys), SimpleNamespace(keys=keys), 0
        while turn < STEPS and x.max() < 9:
            if turn % 10 == 9:
                other.keys = cache.keys
            x = step(lib, cache, x)
            if x.max() < 9:
                x = step(lib, other, -x)
            turn += 1
        return x, cache.keys, other.keys

    assert copies_saved(lib, decode) > 0


@on(*ALL)
def test_an_exception_shows_eagers_tensor(lib):
    def fail(cache, turn):
        if turn == 30:
            cache.keys.reshape([7, 11, 13])

    def decode(keys, x):
        try:
            return decoder(lib, fail)(keys, x)
        except Exception as error:
            return error.__traceback__.tb_next.tb_frame.f_locals["cache"].keys

    assert copies_saved(lib, decode) > 0


@on(*ALL)
def test_cpython_may_take_over_at_any_step(lib):
    function = decoder(lib)
    compiled = legato.jit(function)
    assert copies_saved(lib, function, compiled=compiled) > 0
    for position in range(8, STEPS, 7):
        testing.hand_over_at(position, 1)
        copies_saved(lib, function, compiled=compiled, calls=1)
        assert testing.hand_over_at(0, 1) == 0


@on(*ALL)
def test_a_failed_check_finds_eagers_tensor(lib):
    def visit(cache, _turn):
        return cache.keys.sum() if cache.keys.shape[2] > 52 else None

    compiled = legato.jit(decode := decoder(lib, visit))
    assert copies_saved(lib, decode, compiled=compiled) > 0
    assert legato.stats(compiled).catch_ups > 0


@on(*ALL)
def test_a_cache_that_the_caller_holds_is_copied(lib):
    shared = SimpleNamespace()
    assert copies_saved(lib, decoder(lib, make=lambda: shared)) == 0


@on(*ALL)
def test_another_thread_sees_each_tensor_that_is_given_to_it_whole(lib):
    board, wrong, done = SimpleNamespace(keys=None), [], threading.Event()

    def watch():
        while not done.is_set():
            if (keys := board.keys) is not None and not (np.asarray(keys)[:, :, :5] == 7).all():
                wrong.append(keys)

    def publish(cache, turn):
        if turn % 8 == 7:
            board.keys = cache.keys

    def decode(keys, x):
        return decoder(lib, publish)(keys * 0 + 7, x * 0 + 1)

    testing.ignore_threads(-1)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread, before = threading.Thread(target=watch), testing.copies_saved()
    thread.start()
    try:
        copies_saved(lib, decode, calls=12)
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert not wrong
    assert testing.copies_saved() > before


def random_decoder(lib, choices):
    """A cache of any rank grows along any axis, and is read through a chain of views."""
    rank = int(choices.integers(1, 5))
    sizes, axis = [int(size) for size in choices.choice([1, 2, 3, 8, 17], rank)], int(choices.integers(rank))
    dtype = choices.choice(["float32", "float64", "float16" if lib.name == "torch" else "float32"])
    views = [
        "[..., ::2]",
        "[..., -1:]",
        "[:1]",
        "[-1:]",
        "[None]",
        ".reshape([-1])",
        ".reshape([new.shape[0], -1])" if rank > 2 else "",
        ".T" if lib.name == "numpy" or rank == 2 else "",
        "[::-1]" if lib.name == "numpy" else "",
    ]
    chain = "".join(choices.choice(views, choices.integers(3)))
    reads = ["(seen * seen).sum()", "seen.max()", "lib.matmul(seen[..., None, :], seen[..., None]).sum()"]
    source = f"""
def decode(old, x):
    turn = 0
    while turn < 24:
        new = join([old, {choices.choice(["x", "x * 0.5", "x, -x"])}], {axis})
        {choices.choice(["pass", "pass", "pass", "new[..., -1:] = 0.25", "new[..., :1] = 0.25"])}
        seen = new{chain}
        x = x * 0.5 + lib.tanh({choices.choice(reads)} * 0.001)
        old, seen, turn = new, None, turn + 1
        if x.max() > 99:
            break
    return x, old
"""
    exec(source, names := {"lib": lib, "join": np.concatenate if lib.name == "numpy" else lib.concat})

    def new(length):
        return lib.of(lib.numbers.normal(size=[*sizes[:axis], length, *sizes[axis + 1 :]]) / 4, dtype)

    return source, names["decode"], new


@on(*ALL)
def test_random_caches_equal_eager(lib):
    in_place = 0
    for seed in range(100):
        source, decode, new = random_decoder(lib, np.random.default_rng(seed))
        compiled, before = legato.jit(decode), testing.copies_saved()
        for length in (3, 9, 40):
            args = new(length), new(1 + seed % 2)
            got, wanted = (freeze(outcome(one, *args), {}) for one in (compiled, decode))
            assert rounds_alike(got, wanted, 1e-3), source
        in_place += testing.copies_saved() > before
    assert in_place >= 25
