"""Matching ids and class names as people and spreadsheets respell them."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from al_lightning.formats.numbers import bare_number

SKIP_WORDS = ("skip", "(skip)")  # the second serves where a class is itself named "skip"
_FORMULA = re.compile(r"\s*[=+\-@]|['\t\r]")
_MONTH = (
    "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?"
)
_CONVERTED = re.compile(
    rf"""\d{{12,}} | [\d.,]+e[+-]?\d+ | \d*[.,][\d.,]*\d  # long, scientific or with decimals
    | [$€£(]\ ?[\d.,]+\)? | [\d.,]+\ ?[%$€£] | \d+\ \d+/\d+  # amounts and fractions
    | \d{{1,4}}([-/.]\d{{1,4}}){{1,2}}([ t][\d:.]+)? | \d+(:[\d.]+)+(\ ?[ap]m?)? | \d\d?\ ?[ap]m
    | \d\d?[-/. ]*{_MONTH}[-/. ]*\d{{0,4}} | {_MONTH}[-/. ]*\d{{1,4}}(,\ ?\d{{4}})?""",
    re.IGNORECASE | re.VERBOSE,
)
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d{1,3}|[1-9]\d{14}0+([.,]0+)?", re.IGNORECASE)
_DIGITS_KEPT = 15


def as_texts(values: Iterable[Any]) -> list[str]:
    """Each value as text. Arrays and tensors give their numbers, not their ``repr``."""
    return [str(value) for value in (values.tolist() if hasattr(values, "tolist") else values)]


def as_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> as_cell("=1+1"), as_cell("cat")
    ("'=1+1", 'cat')
    """
    return f"'{text}" if _FORMULA.match(text) else text


def as_id_cell(id_: str) -> str:
    """Likewise, and before an id that a spreadsheet would round or turn into a date.

    >>> [as_id_cell(id_) for id_ in ("570306133677760513", "1E5", "3-4", "42")]
    ["'570306133677760513", "'1E5", "'3-4", '42']
    """
    return f"'{id_}" if _CONVERTED.fullmatch(id_.strip()) else as_cell(id_)


def looks_rounded(cell: str) -> bool:
    """Whether a spreadsheet may have made ``cell`` of a longer number."""
    return bool(_ROUNDED.fullmatch(cell.strip()))


def loose(text: str) -> str | Decimal:
    """What is left of ``text`` whatever a spreadsheet does to case, spaces and number format.

    >>> loose(" Cat ") == loose("ｃａｔ") == loose("cat") and loose("007") == loose("7.0")
    True
    """
    return _readings(text)[0]


def folded(text: str) -> str:
    """Likewise, with no regard for numbers."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).lstrip("' ")


def squeezed(*texts: str) -> str:
    """Their letters, without any space."""
    return "".join("".join(texts).split())


def _readings(text: str) -> list[str | Decimal]:
    """The numbers that ``text`` may be, with a decimal point first, or else the folded text."""
    text = folded(text)
    digits = re.sub(r"(?<=\d) (?=\d{3}\b)", "", text)
    numbers = [bare_number(digits, mark) for mark in ".,"]
    return [*dict.fromkeys(number for number in numbers if number is not None)] or [text]


class Names:
    """A set of ids or class names, to look cells up in."""

    def __init__(self, names: Iterable[str]) -> None:
        is_indexed = hasattr(names, "__contains__") and not isinstance(names, Sequence)
        self._names: Any = names if is_indexed else dict.fromkeys(names)  # ids may be millions

    def matches(self, cell: str) -> list[str]:
        """The name that ``cell`` spells exactly, or else all that it spells loosely."""
        bare = cell[1:] if cell.startswith("'") else None
        if bare in self._names and (as_id_cell(str(bare)) == cell or cell not in self._names):
            return [str(bare)]
        return [cell] if cell in self._names else self.alike(cell)

    def alike(self, cell: str) -> list[str]:
        """The names that ``cell`` spells loosely.

        >>> Names(["1", "10", "1000"]).alike("1,000")
        ['1000', '1']
        """
        return [name for key in _readings(cell) for name in self._loose.get(key, ())]

    def origins(self, cell: str) -> list[str] | None:
        """The names that a spreadsheet may have shown as ``cell``, if its number is in doubt.

        >>> Names(["123456789012", "123457000000", "9"]).origins("1.23457E+11")
        ['123456789012', '123457000000']
        """
        if not looks_rounded(cell) or not isinstance(number := loose(cell), Decimal):
            return None
        last_digit = max(int(number.as_tuple().exponent), number.adjusted() + 1 - _DIGITS_KEPT)
        unit, numbers = Decimal(10) ** last_digit, self._numbers
        # Digits are cut off when a number is read, and rounded when it is shown.
        low, high = bisect_left(numbers, number - unit / 2), bisect_right(numbers, number + unit)
        near = [value for value in numbers[low:high][:9] if value != number + unit]
        return [name for value in near for name in self._loose[value]] or self.alike(cell)

    @cached_property
    def _loose(self) -> dict[str | Decimal, list[str]]:
        groups = defaultdict(list)
        for name in self._names:
            groups[loose(name)].append(name)
        return dict(groups)

    @cached_property
    def _numbers(self) -> list[Decimal]:
        return sorted(key for key in self._loose if isinstance(key, Decimal))
