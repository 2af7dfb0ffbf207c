"""How much each example matters to the default score: its doubt, and how rare its class looks."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from al_lightning.selectors.maximin.kernel_space import KernelSpace, some_rows
from al_lightning.selectors.pool import Pool
from al_lightning.selectors.uncertainty import doubt

_LEARNT_MARGIN = 5.0  # the gap between the two largest logits that stands for "learnt"
_LEAST_DOUBT = 1e-6  # keeps every row within a sample's reach
_LEAST_SHARE = 0.05  # of an even share, so that no class weighs over 20 times an average one
_SURVEY = 4096  # rows that give the pool's typical margin, and its classes' shares
_MOST_LABELS = 2048  # labels that the interpolant is fitted to when it stands in for the network


class UncertaintyWeights(NamedTuple):
    """For every row: g, and w = g · Σ over classes of p(class) / the class's share of the pool."""

    doubt: Tensor
    weights: Tensor

    @classmethod
    def of(cls, pool: Pool, space: KernelSpace | None = None) -> "UncertaintyWeights":
        """From the pool's logits or, if it has none, from an interpolant in ``space``."""
        if (given := pool.uncertainty) is not None:
            return cls(given.doubt.to(pool.dtype), given.weights.to(pool.dtype))
        rows = torch.arange(len(pool), device=pool.features.device)
        g, weights = (torch.ones_like(rows, dtype=pool.dtype) for _ in range(2))
        # An untrained network's logits say nothing, and other tasks have none.
        if len(pool.labeled) == 0 or pool.task != "classification":
            return cls(g, weights)
        survey = some_rows(pool, _SURVEY)
        logits = _interpolant(space) if space and pool.logits is None else _network(pool, survey)
        shares = logits(survey).softmax(dim=1).mean(dim=0) * pool.num_classes
        rarity = 1 / (shares + _LEAST_SHARE)
        for block in rows.split(max(64, 2**18 // pool.num_classes)):
            z = logits(block)
            g[block] = doubt(z).clamp_(min=_LEAST_DOUBT)
            weights[block] = z.softmax(dim=1) @ rarity
        return cls(g, weights.mul_(g))


def _network(pool: Pool, survey: Tensor) -> Callable[[Tensor], Tensor]:
    """The logits of given rows, at a temperature that undoes over- and underconfidence.

    They are scaled to give a typical labelled example a fixed margin, as an interpolant's would
    be. If the pool's typical margin is wider still, that sets the scale.
    """
    logits = pool.logits
    assert logits is not None
    margins = [
        logits[rows].to(pool.dtype).topk(2).values.diff().neg().median()
        for rows in (pool.labeled[-_SURVEY:], survey)
    ]
    margin = torch.maximum(*margins)
    scale = torch.where(margin > 1e-12, _LEARNT_MARGIN / margin, 1.0)
    return lambda rows: logits.index_select(0, rows).to(pool.dtype).mul_(scale)


def _interpolant(space: KernelSpace) -> Callable[[Tensor], Tensor]:
    """f at given rows, in place of logits and scaled in the same way."""
    pool = space.pool
    some = slice(None, None, math.ceil(len(pool.labeled) / _MOST_LABELS))
    f = space.fit(pool.labeled[some], pool.labels[some])
    scale = _LEARNT_MARGIN * math.sqrt(1 - 1 / pool.num_classes)
    return lambda rows: scale * torch.cat([f(space.points(b)) for b in space.blocks(rows, 1)])
