"""Answers as the cells of a table."""

import re
from collections.abc import Callable, Iterable
from functools import partial

from al_lightning.tasks import Task
from al_lightning.tasks.base import Value
from al_lightning.tasks.spelling import SKIP_WORDS, Names

# Marks that can't group thousands.
_DECIMAL_COMMA, _DECIMAL_POINT = (
    re.compile(rf"\d{mark}(\d\d?|\d{{4,}})(?![\d,.])|(?<![\d.,])0{mark}\d") for mark in (",", r"\.")
)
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


def decimal_reader(cells: Iterable[str], separator: str = ",") -> Callable[[str], str]:
    """Where some ``cells`` have decimal commas, 1,250 has one too, and 1.250 is in doubt.

    Spreadsheets separate with semicolons where the decimal mark is a comma. So in such a file,
    1.250 is in doubt too, unless another cell has a decimal point for sure.

    >>> decimal_reader(["3,5"])("1,250"), decimal_reader(["3.5"], ";")("1.250")
    ('1.250', '1.250')
    """

    def settled(number: re.Match[str]) -> str:
        whole, mark, rest = number.groups()
        if not has_commas:
            raise ValueError(
                f"the mark in {number[0]!r} could group thousands or be a decimal one. Write "
                f"{whole}{rest} or {whole}{mark}{rest}0"
            )
        if mark == ".":
            raise ValueError(
                f"{number[0]!r} could mean {whole}{rest} or {whole},{rest}, since this file has "
                "decimal commas. Write one of those"
            )
        return f"{whole}.{rest}"

    cells = list(cells)
    has_commas = any(map(_DECIMAL_COMMA.search, cells))
    if has_commas or (separator == ";" and not any(map(_DECIMAL_POINT.search, cells))):
        return partial(_THREE_DIGITS.sub, settled)
    return str
