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
_GROUP = 12  # anchors


@dataclass(frozen=True)
class _Scaling:
    """Centres a view and gives it unit length on average."""

    floor: Floats | None
    mean: Floats
    scale: float

    @classmethod
    def fit(cls, x: Floats) -> tuple[Self, Floats]:
        """The scaling, and ``x`` after it."""
        # Features from a ReLU, like counts, have long right tails, which a square root tames.
        centred = x - x.mean(axis=0)
        squares = np.square(centred)
        is_skewed = np.einsum("ij,ij->j", squares, centred) / len(x) > squares.mean(axis=0) ** 1.5
        floor = x.min(axis=0) if is_skewed.mean() > 0.5 else None
        x = x if floor is None else np.sqrt(x - floor)
        centred = x - (mean := x.mean(axis=0))
        scale = float(np.linalg.norm(centred) / np.sqrt(len(x))) or 1.0
        return cls(floor, mean, scale), centred / scale

    def __call__(self, x: Floats) -> Floats:
        x = x if self.floor is None else np.sqrt((x - self.floor).clip(0))
        return (x - self.mean) / self.scale


@dataclass(frozen=True)
class Geometry:
    """Maps rows to unit vectors, whose columns are principal components, the largest first."""

    views: Sequence[Any]
    scalings: Sequence[_Scaling]
    axes: Floats
    rows: Integers
    anchors: Floats  # the points of `rows`

    @classmethod
    def of(cls, views: Sequence[Any]) -> Self:
        """``views`` are ``[N, ...]`` arrays or tensors, which count equally."""
        rows = some(len(views[0]), ANCHORS)
        scalings, parts = zip(*(_Scaling.fit(read(view, rows)) for view in views), strict=True)
        x = _on_sphere(parts)
        axes = principal_axes(x - x.mean(axis=0))[:, :_WIDEST].copy()
        return cls(views, scalings, axes, rows, x @ axes)

    def points(self, rows: Integers) -> Floats:
        pairs = zip(self.views, self.scalings, strict=True)
        return _on_sphere([scaling(read(view, rows)) for view, scaling in pairs]) @ self.axes


@dataclass(frozen=True)
class Diffusion:
    """Moves each point to where a short random walk over its neighbours ends on average."""

    anchors: Floats
    ends: Floats
    of_anchors: Floats

    @classmethod
    def of(cls, anchors: Floats) -> Self:
        ends = anchors = np.ascontiguousarray(anchors[:, :_LEADING])
        nearest = neighbours(anchors, anchors)
        graph = nearest + nearest.T
        degrees = graph.sum(axis=1)[:, None]
        for _ in range(_STEPS):
            ends = graph @ ends / degrees
        ends = ends - ends.mean(axis=0)
        return cls(anchors, ends, _unit(nearest @ ends))

    def __call__(self, points: Floats) -> Floats:
        return _unit(neighbours(points[:, :_LEADING], self.anchors) @ self.ends)


def read(view: Any, rows: Integers) -> Floats:
    """Those rows of an array or tensor, flattened and in float64."""
    values = as_array(view[rows]).reshape(len(rows), -1).astype(np.float64)
    if not np.isfinite(values).all():
        row = rows[np.isfinite(values).all(axis=1).argmin()]
        raise ValueError(f"The features of example {row} hold NaN or infinity. Fill them in.")
    return values


def _on_sphere(parts: Sequence[Floats]) -> Floats:
    """Unit length, after adding a constant column that keeps near and far points apart."""
    return _unit(np.hstack([*parts, np.full((len(parts[0]), 1), _LIFT)], dtype=np.float32))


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


def neighbours(points: Floats, anchors: Floats) -> sparse.csr_array:
    """``[points, anchors]``, with ones at each point's nearest anchors."""
    count, groups = min(_NEIGHBOURS, 1 + len(anchors) // 20), -(-len(anchors) // _GROUP)
    padded = np.zeros((anchors.shape[1] + 1, _GROUP * groups), np.float32)
    padded[-1] = 1e30
    padded[:, : len(anchors)] = np.vstack([-anchors.T, np.square(anchors).sum(axis=1) / 2])
    points = np.hstack([points, np.ones((len(points), 1))], dtype=np.float32)
    nearest = np.empty((len(points), count), dtype=np.intp)
    for start in range(0, len(points), 128):
        distances = points[start : start + 128] @ padded
        # The nearest anchors lie in the groups with the least minima, so only those are searched.
        minima, rows = distances.reshape(-1, _GROUP, groups).min(axis=1), np.arange(len(distances))
        near = minima.argpartition(count - 1)[:, :count, None] + groups * np.arange(_GROUP)
        near = near.reshape(len(rows), -1)
        best = distances.take(near + distances.shape[1] * rows[:, None]).argpartition(count - 1)
        nearest[start : start + 128] = near[rows[:, None], best[:, :count]]
    parts = np.ones(nearest.size, np.float32), nearest.ravel(), count * np.arange(len(points) + 1)
    return sparse.csr_array(parts, shape=(len(points), len(anchors)))
