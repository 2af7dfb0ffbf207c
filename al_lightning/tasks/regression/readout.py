"""A regressor's features are gradients, and it may return its head's numbers in other units."""

from torch import Tensor
from typing_extensions import override

from al_lightning.tasks.readout import Readout


class NumberReadout(Readout):
    uses_gradients = True

    @override
    def replaces_logits(self, result: Tensor, logits: Tensor) -> bool:
        return result.numel() == logits.numel()
