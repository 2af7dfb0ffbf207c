"""Class probabilities that come from elsewhere: a zero-shot model, an LLM or rules."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from al_lightning.interpolation.distances import BLOCK
from al_lightning.propagation.graph import Graph
from al_lightning.propagation.sources import Labels, Placed, Source

_REACH = 0.7
_LEAST_SCALE = 0.1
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


def prior_opinions(prior: Tensor, indices: Tensor, view: Placed, labels: Labels) -> list[Source]:
    """The prior's logarithm, as it was given and after averaging it over the graph.

    Noise differs from one neighbour to the next, which shows before any label. Such a prior is
    scaled down, and has to earn more of its weight.
    """
    like = view.graph.degrees
    at_nodes = _rows(prior, view.indices, like)
    scale = min(1.0, max(_LEAST_SCALE, 2 * _coherence(at_nodes, view.graph)))
    averaged = view.graph.smooth_(at_nodes, _REACH).clamp_(min=0)

    def logarithm(shares: Tensor) -> Tensor:
        return shares.add_(_FLOOR / labels.num_classes).log_().mul_(scale)

    def given(rows: Tensor) -> Tensor:
        return logarithm(_rows(prior, indices[rows], like))

    def smoothed(rows: Tensor) -> Tensor:
        return logarithm(view.at(rows, averaged))

    return [Source(scores, scores(labels.rows[: labels.judged])) for scores in (given, smoothed)]


def _coherence(shares: Tensor, graph: Graph) -> float:
    """The correlation of the prior between neighbours, where it speaks of both."""
    known = shares.sum(dim=1, keepdim=True)
    centred = shares.addmm(
        known, shares.sum(dim=0, keepdim=True) / known.sum().clamp(min=1), alpha=-1
    )
    variance = float(centred.norm(dim=1).square() @ graph.average(known)[:, 0])
    return float(graph.average(centred).mul_(centred).sum()) / variance if variance > 0 else 1.0
