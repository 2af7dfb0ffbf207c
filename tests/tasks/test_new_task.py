"""A task that this module alone defines works wherever the built-in ones do."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.utils.data import TensorDataset

from al_lightning import ActiveDataModule, AwaitingLabels, FileOracle, MaxiMinSelection
from al_lightning.tasks import TASKS, Task
from al_lightning.tasks.files import FileAnswer, Found, LabelFiles
from tests import spreadsheets
from tests.cli.command import call

ORDERS = torch.rand(40, 3, generator=torch.Generator().manual_seed(0)).argsort(descending=True)
CLASSES = ["tea", "milk", "juice"]


class OrderFiles(LabelFiles):
    """Besides tables, a JSON object from id to answer, in a file that ends in .orders."""

    def places(self, folder):
        return sorted(folder.glob("*.orders"))

    def read(self, path, lines):
        if path.suffix != ".orders":
            return None
        answers = json.loads("".join(lines())).items()
        return Found([FileAnswer(id_, cell, path, f"key {id_}") for id_, cell in answers])

    def writer(self, path):
        def content(labels):
            return json.dumps({id_: self.cell(value) for id_, _, value in labels}).encode()

        return content if path.suffix == ".orders" else None


@pytest.fixture(autouse=True)
def _ranking():
    class Ranking(Task):
        """All classes, from the best to the worst."""

        name, metric, expected = "ranking", "same_order", "every class, the best first"

        def parse(self, label):
            return self.value(getattr(label, "target", label))

        def read(self, cell):
            return self.value(self.classes.find(name) for name in cell.split(">"))

        def format(self, value):
            return " > ".join(self.classes.names[number] for number in self.target(value))

        def target(self, value):
            return tuple(map(self.classes.number, value))

        def value(self, target):
            if sorted(numbers := list(map(int, target))) != list(range(len(self.classes))):
                raise ValueError("an order names each class once")
            return list(map(self.classes.identity, numbers))

        def encode(self, target, example, *, keep_type=True):
            return torch.tensor(target or range(len(CLASSES)))

        def files(self, catalog=None):
            return OrderFiles(self, catalog)

        def decide(self, outputs):
            return list(map(self.value, outputs.argsort(descending=True))), [None] * len(outputs)

        def estimate(self, outputs, audit, others, *, pool_size=None):
            guessed = map(self.target, self.decide(outputs(list(audit)))[0])
            return sum(map(tuple.__eq__, guessed, audit.values())) / len(audit), 0.0, 1.0

    yield
    del TASKS[Ranking.name]


class Ranker(LightningModule):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 3)

    def forward(self, inputs):
        return self.head(inputs)

    def training_step(self, batch):
        inputs, orders = batch
        return (self(inputs) + orders.argsort()).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.2)


def fit(oracle=None, **options):
    train = TensorDataset(ORDERS.argsort().float() - 1, ORDERS)
    data = ActiveDataModule(train, task="ranking", classes=CLASSES, oracle=oracle)
    selection = MaxiMinSelection(budget=12, query_size=4, **options)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    Trainer(max_epochs=20, callbacks=[selection], **quiet).fit(Ranker(), datamodule=data)
    return data, selection


def answer(id_):
    return " > ".join(CLASSES[number] for number in ORDERS[int(id_)])


def test_a_simulation_trains_on_its_labels_and_reports_its_metric():
    data, selection = fit(audit=4)
    assert data.labels == {index: tuple(ORDERS[index].tolist()) for index in data.labels}
    assert len(data.labels) == 12
    assert selection.history[-1].metrics["estimated_same_order"] == 1


def test_it_goes_through_answer_files_the_store_and_an_export(capsys):
    def run_until_it_waits(query):
        with suppress(AwaitingLabels):  # only while there is nothing to train on
            fit(FileOracle("labels", texts=[f"guest {index}" for index in range(40)]))
        return Path(f"labels/round-{query:03d}.csv")

    first = run_until_it_waits(0)
    spreadsheets.fill(first, lambda row: "tea > tea")
    with pytest.raises(ValueError, match="row 2: an order names each class once"):
        run_until_it_waits(1)
    spreadsheets.fill(first, lambda row: answer(row["id"]))
    second = spreadsheets.read(run_until_it_waits(1))
    assert all(row["guess"].count(" > ") == 2 for row in second)
    Path("labels/ann.orders").write_text(json.dumps({r["id"]: answer(r["id"]) for r in second}))
    run_until_it_waits(2)

    call("labels classes labels rename tea chai")
    call("labels export labels -o all.csv")
    call("labels export labels -o all.orders")
    ids = [row["id"] for row in spreadsheets.read(first) + second]
    expected = {id_: answer(id_).replace("tea", "chai") for id_ in ids}
    assert {row["id"]: row["label"] for row in spreadsheets.read(Path("all.csv"))} == expected
    assert json.loads(Path("all.orders").read_text()) == expected
    call("labels status labels")
    assert "ranking" in capsys.readouterr().out
