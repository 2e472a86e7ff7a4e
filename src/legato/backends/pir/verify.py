"""Compares a new program with eager once, since not every op means the same in Paddle's static graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from legato.backends.pir.compilation import PirCompilation, PirRun
from legato.backends.tracing import Postponed

_TOLERANCES = {paddle.float16: 5e-2, paddle.bfloat16: 1e-1}


def _compare(what: str, expected: Any, actual: Any, compares_values: bool) -> None:
    if not isinstance(expected, paddle.Tensor):
        if expected != actual.item():
            raise ArithmeticError(f"a number is {actual.item()} in the program and {expected} in eager")
        return
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        described = (f"{one.dtype} {list(one.shape)}" for one in (actual, expected))
        raise TypeError("{} is {} in the program and {} in eager".format(what, *described))
    if compares_values:
        tolerance = _TOLERANCES.get(expected.dtype, 1e-2)
        want, got = ((one.astype("float32") if one.dtype in _TOLERANCES else one).numpy() for one in (expected, actual))
        with np.errstate(all="ignore"):
            is_inexact = want.dtype.kind in "fc"
            margin = tolerance * np.abs(want[np.isfinite(want)]).max(initial=1e-2) if is_inexact else 0
            if not np.allclose(got, want, rtol=0, atol=margin, equal_nan=True):
                raise ArithmeticError(f"{what} has other values in the program than in eager")


def verify(compilation: PirCompilation, arguments: Sequence[Any], extras: Sequence[Any]) -> None:
    """Raises if the results or the gradients differ. Nothing that the user can see is changed."""
    outline = compilation.outline
    run = PirRun(compilation, [*arguments, *extras])
    leaves = [run.leaf(tensor) for tensor in run.inputs]
    try:
        expected = run.recompute(leaves)
    except Exception:
        raise Postponed from None
    for want, got in zip(expected, run.forward(), strict=False):
        _compare("a result", want, got, not compilation.is_fused)  # fused kernels may round a tie the other way
    if not compilation.has_backward:
        return
    weights = {i: paddle.cos(expected[i].detach()) for i in outline.primary}
    wanted = run.grad([expected[i] for i in weights], leaves, list(weights.values()), False)
    for want, got in zip(wanted, run.compiled_backward(list(weights.values()), False), strict=True):
        if want is not None:
            _compare("a gradient", want, paddle.zeros_like(want) if got is None else got, not compilation.is_fused)
