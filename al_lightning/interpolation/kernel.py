"""The minimum-norm interpolant of a Laplace kernel (Karzand and Nowak, section 4)."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from al_lightning.interpolation.distances import BLOCK, distances

_SOLVE_BLOCK = 128


def class_codes(num_classes: int, *, like: Tensor) -> Tensor:
    """Return ``[M, M]`` unit vectors at equal angles, with the dtype and device of ``like``.

    Row ℓ is e_ℓ = √(M / (M − 1)) · (onehot(ℓ) − 1/M). Two classes get opposite vectors, so every
    formula reduces to the paper's with labels ±1.
    """
    onehot = torch.eye(num_classes, dtype=like.dtype, device=like.device)
    return (onehot - 1 / num_classes) * math.sqrt(num_classes / (num_classes - 1))


@dataclass(frozen=True)
class LaplaceKernel:
    """k(x, y) = exp(−‖x − y‖_p / bandwidth) (eq. 13)."""

    bandwidth: float
    p: int = 2

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return self.of_(distances(x, y, self.p))

    def of_(self, distance: Tensor) -> Tensor:
        """Turn distances into kernel values, in place."""
        # The floor keeps products of kernel values clear of subnormal numbers, which are slow.
        floor = -40 if distance.dtype == torch.float32 else -300
        return distance.div_(-self.bandwidth).clamp_(min=floor).exp_()


class KernelInterpolant:
    """f(x) = Yᵀ K⁻¹ a_x, the smoothest function that takes each point to its class code (eq. 10).

    K is the kernel matrix of ``points`` plus ``ridge`` on its diagonal, a_x holds k(x, points), and
    Y stacks the codes of ``labels``. There may be no points, and then f is zero.

    >>> points, labels = torch.tensor([[0.0], [1.0]]), torch.tensor([0, 1])
    >>> f = KernelInterpolant(LaplaceKernel(1.0), points, labels, num_classes=2)
    >>> f(torch.tensor([[0.4], [0.6]])).argmax(dim=1)
    tensor([0, 1])
    """

    def __init__(
        self,
        kernel: LaplaceKernel,
        points: Tensor,
        labels: Tensor,
        *,
        num_classes: int,
        ridge: float = 1e-4,
    ) -> None:
        self.kernel, self.points, self.labels = kernel, points, labels
        self.num_classes, self.ridge = num_classes, ridge
        wide = (points.cpu() if points.is_mps else points).double()  # Apple's GPUs lack float64
        gram = kernel(wide, wide)
        gram.diagonal().add_(ridge)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if failed:
            raise ValueError(
                f"The labelled points are too alike to interpolate with `ridge={ridge}`. "
                "Raise `ridge`, or lower `bandwidth`."
            )
        self._factor = factor.to(points.dtype).to(points.device)

    def __call__(self, x: Tensor) -> Tensor:
        """Return f(x), as ``[len(x), num_classes]``. Its largest column is the predicted class."""
        blocks = x.split(max(1, BLOCK // max(1, len(self.points))))
        return torch.cat([self.kernel(block, self.points) @ self._weights for block in blocks])

    def whiten(self, x: Tensor) -> Tensor:
        """Return the rows A_x = chol(K)⁻¹ a_x, for which A_x · A_u = a_xᵀ K⁻¹ a_u."""
        # Forward substitution by blocks, so that most of the work is in matrix products, which
        # run about three times as fast as a triangular solve.
        rows, upper = self.kernel(x, self.points), self._factor.T
        for start in range(0, len(upper), _SOLVE_BLOCK):
            here = slice(start, start + _SOLVE_BLOCK)
            rest = rows[:, here].addmm(rows[:, :start], upper[:start, here], alpha=-1)
            rows[:, here] = torch.linalg.solve_triangular(
                upper[here, here], rest, upper=True, left=False
            )
        return rows

    @cached_property
    def whitened_codes(self) -> Tensor:
        """chol(K)⁻¹ Y, for which f(x) = A_x · ``whitened_codes``."""
        codes = class_codes(self.num_classes, like=self.points)[self.labels]
        return torch.linalg.solve_triangular(self._factor, codes, upper=False)

    @property
    def squared_norm(self) -> Tensor:
        """‖f‖² = tr(Yᵀ K⁻¹ Y)."""
        return self.whitened_codes.square().sum()

    @cached_property
    def _weights(self) -> Tensor:
        return torch.linalg.solve_triangular(self._factor.T, self.whitened_codes, upper=True)
