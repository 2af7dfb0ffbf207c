"""The scores of a fitted ReLU head: estimated by its tangent kernel, or measured by refits."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from al_lightning.interpolation import relu
from al_lightning.interpolation.distances import BLOCK
from al_lightning.interpolation.look_ahead import Conditioning
from al_lightning.interpolation.relu_tangent import TangentKernel, TangentSites
from al_lightning.selectors.base import Picks, shuffled
from al_lightning.selectors.clustering import distance_to
from al_lightning.selectors.maximin.relu_space import SAME_POINT, HeadSpace
from al_lightning.selectors.maximin.sampling import best_distinct, draw
from al_lightning.selectors.maximin.uncertainty_weights import UncertaintyWeights

MAX_BATCH = 512  # picks that take account of each other
_REFERENCE = 4000  # unlabelled rows that stand for the pool in sums over x
_CANDIDATES = 1000  # the fewest that a batch is drawn from
_SCREENED = 16_000  # the fewest that "norm" and "data" choose their candidates from
_CONDITIONED_LABELS = 4096
_PLANAR_WORK = 1024  # extra candidates to refit in one or two dimensions, times the labels
_SETTLED = 1e-3  # with less than this share of its variance left, a candidate scores 0


class _Conditioned(NamedTuple):
    """The tangent kernel given some points, and the reference points as it sees them."""

    kernel: TangentKernel
    reference: TangentSites


class HeadSearch:
    """One round's scores. Each is a factor that depends on u alone, times a look-ahead."""

    def __init__(
        self, space: HeadSpace, base: relu.Fit, score: str, generator: torch.Generator
    ) -> None:
        self._space, self._base, self._score, self._generator = space, base, score, generator
        pool = space.pool
        if score == "damped":
            self._need, w = (
                self._own_uncertainty() if pool.logits is None else UncertaintyWeights.of(pool)
            )
            mass = (self._need * w)[pool.unlabeled]
            self._reference, self._weights = draw(
                pool, pool.unlabeled, mass, _REFERENCE, pool.taken, generator
            )
        else:
            self._need = self._squared_miss()
            size = _REFERENCE if score == "data" else 0
            self._reference = shuffled(pool.unlabeled, generator)[:size]
            self._weights = torch.ones_like(self._reference, dtype=pool.dtype)
            self._weights /= len(self._reference)
        self._reference_points = space.points(self._reference)
        self._taken = torch.cat([space.points(pool.pending), space.labeled])
        self._given_labels = self._given_taken = self._conditioned(space.labeled)  # C₀
        if len(pool.pending):
            self._given_taken = self._conditioned(self._taken)

    def pick(self, count: int, *, refit: bool) -> Picks:
        """Return up to ``count`` rows: fewer when every other row scores 0."""
        rows = self._candidates(count)
        if refit:
            shortlist = self._shortlist(rows, 3 * count)
            return self._greedy(shortlist, count, self.refit_scores(shortlist))
        # The greedy search is quadratic in its picks, so a large batch is dealt into parts.
        parts = math.ceil(count / MAX_BATCH)
        batches = [self._greedy(rows[i::parts], (count + i) // parts) for i in range(parts)]
        if parts == 1:
            return batches[0]
        rows, scores = (torch.cat(column) for column in zip(*batches, strict=True))
        order = scores.argsort(descending=True, stable=True)
        return Picks(rows[order], scores[order])

    def screen_scores(self, rows: Tensor) -> Tensor:
        """Return s₀(u), the tangent kernel's estimate of each row's score."""
        blocks = rows.split(max(1, BLOCK // max(_REFERENCE, _CONDITIONED_LABELS, self._width)))
        return torch.cat([self._factor(b) * self._screen(b, self._given_taken) for b in blocks])

    def refit_scores(self, rows: Tensor) -> Tensor:
        """Return q(u), from refitting the head with each row's easiest label (eq. 4 to 8)."""
        scores = self._factor(rows)
        is_new = scores > 0
        if not is_new.any():
            return scores
        rows, codes = rows[is_new], self._space.codes
        points = self._space.points(rows)
        tries = 1 if self._score == "damped" else 2
        labels = (self._base.heads(points)[0] @ codes.T).topk(tries).indices
        growth, change = self._refit(rows.repeat_interleave(tries), codes[labels.flatten()])
        growth, easiest = growth.view(-1, tries).min(dim=1, keepdim=True)
        change = change.view(-1, tries).gather(1, easiest)[:, 0]
        if self._score == "norm":
            scores[is_new] = growth[:, 0].clamp(min=1e-9) / self._space.scale
        else:
            scores[is_new] = change if self._score == "data" else scores[is_new] * change
        if len(self._space.pool.pending):  # they count as earlier picks do in `_greedy`
            left, whole = (self._screen(rows, c) for c in (self._given_taken, self._given_labels))
            scores[is_new] *= (left / whole).nan_to_num_(0.0, posinf=0.0)
        return scores

    @property
    def _width(self) -> int:
        return self._base.heads.sizes["width"]

    def _refit(self, rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return R̂ᵘ − R̂⁰, and the weighted sum over the pool of ‖fᵘ(x) − f⁰(x)‖²."""
        control = relu.control(self._base)
        before = control.heads(self._reference_points)[0]
        points, norms, changes, done = self._space.points(rows), [], [], 0
        for fits in relu.refits(self._base, points, targets):
            own = slice(done, done := done + len(fits.points))
            norms.append(fits.norm())
            moves = relu.squared_changes(fits.heads, self._reference_points, before)
            change = moves.mul_(rows[own, None] != self._reference) @ self._weights
            if self._score == "data":
                at_u = fits.heads(points[own, None]) - control.heads(points[own]).transpose(0, 1)
                change = self._mean_with_own_term(at_u.square().sum(dim=(1, 2)), change)
            changes.append(change)
        return torch.cat(norms) - control.norm(), torch.cat(changes)

    def _conditioned(self, points: Tensor) -> _Conditioned:
        points = points[:_CONDITIONED_LABELS]
        kernel = TangentKernel(self._base.heads, points, unit=self._score == "damped")
        return _Conditioned(kernel, kernel.sites(self._reference_points))

    def _screen(self, rows: Tensor, given: _Conditioned) -> Tensor:
        """Return each row's look-ahead before any pick."""
        sites = given.kernel.sites(self._space.points(rows))
        others = self._cross_covariance(rows, sites, given).square_() @ self._weights
        variance = sites.variance()
        return self._look_ahead(variance, self._initial(rows, variance), others)

    def _initial(self, rows: Tensor, variance: Tensor) -> Tensor:
        """Return C₀(u, u), which is ``variance`` itself unless rows are pending."""
        if self._given_taken is self._given_labels:
            return variance
        return self._given_labels.kernel.sites(self._space.points(rows)).variance()

    def _look_ahead(self, variance: Tensor, initial: Tensor, others: Tensor) -> Tensor:
        """The screen without its factor, from C(u, u), C₀(u, u) and Σ_{x ≠ u} w(x) C(x, u)²."""
        if self._score == "norm":
            return variance / initial.square()
        if self._score == "data":
            return self._mean_with_own_term(variance.square(), others) / initial.square()
        return others / variance

    def _mean_with_own_term(self, own: Tensor, others: Tensor) -> Tensor:
        # The term x = u is the largest, so it is counted whether or not u was sampled.
        return others + own / len(self._space.pool.unlabeled)

    def _cross_covariance(self, rows: Tensor, sites: TangentSites, given: _Conditioned) -> Tensor:
        """Return C(u, x) over the reference points x, with 0 where x = u."""
        return sites.covariance(given.reference).mul_(rows[:, None] != self._reference)

    def _factor(self, rows: Tensor) -> Tensor:
        """Return g(u) or e(u)², and 0 for a copy of a labelled or pending point."""
        is_new = distance_to(self._taken, self._space.points(rows)) >= SAME_POINT
        return self._need[rows] * is_new

    def _candidates(self, count: int) -> Tensor:
        """Return the distinct rows that a batch is drawn from."""
        pool, size = self._space.pool, max(_CANDIDATES, 6 * count)
        rows = shuffled(pool.unlabeled, self._generator)  # breaks ties
        wide = size if self._score == "damped" else max(size, _SCREENED)
        rows = rows[best_distinct(pool, rows, self._need[rows], wide, pool.taken)]
        return rows if len(rows) <= size else rows[self.screen_scores(rows).topk(size).indices]

    def _shortlist(self, rows: Tensor, size: int) -> Tensor:
        """Return the rows to refit: the greedy picks, and then the best scores before any pick."""
        picks = self._greedy(rows, size).rows
        # In a plane few neurons survive, so the screen is rough. But refits are cheap.
        best = _PLANAR_WORK // len(self._space.labeled) if self._space.planar else 0
        # The greedy picks stop at a score of 0, and in a small pool rounding decides which that is.
        missing = min(size, len(rows)) - len(picks)
        if best == missing == 0:
            return picks
        ranked = rows[self.screen_scores(rows).argsort(descending=True)]
        is_new = ~torch.isin(ranked, picks)
        return torch.cat([picks, ranked[is_new][: max(missing, int(is_new[:best].sum()))]])

    def _greedy(self, rows: Tensor, count: int, measured: Tensor | None = None) -> Picks:
        """Pick the best row, condition C on it, and repeat while a score is above 0.

        With ``measured`` scores q, rank by q · s / s₀ in place of the screen s.
        """
        if len(rows) == 0:
            return Picks(rows, self._need[rows])
        size, w, given = len(rows), self._weights, self._given_taken
        sites = given.kernel.sites(self._space.points(rows))
        among, across = sites.covariance(sites), self._cross_covariance(rows, sites, given)
        own_weight = (rows[:, None] == self._reference).to(w) @ w
        start, sums = sites.variance(), across.square() @ w
        among.diagonal().copy_(start)
        initial, variance, factor = self._initial(rows, start), start.clone(), self._factor(rows)
        if measured is not None:
            factor = measured / self._look_ahead(start, initial, sums)
        count = min(count, size)
        conditioning = Conditioning(size + len(w), count, 0.0, like=w)
        picks, scores = rows.new_empty(count), w.new_empty(count)
        for turn in range(count):
            # The term x = u started at 0, and conditioning has moved it as it has the variance.
            others = (sums - own_weight * (start - variance).square()).clamp_(min=0)
            score = factor * self._look_ahead(variance, initial, others)
            score = score.where(variance > _SETTLED * initial, 0.0).nan_to_num_(0.0)
            pick = score.argmax(dim=0, keepdim=True)
            picks[turn], scores[turn] = rows[pick][0], score[pick][0]

            # C loses v vᵀ, so each sum changes by terms that need one product with C₀.
            earlier_u, earlier_x = conditioning.terms.split([size, len(w)], dim=1)
            own = (rows[pick] == self._reference) * start[pick]
            column = torch.cat([among[pick][0], across[pick][0] + own])
            v_u, v_x = conditioning.add(pick, column).split([size, len(w)])
            product = across @ (w * v_x) - (earlier_x @ (w * v_x)) @ earlier_u
            sums += v_u * (v_u * (w @ v_x.square()) - 2 * product)
            variance -= v_u.square()
            variance[pick] = 0.0
        found = int((scores > 0).cumprod(dim=0).sum())
        return Picks(picks[:found], scores[:found])

    def _alignments(self) -> Tensor:
        """Return ``[N, 3]``: the two largest f·t_k of each row, and ‖f‖²."""
        pool, codes, parts = self._space.pool, self._space.codes, []
        everything = torch.arange(len(pool), device=pool.features.device)
        for block in everything.split(max(1, BLOCK // max(self._width, len(codes)))):
            f = self._base.heads(self._space.points(block))[0]
            parts.append(torch.cat([(f @ codes.T).topk(2).values, f.square().sum(1, True)], dim=1))
        return torch.cat(parts)

    def _own_uncertainty(self) -> UncertaintyWeights:
        """Without logits, g and w both come from the head's own margin."""
        first, second, _ = self._alignments().T
        g = (1 - (first - second) * (1 - 1 / self._space.pool.num_classes)).clamp(1e-6, 1)
        return UncertaintyWeights(g, g)

    def _squared_miss(self) -> Tensor:
        """Return e² = ‖f − t‖² for the nearest code t."""
        first, _, square = self._alignments().T
        return (1 - 2 * first + square).clamp(min=1e-8)
