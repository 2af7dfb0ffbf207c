"""Reading what earlier releases stored. ``docs/formats.md`` describes each version."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from al_lightning._checks import check_version
from al_lightning.labels.ids import Fingerprint, probes
from al_lightning.labels.records import (
    ANSWER,
    CORRECTION,
    WITHDRAWAL,
    AnswerRecord,
    ImportRecord,
    QuestionRecord,
    Records,
    RoundRecord,
    Shown,
)
from al_lightning.tasks.classes import Classes

# The tables of version 1 that version 2 replaces. `examples` stays as it is.
REPLACED_TABLES = ("data_set", "answers", "questions", "rounds")


class Content(NamedTuple):
    """All that an old store or checkpoint held, in today's terms."""

    records: Records
    facts: dict[str, Any]
    fingerprints: dict[str, Fingerprint]
    shown: dict[str, Shown]


def from_version_1(rows: dict[str, Iterable[Any]], identity: Sequence[Any] | None) -> Content:
    """Convert the rows and ``(classes, size, sketch)``. A class's number becomes its identity."""
    classes, size, sketch = identity or ([], 0, None)
    questions = [QuestionRecord(*row) for row in rows["questions"]]
    queries = {question.id: question.query for question in questions}
    answers, labeled = [], set()
    for id_, label, round_, source, *time in rows["answers"]:
        kind = CORRECTION if id_ in labeled else ANSWER  # an id's last row counted
        record = AnswerRecord(id_, label, round_, source, kind, queries.get(id_))
        answers.append(record._replace(time=time[0]) if time else record)
        if label is not None:
            labeled.add(id_)
    rounds = []
    shown: dict[str, Shown] = {}
    for number, count, metrics, suspects in rows["results"]:
        rounds.append(RoundRecord(number, count, metrics, [row[:3] for row in suspects]))
        shown |= {id_: Shown(text, file) for id_, _, _, text, file in suspects if text or file}
    changes = Classes.named(classes).changes
    return Content(
        Records(class_changes=changes, questions=questions, answers=answers, rounds=rounds),
        {} if identity is None else {"task": "classification", "size": size},
        dict(zip(map(str, probes(size)), sketch, strict=True)) if sketch else {},
        shown,
    )


def read_version_1(db: sqlite3.Connection, path: Path) -> Content:
    """Read the store at ``path``, with the fingerprints that the command kept beside it."""
    described = db.execute("SELECT classes, size, sketch FROM data_set").fetchone()
    rows = {
        "answers": db.execute(
            "SELECT id, label, round, source, time FROM answers ORDER BY position"
        ),
        "questions": db.execute(
            "SELECT id, query, round, score, guess, confidence FROM questions ORDER BY position"
        ),
        "results": [
            (number, labeled, json.loads(metrics), json.loads(suspects))
            for number, labeled, metrics, suspects in db.execute("SELECT * FROM rounds")
        ],
    }
    identity = described and (json.loads(described[0]), described[1], json.loads(described[2]))
    content = from_version_1(dict(rows), identity)
    if (noted := path.with_name(".fingerprints.json")).exists():
        saved = json.loads(noted.read_bytes())
        check_version(str(noted), saved["version"], 1)
        content.fingerprints.update(saved["examples"])
    return content


def imports_of_version_2(answers: Iterable[AnswerRecord]) -> list[ImportRecord]:
    """Version 2 kept which annotation an answer came from in its ``key``."""
    states = {CORRECTION: "truth", WITHDRAWAL: "rejected"}
    found, values = [], dict[tuple[Any, ...], Any]()
    for row in answers:
        if row.key is not None and row.key.startswith('["label-studio"'):
            number, unique_id, updated = json.loads(row.key)[3:]
            if row.kind != WITHDRAWAL:
                values[row.id, row.annotator] = row.value
            value, state = values.get((row.id, row.annotator)), states.get(row.kind, "")
            annotation = number, unique_id, updated, state
            found.append(ImportRecord(row.id, "", value, row.annotator, *annotation, row.time))
    return found
