"""What the votes and the features together say of each example's class."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from al_lightning.numerics.ensemble import Ensemble
from al_lightning.numerics.graph import Graph
from al_lightning.numerics.sources import (
    COUNTS,
    OWN,
    LabeledRows,
    Name,
    PoolGraph,
    Source,
    label_sources,
)
from al_lightning.numerics.sphere import SAMPLE_SIZE, sample
from al_lightning.quality.annotators import Skills, fit, posterior_
from al_lightning.quality.arrays import Floats, Integers, softmax_
from al_lightning.quality.votes import Votes
from al_lightning.selectors.base import full_precision
from al_lightning.selectors.pool import Pool

CPU = torch.device("cpu")

_TURNS = 3  # of fitting the weights and the skills. After one, many right labels look doubtful
_MAX_SPREAD = 1024  # labels, each of which takes a walk over the graph. With more it adds little
_MAX_STACKED = 2**19  # scores of each source, from which its weight is fitted
_MIN_EVIDENCE = 6.0  # log of the likelihood ratio, past which the features are taken to help


@dataclass(frozen=True)
class Belief:
    """The annotators' skills and the ensemble's weights, each fitted to the other."""

    votes: Votes  # whose examples are rows of `features`
    features: Tensor
    skills: Skills
    ensemble: Ensemble
    prior: Floats  # [voted examples, classes]: the ensemble's logits, without the own votes
    truth: Floats  # the same shape: probabilities from both

    @classmethod
    def of_pool(cls, pool: Pool, votes: Any) -> Self:
        """Judge a pool's labels, in ascending order of their rows, beside a sample of the rest."""
        table = Votes.of_pool(pool, votes)
        rows = np.union1d(sample(len(pool), SAMPLE_SIZE, CPU).numpy(), table.examples)
        table = replace(table, examples=rows.searchsorted(table.examples))
        return cls.of(table, pool.features[torch.from_numpy(rows)])

    @classmethod
    def of(cls, votes: Votes, features: Any) -> Self:
        """``features`` is an array or a tensor, with a row for each example number."""
        features = _finite_rows(features)
        if votes.few_are_checked:  # a handful of disputes would make everyone look like a guesser
            skills = Skills.expected(votes)
            truth = posterior_(votes, skills.log_likelihoods(votes), np.log(votes.shares))
        else:
            skills, truth = fit(votes)
        order = np.random.default_rng(0).permutation(len(truth))
        rows, targets = map(torch.from_numpy, (votes.examples[order], truth[order]))
        labels = LabeledRows(rows, targets, held_out=len(rows))
        stacked = order[: max(256, _MAX_STACKED // votes.num_classes)]
        discounts = _discounts(truth.argmax(axis=1))
        with full_precision(CPU):
            sources = _sources(features, labels)
            for _ in range(_TURNS):
                likelihoods = torch.from_numpy(_likelihoods(votes, skills)[stacked])
                ensemble = Ensemble.fit(sources, likelihoods)
                prior = ensemble.held_out_logits().numpy()[order.argsort()]
                prior *= discounts
                skills, truth = fit(votes, prior, skills)
        return cls(votes, features, skills, ensemble, prior, truth)

    def features_help(self) -> bool:
        """Whether the features predict the votes better than the classes' shares, beyond luck."""
        likelihoods = _likelihoods(self.votes, self.skills)
        with_features = (likelihoods * softmax_(self.prior.copy())).sum(axis=1)
        return bool(np.log(with_features / (likelihoods @ self.votes.shares)).sum() > _MIN_EVIDENCE)

    def logits(self, rows: Integers) -> Floats:
        """What the features say of these rows."""
        with full_precision(CPU):
            return self.ensemble.logits(torch.from_numpy(rows)).numpy()


def _sources(features: Tensor, labels: LabeledRows) -> dict[Name, Source]:
    graphs = {}
    if len(labels.rows) <= _MAX_SPREAD:
        graphs[OWN] = PoolGraph.of(Graph(features), torch.arange(len(features)))
    sources = label_sources(features, graphs, labels)
    # A head knows which classes are common too. The counts would add the annotators' bias.
    if ("head", OWN) in sources:
        del sources[COUNTS]
    return sources


def _likelihoods(votes: Votes, skills: Skills) -> Floats:
    """The chance of each example's votes, were it of each class, up to a factor."""
    return posterior_(votes, skills.log_likelihoods(votes), 0)


def _discounts(classes: Integers) -> Floats:
    """``[examples, 1]``: how far the other labels can judge each one.

    None can vouch for a class's only label. That is no cause for doubt while most labels are alone.
    """
    is_alone = np.bincount(classes)[classes] == 1
    return (1 - is_alone * is_alone.mean())[:, None]


def _finite_rows(features: Any) -> Tensor:
    """Return ``[N, d]`` on the CPU, in float32."""
    if not isinstance(features, Tensor):
        features = torch.from_numpy(np.require(features, np.float32, ["C", "W"]))
    x = features.detach().cpu().flatten(1).float()
    is_finite = x.amin(dim=1).isfinite() & x.amax(dim=1).isfinite()
    if not is_finite.all():
        row = int((~is_finite).nonzero()[0])
        raise ValueError(f"The features of example {row} hold NaN or infinity. Fill them in.")
    return x
