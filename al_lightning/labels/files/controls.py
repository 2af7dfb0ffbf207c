"""The Label Studio control of each task: its config, our guesses in it, and people's answers."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from typing_extensions import override

from al_lightning._files import write_whole
from al_lightning.tasks import MultiLabel, Tagging, Task
from al_lightning.tasks.base import Value
from al_lightning.tasks.classes import Classes
from al_lightning.tasks.spelling import Names

CONFIG_NAME = "label-studio.xml"
CONTROL = "label"


class Region(NamedTuple):
    """A span of characters, with the ``text`` that its author saw there, if that is known."""

    start: int
    end: int
    type: str
    text: str | None = None


Given = Mapping[str, Sequence[Any]]  # the choices, numbers or regions under each tag
Typed = str | tuple[Region, ...]  # an answer as a file has it


class Choice:
    """One class. The other controls change what they need to.

    Attributes:
        kind: The type of the results that it reads.
        may_be_empty: Whether an annotation without any is an answer.
    """

    kind: type = str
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
    kind = float

    @override
    def names(self) -> list[str]:
        return []

    @override
    def results(self, value: Value, text: str) -> list[tuple[str, str, dict[str, Any]]]:
        pairs = zip(self._controls(), value, strict=True)
        return [(tag, "number", {"number": number}) for tag, number in pairs]

    @override
    def fits(self, is_name: Callable[[str], bool]) -> Callable[[Any], bool]:
        return lambda _: True

    @override
    def answer(self, given: Given) -> Typed:
        """A user's own project names its tags after the outputs, or has just one."""
        tags, outputs, numbers = Names(given), self.task.classes.names, []
        for ours, output in zip(self._controls(), outputs, strict=True):
            found = tags.matches(ours) or tags.matches(output) or list(given) * (len(outputs) == 1)
            if len(own := [number for tag in found for number in given[tag]]) != 1:
                raise ValueError(
                    f"the output {output!r} needs one number, and there are {dict(given)!s:.200}. "
                    f"Give it one, in a `Number` named {ours!r}"
                )
            numbers += own
        return "|".join(map(repr, numbers))

    @override
    def _add_to(self, view: Element, field: str) -> None:
        for tag, output in zip(self._controls(), self.task.classes.names, strict=True):
            if output != "0" or tag != CONTROL:
                SubElement(view, "Header", value=_literal(output))
            SubElement(view, "Number", name=tag, toName=field, required="true")

    def _controls(self) -> list[str]:
        count = len(self.task.classes)
        return [CONTROL] if count == 1 else [f"{CONTROL}_{n}" for n in range(count)]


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
        former = (re.sub("^[BIESLU][-_]", "", name) for name in self.task.classes.former)
        types = Names([*self.names(), *former])
        return lambda region: bool(types.matches(region.type))

    @override
    def answer(self, given: Given) -> Typed:
        return tuple(dict.fromkeys(region for own in given.values() for region in own))


def control_of(task: Task) -> Choice:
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
    content, control, changes = path.read_bytes(), control_of(task), task.classes.changes
    try:
        options = [tag for tag in ElementTree.fromstring(content).iter() if "value" in tag.attrib]
    except ElementTree.ParseError as error:
        return [f"{path} is not valid XML ({error}). Mend it, or delete it to get a new one."]
    images = any(tag.tag == "Image" for tag in options)
    if content == (current := control.config(images=images)):
        return []
    for count, change in enumerate(changes):
        if count and (change.action != "add" or change.time != changes[count - 1].time):
            earlier = control_of(task.with_classes(Classes(changes[:count])))
            if content == earlier.config(images=images):
                write_whole(path, current)
                return [f"{path} now has the new classes. If you use Label Studio, paste it again."]
    names = [t.get("alias", t.get("value", "")) for t in options if t.tag in ("Choice", "Label")]
    lacking = [name for name in control.names() if name not in names]
    retired = [name for name in names if name in task.classes.former]
    steps = [f"add {lacking!s:.200}"] * bool(lacking)
    steps += [f"remove {retired!s:.200}"] * bool(retired)
    advice = f"{path} has been edited, so it is left as it is. For today's classes, "
    return [f"{advice}{' and '.join(steps)}."] * bool(steps)


def _literal(text: str) -> str:
    return text.replace("$", "＄")  # in a value, $ names a field of the task


def _squeezed(text: str) -> str:
    return "".join(text.replace("\\n", "").split())  # Label Studio spells a line break as \n
