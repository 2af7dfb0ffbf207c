"""Answers to the other tasks, through each kind of file, and out and in again by `labels`."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from al_lightning.formats.text import FileFaults
from tests.cli.command import call
from tests.labels.answer_folder import TEXTS, Folder, annotation, tasks
from tests.spreadsheets import read, text

TAGS = ["O", "B-city", "I-city", "B-day"]


def result(tag="label", **value):
    return {"from_name": tag, "value": value}


def region(start, end, type_, seen=None):
    return result(start=start, end=end, labels=[type_], **({"text": seen} if seen else {}))


def export(form, results):
    """Label Studio's three exports of `{id: results}`, as its converter flattens them."""
    if form == "json":
        own = {id_: [annotation(ord(id_), "x", result=each)] for id_, each in results.items()}
        return "export.json", tasks(own)
    rows = []
    for id_, each in results.items():
        rows.append(row := {"al_id": id_, "annotation_id": ord(id_), "text": "..."})
        for one in each:
            value, tag = one["value"], one["from_name"]
            if "choices" in value:
                row[tag] = value if len(value["choices"]) > 1 else value["choices"][0]
            else:
                row.setdefault(tag, []).append(value)
    if form == "min":
        return "export.json", json.dumps(rows)
    names = sorted({name for row in rows for name in row})
    cells = [[row.get(name, "") for name in names] for row in rows]
    spelt = [[json.dumps(c) if isinstance(c, list | dict) else c for c in row] for row in cells]
    return "export.csv", text([names, *spelt])


FORMS = pytest.mark.parametrize("form", ["json", "min", "csv"])


def test_sets_of_classes_in_a_query():
    folder = Folder("multilabel")
    folder.fill(0, a="Dog| cat", b="none", c="skip")
    assert folder.run() == []
    assert folder.labels() == {"a": "cat|dog", "b": "none", "c": "skip"}


@FORMS
def test_several_choices_or_none(form):
    folder = Folder("multilabel")
    config = ElementTree.parse("labels/label-studio.xml").find("Choices")
    assert config.get("choice") == "multiple"
    results = {"a": [result(choices=["dog", "cat"])], "b": [], "c": [result(choices=["bird"])]}
    folder.write(*export(form, results))
    assert folder.run() == []
    assert folder.labels() == {"a": "cat|dog", "b": "none", "c": "bird"}


def test_another_project_s_annotations_are_not_empty_sets():
    folder = Folder("multilabel")
    folder.write(*export("json", {"a": [result("mood", choices=["glad"])], "b": []}))
    assert "none of its tags ['mood'] holds a class" in folder.run()[0]
    assert folder.labels() == {}


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_annotations_under_a_tag_s_earlier_name_are_named_and_are_no_empty_sets(task):
    folder = Folder(task)
    results = {"a": [result("kind", choices=["dog"])], "b": [result(choices=["cat"])]}
    folder.write(*export("json", results))
    assert "ids ['a'] are not read, since they are under the tag 'kind'" in folder.run()[0]
    assert folder.labels() == {"b": "cat"}


def test_among_semicolons_a_point_before_three_digits_needs_another_to_vouch_for_it():
    folder = Folder("regression", ["price"])
    folder.write("round-000.csv", "id;label;text\na;12.000;x\nb;25;x\n")
    with pytest.raises(FileFaults, match=r"row 2: .* Write 12000 or 12\.0000"):
        folder.run()
    folder.write("round-000.csv", "id;label;text\na;12.000;x\nb;25;x\nc;0.5;x\n")
    assert folder.run() == []
    assert folder.labels() == {"a": "12.0", "b": "25.0", "c": "0.5"}


def test_decimal_commas():
    folder = Folder("regression", ["price"])
    folder.write("round-000.csv", "id;label;text\na;-1,5;x\nb;1,250;x\nc;1 200,25;x\n")
    assert folder.run() == []
    assert folder.labels() == {"a": "-1.5", "b": "1.25", "c": "1200.25"}


@pytest.mark.parametrize(
    ("task", "rows", "fault"),
    [
        ("regression", "a,nan,,", "row 2: 'nan' is not a number"),
        ("regression", "a,1|2,,", "has 2 numbers"),
        ("regression", 'a,"1,250",,', "could mean 1250 or 1.250"),
        ("regression", 'a,1.250,,\nc,"0,5",,', "could mean 1250 or 1,250"),
        ("regression", "a,1,5,note 0,", "goes on in the column 'text', with '5'"),
        ("multilabel", "a,cat,dog,note 0,", "goes on in the column 'text', with 'dog'"),
        ("multilabel", "a,cat|dgo,,", "unknown class 'dgo'"),
        ("tagging", "a,O B-city,,", "2 tags for 5 words"),
        ("tagging", "a,O O O O B-dya,,", "unknown class 'B-dya'"),
    ],
)
def test_a_bad_answer_is_named_and_the_rest_are_kept(task, rows, fault):
    classes, good = {
        "regression": (["price"], "3.0"),
        "multilabel": (["cat", "dog"], "dog"),
        "tagging": (TAGS, "O B-city"),
    }[task]
    folder = Folder(task, classes)
    folder.write("round-000.csv", f"id,label,text,guess\n{rows}\nb,{good},,\n")
    with pytest.raises(FileFaults, match=f"{fault}.*\n.*other examples were kept"):
        folder.run()
    assert folder.labels()["b"] == good
    assert "a" in folder.pending()


def test_a_damaged_file_stores_nothing():
    folder = Folder("regression", ["price"])
    folder.write("round-000.csv", "id,label\na,1\nzz,2\n")
    with pytest.raises(FileFaults, match="unknown id 'zz'"):
        folder.run()
    assert folder.labels() == {}


@FORMS
def test_a_number_for_each_output(form):
    folder = Folder("regression", ["width", "height"])
    tags = [
        tag.get("name") for tag in ElementTree.parse("labels/label-studio.xml").iter("TextArea")
    ]
    ours = [result(tags[1], number=0), result(tags[0], number=-2.5)]
    theirs = [result("Height", number=1), result("width", number=7)]
    folder.write(*export(form, {"a": ours, "b": theirs, "c": ours[:1]}))
    with pytest.raises(FileFaults, match="the output 'width' needs one number"):
        folder.run()
    assert folder.labels() == {"a": "-2.5|0.0", "b": "7.0|1.0"}


def test_numbers_of_several_people_count_by_their_median():
    folder = Folder("regression", ["price"])
    votes = [annotation(n, "x", result=[result(number=n**2)]) for n in (1, 2, 3)]
    folder.write("export.json", tasks({"a": votes, "b": votes[:2]}))
    assert folder.run() == []
    assert folder.labels() == {"a": "4.0", "b": "2.5"}


@FORMS
def test_spans_become_the_tags_of_words(form):
    folder = Folder("tagging", TAGS)
    spans = [region(7, 15, "city", "New York"), region(17, 22, "day")]
    # As a release that counts in UTF-16 places it.
    folder.write(*export(form, {"a": spans, "b": [], "c": [region(6, 9, "city", "Ely")]}))
    assert folder.run() == []
    assert folder.labels() == {"a": "O O B-city I-city B-day", "b": "O O", "c": "O B-city O"}


@pytest.mark.parametrize(
    ("span", "fault"),
    [
        (region(7, 99, "city"), "lies outside the words of its text"),
        (region(0, 3, "city", "York"), "should be 'York', and in the example's text it is 'fly'"),
        (region(0, 3, "town"), "unknown tag 'town'"),
    ],
)
def test_a_bad_span(span, fault):
    folder = Folder("tagging", TAGS)
    folder.write(*export("json", {"a": [span], "b": [region(2, 6, "city")]}))
    with pytest.raises(FileFaults, match=fault):
        folder.run()
    assert folder.labels() == {"b": "O B-city"}


@pytest.mark.parametrize(
    ("task", "classes", "guess"),
    [
        ("multilabel", ["cat", "dog"], [0, 1]),
        ("regression", ["x", "y"], [-1.5, 2.0]),
        ("tagging", TAGS, [0, 0, 1, 2, 3]),
    ],
)
def test_a_guess_that_is_accepted_in_label_studio_comes_back_as_it_is(task, classes, guess):
    folder = Folder(task, classes)
    folder.ask("d", guess=guess)
    (own,) = json.loads(Path("labels/round-001.tasks.json").read_text())
    folder.write(*export("json", {"d": own["predictions"][0]["result"]}))
    assert folder.run() == []
    with folder.job() as job:
        assert job.values() == {"d": guess}
        assert read("labels/round-001.csv")[0]["guess"].lstrip("'") == job.task.format(guess)


def test_the_query_s_conll_file():
    folder = Folder("tagging", TAGS)
    assert folder.run() == []
    blank = Path("labels/round-000.conll").read_text(encoding="utf-8")
    assert blank.startswith("# id = a\nfly\t\nto\t\n")
    filled = blank.replace("#\t\nRome\t", "#\tO\nRome b-city").replace("Ely\t", "Ely\tskip")
    folder.write("round-000.conll", filled.replace("\n", "\r\n"))
    assert folder.run() == []
    assert (folder.labels(), folder.pending()) == ({"b": "O B-city", "c": "skip"}, "a")
    folder.write("round-000.conll", filled.replace("New\t", "New\tB-city"))
    with pytest.raises(FileFaults, match="line 2: the word 'fly' has no tag"):
        folder.run()


@pytest.mark.parametrize("name", ["project-1.conll", "tags.txt"])
def test_conll_without_ids_and_with_words_split_further(name):
    folder = Folder("tagging", TAGS)
    pairs = zip(
        ["fly", "to", "New", "York", ",", "today"],
        ["O", "O", "B-city", "I-city", "O", "B-day"],
        strict=True,
    )
    lines = ["-DOCSTART- -X- O", *(f"{word} -X- _ {tag}" for word, tag in pairs), ""]
    folder.write(name, "\n".join([*lines, "# -X- _ O", "Rome -X- _ B-city"]))
    assert folder.run() == []
    assert folder.labels() == {"a": "O O B-city I-city B-day", "b": "O B-city"}


def test_renamed_tags_reach_the_config_and_old_spans_keep_their_meaning():
    folder = Folder("tagging", TAGS)
    folder.write(*export("json", {"a": [region(17, 22, "day")]}))
    call("labels classes labels rename B-day B-date")
    folder.run()
    assert folder.labels() == {"a": "O O O O B-date"}
    config = ElementTree.parse("labels/label-studio.xml")
    assert [tag.get("value") for tag in config.iter("Label")] == ["city", "date"]


def mask(path, number, shape=(8, 10)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.tri(*shape, dtype=np.uint8) * number).save(path)


def masks(folder):
    with folder.job() as job:
        return {id_: v and job.task.mask(v).tolist() for id_, v in job.values().items()}


def test_masks_in_a_folder():
    folder = Folder("segmentation")
    rows = read("labels/round-000.csv")
    assert [(row["file"], row["mask"]) for row in rows] == [
        (f"labels/round-000/{id_}.png", f"labels/masks/{id_}.png") for id_ in "abc"
    ]
    assert folder.run() == []
    mask("labels/masks/a.png", 2)
    mask("labels/masks/b.png", 1, (10, 8))
    mask("labels/masks/z.png", 1)
    folder.fill(0, c="skip")
    with pytest.raises(
        FileFaults, match=r"z.png is named after no.*\n.*b.png: the mask has the size"
    ):
        folder.run()
    assert masks(folder) == {"a": (2 * np.tri(8, 10)).tolist(), "c": None}
    Path("labels/masks/z.png").rename("labels/round-000/b_done.png")
    Path("labels/masks/b.png").unlink()
    for name, number in {"ann": 1, "bo": 3, "cy": 3}.items():
        mask(f"labels/masks/{name}/B_mask.png", number)
    (stray,) = folder.run()
    assert "b_done.png is not read" in stray
    assert masks(folder)["b"] == (3 * np.tri(8, 10)).tolist()
    mask("labels/masks/a.png", 1)
    with pytest.raises(FileFaults, match="disagrees with the stored answer"):
        folder.run()
    call("labels import labels labels/masks/a.png --correct")
    folder.run()
    assert masks(folder)["a"] == np.tri(8, 10).tolist()


@pytest.mark.parametrize(
    ("task", "classes", "label", "file", "status"),
    [
        ("multilabel", ["cat", "dog"], "cat|dog", "all.csv", "1  cat\n       1  dog"),
        ("regression", ["price"], "-0.1", "all.csv", "-0.1  price"),
        ("tagging", TAGS, "O O B-city I-city _", "all.csv", "1  I-city\n       0  B-day"),
        ("tagging", TAGS, "O O B-city I-city _", "all.conll", "Task:        tagging"),
        ("segmentation", ["sky", "road", "car"], "../m.png", "all.csv", "0  road\n       1  car"),
    ],
)
def test_an_export_fills_another_store(task, classes, label, file, status, capsys):
    mask("m.png", 2)
    first, second = Folder(task, classes), Folder(task, classes, path="other")
    first.fill(0, a=label)
    first.run()
    call(f"labels export labels -o out/{file}")
    call(f"labels import other out/{file}")
    with first.job() as one, second.job() as other:
        assert one.values() == other.values() != {}
    call("labels status other")
    assert status in capsys.readouterr().out
    if task == "regression":
        assert read(f"out/{file}")[0]["label"] == label  # no apostrophe
    if file.endswith(".conll"):
        assert Path("out", file).read_text().split()[4::2] == TEXTS[0].split()
