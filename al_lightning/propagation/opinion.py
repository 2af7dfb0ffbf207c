"""One opinion on every example: the sum of the sources, each with the weight that it earned."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from al_lightning.interpolation.distances import BLOCK
from al_lightning.propagation import sources
from al_lightning.propagation.sources import Labels, Placed, Source
from al_lightning.propagation.weights import fit_weights
from al_lightning.selectors.pool import Pool

OWN = "own"  # the view that is the pool's features
Name = tuple[str, str]  # a kind of source, and the view that it uses

_SPREAD_CLASSES = 256  # with more, spreading would cost most of the time and add little
_BENEFIT_OF_DOUBT = 1.0  # log-odds, before any label, that the sources beat guessing
# Weights before any label. These four sources give scores between about 0 and 1, and so need a
# factor of log K. The others give logarithms.
_USUAL_PER_LOG = {"features": 1.4, "model": 0.7, "smoothed": 2.0, "spread": 2.8}
_USUAL = {"counts": 0.3, "prior": 0.4}


class Tests(NamedTuple):
    """Each source's ``[labels, K]`` scores for labels that it had not seen, and those labels."""

    scores: dict[Name, Tensor]
    classes: Tensor


class Opinion(NamedTuple):
    pool: Pool
    sources: dict[Name, Source]
    weights: dict[Name, float]
    is_trusted: bool  # whether it predicts held-out labels as well as the class counts, or better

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
    learnt = {("features", OWN): sources.feature_regression(pool, labels)}
    if pool.logits is not None:
        learnt["model", OWN] = sources.model_opinion(pool, labels, learnt["features", OWN])
    for name, view in views.items():
        learnt["smoothed", name] = sources.smoothed_regression(view, labels)
        if len(labels.classes.unique()) <= _SPREAD_CLASSES:
            learnt["spread", name] = sources.spreading(view, labels)
    # A class's only label can't be predicted without itself, which says nothing of a source.
    has_peer = (labels.classes.bincount()[labels.classes[: labels.judged]] > 1).unsqueeze(1)
    return found | {name: s._replace(held_out=s.held_out * has_peer) for name, s in learnt.items()}


def weigh(pool: Pool, found: dict[Name, Source], tests: Tests) -> Opinion:
    """Give each source the weight that its tests have earned it."""
    views = sum(kind == "smoothed" for kind, _ in found)

    def usual(kind: str) -> float:
        if kind in _USUAL:
            return _USUAL[kind]
        shared_by = views if kind in ("smoothed", "spread") else 1
        return _USUAL_PER_LOG[kind] * math.log(pool.num_classes + 1) / shared_by

    fit, blind = (
        fit_weights(
            torch.stack([tests.scores[name].cpu().double() for name in names], dim=1),
            tests.classes,
            torch.tensor([usual(kind) for kind, _ in names]),
        )
        for names in (list(found), [("counts", "")])
    )
    weights = dict(zip(found, fit.weights.tolist(), strict=True))
    return Opinion(pool, found, weights, fit.loss < blind.loss + _BENEFIT_OF_DOUBT)
