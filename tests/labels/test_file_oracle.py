"""One script, run again and again, while people fill in its files."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

from al_lightning import AwaitingLabels, FileOracle
from tests.kit import Net, Run, Unlabeled, blobs, module
from tests.spreadsheets import fill, read

CLASSES = ["cat", "dog", "=1+1"]
TEXTS = [f"-text {index}" for index in range(90)]


def data_options():
    oracle = FileOracle("labels", texts=TEXTS)
    return {"train": Unlabeled(blobs()), "oracle": oracle, "classes": CLASSES}


def script():
    return Run(data=data_options(), selection={"budget": 12}).fit()


def truth(row):
    return CLASSES[int(row["id"]) % 3]


def ids(number):
    return [int(row["id"]) for row in read(f"labels/round-{number:03d}.csv")]


@pytest.fixture
def first():
    with pytest.raises(AwaitingLabels, match=r"Fill in .* labels/round-000\.csv"):
        script()
    return Path("labels/round-000.csv")


def test_the_loop_from_no_label_to_the_budget(first, capsys):
    assert read(first) == [
        {"id": str(i), "label": "", "text": f"'{TEXTS[i]}", "guess": ""} for i in ids(0)
    ]
    fill(first, truth)
    assert script().counts == [6]
    assert "labels/round-001.csv" in capsys.readouterr().out
    guesses = [row["guess"].lstrip("'") for row in read("labels/round-001.csv")]
    tasks = json.loads(Path("labels/round-001.tasks.json").read_text())
    assert [task["data"] for task in tasks] == [{"al_id": str(i), "text": TEXTS[i]} for i in ids(1)]
    assert [t["predictions"][0]["result"][0]["value"]["choices"][0] for t in tasks] == guesses

    fill("labels/round-001.csv", truth)
    last = script()
    assert last.counts == [6, 12]
    assert sorted(last.model.seen[1]) == sorted((i, i % 3) for i in ids(0) + ids(1))
    assert not Path("labels/round-002.csv").exists()


def test_running_again_without_answers_asks_nothing_new(first):
    before = first.read_bytes()
    with pytest.raises(AwaitingLabels, match=r"round-000\.csv"):
        script()
    assert first.read_bytes() == before
    assert list(Path("labels").glob("*.csv")) == [first]


def test_partial_answers_are_trained_on_and_the_rest_awaited(first, capsys):
    fill(first, lambda row: truth(row) if int(row["id"]) in ids(0)[:4] else "")
    typed = first.read_bytes()
    assert script().model.epoch_sizes() == [4, 4]
    assert "Waiting for 2 labels" in capsys.readouterr().out
    assert first.read_bytes() == typed
    assert not Path("labels/round-001.csv").exists()
    fill(first, truth)
    assert script().counts == [6]


def test_skips_cost_no_budget_and_are_not_asked_again(first):
    fill(first, lambda row: "Skip" if int(row["id"]) in ids(0)[:2] else truth(row))
    for number in (1, 2):
        script()
        fill(f"labels/round-{number:03d}.csv", truth)
    data, asked = script().data, ids(0) + ids(1) + ids(2)
    assert len(set(asked)) == len(asked) == 14
    assert (data.skipped_indices, data.labeled_indices) == (asked[:2], asked[2:])


def test_a_faulty_file_stores_nothing_and_loses_nothing(first):
    fill(first, truth)
    script()
    fill("labels/round-001.csv", lambda row: "dgo" if int(row["id"]) == ids(1)[3] else truth(row))
    with pytest.raises(ValueError, match=r"round-001\.csv, row 5: unknown class 'dgo'"):
        script()
    assert module(**data_options()).labeled_indices == ids(0)


def test_stored_answers_outlive_their_file_and_a_lost_query_is_written_again(first):
    fill(first, truth)
    script()
    asked, second = ids(0), Path("labels/round-001.csv").read_bytes()
    for path in Path("labels").glob("*.csv"):
        path.unlink()
    assert script().data.labeled_indices == asked
    assert Path("labels/round-001.csv").read_bytes() == second


def test_a_label_studio_export_is_read_among_stray_files(first):
    export = [{"al_id": row["id"], "annotation_id": 1, "label": truth(row)} for row in read(first)]
    Path("labels/project-1-at-noon.json").write_text(json.dumps(export))
    for stray in (".DS_Store", ".~lock.round-000.csv#", "~$round-000.xlsx", "notes.txt"):
        Path("labels", stray).write_bytes(b"\0\1")
    with pytest.warns(UserWarning, match=r"No answer is read from labels/notes\.txt"):
        assert script().data.labels == {index: index % 3 for index in ids(0)}


def test_an_incomplete_flat_export_says_that_it_can_hold_no_skips(first):
    Path("labels/export.csv").write_text(f"al_id,label\n{ids(0)[0]},cat\n")
    with pytest.warns(UserWarning, match="If any were skipped, export as JSON"):
        script()


def test_answers_left_in_a_workbook_are_not_passed_over(first):
    Path("labels/round-000.xlsx").write_bytes(b"PK\x03\x04")
    with pytest.raises(ValueError, match=r"round-000\.xlsx.*Save it as CSV"):
        script()


def test_tensors_are_saved_as_pictures_to_label():
    class Looking(Net):
        def forward(self, x):
            return super().forward(nn.functional.avg_pool2d(x, 4).flatten(1))

    data = {"train": list(torch.rand(20, 1, 8, 8)), "oracle": FileOracle("labels")}
    with pytest.raises(AwaitingLabels):
        Run(model=Looking(), data=data).fit()
    files = [row["file"] for row in read("labels/round-000.csv")]
    assert [Image.open(file).size for file in files] == [(8, 8)] * 6
    task = json.loads(Path("labels/round-000.tasks.json").read_text())[0]
    assert task["data"]["image"] == f"/data/local-files/?d={files[0]}"


def test_a_short_row_of_numbers_is_shown_and_a_long_one_asks_for_texts():
    class Narrowing(Net):
        def forward(self, x):
            return super().forward(x[:, :5])

    def query(width):
        data = {"train": [torch.full([width], 0.25)] * 20, "oracle": FileOracle(f"{width}")}
        with pytest.raises(AwaitingLabels):
            Run(model=Narrowing(), data=data).fit()
        return {row["text"] for row in read(f"{width}/round-000.csv")}

    assert query(5) == {"[0.25, 0.25, 0.25, 0.25, 0.25]"}
    with pytest.warns(UserWarning, match=r"round-000\.csv shows nothing.*Pass `texts`"):
        assert query(50) == {""}
