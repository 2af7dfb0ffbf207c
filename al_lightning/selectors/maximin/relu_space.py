"""A pool's features and labels, as the ReLU head sees them."""

import torch
from torch import Tensor

from al_lightning.interpolation.distances import BLOCK, distances
from al_lightning.interpolation.kernel import class_codes
from al_lightning.selectors.base import shuffled
from al_lightning.selectors.pool import Pool

MAX_DIMENSIONS = 64
SAME_POINT = 1e-4  # points closer than this count as copies
_SAMPLE = 4096  # rows that set the centre, the axes and the scale
_FITTED_LABELS = 1000


class HeadSpace:
    """Maps rows on demand to centred points z in at most 64 dimensions, with a mean ‖z‖² of 1.

    Attributes:
        planar: Whether there are only one or two dimensions.
        scale: What the features were divided by.
        codes: The target of each class. Two classes have one output, −1 or +1.
        labeled: The labelled points, in an order whose every prefix is class-balanced.
        fitted: The distinct points among the first 1,000 of those, which the head interpolates.
        targets: What it must give at each.
    """

    def __init__(self, pool: Pool, *, normalize: bool, generator: torch.Generator) -> None:
        self.pool = pool
        self._normalize = normalize and pool.features.shape[1] > 1  # or only signs would be left
        everything = torch.arange(len(pool), device=pool.features.device)
        sample = self._features(shuffled(everything, generator)[:_SAMPLE])
        self._centre = sample.mean(dim=0)
        sample -= self._centre
        largest = float(sample.abs().max()) or 1.0
        sample /= largest  # keeps the squares within range
        self._axes = None
        if sample.shape[1] > MAX_DIMENSIONS:
            self._axes = _principal_axes(sample, generator)
            sample = sample @ self._axes
        self.planar = sample.shape[1] <= 2
        self.scale = largest * (float(sample.square().sum(dim=1).mean().sqrt()) or 1.0)
        self.codes = class_codes(pool.num_classes, like=sample)
        if pool.num_classes == 2:
            self.codes = sample.new_tensor([[-1.0], [1.0]])
        order = _classes_in_turn(pool.labels, generator)
        self.labeled = self.points(pool.labeled[order])
        self.fitted, self.targets = _merge_copies(
            self.labeled[:_FITTED_LABELS], self.codes[pool.labels[order[:_FITTED_LABELS]]]
        )

    def points(self, rows: Tensor) -> Tensor:
        """Return z for each of ``rows``."""
        parts = []
        for block in rows.split(max(1, BLOCK // self.pool.features.shape[1])):
            z = self._features(block).sub_(self._centre).div_(self.scale)
            parts.append(z if self._axes is None else z @ self._axes)
        return torch.cat(parts)

    def _features(self, rows: Tensor) -> Tensor:
        features = self.pool.features[rows].to(self.pool.dtype)
        if not self._normalize:
            return features
        largest = features.abs().amax(dim=1, keepdim=True)
        return torch.nn.functional.normalize(features / largest.where(largest > 0, 1.0))


def _merge_copies(points: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    """Make copies one point with their mean code, since a conflict has no interpolant."""
    first_copy = (distances(points, points) < SAME_POINT).byte().argmax(dim=1)
    kept = first_copy.unique()
    members = (kept[:, None] == first_copy).to(codes)
    return points[kept], members @ codes / members.sum(dim=1, keepdim=True)


def _principal_axes(centred: Tensor, generator: torch.Generator) -> Tensor:
    """Return ``[d, ≤ 64]`` by subspace iteration, in time linear in d.

    ``torch.pca_lowrank`` does the same, but draws from the global generator.
    """
    if centred.is_mps:  # Apple's GPUs lack QR and SVD
        return _principal_axes(centred.cpu(), generator).to(centred.device)
    axes = torch.randn(centred.shape[1], 2 * MAX_DIMENSIONS, generator=generator).to(centred)
    for _ in range(3):
        axes = torch.linalg.qr(centred.T @ (centred @ axes)).Q
    return axes @ torch.linalg.svd(centred @ axes, full_matrices=False).Vh[:MAX_DIMENSIONS].T


def _classes_in_turn(labels: Tensor, generator: torch.Generator) -> Tensor:
    """Order the positions in ``labels`` at random, such that every prefix is class-balanced."""
    order = shuffled(torch.arange(len(labels), device=labels.device), generator)
    classes, by_class = labels[order].sort(stable=True)
    turn = torch.arange(len(labels), device=labels.device) - torch.searchsorted(classes, classes)
    return order[by_class[turn.argsort(stable=True)]]
