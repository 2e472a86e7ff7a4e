"""Trains a small ERNIE from random weights under PaddleNLP's Trainer, to tell whether a text's first token is even."""

import tempfile
import time

import aistudio_sdk.hub
import numpy as np
import paddle

# PaddleNLP imports a function that aistudio_sdk no longer has, and calls it only to fetch weights.
vars(aistudio_sdk.hub).setdefault("download", None)

from paddlenlp.trainer import Trainer, TrainingArguments  # noqa: E402
from paddlenlp.transformers import ErnieConfig, ErnieForSequenceClassification  # noqa: E402


class Texts(paddle.io.Dataset):
    tokens = np.random.default_rng(0).integers(1, 50, (1600, 24))

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return {"input_ids": self.tokens[index], "labels": self.tokens[index, :1] % 2}

    def __len__(self) -> int:
        return len(self.tokens)


start = time.perf_counter()
paddle.seed(0)
config = ErnieConfig(vocab_size=50, hidden_size=128, num_hidden_layers=4, num_attention_heads=4, intermediate_size=512)
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, num_train_epochs=1, learning_rate=5e-5, logging_steps=40, device="cpu", report_to=[], disable_tqdm=True
    )
    trainer = Trainer(ErnieForSequenceClassification(config), args=arguments, train_dataset=Texts())
    trainer.train()
print("result: losses", *(f"{entry['loss']:.4f}" for entry in trainer.state.log_history if "loss" in entry))
print(f"took {time.perf_counter() - start:.2f} s")
