"""From a table's cells to features: numbers are scaled, and categories become one-hot."""

import math
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

MOST_CATEGORIES = 100  # of a column; rarer ones share the code of all zeros
_FEW_VALUES = 20
_FAR = 10  # times the spread of a column
_PART_ROWS, _MOST_FITTED = 10_000, 200_000
_GAPS = {"", "-", "--", ".", "?", "#n/a", "<na>", "n/a", "na", "nan", "nat", "none", "null"}
_DECORATION = re.compile(r"[\s$€£¥'’]")  # spaces and apostrophes group digits in some countries
_SPREADSHEET_ERRORS = {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?\.\d\d?\.\d{4}$|.{3,13}[ -]\d{4}$")
_DATE_FORMS: tuple[str, ...] = (
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
)
_DATE_FORMS += "%b %d, %Y", "%B %d, %Y"
_UNCLEAR_DATE = re.compile(r"\d\d?([-/])\d\d?\1\d\d(\d\d)?\b")
_GROUPED = re.compile(r"^\W*\d{1,3}\.\d{3}\W*$")
_NUMBERS = {
    decimal: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+|(?=\{decimal}\d))(\{decimal}\d*)?(e[+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}

Encoding = list[dict[str, Any]]  # one entry for each column, as a model file holds it


class Cells(NamedTuple):
    """Rows of a table, by column.

    Attributes:
        source: The file, for messages.
        rows: Each row's number in it.
        decimal: Its decimal mark.
    """

    columns: Mapping[str, Sequence[str]]
    source: str
    rows: Sequence[int]
    decimal: str = "."

    def part(self, rows: slice) -> "Cells":
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return self._replace(columns=columns, rows=self.rows[rows])

    def parts(self) -> Iterator["Cells"]:
        starts = range(0, len(self.rows), _PART_ROWS)
        return (self.part(slice(start, start + _PART_ROWS)) for start in starts)


def number(cell: str, decimal: str = ".") -> float | None:
    """The value of a cell: NaN for a gap, days for a date, and None if it is no number.

    >>> number("1,234.5"), number("1.234,5", ","), number("(12%)"), number("1,5"), number("N/A")
    (1234.5, 1234.5, -0.12, None, nan)
    """
    text = unicodedata.normalize("NFKC", cell).strip().casefold()
    if text in _GAPS or text in _SPREADSHEET_ERRORS:
        return math.nan
    if text.isascii() and text.replace(decimal, "", 1).isdigit():  # the usual case, quickly
        return float(text.replace(",", "."))
    if _DATE.match(text) and (moment := _moment(text)):
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400
    text, factor = _DECORATION.sub("", text).replace("−", "-"), 1.0
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text, factor = text[1:-1], -1.0
    if text.endswith("-"):
        text, factor = text[:-1], -factor
    if text.endswith("%"):
        text, factor = text[:-1], factor / 100
    if not _NUMBERS[decimal].fullmatch(text):
        return math.nan if text.lstrip("+-") in ("inf", "infinity") else None
    return factor * float(text.replace("," if decimal == "." else ".", "").replace(",", "."))


def _moment(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper())
    for form in _DATE_FORMS:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    return None


def decimal_mark(columns: Mapping[str, Sequence[str]], source: str, separator: str = ",") -> str:
    """The mark by which more of the first rows' cells are numbers."""
    marked = [c for cells in columns.values() for c in cells[:1000] if "," in c or "." in c]
    points, commas = ([number(cell, mark) is not None for cell in marked] for mark in ".,")
    unclear = [cell for cell, fits in zip(marked, points, strict=True) if fits and "," in cell]
    if unclear and points == commas:
        warnings.warn(
            f"{source}: the comma in {unclear[0]!r} is read as grouping thousands. If it is a "
            "decimal comma, save the numbers with a decimal point.",
            stacklevel=2,
        )
    elif separator == ";" and points == commas and (both := [*filter(_GROUPED.search, marked)]):
        warnings.warn(
            f"{source}: the point in {both[0]!r:.60} is read as a decimal point. If it groups "
            "thousands, save the numbers without it.",
            stacklevel=2,
        )
    return "," if sum(commas) > sum(points) else "."


def category(cell: str, decimal: str) -> str:
    """A cell's value, however a spreadsheet has spelt it. A gap is ``""``."""
    value = number(cell, decimal)
    if value is None:
        return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    return "" if math.isnan(value) else f"{value:.15g}"


def categories(column: Sequence[str], decimal: str) -> list[str]:
    """The ``category`` of each cell, only faster."""
    if (plain := _plain_numbers(column, decimal)) is None:
        found = {cell: category(cell, decimal) for cell in set(column)}
        return list(map(found.__getitem__, column))
    values = list(map("{:.15g}".format, plain.tolist()))
    for at in np.flatnonzero(~np.isfinite(plain)).tolist():
        values[at] = category(column[at], decimal)
    return values


def fit_encoding(cells: Cells, categorical: Collection[str] = ()) -> Encoding:
    """Find each column's type, and its scale or its categories."""
    encoding: Encoding = []
    chosen: Any = range(len(cells.rows))
    if len(chosen) > _MOST_FITTED:
        chosen = np.sort(np.random.default_rng(0).choice(len(chosen), _MOST_FITTED, replace=False))
    table, rows = cells, [cells.rows[at] for at in chosen]
    for name, whole in table.columns.items():
        column = whole[:] if isinstance(chosen, range) else [whole[at] for at in chosen.tolist()]
        cells = table._replace(columns={name: column}, rows=rows)
        date = next(filter(_UNCLEAR_DATE.match, column[:100]), None)
        if name not in categorical and date:
            warnings.warn(
                f"{cells.source}: the column {name!r} is not learned from, since in dates such as "
                f"{date!r:.60} the day or the month may come first. Write them as 2024-12-31.",
                stacklevel=2,
            )
            continue
        if name not in categorical and _is_numeric(cells, name):
            values = _numbers(cells, name)
            known = values[~np.isnan(values)]
            low, centre, high = np.quantile(known, [0.16, 0.5, 0.84])
            scale = float((high - low) / 2 or known.std() or 1)
            gaps = len(known) < len(values)
            encoding.append({"name": name, "centre": float(centre), "scale": scale, "gaps": gaps})
            continue
        counts: Counter[str] = Counter()
        for cell, count in Counter(column).items():
            counts[category(cell, cells.decimal)] += count
        if len(counts) > max(_FEW_VALUES, 0.9 * (len(column) - counts[""])):
            warnings.warn(
                f"{cells.source}: the column {name!r} is not learned from, since it holds texts "
                f"that nearly all differ, such as {max(column[:50], key=len)!r:.60}.",
                stacklevel=2,
            )
        elif len(counts) > 1:
            commonest = sorted(counts, key=lambda value: (-counts[value], value))
            encoding.append({"name": name, "categories": commonest[:MOST_CATEGORIES]})
    if not encoding:
        raise ValueError(f"{cells.source} has no column of numbers or categories to learn from.")
    return encoding


def encode(encoding: Encoding, cells: Cells) -> np.ndarray:
    """The ``[rows, d]`` features. Columns that the encoding doesn't name are ignored."""
    if missing := [entry["name"] for entry in encoding if entry["name"] not in cells.columns]:
        raise ValueError(f"{cells.source} lacks the columns {missing!s:.300}. Add them.")
    widths = [len(e["categories"]) if "categories" in e else 1 + e["gaps"] for e in encoding]
    features, start = np.zeros((len(cells.rows), sum(widths)), dtype=np.float32), 0
    for entry, width in zip(encoding, widths, strict=True):
        if "categories" in entry:
            column = cells.columns[entry["name"]]
            codes = {value: code for code, value in enumerate(entry["categories"])}
            found = {cell: codes.get(category(cell, cells.decimal), -1) for cell in set(column)}
            hot = np.array([found[cell] for cell in column], dtype=int)
            features[hot >= 0, start + hot[hot >= 0]] = 1
        else:
            scaled = (_numbers(cells, entry["name"]) - entry["centre"]) / entry["scale"]
            # An outlier is drawn in, smoothly, so that it can't dwarf the other columns.
            features[:, start] = np.nan_to_num(scaled / np.hypot(1, scaled / 4))
            if entry["gaps"]:
                features[:, start + 1] = np.isnan(scaled)
        start += width
    return features


def warn_of_strange_columns(encoding: Encoding, cells: Cells) -> None:
    """Name the columns of new rows that look nothing like those that were learned from."""
    for entry in encoding:
        name, column = entry["name"], cells.columns.get(entry["name"], ())
        if "categories" in entry:
            known = {*entry["categories"]} & {*categories(column, cells.decimal)}
            is_strange = not known and len(entry["categories"]) < MOST_CATEGORIES
        else:
            distances = np.abs(_numbers(cells, name) - entry["centre"]) / entry["scale"]
            is_gap = np.isnan(distances)
            is_strange = not (distances < _FAR).any() and not (entry["gaps"] and is_gap.any())
        if is_strange:
            warnings.warn(
                f"{cells.source}: the column {name!r} holds values such as {column[0]!r:.60}, and "
                "none like those that the model learned from. Check its units and its format.",
                stacklevel=2,
            )


def _is_numeric(cells: Cells, name: str) -> bool:
    """Whether numbers are the rule. Among a few values, such as 1, 2 and "3+", they are names."""
    column = cells.columns[name]
    if (plain := _plain_numbers(column, cells.decimal)) is not None:
        return bool(np.isfinite(plain).any())
    values = {cell: number(cell, cells.decimal) for cell in set(column)}
    words = sorted(cell for cell, value in values.items() if value is None)
    numbers = sum(value is not None and math.isfinite(value) for value in values.values())
    if words and numbers > len(words) and len(values) <= _FEW_VALUES:
        warnings.warn(
            f"{cells.source}: the column {name!r} is read as categories, since it holds "
            f"{words[0]!r:.60}, which is no number.",
            stacklevel=2,
        )
        return False
    return numbers > len(words)


def _numbers(cells: Cells, name: str) -> np.ndarray:
    column = cells.columns[name]
    if (values := _plain_numbers(column, cells.decimal)) is None:
        parsed = {cell: number(cell, cells.decimal) for cell in set(column)}
        for row, cell in zip(cells.rows, column, strict=True):
            if parsed[cell] is None and _UNCLEAR_DATE.match(cell):
                raise ValueError(
                    f"{cells.source}, row {row}: in the date {cell!r:.60}, the day or the month "
                    f"may come first. Write those in the column {name!r} as 2024-12-31."
                )
            if parsed[cell] is None:
                raise ValueError(
                    f"{cells.source}, row {row}: {cell!r:.60} is no number, and the column "
                    f"{name!r} holds numbers. Correct or empty the cell or, if the column holds "
                    "names, train with it listed in `data.categorical`."
                )
        values = np.array([parsed[cell] for cell in column], dtype=np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _plain_numbers(column: Sequence[str], decimal: str) -> np.ndarray | None:
    """The quick way, for a column of nothing but bare numbers and empty cells."""
    try:
        if decimal == "." and "_" not in "".join(column):  # Python reads "1_2" as 12
            return np.array([float(cell or "nan") for cell in column])
    except ValueError:
        pass
    return None
