"""The interface of an oracle, and how a job's questions go through it and come back answered."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from al_lightning.labels.files.tables import table_bytes
from al_lightning.labels.job import LabelingJob, Reply
from al_lightning.labels.records import QuestionRecord, Submission
from al_lightning.labels.store import LabelStoreError


class AwaitingLabels(RuntimeError):
    """The first query is out, and there is nothing to train on until it is answered."""


@dataclass(frozen=True)
class Question:
    """An example to label.

    Attributes:
        index: Its index in the training set.
        id: Its key in the label store, which stays the same from run to run.
        query: The number of the query that it is part of, from 0.
        guess: The name of the class that the model predicts, once there is a trained model.
        confidence: The model's probability for that class.
    """

    index: int
    id: str
    query: int
    guess: str | None = None
    confidence: float | None = None


class Backlog(NamedTuple):
    """Where labelling stands between two rounds.

    Attributes:
        open: How many questions await an answer.
        fresh: How many labels have arrived that no round has trained on.
        audit: How many of the open questions are the audit's, which no round waits for.
    """

    open: int
    fresh: int
    query_size: int
    audit: int = 0


class Oracle(ABC):
    """A source of labels. Subclass it for one that answers later, such as a labelling service.

    Only ``collect`` is required. Every method is called on rank 0 alone.

    Attributes:
        store: Where the labels are stored, unless the data module has a ``store``.
        is_free: Whether answers cost nothing, so that a run needs no store.
        texts: The text to show for each example, if the oracle knows it.
        files: Likewise, the image file.
    """

    store: Path | None = None
    is_free = False
    texts: Sequence[str] | None = None
    files: Sequence[str] | None = None

    def submit(self, questions: Sequence[Question]) -> None:  # noqa: B027
        """Send questions out. Once this has returned, they are never submitted again."""

    @abstractmethod
    def collect(self, questions: Sequence[Question]) -> Mapping[int, Any]:
        """Return the labels that have arrived for these open questions, by ``index``.

        A label is a class number or name, or None for a skip. Leave out what is still unanswered.
        """

    def wait(self, backlog: Backlog) -> bool:
        """Sleep for a while and return True to have ``collect`` called again.

        By default it returns False: the run trains on the labels that have come, or else ends.
        """
        return False

    def demand(self, backlog: Backlog) -> int:
        """How many more questions to choose now. By default, one query at a time."""
        return 0 if backlog.open > backlog.audit or backlog.fresh else backlog.query_size

    def instructions(self, questions: Sequence[Question]) -> str:
        """What to tell the user when the run ends with these questions open."""
        return f"Waiting for {len(questions)} labels. Run this again once they have come."

    def open(self, job: LabelingJob) -> None:  # noqa: B027
        """Called when a fit starts, before any question."""

    def close(self) -> None:  # noqa: B027
        """Called when the fit ends, also after an error."""

    @property
    def name(self) -> str:
        """What the store calls this oracle. Open questions are submitted anew to another name."""
        return type(self).__name__


def ask(oracle: Oracle, job: LabelingJob, records: Sequence[QuestionRecord]) -> None:
    """Submit those of the stored questions that the oracle hasn't had, and store its answers."""
    marks = [Submission(record.id, record.query, oracle.name) for record in records]
    questions = questions_of(job, records)
    unsent = [at for at, mark in enumerate(marks) if mark not in job.records.submissions]
    if unsent and type(oracle).submit is not Oracle.submit:
        oracle.submit([questions[at] for at in unsent])
        job.add(submissions=[marks[at] for at in unsent])
    if questions:
        _store(oracle.collect(questions), {q.index: q.id for q in questions}, oracle.name, job)


def questions_of(job: LabelingJob, records: Sequence[QuestionRecord]) -> list[Question]:
    return [
        Question(
            job.ids.index(record.id),
            record.id,
            record.query,
            None if record.guess is None else job.task.spell(record.guess),
            record.confidence,
        )
        for record in records
    ]


def _store(labels: Mapping[int, Any], asked: dict[int, str], source: str, job: LabelingJob) -> None:
    """Keep every valid answer, and only then complain of the others."""
    if not isinstance(labels, Mapping):
        raise TypeError(
            f"{source}.collect must return a dict from each answered question's `index` to its "
            f"label, but returned {labels!r}."
        )
    replies, faults = [], []
    for key, label in labels.items():
        index = key.item() if hasattr(key, "item") else key
        try:
            if index not in asked:
                is_index = isinstance(index, int) and 0 <= index < job.ids.size
                if is_index and job.ids[index] in job.records.standing:
                    continue  # a service may list its old answers too
                raise ValueError(f"the answer {label!r:.80} was not asked for")
            value = None if label is None else job.task.parse(label)
            replies.append(Reply(asked[index], value, source))
        except ValueError as fault:
            faults.append(f"for index {index!r}, {fault}")
    try:
        job.answer(replies)
    except LabelStoreError as error:
        rows = [(reply.id, job.task.spell(reply.value)) for reply in replies]
        table = table_bytes(("id", "label"), rows).decode("utf-8-sig").replace("\r\n", "\n")
        raise LabelStoreError(
            f"{error} Earlier answers are safe. So that these last ones aren't bought again, "
            f"save them as a CSV file for `al-lightning labels import`:\n{table.rstrip()}"
        ) from error
    if faults:
        raise ValueError(
            f"The oracle returned an unknown class: {'; '.join(faults)}. Return a class number, a "
            f"name from `classes`, or None to skip. The other {len(replies)} answers were kept."
        )
