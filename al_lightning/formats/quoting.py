"""Splitting rows that a person has edited, where a quote may be part of what they typed.

``csv`` splits them. It takes every quote at the start of a cell to enclose that cell, so a line
that it refuses, such as ``"Great" product``, is read again with its quotes as text.
"""

import csv
import re
from collections import deque
from collections.abc import Iterator

_LONGEST_CELL = 50_000_000
_UNCLOSED = (
    "a quote is never closed, so the file may be half saved. Save it again, or close the quote"
)
_ROWS_OR_CELL = (
    "the lines between two quotes could be rows of their own, or one cell. Save the file with "
    'quotes around every cell, and write a quote that is part of a text twice: "12"""'
)


class BrokenQuote(ValueError):
    """Its message is half a sentence."""


class Splitter:
    """Takes rows of ``width`` cells off the front of ``lines``, and of ``more`` if a row goes on.

    Attributes:
        is_unended: Whether the last row lacks its line break.
    """

    def __init__(self, lines: list[str], more: Iterator[str], separator: str, width: int) -> None:
        self.is_unended = False
        self._lines, self._more, self._separator, self._width = deque(lines), more, separator, width
        self._taken: list[str] = []
        mark, quoted = re.escape(separator), r'(?:[^"]|"")*+'
        # Few programs put quotes around a tab, but a comma may stand in: "Yes, please" she said
        start = "" if separator == "\t" else rf'(?: *"{quoted}")?'
        self._cell = re.compile(rf'(?: *"({quoted})" *|({start}[^{mark}]*)){mark}')
        self._spaced_quote = re.compile(rf'(^|{mark}) +"')
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))

    def __iter__(self) -> Iterator[list[str]]:
        reader = csv.reader(iter(self._take, ""), delimiter=self._separator, strict=True)
        while self._lines:
            self._taken = []
            try:
                cells = next(reader)
                if self._is_misread(cells):
                    raise csv.Error
            except csv.Error:
                self._lines.extendleft(reversed(self._taken[1:]))
                del self._taken[1:]
                cells = self._as_typed(self._taken[0])
                reader = csv.reader(iter(self._take, ""), delimiter=self._separator, strict=True)
            self.is_unended = not self._taken[-1].endswith(("\n", "\r"))
            yield cells

    def _take(self) -> str:
        if line := self._lines.popleft() if self._lines else next(self._more, ""):
            self._taken.append(line)
        return line

    def _is_misread(self, cells: list[str]) -> bool:
        """Whether quotes that someone typed have been taken to join cells, or lines."""
        first, *later = self._taken
        if not later:
            are_tabs = self._separator == "\t" and len(cells) <= first.count("\t") < self._width
            return '"' in first and (are_tabs or bool(self._spaced_quote.search(first)))
        at = next(at for at, cell in enumerate(cells) if "\n" in cell or "\r" in cell)
        is_by_program = '"' in cells[at] or (at > 0 and first.startswith('"'))
        if is_by_program or (at == 0 and f'"{self._separator}"' in later[-1]):
            return False
        is_inches, is_tsv = cells[at][-1].isdigit(), self._separator == "\t"
        rows = [line for line in later if line.strip()]
        is_full = all(row.count(self._separator) == first.count(self._separator) for row in rows)
        if self._width == 1:
            are_rows = is_inches
        else:  # rows may lack their empty last cells, but then more must speak for them
            are_rows = is_full or (at > 0 and self._separator in cells[at])
            are_rows = are_rows and all(self._is_like(row, first, at) for row in (first, *rows))
        if are_rows and not (is_tsv or (is_inches and self._width > 1)):
            raise BrokenQuote(_ROWS_OR_CELL)
        return are_rows

    def _as_typed(self, line: str) -> list[str]:
        pairs = self._cell.findall(line.rstrip("\r\n") + self._separator)
        cells = [bare or quoted.replace('""', '"') for quoted, bare in pairs]
        if self._separator == "\t":
            return cells if len(cells) >= self._width else line.rstrip("\r\n").split("\t")
        for at, (_, bare) in enumerate(pairs):
            if bare.lstrip().startswith('"') and bare.count('"') % 2 and not self._ends(line, at):
                raise BrokenQuote(_UNCLOSED)
        return cells

    def _ends(self, line: str, at: int) -> bool:
        """Whether an open quote in cell ``at`` is a stray one, and no sign of a file cut short."""
        if not self._lines:
            self._lines.extend(filter(None, [next(self._more, "")]))
        following = next(filter(str.strip, self._lines), None)
        if following is None:
            return line.endswith(("\n", "\r"))
        return self._is_like(following, line, at)

    def _is_like(self, line: str, model: str, at: int) -> bool:
        """Whether ``line`` is built like the row ``model``, whose cell ``at`` opens a quote."""
        cells, others = (each.rstrip("\r\n").split(self._separator) for each in (line, model))
        if len(cells) <= at or (len(cells) > self._width and (line is model or '"' not in line)):
            return False
        if at and (not cells[0].strip() or _shape(cells[0]) != _shape(others[0])):
            return False
        pairs = zip(cells[1:], others[1:], strict=False)  # in prose, a space follows a comma
        return self._separator == "\t" or all((a[:1] == " ") == (b[:1] == " ") for a, b in pairs)


def _shape(cell: str) -> tuple[bool, bool]:
    return " " in cell.strip(), any(map(str.isdigit, cell))
