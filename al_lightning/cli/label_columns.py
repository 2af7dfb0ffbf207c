"""The labels that a data file holds already: in one column, or in one for each class or output."""

from collections.abc import Collection, Mapping, Sequence

from al_lightning.cli.rows import column_name
from al_lightning.labels.files.typed import decimal_reader
from al_lightning.models.table_encoding import category, number
from al_lightning.tasks import Task
from al_lightning.tasks.base import Value

_TICKS = dict.fromkeys(("1", "true", "yes", "y", "x"), True)
_TICKS |= dict.fromkeys(("0", "false", "no", "n", ""), False)


class LabelColumns:
    """Finds them among a file's ``columns``. ``given`` is ``data.label_column``.

    Attributes:
        names: The columns that are read, which may be none.
        all: Those that hold labels, and so must not be learned from.
    """

    def __init__(
        self,
        task: Task,
        source: object,
        columns: Collection[str],
        given: str | None,
        *,
        is_test: bool,
    ) -> None:
        self._task, self._is_test = task, is_test
        single, classes = column_name(given or "label"), task.classes
        named = classes.former | dict(zip(classes.names, classes.identities, strict=True))
        self._own = {column_name(k): v for k, v in named.items() if column_name(k) in columns}
        if (
            task.has_one_class
            or task.is_dense
            or 2 * len(self._own) <= len(classes) * task.has_classes
        ):
            self._own = {}
        self._is_single = single in columns or not self._own
        self.names = [single] * (single in columns) or list(self._own)
        self.all = list(dict.fromkeys([single, *self._own]))
        lacking = [single] * (single not in columns and bool(given or (is_test and not self._own)))
        if not (self._is_single or task.has_classes):
            found = {classes.number(identity) for identity in self._own.values()}
            lacking += [column_name(n) for at, n in enumerate(classes.names) if at not in found]
        if lacking:
            raise ValueError(
                f"{source}: the column {lacking[0]!r} is missing from the header row, which has "
                f"{list(columns)!s:.500}. Add it, or set `data.label_column`."
            )

    def read(
        self, rows: Mapping[int, Sequence[str]], decimal: str | None = None
    ) -> tuple[dict[int, Value], dict[int, str]]:
        """The labels and the faults, in the cells of ``names``. A table has a ``decimal`` mark."""
        task, labels, faults = self._task, {}, {}
        every = (cell for cells in rows.values() for cell in cells)
        self._decimal, self._as_meant = decimal, str if task.has_classes else decimal_reader(every)
        for at, cells in rows.items():
            try:
                if not any(map(str.strip, cells)):
                    raise ValueError("a test row needs a label. Add one, or delete the row")
                labels[at] = self._label([cell.strip() for cell in cells])
            except ValueError as fault:
                may_be_gap = (decimal or not task.has_classes) and not self._is_test
                # "NA" is a gap, unless it is a class.
                if not may_be_gap or any(category(cell, decimal or ".") for cell in cells):
                    faults[at] = str(fault)
        return labels, faults

    def _label(self, cells: list[str]) -> Value:
        task = self._task
        if not task.has_classes:
            if not self._is_single:
                places = map(task.classes.number, self._own.values())
                cells = [cell for _, cell in sorted(zip(places, cells, strict=True))]
            return task.read("|".join(map(self._number, cells)))
        if self._is_single:
            return task.read(cells[0])
        ticks = [_TICKS.get(category(cell, self._decimal or ".")) for cell in cells]
        if None in ticks:
            at = ticks.index(None)
            raise ValueError(f"the column {self.names[at]!r} takes 1 or 0, not {cells[at]!r:.60}")
        pairs = zip(self._own.values(), ticks, strict=True)
        return task.value({task.classes.number(identity) for identity, tick in pairs if tick})

    def _number(self, cell: str) -> str:
        """A table's labels are spelt like its other numbers."""
        value = self._decimal and number(cell, self._decimal)
        return repr(value) if isinstance(value, float) and value == value else self._as_meant(cell)
