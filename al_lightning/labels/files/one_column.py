"""A query that Excel has opened as one column, as it does where lists are split at semicolons."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

from al_lightning.formats.quoting import BrokenQuote, Splitter
from al_lightning.formats.tables import Table
from al_lightning.formats.text import FileFaults

_HEADER = re.compile(r'"?(id,label,[a-z,]+)"?([;\t])[^\r\n]*')
_CAUSE = (
    "the file was opened as one column, and saved with another separator than its commas. Open the "
    "query with Data > From Text/CSV, and type into the column `label`"
)


def answered_beside(path: Path, lines: list[str], is_label: Callable[[str], bool]) -> Table | None:
    """The table, if each of its lines is now one cell, with an answer typed into the next."""
    if (header := _HEADER.match(lines[0])) is None:
        return None
    columns, found, faults = header[1].split(","), {}, []
    try:
        rows = list(Splitter(lines[1:], iter(()), header[2], 2))
    except BrokenQuote:
        raise FileFaults(f"{path}: {_CAUSE}.") from None
    for number, (line, *beside) in enumerate((row or [""] for row in rows), start=2):
        cells, typed = _cells(line), [cell for cell in beside if cell.strip()]
        if len(cells) != len(columns):  # a semicolon or a line break has cut its text in pieces
            ends = [at for at, cell in enumerate(typed) if cell.endswith('"')]
            if typed and not ends and is_label(typed[-1]):
                faults.append(f"{path}, row {number}: {_CAUSE}.")
            if len(cells) < 3 or not (ends or is_label(cells[1])):
                continue
            typed = typed[ends[-1] + 1 :] if ends else []
        labels = list(dict.fromkeys(filter(str.strip, [cells[1], *typed[:1]])))
        if len(labels) > 1 or (not labels and typed):
            faults.append(f"{path}, row {number}: two answers, {labels}. Keep one.")
        found[number] = [cells[0], "".join(labels[:1]), *[""] * (len(columns) - 2)]
    if faults:
        raise FileFaults(*faults)
    return Table.of_rows(path, columns, found, header[2])


def unwrapped(row: dict[str, str], is_label: Callable[[str], bool]) -> dict[str, str]:
    """Such a row under a header that shows nothing of it: quoted whole, or with more after it."""
    if ";" in (last := row.get("guess", "")) and not row["label"] and not is_label(last):
        guess, label = last.rsplit(";", 1)
        return row | {"guess": guess, "label": label}
    first, *rest = row.values()
    if "," in first and not any(rest) and len(cells := _cells(first)) == len(row):
        return dict(zip(row, cells, strict=True))
    return row


def _cells(line: str) -> list[str]:
    return next(csv.reader([" ".join(line[:100_000].splitlines())]), [])
