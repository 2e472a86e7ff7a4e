"""The object model, and dataclasses through it."""

import collections
import copy
import dataclasses
import enum
import typing

import numpy as np
from scenarios import ALL, like_eager


@like_eager(replays=2)
def test_attribute_lookup_order_is_guarded(jit, lib):
    class Lazy:
        def __get__(self, instance, owner):
            return 3

    class Base:
        gain = 2

        def __getattr__(self, name):
            return 7

    class Settings(Base):
        pass

    settings = Settings()
    f = jit(lambda x: x * settings.gain)
    changes = [
        lambda: None,
        lambda: setattr(Settings, "gain", Lazy()),
        lambda: setattr(settings, "gain", 4),
        lambda: setattr(Settings, "gain", property(lambda _: 5)),
        lambda: setattr(settings, "__class__", Base),
        lambda: setattr(settings, "__dict__", {}),
        lambda: delattr(Base, "gain"),
    ]
    for change in changes:
        change()
        yield [f(lib.new()) for _ in range(4)]


@like_eager(replays=3)
def test_methods_of_every_kind_and_super(jit, lib):
    class Root:
        __slots__ = ("gain", "spare")

        def __init__(self, gain):
            self.gain = gain

        def apply(self, x):
            return x * self.gain

        @classmethod
        def make(cls, gain):
            return cls(gain)

        @staticmethod
        def shift(x):
            return x + 1

    class Mixin:
        __slots__ = ()

        def apply(self, x):
            return super().apply(x) - 1

    class Both(Mixin, Root):
        __slots__ = ()

    @jit
    def f(x, kind):
        made = kind.make(x + 2)
        return made.shift(made.apply(x)), made, made.apply

    for kind in (Both, Both, Both, Root, Root):
        result, made, method = f(lib.new(), kind)
        yield result, made.gain, hasattr(made, "spare"), method.__self__ is made


@like_eager(*ALL, replays=3)
def test_operators_reflect_and_fall_back(jit, lib):
    class Scale:
        __array_ufunc__ = None

        def __init__(self, gain):
            self.gain = gain

        def __mul__(self, other):
            return Scale(self.gain * other) if isinstance(other, int) else NotImplemented

        def __rmul__(self, other):
            return other * self.gain

        def __eq__(self, other):
            return self.gain == getattr(other, "gain", None)

        def __len__(self):
            return self.gain

        def __getitem__(self, index):
            return (10, 20)[index]

        def __format__(self, spec):
            return f"<{spec}>"

    @jit
    def f(x, scale):
        scale *= 2
        return x * (3 * scale), scale != Scale(4), not scale, list(scale), 20 in scale, f"{scale:w}", [scale] == [1]

    for gain in (2, 2, 2, 0, 0):
        yield f(lib.new(), Scale(gain))


@like_eager(replays=3)
def test_metaclasses_enums_and_named_tuples(jit, lib):
    class Counting(type):
        made = 0

        def __call__(cls, *args):
            Counting.made += 1
            return super().__call__(*args)

    class Box(metaclass=Counting):
        def __new__(cls, value):
            return value if value is None else super().__new__(cls)

        def __init__(self, value):
            self.value = value

    class Mode(enum.IntEnum):
        OFF = 0
        ON = 1

    class Pair(typing.NamedTuple):
        left: object
        right: int = 4

    @jit
    def f(x, mode):
        pair = Pair(Box(x * int(mode)))._replace(right=mode + 1)
        return pair, Box(None), mode is Mode.ON, Mode(1).name, {Mode.ON: "on"}.get(mode), mode > Mode.OFF

    for mode in [Mode.ON] * 4 + [Mode.OFF] * 2:
        yield f(lib.new(), mode), Counting.made


@like_eager(*ALL, replays=3)
def test_dataclasses_are_rebuilt_without_running_again(jit, lib):
    built = []

    @dataclasses.dataclass(frozen=True, slots=True)
    class Gain:
        value: int = 2

    @dataclasses.dataclass
    class State:
        data: object
        gain: Gain = Gain()
        notes: list = dataclasses.field(default_factory=list)
        shift: dataclasses.InitVar[int] = 0

        def __post_init__(self, shift):
            built.append(shift)
            self.data = self.data + shift

    @jit
    def f(state, gain):
        state.notes.append((state.gain == gain, repr(Gain(7))))
        state.data = state.data * gain.value
        return dataclasses.replace(state, gain=Gain(gain.value + 1), shift=1)

    for value in (2, 2, 2, 3, 4):
        state = State(lib.new())
        yield f(state, Gain(value)), state, built


@like_eager(replays=2)
def test_objects_as_keys_may_become_one(jit, lib):
    class Key:
        pass

    f = jit(lambda x, a, b: (x * len({a, b}), a is b, [a].count(b), {a: 1}.get(b)))
    one, other = Key(), Key()
    for pair in [(one, other)] * 3 + [(one, one)] * 2 + [(other, one)]:
        yield f(lib.new(), *pair)


@like_eager(replays=3)
def test_deep_copy_of_plain_objects(jit, lib):
    class Settings:
        pass

    f = jit(lambda x, settings: (x * 2, copy.deepcopy(settings)))
    for shared in (False, False, False, True, True):
        settings = Settings()
        settings.sizes = [1, "two", (3.0,)]
        settings.others = {"sizes": settings.sizes if shared else [1, "two", (3.0,)], "self": settings}
        yield f(lib.new(), settings), settings


@like_eager(replays=3, recordings=1)
def test_deep_copy_of_sets_and_of_subclasses_of_containers(jit, lib):
    class Steps(list):
        pass

    class Options(dict):
        pass

    f = jit(lambda x, value: (x * 2, copy.deepcopy(value)))
    steps = Steps([{1}, frozenset("a"), Options(first=[1])])
    steps.name = ["steps"]
    for _ in range(4):
        y, made = f(lib.new(), steps)
        yield y, made, vars(made), [type(item).__name__ for item in (made, *made)], made[2] is steps[2]


@like_eager(*ALL, whole=False, replays=37, recordings=3)
def test_a_deep_copy_with_a_boundary_in_it_is_one_boundary(jit, lib):
    @jit
    def f(x):
        y = x * 2
        made = copy.deepcopy({"both": [x, y], "again": (y, [y])})
        return made["both"][0] + made["again"][0], made["both"][1] is made["again"][1][0], made["both"][0] is x

    for _ in range(40):
        yield f(lib.new())


@like_eager(whole=False, replays=2)
def test_a_deep_copy_that_raises_after_its_boundary(jit, lib):
    @jit
    def f(x):
        try:
            copy.deepcopy([[x * 2], (item for item in ())])
        except TypeError:
            return x + 1

    for _ in range(5):
        yield f(lib.new())


@like_eager(replays=2)
def test_an_annotation_of_a_callable(jit, lib):
    @jit
    def f(x):
        def apply(function: collections.abc.Callable[[int], int]):
            return function(x)

        return apply(abs)

    for _ in range(3):
        yield f(lib.new())


@like_eager(replays=2)
def test_addresses_meet_plain_numbers(jit, lib):
    items = [[], [], []]
    known = [id(items[0])]
    f = jit(lambda x, item: x * (2 if id(item) in set(known) else 3))
    for index in (1, 1, 2, 0, 0, 1):
        yield f(lib.new(), items[index])


@like_eager(whole=False, replays=2)
def test_address_of_a_constant_is_remembered_outside(jit, lib):
    seen = {}

    @jit
    def f(x):
        known = id("a constant") in seen
        seen[id("a constant")] = True
        return x * 2, known

    for forget in (True, True, True, False, False, False, True):
        if forget:
            seen.clear()
        yield f(lib.new())


@like_eager(replays=2)
def test_numpys_true_stays_itself_wherever_it_is_stored(jit, lib):
    class Holder:
        __slots__ = ("__dict__", "slot")

    @jit
    def f(x, outside, log):
        true, built = (x * x).sum() >= 0, Holder()
        built.slot = built.attribute = outside.slot = outside.attribute = true
        log.append([true])
        return built, (true, [true], {"k": true}, collections.deque([true])), lambda: true

    for _ in range(3):
        outside, log = Holder(), []
        built, (first, items, table, queue), closure = f(lib.new(), outside, log)
        stored = built.slot, built.attribute, outside.slot, outside.attribute, log[0][0], first, items[0], table["k"]
        yield [one is np.True_ for one in (*stored, queue[0], closure())]


@like_eager()
def test_a_repeat_by_no_integer_is_refused_in_the_operators_words(jit, lib):
    @jit
    def f(x, count):
        found = []
        for repeat in (lambda: [x] * count, lambda: count * (x,), lambda: "ab" * count):
            try:
                found.append(len(repeat()))
            except TypeError as error:
                found.append(str(error))
        return x + 1, found

    for count in (2.5, 2.5, 2.5, None, None, 2, 2):
        yield f(lib.new(), count)


@like_eager()
def test_the_error_of_getattr_names_what_was_looked_for(jit, lib):
    class Lazy:
        def __getattr__(self, name):
            raise AttributeError

    @jit
    def f(x, lazy):
        try:
            return lazy.missing
        except AttributeError as error:
            return x + 1, error.name, error.obj is lazy

    for _ in range(3):
        yield f(lib.new(), Lazy())
