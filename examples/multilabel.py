"""Multi-label: is a handwritten digit even, is it large, and is it written with a loop?"""

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from al_lightning import ActiveDataModule, MaxiMinSelection

CLASSES = {"even": [0, 2, 4, 6, 8], "large": [5, 6, 7, 8, 9], "loop": [0, 6, 8, 9]}


class Model(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, len(CLASSES)))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        x, y = batch
        return nn.functional.binary_cross_entropy_with_logits(self.layers(x), y)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.02)


seed_everything(0)
pixels, digits = load_digits(return_X_y=True)
blanks = torch.zeros(len(pixels), len(CLASSES))
pool = TensorDataset(torch.tensor(pixels / 16, dtype=torch.float32), blanks)


def oracle(indices: list[int]) -> list[list[str]]:
    """Stands in for people. A 1 or a 3 gets the empty list, which is an answer too."""
    return [[name for name in CLASSES if digits[index] in CLASSES[name]] for index in indices]


data = ActiveDataModule(
    pool, task="multilabel", classes=list(CLASSES), oracle=oracle, batch_size=64
)
selection = MaxiMinSelection(budget=180, query_size=40, audit=60)
Trainer(max_epochs=30, devices=1, callbacks=[selection]).fit(Model(), datamodule=data)
