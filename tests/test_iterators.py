"""The iterators that call back are CPython's own, and behave so after an exception too."""

import collections
import copy
import itertools
import operator
import pickle
import re
import warnings

import numpy as np
import pytest
from scenarios import ALL, freeze, like_eager, outcome

import legato


class Source:
    """It raises the exceptions among its items, and goes on after them. Each call is logged."""

    def __init__(self, items, log):
        self.items, self.log = list(items), log

    def __iter__(self):
        self.log.append("iter")
        return self

    def __next__(self):
        self.log.append("next")
        return checked(self.items.pop(0) if self.items else StopIteration)


class Indexed:
    def __init__(self, items):
        self.source = Source(items, [])

    def __getitem__(self, place):
        return place, next(self.source)

    def __len__(self):
        return 6


def checked(item):
    if isinstance(item, type):
        raise item("why")
    return item


ITERATORS = [
    "chain(source, [8], source)", "chain([1], 5, [2])", "chain.from_iterable(map(lambda item: [item, 0], source))",
    "islice(source, 5)", "islice(source, 1, None, 2)", "islice(source, 3, 4)", "repeat(items[0], len(items))",
    "accumulate(source)", "accumulate(items, lambda a, b: a + checked(b), initial=10)", "pairwise(source)",
    "zip_longest(source, 'ab', fillvalue=0)", "zip_longest('abcdefg', source)", "starmap(checked, zip(items))",
    "starmap(pow, zip(source, repeat(2)))", "product(items[:2], 'ab')", "product()", "product('ab', ())",
    "zip(source, 'abcdef')", "zip('abc', source, strict=True)", "enumerate(source, 3)", "map(checked, items)",
    "map(abs, source)", "filter(checked, items)", "filter(None, source)", "iter(source.__next__, 4)",
    "iter(Indexed(items))", "reversed(Indexed(items))", "iter(x)", "reversed(x)",
]  # fmt: skip
PROGRAM = """
def make(x, items, log):
    source = Source(items, log)
    return {}

def take(iterator, log, count, pause):
    for turn in range(count):
        try:
            log.append(next(iterator) if turn % 3 else next(iterator, "default"))
        except Exception as error:
            log.append((type(error), error.args))
        pause()

def inside(x, items, log, pause):
    iterator = make(x, items, log)
    log.append((type(iterator), isinstance(iterator, chain), iter(iterator) is iterator))
    take(iterator, log, 4, pause)
    return x * 2, iterator

def outside(x, iterator, log, pause):
    take(iterator, log, 7, pause)
    return x * 2
"""


def nothing():
    pass


@pytest.mark.parametrize("pause", [nothing, legato.graph_break])
@pytest.mark.parametrize("expression", ITERATORS)
def test_an_iterator_that_is_made_inside_and_goes_on_outside(expression, pause):
    names = vars(itertools) | {"Source": Source, "Indexed": Indexed, "checked": checked}
    exec(PROGRAM.format(expression), names)

    def run(inside, outside, items):
        log = []
        _, iterator = inside(np.arange(5.0), items, log, pause)
        log.append((type(iterator), outcome(operator.length_hint, iterator)))
        outside(np.ones(2), iterator, log, pause)
        names["take"](iterator, log, 3, nothing)
        return freeze(log, {})

    plain = names["inside"], names["outside"]
    compiled = [legato.jit(one, backend="replay", fullgraph=pause is nothing) for one in plain]
    for items in ([1, 2, 3, 4, 5, 6, 7], [1, KeyError, 2, 3, 4, IndexError, 5], [1, 2, StopIteration, 3, 4, 5]):
        for _ in range(3):
            assert run(*compiled, items) == run(*plain, items), items
    assert all(legato.stats(one).replays >= 3 for one in compiled)


@like_eager()
def test_a_callback_may_use_its_own_iterator(jit, lib):
    @jit
    def f(x):
        sums = itertools.accumulate(range(9), lambda a, b: a + b + (next(sums) if b == 2 else 0))
        pairs = map(lambda a: a or next(pairs), [1, 0, 3, 4])
        return x * 2, list(sums), list(pairs)

    for _ in range(3):
        yield f(lib.new())


@like_eager()
def test_a_generators_result_passes_through(jit, lib):
    def source():
        yield 1
        return "result"

    def outer():
        yield (yield from map(str, itertools.islice(enumerate(source()), 5)))

    f = jit(lambda x: (x * 2, list(outer())))
    for _ in range(3):
        yield f(lib.new())


@like_eager(whole=False)
def test_iterators_can_be_printed_copied_and_pickled(jit, lib):
    @jit
    def f(x, n):
        rows, counted = zip(x, range(n), strict=False), iter(x)
        next(rows), next(counted)
        copies = [copy.copy(counted), pickle.loads(pickle.dumps(rows)), copy.deepcopy(rows)]
        return [list(one) for one in copies], repr(itertools.repeat(1, n)), repr(type(itertools.chain()))

    for n in (2, 3, *[4] * 6):
        yield f(lib.of(range(5)), n)


@like_eager(*ALL, recordings=12, replays=10)
def test_a_changing_bound_needs_no_recording_of_its_own(jit, lib):
    @jit
    def f(x, n):
        for gain in itertools.islice(itertools.repeat(0.5), n):
            x = x * gain + 1
        return x

    for n in range(2, 40):
        yield f(lib.new(), n)


@like_eager(whole=False)
def test_matches_are_found_one_by_one(jit, lib):
    @jit
    def f(x, text):
        for match in re.compile("[0-9]").finditer(text):
            x = x + int(match[0])
        return x

    for _ in range(10):
        yield f(lib.new(), "a1b2")


CONSUMERS = [
    "kept.update(source)", "window.extend(source)", "window.extendleft(source)", "kept.isdisjoint(source)",
    "kept.issuperset(source)", "kept.intersection(source)", "set(source)", "frozenset(source)",
    "kept.difference_update(source)", "listed.extend(source)", "list(Sized(items))", "tuple(Sized(items))",
    "[*Sized(items)]", "listed.sort()", "listed.sort(key=checked)",
    "listed.sort(key=lambda item: listed.append(1) or 0)",
    "listed.sort(key=lambda item: log.append(len(listed)) or 0)", "listed.sort(key=lambda item: item, reverse=True)",
]  # fmt: skip


class Sized(Source):
    def __init__(self, items):
        super().__init__(items[:1], [])
        self.length = items[1]

    def __len__(self):
        return checked(self.length)


@pytest.mark.parametrize("expression", CONSUMERS)
def test_a_builtin_that_stops_halfway_keeps_what_it_has_done(expression):
    names = {"Source": Source, "Sized": Sized, "checked": checked}
    source = f"""
def f(x, items, kept, window, listed, log):
    source = Source(items, log)
    try:
        return x * 2, {expression}
    except Exception as error:
        return x * 2, type(error), error.args
"""
    exec(source, names)

    def run(f, items):
        state = {1, 2}, collections.deque(), list(items), []
        return freeze((f(np.ones(2), items, *state), state), {})

    compiled = legato.jit(names["f"], backend="replay")
    for items in ([3, 1, 2, 5], [1, KeyError, 4], [5, 2, 3, 1, [], 4], [3, 4, 1, "a", 0]):
        for _ in range(3):
            with warnings.catch_warnings(action="error"):
                assert run(compiled, items) == run(names["f"], items), items
    assert legato.stats(compiled).replays >= 4


@like_eager(whole=False, replays=2)
def test_a_count_goes_on_past_the_largest_machine_integer(jit, lib):
    f = jit(lambda x, counted: x + next(counted)[1])
    for start in (1, 2, 3, 4, 2**63 - 1, 2**63):
        counted = enumerate([1, 2, 3], start)
        yield f(lib.new(), counted), list(counted)
