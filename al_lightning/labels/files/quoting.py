"""Splitting rows into cells, where a quote may enclose a cell or be part of what someone typed.

Python's ``csv`` takes every quote at the start of a cell for the first kind. That refuses
``"Great" product``, and makes one cell of all the rows between a stray quote and a later ``12"``.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator

LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_QUOTED = re.compile(r' *"((?:[^"]++|"")*+)(")? *')
_AS_ONE = (
    "several lines stand between two quotes, and are read as one cell. If they are rows of their "
    'own, write a quote that is part of a text twice, in a quoted cell: "12"""'
)
_AS_ROWS = (
    "a quote is read as part of the text, since the lines up to the next one look like rows. If "
    "they are one text, save the file as CSV with quotes around every cell"
)


class BrokenQuote(ValueError):
    """A quote that is never closed, and can't be taken for part of a text."""


class Splitter:
    """Reads ``text`` as rows of ``width`` cells.

    Attributes:
        doubts: For each guess that the user should hear of, its rows, counted from 1.
    """

    def __init__(self, text: str, separator: str, width: int, *, is_tsv: bool = False) -> None:
        self._text, self._separator, self._width = text, separator, width
        # Few programs quote in tab-separated files, and few texts hold a tab.
        self._by_tabs = separator == "\t" or (width == 1 and is_tsv)
        self._bare = re.compile(rf"[^{re.escape(separator)}\r\n]*")
        self._indented_quote = re.compile(f'{re.escape(separator)} +"')
        self._count = 0
        self.doubts: dict[str, list[int]] = defaultdict(list)

    def rows(self, start: int = 0) -> Iterator[tuple[list[str], int]]:
        """Each row's cells, and where it ends."""
        while start < len(self._text):
            self._count += 1
            line = self._match(LINE, start)
            cells = self._regular(line[1])
            cells, start = self._row(start) if cells is None else (cells, line.end())
            yield cells, start

    def _regular(self, line: str) -> list[str] | None:
        """The cells of a line that leaves no doubt. Most are such, and ``csv`` is faster."""
        if '"' not in line:
            return line.split(self._separator)
        if self._by_tabs or self._indented_quote.search(line) or line.startswith(" "):
            return None
        try:
            return next(csv.reader((line,), delimiter=self._separator, strict=True))
        except csv.Error:
            return None

    def _row(self, start: int) -> tuple[list[str], int]:
        cells: list[str] = []
        at = start
        while True:
            cell, at = self._cell(start, at, cells)
            cells.append(cell)
            if not self._text.startswith(self._separator, at):
                return cells, self._match(LINE, at).end()
            at += 1

    def _cell(self, row_start: int, at: int, before: list[str]) -> tuple[str, int]:
        text, end = self._text, at
        if quoted := _QUOTED.match(text, at):
            content, closed = quoted[1], quoted[2] is not None
            one_line = "\n" not in content and "\r" not in content
            if closed and text[quoted.end() : quoted.end() + 1] in ("", self._separator, *"\r\n"):
                check = self._joins_cells if one_line else self._joins_rows
                if not check(quoted, row_start, before):
                    return content.replace('""', '"'), quoted.end()
            elif closed and one_line:
                end = at if self._by_tabs else quoted.end()  # as in: "Yes, please" she said
            elif not self._ends_with_its_line(at, before):
                raise BrokenQuote
        end = self._match(self._bare, end).end()
        return text[at:end], end

    def _joins_cells(self, quoted: re.Match[str], row_start: int, before: list[str]) -> bool:
        if not self._by_tabs or "\t" not in quoted[1]:
            return False
        return len(before) + self._match(LINE, quoted.start())[1].count("\t") < self._width

    def _joins_rows(self, quoted: re.Match[str], row_start: int, before: list[str]) -> bool:
        """Whether the lines between two quotes are rows of their own."""
        neighbour = row_start if before else quoted.end() + 1
        if '""' in quoted[1] or (self._width > 1 and self._text.startswith('"', neighbour)):
            return False  # a program wrote this row
        inches = quoted[1][-1].isdigit()
        lines = self._text[quoted.start() : self._match(LINE, quoted.end()).end()]
        first, *later = [line for line in LINE.findall(lines) if line.strip()]
        if self._width == 1:
            if inches:
                self.doubts[_AS_ROWS if self._by_tabs else _AS_ONE].append(self._count)
            return inches and self._by_tabs
        own = [*before, *first.split(self._separator)]
        if len(own) > self._width or not all(self._is_row(line, own, before) for line in later):
            return False
        # Rows may lack their empty last cells, but then more must speak for them.
        full = all(line.count(self._separator) + 1 == len(own) for line in later)
        if not full and (not before or self._separator not in quoted[1]):
            return False
        if not self._by_tabs:
            self.doubts[_AS_ROWS if inches else _AS_ONE].append(self._count)
        return self._by_tabs or inches

    def _ends_with_its_line(self, at: int, before: list[str]) -> bool:
        """Whether an open quote is a stray one, and not the sign of a file that was cut off."""
        line = self._match(LINE, at)
        own = [*before, *line[1].split(self._separator)]
        for following in LINE.finditer(self._text, line.end()):
            if following[1].strip():
                return self._by_tabs or self._is_row(following[1], own, before)
        return self._by_tabs or line[0] != line[1]

    def _is_row(self, line: str, model: list[str], before: list[str]) -> bool:
        """Whether ``line`` is built like the row ``model``, whose first cells are ``before``."""
        cells = line.split(self._separator)
        if len(cells) <= len(before) or (len(cells) > self._width and '"' not in line[:-1]):
            return False
        if before and (not cells[0].strip() or _shape(cells[0]) != _shape(before[0])):
            return False
        # In prose, a space follows a comma.
        pairs = zip(cells[1:], model[1:], strict=False)
        return self._by_tabs or all(a.startswith(" ") == b.startswith(" ") for a, b in pairs)

    def _match(self, pattern: re.Pattern[str], at: int) -> re.Match[str]:
        found = pattern.match(self._text, at)
        assert found is not None  # both patterns match the empty text
        return found


def _shape(cell: str) -> tuple[bool, bool]:
    return " " in cell.strip(), any(map(str.isdigit, cell))
