"""``data.prior=FILE``: a machine's labels. They are evidence, and never enter the store."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from al_lightning.formats.cells import category, tick
from al_lightning.formats.numbers import decimal_mark, read_number
from al_lightning.formats.spelling import Names, as_cell, looks_rounded, squeezed
from al_lightning.formats.tables import Table, column_name, read_table
from al_lightning.formats.text import FileFaults
from al_lightning.models.machine_labels import label_row, no_labels
from al_lightning.sources.base import Listing, Source
from al_lightning.sources.rows import MAX_BYTES
from al_lightning.tasks import Task

_LABELS = "label", "prediction"  # the second is what `predict` writes
_Row = dict[str, str]


def read_prior(source: Source, pool: Listing, task: Task) -> np.ndarray:
    """``[examples, classes]`` probabilities, with NaN for an example that has no label there.

    The file may call its columns as the data does. Texts stand in for ids that it lacks.
    """
    path, id_ = source.file("prior"), column_name(getattr(source, "id_column", None) or "id")
    keys = ["id", id_]
    if text := source.reading.get("text_column") if source.name == "csv" else None:
        keys += ["text", column_name(text)]
    table = read_table(path, keys=keys, used=[*_LABELS, "confidence"], limit=MAX_BYTES)
    key = next(name for name in keys if name in table.columns)
    is_by_id = key in ("id", id_)
    find, read = (_by_id if is_by_id else _by_text)(pool), _row_reader(table.without(keys), task)
    sums, counts = np.zeros_like(no_labels(len(pool.ids), task)), np.zeros(len(pool.ids), "f4")
    faults = []
    for number, row in (each for part in table.parts() for each in part.records().items()):
        try:
            if (probabilities := read(row)) is None:
                continue
            for at in find(row[key]):
                if (
                    is_by_id
                    and counts[at]
                    and not np.allclose(sums[at], probabilities * counts[at])
                ):
                    raise ValueError(f"an earlier row says otherwise of {row[key]!r}. Keep one")
                sums[at] += probabilities
                counts[at] += 1
        except ValueError as fault:
            faults.append(f"{path}, row {number}: {fault}.")
    if faults or not counts.any():
        raise FileFaults(*faults or [f"{path} holds no label. Fill it, or leave `data.prior` out."])
    return sums / np.where(counts, counts, np.nan)[:, None]


def _by_id(pool: Listing) -> Callable[[str], list[int]]:
    positions = {id_: at for at, id_ in enumerate(pool.ids)}
    names = Names(positions)

    def find(cell: str) -> list[int]:
        if len(ids := names.matches(cell)) == 1:
            return [positions[ids[0]]]
        if ids or looks_rounded(cell):
            raise ValueError(
                f"a spreadsheet may have changed the id {cell!r}. Restore it, with an apostrophe "
                "in front"
            )
        raise ValueError(
            f"unknown id {cell!r:.200}. The data has ids such as {pool.ids[0]!r}. Give both files "
            "the same column `id`, or delete the row"
        )

    return find


def _by_text(pool: Listing) -> Callable[[str], list[int]]:
    """Several rows about one text are averaged, since the data may repeat it too."""
    positions: dict[str, list[int]] = {}
    for at, text in enumerate(pool.shown):
        for spelling in {text, as_cell(text)}:
            positions.setdefault(squeezed(spelling), []).append(at)

    def find(cell: str) -> list[int]:
        if cell.strip() and squeezed(cell) not in positions:
            raise ValueError(f"the data has no text {cell!r:.80}. Correct it, or delete the row")
        return positions.get(squeezed(cell), [])

    return find


def _row_reader(table: Table, task: Task) -> Callable[[_Row], np.ndarray | None]:
    """Gives a row's probabilities, or None if it says nothing."""
    columns = _class_columns(table, task)
    label = next((name for name in _LABELS if name in table.columns), None)
    lacking = [name for k, name in enumerate(task.classes.names) if k not in columns.values()]
    numbers = (table.columns[name] for name in [*columns, "confidence"] if name in table.columns)
    mark = decimal_mark(numbers, table.separator) if table.separator else "."

    @cache
    def labelled(cell: str, confidence: str) -> np.ndarray | None:
        if (value := _value(cell, task)) is None:
            return None
        stated = _share(confidence, "confidence", mark)
        return label_row(task, task.target(value), 1.0 if stated is None else stated)

    if label and lacking:
        return lambda row: labelled(row[label], row.get("confidence", ""))
    # A class that was added after the file was written has no column, but nothing is misspelt.
    if lacking and (not columns or table.columns.keys() - {*columns, ""}):
        raise FileFaults(
            f"{table.source}: a prior needs the column 'label', or one for each class. The header "
            f"row has {[*table.columns]!s:.300}, and lacks {lacking!s:.300}."
        )
    if lacking:
        warnings.warn(f"{table.source} has no column for {lacking!s:.300}.", stacklevel=2)
    return lambda row: _spread(row, columns, task, mark)


def _class_columns(table: Table, task: Task) -> dict[str, int]:
    """The class's number for each column that is named after one."""
    classes = task.classes
    identities = classes.former | dict(zip(classes.names, classes.identities, strict=True))
    named = {column_name(name): classes.number(own) for name, own in identities.items()}
    return {name: number for name, number in named.items() if name in table.columns}


def _value(cell: str, task: Task) -> Any:
    try:
        return task.read(cell.strip())
    except ValueError as fault:
        if not category(cell, "."):  # empty, NA and the like, unless a class is called so
            return None
        raise ValueError(f"{fault}. Where the machine gave no label, empty the cell") from None


def _spread(row: _Row, columns: dict[str, int], task: Task, mark: str) -> np.ndarray | None:
    """From a column for each class. Merged classes have several."""
    shares = [_share(row[name], name, mark) for name in columns]
    if all(share is None for share in shares):
        return None
    for name, share in zip(columns, shares, strict=True):
        if share is None and row[name].strip():
            raise ValueError(f"the column {name!r} holds {row[name]!r}. Give it a number")
    given = np.bincount([*columns.values()], [own or 0 for own in shares], len(task.classes))
    if not task.has_one_class:
        return given.clip(max=1)
    return given / given.sum() if given.any() else None


def _share(cell: str, column: str, mark: str) -> float | None:
    try:
        share = read_number(cell, mark)
    except ValueError:
        if not category(cell, "."):
            return None
        share = np.nan if (is_ticked := tick(cell)) is None else float(is_ticked)
    if not 0 <= share <= 1 + 1e-6:
        raise ValueError(
            f"the column {column!r} takes a number from 0 to 1, such as 0.85 or 85%, not "
            f"{cell!r:.60}"
        )
    return min(share, 1.0)
