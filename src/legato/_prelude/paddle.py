"""Substitutes for Paddle's functions. Only its adapter imports this."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.autograd import PyLayer, PyLayerContext
from paddle.base import unique_name

from legato._core.intrinsics import call_opaque, call_unrecorded
from legato._prelude import BUILTINS
from legato._prelude.contexts import takes_plain_context

__builtins__ = BUILTINS

_OFFERED = tuple(name for name in vars(PyLayerContext) if not name.startswith("_") and name != "saved_tensor")
_RESERVED = tuple(vars(paddle.base.core.eager.PyLayer))


class _Finished(PyLayer):  # type: ignore[misc]
    """Lets Paddle itself deal with an unusual result of a `forward` that has run."""

    @staticmethod
    def forward(context: Any, inputs: list[Any], outcome: dict[str, Any]) -> Any:
        context.mark_not_inplace(*outcome["shared"])
        return outcome["result"]


def _tensors_in(values: Any) -> list[Any]:
    items = [item for value in values for item in (value if isinstance(value, (list, tuple)) else (value,))]
    return [item for item in items if isinstance(item, paddle.Tensor)]


def apply_layer(apply: Any, kind: Any, /, *args: Any, **keywords: Any) -> Any:
    """`PyLayer.apply`. Where no gradient can flow through it, it is little more than its `forward`."""
    inputs = _tensors_in([*args, *keywords.values()])
    tracking = paddle.is_grad_enabled()
    has_gradient = tracking and not all(tensor.stop_gradient for tensor in inputs)
    if has_gradient or not takes_plain_context(kind.forward, _OFFERED, _RESERVED):
        return call_opaque(apply, kind, *args, **keywords)
    context = PyLayerContext()
    with paddle.set_grad_enabled(False):
        result = kind.forward(context, *args, **keywords)
    shared = getattr(context, "not_inplace_tensors", ())
    if shared or not _tensors_in([result]):
        return call_opaque(apply, _Finished, inputs, {"result": result, "shared": shared})
    return result


def gradients_of(tensors: Any, /) -> list[Any]:
    """`get_all_grads`, by which `Optimizer.minimize` finds them."""
    return [None if tensor.stop_gradient else tensor._grad_ivar() for tensor in tensors]


def switch_main_program(switch: Any, /, program: Any, insertion_point: Any = None) -> Any:
    """An optimizer's step switches to the programs that are current already. Beside other threads, each such write
    would end a segment.
    """
    if program is not paddle.pir.core._main_program_:
        return call_unrecorded(switch, program, insertion_point)
    point = paddle.pir.core.get_current_insertion_point()
    if insertion_point is not None:
        paddle.pir.core.set_insertion_point(insertion_point)
    return program, point


def switch_startup_program(switch: Any, /, program: Any) -> Any:
    return program if program is paddle.pir.core._startup_program_ else call_unrecorded(switch, program)


_opened: set[str] = set()


def open_count(key: str) -> None:
    """It only runs while recording, just before the name is counted. So the guard finds a count, as later calls will.

    Once is enough: a program that starts a new generator for each call needs a recording that finds none.
    """
    if key not in _opened:
        _opened.add(key)
        unique_name.generator.ids.setdefault(key, 0)


def generate_name(call: Any, generator: Any, /, *args: Any, **keywords: Any) -> Any:
    """`UniqueNameGenerator.__call__`, by which many functions count their calls."""
    if generator is unique_name.generator and len(args) == 1 and type(args[0]) is str:
        open_count(args[0])
    return generator.generate(*args, **keywords)
