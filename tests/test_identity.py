"""Guards compare plain data by value, yet the program must meet the very objects that it would in eager."""

import collections
import math
import operator
import sys
import types

import numpy as np
import pytest
from scenarios import like_eager

import legato

KINDS = {
    "float": lambda: float("2.5"),
    "nan": lambda: float("nan"),
    "int": lambda: int("1000"),
    "word": lambda: "".join(["au", "to"]),
    "text": lambda: " ".join(["two", "words"]),
    "letter": lambda: "A".lower(),
    "bytes": lambda: bytes([1, 2]),
    "complex": lambda: complex("1+2j"),
    "tuple": lambda: tuple([1.5, 2]),
    "nested": lambda: ((float("nan"), int("300")), "a"),
    "range": lambda: range(3),
    "frozenset": lambda: frozenset([float("1.5"), 2]),
    "dtype": lambda: np.dtype(">f4"),
}
QUESTIONS = [
    "value is marker", "value is not other", "value is 'auto' or value is 2.5", "value in [marker, None]",
    "[value] == [other]", "(value, 1) == (marker, 1)", "[other, marker].count(value)", "{marker: 1}.get(value)",
    "table.get(value)", "value in members", "len({value, marker, other})", "id(value) == id(marker)",
    "id(value) in {id(marker), id(other)}", "addresses.get(id(value))", "any(map(is_, [value], [other]))",
    "pair[0] is value", "(lambda kept: graph_break() or kept is marker)(value)",
]  # fmt: skip


def arguments(make, marker):
    """Each pattern of sharing comes twice in a row, and all of that twice."""
    for pattern in ["ab", "mb", "aa", "mm", "am"] * 2:
        for _ in range(2):
            objects = {"a": make(), "b": make(), "m": marker}
            yield objects[pattern[0]], objects[pattern[1]]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_questions_about_identity(kind, dynamic):
    for question in QUESTIONS:
        marker = sys.intern("auto") if kind == "word" else KINDS[kind]()
        names = {"marker": marker, "table": {marker: 1}, "members": {marker}, "addresses": {id(marker): 1}}
        names |= {"pair": (marker, 1), "is_": operator.is_, "graph_break": legato.graph_break}
        exec(f"def f(x, value, other):\n    return x * 2, {question}", names)
        f, x = names["f"], np.ones(2)
        compiled = legato.jit(f, backend="replay")
        others = {"float": [0.5, 1.5], "nan": [0.5, 1.5], "int": [7, 8], "tuple": [(0.5, 3), (2.5, 4)]}
        for value in others.get(kind, ["p", "qq"]) if dynamic else ():
            compiled(x, value, value)
        for value, other in arguments(KINDS[kind], marker):
            assert compiled(x, value, other)[1] == f(x, value, other)[1], question
        assert legato.stats(compiled).replays >= 5, question


@pytest.mark.parametrize("breaks", [False, True])
@pytest.mark.parametrize("kind", [*KINDS, "changing int", "changing text", "changing tuple"])
def test_what_is_handed_on_is_the_same_object(kind, breaks):
    def f(x, value, other, state):
        first = value
        value = other
        state.last, state.keyed[first] = first, other
        state.log.append((first, [other]))
        if breaks:
            legato.graph_break()
        return x + 1, first, value, {first: 0}, {other}, collections.OrderedDict.fromkeys([first]), *state.given

    count = iter(range(1000))
    make = (
        KINDS
        | {
            "changing int": lambda: next(count) % 7,
            "changing text": lambda: f"step {next(count) % 3}",
            "changing tuple": lambda: (next(count) % 3 + 0.5, "a"),
        }
    )[kind]
    compiled = legato.jit(f, backend="replay")
    for value, other in [*arguments(make, make()), *arguments(make, make())]:
        listed = make()
        state = types.SimpleNamespace(keyed={}, log=[], given=[listed])
        _, first, second, keyed, members, ordered, given = compiled(np.ones(2), value, other, state)
        for seen in (first, state.last, *state.keyed, state.log[0][0], *keyed, *ordered):
            assert seen is value
        for seen in (second, *state.keyed.values(), state.log[0][1][0], *members):
            assert seen is other
        assert given is listed and state.given[0] is listed
    assert legato.stats(compiled).replays >= 5


@like_eager(recordings=1, replays=4)
def test_equal_objects_share_a_recording(jit, lib):
    f = jit(lambda x, sizes, name: (x * sizes[0], sizes, name, sizes[0]))
    for _ in range(5):
        sizes, name = tuple([float("1.5"), 2]), " ".join("ab")
        result = f(lib.new(), sizes, name)
        yield result, result[1] is sizes, result[2] is name, result[3] is sizes[0]


@like_eager(replays=3)
def test_each_call_makes_its_own_nan(jit, lib):
    @jit
    def f(x, log):
        missing = float("nan")
        log.append((missing, -missing))
        return x * 2, missing, log[-1][0] is missing

    log = []
    for _ in range(5):
        result = f(lib.new(), log)
        yield result, result[1] is log[-1][0], len(set(log)), math.copysign(1, log[-1][1])


@like_eager(whole=False)
def test_a_nan_hashes_by_its_address(jit, lib):
    f = jit(lambda x, value: (x * 2, hash(value), hash((value, 1))))
    for value in [float("nan") for _ in range(4)]:
        yield f(lib.new(), value)[1:] == (hash(value), hash((value, 1)))


@like_eager(replays=3)
def test_the_larger_number_is_the_very_object(jit, lib):
    f = jit(lambda x, n, floor: (x * 2, max(n, floor)))
    for n in range(7):
        floor = float("99.5")
        yield f(lib.new(), n + 0.5, floor)[1] is floor
