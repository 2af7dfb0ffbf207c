import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import TensorDataset

from al_lightning import AwaitingLabels, FileOracle, MaxiMinSelection
from tests.kit import Oracle, Run, blobs
from tests.spreadsheets import fill, read


def run(*callbacks, data=None, **options):
    selection = MaxiMinSelection(**{"max_error": 0.05, "seed": 0} | options)
    data = {"train": blobs(900), "batch_size": 64} | (data or {})
    return Run(*callbacks, data=data, selection=selection, max_steps=25)


def errors(selection):
    selection.export("all.csv")
    return sum(int(row["label"]) != at % 3 for at, row in enumerate(read("all.csv")))


@pytest.mark.parametrize("options", [{}, {"candidates": 200, "query_size": 60, "audit": 20}])
def test_a_fit_ends_when_the_bound_is_met(options, capsys):
    done = run(data={"oracle": (oracle := Oracle())}, **options).fit()
    assert "at most 5% of the 900 examples have a wrong label" in capsys.readouterr().out
    bounds = [record.metrics["error_bound"] for record in done.selection.history]
    assert (bounds[0] > 0.9, bounds[-1]) == (True, 0.05)
    assert len(set(oracle.asked)) == len(oracle.asked) < 400
    assert errors(done.selection) <= 45
    assert len(read("all.csv")) == 900


def test_a_simulation_resumes_with_its_checks_from_a_checkpoint():
    saver = ModelCheckpoint("saved", save_top_k=-1, every_n_train_steps=25)
    whole = run(saver, query_size=40).fit()
    whole.selection.export("whole.csv")
    saved = sorted(Path("saved").iterdir(), key=lambda path: int(path.stem.split("=")[-1]))
    resumed = run(query_size=40).fit(ckpt_path=saved[-2])
    assert resumed.data.labels == whole.data.labels
    resumed.selection.export("resumed.csv")
    assert read("resumed.csv") == read("whole.csv")


def test_files_and_restarts_with_a_prior():
    said = (np.arange(900) + (np.arange(900) % 31 == 0)) % 3
    for _ in range(12):
        oracle = FileOracle("queries")
        job = run(data={"oracle": oracle}, prior=np.eye(3)[said], query_size=100)
        try:
            job.fit()
        except AwaitingLabels:
            assert errors(job.selection) == 30  # the machine alone
        if not (waiting := job.data.al_link.snapshot().pending()):
            break
        fill(f"queries/round-{waiting[0].query:03d}.csv", lambda row: int(row["id"]) % 3)
    assert job.selection.history[-1].metrics["error_bound"] <= 0.05
    assert errors(job.selection) <= 45


def test_copies_among_the_inputs_are_asked_once():
    x, y = blobs(90).tensors
    data = {"train": TensorDataset(x.repeat(4, 1), y.repeat(4)), "oracle": (oracle := Oracle())}
    done = run(data=data, query_size=30).fit()
    assert len({index % 90 for index in oracle.asked}) == len(oracle.asked)
    assert errors(done.selection) <= 18


def test_any_fit_can_be_exported():
    done = Run(max_steps=30)
    with pytest.raises(RuntimeError, match=r"after `trainer\.fit`"):
        done.selection.export("all.csv")
    done.fit().selection.export("all.csv", columns={"text": range(90)})
    with torch.no_grad():
        guesses = done.model(blobs().tensors[0]).argmax(dim=1).tolist()
    labels = done.data.labels
    assert [(int(row["label"]), row["source"], int(row["text"])) for row in read("all.csv")] == [
        (labels.get(at, guess), "person" if at in labels else "model", at)
        for at, guess in enumerate(guesses)
    ]
    assert copy.deepcopy(done.selection).history == done.selection.history


def test_without_max_error_the_budget_is_needed():
    with pytest.raises(TypeError, match="Give `budget` and `query_size`"):
        MaxiMinSelection(query_size=5)
