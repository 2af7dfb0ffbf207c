"""CSV files that pass through spreadsheets."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from al_lightning.labels.files.quoting import LINE, BrokenQuote, Splitter
from al_lightning.tasks.spelling import Names, as_cell, as_id_cell

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SEPARATORS = ",;\t|"
_SPLITTING = re.compile(r"[;\t\r\n]")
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


class ForeignFile(FileFaults):
    """A file that is not of the kind that was expected, rather than a faulty one of that kind."""


class Table(NamedTuple):
    """Column names in lower case, and each row's cells under its row number in a spreadsheet."""

    columns: list[str]
    rows: dict[int, dict[str, str]]
    faults: list[str]


def table_bytes(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, ids: Iterable[str] = ()
) -> bytes:
    """A CSV file's content. Text and the column "id" stay text, and numbers stay numbers.

    An id may lose its leading zeros in a spreadsheet, unless that makes it another of ``ids``.
    """
    known = cache(lambda: Names(ids))

    def id_cell(id_: str) -> str:
        has_zeros = id_.isdecimal() and id_.startswith("0") and id_ != "0"
        return f"'{id_}" if has_zeros and len(known().alike(id_)) > 1 else as_id_cell(id_)

    content = io.StringIO()
    plain, quoted = csv.writer(content), csv.writer(content, quoting=csv.QUOTE_ALL)
    spellings = [id_cell if name == "id" else as_cell for name in header]
    for row in (header, *rows):
        cells = [
            spell(cell) if isinstance(cell, str) else cell
            for spell, cell in zip(spellings, row, strict=True)
        ]
        # A spreadsheet that splits at semicolons or tabs must not find a formula after one, and
        # the lines of a text must not pass for rows.
        split = any(isinstance(cell, str) and _SPLITTING.search(cell) for cell in cells)
        (quoted if split else plain).writerow(cells)
    text = content.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs the mark


def read_text(path: Path, *, limit: int, errors: str = "strict") -> str:
    """Read a UTF-8 file of at most ``limit`` bytes."""
    if (size := path.stat().st_size) > limit:
        problem = f"{size / 1e6:.0f} MB is over the limit of {limit / 1e6:.0f} MB. Split the file"
        raise FileFaults([f"{path}: {problem}."])
    try:
        content = path.read_bytes()
    except PermissionError as error:
        cure = "If it is open in Excel or another program, close it there. Otherwise check its"
        raise FileFaults([f"{path} can't be read. {cure} permissions."]) from error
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
        raise ForeignFile([f"{path}: the file is empty, perhaps half saved. Save it again."])
    return text


def parse_table(path: Path, text: str, *, keys: Collection[str], used: Collection[str]) -> Table:
    """Parse CSV whose header, below any title, names one of ``keys``.

    The other columns that the caller reads are ``used``: none of them may appear twice.
    """
    lines = [line[0] for line in islice(LINE.finditer(text), _HEADER_WITHIN)]
    start, separator, columns = _find_header(path, lines, keys, used)
    if repeated := [name for name in (*keys, *used) if columns.count(name) > 1]:
        problem = f"two columns are named {repeated[0]!r}. Rename one"
        raise FileFaults([f"{path}, row {start + 1}: {problem}."])
    table = Table(columns, {}, [])
    number, cells = start + 1, columns
    splitter = Splitter(text, separator, len(columns), is_tsv=path.suffix.lower() == ".tsv")
    try:
        for cells in splitter.rows(sum(map(len, lines[: start + 1]))):
            number += 1
            if any(map(str.strip, cells[len(columns) :])):
                table.faults.append(
                    f"{path}, row {number}: more cells than the header's {len(columns)}. "
                    f"Put quotes around text that holds {separator!r}."
                )
            elif any(map(str.strip, cells)) and not _repeats(cells, columns):
                table.rows[number] = dict(zip(columns, cells + [""] * len(columns), strict=False))
    except BrokenQuote:
        table.faults.append(
            f"{path}, row {number + 1}: a quote is never closed, so the file may be half saved. "
            "Save it again, or close the quote."
        )
    else:
        if number in table.rows and len(cells) < len(columns) and text[-1] not in "\r\n":
            del table.rows[number]
            table.faults.append(
                f"{path}, row {number}: the file ends in the middle of this row, so it may be half "
                "saved. Save it again, or end the row with a line break."
            )
    for doubt, rows in splitter.doubts.items():
        numbers = [start + 1 + row for row in rows]
        warnings.warn(f"{path}, rows {numbers!s:.100}: {doubt}.", stacklevel=2)
    return table


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').casefold() for cell in cells]


def _repeats(cells: list[str], columns: list[str]) -> bool:
    return len(columns) > 1 and _names(cells) == columns


def _find_header(
    path: Path, lines: list[str], keys: Collection[str], used: Collection[str]
) -> tuple[int, str, list[str]]:
    wanted = {*keys, *used}
    respelt = {name.replace("_", " "): name for name in wanted}

    def header(line: str, separator: str) -> list[str]:
        names = _names(next(csv.reader([line[:10_000]], delimiter=separator)))
        return [name if respelt.get(name) in names else respelt.get(name, name) for name in names]

    candidates = [
        (start, separator, columns)
        for start, line in enumerate(lines)
        for separator in _SEPARATORS
        if set(keys) & set(columns := header(line, separator))
    ]
    if not candidates:
        raise ForeignFile(
            [
                f"{path}, row 1: the column {next(iter(keys))!r} is missing; the file starts with "
                f"{lines[0].strip()!r:.80}. Add a header row that names it."
            ]
        )
    # A title may hold a column's name too, but the header holds the most of them.
    start, separator, columns = max(candidates, key=lambda found: len(wanted & set(found[2])))
    # With one column nothing separates cells, and commas in the text may be unquoted.
    return start, separator if len(columns) > 1 else "\x1f", columns
