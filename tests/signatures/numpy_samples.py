"""Calls of each NumPy function that has a native rule. `templates.py` explains the notation."""

import operator
import pickle

import numpy as np
from native_support import Framework

FRAMEWORK = Framework("numpy")
NAMES = {"np": np, "operator": operator, "inf": np.inf, "nan": np.nan}
COPY = "np.copy({})"
IS_SAFE = True  # it rejects every bad call
DTYPES = "float32 float64 float16 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
LAYOUTS = "plain permuted permuted rotated stepped reversed broadcast read-only swapped metadata pickled scalar".split()
MODES = {"warn": {"all": "warn", "under": "ignore"}, "ignore": {"all": "ignore"}, "raise": {"all": "raise"}}
MODES["raise but for underflow"] = {"all": "raise", "under": "ignore"}


def mode(name, layouts):
    return np.errstate(**MODES[name])


def make(values, dtype, layout):
    with np.errstate(all="ignore"):
        x = np.array(values, dtype)
    if layout in ("swapped", "metadata"):
        return x.astype(x.dtype.newbyteorder() if layout == "swapped" else np.dtype(dtype, metadata={"unit": "m"}))
    if layout == "pickled":
        return pickle.loads(pickle.dumps(x))
    x.flags.writeable = layout != "read-only"
    if x.ndim == 0:
        return x[()] if layout in ("scalar", "permuted", "stepped") else x
    return {
        "permuted": lambda: x.T.copy().T,
        "rotated": lambda: np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0),
        "stepped": lambda: x.repeat(2, -1)[..., ::2],
        "reversed": lambda: x[::-1].copy()[::-1],
        "broadcast": lambda: np.broadcast_to(x[:1], x.shape),
    }.get(layout, lambda: x)()


def describe(result, arguments):
    parts = [result[1], *result[2]]
    return repr(
        [
            (x.dtype.metadata, x.dtype.char, x.dtype.isnative, x.flags.writeable)
            for x in parts
            if isinstance(x, (np.ndarray, np.generic))
        ]
    ).replace(" ", "")


CHOICES = {
    "number": "2 | 0.3 | 0 | 1 | -1 | 3 | 0.5 | 2.0 | -0.0 | -2.5 | True | False | 200 | -200 | 70000 | "
    "16777217 | 1e-50 "
    "| 1e39 | 1e10 | inf | nan | 4294967296 | 9007199254740993 | 1152921573326323713 | 9223372036854775808 | 1j | None",
    "other": "$x | $x | $x | {number} | {number} | $x()",
    "axis": "1 | 0 | -1 | 2 | -3 | 3 | -4 | None | True | 1.0",
    "axes": "1 | {axis} | {axis} | (0, 2) | (-1, 0) | (1, 1) | () | [0, 1] | (0, 1, 2) | (1,)",
    "flag": "False | True | 1 | None",
    "dtype": "'float64' | np.float32 | np.float16 | bool | int | float | np.int8 | np.uint8 | np.int16 | 'u2' | "
    "np.int32 "
    "| np.uint32 | np.uint64 | np.longlong | '>f4' | None | complex | np.dtype('f8', metadata=dict(a=1))",
    "order": "'C' | 'F' | 'K' | 'A' | None",
    "shape": "(2, 3) | 4 | [2, 1, 3] | () | (0, 2) | (-1,) | (2.0,) | True | [[2]]",
    "item": "1 | 0 | -1 | 4 | -6 | : | 1: | :-1 | ::2 | ::-1 | 3:0:-2 | 1:2 | 2:1 | -9:9 | None | ... | True | :2.0",
    "key": "{item} | {item}, {item} | {item}, {item}, {item} | ..., {item} | ()",
    "part": "1: | :-1 | ::-1 | : | :6 | :12:2 | 1:13:2 | 3:9 | 11::-2 | 5::-1 | 10:4:-1 | 6:12 | 2:3 | :18:3",
    "out": " | , out=$x | , $x | , out=($x,) | , out=None | , dtype={dtype} | , where=True | , order={order}",
    "keep": " | , keepdims={flag}",
}
UNARY = "floor ceil trunc rint negative absolute fabs reciprocal sign isnan isinf isfinite square logical_not"
BINARY = "add subtract multiply divide less less_equal greater greater_equal equal not_equal"
REDUCED = "{axes}{keep}) | ) | axis={axes}{keep}) | {axis}, None) | {axis}, None, None) | {axis}, out=None)"
EXACT = f"""
    {UNARY}: np.@($x{{out}})
    {UNARY}: a = $x(20); np.@(a[{{:6 | {{part}}}}], out=a[{{3:9 | {{part}}}}])
    {BINARY}: np.@({{other}}, {{other}}{{out}})
    logical_and logical_or logical_xor: np.@({{other}}, {{other}}{{out}})
    add sub mul truediv lt le gt ge eq ne: operator.@({{other}}, {{other}})
    iadd isub imul itruediv: operator.@($x, {{other}})
    [int64] remainder floor_divide bitwise_and bitwise_or bitwise_xor: np.@({{other}}, {{other}}{{out}})
    [int64] mod floordiv and_ xor or_ imod ifloordiv iand ixor ior: operator.@({{other}}, {{other}})
    [int64] np.invert operator.invert np.ndarray.__invert__: @($x)
    [int64] left_shift right_shift: np.@($x, {{$k8 | {{other}} | 63 | 31 | 7}}{{out}})
    [int64] lshift rshift ilshift irshift: operator.@($x, {{$k8 | {{other}} | 63 | 31 | 7}})
    neg abs: operator.@($x)
    neg abs: $x.__@__()
    abs($x)
    a = $x(20); a[{{:6 | {{part}}}}] {{+= | *= | -=}} a[{{3:9 | {{part}}}}]; a
    a = $x(20); np.add(a[{{:6 | {{part}}}}], a[{{3:9 | {{part}}}}], out=a[{{6:12 | {{part}}}}])
    a = $x(20); a[{{:6 | {{part}}}}] = a[{{3:9 | {{part}}}}]; a
    a = $x(20); a[{{:12:2 | :18:3 | 11::-2 | 5::-1 | 3:9 | :6}}] = a[{{12:18 | :6 | 3:9 | 1:13:2 | 10:4:-1 | 2:3}}]; a
    a = $x(20, 1); a[{{:12:2 | :18:3 | 11::-2 | 3:9}}, {{: | 0}}] = a[{{12:18 | :6 | 3:9 | 1:13:2}}, {{: | 0}}]; a
    a = $x(20); np.copyto(a[{{:12:2 | :18:3 | 11::-2 | 5::-1 | 3:9}}], a[{{12:18 | :6 | 3:9 | 1:13:2 | 10:4:-1}}]); a
    a = $x(4, 4); a[{{0 | : | ::-1 | :, 1 | 1: | ...}}] = {{a[1] | a | a.T | a[::-1] | a[:, 0] | a[:-1] | a[1, 1]}}; a
    np.where({{$m | $x | True}}, {{other}}, {{other}})
    np.clip($x, {{-1 | {{number}} | $x}}, {{2 | {{number}} | $x}})
    $x.clip({{-1 | {{number}}}}, {{2 | {{number}}}})
    np.outer($x, $x(5))
    add subtract multiply less divide: np.@.outer($x(4), $x(5))
    $x[{{key}}]
    $x.__getitem__({{1 | (0, None) | ... | -9}})
    $x(3, 4, 5)[{{$k3(2) | $k3(2, 2) | $k3() | : | 1 | None | ...}}, {{: | $k4(2) | $k4(2, 1) | ::-1 | None | 0}}]
    $x(3, 4, 5)[{{$k3(2) | : | ...}}, {{: | None | 1:3}}, {{$k4(2) | $k4(3, 1) | $k9(2)}}]
    a = $x; a[{{key}}] = {{{{number}} | $x() | $x(1) | $x(5) | $x(1, 1, 1, 1) | $x}}; a
    a = $x; a[{{key}}] {{+= | *=}} {{number}}; a
    a = $x; a.__setitem__({{1 | (0, None) | ...}}, {{number}}); a
    a = $x; a[$m] = {{number}}; a
    np.take($x, {{$k3(2, 2) | $k3() | $k9(2) | 1}}{{, {{axis}} |  | , axis={{axis}} | , 0, mode='clip'}})
    $x.take({{$k3(2, 2) | $k3() | $k9(2)}}{{, {{axis}} |  | , axis={{axis}}}})
    np.roll($x, {{2 | -7 | 0 | (1, 2) | [1] | True | 1.0 | ()}}{{, {{axes}} | }})
    np.pad($x, {{1 | 0 | (2, 1) | (1,) | [(0, 1), (2, 0), (1, 1)] | ((1, 2),) | 4 | -1 | [1, 2, 3] | True | 1.0}}\\
        {{ | , 'edge' | , 'wrap' | , 'reflect' | , 'symmetric'}}{{ |  | , constant_values={{number}}}})
    np.arange({{5 | 0 | -3 | True | 2.0 | 16777217}}{{, 9 | , -4 | , None | }}{{ | , 2 | , -1 | , 0 | , None}})
    $x.astype({{dtype}}{{ | , copy={{flag}} | , order={{order}} | , casting='safe'}})
    asarray asanyarray: np.@({{$x | {{number}}}}{{ | , {{dtype}} | , dtype={{dtype}} | , order={{order}}}})
    np.array({{$x | [$x, $x] | ($x(), $x()) | [$x] | [] | [$x, 1]}}{{ | , {{dtype}}}})
    ascontiguousarray copy ravel squeeze transpose zeros_like ones_like: np.@($x(3, 1, 5))
    ascontiguousarray copy ravel transpose zeros_like ones_like: np.@($x)
    copy flatten ravel transpose: $x.@({{ | {{order}}}})
    $x.{{T | mT}}
    $x.mT
    a = $x; np.copyto(a, {{other}}{{ | , casting={{'unsafe' | 'same_kind' | 'no' | 'safe'}}}}); a
    a = $x; a.fill({{{{number}} | $x()}}); a
    $x.transpose({{2, 0, 1 | (2, 0, 1) | [-1, 0, 1] | 0, 0, 1 | None | () | 0 | 1, 0 | (True, False)}})
    np.transpose($x, {{(2, 0, 1) | [-1, 0, 1] | (0, 0, 1) | None | () | 0 | (1, 0)}})
    $x(3, 1, 1).squeeze({{{{axes}} | }})
    np.squeeze($x(3, 1, 1), {{axes}})
    $x.reshape({{-1 | 12, -1 | (5, 12) | [-1, 2] | 3, 4, 5 | () | 1 | 0, -1 | -1, -1 | -2, 30 | -1, 1 | None | -1.0}})
    np.reshape($x, {{-1 | (12, -1) | (5, 12) | [-1, 2] | () | 1 | (-1, -1) | (-3, 20) | ((-1,),)}})
    concatenate stack: np.@({{[$x, $x] | ($x, $x, $x) | [$x] | $x | [] | [$x, 1]}}{{ | , {{axis}} | , axis={{axis}}}})
    hstack vstack column_stack: np.@({{[$x, $x] | ($x, $x, $x) | [$x] | [$x(4), $x(4, 4)] | [$x(), $x()] | $x}})
    zeros ones: np.@({{shape}}{{ | , {{dtype}} | , dtype={{dtype}} | , float, {{order}} | , device={{None | 'cpu'}}}})
    a = np.empty({{shape}}{{ | , {{dtype}} | , float, {{order}}}}); a[...] = 1; a
    a = np.empty_like($x{{ | , {{dtype}}}}); a[...] = 1; a
    zeros_like ones_like: np.@($x, {{dtype}})
    np.full({{shape}}, {{0.5 | {{number}} | $x()}}{{ | , {{dtype}}}})
    float32 float64: np.@({{{{number}} | $x() | $x | $x(1)}})
    np.tile($x, {{2 | (2, 1) | [1, 2, 1, 2] | 1 | (1, 1) | 0 | () | -1 | True}})
    np.repeat($x, {{2 | 1 | 0 | -1 | True | [2]}}{{, {{axis}} | }})
    $x.repeat({{2 | 1 | 0 | -1 | True | [2]}}{{, {{axis}} | }})
    np.flip($x, {{axes}})
    moveaxis swapaxes: np.@($x, {{axis}}, {{0 | {{axis}}}})
    $x.swapaxes({{axis}}, {{0 | {{axis}}}})
    np.expand_dims($x, {{axes}})
    any all: np.@($x, {{{REDUCED}}}
    any all: $x.@({{{REDUCED}}}
    argmax argmin: np.@($x, {{{{axis}}{{keep}} |  | axis={{axis}}}})
    argmax argmin: $x.@({{{{axis}}{{keep}} |  | axis={{axis}}}})
    cumsum cumprod: np.@($x{{, {{axis}} | }})
    cumsum cumprod: $x.@({{{{axis}} | }})
    np.diff($x{{ | , axis={{axis}} | , 2}})
    logical_or logical_and: np.@.reduce($x{{ | , {{axes}}{{keep}}}})
"""
CURVES = """
    sqrt exp expm1 log log2 log10 log1p: np.@({$p | $x}{out})
    sin cos tan tanh arctan: np.@($x{out})
    arcsin arccos: np.@({$x * 0.01 | $x}{out})
    maximum minimum: np.@({other}, {other}{out})
    np.power({$p | {other}}, {other}{out})
    pow ipow: operator.@({$p | {other}}, {other})
"""
SUMS = f"""
    sum mean max min amax amin: np.@($x, {{{REDUCED}}}
    sum mean max min: $x.@({{{REDUCED}}}
    add maximum minimum: np.@.reduce($x{{ | , {{axes}}{{keep}} | , 0, {{dtype}}}})
    var std: np.@($x{{ | , {{axes}}}}{{ | , ddof={{1 | 0 | 3 | 60 | 0.5 | -1 | True}}}}{{keep}})
    var std: $x.@({{axes}}{{ | , ddof={{1 | 0 | 3 | 60 | 0.5 | -1 | True}}}}{{keep}})
    np.linalg.norm($x{{ | , {{None | 1 | 2 | 2.0 | True | 0 | inf | 'fro'}}{{ | , {{axes}}}}}}{{keep}})
    np.matmul operator.matmul: @({{$x(3, 4, 5) | $x(4, 5) | $x(5) | $x(2, 1, 4, 5)}}, {{$x(5, 6) | $x(5) | \\
        $x(3, 5, 2)}})
    np.matmul($x(4, 5), $x(5, 6), {{out=$x(4, 6) | $x(4, 6) | out=$x(2, 4, 6)}})
    a = $x(4, 4); np.matmul(a, {{$x(4, 4) | a | a.T}}, out=a)
    np.dot({{$x(4, 5) | $x(5) | $x() | 2}}, {{$x(5, 6) | $x(5) | $x() | $x(3, 5, 2)}})
    $x(4, 5).dot({{$x(5, 6) | $x(5) | $x()}})
    np.einsum({{'ij,ij->i' | 'ij,ij->' | 'ij,ji->j' | 'ij,ij' | 'iJ, iJ -> J' | 'ii,ii->i' | 'ij,jk->ik' | 'ij,kj->i' \\
        | 'ij->ij,i' | 'ij,ij->k' | 'ij,ij- >i'}}, $x(4, 4), $x(4, 4))
"""
TABLES = {"exact": EXACT, "curve": CURVES, "sum": SUMS}
