"""Networks over the features of a text's words, as ``[texts, words, d]`` padded with zeros."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from typing_extensions import override

from al_lightning.tasks.networks import Standardize, scale_logits
from al_lightning.tasks.objective import Objective
from al_lightning.tasks.tagging.spans import IGNORED

_HIDDEN, _LOOSENED = 128, 0.25


class StandardizeWords(Standardize):
    """Leaves the padding at zero."""

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs) * inputs.any(dim=-1, keepdim=True)


class Neighbors(nn.Module):
    """Puts the word before and the word after beside each one, which shows where spans begin."""

    def forward(self, words: Tensor) -> Tensor:
        padded = nn.functional.pad(words, (0, 0, 1, 1))
        return torch.cat([padded[:, :-2], words, padded[:, 2:]], dim=2)


class TaggingObjective(Objective):
    pool_batch_size = 1  # each text is a batch of words already

    @override
    def default_network(self, shape: Sequence[int]) -> str:
        return "mlp"

    @override
    def network(self, name: str, shape: Sequence[int]) -> nn.Sequential:
        size, body = math.prod(shape), []
        if name == "mlp":  # without a bias, the hidden layer leaves padding at zero
            size, body = _HIDDEN, [nn.Linear(size, _HIDDEN, bias=False), nn.ReLU(), nn.Dropout(0.3)]
        head = nn.Linear(3 * size, self.width)
        return nn.Sequential(StandardizeWords(shape), *body, Neighbors(), head)

    @override
    def loosen(self, network: nn.Sequential) -> None:
        """It knows its labels by heart. Smaller logits give the same tags, with some doubt."""
        scale_logits(network, _LOOSENED)

    @staticmethod
    @override
    def collate(examples: list[Any]) -> tuple[Tensor, Tensor]:
        words, tags = map(list, zip(*examples, strict=True))
        return pad_sequence(words, True), pad_sequence(tags, True, IGNORED)

    @override
    def forward(self, network: nn.Sequential, inputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(network(inputs).flatten(0, 1), targets.flatten())
