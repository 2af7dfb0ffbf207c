"""The rows of a CSV or Parquet file, a piece at a time, so that a file of any size can be read."""

import csv
import importlib.util
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from al_lightning.labels.files.tables import FileFaults, Table, parse_table, read_text
from al_lightning.models.table_encoding import Cells, decimal_mark, number

_PIECE_BYTES, _PIECE_ROWS, _HEAD_LINES = 2_000_000, 10_000, 60


def column_name(name: object) -> str:
    """A column's name as ``Cells`` have it."""
    return str(name).strip().casefold()


def pieces(
    path: Path, *, needed: Sequence[str] = (), used: Collection[str] = ()
) -> Iterator[Cells]:
    """The file's named columns, for some thousand rows at a time.

    Args:
        needed: Columns by which the header row is known. Without any, it is known by its shape.
        used: Other columns that the caller reads, if they are there.
    """
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet or path.suffix.lower() == ".parquet":
        yield from _parquet_pieces(path)
        return
    decimal = None
    for table in _csv_pieces(path, needed, used):
        rows = table.rows.values()
        columns = {name: [row[name] for row in rows] for name in table.columns if name}
        decimal = decimal or ("." if "text" in needed else decimal_mark(columns, str(path)))
        yield Cells(columns, str(path), list(table.rows), decimal)


def whole(path: Path, *, used: Collection[str], most_cells: int = 20_000_000) -> Cells:
    """All rows at once."""
    columns: dict[str, list[str]] = {}
    rows: list[int] = []
    for piece in pieces(path, used=used):
        rows += piece.rows
        for name, cells in piece.columns.items():
            columns.setdefault(name, []).extend(cells)
        if len(rows) * len(columns) > most_cells:
            raise ValueError(
                f"{path} has over {most_cells:,} cells. Label a sample of its rows, and give the "
                "rest to `al-lightning predict`."
            )
    if not rows:
        raise ValueError(f"{path} has no rows below its header.")
    return Cells(columns, str(path), rows, piece.decimal)


def check_columns(cells: Cells, key: str, *names: str) -> None:
    """Refuse names of columns that the file lacks. ``key`` is the setting that gave them."""
    for name in names:
        if name not in cells.columns:
            raise ValueError(
                f"{cells.source}: the column {name!r} is missing from the header row, which has "
                f"{list(cells.columns)!s:.500}. Add it, or set `{key}`."
            )


def _csv_pieces(path: Path, needed: Sequence[str], used: Collection[str]) -> Iterator[Table]:
    head, before = "", 0
    for text in _texts(path):
        if not head and not needed:
            needed = _header(path, text.splitlines()[:_HEAD_LINES], used)
        table = parse_table(path, head + text, keys=needed, used=used)
        if table.faults:  # again, with blank rows in place of the earlier pieces, for the numbers
            padded = head + "\n" * before + text
            raise FileFaults(parse_table(path, padded, keys=needed, used=used).faults)
        if not table.rows:
            continue
        yield table._replace(rows={before + at: row for at, row in table.rows.items()})
        head = head or "".join(text.splitlines(keepends=True)[: min(table.rows) - 1])
        before += max(table.rows) - len(head.splitlines())


def _texts(path: Path) -> Iterator[str]:
    """Whole lines that end outside any quotes."""
    if path.stat().st_size <= _PIECE_BYTES:
        yield read_text(path, limit=_PIECE_BYTES)
        return
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            while lines := file.readlines(_PIECE_BYTES):
                quotes = sum(line.count('"') for line in lines)
                for line in itertools.islice(file, _PIECE_ROWS * (quotes % 2)):
                    lines.append(line)
                    if (quotes := quotes + line.count('"')) % 2 == 0:
                        break
                yield "".join(lines)
    except UnicodeDecodeError as error:
        raise FileFaults([f"{path}: not UTF-8. Save it as CSV UTF-8."]) from error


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


def _parquet_pieces(path: Path) -> Iterator[Cells]:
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
