"""The interface of an oracle, and how a job's questions go through it and come back answered."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from al_lightning.formats.tables import table_bytes
from al_lightning.labels.ledger import Ledger, Reply
from al_lightning.labels.records import RELABEL, QuestionRecord, Submission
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
        answered_by: For a second opinion, the annotator of each answer so far, or None where it
            has no name. Put it to someone else.
    """

    index: int
    id: str
    query: int
    guess: str | None = None
    confidence: float | None = None
    answered_by: tuple[str | None, ...] = ()


@dataclass(frozen=True)
class Answer:
    """A label with the name of who gave it: a person, an LLM or a rule.

    An oracle may return one in place of a bare label, or a list of them for several votes.
    """

    label: Any
    annotator: str | None = field(default=None, kw_only=True)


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

        A label is a class number or name (or what another task takes), an ``Answer``, or None for
        a skip. Leave out what is still unanswered.
        """

    def wait(self, backlog: Backlog) -> bool:
        """Sleep for a while and return True to have ``collect`` called again.

        By default it returns False: the run trains on the labels that have come, or else ends.
        """
        return False

    def demand(self, backlog: Backlog) -> int:
        """How many more questions to choose now. By default, one query at a time."""
        return 0 if backlog.open > backlog.audit or backlog.fresh else backlog.query_size

    def can_ask_again(self, index: int, answered_by: Sequence[str | None]) -> bool:
        """Whether someone else could give a second opinion on this example."""
        return True

    def progress(self, done: int, total: int) -> None:  # noqa: B027
        """Called after each batch of a pass over the pool."""

    def instructions(self, questions: Sequence[Question]) -> str:
        """What to tell the user when the run ends with these questions open."""
        return f"Waiting for {len(questions)} labels. Run this again once they have come."

    def open(self, job: Ledger) -> None:  # noqa: B027
        """Called when a fit starts, before any question."""

    def close(self) -> None:  # noqa: B027
        """Called when the fit ends, also after an error."""

    @property
    def name(self) -> str:
        """What the store calls this oracle. Open questions are submitted anew to another name."""
        return type(self).__name__


def ask(oracle: Oracle, job: Ledger, records: Sequence[QuestionRecord]) -> None:
    """Submit those of the stored questions that the oracle hasn't had, and store its answers."""
    marks = [Submission(record.id, record.query, oracle.name) for record in records]
    questions = questions_of(job, records)
    unsent = [at for at, mark in enumerate(marks) if mark not in job.records.submissions]
    if unsent and type(oracle).submit is not Oracle.submit:
        oracle.submit([questions[at] for at in unsent])
        job.add(submissions=[marks[at] for at in unsent])
    if questions:
        _store(oracle.collect(questions), {q.index: q.id for q in questions}, oracle.name, job)


def questions_of(job: Ledger, records: Sequence[QuestionRecord]) -> list[Question]:
    votes = job.tally().votes if any(record.purpose == RELABEL for record in records) else {}
    return [
        Question(
            job.ids.index(record.id),
            record.id,
            record.query,
            None if record.guess is None else job.task.spell(record.guess),
            record.confidence,
            tuple(vote.annotator for vote in votes.get(record.id, ())),
        )
        for record in records
    ]


def _store(labels: Mapping[int, Any], asked: dict[int, str], source: str, job: Ledger) -> None:
    """Keep every valid answer, and only then complain of the others."""
    if not isinstance(labels, Mapping):
        raise TypeError(
            f"{source}.collect must return a dict from each answered question's `index` to its "
            f"label, but returned {labels!r}."
        )
    replies, faults = [], []
    for key, label in labels.items():
        index = key.item() if hasattr(key, "item") else key
        if index not in asked:  # a service may list its old answers too
            is_index = isinstance(index, int) and 0 <= index < job.ids.size
            if not (is_index and job.ids[index] in job.records.standing):
                faults.append(f"for index {index!r}, the answer {label!r:.80} was not asked for")
            continue
        for answer in as_answers(label):
            try:
                value = None if answer.label is None else job.task.parse(answer.label)
                value = job.fitted(asked[index], value)
                name = None if answer.annotator is None else str(answer.annotator)
                replies.append(Reply(asked[index], value, source, annotator=name or None))
            except ValueError as fault:
                faults.append(f"for index {index!r}, {fault}")
    try:
        job.answer(replies)
    except LabelStoreError as error:
        rows: list[Any] = [(reply.id, job.task.spell(reply.value)) for reply in replies]
        header: tuple[str, ...] = ("id", "label")
        if any(reply.annotator for reply in replies):
            rows = [(*row, reply.annotator) for row, reply in zip(rows, replies, strict=True)]
            header += ("annotator",)
        table = table_bytes(header, rows).decode("utf-8-sig").replace("\r\n", "\n")
        raise LabelStoreError(
            f"{error} Earlier answers are safe. So that these last ones aren't bought again, "
            f"save them as a CSV file for `al-lightning labels import`:\n{table.rstrip()}"
        ) from error
    if faults:
        what = "an unknown class" if job.task.has_one_class else "a bad label"
        raise ValueError(
            f"The oracle returned {what}: {'; '.join(faults)}. Return {job.task.expected}, or "
            f"None to skip. The other {len(replies)} answers were kept."
        )


def as_answers(label: Any) -> Sequence[Answer]:
    if isinstance(label, list | tuple) and label and all(isinstance(a, Answer) for a in label):
        return label
    return [label if isinstance(label, Answer) else Answer(label)]
