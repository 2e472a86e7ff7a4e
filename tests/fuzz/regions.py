"""The kernel fuzzer: random regions against the frameworks, on each instruction set and thread count.

The core reads its settings on import, so each batch of regions runs in a forked child that imports it. A crash ends
only that child. A region's number fixes the region and its settings: `--first N --count 1` runs it again.
"""

import argparse
import collections
import gc
import importlib
import itertools
import mmap
import os
import pickle
import signal
import sys
import time
import traceback

from fuzz.regions_cases import make_case
from fuzz.regions_shrink import describe, shrink

FRAMEWORKS = ("numpy", "torch", "paddle")
THREADS = (1, 2, 3)


def in_child(function, *arguments):
    """What the function returns in a forked child, or None if that dies."""
    sys.stdout.flush()
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with open(writer, "wb") as pipe:
                pickle.dump(function(*arguments), pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def instruction_set(cap):
    os.environ["LEGATO_ISA"] = cap
    importlib.import_module("legato")
    return sys.modules["legato.backends.native._primitives"].instruction_set


class Batch:
    """Regions that share their settings. PyTorch's run on its own threads, and the others on Legato's pool."""

    def __init__(self, names, isa, threads, shrinks, gradients):
        self.gradients = gradients
        self.names, self.isa, self.threads, self.shrinks = names, isa, threads, shrinks
        self.progress = mmap.mmap(-1, 1024)  # the number of the region that the child is at, and its counts so far

    def start(self):
        os.environ.update(LEGATO_ISA=self.isa, LEGATO_NUM_THREADS=str(self.threads), LEGATO_VERIFY="0")
        if "torch" in self.names:
            sys.modules["torch"].set_num_threads(self.threads)
        self.oracle = importlib.import_module("fuzz.gradients" if self.gradients else "fuzz.regions_oracle")
        framework = importlib.import_module("native.native_support").Framework
        self.frameworks = {name: framework(name) for name in self.names}
        gc.freeze()

    def case(self, number):
        return make_case(self.frameworks[self.names[number % len(self.names)]], number, self.gradients)

    def check(self, case):
        return self.oracle.check(self.frameworks[case.framework], case)

    def report(self, number, case, what):
        print(
            f"Region {number} fails on {case.framework} ({self.isa}, threads: {self.threads}): {what}\n{describe(case)}"
        )

    def note(self, number, counts):
        self.progress.seek(0)
        pickle.dump((number, dict(counts)), self.progress)

    def compare(self, numbers, most_failures):
        self.start()
        counts = collections.Counter()
        for number in numbers:
            self.note(number, counts)
            case = self.case(number)
            difference, stats = self.check(case)
            counts.update(regions=1, statements=stats.statements, native_statements=stats.native_statements)
            counts.update({"native": stats.native_statements > 0, case.framework: stats.native_statements > 0})
            if difference:
                case = shrink(case, lambda smaller: self.check(smaller)[0], self.shrinks)
                self.report(number, case, self.check(case)[0] or f"{difference}, but not every time")
                counts["failures"] += 1
            if counts["failures"] >= most_failures:
                break
        return counts

    def eager_case(self, number):
        self.start()
        case = self.case(number)
        self.oracle.run_eagerly(self.frameworks[case.framework], case)
        return case

    def survives(self, case, compiled):
        self.start()
        (self.oracle.check if compiled else self.oracle.run_eagerly)(self.frameworks[case.framework], case)
        return True

    def crashes(self, case):
        return not in_child(self.survives, case, True) and in_child(self.survives, case, False)

    def run(self, numbers, most_failures):
        self.note(None, {})
        if (counts := in_child(self.compare, numbers, most_failures)) is not None:
            return counts
        number, counts = pickle.loads(self.progress)
        if number is None:
            sys.exit("The fuzzer could not start.")
        if case := in_child(self.eager_case, number):
            self.report(number, shrink(case, self.crashes, self.shrinks // 5), "the process died")
        else:
            print(f"Region {number} is left out: the framework dies of it without Legato.")
        counts = collections.Counter(counts) + collections.Counter(["failures" if case else "left_out"])
        if number + 1 < numbers.stop and counts["failures"] < most_failures:
            counts += self.run(range(number + 1, numbers.stop), most_failures - counts["failures"])
        return counts


def parse():
    parser = argparse.ArgumentParser(prog="scripts/fuzz-kernels", description=__doc__)
    parser.add_argument("--count", type=int, default=250_000, help="regions to run")
    parser.add_argument("--first", type=int, default=0, help="the number of the first one")
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS, help="in turns; may repeat")
    parser.add_argument("--batch", type=int, default=3000, help="regions in a row that have the same settings")
    parser.add_argument("--failures", type=int, default=1, help="stop after so many")
    parser.add_argument("--shrinks", type=int, default=300, help="attempts to make each failure smaller")
    parser.add_argument("--gradients", action="store_true", help="differentiate the regions, and compare the gradients")
    options = parser.parse_args()
    options.frameworks = [name for name in options.frameworks if name != "numpy" or not options.gradients]
    return options


def main():
    options, began = parse(), time.monotonic()
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("GLOG_minloglevel", "2")
    for name in ("pytest", *options.frameworks):
        importlib.import_module(name)
    for fatal in (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS):
        signal.signal(fatal, signal.SIG_DFL)  # a framework's handler takes seconds to print the stack
    gc.freeze()
    sets = dict.fromkeys(in_child(instruction_set, cap) for cap in ("avx512", "avx2", "baseline"))
    if None in sets:
        sys.exit("Legato could not be imported.")
    settings = [(isa, threads) for threads, isa in itertools.product(THREADS, sets)]
    counts, end = collections.Counter(), options.first + options.count
    for batch, numbers in itertools.groupby(range(options.first, end), lambda number: number // options.batch):
        first, *others = numbers
        runner = Batch(options.frameworks, *settings[batch % len(settings)], options.shrinks, options.gradients)
        counts += runner.run(range(first, first + len(others) + 1), options.failures - counts["failures"])
        if counts["failures"] >= options.failures:
            break
    shares = ", ".join(f"{name} {counts[name]}" for name in dict.fromkeys(options.frameworks))
    print(
        f"{counts['regions']} regions on {', '.join(sets)}, in {time.monotonic() - began:.0f} s: "
        f"{counts['native']} ran natively ({shares}), with {counts['native_statements']} of {counts['statements']} "
        f"replayed statements; {counts['left_out']} left out; {counts['failures']} failed"
    )
    return int(counts["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
