"""MaxiMin active learning with a kernel (Karzand and Nowak, arXiv 1905.12782)."""

import math
import numbers

import torch
from torch import Tensor
from typing_extensions import override

from al_lightning._checks import check_choice, check_count
from al_lightning.selectors.base import BaseSelector, Picks, full_precision, shuffled
from al_lightning.selectors.maximin.cold_start import ColdStart
from al_lightning.selectors.maximin.damped_score import DampedSearch
from al_lightning.selectors.maximin.kernel_space import KernelSpace
from al_lightning.selectors.maximin.largest_cluster import LargestClusterSearch
from al_lightning.selectors.maximin.paper_scores import MAX_LABELS, PaperSearch
from al_lightning.selectors.maximin.sampling import best_distinct
from al_lightning.selectors.pool import Pool

SCORES = ("damped", "data", "norm")


class KernelMaxiMin(BaseSelector):
    """Pick the examples that would most change the interpolant even with their easiest label.

    The interpolant is the smoothest function through the labels under the kernel
    k(x, y) = exp(−‖x − y‖_p / bandwidth). Each pick of a batch is treated as labelled before the
    next is chosen. Copies of a labelled or picked example come last.

    Args:
        score: ``"norm"`` and ``"data"`` are the paper's (eq. 6 and 7). ``"damped"`` measures the
            change where the network is unsure, and covers the pool while there are no labels.
            For regression, it takes the farthest point of the least covered region.
        bandwidth: By default, the median distance between examples, or half of it for the
            paper's scores.
        p: 1 or 2.
        normalize: Whether to scale each example's features to unit length. Regression never does.
        ridge: Added to the kernel matrix's diagonal, so that copies may have conflicting labels.
        reference_size: How many unlabelled examples stand for the pool. With no more than that in
            the pool, nothing is sampled. Time and memory grow with its square.

    >>> line = torch.linspace(0, 1, 11).unsqueeze(1)
    >>> pool = Pool(line, labeled=[0, 10], labels=[0, 1], num_classes=2)
    >>> KernelMaxiMin(score="norm", normalize=False).select(pool, 1)
    tensor([5])
    """

    def __init__(
        self,
        *,
        score: str = "damped",
        bandwidth: float | None = None,
        p: int = 2,
        normalize: bool = True,
        ridge: float = 1e-4,
        reference_size: int = 2048,
    ) -> None:
        check_choice("score", score, SCORES)
        check_choice("p", p, (1, 2))
        check_choice("value of `normalize`", normalize, (True, False))
        if bandwidth is not None and not (_is_finite(bandwidth) and bandwidth > 0):
            raise ValueError(
                f"`bandwidth` must be a positive number, got {bandwidth!r}. "
                "Leave it as None to derive it from the median distance."
            )
        if not (_is_finite(ridge) and ridge >= 0):
            raise ValueError(
                f"`ridge` must be a number of at least 0, such as 1e-4, got {ridge!r}."
            )
        self.score = score
        self.bandwidth = bandwidth
        self.p = p
        self.normalize = normalize
        self.ridge = ridge
        self.reference_size = check_count("reference_size", reference_size)

    def scores(self, pool: Pool, *, generator: torch.Generator | None = None) -> Tensor:
        """Return ``[N]``: each row's score as the first pick of a batch, and −inf where taken.

        ``generator`` draws the reference points of a large pool. By default the draw is fixed.
        """
        scores = pool.features.new_full((len(pool),), -torch.inf, dtype=pool.dtype)
        if len(pool.unlabeled):
            generator = generator or torch.Generator().manual_seed(0)
            with full_precision(pool.features.device):
                space = self._space(pool, 0)
                search = self._cold_start(space, generator) or self._search(space, generator)
                scores[pool.unlabeled] = search.scores()
        return scores

    @override
    def check_limits(self, *, labels: int, query_size: int, pool_size: int) -> None:
        if self.score != "damped" and (most := min(labels, pool_size)) > MAX_LABELS:
            raise ValueError(
                f"score={self.score!r} handles up to {MAX_LABELS:,} labels and picks together, "
                f"got {most:,}. Use score='damped', which has no such limit."
            )

    @override
    def _applies_to(self, task: str) -> bool:
        return self.score == "damped" or task == "classification"  # the paper's go by the labels

    @override
    def _pick(self, pool: Pool, count: int, generator: torch.Generator | None) -> Picks:
        space = self._space(pool, count)
        search, cold_start = self._search(space, generator), self._cold_start(space, generator)
        rows, picked, scores = pool.unlabeled, pool.labeled[:0], []
        while (missing := count - len(picked)) > 0:
            if cold_start and len(picked) == 0:
                stage = cold_start.first_picks(missing)
            else:
                stage = search.stage(rows, torch.cat([pool.taken, picked]), missing)
            if len(stage.rows) == 0:
                stage = _copies(pool, rows, picked, missing, generator)
            picked = torch.cat([picked, stage.rows])
            scores.append(stage.scores)
            if len(picked) < count:
                rows = rows[~torch.isin(rows, stage.rows)]
        return Picks(picked, torch.cat(scores))

    def _space(self, pool: Pool, count: int) -> KernelSpace:
        self.check_limits(labels=len(pool.taken) + count, query_size=count, pool_size=len(pool))
        return KernelSpace(
            pool,
            bandwidth=self.bandwidth,
            p=self.p,
            normalize=self.normalize and not pool.keeps_lengths,
            ridge=self.ridge,
            share_of_median=1.0 if self.score == "damped" else 0.5,
        )

    def _search(
        self, space: KernelSpace, generator: torch.Generator | None
    ) -> PaperSearch | DampedSearch | LargestClusterSearch:
        if space.pool.task == "regression":
            return LargestClusterSearch(space, self.reference_size, generator)
        if self.score == "damped":
            return DampedSearch(space, self.reference_size, generator)
        return PaperSearch(space, self.score, self.reference_size, generator)

    def _cold_start(
        self, space: KernelSpace, generator: torch.Generator | None
    ) -> ColdStart | None:
        # Pending rows are the start of a first batch, which the score itself completes.
        is_cold = self.score == "damped" and len(space.pool.taken) == 0
        return ColdStart(space, self.reference_size, generator) if is_cold else None


def _copies(
    pool: Pool, rows: Tensor, picked: Tensor, count: int, generator: torch.Generator | None
) -> Picks:
    """Fill a batch when only copies are left, first with those that it doesn't hold yet."""
    rows = shuffled(rows, generator)
    rank = torch.zeros_like(rows, dtype=pool.dtype)
    rank[best_distinct(pool, rows, rank, count, torch.cat([pool.pending, picked]))] = 1
    best = rank.argsort(descending=True, stable=True)[:count]
    return Picks(rows[best], torch.zeros_like(rank[best]))


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
