"""The code in `docs/noisy-labels.md` and `docs/accuracy.md` runs, and does what they say."""

import re
from pathlib import Path

import torch

from tests.kit import Net, Oracle, blobs
from tests.quality.crowds import votes_by

TRAIN = blobs(150)


def run(page, **names):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(code, names)
    return names


def test_noisy_labels():
    (inputs, truth), model = TRAIN.tensors, Net()
    labels = truth[:60].clone()
    labels[7] = 2
    names = run(
        "noisy-labels.md",
        train_set=TRAIN,
        model=model,
        votes=votes_by([0.7, 0.7, 0.7], truth.numpy(), 3),
        features=inputs[:, :4],
        indices=range(60),
        labels=labels,
        loader=[TRAIN.tensors] * 3,
        optimizer=torch.optim.SGD(model.parameters(), 0.01),
    )
    assert 50 < len(names["data"].labels) < 100
    assert names["selection"].history[-1].suspects
    assert names["result"].probabilities.argmax(axis=1).tolist() == [1, 0]
    assert 7 in names["worst_first"][:2]


def test_accuracy():
    model = Net()
    last = run("accuracy.md", train_set=TRAIN, model=model, oracle=Oracle())["last"]
    inputs, truth = TRAIN.tensors
    accuracy = (model(inputs).argmax(dim=1) == truth).double().mean()
    assert last["estimated_acc_low"] < last["estimated_acc"] < last["estimated_acc_high"]
    assert abs(last["estimated_acc"] - accuracy) < 0.06
