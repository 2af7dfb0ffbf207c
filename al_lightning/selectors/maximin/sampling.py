"""A weighted sample that stands for the pool, without copies, on which a label would be wasted."""

from typing import NamedTuple

import torch
from torch import Tensor

from al_lightning.interpolation.distances import BLOCK
from al_lightning.selectors.pool import Pool

_LARGEST_GROUP = 32  # more points than this, or than 1 in 64, make a cluster and not near-copies


class Sample(NamedTuple):
    """Distinct rows in random order. Σ weight · h(row) estimates Σ mass · h over the pool."""

    rows: Tensor
    weights: Tensor


def stage_size(size: int) -> int:
    """How many picks one sample of ``size`` rows gives. The rest of a batch needs a fresh one."""
    return max(16, size // 8)


def draw(
    pool: Pool,
    rows: Tensor,
    mass: Tensor,
    size: int,
    taken: Tensor,
    generator: torch.Generator | None,
) -> Sample:
    """Draw up to ``size`` of ``rows`` in proportion to ``mass``, passing over copies.

    This is priority sampling (Duffield, Lund and Thorup, 2007): keep the largest mass / uniform,
    and raise each weight to the first priority that was left out. If none was, the sum is exact.
    """
    device = None if generator is None else generator.device
    uniform = 1 - torch.rand(len(rows), generator=generator, device=device).to(mass)
    priority = mass / uniform
    best = best_distinct(pool, rows, priority, size + 1, taken)
    threshold = priority[best[size:]].sum()
    best = best[:size]
    order = torch.randperm(len(best), generator=generator, device=device).to(best.device)
    return Sample(rows[best[order]], mass[best[order]].maximum(threshold))


def best_distinct(pool: Pool, rows: Tensor, priority: Tensor, size: int, taken: Tensor) -> Tensor:
    """Return the positions in ``rows`` of the ``size`` highest priorities, highest first.

    A row that repeats a better one, or one of the rows ``taken``, is passed over. So fewer than
    ``size`` come back only when nothing but copies is left.
    """
    known = _fingerprints(pool, taken)
    width = size + size // 4
    while True:
        best = priority.topk(min(width, len(rows))).indices
        is_new = _is_first(torch.cat([known, _fingerprints(pool, rows[best])]))[len(taken) :]
        best = best[is_new]
        if len(best) >= size or width >= len(rows):
            return best[:size]
        width *= 8


def _fingerprints(pool: Pool, rows: Tensor) -> Tensor:
    """Hash each row's features to 64 bits. Integer sums, unlike float ones, have no rounding."""
    words = pool.features.shape[1] * pool.dtype.itemsize // 4
    factors = torch.randint(2**62, (words,), generator=torch.Generator().manual_seed(0))
    factors = (2 * factors + 1).to(rows.device)
    prints = torch.empty_like(rows)
    step = max(1, BLOCK // words)
    for block, out in zip(rows.split(step), prints.split(step), strict=True):
        values = pool.features[block].to(pool.dtype).contiguous().add_(0.0)  # −0 becomes +0
        bits = values.view(torch.int32).long()
        # Folding the high bits down keeps the signs and exponents from cancelling in the sum.
        out.copy_(bits.bitwise_xor_(bits >> 16).mul_(factors).sum(dim=1))
    return prints


def _is_first(values: Tensor) -> Tensor:
    """Mark the first occurrence of each value."""
    ordered, order = values.sort(stable=True)
    is_first = torch.ones_like(values, dtype=torch.bool)
    is_first[order[1:]] = ordered[1:] != ordered[:-1]
    return is_first


class NearCopies(NamedTuple):
    """For each point, its nearest reference points, and which of them are copies of it or nearly.

    They are near-copies if they are few, and the next point is over twice as far away as any of
    them. That needs no unit of distance, and leaves dense regions and real clusters alone.
    """

    nearest: Tensor  # [points, k], positions among the reference points, nearest first
    mask: Tensor  # [points, k]

    @classmethod
    def among(cls, distances: Tensor) -> "NearCopies":
        """Find them from the ``[points, reference points]`` distances."""
        size = distances.shape[1]
        most = min(_LARGEST_GROUP, 1 + size // 64)
        near, index = distances.topk(min(most + 1, size), largest=False)
        gaps = near[:, :-1] < near[:, 1:] / 2 if size > 1 else near == 0
        mask = gaps.flip(1).cumsum(dim=1).flip(1) > 0  # all that come before the last gap
        width = max(1, int(mask.sum(dim=1).max()))
        return cls(index[:, :width], mask[:, :width])
