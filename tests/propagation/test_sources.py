"""Each shortcut for leaving a label out, against really leaving it out."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import pad

from al_lightning.propagation import sources
from al_lightning.propagation.graph import Graph
from al_lightning.propagation.sources import Labels, Placed
from al_lightning.propagation.weights import fit_weights
from al_lightning.selectors import Pool

SIZE, JUDGED = 150, 20
ROWS, CLASSES = torch.arange(SIZE), torch.arange(SIZE) % 3
NOISE = torch.randn(SIZE, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
FEATURES = NOISE + torch.eye(3)[CLASSES]
POINTS = sources.feature_points(Pool(FEATURES, num_classes=3))
VIEW = Placed(Graph(FEATURES), ROWS, ROWS)


def labels(rows, judged=0):
    return Labels(rows, CLASSES[rows], judged, 3)


@pytest.mark.parametrize(
    "source",
    [
        lambda given: sources.class_counts(given, torch.float64),
        lambda given: sources.feature_regression(POINTS, SIZE, given),
        lambda given: sources.smoothed_regression(VIEW, given),
        lambda given: sources.spreading(VIEW, given),
    ],
)
def test_held_out_scores_are_those_without_the_label(source):
    rows = ROWS[:30]
    held_out = source(labels(rows, JUDGED)).held_out
    assert held_out.shape == (JUDGED, 3)
    for row in (0, 7, JUDGED - 1):
        without = source(labels(rows[rows != row])).scores(rows[row, None])
        torch.testing.assert_close(held_out[row], without[0], atol=5e-3, rtol=0)


def test_the_linear_head_is_logistic_regression_on_the_other_folds():
    rows, design = ROWS[:90], pad(POINTS(ROWS), (0, 1), value=1.0)
    head = sources.linear_head(POINTS, labels(rows, JUDGED))
    fold = torch.tensor([3, 11, 19])
    for fitted, tested, scores in (
        (rows, ROWS, head.scores(ROWS)),
        (rows[~torch.isin(rows, fold)], fold, head.held_out[fold]),
    ):
        peer = LogisticRegression(C=100, fit_intercept=False).fit(design[fitted], CLASSES[fitted])
        assert scores.softmax(dim=1) == pytest.approx(peer.predict_proba(design[tested]), abs=0.02)


def test_weights_are_the_posterior_s_mode_and_favour_the_source_that_predicts():
    scores, usual = torch.stack([FEATURES, NOISE.flip(0), -FEATURES.square()], 1), np.ones(3)
    precision = np.linalg.inv(1.5**2 * np.eye(3) + 0.5**2)

    def loss(theta):
        likelihood = log_softmax(np.exp(theta) @ scores.numpy(), axis=1)[ROWS, CLASSES].sum()
        return theta @ precision @ theta / 2 - likelihood

    fit, best = fit_weights(scores, CLASSES, torch.tensor(usual)), minimize(loss, np.zeros(3))
    assert fit.loss == pytest.approx(best.fun, abs=1e-3)
    assert fit.weights.numpy() == pytest.approx(np.exp(best.x), rel=0.02)
    assert fit.weights[0] > 4 * fit.weights[1:].max()
