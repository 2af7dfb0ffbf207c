import pytest
import torch

from al_lightning.interpolation.distances import distances
from al_lightning.interpolation.kernel import KernelInterpolant, LaplaceKernel


@pytest.mark.parametrize("dimensions", [1, 32])
@pytest.mark.parametrize("offset", [0.0, 1e3])
def test_distances_keep_their_digits_between_close_points(dimensions, offset):
    x = torch.randn(50, dimensions) + offset
    y = torch.cat([x, x + 1e-3 * torch.randn_like(x)])
    expected = (x.double()[:, None] - y.double()).norm(dim=2)
    torch.testing.assert_close(distances(x, y).double(), expected, rtol=1e-4, atol=0)


def test_interpolant_and_whitening_match_a_direct_solve():
    points, x = torch.randn(300, 6).double(), torch.randn(20, 6).double()
    labels, kernel = torch.randint(2, (300,)), LaplaceKernel(2.0)
    f = KernelInterpolant(kernel, points, labels, num_classes=2, ridge=0)
    solved = torch.linalg.solve(kernel(points, points), kernel(points, x))
    torch.testing.assert_close(f(x)[:, 1] * 2**0.5, solved.T @ (2.0 * labels - 1).double())
    torch.testing.assert_close(f.whiten(x) @ f.whiten(x).T, kernel(x, points) @ solved)


def test_copies_without_a_ridge_are_refused():
    with pytest.raises(ValueError, match="Raise `ridge`"):
        KernelInterpolant(
            LaplaceKernel(1.0), torch.ones(2, 3), torch.arange(2), num_classes=2, ridge=0
        )
