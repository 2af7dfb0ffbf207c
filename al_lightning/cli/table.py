"""``data=table``: rows of numbers and categories, in a CSV or Parquet file."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from al_lightning.cli.rows import check_columns, column_name
from al_lightning.labels.files.tables import FileFaults
from al_lightning.models.table_encoding import Cells, Encoding, category, fit_encoding
from al_lightning.tasks import Task


def key_columns(options: dict[str, Any]) -> list[str]:
    """The names of the columns of ids and of labels."""
    return [column_name(options[f"{role}_column"] or role) for role in ("id", "label")]


def given_ids(cells: Cells, options: dict[str, Any]) -> list[str] | None:
    """The table's own ids, if it has a column of them."""
    name = key_columns(options)[0]
    if options["id_column"]:
        check_columns(cells, "data.id_column", name)
    if name not in cells.columns:
        return None
    ids, faults = [cell.strip() for cell in cells.columns[name]], []
    first_rows: dict[str, int] = {}
    for row, id_ in zip(cells.rows, ids, strict=True):
        if not id_ or first_rows.setdefault(id_, row) != row:
            problem = f"{id_!r} is also that of row {first_rows[id_]}" if id_ else "is empty"
            faults.append(f"{cells.source}, row {row}: the id {problem}. Give each row its own.")
    if faults:
        raise FileFaults(faults)
    return ids


def given_labels(
    cells: Cells, options: dict[str, Any], task: Task, *, is_test: bool = False
) -> dict[int, int | None]:
    """The labels in the table, by position. A test set needs one in every row."""
    name = key_columns(options)[1]
    if options["label_column"] or is_test:
        check_columns(cells, "data.label_column", name)
    labels, faults = {}, []
    for at, cell in enumerate(cells.columns.get(name, ())):
        try:
            if cell.strip():
                labels[at] = task.read(cell.strip())
            elif is_test:
                raise ValueError("a test row needs a label. Add one, or delete the row")
        except ValueError as fault:
            if is_test or category(cell, cells.decimal):  # "NA" is a gap, unless it is a class
                faults.append(f"{cells.source}, row {cells.rows[at]}: {fault}.")
    if faults:
        raise FileFaults(faults)
    return labels


def without(cells: Cells, names: Collection[str]) -> Cells:
    return cells._replace(columns={k: v for k, v in cells.columns.items() if k not in names})


def encoding_of(cells: Cells, options: dict[str, Any]) -> Encoding:
    listed = {key: list(map(column_name, options[key])) for key in ("ignore", "categorical")}
    for key, names in listed.items():
        check_columns(cells, f"data.{key}", *names)
    return fit_encoding(without(cells, listed["ignore"]), listed["categorical"])


def row_texts(cells: Cells) -> list[str]:
    """Each row as people are shown it: a line of "column: value" for each column."""
    lines = (
        [f"{name}: {' '.join(cell.split())}".rstrip() for cell in column]
        for name, column in cells.columns.items()
    )
    return list(map("\n".join, zip(*lines, strict=True)))


def row_content(cells: Cells, at: int) -> str:
    """A row's values, whatever the order of the columns and the spelling of the numbers."""
    values = {name: category(column[at], cells.decimal) for name, column in cells.columns.items()}
    return json.dumps(values, sort_keys=True)


def content_ids(cells: Cells) -> Sequence[str]:
    """Ids that stay when rows are sorted or added. Stores hold them. Copies are numbered."""
    ids, seen = [], Counter[str]()
    for at in range(len(cells.rows)):
        id_ = "r" + hashlib.sha256(row_content(cells, at).encode()).hexdigest()[:16]
        seen[id_] += 1
        ids.append(id_ if seen[id_] == 1 else f"{id_}-{seen[id_]}")
    return ids
