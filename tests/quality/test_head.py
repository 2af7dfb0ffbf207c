import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from al_lightning.quality.head import logistic, tune_head
from tests.quality.crowds import answers, blobs, pool_of


@pytest.mark.parametrize("width", [5, 100])
def test_the_solver_matches_scikit_learn(width):
    x, y = blobs(60, 3, width=width)
    w = logistic(x, np.eye(3, dtype="f")[y], np.zeros((width, 3), "f"), precision=2)
    slow = LogisticRegression(C=1 / 2, fit_intercept=False, tol=1e-8).fit(x, y)
    assert softmax(x @ w, axis=1) == pytest.approx(slow.predict_proba(x), abs=0.01)


def test_wrong_labels_call_for_a_stronger_penalty():
    x, y = blobs(200, 4, width=30, spread=0.4)
    clean, noisy = (tune_head(pool_of(x, labels, 4)) for labels in (y, answers(y, 0.6, 4)))
    assert noisy.strength >= 4 * clean.strength > 0
    assert not noisy.weight.any()


def test_the_robust_head_beats_any_fit_to_the_labels_alone():
    x, y = blobs(800, 4, width=40)
    labels = answers(y[:80], 0.7, 4)
    prior = tune_head(pool_of(x, labels, 4), robust=True)
    fits = (LogisticRegression(C=c).fit(x[:80], labels) for c in (0.01, 0.1, 1))
    best = max(fit.score(x, y) for fit in fits)
    assert np.mean((x @ prior.weight.T + prior.bias).argmax(axis=1) == y) > best + 0.05


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("labels", [[], [0], [1] * 5, [0, 1, 2, 3]])
@pytest.mark.parametrize("scale", [0, 1])
def test_few_labels_and_constant_features_give_a_usable_head(robust, labels, scale):
    prior = tune_head(pool_of(scale * blobs(9, 4)[0], labels, 4), robust=robust)
    assert (prior.weight.shape, prior.bias.shape) == ((4, 8), (4,))
    assert all(np.isfinite(part).all() for part in prior)
