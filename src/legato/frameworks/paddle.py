"""Paddle: all that its op modules and the C methods of `Tensor` define are ops, except what is named here."""

from __future__ import annotations

import importlib
import operator
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import paddle

from legato import _marks
from legato._prelude import markers
from legato._prelude import paddle as substitutes
from legato._prelude.tensors import iterate_rows
from legato.frameworks.adapter import (
    Adapter,
    Role,
    Switch,
    existing,
    find,
    functions_of,
    home_of,
    role_of_op,
    roles,
    switches_of,
)
from legato.frameworks.paddle_hooks import watch_hooks

_CORE = paddle.base.libpaddle
_HOME = home_of(paddle)
_OPTIONS = "___jit_transform_options___"
_EAGER_HOME, _PIR_HOME = _CORE.eager, _CORE.pir
_OP_HOMES = [_PIR_HOME.ops, *existing(_EAGER_HOME, "ops")]
_LEGACY_HOME = find(_EAGER_HOME, "ops.legacy")
_SHAPE_TYPES = existing(paddle, "Size")
_PARAMETER = paddle.base.framework.EagerParamBase
_PSDB = {"breakgraph": markers.run_graph_break, "fallback": markers.run_fallback, "in_sot": markers.run_true}
_PROGRAM_SWITCHES = {one.__name__: one for one in (substitutes.switch_main_program, substitutes.switch_startup_program)}

_ATTRIBUTES = roles(
    OP="data grad grad_ grad_fn",
    SIZES="shape strides offset _local_shape",
    METADATA="dtype place type layout name stop_gradient persistable is_leaf _place_str process_mesh placements",
)
_METHODS = roles(
    SIZES="stride get_strides _offset",
    METADATA="element_size _inplace_version _is_initialized _is_dense_tensor_hold_allocation",
    OP="numpy clone detach _copy_to _grad_ivar _getitem_dygraph _getitem_from_offset _new_shared_tensor "
    "_tensor_use_gpudnn",
    # `contiguous` gives the tensor itself new memory.
    WRITE="contiguous _setitem_dygraph clear_gradient retain_grads _zero_grads _share_buffer_to "
    "_share_underline_tensor_to _inplace_assign _clear _clear_dataptr _bump_inplace_version",
)
_OPS = roles(
    MEASURE="shape shape64 numel",
    # Despite their names, these update statistics or buffers among their operands, or act outside the process.
    WRITE="_run_custom_op auc fused_batch_norm_act fused_bn_add_activation resnet_unit resnet_basic_block "
    "moving_average_abs_max_scale fake_quantize_moving_average_abs_max fake_quantize_range_abs_max "
    "fake_quantize_dequantize_moving_average_abs_max fused_linear_param_grad_add embedding_grad_add_to coalesce_tensor "
    "print barrier broadcast all_gather all_reduce all_to_all reduce reduce_scatter send_v2 recv_v2 c_allreduce_sum "
    "c_concat c_scatter c_softmax_with_cross_entropy mp_allreduce_sum partial_allgather global_gather global_scatter",
    RANDOM="seed nce dpsgd fractional_max_pool2d fractional_max_pool3d flashmask_attention flashmask_attention_v2 "
    "fused_dot_product_attention fused_multi_transformer pyramid_hash rnn cudnn_lstm flash_attn flash_attn_qkvpacked "
    "flash_attn_unpadded flash_attn_varlen_qkvpacked memory_efficient_attention fused_attention fused_feedforward "
    "read_file",
    RUNS_PYTHON="py_func run_program _run_python_op",
    UNKNOWN="enable_check_model_nan_inf disable_check_model_nan_inf",
)
_SWITCHES = {"dropout": Switch(3, idle=True), "batch_norm": Switch(9, idle=True), "spectral_norm": Switch()}
# `nn.BatchNorm(act=...)` calls these among the legacy ops.
LEGACY_ACTIVATIONS = ("relu", "relu6", "swish", "silu", "hard_swish", "sigmoid", "tanh", "gelu")
_STATE = roles(
    STATE_WRITE="_set_has_grad _set_amp_op_list _set_warmup",
    STATE_READ="globals _has_grad",
    PURE="size_of_dtype broadcast_shape",
)
# An optimizer's step saves and restores this, though it builds no program.
_PIR_STATE = roles(STATE_READ="get_current_insertion_point", STATE_WRITE="set_insertion_point")
_EAGER = roles(RUNS_PYTHON="run_backward run_partial_grad", WRITE="_run_custom_op")
_READS_STATE = re.compile(r"is_compiled_with_|_is_\w+_enabled|_get_amp_|get_all_custom_device_type|\w+_supported$")
# `while_loop` ends each turn with this. Inlined, its book-keeping would be an effect, which keeps a loop out of graphs.
_LOOP_STEPS = roles(WRITE="assign_skip_lod_tensor_array")
_PYTHON_METHODS = roles(
    IDENTITY="__hash__",
    RUNS_PYTHON="backward register_hook",
    OPAQUE="__deepcopy__",
    VALUE_READ="__bool__ __nonzero__ __int__ __float__ __complex__ __index__ __str__ __repr__ __format__ item tolist",
)


_HANDLES = existing(_CORE, "Tracer AmpAttrs GlobalVarGetterSetterRegistry BlockDesc")
_HANDLE_MAKERS = _CORE.globals, _CORE._get_amp_attrs, *existing(_PIR_HOME, "get_current_insertion_point")


def _state_accessors() -> Iterator[tuple[Any, Role]]:
    yield from ((read, Role.STATE_READ) for read in existing(_PIR_HOME, "Program.random_seed.fget"))
    for handle in _HANDLES:
        for name, member in vars(handle).items():
            if isinstance(member, property):
                yield from ((member.fget, Role.STATE_READ), (member.fset, Role.STATE_WRITE))
            elif name in ("__getitem__", "__contains__", "get", "is_public", "_get_amp_op_list"):
                yield member, Role.STATE_READ
            elif name in ("__setitem__", "_set_amp_op_list"):
                yield member, Role.STATE_WRITE


_ACCESSORS = {id(getattr(function, "__func__", function)): role for function, role in _state_accessors()}


def _classify_method(name: str, is_attribute: bool) -> Role:
    if is_attribute:
        return _ATTRIBUTES.get(name, Role.UNKNOWN)
    if name.endswith("_"):
        return role_of_op(name)
    return _METHODS.get(name, Role.METADATA if name.startswith("is_") else Role.UNKNOWN)


def _classify(callee: Any) -> Role:
    if isinstance(callee, type):
        return Role.OP if callee is paddle.Tensor else Role.PURE if callee in _SHAPE_TYPES else Role.UNKNOWN
    name = getattr(callee, "__name__", "")
    if getattr(callee, "__objclass__", None) is paddle.Tensor:
        return _classify_method(name, isinstance(callee, types.GetSetDescriptorType))
    if any(getattr(home, name, None) is callee for home in _OP_HOMES):
        return _OPS.get(name, role_of_op(name))
    if getattr(_LEGACY_HOME, name, None) is callee:
        # Such an op may be handed the tensors that it writes among its operands.
        return Role.OP if name in LEGACY_ACTIVATIONS else _OPS.get(name, Role.WRITE)
    if getattr(_CORE, name, None) is callee:
        return _STATE.get(name, Role.STATE_READ if _READS_STATE.match(name) else Role.UNKNOWN)
    if getattr(_EAGER_HOME, name, None) is callee:
        return _EAGER.get(name, Role.UNKNOWN)
    if getattr(_PIR_HOME, name, None) is callee:
        return _PIR_STATE.get(name, Role.UNKNOWN)
    return _ACCESSORS.get(id(callee), Role.UNKNOWN)


def _placeholder(kind: type) -> Any:
    if issubclass(kind, paddle.Tensor):
        return paddle.Tensor.__new__(kind)
    return next(handle for handle in map(operator.call, _HANDLE_MAKERS) if type(handle) is kind)


def _is_forward(function: types.FunctionType, owner: type) -> bool:
    return function.__name__ == "forward" and issubclass(owner, paddle.nn.Layer)


def _options_of(function: types.FunctionType, owner: type) -> Any:
    return getattr(function, _OPTIONS, None) or (
        getattr(owner, _OPTIONS, None) if _is_forward(function, owner) else None
    )


def _is_captured(function: types.FunctionType, owner: type) -> bool:
    if function.__name__ in ("cond", "while_loop") and function.__module__ == "paddle.static.nn.control_flow":
        return True
    return bool(getattr(_options_of(function, owner), "_need_capture_control_flow", False))


def _marker(function: types.FunctionType, owner: type) -> Any:
    if function.__name__ == "step" and issubclass(owner, paddle.optimizer.lr.LRScheduler):
        return markers.run_apart
    if function.__code__.co_filename.startswith(_HOME):
        # A method of a layer from `paddle.jit.load`, which runs a stored program.
        if function.__code__.co_name == "__i_m_p_l__":
            return markers.run_leaf
        if function is find(paddle.base, "unique_name.UniqueNameGenerator.__call__"):
            return substitutes.generate_name
        if function.__module__ == "paddle.pir.core":
            return _PROGRAM_SWITCHES.get(function.__name__)
        is_psdb = function.__module__ == "paddle.jit.sot.psdb"
        return _PSDB.get(function.__name__) if is_psdb else None
    config = sys.modules.get("paddle.jit.sot.utils.paddle_api_config")
    if function in getattr(config, "break_graph_functions", ()) or (
        _is_forward(function, owner) and owner in getattr(config, "break_graph_layer_classes", ())
    ):
        return markers.run_disabled
    options = _options_of(function, owner)
    is_transformed, mode = find(options, "need_transform"), find(options, "ToStaticMode.SOT")
    return markers.run_leaf if is_transformed and mode is not None and not is_transformed(mode) else None


def _before_save(layer: Any, *_: Any) -> None:
    if isinstance(layer, paddle.nn.Layer):
        importlib.import_module("legato.compat._to_static").prepare_to_save(layer)


def build() -> Adapter:
    _marks.scheduled["last_lr"] = "last_epoch"
    for register in existing(paddle.jit, "api._register_save_pre_hook"):
        register(_before_save)
    places = existing(_CORE, "Place CPUPlace CUDAPlace CUDAPinnedPlace XPUPlace CustomPlace")
    enums = [paddle.dtype, *existing(_CORE, "VarDesc.VarType DataType AmpLevel finfo iinfo")]
    return Adapter(
        name="paddle",
        home=_HOME,
        tensor_types=[paddle.Tensor, _PARAMETER],
        classify=_classify,
        placeholder=_placeholder,
        functions=functions_of(paddle.Tensor, _PYTHON_METHODS)
        | functions_of(paddle, roles(OPAQUE="set_printoptions"))
        | functions_of(find(paddle, "static.nn.control_flow"), _LOOP_STEPS)
        | {substitutes.open_count: Role.TYPES},
        substitutes={vars(layer)["apply"]: substitutes.apply_layer for layer in existing(_EAGER_HOME, "PyLayer")}
        | dict.fromkeys(existing(_EAGER_HOME, "get_all_grads"), substitutes.gradients_of),
        switches=switches_of(_OP_HOMES, _SWITCHES),
        ops_warn=False,
        iterate=iterate_rows,
        value_types={kind: getattr(kind, "_equals", None) for kind in places} | dict.fromkeys(enums),
        sequence_types=_SHAPE_TYPES,
        handle_types=[*_HANDLES, *existing(_PIR_HOME, "Program InsertionPoint"), paddle.base.dygraph.tracer.Tracer],
        entry_guards=watch_hooks(_EAGER_HOME),
        marker=_marker,
        is_captured=_is_captured,
        dynamic_axes=find(paddle.jit, "marker.DYNAMIC_DIMS_ATTR_NAME") or "",
    )
