"""The paper's two first-order solvers for a ``QueryProgram`` (its section 5).

Both seek a saddle point of the Lagrangian Λ(x, w) = Φ + μᵀ(Ax − c). The flat vector x = (Z, p) is
minimised and w = (α, μ) maximised. Only projections are needed, and no inner solver.
"""

import numpy as np

from al_lightning.robust.query_program import Point, QueryProgram
from al_lightning.robust.solvers import Array, SolverError

TOLERANCE = 2e-4  # on the largest entry of a projected gradient step
MAX_ITERATIONS = 30_000
CYCLE = 20  # iterations between tests for convergence
RHO = 0.1  # the weight of the proximal term in eq. 108


class Lagrangian:
    """Λ's gradients, and the projections on the sets where x and w live."""

    def __init__(self, program: QueryProgram) -> None:
        self.program = program
        N, n = program.order, program.size
        self.cells = (N + 1) ** 2
        # The constraints touch only Z's diagonal, its last column z (and row), and p.
        grid = np.arange(self.cells).reshape(N + 1, N + 1)
        self.touched = np.concatenate(
            [grid.diagonal(), grid[:N, N], grid[N, :N], self.cells + np.arange(n)]
        )
        units = np.eye(len(self.touched))
        diagonal, column, row, p = np.split(units, np.cumsum([N + 1, N, N]))
        z = (column + row) / 2
        labeled, candidates, copies = program.labeled, program.candidates, program.copies
        equal = [
            (diagonal[[N]], 1),
            (diagonal[labeled] + p[labeled], 1),
            (program.y[:, None] * z[labeled] + p[labeled], 1),
            (diagonal[candidates] + z[copies] + p[candidates], 1),  # eq. 65
            (diagonal[copies] - z[copies], 0),  # eq. 62
            (z[copies].sum(axis=0, keepdims=True), program.batch),  # eq. 70
        ]
        at_most = [
            (z[candidates] - diagonal[candidates], 0),  # eq. 64
            (-z[candidates] - diagonal[candidates], 0),
            (p.sum(axis=0, keepdims=True), program.budget),  # eq. 68
            (p[labeled].sum(axis=0, keepdims=True), program.label_budget),  # eq. 69
        ]
        A = np.concatenate([rows for rows, _ in equal + at_most])
        c = np.concatenate([np.full(len(rows), side) for rows, side in equal + at_most])
        norms = np.linalg.norm(A, axis=1)
        self.A, self.c = A / norms[:, None], c / norms
        self.is_equality = np.arange(len(c)) < sum(len(rows) for rows, _ in equal)
        self.lowest_w = np.append(program.lowest_alpha, np.where(self.is_equality, -np.inf, 0))
        self.highest_w = np.append(np.ones(N), np.full(len(c), np.inf))

    def flatten(self, point: Point) -> tuple[Array, Array]:
        return np.append(point.Z, point.p), self.project_w(np.append(point.alpha, 0 * self.c))

    def point(self, x: Array, w: Array) -> Point:
        N = self.program.order
        return Point(x[: self.cells].reshape(N + 1, N + 1), x[self.cells :], w[:N])

    def cost(self, w: Array) -> Array:
        """C, where Λ(x, w) = Cᵀx + (λₒ/2) ‖p‖² − μᵀc + b."""
        program = self.program
        alpha, mu = w[: program.order], w[program.order :]
        cost = np.zeros(self.cells + program.size)
        on_g = self.point(cost, w).Z[:-1, :-1]
        on_g[:] = program.gram * np.outer(alpha / (-2 * program.lam), alpha)
        cost[self.touched[: program.size]] += alpha[: program.size]
        cost[self.touched] += mu @ self.A
        return cost

    def gradient_x(self, x: Array, w: Array) -> Array:
        gradient = self.cost(w)
        gradient[self.cells :] += self.program.lam_o * x[self.cells :]
        return gradient

    def gradient_w(self, x: Array, w: Array) -> Array:
        """Eq. 110 for α, and the constraints' residuals for μ."""
        program, (Z, _, alpha) = self.program, self.point(x, w)
        on_alpha = program.ordinary_weights(Z) - (program.gram * Z[:-1, :-1]) @ alpha / program.lam
        return np.append(on_alpha, self.A @ x[self.touched] - self.c)

    def project_x(self, x: Array) -> Array:
        values, vectors = np.linalg.eigh(x[: self.cells].reshape(self.program.order + 1, -1))
        root = vectors[:, values > 0] * np.sqrt(values[values > 0])
        return np.append(root @ root.T, x[self.cells :].clip(0, 1))

    def project_w(self, w: Array) -> Array:
        return w.clip(self.lowest_w, self.highest_w)

    def is_saddle(self, x: Array, w: Array) -> bool:
        step_x = self.project_x(x - self.gradient_x(x, w)) - x
        step_w = self.project_w(w + self.gradient_w(x, w)) - w
        return bool(np.abs(np.append(step_x, step_w)).max() < TOLERANCE)

    def smoothed(self, w: Array, centre: Array) -> tuple[Array, float]:
        """Return the minimiser and minimum over x of Λ + (ρ/2) ‖x − centre‖² (eq. 109), less b."""
        cost, lam_o = self.cost(w), self.program.lam_o
        x = centre - cost / RHO
        x[self.cells :] *= RHO / (RHO + lam_o)
        x = self.project_x(x)
        p, shift, mu = x[self.cells :], x - centre, w[self.program.order :]
        return x, cost @ x - mu @ self.c + (lam_o * p @ p + RHO * shift @ shift) / 2


def solve_with_tseng(program: QueryProgram, start: Point | None = None) -> Point:
    """Tseng's forward-backward-forward method (eq. 87-90), with a line search for its step γ."""
    lagrangian = Lagrangian(program)
    x, w = lagrangian.flatten(start or program.cold_start())
    split = len(x)

    def field(v: Array) -> Array:
        x, w = v[:split], v[split:]
        return np.append(lagrangian.gradient_x(x, w), -lagrangian.gradient_w(x, w))

    def project(v: Array) -> Array:
        return np.append(lagrangian.project_x(v[:split]), lagrangian.project_w(v[split:]))

    v, gamma = np.append(x, w), 1.0
    for _ in range(MAX_ITERATIONS // CYCLE):
        for _ in range(CYCLE):
            gamma, here = gamma * 1.05, field(v)
            while True:
                ahead = project(v - gamma * here)
                change = field(ahead) - here
                if not gamma * np.linalg.norm(change) > 0.9 * np.linalg.norm(ahead - v):
                    break
                gamma /= 2
            v = project(ahead - gamma * change)  # the field is monotone only where Z ⪰ 0
        if lagrangian.is_saddle(v[:split], v[split:]):
            return lagrangian.point(v[:split], v[split:])
    raise SolverError(f"Tseng's method did not converge in {MAX_ITERATIONS:,} iterations.")


def solve_with_nesterov(program: QueryProgram, start: Point | None = None) -> Point:
    """Nesterov's method (Algorithm 1), restarted around each answer to remove eq. 108's bias."""
    lagrangian = Lagrangian(program)
    x, w = lagrangian.flatten(start or program.cold_start())
    curvature = 1.0
    for _ in range(MAX_ITERATIONS // CYCLE):
        x, w, curvature = _nesterov_cycle(lagrangian, x, w, curvature)
        if lagrangian.is_saddle(x, w):
            return lagrangian.point(x, w)
    raise SolverError(f"Nesterov's method did not converge in {MAX_ITERATIONS:,} iterations.")


def _nesterov_cycle(
    lagrangian: Lagrangian, centre: Array, w: Array, curvature: float
) -> tuple[Array, Array, float]:
    """Climb the smoothed dual from w. Return the mean x, the last w and the curvature found."""
    total, mean_x, v, unprojected = 0.0, centre, w, w
    for _ in range(CYCLE):
        curvature /= 1.1
        while True:
            step = (1 + np.sqrt(1 + 4 * curvature * total)) / (2 * curvature)
            theta = step / (total + step)
            u = (1 - theta) * w + theta * v
            x, value = lagrangian.smoothed(u, centre)
            gradient = lagrangian.gradient_w(x, u)
            next_v = lagrangian.project_w(unprojected + step * gradient)
            move = theta * (next_v - v)
            promised = value + gradient @ move - curvature / 2 * move @ move
            if not lagrangian.smoothed(u + move, centre)[1] < promised - 1e-10:
                break
            curvature *= 2
        total, unprojected = total + step, unprojected + step * gradient
        mean_x, v, w = (1 - theta) * mean_x + theta * x, next_v, u + move
    return mean_x, w, curvature
