"""Several descriptions of the same examples, each with its graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from al_lightning.propagation.graph import Graph
from al_lightning.propagation.sources import Placed
from al_lightning.propagation.sphere import sample

_PROBES = 256  # examples whose distances tell two views apart
_SAME = 1e-3


class _Fixed(NamedTuple):
    graph: Graph
    size: int
    probes: Tensor  # indices
    features: Tensor  # of the probes


class Views:
    """The graphs of the fixed views and of the latest features. None is built twice."""

    def __init__(self) -> None:
        self._fixed: list[_Fixed] = []
        self._latest: tuple[Tensor, Tensor, Graph] | None = None

    def add(self, features: Tensor) -> None:
        """Keep the graph of ``[examples, ...]`` features, unless they are broken or not new."""
        features = features.detach().reshape(len(features), -1)
        if features.numel() == 0 or not all(end.isfinite() for end in features.aminmax()):
            return
        probes = sample(len(features), _PROBES, features.device)
        probed = features[probes].cpu()
        if not any(_same_geometry(view.features, probed) for view in self._fixed):
            self._fixed.append(_Fixed(Graph(features), len(features), probes.cpu(), probed))

    def place(self, features: Tensor, indices: Tensor) -> tuple[Placed, dict[str, Placed], bool]:
        """Return the graph of a pool's features, the other graphs, and whether it is fixed."""
        own, others = self._match(features, indices)
        if own is not None:
            return own, others, True
        graph, rows = self._graph(features, indices), torch.arange(len(indices)).to(indices)
        return Placed(graph, rows, indices[graph.nodes]), others, False

    def others(self, features: Tensor, indices: Tensor) -> dict[str, Placed]:
        """Return the fixed views that differ from a pool's features."""
        return self._match(features, indices)[1]

    def _match(self, features: Tensor, indices: Tensor) -> tuple[Placed | None, dict[str, Placed]]:
        own, others = None, {}
        for number, view in enumerate(self._fixed):
            if int(indices.max()) >= view.size:
                raise ValueError(
                    f"The pool holds example {int(indices.max())}, but a view has only "
                    f"{view.size} rows. A view needs a row for each example of the data set."
                )
            view.graph.to_(features.device)
            placed = Placed(view.graph, indices, view.graph.nodes)
            rows = torch.isin(indices.cpu(), view.probes).nonzero()[:, 0]
            earlier = view.features[torch.searchsorted(view.probes, indices.cpu()[rows])]
            if own is None and _same_geometry(earlier, features[rows].cpu()):
                own = placed
            else:
                others[str(number)] = placed
        return own, others

    def _graph(self, features: Tensor, indices: Tensor) -> Graph:
        direction = torch.rand(features.shape[1], generator=torch.Generator().manual_seed(0))
        sketch = features @ (direction - 0.5).to(features)
        if self._latest is None or not all(map(torch.equal, self._latest[:2], (indices, sketch))):
            self._latest = None  # frees the old graph first
            self._latest = indices, sketch, Graph(features)
        return self._latest[2]


def _same_geometry(first: Tensor, second: Tensor) -> bool:
    """Whether the rows are the same distances apart, up to one factor."""
    if len(first) < 3:
        return False
    a, b = (torch.pdist(x.double()) for x in (first, second))
    return bool((a * b.norm() - b * a.norm()).norm() < _SAME * a.norm() * b.norm())
