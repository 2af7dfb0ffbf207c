"""The whole data set as one table, with people's labels and the model's."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from al_lightning._files import write_whole
from al_lightning.formats.tables import table_bytes
from al_lightning.job.error_bound import ErrorBound
from al_lightning.job.labeler import Predict
from al_lightning.labels.ledger import Ledger
from al_lightning.tasks.base import Value

PERSON, MODEL = "person", "model"
_HEADER = "id", "label", "source", "confidence"
Row = tuple[Value, str, float | None]


def write_dataset(
    path: str | os.PathLike[str],
    ledger: Ledger,
    bound: ErrorBound | None,
    predict: Predict,
    columns: Mapping[str, Sequence[Any]] | None,
) -> None:
    """Labels that a ``bound`` vouches for are written as they were fixed, whatever came later."""
    ids, columns, cell = ledger.ids, columns or {}, ledger.task.files().cell
    for name, column in columns.items():
        if len(column) != ids.size:
            raise ValueError(
                f"The column {name!r} has {len(column)} entries, and the job has {ids.size} "
                "examples. Give one for each, in the job's order."
            )
    found = dict(_settled(ledger, bound))
    for part, outputs in predict(np.setdiff1d(ledger.pool, list(found))):
        for index, value, confidence in zip(
            part.tolist(), *ledger.task.decide(outputs), strict=True
        ):
            found[index] = value, MODEL, confidence

    def rows() -> Iterator[tuple[Any, ...]]:
        pool = set(ledger.pool)
        for index, own in enumerate(zip(ids, *columns.values(), strict=True)):
            if index in pool:
                value, source, confidence = found.get(index, (None, MODEL, None))
                label = "" if value is None else cell(value)
                yield own[0], label, source, confidence and round(confidence, 4), *own[1:]

    write_whole(Path(path).expanduser(), table_bytes(_header(columns), rows(), ids=ids))


def _settled(ledger: Ledger, bound: ErrorBound | None) -> Iterator[tuple[int, Row]]:
    """The rows that today's model has no say in. A later one takes the place of an earlier."""
    if bound is not None:
        if (coverage := bound.best()[1]) is not None:
            indices, values, confidences, *_, table = coverage.members
            for place in coverage.places.tolist():
                yield int(indices[place]), (table[values[place]], MODEL, float(confidences[place]))
        answers, leader = bound.copies.answers(), bound.copies.leader
        for index in np.flatnonzero(np.isin(leader, list(answers))).tolist():
            value = answers[leader[index]]
            yield index, (value, MODEL, None if value is None else 1)
    for id_, value in ledger.values().items():
        if id_ in ledger.ids and (value is not None or bound is not None):
            yield ledger.ids.index(id_), (value, PERSON, None if value is None else 1)


def _header(columns: Mapping[str, Any]) -> list[str]:
    """Spreadsheets and databases don't tell names apart by their case."""
    header = list(_HEADER)
    for name in map(str, columns):
        if name.strip().casefold() in _HEADER:
            taken = {str(other).casefold() for other in (*header, *columns)}
            while name.casefold() in taken:
                name += "_original"
        header.append(name)
    return header
