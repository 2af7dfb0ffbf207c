"""``data=table``: rows of numbers and categories, in a CSV or Parquet file."""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from al_lightning._strings import Mapped, Strings
from al_lightning.cli.label_columns import LabelColumns
from al_lightning.cli.rows import check_columns, column_name
from al_lightning.labels.files.tables import FileFaults
from al_lightning.labels.ids import NameIndex
from al_lightning.models.table_encoding import Cells, Encoding, categories, fit_encoding
from al_lightning.tasks import Task
from al_lightning.tasks.base import Value


def key_columns(options: dict[str, Any]) -> list[str]:
    """The names of the columns of ids and of labels."""
    return [column_name(options[f"{role}_column"] or role) for role in ("id", "label")]


def given_ids(cells: Cells, options: dict[str, Any]) -> Sequence[str] | None:
    """The table's own ids, if it has a column of them."""
    name = key_columns(options)[0]
    if options["id_column"]:
        check_columns(cells, "data.id_column", name)
    if name not in cells.columns:
        return None
    ids, rows = Strings(map(str.strip, cells.columns[name])), cells.rows
    problems = [(rows[at], "is empty") for at, id_ in enumerate(ids) if not id_] + [
        (rows[later], f"{ids[first]!r} is also that of row {rows[first]}")
        for first, later in NameIndex(ids).repeats()
        if ids[first]
    ]
    faults = [
        f"{cells.source}, row {row}: the id {problem}. Give each row its own."
        for row, problem in sorted(problems)
    ]
    if faults:
        raise FileFaults(faults)
    return ids


def given_labels(
    cells: Cells, options: dict[str, Any], task: Task, *, is_test: bool = False
) -> tuple[dict[int, Value], list[str]]:
    """The labels in the table, by position, and their columns. A test set needs one in each row."""
    given = options["label_column"]
    columns = LabelColumns(task, cells.source, cells.columns, given, is_test=is_test)
    rows = enumerate(zip(*(cells.columns[name] for name in columns.names), strict=True))
    filled = {at: row for at, row in rows if is_test or any(map(str.strip, row))}
    labels, faults = columns.read(filled, cells.decimal)
    if faults:
        raise FileFaults([f"{cells.source}, row {cells.rows[at]}: {faults[at]}." for at in faults])
    return labels, columns.all


def without(cells: Cells, names: Collection[str]) -> Cells:
    return cells._replace(columns={k: v for k, v in cells.columns.items() if k not in names})


def encoding_of(cells: Cells, options: dict[str, Any]) -> Encoding:
    listed = {key: list(map(column_name, options[key])) for key in ("ignore", "categorical")}
    for key, names in listed.items():
        check_columns(cells, f"data.{key}", *names)
    return fit_encoding(without(cells, listed["ignore"]), listed["categorical"])


def row_texts(cells: Cells) -> Sequence[str]:
    """Each row as people are shown it: a line of "column: value" for each column."""
    return Mapped(partial(_row_text, cells), range(len(cells.rows)))


def row_content(cells: Cells, at: int) -> str:
    """A row's values, whatever the order of the columns and the spelling of the numbers."""
    return next(_contents(cells.part(slice(at, at + 1))))


def content_ids(cells: Cells) -> Sequence[str]:
    """Ids that stay when rows are sorted or added. Stores hold them. Copies are numbered."""
    contents = (content.encode() for part in cells.parts() for content in _contents(part))
    digests = (int.from_bytes(hashlib.sha256(content).digest()[:8]) for content in contents)
    hashes = np.fromiter(digests, np.uint64, len(cells.rows))
    order, copies = hashes.argsort(kind="stable"), np.empty(len(hashes), np.int64)
    copies[order] = np.arange(1, len(order) + 1) - np.searchsorted(hashes[order], hashes[order])
    pairs = zip(map(int, hashes), map(int, copies), strict=True)
    return Strings(f"r{own:016x}-{copy}" if copy > 1 else f"r{own:016x}" for own, copy in pairs)


def _row_text(cells: Cells, at: int) -> str:
    lines = (f"{name}: {' '.join(column[at].split())}" for name, column in cells.columns.items())
    return "\n".join(map(str.rstrip, lines))


def _contents(cells: Cells) -> Iterator[str]:
    """Each row as ``json.dumps`` with sorted keys writes it, but a column at a time."""
    quoted, entries = json.encoder.encode_basestring_ascii, []
    for name in sorted(cells.columns):
        values = map(quoted, categories(cells.columns[name], cells.decimal))
        entries.append(map(f"{quoted(name)}: ".__add__, values))
    return ("{" + ", ".join(row) + "}" for row in zip(*entries, strict=True))
