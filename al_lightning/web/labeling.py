"""What the page's requests do to a job, apart from HTTP."""

import io
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from al_lightning.features.images import open_image
from al_lightning.labels.ids import Ids
from al_lightning.labels.ledger import Ledger, Reply
from al_lightning.labels.records import QuestionRecord, Submission
from al_lightning.labels.store import LabelStore
from al_lightning.tasks import TASKS, Classification
from al_lightning.tasks.classes import Classes
from al_lightning.web import views
from al_lightning.web.forms import form_of
from al_lightning.web.leases import Leases, Visit, in_order
from al_lightning.web.views import Json

SOURCE = "BrowserOracle"


class Labeling:
    """The server's own copy of the job. Any thread may call it.

    Args:
        on_need: Is told how many open questions it takes to keep every page full.

    Attributes:
        status: What the run has last said of itself. ``PageServer.tell`` lists the keys.
        last_visit: When a page last asked for news, by ``time.monotonic``.
    """

    def __init__(self, store: LabelStore, leases: Leases, on_need: Callable[[int], None]) -> None:
        self._store, self._leases, self._on_need = store, leases, on_need
        self._job = Ledger(Classification(), Ids(0), store=store)
        self._lock = threading.Lock()
        self._facts: Json = {}
        self._summary: tuple[object, Json] = None, {}
        self.status: Json = {}
        self.last_visit = float("-inf")

    def sync(self, visit: Visit, replies: Sequence[tuple[Reply, int | None]]) -> Json:
        """Store a page's replies, and only then tell it what to show."""
        with self._current() as job:
            refused = self._store_replies(replies)
            pending, status = job.pending(), self.status
            pending = pending[: max(len(pending) - status.get("over_budget", 0), 0)]
            pending = in_order(job, pending, self._facts.get("settings", {}).get("budget", 0))
            offered = [] if status.get("ending") else list(self._presentable(pending))
            offered = list(map(self._with_latest_guess, offered))
            kept, new = self._leases.renew(visit, job, offered)
            self._on_need(self._leases.needed())
            self.last_visit = time.monotonic()
            return {
                "refused": refused,
                "kept": kept,
                "questions": [views.question(job, self._store, record) for record in new],
                "open": len(offered),
                "status": status,
                **self._summarized(),
            }

    def change_classes(self, action: str, names: list[str]) -> Json:
        with self._current() as job:
            with job.changing():
                for each in form_of(job.task).changes(action, names):
                    job.change_classes(action, *each)
            return self._summarized()

    def progress(self) -> Json:
        with self._current() as job:
            return views.progress(job)

    def listing(self, name: str, **options: Any) -> Json:
        with self._current() as job:
            return views.listing(job, self._store, name, **options)

    def picture(self, id_: str, side: int) -> tuple[bytes, str] | None:
        """The content and type of an example's picture. A file is decoded, never sent as it is."""
        with self._lock:
            _, file, stored = self._store.shown(id_)
        try:
            image = (
                open_image(file, at_least=side, levels=self.status.get("levels")) if file else None
            )
        except ValueError:
            image = None
        if image is None:
            return None if stored is None else (stored, "image/webp")
        image.thumbnail((side, side))
        kind = "png" if image.width * image.height <= 128 * 128 else "jpeg"
        image.save(content := io.BytesIO(), kind, quality=90)
        return content.getvalue(), f"image/{kind}"

    @contextmanager
    def _current(self) -> Iterator[Ledger]:
        with self._lock:
            job, before = self._job, self._facts
            with self._store.transaction(write=False):
                job.refresh()
                facts = {"task": job.task.name} | self._store.facts() | self.status.get("facts", {})
                if any(facts.get(key) != before.get(key) for key in ("task", "size", "ids_digest")):
                    kind = TASKS[facts["task"]]
                    job.task, job.ids = kind(Classes(job.records.class_changes)), self._store.ids()
            self._facts = facts
            yield job

    def _summarized(self) -> Json:
        records = self._job.records
        counts = len(records.answers), len(records.class_changes), len(records.data_changes)
        version = *counts, [*records.rounds.values()][-1:]
        if self._summary[0] != (version, self._facts):
            self._summary = (version, self._facts), views.summary(self._job, self._facts)
        return self._summary[1]

    def _presentable(self, pending: list[QuestionRecord]) -> Iterator[QuestionRecord]:
        """The oracle stores a tensor's picture only just after its question."""
        for question in pending:
            mark = Submission(question.id, question.query, SOURCE)
            if mark in self._job.records.submissions or any(self._store.shown(question.id)):
                yield question

    def _with_latest_guess(self, question: QuestionRecord) -> QuestionRecord:
        """A question may wait in the queue while better models are trained."""
        if (latest := self._facts.get("guesses", {}).get(question.id)) is None:
            return question
        guess, confidence, ranking = latest
        return question._replace(guess=guess, confidence=confidence, ranking=ranking)

    def _store_replies(self, replies: Sequence[tuple[Reply, int | None]]) -> list[str]:
        """Returns why any were refused. They don't hold up the others."""
        job, form, valid, refused = self._job, form_of(self._job.task), [], []
        for reply, changes in replies:
            if changes is not None:
                reply = reply._replace(id=job.records.id_now(reply.id, changes))
            try:
                if reply.id not in job.records.asked and reply.id not in job.records.standing:
                    raise ValueError("this job has not asked about it")
                if reply.value is not None:
                    value = form.from_page(reply.value, job.shown(reply.id).text)
                    reply = reply._replace(value=job.fitted(reply.id, value))
                valid.append(reply)
            except ValueError as fault:
                refused.append(f"The answer for {reply.id!r:.80} was not stored: {fault}.")
        # An answer after an undo must find its question open again, so each kind is stored apart.
        for _, same_kind in itertools.groupby(valid, lambda reply: reply.kind):
            job.answer(list(same_kind), live=True)
        return refused
