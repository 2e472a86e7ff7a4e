"""Writes random programs, and random changes to the world between their calls. The first choice is always the simplest.

Tensors are vectors of one length and hold small binary fractions, so that even a reordered sum is exact.
"""

import functools
import re
import textwrap
import typing

# What takes long to make and never changes is shared by all programs.
COMMON = """
import collections, contextlib, copy, dataclasses, functools, itertools, operator

Pair = collections.namedtuple("Pair", "t k")

@dataclasses.dataclass
class Record:
    t: object
    more: list = dataclasses.field(default_factory=list)
"""

WORLD = """
class Box:
    shared = 1

    def __init__(self, k, w):
        self.k, self.w, self.items = k, w, []

    def scaled(self, t):
        return t * self.k + self.shared

    @property
    def doubled(self):
        return self.w * 2

    def __add__(self, other):
        return Box(self.k + other.k, self.w - other.w)

    def __bool__(self):
        return self.k > 1

class Wide(Box):
    def scaled(self, t):
        return super().scaled(t) - self.w

class Slotted:
    __slots__ = ("k", "w")

    def __init__(self, k, w):
        self.k, self.w = k, w

    def scaled(self, t):
        return t - self.k

    doubled = property(lambda self: self.w + self.w)

class Scope:
    def __init__(self, swallows):
        self.swallows = swallows

    def __enter__(self):
        log.append("enter")
        return len(table)

    def __exit__(self, kind, error, traceback):
        log.append(kind is None)
        return self.swallows

def steps(t, count):
    try:
        for i in range(count % 4):
            t = t + i
            yield t
    finally:
        table["closed"] = count

def echo(t):
    sent = yield t
    total = yield from steps(t + sent, sent)
    yield t if total is None else -t

class Lazy:
    def __getattr__(self, name):
        return getattr(self.target, name)

@contextlib.contextmanager
def guarded(k):
    global G
    before, G = G, k
    try:
        yield before
    except KeyError as error:
        log.append(error.args)
    finally:
        G = before

@functools.lru_cache(2)
def square(k):
    return k * k

def gate(t, k=2):
    if t.sum() > k:
        return t - k
    return -t

def helper(t, k=1, *rest, bias=0, **more):
    return t * k + bias + len(rest) + len(more)

def other_helper(t, k=3, *rest, bias=1, **more):
    return t - k - bias

def make_counter():
    count = 0
    def bump(by=1):
        nonlocal count
        count += by
        return count
    return bump

bump = make_counter()
G = 2
log = []
table = {"a": 1, "b": 2}
seen, window = {1}, collections.deque([0], 3)
pool = [new(), new()]
box, second = Box(2, new()), Box(3, new())
lazy = Lazy()
lazy.target = box
tally, order = collections.defaultdict(int), collections.OrderedDict({1: 1, 2: 2})
"""

# In a template, $T is a tensor, $I an int and $B a condition; $t, $i, $l, $d and $o are variables, and $k is a key.
TEMPLATES = {
    "t": ["a", "b", "c", "x", "y"],
    "i": ["m", "j", "n"],
    "l": ["mine", "pool", "held", "o.items"],
    "d": ["names", "table"],
    "o": ["o", "box", "p", "second"],
    "k": ["'a'", "'b'", "'c'"],
    "T": [
        "$t", "($T + $T)", "($T - $I)", "($T * 0.5)", "(-$T)", "abs($T)", "($T * ($I % 3))", "$o.w", "$o.doubled",
        "$o.scaled($T)", "$l[-1]", "$l[$I % 2]", "helper($T)", "helper($T, $I % 3, bias=$I)",
        "helper(*[$T, 2, 3], **names)", "gate($T)", "($T if $B else $T)", "xp.where($T > 0, $T, $T)",
        "(xp.maximum($T, $T) + 0.0)", "($T - $T.max())", "$t[:]", "($T + $T.sum() * 0.25)",
        "$T.reshape([-1, 1]).reshape([$t.shape[0]])", "sum($l, $T)", "sum(steps($T, $I), $T)",
        "next(steps($T, $I), $T)", "(lambda u, v=$I: u + v + m)($T)", "[u + 1 for u in $l][0]", "($T + $t[$I % 5])",
        "($T + draw($t.shape[0]))", "(box + second).w", "xp.concat([$t[1:], $t[:1]])", "local($T)", "(c := $T)",
        "Pair($T, $I).t", "{$I: $T, 2: $T}[2]", "list(map(helper, $l, (1, 2)))[0]", "tuple(u * 2 for u in $l)[-1]",
        "(0.5 * $T.sum() + $t)", "functools.partial(helper, k=$I)($T)", "xp.stack($l[:2]).sum(0)",
        "$t.reshape([1, -1])[0]", "Record($T).t", "copy.copy($o).w", "lazy.w", "functools.reduce(operator.add, $l)",
    ],
    "I": [
        "1", "$i", "2", "0", "G", "$o.k", "($I + $I)", "($I - 1)", "($I % 4)", "(6 // $I)", "len($l)", "len($d)",
        "$d[$k]", "$d.get($k, 5)", "$t.shape[0]", "len($t[1:])", "bump()", "Box.shared", "($I if $B else $I)",
        "min($I, $I)", "int($T.sum() > 0)", "len(f'{$i:3}' + str($I))", "sum($d.values())", "int($B)", "len(log)",
        "getattr($o, 'extra', 4)", "len(seen)", "window[-1]", "sorted([$I, $I, 2], key=abs)[1]", "len($l[$I % 3:])",
        "divmod($I, 3)[1]", "max($d.values())", "tally[$I]", "len(repr(Pair($I, $k)))", "next(iter(order))",
        "int($I * 0.5)", "lazy.k", "[$I, $I].index($i)", "square($I % 4)", "len({$I, $I, 1})",
        "sum(itertools.islice(itertools.chain(window, seen), 2))", "next(iter({$I * 8, $I, 16}))",
        "list(seen | {$I * 8})[-1]", "next(iter(seen), 0)",
    ],
    "B": [
        "flag", "$T.sum() > 0", "$I > 1", "$I == $I", "not $B", "($B and $B)", "($B or $B)", "$t is $t", "$k in $d",
        "$T.max() > $I", "bool($l)", "isinstance($o, Wide)", "$o is $o", "bool($o)", "hasattr($o, 'extra')", "$l is $l",
        "$I in seen", "any(u is $t for u in $l)", "($I, $I) < ($I, 2)", "type($i) is int", "[$B][0]",
        "$o.k in $d.values()", "n is G", "$o.k is n",
    ],
    "S": [
        "$t = $T", "$i = $I % 7", "$t += $T", "$t[0] = $I", "$t[1:] = $t[:-1] * 0.5", "$t, $t = $T, $t", "$i += 1",
        "log.append($I)", "log.append($T)", "$l.append($T)", "$l[0] = $T", "$t = $l.pop()", "$l.reverse()",
        "mine = [$T, $T]", "mine = $l", "mine = $l[:] + [$T]", "$d[$k] = $I % 7", "$d.pop($k, None)", "del $d[$k]",
        "$d.setdefault($k, $I)", "names = {**$d, $k: $I}", "names = $d", "$o.k = $I % 5", "$o.k += 1", "$o.w = $T",
        "$o.w -= $T", "$o.extra = $I", "p = Box($I % 5, $T)", "p = Wide($I % 5, $T)", "p = Slotted($I % 5, $T)",
        "p = $o", "G = $I % 5", "Box.shared = $I % 5", "graph_break()", "log.append(float($T.sum()))", "$t, *mine = $l",
        "assert $B, $I", "del c", "bump($I % 3)", "log.append(p)", "log.append(mine)", "waiting = steps($T, $I)",
        "$t = next(waiting, $t)", "local = lambda u: u - $t", "warn('careful')", "seen.add($I % 5)", "seen.discard($I)",
        "window.append($I)", "$l.insert($I % 3, $T)", "$l += [$T]", "$d.update(c=$I)", "del $l[0]", "del $o.extra",
        "$o.items = $l", "waiting = echo($T); next(waiting); $t = waiting.send($I % 4)", "waiting = iter($l)",
        "$l[1:] = [$T]", "$o.items.append($t[1:])", "def local(u):\n    nonlocal m\n    m += 1\n    return u + $t",
        "class Own(Box):\n    def scaled(self, t):\n        return t + $T\np = Own($I % 5, $T)",
        "match $I, $l:\n    case 0, [a, *_]:\n        $S\n    case m, [_, b]:\n        $S\n    case _:\n        $S",
        "log.append($B)", "flag = $B", "$o.extra = $B", "tally[$I] += 1", "order[$I % 4] = $I",
        "order.move_to_end($I % 4)", "log.append(gradient($T))", "$t = track($T)", "log.append(lambda: $t)",
        "log.append({$I: [$I, ($k, $I)]})", "waiting.close()", "$t = waiting.throw(KeyError($I))", "vars($o)['k'] = $I",
        "$l.sort(key=lambda u: u.shape[0])", "$d.clear()", "log.append(Record($T, [$I]))",
        "waiting = itertools.chain(steps($T, $I), $l)", "waiting = itertools.islice(waiting, $I % 3, 5)",
        "log.append({$I * 8, $I, 16})", "seen.add($I % 3 * 8)",
        "log.append(sorted(locals())[-1]); locals().pop('error', None)",  # which would be in a cycle with its frame
    ],
    "block": [
        "if $B:", "if $T.sum() > 0:", "for j in range($I % 4):", "for a in $l[:3]:",
        "for j, b in enumerate(steps($T, $I)):", "for a, b in zip($l[:2], tuple($l)):",
        "for key, j in list($d.items()):", "with Scope($B) as m:", "with quiet():",
        "while $B and (fuel := fuel - 1) > 0:", "while (fuel := fuel - 1) > 0 and $T.sum() > 0:", "try:",
        "for j in range(count($T)):", "with guarded($I) as m:", "for a in $t.reshape([1, -1]):",
        "for m in $l and range($I % 3, 4):",
    ],
    "leave": [
        "return $T", "return $T, $I", "raise ValueError($I)", "raise KeyError($k)",
        "return {'t': $T, 'l': mine, 'p': p}",
    ],
    "change": [
        "pass", "n = $N", "flag = not flag", "G = $N", "box.k = $N", "box.w = new()", "box.w += 1", "table[$k] = $N",
        "table.pop($k, None)", "pool.append(new())", "pool[:] = pool[1:]", "log.clear()", "Box.shared = $N",
        "helper, other_helper = other_helper, helper", "box = Wide(box.k, box.w)", "box = Slotted(box.k, box.w)",
        "second = box", "second = Box($N, new())", "same = not same", "given = second", "given = box", "held = pool",
        "held = [new()]", "resize(2 + $N)", "second.extra = $N", "second.scaled = gate", "gate.__defaults__ = ($N,)",
        "Box.scaled = lambda self, t: t + 1", "n = n * 1.0", "bump($N)", "table = dict(table)", "box.w = pool[-1]",
        "seen.add($N)", "window.append($N)", "box.items = held", "box.__class__ = Wide", "del second.extra",
        "box.__dict__ = vars(second)", "fail_at(1 + $N)", "fail_at(1 + $N * $N)", "fail_at(5 + $N * 5 + $N)",
        "n = n > 1", "n = -n", "tally.clear()", "order.move_to_end(1)", "box.w = track(new())", "lazy.target = second",
        "Box.doubled = Wide.scaled", "square.cache_clear()", "G = 2.0", "hand_over_at(1, $N)",
        "hand_over_at(1 + $N, $N)",
    ],
    "N": ["0", "1", "2", "3", "5"],
}  # fmt: skip
# A program with a theme takes half its statements and its changes from those that match, so that they meet each other.
_THEMES = [
    "", "tally", "order", "waiting", "seen|window", "extra", "G|bump|shared", r"\$d|table|names", r"\$l|pool|held",
    r"\.k|'k'", r"\.w", r"\bp\b|given|second =|box =", "flag|n =", r"\$t\[|\$t \+=|same|resize", "fail_at|log",
    "hand_over_at|graph_break|sum",
]  # fmt: skip
_LEAVES = {"T": "$t", "I": "$i", "B": "flag"}
_START = """\
global G
a, b, c, m, j, fuel = x + 1, y, x - y, 1, 0, 7
mine, names, p, waiting = [a, y], {"a": 3}, box, iter(())
local = abs"""


@functools.cache
def _matching(kind, theme):
    return [one for one in TEMPLATES[kind] if kind in ("S", "I", "B", "block", "change") and re.search(theme, one)]


class Program(typing.NamedTuple):
    source: str
    changes: list[str]
    options: dict
    captures: bool

    def __repr__(self):
        return f"{self.source}\n# jit({self.options}), captures={self.captures}, before each call: {self.changes}"

    def _repr_pretty_(self, printer, is_cycle):
        printer.text(repr(self))


class Writer:
    """`choose(n)` gives a number below n."""

    def __init__(self, choose):
        self.choose = choose
        self.theme = self.pick(_THEMES)
        self.captures = self.choose(2) == 1

    def pick(self, choices):
        return choices[self.choose(len(choices))]

    def fill(self, template, depth=0):
        return re.sub(r"\$(\w)", lambda hole: self.expand(hole[1], depth + 1), template)

    def expand(self, kind, depth=0):
        is_leaf = kind in _LEAVES and (depth > 2 or self.choose(3) == 0)
        themed = _matching(kind, r"sum\(\) > 0|count" if kind == "block" and self.captures else self.theme)
        template = _LEAVES[kind] if is_leaf else self.pick(themed if themed and self.choose(2) else TEMPLATES[kind])
        return self.fill("pass" if depth > 0 and "\n" in template else template, depth)

    def block(self, depth, in_loop):
        lines = []
        for _ in range(1 + self.choose(5 if depth == 0 else 2)):
            lines += (
                self.compound(depth, in_loop) if depth < 3 and self.choose(3 + 2 * depth) == 2 else [self.expand("S")]
            )
        if depth > 0 and self.choose(6) == 5:
            lines.append(self.pick(["break", "continue"]) if in_loop and self.choose(3) < 2 else self.expand("leave"))
        return textwrap.indent("\n".join(lines), "    ")

    def compound(self, depth, in_loop):
        head = self.expand("block")
        lines = [head, self.block(depth + 1, in_loop or head.startswith(("for", "while")))]
        if head == "try:":
            follows = self.pick(["except Exception:", "except (KeyError, IndexError) as error:", "finally:"])
        else:
            follows = "else:" if not head.startswith("with") and self.choose(2) else None
        return [*lines, follows, self.block(depth + 1, in_loop)] if follows else lines

    def program(self):
        ending = self.fill(self.pick(["return a, b, c, m, j", "return $T", "return a, mine, names, p"]))
        body = f"{textwrap.indent(_START, '    ')}\n{self.block(0, False)}\n    {ending}"
        changes = [self.expand("change") if self.choose(2) else "pass" for _ in range(3 + self.choose(7))]
        options = {"backend": self.pick(["replay", "native"]), "dynamic": self.pick([None, None, True, False])}
        return Program(f"def program(x, y, n, flag, o, held):\n{body}", changes, options, self.captures)
