import functools
import pickle
import sys
import traceback
import weakref

import numpy as np
from both_ways import tell

import legato


def smooth(x, /, *others, rate=0.5, **named):
    return x * rate + np.tanh(x) + len(others) - len(named)


def hot():
    return [smooth(np.full(4, float(n)), 1, 2, rate=0.25, extra=0).sum() for n in range(30)]


def sums_up(values, out):
    for i in range(1, len(values)):
        out[i] = 0.5 * out[i - 1] + values[i]
    return out


def once():
    return sums_up(np.arange(5000.0), np.zeros(5000))[-3:].tolist()


def spread(size):
    heat = np.arange(size * size, dtype=float).reshape(size, size) % 7
    for _ in range(20):
        heat[1:-1] = 0.5 * heat[1:-1] + 0.25 * (heat[2:] + heat[:-2])
    return heat


def large():
    return spread(400)[200, :3].tolist()


def tallies(values):
    counts = {}
    for value in values.tolist():
        counts[str(value)] = counts.get(str(value), 0) + 1
    return counts


def no_kernel():
    return list(tallies(np.arange(30_000) % 3).values())


def overruns(values):
    for i in range(len(values) + 1):
        values[i] += i


def errors():
    values = np.zeros(1000)
    try:
        overruns(values)
    except IndexError as error:
        lines = [f"{frame.name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
        return [str(error), *lines, str(values[-1])]


def make_scaler():
    factor = np.full(4, 3.0)

    def scale(x):
        return x * factor + 1

    return scale, weakref.ref(factor)


def closures():
    scale, factor = make_scaler()
    sums = [scale(np.full(4, float(n))).sum() for n in range(30)]
    del scale
    assert factor() is None and pickle.loads(pickle.dumps(smooth)) is smooth and type(smooth) is type(closures)
    return sums


@legato.disable
def marked(x):
    return x * 2 + 1


def markers():
    hot()
    calls = legato.stats().calls
    legato.disable(functools.partial(smooth, rate=0.25))(np.ones(4))
    assert legato.stats().calls == calls
    return [marked(np.full(2, float(n))).sum() for n in range(30)]


def descend(depth):
    return 0 if depth == 0 else 1 + descend(depth - 1)


def recursion():
    sys.setrecursionlimit(1_000_000)
    return [descend(200_000), sums_up(np.ones(20), np.zeros(20))[-1]]


tell(hot, once, large, no_kernel, errors, closures, markers, recursion)
