"""``data=csv``: texts in a column, whose ids are in another or come from the texts themselves."""

import hashlib
import warnings
from pathlib import Path

from al_lightning.cli.listing import Listing
from al_lightning.labels.files.tables import FileFaults, parse_table, read_text
from al_lightning.tasks import Task

MAX_BYTES = 500_000_000


def list_texts(
    path: Path,
    task: Task,
    *,
    text_column: str,
    id_column: str | None,
    label_column: str | None,
    is_test: bool = False,
) -> Listing:
    """Read the file. The columns "id" and "label" serve if they are there and no other is named.

    A test set needs a label for every text, and no ids.
    """
    text, key, label = (
        name.strip().casefold()
        for name in (text_column, id_column or "id", label_column or "label")
    )
    table = parse_table(path, read_text(path, limit=MAX_BYTES), keys=[text], used=[key, label])
    needed = {"id": id_column and not is_test and key, "label": (label_column or is_test) and label}
    faults = [
        f"{path}: the column {name!r} is missing from the header row, which has {table.columns}. "
        f"Add it, or set `data.{role}_column`."
        for role, name in needed.items()
        if name and name not in table.columns
    ]
    if faults:
        raise FileFaults(faults + table.faults)
    examples: dict[str, str] = {}
    labels: dict[str, int | None] = {}
    first_rows: dict[str, int] = {}
    read_class, empty = task.read, []
    for number, row in table.rows.items():
        content, cell = row[text].replace("\r\n", "\n").strip(), row.get(label, "").strip()
        if not content:
            empty.append(number)
            continue
        id_ = str(number) if is_test else row[key].strip() if key in row else text_id(content)
        first, problems = first_rows.setdefault(id_, number), []
        if not id_:
            problems.append("the id is empty. Give every text an id of its own")
        elif examples.setdefault(id_, content) != content:
            problems.append(f"the id {id_!r} is also that of row {first}. Give each text its own")
        try:
            if cell and labels.setdefault(id_, read_class(cell)) != read_class(cell):
                problems.append(f"{cell!r} disagrees with an earlier copy of this row. Keep one")
        except ValueError as fault:
            problems.append(str(fault))
        if is_test and not cell:
            problems.append("a test text needs a label. Add one, or delete the row")
        faults += [f"{path}, row {number}: {problem}." for problem in problems]
    if not examples and not table.faults:
        faults.append(f"{path}: the column {text!r} holds no text. Put one text in each row.")
    if faults or table.faults:
        raise FileFaults(faults + table.faults)
    if empty:
        warnings.warn(f"{path}: rows without text are left out: {empty!s:.200}.", stacklevel=2)
    return Listing(dict(sorted(examples.items())), labels)


def text_id(text: str) -> str:
    """Stores hold these ids. The letter keeps a spreadsheet from reading one as a number."""
    return "t" + hashlib.sha256(text.encode()).hexdigest()[:16]
