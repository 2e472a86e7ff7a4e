"""Every model that `paddle.vision.models` has a function for, and LeNet, with random weights."""

from __future__ import annotations

from functools import partial
from typing import Any

from benchmarks.zoo.specimen import Family, Inputs, Specimen, images

_ANY_SIZE = """
    resnet18 resnet34 resnet50 resnet101 resnet152 wide_resnet50_2 wide_resnet101_2
    resnext50_32x4d resnext50_64x4d resnext101_32x4d resnext101_64x4d resnext152_32x4d resnext152_64x4d
    vgg11 vgg13 vgg16 vgg19 mobilenet_v1 mobilenet_v2 mobilenet_v3_small mobilenet_v3_large
    densenet121 densenet161 densenet169 densenet201 densenet264 squeezenet1_0 squeezenet1_1
    shufflenet_v2_x0_25 shufflenet_v2_x0_33 shufflenet_v2_x0_5 shufflenet_v2_x1_0 shufflenet_v2_x1_5
    shufflenet_v2_x2_0 shufflenet_v2_swish
"""


def _build(name: str) -> Any:
    import paddle

    return getattr(paddle.vision.models, name)()


def _each(names: str, inputs: Inputs) -> dict[str, Specimen]:
    return {name: Specimen(partial(_build, name), inputs, by_position=True) for name in names.split()}


VISION = Family(
    "paddle",
    "paddle.vision.models",
    _each(_ANY_SIZE, images(32, 8))
    | _each("inception_v3", images(80, 8))
    | _each("alexnet googlenet", images(224))
    | _each("LeNet", images(28, channels=1)),
    quick=("LeNet", "mobilenet_v3_small", "shufflenet_v2_x0_25", "squeezenet1_1"),
)
