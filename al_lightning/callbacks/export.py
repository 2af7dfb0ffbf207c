"""The whole data set with its labels, from a fit that is running or has ended."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.seed import isolate_rng

from al_lightning.callbacks.checkpoint import Progress
from al_lightning.callbacks.model import DistributedModel, probed
from al_lightning.data import ActiveDataModule
from al_lightning.features.embedder import Embed
from al_lightning.features.sharding import sharded_layers
from al_lightning.job.job import LabelingJob
from al_lightning.job.labeler import Labeler, Piece
from al_lightning.job.plan import Plan
from al_lightning.job.pool_view import scanned
from al_lightning.labels.store import LabelStore


class Exporter(NamedTuple):
    """What outlasts a fit, which is none of its embeddings."""

    trainer: Trainer
    data: ActiveDataModule
    plan: Plan
    embed: Embed | None
    progress: Progress

    def write(
        self, path: str | os.PathLike[str], columns: Mapping[str, Sequence[Any]] | None
    ) -> None:
        """On rank 0 alone, and from a copy of the store."""
        if not self.trainer.is_global_zero:
            return
        link = self.data.al_link
        with LabelStore(link.store, "copy") as store:
            if link.store is None:
                store.add(**link.snapshot().records.tables())
            ledger = link.new_ledger(link.examples.task, store)
            ledger.refresh()
            job = LabelingJob.of_ledger(ledger)
            job.set_plan(self.plan)
            job.write_dataset(path, lambda indices: self._pieces(job, indices), columns)

    def _pieces(self, job: LabelingJob, indices: np.ndarray) -> Iterable[Piece]:
        trainer, ledger, task = self.trainer, job.ledger, self.data.al_link.examples.task
        if not len(indices):
            return
        if ledger.task.classes.identities != task.classes.identities:
            raise ValueError(
                "Classes were added or merged after this model was trained, so its labels would "
                "be out of date. Run again with the new classes, and export then."
            )
        if sharded_layers(module := trainer.lightning_module):
            raise RuntimeError(
                "One rank can't run a sharded model. Load its weights into a plain one, and pass "
                "its outputs to `ask` of a `LabelingJob` on the same store. Then export that."
            )
        with isolate_rng(), ExitStack() as cleanup:
            if module.device != trainer.strategy.root_device:  # as Lightning leaves it after a fit
                cleanup.callback(module.to, module.device)
                module.to(trainer.strategy.root_device)
            embedder = probed(trainer, self.data, self.plan, self.embed)
            model = DistributedModel(trainer, embedder, lambda: self.progress.weights, alone=True)
            labeler = Labeler(model, ledger, task, self.plan.prior)
            is_trained = bool(ledger.records.rounds)
            yield from labeler.pieces(indices, scanned(model, indices) if is_trained else None)
