"""Answers as the cells of a table."""

import re
from collections.abc import Callable, Iterable

from al_lightning.tasks import Task
from al_lightning.tasks.base import Value
from al_lightning.tasks.spelling import SKIP_WORDS, Names

_DECIMAL_COMMA = re.compile(r"\d,(\d\d?|\d{4,})(?![\d,.])|(?<![\d.,])0,\d")
_THREE_DIGITS = re.compile(r"(?<![\d.,])([1-9]\d{0,2})([.,])(\d{3})(?![\d.,])")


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
        if task.has_classes and not names.matches(re.split(r"[|;,\s]", cell.strip())[0]):
            return bool(names.matches(cell)) or cell.strip().casefold() == "none"
        try:
            task.read(cell)
        except ValueError:
            return not task.has_classes and cell.isdecimal()
        return True

    return is_label


def decimal_reader(cells: Iterable[str]) -> Callable[[str], str]:
    """Where some ``cells`` have decimal commas, 1,250 has one too, and 1.250 is in doubt.

    >>> decimal_reader(["3,5"])("1,250"), decimal_reader(["3.5"])("1.250")
    ('1.250', '1.250')
    """

    def settled(number: re.Match[str]) -> str:
        whole, mark, rest = number.groups()
        if mark == ".":
            raise ValueError(
                f"{number[0]!r} could mean {whole}{rest} or {whole},{rest}, since this file has "
                "decimal commas. Write one of those"
            )
        return f"{whole}.{rest}"

    has_commas = any(map(_DECIMAL_COMMA.search, cells))
    return lambda cell: _THREE_DIGITS.sub(settled, cell) if has_commas else cell
