"""A pool's features, as the kernel sees them."""

from collections.abc import Callable

import torch
from torch import Tensor

from al_lightning.interpolation.distances import BLOCK, distances
from al_lightning.interpolation.kernel import KernelInterpolant, LaplaceKernel
from al_lightning.selectors.pool import Pool

_MEDIAN_SAMPLE = 512  # rows whose pairs stand for all pairs
_SAFE_POWER = 0.4  # of the largest float: millions of squares of such entries can be summed


class KernelSpace:
    """Scales rows on demand, so that the pool is never copied, and fits interpolants to them."""

    def __init__(
        self,
        pool: Pool,
        *,
        bandwidth: float | None,
        p: int,
        normalize: bool,
        ridge: float,
        share_of_median: float,
    ) -> None:
        self.pool, self._normalize, self._ridge = pool, normalize, ridge
        if not normalize:
            _check_range(pool)
        if bandwidth is None:
            bandwidth = share_of_median * self._median_distance(p)
        self.kernel = LaplaceKernel(bandwidth, p)

    def points(self, rows: Tensor) -> Tensor:
        return self.scaled(self.pool.features[rows].to(self.pool.dtype))

    def scaled(self, points: Tensor) -> Tensor:
        """Return ``points`` at unit length, if that was asked for. A zero row stays zero."""
        if self._normalize:
            # Dividing by the largest entry first keeps the squares within range.
            largest = points.abs().amax(dim=1, keepdim=True)
            points = torch.nn.functional.normalize(points / largest.where(largest > 0, 1.0))
        return points

    def fit(self, rows: Tensor, labels: Tensor) -> KernelInterpolant:
        classes = self.pool.num_classes
        return KernelInterpolant(
            self.kernel, self.points(rows), labels, num_classes=classes, ridge=self._ridge
        )

    def blocks(self, rows: Tensor, columns: int) -> tuple[Tensor, ...]:
        """Split ``rows`` so that neither their features nor ``columns`` numbers each are large."""
        width = max(columns, self.pool.features.shape[1])
        return rows.split(max(64, BLOCK // width))

    def map(self, function: Callable[[Tensor], Tensor], rows: Tensor, *, columns: int) -> Tensor:
        """Compute one number for each of ``rows``, a block at a time."""
        # One output, because small results left between freed blocks would fragment the heap.
        results = torch.empty_like(rows, dtype=self.pool.dtype)
        parts = zip(self.blocks(rows, columns), self.blocks(results, columns), strict=True)
        for block, out in parts:
            out.copy_(function(block))
        return results

    def _median_distance(self, p: int) -> float:
        """The median over pairs that differ."""
        points = self.points(some_rows(self.pool, _MEDIAN_SAMPLE))
        pairs = distances(points, points, p).triu(1)
        pairs = pairs[pairs > 0]
        return float(pairs.median()) if len(pairs) else 1.0


def some_rows(pool: Pool, count: int) -> Tensor:
    """Return every row, or ``count`` random ones that depend on the pool's size alone."""
    rows = torch.arange(min(len(pool), count))
    if len(pool) > count:
        rows = torch.randint(len(pool), rows.shape, generator=torch.Generator().manual_seed(0))
    return rows.to(pool.features.device)


def _check_range(pool: Pool) -> None:
    largest = max(abs(float(end)) for end in pool.features.aminmax())
    if largest > torch.finfo(pool.dtype).max ** _SAFE_POWER:
        raise ValueError(
            f"A feature of size {largest:.3g} would overflow distances in {pool.dtype}. "
            "Scale the features down, or use `normalize=True`."
        )
