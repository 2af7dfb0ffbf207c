"""What each source said of a label before the model was trained on it."""

from typing import Any

import torch
from torch import Tensor

from al_lightning.numerics.sources import Name

MAX_HELD_OUT = 256  # labels that test the sources


class TrackRecord:
    """The sources' scores for the latest labels, by their indices in the data set.

    A source has zeros, which say nothing, for labels that came while it did not exist.
    """

    def __init__(self) -> None:
        self._indices = torch.empty(0, dtype=torch.long)  # newest first
        self._scores: dict[Name, Tensor] = {}

    def add(self, indices: Tensor, scores: dict[Name, Tensor]) -> None:
        """Keep the scores of those ``indices`` that are new."""
        indices, classes = indices.cpu(), next(iter(scores.values())).shape[1]
        if any(kept.shape[1] != classes for kept in self._scores.values()):  # a class was added
            self._indices, self._scores = self._indices[:0], {}
        is_new = ~torch.isin(indices, self._indices)
        for name in self._scores | scores:
            fresh = scores.get(name, torch.zeros(len(indices), classes)).cpu().float()
            earlier = self._scores.get(name, torch.zeros(len(self._indices), classes))
            self._scores[name] = torch.cat([fresh[is_new], earlier])[:MAX_HELD_OUT]
        self._indices = torch.cat([indices[is_new], self._indices])[:MAX_HELD_OUT]

    def held_out(self, indices: Tensor) -> tuple[dict[Name, Tensor], Tensor]:
        """Return the scores that are kept for some of ``indices``, and the positions of those."""
        kept, given = (self._indices.unsqueeze(1) == indices.cpu()).nonzero().T
        return {name: scores[kept] for name, scores in self._scores.items()}, given

    def state_dict(self) -> dict[str, Any]:
        return {"indices": self._indices, "scores": [[*n, s] for n, s in self._scores.items()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._indices = state["indices"].cpu()
        self._scores = {(kind, view): scores.cpu() for kind, view, scores in state["scores"]}
