"""Paddle's layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle

from legato.backends.native import images, indexing, layers, shapes
from legato.backends.native._primitives import Absent, Builder, Tensor
from legato.backends.native.arithmetic import FLOAT, kind_of, single
from legato.backends.native.paddle.common import on_floats, op, rule
from legato.backends.native.paddle.provenance import note_convolved
from legato.backends.native.table import Rule, require

SOFTMAX_FLOOR = -64.0  # Paddle's softmax lets no input fall further below the largest
# Older releases round the factors of a resizing to float32.
HAS_WIDE_SCALES = (int(paddle.version.major), int(paddle.version.minor)) >= (3, 3)


def in_format(b: Builder, x: Tensor, data_format: str, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """`compute` takes and gives a tensor with its channels first."""
    if data_format == "NCHW":
        return compute(x)
    require(data_format == "NHWC", "the data format is not known")
    return images.channels_last(b, compute(images.channels_first(b, x)))


@rule("layer_norm")
def layer_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float, axis: int) -> Tensor:
    require(all(part is None or part.ndim == 1 for part in (weight, bias)), "the weight or the bias is not a vector")
    return layers.layer_norm(b, x, axis, weight, bias, single(epsilon))


@rule("batch_norm")
def batch_norm(b: Builder, x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    is_test, _momentum, epsilon, data_format, _use_global_stats, trainable_statistics = settings
    require(is_test and not trainable_statistics, "batch statistics have no kernel")
    result = in_format(
        b, x, data_format, lambda x: layers.batch_norm(b, x, mean, variance, weight, bias, single(epsilon))
    )
    return note_convolved(b, shapes.row_major(b, result), x), *[Absent(x.dtype)] * 5


@rule("group_norm")
def group_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float, groups: int, data_format: str) -> Tensor:
    return in_format(b, x, data_format, lambda x: layers.group_norm(b, x, groups, weight, bias, epsilon))


@rule("instance_norm")
def instance_norm(b: Builder, x: Tensor, weight: Any, bias: Any, epsilon: float) -> Tensor:
    require(2 < x.ndim < 6, "it has fewer than three axes or more than five")
    return layers.group_norm(b, x, x.shape[1], weight, bias, single(epsilon))


@rule("dropout")
def dropout(b: Builder, x: Tensor, seed: Any, p: float, is_test: bool, mode: str, *seeding: Any) -> Tensor:
    require(is_test is True and x.dtype in ("float32", "float64"), "it draws random numbers")
    if mode == "upscale_in_train":
        return b.copy(x, x.dtype, True)
    require(x.ndim > 1, "Paddle scales only what it can see as a matrix")
    return b.map("mul", x.dtype, x, single(1 - single(p)))


@rule("embedding")
def embedding(b: Builder, indices: Tensor, weight: Tensor, padding_index: int, sparse: bool) -> Tensor:
    require(weight.ndim == 2, "the table is not a matrix")
    require(kind_of(weight) == FLOAT or weight.dtype == "int8", "there is no kernel for this type")
    rows = indexing.take(b, weight, indices, 0)
    if padding_index == -1:
        return rows
    is_padding = b.map("eq", indices.dtype, shapes.unsqueeze(b, indices, -1), padding_index)
    return b.map("where", rows.dtype, is_padding, 0, rows)


def sides(x: Tensor, padding: Any, algorithm: str, size: Any, stride: Any) -> tuple[Any, Any]:
    """The padding before and after the height and the width."""
    if algorithm == "EXPLICIT":
        return (padding[::2], padding[1::2]) if len(padding) == 4 else (padding, padding)
    if algorithm == "VALID":
        return (0, 0), (0, 0)
    require(algorithm == "SAME", "the padding algorithm is not known")
    totals = [max(-n % step + taps - step, 0) for n, taps, step in zip(x.shape[2:], size, stride, strict=True)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


@rule("conv2d")
def conv2d(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, algorithm: str, *settings: Any) -> Tensor:
    dilation, groups, data_format = settings

    def compute(x: Tensor) -> Tensor:
        require(
            x.shape[1] == groups * weight.shape[1] and (algorithm != "SAME" or images.pair(dilation) == (1, 1)),
            "the groups do not fit the channels, or SAME padding is dilated",
        )
        return b.convolution(x, weight, None, stride, dilation, *sides(x, padding, algorithm, weight.shape[2:], stride))

    return note_convolved(b, in_format(b, x, data_format, compute))


@rule("conv2d_transpose")
def conv2d_transpose(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, *settings: Any) -> Tensor:
    extra, output_size, algorithm, groups, dilation, data_format = settings
    require(
        not output_size and algorithm == "EXPLICIT" and groups == 1 and images.pair(dilation) == (1, 1),
        "it has an output size, groups, dilation or automatic padding",
    )
    return in_format(
        b, x, data_format, lambda x: images.transposed_convolution(b, x, weight, None, stride, padding, extra or 0)
    )


@rule("depthwise_conv2d")
def depthwise_conv2d(b: Builder, x: Tensor, weight: Tensor, stride: Any, padding: Any, *settings: Any) -> Tensor:
    algorithm, groups, dilation, data_format = settings
    return conv2d(b, x, weight, stride, padding, algorithm, dilation, groups, data_format)


@rule("pool2d")
def pool2d(b: Builder, x: Tensor, size: Any, stride: Any, padding: Any, *settings: Any) -> Tensor:
    ceil_mode, exclusive, data_format, kind, is_global, adaptive, algorithm = settings
    require(
        algorithm == "EXPLICIT" and not is_global and (kind == "avg" or not adaptive),
        "the pooling is global, adaptive and of maxima, or padded automatically",
    )
    if adaptive:
        return in_format(b, x, data_format, lambda x: images.adaptive_mean(b, x, images.pair(size)))
    options = {"ceil_mode": ceil_mode, "starts_inside": False, "counts_padding": not exclusive}
    name = {"max": "max", "avg": "mean"}[kind]
    return in_format(b, x, data_format, lambda x: images.pool(b, name, x, (size, stride, padding, 1), **options))


@rule("nearest_interp bilinear_interp")
def interpolate(b: Builder, x: Tensor, *settings: Any) -> Tensor:
    *as_tensors, data_format, _depth, height, width, scales, method, corners, align_mode = settings
    require(
        as_tensors == [None] * 3 and x.dtype == "float32" and x.ndim == 4 and data_format == "NCHW",
        "only float32 images with the channels first, and sizes that are numbers, have kernels",
    )
    old = x.shape[2:]
    require(
        HAS_WIDE_SCALES or all(single(scale) == scale for scale in scales), "this release rounds the factor to float32"
    )
    sizes = [int(size * scale) for size, scale in zip(old, scales, strict=True)] if scales else [height, width]
    steps = [1 / scale for scale in scales] if scales else [old[0] / height, old[1] / width]
    require(min(sizes) > 1 and tuple(sizes) != old, "a size becomes one, or none changes")
    if method == "bilinear":
        return images.linear(b, x, sizes, steps, corners=corners, centred=align_mode == 0)
    require(not corners, "nearest resizing aligns the corners")
    return images.nearest(b, x, sizes, steps)


@rule("pad3d")
def pad3d(b: Builder, x: Tensor, amounts: Any, mode: str, value: float, data_format: str) -> Tensor:
    require(
        x.ndim == 5 and len(amounts) == 6 and data_format == "NCDHW" and x.dtype in ("float32", "float64"),
        "only floats of five axes with the channels first have a kernel",
    )
    before, after = [0, 0, *amounts[-2::-2]], [0, 0, *amounts[::-2]]
    if mode == "constant":
        return b.pad(x, before, after, value)
    return shapes.pad_with_edges(b, x, before, after, mode)


def shuffling(shuffle: Callable[[Builder, Tensor, int], Tensor]) -> Rule:
    def compute(b: Builder, x: Tensor, factor: int, data_format: str) -> Tensor:
        require(data_format == "NCHW", "the channels are not first")
        return shuffle(b, x, factor)

    return on_floats(compute)


op("pad", on_floats(lambda b, x, amounts, value: b.pad(x, amounts[::2], amounts[1::2], value)))
op("pixel_shuffle", shuffling(images.pixel_shuffle))
op("pixel_unshuffle", shuffling(images.pixel_unshuffle))
op("channel_shuffle", shuffling(images.channel_shuffle))
op("softmax", lambda b, x, axis: layers.softmax(b, x, axis, False, SOFTMAX_FLOOR))
op("log_softmax", lambda b, x, axis: layers.softmax(b, x, axis, True, SOFTMAX_FLOOR))
