"""How a data module finds the labelling job, before, during and after a fit."""

from collections.abc import Sequence
from pathlib import Path

from al_lightning._mailbox import Mailbox
from al_lightning.data.examples import Examples
from al_lightning.labels.ids import Ids
from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import Records
from al_lightning.labels.store import LabelStore
from al_lightning.oracles import Oracle
from al_lightning.tasks import Task


class JobLink:
    """What a job is made from, and the job of the latest fit, which may have run in a worker.

    Attributes:
        oracle: The user's, or None for a simulation.
        mailbox: Brings a spawned worker's job back to the parent process.
    """

    def __init__(
        self, task: Task, oracle: Oracle | None, store: Path | None, ids: Sequence[str] | None
    ) -> None:
        self.task, self.oracle, self.mailbox = task, oracle, Mailbox()
        self._store, self._ids = store, ids
        self._examples: Examples | None = None
        self._job: Ledger | None = None

    @property
    def is_bound(self) -> bool:
        return self._examples is not None

    @property
    def examples(self) -> Examples:
        if self._examples is None:
            raise RuntimeError("The training set isn't known yet. Call `setup('fit')` first.")
        return self._examples

    @property
    def store(self) -> Path | None:
        self.latest_job()
        return self._store

    def bind(self, examples: Examples) -> None:
        self._examples = examples

    def new_job(self, task: Task, store: LabelStore | None = None) -> Ledger:
        examples = self.examples
        return Ledger(task, examples.ids, pool=examples.pool, examples=examples, store=store)

    def job(self) -> Ledger:
        """The latest fit's job or, before any, what the store and the starting labels give."""
        if (job := self.latest_job()) is not None:
            return job
        if self._examples is None:
            return Ledger(self.task, Ids(0))
        job = self.new_job(self.task)
        changes = self.task.classes.changes
        if self._store is not None and self._store.exists():
            with LabelStore(self._store, "read") as job.store:
                changes = job.check()[0]
            job.store = None
        job.add(class_changes=changes)
        job.start_with(self._examples.start, quietly=True)
        return job

    def latest_job(self) -> Ledger | None:
        if (message := self.mailbox.receive()) is not None:
            self._job = Ledger(
                self.task.with_settings(**message["settings"]),
                Ids(message["size"], self._ids),
                pool=message["pool"],
            )
            self._job.take(Records.from_plain(message["records"]).tables())
            self._store = message["store"] and Path(message["store"])
        return self._job

    def hand_over(self, job: Ledger, store: Path | None) -> None:
        self._job, self._store = job, store

    def tell_parent(self) -> None:
        """From a spawned worker, update the parent's copy of this object."""
        if (job := self._job) is not None:
            self.mailbox.send(
                {
                    "records": job.records.to_plain(),
                    "store": self._store and str(self._store),
                    "size": job.ids.size,
                    "settings": job.task.settings,
                    "pool": None if isinstance(job.pool, range) else list(job.pool),
                }
            )
