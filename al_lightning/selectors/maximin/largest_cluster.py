"""The default score for regression: the farthest point of the region that is least covered.

This is LCMD (Holzmüller et al., arXiv 2203.09410). A regressor's errors are largest at outlying
points, which the look-ahead passes over by design.
"""

import torch
from torch import Tensor

from al_lightning.interpolation.distances import distances
from al_lightning.selectors.base import Picks
from al_lightning.selectors.maximin.kernel_space import KernelSpace
from al_lightning.selectors.maximin.sampling import draw

_SAMPLE = 8  # times the reference size, since nothing here grows with the sample's square


class LargestClusterSearch:
    """Each point belongs to its nearest label, and a cluster's size is its Σ distance².

    score(u) = the size of u's cluster · u's distance² / the largest distance² in that cluster.
    """

    def __init__(self, space: KernelSpace, size: int, generator: torch.Generator | None) -> None:
        self._space, self._size, self._generator = space, _SAMPLE * size, generator

    def scores(self) -> Tensor:
        """Return the score of each unlabelled row."""
        pool = self._space.pool
        return _scores(*self._nearest(pool.unlabeled, pool.taken), len(pool.taken))

    def stage(self, rows: Tensor, taken: Tensor, count: int) -> Picks:
        """Pick up to ``count`` of ``rows``, given that ``taken`` are labelled or picked."""
        space = self._space
        even = torch.ones_like(rows, dtype=space.pool.dtype)
        rows, weights = draw(space.pool, rows, even, self._size, taken, self._generator)
        if len(rows) == 0:
            return Picks(rows, weights)
        points, (squares, owner) = space.points(rows), self._nearest(rows, taken)
        picks, scores = [], []
        for cluster in range(len(taken), len(taken) + min(count, len(rows), self._size // _SAMPLE)):
            score, pick = _scores(squares, owner, cluster).max(dim=0, keepdim=True)
            picks.append(pick)
            scores.append(score)
            new = (points - points[pick]).norm(p=space.kernel.p, dim=1).square_()
            owner, squares = owner.where(squares <= new, cluster), squares.minimum(new)
        best, best_scores = torch.cat(picks), torch.cat(scores)
        return Picks(rows[best[best_scores > 0]], best_scores[best_scores > 0])

    def _nearest(self, rows: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's squared distance to the nearest of ``taken``, and that one's position."""
        space, labeled = self._space, self._space.points(taken)
        found = [
            distances(space.points(block), labeled, space.kernel.p).min(dim=1)
            for block in space.blocks(rows, len(taken))
        ]
        return torch.cat([f.values for f in found]).square_(), torch.cat([f.indices for f in found])


def _scores(squares: Tensor, owner: Tensor, clusters: int) -> Tensor:
    sizes = squares.new_zeros(clusters).index_add_(0, owner, squares)
    farthest = squares.new_zeros(clusters).scatter_reduce_(0, owner, squares, "amax")
    return (sizes[owner] * (squares / farthest[owner])).nan_to_num_(0.0)
