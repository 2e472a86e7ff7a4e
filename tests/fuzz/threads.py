"""Eight threads call the same compiled functions while those record, replay, are explained and are reset.

python -m fuzz.threads [--seconds N] [FRAMEWORK...]
"""

import argparse
import collections
import contextlib
import itertools
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scenarios import ALL, Library, freeze, outcome

import legato

THREADS = 8


def programs_for(lib, shared):
    """Small whole numbers throughout, so that no order of summing matters."""
    xp, weight = lib.module, lib.of(np.arange(64 * 64).reshape(64, 64) % 3 - 1, "float64")

    def layers(x, n, log):
        shared.append(None)
        for _ in range(2):
            x = xp.maximum(x @ weight + n, x)
        log.append(x.shape[0])
        return x

    def branches(x, n, log):
        for i, row in enumerate(part * 2 for part in (x[0], x[-1])):
            x = x + row if row.sum() > 0 else x - i
        log.append(n)
        return x

    @legato.capture_control_flow
    def captured(x, n, log):
        while x.max() < 20 + n:
            x = x + 3 if x.sum() > 0 else x + 7
        return x

    def failing(x, n, log):
        x[0] = n
        try:
            return x + x[n * 9]
        except IndexError:
            log.append("out of range")
            raise

    return [layers, branches, captured, failing]


def stress(lib, rounds=None, seconds=None):
    shared, totals = [], collections.Counter()
    plain = programs_for(lib, [])
    compiled = [[legato.jit(one, backend=name) for name in ("native", "replay")] for one in programs_for(lib, shared)]
    end = seconds and time.monotonic() + seconds

    def take_counts():
        stats = legato.stats()
        totals.update(replays=stats.replays, recordings=stats.recordings, catch_ups=stats.catch_ups)

    def work(seed):
        choose, numbers, counts = random.Random(seed), np.random.default_rng(seed), collections.Counter()
        for turn in itertools.count() if end else range(rounds):
            which, n = choose.randrange(len(plain)), choose.randrange(4)
            data = numbers.integers(-3, 4, (choose.choice([1, 2, 5, 30, 400]), 64))
            function, seen = choose.choice(compiled[which]), []
            for one in plain[which], function:
                x, log = lib.of(data, "float64"), []
                result = outcome(one, x, n, log)
                seen.append(freeze([type(result) if isinstance(result, Exception) else result, x, log], {}))
            assert seen[0] == seen[1], f"{function.__name__} differs from eager"
            counts.update(calls=1, appended=which == 0)
            if seed == 0 and turn % 25 == 24:
                take_counts()
                legato.reset()
            if seed == 1 and turn % 20 == 19:
                str(legato.explain(function))
            if end and time.monotonic() > end:
                break
        return counts

    with ThreadPoolExecutor(THREADS) as pool, contextlib.ExitStack() as undo:
        undo.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-5)
        for counts in list(pool.map(work, range(THREADS))):
            totals.update(counts)
    take_counts()
    assert len(shared) == totals.pop("appended")
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("frameworks", nargs="*", metavar="FRAMEWORK", help="default: all three")
    parser.add_argument("--seconds", type=float, default=200, help="for each framework")
    arguments = parser.parse_args()
    for name in arguments.frameworks or ALL:
        print(name, dict(stress(Library(name), seconds=arguments.seconds)), flush=True)


if __name__ == "__main__":
    main()
