"""The audit's intervals for the other tasks, on synthetic pools whose true metric is known."""

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, jaccard_score
from torchmetrics import functional as reference

from al_lightning.quality.metrics import estimate_f1, estimate_miou, estimate_rmse


def sets(rng):
    true = rng.random((2000, 6)) < 0.2
    guessed = true ^ (rng.random(true.shape) < 0.1)
    pairs = [
        tuple({*np.flatnonzero(hot)} for hot in pair) for pair in zip(guessed, true, strict=True)
    ]
    return f1_score(true, guessed, average="micro"), lambda rows: estimate_f1(
        pairs[r] for r in rows
    )


def numbers(rng):
    errors = rng.laplace(size=(2000, 1))
    return np.sqrt(np.mean(errors**2)), lambda rows: estimate_rmse(errors[rows])


def masks(rng):
    true = rng.integers(-1, 3, (2000, 4)).repeat(4, axis=1)
    guessed = np.where(rng.random(true.shape) < rng.random((2000, 1)), true.clip(0), 0)
    truth = jaccard_score(true[true >= 0], guessed[true >= 0], average="macro")
    return truth, lambda rows: estimate_miou(zip(guessed[rows], true[rows], strict=True), 4)


@pytest.mark.parametrize("pool", [sets, numbers, masks])
def test_the_interval_covers_scikit_learn_s_metric(pool):
    truth, estimate = pool(rng := np.random.default_rng(0))
    assert estimate(range(2000))[0] == pytest.approx(truth)
    _, low, high = np.array([estimate(rng.choice(2000, 50)) for _ in range(300)]).T
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.99


@pytest.mark.parametrize("seed", range(5))
def test_each_metric_is_that_of_torchmetrics(seed):
    rng = np.random.default_rng(seed)
    guessed, true = rng.random((2, 30, 5)) < 0.3
    pairs = [
        ({*np.flatnonzero(a)}, {*np.flatnonzero(b)}) for a, b in zip(guessed, true, strict=True)
    ]
    f1 = reference.f1_score(*map(torch.tensor, (guessed, true)), "multilabel", num_labels=5)
    assert estimate_f1(pairs)[0] == pytest.approx(float(f1))

    guessed, true = rng.normal(size=(2, 30, 3))
    rmse = reference.mean_squared_error(*map(torch.tensor, (guessed, true)), squared=False)
    assert estimate_rmse(guessed - true)[0] == pytest.approx(float(rmse))

    guessed, true = rng.integers(0, 4, (2, 30, 6, 5))  # the fifth class never occurs
    for ignore in (None, 0, 3):
        miou = reference.jaccard_index(
            *map(torch.tensor, (guessed, true)), "multiclass", num_classes=5, ignore_index=ignore
        )
        found = estimate_miou(zip(guessed, true, strict=True), 5, ignore)
        assert found[0] == pytest.approx(float(miou))


def test_a_flawless_audit_leaves_the_interval_open():
    value, low, high = estimate_f1([({1}, {1})] * 20)
    assert (value, high) == (1, 1)
    assert 0.5 < low < 0.9
