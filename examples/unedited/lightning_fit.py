"""Trains a small autoencoder under Lightning's Trainer, with validation and logging."""

import time

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Autoencoder(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(256, 128), nn.GELU(), nn.Linear(128, 64), nn.GELU(), nn.Linear(64, 8))
        self.decoder = nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 256))

    def training_step(self, batch: list[torch.Tensor], _: int) -> torch.Tensor:
        loss = nn.functional.mse_loss(self.decoder(self.encoder(batch[0])), batch[0])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: list[torch.Tensor], _: int) -> None:
        self.log("val_loss", nn.functional.mse_loss(self.decoder(self.encoder(batch[0])), batch[0]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-4)


start = time.perf_counter()
lightning.seed_everything(0)
data = (torch.randn(4608, 6) @ torch.randn(6, 256)).tanh()
trainer = lightning.Trainer(
    max_epochs=15, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False
)
training, validation = DataLoader(TensorDataset(data[512:]), 32, True), DataLoader(TensorDataset(data[:512]), 32)
trainer.fit(Autoencoder(), training, validation)
print("result: losses", *(f"{loss:.4f}" for loss in trainer.callback_metrics.values()))
print(f"took {time.perf_counter() - start:.2f} s")
