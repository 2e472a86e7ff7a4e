"""Which of Paddle's ops have native derivatives, and how a backward plan becomes a node of its graph."""

from __future__ import annotations

import ctypes
from typing import Any

import paddle
from paddle.base import core

from legato.backends.native._primitives import node_backward, node_forward, plain_backward
from legato.backends.native.paddle.common import CPU, methods, operators, rule
from legato.backends.native.paddle.symbols import address_of
from legato.backends.native.table import Autograd, Gradient, OneShot
from legato.frameworks.memory import offset_of

GRADIENTS = (
    rule.flag(
        "add subtract scale add_n sum mean mean_all cumsum cast assign reshape view_shape flatten squeeze unsqueeze "
        "transpose slice split split_with_num concat stack unbind unstack expand tile roll flip tril triu "
        "repeat_interleave pad pad3d pixel_shuffle pixel_unshuffle channel_shuffle dropout nearest_interp "
        "bilinear_interp cross_entropy_with_softmax label_smooth huber_loss",
        Gradient.FLOWS,
    )
    | methods.flag("__add__ __radd__ __sub__ __rsub__ clone _getitem_dygraph _tensor_use_gpudnn", Gradient.FLOWS)
    | operators.flag("add iadd sub isub", Gradient.FLOWS)
    | rule.flag(
        "multiply pow elementwise_pow square abs log log2 log10 log1p erf sin cos tan asin acos atan silu swish "
        "hardswish gelu leaky_relu elu softplus mish prelu swiglu clip hardtanh maximum minimum where masked_fill "
        "gather index_select take_along_axis embedding matmul bmm linear linear_v2 conv2d depthwise_conv2d "
        "conv2d_transpose layer_norm group_norm instance_norm batch_norm rnn logsigmoid index_add nll_loss bce_loss "
        "sigmoid_cross_entropy_with_logits kldiv_loss",
        Gradient.SAVES_OPERANDS,
    )
    | methods.flag("__mul__ __rmul__ __pow__ __matmul__", Gradient.SAVES_OPERANDS)
    | operators.flag("mul imul pow ipow matmul imatmul", Gradient.SAVES_OPERANDS)
    | rule.flag(
        "sqrt rsqrt reciprocal exp expm1 tanh sigmoid relu relu6 hardsigmoid selu softmax log_softmax",
        Gradient.SAVES_RESULT,
    )
    | rule.flag("divide max min amax amin p_norm pool2d logsumexp", Gradient.SAVES_BOTH)
    | methods.flag("__truediv__ __rtruediv__", Gradient.SAVES_BOTH)
    | operators.flag("truediv itruediv", Gradient.SAVES_BOTH)
    | rule.flag(
        "less_than less_equal greater_than greater_equal equal not_equal isnan isinf isfinite argmax argmin numel "
        "full_like one_hot",
        Gradient.CONSTANT,
    )
    | methods.flag("detach __lt__ __le__ __gt__ __ge__ __eq__ __ne__", Gradient.CONSTANT)
    | operators.flag("lt le gt ge eq ne", Gradient.CONSTANT)
)

_CALL = "_ZN3egr15GradNodePyLayerclERN6paddle12small_vectorISt6vectorINS1_6TensorESaIS4_EELj15EEEbb"
_COPY = "_ZNK3egr15GradNodePyLayer4CopyEv"
_EDGES = "_ZNK3egr12GradNodeBase10OutputMetaEv"
_CLEAR = "_ZN3egr15GradNodePyLayer19ClearTensorWrappersEv"


def _word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _one_shot() -> OneShot:
    """Found in a sample, so that a release that has moved the fields works. Raises ValueError if it lacks them."""
    call, copy, clear, edges_of = map(address_of, (_CALL, _COPY, _CLEAR, _EDGES))
    contexts = []

    def forward(context: Any, x: Any, *_: Any) -> Any:
        contexts.append(context)
        return x.clone()

    source = paddle._C_ops.full([1], 0, paddle.float32, CPU)
    source.stop_gradient = False
    sample: Any = type("Sample", (paddle.autograd.PyLayer,), {"forward": staticmethod(forward)})
    result = sample.apply(source, source.detach(), source)
    node, context = result.grad_fn.node_ptr(), id(contexts.pop())
    table, width = _word_at(node), ctypes.sizeof(ctypes.c_size_t)
    edges = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)(edges_of)(node)
    stops = [ctypes.c_uint8.from_address(_word_at(_word_at(edges) + 3 * width * i)).value for i in range(3)]
    if stops != [0, 1, 0]:
        raise ValueError("the edges are laid out in another way")
    return OneShot(
        gate=paddle._C_ops.reshape,
        add_hook=core.eager.Tensor._register_grad_hook,
        version=core.eager.Tensor._inplace_version,
        zeros=paddle.zeros_like,
        node_offset=offset_of(node, context, core.eager.PyLayer.__basicsize__ // width),
        context_offset=offset_of(context, node, 1024),
        edges_offset=edges - node,
        methods=table,
        call_slot=offset_of(call, table, 32) // width,
        copy_slot=offset_of(copy, table, 32) // width,
        clear_slot=offset_of(clear, table, 32) // width,
    )


def _made_plain(gradient: Any) -> Any:
    if gradient is None or not gradient._is_initialized():
        return None
    if gradient.is_selected_rows():
        dense = paddle.zeros(gradient.shape, gradient.dtype)
        rows = paddle._C_ops.get_tensor_from_selected_rows(gradient)
        return paddle.index_add(dense, paddle.to_tensor(gradient.rows()), 0, rows)
    return gradient.to_dense() if gradient.is_sparse() else gradient.clone()


def describe() -> Autograd | None:
    try:
        one_shot = _one_shot()
    except (AttributeError, OSError, ValueError):
        return None
    region: Any = type("LegatoRegion", (paddle.autograd.PyLayer,), {"forward": staticmethod(node_forward)})
    region._backward_function.backward = node_backward
    return Autograd(
        apply=region.apply,
        copy=paddle._C_ops.assign,
        unusual=lambda context, *gradients: plain_backward(context, *map(_made_plain, gradients)),
        one_shot=one_shot,
    )
