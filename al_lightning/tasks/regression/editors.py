"""Numbers, on the labelling page and in Label Studio."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element, SubElement

from typing_extensions import override

from al_lightning.formats.label_studio import CONTROL, TYPED, Given, Text
from al_lightning.formats.spelling import Names
from al_lightning.tasks.editors import Control, Form, is_small, listed, literal

if TYPE_CHECKING:
    from al_lightning.tasks.base import Task, Value


_BOX = {"required": "true", "rows": "1", "maxSubmissions": "1", "editable": "true"}
_BOX_NAME = re.compile(rf"{TYPED}|({CONTROL}|{TYPED})_\d+")


class Numbers(Form):
    @override
    def from_page(self, sent: Any, text: str | None) -> Value:
        if not all(type(number) is float or is_small(number) for number in listed(sent)):
            raise ValueError(f"{sent!r:.40} is not a list of numbers")
        return self.task.value(sent)


class NumberBoxes(Control):
    """Typed as text, since a ``Number`` tag rewrites its box after each key: 1.05 becomes 15."""

    kind = float, Text, str  # a flat export has a bare string for a text
    takes, _name = "a number", CONTROL

    @override
    def names(self) -> list[str]:
        return []

    @override
    def results(self, value: Value, text: str) -> list[tuple[str, str, dict[str, Any]]]:
        pairs = zip(self._controls(self._name), value, strict=True)
        return [(tag, "textarea", {"text": [repr(number)]}) for tag, number in pairs]

    @override
    def answer(self, given: Given, text: Callable[[], str | None]) -> str:
        """A user's own project names its tags after the outputs, or has just one."""
        tags, outputs, numbers = Names(given), self.task.classes.names, []
        names = zip(self._controls(TYPED), self._controls(CONTROL), outputs, strict=True)
        for typed, ours, output in names:
            found = tags.matches(typed) or tags.matches(ours) or tags.matches(output)
            if not found and len(outputs) == 1:
                found = list(given)
            if len(own := [number for tag in found for number in given[tag]]) != 1:
                raise ValueError(
                    f"the output {output!r} needs one number, and there are {dict(given)!s:.200}. "
                    f"Give it one, in a `TextArea` named {ours!r}"
                )
            numbers += own
        return "|".join(map(_cell, numbers))

    @override
    def earlier_config(self, *, images: bool) -> bytes:
        config = NumberBoxes(self.task).config(images=images)
        return re.sub(rb"<TextArea (.*) rows=.*/>", rb"<Number \1 />", config)

    @override
    def _fits(self, result: Any) -> bool:
        return isinstance(result, float) or self._is_label(_cell(result))

    @override
    def _certain_tags(self, annotations: Sequence[Given]) -> set[str]:
        return {
            tag
            for given in annotations
            for tag, (first, *_) in given.items()
            if isinstance(first, self.kind)
            if isinstance(first, float) or _BOX_NAME.fullmatch(tag)
        }

    @override
    def _add_to(self, view: Element, field: str) -> None:
        for tag, output in zip(self._controls(self._name), self.task.classes.names, strict=True):
            if output != "0" or tag != self._name:
                SubElement(view, "Header", value=literal(output))
            SubElement(view, "TextArea", {"name": tag, "toName": field} | _BOX)

    def _controls(self, name: str) -> list[str]:
        count = len(self.task.classes)
        return [name] if count == 1 else [f"{name}_{n}" for n in range(count)]


class UpgradedBoxes(NumberBoxes):
    """For a project that began with ``Number`` tags.

    Label Studio refuses a config that lacks them, and its flat exports fail if another kind of tag
    takes their names. So they stay, hidden.
    """

    _name = TYPED

    @override
    def lacking(self, config: bytes) -> str | None:
        return None if b"<TextArea" in config else "a box that keeps numbers as typed"

    @override
    def _add_to(self, view: Element, field: str) -> None:
        super()._add_to(view, field)
        hidden = SubElement(view, "View", style="display: none")
        for tag in self._controls(CONTROL):
            SubElement(hidden, "Number", name=tag, toName=field)


def number_control(task: Task, config: bytes) -> NumberBoxes:
    began_with_numbers = re.search(rb'<Number [^>]*name="label', config)
    return UpgradedBoxes(task) if began_with_numbers else NumberBoxes(task)


def _cell(result: float | Text | str) -> str:
    return result.typed if isinstance(result, Text) else str(result)
