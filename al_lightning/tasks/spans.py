"""Spans of a text, and the tags that spell them: BIO, BIOES, BILOU, or tags without prefixes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from al_lightning.tasks.spelling import Names

_PREFIXED = re.compile(r"([BIESLU])[-_](.+)", re.DOTALL)
_ROLES = {"L": "E", "U": "S"}  # BILOU's letters in BIOES


class Span(NamedTuple):
    """From ``start`` up to, but without, ``end``, in words or in characters."""

    start: int
    end: int
    type: str


class Scheme:
    """Reads the scheme off the tags' names. Without an ``O``, each word is a span of its own.

    >>> scheme = Scheme(["O", "B-city", "I-city"])
    >>> scheme.tags([Span(1, 3, "city")], 4), scheme.spans([2, 2, 0, 1])
    ([0, 1, 2, 0], [Span(start=0, end=2, type='city'), Span(start=3, end=4, type='city')])
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._outside = names.index("O") if "O" in names else None
        self._parts = [
            (_ROLES.get(match[1], match[1]), match[2]) if match else ("I", name)
            for name in names
            for match in [self._outside is not None and _PREFIXED.fullmatch(name)]
        ]
        self._numbers = {part: n for n, part in enumerate(self._parts) if n != self._outside}
        self.types = list(dict.fromkeys(type_ for _, type_ in self._numbers))

    def type_named(self, name: str) -> str:
        if len(matches := Names(self.types).matches(name)) != 1:
            raise ValueError(f"unknown tag {name!r:.80}. Choose one of {self.types!s:.300}")
        return matches[0]

    def spans(self, tags: Sequence[int | None]) -> list[Span]:
        """An inner tag that continues no span begins one, as in CoNLL's evaluation."""
        spans: list[Span] = []
        is_open = False
        for at, tag in enumerate(tags):
            if tag is None or tag == self._outside:
                is_open = False
                continue
            role, type_ = self._parts[tag]
            if is_open and role in "IE" and spans[-1].type == type_:
                spans[-1] = spans[-1]._replace(end=at + 1)
            else:
                spans.append(Span(at, at + 1, type_))
            is_open = role in "BI" and self._outside is not None
        return spans

    def tags(self, spans: Sequence[Span], words: int) -> list[int]:
        tags: list[int | None] = [None] * words
        for start, end, type_ in spans:
            if any(tag is not None for tag in tags[start:end]):
                raise ValueError(f"two spans share a word, among words {start + 1} to {end}")
            for at in range(start, end):
                roles = "S" * (end - start == 1) + "B" * (at == start) + "E" * (at == end - 1) + "I"
                known = (self._numbers.get((role, type_)) for role in roles)
                if (tag := next((n for n in known if n is not None), None)) is None:
                    raise ValueError(f"no tag continues a span of {type_!r}. Add I-{type_}")
                tags[at] = tag
        if None in tags and self._outside is None:
            raise ValueError("some words have no span, and `classes` has no tag 'O' for them")
        return [self._outside or 0 if tag is None else tag for tag in tags]


def words_within(span: Span, text: str | None) -> Span:
    """The words that a span of characters touches. A word is never split.

    >>> words_within(Span(3, 9, "city"), "to New York today")
    Span(start=1, end=3, type='city')
    """
    if text is None:
        raise ValueError("spans need the example's text. Give a tag for each word instead")
    words = enumerate(re.finditer(r"\S+", text))
    touched = [at for at, word in words if word.start() < span.end and span.start < word.end()]
    if not (0 <= span.start < span.end <= len(text) and touched):
        raise ValueError(
            f"the span from {span.start} to {span.end} lies outside the words of its text, which "
            f"has {len(text)} characters"
        )
    return Span(touched[0], touched[-1] + 1, span.type)
