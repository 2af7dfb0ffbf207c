"""Label Studio's formats: tasks and a labelling config out, exports and storage files in."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from al_lightning._files import write_whole
from al_lightning.labels.files.tables import FileFaults, ForeignFile, Table
from al_lightning.tasks.classes import Classes
from al_lightning.tasks.spelling import loose

KEY = "al_id"  # Label Studio renumbers tasks, and its flat exports overwrite `id`
CONFIG_NAME = "label-studio.xml"
_CONTROL = "label"
_MODEL_VERSION = "al-lightning"  # a project shows the predictions of one version only
_NO_CONTROLS = {
    *(KEY, "id", "text", "image", "file", "guess", "agreement", "annotator", "annotation_id"),
    *("unique_id", "created_at", "updated_at", "lead_time", "ground_truth", "was_cancelled"),
    *("last_action", "reviews"),
}


class Annotation(NamedTuple):
    """What one person has submitted for a task. Times are in seconds since 1970, or 0.

    Attributes:
        choices: What is chosen under each ``Choices`` tag.
        number: Unique within one install. ``unique_id`` is so everywhere, but flat exports lack it.
        user: The number of an ``annotator`` who is named by an address.
        flat: Whether it is from JSON-MIN or CSV, which leave out cancelled annotations and reviews.
    """

    id: str
    place: str
    choices: dict[str, list[str]]
    number: str | None
    unique_id: str | None
    annotator: str | None
    user: str | None
    duration: float | None
    created: float
    updated: float
    is_cancelled: bool
    is_truth: bool
    is_rejected: bool
    flat: bool


class Export(NamedTuple):
    """``drafts`` are the ids of tasks with unsubmitted work. ``is_query``: our own tasks file."""

    annotations: list[Annotation]
    drafts: Sequence[str] = ()
    is_query: bool = False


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


def update_config(folder: Path, classes: Classes) -> list[str]:
    """Bring our config in ``folder`` up to date, but not an edited one. Returns what to say."""
    if not (path := folder / CONFIG_NAME).is_file():
        return []
    content = path.read_bytes()
    try:
        choices = ElementTree.fromstring(content).iter("Choice")
    except ElementTree.ParseError as error:
        return [f"{path} is not valid XML ({error}). Mend it, or delete it to get a new one."]
    names = [choice.get("alias", choice.get("value", "")) for choice in choices]
    for images in (False, True) if names != classes.names and classes.once_were(names) else ():
        if content == config(names, images=images):
            write_whole(path, config(classes.names, images=images))
            return [f"{path} now has the new classes. If you use Label Studio, paste it again."]
    lacking = [name for name in classes.names if name not in names]
    retired = [name for name in names if name in classes.former]
    changes = [f"add {lacking!s:.200}"] * bool(lacking)
    changes += [f"remove {retired!s:.200}"] * bool(retired)
    advice = f"{path} has been edited, so it is left as it is. For today's classes, "
    return [f"{advice}{' and '.join(changes)}."] * bool(changes)


def task(
    id_: str, field: str, content: str, guess: str | None, confidence: float | None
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
        predictions = [{"model_version": _MODEL_VERSION, "score": confidence, "result": [result]}]
    return {"data": {KEY: id_, field: content}, "predictions": predictions}


def read_json(path: Path, text: str) -> Export:
    """Read a JSON or JSON-MIN export, or a target storage's file of one annotation."""
    if KEY not in text:
        problem = (
            f"not a Label Studio export with the field {KEY!r}. Export the project that our tasks "
            "were imported into"
        )
        raise ForeignFile([f"{path}: {'holds no task' if text.strip() == '[]' else problem}."])
    try:
        records = json.loads(text)
    except json.JSONDecodeError as error:
        at = text[error.pos : error.pos + 20]
        problem = f"not valid JSON ({error.msg}: {at!r}), so half saved or edited. Export it again"
        raise FileFaults([f"{path}, line {error.lineno}: {problem}."]) from error
    records = records if isinstance(records, list) else [records]
    annotations: list[Annotation] = []
    drafts, faults = [], []
    for number, record in enumerate(records, start=1):
        place = f"record {number}"
        try:
            annotations += _annotations(record, place)
            if record.get("drafts") and "data" in record:
                drafts.append(str(record["data"][KEY]))
        except (KeyError, TypeError, AttributeError):
            faults.append(
                f"{path}, {place}: not a Label Studio task with the field {KEY!r}. Export the "
                "project that our tasks were imported into, or move this file away."
            )
    if faults:
        raise (ForeignFile if len(faults) == len(records) else FileFaults)(faults)
    return Export(annotations, drafts, all({*row} == {"data", "predictions"} for row in records))


def read_table(table: Table) -> Export:
    """Read a CSV export, which is JSON-MIN with its lists as JSON text."""
    annotations: list[Annotation] = []
    for number, row in table.rows.items():
        record = {name.replace(" ", "_"): cell for name, cell in row.items()}
        annotations += _flat(record, f"row {number}")
    return Export(annotations)


def class_tags(annotations: list[Annotation], is_class: Callable[[str], bool]) -> list[str]:
    """The ``Choices`` tags that could hold the class. A user's own project names them freely."""
    verdicts: dict[str, list[bool]] = defaultdict(list)
    for annotation in annotations:
        for tag, choices in annotation.choices.items():
            verdicts[tag] += map(is_class, choices)
    fitting = [tag for tag, own in verdicts.items() if 2 * sum(own) >= len(own)]
    if _CONTROL in verdicts and (any(verdicts[_CONTROL]) or not fitting):
        return [_CONTROL]
    return fitting


def seconds(time: Any) -> float:
    """An ISO time, in UTC unless it says otherwise, as seconds since 1970. 0 if it is none."""
    with suppress(TypeError, ValueError):
        moment = datetime.fromisoformat(time)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return 0


def _annotations(record: dict[str, Any], place: str) -> Iterator[Annotation]:
    if isinstance(record.get("task"), dict):
        id_, own = record["task"]["data"][KEY], [record]
    elif KEY not in record:
        id_, own = record["data"][KEY], record.get("annotations") or record.get("completions") or []
    else:
        yield from _flat(record, place)
        return
    for annotation in own:
        choices = defaultdict(list)
        for result in annotation.get("result") or []:
            for choice in result.get("value", {}).get("choices") or []:
                choices[result["from_name"]].append(str(choice))
        yield _annotation(annotation, str(id_), place, dict(choices), flat=False)


def _flat(record: dict[str, Any], place: str) -> Iterator[Annotation]:
    choices = {}
    for tag, chosen in record.items():
        if isinstance(chosen, str) and chosen.startswith('{"choices"'):
            with suppress(json.JSONDecodeError):
                chosen = json.loads(chosen)
        chosen = chosen.get("choices") if isinstance(chosen, dict) else chosen
        listed = chosen if isinstance(chosen, list) else [chosen]
        names = [str(name) for name in listed if name is not None and str(name).strip()]
        if names and tag not in _NO_CONTROLS:
            choices[tag] = names
    # Without an annotation, the other fields are the task's own data.
    if record.get("annotation_id") or record.get("annotator") or _CONTROL in choices:
        yield _annotation(record, str(record[KEY]), place, choices, flat=True)


def _annotation(
    fields: dict[str, Any], id_: str, place: str, choices: dict[str, list[str]], *, flat: bool
) -> Annotation:
    name = fields.get("annotator" if flat else "completed_by")
    user = name.get("id") if isinstance(name, dict) else None
    name = name.get("email") or user if isinstance(name, dict) else name
    reviews = fields["reviews"] if isinstance(fields.get("reviews"), list) else []
    reviews = sorted(reviews, key=lambda r: (seconds(r.get("created_at")), r.get("id") or 0))
    action = fields.get("last_action")
    if action in ("accepted", "fixed_and_accepted", "rejected", "updated", "deleted_review"):
        is_rejected = action == "rejected"
    else:
        is_rejected = bool(reviews) and reviews[-1].get("accepted") is False
    times = [fields.get("updated_at"), *(review.get("created_at") for review in reviews)]
    return Annotation(
        id_,
        place,
        choices,
        number=_text(fields.get("annotation_id" if flat else "id")),
        unique_id=_text(fields.get("unique_id")),
        annotator=_text(name),
        user=_text(user),
        duration=_duration(fields.get("lead_time")),
        created=seconds(fields.get("created_at")),
        updated=max(map(seconds, times)),
        is_cancelled=str(fields.get("was_cancelled")).lower() == "true",
        is_truth=str(fields.get("ground_truth")).lower() == "true",
        is_rejected=is_rejected,
        flat=flat,
    )


def _text(value: Any) -> str | None:
    """A column of numbers with gaps comes out of pandas as 3.0."""
    return None if value is None else str(value).strip().removesuffix(".0") or None


def _duration(value: Any) -> float | None:
    with suppress(ValueError):
        if 0 <= (duration := float(loose(str(value).replace(",", ".")))) < math.inf:
            return duration
    return None
