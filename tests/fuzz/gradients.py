"""The gradient fuzzer's oracle: does to a random region's results what users do, compiled and eagerly.

Values are judged against eager in float64. A compiled gradient may be off by a few times what eager's own is, or by
as much as noise in the inputs moves the exact one.
"""

import dataclasses
import random

import numpy as np
from fuzz.regions_inputs import make_inputs

import legato
from legato.backends.native import _primitives
from legato.backends.native.errors import BUGS

MOVES = ["backward"] * 4 + ["hook", "retain", "grad", "in turn", "retained twice", "twice", "overwrite", "second"]
NOISY_RUNS = 6


def is_float(fw, x):
    return hasattr(x, "dtype") and fw.dtype_name(x.dtype) in ("float32", "float64")


def needs_gradient(fw, x):
    return is_float(fw, x) and (x.requires_grad if fw.name == "torch" else not x.stop_gradient)


def leaves_of(fw, case, call, wide, noise):
    """The arguments, and those that need a gradient. Each call of a case has the same ones."""
    choose, arguments, leaves = random.Random(case.calls[0].seed), [], []
    for x in make_inputs(fw, case.inputs, call):
        if is_float(fw, x) and wide:
            values = fw.memory(x)[0].astype("float64")
            x = fw.tensor(values * (1 + noise.uniform(-3e-7, 3e-7, values.shape)) if noise else values)
        elif is_float(fw, x):
            x = x.detach()
        if is_float(fw, x) and len(arguments) < len(case.inputs) and choose.random() < 0.8:
            setattr(x, *(("requires_grad", True) if fw.name == "torch" else ("stop_gradient", False)))
            leaves.append(x)
        arguments.append(x)
    return arguments, leaves


class Script:
    """One move on the results of one call. `seen` collects what it shows: arrays, None, flags and failures."""

    def __init__(self, fw, results, arguments, leaves, seed):
        self.fw, self.arguments, self.leaves, self.choose = fw, arguments, leaves, random.Random(seed)
        self.seen = [needs_gradient(fw, result) for result in results]
        self.results = [result for result in results if needs_gradient(fw, result) and 0 not in result.shape]
        self.grad = fw.lib.autograd.grad if fw.name == "torch" else fw.lib.grad

    def note(self, *tensors):
        self.seen += [x if x is None else self.fw.memory(x)[0] for x in tensors]

    def loss(self, results):
        """Its weights are exact in any type. Some results get a broadcast gradient."""
        generator = np.random.default_rng(self.choose.randrange(1000))

        def term(x):
            weights = generator.integers(-8, 9, tuple(x.shape)) / 4
            return (
                x.sum()
                if generator.random() < 0.3
                else (x * self.fw.tensor(weights.astype(self.fw.dtype_name(x.dtype)))).sum()
            )

        return sum(term(x).double() if self.fw.name == "torch" else term(x).astype("float64") for x in results)

    def some(self, items):
        return self.choose.sample(items, self.choose.randint(1, len(items)))

    def play(self, move):
        if not self.results:
            return
        one, loss = self.choose.choice(self.results), self.loss(self.some(self.results))
        if move == "hook":
            one.register_hook(lambda gradient: gradient if gradient is None else gradient * -2)
        elif move == "retain" and not one.is_leaf:
            one.retain_grad() if self.fw.name == "torch" else one.retain_grads()
        elif move in ("overwrite", "spare"):
            with self.fw.lib.no_grad():
                target = self.choose.choice([x for x in (*self.results, *self.arguments) if is_float(self.fw, x)])
                if move == "overwrite":
                    target.mul_(2) if self.fw.name == "torch" else target.scale_(2.0)
        elif move == "grad":
            wanted = list({id(x): x for x in self.some([*self.leaves, one])}.values())
            self.note(*self.grad([loss], wanted, allow_unused=True, retain_graph=True))
        elif move == "second":
            slopes = self.grad([loss], self.some(self.leaves), allow_unused=True, create_graph=True)
            self.note(*slopes)
            loss = loss + self.loss([x for x in slopes if x is not None])
        elif move == "in turn":
            self.loss([one]).backward(retain_graph=True)
        elif move in ("twice", "retained twice"):
            loss.backward(retain_graph=move != "twice")
        loss.backward()
        if move == "second":  # eager gives zeros to some leaves that the slopes do not depend on
            return self.note(*(x * 0 if x.grad is None else x.grad for x in self.leaves))
        self.note(*(x.grad for x in [*self.leaves, *[one] * (move == "retain")]))


def observe(fw, function, case, call, *, wide=False, noise=None, move=None):
    """What the move shows, or the stage at which it raises."""
    arguments, leaves = leaves_of(fw, case, call, wide, noise)
    (fw.lib.manual_seed if fw.name == "torch" else fw.lib.seed)(call.seed)
    results, _ = fw.attempt(function, [call.number, *arguments])
    if results and isinstance(results[0], type):
        return "the call raises"
    if not all(np.isfinite(fw.memory(x)[0]).all() for x in results if is_float(fw, x)):
        return "a result is not finite"
    script = Script(fw, results, arguments, leaves, call.seed)
    try:
        script.play(move or move_of(call))
    except (RuntimeError, OSError, ValueError, SystemError) as error:
        return f"the move raises: {str(error).strip()[-200:]}"
    return script.seen


def move_of(call):
    return MOVES[call.seed % len(MOVES)]


def has_norm(case):
    return any(step.kind in ("norm", "moments") or "norm(" in step.source for step in case.steps)


def outline(seen):
    if isinstance(seen, str):
        return seen.partition(":")[0]
    return [one.shape if isinstance(one, np.ndarray) else one for one in seen]


def error_of(one, exact):
    """The largest, among the elements that are finite in float32."""
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(abs(one - exact), nan=np.inf)[abs(exact) < 1e30].max(initial=0))


def find_difference(fw, function, case, call, got, want):
    # Eager raises where it lacks a derivative, or what that needs. A plan may have both.
    if outline(want) == "the move raises" or "a result is not finite" in (outline(got), outline(want)):
        return None
    if move_of(call) == "overwrite" and repr(want) != repr(observe(fw, function, case, call, move="spare")):
        return None  # eager has missed the write, and so has a wrong gradient
    if move_of(call) == "second" and call.data == "whole":
        return None  # a second derivative is arbitrary at a kink
    if move_of(call) in ("second", "grad") and fw.name == "paddle" and has_norm(case):
        return None  # Paddle's own is wrong there
    if outline(got) != outline(want):
        return "{} where eager has {}".format(
            *(seen if isinstance(seen, str) else outline(seen) for seen in (got, want))
        )
    if isinstance(want, str):
        return None
    references = [observe(fw, function, case, call, wide=True)]
    if outline(references[0]) != outline(want):
        references = [want]
    arrays = [number for number, one in enumerate(want) if isinstance(one, np.ndarray)]
    scale = max((error_of(want[number], np.zeros(want[number].shape)) for number in arrays), default=0)
    # A norm multiplies the rounding error of its mean by up to the inverse root of its epsilon.
    floor = (4e-6 * min(scale, 1e30) + 1e-5) * (300 if has_norm(case) else 1)
    for number in arrays:
        exact = references[0][number]
        error, allowed = error_of(got[number], exact), 2 * error_of(want[number], exact) + floor
        if error_of(got[number], want[number]) <= floor:
            continue
        while error > allowed and len(references) <= NOISY_RUNS:
            references.append(
                observe(fw, function, case, call, wide=True, noise=np.random.default_rng(len(references)))
            )
        moved = [error_of(noisy[number], exact) for noisy in references[1:] if outline(noisy) == outline(want)]
        if error > allowed + 8 * max(moved, default=0):
            return f"observation {number} is off by {error:.3g} where {allowed:.3g} is allowed"
    return None


def calls_of(case):
    """Each with ordinary data. Special values make most gradients NaN, in ways that no framework promises."""
    first, *others = case.calls
    return [
        call._replace(data="whole" if call.data == "whole" else "plain")
        for call in (first, *others, first._replace(seed=first.seed + 5))
    ]


def run_eagerly(fw, case):
    function = fw.function(case.source, case.parameters)
    return [observe(fw, function, case, call, wide=wide) for call in calls_of(case) for wide in (False, True)]


def check(fw, case):
    """The first difference or None, and the compiled function's counts. Only backward plans count as native."""
    function = fw.function(case.source, case.parameters)
    compiled = legato.jit(function, **case.options)
    BUGS.clear()
    difference, before = None, _primitives.backward_runs()
    for call in calls_of(case):
        want = observe(fw, function, case, call)
        # Where one op lacks a second derivative, Paddle's engine may crash on the next.
        lacks_derivative = move_of(call) == "second" and outline(want) == "the move raises"
        got = observe(fw, compiled, case, call, move="backward" if lacks_derivative else None)
        if difference := find_difference(fw, function, case, call, got, want):
            difference = f"{move_of(call)}: {difference}"
            break
    stats = legato.stats(compiled)
    if _primitives.backward_runs() == before:
        stats = dataclasses.replace(stats, native_statements=0)
    return difference or (BUGS.pop() if BUGS else None), stats
