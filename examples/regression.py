"""Regression on scikit-learn's diabetes table, simulated from its own targets."""

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from sklearn.datasets import load_diabetes
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from al_lightning import ActiveDataModule, MaxiMinSelection


class Regressor(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(10, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, x: Tensor) -> Tensor:
        return 150 + 75 * self.layers(x).squeeze(1)  # in the targets' own units

    def training_step(self, batch: list[Tensor]) -> Tensor:
        x, y = batch
        return nn.functional.mse_loss(self(x), y)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.02)


seed_everything(0)
pool = TensorDataset(*(torch.tensor(part).float() for part in load_diabetes(return_X_y=True)))

data = ActiveDataModule(pool, task="regression", batch_size=64)
selection = MaxiMinSelection(budget=160, query_size=30, audit=70)
Trainer(max_epochs=30, devices=1, callbacks=[selection]).fit(Regressor(), datamodule=data)
