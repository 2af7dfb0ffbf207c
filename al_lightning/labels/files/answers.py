"""Reading answers from files: all are checked, and all faults listed, before any is stored."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from al_lightning.labels.files import label_studio
from al_lightning.labels.files.label_studio import Vote
from al_lightning.labels.files.tables import FileFaults, parse_table, read_text
from al_lightning.labels.job import LabelingJob, Reply
from al_lightning.labels.records import ANSWER, CORRECTION
from al_lightning.tasks import Task
from al_lightning.tasks.base import Value
from al_lightning.tasks.spelling import Names

MAX_BYTES = 200_000_000


class Entry(NamedTuple):
    """One answer, and where it stands."""

    id: str
    label: Value
    path: Path
    place: str

    @property
    def where(self) -> str:
        return f"{self.path}, {self.place}"


class AnswerReader:
    """Gathers the answers of several files, and sets them against what is stored.

    Args:
        ids: The ids that may be answered.
        unknown_id: How to end the sentence about any other id.
    """

    def __init__(self, task: Task, ids: Iterable[str], *, unknown_id: str) -> None:
        self.faults: list[str] = []
        self.remarks: list[str] = []
        self.flat_export: Path | None = None
        self._task, self._ids, self._unknown_id = task, Names(ids), unknown_id
        self._replies: list[Entry] = []
        # Exports overlap, so each annotation counts once, as the latest file read has it.
        self._votes: dict[str, dict[object, Entry]] = defaultdict(dict)

    def read(self, path: Path, *, expected: Iterable[str] = ()) -> None:
        """Take in one file. Its ids are looked up among ``expected`` first."""
        try:
            # Only ids and labels are read, and a damaged one is reported as unknown.
            text = read_text(path, limit=MAX_BYTES, errors="replace")
            if path.suffix.lower() == ".json":
                self._add_votes(path, label_studio.votes_in_json(path, text))
                return
            table = parse_table(path, text, keys=("id", label_studio.KEY), used=("label",))
        except FileFaults as error:
            self.faults += error.faults
            return
        if label_studio.KEY in table.columns:
            self._add_votes(path, label_studio.votes_in_table(table))
        elif "label" in table.columns:
            self._replies += self._typed_replies(path, table.rows, Names(expected))
        else:
            self.faults.append(
                f"{path}: the column 'label' is missing from the header row, which has "
                f"{table.columns}. Put the answers under that name."
            )
        self.faults += table.faults

    def news(self, job: LabelingJob, *, correct: bool = False) -> list[Reply]:
        """The answers that ``job`` lacks. With ``correct``, they may replace its labels."""
        current = {id_: self._as_now(value) for id_, value in job.values().items()}
        # A file still holds an answer after it has been corrected. That is no disagreement.
        earlier = {(row.id, self._as_now(row.value)) for row in job.records.answers if not correct}
        taken: dict[str, Entry] = {}
        for reply in (*self._replies, *self._majorities()):
            if (reply.id, reply.label) in earlier:
                continue
            first = taken.setdefault(reply.id, reply)
            if first.label is None:
                taken[reply.id] = reply
            elif reply.label not in (None, first.label):
                self.faults.append(
                    f"{self._says(reply)} disagrees with {self._task.spell(first.label)!r} in "
                    f"{first.where}. Keep one of the two answers."
                )
        given = []
        for reply in taken.values():
            stored = current.get(reply.id)
            if reply.id in current and reply.label in (None, stored):
                continue
            if stored is not None and not correct:
                self.faults.append(
                    f"{self._says(reply)} disagrees with the stored answer "
                    f"{self._task.spell(stored)!r}. Put that back, or take the new one "
                    "with `al-lightning labels import --correct`."
                )
            corrected = any(
                row.kind == CORRECTION for row in job.records.standing.get(reply.id, ())
            )
            kind = CORRECTION if corrected or stored is not None else ANSWER
            given.append(Reply(reply.id, reply.label, reply.path.name, kind))
        if self.faults:
            raise FileFaults(self.faults)
        return given

    def _as_now(self, value: Value) -> Value:
        """``value``, with any class that has been merged replaced by its heir."""
        return None if value is None else self._task.value(self._task.target(value))

    def _says(self, reply: Entry) -> str:
        return f"{reply.where}: {self._task.spell(reply.label)!r} for id {reply.id!r}"

    def _typed_replies(
        self, path: Path, rows: dict[int, dict[str, str]], expected: Names
    ) -> Iterator[Entry]:
        spellings = Counter(row["id"] for row in rows.values())
        for number, row in rows.items():
            if not row["label"].strip():
                continue
            cell = row["id"]
            # Two rows that both read 7 may have been 7 and 007.
            find = Names.alike if spellings[cell] > 1 else Names.matches
            ids = find(expected, cell) or find(self._ids, cell)
            if reply := self._reply(path, f"row {number}", cell, ids, row["label"]):
                yield reply

    def _add_votes(self, path: Path, votes: Iterable[Vote]) -> None:
        for vote in votes:
            self.flat_export = path if vote.flat else None
            if vote.choices is not None and len(vote.choices) > 1:
                self.faults.append(
                    f"{path}, {vote.place}: several classes are chosen, {vote.choices}. Choose one."
                )
                continue
            label = self._task.spell(None) if vote.choices is None else vote.choices[0]
            if reply := self._reply(path, vote.place, vote.id, self._ids.matches(vote.id), label):
                self._votes[reply.id][vote.annotation or (path, vote.place)] = reply

    def _reply(self, path: Path, place: str, cell: str, ids: list[str], label: str) -> Entry | None:
        problems = []
        if not ids:
            problems.append(f"unknown id {cell!r:.200}. {self._unknown_id}")
        elif len(ids) > 1:
            problems.append(f"the id {cell!r} could be any of {ids}. Restore it, as text")
        try:
            number = self._as_now(self._task.read(label))
        except ValueError as error:
            problems.append(str(error))
        self.faults += [f"{path}, {place}: {problem}." for problem in problems]
        return None if problems else Entry(ids[0], number, path, place)

    def _majorities(self) -> Iterator[Entry]:
        for id_, votes in self._votes.items():
            # Someone who skipped has not voted against those who answered.
            cast = [vote for vote in votes.values() if vote.label is not None] or [*votes.values()]
            counts = Counter(vote.label for vote in cast)
            most = max(counts.values())
            leaders = [label for label, count in counts.items() if count == most]
            if len(leaders) == 1:
                yield next(vote for vote in cast if vote.label == leaders[0])
            else:
                self.remarks.append(
                    f"{cast[0].where}: the annotations of id {id_!r} tie between "
                    f"{sorted(map(self._task.spell, leaders))}, so none counts. Add one more, "
                    "or type the answer into the query's CSV file."
                )
