"""Linear discriminant analysis, fitted many times to the same points."""

import torch
from torch import Tensor


class Discriminant:
    """Gaussian classes that are equally common, and share one covariance W.

    W = T − Mᵀ S M, for the points' covariance T, the classes' means M and their shares S. So by
    Woodbury's identity W⁻¹ Mᵀ = T⁻¹ Mᵀ (I − S M T⁻¹ Mᵀ)⁻¹, and a fit inverts only K × K numbers.

    Args:
        shrinkage: The share of the points' mean variance that is added to each direction's.
    """

    def __init__(self, points: Tensor, shrinkage: float) -> None:
        self._centre = points.mean(dim=0)
        self._x = points - self._centre
        covariance = self._x.T @ self._x / len(points)
        ridge = shrinkage * covariance.diagonal().mean() + 1e-6
        self._inverse = torch.linalg.inv(covariance + ridge * torch.eye(len(covariance)).to(points))

    def fit(self, memberships: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``[d, K]`` weights and a bias, from each point's ``[n, K]`` probabilities."""
        sizes = memberships.sum(dim=0).unsqueeze(1) + 1  # an empty class lies at the centre
        means = memberships.T @ self._x / sizes
        whitened = self._inverse @ means.T
        explained = sizes / len(self._x) * (means @ whitened)
        weights = whitened @ torch.linalg.inv(torch.eye(len(means)).to(means) - explained)
        return weights, -((means / 2 + self._centre) * weights.T).sum(dim=1)
