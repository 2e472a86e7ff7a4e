"""Builds PIR programs, and makes them ready for Paddle's executor."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import paddle
from paddle.base import core, framework
from paddle.jit.dy2static import program_translator, utils
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

# Paddle's executors are cached by this number, for good. Its own comes from addresses, which are used again.
_program_ids = itertools.count(1 << 40)

AMP_SETTINGS = ("_amp_level", "_amp_dtype", "_use_promote")


def _quietly() -> contextlib.AbstractContextManager[None]:
    """Paddle's own code warns of what it does to PIR values, which the user has never seen."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


@contextlib.contextmanager
def building(program: Any) -> Iterator[None]:
    """Ops add themselves to the program instead of running."""
    with framework._dygraph_guard(None), paddle.static.program_guard(program, paddle.static.Program()), _quietly():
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


def _ops_in(block: Any) -> Iterator[Any]:
    for op in block.ops:
        yield op
        for inner in op.blocks():
            yield from _ops_in(inner)


def _join_stacks(runnable: Any) -> None:
    """Makes a loop's backward read its stack of saved values by one name.

    Paddle hands it over under two, the stack's and its outlet's, and the executor keeps only the second.
    """
    backward = runnable.backward_program.global_block()
    given = backward.kwargs()
    for creation in runnable.forward_program.global_block().ops:
        if creation.name() != "cf.stack_create":
            continue
        stack, _, outlet = (one.name if one.has_name else None for one in creation.results())
        if stack not in given or outlet not in given:
            continue
        for op in _ops_in(backward):
            if op.name() == "cf.has_elements" and op.operand_source(0).is_same(given[stack]):
                op.operand(0).set_source(given[outlet])
        backward.erase_kwarg(stack)
        for names in runnable.program_name_attr.values():
            names[:] = [name for name in names if name != stack]


def layer_of(program: Any, inputs: list[Any], outputs: list[Any], is_training: bool, cinn: bool) -> Any:
    """Prepared as `paddle.jit.to_static` prepares its own."""
    backend = utils.Backend.CINN if cinn else utils.Backend.PHI
    if not utils.infer_use_cinn_backend(backend, paddle.static.BuildStrategy()):
        backend = utils.Backend.PHI
    layer = PartialProgramLayer(program, inputs, [outputs], backend=backend)
    layer.training = is_training
    layer._train_program_id = layer._infer_program_id = next(_program_ids)
    with utils.backend_guard(backend):
        if core._is_fwd_prim_enabled():
            layer.add_hooker(program_translator.PirPrimHooker(program, backend))
    # Equal results must not become one tensor.
    with framework.flag_guard("FLAGS_enable_cse_in_dy2st", False), _quietly():
        _join_stacks(layer.program)
        layer._prepare_attributes(in_sot_mode=True)
    return layer
