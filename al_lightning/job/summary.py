"""Labels in short, for a person to take in."""

import statistics
from collections import Counter
from collections.abc import Sequence

from al_lightning.tasks import Tagging, Task
from al_lightning.tasks.base import Value


def class_counts(task: Task, labels: Sequence[Value]) -> dict[str, int]:
    """How many of the labels use each class."""
    classes = task.classes
    counts = Counter(classes.number(each) for label in labels for each in task.classes_in(label))
    return {name: counts[number] for number, name in enumerate(classes.names) if task.has_classes}


def ranges(task: Task, labels: Sequence[Value]) -> dict[str, list[float]]:
    """The lowest, the median and the highest label of each output of a regression."""
    columns = () if task.has_classes else zip(*labels, strict=True)
    return {
        name: [min(numbers), statistics.median(numbers), max(numbers)]
        for name, numbers in zip(task.classes.names, columns, strict=False)
    }


def readable(task: Task, label: Value, text: str | None) -> str:
    """As it is spelt, except that tags become the spans of ``text`` that they mark."""
    words = (text or "").split()
    if not isinstance(task, Tagging) or label is None or len(words) < len(label):
        return task.spell(label)
    spans = (f"{type_}: {' '.join(words[start:end])}" for start, end, type_ in task.spans(label))
    return "; ".join(spans) or "no spans"
