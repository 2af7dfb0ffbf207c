"""A matrix of features whose rows are on other ranks, and are fetched when they are read."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


class RemoteRows:
    """Stands in for ``Pool.features``. ``features[rows]`` fetches those rows and keeps none.

    Any other use of it as a tensor fetches all rows, once.

    Args:
        keys: What ``fetch`` knows each row by.
        like: A row of the same width, type and device.
        extremes: Finite bounds on the entries.
    """

    def __init__(
        self,
        keys: np.ndarray,
        fetch: Callable[[np.ndarray], Tensor],
        like: Tensor,
        extremes: Tensor,
    ) -> None:
        self._keys, self._fetch, self._like, self._extremes = keys, fetch, like, extremes
        self.shape = torch.Size([len(keys), like.shape[1]])
        self.dtype, self.device, self.is_cpu = like.dtype, like.device, like.is_cpu
        self._whole: Tensor | None = None

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, rows: Any) -> Tensor:
        if self._whole is None and isinstance(rows, Tensor) and rows.ndim == 1:
            return self._fetch(self._keys[rows.cpu().numpy()])
        return self.whole()[rows]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole(), name)

    def aminmax(self) -> tuple[Tensor, ...]:
        return self._extremes.unbind()

    def only(self, keep: np.ndarray) -> "RemoteRows":
        return RemoteRows(self._keys[keep], self._fetch, self._like, self._extremes)

    def whole(self) -> Tensor:
        if self._whole is None:
            self._whole = self._fetch(self._keys)
        return self._whole


def gathered(features: Any) -> Tensor:
    """``features`` as a real tensor."""
    return features.whole() if isinstance(features, RemoteRows) else features
