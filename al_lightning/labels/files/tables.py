"""CSV files that pass through spreadsheets."""

import codecs
import csv
import io
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from al_lightning.labels.files.quoting import LINE, BrokenQuote, Splitter
from al_lightning.tasks.spelling import Names, as_cell, as_id_cell

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SEPARATORS = ",;\t|"
_SPLITTING = re.compile(r"[;\t\r\n]")
_HEADER_WITHIN = 50  # lines
_PART_BYTES = 8_000_000
_LOOK_AHEAD, _LONGEST_ROW = 1_000_000, 50_000_000  # characters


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
    separator: str = ","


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
    return "".join(text_parts(path, limit=limit, errors=errors))


def text_parts(path: Path, *, limit: float = math.inf, errors: str = "strict") -> Iterator[str]:
    """The same, a few megabytes at a time."""
    if (size := path.stat().st_size) > limit:
        problem = f"{size / 1e6:.0f} MB is over the limit of {limit / 1e6:.0f} MB. Split the file"
        raise FileFaults([f"{path}: {problem}."])
    decoder, lines, is_first = codecs.getincrementaldecoder("utf-8-sig")(errors), 1, True
    for content in chain(_blocks(path), [b""]):
        is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
        if is_first and (is_workbook or content.startswith(_WORKBOOK_MAGIC)):
            raise FileFaults([f"{path}: this is an Excel or other workbook. Save it as CSV UTF-8."])
        try:
            text = decoder.decode(content, final=not content)
        except UnicodeDecodeError as error:
            line = lines + error.object.count(b"\n", 0, error.start)
            raise FileFaults([f"{path}, line {line}: not UTF-8. Save it as CSV UTF-8."]) from error
        if "\0" in text:
            problem = "not UTF-8 text, or half saved. Save it again as CSV UTF-8"
            raise FileFaults([f"{path}: {problem}."])
        if is_first and not text.strip():
            raise ForeignFile([f"{path}: the file is empty, perhaps half saved. Save it again."])
        lines, is_first = lines + content.count(b"\n"), False
        if text:
            yield text


def _blocks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while content := file.read(_PART_BYTES):
                yield content
    except PermissionError as error:
        cure = "If it is open in Excel or another program, close it there. Otherwise check its"
        raise FileFaults([f"{path} can't be read. {cure} permissions."]) from error


def parse_table(path: Path, text: str, *, keys: Collection[str], used: Collection[str]) -> Table:
    """All rows of a ``TableReader`` at once."""
    reader = TableReader(path, [text], keys=keys, used=used)
    rows = {number: dict(zip(reader.columns, cells, strict=True)) for number, cells in reader}
    return Table(reader.columns, rows, reader.faults, reader.separator)


class TableReader:
    """Parses CSV whose header, below any title, names one of ``keys``.

    It yields each row's number in a spreadsheet and its cells, and gathers ``faults`` as it goes.

    Args:
        parts: The text, cut anywhere.
        used: The other columns that the caller reads. None of them may appear twice.
    """

    def __init__(
        self, path: Path, parts: Iterable[str], *, keys: Collection[str], used: Collection[str]
    ) -> None:
        self._path, self._parts = path, iter(parts)
        self._text = next(self._parts)
        lines = [line[0] for line in islice(LINE.finditer(self._text), _HEADER_WITHIN)]
        start, self.separator, self.columns = _find_header(path, lines, keys, used)
        if repeated := [name for name in (*keys, *used) if self.columns.count(name) > 1]:
            problem = f"two columns are named {repeated[0]!r}. Rename one"
            raise FileFaults([f"{path}, row {start + 1}: {problem}."])
        self._number, self._start = start + 1, sum(map(len, lines[: start + 1]))
        self.faults: list[str] = []

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        columns, width = self.columns, len(self.columns)
        for cells, is_unended in self._rows():
            if len(cells) > width and any(map(str.strip, cells[width:])):
                self._fault(
                    f"more cells than the header's {width}. Put quotes around text that holds "
                    f"{self.separator!r}"
                )
            elif not any(map(str.strip, cells)) or _is_no_row(cells, columns):
                pass
            elif len(cells) < width and is_unended:
                self._fault(
                    "the file ends in the middle of this row, so it may be half saved. Save it "
                    "again, or end the row with a line break"
                )
            else:
                yield self._number, cells if len(cells) == width else (cells + [""] * width)[:width]

    def _rows(self) -> Iterator[tuple[list[str], bool]]:
        """Each row, and whether the file ends in it without a line break."""
        text, start, doubts = self._text, self._start, defaultdict[str, list[int]](list)
        is_tsv = self._path.suffix.lower() == ".tsv"
        for following in chain(self._parts, [""]):
            splitter = Splitter(text, self.separator, len(self.columns), is_tsv=is_tsv)
            # What a quote means depends on the lines after it, so the last rows wait for those.
            sure, before = len(text) - _LOOK_AHEAD * bool(following), self._number
            try:
                for cells, end in splitter.rows(start):
                    if end > sure:
                        break
                    start, self._number = end, self._number + 1
                    yield cells, end == len(text) and text[-1] not in "\r\n"
            except BrokenQuote:
                if not following or len(text) - start > _LONGEST_ROW:
                    self._number += 1
                    self._fault(
                        "a quote is never closed, so the file may be half saved. Save it again, "
                        "or close the quote"
                    )
                    break
            for doubt, rows in splitter.doubts.items():
                doubts[doubt] += [before + row for row in rows if before + row <= self._number]
            text, start = text[start:] + following, 0
        for doubt, rows in doubts.items():
            if rows:
                warnings.warn(f"{self._path}, rows {rows!s:.100}: {doubt}.", stacklevel=2)

    def _fault(self, problem: str) -> None:
        self.faults.append(f"{self._path}, row {self._number}: {problem}.")


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').casefold() for cell in cells]


def _is_no_row(cells: list[str], columns: list[str]) -> bool:
    """The header again, or the end of a code block that the table was copied from."""
    if cells[0] == "```" and not any(cells[1:]):
        return True
    is_like = len(cells) == len(columns) > 1 and columns[0] in cells[0].casefold()
    return is_like and _names(cells) == columns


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
