"""Writes to objects that outlive the call, aliasing, and values that keep changing."""

import collections
import contextvars
import threading
import types

from scenarios import ALL, like_eager

steps = 0


@like_eager(*ALL, replays=8, recordings=2)
def test_counters_of_every_kind_turn_dynamic(jit, lib):
    global steps
    steps = enclosed = 0
    state, table, local = types.SimpleNamespace(count=0.5), {"name": "a"}, threading.local()
    local.count = 0

    class Shared:
        count = 0

    @jit
    def f(x):
        global steps
        nonlocal enclosed
        steps += 1
        enclosed -= 2
        state.count *= 1.5
        table["name"] += "b"
        Shared.count += steps
        local.count += 1
        return x * steps + state.count, f"step {enclosed}"

    for _ in range(10):
        yield f(lib.new()), steps, enclosed, state, table, Shared.count, local.count


@like_eager(replays=8, recordings=2)
def test_appending_does_not_depend_on_the_length(jit, lib):
    history = []

    @jit
    def f(x):
        history.append(x * 2)
        return history[-1] / len(history)

    for _ in range(10):
        yield f(lib.new()), history


@like_eager(replays=3)
def test_containers_are_edited_in_order(jit, lib):
    @jit
    def f(x, items, table, ordered, tags, window):
        items[:1] = [x, x + 1]
        items.insert(1, items.pop())
        items += (n for n in "ab")
        table["new"] = table.pop("old")
        table["old"] = table.setdefault("kept", x * 2)
        table.update(extra=items[0])
        ordered.move_to_end("a")
        tags.add(len(items))
        tags -= {1}
        window.appendleft(x * 3)
        return list(table), sum(window)

    for size in (2, 2, 2, 2, 3):
        containers = list(range(size)), {"old": lib.new()}, collections.OrderedDict(a=1, b=2), {1, 2}
        window = collections.deque([lib.new()], 2)
        yield f(lib.new(), *containers, window), containers, window


@like_eager(replays=4)
def test_written_containers_may_alias(jit, lib):
    @jit
    def f(x, left, right):
        before = right["n"]
        left["n"] = x + before
        left["items"].append(1)
        return right["n"], len(right["items"])

    for same_dict, same_list in [(False, False), (True, True), (False, True)] * 3:
        left = {"n": 1, "items": []}
        right = left if same_dict else {"n": 1, "items": left["items"] if same_list else []}
        yield f(lib.new(), left, right), left, right


@like_eager(*ALL, replays=3)
def test_tensors_may_alias(jit, lib):
    @jit
    def f(a, b):
        a[0] = 9.0
        return a + b, a is b, a[1:]

    for same in (False, False, True, True, False):
        a = lib.new()
        total, are_same, view = f(a, a if same else lib.new())
        view[0] = 7.0
        yield total, are_same, a


@like_eager(replays=3)
def test_results_keep_their_sharing_and_are_new(jit, lib):
    @jit
    def f(x):
        node = types.SimpleNamespace(value=x * 2, children=[])
        node.children.append((node, node.value, x))
        return node, vars(node)

    results = [f(lib.new()) for _ in range(4)]
    yield results


@like_eager(replays=2)
def test_constants_compare_by_type_and_bits(jit, lib):
    f = jit(lambda x, number: (x * number, number, (number,)))
    for number in [0.0, 0.0, -0.0, 0, False, float("nan"), float("nan"), 0j, 0.0, 2**70 / 1]:
        yield f(lib.new(), number)


@like_eager(replays=4)
def test_dynamic_numbers_keep_pythons_semantics(jit, lib):
    @jit
    def f(x, n):
        try:
            return x + 12 // n, n**-1 if n < 0 else n**2, [10, 20, 30][n % 3], n * 2**62
        except ZeroDivisionError:
            return x - 1

    for n in (1, 2, 4, 7, 0, -2, -5, 3, 0, 10):
        yield f(lib.new(), n)


@like_eager(replays=3)
def test_outside_iterator_advances(jit, lib):
    f = jit(lambda x, numbers, pairs: x * next(numbers) + next(numbers, 0) + next(pairs)[0])
    numbers, pairs = iter(range(11)), enumerate("abcdefg")
    for _ in range(6):
        yield f(lib.new(), numbers, pairs)
    yield list(numbers), list(pairs)


@like_eager(replays=3)
def test_context_variables(jit, lib):
    gain, last = contextvars.ContextVar("gain", default=1), contextvars.ContextVar("last")

    @jit
    def f(x):
        token = gain.set(gain.get() + 1)
        last.set(x * gain.get())
        gain.reset(token)
        return x * gain.get()

    for value in (2, 2, 2, 5, 6):
        gain.set(value)
        yield f(lib.new()), last.get(), gain.get()


@like_eager(replays=2)
def test_builtin_and_function_changes_are_seen(jit, lib):
    names = {}
    exec("def scale(x, by=2): return x * by\ndef f(x): return scale(x) * len('ab')", names)
    f = jit(names["f"])
    yield f(lib.new()), f(lib.new())
    names["len"] = lambda _: 9
    yield f(lib.new()), f(lib.new())
    names["scale"].__defaults__ = (5,)
    yield f(lib.new())
    names["scale"].__code__ = (lambda x, by: x - by).__code__
    yield f(lib.new())


@like_eager(whole=False, replays=2)
def test_end_of_an_outside_iterator_is_not_taken_for_an_item(jit, lib):
    items = [object(), object(), object()]

    @jit
    def f(x):
        for _ in items:
            x = x * 2
            print(end="")
        return x

    for _ in range(4):
        yield f(lib.new())


@like_eager(whole=False, replays=3)
def test_context_variable_is_reset_after_a_boundary(jit, lib):
    gain = contextvars.ContextVar("gain", default=1)

    @jit
    def f(x):
        token = gain.set(2)
        print(end="")
        x = x * gain.get()
        gain.reset(token)
        return x * gain.get()

    for _ in range(4):
        yield f(lib.new()), gain.get()


@like_eager(replays=400)
def test_each_instance_has_its_own_shortcut(jit, lib):
    class Part:
        pass

    def model(number):
        made = Part()
        made.parts = [Part() for _ in range(60)]
        for part in made.parts:
            part.weight, part.is_on = lib.new() + number, True
        return made

    f = jit(lambda model, x: sum(x * part.weight for part in model.parts if part.is_on))
    models = [model(number) for number in range(70)]  # more than have room
    for turn in range(7):
        if turn == 4:
            models[1].parts[7].weight = models[69].parts[8].weight = lib.new()
            models[2].parts[9].is_on = False
            models[3] = None
            models[3] = model(-1)  # perhaps at the same address
        for one in models:
            yield f(one, lib.new())


@like_eager(whole=False, replays=8)
def test_a_shortcut_in_a_loop_sees_what_differs_from_call_to_call(jit, lib):
    weights = [{"weight": lib.new()} for _ in range(20)]

    @jit
    def f(x, options):
        while options["turns"]:
            x = sum(x * one["weight"] for one in weights) * (0.1 if options["is_small"] else 0.2)
            options["turns"].pop()
            print(end="")
        return x

    for call in range(20):
        if call % 7 == 6:
            weights[call]["weight"] = lib.new()
        yield f(lib.new(), {"turns": [0] * 6, "is_small": call % 5 != 4})


@like_eager(whole=False, replays=2)
def test_an_iterator_passes_over_what_its_lists_class_overrides(jit, lib):
    class Odd(list):
        def __getitem__(self, index):
            return 0

        def __len__(self):
            return 1

    @jit
    def f(x, factors):
        for factor in factors:
            print(end="")
            x = x * factor
        return x

    for call in range(6):
        yield f(lib.new(), Odd([2, 3, 4 + call % 2]))


@like_eager(replays=12)
def test_a_shortcut_sees_a_dict_change_its_size(jit, lib):
    tables = [{} for _ in range(20)]
    f = jit(lambda x: x * sum(len(table) for table in tables))
    for call in range(24):
        if call % 6 == 5:
            tables[3][call] = None
        yield f(lib.new())
