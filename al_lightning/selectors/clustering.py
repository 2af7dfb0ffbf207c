"""Ways to spread centres over points: k-means, farthest-first, and greedy coverage."""

import math

import torch
from torch import Tensor

from al_lightning.interpolation.distances import BLOCK, distances

_ITERATIONS = 30


def k_means(
    points: Tensor, count: int, generator: torch.Generator | None, *, attempts: int = 1
) -> Tensor:
    """Return each point's cluster, from the tightest of ``attempts``. Some may be empty."""
    runs = [_lloyd(points, _first_centres(points, count, generator)) for _ in range(attempts)]
    return min(runs, key=lambda run: run[1])[0]


def _lloyd(points: Tensor, centres: Tensor) -> tuple[Tensor, float]:
    """Return the clusters that Lloyd's iterations settle on, and their sum of squares."""
    cluster = torch.full((len(points),), -1, device=points.device)
    for _ in range(_ITERATIONS):
        norms, before = centres.square().sum(dim=1), cluster
        blocks = points.split(max(1, BLOCK // len(centres)))
        cluster = torch.cat([norms.addmm(x, centres.T, alpha=-2).argmin(dim=1) for x in blocks])
        if torch.equal(cluster, before):
            break
        sums = torch.zeros_like(centres).index_add_(0, cluster, points)
        sizes = cluster.bincount(minlength=len(centres)).unsqueeze(1)
        centres = (sums / sizes).where(sizes > 0, centres)
    return cluster, float((points - centres[cluster]).square_().sum())


def _first_centres(points: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """k-means++, keeping the best of a few draws for each centre."""
    norms = points.square().sum(dim=1)
    nearest = torch.full_like(norms, 4 * float(norms.max()))
    draws = min(2 + int(math.log(count)), len(points))
    centres = []
    for _ in range(count):
        tried = in_proportion(nearest, draws, generator)
        squares = (norms[tried, None] + norms).addmm_(points[tried], points.T, alpha=-2)
        options = squares.clamp_(min=0).minimum(nearest)
        best = options.sum(dim=1).argmin()
        nearest = options[best]
        centres.append(points[tried[best]])
    return torch.stack(centres)


def in_proportion(weights: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """Draw ``count`` positions without repeats. Weights of 0 come last, and negative ones never."""
    device = None if generator is None else generator.device
    waits = torch.empty(len(weights), device=device).exponential_(generator=generator)
    waits = waits.to(weights, non_blocking=weights.is_cuda)  # a plain copy waits for the GPU
    tiny = torch.finfo(weights.dtype).tiny
    keys = weights.clamp(min=tiny).log() - waits.clamp(min=tiny).log()
    return keys.masked_fill_(weights < 0, -torch.inf).topk(count).indices


def distance_to(anchors: Tensor, points: Tensor) -> Tensor:
    """Return each point's distance to the nearest of ``anchors``."""
    blocks = points.split(max(1, BLOCK // len(anchors)))
    return torch.cat([distances(block, anchors).amin(dim=1) for block in blocks])


def farthest_first(points: Tensor, nearest: Tensor, count: int) -> Tensor:
    """Return ``count`` positions in ``points``, each the farthest from the labels and the others.

    ``nearest`` holds each point's distance to the nearest label, or −1 if it must not be picked.

    >>> line = torch.tensor([[1.0], [2.0], [3.0], [4.0]])
    >>> farthest_first(line, line[:, 0], 2)
    tensor([3, 1])
    """
    picks = torch.empty(count, dtype=torch.long, device=points.device)
    for turn in range(count):
        distance, pick = nearest.max(dim=0)
        if distance == 0:  # only copies are left
            picks[turn:] = (nearest == 0).nonzero()[: count - turn, 0]
            break
        picks[turn] = pick
        nearest = nearest.minimum((points - points[pick]).norm(dim=1))
        nearest[pick] = -1
    return picks


def gaussian_(squares: Tensor, radius: float) -> Tensor:
    """Turn squared distances into exp(−distance² / radius²), in place."""
    # The floor keeps the values clear of subnormal numbers, which are slow.
    return squares.div_(-(radius**2)).clamp_(min=-40).exp_()


class Coverage:
    """Keeps gain(u) = Σ over x of weight(x) · max(0, k(x, u) − covered(x)) as picks are added.

    ``k`` is a symmetric similarity matrix, and ``covered`` each point's best similarity so far.
    """

    def __init__(self, k: Tensor, weights: Tensor, covered: Tensor) -> None:
        self.k, self.weights, self.covered = k, weights, covered
        self.gains = torch.cat([(rows - covered).clamp_(min=0) @ weights for rows in k.split(256)])

    def add(self, pick: Tensor) -> None:
        """Count ``pick``, of shape ``[1]``, as labelled."""
        # Only the points that the pick covers better than before change anyone's gain.
        now = self.covered.maximum(self.k[pick][0])
        moved = (now > self.covered).nonzero()[:, 0]
        old, new = self.covered[moved, None], now[moved, None]
        self.gains -= self.weights[moved] @ self.k[moved].clamp_(old, new).sub_(old)
        self.covered = now
