"""A data file may have a column of ticks for each class, in place of one of names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from typing_extensions import override

from al_lightning.formats.cells import holds_ticks, tick, ticked
from al_lightning.formats.tables import Table
from al_lightning.tasks.files import LabelFiles

if TYPE_CHECKING:
    from al_lightning.tasks.base import Value


class ClassFiles(LabelFiles):
    @override
    def label_columns(self, table: Table, named: dict[str, int], *, needed: bool) -> dict[str, int]:
        own = {name: named[name] for name in named if holds_ticks(table.columns[name])}
        rows = zip(*map(table.columns.__getitem__, own), strict=True)
        is_one_hot = all(sum(bool(tick(cell)) for cell in row) < 2 for row in rows)
        return own if is_one_hot and len(own) >= len(self.task.classes) else {}

    @override
    def read_columns(self, cells: Mapping[str, str], columns: dict[str, int], mark: str) -> Value:
        if not (names := ticked(cells)):
            raise ValueError("no class has a 1. Give it one, or empty its cells")
        return self.task.current(columns[names[0]])
