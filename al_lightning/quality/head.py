"""The regularisation of a linear head, tuned from the labels."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from al_lightning.quality.arrays import Floats, Integers, as_array, folds, softmax_, some
from al_lightning.quality.belief import Belief
from al_lightning.quality.geometry import ANCHORS, principal_axes, read
from al_lightning.quality.suspects import belief_about

if TYPE_CHECKING:
    from al_lightning.selectors.pool import Pool

# Precisions are in units of the features' mean squared length. At 1, a logit moves by about 1.
_TRIED = (1 / 2, 1 / 8, 1 / 32, 1 / 128, 1 / 512)
_HOLD = 16.0  # the labels have had their say, until there are many more
_FOLDS, _MOST_TUNED = 4, 1024
_STEPS = 25


class HeadPrior(NamedTuple):
    """Where a head starts. Its mean loss gains ``strength`` / 2 × its squared distance from it."""

    weight: Floats  # [classes, d]
    bias: Floats
    strength: float


def tune_head(pool: "Pool", *, robust: bool = False, votes: Any = None) -> HeadPrior:
    """Say where a linear head on ``pool.features`` should start, and how near it should stay.

    Args:
        robust: By default the head is drawn towards 0, as strongly as predicts held-out labels
            best. With ``True`` it is drawn towards what the labels and the unlabelled examples say
            together, in which a wrong label has little say.
        votes: ``[V, 3]``: row of the pool, annotator and class. Only ``robust`` uses them.
    """
    labeled, labels = as_array(pool.labeled), as_array(pool.labels)
    centre = np.zeros((pool.features.shape[1] + 1, pool.num_classes), np.float32)
    if len(labeled) < _FOLDS:
        return HeadPrior(centre[:-1].T, centre[-1], 0.0)
    kept = some(len(labeled), _MOST_TUNED)
    x = _design(pool, labeled[kept])
    unit = float(np.square(x).sum(axis=1).mean())
    if robust:
        centre, precision = _distil(pool, belief_about(pool, votes=votes), unit), _HOLD * unit
    else:
        precision = _cross_validate(x, labels[kept], centre, unit)
    return HeadPrior(centre[:-1].T.copy(), centre[-1], precision / len(labeled))


def _distil(pool: "Pool", belief: Belief, unit: float) -> Floats:
    """Copy the experts over the pool, and then fit the labels, as far as detail has paid off.

    Detail is discounted, since it also pays off by predicting the mistakes that people share.
    """
    detail = belief.experts.detail(belief.weights)
    anchors = belief.experts.geometry.rows
    weights = belief.weights.copy()
    weights[0] *= detail
    targets = softmax_(np.tensordot(weights, belief.experts.scores(anchors, leave_out=False), 1))
    zero = np.zeros((pool.features.shape[1] + 1, pool.num_classes), np.float32)
    precision = unit * max(_TRIED[-2], (1 - detail**2) ** 2 * 4 / pool.num_classes)
    copy = logistic(_design(pool, anchors), targets, zero, precision * len(anchors) / ANCHORS)
    kept = some(len(belief.truth), ANCHORS)
    x = _design(pool, belief.votes.examples[kept])
    return logistic(x, belief.truth[kept], copy, unit / max(detail, 0.2) ** 3)


def logistic(x: Floats, targets: Floats, centre: Floats, precision: float) -> Floats:
    """Minimise the summed cross-entropy of ``x @ w`` plus ``precision`` · ‖w − centre‖² / 2."""
    # In these coordinates the curvature is about even, so that a few steps are enough.
    basis = principal_axes(x)
    basis /= np.sqrt(np.square(x @ basis).sum(axis=0) / targets.shape[1] + precision)
    z, offset, norms = x @ basis, x @ centre, np.square(basis).sum(axis=0)[:, None]

    def loss(flat: Floats) -> tuple[float, Floats]:
        v = flat.reshape(len(norms), -1).astype(np.float32)
        p, pull = softmax_(offset + z @ v), precision * norms * v
        value = (v * pull / 2).sum(dtype=float) - (targets * np.log(p)).sum(dtype=float)
        return value, (z.T @ (p - targets) + pull).ravel().astype(float)

    start = np.zeros(len(norms) * targets.shape[1])
    options = {"maxiter": _STEPS, "maxcor": 5, "ftol": 1e-4}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return centre + basis @ found.x.reshape(len(norms), -1).astype(np.float32)


def _cross_validate(x: Floats, labels: Integers, zero: Floats, unit: float) -> float:
    """Weaken the penalty for as long as held-out labels grow likelier."""
    targets = np.eye(zero.shape[1], dtype=np.float32)[labels]
    best, chosen = np.inf, _TRIED[0]
    for tried in _TRIED:
        loss = 0.0
        for held in folds(len(x), _FOLDS):
            rest = np.delete(np.arange(len(x)), held)
            w = logistic(x[rest], targets[rest], zero, tried * unit)
            rows = held[np.isin(labels[held], labels[rest])]  # nothing predicts an unseen class
            loss -= (targets[rows] * np.log(softmax_(x[rows] @ w))).sum()
        if loss >= best:
            break
        best, chosen = loss, tried
    return chosen * unit


def _design(pool: "Pool", rows: Integers) -> Floats:
    return np.hstack([read(pool.features, rows), np.ones((len(rows), 1))], dtype=np.float32)
