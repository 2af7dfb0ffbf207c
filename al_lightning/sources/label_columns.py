"""The labels that a data file holds already: in one column, or in one for each class or output."""

from collections.abc import Collection, Sequence

from al_lightning.formats.numbers import spelt_out
from al_lightning.formats.tables import Table, column_name
from al_lightning.formats.text import FileFaults
from al_lightning.models.table_encoding import category
from al_lightning.tasks import Task
from al_lightning.tasks.base import Value

_TICKS = dict.fromkeys(("1", "true", "yes", "y", "x"), True)
_TICKS |= dict.fromkeys(("0", "false", "no", "n", ""), False)


class LabelColumns:
    """Finds them in ``table``.

    Args:
        single: The name of the one column, which the file may lack.
        others: Columns that are known to hold no labels.

    Attributes:
        names: The columns that are read, which may be none.
        all: Those that hold labels, and so must not be learned from.
    """

    def __init__(self, task: Task, table: Table, single: str, others: Collection[str]) -> None:
        self._task, self._table, classes = task, table, task.classes
        named = classes.former | dict(zip(classes.names, classes.identities, strict=True))
        own = {column_name(name): identity for name, identity in named.items()}
        own = {k: v for k, v in own.items() if k in table.columns and k not in others}
        self._own = {} if task.is_dense else self._for_classes(own) if task.has_classes else own
        self._is_single = single in table.columns or not self._own
        self.names = [single] if single in table.columns else list(self._own)
        self.all = list(dict.fromkeys([single, *self._own]))
        if not (self._is_single or task.has_classes):
            found = {classes.number(identity) for identity in self._own.values()}
            lacking = (name for at, name in enumerate(classes.names) if at not in found)
            table.require("data.label_column", *map(column_name, lacking))

    def read(self, mark: str, *, is_test: bool, has_gaps: bool) -> dict[int, Value]:
        """The labels by position. With ``has_gaps``, "NA" and its like are none, unless a class."""
        table, labels, faults = self._table, {}, []
        for at, row in enumerate(zip(*map(table.columns.__getitem__, self.names), strict=True)):
            if not (is_test or any(map(str.strip, row))):
                continue
            is_gap = has_gaps and not any(category(cell, ".") for cell in row)
            try:
                if not any(map(str.strip, row)):
                    raise ValueError("a test row needs a label. Add one, or delete the row")
                if not is_gap or self._is_single:
                    labels[at] = self._label([cell.strip() for cell in row], mark)
            except ValueError as fault:
                if is_test or not is_gap:
                    cure = ", or set `data.decimal`" if "thousands" in str(fault) else ""
                    faults.append(f"{table.source}, row {table.rows[at]}: {fault}{cure}.")
        if faults:
            raise FileFaults(faults)
        return labels

    def _for_classes(self, own: dict[str, int]) -> dict[str, int]:
        """Of the columns that are named like classes, those that hold ticks for them."""
        task, table = self._task, self._table
        if not task.has_one_class and 2 * len(own) > len(task.classes):
            return own
        own = {name: own[name] for name in own if self._holds_ticks(name)}
        if task.has_one_class:
            rows = zip(*map(table.columns.__getitem__, own), strict=True)
            is_one_hot = all(sum(_TICKS[category(c, ".")] for c in row) < 2 for row in rows)
            return own if is_one_hot and len(own) >= len(task.classes) else {}
        if own and 2 * len(own) < min(len(task.classes), task.classes.first_count):
            raise FileFaults(
                [
                    f"{table.source}: the columns {[*own]!s:.200} are named like classes, but most "
                    "classes have none. If they hold labels, add a column for each class. If not, "
                    "rename them or, in a table, list them in `data.categorical`."
                ]
            )
        return own

    def _holds_ticks(self, name: str) -> bool:
        cells = self._table.columns[name].array.unique()
        return len(cells) < 50 and all(category(cell, ".") in _TICKS for cell in cells.to_pylist())

    def _label(self, cells: Sequence[str], mark: str) -> Value:
        task = self._task
        if not task.has_classes:
            if not self._is_single:
                places = map(task.classes.number, self._own.values())
                cells = [cell for _, cell in sorted(zip(places, cells, strict=True))]
            return task.read(spelt_out("|".join(cells), mark))
        if self._is_single:
            return task.read(cells[0])
        ticks = [_TICKS.get(category(cell, "," if "," in cell else ".")) for cell in cells]
        if None in ticks:
            at = ticks.index(None)
            raise ValueError(f"the column {self.names[at]!r} takes 1 or 0, not {cells[at]!r:.60}")
        pairs = zip(self._own.values(), ticks, strict=True)
        numbers = {task.classes.number(identity) for identity, tick in pairs if tick}
        if task.has_one_class and not numbers:
            raise ValueError("no class has a 1. Give it one, or empty its cells")
        return task.value(min(numbers) if task.has_one_class else numbers)
