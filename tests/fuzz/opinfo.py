"""Runs PyTorch's own samples of each op that has a native rule, and variations of them, compiled and eagerly.

A rule meets an argument list in two ways: when a recording of that very call is partitioned, and when a recording of
another call is replayed with other tensors and numbers. Only the second way can bring it a call that PyTorch rejects,
so each call goes first to a function that has already run natively with arguments of the same form.
"""

import argparse
import collections
import contextlib
import faulthandler
import functools
import gc
import inspect
import itertools
import math
import random
import re
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from fuzz.regions import in_child
from native.native_support import Framework, assert_close
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

import legato
from legato.backends.native import errors
from legato.backends.native.torch import TABLE

with warnings.catch_warnings(), torch.backends.__allow_nonbracketed_mutation():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db

FW = Framework("torch")
DTYPES = [getattr(torch, name) for name in "float32 float64 bfloat16 float16 int64 int32 uint8 int8 bool".split()]
MOST_ELEMENTS = 40_000
SPECIAL = (0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0, 0.5)
ODD_INTEGERS = (0, 1, -1, 2, -2, 3, 7, -7, 300)
ODD_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 1e-3, 7e4, 1e300, math.inf, math.nan)
CRASHES_ON_ZERO = (torch._native_multi_head_attention, torch.lstm, torch.gru)

# These reach a rule under another name.
INDIRECT = (
    "logsigmoid cross_entropy nll_loss dropout2d interpolate normalize softmin"
    " grid_sample softsign tanhshrink __rsub__ __rdiv__"
)
# All others must give eager's very bits.
ROUNDED = re.compile(
    r"sqrt|exp(m1)?$|log(\d|_|$)|erf|sigmoid|sin$|cos$|tan|pow|[gs][ei]lu|elu$(?<!relu)|glu|soft|mish|"
    r"sum|mean|prod|var|std|norm|mm$|matmul|linear|conv|avg_pool|attention|interpolate|upsample|loss|entropy|kl_div|cosine|"
    r"_add$|polar|grid_sample"
)
# Which of two zeros is the larger is left to the order of the comparisons.
PICKS_A_ZERO = re.compile("max|min|clamp|hardtanh|relu6")

HEADS = "r(2, 5, 4, 8).transpose(1, 2), *r(2, 2, 4, 6, 8)"
GATES = "r({0}, 4), r({0}, 5), r({0}), r({0})"
# PyTorch has no samples of its fused layers, so those go with the ops that they are made of.
MORE_CALLS = {
    "to": "torch.Tensor.to(r(2, 3), torch.float64) | torch.Tensor.to(r(2, 3), r(1).half()) | "
    "torch.Tensor.type_as(r(2, 3), r(1).int())",
    "clamp": "torch.clamp(r(2, 3), -0.5, 0.5) | torch.Tensor.clamp_(r(2, 3), max=1) | torch.clamp_min(r(2, 3), 0)",
    "addmm": "torch.addmm(r(4), r(2, 3), r(3, 4))",
    "nn.functional.max_pool1d": "F.max_pool1d(r(2, 3, 9), 3, 2, 1, 1, True)",
    "diff": "torch.diff(r(2, 3), dim=1) | torch.diff(r(2, 3), prepend=r(2, 1))",
    "add": "torch.add(r(3, 23), r(3, 23), alpha=0.3) | torch.Tensor.add_(r(3, 23), r(23), alpha=2)",
    "sub": "torch.sub(r(3, 23), r(3, 23), alpha=0.3) | torch.Tensor.sub_(r(3, 23), r(23), alpha=2)",
    "clone": "torch.Tensor.copy_(r(2, 3), r(3)) | torch.Tensor.fill_(r(2, 3), 0.5) | "
    "torch.Tensor.__setitem__(r(2, 3), 1, r(3)) | "
    "torch.Tensor.__setitem__(r(2, 3), 1, 2.5) | torch.Tensor.__setitem__(r(2, 3), r(2, 3) > 0, 2) | "
    "torch.tensor(1.5) | torch.tensor(2)",
    "index_add": "torch.Tensor.index_add_(r(4, 3) * 1, 0, torch.tensor([1, 1, 3]), r(3, 3))",
    "einsum": "torch.einsum('bij,bkj->bik', r(2, 3, 4), r(2, 5, 4)) | torch._weight_norm(r(3, 4), r(3, 1), 0)",
    "nn.functional.conv2d": "F.conv2d(r(2, 4, 7, 6), r(6, 2, 3, 2), r(6), 1, 1, 2, 2) | "
    "F.conv2d(r(1, 4, 5, 5), r(3, 4, 1, 1))",
    "nn.functional.batch_norm": "F.batch_norm(r(2, 3, 4, 5), r(3), r(3).abs(), r(3), r(3), eps=0.001)",
    "nn.functional.interpolate.nearest": "F.interpolate(r(2, 3, 4, 5), scale_factor=1.3) | "
    "F.interpolate(r(2, 3, 5), 7)",
    "nn.functional.interpolate.bilinear": "F.interpolate(r(2, 3, 4, 5), scale_factor=1.3, mode='bilinear')",
    "nn.functional.scaled_dot_product_attention": " | ".join(
        f"F.scaled_dot_product_attention({HEADS}, {rest})"
        for rest in ("scale=0.5", "is_causal=True", "r(5, 6) > 0", "r(2, 1, 5, 6) > 0", "enable_gqa=True")
    )
    + " | F.scaled_dot_product_attention(*r(3, 2, 4, 6, 8), r(1, 4, 6, 6), 0.0)",
    "nn.functional.linear": f"torch.lstm_cell(r(3, 4), (r(3, 5), r(3, 5)), {GATES.format(20)}) | "
    f"torch.gru_cell(r(3, 4), r(3, 5), {GATES.format(15)}) | "
    f"torch.lstm(r(2, 3, 4), (r(1, 3, 5), r(1, 3, 5)), [{GATES.format(20)}], True, 1, 0.0, False, False, False) | "
    f"torch.gru(r(3, 2, 4), r(1, 3, 5), [{GATES.format(15)}], True, 1, 0.0, False, False, True) | "
    "torch._native_multi_head_attention(*r(3, 2, 3, 4), 4, 2, r(12, 4), r(12), r(4, 4), r(4), None, True, True, None)",
}


def name_of(op):
    return op.name.rpartition(".")[2]


@functools.cache
def ops():
    names = {callee.__name__.removeprefix("linalg_") for callee in TABLE.rules} | set(INDIRECT.split())
    homes = ("", "nn.functional", "linalg")
    return {op.full_name: op for op in op_db if name_of(op) in names and op.name.rpartition(".")[0] in homes}


class Stored(NamedTuple):
    """A tensor that can be made again and again, with the same strides and the same sharing."""

    memory: Any
    shape: tuple
    strides: tuple
    offset: int
    is_parameter: bool = False


class Call(NamedTuple):
    callee: Any
    leaves: list
    form: Any
    note: str = ""
    mode: str = "plain"

    def arguments(self):
        copies = {id(leaf.memory): leaf.memory.clone() for leaf in self.leaves if type(leaf) is Stored}

        def make(leaf):
            if type(leaf) is not Stored:
                return leaf
            memory = copies[id(leaf.memory)]
            tensor = memory.new_empty(0).set_(memory.untyped_storage(), leaf.offset, leaf.shape, leaf.strides)
            return torch.nn.Parameter(tensor, tensor.is_floating_point()) if leaf.is_parameter else tensor

        return pytree.tree_unflatten(list(map(make, self.leaves)), self.form)

    def key(self):
        """What a recording is specialised on."""
        kinds = (type(leaf) if type(leaf) in (Stored, int, float) else repr(leaf) for leaf in self.leaves)
        return self.callee, str(self.form), *kinds

    def __str__(self):
        def brief(leaf):
            if type(leaf) is not Stored:
                return leaf
            return f"{FW.dtype_name(leaf.memory.dtype)}{list(leaf.shape)}/{list(leaf.strides)}"

        arguments = pytree.tree_unflatten(list(map(brief, self.leaves)), self.form)
        return f"{getattr(self.callee, '__name__', '')}{arguments} {self.note} ({self.mode})".replace("'", "")


def stored(tensor):
    memory = tensor.new_empty(0).set_(tensor.untyped_storage())
    return Stored(memory, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def tensor_of(leaf):
    return leaf.memory.as_strided(leaf.shape, leaf.strides, leaf.offset)


def call_of(callee, args, kwargs, note=""):
    """None unless all its tensors are small and plain."""
    leaves, form = pytree.tree_flatten((tuple(args), dict(kwargs)))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if any(
        x.layout != torch.strided or x.dtype not in DTYPES or not x.is_cpu or x.numel() > MOST_ELEMENTS for x in tensors
    ):
        return None
    return Call(
        callee, [stored(leaf.detach()) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves], form, note
    )


def calls_of(op, sample, rng):
    """The function, and another spelling: a method, an operator, an alias, in place, with `out`, with defaults."""
    args = (sample.input, *sample.args)
    plain = getattr(torch.nn.functional, name_of(op), None) if op.name.startswith("nn.") else None
    others = [op.method_variant, op.inplace_variant, op.operator_variant, op.inplace_operator_variant]
    others += [variant for alias in op.aliases for variant in (alias.op, alias.method_variant, alias.inplace_variant)]
    others = [other for other in others if callable(other)]
    yield call_of(plain or op.op, args, sample.kwargs)
    if sample.kwargs:
        yield call_of(
            plain or op.op, args, {name: value for name, value in sample.kwargs.items() if rng.random() < 0.3}
        )
    if others and isinstance(sample.input, torch.Tensor):
        yield call_of(rng.choice(others), args, sample.kwargs)
    if op.supports_out and isinstance(sample.input, torch.Tensor) and rng.random() < 0.1:
        yield call_of(op.op, args, sample.kwargs | {"out": torch.zeros_like(sample.input)})


def more_calls(op):
    """Forms that models use, and that the op's samples lack."""
    names = {"torch": torch, "F": torch.nn.functional, "r": torch.randn}
    for source in MORE_CALLS.get(op.full_name, "").split(" | "):
        if source := source.strip():
            callee, arguments = source.split("(", 1)
            args, kwargs = eval(f"(lambda *args, **kwargs: (args, kwargs))({arguments}", names)
            yield call_of(eval(callee, names), args, kwargs)


def relaid(x, rng):
    """The same values, with the axes in another order in memory, or with gaps."""
    order = (0, 2, 3, 1) if x.ndim == 4 and rng.random() < 0.5 else rng.sample(range(x.ndim), x.ndim)
    room = x.new_zeros((*(x.shape[axis] for axis in order), rng.choice((1, 1, 2))))[..., 0]
    return room.permute([order.index(axis) for axis in range(x.ndim)]).copy_(x)


def resized(x, rng):
    if x.ndim == 0 or x.numel() == 0:
        return x[None]
    axis = rng.randrange(x.ndim)
    first = x.narrow(axis, 0, 1)
    return rng.choice(
        (x[None], x.select(axis, 0), first, first.contiguous(), first.expand(x.shape), torch.cat([x, first], axis))
    )


def with_special_values(x, rng):
    values = SPECIAL if x.is_floating_point() else (0, 1, -1 if x.dtype.is_signed else 1)
    x = x.clone(memory_format=torch.contiguous_format)
    for _ in range(min(x.numel(), rng.choice((1, 8)))):
        x.view(-1)[rng.randrange(x.numel())] = rng.choice(values)
    return x


def varied(call, rng):
    """With one thing changed, whether or not PyTorch accepts that."""
    leaves = list(call.leaves)
    tensors = [at for at, leaf in enumerate(leaves) if type(leaf) is Stored]
    numbers = [at for at, leaf in enumerate(leaves) if type(leaf) in (int, float)]
    change = rng.choice(["mode", *["number"] * 3 * bool(numbers), *TENSOR_CHANGES * bool(tensors)])
    if change == "mode":
        return call._replace(mode=rng.choice(list(MODES)))
    if change == "size" and call.callee is torch.lstm:
        change = "values"  # oneDNN writes past a state that does not fit
    at = rng.choice(numbers if change == "number" else tensors)
    leaf = leaves[at]
    if change == "number":
        integers = ODD_INTEGERS[call.callee in CRASHES_ON_ZERO :]
        leaves[at] = rng.choice(integers if type(leaf) is int else ODD_FLOATS)
    elif change == "types":
        dtype = rng.choice(DTYPES)
        for other in tensors:
            if call.leaves[other].memory.dtype == leaf.memory.dtype:
                leaves[other] = leaves[other]._replace(memory=leaves[other].memory.to(dtype))
    elif change == "type":
        leaves[at] = leaf._replace(memory=leaf.memory.to(rng.choice(DTYPES)))
    elif change == "sharing":
        leaves[rng.choice(tensors)] = leaf
    elif change == "parameter":
        leaves[at] = leaf._replace(is_parameter=True)
    else:
        change_of = {"layout": relaid, "size": resized, "values": with_special_values}[change]
        leaves[at] = stored(change_of(tensor_of(leaf), rng))
    return call._replace(leaves=leaves, note=f"{call.note} {change}")


TENSOR_CHANGES = ["types", "type", "sharing", "parameter", "layout", "layout", "size", "size", "values"]


@contextlib.contextmanager
def switched(switch, on, off):
    switch(on)
    try:
        yield
    finally:
        switch(off)


MODES = {
    "plain": contextlib.nullcontext,
    "gradients": torch.enable_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "math attention": lambda: sdpa_kernel(SDPBackend.MATH),
    "default float64": lambda: switched(torch.set_default_dtype, torch.float64, torch.float32),
    "default bfloat16": lambda: switched(torch.set_default_dtype, torch.bfloat16, torch.float32),
    "deterministic": lambda: switched(torch._C._set_deterministic_algorithms, True, False),
    "no oneDNN": lambda: switched(torch._C._set_mkldnn_enabled, False, True),
    "flushed subnormals": lambda: switched(torch.set_flush_denormal, True, False),
    "narrow products": lambda: switched(torch.set_float32_matmul_precision, "medium", "highest"),
}


def observe(function, call):
    """What `Framework.observe` gives, and the flags of all tensors."""
    flags = []

    def run(args, kwargs, *_):
        result = function(torch.ones(1, dtype=torch.float32), args, kwargs)[1]
        for x in pytree.tree_leaves((result, args, kwargs)):
            if isinstance(x, torch.Tensor):
                flags.append((x.requires_grad, x.is_leaf, x.is_inference()))
        flags.extend(
            x._version > 0 for x in pytree.tree_leaves(args) if isinstance(x, torch.Tensor) and not x.is_inference()
        )
        return result

    args, kwargs = call.arguments()
    torch.default_generator.manual_seed(0)
    with torch.no_grad(), switched(torch.set_warn_always, True, False), MODES[call.mode]():
        facts, arrays = FW.observe(lambda args, values: run(args, kwargs), (args, list(kwargs.values())))
    return [repr(fact) for fact in facts + flags], arrays


def function_of(callee):
    """It starts with another op, since a view alone makes no region. Its code is its own, and so is its cache."""
    names = {"callee": callee}
    exec("def function(x, args, kwargs): return x + x, callee(*args, **kwargs)", names)
    return names["function"]


def difference(op, got, want, *, has_values):
    if got[0] != want[0]:
        pairs = [pair for pair in itertools.zip_longest(got[0], want[0]) if pair[0] != pair[1]]
        return "{} where eager has {}".format(*pairs[0]) + f"; {[fact for fact in want[0] if ' ' in fact][-1][:99]}"
    if not has_values:
        return None
    is_exact = not ROUNDED.search(name_of(op))
    for (one, _), (other, tolerance) in zip(got[1], want[1], strict=True):
        try:
            if is_exact and PICKS_A_ZERO.search(name_of(op)):
                np.testing.assert_array_equal(one, other)
            elif is_exact or not tolerance:
                assert_close(one, other, True, 0)
            else:  # the samples' values are up to ten, and a result may be what is left of their sum
                scale = max(float(np.abs(other[np.isfinite(other)]).max(initial=0)), 1)
                np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance * scale)
        except AssertionError as error:
            return " ".join(str(error).split())[:300]
    return None


class Audit:
    """Of one op."""

    def __init__(self, op):
        self.op = op
        self.proven = {}
        self.counts = collections.Counter()
        self.failures = []

    def ran_natively(self, compiled, call, want):
        before = legato.stats(compiled)
        got = observe(compiled, call)
        after = legato.stats(compiled)
        native = after.native_statements - before.native_statements
        is_native = native > 1 and native == after.statements - before.statements
        # Some of PyTorch's ops read beyond operands that do not fit, so its own values need not repeat.
        has_values = is_native and ("empty" not in name_of(self.op) or call.mode == "deterministic")
        if problem := difference(self.op, got, want, has_values=has_values):
            self.failures.append(f"{call}: {problem}")
        self.failures += [f"{call}: {bug}" for bug in list(errors.BUGS)[-1:]]
        errors.BUGS.clear()
        return is_native and after.catch_ups == before.catch_ups

    def check(self, call):
        try:
            want = observe(function_of(call.callee), call)
        except ValueError:  # for some odd numbers, PyTorch itself makes a tensor of negative size
            return False
        self.counts["calls"] += 1
        is_native = call.key() in self.proven and self.ran_natively(self.proven[call.key()], call, want)
        if not is_native:
            compiled = legato.jit(function_of(call.callee), min_region_size=1)
            observe(compiled, call)
            if is_native := self.ran_natively(compiled, call, want):
                self.proven[call.key()] = compiled
        self.counts["native"] += is_native
        return is_native

    def run(self, seed, samples, variations, dtypes, *, thorough=True):
        """That many samples of each type, and of those that PyTorch rejects. The thorough ones are slow to make."""
        rng = random.Random(f"{seed} {self.op.full_name}")
        inputs = self.op.reference_inputs if thorough else self.op.sample_inputs
        groups = [inputs("cpu", dtype) for dtype in dtypes if self.op.supports_dtype(dtype, "cpu")]
        if self.op.error_inputs_func:
            groups.append(error.sample_input for error in self.op.error_inputs("cpu"))
        for group in groups:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = list(group)
            for sample in rng.sample(found, min(samples, len(found))):
                self.vary(filter(None, calls_of(self.op, sample, rng)), variations, rng)
        for _ in range(min(samples, 20)):
            self.vary(more_calls(self.op), 3 * variations, rng)
        return self

    def vary(self, calls, variations, rng):
        for call in calls:
            for _ in range(variations if self.check(call) else 0):
                other = varied(call, rng)
                self.check(varied(other, rng) if rng.random() < 0.4 else other)


def report(name, options):
    audit = Audit(ops()[name]).run(
        options.seed, options.samples, options.variations, DTYPES, thorough=not options.quick
    )
    print(f"{name}: {audit.counts['native']} of {audit.counts['calls']} calls ran natively")
    for failure in audit.failures[:4]:
        print("  FAILED", failure)
    return audit.counts + collections.Counter(failures=len(audit.failures))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="?", default="", help="a regular expression for the ops' names")
    parser.add_argument("--samples", type=int, default=10_000, help="the most for each op and type")
    parser.add_argument("--variations", type=int, default=6, help="for each sample that ran natively")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="take the usual samples, not the reference ones")
    options = parser.parse_args()
    total = collections.Counter()
    faulthandler.enable()  # its traceback tells a crash of PyTorch's own from one in a compiled call
    # What each child would otherwise do anew: PyTorch's samples look at the stack, which indexes every module.
    inspect.stack()
    gc.freeze()
    for name in filter(re.compile(options.names).search, ops()):
        if (counts := in_child(report, name, options)) is None:
            print(f"{name}: CRASHED")
        total += counts or collections.Counter(failures=int(counts is None))
    print(f"{total['calls']} calls, {total['native']} native, {total['failures']} failures")
    return int(total["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
