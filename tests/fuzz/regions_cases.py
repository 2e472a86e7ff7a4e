"""Makes a random region from a seed: its inputs, its statements and the calls that it gets."""

import math
import random
import re
import warnings
from typing import NamedTuple

from fuzz.regions_inputs import Call, Input, layout, make_inputs
from fuzz.regions_steps import templates

FLOATS = ["float32"] * 5 + ["float64"] * 3
DTYPES = {
    "numpy": [*FLOATS, "float16", "int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64", "bool"],
    "torch": [*FLOATS, "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"],
    "paddle": [*FLOATS, "int64", "int32"],  # it ends the process on many an op that it has no kernel for
}
# On both sides of the widths of vectors, register tiles, blocks of attention and the tiles of loops.
FEW = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9]
EDGES = [
    size + step for size in (12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 2048, 4096) for step in (-1, 0, 1)
]
LONG = [32768, 65536, 65568, 100_003]
KEYS = [":", "1:", ":-1", "::2", "1::3", "1:-1", "0", "-1", "None", "..."]
NUMBERS = [2, -3, 0.3, 1.5, 0, -0.0, 1, 300, 1e30, True, "p", "p"]


def names_in(source):
    return re.findall(r"\b[xv]\d+\b", source)


class Step(NamedTuple):
    source: str
    kind: str

    @property
    def target(self):
        """The name that it assigns or writes to."""
        return re.match(r"\w+", self.source)[0]

    @property
    def is_write(self):
        return not self.source.startswith(f"{self.target} = ")


class Case(NamedTuple):
    framework: str
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    results: tuple[str, ...]
    calls: tuple[Call, ...]  # the first one is recorded
    options: dict
    errors: str  # what NumPy does about floating-point errors

    @property
    def source(self):
        return "; ".join([*(step.source for step in self.steps), f"({', '.join(self.results)},)"])

    @property
    def parameters(self):
        return ", ".join(["p", *(one.name for one in self.inputs), "*buffers"])


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str

    def __format__(self, _):
        return self.name


def broadcast_size(*shapes):
    """Zero unless they broadcast."""
    count = 1
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        count *= 0 if len(sizes) > 1 else max(sizes, default=1)
    return count


class Draw(dict):
    """The names in one step's template. Each is drawn when it is first used, and may add an input."""

    def __init__(self, maker):
        self.maker, self.random, self.one_of = maker, maker.random, maker.random.choice
        self.lead = None  # the first operand, which axes and further operands go by
        self.added = []

    def __missing__(self, name):
        if hasattr(self, f"draw_{name}"):
            return self.setdefault(name, getattr(self, f"draw_{name}")())
        if name in ("one", "pair", "new", "weight", "squares", "bias", "positive", "like", "indices", "labels"):
            return getattr(self, name)
        raise KeyError(name)

    def add(self, shape, dtype, values="any"):
        if math.prod(shape) > self.maker.most:
            raise OverflowError
        self.added.append(self.maker.draw_input(len(self.added), tuple(shape), dtype, values))
        return Value(self.added[-1].name, tuple(shape), dtype)

    def operand(self, fits, rank, dtypes):
        """One of the values so far, most often a recent one, or else a new input."""
        known = [value for value in self.maker.values if fits(value)]
        if known and self.random.random() < 0.9:
            chosen = self.one_of(known[-2:] * 3 + known)
        else:
            chosen = self.add(self.maker.draw_shape(rank), self.one_of(dtypes))
        self.lead = self.lead or chosen
        return chosen

    def floats(self, ranks):
        return self.operand(lambda x: "float" in x.dtype and len(x.shape) in ranks, self.one_of(ranks[:4]), FLOATS)

    def partner(self, fits):
        """A value that broadcasts with the operands so far."""
        shapes = [value.shape for value in self.values() if isinstance(value, Value)]
        known = [x for x in self.maker.values if fits(x) and 0 < broadcast_size(x.shape, *shapes) <= self.maker.most]
        return self.one_of([x for x in known if x.dtype == self.lead.dtype] * 2 + known or [self.lead])

    def draw_a(self):
        return self.operand(lambda x: True, self.one_of([0, 1, 2, 3]), self.maker.dtypes)

    def draw_b(self):
        return self.partner(lambda x: True)

    draw_c = draw_b

    def draw_i(self):
        dtypes = [dtype for dtype in self.maker.dtypes if "float" not in dtype]
        return self.operand(lambda x: "float" not in x.dtype, 2, dtypes)

    def draw_j(self):
        return self.partner(lambda x: "float" not in x.dtype)

    def draw_f(self):
        return self.floats(range(1, 9))

    def draw_m(self):
        return self.floats(range(2, 9))

    def draw_rows(self):
        return self.floats([3])

    def draw_image(self):
        if self.random.random() < 0.1:  # large enough for Winograd's method
            sizes = self.one_of([1, 2]), self.one_of([32, 33, 47, 65]), *self.random.choices(range(6, 20), k=2)
            self.lead = self.add(sizes, "float32")
            return self.lead
        return self.floats([4])

    def draw_heads(self):
        return self.floats([4])

    def draw_keys(self):
        batch, heads, _, features = self["heads"].shape
        return self.new(batch, heads, self["width"], features)

    def draw_mask(self):
        return self.add((self["heads"].shape[2], self["keys"].shape[2]), "bool")

    def draw_groups(self):
        channels = self["image"].shape[1]
        return self.one_of([1, 1, channels, *(count for count in (2, 3) if channels % count == 0)])

    def draw_filters(self):
        channels, groups = self["image"].shape[1], self["groups"]
        count = self.one_of([1, 1, 2]) * groups if groups > 1 else self.one_of([channels, self["width"]])
        return self.weight(count, channels // groups, *self.one((1, 1), (3, 3), (3, 3), (2, 3), (5, 1), (4, 4)))

    def squares(self, groups):
        """3x3 filters. With a padding of one, Paddle writes out of bounds unless the image is as large."""
        _, channels, *sizes = self["image"].shape
        if self.maker.fw.name == "paddle" and min(sizes) < 3:
            raise OverflowError
        return self.weight(channels, channels // groups, 3, 3)

    def draw_window(self):
        """Strides, padding and dilation. Paddle writes out of bounds where the filters overhang the padded image."""
        window = self.pair(1, 1, 2, 3), self.pair(0, 1, 2), self.pair(1, 1, 1, 2)
        axes = zip(self["image"].shape[2:], self["filters"].shape[2:], *window[1:], strict=True)
        if self.maker.fw.name == "paddle" and any((taps - 1) * gap >= size + 2 * pad for size, taps, pad, gap in axes):
            raise OverflowError
        return "1, 0, 1" if window == ([1, 1],) * 3 else ", ".join(map(str, window))

    def draw_crop(self):
        """A transposed convolution's padding, which leaves some of its result."""
        return self.one(0, 1) * (min(self["image"].shape[2:]) > 2)

    def draw_channel_weights(self):
        return ", ".join(self.weight(self["image"].shape[1]).name for _ in range(2))

    def draw_width(self):
        room = 4 * self.maker.most // max(math.prod(self.lead.shape) if self.lead else 1, 1)
        return self.one_of(FEW + [size for size in EDGES if size <= min(room, self.maker.elements // 4)])

    def draw_few(self):
        return self.one_of(FEW)

    def draw_k(self):
        return self.one(1, 2, 3)

    def draw_n(self):
        return self.one_of(NUMBERS)

    def draw_flag(self):
        return self.one(False, True)

    def draw_dtype(self):
        return self.one_of(self.maker.dtypes)

    def draw_axis(self):
        return self.random.randrange(-len(self.lead.shape), len(self.lead.shape))

    def draw_axes(self):
        rank = len(self.lead.shape)
        return tuple(self.random.sample(range(rank), self.random.randint(1, rank)))

    def draw_key(self):
        return ", ".join(self.random.choices(KEYS, k=self.one(1, 2, 2, 3)))

    def one(self, *choices):
        return self.one_of(choices)

    def pair(self, *choices):
        return self.random.choices(choices, k=2)

    def new(self, *shape):
        return self.add(shape, self.lead.dtype if self.lead else self.one_of(FLOATS))

    def weight(self, *shape):
        """A layer's, which is mostly finite."""
        return self.add(shape, self.lead.dtype, self.one("finite", "finite", "finite", "any"))

    def bias(self, *shape):
        return self.weight(*shape) if self.one(False, True) else None

    def positive(self, *shape):
        return self.add(shape, self.lead.dtype, "positive")

    def like(self, value):
        return self.add(value.shape, value.dtype)

    def labels(self, classes, *shape):
        return self.add(shape, "int64", (0, classes))

    def indices(self, count, *shape, negative=False):
        return self.add(shape, self.one("int64", "int64", "int32"), (-count if negative else 0, count))


class Maker:
    """Grows a case a step at a time, running each eagerly to see if it is valid and what it gives."""

    def __init__(self, fw, seed, for_gradients):
        self.fw, self.random, self.for_gradients = fw, random.Random(f"{fw.name} {seed}"), for_gradients
        self.dtypes = [*["float32"] * 8, "float64", "int64"] if for_gradients else DTYPES[fw.name]
        # The largest are worth several threads.
        self.elements = self.random.choices([60, 600, 6000, 150_000], [38, 43, 17, 2])[0]
        self.most = max(2 * self.elements, 40_000)  # in any one tensor
        self.first_call = Call(self.random.randrange(1 << 16))
        self.inputs, self.steps, self.values = [], [], []
        self.names = {"lib": fw.lib, "F": fw.functional, "p": self.first_call.number}

    def draw_shape(self, rank):
        shape, room = [], self.elements
        for left in range(rank, 0, -1):
            sizes = [size for size in FEW * 2 + EDGES + LONG if size <= room]
            fills = self.elements > 100_000 and left == 1
            shape.append(self.random.choice(sizes[-4:] if fills else sizes))
            room //= shape[-1]
        self.random.shuffle(shape)
        if shape and self.random.random() < 0.015:
            shape[0] = 0
        return tuple(shape)

    def draw_input(self, number, shape, dtype, values):
        one, rank, chance = Input(f"x{len(self.inputs) + number}", dtype, shape, values), len(shape), self.random.random
        if chance() < 0.25:
            one = one._replace(order=tuple(self.random.sample(range(rank), rank)))
        if chance() < 0.2:
            steps = [1, 1, 1, 2, 3, 0, *[-1, -2] * (self.fw.name == "numpy")]
            one = one._replace(steps=tuple(self.random.choices(steps, k=rank)))
        if chance() < 0.2:
            one = one._replace(gap=self.random.choice([0, 1, 5]), offset=self.random.choice([0, 1, 3, 17]))
        if layout(one, self.first_call)[-1] > 4 * math.prod(shape) + 4096:
            one = one._replace(steps=())
        others = [other for other in self.inputs if (other.dtype, other.values, other.shares) == (dtype, values, "")]
        if others and chance() < 0.08:
            one = one._replace(shares=self.random.choice(others).name, offset=self.random.choice([0, 1, 2, 700]))
        return one

    def admit(self, inputs):
        self.inputs += inputs
        self.values += [Value(one.name, one.shape, one.dtype) for one in inputs]

    def bind(self, source, added):
        """Makes the inputs that it is the first to use."""
        wanted = set(names_in(source))
        inputs = [one for one in self.inputs if one.name in wanted and one.name not in self.names] + added
        tensors = make_inputs(self.fw, [one._replace(shares="") for one in inputs], self.first_call)
        self.names.update(zip((one.name for one in inputs), tensors, strict=False))

    def try_step(self, kind):
        draw, name = Draw(self), f"v{len(self.steps)}"
        try:
            source = eval(self.random.choice(templates(self.fw.name, kind)), {}, draw)
            if self.fw.name == "paddle" and kind != "exact" and 0 in draw.lead.shape:  # its layers misread those
                return
            is_write = re.search(r" [-+*/]?= ", source)
            source = source if is_write else f"{name} = {source}"
            self.bind(source, draw.added)
            if self.fw.name == "paddle":  # it broadcasts an empty part, and reads what lies there
                parts = re.findall(r"\w+\[[^]]*\]", source)
                if any(0 in eval(part, self.names).shape for part in parts):
                    return
            exec(source, self.names)
        except Exception:
            return
        shape = () if is_write else tuple(self.names[name].shape)
        if math.prod(shape) > self.most or min(shape, default=0) < 0:  # Paddle lets a window overhang that far
            return
        if self.fw.name == "paddle" and draw.lead and 0 in draw.lead.shape and 0 not in shape:
            return  # it reduces nothing to whatever was in memory
        self.admit(draw.added)
        self.steps.append(Step(source, kind))
        if is_write:  # Paddle's may change a tensor's type
            self.values = [self.as_it_is(one) if one.name == self.steps[-1].target else one for one in self.values]
        else:
            self.values.append(self.as_it_is(Value(name, shape, "")))

    def as_it_is(self, value):
        return value._replace(dtype=self.fw.dtype_name(self.names[value.name].dtype))

    def draw_call(self, **changes):
        data = self.random.choice(["plain", "plain", "whole", "rare", "wild"])
        return Call(self.random.randrange(1 << 16), data, **changes)

    def draw_resizings(self):
        """Several new values for one size. The first makes it a symbol, and the others are bound to that plan."""
        size = self.random.choice([size for one in self.inputs for size in one.shape] or [1])
        if any(one.shape.count(size) > 2 or math.prod(one.shape) > 100_000 for one in self.inputs):
            return [(size, size)] * 3
        smaller = [0, 1, 2, size // 2, max(size - 1, 0)] * (self.fw.name != "paddle")
        return [(size, new) for new in self.random.sample([size + 1, size + 2, size + 5, 2 * size, *smaller], 3)]

    def draw_varied_calls(self):
        if self.random.random() < 0.7:
            return [self.draw_call(resized=resized) for resized in self.draw_resizings()]
        numbers = [{"number": number} for number in (0.75, -2.5, 0.1, 0.0, 1e39, math.inf, math.nan)]
        changes = [*numbers, *[{"turned": True}, {"resized": self.draw_resizings()[0]}] * 5]
        return [self.draw_call(**change) for change in self.random.sample(changes, 2)]

    def make(self):
        shape = self.draw_shape(self.random.choice([0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 8]))
        dtype = self.random.choice(self.dtypes)
        broadcast = tuple(self.random.choice([1, size]) for size in shape[self.random.randint(0, len(shape)) :])
        for own_shape, own_dtype in ((broadcast, self.random.choice([dtype, *self.dtypes])), *[(shape, dtype)] * 2):
            self.admit([self.draw_input(0, own_shape, own_dtype, "any")])

        kinds = ["exact"] * 8 + self.random.choice([[], ["curve", "sum"] * 2, ["curve", "norm", *["sum"] * 10]])
        kinds += ["moments"] * ("norm" in kinds and self.fw.name == "paddle" and self.random.random() < 0.3)
        kinds += ["curve", "sum", "sum", "norm", "training"] * 2 * self.for_gradients
        count = self.random.randint(2, 4 if self.elements > 100_000 else 9)
        with warnings.catch_warnings(action="ignore"):
            for _ in range(4 * count):
                if len(self.steps) < count:
                    self.try_step(self.random.choice(kinds))
        names = [value.name for value in self.values]
        used = {name for step in self.steps for name in names_in(step.source.rpartition("= ")[2])}
        unread = [name for name in names if name[0] == "v" and name not in used and self.random.random() < 0.9]
        results = (*unread, *self.random.sample(names, self.random.randint(not unread, 1)))
        used = {*results, *names_in(" ".join(step.source for step in self.steps))}
        used |= {one.shares for one in self.inputs if one.name in used}
        varied = self.draw_varied_calls() if self.random.random() < 0.4 else []
        options = {"min_region_size": 1} if self.random.random() < 0.8 else {}
        return Case(
            self.fw.name,
            tuple(one for one in self.inputs if one.name in used),
            tuple(self.steps),
            results,
            (self.first_call, self.draw_call(), *varied),
            options | ({"dynamic": True} if varied and self.random.random() < 0.5 else {}),
            self.random.choice(["ignore", "ignore", "warn", "raise"]),
        )


def make_case(fw, seed, for_gradients=False):
    return Maker(fw, seed, for_gradients).make()
