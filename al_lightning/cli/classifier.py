"""The LightningModule that the command trains."""

from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from typing_extensions import override

from al_lightning.features.stored import Features, sample
from al_lightning.models.networks import Standardize, network, suited_to
from al_lightning.quality.head import tune_head
from al_lightning.robust import RobustLoss
from al_lightning.selectors import Pool

_MOST_UNLABELED = 8192  # that help to tune a head
_LOG_EVERY = 50  # steps, which is how often the Trainer writes to its loggers


class Classifier(LightningModule):
    def __init__(
        self,
        pool: Features,
        classes: int,
        loss: nn.Module,
        *,
        name: str,
        lr: float,
        weight_decay: float,
        tune: bool,
    ) -> None:
        super().__init__()
        shape = pool.shape[1:]
        self.name = suited_to(shape) if name == "auto" else name
        self.network = network(self.name, shape, classes)
        cast(Standardize, self.network[0]).fit(sample(pool))
        self.loss, self.lr, self.weight_decay = loss, lr, weight_decay
        self._features = pool if tune and self.name == "linear" and pool.ndim == 2 else None
        self._centre: list[Tensor] = []
        self._strength = 0.0

    def on_round_start(self) -> None:
        """Start a linear head where the labels suggest, and choose how near there it must stay."""
        if self._features is None:
            return
        data = cast(Any, self.trainer).datamodule
        job, labels = data.al_link.job(), data.al_targets.labels
        labeled, head = (
            torch.tensor(list(labels), dtype=torch.long),
            cast(nn.Linear, self.network[-1]),
        )
        size = len(self._features)
        others = np.random.default_rng(0).choice(size, min(size, _MOST_UNLABELED), replace=False)
        rows = torch.cat([labeled, torch.from_numpy(np.setdiff1d(others, labeled.numpy()))])
        with torch.no_grad():
            inputs = self.network[0](self._features[rows].to(self.device)).float()
        pool = Pool(
            inputs,
            labeled=range(len(labels)),
            labels=[*labels.values()],
            num_classes=len(head.bias),
        )
        tally, ids = job.tally(), map(job.ids.__getitem__, labels)
        votes = tally.table({id_: row for row, id_ in enumerate(ids) if id_ not in tally.corrected})
        robust = isinstance(self.loss, RobustLoss)
        weight, bias, self._strength = tune_head(pool, robust=robust, votes=votes)
        head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        self._centre = [parameter.detach().clone() for parameter in head.parameters()]

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    @override
    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, targets = batch
        loss = self.loss(self(inputs), targets)
        for parameter, centre in zip(self.network.parameters(), self._centre, strict=False):
            loss = loss + self._strength / 2 * (parameter - centre).square().sum()
        if (self.global_step + 1) % _LOG_EVERY == 0:  # logging costs as much as a small step
            self.log("train_loss", loss)
        return loss

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(), self.lr, weight_decay=self.weight_decay, fused=True
        )
