"""Squared error in units of the labels' spread. A linear head starts as the best ridge fit."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from al_lightning.tasks.networks import head_of
from al_lightning.tasks.objective import Objective, Penalty, RoundLabels

_RIDGES = np.logspace(-5, 2, 15)  # times the number of features
_FEWEST_TUNED = 3


class Rescale(nn.Module):
    """Gives outputs of unit variance the mean and the spread of the labels."""

    mean: Tensor
    scale: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("scale", torch.ones(outputs))

    def fit(self, targets: Tensor) -> None:
        spread, mean = torch.std_mean(targets, dim=0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(spread.where(spread > 0, (mean.abs() / 100).where(mean != 0, 1)))

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.float() * self.scale + self.mean


class RegressionObjective(Objective):
    @override
    def network(self, name: str, shape: Sequence[int]) -> nn.Sequential:
        return super().network(name, shape).append(Rescale(self.width))

    @override
    def start(self, network: nn.Sequential, targets: list[Any]) -> None:
        cast(Rescale, network[-1]).fit(torch.tensor(targets, dtype=torch.float64))

    @override
    def as_numbers(self, network: nn.Sequential, targets: list[Any]) -> Tensor:
        rescale = cast(Rescale, network[-1])
        return (
            torch.tensor(targets, dtype=torch.float64) - rescale.mean.cpu()
        ) / rescale.scale.cpu()

    @override
    def tune(self, network: nn.Sequential, labels: RoundLabels) -> Penalty:
        if len(labels.targets) < _FEWEST_TUNED:
            return Penalty()
        from sklearn.linear_model import RidgeCV

        head, scaled = head_of(network), self.as_numbers(network, labels.targets)
        inputs = labels.features(0).cpu().double()
        ridge = RidgeCV(_RIDGES * inputs.shape[1]).fit(inputs.numpy(), scaled.numpy())
        head.weight.copy_(torch.tensor(ridge.coef_).view_as(head.weight))
        head.bias.copy_(torch.tensor(ridge.intercept_).view_as(head.bias))
        # The ridge fit's own penalty, so that training stays there.
        return Penalty([torch.zeros_like(head.weight)], 2 * float(ridge.alpha_) / scaled.numel())

    @override
    def forward(self, network: nn.Sequential, inputs: Tensor, targets: Tensor) -> Tensor:
        outputs = network(inputs)
        errors = (outputs - targets.view_as(outputs)) / cast(Rescale, network[-1]).scale
        return self.loss(errors, torch.zeros_like(errors))
