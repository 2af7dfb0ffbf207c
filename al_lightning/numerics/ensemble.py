"""One prediction for every example: the sum of the sources' scores, weighted by stacking."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from al_lightning.interpolation.distances import BLOCK
from al_lightning.numerics.sources import Name, Source
from al_lightning.numerics.stacking import stack


class Ensemble(NamedTuple):
    """Predicts the rows of a pool, and each held-out label without that label."""

    sources: Mapping[Name, Source]
    weights: Mapping[Name, float]
    loss: float  # on the held-out labels: lower is better

    @classmethod
    def fit(cls, sources: Mapping[Name, Source], likelihoods: Tensor) -> "Ensemble":
        """Weigh the sources by the first held-out labels, whose ``likelihoods`` are ``stack``'s."""
        count = len(likelihoods)
        held_out = torch.stack([source.held_out[:count].cpu() for source in sources.values()])
        initial = torch.tensor([source.initial_weight for source in sources.values()])
        weights, loss = stack(held_out, likelihoods, initial)
        return cls(sources, dict(zip(sources, weights.tolist(), strict=True)), loss)

    def blocks(self, rows: Tensor) -> Iterator[Tensor]:
        """Yield the logits of some of ``rows`` at a time."""
        classes = next(iter(self.sources.values())).held_out.shape[1]
        for block in rows.split(max(1, BLOCK // max(512, classes))):
            yield self._sum({name: s.scores(block) for name, s in self.sources.items()})

    def logits(self, rows: Tensor) -> Tensor:
        """Return ``[rows, K]`` logits, without ever holding two copies of them."""
        table, start = None, 0
        for block in self.blocks(rows):
            if table is None:
                table = block.new_empty(len(rows), block.shape[1])
            table[start : start + len(block)] = block
            start += len(block)
        assert table is not None  # even no rows make one block
        return table

    def held_out_logits(self) -> Tensor:
        """Return the logits of each held-out label's row, from sources that have not seen it."""
        return self._sum({name: source.held_out for name, source in self.sources.items()})

    def _sum(self, scores: Mapping[Name, Tensor]) -> Tensor:
        first, *others = (self.weights[name] * part for name, part in scores.items())
        return sum(others, first)
