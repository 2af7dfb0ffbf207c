import torch
from torch import nn

from al_lightning.features.gradients import with_gradients


def test_the_sketch_keeps_the_distances_between_whole_gradients():
    layers = nn.Linear(5, 20), nn.ReLU(inplace=True), nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 1)
    net, x = nn.Sequential(*layers), 2 * torch.randn(30, 5)
    slopes = (torch.autograd.grad(net(row), net.parameters()) for row in x)
    whole = torch.stack([torch.cat([part.flatten() for part in each]) for each in slopes])
    with torch.no_grad():
        sketch, outputs = with_gradients(net[::2], lambda: (x, net(x)))
        assert not torch.is_grad_enabled()
        assert torch.equal(outputs, net(x))
    ratios = torch.pdist(sketch) / torch.pdist(whole)
    assert 0.8 < ratios.min() < ratios.max() < 1.25
    assert all(parameter.grad is None for parameter in net.parameters())
