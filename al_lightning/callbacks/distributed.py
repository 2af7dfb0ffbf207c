"""Working across processes, so that one rank's error ends them all and none is left waiting."""

from collections.abc import Callable
from contextlib import suppress
from multiprocessing import parent_process
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch.distributed as dist
from lightning.pytorch import Trainer

from al_lightning.data.job_link import JobLink
from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import Records

T = TypeVar("T")
Serve = Callable[[Any], object]


class _Request(NamedTuple):
    content: Any


class SharedJob:
    """Rank 0's job has the store. Every other rank has a copy of its records, to read from.

    Attributes:
        store: The path of the store, if there is one.
    """

    def __init__(self, trainer: Trainer, link: JobLink, job: Ledger) -> None:
        self.job = job
        self.store: Path | None = None
        self._trainer, self._link = trainer, link

    def update(self, work: Callable[[Ledger], T], *, serve: Serve | None = None) -> T:
        """Do ``work`` on rank 0, and bring the other ranks up to date. Every rank must call it."""
        job, alone = self.job, self._trainer.world_size == 1
        try:
            result, tables, self.store = on_rank_zero(
                self._trainer,
                lambda: (work(job), alone or job.records.tables(), self.store),
                serve=serve,
            )
        except BaseException:
            with suppress(OSError):  # on a full disk, the first error lists the unstored answers
                self._tell_parent()
            raise
        if isinstance(tables, dict) and not self._trainer.is_global_zero:
            job.records = Records()
            job.take(tables)
        self._link.hand_over(job, self.store)
        self._tell_parent()
        return result

    def _tell_parent(self) -> None:
        if has_parent(self._trainer):
            self._link.tell_parent()


def on_rank_zero(trainer: Trainer, work: Callable[[], T], *, serve: Serve | None = None) -> T:
    """Do ``work`` on rank 0, and give every rank its result or its error.

    Meanwhile the others pass each ``request`` that it makes to ``serve``.
    """
    if trainer.world_size == 1:
        return work()
    try:
        result = work() if trainer.is_global_zero else None
    except Exception as error:
        trainer.strategy.broadcast((None, f"{type(error).__name__}: {error}"))
        raise
    while isinstance(message := trainer.strategy.broadcast((result, None)), _Request):
        assert serve is not None
        serve(message.content)
    result, failure = message
    if failure is not None:
        raise RuntimeError(f"Rank 0 failed with {failure}")
    return result  # type: ignore[return-value]


def request(trainer: Trainer, content: Any) -> None:
    """From within ``on_rank_zero``, have the other ranks call their ``serve``."""
    trainer.strategy.broadcast(_Request(content))


def on_any_rank(trainer: Trainer, decision: bool) -> bool:
    return trainer.strategy.reduce_boolean_decision(decision, all=False)


def has_parent(trainer: Trainer) -> bool:
    """Whether this is the worker that reports back to a ``ddp_spawn`` or ``ddp_fork`` parent."""
    return trainer.local_rank == 0 and parent_process() is not None


def on_every_rank(trainer: Trainer, work: Callable[[], None]) -> None:
    """Do ``work`` on every rank. If it fails on one, it does on all."""
    failures: list[str | None] = [None] * trainer.world_size
    try:
        work()
    except Exception as error:
        dist.all_gather_object(failures, f"Rank {trainer.global_rank} failed with {error!r}")
        raise
    dist.all_gather_object(failures, None)
    if any(failures):
        raise RuntimeError(next(filter(None, failures)))
