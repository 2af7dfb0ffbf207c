"""Where examples lie, as a sample of the pool shows it. No label is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from al_lightning.quality.arrays import Floats, Integers, as_array, some

ANCHORS = 4096  # rows that stand for the pool
_LEADING = 64  # principal components in which neighbours are sought
_WIDEST = 512  # components kept
_MOST_AXES = 1024
_LIFT = 0.5  # of the typical length
_NEIGHBOURS, _STEPS = 10, 12


@dataclass(frozen=True)
class _Scaling:
    """Centres a view and gives it unit length on average."""

    floor: Floats | None
    mean: Floats
    scale: float

    @classmethod
    def of(cls, x: Floats) -> Self:
        # Features from a ReLU, like counts, have long right tails, which a square root tames.
        centred = x - x.mean(axis=0)
        squares = np.square(centred)
        is_skewed = (squares * centred).mean(axis=0) > squares.mean(axis=0) ** 1.5
        floor = x.min(axis=0) if is_skewed.mean() > 0.5 else None
        x = cls(floor, np.zeros(1), 1.0)(x)
        return cls(floor, x.mean(axis=0), float(np.sqrt(x.var(axis=0).sum())) or 1.0)

    def __call__(self, x: Floats) -> Floats:
        x = x if self.floor is None else np.sqrt((x - self.floor).clip(0))
        return (x - self.mean) / self.scale


@dataclass(frozen=True)
class Geometry:
    """Maps rows to unit vectors, whose columns are principal components, the largest first."""

    views: Sequence[Any]
    scalings: list[_Scaling]
    axes: Floats
    rows: Integers
    anchors: Floats  # the points of `rows`

    @classmethod
    def of(cls, views: Sequence[Any]) -> Self:
        """``views`` are ``[N, ...]`` arrays or tensors, which count equally."""
        rows = some(len(views[0]), ANCHORS)
        scalings = [_Scaling.of(read(view, rows)) for view in views]
        x = _on_sphere(views, scalings, rows)
        axes = principal_axes(x - x.mean(axis=0))[:, :_WIDEST].copy()
        return cls(views, scalings, axes, rows, x @ axes)

    def points(self, rows: Integers) -> Floats:
        return _on_sphere(self.views, self.scalings, rows) @ self.axes


@dataclass(frozen=True)
class Diffusion:
    """Moves each point to where a short random walk over its neighbours ends on average."""

    anchors: Floats
    ends: Floats
    of_anchors: Floats

    @classmethod
    def of(cls, anchors: Floats) -> Self:
        ends = anchors = np.ascontiguousarray(anchors[:, :_LEADING])
        nearest = _neighbours(anchors, anchors)
        graph = nearest + nearest.T
        for _ in range(_STEPS):
            ends = graph @ ends / graph.sum(axis=1)[:, None]
        ends = ends - ends.mean(axis=0)
        return cls(anchors, ends, _unit(nearest @ ends))

    def __call__(self, points: Floats) -> Floats:
        return _unit(_neighbours(points[:, :_LEADING], self.anchors) @ self.ends)


def read(view: Any, rows: Integers) -> Floats:
    """Those rows of an array or tensor, flattened and in float64."""
    values = as_array(view[rows]).reshape(len(rows), -1).astype(np.float64)
    if not np.isfinite(values).all():
        row = rows[np.isfinite(values).all(axis=1).argmin()]
        raise ValueError(f"The features of example {row} hold NaN or infinity. Fill them in.")
    return values


def _on_sphere(views: Sequence[Any], scalings: list[_Scaling], rows: Integers) -> Floats:
    """Unit length, after adding a constant column that keeps near and far points apart."""
    parts = [scaling(read(view, rows)) for view, scaling in zip(views, scalings, strict=True)]
    return _unit(np.hstack([*parts, np.full((len(rows), 1), _LIFT)], dtype=np.float32))


def _unit(x: Floats) -> Floats:
    return x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)


def principal_axes(x: Floats) -> Floats:
    """Orthonormal columns along which the rows vary, the most first. At most 1,024 of them."""
    size, width = x.shape
    if width <= min(size, _MOST_AXES):
        return np.linalg.eigh(x.T @ x).eigenvectors[:, ::-1].copy()
    mixtures = x.T  # the rows span all that matters, and many of them are spanned by fewer mixtures
    if size > _MOST_AXES:
        mixtures = x.T @ np.random.default_rng(0).standard_normal((size, _MOST_AXES), np.float32)
    basis = np.linalg.qr(mixtures).Q
    return basis @ principal_axes(x @ basis)


def _neighbours(points: Floats, anchors: Floats) -> sparse.csr_array:
    """``[points, anchors]``, with ones at each point's nearest anchors."""
    count, half_norms = min(_NEIGHBOURS, 1 + len(anchors) // 20), np.square(anchors).sum(1) / 2
    nearest = np.empty((len(points), count), dtype=np.intp)
    for start in range(0, len(points), 512):
        distances = half_norms - points[start : start + 512] @ anchors.T
        nearest[start : start + 512] = distances.argpartition(count - 1)[:, :count]
    parts = np.ones(nearest.size, np.float32), nearest.ravel(), count * np.arange(len(points) + 1)
    return sparse.csr_array(parts, shape=(len(points), len(anchors)))
