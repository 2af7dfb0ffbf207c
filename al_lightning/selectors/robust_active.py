"""Robust Active Learning (Ghafarian and Sadoghi Yazdi), on a shortlist of the pool."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from al_lightning._checks import check_choice
from al_lightning.interpolation.distances import BLOCK, distances
from al_lightning.robust.query_program import Point, QueryProgram, solve_with_scs
from al_lightning.robust.saddle import solve_with_nesterov, solve_with_tseng
from al_lightning.robust.solvers import Array, SolverError
from al_lightning.selectors.base import BaseSelector, Picks, shuffled, unscored
from al_lightning.selectors.pool import Pool

MAX_COUNT = 500
SHORTLIST = 10  # candidates per pick
# The size of one program:
PICKS = 10
CANDIDATES = 40
LABELED_PER_CLASS = 10
# The density filter:
NEIGHBORS = 5
_SAMPLE = 512  # rows whose radii are measured at a time, and that give the median

_FIRST_ORDER = {"tseng": solve_with_tseng, "nesterov": solve_with_nesterov}


class _Solved(NamedTuple):
    """A solution, and for each index of its matrix the (role, row) that it stands for."""

    point: Point
    indices: dict[tuple[str, int], int]


class RobustActive(BaseSelector):
    """Pick by the paper's convex program, which allows for wrong labels and unknown ones.

    The examples with the smallest gap between their two top logits are grouped by those two
    classes, and each group is solved as a two-class program, on the CPU. That takes seconds per
    program, so a call picks at most 500 examples. If a solver fails, it warns and takes that
    group's smallest gaps. Without logits, the distances to the class means stand in for them.

    Args:
        solver: ``"scs"`` solves through cvxpy. ``"tseng"`` and ``"nesterov"`` are the paper's
            first-order methods, and need only NumPy.
        density_filter: Whether to pass over outliers, which the program itself favours.
        warm_start: Whether a first-order solver starts from its last answer for the same two
            classes. The optimum is the same, but near-ties may break otherwise, so a resumed run
            can pick differently from an unbroken one.
    """

    def __init__(
        self, *, solver: str = "scs", density_filter: bool = True, warm_start: bool = False
    ) -> None:
        check_choice("solver", solver, ("scs", *_FIRST_ORDER))
        if warm_start and solver == "scs":
            raise ValueError('`warm_start` needs `solver="nesterov"` or `solver="tseng"`.')
        self.solver = solver
        self.density_filter = density_filter
        self.warm_start = warm_start
        self._solved: dict[tuple[int, int], _Solved] = {}

    @override
    def check_limits(self, *, labels: int, query_size: int, pool_size: int) -> None:
        _check_batch(min(query_size, labels), pool_size)

    @override
    def _pick(self, pool: Pool, count: int, generator: torch.Generator | None) -> Picks:
        _check_batch(count, len(pool.unlabeled))
        rows = shuffled(pool.unlabeled, generator)  # breaks ties at random
        if count == len(rows):
            return unscored(pool, rows)
        if len(pool.labels.unique()) < 2:
            return unscored(pool, self._shortlist(pool, rows, count, generator)[:count])

        gaps, pairs = _closest_classes(pool)
        shortlist = self._shortlist(pool, rows[gaps[rows].argsort(stable=True)], count, generator)
        # One number per pair, since Apple's GPUs have no `unique` over rows.
        keys = pairs[shortlist, 0] * pool.num_classes + pairs[shortlist, 1]
        _, group_of, sizes = keys.unique(return_inverse=True, return_counts=True)
        batches = []
        for group, share in enumerate(_apportion(count, sizes)):
            candidates = shortlist[group_of == group]
            for done in range(0, share, PICKS):
                batch = min(PICKS, share - done)
                batches.append(
                    self._query(pool, pairs[candidates[0]], candidates[:CANDIDATES], batch)
                )
                candidates = candidates[~torch.isin(candidates, batches[-1].rows)]
        rows, scores = (torch.cat(part) for part in zip(*batches, strict=True))
        order = scores.nan_to_num(-1).argsort(descending=True, stable=True)
        return Picks(rows[order], scores[order])

    def _shortlist(
        self, pool: Pool, ranked: Tensor, count: int, generator: torch.Generator | None
    ) -> Tensor:
        if self.density_filter:
            return first_dense(
                pool, ranked, most=SHORTLIST * count, least=count, generator=generator
            )
        return ranked[: SHORTLIST * count]

    def _query(self, pool: Pool, pair: Tensor, candidates: Tensor, batch: int) -> Picks:
        """Pick ``batch`` of ``candidates``, which lie between the two classes of ``pair``."""
        centre = pool.features[candidates].to(pool.dtype).mean(dim=0, keepdim=True)
        negative, positive = (_nearest_labeled(pool, label, centre) for label in pair)
        if len(negative) == 0 or len(positive) == 0 or len(candidates) == batch:
            return unscored(pool, candidates[:batch])
        gram = _gram(pool.features[torch.cat([negative, positive, candidates])])
        program = QueryProgram(gram, np.repeat([-1.0, 1.0], [len(negative), len(positive)]), batch)
        roles = {"-": negative, "+": positive, "candidate": candidates, "copy": candidates}
        names = [(role, row) for role, rows in roles.items() for row in rows.tolist()]
        try:
            point = self._solve(program, (int(pair[0]), int(pair[1])), names)
        except SolverError as error:
            warnings.warn(
                f"{error} RobustActive takes the smallest gaps between classes {pair.tolist()} "
                "instead. Another `solver` may succeed.",
                RuntimeWarning,
                stacklevel=2,
            )
            return unscored(pool, candidates[:batch])
        queries = torch.from_numpy(program.queries(point)).to(centre.dtype).to(centre.device)
        best = queries.argsort(descending=True, stable=True)[:batch]
        return Picks(candidates[best], queries[best])

    def _solve(
        self, program: QueryProgram, pair: tuple[int, int], names: list[tuple[str, int]]
    ) -> Point:
        if self.solver == "scs":
            return solve_with_scs(program)
        start = None
        if earlier := self._solved.get(pair):
            # A row that now means another example costs iterations at worst: the program is
            # convex, and the solver's test for convergence doesn't depend on where it began.
            sources = np.array([earlier.indices.get(name, -1) for name in names])
            start = program.warm_start(earlier.point, sources)
        point = _FIRST_ORDER[self.solver](program, start)
        if self.warm_start:
            self._solved[pair] = _Solved(point, {name: i for i, name in enumerate(names)})
        return point


def _check_batch(count: int, unlabeled: int) -> None:
    if MAX_COUNT < count < unlabeled:
        raise ValueError(
            f"RobustActive picks at most {MAX_COUNT} examples at a time, got {count:,}. "
            "Ask for fewer, or use `KernelMaxiMin`, which scales to large batches."
        )


def first_dense(
    pool: Pool, ranked: Tensor, *, most: int, least: int, generator: torch.Generator | None
) -> Tensor:
    """Return the first ``most`` rows of ``ranked`` that are not outliers, in their order.

    An outlier's fifth neighbour is over twice as far as the median row's. If fewer than ``least``
    rows are left, the densest outliers make up the number.
    """
    sample = shuffled(torch.arange(len(pool), device=ranked.device), generator)[:_SAMPLE]
    typical = _radii(pool, sample)
    spaced = typical[typical > 0]  # rows with many copies say nothing of the spacing
    limit = 2 * float(spaced.median()) if len(spaced) else torch.inf
    radii = typical[:0]
    for rows in ranked.split(_SAMPLE):
        radii = torch.cat([radii, _radii(pool, rows)])
        kept = (~(radii > limit)).nonzero()[:most, 0]
        if len(kept) == most:
            break
    if len(kept) < least:
        kept = radii.argsort(stable=True)[:least].sort().values
    return ranked[kept]


def _radii(pool: Pool, rows: Tensor) -> Tensor:
    """The distance from each of ``rows`` to its fifth nearest other row."""
    points = pool.features[rows].to(pool.dtype)
    nearest = points[:, :0]
    for block in pool.features.split(max(1, BLOCK // max(points.shape))):
        both = torch.cat([nearest, distances(points, block.to(pool.dtype))], dim=1)
        nearest = both.topk(min(NEIGHBORS + 1, both.shape[1]), largest=False).values
    return nearest[:, -1]


def _closest_classes(pool: Pool) -> tuple[Tensor, Tensor]:
    """Return each row's gap between its two likeliest classes, and those two in ascending order."""
    if pool.logits is not None:
        values, classes = pool.logits.topk(2)
    else:
        seen, known = pool.labels.unique(), pool.features[pool.labeled].to(pool.dtype)
        means = torch.stack([known[pool.labels == label].mean(dim=0) for label in seen])
        blocks = pool.features.split(max(1, BLOCK // max(means.shape)))
        tops = [(-distances(block.to(pool.dtype), means)).topk(2) for block in blocks]
        values = torch.cat([top.values for top in tops])
        classes = seen[torch.cat([top.indices for top in tops])]
    return values[:, 0].to(pool.dtype) - values[:, 1], classes.sort().values


def _apportion(count: int, sizes: Tensor) -> list[int]:
    """Share ``count`` in proportion to ``sizes``, by largest remainder."""
    shares, remainders = count * sizes // sizes.sum(), count * sizes % sizes.sum()
    shares[remainders.argsort(descending=True, stable=True)[: count - int(shares.sum())]] += 1
    return shares.tolist()


def _nearest_labeled(pool: Pool, label: Tensor, centre: Tensor) -> Tensor:
    rows = pool.labeled[pool.labels == label]
    away = (pool.features[rows] - centre).norm(dim=1)
    return rows[away.argsort(stable=True)[:LABELED_PER_CLASS]]


def _gram(features: Tensor) -> Array:
    """exp(−‖x − x′‖²/2σ²), with σ the median distance between distinct points."""
    points = features.cpu().double()
    apart = distances(points, points)
    sigma = apart[apart > 0].median().nan_to_num(1.0)
    return torch.exp(-((apart / sigma) ** 2) / 2).numpy()
