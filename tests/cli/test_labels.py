"""`al-lightning labels`, on the store of a script's run."""

import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from al_lightning import LabelStoreError
from tests.cli.command import call
from tests.kit import Oracle, Run, module
from tests.labels.answer_folder import Folder, annotation, tasks
from tests.spreadsheets import fill, read

CLASSES, IDS = ["cat", "dog", "=1+1"], [f"@{index}" for index in range(90)]
DATA = {"store": "labels.db", "classes": CLASSES, "ids": IDS}
# The label of example 10 is wrong.
START = {index: index % 3 for index in range(30)} | {10: 0}


def fit(**data):
    options = {"selection": {"budget": 30}, "max_epochs": 8}
    return Run(data=DATA | {"oracle": Oracle()} | data, **options).fit()


def stored():
    return module(**DATA).labels


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("trained")):
        fit(labeled=START)
    return folder / "labels.db"


@pytest.fixture(autouse=True)
def _store(_in_own_folder, trained):
    shutil.copy(trained, "labels.db")


def exported(options=""):
    call(f"labels export labels.db -o out.csv --overwrite {options}")
    return read("out.csv")


def test_status(capsys):
    Path("more.csv").write_text("id,label\n@50,skip\n")
    call("labels import labels.db more.csv")
    call("labels status .")
    said = " ".join(capsys.readouterr().out.split())
    assert "Examples: 90 Labelled: 30 Skipped: 1 Waiting: 0" in said
    assert said.endswith("11 cat 9 dog 10 =1+1")


def test_status_shows_annotators_and_disputes(capsys):
    both = [annotation(1, "dog", lead_time=2), annotation(2, "dog", lead_time=9)]
    Path("export.json").write_text(tasks({"@50": both, "@51": [*both, annotation(3, "cat")]}))
    call("labels import labels.db export.json")
    call("labels status .")
    said = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"30 - - (no name)", "1 0% - 3"} <= {*said}
    assert [line.split()[::2] for line in said if line.endswith(" 2.0 1")] == [["2", "2.0"]]
    assert "In dispute: 1" in said
    assert said[-1] == f"@51 counts as {CLASSES[stored()[51]]}: dog by 1, 2; cat by 3"
    call("labels correct labels.db @51 dog")
    call("labels status .")
    assert "In dispute" not in capsys.readouterr().out


def test_an_export_is_text_and_imports_as_nothing_new(capsys):
    call("labels export labels.db -o all.csv")
    row = read("all.csv")[2]
    assert row.pop("text").startswith("[0.322275, ")
    assert row == {"id": "'@2", "label": "'=1+1", "round": "0", "source": "start"}
    call("labels import labels.db all.csv")
    assert "Stored 0 new answers and 0 corrections" in capsys.readouterr().out


@pytest.mark.parametrize("target", ["typed.csv", "labels.db --overwrite"])
def test_an_export_replaces_no_answers(target):
    Path("typed.csv").write_text("someone's work")
    with pytest.raises(SystemExit, match="Name another file"):
        call(f"labels export labels.db -o {target}")
    assert (Path("typed.csv").read_text(), stored()) == ("someone's work", START)


def test_suspects_go_out_and_come_back_as_corrections_that_are_trained_on():
    call("labels export labels.db --suspects -o check.csv")
    worst = read("check.csv")[0]
    assert (worst["id"], worst["label"], worst["current"], worst["guess"]) == (
        "'@10",
        "",
        "cat",
        "dog",
    )
    fill("check.csv", lambda row: "dog" if row["id"] == "'@10" else "")
    with pytest.raises(SystemExit, match="--correct"):
        call("labels import labels.db check.csv")
    call("labels import labels.db check.csv --correct")
    assert (10, 1) in fit(labeled=START).model.seen[0]
    call("labels export labels.db --history -o history.csv")
    assert [row["label"] for row in read("history.csv") if row["id"] == "'@10"] == ["cat", "dog"]


def test_correct_and_withdraw():
    call("labels correct labels.db @10 Dog")
    call("labels correct labels.db @5 skip")
    assert stored() == {index: index % 3 for index in range(30) if index != 5}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("correct labels.db @10 dgo", "The nearest is 'dog'"),
        ("correct labels.db @77 dog", "no answer to correct"),
        ("import labels.db good.csv bad.csv", "bad.csv, row 2: unknown id '@900'"),
        ("import labels.db absent.csv", "absent.csv"),
        ("import labels.db good.csv notes.txt", "notes.txt, row 1: the column 'id' is missing"),
        ("reopen labels.db @10", "is not skipped"),
        ("classes labels.db add fish Cat", "already a class 'cat'"),
        ("classes labels.db rename cat", "rename OLD NEW"),
        ("classes labels.db merge cat fish", "no class 'fish'"),
        ("status elsewhere", "no label store at elsewhere"),
    ],
)
def test_bad_input_changes_nothing(line, message):
    Path("good.csv").write_text("id,label\n@50,cat\n")
    Path("notes.txt").write_text("to do")
    Path("bad.csv").write_text("id,label\n@900,cat\n")
    with pytest.raises(SystemExit, match=message):
        call(f"labels {line}")
    assert stored() == START


def test_a_confirmed_suspect_does_not_come_back(capsys):
    first, second, *rest = (row["id"] for row in exported("--suspects"))
    fill("out.csv", lambda row: row["current"] if row["id"] == first else "")
    for _ in range(2):
        call("labels import labels.db out.csv --correct")
        call(f"labels correct labels.db {second[1:]} {CLASSES[START[int(second[2:])]]}")
    assert [row["id"] for row in exported("--suspects")] == rest
    exported()
    call("labels import labels.db out.csv --correct")
    rows = exported("--history")[len(START) :]
    assert [(row["id"], row["kind"]) for row in rows] == [
        (i, "correction") for i in (first, second)
    ]
    assert stored() == START


def test_with_correct_a_person_changes_their_own_vote_and_no_one_else_s():
    Path("team.csv").write_text("id,label,annotator\n@50,cat,Ann\n@50,cat,Bo\n@50,cat,Cy\n")
    call("labels import labels.db team.csv")
    for name, expected in (("Ann", 0), ("Bo", 1)):
        Path("mine.csv").write_text(f"id,label,annotator\n@50,dog,{name}\n")
        call("labels import labels.db mine.csv --correct")
        assert stored()[50] == expected


def test_with_correct_an_export_replaces_a_label():
    own = [annotation(1, "dog"), annotation(2, "dog"), annotation(3, "cat")]
    Path("export.json").write_text(tasks({"@10": own}))
    call("labels import labels.db export.json --correct")
    rows = exported("--history")
    call("labels import labels.db export.json")
    assert (stored()[10], exported("--history")) == (1, rows)


def test_reopen(capsys):
    Path("skips.csv").write_text("id,label\n@50,skip\n@51,skip\n@52,skip\n")
    call("labels import labels.db skips.csv")
    call("labels reopen labels.db @51")
    call("labels import labels.db skips.csv")
    assert module(**DATA).skipped_indices == [50, 52]
    call("labels reopen labels.db")
    assert "Returned 2 skipped" in capsys.readouterr().out
    assert (module(**DATA).skipped_indices, stored()) == ([], START)


def test_accept():
    fit(fingerprint=lambda index: f"before {index}")
    with pytest.raises(LabelStoreError, match="labels accept"):
        fit(fingerprint=lambda index: f"after {index}")
    call("labels accept labels.db")
    assert fit(fingerprint=lambda index: f"after {index}").data.labels == START


def test_classes_change_with_a_history_and_lose_no_answer(capsys):
    for change in ("add bird fish", "rename cat lynx", "merge dog =1+1"):
        call(f"labels classes labels.db {change}")
    capsys.readouterr()
    call("labels classes labels.db")
    names, history = capsys.readouterr()
    assert names.split() == ["lynx", "=1+1", "bird", "fish"]
    assert [line.split("  ")[1] for line in history.splitlines()] == [
        "add 'bird'",
        "add 'fish'",
        "rename 'cat' to 'lynx'",
        "merge 'dog' into '=1+1'",
    ]
    labels = {row["id"]: row["label"] for row in exported()}
    assert labels == {f"'@{i}": "'=1+1" if label else "lynx" for i, label in START.items()}


def test_classes_updates_the_labelling_config(capsys):
    folder = Folder()
    call("labels classes labels add fish")
    assert '"fish"' in (folder.path / "label-studio.xml").read_text()
    assert "paste it again" in capsys.readouterr().err


def test_the_verbs_work_without_torch_while_a_trainer_holds_the_store():
    folder = Folder()
    Path("more.csv").write_text("id,label,annotator\na,cat,Ann\na,bird,Bo\nb,skip,Bo\n")
    lines = ["import labels more.csv", "status labels", "correct labels a dog", "reopen labels"]
    lines += ["classes labels add fish", "export labels", "accept labels"]
    script = (
        "import sys; from al_lightning.cli import main\n"
        f"for line in {lines}: main(['labels', *line.split()])\n"
        "assert 'torch' not in sys.modules"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with folder.training() as job:
        result = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True
        )
        assert result.returncode == 0, result.stderr
        job.refresh()
        assert (job.labels(), job.skipped(), len(job.task.classes)) == ({0: 2}, [], 5)
