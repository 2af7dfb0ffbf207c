import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy

from al_lightning.numerics.logistic import logistic
from al_lightning.numerics.sphere import principal_axes
from tests.quality.crowds import blobs


@pytest.mark.parametrize("width", [5, 100])
def test_the_solver_matches_scikit_learn(width):
    x, y = map(torch.from_numpy, blobs(60, 3, width=width))
    w = logistic(x, torch.eye(3)[y], precision=2)
    slow = LogisticRegression(C=1 / 2, fit_intercept=False, tol=1e-8).fit(x, y)
    assert (x @ w).softmax(dim=1).numpy() == pytest.approx(slow.predict_proba(x), abs=0.01)


def test_soft_targets_match_gradient_descent():
    x, y = map(torch.from_numpy, blobs(60, 3, width=5))
    targets, w = 0.7 * torch.eye(3)[y] + 0.1, torch.zeros(5, 3, requires_grad=True)
    for _ in range(500):
        loss = cross_entropy(x @ w, targets, reduction="sum") + 2 * w.square().sum()
        w = w - 0.01 * torch.autograd.grad(loss, w)[0]
    torch.testing.assert_close(logistic(x, targets, 4), w.detach(), atol=0.02, rtol=0)


@pytest.mark.parametrize("width", [10, 200])
def test_principal_axes_are_the_leading_singular_vectors(width):
    noise = torch.randn(300, width, generator=torch.Generator().manual_seed(0))
    x = noise * 0.8 ** torch.arange(width)
    overlaps = principal_axes(x, 4).flip(1).T @ torch.linalg.svd(x).Vh[:4].T
    torch.testing.assert_close(overlaps.abs(), torch.eye(4), atol=1e-3, rtol=0)
