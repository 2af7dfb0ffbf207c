"""Answers as the cells of a table."""

import re
from collections.abc import Callable, Sequence
from typing import cast

from al_lightning.formats.conll import Sentence
from al_lightning.formats.spelling import SKIP_WORDS, Names, loose
from al_lightning.labels.files.controls import Region, Typed
from al_lightning.tasks import Tagging, Task
from al_lightning.tasks.base import Value


def cell_of(task: Task, value: Value) -> str | float:
    """``value`` as it is spelt. A lone number stays one, or -1 would be guarded as a formula."""
    is_number = value is not None and not task.has_classes and len(value) == 1
    return value[0] if is_number else task.spell(value)


def label_test(task: Task) -> Callable[[str], bool]:
    """Gives whether a cell looks like an answer, wherever it stands."""
    names = Names([*task.classes.names * task.has_classes, *task.classes.former, *SKIP_WORDS])

    def is_label(cell: str) -> bool:
        if task.has_one_class or task.item == "pixel":
            return bool(names.matches(cell))
        if (
            task.has_classes
            and "[" not in cell
            and not names.matches(re.split(r"[|;,\s]", cell.strip())[0])
        ):
            return bool(names.matches(cell)) or cell.strip().casefold() == "none"
        try:
            task.read(cell)
        except ValueError:
            return not task.has_classes and cell.isdecimal()
        return True

    return is_label


def tags_of(task: Task, sentence: Sentence, text: str | None) -> Typed:
    """A sentence's answer about ``text``, whose words another program may have split further.

    Raises:
        ValueError: With the fault, as half a sentence.
    """
    words, tags = sentence.words, sentence.tags
    given = list(dict.fromkeys(filter(None, tags)))
    if len(given) == 1 and loose(given[0]) in SKIP_WORDS and task.read(given[0]) is None:
        return given[0]
    if "" in tags:
        raise ValueError(f"the word {words[tags.index('')]!r:.80} has no tag. Give each word one")
    cell = joined_tags(task, tags)
    if text is None or words == text.split():
        return cell
    if squeezed(text) != squeezed(*words):
        raise ValueError(f"its words are not those of the example, {text!r:.200}. Restore them")
    places, starts = [at for at, letter in enumerate(text) if not letter.isspace()], [0]
    for word in words:
        starts.append(starts[-1] + len(squeezed(word)))
    return tuple(
        Region(places[starts[first]], places[starts[stop] - 1] + 1, type_)
        for first, stop, type_ in cast(Tagging, task).spans(task.read(cell))
    )


def joined_tags(task: Task, tags: Sequence[str]) -> str:
    """As a cell holds them."""
    return ("|" if any(" " in name for name in task.classes.names) else " ").join(tags)


def spelt_tags(task: Task, value: Value) -> list[str]:
    return [task.spell([tag]) for tag in value]


def squeezed(*texts: str) -> str:
    return "".join("".join(texts).split())
