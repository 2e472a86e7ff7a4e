"""The tensors that a random region is called with: their values, and how they lie in memory."""

import functools
from typing import NamedTuple

import numpy as np

POOL = 1 << 17
MARGIN = 16  # elements after a view, which must stay as they are
SPECIAL = (0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 0.5, 2.5, 1e-40, 100.0, -7e4)


class Input(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    values: str | tuple[int, int] = "any"  # or "finite", "positive", or the range of indices
    order: tuple[int, ...] = ()  # of the axes in memory
    steps: tuple[int, ...] = ()  # along each axis. Zero broadcasts
    gap: int = 0  # after each row
    offset: int = 0
    shares: str = ""  # the input whose buffer it lies in


class Call(NamedTuple):
    seed: int
    data: str = "plain"  # "whole" has many ties. "rare" and "wild" have a few and many special values and bad indices
    resized: tuple[int, int] = (1, 1)  # a size, and the one that takes its place
    turned: bool = False  # the axes lie in the reverse order
    number: float = 1.25


@functools.cache
def noise():
    generator = np.random.default_rng(0)
    return generator.standard_normal(POOL), generator.random(POOL), generator.integers(0, len(SPECIAL), POOL)


@functools.cache
def pool(dtype, data):
    """Elements are cut from here, since drawing them would take longer than the region does."""
    values, chances, choices = noise()
    if dtype == "bool":
        return values > 0
    special = chances < {"rare": 0.004, "wild": 0.3}.get(data, 0)
    if "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        extremes = np.array([low, low + 1, 0, 1, high // 2, high], dtype)[choices % 6]
        return np.where(special, extremes, (values * 3 + np.sign(values) * 2).astype("int64").astype(dtype))
    values = np.where(special, np.array(SPECIAL)[choices], np.rint(values * 2) if data == "whole" else values)
    with np.errstate(all="ignore"):
        return values.astype("float32" if dtype == "bfloat16" else dtype)


def elements(fw, one, count, call):
    start = call.seed + 7919 * int(one.name[1:]) % (1 << 15)
    data = call.data if one.values == "any" or call.data == "whole" else "plain"
    source = pool("int64" if type(one.values) is tuple else one.dtype, data)
    array = (
        source[start : start + count].copy()
        if start + count <= POOL
        else np.tile(source, count // POOL + 2)[start : start + count].copy()
    )
    if type(one.values) is tuple:
        low, high = one.values
        array = ((array * 7919 + np.arange(count)) % max(high - low, 1) + low).astype(one.dtype)
        if call.data == "wild" and fw.name != "paddle" and count:  # Paddle does not check all its indices
            array[start % count] = (high, -high - 1, -1)[start % 3]
    elif one.values == "positive":
        array = abs(array) + array.dtype.type(0.5)
    if fw.name == "numpy":
        return array
    tensor = fw.lib.from_numpy(array) if fw.name == "torch" else fw.lib.Tensor(array, fw.lib.CPUPlace())
    return tensor.bfloat16() if one.dtype == "bfloat16" else tensor


def layout(one, call):
    """Its sizes, its strides, the place of its first element, and the elements that it needs."""
    shape = [call.resized[1] if size == call.resized[0] else size for size in one.shape]
    order = one.order or range(len(shape))
    strides, first, stride = [0] * len(shape), one.offset, 1
    for number, axis in enumerate(order if call.turned else reversed(order)):
        step = one.steps[axis] if one.steps else 1
        strides[axis] = stride * step
        first += max(shape[axis] - 1, 0) * max(-strides[axis], 0)
        stride = stride * max(shape[axis] * abs(step), 1) + one.gap * (number == 0)
    return shape, strides, first, one.offset + stride


def make_inputs(fw, inputs, call):
    """A tensor for each input, and then the buffers of those that do not fill theirs."""
    layouts = [layout(one, call) for one in inputs]
    needs, partial = {}, {}
    for one, (*_, count) in zip(inputs, layouts, strict=True):
        owner = one.shares or one.name
        needs[owner] = max(needs.get(owner, 0), count)
        partial[owner] = partial.get(owner) or bool(one.steps or one.gap or one.offset or one.shares)
    buffers = {
        one.name: elements(fw, one, needs[one.name] + MARGIN * partial[one.name], call)
        for one in inputs
        if not one.shares
    }
    tensors = []
    for one, (shape, strides, first, _) in zip(inputs, layouts, strict=True):
        buffer = buffers[one.shares or one.name]
        if fw.name == "numpy":
            width = buffer.itemsize
            tensors.append(np.ndarray(shape, buffer.dtype, buffer, first * width, [s * width for s in strides]))
        elif fw.name == "torch":
            tensors.append(buffer.as_strided(shape, strides, first))
        else:
            tensors.append(fw.lib._C_ops.as_strided(buffer, shape, strides, first * buffer.element_size()))
    return [*tensors, *(buffer for name, buffer in buffers.items() if partial[name])]
