"""Diversity sampling: batches that spread over the pool, some of them weighted by uncertainty."""

import torch
from torch import Tensor
from typing_extensions import override

from al_lightning._checks import check_count
from al_lightning.interpolation.distances import BLOCK, distances, squared_distances
from al_lightning.selectors.base import BaseSelector, Picks, shuffled, unscored
from al_lightning.selectors.clustering import (
    Coverage,
    distance_to,
    gaussian_,
    in_proportion,
    k_means,
)
from al_lightning.selectors.maximin.kernel_space import KernelSpace
from al_lightning.selectors.pool import Pool
from al_lightning.selectors.uncertainty import doubt

_SAMPLE = 20_000  # unlabelled rows that TypiClust clusters, unless the batch needs more
_MOST_CLUSTERS = 2_000


class CoreSet(BaseSelector):
    """Pick the example farthest from every labelled or picked one, and repeat.

    This is greedy k-centre (Sener and Savarese, arXiv 1708.00489). With no labels the first pick
    is random. It holds one copy of the features.

    >>> line = torch.linspace(0, 1, 9).unsqueeze(1)
    >>> CoreSet().select(Pool(line, labeled=[0], labels=[0], num_classes=2), 2)
    tensor([8, 4])
    """

    @override
    def _applies_to(self, task: str) -> bool:
        return True

    @override
    def _pick(self, pool: Pool, count: int, generator: torch.Generator | None) -> Picks:
        rows = shuffled(pool.unlabeled, generator)  # breaks ties at random
        points = _rescaled(pool, torch.cat([rows, pool.taken]), centre=True)
        points, known = points[: len(rows)], points[len(rows) :]
        norms = torch.linalg.vector_norm(points, dim=1).square()
        nearest = torch.full_like(norms, torch.inf)
        if len(known):
            nearest = distance_to(known, points).square()
        picks = []
        for _ in range(count):
            # Of shape [1]: indexing with a scalar would wait for the device to hand it over.
            picks.append(pick := nearest.argmax(dim=0, keepdim=True))
            squares = (norms + norms[pick]).addmv_(points, points[pick][0], alpha=-2)
            nearest = nearest.minimum(squares.clamp_(min=0)).index_fill_(0, pick, -1)
        return unscored(pool, rows[torch.cat(picks)])


class Badge(BaseSelector):
    """Seed k-means++ on the gradients that the last layer would get from its own predictions.

    This is BADGE (Ash et al., arXiv 1906.03671).

    The gradient of an example x is the outer product (p − onehot(argmax p)) xᵀ. Distances come
    from its two factors, so it is never formed. The first pick has the longest gradient. With no
    labels or no logits, k-means++ runs on the features alone. It holds one copy of the features.
    """

    @override
    def _pick(self, pool: Pool, count: int, generator: torch.Generator | None) -> Picks:
        # Pending rows are the first centres. Shuffling breaks ties at random.
        rows, given = (
            torch.cat([pool.pending, shuffled(pool.unlabeled, generator)]),
            len(pool.pending),
        )
        points, errors = _rescaled(pool, rows, centre=False), _errors(pool, rows)
        norms = (points.norm(dim=1) * errors.norm(dim=1)).square()
        nearest = torch.full_like(norms, torch.inf)
        picks = torch.arange(given + count, device=rows.device)
        for turn, pick in enumerate(picks.split(1)):  # no scalars, as in CoreSet
            if turn >= given:
                pick.copy_(in_proportion(nearest, 1, generator) if turn else norms.argmax())
            products = (points @ points[pick][0]) * (errors @ errors[pick][0])
            nearest = nearest.minimum((norms + norms[pick] - 2 * products).clamp_(min=0))
            nearest.index_fill_(0, pick, -1)
        return unscored(pool, rows[picks[given:]])


def _errors(pool: Pool, rows: Tensor) -> Tensor:
    """Return p − onehot(argmax p) for each of ``rows``."""
    if pool.logits is None or len(pool.labeled) == 0:
        return torch.ones_like(rows, dtype=pool.dtype).unsqueeze(1)
    errors = pool.logits[rows].to(pool.dtype).softmax(dim=1)
    top = errors.argmax(dim=1, keepdim=True)
    errors.scatter_(1, top, 0.0)
    # p₁ − 1 would round to zero for a confident network, and minus the sum of the others does not.
    return errors.scatter_(1, top, -errors.sum(dim=1, keepdim=True))


class TypiClust(BaseSelector):
    """Cluster the pool, and pick the densest example of each of the largest unlabelled clusters.

    This is TypiClust (Hacohen et al., arXiv 2202.02794).

    There are as many clusters as labels and picks together, up to 2,000. Past that, the clusters
    with the fewest labels go first. A pool of over 20,000 is sampled. Logits are not used.

    Args:
        neighbors: Density is the inverse of the mean distance to this many nearest neighbours in
            the same cluster.
    """

    def __init__(self, *, neighbors: int = 20) -> None:
        self.neighbors = check_count("neighbors", neighbors)

    @override
    def _applies_to(self, task: str) -> bool:
        return True

    @override
    def _pick(self, pool: Pool, count: int, generator: torch.Generator | None) -> Picks:
        rows = shuffled(pool.unlabeled, generator)[: max(_SAMPLE, 2 * count)]
        points = _rescaled(pool, torch.cat([rows, pool.taken]), centre=True)
        clusters = min(len(pool.taken) + count, _MOST_CLUSTERS)
        cluster = k_means(points, clusters, generator)
        sizes = cluster.bincount(minlength=clusters)
        labels = cluster[len(rows) :].bincount(minlength=clusters)

        # An example's turn is the number of labels that its cluster would have before it.
        turns = torch.empty_like(rows)
        for members, before in zip(cluster.argsort().split(sizes.tolist()), labels, strict=True):
            is_open = members < len(rows)
            if is_open.any():
                ranked = members[is_open][self._spread(points[members])[is_open].argsort()]
                turns[ranked] = before + torch.arange(len(ranked), device=rows.device)
        picks = (turns * (len(points) + 1) - sizes[cluster[: len(rows)]]).argsort()[:count]
        return unscored(pool, rows[picks])

    def _spread(self, points: Tensor) -> Tensor:
        """Return each point's total distance to its nearest neighbours."""
        count = min(self.neighbors + 1, len(points))  # the nearest is the point itself
        blocks = points.split(max(1, BLOCK // len(points)))
        nearest = (distances(block, points).topk(count, largest=False).values for block in blocks)
        return torch.cat([values.sum(dim=1) for values in nearest])


class UHerding(BaseSelector):
    """Greedily raise Σ over x of g(x) · max over labelled or picked u of k(x, u).

    This is uncertainty herding (Bae, Oliveira and Sutherland, arXiv 2412.20644).

    g is the network's margin doubt, and k(x, u) = exp(−‖x − u‖² / σ²) on unit-length features. σ is
    the smallest distance between two distinct labelled examples, or 1 until there are two. Without
    labels or logits g is 1. The paper also calibrates the logits by retraining on part of the
    labels. A selector can't retrain, so they are used as given.

    Args:
        reference_size: How many unlabelled examples stand for the pool, and are the candidates.
            Time and memory grow with its square.
    """

    def __init__(self, *, reference_size: int = 4096) -> None:
        self.reference_size = check_count("reference_size", reference_size)

    @override
    def _pick(self, pool: Pool, count: int, generator: torch.Generator | None) -> Picks:
        space = KernelSpace(pool, bandwidth=1.0, p=2, normalize=True, ridge=0, share_of_median=1)
        radius = _smallest_gap(space, pool.labeled)
        rows, taken, scores = pool.unlabeled, pool.taken, []
        while (missing := len(pool.taken) + count - len(taken)) > 0:
            sample = shuffled(rows, generator)[: self.reference_size]
            points = space.points(sample)
            g = torch.ones_like(points[:, 0])
            if pool.logits is not None and len(pool.labeled):
                g = doubt(pool.logits[sample]).to(g)
            covered = torch.zeros_like(g)
            for block in space.blocks(taken, len(points)) if len(taken) else ():
                covered = covered.maximum(_gaussian(space.points(block), points, radius).amax(0))
            size = min(missing, len(sample), max(1, self.reference_size // 4))
            picks, gains = _herd(Coverage(_gaussian(points, points, radius), g, covered), size)
            taken = torch.cat([taken, sample[picks]])
            rows = rows[~torch.isin(rows, sample[picks])]
            scores.append(gains)
        return Picks(taken[len(pool.taken) :], torch.cat(scores))


def _smallest_gap(space: KernelSpace, rows: Tensor) -> float:
    points, smallest = space.points(rows), torch.inf
    for block in space.blocks(rows, len(rows)) if len(rows) else ():
        gaps = distances(space.points(block), points)
        smallest = min(smallest, float(gaps.where(gaps > 0, torch.inf).min()))
    return smallest if smallest < torch.inf else 1.0


def _gaussian(x: Tensor, y: Tensor, radius: float) -> Tensor:
    return gaussian_(squared_distances(x, y), radius)


def _herd(coverage: Coverage, count: int) -> tuple[Tensor, Tensor]:
    """Return ``count`` greedy picks and their gains."""
    picks, scores = [], []
    for _ in range(count):
        pick = coverage.gains.argmax(dim=0, keepdim=True)
        picks.append(pick)
        scores.append(coverage.gains[pick])
        coverage.add(pick)
        coverage.gains.index_fill_(0, pick, -torch.inf)
    return torch.cat(picks), torch.cat(scores)


def _rescaled(pool: Pool, rows: Tensor, *, centre: bool) -> Tensor:
    """Return a copy of the features of ``rows``, with a largest entry of about 1.

    Their squares then stay in range. Centring them keeps the digits of ‖x‖² + ‖y‖² − 2 x·y.
    """
    points = pool.features[rows].to(pool.dtype)
    low, high = points.aminmax()
    points /= high.maximum(-low).clamp(min=torch.finfo(pool.dtype).tiny)
    return points.sub_(points.mean(dim=0)) if centre else points
