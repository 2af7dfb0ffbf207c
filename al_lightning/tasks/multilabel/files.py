"""A cell lists classes. A data file may instead have a column of ticks for each class."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from typing_extensions import override

from al_lightning.formats.cells import holds_ticks, ticked
from al_lightning.formats.tables import Table
from al_lightning.formats.text import FileFaults
from al_lightning.tasks.files import ClassListFiles

if TYPE_CHECKING:
    from al_lightning.tasks.base import Value
    from al_lightning.tasks.multilabel.task import MultiLabel


class MultiLabelFiles(ClassListFiles):
    task: MultiLabel
    has_separators = True

    @override
    def label_columns(self, table: Table, named: dict[str, int], *, needed: bool) -> dict[str, int]:
        classes = self.task.classes
        if 2 * len(named) > len(classes):
            return named
        own = {name: named[name] for name in named if holds_ticks(table.columns[name])}
        if own and 2 * len(own) < min(len(classes), classes.first_count):
            raise FileFaults(
                f"{table.source}: the columns {[*own]!s:.200} are named like classes, but most "
                "classes have none. If they hold labels, add a column for each class. If not, "
                "rename them or, in a table, list them in `data.categorical`."
            )
        return own

    @override
    def read_columns(self, cells: Mapping[str, str], columns: dict[str, int], mark: str) -> Value:
        return self.task.current([columns[name] for name in ticked(cells)])

    @override
    def _hint(self) -> str:
        return f"`|` between classes, {self.task.none_word!r} where none applies, and "
