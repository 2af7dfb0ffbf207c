"""Working across processes, so that one rank's error ends them all and none is left waiting."""

from collections.abc import Callable
from multiprocessing import parent_process
from typing import Any, NamedTuple, TypeVar

import torch.distributed as dist
from lightning.pytorch import Trainer

T = TypeVar("T")
Serve = Callable[[Any], object]


class _Request(NamedTuple):
    content: Any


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
    own_error = None
    while isinstance(message := trainer.strategy.broadcast((result, None)), _Request):
        assert serve is not None
        try:
            serve(message.content)
        except Exception as error:  # rank 0 fails too, and has one more message to send
            own_error = error
    if own_error is not None:
        raise own_error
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
