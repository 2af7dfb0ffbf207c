"""The Label Studio control of each task: its config, our guesses in it, and people's answers."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from typing_extensions import override

from al_lightning._files import write_whole
from al_lightning.formats.spelling import Names
from al_lightning.tasks import MultiLabel, Tagging, Task
from al_lightning.tasks.base import Value
from al_lightning.tasks.classes import Classes

CONFIG_NAME = "label-studio.xml"
CONTROL, TYPED = "label", "typed"
_BOX = {"required": "true", "rows": "1", "maxSubmissions": "1", "editable": "true"}


class Region(NamedTuple):
    """A span of characters, with the ``text`` that its author saw there, if that is known."""

    start: int
    end: int
    type: str
    text: str | None = None


class Text(NamedTuple):
    """What was typed into a ``TextArea``."""

    typed: str


Given = Mapping[str, Sequence[Any]]  # the choices, numbers, texts or regions under each tag
Typed = str | tuple[Region, ...]  # an answer as a file has it


class Choice:
    """One class. The other controls change what they need to.

    Attributes:
        kind: The type of the results that it reads.
        may_be_empty: Whether an annotation without any is an answer.
    """

    kind: type | tuple[type, ...] = str
    may_be_empty = False
    _tags, _choice = ("Choices", "Choice"), "single"

    def __init__(self, task: Task) -> None:
        self.task = task

    def names(self) -> list[str]:
        return self.task.classes.names

    def config(self, *, images: bool) -> bytes:
        """The labelling config for our tasks."""
        view, field = Element("View"), "image" if images else "text"
        SubElement(view, field.title(), name=field, value=f"${field}")
        self._add_to(view, field)
        ElementTree.indent(view)
        return ElementTree.tostring(view, encoding="unicode").encode()

    def results(self, value: Value, text: str) -> list[tuple[str, str, dict[str, Any]]]:
        """The tag, the type and the value of each result that shows ``value``."""
        classes = self.task.classes
        names = [classes.names[classes.number(each)] for each in self.task.classes_in(value)]
        return [(CONTROL, "choices", {"choices": names})] * bool(names)

    def fits(self, is_name: Callable[[str], bool]) -> Callable[[Any], bool]:
        """Gives whether a result could be an answer to this task."""
        return is_name

    def answer(self, given: Given) -> Typed:
        """Raises ValueError if the results are not one answer."""
        cells = list(dict.fromkeys(cell for own in given.values() for cell in own))
        if len(cells) > 1:
            cure = "Choose one" if len(given) == 1 else "Name the tag that counts `label`"
            raise ValueError(f"several classes are chosen, {given}. {cure}")
        return cells[0]

    def _add_to(self, view: Element, field: str) -> None:
        control = SubElement(view, self._tags[0], name=CONTROL, toName=field, choice=self._choice)
        for name in self.names():
            option = SubElement(control, self._tags[1], value=_literal(name))
            if "$" in name:  # an alias is stored as it is
                option.set("alias", name)


class Choices(Choice):
    may_be_empty, _choice = True, "multiple"

    @override
    def answer(self, given: Given) -> Typed:
        cells = (cell for own in given.values() for cell in own)
        return "|".join(cells) or cast(MultiLabel, self.task).none_word


class Numbers(Choice):
    """Typed as text, since a ``Number`` tag rewrites its box after each key: 1.05 becomes 15."""

    kind = float, Text, str  # a flat export has a bare string for a text
    _name = CONTROL

    @override
    def names(self) -> list[str]:
        return []

    @override
    def results(self, value: Value, text: str) -> list[tuple[str, str, dict[str, Any]]]:
        pairs = zip(self._controls(self._name), value, strict=True)
        return [(tag, "textarea", {"text": [repr(number)]}) for tag, number in pairs]

    @override
    def fits(self, is_name: Callable[[str], bool]) -> Callable[[Any], bool]:
        return lambda result: isinstance(result, float) or is_name(_cell(result))

    @override
    def answer(self, given: Given) -> Typed:
        """A user's own project names its tags after the outputs, or has just one."""
        tags, outputs, numbers = Names(given), self.task.classes.names, []
        for names in zip(self._controls(TYPED), self._controls(CONTROL), outputs, strict=True):
            _, ours, output = names
            found = next(filter(None, map(tags.matches, names)), [*given] * (len(outputs) == 1))
            if len(own := [number for tag in found for number in given[tag]]) != 1:
                raise ValueError(
                    f"the output {output!r} needs one number, and there are {dict(given)!s:.200}. "
                    f"Give it one, in a `TextArea` named {ours!r}"
                )
            numbers += own
        return "|".join(map(_cell, numbers))

    @override
    def _add_to(self, view: Element, field: str) -> None:
        for tag, output in zip(self._controls(self._name), self.task.classes.names, strict=True):
            if output != "0" or tag != self._name:
                SubElement(view, "Header", value=_literal(output))
            SubElement(view, "TextArea", {"name": tag, "toName": field} | _BOX)

    def _controls(self, name: str) -> list[str]:
        count = len(self.task.classes)
        return [name] if count == 1 else [f"{name}_{n}" for n in range(count)]


class UpgradedNumbers(Numbers):
    """For a project that began with ``Number`` tags.

    Label Studio refuses a config that lacks them, and its flat exports fail if another kind of tag
    takes their names. So they stay, hidden.
    """

    _name = TYPED

    @override
    def _add_to(self, view: Element, field: str) -> None:
        super()._add_to(view, field)
        hidden = SubElement(view, "View", style="display: none")
        for tag in self._controls(CONTROL):
            SubElement(hidden, "Number", name=tag, toName=field)


class Labels(Choice):
    kind, may_be_empty = Region, True
    _tags = "Labels", "Label"

    @override
    def names(self) -> list[str]:
        return cast(Tagging, self.task).span_types

    @override
    def results(self, value: Value, text: str) -> list[tuple[str, str, dict[str, Any]]]:
        words, found = list(re.finditer(r"\S+", text)), []
        for first, stop, type_ in cast(Tagging, self.task).spans(value):
            if stop <= len(words):
                start, end = words[first].start(), words[stop - 1].end()
                region = {"start": start, "end": end, "text": text[start:end], "labels": [type_]}
                found.append((CONTROL, "labels", region))
        return found

    @override
    def fits(self, is_name: Callable[[str], bool]) -> Callable[[Any], bool]:
        former = (re.sub("^[BIESLUMW][-_]", "", name) for name in self.task.classes.former)
        types = Names([*self.names(), *former])
        return lambda region: bool(types.matches(region.type))

    @override
    def answer(self, given: Given) -> Typed:
        return tuple(dict.fromkeys(region for own in given.values() for region in own))


def control_of(task: Task, folder: Path | None = None) -> Choice:
    """To write tasks, give the ``folder`` whose config they must fit."""
    config = path.read_bytes() if folder and (path := folder / CONFIG_NAME).is_file() else b""
    if not task.has_classes and re.search(rb'<Number [^>]*name="label', config):
        return UpgradedNumbers(task)
    controls = {"multilabel": Choices, "regression": Numbers, "tagging": Labels}
    return controls.get(task.name, Choice)(task)


def placed(region: Region, text: str | None) -> tuple[int, int, str]:
    """The span in ``text``. Some releases count an emoji twice, and a Windows line ending once."""
    start, end, type_, seen = region
    if text is None or not seen or _squeezed(text[start:end]) == _squeezed(seen):
        return start, end, type_
    slack = sum(letter == "\r" or letter > "\uffff" for letter in text)
    nearby = re.finditer(re.escape(seen), text)
    if near := [m for m in nearby if abs(m.start() - start) <= slack]:
        return *min(near, key=lambda m: abs(m.start() - start)).span(), type_
    raise ValueError(
        f"the span from {start} to {end} should be {seen!r:.80}, and in the example's text it is "
        f"{text[start:end]!r:.80}. Annotate the text as it is in our tasks"
    )


def update_config(folder: Path, task: Task) -> list[str]:
    """Bring our config in ``folder`` up to date, but not an edited one. Returns what to say."""
    if not (path := folder / CONFIG_NAME).is_file():
        return []
    content, control, changes = path.read_bytes(), control_of(task, folder), task.classes.changes
    try:
        options = [tag for tag in ElementTree.fromstring(content).iter() if "value" in tag.attrib]
    except ElementTree.ParseError as error:
        return [f"{path} is not valid XML ({error}). Mend it, or delete it to get a new one."]
    images = any(tag.tag == "Image" for tag in options)
    lacks_box = isinstance(control, UpgradedNumbers) and b"<TextArea" not in content
    if content == (current := control.config(images=images)):
        return []
    for count, change in enumerate([*changes[1:], None], start=1):
        if not change or change.action != "add" or change.time != changes[count - 1].time:
            earlier = task.with_classes(Classes(changes[:count]))
            text = control_of(earlier).config(images=images)
            with_numbers = re.sub(rb"<TextArea (.*) rows=.*/>", rb"<Number \1 />", text)
            if content in (control_of(earlier, folder).config(images=images), with_numbers):
                write_whole(path, current)
                news = "a box that keeps numbers as typed" if lacks_box else "the new classes"
                return [f"{path} now has {news}. If you use Label Studio, paste it again."]
    names = [t.get("alias", t.get("value", "")) for t in options if t.tag in ("Choice", "Label")]
    lacking = [name for name in control.names() if name not in names]
    retired = [name for name in names if name in task.classes.former]
    steps = [f"add {lacking!s:.200}"] * bool(lacking)
    steps += [f"remove {retired!s:.200}"] * bool(retired)
    if lacks_box:
        steps.append(
            f"use these tags, since a `Number` turns 1.05 into 15:\n{current.decode()}\n"
            "Then paste it again"
        )
    advice = f"{path} has been edited, so it is left as it is. To bring it up to date, "
    return [f"{advice}{' and '.join(steps)}."] * bool(steps)


def _cell(result: float | Text | str) -> str:
    return result.typed if isinstance(result, Text) else str(result)


def _literal(text: str) -> str:
    return text.replace("$", "＄")  # in a value, $ names a field of the task


def _squeezed(text: str) -> str:
    return "".join(text.replace("\\n", "").split())  # Label Studio spells a line break as \n
