"""From unlabelled files to a model, as `docs/labelling.md` walks through it."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from al_lightning import SavedModel
from al_lightning.models.backbone import Backbone
from tests import spreadsheets, stand_ins
from tests.cli.command import call, launch
from tests.spreadsheets import fill, read

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
PLAN = "budget=18 query_size=9 trainer.max_steps=60"
TEXTS = dict(stand_ins.sentences(45))


def photo(path, colour, seed):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(-30, 30, (16, 16, 3))
    Image.fromarray((noise + COLOURS[colour]).astype(np.uint8)).save(path)


def colour_of(file):
    return list(COLOURS)[np.asarray(Image.open(file)).mean(axis=(0, 1)).argmax()]


@pytest.fixture
def photos():
    for number in range(45):
        photo(f"photos/day {number % 2}/{number:03d}.PNG", list(COLOURS)[number % 3], number)
    for number, colour in enumerate(list(COLOURS) * 4):
        photo(f"held_out/{colour}/{number}.jpg", colour, 100 + number)
    stand_ins.write_image_backbone("net")
    return (
        "run data=folder data.path=photos data.classes=[red,green,blue] data.test=held_out "
        f"data.backbone=net data.image_size=32 {PLAN}"
    )


@pytest.fixture
def texts():
    stand_ins.write_text_backbone("net")
    Path("classes.txt").write_text("\n".join(stand_ins.WORDS))
    write_texts(TEXTS)
    return f"run data=csv data.path=texts.csv data.classes=classes.txt data.backbone=net {PLAN}"


def write_texts(lines):
    Path("texts.csv").write_text(spreadsheets.text([["text"], *zip(lines)]))


def exported(folder):
    call(f"labels export {folder} -o all.csv --overwrite")
    return {row["id"]: row["label"] for row in read("all.csv")}


def test_the_walk_through_with_each_round_in_a_new_process(photos):
    Path("photos/.DS_Store").write_bytes(b"\0")
    Path("photos/notes.txt").write_text("shot in May")
    Path("photos/broken.jpg").write_bytes(b"no picture")
    first = launch(photos)
    assert "outputs/photos/labels/round-000.csv" in first.stdout
    assert "photos/broken.jpg is left out" in first.stderr
    assert "DS_Store" not in first.stderr
    assert "notes.txt" not in first.stderr

    fill("outputs/photos/labels/round-000.csv", lambda row: colour_of(row["file"]))
    photo("photos/a new first file.png", "blue", 200)
    assert "round-001.csv" in launch(photos).stdout
    assert len(read("outputs/photos/predictions.csv")) == 46 - 9

    fill("outputs/photos/labels/round-001.csv", lambda row: colour_of(row["file"]))
    assert "Round 1: 18 labels" in launch(photos).stdout
    labels, rest = exported("outputs/photos"), read("outputs/photos/predictions.csv")
    assert labels == {id_: colour_of(f"photos/{id_}") for id_ in labels}
    assert len(labels) == 18
    assert len(labels.keys() | {row["id"] for row in rest}) == 46
    assert [row["prediction"] for row in rest] == [colour_of(row["file"]) for row in rest]
    rounds = read("outputs/photos/rounds.csv")
    assert [(row["labeled"], float(row["test_acc"])) for row in rounds] == [("9", 1), ("18", 1)]
    assert SavedModel("outputs/photos/model.pt").predict(["held_out/green/1.jpg"]) == ["green"]
    call("report outputs/photos")
    assert Path("outputs/photos/report.html").read_text().count("data:image/webp") >= 18


def test_features_are_computed_once_and_again_for_a_changed_file(photos, monkeypatch):
    call(photos)
    read_files, real = [], Backbone.read
    monkeypatch.setattr(Backbone, "read", lambda self, x: read_files.append(x) or real(self, x))
    os.utime("photos/day 0/000.PNG", (1, 1))
    call(photos)
    assert read_files == ["photos/day 0/000.PNG"]


def test_other_pictures_under_the_same_names_are_refused(photos):
    call(photos)
    for path in Path("photos").rglob("*.PNG"):
        photo(path, "red", 999)
    with pytest.raises(SystemExit, match="given for other data: 9 of 9"):
        call(photos)


def test_starting_labels_come_from_a_file(photos):
    Path("start.csv").write_text("ID;Label\nday 0/000.PNG;Red\nday 1/001.PNG;green\n")
    call(f"{photos} data.labels=start.csv")
    assert exported("outputs/photos") == {"day 0/000.PNG": "red", "day 1/001.PNG": "green"}
    assert [row["labeled"] for row in read("outputs/photos/rounds.csv")] == ["2"]


def test_a_test_folder_that_is_no_class_is_named(photos):
    shutil.move("held_out/green", "held_out/grene")
    with pytest.raises(SystemExit, match=r"held_out/grene: unknown class 'grene'.*'green'"):
        call(photos)


def test_texts_keep_their_labels_when_rows_move_and_a_correction_is_trained_on(texts):
    call(texts)
    fill("outputs/texts/labels/round-000.csv", lambda row: TEXTS[row["text"]])
    write_texts(["purr purr, a new row", *reversed(TEXTS)])
    call(texts)
    query = read("outputs/texts/labels/round-001.csv")
    known = TEXTS | {"purr purr, a new row": "cat"}
    fill("outputs/texts/labels/round-001.csv", lambda row: known[row["text"]])
    call(texts)
    rest = read("outputs/texts/predictions.csv")
    assert [row["prediction"].lstrip("'") for row in rest] == [known[row["text"]] for row in rest]

    def belief():
        return SavedModel("outputs/texts/model.pt").probabilities([victim["text"]])[0, 1]

    victim = next(row for row in query if known[row["text"]] == "cat")
    before = belief()
    call(f"labels correct outputs/texts {victim['id']} dog")
    call(texts)
    assert belief() > 2 * before
    call("labels export outputs/texts --suspects -o check.csv")
    with closing(sqlite3.connect("outputs/texts/labels/labels.db")) as store:
        history = store.execute("SELECT value FROM answers WHERE id = ?", [victim["id"]])
        assert history.fetchall() == [("0",), ("1",)]


def test_a_backbone_that_is_not_there(texts):
    with pytest.raises(SystemExit, match="The backbone 'nowhere' can't be loaded"):
        call(f"{texts} data.backbone=nowhere")
