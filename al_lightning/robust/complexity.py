"""Instance complexity (Ghafarian and Sadoghi Yazdi, Definition 1)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state, check_X_y

from al_lightning._checks import check_count
from al_lightning.robust.kernels import Kernel, check_positive, one_against_rest
from al_lightning.robust.simple_complex import fit_svm
from al_lightning.robust.solvers import Array

MAX_EXAMPLES = 200
DOUBLINGS = 8
BISECTIONS = 7


def instance_complexity(
    X: ArrayLike,
    y: ArrayLike,
    *,
    epsilon: float = 0.05,
    kernel: str = "rbf",
    gamma: float | None = None,
    lam: float = 1.0,
    max_distance: float | None = None,
    directions: int = 8,
    random_state: int | np.random.RandomState | None = 0,
) -> Array:
    """Return 1/d per example, where d is how far it must move to change the SVM by ``epsilon``.

    The change is measured in the kernel's norm. Only some directions are tried, so the result is
    a lower bound. It measures sensitivity, and is a poor detector of wrong labels.

    Args:
        X: ``[n, d]`` features, for up to 200 examples.
        y: ``[n]`` labels. With more than two classes, each is fitted against the rest.
        epsilon: The change in f that counts.
        kernel: As in ``SimpleComplexClassifier``, and so are ``gamma`` and ``lam``.
        max_distance: An example that can move this far has complexity 0. By default, four times
            the root mean square distance of the examples from their mean.
        directions: How many to try. In the plane they are evenly spaced. In more dimensions
            they are ± the gradient of f, and then random ones drawn from ``random_state``.
    """
    x, labels = check_X_y(X, y, dtype=np.float64)
    if len(x) > MAX_EXAMPLES:
        raise ValueError(
            f"`instance_complexity` refits an SVM dozens of times per example, and takes at most "
            f"{MAX_EXAMPLES}, got {len(x):,}. Pass a sample or, to find wrong labels, use "
            "`noise_scores` instead."
        )
    check_positive("epsilon", epsilon)
    check_count("directions", directions, minimum=2)
    if max_distance is None:
        max_distance = 4 * np.sqrt(x.var(axis=0).sum()) or 1.0
    limit = check_positive("max_distance", max_distance)
    _, signs = one_against_rest(labels)
    svm = _MovableSVM(x, signs, Kernel.for_data(kernel, gamma, x), check_positive("lam", lam))
    random = check_random_state(random_state)

    distances = np.full(len(x), np.inf)
    for i in range(len(x)):
        for direction in _directions(svm.gradient(i), directions, random):
            change = partial(svm.change, i, direction)
            distances[i] = _first_crossing(change, epsilon, limit, nearest=distances[i])
    return 1 / distances


class _MovableSVM:
    def __init__(self, x: Array, signs: Array, kernel: Kernel, lam: float) -> None:
        self.x, self.signs, self.kernel, self.lam = x, signs, kernel, lam
        self.gram = kernel(x, x)
        self.coefficients = [fit_svm(self.gram, y, np.ones(len(x)), lam) for y in signs]

    def gradient(self, i: int) -> Array:
        """The gradient at xᵢ of its own class's f."""
        return self.kernel.gradient(self.x[i], self.x, self.coefficients[self.signs[:, i].argmax()])

    def change(self, i: int, direction: Array, distance: float) -> float:
        """‖f^δ − f‖, where f^δ is refitted with xᵢ moved by δ = distance · direction."""
        n = len(self.x)
        points = np.vstack([self.x, self.x[i] + distance * direction])
        gram = np.pad(self.gram, (0, 1))
        gram[n] = gram[:, n] = self.kernel(points[n:], points)[0]
        moved = np.where(np.arange(n) == i, n, np.arange(n))
        square = 0.0
        for y, c in zip(self.signs, self.coefficients, strict=True):
            difference = np.append(-c, 0)
            difference[moved] += fit_svm(gram[np.ix_(moved, moved)], y, np.ones(n), self.lam, c)
            square += difference @ gram @ difference
        return np.sqrt(max(square, 0))


def _directions(gradient: Array, count: int, random: np.random.RandomState) -> Array:
    if len(gradient) == 1:
        return np.array([[1.0], [-1.0]])
    if len(gradient) == 2:
        angles = 2 * np.pi * np.arange(count) / count
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)
    vectors = random.standard_normal((count, len(gradient)))
    if np.linalg.norm(gradient) > 0:
        vectors[:2] = gradient, -gradient
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _first_crossing(
    change: Callable[[float], float], epsilon: float, limit: float, nearest: float
) -> float:
    """The least distance found at which ``change`` exceeds ε, or ``nearest`` if that is less."""
    low, high = 0.0, limit / 2**DOUBLINGS
    while change(high) <= epsilon:
        if high >= min(limit, nearest):
            return nearest
        low, high = high, min(2 * high, nearest)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if change(middle) > epsilon else (middle, high)
    return min(high, nearest)
