"""One opinion on every example: the sum of the sources, each with the weight that it earned."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from al_lightning.interpolation.distances import BLOCK
from al_lightning.propagation import sources
from al_lightning.propagation.sources import Labels, Placed, Source
from al_lightning.propagation.weights import Fit, fit_weights
from al_lightning.selectors.pool import Pool

OWN = "own"  # the view that is the pool's features
Name = tuple[str, str]  # a kind of source, and the view that it uses
PRIOR, SMOOTHED_PRIOR = ("prior", ""), ("prior", OWN)

_SPREAD_CLASSES = 256  # with more, spreading would cost most of the time and add little
_HEAD_CLASSES = 64  # likewise for a linear head
_HEAD_LABELS = 4  # per class. With fewer, a fold lacks too many to test a head fairly
_BENEFIT_OF_DOUBT = 1.0  # log-odds, before any label, that the sources beat the labels alone
_PRIOR_ODDS, _NOISE_ODDS = 0.5, -4.0  # likewise that a prior helps, and one that looks false
# Weights before any label. These four sources give scores between about 0 and 1, and so need a
# factor of log K. The others give logarithms.
_USUAL_PER_LOG = {"features": 1.4, "model": 0.7, "smoothed": 2.0, "spread": 2.8}
_USUAL = {"counts": 0.3, "prior": 0.25, "head": 0.3}


class Tests(NamedTuple):
    """Each source's ``[labels, K]`` scores for labels that it had not seen, and those labels."""

    scores: dict[Name, Tensor]
    classes: Tensor


class Opinion(NamedTuple):
    pool: Pool
    sources: dict[Name, Source]
    weights: dict[Name, float]
    is_trusted: bool  # whether it predicts held-out labels as well as the labels alone, or better

    def blocks(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield some of ``rows`` at a time, with their logits."""
        classes = self.pool.num_classes
        for block in rows.split(max(1, BLOCK // max(512, classes))):
            logits = block.new_zeros(len(block), classes, dtype=self.pool.dtype)
            for name, source in self.sources.items():
                logits.add_(source.scores(block), alpha=self.weights[name])
            yield block, logits

    def logits(self) -> Tensor:
        """Return the logits of the whole pool."""
        pool = self.pool
        table = pool.features.new_empty(len(pool), pool.num_classes, dtype=pool.dtype)
        for block, logits in self.blocks(torch.arange(len(pool), device=table.device)):
            table[block] = logits
        return table


def label_sources(pool: Pool, views: dict[str, Placed], labels: Labels) -> dict[Name, Source]:
    """Return every source that learns from the labels."""
    found = {("counts", ""): sources.class_counts(labels, pool.dtype)}
    if len(labels.rows) == 0:
        return found
    points, classes = sources.feature_points(pool), pool.num_classes
    learnt = {("features", OWN): sources.feature_regression(points, len(pool), labels)}
    if pool.logits is not None:
        learnt["model", OWN] = sources.model_opinion(pool, labels, learnt["features", OWN])
    for name, view in views.items():
        if classes <= _HEAD_CLASSES and len(labels.rows) >= _HEAD_LABELS * classes:
            learnt["head", name] = sources.linear_head(
                points if name == OWN else view.points, labels
            )
        learnt["smoothed", name] = sources.smoothed_regression(view, labels)
        if len(labels.classes.unique()) <= _SPREAD_CLASSES:
            learnt["spread", name] = sources.spreading(view, labels)
    # A class's only label can't be predicted without itself, which says nothing of a source.
    has_peer = (labels.classes.bincount()[labels.classes[: labels.judged]] > 1).unsqueeze(1)
    return found | {name: s._replace(held_out=s.held_out * has_peer) for name, s in learnt.items()}


def weigh(pool: Pool, found: dict[Name, Source], tests: Tests, *, is_learnt: bool) -> Opinion:
    """Give each source the weight that its tests have earned it.

    A prior that doesn't help is left out altogether, so that the run is as it would be without.

    The sum is trusted unless the labels alone do better: their counts, and linear heads. Features
    that are learnt have had pseudo-labels to learn from, so a head on those is no such rival.
    """
    views = sum(kind == "smoothed" for kind, _ in found)

    def usual(kind: str) -> float:
        weight = _USUAL.get(kind) or _USUAL_PER_LOG[kind] * math.log(pool.num_classes + 1)
        return weight / views if kind in ("head", "smoothed", "spread") else weight

    def fit(names: list[Name]) -> Fit:
        held_out = torch.stack([tests.scores[name].cpu().double() for name in names], dim=1)
        return fit_weights(held_out, tests.classes, torch.tensor([usual(k) for k, _ in names]))

    names = list(found)
    best = fit(names)
    if PRIOR in found and len(pool.labeled):
        others = [name for name in names if name not in (PRIOR, SMOOTHED_PRIOR)]
        is_plausible = SMOOTHED_PRIOR in found and not _is_contradicted(tests, PRIOR)
        without = fit(others)
        if without.loss + (_PRIOR_ODDS if is_plausible else _NOISE_ODDS) < best.loss:
            names, best = others, without
    heads = [name for name in names if name[0] == "head" and not (is_learnt and name[1] == OWN)]
    is_trusted = best.loss < fit([("counts", ""), *heads]).loss + _BENEFIT_OF_DOUBT
    weights = dict(zip(names, best.weights.tolist(), strict=True))
    return Opinion(pool, {name: found[name] for name in names}, weights, is_trusted)


def _is_contradicted(tests: Tests, name: Name) -> bool:
    """Whether the true classes score below the average class, by more than a standard error."""
    scores = tests.scores[name].cpu()
    leads = scores[torch.arange(len(scores)), tests.classes.cpu()] - scores.mean(dim=1)
    return bool(leads.sum() < -leads.norm())
