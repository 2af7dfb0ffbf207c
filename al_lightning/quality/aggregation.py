"""One label for each example, from several annotators' votes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from al_lightning.quality.annotators import fit
from al_lightning.quality.arrays import Floats, as_array, is_tensor, like, softmax_
from al_lightning.quality.votes import Votes


class Consensus(NamedTuple):
    """The result of ``consensus``.

    Attributes:
        probabilities: ``[examples, classes]``. The largest in a row is the consensus label.
        reliability: ``[annotators]``: the estimated share of each one's answers that are right.
    """

    probabilities: Any
    reliability: Any


def consensus(
    votes: Any, *, num_classes: int, features: Any = None, known: Mapping[int, int] | None = None
) -> Consensus:
    """Combine several annotators' answers, weighing each annotator by their record.

    Args:
        votes: ``[V, 3]`` integers: example, annotator and class, each numbered from 0. Every row
            counts, so answers without a name can share one annotator.
        num_classes: How many classes there are, voted for or not.
        features: ``[examples, d]``, from a model that was not trained on these votes. Similar
            examples then count as evidence too, as far as the votes bear that out.
        known: The true class of some examples. It overrules their votes, and grades the voters.

    Returns:
        Tensors if ``votes`` or ``features`` is one, and otherwise arrays. An example without votes
        gets what the features say of it, or else the classes' shares.

    >>> votes = [[0, 0, 1], [0, 1, 1], [0, 2, 0], [1, 0, 0], [1, 1, 0], [1, 2, 1], [2, 0, 1],
    ...          [2, 2, 0]]
    >>> result = consensus(votes, num_classes=2)
    >>> result.probabilities.argmax(axis=1), int(result.reliability.argmin())
    (array([1, 0, 1]), 2)
    """
    view = features if features is None or is_tensor(features) else as_array(features)
    if view is not None and (view.ndim < 2 or 0 in view.shape):
        raise ValueError(
            f"`features` must have a row of numbers per example, got shape {list(view.shape)}."
        )
    table = Votes.of(votes, num_classes, size=None if view is None else len(view), known=known)
    size = int(table.examples.max(initial=-1)) + 1 if view is None else len(view)
    belief = None
    if view is not None and len(table.examples):
        from al_lightning.quality.belief import Belief  # which imports torch

        belief = Belief.of(table, view)
    truth = probabilities = belief.truth if belief and belief.features_help() else fit(table)[1]
    if len(truth) < size:
        probabilities = np.full((size, num_classes), table.shares, np.float32)
        probabilities[table.examples] = truth
        if belief is not None:
            others = np.delete(np.arange(size), table.examples)
            probabilities[others] = softmax_(belief.logits(others))
    results = probabilities, _reliability(table, truth)
    return Consensus(*(like(values, votes, features) for values in results))


def _reliability(votes: Votes, truth: Floats) -> Floats:
    """The expected share of right votes, with the crowd's counting as one more."""
    right, who = votes.chances(truth), votes.annotators[votes.annotator]
    crowd = right.sum(dtype=float) / max(1, len(right))
    return ((np.bincount(who, right) + crowd) / (np.bincount(who) + 1)).astype(np.float32)
