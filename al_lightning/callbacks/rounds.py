"""The rounds of one fit. ``Rounds.after_epoch`` is the loop, from one round's end to the next."""

import dataclasses
import math
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn

from al_lightning.callbacks import checkpoint
from al_lightning.callbacks import lightning_internals as internals
from al_lightning.callbacks.checkpoint import Progress, digest
from al_lightning.callbacks.export import Exporter
from al_lightning.callbacks.job_client import JobClient
from al_lightning.callbacks.model import DistributedModel, probed
from al_lightning.callbacks.reset import RoundReset, copy_weights, weights_checksum
from al_lightning.callbacks.trainer_control import RoundLimits, Stops
from al_lightning.data import ActiveDataModule
from al_lightning.data.loaders import Targets
from al_lightning.features.embedder import Embed
from al_lightning.job.history import Round, history
from al_lightning.job.job import RoundTargets
from al_lightning.job.plan import Plan, derive_seed
from al_lightning.robust import RobustLoss


class Options(NamedTuple):
    """The callback's arguments that are no part of the job's plan."""

    has_seed: bool
    reset: bool
    embed: Embed | None
    log_examples: bool


class Rounds:
    """Makes a Trainer train one round after another. Creating this gets the first one's labels.

    Args:
        cleanup: Undoes all changes to the Trainer.
        publish: Is given the history whenever it changes.
        on_open: Is given what can export the job, as soon as that is open.
        saved: Where an earlier fit left off.
    """

    def __init__(
        self,
        trainer: Trainer,
        plan: Plan,
        options: Options,
        *,
        limits: RoundLimits,
        reset: RoundReset,
        cleanup: ExitStack,
        publish: Callable[[list[Round]], None],
        on_open: Callable[[Exporter], None],
        saved: Progress | None,
    ) -> None:
        self._trainer, self._options, self._publish = trainer, options, publish
        self._data: ActiveDataModule = trainer.datamodule  # type: ignore[attr-defined]
        self._limits, self._reset, link = limits, reset, self._data.al_link
        self._stops = Stops(trainer, self.before_epoch, self.after_epoch)
        self._upcoming: RoundTargets | None = None
        self._epoch_seed = self._batches_done = 0
        self._is_new_round, self._round_started = True, -math.inf

        drawn = plan.seed if options.has_seed else int(torch.randint(2**31, ()))
        seed = saved.seed if saved else trainer.strategy.broadcast(drawn)
        self._progress = Progress(seed, saved.weights if saved else None)
        cleanup.enter_context(isolate_rng())
        embedder = probed(trainer, self._data, plan, options.embed)
        model = DistributedModel(trainer, embedder, lambda: self._progress.weights)
        plan = dataclasses.replace(plan, seed=seed)
        self._client = client = JobClient(trainer, link, model, link.examples.task, plan)
        if trainer.is_global_zero:
            embedder.progress = client.oracle.progress
        client.open(saved, cleanup)
        exporter = Exporter(trainer, self._data, plan, options.embed, self._progress)
        on_open(exporter)
        for callback in internals.callbacks(trainer):
            if hasattr(callback, "on_job_start"):
                callback.on_job_start(trainer, trainer.lightning_module, client.job)
        reset.start(cleanup)
        is_first = not link.snapshot().arrivals()
        self._picked_with = weights_checksum(trainer.lightning_module) if is_first else None
        self._targets, is_resumed = client.start(saved)
        self._stops.install()
        cleanup.callback(self._stops.remove)

        self._saved_position = None
        if saved and is_resumed:
            self._progress = dataclasses.replace(saved)
            self._saved_position = internals.Position(*saved.position)
        on_open(exporter._replace(progress=self._progress))
        reset.progress, self._progress.round = self._progress, self._targets.round
        publish(history(link.snapshot(), self._progress.round - (not self._progress.finished)))
        self._serve(self._targets, self._progress.first_epoch)

    # The loop

    def after_epoch(self) -> bool:
        """If the round has ended: record it, get the next round's labels, and serve them.

        Returns whether the fit ends with nothing left to wait for.
        """
        self._batches_done = 0
        progress = self._progress
        if not (progress.finished or self._stops.requested() or self._limits.reached()):
            return False
        interrupted = self._stops.interrupted()
        if not progress.finished:
            self._validate(force=not interrupted and self._reset.finish_round())
            interrupted = self._stops.interrupted()
            self._record()
        following, is_waiting = None, True
        if not interrupted:
            progress.finished = True
            following, is_waiting = self._client.next_round(self._targets, self._round_started)
        if following is None:
            self._trainer.should_stop = True
            self._publish(history(self._data.al_link.snapshot(), self._targets.round))
        else:
            self._schedule(following, internals.position(self._trainer).epochs)
        return following is None and not is_waiting

    def before_epoch(self) -> None:
        trainer, progress = self._trainer, self._progress
        if self._upcoming is not None:
            self._begin(self._upcoming)
        if self._batches_done:
            self._limits.count_from(progress.first_epoch, progress.first_step)
            self._stops.resume()
        epoch = trainer.current_epoch - progress.first_epoch
        self._epoch_seed = derive_seed(progress.seed, progress.round, epoch, trainer.global_rank)
        if self._is_new_round:
            checkpoint.seed_all(self._epoch_seed, trainer.strategy.root_device)
            self._enter_round()
        checkpoint.seed_all(self._epoch_seed + self._batches_done, trainer.strategy.root_device)

    def after_batch(self, batches_done: int) -> None:
        """Reseed, so that a run can resume here with the same draws."""
        self._batches_done = batches_done
        checkpoint.seed_host(self._epoch_seed + batches_done)

    def after_validation(self) -> None:
        if not self._trainer.sanity_checking:
            self._progress.validated_step = self._trainer.global_step
        self.after_batch(self._batches_done)

    # Starting and resuming

    def begin_afresh(self) -> None:
        """Start a fit that has no past. The module and its optimizers are as the user made them."""
        self._set_round(self._targets)
        self._limits.count_from(0, 0)
        self._trainer.fit_loop.setup_data()

    def pick_up(self) -> None:
        """Go on from a checkpoint or an earlier fit, whose state Lightning has loaded by now."""
        trainer, progress, position = self._trainer, self._progress, self._saved_position
        if position is None:
            epochs = internals.position(trainer).epochs
            self._schedule(self._targets, epochs)
            internals.move_to(trainer, internals.Position(epochs))
            return
        trainer.callback_metrics.update({k: torch.tensor(v) for k, v in progress.metrics.items()})
        internals.move_to(trainer, position)
        self._reset.resume()
        self._batches_done, self._is_new_round = position.batches, False
        if position.batches:
            return  # the limits stay lifted until the epoch is entered, so that it gets its end
        self._limits.count_from(progress.first_epoch, progress.first_step)
        self._stops.resume()
        if self.after_epoch():
            warnings.warn(
                "This run has finished, so there is nothing to train. Raise `budget` to go on.",
                stacklevel=2,
            )

    def snapshot(self, *, with_metrics: bool = True) -> Progress:
        """Reading metrics may wait for the other ranks, which an error may have ended."""
        link = self._data.al_link
        return dataclasses.replace(
            self._progress,
            job=checkpoint.job_state(link.snapshot(), link.examples.sums(), link.store),
            position=list(internals.position(self._trainer)),
            metrics=self._logged_metrics() if with_metrics else {},
        )

    # The steps of the loop

    def _validate(self, *, force: bool) -> None:
        """Lightning validates on a schedule of its own, which may have missed the final model."""
        trainer = self._trainer
        is_stale = force or self._progress.validated_step != trainer.global_step
        if trainer.enable_validation and is_stale:
            internals.validate(trainer)

    def _record(self) -> None:
        trainer, targets = self._trainer, self._targets
        metrics = self._logged_metrics() | _noise_rate(trainer.lightning_module) | targets.metrics
        for extra in _call_hook(trainer, "round_metrics"):
            metrics |= {name: float(value) for name, value in (extra or {}).items()}
        self._client.record_round(targets, metrics, log_examples=self._options.log_examples)
        self._publish(rounds := history(self._data.al_link.snapshot(), targets.round))
        _call_hook(trainer, "on_round_end", rounds[-1])

    def _schedule(self, targets: RoundTargets, first_epoch: int) -> None:
        """Make the next epoch the first of a round. Checkpoints until then are of the last one."""
        self._upcoming = targets
        self._serve(targets, first_epoch)
        self._limits.count_from(first_epoch, self._trainer.global_step)
        self._stops.clear()

    def _serve(self, targets: RoundTargets, first_epoch: int) -> None:
        seed = derive_seed(self._progress.seed, "order", targets.round)
        self._data.al_targets = Targets(targets.labels, seed, first_epoch, targets.pseudo)
        self._limits.fit_to(len(self._data.train_dataloader()))
        internals.drop_train_loader(self._trainer)

    def _set_round(self, targets: RoundTargets) -> None:
        progress, self._targets = self._progress, targets
        progress.round, progress.trained_on = targets.round, digest(targets.labels)
        progress.pseudo_labels = list(targets.pseudo) if len(targets.pseudo.indices) else []
        progress.pseudo_metrics = targets.metrics
        self._client.save_into(progress)

    def _begin(self, targets: RoundTargets) -> None:
        trainer, progress = self._trainer, self._progress
        self._set_round(targets)
        progress.finished, self._upcoming, self._is_new_round = False, None, True
        progress.first_epoch, progress.first_step = trainer.current_epoch, trainer.global_step
        self._reset.begin_round(progress.weights if self._options.reset else None)
        self._limits.count_from(progress.first_epoch, progress.first_step)

    def _enter_round(self) -> None:
        """Only now have all `on_train_start` hooks run, which may load the initial weights."""
        module, self._is_new_round = self._trainer.lightning_module, False
        self._round_started = time.perf_counter()
        if not self._progress.weights:
            self._progress.weights = copy_weights(module)
        picked_with, self._picked_with = self._picked_with, None
        if picked_with is not None and picked_with != weights_checksum(module):
            self._client.forget_untrained()
            warnings.warn(
                "The weights changed in `on_train_start`. Every round starts from the new ones, "
                "but the first query was chosen before that. Load them in `__init__` or `setup`.",
                stacklevel=2,
            )
        _call_hook(self._trainer, "on_round_start")

    def _logged_metrics(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._trainer.callback_metrics.items()}


def _noise_rate(module: nn.Module) -> dict[str, float]:
    """The share of wrong labels, as the module's ``RobustLoss`` estimates it, if it has one."""
    rates = [loss.estimated_noise_rate for loss in module.modules() if isinstance(loss, RobustLoss)]
    return {"noise_rate": statistics.fmean(rates)} if rates else {}


def _call_hook(trainer: Trainer, name: str, *arguments: Any) -> list[Any]:
    """Call a hook of ours on the callbacks that have it, and then on the module."""
    module = trainer.lightning_module
    callbacks = [each for each in internals.callbacks(trainer) if hasattr(each, name)]
    results = [getattr(each, name)(trainer, module, *arguments) for each in callbacks]
    if callable(own := getattr(module, name, None)):
        results.append(own(*arguments))
    return results
