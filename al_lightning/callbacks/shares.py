"""A pass over the pool by all ranks, each of which keeps the features that it has computed."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from torch import Tensor

from al_lightning.callbacks import distributed
from al_lightning.features.embedder import Embedder
from al_lightning.features.embedding import Embedding, joined
from al_lightning.selectors.remote_rows import RemoteRows

T = TypeVar("T")
_MESSAGE = 2**18  # numbers that are fetched at a time, since sending them makes copies
_CPU = torch.device("cpu")


class _Summary(NamedTuple):
    """What rank 0 is told of a share: all but its features, which have no columns here."""

    embedding: Embedding
    like: Tensor
    extremes: Tensor


class Shares:
    """The examples embedded so far. Every rank must call every method.

    Attributes:
        indices: Those that were asked for, ascending.
        embedding: On rank 0. With several ranks, its features can be read only in ``on_rank_zero``.
    """

    def __init__(self, trainer: Trainer, embedder: Embedder) -> None:
        self.indices = np.empty(0, dtype=np.int64)
        self.embedding: Embedding | None = None
        self._trainer, self._embedder = trainer, embedder
        self._own: Embedding | None = None

    def add(self, indices: np.ndarray, description: str, seed: int | None = None) -> None:
        """Embed more examples, ascending and all new. ``seed`` is that of any dropout."""
        trainer, count = self._trainer, self._trainer.world_size
        device = trainer.strategy.root_device if count == 1 else _CPU

        def embed() -> None:
            new = self._embedder(indices[trainer.global_rank :: count], description, device, seed)
            self._own = joined([self._own, new], device) if self._own and new else new or self._own

        self.indices = np.union1d(self.indices, indices) if len(self.indices) else indices
        if count == 1:
            embed()
            self.embedding = self._own
            return
        for buffer in trainer.lightning_module.buffers():  # each rank has its own BatchNorm means
            if buffer.is_floating_point() and buffer.is_contiguous():
                dist.broadcast(buffer, src=0)
        distributed.on_every_rank(trainer, embed)
        summaries = [each for each in self._gather(self._summary()) if each]
        self.embedding = self.on_rank_zero(lambda: self._stand_in(summaries), share=False)

    def clear(self) -> None:
        self.indices, self.embedding, self._own = self.indices[:0].copy(), None, None

    def on_rank_zero(self, work: Callable[[], T], *, share: bool = True) -> T:
        """Do ``work``, while the other ranks hand over the rows that it reads.

        They get its result too if ``share`` is set, and otherwise None.
        """
        result: list[Any] = [None]

        def keep() -> Any:
            result[0] = work()
            return result[0] if share else None

        shared = distributed.on_rank_zero(self._trainer, keep, serve=self.serve)
        return shared if share else result[0]

    def serve(self, indices: np.ndarray) -> list[Any]:
        """Send rank 0 the rows that this rank holds, with their positions among ``indices``."""
        if (own := self._own) is None:
            return self._gather(None)
        rows = own.rows_of(indices).clip(max=len(own.indices) - 1)
        places = np.flatnonzero(own.indices[rows] == indices)
        return self._gather((places, own.features[rows[places]]))

    def _summary(self) -> _Summary | None:
        if (own := self._own) is None:
            return None
        rest = own._replace(features=own.features.new_empty(len(own.indices), 0))
        return _Summary(rest, own.features[:1].clone(), torch.stack(own.features.aminmax()))

    def _stand_in(self, summaries: list[_Summary]) -> Embedding | None:
        device = self._trainer.strategy.root_device
        if (whole := joined([summary.embedding for summary in summaries], device)) is None:
            return None
        like = summaries[0].like.to(device)
        extremes = torch.stack(torch.cat([each.extremes for each in summaries]).aminmax())
        rows: Any = RemoteRows(whole.indices, partial(self._fetch, like), like, extremes)
        # Features that aren't finite come whole, so that the error can say which they are.
        return whole._replace(features=rows if extremes.isfinite().all() else rows.whole())

    def _gather(self, value: T) -> list[T]:
        values = [value] * self._trainer.world_size if self._trainer.is_global_zero else None
        dist.gather_object(value, values)
        return values or []

    def _fetch(self, like: Tensor, indices: np.ndarray) -> Tensor:
        features = like.new_empty(len(indices), like.shape[1])
        step = max(1, _MESSAGE // like.shape[1])
        for start in range(0, len(indices), step):
            distributed.request(self._trainer, block := indices[start : start + step])
            for places, rows in filter(None, self.serve(block)):
                features[start + places] = rows.to(features)
        return features
