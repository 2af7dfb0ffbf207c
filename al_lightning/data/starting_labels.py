"""The data module's ``labeled`` argument, in each form that users have it."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from al_lightning.labels.ledger import Vote
from al_lightning.oracles.base import as_answers
from al_lightning.tasks import Task
from al_lightning.tasks.base import Example


def starting_labels(
    labeled: Any, size: int, task: Task, example: Callable[[int], Example]
) -> dict[int, Any]:
    """As ``Ledger.start_with`` takes them."""
    if labeled is None:
        return {}
    if hasattr(labeled, "isna") and hasattr(labeled, "tolist"):
        labeled = _from_pandas(labeled, task) if hasattr(labeled, "items") else labeled
    labeled = labeled.tolist() if hasattr(labeled, "tolist") else labeled
    if not isinstance(labeled, Iterable):
        raise TypeError(f"`labeled` must list indices or map them to labels, got {labeled!r}.")
    start: dict[int, Any] = {}
    for entry in labeled:
        index = entry.tolist() if hasattr(entry, "tolist") else entry
        if isinstance(index, bool) or not isinstance(index, numbers.Integral):
            raise ValueError(f"`labeled` must hold whole-number indices, got {index!r}.")
        if not 0 <= (index := int(index)) < size:
            raise ValueError(
                f"`labeled` holds {index}, which is out of range. Use indices from 0 to {size - 1}."
            )
        if index in start:
            raise ValueError(f"`labeled` repeats the index {index}. List each example once.")
        label = labeled[entry] if isinstance(labeled, Mapping) else ...
        try:
            if isinstance(label, float | np.floating) and np.isnan(label):
                continue  # a gap in a column of labels
            start[index] = label if label is ... else _votes(label, task, partial(example, index))
        except ValueError as fault:
            raise ValueError(f"`labeled` has a bad label for index {index}: {fault}.") from None
    return start


def _votes(label: Any, task: Task, example: Callable[[], Example]) -> list[Vote]:
    def target(label: Any) -> Any:
        return None if label is None else task.target(task.fitted(task.parse(label), example()))

    return [Vote(target(answer.label), answer.annotator) for answer in as_answers(label)]


def _from_pandas(series: Any, task: Task) -> Any:
    """A Series may list indices, or map its index to labels. Its gaps are unlabelled examples."""
    known = series.dropna()
    values, keys = known.tolist(), known.index.tolist()
    if len(set(keys)) < len(keys):
        raise ValueError("`labeled` is a Series whose index repeats. Give each example one row.")
    if series.dtype.kind == "b":
        raise ValueError(
            "`labeled` is a Series of booleans. Pass `series.to_dict()` if they are labels, or "
            "the indices where it is true if it is a mask."
        )
    lists_indices = series.dtype.kind in "iu" and len(set(values)) == len(series)
    if not lists_indices:
        return dict(zip(keys, values, strict=True))
    try:
        gives_labels = all(task.parse(value) is not None for value in values)
    except ValueError:
        return values
    is_numbered = keys == list(range(len(keys)))
    if not task.classes and is_numbered:
        gives_labels = max(values, default=0) < len(values)
    if not gives_labels or not values or (values == keys and not is_numbered):
        return values
    raise ValueError(
        "`labeled` is a Series that could hold either labels or indices. Pass `series.to_dict()` "
        "if it maps indices to labels, or `series.tolist()` if it lists indices."
    )
