"""``data.classes`` and ``data.descriptions``, set against the classes that the store has."""

import itertools
import re
import warnings
from pathlib import Path
from typing import Any

from al_lightning.labels.files.tables import FileFaults, parse_table, read_text
from al_lightning.labels.records import Records
from al_lightning.labels.store import LabelStore, LabelStoreError
from al_lightning.tasks import Task
from al_lightning.tasks.classes import Classes, class_names

_MAX_BYTES = 10_000_000
_HEADERS = "class", "classes", "name", "label", "labels", "category"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NO_NAME = re.compile(r"^(# |```|[-*] )|^\".*\"$|[,;\t]($|[^\s\d])")  # a comment, a bullet or cells


def current_task(kind: type[Task], given: Any, store: Path) -> Task:
    """With the classes that a run will have. ``given`` may be None, or have been changed since."""
    names, records = None if given is None else _names(given, kind.fewest_classes), Records()
    if store.exists():
        with LabelStore(store, "read") as opened:
            records.add(**opened.read_new())
            made_for = opened.facts().get("task", kind.name)
        if made_for != kind.name and records.known_ids():
            raise LabelStoreError(
                f"The label store {store} was made for `task={made_for}`. Pass that or, to start "
                "afresh, set another `output_dir`."
            )
    stored = Classes(records.class_changes)
    if not (names or stored or kind.has_classes):
        names = ["label"]
    if names is None or names == stored.names:
        return kind(stored)
    # The same command should go on working after classes were added, renamed or merged.
    first = next(itertools.groupby(stored.changes, lambda c: (c.action, c.time)), (None, ()))[1]
    if stored.once_were(names) and len(names) >= len(list(first)):
        warnings.warn(
            f"The classes have been changed to {stored.names!s:.300}, and those are used. "
            "`data.classes` can be left out.",
            stacklevel=2,
        )
        return kind(stored)
    try:
        in_use = bool(records.known_ids())
        return kind(stored.after(kind.of(names).class_changes_from(stored, in_use=in_use)))
    except ValueError as reason:
        raise LabelStoreError(
            f"`data.classes` does not fit the label store {store}: {reason}. To use the stored "
            "classes, leave `data.classes` out. To start afresh, set another `output_dir`."
        ) from None


def read_descriptions(given: Any, task: Task) -> dict[int, str]:
    """By class identity, from a dict or from a CSV file with ``class`` and ``description``."""
    if given is None or isinstance(given, dict):
        entries = [("`data.descriptions`", *entry) for entry in (given or {}).items()]
    else:
        path = _file(given, "descriptions", "\"data.descriptions={cat:'a small pet'}\"")
        text = read_text(path, limit=_MAX_BYTES)
        table = parse_table(path, text, keys=["class"], used=["description"])
        if table.faults or "description" not in table.columns:
            raise FileFaults(table.faults or [f"{path}: add the column 'description'."])
        entries = [
            (f"{path}, row {at}", row["class"], row["description"])
            for at, row in table.rows.items()
        ]
    descriptions = {}
    for place, name, description in entries:
        try:
            identity = task.read(str(name))
        except ValueError as fault:
            raise ValueError(f"{place}: {fault}.") from None
        if identity is not None and description:
            descriptions[identity] = " ".join(str(description).split())
    return descriptions


def _names(given: Any, fewest: int) -> list[str]:
    """A list of names, or the path of a file with one on each line."""
    if isinstance(given, list):
        if any(name is None or isinstance(name, bool | list | dict) for name in given):
            raise ValueError(f"`data.classes` was read as {given}. Put quotes around each name.")
        return class_names(given, fewest)
    path = _file(given, "classes", "'data.classes=[cat,dog]'")
    text = read_text(path, limit=_MAX_BYTES)
    lines = [line.strip() for line in text.splitlines()]
    if path.suffix.lower() in (".csv", ".tsv"):
        lines = _cells(path, text, lines)
    names = [line for line in lines if line]
    titles = names[:1] * (len(names) > 2 and "" in lines[1:2])
    if odd := [*titles, *filter(_NO_NAME.search, names)]:
        warnings.warn(
            f"{path}: the line {odd[0]!r:.80} is read as the name of one class. The file should "
            "hold a name on each line, and nothing else.",
            stacklevel=2,
        )
    return class_names(names, fewest)


def _cells(path: Path, text: str, lines: list[str]) -> list[str]:
    """The names as a spreadsheet saves them: alone, or in a column with a header."""
    first = [cell.strip('" ') for cell in re.split("[,;\t]", lines[0].casefold())]
    if (header := next((name for name in _HEADERS if name in first), None)) is None:
        bare = (line.rstrip(",;\t") for line in lines if not line.startswith("sep="))
        return [q[1].replace('""', '"') if (q := _QUOTED.fullmatch(c)) else c for c in bare]
    table = parse_table(path, text, keys=[header], used=[])
    if table.faults:
        raise FileFaults(table.faults)
    return [row[header].strip() for row in table.rows.values()]


def _file(given: Any, key: str, example: str) -> Path:
    if not (path := Path(str(given)).expanduser()).is_file():
        raise FileNotFoundError(
            f"`data.{key}` must be written out, as in {example}, or be the path of a file. There "
            f"is no file {path}."
        )
    return path
