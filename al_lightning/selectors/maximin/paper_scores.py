"""The two scores of Karzand and Nowak: "norm" (eq. 6) and "data" (eq. 7 and 8)."""

import torch
from torch import Tensor

from al_lightning.interpolation.kernel import KernelInterpolant, class_codes
from al_lightning.interpolation.look_ahead import (
    Conditioning,
    Sites,
    covariance,
    variance,
    with_ridge,
)
from al_lightning.selectors.base import Picks, shuffled
from al_lightning.selectors.maximin.kernel_space import KernelSpace
from al_lightning.selectors.maximin.sampling import best_distinct

MAX_LABELS = 10_000  # every label enters one float64 matrix, which takes 0.8 GB at this size
_SHORTLIST = 1024  # the fewest candidates that a batch is drawn from
_STAGE = 256  # picks from one shortlist


class PaperSearch:
    """Scores every open row, a block at a time, and picks greedily among the best."""

    def __init__(
        self, space: KernelSpace, score: str, size: int, generator: torch.Generator | None
    ) -> None:
        self._space, self._score, self._size, self._generator = space, score, size, generator
        pool = space.pool
        self._labels = pool.labels  # then the easiest label of each pending row and pick so far
        if len(pool.pending):
            values = space.fit(pool.labeled, pool.labels)(space.points(pool.pending))
            self._labels = torch.cat([pool.labels, _easiest_label(values)[1]])

    def scores(self) -> Tensor:
        """Return the score of each unlabelled row."""
        pool = self._space.pool
        f = self._space.fit(pool.taken, self._labels)
        reference = self._reference(f, shuffled(pool.unlabeled, self._generator))
        return self._as_score(self._all_gains(f, pool.unlabeled, reference), f.squared_norm)

    def stage(self, rows: Tensor, taken: Tensor, count: int) -> Picks:
        """Pick up to ``count`` of ``rows``, given that ``taken`` are labelled or picked."""
        f = self._space.fit(taken, self._labels)
        rows = shuffled(rows, self._generator)  # draws the reference points, and breaks ties
        reference = self._reference(f, rows)
        gains = self._all_gains(f, rows, reference)
        best = best_distinct(self._space.pool, rows, gains, max(self._size, _SHORTLIST), taken)
        if len(best) == 0:
            return Picks(best, gains[best])
        best = best.sort().values
        shortlist = Sites.of(f, self._space.points(rows[best]))
        picks, scores = self._greedy(f, shortlist, reference, best, min(count, _STAGE, len(best)))
        return Picks(rows[best[picks]], scores)

    def _reference(self, f: KernelInterpolant, rows: Tensor) -> Sites:
        """The points that "data" averages over: the first of the shuffled ``rows``."""
        return Sites.of(f, self._space.points(rows[: self._size if self._score == "data" else 0]))

    def _all_gains(self, f: KernelInterpolant, rows: Tensor, reference: Sites) -> Tensor:
        def gains(block: Tensor) -> Tensor:
            u = Sites.of(f, self._space.points(block))
            residual, _ = _easiest_label(u.whitened @ f.whitened_codes)
            s = with_ridge(variance(u), f.ridge)
            return self._gain(residual, s, covariance(f, u, reference), len(reference.points))

        width = max(len(f.points), len(reference.points), f.num_classes)
        return self._space.map(gains, rows, columns=width)

    def _gain(self, residual: Tensor, s: Tensor, block: Tensor, unlabeled: Tensor | int) -> Tensor:
        """‖fᵘ‖² − ‖f‖² for "norm", and the mean of ‖fᵘ(x) − f(x)‖² for "data"."""
        if self._score == "norm":
            return residual / s
        return residual * (torch.linalg.vector_norm(block, dim=1) / s).square() / unlabeled

    def _as_score(self, gain: Tensor, squared_norm: Tensor) -> Tensor:
        # Rows are ranked before this step, in which a large ‖f‖² rounds their differences away.
        return (squared_norm + gain).sqrt() if self._score == "norm" else gain

    def _greedy(
        self, f: KernelInterpolant, u: Sites, reference: Sites, slots: Tensor, count: int
    ) -> tuple[Tensor, Tensor]:
        """Pick the best, give it its easiest label, and repeat.

        ``slots`` is each candidate's position among the reference points, or beyond them.
        """
        values, variances, norm = u.whitened @ f.whitened_codes, variance(u), f.squared_norm
        block = covariance(f, u, reference)
        columns = torch.arange(block.shape[1], device=slots.device)
        unlabeled = torch.full_like(slots[:1], len(columns))
        codes = class_codes(f.num_classes, like=values)
        conditioning = Conditioning(len(slots), count, f.ridge, like=values)
        barred = torch.zeros_like(variances)
        picks, scores, labels = [], [], [self._labels]
        for _ in range(count):
            residual, easiest = _easiest_label(values)
            s = with_ridge(variances, f.ridge)
            gains = self._gain(residual, s, block, unlabeled.clamp(min=1))
            pick = (gains + barred).argmax(dim=0, keepdim=True)
            picks.append(pick)
            scores.append(self._as_score(gains[pick], norm))
            labels.append(easiest[pick])

            v = conditioning.add(pick, covariance(f, u, u.take(pick))[:, 0])
            root = s[pick].sqrt()
            values.addr_(v, (codes[easiest[pick]] - values[pick])[0] / root)
            variances -= v.square()
            norm = norm + residual[pick] / s[pick]
            # "data" divides by s², so its block is rewritten: an updated sum would lose its digits.
            is_pick = columns == slots[pick]
            block.addr_(v, block[pick][0] / root, alpha=-1).mul_(~is_pick)
            unlabeled = unlabeled - is_pick.sum()
            barred.index_fill_(0, pick, -torch.inf)
        self._labels = torch.cat(labels)
        return torch.cat(picks), torch.cat(scores)


def _easiest_label(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return r(u) = min over ℓ of ‖e_ℓ − f(u)‖², and that ℓ (eq. 4 and proposition 1)."""
    labels = values.argmax(dim=1)
    codes = class_codes(values.shape[1], like=values)
    return (codes[labels] - values).square().sum(dim=1), labels
