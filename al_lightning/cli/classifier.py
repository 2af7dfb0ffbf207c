"""The LightningModule that the command trains."""

from typing import cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from typing_extensions import override

from al_lightning.models.networks import Standardize, network, suited_to

_LOG_EVERY = 50  # steps, which is how often the Trainer writes to its loggers


class Classifier(LightningModule):
    def __init__(
        self,
        pool: Tensor,
        classes: int,
        loss: nn.Module,
        *,
        name: str,
        lr: float,
        weight_decay: float,
    ) -> None:
        super().__init__()
        shape = pool.shape[1:]
        self.name = suited_to(shape) if name == "auto" else name
        self.network = network(self.name, shape, classes)
        cast(Standardize, self.network[0]).fit(pool)
        self.loss, self.lr, self.weight_decay = loss, lr, weight_decay

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    @override
    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, targets = batch
        loss = self.loss(self(inputs), targets)
        if (self.global_step + 1) % _LOG_EVERY == 0:  # logging costs as much as a small step
            self.log("train_loss", loss)
        return loss

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(), self.lr, weight_decay=self.weight_decay, fused=True
        )
