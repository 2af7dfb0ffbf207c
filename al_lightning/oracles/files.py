"""An oracle made of people: queries go out as files, and answers come back days later."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typing_extensions import override

from al_lightning._files import write_whole
from al_lightning._strings import compact
from al_lightning.labels.files import label_studio
from al_lightning.labels.files.answers import AnswerReader
from al_lightning.labels.files.class_history import note_query
from al_lightning.labels.files.folder import (
    TASKS_SUFFIX,
    asked_in,
    is_query_file,
    query_name,
    query_of,
    survey,
)
from al_lightning.labels.files.tables import table_bytes
from al_lightning.labels.job import LabelingJob
from al_lightning.labels.records import Shown
from al_lightning.labels.store import STORE_NAME
from al_lightning.oracles.base import Oracle, Question


class FileOracle(Oracle):
    """Write each query into ``folder``, and read the answers from it on the next run.

    Each query is a file such as ``round-000.csv``, to fill in with a spreadsheet, and the same as
    tasks for Label Studio, whose exports are read from the folder too. A file that exists is never
    written to. Unless the data module has a ``store``, the label store lives in the folder.

    Args:
        folder: Where queries and answers are kept.
        texts: The text to show for each example. By default, the example's own, if it has one.
        files: The image file to show for each example. By default, the data set's own files if it
            is an ``ImageFolder``, or else the example saved as a picture in the folder.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        texts: Sequence[str] | None = None,
        files: Sequence[str | os.PathLike[str]] | None = None,
    ) -> None:
        self.folder = Path(folder)
        self.texts = None if texts is None else compact(texts)
        self.files = None if files is None else compact(files, os.fspath)

    @property
    def store(self) -> Path:  # type: ignore[override]
        return self.folder / STORE_NAME

    @override
    def open(self, job: LabelingJob) -> None:
        """Store what people have answered since the last run. A file may answer any query."""
        self._job = job
        stores = {STORE_NAME, job.store.path.name if job.store else STORE_NAME}
        paths, remarks = survey(self.folder, stores=stores)
        numbers = [query_of(path.name) or 0 for path in paths if is_query_file(path)]
        job.first_free_query = max(numbers, default=-1) + 1
        asked = asked_in(job.records)
        reader = AnswerReader(
            job.task,
            job.records.known_ids(),
            unknown_id="No query holds it. Restore the id or, for a label that wasn't asked for, "
            "use `al-lightning labels import`",
        )
        for path in paths:
            reader.read(path, expected=asked(path), may_stray=True)
        with job.changing():
            job.answer(reader.news(job))
        remarks += label_studio.update_config(self.folder, job.task.classes)
        if reader.flat_export and job.pending():
            reader.remarks.append(
                f"{reader.flat_export}: Label Studio leaves skipped tasks out of JSON-MIN and CSV "
                "exports, so they count as unanswered. If any were skipped, export as JSON."
            )
        for remark in (*remarks, *reader.remarks):
            warnings.warn(remark, stacklevel=2)

    @override
    def close(self) -> None:
        vars(self).pop("_job", None)

    @override
    def submit(self, questions: Sequence[Question]) -> None:
        for path, query in self._by_file(questions).items():
            if not path.exists():
                self._write(path, query)

    @override
    def collect(self, questions: Sequence[Question]) -> dict[int, Any]:
        """The folder was read when the run began. A query whose file is lost is written again."""
        self.submit(questions)
        return {}

    @override
    def instructions(self, questions: Sequence[Question]) -> str:
        return (
            f"Waiting for {len(questions)} labels. Fill in the `label` column of "
            f"{' and '.join(map(str, self._by_file(questions)))}, with "
            f"{self._job.task.skip_word!r} where an example can't be labelled. Then run this again."
        )

    def _by_file(self, questions: Sequence[Question]) -> dict[Path, list[Question]]:
        queries = defaultdict(list)
        for question in questions:
            queries[self.folder / query_name(question.query)].append(question)
        return queries

    def _write(self, path: Path, query: list[Question]) -> None:
        classes = self._job.task.classes.names
        shown = [
            self._shown(question, path.with_suffix("") / f"{row:04d}.png")
            for row, question in enumerate(query)
        ]
        images = all(item.file for item in shown)
        if images:
            contents = [str(item.file) for item in shown]
            served = [label_studio.local_file_url(_below_working_folder(f)) for f in contents]
        else:
            served = contents = [item.text or item.file or "" for item in shown]
        if not any(contents):
            warnings.warn(
                f"{path} shows nothing of its examples but their ids, since they hold no text or "
                "picture. Pass `texts` or `files` to the FileOracle and, if nothing has been "
                f"answered yet, delete this file and its {TASKS_SUFFIX} to get new ones.",
                stacklevel=2,
            )
        tasks = [
            label_studio.task(
                question.id,
                "image" if images else "text",
                content,
                question.guess,
                question.confidence,
            )
            for question, content in zip(query, served, strict=True)
        ]
        rows = [
            (question.id, "", content, question.guess or "")
            for question, content in zip(query, contents, strict=True)
        ]
        header = ("id", "label", "file" if images else "text", "guess")
        note_query(self._job, query[0].query)
        config = self.folder / label_studio.CONFIG_NAME
        for target, data in (  # the CSV file comes last: once it exists, the query is complete
            (config, label_studio.config(classes, images=images)),
            (path.with_suffix(TASKS_SUFFIX), json.dumps(tasks, indent=1).encode()),
            (path, table_bytes(header, rows, ids=self._job.ids)),
        ):
            if not target.exists():
                write_whole(target, data)

    def _shown(self, question: Question, path: Path) -> Shown:
        """An example that has neither a file nor a text is saved as a picture at ``path``."""
        shown, examples = self._job.shown(question.id), self._job.examples
        if shown.file or shown.text or examples is None:
            return shown
        if (picture := examples.picture(question.index)) is None:
            return shown
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
        return Shown(file=str(path))


def _below_working_folder(file: str) -> str:
    """The path from the working folder, or from the file system's root if it lies elsewhere."""
    path = Path(os.path.normpath(Path(file).absolute()))
    root = Path.cwd() if path.is_relative_to(Path.cwd()) else path.anchor
    return path.relative_to(root).as_posix()
