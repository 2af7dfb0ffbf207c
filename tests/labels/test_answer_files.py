import random
import zipfile
from pathlib import Path

import pytest

from al_lightning.formats.tables import table_bytes
from al_lightning.formats.text import FileFaults
from al_lightning.labels.files.answers import MAX_BYTES, AnswerReader
from tests import spreadsheets
from tests.labels.answer_folder import memory_job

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
    reader = AnswerReader(job, ids, unknown_id="Correct it")
    reader.read(Path(name))
    return {reply.id: reply.value for reply in reader.store(**options)}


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
        ('id,label,text\nx,dog,"one\ntwo\n', "row 2: a quote.*half saved"),
        ("id,label\nx,émeu\n".encode("cp1252"), "row 2: .* Save the file as CSV UTF-8"),
        ("id,label\né,dog\n".encode("cp1252"), "row 2: .* Save the file as CSV UTF-8"),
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


@pytest.mark.filterwarnings("error")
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


def test_text_that_is_not_read_need_not_be_utf_8():
    assert answers("id,label,text\nx,dog,café\n".encode("cp1252")) == {"x": 1}


def test_a_file_that_excel_has_locked(monkeypatch):
    def locked(*_, **__):
        raise PermissionError(13, "Permission denied")

    Path("answers.csv").write_text("id,label\nx,dog\n")
    monkeypatch.setattr(Path, "open", locked)
    with pytest.raises(FileFaults, match=r"answers\.csv can't be read.*open in Excel"):
        answers(None)


@pytest.mark.parametrize("header", ["id,label,text,guess;", "id,label,text,guess;label"])
def test_a_query_that_was_opened_as_one_column(header):
    lines = [
        header,
        "007,,plain,cat;dog",
        '"012,,""one, two"",";émeu',
        '"a/b.png,"""",""one";"two"",""""";skip',
        "x,,not answered,;",
        "y,cat,typed into the line,;",
    ]
    assert answers("\r\n".join(lines)) == {"007": 1, "012": 2, "a/b.png": None, "y": 0}
    with pytest.raises(FileFaults, match="row 2: the file was opened as one column"):
        answers(f'{header}\n"x,,""first line";dog\n"second line"",";\n')


def test_a_row_that_was_edited_as_one_cell():
    assert answers('id,label,text,guess\n"x,dog,""one, two"","\ny,cat,a,\n') == {"x": 1, "y": 0}
    assert answers("id,label,text,guess\nx,,one,cat;dog\ny,,two,cat;\n") == {"x": 1}


@pytest.mark.parametrize(
    "id_",
    ["570306133677760513", "123456789012", "1E5", "1.10", "3-4", "2020-01-02", "SEPT2", "12:30"],
)
def test_an_id_that_a_spreadsheet_would_change_is_written_as_text(id_):
    content = table_bytes(["id", "label"], [(id_, "dog"), ("42", "cat")])
    assert content.decode().split() == ["id,label", f"'{id_},dog", "42,cat"]
    ids = [id_, "42", "100000", "1.1"]
    assert answers(content, ids=ids) == answers(content.replace(b"'", b""), ids=ids)
    assert answers(content, ids=ids) == {id_: 1, "42": 0}


def test_leading_zeros_are_guarded_where_they_tell_two_ids_apart():
    ids = ["7", "007", "008"]
    content = table_bytes(["id", "label"], [("007", "dog"), ("008", "cat")], ids=ids)
    assert content.decode().split() == ["id,label", "'007,dog", "008,cat"]
    assert answers(content, ids=ids) == {"007": 1, "008": 0}


@pytest.mark.parametrize(
    ("cell", "ids"),
    [
        ("5.7E+17", ["570000000000000000", "570306133677760513"]),
        ("5,70306E+17", ["570306000000000000", "570306133677760513"]),
        ("5.70306E+17", ["570306133677760513"]),
        ("570306133677760000", ["570306133677760000", "570306133677760513"]),
        ("1.00E+05", ["1E5", "100000"]),
        ("1,000", ["1", "1000"]),
    ],
)
def test_an_id_that_a_spreadsheet_has_changed_is_not_taken_for_another(cell, ids):
    with pytest.raises(FileFaults, match=r"row 2: .*with an apostrophe in front"):
        answers(f"id;label\n{cell};dog\n", ids=ids)


def test_long_ids_that_kept_their_digits_are_read_as_they_are():
    ids = ["570306133677760000", "570306133677760513"]
    assert answers(f"id,label\n{ids[0]},cat\n{ids[1]},dog\n", ids=ids) == {ids[0]: 0, ids[1]: 1}
