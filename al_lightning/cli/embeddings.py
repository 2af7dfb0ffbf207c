"""``data=embeddings``: features that the user has computed, as the rows of an ``.npy`` file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from al_lightning._strings import Mapped
from al_lightning.cli.rows import check_columns, column_name
from al_lightning.cli.table import row_texts
from al_lightning.features.stored import StoredRows
from al_lightning.models.table_encoding import Cells


def read_embeddings(path: Path, table: Cells | None) -> np.ndarray | StoredRows:
    array = StoredRows.of_npy(path)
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
    return array.loaded_if_small()


def row_names(path: Path, rows: range) -> Sequence[str]:
    """What people see of examples that are nothing but their embeddings."""
    return Mapped(lambda row: f"Row {row} of {path.name}", rows)


def shown(cells: Cells, options: dict[str, Any]) -> tuple[Sequence[str], bool]:
    """What people see of each example, if anything, and whether those are the paths of images."""
    for role in ("file", "text"):
        if given := options[f"{role}_column"]:
            check_columns(cells, f"data.{role}_column", column_name(given))
    given = options["file_column"] or options["text_column"]
    name = column_name(given or ("file" if "file" in cells.columns else "text"))
    if name not in cells.columns:
        return row_texts(cells) if cells.columns else [], False
    values = Mapped(lambda cell: cell.replace("\r\n", "\n").strip(), cells.columns[name])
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
    return Mapped(lambda value: str(root / value), values), True
