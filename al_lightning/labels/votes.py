"""Several answers about an example: whose count, what they come to, and how annotators do."""

import statistics
from collections import defaultdict
from typing import Any, NamedTuple

from al_lightning.labels.records import CORRECTION, AnswerRecord, Records
from al_lightning.tasks import Task
from al_lightning.tasks.base import Value


class Annotator(NamedTuple):
    """Someone's record. Answers without a name are gathered under None.

    Attributes:
        agreement: How often someone else's correction, or else the others' votes, matched theirs.
            None if nobody else has looked at any of their examples.
        seconds: The median time for an answer, where it is known.
    """

    name: str | None
    answers: int
    agreement: float | None
    seconds: float | None


class Dispute(NamedTuple):
    """An example whose votes differ, and that no correction has settled."""

    id: str
    value: Value
    votes: list[tuple[str | None, Value]]


class Tally:
    """The answers that round ``up_to`` may train on, or all of them.

    Attributes:
        votes: For each id, each named person's last label and every nameless one. Skips are none.
        corrected: The value of each id that has a correction, which overrules its votes.
        disputed: The ids with votes that differ, and no correction.
    """

    def __init__(self, records: Records, task: Task, up_to: int | None = None) -> None:
        self.votes: dict[str, list[AnswerRecord]] = {}
        self.corrected: dict[str, Value] = {}
        self.disputed: list[str] = []
        self._task, self._records, self._up_to = task, records, up_to
        for id_, rows in records.standing.items():
            latest: dict[object, AnswerRecord] = {}
            for place, row in enumerate(rows):
                if up_to is None or row.round <= up_to:
                    self.votes[id_] = []
                    if row.kind == CORRECTION:
                        self.corrected[id_] = row.value
                    elif row.value is not None:
                        latest[row.annotator or place] = row
            if latest:
                self.votes[id_] = cast = list(latest.values())
                differ = any(not self._agree(row.value, cast[0].value) for row in cast[1:])
                if differ and id_ not in self.corrected:
                    self.disputed.append(id_)

    def values(self) -> dict[str, Value]:
        """A dispute goes by the trainer's verdict, if that saw all its votes, or by the votes."""
        values = {id_: rows[0].value if rows else None for id_, rows in self.votes.items()}
        verdicts = {
            id_: verdict.value
            for id_ in self.disputed
            for verdict in self._records.verdicts.get(id_, ())
            if verdict.votes == len(self.votes[id_])
            and (self._up_to is None or verdict.round <= self._up_to)
        }
        settled = self.settle() if len(verdicts) < len(self.disputed) else {}
        return values | settled | verdicts | self.corrected

    def settle(self, rows: dict[str, int] | None = None, features: Any = None) -> dict[str, Value]:
        """The consensus on each dispute. ``rows`` places ids in ``features``, if there are any."""
        rows = {id_: row for row, id_ in enumerate(self.votes)} if rows is None else rows
        known = {
            rows[id_]: self._task.target(value)
            for id_, value in self.corrected.items()
            if value is not None and id_ in rows
        }
        targets = self._task.consensus(self.table(rows), known, features)
        return {id_: self._task.value(targets[rows[id_]]) for id_ in self.disputed if id_ in rows}

    def table(self, rows: dict[str, int]) -> list[tuple[int, int, Any]]:
        """The votes on the ids of ``rows``, as row, annotator's number and target."""
        numbers: dict[str | None, int] = {}
        return [
            (
                rows[id_],
                numbers.setdefault(row.annotator, len(numbers)),
                self._task.target(row.value),
            )
            for id_, cast in self.votes.items()
            if id_ in rows
            for row in cast
        ]

    def annotators(self) -> list[Annotator]:
        """The busiest first. Empty while no answer has a name."""
        answers: dict[str | None, list[AnswerRecord]] = defaultdict(list)
        matches: dict[str | None, list[float]] = defaultdict(list)
        is_team = len({row.annotator for cast in self.votes.values() for row in cast}) > 1
        for id_, cast in self.votes.items():
            for row in cast:
                answers[row.annotator].append(row)
                others = [other.value for other in cast if other is not row]
                if self.corrected.get(id_) is not None:
                    by = [r.annotator for r in self._records.standing[id_] if r.kind == CORRECTION]
                    is_own = by[-1] == row.annotator or (by[-1] is None and not is_team)
                    others = others if is_own else [self.corrected[id_]]
                if others:
                    share = statistics.fmean(self._agree(row.value, other) for other in others)
                    matches[row.annotator].append(share)
        found = []
        for name, rows in answers.items() if any(answers) else ():
            times = [row.duration for row in rows if row.duration is not None]
            agreement = statistics.fmean(matches[name]) if matches[name] else None
            found.append(
                Annotator(name, len(rows), agreement, statistics.median(times) if times else None)
            )
        return sorted(found, key=lambda annotator: -annotator.answers)

    def _agree(self, first: Value, second: Value) -> bool:
        return self._task.target(first) == self._task.target(second)
