"""Binary cross-entropy for each class."""

from typing import Any

from torch import Tensor, nn
from typing_extensions import override

from al_lightning.tasks.networks import head_of
from al_lightning.tasks.objective import Objective


class MultiLabelObjective(Objective):
    link = "sigmoid"

    @override
    def start(self, network: nn.Sequential, targets: list[Any]) -> None:
        """Most classes are rare, and a round is too short for a bias to find that out."""
        shares = (self.as_numbers(network, targets).sum(dim=0) + 0.5) / (len(targets) + 1)
        head_of(network).bias.copy_(shares.logit())

    @override
    def forward(self, network: nn.Sequential, inputs: Tensor, targets: Tensor) -> Tensor:
        outputs = network(inputs)
        return self.loss(outputs, targets.to(outputs.dtype))
