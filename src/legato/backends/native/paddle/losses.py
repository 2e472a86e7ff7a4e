"""Paddle's losses. Most of them give their labels no gradient."""

from __future__ import annotations

from typing import Any

from legato.backends.native import arithmetic, indexing, layers, losses, shapes
from legato.backends.native._primitives import Absent, Builder, Tensor
from legato.backends.native.paddle.common import SOFTMAX_FLOOR, rule
from legato.backends.native.table import INTEGERS, require


def constant(b: Builder, labels: Tensor) -> Tensor:
    require(not b.is_tracked(labels), "the labels need a gradient")
    return labels


@rule("cross_entropy_with_softmax")
def cross_entropy(b: Builder, x: Tensor, labels: Tensor, *settings: Any) -> tuple[Absent, Tensor]:
    is_soft, uses_softmax, _is_stable, ignored, axis = settings
    require(type(is_soft) is bool and uses_softmax is True, "its input is probabilities")
    axis = shapes.axis_of(axis, x.ndim)
    require(x.shape[axis] > 1, "there is only one class")
    logs = layers.softmax(b, x, axis, True, SOFTMAX_FLOOR)
    if not is_soft:
        require(labels.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :]), "the labels do not fit")
        require(labels.dtype in ("int32", "int64"), "the labels are not integers")
        return Absent(x.dtype), losses.picked(b, logs, labels, axis, ignored)[0]
    dtype = losses.shared_type(x, constant(b, labels))
    # Paddle's gradient takes it for granted that the labels add up to one.
    excess = b.map("sub", dtype, arithmetic.reduce(b, "sum", labels, axis, True), 1)
    arithmetic.give_up_unless(b, b.map("lt", dtype, b.map("abs", dtype, excess), 1e-6))
    return Absent(dtype), b.map(
        "neg", dtype, arithmetic.reduce(b, "sum", b.map("mul", dtype, logs, labels), axis, True)
    )


@rule("nll_loss")
def nll_loss(
    b: Builder, x: Tensor, labels: Tensor, weight: None, ignored: int, reduction: str
) -> tuple[Tensor, Absent]:
    require(x.dtype in ("float32", "float64") and labels.dtype == "int64", "there is no kernel for this type")
    require(x.ndim in (2, 4) and labels.shape == x.shape[:1] + x.shape[2:], "the labels do not fit")
    require(weight is None and reduction in ("none", "sum", "mean"), "it has weights, or the reduction is not known")
    terms, counts, _ = losses.picked(b, x, shapes.unsqueeze(b, labels, 1), 1, ignored)
    if reduction == "none":
        return shapes.new_row_major(b, shapes.squeeze(b, terms, 1)), Absent(x.dtype)
    total = arithmetic.reduce(b, "sum", terms, None, False)
    if reduction == "mean":
        total = b.map("div", x.dtype, total, b.map("max", "int64", arithmetic.reduce(b, "sum", counts, None, False), 1))
    return total, Absent(x.dtype)


@rule("sigmoid_cross_entropy_with_logits")
def binary_entropy_of_logits(
    b: Builder, x: Tensor, labels: Tensor, weight: None, normalizes: bool, ignored: int
) -> Tensor:
    require(weight is None and normalizes is False and ignored not in (0, 1), "it weighs, normalizes or ignores labels")
    losses.give_up_unless_chances(b, constant(b, labels))
    arithmetic.give_up_unless(b, arithmetic.is_finite(b, x.detached()))
    return losses.binary_entropy_of_logits(b, x, labels)


@rule("huber_loss")
def huber_loss(b: Builder, x: Tensor, labels: Tensor, delta: float) -> Tensor:
    knee = arithmetic.single(delta)
    terms = losses.rounded_error(b, x, labels, knee, knee)
    arithmetic.give_up_unless(b, arithmetic.is_finite(b, terms.detached()))
    return terms


@rule("kldiv_loss")
def divergence(b: Builder, x: Tensor, labels: Tensor, reduction: str, is_log: bool) -> Tensor:
    require(reduction == "none", "it reduces by itself")
    return losses.divergence(b, x, labels, is_log)


@rule("one_hot")
def one_hot(b: Builder, labels: Tensor, classes: int) -> Tensor:
    require(type(classes) in INTEGERS and classes > 0, "the number of classes is not a positive integer")
    return b.copy(indexing.one_hot(b, shapes.unsqueeze(b, labels, -1), classes, -1), "float32", True)


@rule("label_smooth")
def label_smooth(b: Builder, labels: Tensor, prior: None, share: float) -> Tensor:
    require(prior is None and labels.dtype == "float32" and labels.ndim > 0, "it has a prior, or is not of float32")
    share = arithmetic.single(share)
    return b.map(
        "affine", "float32", labels, arithmetic.single(1 - share), b.map("div", "float32", share, labels.shape[-1])
    )


rule.add("bce_loss", lambda b, x, labels: losses.binary_entropy(b, x, constant(b, labels)))
