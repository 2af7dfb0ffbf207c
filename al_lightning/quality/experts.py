"""What the features say of each example's class, without that example's own label.

Three experts give scores: a kernel on the features, a kernel on the features diffused over the
pool, and the clusters that the first two find in the pool. Each earns its weight from the labels,
so one that doesn't suit the data falls silent.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from al_lightning.quality.arrays import Floats, Integers, blocks, folds, softmax_, some
from al_lightning.quality.geometry import ANCHORS, Diffusion, Geometry
from al_lightning.quality.ridge import KernelRidge

_MOST_FITTED = 10_000  # examples; the others are left out already
_FOLDS = 10
_LEADING = 192  # principal components in which clusters are sought
_SHARPEN = 2.0  # wrong labels make the kernels unsure, and would blur the clusters together
_SHRINK = 0.7  # of the mean variance, added to each
_ALIKE = 2  # the experts err alike, so a difference between their weights is poorly known
_MOST_WEIGHED = 2**19  # scores per expert from which its weight is fitted


@dataclass(frozen=True)
class Experts:
    geometry: Geometry
    diffusion: Diffusion | None
    ridges: list[KernelRidge]
    clusters: Floats
    rows: Integers  # those fitted, ascending
    left_out: Floats  # [experts, rows, classes]

    @classmethod
    def fit(cls, geometry: Geometry, rows: Integers, targets: Floats, likelihoods: Floats) -> Self:
        """Fit to the class probabilities ``targets`` of ``rows``, which must ascend.

        ``likelihoods`` holds the chance of each row's votes, were it of each class.
        """
        fitted = some(len(rows), _MOST_FITTED)
        rows, targets, likelihoods = rows[fitted], targets[fitted], likelihoods[fitted]
        # Once labels outnumber the anchors, the walk has nothing to add.
        diffusion = Diffusion.of(geometry.anchors) if len(rows) <= ANCHORS else None
        points = geometry.points(rows)
        centred = targets - 1 / targets.shape[1]
        ridges = [KernelRidge.fit(space, centred) for space in _spaces(points, diffusion)]
        left_out = [ridge.left_out for ridge in ridges]
        weights = weigh(np.stack(left_out), likelihoods)

        anchors = geometry.anchors[:, :_LEADING]
        centre = anchors.mean(axis=0)
        anchors = anchors - centre
        scatter = anchors.T @ anchors
        spaces = [geometry.anchors] + ([diffusion.of_anchors] if diffusion else [])
        kernels = [ridge.kernel(space) for ridge, space in zip(ridges, spaces, strict=True)]

        def clusters(without: Integers | None) -> Floats:
            parts = zip(_SHARPEN * weights, kernels, ridges, strict=True)
            scores = np.sum([k @ (w * ridge.weights(without)) for w, k, ridge in parts], axis=0)
            # NumPy reduces short rows faster if the columns are contiguous.
            return _discriminant(anchors, centre, scatter, softmax_(np.asfortranarray(scores)))

        left_out.append(np.empty_like(left_out[0]))
        for fold in folds(len(rows), _FOLDS):
            left_out[-1][fold] = _affine(points[fold], clusters(fold))
        return cls(geometry, diffusion, ridges, clusters(None), rows, np.stack(left_out))

    def detail(self, weights: Floats) -> float:
        """The plain kernel's share of both kernels' say: near 0 if only broad regions matter."""
        say = (weights * self.left_out.std(axis=2).mean(axis=1))[: len(self.ridges)] + 0.01
        return float(say[0] / say.sum())

    def scores(self, rows: Integers, *, leave_out: bool = True) -> Floats:
        """``[experts, rows, classes]``. By default, no row's own votes count for it."""
        experts, _, classes = self.left_out.shape
        scores = np.empty((experts, len(rows), classes), np.float32)
        is_fitted = np.isin(rows, self.rows) & leave_out
        scores[:, is_fitted] = self.left_out[:, self.rows.searchsorted(rows[is_fitted])]
        others = np.flatnonzero(~is_fitted)
        weights = [ridge.weights() for ridge in self.ridges]
        for block in blocks(len(others), max(1024, classes)):
            points = self.geometry.points(rows[others[block]])
            parts = zip(self.ridges, _spaces(points, self.diffusion), weights, strict=True)
            kernels = [ridge.kernel(space) @ w for ridge, space, w in parts]
            scores[:, others[block]] = [*kernels, _affine(points, self.clusters)]
        return scores


def weigh(scores: Floats, likelihoods: Floats) -> Floats:
    """The w ≥ 0 under which softmax(Σ w · scores) makes the votes likeliest."""
    rows = some(len(likelihoods), max(256, _MOST_WEIGHED // likelihoods.shape[1]))
    scores, likelihoods = scores[:, rows].astype(np.float64), likelihoods[rows]
    spreads = scores.std(axis=2).mean(axis=1).clip(1e-3)
    scores = (scores / spreads[:, None, None]).transpose(0, 2, 1).reshape(len(scores), -1)
    likelihoods = np.asfortranarray(likelihoods)

    def loss(w: Floats) -> tuple[float, Floats]:
        p = softmax_((w @ scores).reshape(likelihoods.shape, order="F"))
        joint = p * likelihoods
        evidence = joint.sum(axis=1, keepdims=True)
        slope = scores @ (p - joint / evidence).ravel(order="F")
        pull = w + _ALIKE * (w - w.mean())  # a normal prior
        return w @ pull / 2 - np.log(evidence).sum(), pull + slope

    start, bounds = np.full(len(scores), 0.3), [(0, None)] * len(scores)
    found = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6})
    return (found.x / spreads).astype(np.float32)


def _spaces(points: Floats, diffusion: Diffusion | None) -> list[Floats]:
    return [points, diffusion(points)] if diffusion else [points]


def _discriminant(x: Floats, centre: Floats, scatter: Floats, shares: Floats) -> Floats:
    """Linear discriminant analysis of ``x + centre``, which belong to classes in these shares."""
    sizes = shares.sum(axis=0) + 1
    means = shares.T @ x / sizes[:, None]
    within = (scatter - means.T * sizes @ means) / len(x)
    within += (_SHRINK * within.trace() / len(within) + 1e-6) * np.eye(len(within))
    weights = np.linalg.solve(within, means.T)
    return np.vstack([weights, -((means / 2 + centre) * weights.T).sum(axis=1)])


def _affine(points: Floats, weights: Floats) -> Floats:
    return points[:, : len(weights) - 1] @ weights[:-1] + weights[-1]
