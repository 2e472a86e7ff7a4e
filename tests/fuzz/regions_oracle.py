"""Runs a random region compiled and eagerly, and says whether they differ by more than rounding allows."""

import math
import re

import numpy as np
from fuzz.regions_cases import names_in
from fuzz.regions_inputs import make_inputs

import legato
from legato.backends.native.errors import BUGS

EPSILONS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
NOISY_RUNS = 24
AFTER_OVERFLOW = (0.0, np.nan, np.inf, -np.inf)  # what a sum may be if a partial sum overflows
GROWTH = {"sum": 0, "norm": 400, "moments": 20_000}  # of an error, beyond the root of the number of terms


def observe(fw, function, case, call):
    with np.errstate(all=case.errors, under="ignore"):
        facts, arrays = fw.observe(function, [call.number, *make_inputs(fw, case.inputs, call)])
    # Which of several bad indices an error names is a race among the framework's threads.
    return [re.sub(r"-?\d+", "N", fact) if type(fact) is str else fact for fact in facts], arrays


def largest(array):
    return float(np.abs(array[np.isfinite(array)].astype("float64")).max(initial=0))


def is_flat(array):
    """Along some axis. A norm then magnifies nothing but the error of its mean."""
    return any(size > 1 and (array == array.take([0], axis)).all() for axis, size in enumerate(array.shape))


def with_noise(fw, case, seed):
    """The case's function, in which each step that may round differently is off by as much as it may be."""
    generator = np.random.default_rng(seed)

    def disturb(kind, is_write, result, *operands):
        name = fw.dtype_name(result.dtype)
        if name not in EPSILONS:
            return result
        values = fw.memory(result)[0].astype("float64")
        with np.errstate(all="ignore"):
            spread = 4 * EPSILONS[name] * (abs(np.nan_to_num(values, posinf=0, neginf=0)) + 1)
            arrays = [fw.memory(operand)[0] for operand in operands]
            if kind != "curve":
                terms = max(largest(values), math.prod(max(largest(array), 1) for array in arrays))
                length = max(max(array.shape, default=1) for array in arrays)
                length = max(length, max(array.size for array in arrays) // max(values.size, 1))
                growth = 2 * math.sqrt(length) + GROWTH[kind] * (math.sqrt(length) if is_flat(arrays[0]) else 1)
                # The processor's products of bfloat16 take a subnormal factor of an infinity for zero.
                may_flush = name == "bfloat16" and any(
                    ((abs(array) < 2.0**-126) & (array != 0)).any() for array in arrays
                )
                may_flush = may_flush and not np.isfinite(values).all()
                if may_flush or terms * length > float(np.finfo("float64" if name == "float64" else "float32").max):
                    values = np.full(values.shape, AFTER_OVERFLOW[seed % len(AFTER_OVERFLOW)])
                spread += min(EPSILONS[name], EPSILONS["float32"]) * np.minimum(terms, 1e300) * growth
            noisy = values + spread * generator.uniform(-1, 1, values.shape)
            if seed % 6 == 4:  # rounding may also hit a whole number, or the operand, exactly
                whole, rest = (np.rint(values), noisy) if seed % 12 == 4 else (0, values)
                noisy = np.where(abs(whole - values) <= spread, whole, rest)
            elif seed % 6 == 5 and arrays[0].shape == values.shape:
                noisy = np.where(abs(arrays[0] - values) <= spread, arrays[0], noisy)
            noisy = np.array(noisy).astype("float32" if name == "bfloat16" else name)
        if isinstance(result, np.generic):
            return noisy[()]
        if fw.name == "paddle" and not is_write:
            return fw.tensor(noisy)
        if noisy.size:
            result[...] = fw.tensor(noisy)
        return result

    lines = []
    for step in case.steps:
        lines.append(step.source)
        if step.kind != "exact":
            operands = ", ".join(names_in(step.source)[1:])
            lines.append(f"{step.target} = disturb({step.kind!r}, {step.is_write}, {step.target}, {operands})")
    function = fw.function("; ".join([*lines, f"({', '.join(case.results)},)"]), case.parameters)
    function.__globals__["disturb"] = disturb
    return function


def distance(got, want, signed_zeros):
    """For each element. It is infinite where only one is a number, and for all else that is not a matter of degree."""
    if want.dtype.kind != "f":
        return np.where(got == want, 0, np.inf)
    gap = np.nan_to_num(abs(got.astype("float64") - want), nan=np.inf, posinf=np.inf)
    gap = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, gap)
    return np.where((want == 0) & (np.signbit(got) != np.signbit(want)), np.inf, gap) if signed_zeros else gap


def is_close(got, want, exact):
    """A quick test, which nearly all results pass."""
    if got.tobytes() == want.tobytes():
        return True
    if exact or want.dtype.kind != "f" or want.itemsize == 2:
        return not distance(got, want, exact).any()
    bound = 8 * np.finfo(want.dtype).eps * (abs(want) + 1)
    return bool(((abs(got - want) <= bound) & np.isfinite(want) | (got == want) | (got != got) & (want != want)).all())


def find_difference(fw, case, call, got, want):
    (got_facts, got_arrays), (want_facts, want_arrays) = got, want
    exact = all(step.kind == "exact" for step in case.steps)
    if got_facts != want_facts:
        # Rounding may decide which floating-point error a later step meets.
        noisy = (observe(fw, with_noise(fw, case, seed), case, call)[0] for seed in range(NOISY_RUNS))
        if not exact and fw.name == "numpy" and any(facts == got_facts for facts in noisy):
            return None
        pairs = [pair for pair in zip(got_facts, want_facts, strict=False) if pair[0] != pair[1]]
        messages = {fact for fact in got_facts + want_facts if type(fact) is str}
        return "{!r} where eager has {!r}; messages: {}".format(*pairs[0] if pairs else ("less", "more"), messages)
    gaps = {
        number: distance(one, other, exact)
        for number, ((one, _), (other, _)) in enumerate(zip(got_arrays, want_arrays, strict=True))
        if not is_close(one, other, exact)
    }
    # An element is excused once noise has moved eager's own about as far, whatever comes after the noisy step.
    for seed in range(NOISY_RUNS):
        if not gaps:
            return None
        for errors in dict.fromkeys([case.errors, "ignore"]):  # the noise may raise an error of its own
            _, arrays = observe(fw, with_noise(fw, case, seed), case._replace(errors=errors), call)
            if [array.shape for array, _ in arrays] == [array.shape for array, _ in want_arrays]:
                break
        else:
            continue
        for number, gap in list(gaps.items()):
            gaps[number] = np.where(gap <= 4 * distance(arrays[number][0], want_arrays[number][0], exact), 0, gap)
            if not gaps[number].any():
                del gaps[number]
    for number, gap in gaps.items():
        place = tuple(map(int, np.unravel_index(gap.argmax(), gap.shape)))
        got_one, want_one = got_arrays[number][0][place], want_arrays[number][0][place]
        return f"{got_one} where eager has {want_one}, at {place} of {gap.shape}; {np.count_nonzero(gap)} differ"
    return None


def run_eagerly(fw, case):
    function = fw.function(case.source, case.parameters)
    return [observe(fw, function, case, call) for call in case.calls]


def check(fw, case):
    """The first difference or None, and the compiled function's counts."""
    function = fw.function(case.source, case.parameters)
    compiled = legato.jit(function, **case.options)
    BUGS.clear()
    first = case.calls[0]
    with np.errstate(all="ignore"):
        fw.attempt(compiled, [first.number, *make_inputs(fw, case.inputs, first)])
        for call in case.calls[1:]:
            want, got = observe(fw, function, case, call), observe(fw, compiled, case, call)
            if difference := find_difference(fw, case, call, got, want):
                return difference, legato.stats(compiled)
    return BUGS.pop() if BUGS else None, legato.stats(compiled)
