"""Architectures from transformers on small configs with random weights, and three pretrained models."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from benchmarks.zoo.specimen import VOCABULARY, Family, Inputs, Specimen, floats, images, text, text_pair, token_ids

SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 96}
WORDS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = SMALL | WORDS
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 16}
SEQ2SEQ = WORDS | {"d_model": 64, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 96}
SEQ2SEQ |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "decoder_ffn_dim": 96}
T5 = WORDS | {"d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2, "num_heads": 4}
PATCHES = SMALL | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [16, 24, 32, 48], "depths": [1, 1, 2, 1]}
WAVES = SMALL | {"conv_dim": (32, 32), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 16}


def sound(size: int) -> dict[str, np.ndarray]:
    return {"input_values": floats(2, 400 + 130 * size)}


def speech(frames: int) -> Inputs:
    return lambda size: {"input_features": floats(1, 80, frames), "decoder_input_ids": token_ids(size)[:1]}


def captioned_images(size: int) -> dict[str, np.ndarray]:
    return text(size) | images(32)(size)


def _configured(name: str, settings: dict[str, Any]) -> Any:
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


def _pretrained(name: str, repository: str) -> Any:
    import transformers

    return getattr(transformers, name).from_pretrained(repository)


def _each(names: str, settings: dict[str, Any], inputs: Inputs) -> dict[str, Specimen]:
    return {name: Specimen(partial(_configured, name, settings), inputs) for name in names.split()}


_SPECIMENS = {
    **_each("BertModel RobertaModel ElectraModel MPNetModel DebertaV2Model ConvBertModel RoFormerModel", TEXT, text),
    **_each("AlbertModel MobileBertModel ModernBertModel DistilBertModel", TEXT, text),
    **_each("GPT2LMHeadModel GPTNeoXForCausalLM OPTForCausalLM BloomForCausalLM FalconForCausalLM", TEXT, text),
    **_each("PhiForCausalLM Phi3ForCausalLM StableLmForCausalLM", TEXT | {"num_key_value_heads": 4}, text),
    **_each("GPTJForCausalLM", TEXT | {"rotary_dim": 8}, text),
    **_each("LlamaForCausalLM MistralForCausalLM Qwen2ForCausalLM Qwen3ForCausalLM Olmo2ForCausalLM", DECODER, text),
    **_each("Gemma2ForCausalLM Gemma3ForCausalLM CohereForCausalLM GraniteForCausalLM", DECODER, text),
    **_each("MixtralForCausalLM", DECODER | {"num_local_experts": 4}, text),
    **_each("MambaForCausalLM", WORDS | {"hidden_size": 64, "num_hidden_layers": 2}, text),
    **_each("BartModel MarianModel PegasusModel", SEQ2SEQ | {"decoder_start_token_id": 1}, text_pair),
    **_each("T5Model MT5Model", T5, text_pair),
    **_each("WhisperModel", SEQ2SEQ | {"max_source_positions": 30, "decoder_start_token_id": 1}, speech(60)),
    **_each("Wav2Vec2Model HubertModel", WAVES, sound),
    **_each("ViTModel DeiTModel BeitModel", PATCHES, images(32)),
    **_each("Dinov2Model", PATCHES, images(32, 8)),
    **_each("SwinModel", {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}, images(64, 8)),
    **_each("ResNetModel ConvNextModel", STAGES, images(64, 8)),
    **_each("SegformerModel", STAGES | {"num_attention_heads": [1, 2, 2, 4]}, images(64, 8)),
    **_each("MobileNetV2Model", {"depth_multiplier": 0.35, "initializer_range": 0.2}, images(64, 8)),
    **_each("CLIPModel", {"text_config": TEXT, "vision_config": PATCHES}, captioned_images),
}

RANDOM_WEIGHTS = Family(
    "torch",
    "transformers.modeling_utils",
    _SPECIMENS,
    quick=("BertModel", "BloomForCausalLM", "Qwen3ForCausalLM", "T5Model", "SwinModel"),
)
PRETRAINED = Family(
    "torch",
    "transformers.modeling_utils",
    {
        "distilgpt2": Specimen(partial(_pretrained, "GPT2LMHeadModel", "distilbert/distilgpt2"), text),
        "t5-small": Specimen(partial(_pretrained, "T5ForConditionalGeneration", "google-t5/t5-small"), text_pair),
        "whisper-tiny": Specimen(
            partial(_pretrained, "WhisperForConditionalGeneration", "openai/whisper-tiny"), speech(3000)
        ),
    },
)
