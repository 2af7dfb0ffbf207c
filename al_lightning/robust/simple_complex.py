"""The two-class Simple-Complex problem (eq. 7): alternation, and the relaxation of Theorem 3.

For fixed shares p, f is a weighted SVM. For fixed f and the delta kernel, pᵢ = (lᵢ − τ)/λₒ within
[0, 1], with τ the least value ≥ 0 that meets the budget. Both steps are exact, so J never rises.

The relaxation replaces (y ⊙ h)(y ⊙ h)ᵀ, where h = 1 − p, by a matrix H::

    minimise  t + Σ ξᵢ + (λₒ/2) ‖fₒ‖²     over t, H, fₒ and η, ξ ≥ 0,  with s = h + η − ξ
    [[K ⊙ H, s], [sᵀ, 2t/λ]] ⪰ 0,   [[H, y ⊙ h], [(y ⊙ h)ᵀ, 1]] ⪰ 0,   diag(H) = h,   Σ p ≤ nₒ

Its value never exceeds J: for any feasible p, H = (y ⊙ h)(y ⊙ h)ᵀ + diag(h − h²) costs no more.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from al_lightning.robust.solvers import Array, maximize_on_box, solve_conic, value_of

TOLERANCE = 1e-6  # alternation has converged once J falls by less than this share


class Fit(NamedTuple):
    """f = K·coefficients, each example's share p, and their objective J."""

    coefficients: Array
    shares: Array
    objective: float
    rounds: int
    converged: bool


def fit_svm(gram: Array, y: Array, weights: Array, lam: float, start: Array | None = None) -> Array:
    """Return the c that minimises Σ wᵢ (1 − yᵢ(Kc)ᵢ)₊ + (λ/2) cᵀKc, by its dual."""
    ones = np.ones(len(y))
    guess = None if start is None else lam * y * start
    a, _ = maximize_on_box(ones, gram * np.outer(y / lam, y), 0 * ones, weights, guess)
    return y * a / lam


def noisy_shares(losses: Array, budget: float, lam_o: float) -> Array:
    """Return the p that minimises Σ (1 − pᵢ) lᵢ + (λₒ/2) ‖p‖² over 0 ≤ p ≤ 1, Σ p ≤ budget.

    It is clip((l − τ)/λₒ), for the least τ ≥ 0 that meets the budget.

    >>> noisy_shares(np.array([0, 0.5, 2, 2.05, 4]), budget=2, lam_o=0.1).round(6)
    array([0.  , 0.  , 0.25, 0.75, 1.  ])
    """

    def shares(threshold: float) -> Array:
        return np.clip((losses - threshold) / lam_o, 0, 1)

    low, high = 0.0, float(losses.max())
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if shares(middle).sum() > budget else (low, middle)
    return shares(high)


@dataclass(frozen=True)
class SimpleComplex:
    """Minimise J = Σ (1 − pᵢ)(1 − yᵢf(xᵢ))₊ + (λ/2) ‖f‖² + (λₒ/2) ‖fₒ‖², where p = y ⊙ fₒ(X).

    The constraints are 0 ≤ p ≤ 1 and Σ p ≤ ``budget``. ``y`` is ±1. ``gram`` is the Gram matrix
    of f, and ``complex_gram`` that of fₒ, or None for the identity.
    """

    gram: Array
    y: Array
    budget: float
    lam: float = 1.0
    lam_o: float = 0.1
    complex_gram: Array | None = None

    def alternate(self, shares: Array, max_rounds: int) -> Fit:
        """Minimise over f and over fₒ in turn. The first f is fitted to ``shares``."""
        c, objective = None, np.inf
        for rounds in range(1, max_rounds + 1):
            c = fit_svm(self.gram, self.y, 1 - shares, self.lam, c)
            f = self.gram @ c
            losses = np.maximum(1 - self.y * f, 0)
            shares, norm = self._fit_complex(losses)
            previous = objective
            objective = float((1 - shares) @ losses + (self.lam * c @ f + self.lam_o * norm) / 2)
            fit = Fit(c, shares, objective, rounds, previous - objective <= TOLERANCE * objective)
            if fit.converged:
                break
        return fit

    def relax(self) -> tuple[float, Array]:
        """Return a lower bound on J, and the shares that attain it (eq. 15-20)."""
        import cvxpy as cp

        n, root = len(self.y), self._complex_root()
        weights, t = cp.Variable(root.shape[1]), cp.Variable((1, 1))
        eta, xi = cp.Variable(n, nonneg=True), cp.Variable(n, nonneg=True)
        lifted = cp.Variable((n + 1, n + 1), PSD=True)  # [[H, y ⊙ h], [(y ⊙ h)ᵀ, 1]]
        shares = cp.multiply(self.y, root @ weights)
        h = 1 - shares
        s = (h + eta - xi)[:, None]
        constraints = [
            cp.bmat([[cp.multiply(self.gram, lifted[:n, :n]), s], [s.T, 2 * t / self.lam]]) >> 0,
            lifted[:n, n] == cp.multiply(self.y, h),
            cp.diag(lifted) == cp.hstack([h, 1]),  # with the line above, this forces 0 ≤ h ≤ 1
            cp.sum(shares) <= self.budget,
        ]
        objective = cp.sum(t) + cp.sum(xi) + self.lam_o / 2 * cp.sum_squares(weights)
        bound = solve_conic(cp.Problem(cp.Minimize(objective), constraints), "SCS", eps=1e-6)
        return bound, value_of(shares).clip(0, 1)

    def _fit_complex(self, losses: Array) -> tuple[Array, float]:
        """Return the best shares for fixed losses, and ‖fₒ‖²."""
        if self.complex_gram is None:
            p = noisy_shares(losses, self.budget, self.lam_o)
            return p, float(p @ p)
        import cvxpy as cp

        root = self._complex_root()
        weights = cp.Variable(root.shape[1])
        shares = cp.multiply(self.y, root @ weights)
        objective = self.lam_o / 2 * cp.sum_squares(weights) - losses @ shares
        constraints = [shares >= 0, shares <= 1, cp.sum(shares) <= self.budget]
        solve_conic(cp.Problem(cp.Minimize(objective), constraints), "CLARABEL")
        return value_of(shares).clip(0, 1), float(np.square(value_of(weights)).sum())

    def _complex_root(self) -> Array:
        """The paper's Ψᵀ: fₒ(X) = Ψᵀwₒ, with ΨᵀΨ the Gram matrix of fₒ."""
        if self.complex_gram is None:
            return np.eye(len(self.y))
        values, vectors = np.linalg.eigh(self.complex_gram)
        return vectors * np.sqrt(values.clip(0))
