"""Matching ids and class names as people and spreadsheets respell them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any

SKIP_WORDS = ("skip", "(skip)")  # the second serves where a class is itself named "skip"
_NUMBER = re.compile(r"[+-]?\d+([.,]0*|\.\d+)?(e[+-]?\d{1,3})?")
_FORMULA = re.compile(r"\s*[=+\-@]|['\t\r]")


def as_texts(values: Iterable[Any]) -> list[str]:
    """Each value as text. Arrays and tensors give their numbers, not their ``repr``."""
    return [str(value) for value in (values.tolist() if hasattr(values, "tolist") else values)]


def as_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> as_cell("=1+1"), as_cell("cat")
    ("'=1+1", 'cat')
    """
    return f"'{text}" if _FORMULA.match(text) else text


def loose(text: str) -> str | Decimal:
    """What is left of ``text`` whatever a spreadsheet does to case, spaces and number format.

    >>> loose(" Cat ") == loose("ｃａｔ") == loose("cat") and loose("007") == loose("7.0")
    True
    """
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).lstrip("' ")
    return Decimal(folded.replace(",", ".")) if _NUMBER.fullmatch(folded) else folded


class Names:
    """A set of ids or class names, to look cells up in."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: name for name in names}
        self._exact |= {as_cell(name): name for name in self._exact}

    def matches(self, cell: str) -> list[str]:
        """The name that ``cell`` spells exactly, or else all that it spells loosely."""
        return [self._exact[cell]] if cell in self._exact else self.alike(cell)

    def alike(self, cell: str) -> list[str]:
        return self._loose.get(loose(cell), [])

    @cached_property
    def _loose(self) -> dict[str | Decimal, list[str]]:
        groups = defaultdict(list)
        for name in dict.fromkeys(self._exact.values()):
            groups[loose(name)].append(name)
        return groups
