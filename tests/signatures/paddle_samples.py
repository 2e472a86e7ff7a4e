"""Calls of each Paddle op that has a native rule. `templates.py` explains the notation."""

import contextlib
import operator

import numpy as np
import paddle
from native_support import Framework

FRAMEWORK = Framework("paddle")
NAMES = {"paddle": paddle, "C": paddle._C_ops, "legacy": paddle._legacy_C_ops, "F": paddle.nn.functional}
NAMES |= {"operator": operator, "inf": np.inf, "nan": np.nan, "cpu": paddle.CPUPlace()}
COPY = "{}.clone()"
IS_SAFE = False  # a bad index or size may make it read memory that is not its own
DTYPES = "float32 float64 int64 int32 bool float16 bfloat16 int8 uint8 int16".split()
LAYOUTS = "plain permuted rotated stepped offset parameter tracked".split()
MODES = {
    "default": {},
    "no gradients": {},
    "float64": {},
    "compatible": {"FLAGS_use_accuracy_compatible_kernel": True},
    "legacy": {"FLAGS_use_legacy_gemm": True, "FLAGS_use_legacy_linear": True},
    "no strided arithmetic": {"FLAGS_use_stride_compute_kernel": False},
    "no strides": {"FLAGS_use_stride_kernel": False},
    "one axis": {"FLAGS_set_to_1d": True},
    "oneDNN": {"FLAGS_use_onednn": True},
}
paddle.disable_signal_handler()


@contextlib.contextmanager
def mode(name, layouts):
    flags = {flag: value for flag, value in MODES[name].items() if flag in paddle.base.core.globals()}
    before = paddle.get_flags(list(flags))
    paddle.set_flags(flags)
    paddle.set_default_dtype("float64" if name == "float64" else "float32")
    with paddle.set_grad_enabled(name != "no gradients" and not {"parameter", "tracked"} & set(layouts)):
        yield
    paddle.set_default_dtype("float32")
    paddle.set_flags(before)


def make(values, dtype, layout):
    def tensor(array):
        made = paddle.Tensor(np.array(array, order="C"))
        return made if FRAMEWORK.dtype_name(made.dtype) == dtype else made.astype(dtype)

    rank = values.ndim
    if layout in ("permuted", "rotated") and rank > 1:
        axes = list(range(rank))[::-1] if layout == "permuted" else [*range(1, rank), 0]
        return tensor(values.transpose(axes)).transpose(np.argsort(axes).tolist())
    if layout == "stepped" and rank > 0:
        return tensor(values.repeat(2, -1))[..., ::2]
    if layout == "offset":
        return tensor([values, values])[1]
    x = tensor(values)
    if layout == "parameter":
        return paddle.base.framework.EagerParamBase.from_tensor(x)
    x.stop_gradient = layout != "tracked"
    return x


def describe(result, arguments):
    """Of the version counters, it tells only which of the inputs' have moved."""
    inputs = [x for x in arguments if isinstance(x, paddle.Tensor)]
    tensors = [x for x in [result[1], *result[2], *inputs] if isinstance(x, paddle.Tensor)]
    flags = [(x.stop_gradient, x.is_leaf, x.persistable, x.layout, str(x.place)) for x in tensors]
    return repr([flags, [x.inplace_version > 0 for x in inputs]]).replace(" ", "")


CHOICES = {
    "number": "2 | 0.3 | 0 | 1 | -1 | 3 | 0.5 | 2.0 | 0.0 | -0.0 | -2.5 | True | 200 | 16777217 | 1e-50 | 1e-40 | 1e39 "
    "| inf | -inf | nan | 4294967296 | 9007199254740993 | 1152921573326323713",
    "real": "0.3 | 0.0 | -0.0 | 1.0 | 1.7 | -0.7 | 2 | 0 | 1e-50 | 1e39 | inf | nan | True",
    "other": "$x | $x | $x | {number} | {number} | $x()",
    "axis": "1 | 0 | -1 | 2 | -3 | 3 | -4",
    "axes": "[1] | [0] | [-1] | [0, 2] | [-1, 0] | [1, 1] | [] | (0, 1, 2) | [3] | [-4] | 1 | ()",
    "flag": "False | True",
    "decay": "0.9 | 0.0 | 0.999 | 0.3",
    "adam": "$x(3, 4), $x(3, 4), $p(1), $x(3, 4), $p(3, 4), None, $p(1) / 9, $p(1) / 9, None, None, {decay}, {decay}, "
    "{epsilon}",
    "dtype": "paddle.float64 | paddle.float32 | paddle.int64 | paddle.int32 | paddle.bool | paddle.float16 "
    "| paddle.bfloat16 | paddle.int8 | paddle.uint8 | paddle.int16",
    "item": "1 | 0 | -1 | 4 | -6 | : | 1: | :-1 | ::2 | 1::3 | ::-1 | 1:2 | 2:1 | -9:9 | -9:-1:2 | None | ... | True",
    "key": "{item} | {item}, {item} | {item}, {item}, {item} | ..., {item} | ()",
    "part": "1: | :-1 | : | :6 | :12:2 | 1:13:2 | 3:9 | 6:12 | 2:3",
    "format": "'NCHW' | 'NHWC'",
    "epsilon": "1e-5 | 0.0 | 1e-12 | 0.0009 | 0.1 | -1e-5",
    "pair": "[1, 1] | [2, 2] | [2, 1] | [1, 3]",
    "padding": "[0, 0] | [1, 1] | [0, 1] | [1, 0, 0, 2] | [2, 2] | [1, 1, 1, 1]",
    "algorithm": "'EXPLICIT' | 'SAME' | 'VALID'",
    "factor": "2.0 | 0.7 | 1.7 | 0.5 | 0.3 | 1.1 | 1.0 | 3.0 | 2.3 | 0.9 | 1.01 | 0.35 | 0.6 | 1.3 | "
    "0.3333333333333333",
    "size": "7 | 3 | 1 | 2 | 30 | 41 | 47 | 63 | 10",
    "image": "$x(1, 2, 21, 90) | $x(1, 2, 30, 30) | $x(2, 1, 10, 14) | $x(1, 1, 1, 50) | $x(1, 1, 170, 26)",
    "channels": "$x(4) | None",
}
COMPARISONS = "less_than less_equal greater_than greater_equal equal not_equal"
EXACT = f"""
    abs floor ceil square relu relu6 isnan isinf isfinite assign: C.@($x)
    relu_: C.@($x)
    relu relu6: legacy.@($x)
    add subtract multiply maximum minimum {COMPARISONS}: C.@($x, {{$x | $x()}})
    [int64] floor_divide remainder bitwise_and bitwise_or bitwise_xor: C.@($x, {{$x | $x()}})
    [int64] floordiv mod ifloordiv imod: operator.@({{other}}, {{other}})
    [int64] floordiv mod: $x.__@__({{other}})
    [bool] logical_and logical_or logical_xor: C.@($x, {{$x | $x()}})
    [bool] logical_not bitwise_not: C.@($x)
    add_ subtract_ multiply_: C.@($x, {{$x | $x()}})
    add_ multiply_: a = $x(20); C.@(a[{{:6 | {{part}}}}], a[{{6:12 | {{part}}}}]); a
    add sub mul lt le gt ge eq ne: operator.@({{other}}, {{other}})
    iadd isub imul: operator.@($x, {{other}})
    add sub mul lt le gt ge eq ne: $x.__@__({{other}})
    radd rsub rmul: $x.__@__({{{{number}} | $x}})
    scale scale_: C.@($x, {{real}}, {{real}}, {{True | False}})
    clip clip_: C.@($x, {{-1.0 | {{number}}}}, {{2.5 | {{number}}}})
    C.hardtanh($x, {{-1.0 | {{real}}}}, {{1.0 | {{real}}}})
    C.leaky_relu($x, {{real}})
    C.prelu($x(2, 4, 4), {{$x(4) | $x(1) | $x() | $x(1, 4)}}, {{format}}, {{'channel' | 'all' | 'element'}})
    C.prelu($x, {{$x(1) | $x()}}, 'NCHW', 'all')
    C.where($m, $x, $x)
    C.masked_fill($x, $m, {{$x() | $x(1)}})
    $x.masked_fill($m, {{number}})
    C.add_n({{[$x, $x] | [$x, $x, $x] | [$x] | ($x, $x)}})
    C.reshape($x, {{[-1] | [12, -1] | [0, -1] | [0, 0, 0] | [0, 0, 0, 0] | [] | [1] | [-1, -1] | [-2, 30] | (5, 12) \\
        | [3, 2, 2, 5] | [1, -1, 1] | [3, 4, 5] | [7, -1]}})
    $x.T.reshape({{[-1] | [0, -1] | [1, -1, 1]}})
    a = $x.T.reshape([2, -1]){{ | .T.reshape([-1]) | [:1]}}; {{a[0] = 1.0 | a.scale_(2.0)}}; a * 2
    C.view_shape($x, {{[-1] | [12, -1] | [0, -1] | [] | [1] | [-1, -1] | (5, 12) | [3, 4, 5] | [7, -1]}})
    C.flatten($x, {{axis}}, {{-1 | {{axis}}}})
    unsqueeze squeeze flip: C.@({{$x | $x(3, 1, 1)}}, {{axes}})
    C.slice($x, {{[1] | [0] | [-1] | [3]}}, {{[1] | [0] | [-2] | [-9] | [4]}}, {{[3] | [99] | [-1] | [0] | [-9]}}, \\
        {{[1] | [-1] | []}}, {{[] | [1]}})
    C.slice($x, {{[0, 2] | [2, 0] | [1, 1]}}, {{[0, 1] | [-2, -3] | [1]}}, {{[2, 3] | [99, -1]}}, [1, 1], [])
    gather index_select: C.@($x(3, 4, 5), {{$k3(2) | $k3(7) | $k3() | $k3(2, 1)}}, {{axis}})
    C.take_along_axis($x(3, 4, 5), {{$k3(3, 2, 5) | $k3(2, 2, 2) | $k3(3, 4, 5) | $k3(1, 7, 1)}}, {{axis}})
    C.roll($x, {{[2] | [-7] | [0] | [1, 2] | 1 | []}}, {{axes}})
    C.tile($x, {{[2] | [2, 1] | [1, 2, 1, 2] | [1] | [0] | [] | [-1] | [1, 1, 1, 1, 1, 1, 2] | \\
        [2, 1, 1, 1, 1, 1, 1, 1]}})
    tril triu: C.@($x, {{0 | 1 | -2 | 9 | -9 | 4294967296}})
    C.repeat_interleave($x, {{2 | 1 | 0 | -1}}, {{axis}}, {{-1 | 8 | 3 | 0}})
    C.expand($x(4, 1), {{[3, 4, 5] | [-1, 2] | [2, -1, -1] | [4, 1] | [-1, 4, 1] | [5] | [4, 0] | [3, 5] | [] | \\
        [4, -2]}})
    C.expand($x(), {{[2] | [] | [-1] | [1, 1, 1, 1, 1, 1, 2]}})
    $x(4, 1).expand_as({{$x(3, 4, 5) | $x(4, 1) | $x(5) | $x(3, 2)}})
    C.unstack($x, {{axis}}, {{4 | 3 | 5 | 1 | 0}})[{{0 | -1}}] * 1
    C.unbind($x(3, 4, 5), {{1 | 0 | -1 | -2}})[{{0 | -1}}]
    C.split($x, {{[1, 3] | [2, 1] | [1, -1] | [4] | [0, 4] | [5, -1] | (2, 3)}}, {{axis}})[{{0 | -1}}]
    C.split_with_num($x, {{2 | 1 | 3 | 5}}, {{axis}})[{{0 | -1}}]
    concat stack: C.@({{[$x, $x] | [$x, $x, $x] | [$x] | ($x, $x)}}, {{axis}})
    C.transpose($x, {{[2, 0, 1] | [-1, 0, 1] | [0, 0, 1] | [0, 1, 2] | [] | [0] | (1, 0) | [3, 0, 1]}})
    C.cast($x, {{dtype}})
    C.full({{[2, 3] | [] | (4,) | [0] | [-1]}}, {{number}}, {{dtype}}, cpu)
    C.full_like($x, {{number}}, {{dtype}}, cpu)
    paddle.full([2, 3], {{number}}, {{dtype}})
    paddle.full_like($x, {{number}})
    zeros ones: paddle.@([2, 3]{{ | , {{dtype}}}})
    detach clone: $x.@()
    $x._tensor_use_gpudnn({{flag}}).clone()
    $x[{{key}}]
    $x(3, 4, 5)[{{$k3(2) | $k3(2, 2) | $k3() | $k3(1)}}]
    a = $x; a[{{key}}] = {{{{number}} | $x() | $x(1) | $x(5) | $x(1, 1, 1, 1) | $x}}; a
    a = $x; a[{{: | ... | None | ()}}] = {{$x * 2 | $x | $x[...] | $x[None] | $x[:] | $x[()] | $x.detach() | \\
        $x.reshape([0, 0, 0]) \\
        | $x._tensor_use_gpudnn(False) | $x.clone()}}; a
    a = $x; a[{{0 | :1}}] = $x[{{1 | 0 | :1}}]{{ | [...] | ._tensor_use_gpudnn(False)}}; a
    a = $x(20); a[{{:6 | {{part}}}}] = a[{{6:12 | {{part}}}}]; a
    a = $x(4, 4); a[{{0 | : | :, 1 | 1: | ...}}] = {{a[1] | a | a.T | a[:, 0] | a[:-1] | a[1, 1]}}; a
    C.embedding({{$k5(2, 3) | $k5() | $k5(4, 1)}}, $x(5, 3), {{-1 | 2 | 0 | 7 | -2}}, {{flag}})
    C.dropout($x, None, {{0.3 | 0.0 | 1.0 | 0.1 | 1.5}}, True, {{'upscale_in_train' | 'downgrade_in_infer' | \\
        'x'}}, 0, False)
    C.pad($x(2, 3), {{[1, 2, 0, 1] | [0, 0, 0, 0] | [1, 1] | [1, 1, 1, 1, 1, 1]}}, {{number}})
    C.pad3d($x(1, 2, 2, 3, 4), {{[1, 2, 0, 1, 0, 0] | [0, 0, 0, 0, 0, 0] | [3, 3, 2, 2, 1, 1] | [4, 0, 3, 0, 2, 0] \\
        | [0, 5, 0, 0, 0, 3] | [-1, 0, 0, 0, 0, 0]}}, {{'constant' | 'reflect' | 'replicate' | \\
        'circular'}}, {{real}}, \\
        {{'NCDHW' | 'NDHWC'}})
    pixel_shuffle pixel_unshuffle channel_shuffle: C.@($x(2, 4, 4, 6), {{2 | 1 | 3 | 4}}, {{format}})
    C.nearest_interp({{image}}, None, None, None, {{format}}, -1, -1, -1, [{{factor}}, {{factor}}], 'nearest', False, 0)
    F.interpolate({{image}}, [{{size}}, {{size}}], align_mode={{0 | 1}})
    C.nearest_interp({{image}}, None, None, None, 'NCHW', -1, {{size}}, {{size}}, {{[] | [2.0, 0.7] | [2.0] | \\
        [-1.0, 2.0]}}, \\
        'nearest', {{flag}}, {{0 | 1}})
    any all: C.@({{$m | $x}}, {{axes}}, {{flag}})
    any all: paddle.@($m{{ | , {{axis}} | , axis={{axes}}, keepdim={{flag}}}})
    argmax argmin: paddle.@($x{{, {{axis}} |  | , None, True | , axis={{axis}}, keepdim={{flag}} | , 0, dtype='int32'}})
    paddle.topk($x, {{1 | 2 | 3 | 0}}{{ | , {{axis}} | , {{axis}}, {{flag}} | , largest={{flag}}, sorted={{flag}}}})
    argsort sort: paddle.@($x{{ | , {{axis}} | , {{axis}}, {{flag}} | , descending={{flag}}, stable={{flag}}}})
"""
CURVES = """
    exp expm1 sin cos atan tan asin acos tanh erf sigmoid silu hardswish swish reciprocal: C.@($x)
    log log2 log10 log1p sqrt rsqrt: C.@({$p | $x})
    tanh_ exp_ sqrt_ silu_ sigmoid_: C.@({$p | $x})
    swish silu hard_swish sigmoid tanh gelu: legacy.@($x)
    divide divide_ elementwise_pow: C.@({$p | $x}, {$x | $x()})
    truediv itruediv: operator.@({other}, {other})
    truediv rtruediv: $x.__@__({other})
    operator.pow operator.ipow C.pow paddle.Tensor.__pow__: @({$p | $x}, {{number} | $x})
    C.elu($x, {real})
    C.selu($x, {1.05 | {real}}, {1.67 | {real}})
    C.softplus($x, {1.0 | {real}}, {20.0 | {real} | 200.0})
    C.mish($x, {20.0 | {real}})
    C.hardsigmoid($x, {real}, {0.5 | {real}})
    C.gelu($x{ | , {flag} | , 'tanh' | , 'none' | , approximate={flag} | , 1})
    C.swiglu({$x(3, 4), $x(3, 4) | $x(3, 4), None | $x, None | $x, $x})
"""
SUMS = """
    mean max min amax amin: C.@($x, {axes}, {flag})
    mean max amin sum: paddle.@($x{ | , {axis} | , axis={axes}, keepdim={flag}})
    C.sum($x, {axes}, {None | {dtype}}, {flag})
    C.p_norm($x, {2.0 | 1.0 | 2 | 0.0 | inf | 3.0}, {axis}, 1e-12, {flag}, {flag})
    C.cumsum($x, {axis}, {flag}, {flag}, {flag})
    softmax log_softmax: C.@({$x | $x * 30}, {axis})
    C.matmul({$x(3, 5, 5) | $x(5, 5) | $x(5) | $x(2, 1, 5, 5) | $x(4, 5) | $x()}, {$x(5, 5) | $x(5) | $x(3, 5, 5)}, \\
        {flag}, {flag})
    operator.matmul operator.imatmul paddle.Tensor.__matmul__: @({$x(3, 4, 5) | $x(5)}, {$x(5, 6) | $x(5) | \\
        $x(3, 5, 2)})
    C.bmm($x(3, 4, 5), $x(3, 5, 2))
    C.linear({$x(3, 4, 5) | $x(5) | $x(4, 5)}, $x(5, 6), {$x(6) | None | $x(1) | $x(4, 6)})
    C.linear_v2({$x(3, 4, 5) | $x(5) | $x(4, 5)}, $x(5, 5), {$x(5) | $x(1) | $x(4, 5)}, {flag})
    C.layer_norm($x(3, 2, 4), {channels}, {channels}, {epsilon}, {2 | -1 | 3})
    C.layer_norm($x(3, 2, 4), {$x(8) | None | $x(2, 4)}, {$x(8) | None}, {epsilon}, {1 | 0 | -2})
    C.batch_norm({$x(2, 4, 3, 4) | $x(3, 4) | $x(2, 4, 4) | $x(1, 4, 2, 2, 4)}, $x(4), $p(4), {channels}, {channels}, \\
        {True | False}, 0.9, {epsilon}, {format}, {flag}, {flag})[0]
    C.group_norm({$x(2, 4, 3, 4) | $x(2, 4, 9) | $x(1, 4, 2, 2, 4)}, {channels}, {channels}, {epsilon}, \\
        {2 | 1 | 4 | 3}, {format})
    C.instance_norm({$x(2, 4, 3, 4) | $x(3, 4) | $x(2, 4, 9) | $x(1, 4, 2, 2, 4)}, {channels}, {channels}, {epsilon})
    C.conv2d($x(2, 4, 7, 4), {$x(6, 4, 3, 3) | $x(6, 4, 1, 1) | $x(2, 4, 2, 3)}, {pair}, {padding}, {algorithm}, \\
        {[1, 1] | [2, 1]}, 1, {format})
    C.conv2d($x(2, 4, 7, 4), $x(6, 2, 3, 3), {pair}, {padding}, {algorithm}, [1, 1], {2 | 1 | 4}, {format})
    C.depthwise_conv2d($x(2, 4, 7, 4), {$x(4, 1, 3, 3) | $x(8, 1, 2, 2)}, {pair}, {padding}, {algorithm}, {4 | 2}, \\
        {[1, 1] | [2, 1]}, {format})
    C.conv2d_transpose($x(2, 4, 5, 4), {$x(4, 3, 3, 3) | $x(4, 2, 2, 2) | $x(4, 1, 1, 4)}, {pair}, {padding}, \\
        {[] | [0, 0] | [1, 0]}, [], {algorithm}, {1 | 2}, {[1, 1] | [2, 1]}, {format})
    avg max: C.pool2d($x(2, 4, 7, 6), {[2, 2] | [3, 3] | [1, 2] | [3, 2] | \\
        [7, 6]}, {pair}, {padding}, {flag}, {flag}, \\
        {format}, '@', {flag}, {flag}, {algorithm})
    F.adaptive_avg_pool2d({image}, [{3 | {size}}, {2 | {size}}], {format})
    C.bilinear_interp({image}, None, None, None, 'NCHW', -1, -1, -1, [{factor}, {factor}], 'bilinear', {flag}, {0 | 1})
    F.interpolate({image}, [{size}, {size}], mode='bilinear', align_corners={flag}, align_mode={0 | 1})
    C.mean_all($x)
    C.logsigmoid($x)
    paddle.logsumexp($x{, {axis} |  | , axis={axes}, keepdim={flag}})
    C.index_add($x(5, 5), $k5(5), $x(5, 5), {0 | 1 | -1 | 2})
    C.nll_loss($x(3, 5), $k5(3), None, {-100 | 2}, {'mean' | 'sum' | 'none'})[0]
    C.nll_loss($x(3, 5, 2, 2), $k5(3, 2, 2), None, {-100 | 2}, {'mean' | 'sum' | 'none'})[0]
    C.bce_loss(C.sigmoid($x(3, 4) / 3), C.sigmoid($x(3, 4)))
    C.sigmoid_cross_entropy_with_logits($x(3, 4), C.sigmoid($x(3, 4)), None, {flag}, {-100 | 0})
    C.huber_loss($x(3, 4), $x(3, 4), {1.0 | {real}})
    C.kldiv_loss($x(3, 4), {$p(3, 4) | $x(3, 4)}, {'none' | 'sum'}, {flag})
    C.one_hot({$k5(2, 3) | $k5()}, {5 | 7})
    C.label_smooth($x, None, {real})
    C.cross_entropy_with_softmax($x(3, 5, 2), C.softmax($x(3, 5, 2), 1), True, True, {flag}, -100, {1 | -1})[1]
    C.cross_entropy_with_softmax($x(3, 5, 2), $k5(3, 1, 2), False, True, {flag}, {-100 | 2}, 1)[1]
    C.rnn($x(3, 2, 4), [$x(1, 2, 5)], [$x(5, 4), $x(5, 5), $x(5), $x(5)], None, $x(1), 0.0, False, 4, 5, 1, \\
        {'RNN_TANH' | 'RNN_RELU'}, 0, {True | False})[0]
    a = $x; a * C.numel(a).astype('float32')
    C.cross_entropy_with_softmax({$x(3, 5) | $x(3, 5) * 40 | $x(3, 1)}, $k5(3, 1), {flag}, {True | False}, {flag}, \\
        {-100 | 2 | 0}, {-1 | 1 | 0})[1]
    C.rnn($x(3, 2, 4), [$x(1, 2, 5), $x(1, 2, 5)], [$x(20, 4), $x(20, 5), $x(20), $x(20)], None, \\
        $x(1), {0.0 | 0.5}, False, 4, 5, 1, 'LSTM', 0, {True | False})[0]
    C.rnn($x(3, 2, 4), [$x(1, 2, 5)], [$x(15, 4), $x(15, 5), $x(15), $x(15)], None, $x(1), \\
        {0.0 | 0.5}, False, 4, 5, 1, 'GRU', 0, {True | False})[0]
    C.sgd_($x(3, 4), $p({1 | }), $x(3, 4), None, False)[0]
    C.momentum_($x(3, 4), $x(3, 4), $x(3, 4), $p(1), None, {decay}, {flag}, {'' | 'l2_decay'}, {decay}, False, \\
        {1.0 | 0.5})[0]
    C.rmsprop_($x(3, 4), $p(3, 4) + 99, $x(3, 4), $x(3, 4), $p(1), $x(3, 4), None, {epsilon}, {decay}, {decay}, \\
        {flag}, {flag})[0]
    C.adam_({adam}, {flag}, 1000, {flag}, {flag}, False)[0]
    C.adamw_({adam}, {1.0 | 0.5}, {decay}, {True | False}, {flag}, 1000, {flag}, {flag}, False)[0]
"""
TABLES = {"exact": EXACT, "curve": CURVES, "sum": SUMS}
