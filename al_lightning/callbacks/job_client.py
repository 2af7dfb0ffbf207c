"""The callback's side of the job, which runs on rank 0. Every rank must call every method."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from al_lightning.callbacks import checkpoint, distributed
from al_lightning.callbacks.checkpoint import Progress, digest
from al_lightning.callbacks.logging import log_round, say
from al_lightning.callbacks.model import DistributedModel
from al_lightning.data.job_link import JobLink
from al_lightning.job.history import history
from al_lightning.job.job import LabelingJob, RoundTargets
from al_lightning.job.plan import Plan
from al_lightning.job.session import Session
from al_lightning.labels.snapshot import Snapshot
from al_lightning.labels.store import FORMAT_VERSION, LabelStore, new_store_path
from al_lightning.oracles.base import AwaitingLabels
from al_lightning.oracles.simulated import OwnTargets
from al_lightning.propagation.pseudo_labels import PseudoLabels
from al_lightning.selectors.candidates import ENOUGH_PER_PICK
from al_lightning.tasks import Task

T = TypeVar("T")
_LONG_PASS = 2.0  # seconds. A shorter pass over the pool is not worth a remark
_USUAL_CANDIDATES = 20_000


class JobClient:
    """After each call, every rank's data module has the job's records.

    Attributes:
        job: On rank 0, once it is open.
    """

    def __init__(
        self, trainer: Trainer, link: JobLink, model: DistributedModel, task: Task, plan: Plan
    ) -> None:
        self._trainer, self._link, self._model = trainer, link, model
        self._task, self._plan = task, plan
        self.oracle = link.oracle or OwnTargets(link.examples.reveal)
        self.job: LabelingJob | None = None
        self._session: Session | None = None
        self._may_suggest = plan.candidates is None and plan.max_error is None

    def open(self, saved: Progress | None, cleanup: ExitStack) -> None:
        """Open the store, and take in the labels of a checkpoint, of files and of the user."""
        trainer, link = self._trainer, self._link
        log_dir = str(trainer.log_dir or trainer.default_root_dir)  # every rank must ask for it

        def open_job() -> None:
            earlier, path = link.latest(), link.store or self._default_store(log_dir, saved)
            if path is not None and path.exists():
                with LabelStore(path, "read") as store:
                    if store.version < FORMAT_VERSION:  # not migrated for a run that it refuses
                        link.new_ledger(self._task, store).check()
            ledger = link.new_ledger(self._task, cleanup.enter_context(LabelStore(path, "train")))
            ledger.open()
            if earlier is not None:
                ledger.adopt(ledger.caught_up(earlier.records))
            if saved is not None and saved.job is not None:
                checkpoint.restore_job(ledger, saved.job)
            self.job = job = LabelingJob.of_ledger(ledger)
            job.set_plan(self._plan)
            link.hand_over(ledger, path)
            cleanup.callback(lambda: link.hand_over(ledger.snapshot(), path))
            cleanup.callback(self.oracle.close)
            self.oracle.open(ledger)
            ledger.start_with(link.examples.start)

        self._on_rank_zero(open_job)

    def start(self, saved: Progress | None) -> tuple[RoundTargets, bool]:
        """The round to train, and whether it is the one of ``saved``, with the same labels."""

        def first_round(job: LabelingJob) -> tuple[RoundTargets, bool] | BaseException:
            job.use_model(self._model, raw_inputs=self._link.examples.small_inputs)
            self._session = session = Session(job, self.oracle, self._model.is_terminated)
            if saved and saved.trained_on == digest(
                labels := job.ledger.training_labels(saved.round)
            ):
                job.view.load_state_dict(saved.propagation)
                job.view.scope.load_state_dict(saved.shortlist)
                if not (self._plan.pseudo_labels and saved.pseudo_labels):
                    metrics = saved.pseudo_metrics if self._plan.pseudo_labels else {}
                    return RoundTargets(saved.round, labels, PseudoLabels.none(), metrics), True
                pseudo = PseudoLabels(*saved.pseudo_labels)
                return RoundTargets(saved.round, labels, pseudo, saved.pseudo_metrics), True
            has_labels = session.next_round(-1) is not None
            if has_labels and session.begin(latest := max(job.ledger.arrivals())):
                return job.targets(latest), False
            if self._model.is_terminated():
                return SIGTERMException()
            if session.is_waiting:
                return AwaitingLabels(session.ending)
            return RuntimeError(
                "The oracle skipped every example, so there is nothing to train on. "
                "`al-lightning labels reopen STORE` returns the skips to the pool."
            )

        if isinstance(found := self._with_job(first_round), BaseException):
            raise found
        return found

    def record_round(
        self, targets: RoundTargets, metrics: dict[str, float], *, log_examples: bool
    ) -> None:
        def record(job: LabelingJob) -> None:
            job.set_trained(targets.round, targets.labels)
            job.record_round(targets.round, metrics)
            last = history(job.ledger, targets.round)[-1]
            log_round(self._trainer, job.ledger, last, with_examples=log_examples)

        self._with_job(record)

    def next_round(self, last: RoundTargets, started: float) -> tuple[RoundTargets | None, bool]:
        """The next round with new labels or, if the last one's were changed meanwhile, that again.

        Without one, the second result says whether answers are outstanding.
        """

        def following(job: LabelingJob) -> tuple[RoundTargets | None, bool]:
            session = self._session
            assert session is not None
            if job.view.trained_on is not last.labels:  # it was recorded before a restart
                job.set_trained(last.round, last.labels)
            if reason := job.apply_stop_rule(last.round):
                say(f"Stopping before the budget: {reason}.")
                return None, False
            training = time.perf_counter() - started - job.view.seconds
            number = session.next_round(last.round)
            if number is not None or session.is_waiting:
                job.view.remember()
                self._suggest_candidates(job, training)
            labels = job.ledger.training_labels(last.round)
            if number is None and labels and digest(labels) != digest(last.labels):
                number = last.round
            if number is not None and session.begin(number):
                return job.targets(number), False
            if session.ending:
                say(session.ending)
            return None, session.is_waiting

        return self._with_job(following)

    def save_into(self, progress: Progress) -> None:
        """What the job remembers as a round begins. Only rank 0 writes checkpoints."""
        if self.job is not None:
            view = self.job.view
            progress.propagation, progress.shortlist = view.state_dict(), view.scope.state_dict()

    def forget_untrained(self) -> None:
        if self.job is not None:
            self.job.view.forget_untrained()

    def _suggest_candidates(self, job: LabelingJob, training: float) -> None:
        """Say so once if the pass over the pool has taken longer than the round's ``training``."""
        size, seconds = len(job.ledger.pool), job.view.seconds
        count = max(min(size // 8, _USUAL_CANDIDATES), ENOUGH_PER_PICK * self._plan.query_size)
        if self._may_suggest and seconds > max(training, _LONG_PASS) and 2 * count <= size:
            self._may_suggest = False
            say(
                f"Embedding the pool of {size:,} took {seconds:.0f} s, most of this round. With "
                f"`candidates={count}`, a round embeds only that many unlabelled examples."
            )

    def _default_store(self, log_dir: str, saved: Progress | None) -> Path | None:
        """Labels that cost something always get a store."""
        if self.oracle.is_free:
            return None
        if saved is not None and saved.job is not None and saved.job["store"] is not None:
            return checkpoint.resumed_store_path(saved.job["store"], self._trainer.ckpt_path)
        path = new_store_path(Path() if "://" in log_dir else Path(log_dir))  # SQLite needs a disk
        say(
            f"Labels are stored in {path}. To continue from them in another run, "
            f"pass store={str(path)!r} to the data module."
        )
        return path

    def _with_job(self, work: Callable[[LabelingJob], T]) -> T:
        def on_job() -> T:
            assert self.job is not None
            return work(self.job)

        return self._on_rank_zero(on_job)

    def _on_rank_zero(self, work: Callable[[], T]) -> T:
        trainer, link = self._trainer, self._link

        def with_records() -> tuple[T, Any, Path | None]:
            result = work()
            return result, trainer.world_size > 1 and link.snapshot().records.tables(), link.store

        try:
            result, tables, store = distributed.on_rank_zero(
                trainer, with_records, serve=self._model.serve
            )
        except BaseException:
            with suppress(OSError):  # on a full disk, the first error lists the unstored answers
                self._tell_parent()
            raise
        if not trainer.is_global_zero:
            copy = Snapshot(self._task, link.examples.ids, link.examples.pool)
            copy.start = link.examples.start
            copy.take(tables)
            link.hand_over(copy, store)
        self._tell_parent()
        return result

    def _tell_parent(self) -> None:
        if distributed.has_parent(self._trainer):
            self._link.tell_parent()
