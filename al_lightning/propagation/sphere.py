"""Features as points of unit length, between which a product is a similarity."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from al_lightning.interpolation.distances import BLOCK

_SURVEY = 4096  # rows that give the mean and the principal axes
_FAR = 10.0  # median distances from the centre, past which a row has no say in either
_LIFT = 8.0


class Sphere:
    """Centres features, keeps their leading principal components, and gives them unit length.

    Cosines suit many dimensions, but in two they would leave nothing except an angle. So one
    constant coordinate is added first. Its square is 8 / d of the variance, where d is the
    effective number of dimensions (Σλ)² / Σλ².
    """

    def __init__(self, features: Tensor, dimensions: int) -> None:
        self._dtype = torch.promote_types(features.dtype, torch.float32)
        x = features[sample(len(features), _SURVEY, features.device)].to(self._dtype)
        self._unit = float(x.abs().amax(dim=1).median()) or float(x.abs().max()) or 1.0
        x = self._in_units(x)
        centre = x.cpu().median(dim=0).values  # CUDA's is refused under `deterministic=True`
        radii = (x - centre.to(x.device)).norm(dim=1)
        if radii.median() > 0:
            x = x[radii <= _FAR * radii.median()]
        self._mean = x.mean(dim=0)
        x = x - self._mean
        self._axes = _principal_axes(x, dimensions) if x.shape[1] > dimensions else None
        whole = float(x.norm())
        x = x if self._axes is None else x @ self._axes
        self.kept = (float(x.norm()) / whole) ** 2 if whole else 1.0  # share of the variance
        self._radius = float(x.square().sum(dim=1).mean().sqrt()) or 1.0
        x = x / self._radius
        self._lift = float(_LIFT * (x.T @ x / len(x)).square().sum()) ** 0.5 or 1.0

    def __call__(self, features: Tensor, rows: Tensor) -> Tensor:
        """Return the points of the given rows of ``features``."""
        blocks = rows.split(max(1, BLOCK // features.shape[1]))
        return torch.cat([self._points(features[block]) for block in blocks])

    def _points(self, features: Tensor) -> Tensor:
        x = self._in_units(features.to(self._dtype)).sub_(self._mean)
        x = x if self._axes is None else x @ self._axes
        return normalize(pad(x.div_(self._radius), (0, 1), value=self._lift))

    def _in_units(self, x: Tensor) -> Tensor:
        return (x / self._unit).clamp_(-1e9, 1e9)  # whose squares can be summed


def sample(size: int, count: int, device: torch.device) -> Tensor:
    """Return every row, or ``count`` distinct random ones that depend on ``size`` alone."""
    if size <= count:
        return torch.arange(size, device=device)
    rows = torch.randperm(size, generator=torch.Generator().manual_seed(0))[:count]
    return rows.sort().values.to(device)


def _principal_axes(centred: Tensor, count: int) -> Tensor:
    """By subspace iteration, as the covariance of wide features would be slow to decompose."""
    width = min(count + 16, centred.shape[1])
    start = torch.randn(centred.shape[1], width, generator=torch.Generator().manual_seed(0))
    basis, x = start.to(centred), centred / (float(centred.abs().max()) or 1.0)
    for _ in range(3):
        basis = torch.linalg.qr((x.T @ (x @ basis)).cpu()).Q.to(x.device)
    reduced = x @ basis
    rotation = torch.linalg.eigh((reduced.T @ reduced).cpu().double()).eigenvectors
    return basis @ rotation[:, -count:].to(basis.dtype).to(x.device)
