"""A FileOracle's folder and store, driven as a run drives them but with no Trainer."""

import json
import os
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from al_lightning.job.job import LabelingJob
from al_lightning.job.session import exchange
from al_lightning.labels.ids import Ids
from al_lightning.labels.ledger import Ledger, Reply
from al_lightning.labels.records import TRAIN, QuestionRecord, Shown
from al_lightning.labels.store import LabelStore
from al_lightning.oracles.files import FileOracle
from al_lightning.tasks import TASKS, Classification
from al_lightning.tasks.base import Example
from tests import spreadsheets

CLASSES = ["cat", "puppy", "dog", "bird"]
TEXTS = ["fly to New York, today", "# Rome", "🙂🙂 Ely 🙂", "on to Las Vegas now", "e", "f"]


class Notes:
    def __init__(self, task):
        self.start, self.task = {}, task

    def show(self, index, *, thumbnail=False):
        return Shown(
            {"tagging": TEXTS[index], "segmentation": None}.get(self.task, f"note {index}")
        )

    def example(self, index):
        return (
            Example(np.zeros((8, 10)))
            if self.task == "segmentation"
            else Example(text=TEXTS[index])
        )

    def picture(self, index):
        return Image.new("RGB", (10, 8))

    def fingerprint(self, index):
        return None

    def sums(self):
        return {}


class Folder:
    """Holds the examples a to f, of which the first query has asked about a, b and c."""

    def __init__(self, task="classification", classes=CLASSES, *, path="labels"):
        self.path, self.task = Path(path), task
        with self.training(classes):
            pass
        self.ask("abc")

    @contextmanager
    def training(self, classes=None):
        with LabelStore(self.path / "labels.db", "train") as store:
            task = TASKS[self.task].of(classes)
            job = Ledger(task, Ids(6, "abcdef"), examples=Notes(self.task), store=store)
            job.open()
            yield job

    def job(self):
        return Ledger.of_store(self.path / "labels.db", "write")

    def ask(self, ids, *, purpose=TRAIN, guess=None):
        """Run once, with a new query about `ids`. Returns the warnings."""
        with self.training() as job, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            (oracle := FileOracle(self.path)).open(job)
            query = job.next_query()
            job.pose([QuestionRecord(id_, query, 0, guess=guess, purpose=purpose) for id_ in ids])
            exchange(LabelingJob.of_ledger(job), oracle)
        return [str(warning.message) for warning in caught]

    def run(self):
        """Run twice, to see that the second run stores nothing. Returns the first's warnings."""
        said, rows = self.ask(""), self.rows()
        self.ask("")
        assert self.rows() == rows
        return said

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(path, ns=(time.time_ns(),) * 2)  # the file system's own clock is coarse

    def fill(self, query, **labels):
        path = self.path / f"round-{query:03d}.csv"
        spreadsheets.fill(path, lambda row: labels.get(row["id"], row["label"]))
        self.write(path.name, path.read_bytes())

    def labels(self):
        with self.job() as job:
            return {id_: job.task.format(value) for id_, value in job.values().items()}

    def rows(self, id_=None):
        with self.job() as job:
            rows = [row for row in job.records.answers if id_ in (None, row.id)]
            return [(job.task.format(row.value), row.annotator, row.kind) for row in rows]

    def pending(self):
        with self.job() as job:
            return "".join(question.id for question in job.pending())


def memory_job(classes, answers=()):
    """A job without a store, that holds `(id, class number)` pairs."""
    job = Ledger(Classification.of(classes), Ids(100))
    job.open()
    for id_, value in answers:
        job.answer([Reply(id_, value, "start", "correction" if id_ in job.values() else "answer")])
    return job


def annotation(number, label, *, tag="label", **fields):
    """By the user of the same number, unless told otherwise. No label is a cancellation."""
    result = {"from_name": tag, "type": "choices", "value": {"choices": [label]}}
    own = {"id": number, "unique_id": f"u{number}", "completed_by": number}
    return own | {"result": [result] * bool(label), "was_cancelled": not label} | fields


def tasks(annotations):
    """A JSON export of `{id: its annotations}`."""
    pairs = annotations.items()
    return json.dumps([{"data": {"al_id": id_}, "annotations": own} for id_, own in pairs])
