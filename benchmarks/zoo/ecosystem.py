"""Models from Paddle's own ecosystem, with random weights. `scripts/setup-ecosystem` installs their libraries.

Each library is a family, since they replace Paddle's functions on import.
"""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

from benchmarks.zoo.specimen import Family, Inputs, Specimen, images, text, text_pair
from benchmarks.zoo.transformers_models import DECODER, T5, TEXT

_UNFUSED = {"fuse_rms_norm": False, "fuse_swiglu": False, "apply_rope_fusion": False}  # The CPU has no such kernels.


def _restore_download() -> None:
    """PaddleNLP imports a function that aistudio_sdk no longer has, and calls it only to fetch weights."""
    vars(importlib.import_module("aistudio_sdk.hub")).setdefault("download", None)


def _configured(module: str, name: str, settings: dict[str, Any]) -> Any:
    kind = getattr(importlib.import_module(module), name)
    return kind(kind.config_class(**settings))


def _language_models(module: str, names: str, settings: dict[str, Any], inputs: Inputs = text) -> dict[str, Specimen]:
    return {name: Specimen(partial(_configured, module, name, settings), inputs) for name in names.split()}


def _classifier(name: str) -> Any:
    return getattr(importlib.import_module("paddleclas"), name)()


def _segmenter(name: str, backbone: str | None) -> Any:
    models = importlib.import_module("paddleseg.models")
    parts = {"backbone": getattr(models.backbones, backbone)()} if backbone else {}
    return getattr(models, name)(num_classes=5, **parts)


def _detector() -> Any:
    """The backbone and the neck of PP-YOLOE."""
    import paddle

    modeling = importlib.import_module("ppdet.modeling")

    class Features(paddle.nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.backbone = modeling.backbones.CSPResNet(return_idx=[1, 2, 3], width_mult=0.5, depth_mult=0.33)
            channels = [shape.channels for shape in self.backbone.out_shape]
            self.neck = modeling.necks.CustomCSPPAN(channels, act="swish", spp=True, width_mult=0.5, depth_mult=0.33)

        def forward(self, image: Any) -> Any:
            return self.neck(self.backbone({"image": image}))

    return Features()


def _on_images(build: Any, *arguments: Any, inputs: Inputs) -> Specimen:
    return Specimen(partial(build, *arguments), inputs, by_position=True)


_NLP, _FORMERS = "paddlenlp.transformers", "paddleformers.transformers"

FAMILIES = {
    "paddlenlp": Family(
        "paddle",
        _NLP,
        _language_models(_NLP, "BertModel ErnieModel RoFormerModel GPTForCausalLM", TEXT)
        | _language_models(_NLP, "LlamaForCausalLM", TEXT)
        | _language_models(_NLP, "T5Model", T5, text_pair),
        prepare=_restore_download,
    ),
    "paddleformers": Family(
        "paddle",
        f"{_FORMERS}.llama.modeling",
        _language_models(f"{_FORMERS}.llama.modeling", "LlamaForCausalLM", DECODER | _UNFUSED)
        | _language_models(f"{_FORMERS}.phi3.modeling", "Phi3ForCausalLM", DECODER | _UNFUSED)
        | _language_models(f"{_FORMERS}.ernie4_5.modeling", "Ernie4_5ForCausalLM", DECODER | _UNFUSED),
    ),
    "paddleclas": Family(
        "paddle",
        "paddleclas",
        {
            name: _on_images(_classifier, name, inputs=images(64, 32))
            for name in ("PPLCNet_x0_25", "PPHGNetV2_B0", "GhostNet_x0_5", "MobileViT_XXS")
        }
        | {"DeiT_tiny_patch16_224": _on_images(_classifier, "DeiT_tiny_patch16_224", inputs=images(224))},
    ),
    "paddleseg": Family(
        "paddle",
        "paddleseg.models",
        {
            name: _on_images(_segmenter, name, backbone, inputs=images(64, 32))
            for name, backbone in (("PPLiteSeg", "STDC1"), ("BiSeNetV2", None), ("FastSCNN", None))
        },
    ),
    "paddledet": Family(
        "paddle",
        "ppdet.modeling",
        {"PP-YOLOE": _on_images(_detector, inputs=images(64, 32))},
    ),
}
