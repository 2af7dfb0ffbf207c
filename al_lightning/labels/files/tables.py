"""CSV files that pass through spreadsheets."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from al_lightning.tasks.spelling import as_cell

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines


class FileFaults(ValueError):
    """Everything that is wrong with one or more files, a line each."""

    SHOWN = 200

    def __init__(self, faults: Sequence[str]) -> None:
        super().__init__(list(faults))
        self.faults = list(faults)

    def __str__(self) -> str:
        hidden = len(self.faults) - self.SHOWN
        return "\n".join(self.faults[: self.SHOWN] + [f"... and {hidden} more."] * (hidden > 0))


class Table(NamedTuple):
    """Column names in lower case, and each row's cells under its row number in a spreadsheet."""

    columns: list[str]
    rows: dict[int, dict[str, str]]
    faults: list[str]


def table_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """A CSV file's content. Text stays text, and numbers stay numbers."""
    content = io.StringIO()
    for row in (header, *rows):
        cells = [as_cell(cell) if isinstance(cell, str) else cell for cell in row]
        # A spreadsheet that splits at semicolons or tabs must not find a formula after one.
        split = any(isinstance(cell, str) and (";" in cell or "\t" in cell) for cell in cells)
        csv.writer(content, quoting=csv.QUOTE_ALL if split else csv.QUOTE_MINIMAL).writerow(cells)
    text = content.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs the mark


def read_text(path: Path, *, limit: int, errors: str = "strict") -> str:
    """Read a UTF-8 file of at most ``limit`` bytes."""
    if (size := path.stat().st_size) > limit:
        problem = f"{size / 1e6:.0f} MB is over the limit of {limit / 1e6:.0f} MB. Split the file"
        raise FileFaults([f"{path}: {problem}."])
    content = path.read_bytes()
    if path.suffix.lower() in WORKBOOK_SUFFIXES or content.startswith(_WORKBOOK_MAGIC):
        raise FileFaults([f"{path}: this is an Excel or other workbook. Save it as CSV UTF-8."])
    try:
        text = content.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileFaults([f"{path}, line {line}: not UTF-8. Save it as CSV UTF-8."]) from error
    if "\0" in text:
        raise FileFaults([f"{path}: not UTF-8 text, or half saved. Save it again as CSV UTF-8."])
    if not text.strip():
        raise FileFaults([f"{path}: the file is empty, perhaps half saved. Save it again."])
    return text


def parse_table(path: Path, text: str, *, keys: Collection[str], used: Collection[str]) -> Table:
    """Parse CSV whose header, below any title, names one of ``keys``.

    The other columns that the caller reads are ``used``: none of them may appear twice.
    """
    lines = io.StringIO(text, newline="").readlines()
    start, separator, columns = _find_header(path, lines, keys, used)
    if repeated := [name for name in (*keys, *used) if columns.count(name) > 1]:
        problem = f"two columns are named {repeated[0]!r}. Rename one"
        raise FileFaults([f"{path}, row {start + 1}: {problem}."])
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    table = Table(columns, {}, [])
    number, cells = start + 1, columns
    try:
        for cells in csv.reader(lines[start + 1 :], delimiter=separator, strict=True):
            number += 1
            if any(map(str.strip, cells[len(columns) :])):
                table.faults.append(
                    f"{path}, row {number}: more cells than the header's {len(columns)}. "
                    f"Put quotes around text that holds {separator!r}."
                )
            elif any(map(str.strip, cells)) and not _repeats(cells, columns):
                table.rows[number] = dict(zip(columns, cells + [""] * len(columns), strict=False))
    except csv.Error as error:
        table.faults.append(
            f"{path}, row {number + 1}: a quote is out of place or never closed ({error}). "
            "The file may be half saved; save it again."
        )
    else:
        if number in table.rows and len(cells) < len(columns) and text[-1] not in "\r\n":
            del table.rows[number]
            table.faults.append(
                f"{path}, row {number}: the file ends in the middle of this row, so it may be half "
                "saved. Save it again, or end the row with a line break."
            )
    return table


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').casefold() for cell in cells]


def _repeats(cells: list[str], columns: list[str]) -> bool:
    return len(columns) > 1 and _names(cells) == columns


def _find_header(
    path: Path, lines: list[str], keys: Collection[str], used: Collection[str]
) -> tuple[int, str, list[str]]:
    candidates = [
        (start, separator, columns)
        for start, line in enumerate(lines[:_HEADER_WITHIN])
        for separator in _SEPARATORS
        if set(keys)
        & set(columns := _names(next(csv.reader([line[:10_000]], delimiter=separator))))
    ]
    if not candidates:
        raise FileFaults(
            [
                f"{path}, row 1: the column {next(iter(keys))!r} is missing; the file starts with "
                f"{lines[0].strip()!r:.80}. Add a header row that names it."
            ]
        )
    # A title may hold a column's name too, but the header holds the most of them.
    wanted = {*keys, *used}
    start, separator, columns = max(candidates, key=lambda found: len(wanted & set(found[2])))
    # With one column nothing separates cells, and commas in the text may be unquoted.
    return start, separator if len(columns) > 1 else "\x1f", columns
