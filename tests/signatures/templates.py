"""Turns a template of a call into concrete cases.

A table has one template a line, as `[dtype] names: source`. The dtype is that of an ordinary call, or else float32.
The source is tried with each name in place of `@`. In it,

- `{a | b | c}` is a choice, whose first entry is an ordinary one, and `{name}` is one of the framework's named choices;
- `$x` is a tensor of the case's dtype, `$p` one with positive values, `$m` a mask, and `$k4` holds indices below 4;
- `$x(3, 4)` has those sizes. The tensors without sizes share a shape, to which some are only broadcast.
"""

import ast
import re
from typing import NamedTuple

CHOICE = re.compile(r"\{([^{}]*)\}")
TENSOR = re.compile(r"\$([a-z])(\d*)(?:\(([\d, ]*)\))?")
SHAPES = [(3, 4, 5), (3, 4, 5), (2, 1, 19), (37,), (4, 4), (1,), (), (1, 5), (2, 3, 1, 2), (1, 1, 1)]


class Template(NamedTuple):
    source: str
    dtype: str
    comparison: str
    """`exact`, `curve` for a few units in each element's last place, or `sum` for errors relative to the largest."""


class Operand(NamedTuple):
    kind: str
    bound: int
    shape: tuple
    usual_shape: tuple


class Call(NamedTuple):
    source: str
    operands: list
    numbers: list
    """The choices that are passed as arguments, so that they reach a rule which was recorded with other values."""
    usual_numbers: list


def read_table(text, comparison):
    for line in re.sub(r"\\\n\s*", "", text).strip().splitlines():
        dtype, names, source = re.fullmatch(r"\s*(?:\[(\w+)\] )?(?:([\w. ]+): )?(.*)", line).groups()
        for name in names.split() if names else [""]:
            yield Template(source.replace("@", name), dtype or "float32", comparison)


def structure(text):
    """Literals of one structure can take each other's place in one recording. None if it is not made of numbers."""
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return None
    items = value if type(value) in (list, tuple) else [value]
    return [type(value), *map(type, items)] if items and all(type(item) in (int, float) for item in items) else None


def vary_shape(shape, random):
    sizes = list(shape)
    change = random.randrange(4) if sizes else 0
    if change == 0:
        sizes.insert(0, random.choice([1, 2]))
    elif change == 1:
        del sizes[0]
    else:
        axis = random.randrange(len(sizes))
        sizes[axis] = 1 if change == 2 else sizes[axis] + 1
    return tuple(sizes)


def make_call(template, named_choices, random):
    """Without a random generator it makes the ordinary call."""
    numbers, usual_numbers, operands = [], [], []
    passes_numbers = random and random.random() < 0.4
    boldness = random.choice([0.3, 0.6, 1]) if random else 0

    def choose(match):
        if match[1] in named_choices:
            return f"{{{named_choices[match[1]]}}}"
        options = [option.strip() for option in match[1].split(" | ")]
        chosen = random.choice(options) if random and random.random() < boldness else options[0]
        if not passes_numbers or not structure(chosen):
            return chosen
        numbers.append(ast.literal_eval(chosen))
        usual_numbers.append(ast.literal_eval(next(one for one in options if structure(one) == structure(chosen))))
        return f"n{len(numbers) - 1}"

    shared = random.choice(SHAPES) if random else SHAPES[0]

    def declare(match):
        shape = usual = SHAPES[0] if match[3] is None else tuple(map(int, re.findall(r"\d+", match[3])))
        if match[3] is None:
            shape = shared
        if random and random.random() < (0.2 if match[3] is None else 0.06):
            shape = vary_shape(shape, random)
        operands.append(Operand(match[1], int(match[2] or 0), shape, usual))
        return f"t{len(operands) - 1}"

    source = template.source
    while CHOICE.search(source):
        source = CHOICE.sub(choose, source)
    return Call(TENSOR.sub(declare, source), operands, numbers, usual_numbers)
