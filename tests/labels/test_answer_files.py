import random
import zipfile
from pathlib import Path

import pytest

from al_lightning.labels.files.answers import MAX_BYTES, AnswerReader
from al_lightning.labels.files.tables import FileFaults, table_bytes
from tests import spreadsheets
from tests.kit import memory_job

CLASSES, IDS = ["cat", "dog", "émeu"], ["007", "012", "a/b.png", "x", "y"]
ROWS = [
    ["id", "label", "text"],
    ["007", "dog", 'said "woof", twice;\nthen left'],
    ["012", "émeu", "id,label"],
    ["a/b.png", "skip", ""],
    ["x", "", "not answered yet"],
    ["y", "cat", "last"],
]


def answers(content, *, classes=CLASSES, ids=IDS, stored=(), name="answers.csv", **options):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    job = memory_job(classes, stored)
    reader = AnswerReader(job.task, ids, unknown_id="Correct it")
    reader.read(Path(name))
    return {reply.id: reply.value for reply in reader.news(job, **options)}


@pytest.mark.parametrize("form", spreadsheets.FORMS)
def test_every_spreadsheet_form_gives_the_clean_file_s_labels(form):
    assert answers(spreadsheets.FORMS[form](ROWS)) == {"007": 1, "012": 2, "a/b.png": None, "y": 0}


def test_numbers_that_a_spreadsheet_has_reformatted():
    assert answers("id;label\n7;1.0\n12.0;2,0\n") == {"007": 1, "012": 2}
    assert answers("id,label\nx,3.0\ny,1\n", classes=["3", "1"]) == {"x": 0, "y": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\nx,dgo\n", r"answers.csv, row 2: unknown class 'dgo'. The nearest is 'dog'"),
        ("Title\n\nid,label\n\nz,dog\n", r"answers.csv, row 5: unknown id 'z'"),
        ("id,label\nx,dog\nx,cat\n", r"row 3: 'cat' for id 'x' disagrees with 'dog' in .*row 2"),
        ("id,class\nx,dog\n", "the column 'label' is missing"),
        ("x,dog\n", "the column 'id' is missing"),
        ("id,label,label\nx,dog,cat\n", "two columns are named 'label'"),
        ("id,label\nx,dog,cat\n", "row 2: more cells"),
        ('id,label,text\nx,dog,"half a sen', "row 2: a quote.*half saved"),
        ("id,label,text\nx,dog,a\ny,ca", "row 3: the file ends in the middle"),
        ("id,label\nx,dog\n\0\0\0", "half saved"),
        ("", "empty, perhaps half saved"),
        ("id,label\nx,dog\n".encode("utf-16"), "Save it again as CSV UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_file_and_row(content, message):
    with pytest.raises(FileFaults, match=message):
        answers(content)


def test_all_faults_are_listed_at_once():
    with pytest.raises(FileFaults) as caught:
        answers("id,label\nx,dgo\nz,dog\ny,cat\ny,dog\n")
    assert [fault.split(":")[0] for fault in caught.value.faults] == [
        f"answers.csv, row {row}" for row in (2, 3, 5)
    ]


def test_an_id_that_lost_its_zeros_is_refused_where_two_could_be_meant():
    with pytest.raises(FileFaults, match=r"row 2: the id '7' could be any of \['07', '007'\]"):
        answers("id,label\n7,dog\n", ids=["07", "007"])
    with pytest.raises(FileFaults, match="could be any of"):
        answers("id,label\n7,dog\n7,\n", ids=["7", "007"])


@pytest.mark.parametrize("name", ["answers.xlsx", "renamed.csv"])
def test_a_workbook(name):
    with zipfile.ZipFile(name, "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(FileFaults, match=f"{name}: this is an Excel.*Save it as CSV"):
        answers(None, name=name)


def test_the_size_limit():
    with Path("answers.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(FileFaults, match="over the limit of 200 MB"):
        answers(None)


def test_a_stored_label_changes_only_on_request():
    content, stored = "id,label\nx,dog\ny,dog\n", [("x", 0), ("y", None)]
    with pytest.raises(FileFaults, match=r"disagrees with the stored answer 'cat'.*--correct"):
        answers(content, stored=stored)
    assert answers(content, stored=stored, correct=True) == {"x": 1, "y": 1}


def test_an_answer_that_was_corrected_later_does_not_come_back():
    assert answers("id,label\nx,cat\n", stored=[("x", 0), ("x", 1)]) == {}


def test_a_class_named_skip_is_a_class():
    assert answers("id,label\nx,skip\ny,(skip)\n", classes=["play", "skip"]) == {"x": 1, "y": None}


@pytest.mark.parametrize("seed", range(30))
def test_any_ids_and_classes_stay_text_and_come_back(seed):
    rng = random.Random(seed)
    parts = [
        "=1+1",
        "+",
        "-2",
        "@A1",
        "'",
        '"',
        ",",
        ";",
        "\t",
        "\n",
        " ",
        "<script>",
        "é",
        "0",
        "a",
    ]
    names = sorted({"".join(rng.choices(parts, k=rng.randint(1, 3))) for _ in range(24)})
    names = [name for name in names if name.strip()]
    labels = {id_: rng.randrange(len(names)) for id_ in names}
    content = table_bytes(["id", "label"], [(id_, names[label]) for id_, label in labels.items()])
    assert answers(content, classes=names, ids=names) == labels
    cells = [cell for row in spreadsheets.read("answers.csv") for cell in row.values()]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
