"""Jobs whose data, starting labels and files change between runs, under default settings."""

import json
import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from al_lightning import SavedModel
from al_lightning._files import write_whole
from al_lightning._mailbox import Mailbox
from al_lightning.sources.folder import list_images
from tests import spreadsheets
from tests.cli.command import call
from tests.spreadsheets import fill, read

RUN = "run data=table data.classes=[low,high] logger=none trainer.max_steps=5 selector=random"
JOB = f"{RUN} data.path=t.csv"
QUERY = "outputs/t/labels/round-000.csv"


def rows(count, first=0):
    return [{"id": f"r{n}", "x": n, "y": n * 7 % 11} for n in range(first, first + count)]


def write(path, records, **options):
    table = [records[0].keys(), *(record.values() for record in records)]
    Path(path).write_text(spreadsheets.text(table, **options))


def truth(text):
    return ("low", "high")[int(text.split()[1]) % 2]


def labels(store="outputs/t", *, key="id"):
    call(f"labels export {store} -o all.csv --overwrite")
    return {row[key]: row["label"] for row in read("all.csv")}


def test_answers_that_were_typed_before_the_ids_shifted_follow_their_rows(capsys):
    write("t.csv", rows(30))
    call(f"{JOB} budget=30 query_size=30")
    fill(QUERY, lambda row: truth(row["text"]))
    kept = [row | {"id": f"r{n}"} for n, row in enumerate(rows(10) + rows(20, 11))]
    write("t.csv", kept)
    call(f"{JOB} budget=30")
    found = labels()
    (gone,) = found.keys() - {row["id"] for row in kept}
    assert (gone.startswith("r10 (gone"), found.pop(gone)) == (True, "low")
    assert found == {row["id"]: ("low", "high")[row["x"] % 2] for row in kept[:-1]}
    assert [row["text"].split()[1] for row in read(QUERY.replace("000", "001"))] == ["30"]

    write("t.csv", rows(30))  # the deleted row comes back
    call(f"{JOB} budget=30")
    assert labels() == {row["id"]: ("low", "high")[row["x"] % 2] for row in rows(30)}


def test_a_file_without_a_query_says_which_of_two_examples_it_means():
    write("t.csv", rows(4))
    call(f"{JOB} budget=4")
    write("t.csv", [row | {"id": f"r{3 - n}"} for n, row in enumerate(rows(4))])
    call(f"{JOB} budget=4")
    write("mine.csv", [{"id": "r0", "label": "low"}])
    with pytest.raises(SystemExit, match="row 2: the id 'r0' has stood for several examples"):
        call("labels import outputs/t mine.csv")
    write("mine.csv", [{"id": "r0", "label": "low", "text": "x: 0\ny: 0"}])
    call("labels import outputs/t mine.csv")
    assert labels() == {"r3": "low"}


def test_added_rows_take_their_share_of_the_audit(capsys):
    job = f"{JOB} audit=20 query_size=10"
    write("t.csv", rows(50))
    call(f"{job} budget=30")
    for path in Path(QUERY).parent.glob("round-*.csv"):
        fill(path, lambda row: truth(row["text"]))
    write("t.csv", rows(200))
    call(f"{job} budget=30")
    assert "Examples have been added" in capsys.readouterr().err
    last = read("outputs/t/rounds.csv")[-1]
    assert not last.get("estimated_acc")

    released = int(last["labeled"]) - 10
    call(f"{job} budget={30 + released}")
    asked = read(path := QUERY.replace("000", "002"))
    assert 10 < len(asked) == released
    assert all(int(row["id"][1:]) >= 50 for row in asked)
    fill(path, lambda row: truth(row["text"]))
    call(f"{job} budget={30 + released}")
    assert read("outputs/t/rounds.csv")[-1]["estimated_acc"]


def test_a_renamed_file_leads_back_to_its_job():
    write("t.csv", rows(20))
    call(f"{JOB} budget=5")
    Path("t.csv").rename("u.csv")
    with pytest.raises(SystemExit, match=r"5 of these examples.*`output_dir=outputs/t`"):
        call(f"{RUN} data.path=u.csv budget=5")
    assert not Path("outputs/u").exists()
    call(f"{RUN} data.path=u.csv budget=5 output_dir=fresh")
    write("v.csv", [row | {"y": 99} for row in rows(20)])
    call(f"{RUN} data.path=v.csv budget=5")


def test_other_embeddings_under_the_same_ids_are_refused_and_new_ones_of_the_same_texts_are_not():
    job = "run data=embeddings data.path=t.npy data.table=t.csv data.classes=[a,b] budget=4"
    for seed, word in enumerate(["ticket", "ticket", "review"]):
        np.save("t.npy", np.random.default_rng(seed).normal(size=(9, 3)))
        write("t.csv", [{"id": n, "text": f"{word} {n}"} for n in range(9)])
        if word == "ticket":
            call(job)
    with pytest.raises(SystemExit, match="given for other data"):
        call(job)


@pytest.mark.parametrize("ids", ["same", "other", "none"])
def test_a_test_row_is_never_trained_on(ids):
    labelled = [row | {"label": ("low", "high")[row["x"] % 2]} for row in rows(30)]
    tested = [row | ({"id": f"t{row['x']}"} if ids == "other" else {}) for row in labelled[:8]]
    for row in (*labelled, *tested) if ids == "none" else ():
        del row["id"]
    write("t.csv", labelled)
    write("test.csv", tested)
    call(f"{JOB} data.test=test.csv budget=22")
    assert sorted(int(text.split()[1]) for text in labels(key="text")) == list(range(8, 30))
    with pytest.raises(SystemExit, match="hold the same examples"):
        call(f"{JOB} data.test=t.csv output_dir=other")


def test_rows_that_are_equal_by_chance_stay_in_the_pool():
    few = [{"id": n, "x": n % 3, "label": ("low", "high")[n % 2]} for n in range(40)]
    write("t.csv", few[:30])
    write("test.csv", few[29:])
    call(f"{JOB} data.test=test.csv budget=29")
    assert labels().keys() == {*map(str, range(29))}


def test_a_starting_label_follows_its_cell_until_someone_has_answered():
    for label in ("low", "high", "low"):
        write("t.csv", [row | {"label": label if row["x"] == 0 else "high"} for row in rows(3)])
        call(f"{JOB} budget=3")
        assert labels()["r0"] == label
    call("labels classes outputs/t add other")
    call("labels correct outputs/t r0 high")
    call(f"{JOB} budget=3")
    write("t.csv", [row | {"label": "other" if row["x"] == 0 else "high"} for row in rows(3)])
    with pytest.raises(SystemExit, match=r"starting labels of \['r0'\] differ.*labels correct"):
        call(f"{JOB} budget=3")
    assert labels()["r0"] == "high"


def test_a_person_overrules_a_machine_with_correct_however_often_the_file_was_imported(capsys):
    write("t.csv", rows(4))
    write("llm.csv", [{"id": row["id"], "label": "low", "annotator": "llm"} for row in rows(4)])
    call(f"{JOB} data.labels=llm.csv budget=4")
    write("ann.csv", [{"id": "r0", "label": "high", "annotator": "ann"}])
    call("labels import outputs/t ann.csv")
    assert "1 of their examples are in dispute" in capsys.readouterr().out
    for corrections in (1, 0):
        call("labels import outputs/t ann.csv --correct")
        assert f"0 new answers and {corrections} corrections" in capsys.readouterr().out
    call(f"{JOB} data.labels=llm.csv budget=4")
    assert labels(key="source") == {"ann.csv": "high", "start": "low"}
    call("labels export outputs/t --history -o history.csv")
    assert [row["annotator"] for row in read("history.csv")] == 4 * ["llm"] + 2 * ["ann"]


def test_someone_who_changes_a_vote_in_their_copy_overrules_nobody():
    write("t.csv", rows(2))
    call(f"{JOB} budget=2")
    votes = {"ann": ("high", "low"), "bo": ("low", "low"), "cy": ("low", "low")}
    for name, own in (*votes.items(), ("ann", ("high", "high"))):
        path = QUERY.replace(".csv", f"-{name}.csv")
        write(path, [{"id": f"r{n}", "label": own[n], "annotator": name} for n in (0, 1)])
        call(f"labels import outputs/t {path}" + (" --correct" if own[1] == "high" else ""))
    call(f"labels import outputs/t {path} --correct")
    call(f"{JOB} budget=2")
    assert labels() == {"r0": "low", "r1": "low"}


@pytest.mark.parametrize("far", [0, 1500])
def test_a_decimal_comma_anywhere_settles_the_whole_file_and_predict_keeps_to_it(far):
    sizes = [*["7"] * far, "1,250", "2,500", "3,750", "0,5"]
    write(
        "t.csv",
        [{"id": n, "x": x, "label": x * (n >= far)} for n, x in enumerate(sizes)],
        delimiter=";",
    )
    call("run data=table data.path=t.csv task=regression budget=4 model=linear")
    assert [*labels().values()] == ["1.25", "2.5", "3.75", "0.5"]
    Path("new.csv").write_text("id;x\na;2,500\n")
    call("predict outputs/t new.csv -o guesses.csv")
    model = SavedModel("outputs/t/model.pt")
    assert float(read("guesses.csv")[0]["prediction"]) == pytest.approx(
        model.predict([{"x": 2.5}])[0]
    )
    assert model.predict([{"x": "2,500"}]) == model.predict([{"x": 2.5}])


def test_labels_stay_when_the_decimal_mark_is_set_right():
    write("t.csv", [{"x": f"{n},250", "y": n} for n in range(1, 7)])
    call(f"{JOB} budget=3")
    fill(QUERY, lambda row: "high")
    call(f"{JOB} budget=3 data.decimal=comma")
    assert labels(key="text") == {row["text"]: "high" for row in read(QUERY)}
    assert not labels().keys() & {row["id"] for row in read("outputs/t/predictions.csv")}
    assert len(read("outputs/t/predictions.csv")) == 3


@pytest.mark.parametrize(
    ("task", "classes", "expected"),
    [
        ("classification", "[low,high]", ["low", "high"]),
        ("multilabel", "[low,high,c,d]", ["low", "high"]),
        ("multilabel", "[low,high,c,d,e]", None),
    ],
)
def test_a_column_for_each_class_is_never_a_feature(task, classes, expected):
    ticks = [(1, 0), (0, 1), ("", "")]
    write(
        "t.csv", [row | {"low": a, "high": b} for row, (a, b) in zip(rows(3), ticks, strict=True)]
    )
    job = f"{JOB} task={task} data.classes={classes} budget=2"
    if expected is None:
        with pytest.raises(SystemExit, match="named like classes, but most classes have none"):
            call(job)
        return
    call(job)
    assert [*labels().values()] == expected
    call("labels classes outputs/t add p q r")
    call(f"{job} data.classes=null") if task == "multilabel" else None
    assert len(SavedModel("outputs/t/model.pt").predict([{"x": 1, "y": 2}])) == 1


def test_predict_numbers_copies_through_the_whole_file(monkeypatch):
    write("t.csv", [{"x": n, "label": ("low", "high")[n % 2]} for n in range(4)])
    call(f"{JOB} budget=4")
    monkeypatch.setattr("al_lightning.formats.tables._PIECE_LETTERS", 10)
    Path("new.csv").write_text("x\n" + "1\n" * 30)
    call("predict outputs/t new.csv -o guesses.csv")
    first, *copies = (row["id"] for row in read("guesses.csv"))
    assert (first in labels(), copies) == (True, [f"{first}-{n}" for n in range(2, 31)])


def test_links_add_no_image_twice_and_take_the_place_of_none():
    for name in ("photos/may/a.png", "photos/may/b.heif", "elsewhere/c.png"):
        write_whole(Path(name), b"")
    for link, target in {
        "a": "may",
        "0.png": "may/a.png",
        "more": "../elsewhere",
        "up": ".",
    }.items():
        Path("photos", link).symlink_to(target)
    assert list(list_images(Path("photos")).ids) == ["may/a.png", "may/b.heif", "more/c.png"]


def test_values_need_no_quotes_for_accents_or_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    write("été.csv", rows(3))
    call("run data=table data.path=~/été.csv data.classes=[café,thé] budget=2")
    assert "café" in Path("outputs/été/labels/label-studio.xml").read_text()


def test_a_run_clears_what_a_kill_left_unless_another_run_has_the_store():
    write("t.csv", rows(3))
    call(f"{JOB} budget=2")
    left = [Path("outputs/t", name) for name in (".model.pt.77", "labels/.round-001.csv.77")]
    for path in left:
        path.touch()
    config = Path("outputs/t/config.yaml").read_text()
    with closing(sqlite3.connect("outputs/t/labels/labels.db.lock")) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        with pytest.raises(SystemExit, match="in use by another run"):
            call(f"{JOB} budget=2 seed=5")
    assert (Path("outputs/t/config.yaml").read_text(), left[0].exists()) == (config, True)
    call(f"{JOB} budget=2")
    assert not any(path.exists() for path in left)


def test_a_full_disk_names_the_file_and_keeps_the_old_one():
    def content():
        yield b"new"
        raise OSError(27, "File too large")

    write_whole(Path("model.pt"), b"old")
    with pytest.raises(OSError, match=r"model.pt can't be written \(File too large\)"):
        write_whole(Path("model.pt"), content())
    assert ([*Path().iterdir()], Path("model.pt").read_bytes()) == ([Path("model.pt")], b"old")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_only_its_owner_can_read_a_worker_s_answers():
    (mailbox := Mailbox()).send(["secret"])
    assert stat.S_IMODE(mailbox._path.stat().st_mode) == 0o600
    assert json.loads(mailbox._path.read_text()) == ["secret"]


@pytest.mark.parametrize("asked", [False, True])
def test_wandb_gets_rows_only_on_request(asked):
    write(
        "t.csv",
        [row | {"name": "Secret", "label": ("low", "high")[row["x"] % 2]} for row in rows(6)],
    )
    call(f"{JOB} budget=6 logger=wandb logger.offline=true" + " log_examples=true" * asked)
    files = (path for path in Path("outputs/t/wandb").rglob("*") if path.is_file())
    assert any(b"Secret" in path.read_bytes() for path in files) == asked
