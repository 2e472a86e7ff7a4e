"""All of the zoo, by family."""

from benchmarks.zoo import ecosystem, paddle_vision, transformers_models

FAMILIES = {
    "transformers": transformers_models.RANDOM_WEIGHTS,
    "pretrained": transformers_models.PRETRAINED,
    "paddle.vision": paddle_vision.VISION,
    **ecosystem.FAMILIES,
}
