"""The LightningModules that the command trains, one for each task."""

import math
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from typing_extensions import override

from al_lightning.features.stored import Features, sample
from al_lightning.models.networks import Rescale, Standardize, network, suited_to
from al_lightning.quality.head import tune_head
from al_lightning.selectors import Pool
from al_lightning.tasks import Task

_MOST_UNLABELED = 8192  # that help to tune a head
_FEW_LABELS = 2  # per class, below which a head is left free to learn pseudo-labels
_LOG_EVERY = 50  # steps, which is how often the Trainer writes to its loggers
_RIDGES = np.logspace(-5, 2, 15)  # times the number of features
_PEAK = 5.0  # of a rate that falls to 0, over the rate that is held


class Learner(LightningModule):
    """A network on ``pool``, with the settings under ``model``."""

    def __init__(
        self,
        pool: Features,
        task: Task,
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
        self.network = network(self.name, shape, len(task.classes), task.name)
        cast(Standardize, self.network[0]).fit(sample(pool))
        self.loss, self.lr, self.weight_decay = loss, lr, weight_decay
        self._pool, self._tunes = pool, tune and self.name == "linear" and pool.ndim == 2
        self._centre: list[Tensor] = []
        self._strength = 0.0

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    @override
    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, targets = batch
        loss = self._loss(self(inputs), targets)
        for parameter, centre in zip(self.network.parameters(), self._centre, strict=False):
            loss = loss + self._strength / 2 * (parameter - centre).square().sum()
        if (self.global_step + 1) % _LOG_EVERY == 0:  # logging costs as much as a small step
            self.log("train_loss", loss)
        return loss

    @override
    def configure_optimizers(self) -> Any:
        optimizer, steps = self._optimizer(), self.trainer.estimated_stepping_batches
        peak = 1.0 if self.name == "linear" else _PEAK
        falling = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: peak * (1 + math.cos(math.pi * min(step / steps, 1))) / 2
        )
        return [optimizer], [{"scheduler": falling, "interval": "step"}]

    def _optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(), self.lr, weight_decay=self.weight_decay, fused=True
        )

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(outputs, targets)

    @property
    def _head(self) -> nn.Linear:
        return [layer for layer in self.network if isinstance(layer, nn.Linear)][-1]

    @property
    def _labels(self) -> dict[int, Any]:
        return cast(Any, self.trainer).datamodule.al_targets.labels

    @torch.no_grad()
    def _standardized(self, rows: Any) -> Tensor:
        return self.network[0](cast(Tensor, self._pool[rows]).to(self.device)).float()


class Classifier(Learner):
    def on_round_start(self) -> None:
        """Start a linear head where the labels suggest, and choose how near there it must stay."""
        if not self._tunes:
            return
        data = cast(Any, self.trainer).datamodule
        job, labels = data.al_link.job(), self._labels
        size, head = len(self._pool), self._head
        if len(data.al_targets.pseudo.indices) and len(labels) < _FEW_LABELS * len(head.bias):
            self._centre = []  # the pseudo-labels know classes that the labels don't
            return
        others = np.random.default_rng(0).choice(size, min(size, _MOST_UNLABELED), replace=False)
        pool = Pool(
            self._standardized([*labels, *np.setdiff1d(others, [*labels]).tolist()]),
            labeled=range(len(labels)),
            labels=[*labels.values()],
            num_classes=len(head.bias),
        )
        tally, ids = job.tally(), map(job.ids.__getitem__, labels)
        votes = tally.table({id_: row for row, id_ in enumerate(ids) if id_ not in tally.corrected})
        weight, bias, self._strength = tune_head(pool, robust=True, votes=votes)
        head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        self._centre = [parameter.detach().clone() for parameter in head.parameters()]

    @override
    def configure_optimizers(self) -> Any:
        return self._optimizer()


class MultiLabeler(Learner):
    @torch.no_grad()
    def on_round_start(self) -> None:
        """Most classes are rare, and a round is too short for a bias to find that out."""
        labels, bias = self._labels.values(), self._head.bias
        used = torch.tensor([number for label in labels for number in label], dtype=torch.long)
        bias.copy_(((used.bincount(minlength=len(bias)) + 0.5) / (len(labels) + 1)).logit())

    @override
    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs, targets.to(outputs.dtype))


class Regressor(Learner):
    @torch.no_grad()
    def on_round_start(self) -> None:
        """Learn in units of the labels' spread. A linear head starts as the best ridge fit."""
        labels, rescale = self._labels, cast(Rescale, self.network[-1])
        targets = torch.tensor([*labels.values()], dtype=torch.float64)
        rescale.fit(targets)
        if not self._tunes or len(labels) < 3:
            return
        from sklearn.linear_model import RidgeCV

        inputs, head = self._standardized([*labels]).cpu().double(), self._head
        scaled = (targets - rescale.mean.cpu()) / rescale.scale.cpu()
        ridge = RidgeCV(_RIDGES * inputs.shape[1]).fit(inputs.numpy(), scaled.numpy())
        head.weight.copy_(torch.tensor(ridge.coef_).view_as(head.weight))
        head.bias.copy_(torch.tensor(ridge.intercept_).view_as(head.bias))
        # The same penalty, so that training stays there.
        self._centre = [torch.zeros_like(head.weight)]
        self._strength = 2 * float(ridge.alpha_) / targets.numel()

    def embed(self, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        features = self.network[:-2](batch[0])
        return features, self.network[-2:](features)

    @override
    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = outputs - targets.view_as(outputs)
        return (errors / cast(Rescale, self.network[-1]).scale).square().mean()


class Tagger(Learner):
    @override
    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(outputs.flatten(0, 1), targets.flatten())


LEARNERS: dict[str, type[Learner]] = {
    "classification": Classifier,
    "multilabel": MultiLabeler,
    "regression": Regressor,
    "tagging": Tagger,
}
