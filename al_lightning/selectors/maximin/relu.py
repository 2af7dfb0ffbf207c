"""MaxiMin active learning with a two-layer ReLU network (Karzand and Nowak, arXiv 1905.12782)."""

import logging
import warnings

import torch
from torch import Tensor
from typing_extensions import override

from al_lightning._checks import check_choice, check_count
from al_lightning.interpolation import relu
from al_lightning.selectors.base import BaseSelector, Picks, full_precision, shuffled
from al_lightning.selectors.clustering import distance_to, farthest_first
from al_lightning.selectors.maximin.kernel import SCORES, KernelMaxiMin
from al_lightning.selectors.maximin.paper_scores import MAX_LABELS
from al_lightning.selectors.maximin.relu_search import MAX_BATCH, HeadSearch
from al_lightning.selectors.maximin.relu_space import HeadSpace
from al_lightning.selectors.maximin.spline_search import spline_picks, spline_scores
from al_lightning.selectors.pool import Pool

log = logging.getLogger(__name__)

_MAX_WIDTH = 8192
_MAX_RESIDUAL = 0.05  # a head that misses a label by more has failed to interpolate
_MAX_SCORED = 2048  # unlabelled rows that `scores` refits


class ReLUMaxiMin(BaseSelector):
    """Pick the examples that would most change a ReLU head even with their easiest label.

    The head is the two-layer network on the features that interpolates the labels with the least
    ℓ2 weight norm. Its tangent kernel shortlists three candidates per pick, and the head is
    refitted for each. On a line with two classes it is a spline, and the scores are exact.

    It logs a warning when it hands a round to ``KernelMaxiMin`` (fewer than two classes so far) or
    skips the refits (over 500 labels on a CPU or 1,000 on a GPU, or over 512 picks). A head that
    fails to interpolate raises a ``RuntimeWarning``, and is not refitted either.

    Args:
        score: ``"norm"`` and ``"data"`` are the paper's (eq. 6 and 7). ``"damped"`` measures the
            change where the network is unsure. ``"norm"`` bisects boundaries in few dimensions,
            but can do worse than random picks on deep features.
        normalize: Whether to scale each example's features to unit length.
        width: The number of hidden neurons.
        refit: ``False`` picks by the tangent kernel alone, which is several times as fast and
            saves more labels on deep features, but follows the paper's scores less closely.

    >>> line = torch.linspace(0, 1, 11).unsqueeze(1)
    >>> pool = Pool(line, labeled=[0, 10], labels=[0, 1], num_classes=2)
    >>> ReLUMaxiMin(score="norm").select(pool, 1)
    tensor([5])
    """

    def __init__(
        self, *, score: str = "damped", normalize: bool = True, width: int = 256, refit: bool = True
    ) -> None:
        check_choice("score", score, SCORES)
        check_choice("value of `normalize`", normalize, (True, False))
        check_choice("value of `refit`", refit, (True, False))
        if check_count("width", width) > _MAX_WIDTH:
            raise ValueError(f"`width` can be at most {_MAX_WIDTH:,}, got {width:,}. Try 256.")
        self.score = score
        self.normalize = normalize
        self.width = int(width)
        self.refit = refit

    def scores(self, pool: Pool, *, generator: torch.Generator | None = None) -> Tensor:
        """Return ``[N]``: each row's score as the first pick of a batch, and −inf where taken.

        ``"norm"`` gives the growth of R = ½‖weights‖², which ranks as eq. 6 does. Up to 2,048
        unlabelled rows are all refitted. Beyond that, the scores are the tangent kernel's.
        ``generator`` draws the head's first weights. By default the draw is fixed.
        """
        rows = pool.unlabeled
        scores = pool.features.new_full((len(pool),), -torch.inf, dtype=pool.dtype)
        if len(rows) == 0:
            return scores
        if _is_line(pool):
            exact = spline_scores(pool, self.score).to(pool.dtype)  # Apple's GPUs lack float64
            return scores.index_put_((rows,), exact.to(scores.device))
        generator = _private(generator or torch.Generator().manual_seed(0))
        with full_precision(pool.features.device):
            space = self._space(pool, generator)
            if space is None:
                return self._kernel(pool, 0).scores(pool, generator=generator)
            refit = self._can_refit(pool, len(rows), _MAX_SCORED, "rows to score")
            search, refit = self._search(space, refit, generator)
            scores[rows] = search.refit_scores(rows) if refit else search.screen_scores(rows)
        return scores

    @override
    def check_limits(self, *, labels: int, query_size: int, pool_size: int) -> None:
        # The first round has no labels, so the kernel picks it.
        KernelMaxiMin(score=self.score).check_limits(
            labels=min(labels, query_size), query_size=query_size, pool_size=pool_size
        )

    @override
    def _pick(self, pool: Pool, count: int, generator: torch.Generator | None) -> Picks:
        own = _private(generator)
        if _is_line(pool):
            return spline_picks(pool, self.score, count, own)
        space = self._space(pool, own)
        if space is None:
            return self._kernel(pool, count).select_with_scores(pool, count, generator=own)
        search, refit = self._search(space, self._can_refit(pool, count, MAX_BATCH, "picks"), own)
        return _filled(search.pick(count, refit=refit), count, space, own)

    def _kernel(self, pool: Pool, count: int) -> KernelMaxiMin:
        normalize = self.normalize and pool.features.shape[1] > 1
        # No check at the start can foresee so many labels of one class, so they end no run.
        is_past_limit = count <= MAX_LABELS < len(pool.taken) + count
        return KernelMaxiMin(score="damped" if is_past_limit else self.score, normalize=normalize)

    def _space(self, pool: Pool, generator: torch.Generator) -> HeadSpace | None:
        """Return ``None`` if a constant fits the labels: its weights, and every score, are 0."""
        if len(pool.labels.unique()) < 2:
            reason = "Only one class is labelled" if len(pool.labels) else "Nothing is labelled"
        else:
            space = HeadSpace(pool, normalize=self.normalize, generator=generator)
            if (space.targets - space.targets[0]).abs().max() > 1e-6:
                return space
            reason = "The features don't tell the labelled classes apart"
        log.warning("%s so far, so ReLUMaxiMin leaves this round to KernelMaxiMin.", reason)
        return None

    def _can_refit(self, pool: Pool, count: int, most: int, what: str) -> bool:
        # With more labels, a refit is slow and its drift hides the one new constraint.
        most_labels = 500 if pool.features.is_cpu else 1000
        for size, limit, name in ((len(pool.labeled), most_labels, "labels"), (count, most, what)):
            if self.refit and size > limit:
                log.warning(
                    f"ReLUMaxiMin refits its head for at most {limit:,} {name} and has {size:,}, "
                    "so it uses the tangent kernel alone. Pass `refit=False` to silence this."
                )
                return False
        return self.refit

    def _search(
        self, space: HeadSpace, refit: bool, generator: torch.Generator
    ) -> tuple[HeadSearch, bool]:
        """Fit the head, and say whether it is still to be refitted."""
        for schedule in (relu.PLANAR, relu.PLANAR) if space.planar else (relu.USUAL, relu.STIFF):
            base = relu.fit(
                space.fitted,
                space.targets,
                width=self.width,
                schedule=schedule if refit else schedule.exact(),
                generator=generator,
            )
            miss = base.worst_residual()
            if miss <= _MAX_RESIDUAL or not refit:
                break
        else:
            refit = False
            warnings.warn(
                f"The ReLU head failed to interpolate the labels: it misses one by {miss:.2f}, "
                "so this round uses the tangent kernel alone. Raise `width`, look for near-copies "
                "with different labels, or pass `refit=False` to silence this.",
                RuntimeWarning,
                stacklevel=2,
            )
        return HeadSearch(space, base, self.score, generator), refit


def _is_line(pool: Pool) -> bool:
    return pool.features.shape[1] == 1 and pool.num_classes == 2


def _private(generator: torch.Generator | None) -> torch.Generator:
    """Return a CPU generator that is seeded from ``generator``, on whatever device that is."""
    device = None if generator is None else generator.device
    seed = torch.randint(2**62, (), generator=generator, device=device)
    return torch.Generator().manual_seed(int(seed))


def _filled(picks: Picks, count: int, space: HeadSpace, generator: torch.Generator) -> Picks:
    """Complete a batch in which every other row scored 0, by the tie rule."""
    missing = count - len(picks.rows)
    if missing == 0:
        return picks
    rows = space.pool.unlabeled
    rows = shuffled(rows[~torch.isin(rows, picks.rows)], generator)
    points = space.points(rows)
    nearest = distance_to(space.points(torch.cat([space.pool.taken, picks.rows])), points)
    rest = rows[farthest_first(points, nearest, missing)]
    return Picks(torch.cat([picks.rows, rest]), torch.nn.functional.pad(picks.scores, (0, missing)))
