"""Setting what files say of an example against what is stored, to find what is new.

Files are read again on every run, they overlap, and they keep answers that have since been
corrected or reopened. Each person has one vote, and a vote is stored once.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from al_lightning.labels.files.folder import ANSWER_SUFFIXES, query_name, query_of
from al_lightning.labels.files.label_studio import Annotation, seconds
from al_lightning.labels.job import LabelingJob, Reply
from al_lightning.labels.records import (
    ANSWER,
    CORRECTION,
    RELABEL,
    REOPENING,
    WITHDRAWAL,
    AnswerRecord,
)
from al_lightning.tasks import Task
from al_lightning.tasks.base import Value

_SENDER = "label-studio"


class Source(NamedTuple):
    """A file, when it was saved, the query that it answers, and whether it lists suspects."""

    path: Path
    saved: float
    query: int | None
    lists_suspects: bool = False


class Entry(NamedTuple):
    """One answer, and where it stands. Only one from Label Studio has an ``annotation``."""

    id: str
    label: Value
    source: Source
    place: str
    annotator: str | None = None
    annotation: Annotation | None = None

    @property
    def where(self) -> str:
        return f"{self.source.path}, {self.place}" if self.place else str(self.source.path)


class Version(NamedTuple):
    """Which annotation a stored row is, and of when. Its ``key`` holds this."""

    number: str | None
    unique_id: str | None
    updated: float


def as_now(task: Task, value: Value) -> Value:
    """``value``, with any class that has been merged replaced by its heir."""
    return None if value is None else task.value(task.target(value))


def plain_news(
    job: LabelingJob, entries: list[Entry], history: list[AnswerRecord]
) -> list[Reply] | None:
    """What a ``Ballot`` would give in the usual case, only faster: one typed answer, asked once."""
    id_, label, source, _, name, annotation = entries[0]
    if len(entries) > 1 or annotation or source.lists_suspects:
        return None
    if not history:
        return [Reply(id_, label, source.path.name, ANSWER, name)]
    is_stored = len(history) == 1 and (history[0].value, history[0].annotator) == (label, name)
    asked_again = any(q.purpose == RELABEL for q in job.records.asked.get(id_, ()))
    return [] if is_stored and not asked_again else None


class Ballot:
    """The answers about one example.

    Args:
        history: All its stored rows.
        current: The value that counts now.
        correct: Whether the files may replace that.
    """

    def __init__(
        self,
        job: LabelingJob,
        id_: str,
        history: list[AnswerRecord],
        current: Value,
        *,
        correct: bool,
    ) -> None:
        def now(rows: Iterable[AnswerRecord]) -> list[AnswerRecord]:
            return [row._replace(value=as_now(job.task, row.value)) for row in rows]

        self.faults: list[str] = []
        self.remarks: list[str] = []
        self._spell, self._correct, self._current = job.task.spell, correct, current
        self._history, self._rows = now(history), now(job.records.standing.get(id_, ()))
        self._corrections = [row.value for row in self._rows if row.kind == CORRECTION]
        questions = job.records.asked.get(id_, ())
        self._pending = [q.query for q in questions if job.records.is_pending(q)]
        self._relabels = [q.query for q in questions if q.purpose == RELABEL]
        self._wants_opinion = any(query in self._relabels for query in self._pending)
        self._can_tie = job.task.has_one_class  # other tasks have a median, or a vote on each part
        self._tie: list[Entry] = []
        self._replies: list[Reply] = []

    def news(self, entries: list[Entry]) -> list[Reply]:
        """What to store. ``entries`` are in the order in which their files were saved."""
        entries = [entry for entry in self._latest(entries) if not self._was_reopened(entry)]
        rejected = [e for e in entries if e.annotation and e.annotation.is_rejected]
        entries = [e for e in entries if not (e.annotation and e.annotation.is_rejected)]
        for entry in rejected:
            self._withdraw(entry, entries)
        truths = [e for e in entries if e.annotation and e.annotation.is_truth and _is_label(e)]
        entries = [entry for entry in entries if entry not in truths]
        overruling = self._agreed([e for e in truths if not self._overrules_already(e)])
        if self._correct and self._rows and not overruling:
            overruling = self._correction(truths or entries)
        if overruling:
            entries = [entry for entry in entries if entry.annotator != overruling.annotator]
        for entry in self._votes(entries, is_settled=bool(truths or overruling)):
            revives = self._corrections[-1:] == [None] and not entry.annotator and _is_label(entry)
            self._add(entry, CORRECTION if revives else ANSWER)
        if overruling:
            self._add(overruling, CORRECTION)
        if self._current is None and not self._replies:
            self._explain(rejected)
        return self._replies

    # Annotations, which have an identity

    def _latest(self, entries: list[Entry]) -> list[Entry]:
        """Each annotation once, in its newest version, unless a newer one is stored."""
        kept = [entry for entry in entries if entry.annotation is None]
        annotated: list[tuple[Entry, Annotation]] = []
        for entry in entries:
            if (new := entry.annotation) is None:
                continue
            copies = [at for at, (_, old) in enumerate(annotated) if _is_same(old, new)]
            if not copies:
                annotated.append((entry, new))
                continue
            at = max(copies, key=lambda at: annotated[at][0].label == entry.label)
            other, old = annotated[at]
            if other.label == entry.label and old.flat != new.flat:
                annotated[at] = (entry, new) if old.flat else (other, old)
            elif not 0 < new.updated < old.updated:
                annotated[at] = entry, new._replace(unique_id=new.unique_id or old.unique_id)
        numbered = {(v.number, row.annotator) for row in self._history if (v := _version(row))}
        for entry, annotation in annotated:
            name = entry.annotator
            if rows := self._rows_of(entry, self._history):
                name = rows[-1].annotator
            elif name and annotation.number and (annotation.number, name) in numbered:
                name = f"{name} (another install)"  # each install numbers its users from 1 too
            numbered.add((annotation.number, name))
            if not rows or not _is_stale(entry.label, annotation, rows):
                kept.append(entry._replace(annotator=name, annotation=annotation))
        return kept

    def _rows_of(self, entry: Entry, rows: list[AnswerRecord]) -> list[AnswerRecord]:
        own = entry.annotation
        return [row for row in rows if own and (other := _version(row)) and _is_same(other, own)]

    def _overrules_already(self, truth: Entry) -> bool:
        rows = [row for row in self._rows_of(truth, self._history) if row.kind == CORRECTION]
        return bool(rows) and rows[-1].value == truth.label

    def _withdraw(self, entry: Entry, others: list[Entry]) -> None:
        """Take back a vote that a reviewer has rejected since it was stored."""
        name = entry.annotator
        if not self._rows_of(entry, self._rows):
            stand_ins = [row for row in self._rows if _may_hold(row, entry)]
            values = {repr(row.value) for row in self._rows if row.annotator is None}
            supported = any(other.label == entry.label for other in others)
            if not stand_ins or values != {repr(entry.label)} or supported or self._corrections:
                return
            name = None
        for row in [row for row in self._rows if row.annotator == name]:
            self._add(entry._replace(label=None, annotator=name), WITHDRAWAL)
            self._rows.remove(row)
        self._current = self._current if self._rows else None
        self.remarks.append(f"{self._says(entry)} was rejected in review, and no longer counts.")

    # Votes

    def _votes(self, entries: list[Entry], *, is_settled: bool) -> list[Entry]:
        groups = defaultdict(list)
        for entry in entries:
            groups[entry.annotator, bool(entry.annotation), self._relabel_of(entry)].append(entry)
        found = [
            self._annotated(name, group) if annotated else self._typed(name, query, group)
            for (name, annotated, query), group in groups.items()
        ]
        votes = [vote for vote in found if vote is not None]
        new = self._not_stored_nameless([vote for vote in votes if _is_label(vote)], entries)
        by_name = [vote for vote in new if vote.annotator]
        has_votes = len(new) < sum(map(_is_label, votes)) or any(map(_version, self._rows))
        is_decided = is_settled or (has_votes and self._current is not None)
        if is_decided or self._wants_opinion or not self._can_tie:
            pass
        elif len(leaders := _leaders(by_name)) > 1 and all(vote.annotation for vote in by_name):
            self._tie, new = leaders, [vote for vote in new if not vote.annotator]
        if not new:
            takes_skips = self._wants_opinion or not (self._rows or self._tie or is_settled)
            return [vote for vote in votes if takes_skips and self._is_due_skip(vote)]
        return self._without_clashes(new)

    def _typed(self, name: str | None, query: int | None, group: list[Entry]) -> Entry | None:
        """One person's new answer. Whoever answers a ``query`` for a second opinion is new."""
        own = self._own_rows(name)
        if query is not None:
            own = [row for row in own if query in (row.query, query_of(row.source))]
            own = [row for row in own if row.kind == ANSWER and row.annotator == name]
        known = self._known(name if query is None else "", own)
        new = [entry for entry in group if entry.label not in known]
        if (entry := self._agreed([entry for entry in new if _is_label(entry)])) is None:
            return new[0] if new and not own else None
        if name is None and self._wants_opinion and entry.source.query is None:
            return entry
        return self._unless_contrary(entry, own)

    def _annotated(self, name: str | None, group: list[Entry]) -> Entry | None:
        """One account's new answer: the commonest of its annotations."""
        own = self._own_rows(name)
        stored = [self._rows_of(entry, self._rows) for entry in group]
        if self._wants_opinion and own:
            for entry, rows in zip(group, stored, strict=True):
                created = entry.annotation.created if entry.annotation else 0
                if not rows and (created > seconds(own[-1].time) if created else any(stored)):
                    return entry
        # Someone who skipped has not voted against an answer.
        winner, *level = _leaders([entry for entry in group if _is_label(entry)] or group)
        if level:
            self._tie = [winner, *level]
            return None
        pairs = zip(group, stored, strict=True)
        if name and any(rows and rows[-1].value != entry.label for entry, rows in pairs):
            return None if winner.label in (None, own[-1].value) else winner  # it was edited
        if winner.label in self._known(name, own) or (own and not _is_label(winner)):
            return None
        return self._unless_contrary(winner, own)

    def _relabel_of(self, entry: Entry) -> int | None:
        """The query for a second opinion that ``entry`` was typed into. An export spans all."""
        query = entry.source.query
        return query if query in self._relabels and not entry.annotation else None

    def _own_rows(self, name: str | None) -> list[AnswerRecord]:
        """An answer without a name may be anyone's."""
        return [row for row in self._rows if name in (None, row.annotator)]

    def _known(self, name: str | None, own: list[AnswerRecord]) -> list[Value]:
        """A file still holds an answer after it has been corrected. That is no disagreement."""
        values = [row.value for row in own]
        if any(value is not None for value in values):
            values += self._corrections + [self._current] * (name is None)
        return values

    def _unless_contrary(self, entry: Entry, own: list[AnswerRecord]) -> Entry | None:
        earlier = [row.value for row in own if row.value is not None]
        if not earlier or self._current is None or (self._correct and entry.annotator):
            return entry
        is_whole = entry.annotator is None and len(own) == len(self._rows)
        self._refuse(entry, self._current if is_whole else earlier[-1])
        return None

    def _not_stored_nameless(self, new: list[Entry], entries: list[Entry]) -> list[Entry]:
        """Leave out the votes that were stored before they had a name, as release 1 did."""
        nameless = [(e.label, e.source.query) for e in entries if e.annotator is None]
        for row in self._rows:
            held = [entry for entry in new if entry.annotator and _may_hold(row, entry)]
            if not held or row.value is None or (row.value, query_of(row.source)) in nameless:
                continue
            if agreeing := [entry for entry in held if entry.label == row.value]:
                new.remove(min(agreeing, key=lambda e: e.annotation.created if e.annotation else 0))
            elif not self._corrections and not self._correct:
                self._refuse(held[0], row.value)
        return new

    def _without_clashes(self, new: list[Entry]) -> list[Entry]:
        """Only answers that are known to be different people's may disagree."""
        groups = defaultdict(list)
        for entry in new:
            groups[entry.annotator, self._relabel_of(entry)].append(entry)
        votes = {key: vote for key, group in groups.items() if (vote := self._agreed(group))}
        leaders = _leaders([vote for (name, _), vote in votes.items() if name])
        nameless = votes.get((None, None))
        if nameless and leaders and not self._wants_opinion:
            if nameless.label not in [leader.label for leader in leaders]:
                self._agreed([leaders[0], nameless])
            elif len(leaders) == 1:
                del votes[None, None]  # it may be a copy of one of them
        for vote in votes.values():
            if self._wants_opinion and vote.annotator and self._own_rows(vote.annotator):
                self.remarks.append(
                    f"{vote.where}: {vote.annotator!r} has answered id {vote.id!r} before, so this "
                    "takes the place of that answer. Give second opinions to someone else."
                )
        return list(votes.values())

    def _is_due_skip(self, vote: Entry) -> bool:
        """An old skip is no reply to a request for a second opinion."""
        if _is_label(vote) or not self._wants_opinion:
            return not _is_label(vote)
        if vote.annotation is None:
            return vote.source.query in self._pending
        return not 0 < vote.annotation.created < seconds(self._rows[-1].time if self._rows else "")

    # Corrections and reopened examples

    def _correction(self, entries: list[Entry]) -> Entry | None:
        """What replaces or confirms the label. A person who has voted only changes their vote."""
        labels = [entry for entry in entries if _is_label(entry)]
        if typed := [e for e in labels if not e.annotator and not e.annotation]:
            verdict = self._agreed(typed)
        elif len(leaders := _leaders(labels)) == 1:
            verdict, own = leaders[0], self._own_rows(leaders[0].annotator)
            has_voted = verdict.annotator and own and not self._corrections
            verdict = None if has_voted and not verdict.source.lists_suspects else verdict
        else:
            return None
        if verdict is None or verdict.label != self._current:
            return verdict
        return verdict if verdict.source.lists_suspects and not self._corrections else None

    def _was_reopened(self, entry: Entry) -> bool:
        """Whether this is an answer that a reopening has set aside, and no new one like it."""
        ends = [at for at, row in enumerate(self._history) if row.kind == REOPENING]
        past = self._history[: ends[-1]] if ends else []
        alike = [row for row in past if row.value == entry.label and row.kind != REOPENING]
        if not alike or self._rows_of(entry, self._rows):
            return False
        source, reopened = entry.source, seconds(self._history[ends[-1]].time)
        if self._rows_of(entry, alike):
            return True
        if entry.annotation and entry.annotation.created:
            return entry.annotation.created < reopened
        if source.query is not None and not entry.annotation:
            answered = [row.query for row in self._rows]
            return source.query not in (*self._pending, *answered)
        if source.saved < reopened or not (self._pending or self._rows):
            return True
        is_old = any(row.source == source.path.name and row.key is None for row in alike)
        if is_old and not self._rows:
            self.remarks.append(
                f"{self._says(entry)} is what this file said before the example was reopened, so "
                f"it doesn't count. To say it again, type it into {query_name(self._pending[-1])}."
            )
        return is_old

    # Results

    def _add(self, entry: Entry, kind: str) -> None:
        own, key = entry.annotation, None
        if own and (own.number or own.unique_id):
            serial = len(self._history) + len(self._replies)
            key = json.dumps([_SENDER, entry.id, serial, own.number, own.unique_id, own.updated])
        name, duration = entry.source.path.name, own.duration if own else None
        duration = None if kind == WITHDRAWAL else duration
        self._replies.append(
            Reply(entry.id, entry.label, name, kind, entry.annotator, duration, key)
        )

    def _agreed(self, entries: list[Entry]) -> Entry | None:
        """The first entry. Any other that differs from it is a fault."""
        self.faults += [
            f"{self._says(entry)} disagrees with {self._spell(entries[0].label)!r} in "
            f"{entries[0].where}. Keep one of the two answers or, if they are different people's, "
            "name each in a column `annotator`."
            for entry in entries
            if entry.label != entries[0].label
        ]
        return entries[0] if entries else None

    def _refuse(self, entry: Entry, stored: Value) -> None:
        self.faults.append(
            f"{self._says(entry)} disagrees with the stored answer {self._spell(stored)!r}. Put "
            "that back, or take the new one with `al-lightning labels import --correct`."
        )

    def _explain(self, rejected: list[Entry]) -> None:
        """Say why the example has no label, although a file holds one."""
        if self._tie:
            self.remarks.append(
                f"{self._tie[0].where}: the annotations of id {self._tie[0].id!r} tie between "
                f"{sorted(self._spell(entry.label) for entry in self._tie)}, so none counts. Add "
                "one more, or type the answer into the query's CSV file."
            )
        elif rejected:
            self.remarks.append(
                f"{self._says(rejected[0])} was rejected in review, so it doesn't count. Annotate "
                "the task again."
            )

    def _says(self, entry: Entry) -> str:
        return f"{entry.where}: {self._spell(entry.label)!r} for id {entry.id!r}"


def _is_label(entry: Entry) -> bool:
    return entry.label is not None


def _leaders(entries: list[Entry]) -> list[Entry]:
    """The first entry of each commonest label."""
    counts = Counter(repr(entry.label) for entry in entries)
    firsts = {repr(entry.label): entry for entry in reversed(entries)}
    most = max(counts.values(), default=0)
    return [firsts[label] for label, count in counts.items() if count == most]


def _version(row: AnswerRecord) -> Version | None:
    return None if row.key is None else _version_in(row.key)


@lru_cache(maxsize=4096)
def _version_in(key: str) -> Version | None:
    return Version(*json.loads(key)[3:]) if key.startswith(f'["{_SENDER}"') else None


def _is_same(one: Annotation | Version, other: Annotation) -> bool:
    if one.unique_id and other.unique_id:
        return one.unique_id == other.unique_id
    return one.number is not None and one.number == other.number


def _is_stale(label: Value, annotation: Annotation, rows: list[AnswerRecord]) -> bool:
    """Whether an annotation is from an export that is older than its stored ``rows``."""
    last = _version(rows[-1])
    if last and last.updated and annotation.updated and last.updated != annotation.updated:
        return annotation.updated < last.updated
    if rows[-1].kind == WITHDRAWAL:
        unchanged = any(row.value == label for row in rows)
        return unchanged and annotation.flat and not annotation.is_rejected
    return rows[-1].value != label and any(row.value == label for row in rows)


def _may_hold(row: AnswerRecord, entry: Entry) -> bool:
    """Whether ``row`` may be this very answer, stored without its name."""
    if row.annotator is not None or row.key is not None:
        return False
    query, annotation = query_of(row.source), entry.annotation
    if annotation and annotation.created > seconds(row.time) + 1 > 1:
        return False
    if row.source == entry.source.path.name or (query is not None and query == entry.source.query):
        return True
    # Each export has a name of its own.
    suffixes = ANSWER_SUFFIXES if annotation and annotation.created else ".json"
    return annotation is not None and query is None and row.source.lower().endswith(suffixes)
