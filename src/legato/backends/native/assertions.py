"""The op that stands for an assertion on a tensor's value, in every framework."""

from __future__ import annotations

import operator
from typing import Any

from legato._core.intrinsics import require_truth
from legato.backends.native import indexing
from legato.backends.native._primitives import Builder, Tensor
from legato.backends.native.table import require


def _require_truth(b: Builder, expected: bool, read: Any, x: Any, *_others: Any, **_keywords: Any) -> None:
    """A wrong truth is an index out of range. That leaves the call to replay, which fails at this very op."""
    require(read is operator.truth and type(x) is Tensor, "it checks more than the truth of a tensor")
    require(x.size == 1 and x.dtype == "bool", "it checks the truth of something else than one bool")
    indexing.checked(b, b.copy(b.map("ne", "bool", x, expected), "int64", True), 1)


RULES = {require_truth: _require_truth}
