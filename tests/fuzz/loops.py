"""Runs random loops over scalars, slices and small arrays with and without Legato, and compares them bit for bit.

scripts/fuzz-loops [--first N] [--count N]
"""

import argparse
import collections
import math
import random
import re
import sys
import traceback
import warnings

import numpy as np

import legato
from legato._core import testing

DTYPES = ["float64"] * 6 + ["int64", "float32", "int32"] * 2
DTYPES += ["bool", "uint8", "int8", "int16", "uint16", "uint32", "uint64", "complex128"]
PARAMETERS = "a, b, c, m, p, w, q, k, s, t, u, x, y, items, box, n"
PROLOGUE = """
def clamp(value, top=3):
    if value > top:
        return top
    return value if value > -top else -top

def bump(array, place, amount):
    for step in range(2):
        array[place] += amount
    return array[:2], step
"""
BINARY = ["+", "-", "*"] * 4 + ["/", "/", "//", "%", "&", "|", "^"]
COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]
FUNCTIONS = "sqrt abs floor rint square isnan sign logical_not ceil trunc negative reciprocal conj"
UNARY = ["-{}", "+{}", "~{}", "abs({})", "{}.real", "{}.imag", *(f"np.{name}({{}})" for name in FUNCTIONS.split())]
VARIABLES = "s t u s t u i j box.rate box.pair[1] items[j] box.rows[1][j%3] len(items) a.size m.shape[1]".split()
PAIRS = "maximum minimum add subtract multiply divide logical_and logical_or less copysign fmod".split()
ON_SCALARS = "int float bool round clamp math.floor math.ceil math.sqrt math.sin math.exp math.log math.isnan".split()
ON_SCALARS += "np.float32 np.int32 np.uint8 np.float64 np.int64 np.tanh np.exp".split()


class Writer:
    """`a`, `b` and `c` are vectors, `m` and `p` matrices. `w` and `q` hold whole numbers, whose sums are exact."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def one_of(self, *writers):
        return self.pick(writers)()

    def index(self):
        return self.pick(["i % n", "j", "j", "0", "-1", "j - 1", "n - 1 - j", "k[j]", "i % 3", "(i + j) % n", "i // 4"])

    def constant(self):
        return self.pick("0 1 2 3 -1 -3 7 255 0.5 -0.0 2.0 1e30 1e300 0.1 True 1j 4 2**40".split())

    def scalar(self, depth=2):
        if depth == 0 or self.random.random() < 0.2:
            return self.one_of(
                self.constant,
                lambda: self.pick(VARIABLES),
                lambda: f"{self.pick('abc')}[{self.index()}]",
                lambda: f"{self.pick('mp')}[{self.index()}, {self.index()}]",
            )
        left, right = self.scalar(depth - 1), self.scalar(depth - 1)
        return self.one_of(
            *[lambda: f"({left} {self.pick([sign for sign in BINARY if sign != '*'])} {right})"] * 3,
            # The product of two variables could be an int whose digits double on each turn.
            lambda: f"({left} * {self.pick([self.constant(), 'j', 'box.rate', 'a[j]', 'm[j, 0]'])})",
            lambda: f"({left} {self.pick(COMPARISONS)} {right})",
            lambda: f"({left} {self.pick(['<<', '>>'])} {self.pick(['1', '5', 'j % 9', '40'])})",
            lambda: f"({self.pick('abc')}[j] ** {self.pick(['2', '3', '0.5', '-1', '2.0'])})",
            lambda: f"({self.pick(['i', 'box.rate', 'items[j]'])} ** {self.pick(['2', '3', '0.5', '-1'])})",
            lambda: f"({self.pick(UNARY).format(f'({left})')})",
            lambda: f"{self.pick(ON_SCALARS)}({left})",
            lambda: f"{self.pick(['min', 'max', f'np.{self.pick(PAIRS)}'])}({left}, {right})",
            lambda: f"({left} if {self.scalar(depth - 1)} else {right})",
            lambda: f"({left} {self.pick(['and', 'or'])} {right})",
            lambda: f"{self.pick(['math.hypot', 'math.copysign', 'math.fmod'])}({left}, {right})",
            self.total,
        )

    def total(self):
        cut = self.cut()
        return self.one_of(
            lambda: f"(w{cut} @ q[j]{cut})",
            lambda: f"(np.dot(q[:, j]{cut}, w{cut} * 2) + 0)",  # a sum of zeros may have either sign
            lambda: f"np.{self.pick(['sum', 'mean', 'max', 'min', 'linalg.norm'])}(w{cut} + 1)",
            lambda: f"q{cut}.{self.pick(['sum', 'max', 'argmax'])}()",
            lambda: f"np.{self.pick(['argmax', 'argmin'])}({self.vector(cut, 1)})",
            lambda: f"np.clip({self.scalar(1)}, {self.scalar(0)}, {self.scalar(0)})",
            lambda: f"({self.vector(cut, 1)} > 0).{self.pick(['sum', 'any', 'all'])}()",
        )

    def cut(self):
        cuts = (
            "[:] [:] [:] [1:] [:-1] [:j] [j:] [::2] [::-1] [j:j+2] [1:3] [j-2:] [:i] [-j:] [j::-2] [:1] [::j+1] [::j-2]"
        )
        return self.pick(cuts.split())

    def vector(self, cut, depth=2):
        if depth == 0 or self.random.random() < 0.2:
            row = f"{self.pick('mp')}[{self.index()}{self.pick(['', ', :', ', ...'])}]"
            choices = [*"abcxy" * 2, row, row, f"{self.pick('mp')}[:, {self.index()}]", "a[k]", "np.flip(b)", "(q @ w)"]
            choices += [self.pick(["np.linalg.solve(m, a)", "np.concatenate((a[j:], b[:j]))", "x.clip(-1, 2)"])]
            whole = self.pick(
                [*choices, "(w @ q)", f"q.{self.pick(['sum', 'max', 'mean'])}(axis={self.pick([0, -1])})"]
            )
            return whole if cut == "[:]" else whole + cut
        return self.combination(lambda: self.vector(cut, depth - 1))

    def matrix(self, cut, depth=2):
        if depth == 0 or self.random.random() < 0.2:
            choices = ["m", "p", "m", "p", "m.T", "np.outer(a, b)", "np.add.outer(x, c)", "(q @ q)", "(a[:, None] - b)"]
            choices += [self.pick(["np.eye(n)", "np.linalg.inv(m)", "np.linalg.solve(m, p)", "np.exp(m)"])]
            return self.pick(choices) + f"[{cut[1:-1]}, {cut[1:-1]}]"
        return self.combination(lambda: self.matrix(cut, depth - 1), lambda: self.vector(cut, 0))

    def combination(self, operand, *others):
        left, right = operand(), self.one_of(operand, operand, lambda: self.scalar(1), *others)
        return self.one_of(
            *[lambda: f" {self.pick(BINARY)} ".join(self.random.sample([left, right], 2)).join("()")] * 5,
            lambda: f"({left} {self.pick([*COMPARISONS, '>>'])} {right})",
            lambda: f"({self.pick(UNARY).format(left)})",
            lambda: f"({left} ** {self.pick(['2', '0.5', '-1', '2.0'])})",
            lambda: f"np.{self.pick(PAIRS)}({left}, {right})",
            lambda: f"np.where({left} {self.pick(COMPARISONS)} {right}, {operand()}, {right})",
            lambda: f"{left}.{self.pick(['copy()', f'astype(np.{self.pick(DTYPES)})'])}",
            lambda: f"np.{self.pick(['zeros_like', 'ones_like', 'cumsum', 'array'])}({left})",
        )

    def statement(self):
        cut, store = self.cut(), self.pick(["=", "=", "=", "+=", "-=", "*=", "/="])
        shifted = self.pick([cut, cut, {"[1:]": "[:-1]", "[:-1]": "[1:]", "[:]": "[::-1]"}.get(cut, cut)])
        return self.one_of(
            *[lambda: f"{self.pick('stu')} {self.pick(['=', '=', '+=', '-='])} {self.scalar()}"] * 3,
            *[lambda: f"{self.pick('abcx')}[{self.index()}] {store} {self.scalar()}"] * 2,
            lambda: f"{self.pick('mp')}[{self.index()}, {self.index()}] {store} {self.scalar()}",
            *[lambda: f"{self.pick('abcxy')}{cut} {store} {self.vector(shifted)}"] * 2,
            lambda: f"{self.pick('abc')}{cut} {store} {self.scalar()}",
            lambda: f"{self.pick(['m[j, ', 'p[j, ', 'm[None, j, '])}{cut[1:]} {store} {self.vector(shifted)}",
            lambda: f"p[{cut[1:-1]}, j] = m[j, {cut[1:-1]}] = {self.vector(cut)}",
            lambda: f"{self.pick('mp')}[{cut[1:-1]}, {cut[1:-1]}] {store} {self.matrix(shifted)}",
            *[lambda: f"{self.pick('xy')} {store} {self.vector('[:]')}"] * 2,
            lambda: f"p = {self.matrix('[:]')}",
            lambda: self.pick(["x, y = y, x", "s, t, u = t, u, s", "s, t = a[:2]", "u, s = divmod(i, 3)"]),
            lambda: f"x[{self.vector('[:]', 1)} > 1] = {self.scalar(1)}",
            lambda: f"y[:2] = np.array([{self.scalar(1)}, {self.scalar(1)}])",
            lambda: self.pick(["y[:3] += np.cross(a[:3], b[-3:])", "y[:3] -= np.array([1, 2, 3])"]),
            lambda: f"p[:2, :2] = np.array([[s, 1], [{self.scalar(1)}, 0.5]])",
            lambda: self.pick(
                ["items.append([s, i])", "u = items.pop(); items.append(t)", "s, t, u = box.rows[j % 2]"]
            ),
            lambda: f"row = [s, {self.scalar(1)}]; row.append(j); t = row[i % 3]",
            lambda: "u = (i * 2**61 + 12345) % 2**31 + (j * 2**62 & 255) + np.searchsorted(np.sort(w * 1.0), j - 3)",
            lambda: f"y[:2], u = bump({self.pick('abx')}, {self.index()}, amount={self.scalar(1)})",
            lambda: f"{self.pick(['items[j]', 'box.rows[j % 2][i % 3]'])} = {self.scalar()}",
            lambda: f"items.append({self.one_of(self.scalar, lambda: self.vector(cut), lambda: '(i, s)')})",
            lambda: f"if {self.scalar(1)}: {self.pick(['break', 'continue', 'continue', 'box.last = s'])}",
            lambda: f"if i == {self.pick([5, 17])} and {self.scalar(1)}: return x, s",
        )

    def heading(self, is_innermost):
        return self.one_of(
            *[lambda: f"if {self.scalar()}:"] * 2,
            lambda: f"for j in {self.pick(['range(n)', 'range(1, n - 1)', 'range(j)', 'range(n - 1, -1, -2)'])}:",
            lambda: f"for j in {self.pick(['reversed(range(n))', '(0, 2)', 'k[:3]', 'range(0, n, i % 3 + 1)'])}:",
            lambda: f"for j, {self.pick(['t in enumerate(a)', 'x in enumerate(m)', 's in zip(range(n), items)'])}:",
            lambda: "while (j := j - 1) > 0:" if is_innermost else "if j:",
        )


def source_of(first_line, lines):
    body = "".join(f"        {line}\n" for line in lines)
    start = f"def program({PARAMETERS}):\n    i = 0\n    {first_line}\n        j = i % n\n"
    return f"{PROLOGUE}\n{start}{body}    return s, t, u, x, y, p\n"


class Box:
    def __init__(self, rate):
        self.rate, self.pair, self.last = rate, (1, 0.25), None
        self.rows = [[1, 2, 3], [4, 5, 6]]


def arguments(seed, call):
    """Only the first two calls have the same types and sizes."""
    kinds, numbers = random.Random(seed * 8 + max(call, 1)), np.random.default_rng([seed, call])
    n, usual = kinds.choice([3, 4, 5, 9, 13, 19]), random.Random(seed).choice(DTYPES)

    def array(*sizes):
        dtype = usual if kinds.random() < 0.75 else kinds.choice(DTYPES)
        values = numbers.normal(size=(*sizes[:-1], 2 * n)) * 4
        values = abs(values) if dtype[0] == "u" else values + 1j * values[::-1] if dtype[0] == "c" else values
        if dtype[0] in "fc" and numbers.random() < 0.1:
            values.flat[numbers.integers(n)] = numbers.choice([np.inf, np.nan, 0.0, 1e38])
        values = values.astype(dtype)
        return values[..., ::2] if kinds.random() < 0.15 else values[..., :n].copy(kinds.choice("CCCCCF"))

    a, m = array(n), array(n, n)
    b, c = kinds.choice([array(n)] * 6 + [a, a[::-1], m[1]]), array(n)
    exact = kinds.choice(["float64", "float64", "float32", "int64", "int32"])
    w, q = (numbers.integers(-4, 5, sizes).astype(exact) for sizes in (n, (n, n)))
    scalars = [kinds.choice([0, 0.0, 1.5, 3, a[0], a[1]]) for _ in range(3)]
    items = numbers.normal(size=n).tolist()
    return [a, b, c, m, array(n, n), w, q, numbers.integers(-1, n, n), *scalars, array(n), array(n), items, Box(0.3), n]


def picture(value, seen):
    """Which NaN an op gives is left open, and so are the strides that reach no element."""
    if isinstance(value, tuple | list):
        return type(value), [picture(item, seen) for item in value]
    if isinstance(value, Box):
        return picture([value.last, value.rows], seen)
    if not isinstance(value, np.ndarray):
        return type(value), hex(value) if type(value) is int else repr(value)
    same = next((i for i, other in enumerate(seen) if other is value), None)
    shared = [i for i, other in enumerate(seen) if np.shares_memory(other, value)]
    seen.append(value)
    strides = [stride for stride, size in zip(value.strides, value.shape, strict=True) if size > 1 and value.size]
    return value.dtype, value.shape, strides, value.flags.owndata, same, shared, repr(value.tolist())


def observe(function, seed, call):
    args = arguments(seed, call)
    mode = random.Random(seed).choice(["warn"] * 5 + ["ignore", "ignore", "raise", "error"])
    with warnings.catch_warnings(record=True) as warned, np.errstate(all=mode.replace("error", "warn"), under="ignore"):
        warnings.simplefilter("error" if mode == "error" else "always")
        try:
            result, failure = function(*args), None
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<loop>"]
            result, failure = None, (type(error), str(error), lines)
    said = [(one.category, str(one.message), one.filename, one.lineno) for one in warned]
    return {"failure": failure, "warnings": said, **dict(enumerate(picture([*args, result], [])[1]))}


def define(source):
    names = {"np": np, "math": math}
    with warnings.catch_warnings(action="ignore"):
        exec(compile(source, "<loop>", "exec"), names)
    return names["program"]


def write(seed):
    """It adds one line at a time. One that makes the first call raise or warn is seldom kept."""
    writer, lines, depth, warned = Writer(seed), [], 0, 0
    first_line = writer.pick(["for i in range(18):"] * 3 + ["while (i := i + 1) < 22:"])
    for _ in range(writer.random.randint(2, 14)):
        added = ["    " * depth + writer.statement()]
        if opens := depth < 2 and writer.random.random() < 0.25:
            added = ["    " * depth + writer.heading(depth == 1), "    " + added[0]]
        seen = observe(define(source_of(first_line, lines + added)), seed, 0)
        if writer.random.random() < (0.03 if seen["failure"] else 0.3 if len(seen["warnings"]) > warned else 1):
            lines, warned = lines + added, len(seen["warnings"])
            depth = writer.random.randint(0, depth + opens)
    return first_line, lines


def rounded(seen):
    return re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.7g}", str(seen))


def difference(source, seed, totals):
    function = define(source)
    compiled = legato.jit(function, min_region_size=10**9)  # regions round some functions otherwise
    for call in range(4):
        wanted, got = observe(function, seed, call), observe(compiled, seed, call)
        # Whether NumPy fuses the multiplications in a complex product depends on the strides.
        show = rounded if re.search(r"\dj|complex", f"{source}{wanted}") else str
        if wrong := [key for key in wanted if wanted[key] != got[key] and show(wanted[key]) != show(got[key])]:
            return f"call {call}, {wrong}:\n  eager    {wanted[wrong[0]]}\n  compiled {got[wrong[0]]}"
    loops = legato.explain(compiled).loops
    totals.update(programs=1, compiled=any(loop.turns for loop in loops), turns=sum(loop.turns for loop in loops))
    totals.update(side_exits=sum(loop.side_exits for loop in loops))
    return None


def shrunk(first_line, lines, seed):
    for index in reversed(range(len(lines))):
        fewer = lines[:index] + lines[index + 1 :]
        try:
            lines = fewer if difference(source_of(first_line, fewer), seed, collections.Counter()) else lines
        except SyntaxError:
            continue
    return source_of(first_line, lines)


def check(seed, totals):
    """One in four runs on the register machine."""
    first_line, lines = write(seed)
    testing.compile_loops(True, seed % 4 != 0)
    try:
        if difference(source_of(first_line, lines), seed, totals):
            source = shrunk(first_line, lines, seed)
            raise AssertionError(f"program {seed}, {difference(source, seed, totals)}{source.removeprefix(PROLOGUE)}")
    finally:
        testing.compile_loops(True, True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument("--count", type=int, default=2000)
    options = parser.parse_args()
    testing.weigh_by_clock(False)
    totals = collections.Counter()
    for seed in range(options.first, options.first + options.count):
        try:
            check(seed, totals)
        except AssertionError as error:
            totals["failures"] += 1
            print(error, flush=True)
    print(dict(totals))
    return bool(totals["failures"])


if __name__ == "__main__":
    sys.exit(main())
