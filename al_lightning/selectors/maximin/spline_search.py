"""MaxiMin on a line with two classes, where the ReLU head is a spline and every score is exact."""

import torch
from torch import Tensor

from al_lightning.interpolation.spline import Spline, gaps
from al_lightning.selectors.base import Picks
from al_lightning.selectors.clustering import farthest_first
from al_lightning.selectors.maximin.uncertainty_weights import UncertaintyWeights
from al_lightning.selectors.pool import Pool


def spline_scores(pool: Pool, score: str) -> Tensor:
    """Return the score of each unlabelled row, in float64 on the CPU."""
    line = _line(pool)
    x, order = line[pool.unlabeled.cpu()].sort()
    if len(pool.labeled) == 0:
        return torch.zeros_like(x)
    spline = Spline(line[pool.labeled.cpu()], 2 * pool.labels.cpu().double() - 1)
    cost, shift = spline.easiest_label(x)
    if score == "norm":
        scores = cost
    elif score == "data":
        scores = shift.square() * (1 + spline.hat_mass(x, torch.ones_like(x))) / len(x)
    else:
        if pool.logits is None:
            g = w = 1 - spline(x).abs()
        else:
            g, w = (
                each[pool.unlabeled].cpu().double()[order] for each in UncertaintyWeights.of(pool)
            )
        scores = g * shift.square() * spline.hat_mass(x, g * w)
    if len(pool.pending):
        left = _room(line[pool.taken.cpu()].sort().values, x)
        scores = (scores * left / _room(spline.knots, x)).where(left * scores > 0, 0.0)
    return scores[order.argsort()]


def spline_picks(pool: Pool, score: str, count: int, generator: torch.Generator) -> Picks:
    """Pick the two ends, then by score while one is above 0, and then the farthest points.

    A pick, like a pending row, has no label yet, so it discounts its neighbours' scores by the
    room that it takes.
    """
    order = torch.randperm(len(pool.unlabeled), generator=generator)  # breaks ties
    line = _line(pool)
    x, knots = line[pool.unlabeled.cpu()][order], line[pool.taken.cpu()].sort().values
    initial = spline_scores(pool, score)[order]
    worth = (initial / _room(knots, x)).where(initial > 0, 0.0) if len(knots) else initial
    picks: list[int] = []
    scores = torch.zeros(count, dtype=x.dtype)
    while len(picks) < count:
        if len(knots) == 0 or x.min() < knots[0]:
            pick = x.argmin()
        elif x.max() > knots[-1]:
            pick = x.argmax()
        else:
            best, pick = (worth * _room(knots, x)).max(dim=0)
            if best <= 0:
                break
            scores[len(picks)] = best
        picks.append(int(pick))
        knots = torch.cat([knots, x[pick, None]]).sort().values
    at = gaps(knots, x)
    nearest = at.left.minimum(at.right).where(at.inside, 0.0)
    nearest[picks] = -1
    picks += farthest_first(x[:, None], nearest, count - len(picks)).tolist()
    rows = pool.unlabeled[order[picks]]
    return Picks(rows, scores.to(pool.dtype).to(rows.device))


def _line(pool: Pool) -> Tensor:
    return pool.features[:, 0].cpu().double()


def _room(knots: Tensor, points: Tensor) -> Tensor:
    """a a′ / (a + a′): the variance of a Brownian path that is pinned at the knots."""
    at = gaps(knots, points)
    return (at.left * (at.right / (at.left + at.right))).where(at.inside, 0.0)
