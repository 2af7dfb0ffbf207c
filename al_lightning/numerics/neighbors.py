"""Nearest neighbours among points of unit length, in a fixed time per query."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from al_lightning.numerics.sphere import sample

_EXACT = 8192  # up to this many points, each query is compared with all
_CELL = 256  # points per cell, on average
_CANDIDATES = 3072  # points that a cell's queries are compared with
_QUERIES = 512  # at a time


class NeighborSearch:
    """Exact among few points. Many are split into cells by k-means.

    A query is compared with the points in its cell, and with those that came closest to being in
    it. Their number is fixed, so that neither copies nor uneven cells can slow the search.
    """

    def __init__(self, points: Tensor) -> None:
        self._points, size, device = points, len(points), points.device
        if size <= _EXACT:
            self._centres, self._candidates = points[:1], torch.arange(size, device=device)[None]
            return
        centres, some = (points[sample(size, n, device)] for n in (size // _CELL, size // 4))
        cells = torch.arange(len(centres), device=device).unsqueeze(1)
        for _ in range(5):
            members = (some @ centres.T).argmax(dim=1) == cells
            centres = normalize(members.to(points.dtype) @ some + centres)
        similarity = centres @ points.T
        self._centres = centres
        self._candidates = similarity.sub_(similarity.amax(dim=0)).topk(_CANDIDATES).indices

    def __call__(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return the squared distances and rows of each query's nearest points, nearest first."""
        count = min(count, len(self._points))
        cosines = queries.new_empty(len(queries), count)
        nearest = torch.empty_like(cosines, dtype=torch.long)
        cells = torch.cat([(q @ self._centres.T).argmax(dim=1) for q in queries.split(_QUERIES)])
        sizes = cells.bincount(minlength=len(self._centres)).tolist()
        groups = cells.argsort(stable=True).split(sizes)
        for members, candidates in zip(groups, self._candidates, strict=True):
            points = self._points[candidates]
            for rows in members.split(_QUERIES):
                cosines[rows], best = (queries[rows] @ points.T).topk(count)
                nearest[rows] = candidates[best]
        return (2 - 2 * cosines).clamp_(min=0), nearest
