import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from torch.utils.data import Subset

from al_lightning import LabelStoreError
from al_lightning.labels.records import AnswerRecord, QuestionRecord
from al_lightning.labels.store import LabelStore
from tests.kit import Oracle, Run, blobs, module

CLASSES, IDS = ["a", "b", "c"], [f"file-{index}" for index in range(90)]


def fit(budget=6, **data):
    data = {"store": "labels.db", "oracle": Oracle(), "classes": CLASSES} | data
    return Run(data=data, selection={"budget": budget}).fit()


def execute(statement):
    with closing(sqlite3.connect("labels.db")) as database:
        database.executescript(statement)


def refused(message, **data):
    before, oracle = Path("labels.db").read_bytes(), Oracle()
    with pytest.raises(LabelStoreError, match=f"labels.db .*{message}"):
        fit(12, oracle=oracle, **data)
    assert Path("labels.db").read_bytes() == before
    assert oracle.asked == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": blobs(60)}, "another data set, of 90 examples"),
        ({"train": blobs(seed=1)}, "the examples or their order differ"),
        ({"train": Subset(blobs(), range(89, -1, -1))}, "the examples or their order differ"),
        ({"classes": ["b", "a", "c"]}, "made for the classes"),
        ({"ids": IDS}, "lacks 6 of its 6 ids"),
    ],
)
def test_a_store_for_other_data_is_refused(data, message):
    fit()
    refused(message, **data)


def test_a_store_from_a_newer_release_is_refused():
    fit()
    execute("PRAGMA user_version = 4")
    refused("format version 4.*Upgrade")


def test_another_program_s_database_is_refused():
    execute("CREATE TABLE customers (name)")
    refused("another program's database")


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:8192] + b"\xff" * (len(content) - 8192),
        lambda _: b"",
        lambda _: b"id,label\n1,cat\n" * 20,
    ],
)
def test_a_damaged_store_is_refused(damage):
    fit()
    Path("labels.db").write_bytes(damage(Path("labels.db").read_bytes()))
    refused("is damaged.*Restore")


def test_a_store_that_another_run_writes_is_refused_but_can_be_read():
    labels = fit().data.labels
    with LabelStore("labels.db", "train"):
        refused("in use by another run")
        assert module(store="labels.db").labels == labels
    assert fit(12).counts == [6, 12]


def test_labels_follow_their_ids_and_outlast_an_example_s_absence():
    labels = fit(ids=IDS).data.labels
    order = [index for index in range(89, -1, -1) if index != next(iter(labels))]
    moved = fit(5, train=Subset(blobs(), order), ids=[IDS[index] for index in order])
    assert [(order[i], label) for i, label in moved.data.labels.items()] == [*labels.items()][1:]
    assert module(store="labels.db", ids=IDS).labels == labels


def test_a_commit_is_all_or_nothing_and_text_stays_text():
    id_ = "'); DROP TABLE answers; --"
    answer = AnswerRecord(id_, {"any": [1.5, "JSON"]}, 0, "007", time="then")
    question = QuestionRecord(id_, 0, 0, 0.5, 1, 0.25)
    with LabelStore("odd ?#% name.db", "write") as store:
        store.add(answers=[answer], questions=[question])
        with pytest.raises(LabelStoreError):
            store.add(answers=[AnswerRecord("other", 0, 0, "oracle")], questions=[question])
    with LabelStore("odd ?#% name.db", "read") as store:
        rows = store.read_new()
    assert (rows["answers"], rows["questions"]) == ([answer], [question])
