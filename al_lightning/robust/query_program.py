"""The convex program of Robust Active Learning (Ghafarian and Sadoghi Yazdi, eq. 60-71).

Each candidate has a copy that stands for querying it. Z = [[G, z], [zᵀ, 1]] ⪰ 0 ranges over the
labelled points L, the candidates U and the copies. a is diag(G) on the points, and q is z on the
copies::

    min over (Z, p), max over α of   αᵀ(a, 0) − αᵀ(K ⊙ G)α / 2λ + (λₒ/2) ‖p‖² + b
    on L:  a + p = 1,  y ⊙ z = a     on U:  a + p + q = 1,  |z| ≤ a     on copies:  diag(G) = q
    Σ q = b,   Σ p ≤ 0.1 |L| + 0.05 |U|,   Σ p on L ≤ 0.1 |L|
    α in [0, 1] on the points, and in [−1, 1] on the copies

The b largest q are queried. The objective is flat in q, so two solvers may pick other examples.
"""

from typing import NamedTuple

import numpy as np

from al_lightning.robust.solvers import Array, maximize_on_box, solve_conic, value_of

MAX_ORDER = 200  # of the matrix variable: labelled points, and each candidate twice


class Point(NamedTuple):
    """Z = [[G, z], [zᵀ, 1]], the noisy shares p, and the SVM's dual variables α."""

    Z: Array
    p: Array
    alpha: Array


class QueryProgram:
    """Which b candidates, given their worst labels, leave the lowest Simple-Complex objective?

    Z is indexed by the labelled points, the candidates, and a copy of each candidate that stands
    for querying it. With a = diag(G) on the points and q = z on the copies, the program is

        min over (Z ⪰ 0, p), max over α of  Φ = αᵀ(a, 0) − αᵀ(K ⊙ G)α/2λ + (λₒ/2) ‖p‖² + b.

    Args:
        gram: The Gram matrix of the labelled points, followed by the candidates.
        y: ±1 for each labelled point.
        batch: b, how many candidates to query.
        noise_rate: The share of the labelled points that may be set aside. Half that share of the
            candidates may be too.
    """

    def __init__(
        self,
        gram: Array,
        y: Array,
        batch: int,
        *,
        noise_rate: float = 0.1,
        lam: float = 1.0,
        lam_o: float = 1.0,
    ) -> None:
        self.size, self.order = len(gram), 2 * len(gram) - len(y)
        if self.order > MAX_ORDER:
            raise ValueError(
                f"The labelled points and twice the candidates may number at most {MAX_ORDER}, "
                f"got {self.order:,}. Use `RobustActive`, which cuts a pool into small programs."
            )
        self.y, self.batch, self.lam, self.lam_o = y, batch, lam, lam_o
        self.labeled, self.candidates, self.copies = np.split(
            np.arange(self.order), [len(y), self.size]
        )
        points = np.concatenate([np.arange(self.size), self.candidates])
        self.gram = gram[np.ix_(points, points)]
        self.label_budget = noise_rate * len(y)
        self.budget = self.label_budget + noise_rate / 2 * len(self.candidates)
        self.lowest_alpha = np.where(np.arange(self.order) < self.size, 0.0, -1.0)

    def queries(self, point: Point) -> Array:
        """q: how much of each candidate is queried. It sums to b."""
        return point.Z[self.copies, -1]

    def ordinary_weights(self, Z: Array) -> Array:
        """(a, 0): how much of each point is neither set aside nor queried."""
        return np.concatenate([Z.diagonal()[: self.size], np.zeros(len(self.copies))])

    def objective(self, point: Point) -> float:
        """The maximum of Φ over α, whichever solver found Z and p."""
        quadratic = self.gram * point.Z[:-1, :-1] / self.lam
        box = self.lowest_alpha, np.ones(self.order)
        _, hinge = maximize_on_box(self.ordinary_weights(point.Z), quadratic, *box)
        return hinge + self.lam_o / 2 * float(point.p @ point.p) + self.batch

    def cold_start(self) -> Point:
        """A feasible point: nothing is set aside, and every candidate is queried equally."""
        share = np.full(len(self.copies), self.batch / len(self.copies))
        z = np.concatenate([self.y, 0 * share, share, [1]])
        Z = np.outer(z, z)
        np.fill_diagonal(Z, np.concatenate([self.y**2, 1 - share, share, [1]]))
        return Point(Z, np.zeros(self.size), np.zeros(self.order))

    def warm_start(self, earlier: Point, sources: Array) -> Point:
        """Take index i of Z from index ``sources[i]`` of an earlier solution; −1 starts it cold."""
        cold, old = self.cold_start(), sources.astype(int)
        kept = old >= 0
        # As a Gram matrix, Z gives each index a vector. A cold one is zᵢ times the last vector,
        # plus a part of its own that restores its diagonal entry. So Z stays semidefinite.
        scale = np.append(np.where(kept, 1, cold.Z[:-1, -1]), 1)
        Z = earlier.Z[np.ix_([*old, -1], [*old, -1])] * np.outer(scale, scale)
        new = np.flatnonzero(~kept)
        Z[new, new] = cold.Z[new, new]
        p = np.where(kept[: self.size], earlier.p[old[: self.size]], 0)
        return Point(Z, p, np.where(kept, earlier.alpha[old], 0))


def solve_with_scs(program: QueryProgram) -> Point:
    """Solve the program in cvxpy, with the maximum over α replaced by its dual."""
    import cvxpy as cp

    N, n = program.order, program.size
    labeled, candidates, copies = program.labeled, program.candidates, program.copies
    Z, t = cp.Variable((N + 1, N + 1), PSD=True), cp.Variable((1, 1))
    p, eta, xi = (cp.Variable(length, nonneg=True) for length in (n, N, N))
    diagonal, z = cp.diag(Z), Z[:, N]
    s = (cp.hstack([diagonal[:n], np.zeros(N - n)]) + eta - xi)[:, None]
    schur = cp.bmat([[cp.multiply(program.gram, Z[:N, :N]), s], [s.T, 2 * t / program.lam]]) >> 0
    constraints = [
        schur,
        diagonal[N] == 1,
        diagonal[labeled] + p[labeled] == 1,
        cp.multiply(program.y, z[labeled]) + p[labeled] == 1,
        diagonal[candidates] + z[copies] + p[candidates] == 1,  # eq. 65
        diagonal[copies] == z[copies],  # eq. 62
        cp.abs(z[candidates]) <= diagonal[candidates],  # eq. 64
        cp.sum(p) <= program.budget,  # eq. 68
        cp.sum(p[labeled]) <= program.label_budget,  # eq. 69
        cp.sum(z[copies]) == program.batch,  # eq. 70
    ]
    hinge = cp.sum(t) + cp.sum(eta[copies]) + cp.sum(xi)
    objective = hinge + program.lam_o / 2 * cp.sum_squares(p) + program.batch
    solve_conic(cp.Problem(cp.Minimize(objective), constraints), "SCS", eps=1e-4)
    # The multiplier of the Schur complement is (λ/2) (−α/λ, 1)(−α/λ, 1)ᵀ.
    return Point(value_of(Z), value_of(p), -2 * schur.dual_value[:N, N])
