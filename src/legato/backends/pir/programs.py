"""Builds PIR programs, and makes them ready for Paddle's executor."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import paddle
from paddle import _C_ops
from paddle.autograd import ir_backward
from paddle.base import core, framework
from paddle.jit.dy2static import program_translator, utils
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

from legato.backends.pir import static_mode

# Paddle's executors are cached by this number, for good. Its own comes from addresses, which are used again.
_program_ids = itertools.count(1 << 40)

AMP_SETTINGS = ("_amp_level", "_amp_dtype", "_use_promote")


def _quietly() -> contextlib.AbstractContextManager[None]:
    """Paddle's own code warns of what it does to PIR values, which the user has never seen."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


@contextlib.contextmanager
def building(program: Any) -> Iterator[None]:
    """Ops add themselves to the program instead of running."""
    with (
        static_mode.unshared(),
        framework._dygraph_guard(None),
        paddle.static.program_guard(program, paddle.static.Program()),
        _quietly(),
    ):
        try:
            yield
        finally:
            _global_inplace_map.pop(program)


@contextlib.contextmanager
def amp_as(settings: Mapping[str, Any]) -> Iterator[None]:
    amp = core._get_amp_attrs()
    before = {name: getattr(amp, name) for name in settings}
    try:
        for name, setting in settings.items():
            setattr(amp, name, setting)
        yield
    finally:
        for name, setting in before.items():
            setattr(amp, name, setting)


@static_mode.unshared()
def layer_of(
    program: Any, inputs: list[Any], outputs: list[Any], is_training: bool, cinn: bool, parameters: Sequence[Any] = ()
) -> Any:
    """Prepared as `paddle.jit.to_static` prepares its own."""
    backend = utils.Backend.CINN if cinn else utils.Backend.PHI
    if not utils.infer_use_cinn_backend(backend, paddle.static.BuildStrategy()):
        backend = utils.Backend.PHI
    if not is_training:
        for output in outputs:
            output.stop_gradient = True
    layer = PartialProgramLayer(program, inputs, [outputs], ([], list(parameters)), backend=backend)
    layer.training = is_training
    layer._train_program_id = layer._infer_program_id = next(_program_ids)
    with utils.backend_guard(backend):
        if core._is_fwd_prim_enabled():
            layer.add_hooker(program_translator.PirPrimHooker(program, backend))
    # Equal results must not become one tensor, nor one with what a backward pass reads.
    may_merge = len(outputs) == 1 and not is_training
    with framework.flag_guard("FLAGS_enable_cse_in_dy2st", may_merge), _quietly():
        layer._prepare_attributes(in_sot_mode=True)
    return layer


def gradient_layer_of(
    program: Any, inputs: Sequence[Any], outputs: Sequence[Any], sources: Sequence[Any], cinn: bool
) -> Any:
    """From the program's inputs and a gradient for each of these outputs, it computes the gradients of the sources.

    It runs the forward pass again. That is for loops: the executor loses their stacks between two programs.
    """
    mapping = paddle.pir.IrMapping()
    whole = program.clone(mapping)
    inputs, outputs, sources = ([mapping.look_up(one) for one in values] for values in (inputs, outputs, sources))
    with building(whole):
        given = [paddle.static.data(f"g{i}", one.shape, one.dtype) for i, one in enumerate(outputs)]
        found = ir_backward.grad(outputs, sources, given, allow_unused=True)
        pairs = zip(sources, found, strict=True)
        gradients = [paddle.zeros_like(source) if one is None else _C_ops.assign(one) for source, one in pairs]
    return layer_of(whole, [*inputs, *given], gradients, False, cinn)
