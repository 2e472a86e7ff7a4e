"""Compares each native rule with eager over its op's whole signature: arguments, dtypes, layouts, values and modes.

A function is recorded on ordinary operands and then given the case's, since that is how a rule meets a call which the
framework would reject. The check fails on any difference, and if some rule ran natively in no case.
The calls are written for the newest release, so on another only a difference counts.
"""

import argparse
import collections
import contextlib
import importlib
import multiprocessing
import os
import random
import signal
import sys
import time
import warnings

os.environ |= {"LEGATO_RECORD_ALL": "1", "LEGATO_VERIFY": "0", "OMP_NUM_THREADS": "1"}

import numpy as np
from lacking import IS_OTHER_RELEASE
from native_support import TOLERANCES
from signatures.templates import make_call, read_table

import legato
from legato.backends.native import errors

# What becomes of the result. A view that is kept is made by the framework itself, so only the others test its rule.
USES = ("keep", "keep", "copy", "write")
MOST_SECONDS = 3  # of processor time for one case, since eager Paddle never returns from some bad calls
SPECIAL = (0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 0.5, 2.5)


def values_for(operand, shape, dtype, data, generator):
    normal = generator.standard_normal(shape)
    if operand.kind == "k":
        return generator.integers(-operand.bound if data == "special" else 0, operand.bound, shape).astype(dtype)
    if dtype == "bool":
        return np.array(normal > 0)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        small = (normal * 5 + np.sign(normal) * 2).astype("int64")
        values = np.array(abs(small) if operand.kind == "p" else small).astype(dtype)
        odd = {"special": [0, 1, 2], "extreme": [limits.min + 1, limits.max, limits.max // 3, limits.max // 1000]}
    else:
        stored = "float32" if dtype == "bfloat16" else dtype
        limits = np.finfo(stored)
        values = np.array(abs(normal) + 0.1 if operand.kind == "p" else normal * 3).astype(stored)
        sizes = [limits.max, limits.tiny, limits.tiny / 4, limits.eps / 4, 90, 800, 60000]
        odd = {"special": SPECIAL, "ties": [0.0, -0.0, 1, -1, 6], "extreme": sizes + [-size for size in sizes]}
    if data not in odd:
        return values
    share = generator.choice([0.05, 0.4, 0.9])
    return np.where(generator.random(shape) < share, generator.choice(np.array(odd[data], values.dtype), shape), values)


class Case:
    """Number 0 is a template's ordinary call, and the negative ones make it with each dtype. The others are drawn."""

    def __init__(self, samples, template, number):
        self.samples, self.comparison, self.number = samples, template.comparison, number
        self.usual_dtype = template.dtype
        draw = random.Random(f"{template.source} {number}")

        def pick(options, share):
            return draw.choice(options) if number > 0 and draw.random() < share else options[0]

        self.call = make_call(template, samples.CHOICES, draw if number > 0 else None)
        self.use, self.mode = pick(USES, 1), pick(list(samples.MODES), 0.4)
        self.on_copies = pick([False, True], 0.6)
        self.data = pick(["plain", "special", "ties", *["extreme"] * (self.comparison != "sum")], 0.8)
        dtype = samples.DTYPES[number] if number < 0 else pick([None, "float64", "int64", *samples.DTYPES], 0.6)
        self.dtypes = [
            pick([{"k": "int64", "m": "bool"}.get(operand.kind, dtype), *samples.DTYPES], 0.08)
            for operand in self.call.operands
        ]
        self.layouts = [pick(samples.LAYOUTS, 0.4) for _ in self.call.operands]

    def __str__(self):
        shapes = [operand.shape for operand in self.call.operands]
        tensors = list(zip(shapes, self.dtypes, self.layouts, strict=True))
        copies = " on copies" * self.on_copies
        call = f"{self.call.source} {self.call.numbers} {tensors}"
        return f"#{self.number} {call} {self.data} {self.mode} {self.use}{copies}"

    def function(self):
        """It starts with arithmetic, so that even a view has a region to be part of."""
        tensors = [f"t{index}" for index in range(len(self.call.operands))]
        numbers = [f"n{index}" for index in range(len(self.call.numbers))]
        *statements, result = self.call.source.split("; ")
        copies = [f"{name} = {self.samples.COPY.format(name)}" for name in tensors if self.on_copies]
        ending = {
            "keep": "pass",
            "copy": f"out = {self.samples.COPY.format('out')}",
            "write": "out[...] = 1.0; out = 0",
        }
        body = ["first = first + first", *copies, *statements, f"out = {result}", ending[self.use]]
        names = dict(self.samples.NAMES)
        parameters = ", ".join(["first", *tensors, *numbers])
        exec(f"def function({parameters}): {'; '.join(body)}; return first, out, [{', '.join(tensors)}]", names)
        return names["function"]

    def arguments(self, seed):
        """With no seed, the ordinary ones."""
        generator = np.random.default_rng([abs(self.number), seed or 0])
        tensors = [self.samples.make(np.ones(2, "float32"), "float32", "plain")]
        for operand, dtype, layout in zip(self.call.operands, self.dtypes, self.layouts, strict=True):
            shape, data = operand.shape, self.data
            if not seed:
                shape, data, layout = operand.usual_shape, "plain", "plain"
                dtype = {"k": "int64", "m": "bool"}.get(operand.kind)
            dtype = dtype or self.usual_dtype
            if operand.kind == "k" and not self.samples.IS_SAFE:
                data = "plain"
            values = values_for(operand, shape, "int64" if operand.kind == "k" else dtype, data, generator)
            tensors.append(self.samples.make(values, dtype, layout))
        numbers = self.call.numbers if seed else self.call.usual_numbers
        return [*tensors, *(list(one) if type(one) is list else one for one in numbers)]


@np.errstate(all="ignore")
def differing(got, want, comparison, tolerance):
    """Which elements differ by more than the comparison allows."""
    if want.dtype.kind != "f":
        return (got != want) & ((got == got) | (want == want))
    same = ((got == want) & (np.signbit(got) == np.signbit(want))) | (np.isnan(got) & np.isnan(want))
    if comparison == "exact":
        return ~same
    finite = np.isfinite(want)
    got, want = got.astype("float64"), want.astype("float64")
    scale = 1 + (abs(want[finite]).max(initial=0) * 8 if comparison == "sum" else abs(want))
    return ~(same | (finite & (abs(got - want) <= tolerance * scale / 4)))


def difference(case, got, want):
    (got_facts, got_arrays), (want_facts, want_arrays) = got, want
    if got_facts != want_facts:
        pairs = [pair for pair in zip(got_facts, want_facts, strict=False) if pair[0] != pair[1]]
        messages = {fact[:200] for fact in got_facts + want_facts if type(fact) is str and " " in fact}
        return "{!r} where eager has {!r}; {}".format(*pairs[0] if pairs else ("less", "more"), messages)
    # A wide result of narrow operands has their errors.
    least = max(TOLERANCES.get(dtype or "float32", 0) for dtype in [*case.dtypes, "float64"])
    for (one, _), (other, tolerance) in zip(got_arrays, want_arrays, strict=True):
        wrong = differing(one, other, case.comparison, max(tolerance, least))
        if wrong.any():
            return f"{one[wrong][0]!r} where eager has {other[wrong][0]!r}, in {wrong.sum()} of {wrong.size}"
    return None


class Checker:
    def __init__(self, name):
        self.samples = importlib.import_module(f"signatures.{name}_samples")
        self.rules = importlib.import_module(f"legato.backends.native.{name}").TABLE.rules
        self.callees = list(self.rules)
        self.lowered, self.refused = set(), set()
        self.rules.update({callee: self.watched(number) for number, callee in enumerate(self.callees)})
        self.templates = [one for kind, text in self.samples.TABLES.items() for one in read_table(text, kind)]

    def watched(self, number):
        rule = self.rules[self.callees[number]]

        def run(*arguments, **options):
            try:
                result = rule(*arguments, **options)
            except Exception:
                self.refused.add(number)
                raise
            self.lowered.add(number)
            return result

        return run

    def observe(self, function, arguments):
        def run(*arguments):
            result = function(*arguments)
            return result, self.samples.describe(result, arguments)

        facts, arrays = self.samples.FRAMEWORK.observe(run, arguments)
        return [repr(fact) if type(fact) in (float, complex) else fact for fact in facts], arrays

    def check(self, case, in_eager):
        """A difference or None, and the rules that ran natively."""
        function, attempt = case.function(), self.samples.FRAMEWORK.attempt
        legato.reset()
        errors.BUGS.clear()
        self.lowered, self.refused = set(), set()
        compiled = legato.jit(function)
        with self.samples.mode(case.mode, case.layouts):
            in_eager.value = True
            attempt(function, case.arguments(None))
            wanted = [self.observe(function, case.arguments(seed)) for seed in (1, 2)]
            in_eager.value = False
            for seed in (None, 1, None) if case.call.numbers else (None,):
                attempt(compiled, case.arguments(seed))
            for seed, want in zip((1, 2), wanted, strict=True):
                before = legato.stats(compiled)
                got = self.observe(compiled, case.arguments(seed))
                after = legato.stats(compiled)
                native = after.native_statements - before.native_statements
                found = difference(case, got, want)
                # After some bad calls the framework leaves rubbish behind, and so differs from itself.
                is_ours = native and not self.refused and not after.boundaries
                if errors.BUGS:
                    return errors.BUGS[-1], set()
                if found and (is_ours or (self.samples.IS_SAFE and got[0] != want[0])):
                    return found, set()
        return None, self.lowered if native == after.statements - before.statements > 0 else set()

    def work(self, cases, position, in_eager, results):
        while position.value < len(cases):
            template, number = cases[position.value]
            signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
            results.send((position.value, *self.check(Case(self.samples, template, number), in_eager)))
            position.value += 1

    def crashes_alone(self, cases):
        """Whether eager does, by itself. A bad call may spoil memory for a later one, or crash only at times."""

        def work():
            for template, number in cases * 20:
                case = Case(self.samples, template, number)
                with self.samples.mode(case.mode, case.layouts):
                    for seed in (None, 1, 2):
                        self.observe(case.function(), case.arguments(seed))

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        return child.exitcode < 0

    def run(self, cases):
        """Gives each case's index, difference and native rules. It works in a child, since eager Paddle can crash."""
        context = multiprocessing.get_context("fork")
        position, in_eager = context.RawValue("q", 0), context.RawValue("b", False)
        while position.value < len(cases):
            first = position.value
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(target=self.work, args=(cases, position, in_eager, sender))
            child.start()
            sender.close()
            with contextlib.suppress(EOFError):
                while True:
                    yield receiver.recv()
            child.join()
            if child.exitcode:
                latest = cases[first : position.value + 1][-10:]
                is_eagers = child.exitcode < 0 and (in_eager.value or self.crashes_alone(latest))
                yield position.value, None if is_eagers else f"the process ended with {child.exitcode}", None
                position.value += 1


def main():
    parser = argparse.ArgumentParser(prog="scripts/check-signatures", description=__doc__)
    parser.add_argument("framework", choices=["numpy", "paddle"])
    parser.add_argument(
        "--count", type=int, default=200, help="cases for each template, beside the ordinary call with each dtype"
    )
    parser.add_argument("--first", type=int, default=1, help="the number of the first of them")
    parser.add_argument("--only", default="", help="text that a template must hold")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    began = time.perf_counter()
    checker = Checker(options.framework)
    numbers = [*range(-len(checker.samples.DTYPES), 1), *range(options.first, options.first + options.count)]
    cases = [(one, number) for one in checker.templates if options.only in one.source for number in numbers]
    failures, covered, counts = collections.Counter(), set(), collections.Counter()
    for index, found, native in checker.run(cases):
        template, number = cases[index]
        covered |= native or set()
        counts["native" if native else "crashed" if native is None else "declined"] += 1
        if not found and number == 0 and not native and not IS_OTHER_RELEASE:
            found = "the ordinary call did not run natively"
        if found:
            failures[template] += 1
            if failures[template] <= 3:
                print(f"{Case(checker.samples, template, number)}\n    {found}", flush=True)
    missing = [callee for number, callee in enumerate(checker.callees) if number not in covered and not options.only]
    if missing:
        print("no case ran these rules natively:", *map(repr, missing), sep="\n    ")
    seconds = time.perf_counter() - began
    print(f"{len(cases)} cases in {seconds:.0f} s: {dict(counts)}, {failures.total()} differ; {len(covered)} rules ran")
    return bool(failures or (missing and not IS_OTHER_RELEASE))


if __name__ == "__main__":
    sys.exit(main())
