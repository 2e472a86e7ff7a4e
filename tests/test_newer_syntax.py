"""What differs between CPython's versions. Programs are text here, since an older Python could not parse them."""

import builtins
import collections
import contextlib
import functools
import inspect
import operator
import sys
import textwrap
import typing
import warnings

import numpy as np
import pytest
from scenarios import freeze, outcome, run_python

import legato


class Outer:
    class Plain:
        pass


class Base:
    def scale(self, x):
        return x * 2


@typing.runtime_checkable
class HasGain(typing.Protocol):
    gain: int


def instance_with(**methods):
    return type("Odd", (), methods)()


def one_then_five():
    try:
        yield 1
    except GeneratorExit:
        return 5


NAMES = {
    "FROZEN": getattr(builtins, "frozendict", dict)(a=2),
    "Base": Base,
    "HasGain": HasGain,
    "Plain": Outer.Plain,
    "collections": collections,
    "contextlib": contextlib,
    "functools": functools,
    "inspect": inspect,
    "one_then_five": one_then_five,
    "operator": operator,
    "typing": typing,
    "pause": legato.graph_break,
    "plain": Outer.Plain(),
    "with_gain": instance_with(gain=1),
    "only_enter": instance_with(__enter__=lambda self: self),
    "only_exit": instance_with(__exit__=lambda *_: None),
    "only_async": instance_with(__aenter__=lambda self: self, __aexit__=lambda *_: None),
    "odd_truth": instance_with(__bool__=lambda self: Outer.Plain()),
    "no_truth": instance_with(__bool__=None),
    "odd_iterable": instance_with(__iter__=lambda self: Outer.Plain()),
    "odd_text": instance_with(__str__=lambda self: 1),
    "holder": instance_with(bound=Base().scale, loose=functools.partial(lambda *args: len(args))),
}


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"needs Python 3.{minor}")


def case(minor, name, body, whole=True):
    return pytest.param(textwrap.dedent(body).strip("\n"), whole, id=name, marks=since(minor))


def observe(jit, body):
    """Calls `f(x, n)`, whose body this is. `n` varies, so that it turns dynamic."""
    names = NAMES | {"__name__": "program"}
    exec(f"def f(x, n):\n    x = x + n\n{textwrap.indent(body, '    ')}", names)
    f = jit(names["f"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [freeze(outcome(f, np.arange(3.0), n), {}) for n in (2, 2, 2, 3, 4, 1000, 5, 5)]
    return results, [(one.category, str(one.message)) for one in caught]


def compare(body, whole):
    wanted = observe(lambda f: f, body)
    compiled = []

    def jit(f):
        compiled.append(legato.jit(f, backend="replay", fullgraph=whole))
        return compiled[0]

    assert observe(jit, body) == wanted
    assert legato.stats().fallbacks == 0
    # A class that is made anew by each call and crosses a boundary is recorded anew, so only some segments replay.
    assert legato.stats().replays > 0 or (not whole and any(one.hits for one in legato.explain(compiled[0]).segments))
    return wanted[0]


PROGRAMS = [
    case(11, "comprehensions keep their variables", """
        i = 'outer'
        rows = [x * i for i in range(3)]
        late = [get() for get in [lambda: j for j in range(3)]]
        try:
            {i: 1 // i for i in (1, 0)}
        except ZeroDivisionError:
            pass
        return i, rows, late, 'j' in locals()
    """),
    case(11, "a boundary in a comprehension", """
        i = n
        return [(pause(), [x * i * j for j in (1, 2)]) for i in range(2)], i
    """, whole=False),
    case(11, "a comprehension in a class", """
        class Table:
            size = 2
            seen = [sorted(locals()) for i in range(size)]
        return x, Table.seen
    """, whole=False),
    case(11, "locals", """
        first = locals()
        y = x * 2
        return first is locals(), sorted(first)
    """),
    case(11, "super", """
        class Derived(Base):
            def scale(self, x):
                method = super().scale
                return super().scale(x) + method(x) + super(Derived, self).scale(*[x])
        return Derived().scale(x)
    """),
    case(11, "another callable named super", """
        globals()['super'] = lambda *args: Base
        class Derived:
            def scale(self, x):
                return super().scale(self, x)
        return Derived().scale(x)
    """, whole=False),
    case(11, "slices", """
        items = [0, 1, 2, 3]
        items[1:n] = 'ab'
        x[:2] += 1
        return items[n:], x[1:n], x[::2]
    """),
    case(11, "calls", """
        def g(*args, **keywords):
            return args, keywords
        return g(*[x]), g(x, *(), **{'n': n}), g(n, k=x), g(**{}), holder.bound(x)
    """),
    case(11, "builtins over generators", """
        items = 1, n, 0
        made = tuple(x * i for i in items), list(i for i in items), set(-i for i in items)
        return made, any(i > 3 for i in items), all(i for i in items), sum(i for i in (0.1,) * 10 + (True, 1j))
    """),
    case(11, "delegation", """
        def inner():
            try:
                got = yield x
            except KeyError:
                got = yield 'caught'
            return got
        def outer():
            yield from (1, 2)
            yield (yield from inner())
        made = outer()
        return next(made), next(made), next(made), made.throw(KeyError()), made.send(n), list(made)
    """),
    case(11, "what close returns", """
        made = one_then_five()
        return x, next(made), made.close(), made.close()
    """),
    case(11, "the state of a generator", """
        made = (x * i for i in range(1))
        return [(inspect.getgeneratorstate(made), next(made, None)) for _ in range(3)]
    """, whole=False),
    case(11, "throw with three arguments", """
        made = one_then_five()
        next(made)
        try:
            made.throw(KeyError, n, None)
        except KeyError as error:
            return x, error.args
    """),
    case(11, "inverting a bool", "return x, ~(n > 2)", whole=False),
    case(11, "a partial in a class", "return x, holder.loose(n)", whole=sys.version_info[:2] != (3, 13)),
    case(11, "annotations of a function that escapes", """
        def g(a: int, b: Plain = n) -> str:
            pass
        pause()
        return x, g.__annotations__
    """, whole=False),
    case(11, "static look-ups", """
        with contextlib.ExitStack() as stack:
            return stack.enter_context(contextlib.nullcontext(x)), inspect.getattr_static(Base, 'scale')
    """),
    case(12, "protocols", "return x, isinstance(plain, HasGain), isinstance(with_gain, HasGain)"),
    case(12, "type parameters", """
        def g[T: int, U: (str, bytes), *Ts, **P](a: T, b=n) -> U:
            return a * b
        class Box[V](Base):
            type Items = list[V]
        type Late[K] = dict[K, later]
        later = float
        T, U, *_ = g.__type_params__
        made = g.__type_params__, Box.__orig_bases__, Box.Items.__value__, Late.__value__, Late.__module__
        return g(x), repr(made), T.__bound__, U.__constraints__, T.__module__
    """, whole=False),
    case(12, "nested f-strings", """return x, f"{f"{n!r:>{n}}" + "é"!a} {n=}" """),
    case(13, "defaults of type parameters", """
        def g[T = int, *Ts = *tuple[str]]():
            pass
        return x, repr([one.__default__ for one in g.__type_params__])
    """, whole=False),
    case(14, "lazy annotations", """
        def g(a: later):
            pass
        class Record:
            field: later
        later = n
        return x, g.__annotations__, Record.__annotations__
    """, whole=False),
    case(14, "template strings", """
        template = t'a{x!r:>{n}}{n}b'
        parts = [part if isinstance(part, str) else part.value * 2 for part in template]
        first = template.interpolations[0]
        return parts, template.strings, first.expression, first.conversion, first.format_spec
    """),
    case(14, "a template that escapes", """
        template = t'{n:3}: {x}'
        pause()
        return template.values, repr(template)
    """, whole=False),
    case(14, "newer builtins", """
        second = functools.partial(operator.sub, functools.Placeholder, n)
        total = functools.reduce(operator.add, (1, n), initial=x)
        return second(x), total, list(map(operator.mul, (x, n), (1, 2), strict=True)), operator.is_none(x)
    """),
    case(15, "unpacking in comprehensions", """
        groups = [(x, n), (1,)]
        flat = [*group for group in groups], list(*group for group in groups)
        return flat, {*range(i) for i in (1, 2)}, {**{i: n} for i in (1, 2)}
    """),
    case(15, "frozen dicts", """
        table = frozendict(a=x, b=n)
        views = list(table), list(table.items()), len(table.keys()), 'a' in table.keys(), table.keys() & {'a'}
        return table['a'], table.get('c'), len(table), 'b' in table, views, {**table}, dict(table), table == {}
    """, whole=False),
    case(15, "a dict meets a frozen one", """
        table, mine = frozendict(a=x, b=n), {'c': 1}
        same = mine
        mine |= table
        return same, mine | table, repr(table | {}), {'a': x, 'b': n} == table, 'a' in reversed(table)
    """, whole=False),
    case(15, "look-ups in a frozen dict", "return x * FROZEN['a'], FROZEN.get('b', n), 'a' in FROZEN"),
]  # fmt: skip


@pytest.mark.parametrize(("body", "whole"), PROGRAMS)
def test_program(body, whole):
    results = compare(body, whole)
    assert not any(kind.endswith("Error") for kind, *_ in results)


MISTAKES = [
    "a, b = [1, 2, n]",
    "a, b = {1: 1, 2: 2, 3: n}",
    "a, b = 'abc'",
    "[*plain]",
    "{**plain}",
    "Base(*plain)",
    "Base(**plain)",
    "with plain: pass",
    "with n: pass",
    "with only_enter: pass",
    "with only_exit: pass",
    "with only_async: pass",
    "match n:\n        case plain(): pass",
    "bool(odd_truth)",
    "bool(no_truth)",
    "iter(odd_iterable)",
    "str(odd_text)",
    "iter(plain, n)",
    "n in plain",
    "(i for i in plain)",
    "dict([plain])",
    "[odd_text].index(n, 0)",
    "[collections.UserList()].index(n)",
    "list(map(max, [n], [], strict=True))",
    "functools.reduce(max, [], start=n)",
    "assert n < 0, n",
]


@pytest.mark.parametrize("statement", MISTAKES)
def test_error_message(statement):
    body = f"try:\n    {statement}\nexcept Exception as error:\n"
    compare(f"{body}    return x, type(error), str(error), getattr(error, '__notes__', None)\nreturn x", whole=False)


@since(15)
def test_lazy_imports_load_on_first_use(tmp_path):
    (tmp_path / "package").mkdir()
    for name in ("first", "second", "unused", "package/__init__", "package/part"):
        (tmp_path / f"{name}.py").write_text(f"print('{name}')\ngain = {len(name)}\n")
    (tmp_path / "holder.py").write_text("lazy from second import gain\nlazy import package.part\n")
    source = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import holder, legato, numpy, package
lazy import first
lazy import unused
@legato.jit
def f(x):
    return x * first.gain * holder.gain + getattr(package, 'part', None).gain
print([f(numpy.ones(1)).item() for _ in range(6)])
print(legato.stats(f).replays, file=sys.stderr)
"""
    eager, compiled = run_python(source, LEGATO_DISABLE="1"), run_python(source)
    assert eager.returncode == 0, eager.stderr
    assert compiled.stdout == eager.stdout, compiled.stderr
    assert int(compiled.stderr) > 0


@since(12)
def test_a_monitoring_debugger_sees_every_call():
    f = legato.jit(lambda x: x + 1)
    for _ in range(3):
        f(np.ones(2))
    replays = legato.stats(f).replays
    sys.monitoring.use_tool_id(sys.monitoring.DEBUGGER_ID, "test")
    try:
        assert f(np.ones(2)).tolist() == [2, 2]
    finally:
        sys.monitoring.free_tool_id(sys.monitoring.DEBUGGER_ID)
    assert legato.stats(f).replays == replays > 0


def test_each_way_of_changing_an_attribute_is_seen():
    """CPython keeps attributes inline or in a dict, and its version tags miss some writes."""

    def store(layer, gain):
        layer.gain = gain

    changes = [
        store,
        lambda layer, gain: vars(layer).update(gain=gain),
        lambda layer, gain: setattr(layer, "__dict__", {"gain": gain}),
    ]
    layer = type("Layer", (), {})()
    layer.gain = None

    def f(x):
        return x * (layer.gain or 7)

    compiled = legato.jit(f, backend="replay")
    for change in changes:
        for gain in (True, None, False, True):
            for _ in range(20):  # often enough for CPython to specialize the store
                change(layer, gain)
                assert compiled(np.ones(2)).tolist() == f(np.ones(2)).tolist()
    assert legato.stats(compiled).replays > 200
