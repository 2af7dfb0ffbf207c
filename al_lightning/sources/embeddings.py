"""``data=embeddings``: features that the user has computed, as the rows of an ``.npy`` file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from typing_extensions import override

from al_lightning._strings import Mapped, compact
from al_lightning.features.stored import StoredRows
from al_lightning.formats.tables import Table, column_name, read_table
from al_lightning.sources.base import PIECE, Listing, Piece
from al_lightning.sources.row_ids import as_text, row_texts
from al_lightning.sources.rows import MAX_BYTES, RowSource, check_ids
from al_lightning.tasks import Task
from al_lightning.tasks.base import Value


@dataclass
class Embeddings(RowSource):
    name: str = "embeddings"
    table: str | None = None
    test_table: str | None = None
    text_column: str | None = None
    file_column: str | None = None

    @override
    def read(self, task: Task, output: Path) -> tuple[Listing, Listing | None]:
        if bool(self.test) != bool(self.test_table):
            raise ValueError(
                "A test set needs both `data.test`, an .npy file, and `data.test_table`, a table "
                "with a label for each of its rows."
            )
        rows, table, labels, columns = self._rows(task, "path", "table")
        numbers, ids = range(len(rows)), table and self._given_ids(table)
        if table and ids:
            check_ids(table, ids)
        shown = self._shown(table.without([self._id])) if table else None
        read = rows.read if isinstance(rows, StoredRows) else rows.__getitem__

        def content(at: int) -> str | bytes:
            """With ids and something to look at, the embeddings may be computed anew."""
            if not (ids and shown):
                return read([at]).tobytes()
            return Path(shown[at]).read_bytes() if self.shows_files else shown[at]

        names = shown or ids or self._row_names(numbers)
        texts = None if self.shows_files else shown
        pool = Listing(
            ids or compact(numbers), names, labels, content, rows, texts, columns=columns
        )
        if not self.test:
            return pool, None
        others, _, labels, _ = self._rows(task, "test", "test_table")
        if others.shape[1] != rows.shape[1]:
            raise ValueError(
                f"The embeddings in {self.test} have {others.shape[1]} numbers, and those in "
                f"{self.path} have {rows.shape[1]}. Compute both with one model."
            )
        names = compact(range(len(others)))
        return pool, Listing(names, names, labels, str, others)

    @override
    def pieces(self, task: Task, device: str | None) -> Iterator[Piece]:
        array, shape = StoredRows.of_npy(self.file("path")), self.reading["shape"]
        if (found := list(array.shape[1:])) != shape:
            raise ValueError(
                f"{self.path} has rows of the shape {found}, and this model takes {shape}."
            )
        for start in range(0, len(array), PIECE):
            rows = range(start, min(start + PIECE, len(array)))
            yield Piece([*map(str, rows)], self._row_names(rows), array[start : start + PIECE])

    def _rows(
        self, task: Task, key: str, table_key: str
    ) -> tuple[Any, Table | None, dict[int, Value], Mapping[str, Sequence[str]]]:
        """The embeddings, their table without its labels, those, and the user's own columns."""
        path = self.file(key)
        if (array := StoredRows.of_npy(path)).ndim != 2:
            raise ValueError(
                f"{path} has the shape {list(array.shape)}. Save one vector for each example, as "
                "[examples, features]."
            )
        if not getattr(self, table_key):
            return array.loaded_if_small(), None, {}, {}
        used, is_test = [self._id, self._label, "file", "text"], key == "test"
        table = read_table(self.file(table_key), used=used, limit=MAX_BYTES).without([""])
        if len(table.rows) != len(array):
            raise ValueError(
                f"{table.source} has {len(table.rows)} rows below its header, and {path} has "
                f"{len(array)}. Give one row for each embedding, in the same order."
            )
        columns = self._label_columns(task, table, is_test=is_test)
        mark = self._mark(table.without([self._id]).columns.values(), table.separator)
        labels = columns.read(mark, is_test=is_test, has_gaps=not is_test)
        return array.loaded_if_small(), table.without(columns.all), labels, self._own_columns(table)

    def _shown(self, table: Table) -> Sequence[str] | None:
        """What people see of each example, if the table has anything."""
        given = self.file_column or self.text_column
        name = column_name(given or ("file" if "file" in table.columns else "text"))
        if given:
            table.require("data.file_column" if self.file_column else "data.text_column", name)
        if name not in table.columns:
            return row_texts(table) if table.columns else None
        values = Mapped(as_text, table.columns[name])
        self.shows_files = bool(self.file_column) or (not given and name == "file")
        if not self.shows_files:
            return values
        beside = Path(table.source).parent
        root = beside if (beside / values[0]).is_file() else Path()
        for row, value in zip(table.rows, values, strict=True):
            if not (root / value).is_file():
                raise FileNotFoundError(
                    f"{table.source}, row {row}: there is no file {value!r}. Give paths from the "
                    "table's folder, or show another column with `data.text_column`."
                )
        return Mapped(lambda value: str(root / value), values)

    def _row_names(self, rows: range) -> Sequence[str]:
        """What people see of examples that are nothing but their embeddings."""
        return Mapped(lambda row: f"Row {row} of {Path(self.path).name}", rows)
