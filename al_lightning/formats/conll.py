"""CoNLL files: a word and its tag on each line, and an empty line after each text.

The word is in the first column, or in the second if the first counts the words, as in CoNLL-U. The
tag is in the last, unless only another column holds tags of the job.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple

SUFFIXES = (".conll", ".conllu", ".bio", ".iob", ".iob2")
NO_TAG = "_"
_FACT = re.compile(r"# +(\w[\w. ]*?) *= *(.*)")
_NO_WORD = re.compile(r"\d+[-.]\d+")  # in CoNLL-U, a contraction or an ellipsis
_HEAD = 5000  # lines that show the layout


class Sentence(NamedTuple):
    """``facts`` are its comments, such as ``# id = 7``. A word without a tag has ``""``.

    ``may_be_untouched`` marks what Label Studio writes alike for a text without spans, and for one
    that nobody has annotated.
    """

    line: int
    facts: dict[str, str]
    words: list[str]
    tags: list[str]
    may_be_untouched: bool = False


def sentences(lines: Iterable[str], is_tag: Callable[[str], bool]) -> Iterator[Sentence]:
    rest = map(str.strip, lines)
    head = list(islice(rest, _HEAD))
    plain = [line for line in head if not line.startswith(("#", "-DOCSTART-"))]
    rows = [_cells(line) for line in plain if line]
    width = max(Counter(map(len, rows)).most_common(1), default=(1,))[0]
    may_count = width > 2 or (width == 2 and not any(is_tag(row[-1]) for row in rows))
    word = int(may_count and _counts_words([_cells(line)[:1] for line in plain]))
    tag = _tag_column([row for row in rows if len(row) == width], word, is_tag)
    seen = {row[-1] for row in rows}

    def is_comment(line: str) -> bool:
        """A word may be a number sign too. Its line is then like the others."""
        cells = _cells(line)
        is_like = len(cells) == width and (cells[-1] in seen or is_tag(cells[-1]))
        return cells[0] == "#" and (word == 1 or (len(cells) > 2 and not is_like))

    def finished() -> Sentence:
        words = [row[word] for row in found]
        tags = [row[tag] if len(row) > max(word + 1, tag) else "" for row in found]
        is_blank = all(row[1:] == ["-X-", "_", "O"] for row in found)
        return Sentence(first, facts, words, [] if {*tags} <= {"", NO_TAG} else tags, is_blank)

    first, facts, found = 0, dict[str, str](), list[list[str]]()
    for number, line in enumerate(chain(head, rest, [""]), start=1):
        fact = _FACT.fullmatch(line)
        if found and (not line or fact):
            yield finished()
            facts, found = {}, []
        if fact:
            facts[fact[1].lower().removeprefix("sent_")] = fact[2]
        elif line and not line.startswith("-DOCSTART-") and (found or not is_comment(line)):
            cells = _cells(line)
            if len(cells) > word and not (word and _NO_WORD.fullmatch(cells[0])):
                first = first if found else number
                found.append(cells)


def conll_bytes(examples: Iterable[tuple[str, str, Sequence[str]]]) -> bytes:
    """A file of ids, texts and their tags. Words beyond the tags get room for one."""
    lines = []
    for id_, text, given in examples:
        words = text.split()
        tags = [*given, *[NO_TAG if given else ""] * (len(words) - len(given))]
        lines += [f"# id = {' '.join(id_.split())}", *map("{}\t{}".format, words, tags), ""]
    return "\n".join([*lines, ""]).encode(errors="replace")


def as_cell(tags: Sequence[str], known: Iterable[str]) -> str:
    """A text's ``tags`` as one cell of a table, in a job whose tags are the ``known`` ones."""
    return ("|" if any(" " in name for name in known) else " ").join(tags)


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("\t" if "\t" in line else None)]


def _counts_words(firsts: list[list[str]]) -> bool:
    """Whether the first column goes up by one from word to word. An empty line has no cell."""
    cells = [own[0] if own else "" for own in firsts if not (own and _NO_WORD.fullmatch(own[0]))]
    if not all(cell.isdecimal() for cell in cells if cell):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells) if a and b}
    return steps == {1}


def _tag_column(rows: list[list[str]], word: int, is_tag: Callable[[str], bool]) -> int:
    """Its position, or −1 for the last of each line."""
    columns = list(zip(*rows, strict=True))
    hits = {at: sum(map(is_tag, columns[at])) for at in range(len(columns) - 1, word, -1)}
    best = max(hits, key=hits.__getitem__, default=-1)
    is_other = best >= 0 and hits[best] > 2 * hits[len(columns) - 1]
    return best if is_other else -1
