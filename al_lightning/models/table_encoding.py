"""From a table's cells to features: numbers are scaled, and categories become one-hot."""

import math
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from al_lightning._strings import Strings
from al_lightning.formats.cells import category, gap_or_date
from al_lightning.formats.numbers import EITHER, decimal_mark, number, read_number
from al_lightning.formats.tables import Table, column_name

MOST_CATEGORIES = 100  # of a column; rarer ones share the code of all zeros
_FEW_VALUES = 20
_FAR = 10  # times the spread of a column
_MOST_FITTED = 200_000  # rows
_UNCLEAR_DATE = re.compile(r"\d\d?([-/])\d\d?\1\d\d(\d\d)?\b")

Encoding = list[dict[str, Any]]  # one entry for each column, as a model file holds it


def categories(column: Strings, mark: str) -> tuple[list[str], np.ndarray]:
    """The ``category`` of each different cell, and the position of each cell among those."""
    cells, places = column.distinct()
    if (plain := _plain_numbers(Strings(cells), mark)) is None:
        return [category(cell, mark) for cell in cells], places
    pairs = zip(plain.tolist(), cells, strict=True)
    return [f"{n:.15g}" if math.isfinite(n) else category(c, mark) for n, c in pairs], places


def fit_encoding(table: Table, mark: str, categorical: Collection[str] = ()) -> Encoding:
    """Find each column's type, and its scale or its categories."""
    from sklearn.preprocessing import RobustScaler

    encoding: Encoding = []
    if (size := len(table.rows)) > _MOST_FITTED:
        chosen = np.sort(np.random.default_rng(0).choice(size, _MOST_FITTED, replace=False))
        columns = {name: Strings(cells.array.take(chosen)) for name, cells in table.columns.items()}
        table = table._replace(columns=columns, rows=np.asarray(table.rows)[chosen].tolist())
    for name, column in table.columns.items():
        date = next(filter(_UNCLEAR_DATE.match, column[:100]), None)
        if name not in categorical and date:
            reason = f"in dates such as {date!r:.60} the day or the month may come first"
            _leave_out(table, name, f"{reason}. Write them as 2024-12-31")
        elif name not in categorical and _is_numeric(table, name, mark):
            values = _numbers(table, name, mark)
            known = values[~np.isnan(values)]
            scaler = RobustScaler(quantile_range=(16, 84)).fit(known[:, None])
            is_spread = np.ptp(np.quantile(known, [0.16, 0.84])) > 0
            scale = float(scaler.scale_[0] / 2 if is_spread else known.std() or 1)
            centre, gaps = float(scaler.center_[0]), len(known) < len(values)
            encoding.append({"name": name, "centre": centre, "scale": scale, "gaps": gaps})
        else:
            counts: Counter[str] = Counter()
            names, places = categories(column, mark)
            for value, count in zip(names, np.bincount(places).tolist(), strict=True):
                counts[value] += count
            if len(counts) > max(_FEW_VALUES, 0.9 * (len(column) - counts[""])):
                text = max(column[:50], key=len)
                _leave_out(
                    table, name, f"it holds texts that nearly all differ, such as {text!r:.60}"
                )
            elif len(counts) > 1:
                commonest = sorted(counts, key=lambda value: (-counts[value], value))
                encoding.append({"name": name, "categories": commonest[:MOST_CATEGORIES]})
    if not encoding:
        raise ValueError(f"{table.source} has no column of numbers or categories to learn from.")
    return encoding


def encode(encoding: Encoding, table: Table, mark: str) -> np.ndarray:
    """The ``[rows, d]`` features. Columns that the encoding doesn't name are ignored."""
    if missing := [entry["name"] for entry in encoding if entry["name"] not in table.columns]:
        raise ValueError(f"{table.source} lacks the columns {missing!s:.300}. Add them.")
    parts = []
    for entry in encoding:
        if known := entry.get("categories"):
            values, places = categories(table.columns[entry["name"]], mark)
            parts.append((np.array(values, object)[:, None] == np.array(known, object))[places])
        else:
            scaled = (_numbers(table, entry["name"], mark) - entry["centre"]) / entry["scale"]
            # An outlier is drawn in, smoothly, so that it can't dwarf the other columns.
            parts.append(np.nan_to_num(scaled / np.hypot(1, scaled / 4))[:, None])
            if entry["gaps"]:
                parts.append(np.isnan(scaled)[:, None])
    return np.concatenate(parts, axis=1, dtype=np.float32)


def encode_records(encoding: Encoding, rows: Sequence[Mapping[Any, Any]], mark: str) -> np.ndarray:
    """Likewise for dicts. ``mark`` holds for their texts, unless those show another."""
    keys = set().union(*rows)
    texts = ([cell for row in rows if isinstance(cell := row.get(key), str)] for key in keys)
    mark = decimal_mark(texts) or mark

    def spelt(cell: Any) -> str:
        """With an exponent, no mark is in doubt."""
        is_float = isinstance(cell, float | np.floating) and math.isfinite(cell)
        return f"{cell:.16e}".replace(".", "," if mark == "," else ".") if is_float else str(cell)

    columns = {column_name(key): Strings(spelt(row.get(key)) for row in rows) for key in keys}
    return encode(encoding, Table("The list of rows", columns, range(len(rows))), mark)


def warn_of_strange_columns(encoding: Encoding, table: Table, mark: str) -> None:
    """Name the columns of new rows that look nothing like those that were learned from."""
    for entry in encoding:
        name, column = entry["name"], table.columns[entry["name"]]
        if "categories" in entry:
            known = {*entry["categories"]} & {*categories(column, mark)[0]}
            is_strange = not known and len(entry["categories"]) < MOST_CATEGORIES
        else:
            distances = np.abs(_numbers(table, name, mark) - entry["centre"]) / entry["scale"]
            is_gap = np.isnan(distances)
            is_strange = not (distances < _FAR).any() and not (entry["gaps"] and is_gap.any())
        if is_strange:
            warnings.warn(
                f"{table.source}: the column {name!r} holds values such as {column[0]!r:.60}, and "
                "none like those that the model learned from. Check its units and its format.",
                stacklevel=2,
            )


def _leave_out(table: Table, name: str, reason: str) -> None:
    message = f"{table.source}: the column {name!r} is not learned from, since {reason}."
    warnings.warn(message, stacklevel=3)


def _value(cell: str, mark: str) -> float:
    value = gap_or_date(unicodedata.normalize("NFKC", cell).strip().casefold())
    return read_number(cell, mark or ".") if value is None else value


def _is_numeric(table: Table, name: str, mark: str) -> bool:
    """Whether numbers are the rule. Among a few values, such as 1, 2 and "3+", they are names."""
    column = table.columns[name]
    if (plain := _plain_numbers(column, mark)) is not None:
        return bool(np.isfinite(plain).any())
    cells, words, numbers = column.distinct()[0], [], 0
    for cell in cells:
        try:
            numbers += math.isfinite(_value(cell, "."))
        except ValueError:
            words.append(cell)
    if words and numbers > len(words) and len(cells) <= _FEW_VALUES:
        warnings.warn(
            f"{table.source}: the column {name!r} is read as categories, since it holds "
            f"{min(words)!r:.60}, which is no number.",
            stacklevel=2,
        )
        return False
    return numbers > len(words)


def _numbers(table: Table, name: str, mark: str) -> np.ndarray:
    column = table.columns[name]
    if (values := _plain_numbers(column, mark)) is None:
        (cells, places), parsed = column.distinct(), []
        for cell in cells:
            try:
                parsed.append(_value(cell, mark))
            except ValueError as fault:
                row = table.rows[int((places == len(parsed)).argmax())]
                raise ValueError(f"{table.source}, row {row}: {_why(cell, name, fault)}.") from None
        values = np.array(parsed, dtype=np.float64)[places]
    return np.where(np.isfinite(values), values, np.nan)


def _why(cell: str, name: str, fault: ValueError) -> str:
    if _UNCLEAR_DATE.match(cell):
        return (
            f"in the date {cell!r:.60}, the day or the month may come first. Write those in the "
            f"column {name!r} as 2024-12-31"
        )
    if number(cell, ".") is not None and number(cell, ",") is not None and " " not in cell.strip():
        return f"{fault}, or set `data.decimal` to point or comma (`--decimal` in `predict`)"
    return (
        f"{cell!r:.60} is no number, and the column {name!r} holds numbers. Correct or empty the "
        "cell or, if the column holds names, train with it listed in `data.categorical`"
    )


def _plain_numbers(column: Strings, mark: str) -> np.ndarray | None:
    """The quick way, for a column of nothing but bare numbers and empty cells."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = column.array
    if mark in (",", EITHER) and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    if mark == ",":
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return pc.if_else(pc.equal(cells, ""), "nan", cells).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
