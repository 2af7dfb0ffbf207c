"""The exports' shapes are those that `benchmarks.label_studio` checks on a real server."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from al_lightning.labels.files import label_studio
from al_lightning.labels.files.answers import AnswerReader
from al_lightning.labels.files.tables import FileFaults
from tests import spreadsheets
from tests.kit import memory_job

CLASSES = ["cat", "dog"]
# Each task's annotations. None is a cancelled one.
VOTES = {
    "one": ["dog"],
    "majority": ["cat", "dog", "cat"],
    "tie": ["cat", "dog"],
    "cancelled": [None],
    "cancelled and answered": [None, None, "dog"],
    "untouched": [],
}


def full():
    def annotation(task, number, label):
        result = {"from_name": "label", "type": "choices", "value": {"choices": [label]}}
        return {
            "id": 10 * task + number,
            "was_cancelled": label is None,
            "result": [result] * bool(label),
        }

    return [
        {
            "id": task,
            "data": {"al_id": id_, "text": "..."},
            "annotations": [annotation(task, *pair) for pair in enumerate(labels)],
        }
        for task, (id_, labels) in enumerate(VOTES.items(), start=1)
    ]


def flat():
    return [
        {"al_id": id_, "id": task}
        | ({"annotation_id": 10 * task + number} if labels else {})
        | ({"label": label} if label else {})
        for task, (id_, labels) in enumerate(VOTES.items(), start=1)
        for number, label in enumerate(labels or [None])
        if label or not labels
    ]


def table():
    columns = ["al_id", "annotation_id", "id", "label"]
    return spreadsheets.text([columns, *([row.get(name) for name in columns] for row in flat())])


EXPORTS = {"full.json": json.dumps(full()), "min.json": json.dumps(flat()), "flat.csv": table()}


def read(files):
    job = memory_job(CLASSES)
    reader = AnswerReader(job.task, VOTES, unknown_id="Correct it")
    for name, content in files.items():
        Path(name).write_text(content)
        reader.read(Path(name))
    return {reply.id: reply.value for reply in reader.news(job)}, reader.remarks


@pytest.mark.parametrize("names", [*([name] for name in EXPORTS), list(EXPORTS)])
def test_majorities_count_cancellations_skip_and_ties_are_reported(names):
    labels, (remark,) = read({name: EXPORTS[name] for name in names})
    skips = {"cancelled": None} if "full.json" in names else {}
    assert labels == {"one": 1, "majority": 0, "cancelled and answered": 1} | skips
    assert "id 'tie' tie between ['cat', 'dog']" in remark


def test_an_annotation_submitted_with_no_choice_is_no_skip():
    full = [{"data": {"al_id": "one"}, "annotations": [{"id": 1, "result": []}]}]
    files = {"full.json": json.dumps(full), "min.json": '[{"al_id": "one", "annotation_id": 1}]'}
    assert read(files) == ({}, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (EXPORTS["full.json"][:200], "line 1: not valid JSON.*half saved"),
        ('[{"data": {"text": "x"}}, 3]', "record 1: not a Label Studio task(.|\n)*record 2"),
        ('[{"al_id": "one", "label": {"choices": ["cat", "dog"]}}]', "several classes"),
        ('[{"al_id": "one", "label": "cta"}]', "record 1: unknown class 'cta'"),
    ],
)
def test_faults(content, message):
    with pytest.raises(FileFaults, match=message):
        read({"export.json": content})


def test_class_names_stay_text_in_the_config():
    classes = ['"><script>', "a & b", "$text"]
    view = ElementTree.fromstring(label_studio.config(classes, images=False))
    assert [element.tag for element in view.iter()] == ["View", "Text", "Choices", *["Choice"] * 3]
    choices = list(view.iter("Choice"))
    assert [choice.get("alias", choice.get("value")) for choice in choices] == classes
    assert not any("$" in choice.get("value") for choice in choices)
