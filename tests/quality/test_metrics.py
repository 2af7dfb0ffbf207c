"""The audit's intervals for the other tasks, on synthetic pools whose true metric is known."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, jaccard_score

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


def test_a_flawless_audit_leaves_the_interval_open():
    value, low, high = estimate_f1([({1}, {1})] * 20)
    assert (value, high) == (1, 1)
    assert 0.5 < low < 0.9
