"""An oracle made of people: queries go out as files, and answers come back days later."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typing_extensions import override

from al_lightning._files import clear_unfinished, write_whole
from al_lightning._strings import compact
from al_lightning.formats.conll import conll_bytes
from al_lightning.formats.tables import table_bytes
from al_lightning.labels.files import label_studio
from al_lightning.labels.files.answers import AnswerReader
from al_lightning.labels.files.class_history import note_query
from al_lightning.labels.files.controls import CONFIG_NAME, control_of, update_config
from al_lightning.labels.files.folder import (
    TASKS_SUFFIX,
    is_query_file,
    query_name,
    query_of,
    survey,
)
from al_lightning.labels.files.masks import FOLDER as MASKS
from al_lightning.labels.files.masks import MaskNames
from al_lightning.labels.files.typed import cell_of
from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import QuestionRecord, Shown
from al_lightning.labels.store import STORE_NAME
from al_lightning.oracles.base import Oracle, Question
from al_lightning.tasks import MultiLabel, Task


class FileOracle(Oracle):
    """Write each query into ``folder``, and read the answers from it on the next run.

    Each query is a file such as ``round-000.csv``, to fill in with a spreadsheet, and the same as
    tasks for Label Studio, whose exports are read from the folder too. A file that exists is never
    written to. Unless the data module has a ``store``, the label store lives in the folder.
    Tags may be given in a CoNLL file too, and masks are PNG files in the subfolder ``masks``.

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
    def open(self, ledger: Ledger) -> None:
        """Store what people have answered since the last run. A file may answer any query."""
        self._ledger = ledger
        clear_unfinished(self.folder)
        reader, remarks = read_folder(self.folder, ledger)
        reader.store()
        remarks += update_config(self.folder, ledger.task)
        if reader.flat_export and ledger.pending():
            reader.remarks.append(
                f"{reader.flat_export}: Label Studio leaves skipped tasks out of JSON-MIN and CSV "
                "exports, so they count as unanswered. If any were skipped, export as JSON."
            )
        for remark in (*remarks, *reader.remarks):
            warnings.warn(remark, stacklevel=2)

    @override
    def close(self) -> None:
        vars(self).pop("_ledger", None)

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
        task, files = self._ledger.task, list(self._by_file(questions))
        listed = " and ".join(map(str, files))
        skip = f"{task.skip_word!r} where an example can't be labelled"
        how = f"Fill in the `label` column of {listed}, with {_hint(task)}{skip}"
        if task.item == "pixel":
            how = (
                f"Save a PNG mask for each row of {listed}, as its column `mask` says. In `label`, "
                f"type {skip}"
            )
        elif (words := files[0].with_suffix(".conll")).exists():
            how += f". Or add the tags to {words}"
        return f"Waiting for {len(questions)} labels. {how}. Then run this again."

    def _by_file(self, questions: Sequence[Question]) -> dict[Path, list[Question]]:
        queries = defaultdict(list)
        for question in questions:
            queries[self.folder / query_name(question.query)].append(question)
        return queries

    def _write(self, path: Path, query: list[Question]) -> None:
        ledger, task = self._ledger, self._ledger.task
        posed = [ledger.records.asked[question.id][-1] for question in query]
        then = ledger.records.ids_in(query[0].query)
        ids = [then[question.id] for question in query]
        names = [f"{row:04d}.png" for row in range(len(query))]
        if task.item == "pixel":
            names = list(map(MaskNames(ledger).name, ids))
        pairs = zip(query, names, strict=True)
        shown = [self._shown(question, path.with_suffix("") / name) for question, name in pairs]
        images = all(item.file for item in shown)
        contents = [(item.file if images else item.text or item.file) or "" for item in shown]
        if not any(contents):
            warnings.warn(
                f"{path} shows nothing of its examples but their ids, since they hold no text or "
                "picture. Pass `texts` or `files` to the FileOracle and, if nothing has been "
                f"answered yet, delete this file and its {TASKS_SUFFIX} to get new ones.",
                stacklevel=2,
            )
        posed = [row._replace(id=then[row.id]) for row in posed]
        last: list[object] = [
            "" if question.guess is None else cell_of(task, record.guess)
            for question, record in zip(query, posed, strict=True)
        ]
        header, files = ["id", "label", "file" if images else "text", "guess"], {}
        if task.item == "pixel":
            header[-1], last = "mask", [str(self.folder / MASKS / name) for name in names]
            (self.folder / MASKS).mkdir(parents=True, exist_ok=True)
        else:
            files = self._for_label_studio(path, posed, contents, images=images)
        if task.item == "token" and all(contents) and not images:
            blank = ((id_, text, ()) for id_, text in zip(ids, contents, strict=True))
            files[path.with_suffix(".conll")] = conll_bytes(blank)
        # The CSV file comes last: once it exists, the query is complete.
        rows = zip(ids, [""] * len(ids), contents, last, strict=True)
        files[path] = table_bytes(header, rows, ids=ledger.ids)
        note_query(ledger, query[0].query)
        for target, data in files.items():
            if not target.exists():
                write_whole(target, data)

    def _for_label_studio(
        self, path: Path, posed: list[QuestionRecord], contents: list[str], *, images: bool
    ) -> dict[Path, bytes]:
        control, field = control_of(self._ledger.task, self.folder), "image" if images else "text"
        if images:
            contents = [label_studio.local_file_url(_below_working_folder(f)) for f in contents]
        tasks = [
            label_studio.task(row.id, field, content, control, row.guess, row.confidence)
            for row, content in zip(posed, contents, strict=True)
        ]
        return {
            self.folder / CONFIG_NAME: control.config(images=images),
            path.with_suffix(TASKS_SUFFIX): json.dumps(tasks, indent=1).encode(),
        }

    def _shown(self, question: Question, path: Path) -> Shown:
        """An example that has neither a file nor a text is saved as a picture at ``path``."""
        shown, examples = self._ledger.shown(question.id), self._ledger.examples
        if shown.file or shown.text or examples is None:
            return shown
        if (picture := examples.picture(question.index)) is None:
            return shown
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
        return Shown(file=str(path))


def read_folder(folder: Path, ledger: Ledger) -> tuple[AnswerReader, list[str]]:
    """The answers in ``folder``, not yet stored, and a remark on each file that is not read."""
    ours = {STORE_NAME, ledger.path.name if ledger.path else STORE_NAME}
    masks = _masks(folder) if ledger.task.item == "pixel" else []
    names = MaskNames(ledger) if masks else None

    def is_shown(path: Path) -> bool:
        if names is None:
            return True
        is_ours = path.name in map(names.name, names.find(path.stem))
        return is_ours and query_of(path.parent.name) is not None

    ours |= {path.name for path in masks}
    paths, remarks = survey(folder, ours=ours, is_shown=is_shown)
    numbers = [query_of(path.name) or 0 for path in paths if is_query_file(path)]
    ledger.first_free_query = max(numbers, default=-1) + 1
    reader = AnswerReader(
        ledger,
        ledger.records.known_ids(),
        unknown_id="No query holds it. Restore the id or, for a label that wasn't asked for, "
        "use `al-lightning labels import`",
    )
    for path in (*paths, *filter(Path.exists, masks)):
        reader.read(path, may_stray=True)
    return reader, remarks


def _masks(folder: Path) -> list[Path]:
    """The folder of masks, which need not exist, and any that lie beside it."""
    loose = (path for path in folder.glob("[!.]*") if path.suffix.lower() == ".png")
    return [folder / MASKS, *sorted(loose)]


def _hint(task: Task) -> str:
    if isinstance(task, MultiLabel):
        return f"`|` between classes, {task.none_word!r} where none applies, and "
    if not task.has_classes and len(task.classes) > 1:
        return f"numbers as {'|'.join(task.classes.names):.200}, and "
    return "a tag for each word, and " * (task.item == "token")


def _below_working_folder(file: str) -> str:
    """The path from the working folder, or from the file system's root if it lies elsewhere."""
    path = Path(os.path.normpath(Path(file).absolute()))
    root = Path.cwd() if path.is_relative_to(Path.cwd()) else path.anchor
    return path.relative_to(root).as_posix()
