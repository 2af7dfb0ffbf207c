"""The exports' shapes are those that `benchmarks.label_studio` checks on a real server."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from al_lightning.formats.text import FileFaults
from al_lightning.labels.files.answers import AnswerReader
from al_lightning.labels.files.config import read_config
from al_lightning.tasks import Classification, Regression
from tests import spreadsheets
from tests.labels.answer_folder import Folder, annotation, memory_job, tasks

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
    def submitted(task, number, label):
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
            "annotations": [submitted(task, *pair) for pair in enumerate(labels)],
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
    reader = AnswerReader(job, VOTES, unknown_id="Correct it")
    for name, content in files.items():
        Path(name).write_text(content)
        reader.read(Path(name))
    return {reply.id: reply.value for reply in reader.store()}, reader.remarks


@pytest.mark.parametrize("names", [*([name] for name in EXPORTS), list(EXPORTS)])
def test_majorities_count_cancellations_skip_and_ties_are_reported(names):
    labels, (remark,) = read({name: EXPORTS[name] for name in names})
    skips = {"cancelled": None} if "full.json" in names else {}
    assert labels == {"one": 1, "majority": 0, "cancelled and answered": 1} | skips
    assert "id 'tie' tie between ['cat', 'dog']" in remark


def test_an_annotation_submitted_with_no_choice_is_no_skip():
    full = [{"data": {"al_id": "one"}, "annotations": [{"id": 1, "result": []}]}]
    files = {"full.json": json.dumps(full), "min.json": '[{"al_id": "one", "annotation_id": 1}]'}
    labels, remarks = read(files)
    assert labels == {}
    assert [remark.endswith("no annotation has a class.") for remark in remarks] == [True] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (EXPORTS["full.json"][:200], "line 1: not valid JSON.*half saved"),
        ('[{"data": {"text": "x"}}]', "not a Label Studio export with the field 'al_id'"),
        ('[{"al_id": "one"}, {"data": {}}, 3]', "record 2: not a Label Studio task(.|\n)*record 3"),
        ('[{"al_id": "one", "annotator": 1, "a": "cat", "b": "dog"}]', "Name the tag that counts"),
        ('[{"al_id": "one", "label": {"choices": ["cat", "dog"]}}]', "several classes"),
        ('[{"al_id": "one", "label": "cta"}]', "record 1: unknown class 'cta'"),
    ],
)
def test_faults(content, message):
    with pytest.raises(FileFaults, match=message):
        read({"export.json": content})


def test_class_names_stay_text_in_the_config():
    classes = ['"><script>', "a & b", "$text"]
    view = ElementTree.fromstring(Classification.of(classes).control().config(images=False))
    assert [element.tag for element in view.iter()] == ["View", "Text", "Choices", *["Choice"] * 3]
    choices = list(view.iter("Choice"))
    assert [choice.get("alias", choice.get("value")) for choice in choices] == classes
    assert not any("$" in choice.get("value") for choice in choices)


def test_the_tag_that_holds_classes_is_read_whatever_its_name():
    own = annotation(1, "dog", tag="animal")
    own["result"] += annotation(1, "blurred", tag="label")["result"]
    own["result"].append({"from_name": "note", "type": "textarea", "value": {"text": ["cat"]}})
    record = {"al_id": "one", "annotation_id": 1, "animal": "dog", "stars": 1, "text": "cat"}
    exports = {
        "full.json": tasks({"one": [own]}),
        "min.json": json.dumps([record]),
        "flat.csv": spreadsheets.text([record.keys(), record.values()]),
        "worded.csv": "Al Id,Annotation Id,Animal\none,1,dog\n",
    }
    assert [read({name: text}) for name, text in exports.items()] == [({"one": 1}, [])] * 4


def test_tags_that_hold_no_class_are_named():
    labels, (remark,) = read({"a.json": tasks({"one": [annotation(1, "1", tag="stars")]})})
    assert (labels, "none of its tags ['stars']" in remark) == ({}, True)


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ({"last_action": "rejected"}, False),
        ({"reviews": [{"id": 2, "accepted": False}, {"id": 1, "accepted": True}]}, False),
        ({"reviews": [{"id": 1, "accepted": False}, {"id": 2, "accepted": True}]}, True),
        ({"last_action": "updated", "reviews": [{"id": 1, "accepted": False}]}, True),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_rejected_annotation_gives_no_label_even_beside_a_flat_export(fields, counts, order):
    files = [
        ("full.json", tasks({"one": [annotation(1, "dog", **fields)]})),
        ("min.json", '[{"al_id": "one", "annotation_id": 1, "annotator": 1, "label": "dog"}]'),
    ]
    labels, remarks = read(dict(files[::order]))
    assert labels == ({"one": 1} if counts else {})
    assert ["rejected in review" in remark for remark in remarks] == [True] * (not counts)


def test_a_draft_is_no_answer_and_is_named():
    export = json.loads(tasks({"one": [annotation(1, "dog")], "untouched": []}))
    for task in export:
        task["drafts"] = [annotation(2, "cat")]
    labels, (remark,) = read({"full.json": json.dumps(export)})
    assert (labels, "['untouched'] have only a draft" in remark) == ({"one": 1}, True)


def numbers(form, answers):
    """An export of `{id: {tag: answer}}`. A string was typed into a TextArea, a float a Number."""
    rows, annotations = [], {}
    for id_, own in answers.items():
        values = {t: {"text": [x]} if isinstance(x, str) else {"number": x} for t, x in own.items()}
        results = [{"from_name": tag, "value": value} for tag, value in values.items()]
        annotations[id_] = [annotation(ord(id_), "x", result=results)]
        cells = {tag: x if isinstance(x, str) else [values[tag]] for tag, x in own.items()}
        rows.append({"al_id": id_, "annotation_id": ord(id_)} | cells)
    if form != "csv":
        return "export.json", tasks(annotations) if form == "json" else json.dumps(rows)
    columns = sorted({name for row in rows for name in row})
    cells = [[row.get(name, "") for name in columns] for row in rows]
    cells = [[json.dumps(c) if isinstance(c, list) else c for c in row] for row in cells]
    return "export.csv", spreadsheets.text([columns, *cells])


@pytest.mark.parametrize("form", ["json", "min", "csv"])
@pytest.mark.parametrize(
    ("answers", "labels"),
    [
        ([{"label": "1.05"}, {"label": " -5"}, {"label": "0,25"}], ["1.05", "-5.0", "0.25"]),
        (
            [{"label": 7.25}, {"label": 3.5, "typed": "1.05"}, {"typed": "2"}],
            ["7.25", "1.05", "2.0"],
        ),
        ([{"cost": "1.05", "note": "cheap"}], ["1.05"]),
        ([{"cost": 2.5, "stars": "4", "label": "cheap"}], ["2.5"]),
        ([{"label": "2.5", "stars": 4.0}, {"label": "skip"}], ["2.5", "skip"]),
    ],
)
def test_a_number_is_read_as_it_was_typed(form, answers, labels):
    folder = Folder("regression", ["price"])
    folder.write(*numbers(form, dict(zip("abc", answers, strict=False))))
    folder.run()
    assert list(folder.labels().values()) == labels


@pytest.mark.parametrize("form", ["json", "min", "csv"])
@pytest.mark.parametrize("outputs", [{"label": "1O"}, {"typed_0": "1", "typed_1": "1O"}])
def test_a_typo_in_a_number_is_named(form, outputs):
    folder = Folder("regression", ["width", "height"][: len(outputs)])
    folder.write(*numbers(form, {"a": outputs}))
    with pytest.raises(FileFaults, match=r"(?i)'1O' is not a number"):
        folder.run()


def test_a_config_with_number_tags_gets_boxes_that_its_project_accepts():
    old = Path(__file__).parents[1] / "releases/release_2/semicolons/out/labels/label-studio.xml"
    folder, path = Folder("regression", ["height", "weight"]), Path("labels/label-studio.xml")
    task = Regression.of(["height", "weight"])

    def names(tag):
        return [element.get("name") for element in ElementTree.parse(path).iter(tag)]

    def guess():
        return task.control(read_config(folder.path)).results([1.05, -5.0], "")

    assert (names("TextArea"), names("Number")) == (["label_0", "label_1"], [])
    assert guess()[0] == ("label_0", "textarea", {"text": ["1.05"]})

    edited = old.read_text().replace("<View>", "<View><Header value='Mine'/>")
    path.write_text(edited)
    (remark,) = folder.run()
    assert (path.read_text(), '<TextArea name="typed_1"' in remark) == (edited, True)

    shutil.copy(old, path)
    (remark,) = folder.run()
    assert remark.endswith("keeps numbers as typed. If you use Label Studio, paste it again.")
    assert (names("TextArea"), names("Number")) == (["typed_0", "typed_1"], ["label_0", "label_1"])
    assert not any(tag.get("required") for tag in ElementTree.parse(path).iter("Number"))
    assert guess()[1] == ("typed_1", "textarea", {"text": ["-5.0"]})
    assert folder.run() == []
