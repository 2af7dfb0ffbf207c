"""What a model gives for some examples of the pool."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from al_lightning.selectors.remote_rows import RemoteRows, gathered

Values = tuple[Any, ...]  # the fields of an `Embedding` after its indices, or the first two


class Embedding(NamedTuple):
    """A row of features, and of the model's outputs, for each of the ascending ``indices``.

    ``disagreement`` is one column, from passes with dropout.
    """

    indices: np.ndarray
    features: Tensor
    outputs: Tensor | None
    disagreement: Tensor | None = None

    def rows_of(self, indices: Any) -> np.ndarray:
        return np.searchsorted(self.indices, np.asarray(indices, dtype=np.int64))

    def holds(self, indices: Any) -> np.ndarray:
        return np.isin(np.asarray(indices, dtype=np.int64), self.indices)

    def only(self, keep: np.ndarray) -> "Embedding":
        """The rows that the mask ``keep`` marks. Nothing is copied if that is all of them."""
        if keep.all():
            return self
        rows = torch.from_numpy(np.flatnonzero(keep)).to(self.features.device)
        own: Any = self.features
        features: Any = own.only(keep) if isinstance(own, RemoteRows) else own[rows]
        return Embedding(self.indices[keep], features, *rows_at(self[2:], rows))

    def gathered(self) -> "Embedding":
        """With the features that other ranks hold."""
        return self._replace(features=gathered(self.features))


def empty(indices: np.ndarray, values: Values, device: torch.device) -> Embedding:
    """With room for ``indices``, in rows like the given ones."""

    def column(like: Any) -> Any:
        return None if like is None else like.new_empty(len(indices), like.shape[1], device=device)

    return Embedding(indices, *map(column, values))


def joined(parts: list[Embedding], device: torch.device) -> Embedding | None:
    """One embedding from several that have no index in common."""
    if not parts:
        return None
    indices = np.sort(np.concatenate([part.indices for part in parts]))
    whole = empty(indices, parts[0][1:], device)
    for part in parts:
        fill(whole, whole.rows_of(part.indices), part[1:])
    return whole


def fill(whole: Embedding, rows: np.ndarray, values: Values) -> None:
    places = torch.from_numpy(rows).to(whole.features.device)
    for target, part in zip(whole[1:], values, strict=False):
        if isinstance(target, Tensor) and part is not None:
            target.index_copy_(0, places, part.to(target))


def rows_at(values: Values, rows: Any) -> Values:
    return tuple(None if part is None else part[rows] for part in values)
