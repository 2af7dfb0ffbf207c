"""An oracle made of people: queries go out as files, and answers come back days later."""

import json
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typing_extensions import override

from al_lightning._files import write_whole
from al_lightning.labels.files import label_studio
from al_lightning.labels.files.answers import AnswerReader
from al_lightning.labels.files.tables import WORKBOOK_SUFFIXES, table_bytes
from al_lightning.labels.job import LabelingJob
from al_lightning.labels.records import Shown
from al_lightning.labels.store import STORE_NAME
from al_lightning.oracles.base import Oracle, Question

_QUERY_FILE = re.compile(r"round-(\d+)\.csv", re.IGNORECASE)
_TASKS_SUFFIX = ".tasks.json"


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
        self.texts = None if texts is None else list(texts)
        self.files = None if files is None else [os.fspath(file) for file in files]

    @property
    def store(self) -> Path:  # type: ignore[override]
        return self.folder / STORE_NAME

    @override
    def open(self, job: LabelingJob) -> None:
        """Store what people have answered since the last run. A file may answer any query."""
        self._job, asked = job, defaultdict(list)
        matches = (_QUERY_FILE.fullmatch(path.name) for path in self.folder.glob("*"))
        job.first_free_query = max((int(match[1]) + 1 for match in matches if match), default=0)
        for question in job.records.questions:
            asked[question.query].append(question.id)
        reader = AnswerReader(
            job.task,
            job.records.known_ids(),
            unknown_id="No query holds it. Restore the id or, for a label that wasn't asked for, "
            "use `al-lightning labels import`",
        )
        for path in self._answer_files():
            match = _QUERY_FILE.fullmatch(path.name)
            reader.read(path, expected=asked[int(match[1])] if match else ())
        with job.changing():
            job.answer(reader.news(job))
        if reader.flat_export and job.pending():
            reader.remarks.append(
                f"{reader.flat_export}: Label Studio leaves skipped tasks out of JSON-MIN and CSV "
                "exports, so they count as unanswered. If any were skipped, export as JSON."
            )
        for remark in reader.remarks:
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
            queries[self.folder / f"round-{question.query:03d}.csv"].append(question)
        return queries

    def _answer_files(self) -> list[Path]:
        """Oldest first. Hidden files and a spreadsheet's lock files are no answers."""
        saved = {
            path: path.stat().st_mtime_ns
            for path in self.folder.glob("[!.~]*")
            if path.is_file() and not path.name.endswith(_TASKS_SUFFIX)
        }

        def holds_answers(path: Path) -> bool:
            if path.suffix.lower() in WORKBOOK_SUFFIXES:  # a fault, until it is saved as CSV too
                return saved.get(path.with_suffix(".csv"), -1) <= saved[path]
            return path.suffix.lower() in (".csv", ".tsv", ".json")

        return sorted(filter(holds_answers, saved), key=lambda path: (saved[path], path))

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
            served = contents = [item.text or "" for item in shown]
        tasks = [
            label_studio.task(
                question.id,
                "image" if images else "text",
                content,
                question.guess,
                question.confidence,
                question.query,
            )
            for question, content in zip(query, served, strict=True)
        ]
        rows = [
            (question.id, "", content, question.guess or "")
            for question, content in zip(query, contents, strict=True)
        ]
        header = ("id", "label", "file" if images else "text", "guess")
        for target, data in (  # the CSV file comes last: once it exists, the query is complete
            (self.folder / "label-studio.xml", label_studio.config(classes, images=images)),
            (path.with_suffix(_TASKS_SUFFIX), json.dumps(tasks, indent=1).encode()),
            (path, table_bytes(header, rows)),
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
