"""Runs random programs on shared state from several threads, or under a timer's handler, and checks each outcome.

An outcome is right if eager could have given it. The oracle is a search over all orders of the programs' atomic
steps. A step ends wherever others may run: after a call, at a jump back, and on either side of an op on an array,
since an op may release the GIL before it touches memory.

python -m fuzz.interleavings [--programs N] [--seed N] [--first N]
"""

import argparse
import collections
import contextlib
import functools
import queue
import random
import signal
import sys
import threading
import time
import types

import numpy as np

import legato
from legato._core import testing

SIZE = 12_000  # enough for each op to release the GIL, and to last until another thread has woken
ROUNDS = 5

# After these lines CPython cannot switch.
ATOMIC = [
    "s.n += 1",
    "s.n = k",
    "k = s.n",
    "k += s.m",
    "s.m = s.n + 1",
    "s.n, s.m = s.m, s.n",
    "s.flag = not s.flag",
    "s.flag = True",
    "if s.flag: k += 3",
    "if s.n % 2: s.m += 1",
    "G += 1",
    "k += G",
    "table['a'] += k",
    "k += table['a']",
    "if 'b' in table: k += table['b']",
    "s.total += unit",
    "s.small = s.small + 1",
    "old, s.log = s.log, []",
    "mine += [k]",
]
CALLS = [
    "items.append(k)",
    "if items: k = items.pop()",
    "k += len(items)",
    "k += sum(items)",
    "k += table.setdefault('b', k)",
    "k += table.pop('b', 1)",
    "s.log.append(k)",
    "k += len(old)",
    "graph_break()",
]
OPS = [
    "t = t * 2 + k",
    "t = t + s.n",
    "t = t + G",
    "t = xp.sort(t)",
    "t = xp.floor(xp.sin(t) * 0.25 + 0.5) + t",
    "t += k",
    "t = t + cell[0]",
    "cell[0] = k",
    "try: row[k % 2 * 9]\nexcept IndexError: k += 1",
]
# In the search, an array of equal numbers is one number.
_ON_NUMBERS = types.SimpleNamespace(sort=lambda t: t, sin=np.sin, floor=np.floor)


def write_body(choose):
    """Blocks of lines, each with its count of turns."""

    def line():
        return choose.choice(choose.choices([ATOMIC, CALLS, OPS], [4, 2, 4])[0])

    turns = choose.choices([1, 2], [6, 1], k=choose.randint(1, 3))
    return [(count, [line() for _ in range(choose.randint(1, 3))]) for count in turns]


def source_of(name, body):
    lines = [f"def {name}(t):", "    global G", "    k, old, mine = 1, [], []"]
    for turns, block in body:
        lines += [f"    for _ in range({turns}):"] * (turns > 1)
        lines += [f"    {'    ' * (turns > 1)}{part}" for line in block for part in line.splitlines()]
    return "\n".join([*lines, "    return t, k, old, mine\n"])


_compiled_step = functools.cache(lambda text: compile(text, "<step>", "exec"))


def steps_of(body, is_atomic):
    steps = [[]]
    for turns, block in body:
        if turns > 1 and not is_atomic:
            steps.append([])  # after the call of `range`
        for _ in range(turns):
            for line in block:
                if line in OPS and not is_atomic:
                    steps.append([])
                steps[-1].append(line)
                if line not in ATOMIC and not is_atomic:
                    steps.append([])
            if turns > 1 and not is_atomic:
                steps.append([])
    return [_compiled_step("\n".join(step)) for step in steps if step]


def set_up(world, start):
    n, m, flag, count = start
    world["s"].__dict__.update(n=n, m=m, flag=flag, log=[], total=np.float64(0), small=np.zeros(2))
    world.update(G=m, items=[2] * count, table={"a": n})
    world["cell"][0] = 0


def new_world(xp):
    tools = {"xp": xp, "unit": np.float64(1), "row": np.ones(3), "graph_break": legato.graph_break}
    return tools | {"s": types.SimpleNamespace(), "cell": np.zeros(1)}


def shared_outcome(world):
    s = world["s"]
    return s.n, s.m, s.flag, s.log, s.total, s.small[0], world["G"], world["items"], world["table"], world["cell"][0]


def own_outcome(t, k, old, mine):
    return float(np.ravel(t)[0]), k, old, mine


class Search:
    """Runs the steps on numbers, from the start again for each order. Orders that lead to one state are tried once."""

    def __init__(self, steps, start):
        self.steps, self.start, self.world = steps, start, new_world(_ON_NUMBERS)

    def run(self, order):
        set_up(self.world, self.start)
        places = [0] * len(self.steps)
        own = [{"t": 1.0, "k": 1, "old": [], "mine": []} for _ in self.steps]
        for runner in order:
            self.world.update(own[runner])
            exec(self.steps[runner][places[runner]], self.world)
            own[runner] = {name: self.world[name] for name in own[runner]}
            places[runner] += 1
        return places, ([own_outcome(**one) for one in own], shared_outcome(self.world))

    def gives_in_turn(self, outcome):
        runners = range(len(self.steps))
        orders = [runners, reversed(runners)]
        return any(self.run([one for one in order for _ in self.steps[one]])[1] == outcome for order in orders)

    def gives(self, outcome):
        seen, waiting = set(), [()]
        while waiting:
            order = waiting.pop()
            places, found = self.run(order)
            left = [one for one, steps in enumerate(self.steps) if places[one] < len(steps)]
            if not left and found == outcome:
                return True
            # A runner that has finished can no longer change its numbers.
            is_open = all(found[0][one][:2] == outcome[0][one][:2] for one in range(len(places)) if one not in left)
            if is_open and (key := repr((places, found))) not in seen:
                seen.add(key)
                waiting += [(*order, one) for one in left]
        return False


class Workers:
    def __init__(self, count):
        self.jobs, self.results = [queue.SimpleQueue() for _ in range(count)], queue.SimpleQueue()
        self.threads = [threading.Thread(target=self.work, args=(one,), daemon=True) for one in range(count)]
        for thread in self.threads:
            thread.start()

    def work(self, number):
        while (function := self.jobs[number].get()) is not None:
            try:
                self.results.put((number, function(np.ones(SIZE))))
            except Exception as error:
                self.results.put((number, error))

    def run(self, functions):
        for jobs, function in zip(self.jobs, functions, strict=False):
            jobs.put(function)
        results = [result for _, result in sorted(self.results.get() for _ in functions)]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def close(self):
        for jobs, thread in zip(self.jobs, self.threads, strict=True):
            jobs.put(None)
            thread.join()


def run_under_timer(function, handler, seconds):
    handled, x = [], np.ones(SIZE)
    signal.signal(signal.SIGALRM, lambda *_: handled.append(handler(np.ones(3))))
    signal.setitimer(signal.ITIMER_REAL, seconds)
    result = function(x)
    while not handled:
        time.sleep(0)
    return [result, handled[0]]


def check(choose, workers):
    """One program. It gives its counts."""
    uses_timer = choose.random() < 0.3
    bodies = [write_body(choose) for _ in range(2)]
    runners = [0, 1] if uses_timer else choose.choice([[0, 0], [0, 1], [0, 1], [0, 0, 1]])
    source = "\n".join(source_of(f"f{number}", body) for number, body in enumerate(bodies))
    world = new_world(np)
    exec(source, world)
    backend = choose.choice(["native", "native", "replay"])
    compiled = [legato.jit(world["f0"], backend=backend), legato.jit(world["f1"], backend=backend)]
    functions = [compiled[0], choose.choice([compiled[1], world["f1"]])]
    steps = [steps_of(bodies[one], uses_timer and one == 1) for one in runners]
    counts = collections.Counter(programs=1)
    alone = testing.other_threads()
    testing.ignore_threads(alone)
    for _ in range(choose.choice([0, 0, 2, 3])):  # recordings from before there were threads
        set_up(world, (0, 0, False, 1))
        functions[0](np.ones(SIZE))
    testing.ignore_threads(alone if uses_timer else 0)
    for _ in range(ROUNDS):
        start = choose.choice([(0, 0, False, 1), (0, 0, False, 1), (1, 2, True, 0), (3, 1, False, 2)])
        set_up(world, start)
        if uses_timer:
            results = run_under_timer(*functions, choose.uniform(5e-6, 200e-6))
        else:
            results = workers.run([functions[one] for one in runners])
        outcome = [own_outcome(*result) for result in results], shared_outcome(world)
        search = Search(steps, start)
        if not search.gives_in_turn(outcome):
            counts["interleaved"] += 1
            how = "a timer" if uses_timer else f"threads {runners}"
            assert search.gives(outcome), (
                f"with {how} on {backend}, from {start}, eager cannot give\n{outcome}\n{source}"
            )
    for one in compiled:
        stats = legato.stats(one)
        counts.update(calls=stats.calls, replays=stats.replays, catch_ups=stats.catch_ups)
    return counts


def fuzz(count, seed, first=0):
    totals, workers = collections.Counter(), Workers(3)
    with contextlib.ExitStack() as undo:
        undo.callback(workers.close)
        undo.callback(testing.ignore_threads, 0)
        undo.callback(signal.signal, signal.SIGALRM, signal.getsignal(signal.SIGALRM))
        undo.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-5)
        for number in range(first, first + count):
            try:
                totals += check(random.Random(f"{seed}/{number}"), workers)
            except Exception:
                print(f"program {number} of seed {seed} fails on numpy", flush=True)
                raise
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=10000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    arguments = parser.parse_args()
    testing.weigh_by_clock(False)
    print(dict(fuzz(arguments.programs, arguments.seed, arguments.first)))


if __name__ == "__main__":
    main()
