"""Which of PyTorch's ops have native derivatives, and how a backward plan becomes a node of its graph."""

from __future__ import annotations

from typing import Any

import torch

from legato.backends.native._primitives import node_backward, node_forward, plain_backward
from legato.backends.native.table import Autograd, Gradient
from legato.backends.native.torch.common import operators, rule

GRADIENTS = (
    rule.flag(
        "add sub rsub neg add_ sub_ __add__ __radd__ __sub__ __iadd__ __isub__ __neg__ __setitem__ copy_ "
        "sum mean cumsum diff clone contiguous to float double half bfloat16 type type_as "
        "cat concat concatenate stack roll flip repeat tile view view_as reshape reshape_as flatten unflatten "
        "permute transpose swapaxes movedim moveaxis "
        "t T mT unsqueeze squeeze expand expand_as broadcast_to broadcast_tensors narrow select split "
        "split_with_sizes chunk unbind pad pixel_shuffle repeat_interleave dropout dropout_ feature_dropout "
        "alpha_dropout feature_alpha_dropout einsum tril triu upsample_nearest1d "
        "upsample_nearest2d upsample_linear1d upsample_bilinear2d",
        Gradient.FLOWS,
    )
    | operators.flag("add sub iadd isub neg setitem", Gradient.FLOWS)
    | rule.flag(
        "mul multiply div divide true_divide mul_ div_ __mul__ __rmul__ __truediv__ __imul__ __itruediv__ "
        "square abs __abs__ "
        "log log2 log10 log1p erf sin cos asin acos atan silu hardswish hardsigmoid gelu leaky_relu elu softplus mish "
        "prelu glu clamp clip clamp_min clamp_max relu6 hardtanh maximum minimum where masked_fill masked_fill_ "
        "addcmul addcdiv lerp var __getitem__ masked_select index_select gather embedding "
        "matmul __matmul__ mm bmm addmm baddbmm outer linear conv1d conv2d conv_transpose1d conv_transpose2d "
        "max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d "
        "layer_norm rms_norm group_norm instance_norm batch_norm scaled_dot_product_attention "
        "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell log_sigmoid cosine_similarity binary_cross_entropy kl_div "
        "index_add index_add_ scatter_add scatter_add_ "
        "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits nll_loss_nd cross_entropy_loss",
        Gradient.SAVES_OPERANDS,
    )
    | operators.flag("mul truediv imul itruediv abs matmul getitem", Gradient.SAVES_OPERANDS)
    | rule.flag(
        "sqrt rsqrt reciprocal exp expm1 tan tanh sigmoid relu relu_ softmax log_softmax topk sort",
        Gradient.SAVES_RESULT,
    )
    | rule.flag("pow __pow__ amax amin max min std linalg_vector_norm logsumexp", Gradient.SAVES_BOTH)
    | operators.flag("pow", Gradient.SAVES_BOTH)
    | rule.flag(
        "detach lt le gt ge eq ne __lt__ __le__ __gt__ __ge__ __eq__ __ne__ isnan isinf isfinite any all "
        "argmax argmin argsort int long bool zeros_like ones_like full_like new_zeros new_ones new_full",
        Gradient.CONSTANT,
    )
    | operators.flag("lt le gt ge eq ne", Gradient.CONSTANT)
)


def _unbatched(gradient: Any) -> tuple[Any, Any] | None:
    """For a gradient under `vmap`: its entries, and a function that puts a tensor of such entries back under it."""
    functorch = torch._C._functorch
    if gradient is not None and functorch.is_legacy_batchedtensor(gradient):
        level = torch._C._vmapmode_increment_nesting() - 1
        torch._C._vmapmode_decrement_nesting()
        return torch._remove_batch_dim(gradient, level, 1, 0), lambda whole: torch._add_batch_dim(whole, 0, level)
    if gradient is not None and functorch.is_batchedtensor(gradient):
        level = functorch.maybe_get_level(gradient)
        entries = functorch.get_unwrapped(gradient).movedim(functorch.maybe_get_bdim(gradient), 0)
        return entries, lambda whole: functorch._add_batch_dim(whole, 0, level)
    return None


def _made_plain(gradient: Any) -> Any:
    return gradient if gradient is None else gradient.to_dense().as_subclass(torch.Tensor).clone()


def _backward_of_unusual(context: Any, *gradients: Any) -> Any:
    """A batch of gradients is passed back one by one."""
    batches = list(map(_unbatched, gradients))
    for entries, rebatch in filter(None, batches):
        rows = [
            _backward_of_unusual(
                context, *(batch[0][row] if batch else one for batch, one in zip(batches, gradients, strict=True))
            )
            for row in range(len(entries))
        ]
        return tuple(None if column[0] is None else rebatch(torch.stack(column)) for column in zip(*rows, strict=True))
    with torch._C._DisableFuncTorch():
        return plain_backward(context, *map(_made_plain, gradients))


def describe() -> Autograd:
    region: Any = type("LegatoRegion", (torch.autograd.Function,), {"forward": staticmethod(node_forward)})
    region._backward_cls.apply = node_backward
    return Autograd(
        apply=vars(torch._C._FunctionBase)["apply"].__get__(None, region),
        copy=torch._C.TensorBase.copy_,
        unusual=_backward_of_unusual,
        will_need=torch._C._will_engine_execute_node,
    )
