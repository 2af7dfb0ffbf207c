"""Numbers in cells, whose decimal mark may depend on the rest of their file."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from typing_extensions import override

from al_lightning.formats.numbers import decimal_mark, spelt_out
from al_lightning.formats.tables import Table, column_name
from al_lightning.tasks.files import LabelFiles

if TYPE_CHECKING:
    from al_lightning.tasks.base import Value


class NumberFiles(LabelFiles):
    contents, has_separators = "numbers", True

    @override
    def cell(self, value: Value) -> str | float:
        """A lone number stays one, or -1 would be guarded as a formula."""
        return value[0] if value is not None and len(value) == 1 else super().cell(value)

    @override
    def is_label(self, cell: str) -> bool:
        return cell.isdecimal() or self._can_read(cell)

    @override
    def cell_reader(self, table: Table) -> Callable[[str], str]:
        parts = [part for cell in table.columns["label"] for part in re.split("[|;]", cell)]
        return partial(spelt_out, mark=decimal_mark([parts], table.separator), may_group=False)

    @override
    def label_columns(self, table: Table, named: dict[str, int], *, needed: bool) -> dict[str, int]:
        if named and needed:
            classes = self.task.classes
            found = set(map(classes.number, named.values()))
            lacking = (name for at, name in enumerate(classes.names) if at not in found)
            table.require("data.label_column", *map(column_name, lacking))
        return named

    @override
    def read_cell(self, cell: str, mark: str) -> Value:
        return self.task.read(spelt_out(cell, mark))

    @override
    def read_columns(self, cells: Mapping[str, str], columns: dict[str, int], mark: str) -> Value:
        in_order = sorted(columns, key=lambda name: self.task.classes.number(columns[name]))
        return self.read_cell("|".join(cells[name] for name in in_order), mark)

    @override
    def prediction_columns(self) -> list[str]:
        return self.task.classes.names if len(self.task.classes) > 1 else ["prediction"]

    @override
    def prediction_cells(self, value: Value, confidence: float | None) -> Sequence[object]:
        return value

    @override
    def _hint(self) -> str:
        names = self.task.classes.names
        return f"numbers as {'|'.join(names):.200}, and " if len(names) > 1 else ""
