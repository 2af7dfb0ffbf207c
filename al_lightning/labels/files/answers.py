"""Reading answers from files: all are checked, and all faults listed, before any is stored."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from al_lightning.labels.files import label_studio, one_column
from al_lightning.labels.files.ballot import Ballot, Entry, Source, as_now, plain_news
from al_lightning.labels.files.class_history import ClassHistory, query_classes
from al_lightning.labels.files.folder import (
    ANSWER_SUFFIXES,
    TASKS_SUFFIX,
    is_query_file,
    query_of,
)
from al_lightning.labels.files.label_studio import Export
from al_lightning.labels.files.tables import (
    WORKBOOK_SUFFIXES,
    FileFaults,
    ForeignFile,
    Table,
    parse_table,
    read_text,
)
from al_lightning.labels.job import LabelingJob, Reply
from al_lightning.labels.records import AnswerRecord
from al_lightning.tasks import Task
from al_lightning.tasks.spelling import SKIP_WORDS, Names, looks_rounded, loose

MAX_BYTES = 200_000_000
_QUERY_COLUMNS = {"id", "label", "text", "file", "guess", "annotator"}
_NO_ANSWERS = {"id", "label", "guess", "annotator", "current", "score", "round"}
_UNDECODED = "\ufffd"


class AnswerReader:
    """Gathers the answers of several files, and sets them against what is stored.

    Args:
        ids: The ids that may be answered.
        unknown_id: How to end the sentence about any other id.

    Attributes:
        remarks: What the user should hear of, although it stops nothing.
    """

    def __init__(self, task: Task, ids: Iterable[str], *, unknown_id: str) -> None:
        self.faults: list[str] = []
        self.remarks: list[str] = []
        self.flat_export: Path | None = None
        self._task, self._ids, self._unknown_id = task, Names(ids), unknown_id
        self._classes = ClassHistory(task)
        names = Names([*task.classes.names, *task.classes.former, *SKIP_WORDS])
        self._is_name = cache(lambda cell: bool(names.matches(cell)))
        # Until `news` knows when each was typed, an entry's label is its cell.
        self._entries: list[Entry] = []
        self._guesses: list[Entry] = []
        self._drafts: dict[Path, list[str]] = {}

    def read(self, path: Path, *, expected: Iterable[str] = (), may_stray: bool = False) -> None:
        """Take in one file. Its ids are looked up among ``expected`` first.

        With ``may_stray``, a file that was never meant to hold answers is a remark, and no fault.
        """
        suffix, entries, faults = path.suffix.lower(), len(self._entries), len(self.faults)
        is_tasks = path.name.endswith(TASKS_SUFFIX)
        try:
            self._read(path, Names(expected))
        except FileFaults as error:
            is_meant = suffix in (*ANSWER_SUFFIXES, *WORKBOOK_SUFFIXES) and not is_tasks
            is_foreign = isinstance(error, ForeignFile) and not is_query_file(path)
            if may_stray and (is_foreign or not is_meant):
                self.remarks.append(f"No answer is read from {error.faults[0]}")
            else:
                self.faults += error.faults
            return
        own = self.faults[faults:]
        if may_stray and suffix not in ANSWER_SUFFIXES and own and len(self._entries) == entries:
            self.remarks.append(f"No answer is read from {own[0]}")
            del self.faults[faults:]

    def news(self, job: LabelingJob, *, correct: bool = False) -> list[Reply]:
        """The answers that ``job`` lacks. With ``correct``, they may replace its labels."""
        history = defaultdict(list)
        for row in job.records.answers:
            history[row.id].append(row)
        values, replies = job.values(), []
        for id_, entries in self._by_id(job, history).items():
            if (plain := plain_news(job, entries, history[id_])) is not None:
                replies += plain
                continue
            current = as_now(self._task, values.get(id_))
            ballot = Ballot(job, id_, history[id_], current, correct=correct)
            replies += ballot.news(entries)
            self.faults += ballot.faults
            self.remarks += ballot.remarks
        if self.faults:
            raise FileFaults(self.faults)
        self._remark_on_unanswered(job, {*values, *(reply.id for reply in replies)})
        return replies

    def _read(self, path: Path, expected: Names) -> None:
        # Only ids, labels and names are read, so other cells need not be UTF-8.
        text, suffix = read_text(path, limit=MAX_BYTES, errors="replace"), path.suffix.lower()
        source = Source(path, path.stat().st_mtime, query_of(path.name))
        if suffix == ".json" or (suffix not in ANSWER_SUFFIXES and text.lstrip()[0] in "[{"):
            self._add_export(source, label_studio.read_json(path, text), self._ids.matches)
            return
        table = one_column.answered_beside(path, text, self._is_name) or parse_table(
            path, text, keys=("id", label_studio.KEY), used=("label", "annotator")
        )
        if label_studio.KEY in table.columns:
            find = self._finder(table, label_studio.KEY, expected, rows_repeat=True)
            self._add_export(source, label_studio.read_table(table), find)
        elif "label" in table.columns:
            self._add_typed(source, table, expected)
        else:
            problem = (
                f"the column 'label' is missing from the header row, which has {table.columns}"
            )
            raise ForeignFile([f"{path}: {problem}. Put the answers under that name."])
        self.faults += table.faults

    def _add_typed(self, source: Source, table: Table, expected: Names) -> None:
        path = source.path
        source = source._replace(lists_suspects={"current", "guess"} <= {*table.columns})
        if table.columns[:2] == ["id", "label"]:
            for number, row in table.rows.items():
                table.rows[number] = one_column.unwrapped(row, self._is_name)
        find = self._finder(table, "id", expected, rows_repeat=False)
        blank = []
        for number, row in table.rows.items():
            name, place = row.get("annotator", "").strip() or None, f"row {number}"
            if row["label"].strip():
                self._add(Entry(row["id"], row["label"], source, place, name), find)
                continue
            blank.append(row)
            if row.get("guess", "").strip() and len(ids := expected.matches(row["id"])) == 1:
                self._guesses.append(Entry(ids[0], row["guess"], source, place))
        filled = {
            column: cells
            for column in table.columns
            if column not in _NO_ANSWERS
            and (cells := [row[column] for row in blank if row[column].strip()])
        }
        for column, cells in filled.items():
            if 2 * sum(map(self._is_name, cells)) > len(cells):
                which = f"the column {column!r}" if column else "a column without a name"
                self.remarks.append(
                    f"{path}: {which} holds classes where `label` is empty, and is not read. If "
                    "they are answers, move them into `label`."
                )
                return
        is_untouched = is_query_file(path) and table.rows and {*filled} <= _QUERY_COLUMNS
        if len(blank) == len(table.rows) and not is_untouched and not table.faults:
            self.remarks.append(f"No answer is read from {path}: its column `label` is empty.")

    def _add_export(self, source: Source, export: Export, find: Callable[[str], list[str]]) -> None:
        path, annotations = source.path, export.annotations
        tags, count = label_studio.class_tags(annotations, self._is_name), 0
        self._drafts[path] = list(export.drafts)
        for annotation in annotations:
            self.flat_export = path if annotation.flat else None
            chosen = {tag: annotation.choices[tag] for tag in tags if tag in annotation.choices}
            cells = list(dict.fromkeys(cell for own in chosen.values() for cell in own))
            cells = [self._task.spell(None)] if annotation.is_cancelled else cells
            count += bool(cells)
            if len(cells) == 1:
                place, name = annotation.place, annotation.annotator
                self._add(Entry(annotation.id, cells[0], source, place, name, annotation), find)
            elif cells and not annotation.is_rejected:
                cure = "Choose one" if len(chosen) == 1 else "Name the tag that counts `label`"
                self.faults.append(
                    f"{path}, {annotation.place}: several classes are chosen, {chosen}. {cure}."
                )
        others = sorted({tag for annotation in annotations for tag in annotation.choices})
        if others and not tags:
            self.remarks.append(
                f"No label is read from {path}: none of its tags {others!s:.200} holds a class. "
                f"Use the classes of {label_studio.CONFIG_NAME}."
            )
        elif not count and not (export.is_query and path.name.endswith(TASKS_SUFFIX)):
            reason = "no annotation has a class chosen" if annotations else "it has no annotations"
            self.remarks.append(f"No answer is read from {path}: {reason}.")

    def _finder(
        self, table: Table, column: str, expected: Names, *, rows_repeat: bool
    ) -> Callable[[str], list[str]]:
        """Looks up the ids of a table, which a spreadsheet may have changed."""
        rows = table.rows.values()
        spellings = Counter((row[column], row.get("annotator")) for row in rows)
        repeated = {cell for (cell, _), count in spellings.items() if count > 1 and not rows_repeat}
        # One long number with all its digits shows that none was rounded.
        intact = any(cell.isdecimal() and len(cell.strip("0")) > 15 for cell, _ in spellings)

        def find(cell: str) -> list[str]:
            for ids in (expected, self._ids):
                if not (intact and cell.isdecimal()) and (near := ids.origins(cell)) is not None:
                    # Only a query says for sure that the rounded id was one of ours.
                    is_sure = ids is expected or near == ids.alike(cell) or not looks_rounded(cell)
                    found = near if is_sure or len(near) > 1 else []
                elif cell in repeated and not cell.startswith("'"):
                    found = ids.alike(cell)  # two rows that both read 7 may have been 7 and 007
                else:
                    found = ids.matches(cell)
                if found:
                    return found
            return []

        return find

    def _add(self, entry: Entry, find: Callable[[str], list[str]]) -> None:
        cell, ids, problems = entry.id, find(entry.id), []
        if len(ids) != 1 and looks_rounded(cell):
            problems.append(
                f"a spreadsheet has rounded the id to {cell!r}. Restore all its digits, with an "
                "apostrophe in front"
            )
        elif not ids:
            problems.append(_misspelt(cell, f"unknown id {cell!r:.200}. {self._unknown_id}"))
        elif len(ids) > 1:
            problems.append(
                f"the id {cell!r} could be any of {ids}. Restore it, with an apostrophe in front"
            )
        try:
            self._classes.readings(entry.label)
        except ValueError as error:
            if entry.annotation and entry.annotation.is_rejected:
                return
            problems.append(_misspelt(entry.label, str(error)))
        if entry.annotator and _UNDECODED in entry.annotator:
            problems.append(_misspelt(entry.annotator, ""))
        self.faults += [f"{entry.where}: {problem}." for problem in problems]
        if not problems:
            self._entries.append(entry._replace(id=ids[0]))

    def _by_id(
        self, job: LabelingJob, history: dict[str, list[AnswerRecord]]
    ) -> dict[str, list[Entry]]:
        """The entries with their values, and with one spelling for each person."""
        written, name_of = query_classes(job), self._annotators(job)
        entries = defaultdict(list)
        for entry in self._entries:
            source, name = entry.source, name_of.get(entry.annotator)
            if not self._classes.has_changed:
                (label,) = self._classes.readings(entry.label).values()
                entries[entry.id].append(entry._replace(label=label, annotator=name))
                continue
            since = None if source.query is None else written.get(str(source.query), 0)
            stored = [
                as_now(self._task, row.value)
                for row in history[entry.id]
                if row.source == source.path.name
                or (entry.annotation and row.annotator in (None, name))
                or (source.query is not None and source.query == row.query)
            ]
            if entry.annotation and entry.annotation.updated:
                source = source._replace(saved=entry.annotation.updated)
            try:
                label = self._classes.meant(entry.label, source, since, stored)
                entries[entry.id].append(entry._replace(label=label, annotator=name))
            except ValueError as error:
                self.faults.append(f"{entry.where}: {error}.")
        return entries

    def _annotators(self, job: LabelingJob) -> dict[str | None, str]:
        """Label Studio names a user by a number or an address, and people vary their capitals."""
        stored = dict.fromkeys(row.annotator for row in job.records.answers if row.annotator)
        names = {loose(name): name for name in stored}
        pairs = {(e.annotation.user, e.annotator) for e in self._entries if e.annotation}
        pairs = {(user, address) for user, address in pairs if user and address}
        addresses = Counter(user for user, _ in pairs)
        for user, address in pairs:
            if addresses[user] == 1:  # otherwise they are users of different installs
                keys = loose(str(address)), loose(str(user))
                name = names.get(keys[0]) or names.get(keys[1]) or str(address)
                names = dict.fromkeys(keys, name) | names
        spellings = dict.fromkeys(entry.annotator for entry in self._entries if entry.annotator)
        return {
            name: name if name in stored else names.setdefault(loose(name), name)
            for name in spellings
        }

    def _remark_on_unanswered(self, job: LabelingJob, answered: set[str]) -> None:
        for path, ids in self._drafts.items():
            if unsent := [id_ for id_ in ids if id_ not in answered]:
                self.remarks.append(
                    f"{path}: the tasks of the ids {unsent!s:.200} have only a draft, which is no "
                    "answer. Submit them, and export again."
                )
        overtyped: dict[Path, str] = {}
        for entry in self._guesses:
            if entry.id not in answered and self._is_name(entry.label):
                guesses = [as_now(self._task, q.guess) for q in job.records.asked.get(entry.id, ())]
                readings = self._classes.readings(entry.label).values()
                if not any(value is not None and value in guesses for value in readings):
                    overtyped.setdefault(entry.source.path, entry.where)
        self.remarks += [
            f"{where}: the column `guess` has been changed, but is not read. Move answers into "
            "`label`."
            for where in overtyped.values()
        ]


def _misspelt(cell: str, problem: str) -> str:
    """Blame the encoding, where it has left its marks in ``cell``."""
    if _UNDECODED in cell:
        return f"{cell!r:.80} is not in UTF-8. Save the file as CSV UTF-8"
    return (
        f"{problem}. If ? stands for a lost letter, save as CSV UTF-8" if "?" in cell else problem
    )
