"""CoNLL files: a word and its tag on each line, and an empty line after each text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from al_lightning.labels.files.controls import Region, Typed
from al_lightning.tasks import Tagging, Task
from al_lightning.tasks.base import Value
from al_lightning.tasks.spelling import SKIP_WORDS, loose

SUFFIXES = (".conll", ".bio", ".iob", ".iob2")
_FACT = re.compile(r"# +(\w[\w. ]*?) *= *(.*)")
_TITLE = re.compile(r"# +(?!-X- )\S+ +\S")  # with just a tag after it, # is a word
_IGNORED = "_"


class Sentence(NamedTuple):
    """``facts`` are its comments, such as ``# id = 7``. A word without a tag has ``""``."""

    line: int
    facts: dict[str, str]
    words: list[str]
    tags: list[str]


def sentences(parts: Iterable[str]) -> Iterator[Sentence]:
    """The first column holds the word and the last its tag. ``parts`` may be cut anywhere."""
    current = Sentence(0, {}, [], [])
    for number, line in enumerate(_lines(parts), start=1):
        fact = _FACT.fullmatch(line)
        if current.words and (not line or fact):
            yield current
            current = Sentence(0, {}, [], [])
        if fact:
            current.facts[fact[1].lower().removeprefix("sent_")] = fact[2]
        elif (
            line and not line.startswith("-DOCSTART-") and (current.words or not _TITLE.match(line))
        ):
            word, *rest = [cell.strip() for cell in line.split("\t" if "\t" in line else None)]
            current = current if current.words else current._replace(line=number)
            current.words.append(word)
            current.tags.append(rest[-1] if rest else "")
    if current.words:
        yield current


def typed(task: Task, sentence: Sentence, text: str | None) -> Typed:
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
    has_spaces = any(len(name.split()) > 1 for name in task.classes.names)
    cell = ("|" if has_spaces else " ").join(tags)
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


def conll_bytes(task: Task, examples: Iterable[tuple[str, str, Sequence[Value]]]) -> bytes:
    """A file of ids, texts and their values. Words beyond the value's get room for a tag."""
    lines = []
    for id_, text, value in examples:
        tags = [task.spell([tag]) for tag in value]
        words = text.split()
        tags += [_IGNORED if tags else ""] * (len(words) - len(tags))
        lines += [f"# id = {' '.join(id_.split())}", *map("{}\t{}".format, words, tags), ""]
    return "\n".join([*lines, ""]).encode(errors="replace")


def squeezed(*texts: str) -> str:
    return "".join("".join(texts).split())


def _lines(parts: Iterable[str]) -> Iterator[str]:
    rest = ""
    for part in parts:
        *lines, rest = re.split(r"\r\n|\n|\r(?!\Z)", rest + part)
        yield from map(str.strip, lines)
    yield rest.strip()
