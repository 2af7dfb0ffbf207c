"""Kernel ridge regression, with what it would predict had some examples been left out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from al_lightning.quality.arrays import Floats, Integers, some

_LANDMARKS = 1024  # up to this many examples the kernel is exact, and past it Nyström's
_RIDGES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)


@dataclass(frozen=True)
class KernelRidge:
    """f(x) = φ(x) β, for k(x, y) = 1 + exp(−‖x − y‖² / their median) and the best ridge."""

    landmarks: Floats
    width: float
    basis: Floats  # φ(x) = k(x, landmarks) @ basis
    design: Floats  # φ of the training points, scaled so that the hat matrix is design @ design.T
    coefficients: Floats
    residuals: Floats
    left_out: Floats  # each training point's f, from a fit to all the others

    @classmethod
    def fit(cls, points: Floats, targets: Floats) -> Self:
        landmarks = points[some(len(points), _LANDMARKS)].astype(np.float64)
        squares = _squared_distances(landmarks, landmarks)
        apart = squares[squares > 1e-9]
        width = float(np.median(apart)) if len(apart) else 1.0
        gram = _kernel(squares, width) + 1e-4 * np.eye(len(squares))
        if len(points) == len(landmarks):
            values, axes = np.linalg.eigh(gram)
            phi, basis = axes * np.sqrt(values), axes / np.sqrt(values)
        else:
            basis = solve_triangular(np.linalg.cholesky(gram), np.eye(len(gram)), lower=True).T
            phi = _kernel(_squared_distances(points, landmarks), width) @ basis
            values, axes = np.linalg.eigh(phi.T @ phi)
            phi, basis = phi @ axes, basis @ axes
        moments, squared = phi.T @ targets, np.square(phi)

        def errors(ridge: float) -> Floats:
            residuals = targets - phi @ (moments / (values + ridge)[:, None])
            return residuals / (1 - squared @ (1 / (values + ridge)))[:, None]

        ridge = min(_RIDGES, key=lambda ridge: np.square(errors(ridge)).sum())
        scale = (values + ridge) ** -0.5
        design, coefficients = phi * scale, moments * scale[:, None]
        residuals, left_out = targets - design @ coefficients, targets - errors(ridge)
        parts = basis * scale, design, coefficients, residuals, left_out
        return cls(landmarks.astype(np.float32), width, *(x.astype(np.float32) for x in parts))

    def kernel(self, points: Floats) -> Floats:
        return _kernel(_squared_distances(points, self.landmarks), self.width)

    def weights(self, without: Integers | None = None) -> Floats:
        """The w for which f(x) = ``kernel(x) @ w``, fitted without these training points."""
        if without is None:
            return self.basis @ self.coefficients
        part = self.design[without]
        hat = part @ part.T
        errors = np.linalg.solve(np.eye(len(hat), dtype=hat.dtype) - hat, self.residuals[without])
        return self.basis @ (self.coefficients - part.T @ errors)


def _squared_distances(x: Floats, y: Floats) -> Floats:
    squares = x @ (-2 * y.T)
    squares += np.square(x).sum(axis=1, keepdims=True)
    squares += np.square(y).sum(axis=1)
    return squares


def _kernel(squares: Floats, width: float) -> Floats:
    values = squares / -width
    np.exp(values.clip(-30, 0, out=values), out=values)
    values += 1
    return values
