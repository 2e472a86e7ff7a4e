"""Syntax and builtins."""

import collections
import contextlib
import copy
import functools
import itertools
import math
import operator
import re
import sys

import pytest
from scenarios import ALL, Library, freeze, like_eager, outcome

import legato

EXPRESSIONS = [
    "[a * b for a, b in zip(items, reversed(items), strict=True) if a != b]",
    "{key: n for n, key in enumerate(table, start=n)}",
    "{*items, *table} - {1}",
    "(*items[1:], *range(n), items[-1])",
    "{**table, 'n': n} | dict(zip('xy', items), z=n)",
    "sorted(table.items(), key=lambda pair: -pair[1])",
    "sorted(items, reverse=True), min(items), max(table, key=table.get), sum(items, n)",
    "any(item > n for item in items), all(map(bool, items)), list(filter(None, items))",
    "f'{n:03d} {n / 7:.3f} {word!r:>{n}} {items}'",
    "'%s-%d' % (word, n), '{1}{0}'.format(word, n), '/'.join(str(item) for item in items)",
    "word.upper().split('A'), word[::-1], word * n, word in table, re_word.match(word) is None",
    "divmod(-n, 4), n**2, n << 1, -n // 3, round(n / 3, 1), abs(-n), int(n / 2), float(n), bool(n - 3)",
    "1 < n <= 4 or word, n and None, not items, n if n > 3 else -n",
    "math.prod(items), math.sqrt(n), functools.reduce(operator.add, items, n)",
    "functools.partial(dict, a=1)(b=n), operator.itemgetter(0, -1)(items), operator.attrgetter('real')(n)",
    "list(itertools.chain(items, itertools.islice(itertools.repeat(word), 1, n)))",
    "list(itertools.product(itertools.accumulate(items), 'ab')), list(itertools.zip_longest(items, word))",
    "list(itertools.starmap(pow, itertools.pairwise(itertools.chain.from_iterable([items, [n]]))))",
    "collections.Counter(word), collections.OrderedDict(table), collections.deque(items, 2)",
    "isinstance(n, int | str), isinstance(table, collections.abc.Mapping), issubclass(type(n), (str, int))",
    "items.index(2), items.count(n), n in items, items == [1, 2, n], tuple(items) < (1, n), table == {'a': 1}",
    "table.get(word, n), list(table.values()), table.keys() & {'a'}, len(table.items()), copy.copy(table)",
    "(lambda a, /, b=2, *c, d, e=5, **f: (a, b, c, d, e, f))(*items, d=n, a=word)",
    "next(iter(items)), next(iter(()), n), getattr(word, 'missing', n), hasattr(items, 'pop'), callable(len)",
    "[(last := item) for item in items] + [last]",
]
MISTAKES = [
    "items[n + 9]", "table[word]", "word.missing", "n + word", "n / 0", "int(word)", "missing", "[*n]", "{**n}",
    "len(n)", "n()", "iter(n)", "1 in n", "(lambda: 0)(n)", "dict(**table, **table)", "max([])", "word < n", "-word",
    "(lambda a, b: 0)(*n)", "[0 for a, b in [items]]", "[0 for a, *b, c in [()]]", "[0 for a, b in items]",
    "list(zip(items, (c for c in word), strict=True))", "items.index(word)", "{items: 1}", "next(items)",
]  # fmt: skip


@pytest.mark.parametrize("expression", EXPRESSIONS + MISTAKES)
def test_expression(expression):
    source = f"""
def f(x, n, word, items, table):
    try:
        return x * n, ({expression})
    except {"Exception" if expression in MISTAKES else "()"} as error:
        return x * n, type(error), error.args
"""
    names = globals() | {"re_word": re.compile("b")}
    exec(source, names)
    compiled = legato.jit(names["f"], backend="replay", fullgraph=expression in EXPRESSIONS)
    lib = Library("numpy")
    for n, word in [(3, "banana")] * 3 + [(4, "papaya"), (5, "ab"), (3, "banana")]:
        x = lib.new()
        wanted, got = (f(x, n, word, [1, 2, n], {"a": 1, "b": n}) for f in (names["f"], compiled))
        assert freeze(got, {}) == freeze(wanted, {})
    assert legato.stats(compiled).replays > 0


@like_eager(*ALL, replays=3)
def test_loops_with_else_break_and_starred_targets(jit, lib):
    @jit
    def f(x, rows):
        for head, *middle, tail in rows:
            if head < 0:
                break
            while middle:
                x = x * middle.pop() + tail
        else:
            x = -x
        return x

    for rows in [[(1, 2, 3, 4), (5, 6)]] * 3 + [[(1, 2, 3), (-1, 0)]] * 2:
        yield f(lib.new(), rows)


@like_eager(replays=2)
def test_match(jit, lib):
    Point = collections.namedtuple("Point", "x y")

    @jit
    def f(x, subject):
        match subject:
            case Point(0, y=height):
                return x + height
            case [first, *_, last] if first < last:
                return x * last
            case {"gain": float(gain), **rest}:
                return x * gain, rest
            case "off" | None:
                return x * 0
        return x

    for subject in [Point(0, 2), Point(1, 2), [3, 2], {"gain": 0.5, "z": 1}, {"gain": 1}, "off", None] * 2:
        yield f(lib.new(), subject)


@like_eager(replays=3)
def test_closures_share_their_cells_after_the_call(jit, lib):
    @jit
    def f(x):
        total = x * 2

        def add(amount=x, *, times=2):
            nonlocal total
            total = total + amount * times
            return add

        return add, lambda: total

    for _ in range(4):
        add, read = f(lib.new())
        yield add() is add, read()


@like_eager(replays=3)
def test_class_statement(jit, lib):
    @jit
    def f(x, gain):
        class Base:
            scale: int = gain

            def apply(self, value):
                return value * self.scale

        class Derived(Base):
            def apply(self, value):
                return super().apply(value) + 1

        # Lazy annotations are evaluated by CPython, which is a boundary.
        return Derived().apply(x), sys.version_info < (3, 14) and Base.__annotations__

    for gain in (2, 2, 2, 3, 4):
        yield f(lib.new(), gain)


@like_eager(replays=3)
def test_imports_and_frame_builtins(jit, lib):
    @jit
    def f(x, gain):
        import os.path
        from math import pi

        return x * pi, os.path.sep, sorted(locals()), globals()["__name__"], sys.exc_info()

    for _ in range(4):
        yield f(lib.new(), 2)


@like_eager(*ALL, replays=4)
def test_handlers_run_in_order_and_chain(jit, lib):
    @jit
    def f(x, table, log):
        try:
            try:
                x = x * table["gain"]
            except KeyError as error:
                raise ValueError(x + 1) from error
            else:
                log.append("else")
            finally:
                log.append("finally")
        except ValueError as error:
            return error.args[0], type(error.__cause__), type(error.__context__)
        return x

    for table in [{"gain": 2}, {}] * 3:
        log = []
        yield f(lib.new(), table, log), log


@like_eager(whole=False)
def test_exception_groups(jit, lib):
    @jit
    def f(x, errors, log):
        try:
            if errors:
                raise ExceptionGroup("many", [kind(1) for kind in errors])
        except* KeyError as group:
            log.append(len(group.exceptions))
        except* OSError:
            raise
        return x * 2

    for errors in [(), (), (KeyError, KeyError), (KeyError, OSError, TypeError), (OSError,)] * 2:
        log = []
        result = outcome(f, lib.new(), errors, log)
        yield result, getattr(result, "exceptions", None), log


@like_eager(*ALL, replays=3)
def test_generators_send_throw_close_and_delegate(jit, lib):
    def inner(x, log):
        try:
            log.append((yield x))
            yield x * 2
        except KeyError:
            yield x * 3
        finally:
            log.append("closed")
        return x * 4

    def outer(x, log):
        yield (yield from inner(x, log))

    @jit
    def f(x, log):
        first, second = outer(x, log), outer(x + 1, log)
        results = [next(first), first.send(x + 5), first.throw(KeyError()), *first, next(second)]
        second.close()
        return results

    for _ in range(4):
        log = []
        yield f(lib.new(), log), log


@like_eager(replays=3)
def test_iterators_escape_half_used(jit, lib):
    @jit
    def f(x, table):
        iterators = [
            (x * n for n in range(3)),
            iter(table.items()),
            enumerate(zip([x, -x], "ab", strict=True)),
            reversed([x, 2]),
        ]
        return [next(one) for one in iterators], iterators

    for _ in range(4):
        table = {"a": lib.new(), "b": 1}
        firsts, iterators = f(lib.new(), table)
        table["b"] = "changed later"
        yield firsts, [list(one) for one in iterators]


@like_eager(replays=3)
def test_context_managers_suppress_and_unwind(jit, lib):
    @contextlib.contextmanager
    def noted(log, name):
        log.append(f"enter {name}")
        try:
            yield name
        finally:
            log.append(f"leave {name}")

    @jit
    def f(x, log):
        with contextlib.suppress(ZeroDivisionError), noted(log, "a") as name, contextlib.ExitStack() as stack:
            stack.enter_context(noted(log, name * 2))
            x = x + 1
            x = x * (1 // 0)
        return x

    for _ in range(4):
        log = []
        yield f(lib.new(), log), log


@like_eager(whole=False, replays=2)
def test_lru_cache_hits_count(jit, lib):
    gain = functools.lru_cache(lambda name, power=1: len(name) ** power)
    f = jit(lambda x, name: x * gain(name, power=2))
    for name in ["a", "a", "a", "bb", "bb", "a", "bb"]:
        yield f(lib.new(), name), tuple(gain.cache_info())


# The expressions above use these.
USED = copy, itertools, math, operator


@like_eager(whole=False, replays=2)
def test_a_throw_into_a_finished_generator_has_no_context(jit, lib):
    @jit
    def f(x):
        finished = (item for item in ())
        next(finished, None)
        try:
            raise IndexError
        except IndexError:
            try:
                finished.throw(KeyError(1))
            except KeyError as error:
                return x * 2, error.__context__ is None

    for _ in range(4):
        yield f(lib.new())


@like_eager(replays=8, recordings=4)
def test_a_changing_key_is_looked_up_by_a_guard(jit, lib):
    table = {5: 2.0, 9: 2.0}
    f = jit(lambda x, step: x * table[step + 1] if step + 1 in table else x + table.get(step, 0.5))
    for step in range(14):
        yield f(lib.new(), step)


@like_eager(replays=9)
def test_a_closure_may_have_many_more_variables_than_its_stack_holds(jit, lib):
    for count in (12, 40, 3000):
        names = [f"v{index}" for index in range(count)]
        sums = "".join(f"        x = x + {name}\n" for name in names)
        exec(f"def make({', '.join(names)}):\n    def f(x):\n{sums}        return x\n    return f", scope := {})
        f = jit(scope["make"](*range(count)))
        for _ in range(4):
            yield f(lib.new())
