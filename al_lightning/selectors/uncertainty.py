"""Uncertainty sampling: the examples of which the network is least sure."""

import warnings
from abc import abstractmethod

import torch
from torch import Tensor
from typing_extensions import override

from al_lightning._checks import check_count
from al_lightning.interpolation.distances import BLOCK
from al_lightning.selectors.base import BaseSelector, Picks, Random, shuffled
from al_lightning.selectors.pool import Pool

_BLOCK = 2**20  # logits per step, so that no copy as large as the pool is made


class _MostUnsure(BaseSelector):
    @override
    def _applies_to(self, task: str) -> bool:
        return task != "regression"  # a predicted number shows no doubt

    @override
    def _pick(self, pool: Pool, count: int, generator: torch.Generator | None) -> Picks:
        if len(pool.labeled) == 0 or (unsure := self._measure(pool)) is None:
            return Random().select_with_scores(pool, count, generator=generator)
        rows = shuffled(pool.unlabeled, generator)  # breaks ties at random
        scores, best = unsure[rows].topk(count)
        return Picks(rows[best], scores)

    @abstractmethod
    def _measure(self, pool: Pool) -> Tensor | None:
        """How unsure the model is of each row, if that is known."""


class Margin(_MostUnsure):
    """Pick the examples whose two likeliest classes are closest in probability.

    This is margin sampling (Scheffer, Decomain and Wrobel, 2001). With no labels or no logits
    there is no margin to go by, and the picks are random. For multi-label it goes by the least
    sure class, and for tokens or pixels by their mean.
    """

    @override
    def _measure(self, pool: Pool) -> Tensor | None:
        if pool.logits is None:
            return None if pool.uncertainty is None else pool.uncertainty.margin
        return doubt(pool.logits)


class Entropy(_MostUnsure):
    """Pick the examples whose predicted class distribution has the most entropy.

    With no labels or no logits there is no prediction to go by, and the picks are random. For
    multi-label it goes by the sum over classes, and for tokens or pixels by their mean.
    """

    @override
    def _measure(self, pool: Pool) -> Tensor | None:
        if pool.logits is None:
            return None if pool.uncertainty is None else pool.uncertainty.entropy
        blocks = pool.logits.split(max(1, BLOCK // pool.num_classes))
        return torch.cat([_entropy(block.to(pool.dtype)) for block in blocks])


class Bald(BaseSelector):
    """Pick the examples on which the model's predictions differ most between masks of its dropout.

    This is BALD (Houlsby et al., arXiv 1112.5745) with Monte Carlo dropout (Gal, Islam and
    Ghahramani, arXiv 1703.02910). The callback runs the passes, and only from the first dropout
    layer on, where the model allows it. With no labels the picks are random. A ``Pool`` of your own
    must be given its ``disagreement``, or the picks are those of ``Entropy``, with a warning.

    Args:
        dropout_passes: How many masks each example gets.
    """

    def __init__(self, *, dropout_passes: int = 20) -> None:
        self.dropout_passes = check_count("dropout_passes", dropout_passes, minimum=2)

    @staticmethod
    def disagreement(logits: Tensor) -> Tensor:
        """Return H(mean p) − mean H(p) in nats, for logits of ``[examples, passes, classes]``.

        >>> Bald.disagreement(torch.tensor([[[99.0, 0.0], [0.0, 99.0]], [[1.0, 0.0], [1.0, 0.0]]]))
        tensor([0.6931, 0.0000])
        """
        # As the mean of KL(p ‖ mean p), which keeps its digits where the two entropies cancel.
        wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
        logs = wide.log_softmax(dim=2).clamp_(min=-80)
        p = logs.exp()
        terms = p * (logs - p.mean(dim=1, keepdim=True).log())
        return terms.sum(dim=2).mean(dim=1).clamp_(min=0)

    @override
    def _pick(self, pool: Pool, count: int, generator: torch.Generator | None) -> Picks:
        if len(pool.labeled) == 0:
            return Random().select_with_scores(pool, count, generator=generator)
        if pool.disagreement is None:
            warnings.warn(
                "This pool has no `disagreement`, so `Bald` goes by entropy. Pass "
                "`Pool(..., disagreement=Bald.disagreement(logits))`, with logits from several "
                "passes with dropout.",
                stacklevel=4,
            )
            return Entropy().select_with_scores(pool, count, generator=generator)
        rows = shuffled(pool.unlabeled, generator)  # breaks ties at random
        scores, best = pool.disagreement[rows].topk(count)
        return Picks(rows[best], scores)


def _entropy(logits: Tensor) -> Tensor:
    p = logits.softmax(dim=1)
    # Older releases of torch have no `entr` on Apple's GPUs.
    return (-p.xlogy(p) if p.is_mps else torch.special.entr(p)).sum(dim=1)


def doubt(logits: Tensor) -> Tensor:
    """Return g = 1 − (p₁ − p₂) per row, from the two largest softmax outputs.

    >>> doubt(torch.tensor([[0.0, 0.0], [50.0, 0.0]])).round()
    tensor([1., 0.])
    """
    dtype = torch.promote_types(logits.dtype, torch.float32)
    blocks = logits.split(max(1, _BLOCK // logits.shape[1]))
    return torch.cat([_doubt(block.to(dtype)) for block in blocks])


def _doubt(logits: Tensor) -> Tensor:
    # With odds o = p / p₁, g = (o₂ + Σ_{k>1} o_k) / (1 + Σ_{k>1} o_k). Unlike 1 − (p₁ − p₂), this
    # does not round to zero for a confident network, whose examples must still be ranked.
    top, where = logits.max(dim=1, keepdim=True)
    odds = (logits - top).exp_().scatter_(1, where, 0.0)
    others = odds.sum(dim=1)
    return (odds.amax(dim=1) + others) / (1 + others)
