"""The rounds of one fit. ``Rounds.after_epoch`` is the loop, from one round's end to the next."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.seed import isolate_rng

from al_lightning.callbacks import checkpoint, distributed, review
from al_lightning.callbacks import lightning_internals as internals
from al_lightning.callbacks.checkpoint import Progress, derive_seed, digest
from al_lightning.callbacks.history import Round, StopRule, history
from al_lightning.callbacks.logging import log_round, say
from al_lightning.callbacks.pool_view import PoolView, PropagatedView
from al_lightning.callbacks.query import Queries, QueryPlan
from al_lightning.callbacks.reset import (
    RoundReset,
    copy_weights,
    weights_checksum,
    weights_in_place,
)
from al_lightning.callbacks.scope import SomeCandidates, WholePool
from al_lightning.callbacks.trainer_control import RoundLimits, Stops
from al_lightning.data import ActiveDataModule
from al_lightning.data.loaders import Targets
from al_lightning.features.embedder import Embed, Embedder
from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import AUDIT, RoundRecord
from al_lightning.labels.store import FORMAT_VERSION, LabelStore
from al_lightning.oracles.base import AwaitingLabels
from al_lightning.oracles.simulated import OwnTargets
from al_lightning.propagation.pseudo_labels import PseudoLabels
from al_lightning.selectors import Selector
from al_lightning.selectors.candidates import ENOUGH_PER_PICK
from al_lightning.tasks import Task
from al_lightning.tasks.base import ModelFacts

_LONG_PASS = 2.0  # seconds. A shorter pass over the pool is not worth a remark
_USUAL_CANDIDATES = 20_000


class Plan(NamedTuple):
    """What the user asked of the callback."""

    selector: Selector
    budget: int
    query_size: int
    seed: int | None
    reset: bool
    embed: Embed | None
    stop_rule: StopRule
    pseudo_labels: bool
    prior: Any
    audit: int
    relabel: bool
    candidates: int | None
    log_examples: bool


class Rounds:
    """Nothing is opened or bought until ``start``. ``cleanup`` undoes all changes to the Trainer.

    Args:
        publish: Is given the history whenever it changes.
    """

    def __init__(
        self,
        trainer: Trainer,
        data: ActiveDataModule,
        plan: Plan,
        cleanup: ExitStack,
        publish: Callable[[list[Round]], None],
    ) -> None:
        self._trainer, self._data, self._link = trainer, data, data.al_link
        self._plan, self._cleanup, self._publish = plan, cleanup, publish
        self.limits = RoundLimits(trainer)
        self.reset = RoundReset(trainer, self.limits)
        self._stops = Stops(trainer, self.before_epoch, self.after_epoch)
        self._upcoming: int | None = None
        self._epoch_seed = self._batches_done = 0
        self._picked_with: list[float] | None = None
        self._is_new_round = True
        self._round_started, self._may_suggest = -math.inf, plan.candidates is None
        self.started = False

    # The loop

    def after_epoch(self) -> None:
        """If the round has ended: record it, get the next round's labels, and serve them."""
        self._batches_done = 0
        progress = self._progress
        if not (progress.finished or self._stops.requested() or self.limits.reached()):
            return
        interrupted = self._stops.interrupted()
        seed = derive_seed(progress.seed, "dropout", progress.round)
        self._view.note_training(progress.round, self._labels, seed)
        if not progress.finished:
            self._validate(force=not interrupted and self.reset.finish_round())
            interrupted = self._stops.interrupted()
            self._record()
        if interrupted:
            self._trainer.should_stop = True
            return
        progress.finished = True
        if reason := self._reason_to_stop():
            self._end(f"Stopping before the budget: {reason}.")
        elif (following := self._next_round()) is not None:
            self._make_targets(following)
            self._schedule(following, internals.position(self._trainer).epochs)
        else:
            self._end(self._queries.ending)

    def before_epoch(self) -> None:
        trainer, progress = self._trainer, self._progress
        if self._upcoming is not None:
            self._begin(self._upcoming)
        if self._batches_done:
            self.limits.count_from(progress.first_epoch, progress.first_step)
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

    def probe_model(self) -> Task:
        """Find the head and check it against the task, so that a misfit costs no label."""
        trainer, plan, task, examples = (
            self._trainer,
            self._plan,
            self._link.task,
            self._link.examples,
        )
        task.check_options(pseudo_labels=plan.pseudo_labels, prior=plan.prior, relabel=plan.relabel)
        if hasattr(plan.selector, "check_task"):
            plan.selector.check_task(task.name)
        prepare = partial(internals.prepare_batch, trainer)
        loaders, passes = self._data.al_loaders(), getattr(plan.selector, "dropout_passes", 0)
        self._embedder = Embedder(trainer, loaders, plan.embed, prepare, task, passes)
        width = self._embedder.probe()  # also gives lazy layers their weights
        return examples.fit_to(task, ModelFacts(width, examples.own_targets, self._embedder.loss))

    def start(self, saved: Progress | None) -> None:
        """Open the job, and get the first labels. ``saved`` is where an earlier fit left off."""
        trainer, plan, link = self._trainer, self._plan, self._link
        drawn = int(torch.randint(2**31, ())) if plan.seed is None else plan.seed
        seed = saved.seed if saved else trainer.strategy.broadcast(drawn)
        self._cleanup.enter_context(isolate_rng())
        self._job = link.new_job(self.probe_model())
        self._oracle = link.oracle or OwnTargets(link.examples.reveal)
        self._shared = distributed.SharedJob(trainer, link, self._job)
        log_dir = str(trainer.log_dir or trainer.default_root_dir)  # every rank must ask for it
        self._shared.update(partial(self._open_job, log_dir, saved, seed))
        _call_hook(trainer, "on_job_start")
        spreads = plan.pseudo_labels or plan.prior is not None
        kind = PropagatedView if spreads else PoolView
        self._progress = Progress(seed, saved.weights if saved else None)
        task, scope = self._job.task, self._scope(seed)
        self._view = kind(trainer, self._embedder, self._job, task, self._untrained, scope)
        if trainer.is_global_zero:
            self._embedder.progress = self._oracle.progress
        query_plan = QueryPlan(
            plan.selector,
            plan.budget,
            plan.query_size,
            seed,
            plan.audit,
            plan.relabel,
            plan.candidates,
        )
        self._queries = Queries(trainer, self._shared, self._oracle, self._view, query_plan)
        self._queries.check_budget()
        self._view.prepare(link.examples, prior=plan.prior, pseudo_labels=plan.pseudo_labels)
        self.reset.start(self._cleanup)
        self._stops.install()
        self._cleanup.callback(self._stops.remove)

        self._saved_position = None
        if saved and saved.trained_on == digest(self._job.training_labels(saved.round)):
            self._progress = dataclasses.replace(saved)
            self._saved_position = internals.Position(*saved.position)
            self._view.load_state_dict(saved.propagation)
            scope.load_state_dict(saved.shortlist)
            if not plan.pseudo_labels:
                self._progress.pseudo_labels, self._progress.pseudo_metrics = [], {}
            self._pseudo = PseudoLabels(*self._progress.pseudo_labels or PseudoLabels.none())
            self._labels = self._job.training_labels(saved.round)
        else:  # a new run, or the labels have changed: train on all of them from the start
            self._progress.round = self._first_round()
            self._make_targets(self._progress.round)
        self.reset.progress, self.started = self._progress, True
        self._set_history(self._progress.round - (not self._progress.finished))
        self._serve(self._progress.round, self._progress.first_epoch)

    def begin_afresh(self) -> None:
        """Start a fit that has no past. The module and its optimizers are as the user made them."""
        self._note_targets()
        self.limits.count_from(0, 0)
        self._trainer.fit_loop.setup_data()

    def pick_up(self) -> None:
        """Go on from a checkpoint or an earlier fit, whose state Lightning has loaded by now."""
        trainer, progress, position = self._trainer, self._progress, self._saved_position
        if position is None:
            epochs = internals.position(trainer).epochs
            self._schedule(progress.round, epochs)
            internals.move_to(trainer, internals.Position(epochs))
            return
        trainer.callback_metrics.update({k: torch.tensor(v) for k, v in progress.metrics.items()})
        internals.move_to(trainer, position)
        self.reset.resume()
        self._batches_done, self._is_new_round = position.batches, False
        if position.batches:
            return  # the limits stay lifted until the epoch is entered, so that it gets its end
        self.limits.count_from(progress.first_epoch, progress.first_step)
        self._stops.resume()
        self.after_epoch()
        if progress.finished and self._upcoming is None and not self._queries.waiting:
            warnings.warn(
                "This run has finished, so there is nothing to train. Raise `budget` to go on.",
                stacklevel=2,
            )

    def snapshot(self, *, with_metrics: bool = True) -> Progress:
        """Reading metrics may wait for the other ranks, which an error may have ended."""
        return dataclasses.replace(
            self._progress,
            job=checkpoint.job_state(self._job, self._shared.store),
            position=list(internals.position(self._trainer)),
            metrics=self._logged_metrics() if with_metrics else {},
        )

    def _scope(self, seed: int) -> WholePool:
        plan, job = self._plan, self._job
        if plan.candidates is None or plan.candidates >= len(job.pool):
            return WholePool(job)
        seed = derive_seed(seed, "candidates")
        return SomeCandidates(
            self._trainer, job, size=plan.candidates, query_size=plan.query_size, seed=seed
        )

    def _open_job(self, log_dir: str, saved: Progress | None, seed: int, job: Ledger) -> None:
        earlier, path = self._link.latest_job(), self._link.store
        path = self._shared.store = path or self._default_store(log_dir, saved)
        if path is not None:
            if path.exists():  # an older store is not migrated for a run that it would refuse
                with LabelStore(path, "read") as store:
                    if store.version < FORMAT_VERSION:
                        self._link.new_job(job.task, store).check()
            job.store = self._cleanup.enter_context(LabelStore(path, "train"))
            self._cleanup.callback(setattr, job, "store", None)
        job.open()
        if job.store is not None:
            plan = self._plan
            settings = {"budget": plan.budget, "query_size": plan.query_size, "seed": seed}
            job.store.note(settings=settings | {"selector": {"name": type(plan.selector).__name__}})
        if earlier is not None:
            job.adopt(job.caught_up(earlier.records))
        if saved is not None and saved.job is not None:
            checkpoint.restore_job(job, saved.job)
        self._link.hand_over(job, path)
        self._cleanup.callback(self._oracle.close)
        self._oracle.open(job)
        job.start_with(self._link.examples.start)

    def _default_store(self, log_dir: str, saved: Progress | None) -> Path | None:
        """Labels that cost something always get a store."""
        if self._oracle.is_free:
            return None
        if saved is not None and saved.job is not None and saved.job["store"] is not None:
            return checkpoint.resumed_store_path(saved.job["store"], self._trainer.ckpt_path)
        path = checkpoint.new_store_path(log_dir)
        say(
            f"Labels are stored in {path}. To continue from them in another run, "
            f"pass store={str(path)!r} to the data module."
        )
        return path

    def _first_round(self) -> int:
        """The latest round that has labels, which are bought now if there are none."""
        if not self._job.arrivals():
            self._picked_with = weights_checksum(self._trainer.lightning_module)
        has_labels = self._queries.next_round(-1) is not None
        if has_labels and self._queries.begin(latest := max(self._job.arrivals())):
            return latest
        if distributed.on_any_rank(self._trainer, self._trainer.received_sigterm):
            raise SIGTERMException
        if self._queries.waiting or self._queries.classes_have_changed():
            raise AwaitingLabels(self._queries.ending)
        raise RuntimeError(
            "The oracle skipped every example, so there is nothing to train on. "
            "`al-lightning labels reopen STORE` returns the skips to the pool."
        )

    # The steps of the loop

    def _validate(self, *, force: bool) -> None:
        """Lightning validates on a schedule of its own, which may have missed the final model."""
        trainer = self._trainer
        is_stale = force or self._progress.validated_step != trainer.global_step
        if trainer.enable_validation and is_stale:
            internals.validate(trainer)

    def _record(self) -> None:
        trainer, number = self._trainer, self._progress.round
        metrics = self._logged_metrics() | review.noise_rate(trainer.lightning_module)
        metrics |= self._progress.pseudo_metrics | review.estimate(self._view)
        for extra in _call_hook(trainer, "round_metrics"):
            metrics |= {name: float(value) for name, value in (extra or {}).items()}
        lookalikes = review.lookalikes(self._view, self._labels) if self._shared.store else {}
        suspects = review.suspects(self._view, self._labels, number)
        record = RoundRecord(number, len(self._labels), metrics, suspects)
        self._shared.update(lambda job: job.record_round(record, lookalikes=lookalikes))
        self._set_history(number)
        log = partial(log_round, trainer, self._job, with_examples=self._plan.log_examples)
        distributed.on_rank_zero(trainer, lambda: log(self._history[-1]))
        _call_hook(trainer, "on_round_end", self._history[-1])

    def _reason_to_stop(self) -> str | None:
        """An estimate from part of the audit is too rough to stop on."""
        rule = self._plan.stop_rule
        is_rough = any(question.purpose == AUDIT for question in self._job.pending())
        if str(rule.monitor).startswith("estimated_") and self._plan.audit:
            is_missing = rule.monitor not in self._history[-1].metrics
            return None if is_rough or is_missing else rule.reason(self._history)
        return rule.reason(self._history)

    def _next_round(self) -> int | None:
        """The next one with new labels or, if this round's were changed meanwhile, this again."""
        progress, queries = self._progress, self._queries
        seconds = time.perf_counter() - self._round_started - self._view.seconds
        following = queries.next_round(progress.round)
        if following is not None or queries.waiting:
            self._view.remember()
            self._suggest_candidates(seconds)
        labels = self._job.training_labels(progress.round)
        if following is None and labels and digest(labels) != progress.trained_on:
            following = progress.round
        return following if following is not None and queries.begin(following) else None

    def _suggest_candidates(self, training: float) -> None:
        """Say so once if the pass over the pool has taken longer than the round's ``training``."""
        plan, size, seconds = self._plan, len(self._job.pool), self._view.seconds
        count = max(min(size // 8, _USUAL_CANDIDATES), ENOUGH_PER_PICK * plan.query_size)
        if self._may_suggest and seconds > max(training, _LONG_PASS) and 2 * count <= size:
            self._may_suggest = False
            say(
                f"Embedding the pool of {size:,} took {seconds:.0f} s, most of this round. With "
                f"`candidates={count}`, a round embeds only that many unlabelled examples."
            )

    def _end(self, message: str | None) -> None:
        if message:
            say(message)
        self._trainer.should_stop = True

    def _schedule(self, number: int, first_epoch: int) -> None:
        """Make the next epoch the first of a round. Checkpoints until then are of the last one."""
        self._upcoming = number
        self._serve(number, first_epoch)
        self.limits.count_from(first_epoch, self._trainer.global_step)
        self._stops.clear()

    def _make_targets(self, number: int) -> None:
        """Turn the answers so far into what round ``number`` trains on."""
        if self._job.tally(number).disputed:
            verdicts = review.verdicts(self._view, number)
            self._shared.update(lambda job: job.add(verdicts=verdicts))
        self._labels = self._job.training_labels(number)
        self._pseudo, self._pseudo_metrics = self._view.pseudo_labels(self._labels)
        self._view.forget()

    def _note_targets(self) -> None:
        progress = self._progress
        progress.trained_on, progress.propagation = digest(self._labels), self._view.state_dict()
        progress.pseudo_labels = list(self._pseudo) if len(self._pseudo.indices) else []
        progress.pseudo_metrics = self._pseudo_metrics
        progress.shortlist = self._view.scope.state_dict()

    def _serve(self, number: int, first_epoch: int) -> None:
        seed = derive_seed(self._progress.seed, "order", number)
        self._data.al_targets = Targets(self._labels, seed, first_epoch, self._pseudo)
        self.limits.fit_to(len(self._data.train_dataloader()))
        internals.drop_train_loader(self._trainer)

    def _begin(self, number: int) -> None:
        trainer, progress = self._trainer, self._progress
        progress.round, progress.finished, self._upcoming = number, False, None
        progress.first_epoch, progress.first_step = trainer.current_epoch, trainer.global_step
        self._is_new_round = True
        self._note_targets()
        self.reset.begin_round(progress.weights if self._plan.reset else None)
        self.limits.count_from(progress.first_epoch, progress.first_step)

    def _enter_round(self) -> None:
        """Only now have all `on_train_start` hooks run, which may load the initial weights."""
        module, self._is_new_round = self._trainer.lightning_module, False
        self._round_started = time.perf_counter()
        if not self._progress.weights:
            self._progress.weights = copy_weights(module)
        picked_with, self._picked_with = self._picked_with, None
        if picked_with is not None and picked_with != weights_checksum(module):
            self._view.forget_untrained()
            warnings.warn(
                "The weights changed in `on_train_start`. Every round starts from the new ones, "
                "but the first query was chosen before that. Load them in `__init__` or `setup`.",
                stacklevel=2,
            )
        _call_hook(self._trainer, "on_round_start")

    def _untrained(self) -> AbstractContextManager[bool]:
        return weights_in_place(self._trainer.lightning_module, self._progress.weights)

    def _set_history(self, last_round: int) -> None:
        self._history = history(self._job, last_round)
        self._publish(self._history)

    def _logged_metrics(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._trainer.callback_metrics.items()}


def _call_hook(trainer: Trainer, name: str, *arguments: Any) -> list[Any]:
    """Call a hook of ours on the callbacks that have it, and then on the module."""
    module = trainer.lightning_module
    callbacks = [each for each in internals.callbacks(trainer) if hasattr(each, name)]
    results = [getattr(each, name)(trainer, module, *arguments) for each in callbacks]
    if callable(own := getattr(module, name, None)):
        results.append(own(*arguments))
    return results
