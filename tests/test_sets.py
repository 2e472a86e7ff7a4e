"""A set iterates in eager's order, however it was made, changed or carried across a boundary."""

import random

import numpy as np
import pytest
from scenarios import like_eager

import legato

STATEMENTS = [
    "mine = set(items)", "mine = {*items[:5], 64}", "mine = {item * 8 for item in items}", "mine.add(n)",
    "mine.discard(items[0])", "mine -= set(items[:6])", "mine |= given", "mine = mine ^ frozen", "mine = given.copy()",
    "mine = set(frozen)", "frozen = frozenset(mine)", "frozen = frozen - {items[1]}", "given.update(mine)",
    "given.update(dict.fromkeys(items))", "given.update(item + 1 for item in items)", "given.add(n + 32)",
    "given.discard(items[2])", "given &= {*given, 3}", "given -= mine", "given.update(given)", "graph_break()",
    "log.append(mine.pop() if mine else None)", "log.append(given.pop() if given else None)", "log.append(list(mine))",
    "log.append(repr([given]))", "log.append([*frozen])", "graph_break()", "mine.intersection_update(items[2:])",
]  # fmt: skip


def with_history(items, rounds):
    """The same items, and often the same order, in another table."""
    made = set(items)
    made.update(range(1000, 1000 + rounds))
    made.difference_update(range(1000, 1000 + rounds))
    return made


def test_random_histories():
    replays = 0
    for seed in range(150):
        numbers = random.Random(seed)
        body = "".join(f"    {line}\n" for line in numbers.choices(STATEMENTS, k=7))
        source = f"def f(x, n, items, given, frozen):\n    mine, log = set(), []\n{body}"
        names = {"graph_break": legato.graph_break}
        exec(f"{source}    return x * 2, log, mine, given, frozen", names)
        compiled = legato.jit(names["f"], backend="replay")
        items, n = numbers.sample(range(200), 9), numbers.randrange(200)
        for rounds in (0, 0, 1, 1, 30, 30, 0):
            seen = []
            for f in (names["f"], compiled):
                _, log, *sets = f(np.ones(2), n, items, with_history([1, 2, 3], rounds), frozenset(items[:3]))
                # Later changes show whether the tables agree, and not only their present order.
                for one in sets[:2]:
                    log.append(list(one))
                    one.update(range(8, 40, 8))
                    log.append(one.pop())
                seen.append((log, [list(one) for one in sets]))
            assert seen[1] == seen[0], source
        replays += legato.stats(compiled).replays
    assert replays > 450


class Node:
    def __init__(self, number):
        self.number = number


@pytest.mark.parametrize("removes", [False, True])
def test_objects_are_ordered_by_their_addresses(removes):
    def f(x, nodes):
        found = set(nodes)
        if removes:
            found.remove(nodes[0])
        return x * 2, [node.number for node in found], found

    compiled = legato.jit(f, backend="replay")
    groups = [[Node(number) for number in range(6)] for _ in range(4)]
    for nodes in groups * 2:
        wanted, got = f(np.ones(2), nodes), compiled(np.ones(2), nodes)
        assert (got[1], list(got[2])) == (wanted[1], list(wanted[2]))
    assert legato.stats(compiled).replays == 4


@like_eager(recordings=1, replays=5)
def test_a_set_of_objects_whose_order_nobody_reads_suits_any_objects(jit, lib):
    f = jit(lambda x, nodes: (x * len(set(nodes)), {*nodes}))
    for nodes in [[Node(number) for number in range(6)] for _ in range(6)]:
        total, found = f(lib.new(), nodes)
        yield total, list(found) == list({*nodes})


@like_eager(whole=False)
def test_a_set_of_new_objects_keeps_the_order_that_was_read(jit, lib):
    @jit
    def f(x):
        found = {Node(number) for number in range(8)}
        return x * 2, list(found), found

    for _ in range(6):
        total, listed, found = f(lib.new())
        yield total, listed == list(found)
