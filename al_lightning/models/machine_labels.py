"""A machine's labels as a prior: ``[examples, classes]`` probabilities, NaN where it is silent."""

from typing import Any

import numpy as np

from al_lightning.tasks import TASKS, Task

PRIOR_TASKS = tuple(name for name, task in TASKS.items() if task.has_class_chances)
_LEAST_CONFIDENCE = 0.01  # so that the label stays the likeliest class


def no_labels(size: int, task: Task) -> np.ndarray:
    return np.full((size, len(task.classes)), np.nan, np.float32)


def label_row(task: Task, target: Any, confidence: float = 1.0) -> np.ndarray:
    """One example's probabilities, from its class's number, or those of its classes.

    An LLM may state a confidence below chance. So 0 stands for chance, and 1 for certainty, which
    keeps the label on top and the confidences in their order. The job learns what they are worth.

    >>> from al_lightning.tasks import TASKS
    >>> label_row(TASKS["classification"].of(list("abcd")), 1, 0.5).tolist()
    [0.125, 0.625, 0.125, 0.125]
    >>> label_row(TASKS["multilabel"].of(list("abc")), [0, 2], 0.5).tolist()
    [0.75, 0.25, 0.75]
    """
    size, confidence = len(task.classes), max(confidence, _LEAST_CONFIDENCE)
    row = np.full(size, (1 - confidence) / (size if task.has_one_class else 2))
    row[np.array(target, dtype=int)] += confidence
    return row


def for_classes(prior: np.ndarray, old: Task, new: Task) -> np.ndarray:
    """The prior after classes were merged or added. It speaks for no class that it never knew."""
    if old.classes.identities == new.classes.identities:
        return prior
    changed = np.zeros((len(prior), len(new.classes)), np.float32)
    combine = np.add if new.has_one_class else np.maximum
    for identity, column in zip(old.classes.identities, prior.T, strict=True):
        number = new.classes.number(identity)
        changed[:, number] = combine(changed[:, number], column)
    changed[np.isnan(prior[:, 0])] = np.nan
    return changed
