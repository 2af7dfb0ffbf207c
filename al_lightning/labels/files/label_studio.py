"""Label Studio's formats: tasks and a labelling config out, three kinds of export in."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from al_lightning.labels.files.tables import FileFaults, Table

KEY = "al_id"  # Label Studio renumbers tasks, and its flat exports overwrite `id`
_CONTROL = "label"


class Vote(NamedTuple):
    """One annotation. ``choices`` is None if it was cancelled. Flat exports leave those out."""

    id: str
    choices: list[str] | None
    annotation: str | None
    place: str
    flat: bool = False


def local_file_url(relative_path: str) -> str:
    """Where Label Studio serves a file below its document root."""
    return f"/data/local-files/?d={quote(relative_path)}"


def config(classes: Sequence[str], *, images: bool) -> bytes:
    """The labelling config for our tasks."""
    view = ElementTree.Element("View")
    field = "image" if images else "text"
    ElementTree.SubElement(view, field.title(), name=field, value=f"${field}")
    choices = ElementTree.SubElement(view, "Choices", name=_CONTROL, toName=field, choice="single")
    for name in classes:
        choice = ElementTree.SubElement(choices, "Choice", value=name.replace("$", "＄"))
        if "$" in name:  # in a value, $ names a field of the task; an alias is stored as it is
            choice.set("alias", name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode").encode()


def task(
    id_: str, field: str, content: str, guess: str | None, confidence: float | None, query: int
) -> dict[str, Any]:
    """An importable task that shows ``content`` as ``field``, which is "image" or "text"."""
    predictions = []
    if guess is not None:
        result = {
            "from_name": _CONTROL,
            "to_name": field,
            "type": "choices",
            "value": {"choices": [guess]},
        }
        version = f"al-lightning round {query - 1}"
        predictions = [{"model_version": version, "score": confidence, "result": [result]}]
    return {"data": {KEY: id_, field: content}, "predictions": predictions}


def votes_in_json(path: Path, text: str) -> list[Vote]:
    """Read a JSON or a JSON-MIN export."""
    try:
        records = json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"not valid JSON ({error.msg}), perhaps half saved. Export it again"
        raise FileFaults([f"{path}, line {error.lineno}: {problem}."]) from error
    votes: list[Vote] = []
    faults = []
    for number, record in enumerate(records if isinstance(records, list) else [records], start=1):
        place = f"record {number}"
        try:
            votes += _task_votes(record, place) if "data" in record else _flat_votes(record, place)
        except (KeyError, TypeError, AttributeError):
            faults.append(
                f"{path}, {place}: not a Label Studio task with the field {KEY!r}. Export the "
                "project that our tasks were imported into, or move this file away."
            )
    if faults:
        raise FileFaults(faults)
    return votes


def votes_in_table(table: Table) -> Iterator[Vote]:
    """Read a CSV export, which is JSON-MIN with its lists as JSON text."""
    for number, row in table.rows.items():
        yield from _flat_votes(row, f"row {number}")


def _task_votes(record: dict[str, Any], place: str) -> Iterator[Vote]:
    id_ = str(record["data"][KEY])
    for annotation in record.get("annotations") or record.get("completions") or []:
        key = str(annotation.get("id") or "") or None
        choices = [
            str(choice)
            for result in annotation.get("result") or []
            if result.get("from_name") == _CONTROL
            for choice in result["value"]["choices"]
        ]
        if annotation.get("was_cancelled"):
            yield Vote(id_, None, key, place)
        elif choices:
            yield Vote(id_, choices, key, place)


def _flat_votes(record: dict[str, Any], place: str) -> Iterator[Vote]:
    id_, label = str(record[KEY]), record.get(_CONTROL)
    key = str(record.get("annotation_id") or "") or None
    if isinstance(label, dict):
        yield Vote(id_, [str(choice) for choice in label["choices"]], key, place, flat=True)
    elif label not in (None, ""):
        yield Vote(id_, [str(label)], key, place, flat=True)
