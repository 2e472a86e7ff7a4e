"""The core's reasons in the user's terms, and what the user can do about each. The first row that matches is taken."""

from __future__ import annotations

import re
from typing import NamedTuple

from legato._explain.records import Statement
from legato._records import Miss


class Advice(NamedTuple):
    reason: str
    hint: str


FOR_VERDICT = "remove the boundaries in it, or give each call more tensor work, such as a larger batch"
FOR_LOOP = "keep the loop's body to arithmetic on numbers and arrays, or write it with whole arrays"

# For the boundaries to which the core gives no hint of its own.
_BOUNDARIES = (
    ("debugger", "remove the call of breakpoint() or set_trace(), or set PYTHONBREAKPOINT=0"),
    ("raised an exception", "test for the case before the op, rather than catching its exception"),
    ("is active", "leave that context before the compiled call"),
    ("neither a plain tensor|not plain data", "convert the argument to a tensor, a number or a list of those first"),
    ("cannot be rebuilt|__del__", "make the object outside the compiled function, and pass it in"),
    ("C code (calls|resumes)", "write that call as a Python loop, or move it out of the compiled function"),
    ("nested", "turn the recursion into a loop"),
    ("", "move this line out of the compiled function, or accept the boundary"),
)

_CLOSURE = "CallableProxyType.__call__()"
_GRADIENTS = "derivative|gradient|autograd"
# Ops that compute nothing.
_BOOKKEEPING = r"(^|\.)(_?grad|_grad_ivar|data|__set__|clear_gradients?|requires_grad_|warn)$"
_OTHER_OPS = "if it can be written with other ops, those may fuse with their neighbours"
# For the ops that are left to replay. None stands where native kernels would gain nothing, or were not asked for.
_OPS = (
    (
        "back end|replay_regions|not been replayed|too small|lone op|views need|gains nothing|more than it gains|"
        "measured to be faster|nothing to compute",
        None,
    ),
    (
        "newer than Legato",
        Advice(
            "the framework's release is newer than Legato, which leaves {ops} to it",
            "upgrade Legato, or install a release of the framework that it knows",
        ),
    ),
    ("has no native kernel", Advice("there is no native kernel for {ops}", _OTHER_OPS)),
    ("its rule ", Advice("there is no native kernel for {ops} with these arguments", _OTHER_OPS)),
    (
        "anomalies",
        Advice("anomaly detection leaves {ops} to the framework", "switch it off once the anomaly is found"),
    ),
    (
        _GRADIENTS,
        Advice(
            "gradients keep {ops} out of the native kernels",
            "if no backward pass follows, make the call under `with {framework}.no_grad():`",
        ),
    ),
    (
        "kernel for this type",
        Advice("there is no native kernel for {ops} on this dtype", "use float32 where that will do"),
    ),
    (
        "plain memory on the CPU",
        Advice(
            "the tensors of {ops} are empty, sparse or not on the CPU",
            'native kernels need dense tensors on the CPU; for CUDA there is backend="cuda-graphs"',
        ),
    ),
    (
        "sizes change too often",
        Advice("the sizes of {ops} change too often", "pad the inputs to a few different sizes"),
    ),
    ("generator of its own", Advice("a generator is given to {ops}", "draw from the default generator")),
    (
        "floating-point error",
        Advice("{ops} met an overflow, a NaN or unusual data", "keep the values finite and the indices in range"),
    ),
)

_SIZES = Advice(
    "it is recorded again for new sizes",
    "a size turns dynamic at its first change; `dynamic=True` or `legato.mark_dynamic` saves that recording",
)
_VALUES = Advice(
    "it is recorded again when a Python value changes",
    "a few times is usual, as after an optimizer's first step; if it goes on, pass what changes as a tensor",
)


def is_backward(reason: str) -> bool:
    """Whether a boundary is the call of a backward pass, which runs native kernels although it is not recorded.

    An optimizer's closure holds one. `legato run` keeps that out of the recorded step, behind a proxy.
    """
    return _CLOSURE in reason or re.search(r"\b(backward|grad)\(\) may run any Python", reason) is not None


def plain_reason(reason: str) -> str:
    """Of a boundary."""
    return "the optimizer calls its closure" if _CLOSURE in reason else reason.replace("TensorBase.", "Tensor.")


def for_boundary(reason: str, cores_hint: str, package: str) -> str:
    """`package` is the installed one that the boundary lies in, if any."""
    if is_backward(reason):
        return "none is needed: the backward pass runs native kernels all the same"
    if package:
        return f"it lies inside {package}; if it costs much, compile the modules that this line runs, not the whole"
    return cores_hint or next(hint for pattern, hint in _BOUNDARIES if re.search(pattern, reason))


def inside(package: str, hint: str) -> str:
    """In place of a hint that asks for an edit of the line, where that is an installed package's."""
    needs_edit = hint in (_OTHER_OPS, _VALUES.hint) or "float32" in hint
    return f"it lies inside {package}, so your own code cannot change it" if package and needs_edit else hint


def is_about_gradients(reason: str) -> bool:
    return re.search(_GRADIENTS, reason) is not None


def for_op(op: Statement) -> Advice | None:
    """None unless a native kernel could have gained something."""
    if op.native or re.search(_BOOKKEEPING, op.name):
        return None
    known = (advice for pattern, advice in _OPS if re.search(pattern, op.reason))
    return next(known, Advice(f"the framework runs {{ops}}, since {op.reason}", _OTHER_OPS))


def is_verdict(miss: Miss) -> bool:
    """Whether it tells of no guard, but that CPython has been found to be faster."""
    return miss.guard == "replay is faster than CPython"


def for_miss(miss: Miss) -> Advice:
    if miss.guard == "a recording is kept":
        return Advice("its recordings cannot be kept", "avoid raising in it, and threads that change what it reads")
    return _SIZES if re.search(r"\b(shape|size|numel|len)\b", miss.guard) else _VALUES
