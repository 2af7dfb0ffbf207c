"""The sources of an opinion on each example's class.

A source gives a score per class, which is higher for a likelier one. For the judged labels it also
gives the scores that it would have given without that label, so that it can be tested on them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from al_lightning.interpolation.distances import BLOCK
from al_lightning.propagation.graph import Graph
from al_lightning.propagation.sphere import Sphere, sample
from al_lightning.selectors.pool import Pool

JUDGED = 256  # labels that test the sources
_FITTED = 4096  # labels that a regression is fitted to, which bounds its cubic cost
_SURVEY = 4096  # rows that give a score's mean over the pool
_DIMENSIONS = 512
_RIDGE, _SMOOTHED_RIDGE = 0.03, 0.1
_HEAD_FITTED, _FOLDS, _HEAD_STEPS, _HEAD_RIDGE = 1024, 8, 30, 0.01
_RETURN, _RETURN_NODES = 0.01, 3000  # 1 − α up to that many nodes. Larger graphs need longer walks

Points = Callable[[Tensor], Tensor]  # rows of the pool -> points of unit length


class Labels(NamedTuple):
    """A pool's labels. The first ``judged`` of them test the sources."""

    rows: Tensor
    classes: Tensor
    judged: int
    num_classes: int

    @classmethod
    def of(cls, pool: Pool, indices: Tensor, *, cannot_judge: Tensor) -> "Labels":
        """Shuffle the labels by their ``indices``, so that the first few stand for all."""
        order = (indices * 2654435761 % 2**32 + cannot_judge * 2**32).argsort().to(pool.labeled)
        judged = min(int((~cannot_judge).sum()), JUDGED)
        return cls(pool.labeled[order], pool.labels[order], judged, pool.num_classes)


class Source(NamedTuple):
    scores: Callable[[Tensor], Tensor]  # rows of the pool -> [rows, K]
    held_out: Tensor  # [judged, K]


class Placed(NamedTuple):
    """A graph, and how it lies in the pool."""

    graph: Graph
    positions: Tensor  # of each row of the pool, among the features that the graph was built on
    indices: Tensor  # of each node, in the data set

    def at(self, rows: Tensor, values: Tensor) -> Tensor:
        return self.graph.at(self.positions[rows], values)

    def points(self, rows: Tensor) -> Tensor:
        return self.at(rows, self.graph.points)

    def source(self, scores: Tensor, held_out: Tensor) -> Source:
        """Turn the nodes' ``scores`` into a source, scaled by the graph's fidelity."""
        fidelity = self.graph.fidelity(scores.shape[1])
        return Source(partial(self.at, values=scores.mul_(fidelity)), held_out * fidelity)


def class_counts(labels: Labels, dtype: torch.dtype) -> Source:
    """The logarithm of each class's number of labels, plus one.

    The other sources treat all classes as equally common, so this one corrects them.
    """
    counts = labels.classes.bincount(minlength=labels.num_classes).to(dtype)
    without = counts - one_hot(labels.classes[: labels.judged], labels.num_classes)
    return Source(lambda rows: counts.log1p().expand(len(rows), -1), without.log1p())


def feature_points(pool: Pool) -> Points:
    """The pool's features on the sphere, with more of their detail than a graph keeps."""
    sphere = partial(Sphere(pool.features, _DIMENSIONS), pool.features)
    if len(pool) > _SURVEY:
        return sphere
    return sphere(torch.arange(len(pool), device=pool.features.device)).__getitem__


def feature_regression(points: Points, size: int, labels: Labels) -> Source:
    """Kernel regression on the features of a pool of ``size`` rows."""
    survey = points(sample(size, _SURVEY, labels.rows.device))
    predict, held_out = _regression(points(labels.rows[:_FITTED]), labels, survey, _RIDGE)
    return Source(lambda rows: predict(points(rows)), held_out)


def linear_head(points: Points, labels: Labels) -> Source:
    """Logistic regression on the features. It is what the labels alone would teach a last layer.

    It is fitted to all labels, and at once to several folds that each lack some judged ones.
    """

    def design(rows: Tensor) -> Tensor:
        return pad(points(rows), (0, 1), value=1.0)

    x = design(labels.rows[:_HEAD_FITTED])
    judged = torch.arange(labels.judged, device=x.device)
    is_fitted = x.new_ones(len(x), _FOLDS + 1, 1)
    is_fitted[judged, judged % _FOLDS] = 0.0
    targets = one_hot(labels.classes[: len(x)], labels.num_classes).to(x.dtype).unsqueeze(1)
    weights = _logistic(x, targets, is_fitted)
    held_out = torch.tensordot(x[judged], weights, dims=1)[judged, judged % _FOLDS]
    return Source(lambda rows: design(rows) @ weights[:, -1], held_out)


def _logistic(x: Tensor, targets: Tensor, is_fitted: Tensor) -> Tensor:
    """Return ``[d, fits, K]`` weights, by Nesterov's method under Böhning's bound on curvature."""
    lengths, axes = (t.to(x) for t in torch.linalg.svd(x.cpu().double(), full_matrices=False)[1:])
    z, rates = x @ axes.T, 1 / (lengths.square() / 2 + _HEAD_RIDGE).view(-1, 1, 1)
    now = ahead = x.new_zeros(len(lengths), is_fitted.shape[1], targets.shape[2])
    for step in range(_HEAD_STEPS):
        errors = (torch.tensordot(z, ahead, dims=1).softmax(dim=2) - targets) * is_fitted
        gradient = torch.tensordot(z.T, errors, dims=1) + _HEAD_RIDGE * ahead
        before, now = now, ahead - rates * gradient
        ahead = now + step / (step + 3) * (now - before)
    return torch.tensordot(axes.T, now, dims=1)


def smoothed_regression(view: Placed, labels: Labels) -> Source:
    """Kernel regression on features that were first averaged over the graph."""
    points = view.graph.smoothed_points
    known = normalize(view.at(labels.rows[:_FITTED], points))
    survey = points[sample(len(points), _SURVEY, points.device)]
    predict, held_out = _regression(known, labels, survey, _SMOOTHED_RIDGE)
    return view.source(predict(points), held_out)


def spreading(view: Placed, labels: Labels) -> Source:
    """Label spreading (Zhou et al., 2004), with the same total for each class.

    Spreading is linear. So each judged label is spread on its own, and leaving it out is a sum
    over the others. The remaining labels are spread class by class.
    """
    graph, judged, device = view.graph, labels.judged, labels.rows.device
    pooled, columns = labels.classes[judged:].unique(return_inverse=True)
    columns = torch.cat([torch.arange(judged, device=device), judged + columns])
    owners = one_hot(torch.cat([labels.classes[:judged], pooled]), labels.num_classes)
    spread = graph.place(view.positions[labels.rows], columns, len(owners))
    alpha = 1 - _RETURN * min(1.0, _RETURN_NODES / len(spread)) ** 0.5
    spread = graph.smooth_(spread.div_(graph.degrees.sqrt()), alpha).clamp_(min=0)
    owners, mass = owners.to(spread.dtype), spread.sum(dim=0)
    others = 1 - torch.eye(judged, len(owners)).to(spread)

    def shares(votes: Tensor, totals: Tensor) -> Tensor:
        return normalize(votes / totals.where(totals > 0, 1.0), p=1, eps=1e-30)

    scores = shares(spread @ owners, mass @ owners)
    at_judged = view.at(labels.rows[:judged], spread) * others
    held_out = shares(at_judged @ owners, (others * mass) @ owners)
    return view.source(scores, held_out)


def model_opinion(pool: Pool, labels: Labels, regression: Source) -> Source:
    """The model's logits, on the scale of the regression's scores.

    They are also scaled by how far they beat chance on the labels, so that an untrained model says
    nothing. ``held_out`` is only true for labels that the model was not trained on.
    """
    logits = pool.logits
    assert logits is not None
    survey = sample(len(pool), _SURVEY, logits.device)
    unit = float(logits[survey].abs().amax(dim=1).median()) or 1.0

    def relative(rows: Tensor) -> Tensor:
        z = logits[rows].to(pool.dtype) / unit
        return z.sub_(z.amax(dim=1, keepdim=True)).clamp_(min=-1e9)

    # The gap to the runner-up sets the scale, as classes without a label may have any low logit.
    ours, theirs = (_margin(scores(survey)) for scores in (regression.scores, relative))
    rows, classes = labels.rows[:_FITTED], labels.classes[:_FITTED]
    guesses = logits[rows].argmax(dim=1)
    shares = guesses.bincount(minlength=labels.num_classes) / len(guesses)
    right, chance = float((guesses == classes).float().mean()), float(shares[classes].mean())
    skill = max(0.0, right - chance) / (1 - chance) if chance < 1 else 0.0
    scale = ours / theirs if theirs > 0 else 0.0

    def scores(rows: Tensor) -> Tensor:
        return relative(rows).mul_(scale).clamp_(min=-1).mul_(skill)

    return Source(scores, scores(labels.rows[: labels.judged]))


def _margin(scores: Tensor) -> float:
    return float(scores.topk(2).values.diff().neg().mean())


def _regression(
    known: Tensor, labels: Labels, survey: Tensor, ridge: float
) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """Fit the one-hot labels, and subtract from each class its mean score over the ``survey``.

    Without that, a class with more labels, or more central ones, would be favoured everywhere.
    With A = (K + ridge · I)⁻¹ and C = A Y, leaving label i out takes Aᵢ Cᵢ / Aᵢᵢ off C.
    """

    def kernel(points: Tensor) -> Tensor:  # exp(−‖x − y‖ / 2)
        return (points @ known.T).mul_(-0.5).add_(0.5).clamp_(min=0).sqrt_().neg_().exp_()

    step, judged = max(1, BLOCK // max(len(known), labels.num_classes)), labels.judged
    targets = one_hot(labels.classes[: len(known)], labels.num_classes).to(known.dtype)
    gram = kernel(known).fill_diagonal_(1 + ridge)
    inverse = torch.linalg.inv(gram)
    coefficients = inverse @ targets
    typical = torch.stack([kernel(x).sum(dim=0) for x in survey.split(step)]).sum(0) / len(survey)
    means = typical @ coefficients
    residuals = coefficients[:judged] / inverse.diagonal()[:judged, None]
    held_out = (
        targets[:judged] - residuals - means + (inverse[:judged] @ typical)[:, None] * residuals
    )

    def predict(points: Tensor) -> Tensor:
        scores = points.new_empty(len(points), labels.num_classes)
        for block, out in zip(points.split(step), scores.split(step), strict=True):
            torch.addmm(-means, kernel(block), coefficients, out=out)
        return scores

    return predict, held_out
