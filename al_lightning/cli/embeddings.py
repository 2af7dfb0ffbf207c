"""``data=embeddings``: features that the user has computed, as the rows of an ``.npy`` file."""

from pathlib import Path
from typing import Any

import numpy as np

from al_lightning.cli.rows import check_columns, column_name
from al_lightning.cli.table import row_texts
from al_lightning.models.table_encoding import Cells

_CHECKED_AT_ONCE = 4096


def open_array(path: Path) -> np.ndarray:
    """An array of numbers with a row for each example. It stays on disk until it is used."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(
            f"{path} is not a whole .npy file of numbers ({error}). Write it with `numpy.save`, "
            "from one array of floats."
        ) from error
    if array.ndim < 2 or array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(
            f"{path} holds {array.dtype} values in the shape {list(array.shape)}. Save numbers, "
            "as [examples, features]."
        )
    return array


def finite_rows(
    array: np.ndarray, path: Path, start: int = 0, stop: int | None = None
) -> np.ndarray:
    """These rows as float32, in memory."""
    with np.errstate(over="ignore"):
        rows = np.array(array[start:stop], dtype=np.float32, order="C")
    for at in range(0, len(rows), _CHECKED_AT_ONCE):
        if not (finite := np.isfinite(rows[at : at + _CHECKED_AT_ONCE])).all():
            raise ValueError(
                f"{path}: the row at index {start + at + np.argwhere(~finite)[0][0]} holds NaN or "
                "an infinite value. Compute it again, or remove it."
            )
    return rows


def read_embeddings(path: Path, table: Cells | None) -> np.ndarray:
    array = open_array(path)
    if array.ndim != 2:
        raise ValueError(
            f"{path} has the shape {list(array.shape)}. Save one vector for each example, as "
            "[examples, features]."
        )
    if table is not None and len(table.rows) != len(array):
        raise ValueError(
            f"{table.source} has {len(table.rows)} rows below its header, and {path} has "
            f"{len(array)}. Give one row for each embedding, in the same order."
        )
    return finite_rows(array, path)


def shown(cells: Cells, options: dict[str, Any]) -> tuple[list[str], bool]:
    """What people see of each example, and whether those are the paths of images."""
    for role in ("file", "text"):
        if given := options[f"{role}_column"]:
            check_columns(cells, f"data.{role}_column", column_name(given))
    given = options["file_column"] or options["text_column"]
    name = column_name(given or ("file" if "file" in cells.columns else "text"))
    if name not in cells.columns:
        return row_texts(cells), False
    values = [cell.replace("\r\n", "\n").strip() for cell in cells.columns[name]]
    if not options["file_column"] and (given or name == "text"):
        return values, False
    beside = Path(cells.source).parent
    root = beside if (beside / values[0]).is_file() else Path()
    for row, value in zip(cells.rows, values, strict=True):
        if not (root / value).is_file():
            raise FileNotFoundError(
                f"{cells.source}, row {row}: there is no file {value!r}. Give paths from the "
                "table's folder, or show another column with `data.text_column`."
            )
    return [str(root / value) for value in values], True
