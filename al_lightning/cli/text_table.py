"""``data=csv``: texts in a column, whose ids are in another or come from the texts themselves."""

import hashlib
import warnings
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from al_lightning._strings import Strings
from al_lightning.cli.label_columns import LabelColumns
from al_lightning.cli.listing import Listing
from al_lightning.cli.rows import MAX_BYTES, Rows, column_name, open_rows
from al_lightning.labels.files.tables import FileFaults
from al_lightning.labels.ids import NameIndex
from al_lightning.tasks import Task
from al_lightning.tasks.base import Example

_AT_ONCE, _SHORT_ID = 1024, 64


def list_texts(
    path: Path,
    task: Task,
    *,
    text_column: str,
    id_column: str | None,
    label_column: str | None,
    is_test: bool = False,
) -> Listing:
    """Read the file. The columns "id" and "label" serve if they are there and no other is named.

    A test set needs a label for every text, and no ids.
    """
    text, key, label = map(column_name, (text_column, id_column or "id", label_column or "label"))
    reader = open_rows(path, needed=[text], used=[key, label], limit=MAX_BYTES)
    for role, name in {"text": text, "id": id_column and not is_test and key}.items():
        if name and name not in reader.columns:
            problem = (
                f"the column {name!r} is missing from the header row, which has {reader.columns}"
            )
            raise FileFaults([f"{path}: {problem}. Add it, or set `data.{role}_column`."])
    columns = LabelColumns(task, path, reader.columns, label_column, is_test=is_test)
    ids, texts, numbers, empty = Strings(), Strings(), array("q"), array("q")
    given: dict[int, list[str]] = {}
    problems: list[tuple[int, str]] = []
    rows = _rows(reader, text, None if is_test else key, columns.names, empty)
    while some := list(islice(rows, _AT_ONCE)):
        for at, (number, id_, _, cells) in enumerate(some, len(ids)):
            if is_test or any(map(str.strip, cells)):
                given[at] = cells
            if not id_:
                problems.append((number, "the id is empty. Give every text an id of its own"))
        numbers.extend(row[0] for row in some)
        ids.extend(row[1] for row in some)
        texts.extend(row[2] for row in some)
    labels, unread = columns.read(given)
    for at, value in labels.items() if task.is_dense else ():
        try:
            labels[at] = value and task.fitted(value, Example(text=texts[at]))
        except ValueError as fault:
            unread[at] = str(fault)
    problems += [(numbers[at], problem) for at, problem in unread.items()]
    is_first = np.ones(len(ids), dtype=bool)
    for first, later in NameIndex(ids).repeats():
        is_first[later] = False
        if ids[first] and texts[first] != texts[later]:
            problem = f"the id {ids[first]!r} is also that of row {numbers[first]}"
            problems.append((numbers[later], f"{problem}. Give each text its own"))
        elif later in labels and labels.setdefault(first, labels[later]) != labels[later]:
            problem = f"{task.spell(labels[later])!r} disagrees with an earlier copy of this row"
            problems.append((numbers[later], f"{problem}. Keep one"))
    faults = [f"{path}, row {number}: {problem}." for number, problem in sorted(problems)]
    if not ids and not reader.faults:
        faults.append(f"{path}: the column {text!r} holds no text. Put one text in each row.")
    if faults or reader.faults:
        raise FileFaults(faults + reader.faults)
    if empty:
        left_out = empty[:100].tolist()
        warnings.warn(f"{path}: rows without text are left out: {left_out!s:.200}.", stacklevel=2)
    order = _sorted(ids)  # so that the picks don't depend on the order of the rows
    return Listing(ids, texts, labels).only(array("q", order[is_first[order]].tobytes()))


def _rows(
    reader: Rows, text: str, key: str | None, labels: list[str], empty: array
) -> Iterator[tuple[int, str, str, list[str]]]:
    """The number, id, text and label of each row that has a text. The others go into ``empty``."""
    places = {name: at for at, name in enumerate(reader.columns)}
    for number, cells in reader:
        if not (content := cells[places[text]].replace("\r\n", "\n").strip()):
            empty.append(number)
            continue
        if key is None:
            id_ = str(number)
        else:
            id_ = cells[places[key]].strip() if key in places else text_id(content)
        yield number, id_, content, [cells[places[name]] for name in labels]


def _sorted(ids: Strings) -> np.ndarray:
    longest = max(map(len, map(str.encode, ids)))
    kind = f"S{longest}" if longest <= _SHORT_ID else object
    return np.fromiter(map(str.encode, ids), kind, len(ids)).argsort().astype(np.int64)


def text_id(text: str) -> str:
    """Stores hold these ids. The letter keeps a spreadsheet from reading one as a number."""
    return "t" + hashlib.sha256(text.encode()).hexdigest()[:16]
