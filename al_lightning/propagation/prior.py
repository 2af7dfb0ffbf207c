"""Class probabilities that come from elsewhere: a zero-shot model, an LLM or rules."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from al_lightning.interpolation.distances import BLOCK
from al_lightning.numerics.graph import Graph
from al_lightning.numerics.sources import OWN, LabeledRows, PoolGraph, Source
from al_lightning.numerics.sphere import sample

PRIOR, SMOOTHED_PRIOR = ("prior", ""), ("prior", OWN)

_SMOOTHING = 0.7  # α, with which the prior is averaged over the graph
_MIN_CORRELATION = 0.08  # between neighbours. Below it, a prior looks like noise
_COLUMNS = 32  # classes at a time
_STAND_IN_LABELS = 3  # per class, up to which the prior stands in for a missing one
_MIN_MISSING = 1 / 8  # of the classes. The last few are those that the prior is wrong about
_MIN_SKILL = 0.25  # of the way from chance to always right, for a prior to stand in
_FREE_HITS = 2  # right guesses that it is granted, as the first few labels prove little
_STAND_IN_SAMPLE = 8192  # rows among which stand-ins are sought
_FLOOR = 0.01  # of an even share, so that labels can overrule a probability of zero


def check_prior(prior: object, *, size: int, num_classes: int) -> Tensor | None:
    """Return ``prior`` as a tensor, if it holds probabilities or NaN for each example."""
    if prior is None:
        return None
    try:
        table = torch.as_tensor(prior).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"`prior` must be a tensor or array of probabilities, got a {type(prior).__name__} "
            f"that can't be read as one ({error})."
        ) from error
    if table.shape != (size, num_classes):
        raise ValueError(
            f"`prior` has shape {list(table.shape)}, but needs one row per example and one column "
            f"per class: {[size, num_classes]}. Fill a row with NaN where nothing is known."
        )
    start = 0
    for block in table.split(max(1, BLOCK // num_classes)):
        missing = block.isnan()
        faults = {
            "is partly NaN. Make the whole row NaN if nothing is known, or use 0 for a class "
            "that is ruled out": missing & ~missing.all(dim=1, keepdim=True),
            "holds a number outside 0 to 1. If these are logits or scores, pass their softmax": (
                block.float() < 0
            )
            | (block.float() > 1.001),
        }
        for fault, found in faults.items():
            if found.any():
                raise ValueError(f"Row {start + int(found.nonzero()[0, 0])} of `prior` {fault}.")
        start += len(block)
    return table


def _rows(prior: Tensor, indices: Tensor, like: Tensor) -> Tensor:
    """Return rows that sum to 1, or are zero where the prior says nothing."""
    rows = prior[indices.to(prior.device)].to(like.dtype).to(like.device)
    return normalize(rows.nan_to_num_(0.0), p=1)


def prior_sources(
    prior: Tensor, indices: Tensor, view: PoolGraph, labels: LabeledRows
) -> tuple[Source, Source | None]:
    """The prior's logarithm as it was given and, unless it looks like noise, smoothed."""
    like = view.graph.degrees

    def source(shares: Callable[[Tensor], Tensor]) -> Source:
        def scores(rows: Tensor) -> Tensor:
            return shares(rows).add_(_FLOOR / labels.num_classes).log_()

        return Source(scores, scores(labels.rows[: labels.held_out]), 0.25)

    given = source(lambda rows: _rows(prior, indices[rows], like))
    at_nodes = _rows(prior, view.indices, like)
    if _looks_like_noise(at_nodes, view.graph):
        return given, None
    averaged = view.graph.smooth_(at_nodes, _SMOOTHING).clamp_(min=0)
    return given, source(lambda rows: view.at(rows, averaged))


def with_stand_ins(labels: LabeledRows, given: Source, smoothed: Source, size: int) -> LabeledRows:
    """Add the prior's clearest example of each class that has no label yet.

    Otherwise the few classes with a label would spread over the whole pool. This needs a prior
    that the labels bear out, and ends once a class without a label is likely not there at all.
    """
    classes, device = labels.num_classes, labels.rows.device
    is_missing = labels.classes.bincount(minlength=classes) == 0
    is_early = 0 < len(labels.rows) < _STAND_IN_LABELS * classes
    if not (is_early and is_missing.sum() >= _MIN_MISSING * classes):
        return labels
    scores = given.scores(labels.rows)
    top, guesses = scores.max(dim=1)
    right = (guesses == labels.classes)[top > scores.amin(dim=1)]
    share = (int(right.sum()) + _FREE_HITS) / (len(right) + _FREE_HITS)
    if share < _MIN_SKILL + (1 - _MIN_SKILL) / classes:
        return labels
    rows = sample(size, _STAND_IN_SAMPLE, device)
    rows = rows[~torch.isin(rows, labels.rows)]
    if len(rows) == 0:
        return labels
    best = (given.scores(rows) + smoothed.scores(rows)).topk(2)
    margins = torch.zeros(len(rows), classes).to(best.values)
    margins, clearest = margins.scatter_(1, best.indices[:, :1], -best.values.diff()).max(dim=0)
    added = (is_missing & (margins > 0)).nonzero()[:, 0]
    return labels._replace(
        rows=torch.cat([labels.rows, rows[clearest[added]]]),
        targets=torch.cat([labels.targets, one_hot(added, classes).to(labels.targets)]),
    )


def _looks_like_noise(shares: Tensor, graph: Graph) -> bool:
    """Whether the prior is clearly uncorrelated between neighbours, where it speaks of both."""
    known = shares.sum(dim=1)
    means, pairs = shares.sum(dim=0) / known.sum().clamp(min=1), graph.average(known[:, None])[:, 0]
    covariance = variance = 0.0
    for block, mean in zip(shares.split(_COLUMNS, dim=1), means.split(_COLUMNS), strict=True):
        centred = block - known.outer(mean)
        variance += float(centred.square().sum(dim=1) @ pairs)
        covariance += float(graph.average(centred).mul_(centred).sum())
    return variance > 0 and covariance / variance + float(known @ pairs) ** -0.5 < _MIN_CORRELATION
