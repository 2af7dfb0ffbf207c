"""Any number of classes, on the labelling page and in Label Studio."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from al_lightning.formats.label_studio import Given
from al_lightning.tasks.editors import Control, Form, listed

if TYPE_CHECKING:
    from al_lightning.tasks.base import Value
    from al_lightning.tasks.multilabel.task import MultiLabel


class ManyClasses(Form):
    @override
    def from_page(self, sent: Any, text: str | None) -> Value:
        return sorted(set(map(self._identity, listed(sent))))


class Choices(Control):
    task: MultiLabel
    may_be_empty, _choice = True, "multiple"

    @override
    def answer(self, given: Given, text: Callable[[], str | None]) -> str:
        return "|".join(cell for own in given.values() for cell in own) or self.task.none_word
