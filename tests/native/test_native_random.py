"""Random programs against eager, with odd sizes and strides, mixed types, views, and writes that overlap.

`python tests/native/test_native_random.py FRAMEWORK FIRST_SEED LAST_SEED` runs more of them.
"""

import random
import sys
import warnings

import numpy as np
import pytest
from native_support import FRAMEWORKS, Framework, compare

import legato

# Each is exact in every framework. The letters a, b and c are earlier values, and the other fields are drawn below.
STEPS = {
    "": """
        {a} + {b} | {a} - {b} | {a} * {b} | {a} / {b} | {a} + {n} | {n} - {a} | {a} * {n} | {n} * {a} | {a} / {n} | -{a}
        abs({a}) | {a} < {b} | {a} >= {n} | lib.where({a} < {b}, {a}, {c}) | {a} & {b} | ~{a} | {a} // {k} | {a} % {k}
        {a}[{key}] | {a}[{key}] | {a}[{key}] = {b}[{key}] | {a}[{key}] = {n} | {a}[{key}] = {a}[{key}] * 2 | {a} += {b}
        {a}[{key}] += {b}[{key}] | {a} *= {n} | {a}.mT | {a}.reshape([-1]) | {a}.reshape([{k}, -1]) | {a}[..., None]
        lib.concatenate([{a}, {b}], {axis}) | lib.stack([{a}, {b}], {axis}) | ({a} > {n}).sum({axis})
        {a}.argmax({axis}) | ({a} < {b}).any({axis}) | lib.roll({a}, {k}, {axis}) | lib.flip({a}, ({axis},))
        lib.tile({a}, ({k}, 1)) | {a}.clip(-1, {k}) | lib.isnan({a}) | ({a} > 0).cumsum({axis})
    """,
    "numpy": """
        {a}.astype(lib.{dtype}) | {a}.copy() | lib.add({a}, {b}, out={c}) | {a}[::-1] | {a}[..., ::-2] | {a}.T
        {a} == {b} | {a}[{b}.argmax({axis}) % 1] | {a}[..., {b}.argmin({axis}) % 2] | {a}[{a} > {n}] = {k} | {a} << {k}
        {a} >> {k} | lib.pad({a}, {k}) | lib.diff({a}, axis={axis}) | lib.sign({a}) | {a}.repeat({k}, {axis}) | {a} ** 2
        {a} // {b} | lib.broadcast_to({a}, (2, *{a}.shape)) | lib.where({a} > 0, {n}, {b}) | abs({a}).max({axis})
    """,
    "torch": """
        {a}.to(lib.{dtype}) | {a}.clone() | {a}.contiguous() | {a}.transpose(0, {axis}) | {a}.expand(2, *{a}.shape)
        {a}[{b}.argmax({axis}) % 1] | {a}[..., {b}.argmin({axis}) % 2] | {a}[{a} > {n}] = {k} | {a} << {k} | {a} == {b}
        F.pad({a}, ({k}, 1)) | F.pad({a}, (1, 0, 1, 1), "replicate") | {a}.sign() | {a}.tril() | F.relu({a}) | {a} ** 2
        {a}.masked_fill({b} > 0, {n}) | {a}.gather({axis}, ({b} > 0).long()) | {a}.copy_({b}) | abs({a}).amax({axis})
        F.max_pool2d(abs({a}[None]), 2, 1, 1) | F.interpolate({a}[None], scale_factor={k})
        {a}.repeat_interleave({k}, {axis}) | {a}.unbind({axis})[-1] | {a}.movedim({axis}, 0)
        {a}.index_select({axis}, lib.arange(1)) | {a} // {b}
    """,
    "paddle": """
        {a}.astype(lib.{dtype}) | {a}.clone() | {a}.expand([2, *{a}.shape]) | lib.tril({a}) | F.relu({a})
        {a}.add_({b}) | lib.split({a}, 2, {axis})[1] | {a}.unbind({axis})[-1] | {a}.repeat_interleave({k}, {axis})
        lib.zeros_like({a}) | abs({a}).amax({axis}) | {a}.masked_fill({b} > 0, {n})
    """,
}
DTYPES = ["float32"] * 4 + ["float64", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"]
OWN_DTYPES = {"numpy": ["uint16", "uint32", "uint64"], "torch": ["bfloat16"], "paddle": []}
KEYS = [":", "1:", ":-1", "::2", "1:-1", "0", "-1", "None", "..."]
SIZES = [1, 2, 3, 5, 8, 9, 17, 33, 70]


class Program:
    """It grows a step at a time, and keeps those that eager takes."""

    def __init__(self, fw, seed):
        self.fw, self.generator = fw, random.Random(seed)
        choose = self.generator.choice
        # Paddle ends the process on many an op that it has no kernel for.
        self.dtypes = ["float32", "float64", "int32", "int64"] if fw.name == "paddle" else DTYPES + OWN_DTYPES[fw.name]
        shape, dtype = [choose(SIZES) for _ in range(choose([1, 2, 2, 3]))], choose(self.dtypes)
        self.inputs = [self.draw_input(shape, dtype if i < 2 else choose(self.dtypes)) for i in range(3)]
        self.names, self.lines = ["v0", "v1", "v2"], []
        steps = [step.strip() for step in f"{STEPS['']}{STEPS[fw.name]}".replace(" | ", "\n").splitlines()]
        self.steps = list(filter(None, steps))

    def draw_input(self, shape, dtype):
        order = self.generator.sample(range(len(shape)), len(shape)) if self.generator.random() < 0.3 else None
        return shape, dtype, order or list(range(len(shape))), self.generator.random() < 0.15

    def arguments(self, seed):
        tensors = []
        for number, (shape, dtype, order, special) in enumerate(self.inputs):
            stored = self.fw.random(3 * seed + number, *[shape[axis] for axis in order], dtype=dtype, special=special)
            tensors.append(self.fw.permuted(stored, [order.index(axis) for axis in range(len(shape))]))
        return tensors

    def draw_step(self):
        choose = self.generator.choice
        fields = {name: choose(self.names[-4:] + self.names) for name in "abc"}
        fields |= {"n": choose([2, -3, 0.3, 1.5, 0, 300]), "k": choose([1, 2, 3]), "axis": choose([0, -1, 1])}
        fields |= {"dtype": choose(self.dtypes), "key": ", ".join(choose(KEYS) for _ in range(choose([1, 2])))}
        return choose(self.steps).format(**fields)

    def grow(self, count):
        values = {"lib": self.fw.lib, "F": self.fw.functional, **dict(zip(self.names, self.arguments(0), strict=True))}
        for _ in range(4 * count):
            step, name = self.draw_step(), f"v{len(self.names)}"
            is_write = any(f" {sign}= " in step for sign in ("", "+", "*"))
            line = step if is_write else f"{name} = {step}"
            try:
                with warnings.catch_warnings(action="ignore"):
                    exec(line, values)
            except Exception:
                continue
            if is_write or 0 < np.prod(values[name].shape) < 400_000:
                self.lines.append(line)
                self.names += [name] * (not is_write)
            if len(self.lines) == count:
                break
        results = [self.names[-1], *self.generator.sample(self.names, 2)]
        return "; ".join([*self.lines, ", ".join(results)])


def check(fw, seed):
    """Gives the statements that ran natively."""
    program = Program(fw, seed)
    source = program.grow(10)
    makers = [lambda number=number: program.arguments(number) for number in range(3)]
    try:
        with np.errstate(all="ignore" if seed % 2 else "warn", under="ignore"):
            compiled = compare(fw, fw.function(source, "v0, v1, v2"), makers, exact=True)
    except AssertionError as error:
        error.add_note(f"seed {seed}: {program.inputs}\n{source}")
        raise
    return legato.stats(compiled).native_statements


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_random_programs_equal_eager(name):
    fw = Framework(name)
    assert sum(check(fw, seed) > 0 for seed in range(100)) > 50


if __name__ == "__main__":
    for seed in range(int(sys.argv[2]), int(sys.argv[3])):
        check(Framework(sys.argv[1]), seed)
