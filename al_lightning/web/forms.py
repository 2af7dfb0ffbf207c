"""What the page needs to know of each kind of label. ``static/choices.js`` is the other half."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Protocol

from al_lightning.tasks import Classification, Task
from al_lightning.tasks.base import Value


class Form(Protocol):
    def checked(self, task: Task, value: Any) -> Value:
        """A value that a page has sent. Raises ValueError if the task can't hold it."""

    def classes_in(self, task: Task, value: Value) -> list[int]:
        """The identities of today's classes that ``value`` holds."""


class OneClass:
    def checked(self, task: Task, value: Any) -> Value:
        if type(value) is int and task.classes:
            try:
                return current(task, value)
            except KeyError:
                pass
        raise ValueError(f"{value!r:.40} is not one of this job's classes.")

    def classes_in(self, task: Task, value: Value) -> list[int]:
        return [current(task, value)]


FORMS: dict[str, Form] = {Classification.name: OneClass()}


def current(task: Task, value: Value) -> Value:
    """``value`` in terms of today's classes, into which its own may have been merged."""
    return None if value is None else task.value(task.target(value))


def class_counts(task: Task, labels: Iterable[Value]) -> Counter[int]:
    form = FORMS[task.name]
    return Counter(identity for value in labels for identity in form.classes_in(task, value))
