"""How much each source counts."""

from typing import NamedTuple

import torch
from torch import Tensor

_APART, _TOGETHER = 1.5, 0.5  # prior deviations of a log-weight: its own, and that common to all
_STEPS = 40


class Fit(NamedTuple):
    weights: Tensor
    loss: float  # minus the log-posterior, up to a constant


def fit_weights(held_out: Tensor, classes: Tensor, usual: Tensor) -> Fit:
    """Return the weights w > 0 under which softmax(Σ w · scores) best predicts held-out labels.

    ``held_out`` is ``[labels, sources, K]``. Before any label, log w is normal around the
    logarithm of the ``usual`` weights. This finds the posterior's mode, by Fisher scoring.
    """
    scores, classes, start = held_out.cpu().double(), classes.cpu(), usual.cpu().double().log()
    precision = torch.linalg.inv(_APART**2 * torch.eye(len(start)).double() + _TOGETHER**2)
    truth, theta = scores[torch.arange(len(classes)), :, classes], start

    def loss(theta: Tensor) -> float:
        weights, shift = theta.exp(), theta - start
        misfit = (weights @ scores).logsumexp(dim=1) - truth @ weights
        return float(misfit.sum() + shift @ precision @ shift / 2)

    for _ in range(_STEPS):
        weights = theta.exp()
        p = (weights @ scores).softmax(dim=1).unsqueeze(1)
        expected = (p * scores).sum(dim=2)
        gradient = weights * (expected - truth).sum(dim=0)
        spread = (scores - expected.unsqueeze(2)) * p.sqrt()
        curvature = torch.einsum("isk,itk->st", spread, spread) * weights.outer(weights)
        curvature += gradient.clamp(min=0).diag() + precision
        step = torch.linalg.solve(curvature, gradient + precision @ (theta - start))
        step, now = step / max(1.0, float(step.abs().max())), loss(theta)
        while step.abs().max() > 1e-3 and loss(theta - step) > now:
            step /= 2
        if step.abs().max() <= 1e-3:
            break
        theta = theta - step
    return Fit(theta.exp(), loss(theta))
