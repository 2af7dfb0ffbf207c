"""The rows of a CSV, Parquet or CoNLL file, a piece at a time, so that it may have any size."""

import csv
import importlib.util
import itertools
import math
import re
from array import array
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from al_lightning._strings import Strings
from al_lightning.labels.files import conll
from al_lightning.labels.files.tables import FileFaults, TableReader, text_parts
from al_lightning.models.table_encoding import Cells, decimal_mark, number

MAX_BYTES = 500_000_000  # of a table whose cells are kept in memory
_MOST_CELLS = 100_000_000
_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_PIECE_LETTERS, _PIECE_ROWS, _HEAD_LINES = 2_000_000, 10_000, 60


def column_name(name: object) -> str:
    """A column's name as ``Cells`` have it."""
    return str(name).strip().casefold()


def pieces(
    path: Path, *, needed: Sequence[str] = (), used: Collection[str] = (), limit: float = math.inf
) -> Iterator[Cells]:
    """The file's named columns, for some thousand rows at a time.

    Args:
        needed: Columns by which the header row is known. Without any, it is known by its shape.
        used: Other columns that the caller reads, if they are there.
        limit: The most bytes that a CSV file may have.
    """
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet or path.suffix.lower() == ".parquet":
        yield from _parquet_pieces(path, most_cells=limit * _MOST_CELLS / MAX_BYTES)
        return
    reader = open_rows(path, needed=needed, used=used, limit=limit)
    decimal = "." if "text" in needed else None
    for numbers, rows in _batches(reader):
        pairs = zip(reader.columns, zip(*rows, strict=True), strict=True)
        columns = {name: cells for name, cells in pairs if name}
        decimal = decimal or decimal_mark(columns, str(path), reader.separator)
        yield Cells(columns, str(path), numbers, decimal)


class _ConllRows:
    """A CoNLL file as a table of texts, with their tags as labels."""

    separator = "\t"

    def __init__(self, parts: Iterator[str]) -> None:
        self._rest = conll.sentences(parts)
        self._first = list(itertools.islice(self._rest, 1))
        self.columns = ["text", "label"] + ["id" for each in self._first if "id" in each.facts]
        self.faults: list[str] = []

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        for line, facts, words, tags in itertools.chain(self._first, self._rest):
            cells = [" ".join(words), " ".join(tags).strip(), facts.get("id", "")]
            yield line, cells[: len(self.columns)]


Rows = TableReader | _ConllRows


def open_rows(path: Path, *, needed: Sequence[str], used: Collection[str], limit: float) -> Rows:
    """A text file's rows. The arguments are those of ``pieces``."""
    parts = text_parts(path, limit=limit)
    if path.suffix.lower() in conll.SUFFIXES:
        return _ConllRows(parts)
    head = next(parts)
    needed = needed or _header(path, head[:_PIECE_LETTERS].splitlines()[:_HEAD_LINES], used)
    return TableReader(path, itertools.chain([head], parts), keys=needed, used=used)


def whole(path: Path, *, used: Collection[str]) -> Cells:
    """All rows at once, in about as much memory as the file has bytes."""
    columns: dict[str, Strings] = {}
    rows = array("q")
    for piece in pieces(path, used=used, limit=MAX_BYTES):
        rows.extend(piece.rows)
        for name, cells in piece.columns.items():
            columns.setdefault(name, Strings()).extend(cells)
    if not rows:
        raise ValueError(f"{path} has no rows below its header.")
    first = next(iter(columns.values()))
    if _TOTAL.fullmatch(first[-1]) and first.count(first[-1]) == 1:
        raise ValueError(f"{path}, row {rows[-1]}: this looks like a row of totals. Delete it.")
    return Cells(columns, str(path), rows, piece.decimal)


def check_columns(cells: Cells, key: str, *names: str) -> None:
    """Refuse names of columns that the file lacks. ``key`` is the setting that gave them."""
    for name in names:
        if name not in cells.columns:
            raise ValueError(
                f"{cells.source}: the column {name!r} is missing from the header row, which has "
                f"{list(cells.columns)!s:.500}. Add it, or set `{key}`."
            )


def _batches(reader: Rows) -> Iterator[tuple[list[int], list[list[str]]]]:
    numbers, rows, letters = [], [], 0
    for number_, cells in reader:
        numbers.append(number_)
        rows.append(cells)
        letters += sum(map(len, cells))
        if len(rows) == _PIECE_ROWS or letters > _PIECE_LETTERS:
            if reader.faults:
                break
            yield numbers, rows
            numbers, rows, letters = [], [], 0
    if reader.faults:
        raise FileFaults(reader.faults)
    if rows:
        yield numbers, rows


def _header(path: Path, lines: list[str], used: Collection[str]) -> list[str]:
    """The names in the first full row that has the most rows of its own width below it."""
    best: tuple[int, list[str]] = 0, [column_name(lines[0].strip('"'))]
    for separator in ",;\t|":
        rows = list(csv.reader((line[:100_000] for line in lines), delimiter=separator))
        for at, cells in enumerate(rows):
            names = [name for name in map(column_name, cells) if name]
            if len(names) > max(1, len(cells) / 2) or (len(cells) > 1 and set(used) & set(names)):
                alike = sum(len(row) == len(cells) for row in rows[at:])
                best = max(best, (alike, names), key=lambda found: found[0])
    names = best[1]
    if any(
        not name.isdigit() and (number(name) or number(name, ",") or 0) % 1 > 0 for name in names
    ):
        raise ValueError(f"{path} starts with {names!s:.80}. Add a header row of column names.")
    return names


def _parquet_pieces(path: Path, *, most_cells: float) -> Iterator[Cells]:
    if importlib.util.find_spec("pyarrow") is None:
        raise ImportError(
            "A Parquet file needs pyarrow. Install al-lightning with its extra `parquet`: in a "
            "clone, `pip install '.[parquet]'`."
        )
    import pyarrow
    from pyarrow import parquet

    first = 1
    try:
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            if file.metadata.num_rows * file.metadata.num_columns > most_cells:
                raise ValueError(
                    f"{path} has over {most_cells:,.0f} cells. Label a sample of its rows, and "
                    "give the rest to `al-lightning predict`."
                )
            for batch in file.iter_batches(_PIECE_ROWS):
                columns = {}
                for name, column in zip(batch.schema.names, batch.columns, strict=True):
                    if column_name(name) in columns:
                        raise ValueError(f"{path}: two columns are named {name!r}. Rename one.")
                    try:
                        cells = column.cast(pyarrow.string()).to_pylist()
                    except pyarrow.ArrowException:  # lists, records and bytes
                        cells = column.to_pylist()
                    if not name.startswith("__index_level_"):  # the row numbers of pandas
                        columns[column_name(name)] = ["" if c is None else str(c) for c in cells]
                yield Cells(columns, str(path), range(first, first := first + len(batch)))
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} can't be read as Parquet ({error}). Save it again.") from error
