import pytest
import torch
from torch.nn.functional import normalize

from al_lightning.numerics.graph import Graph
from al_lightning.numerics.neighbors import NeighborSearch


def gaussian(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("size", "least"), [(300, 1.0), (9000, 0.97)])
def test_the_search_finds_the_nearest_points(size, least):
    points = normalize(gaussian(size, 8).double())
    squares, found = NeighborSearch(points)(points[:200], 5)
    distances = torch.cdist(points[:200], points)
    true = distances.topk(5, largest=False).indices
    assert (found[:, :, None] == true[:, None]).any(dim=2).double().mean() >= least
    torch.testing.assert_close(squares, distances.gather(1, found).square())


@pytest.mark.parametrize("alpha", [0.7, 0.99])
def test_smoothing_solves_the_system_of_the_dense_graph(alpha):
    graph = Graph(gaussian(120, 5).double())
    squares, nearest = torch.cdist(graph.points, graph.points).square().topk(11, largest=False)
    weights = torch.exp(-4 * squares / squares[:, -1:])
    dense = torch.zeros(120, 120).double().scatter(1, nearest, weights).fill_diagonal_(0)
    walk = normalize(dense + dense.T, p=1)
    values = gaussian(120, 40).double() + 1
    exact = torch.linalg.solve(torch.eye(120) - alpha * walk, (1 - alpha) * values)
    assert (graph.smooth_(values, alpha) - exact).norm() < 0.02 * exact.norm()


def test_rows_outside_a_sampled_graph_take_their_neighbours_values(monkeypatch):
    monkeypatch.setattr("al_lightning.numerics.graph.MAX_NODES", 100)
    sides = (torch.arange(450) % 2).float().unsqueeze(1)
    graph = Graph(gaussian(450, 3) + 20 * sides)
    assert len(graph.nodes) == 100
    torch.testing.assert_close(graph.at(torch.arange(450), sides[graph.nodes]), sides)
