"""The user's own files, read and checked before torch or any model is loaded."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from al_lightning._strings import compact
from al_lightning.cli import embeddings, rows, table
from al_lightning.cli.class_list import current_task, read_descriptions
from al_lightning.cli.image_folder import list_images, list_test_images
from al_lightning.cli.listing import Listing
from al_lightning.cli.text_table import list_texts
from al_lightning.features.stored import StoredRows, stacked
from al_lightning.labels.files.answers import AnswerReader
from al_lightning.labels.files.tables import FileFaults
from al_lightning.labels.ids import Ids
from al_lightning.labels.job import LabelingJob, Reply
from al_lightning.labels.records import Shown
from al_lightning.labels.store import STORE_NAME, LabelStore
from al_lightning.models.hub import check_exists
from al_lightning.models.table_encoding import Cells, encode, warn_of_strange_columns
from al_lightning.oracles.files import read_folder
from al_lightning.tasks import TASKS, Classification, Task
from al_lightning.tasks.base import Example, Value
from al_lightning.tasks.classes import Classes

_READ = "path", "test", "labels", "table", "test_table"


@dataclass
class OwnData:
    """Labels here are the identities of classes, which outlast a change of their names.

    Attributes:
        features: Those of the pool and of the test set, unless a backbone is to compute them.
        content: Gives the example at a position, so that a store can tell when it changes.
        reading: What a model file needs to read such data, under the keys of its format.
        folder: Holds the queries, the answers and the store.
    """

    pool: Listing
    test: Listing | None = None
    shows_files: bool = False
    features: list[np.ndarray | StoredRows] | None = None
    content: Callable[[int], str | bytes] | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    folder: Path = Path()
    task: Task = field(default_factory=Classification)
    descriptions: dict[int, str] = field(default_factory=dict)

    @property
    def classes(self) -> Classes:
        return self.task.classes


def read_own_data(settings: dict[str, Any], *, needs_classes: bool = False) -> OwnData:
    """The classes are the store's, with ``data.classes`` applied. There may be none yet."""
    options = settings["data"] | {"output_dir": Path(settings["output_dir"])}
    for key in (*_READ, "answers"):
        options[key] = None if options.get(key) is None else Path(options[key]).expanduser()
    task = current_task(
        TASKS[settings["task"]], options["classes"], options["answers"] / STORE_NAME
    )
    needs_classes = needs_classes or options["test"] or options["labels"]
    if len(task.classes) < task.fewest_classes and needs_classes:
        example = "O,B-city,I-city" if task.is_dense else "cat,dog"
        raise ValueError(f"Give a value for data.classes, as 'data.classes=[{example}]'.")
    for key in _READ:
        if options[key] and not options[key].exists():
            raise FileNotFoundError(f"{options[key]} does not exist. Check `data.{key}`.")
    descriptions = read_descriptions(options.get("descriptions"), task)
    readers = {"folder": _folder, "csv": _texts, "table": _table, "embeddings": _embeddings}
    data = readers[options["name"]](options, task)
    data.folder, data.task, data.descriptions = options["answers"], task, descriptions
    if options["labels"]:
        data.pool.labels.update(_starting_labels(options["labels"], data.pool, task))
    if data.features is None:
        check_exists("image" if data.shows_files else "text", options["backbone"])
    return data


def check_answers(data: OwnData) -> None:
    """Find a typo in the answers folder now, since the run reads it only after loading a model."""
    store = data.folder / STORE_NAME
    # Other tasks store the good answers before they report the bad ones, which takes the run.
    if not (data.task.has_one_class and store.exists()):
        return
    with LabelStore(store, "read") as opened:
        if "task" not in opened.facts():
            return
    with LabelingJob.of_store(store, "read") as job, warnings.catch_warnings(action="ignore"):
        # New classes or starting labels may give a meaning to what is unknown so far.
        is_same = job.task.classes.names == data.classes.names
        is_same &= {data.pool.ids[at] for at in data.pool.labels} <= {*job.records.known_ids()}
        if is_same and (faults := read_folder(data.folder, job)[0].faults):
            raise FileFaults(faults)


def _folder(options: dict[str, Any], task: Task) -> OwnData:
    test = options["test"]
    ours = [options["output_dir"], options["answers"], *([test] if test else [])]
    pool = list_images(options["path"], without=ours)
    return OwnData(
        pool,
        test and _test_images(test, task),
        shows_files=True,
        content=lambda at: Path(pool.shown[at]).read_bytes(),
    )


def _test_images(root: Path, task: Task) -> Listing:
    """Their labels are in a file in their folder, or else are the names of its subfolders."""
    if not (path := root / "labels.csv").is_file():
        if not task.has_one_class:
            raise FileNotFoundError(
                f"The test images need a file {path}, with each one's path below that folder as "
                "`id`, and its `label`."
            )
        return list_test_images(root, task)
    images = list_images(root)
    labels = _starting_labels(path, images, task)
    if unlabeled := [id_ for at, id_ in enumerate(images.ids) if at not in labels]:
        raise ValueError(f"{path} has no label for {unlabeled!s:.200}. Add one, or `skip`.")
    return images._replace(labels=labels)


def _texts(options: dict[str, Any], task: Task) -> OwnData:
    columns = {key: options[key] for key in ("text_column", "id_column", "label_column")}
    pool = list_texts(options["path"], task, **columns)
    return OwnData(
        pool,
        options["test"] and list_texts(options["test"], task, **columns, is_test=True),
        content=pool.shown.__getitem__,
        reading={key: options[key] for key in ("text_column", "id_column")},
    )


def _table(options: dict[str, Any], task: Task) -> OwnData:
    keys = table.key_columns(options)
    every = rows.whole(options["path"], used=keys)
    labels, answers = table.given_labels(every, options, task)
    ids, cells = table.given_ids(every, options), table.without(every, [*keys, *answers])
    encoding = table.encoding_of(cells, options)
    tables, test = [cells], None
    if options["test"]:
        tables.append(rows.whole(options["test"], used=keys))
        test = _test_rows(tables[1], options, task)
    near = options["output_dir"] / "features"
    features = [stacked((encode(encoding, p) for p in each.parts()), near) for each in tables]
    for each in tables[1:]:
        warn_of_strange_columns(encoding, next(each.parts()))
    return OwnData(
        Listing(ids or table.content_ids(cells), table.row_texts(cells), labels),
        test,
        features=features,
        content=partial(table.row_content, cells),
        reading={"encoding": encoding, "id_column": options["id_column"], "label_columns": answers},
    )


def _embeddings(options: dict[str, Any], task: Task) -> OwnData:
    keys, path = table.key_columns(options), options["path"]
    every = options["table"] and rows.whole(options["table"], used=[*keys, "file", "text"])
    labels, answers = table.given_labels(every, options, task) if every else ({}, [])
    features, test = [embeddings.read_embeddings(path, every)], None
    if bool(options["test"]) != bool(options["test_table"]):
        raise ValueError(
            "A test set needs both `data.test`, an .npy file, and `data.test_table`, a table with "
            "a label for each of its rows."
        )
    if options["test"]:
        test_cells = rows.whole(options["test_table"], used=keys)
        test = _test_rows(test_cells, options, task)
        features.append(embeddings.read_embeddings(options["test"], test_cells))
        if features[1].shape[1] != features[0].shape[1]:
            raise ValueError(
                f"The embeddings in {options['test']} have {features[1].shape[1]} numbers, and "
                f"those in {path} have {features[0].shape[1]}. Compute both with one model."
            )
    ids = every and table.given_ids(every, options)
    shown, are_files = (
        embeddings.shown(table.without(every, [*keys, *answers]), options) if every else ([], False)
    )
    numbers, array = range(len(features[0])), features[0]
    pool = Listing(
        ids or compact(numbers), shown or ids or embeddings.row_names(path, numbers), labels
    )
    read = array.read if isinstance(array, StoredRows) else array.__getitem__
    # An id vouches for its example, whose embedding may then be computed anew. A row number can't.
    content = None if ids else lambda at: read([at]).tobytes()
    return OwnData(pool, test, shows_files=are_files, features=features, content=content)


def _test_rows(cells: Cells, options: dict[str, Any], task: Task) -> Listing:
    numbers = compact(range(len(cells.rows)))
    return Listing(numbers, numbers, table.given_labels(cells, options, task, is_test=True)[0])


class _Texts:
    """What answers about the pool are checked against, before there is a data set."""

    def __init__(self, pool: Listing) -> None:
        self._shown = pool.shown

    def show(self, index: int, *, thumbnail: bool = False) -> Shown:
        return Shown(self._shown[index])

    def example(self, index: int) -> Example:
        return Example(text=self._shown[index])


def _starting_labels(path: Path, pool: Listing, task: Task) -> dict[int, Value]:
    ids = Ids(len(pool.ids), pool.ids)
    job = LabelingJob(task, ids, examples=cast(Any, _Texts(pool)))
    job.answer(Reply(ids[at], label, "start") for at, label in pool.labels.items())
    unknown = f"The data has ids such as {ids[0]!r}. Correct or delete it"
    reader = AnswerReader(job, ids, unknown_id=unknown)
    reader.read(path)
    reader.store()
    for remark in reader.remarks:
        warnings.warn(remark, stacklevel=2)
    return {ids.index(id_): value for id_, value in job.values().items()}
