"""The cold start: with no labels there is nothing to interpolate, so cover the pool."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from al_lightning.interpolation.distances import distances
from al_lightning.selectors.base import Picks
from al_lightning.selectors.clustering import k_means
from al_lightning.selectors.maximin.kernel_space import KernelSpace
from al_lightning.selectors.maximin.sampling import NearCopies, draw, stage_size

_NEIGHBOURS = 8  # points averaged in one smoothing, the point itself included
_POINTS_PER_SMOOTHING = 20  # larger clusters bear more smoothing


class ColdStart:
    """Clusters the pool, and picks the example nearest to the mean of each cluster.

    Points are first averaged with their neighbours, again and again. That draws each into the core
    of its group, so clusters are cut where the pool is thin, and an outlier gets none of its own.
    A pick's score is its cluster's share of the pool, times the kernel between it and the mean.
    """

    def __init__(self, space: KernelSpace, size: int, generator: torch.Generator | None) -> None:
        self._space, self._size, self._generator = space, size, generator

    def scores(self) -> Tensor:
        """Return each row's score as the only pick, for which the pool is one cluster."""
        space = self._space
        _, points, _, originals = self._sample()
        mean = points[originals].mean(dim=0, keepdim=True)
        return space.map(
            lambda rows: space.kernel(space.points(rows), mean)[:, 0],
            space.pool.unlabeled,
            columns=1,
        )

    def first_picks(self, count: int) -> Picks:
        """Return at least one pick and at most ``count``, best first."""
        rows, points, between, originals = self._sample()
        count = min(count, len(originals), stage_size(self._size))
        rows, points = rows[originals], points[originals]
        anchors = self._smoothed(points, between[originals][:, originals], count)
        cluster = k_means(anchors, count, self._generator, attempts=min(4, 1 + 64 // count))
        is_member = cluster.unique()[:, None] == cluster
        sizes = is_member.sum(dim=1)
        means = is_member.to(points) @ points / sizes[:, None]
        gaps = distances(means, points, self._space.kernel.p).masked_fill_(~is_member, torch.inf)
        gaps, nearest = gaps.min(dim=1)
        scores, order = (self._space.kernel.of_(gaps) * sizes / len(rows)).sort(descending=True)
        return Picks(rows[nearest[order]], scores)

    def _sample(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return rows, their points and distances, and a position for each group of near-copies."""
        pool = self._space.pool
        mass = torch.ones_like(pool.unlabeled, dtype=pool.dtype)
        rows = draw(pool, pool.unlabeled, mass, self._size, pool.labeled, self._generator).rows
        points = self._space.points(rows)
        between = distances(points, points, self._space.kernel.p)
        copies = NearCopies.among(between)
        is_copy = (copies.mask & (rows[copies.nearest] < rows[:, None])).any(dim=1)
        return rows, points, between, (~is_copy).nonzero()[:, 0]

    def _smoothed(self, points: Tensor, between: Tensor, clusters: int) -> Tensor:
        per_cluster = len(points) // clusters
        count = min(_NEIGHBOURS, 1 + per_cluster // 2, 1 + len(points) // 32)
        neighbours = between.topk(count, largest=False).indices
        points = points - points.mean(dim=0)
        for _ in range(min(max(2, round(per_cluster / _POINTS_PER_SMOOTHING)), 10)):
            points = self._space.scaled(_mean_of_rows(points, neighbours))
        return points


def _mean_of_rows(points: Tensor, rows: Tensor) -> Tensor:
    """Return ``points[rows].mean(dim=1)``, without the gathered copy where that is possible."""
    if points.is_mps:  # older releases of torch have no `embedding_bag` there
        return points[rows].mean(dim=1)
    return embedding_bag(rows, points, mode="mean")
