import numpy as np
import pytest
import torch
from torch.testing import assert_close

from al_lightning.interpolation import relu
from al_lightning.interpolation.kernel import class_codes
from al_lightning.interpolation.relu_tangent import TangentKernel
from tests.interpolation.relu_convex import dictionary_norm, pilanci_ergen_norm
from tests.interpolation.rounding import last_bit_changed

PROBLEMS = {
    "line": ([[-1.5], [-1], [-0.5], [0], [1], [1.5]], [1, 1, -1, 1, -1, -1]),
    "xor": ([[1, 1], [-1, -1], [1, -1], [-1, 1]], [1, 1, -1, -1]),
    "six": ([[-1, 0], [1, 0], [0, -1], [1, 1], [0, 1], [0, 0]], [1, 1, 1, 1, -1, -1]),
    **{
        f"random{seed}": (0.7 * np.random.default_rng(seed).normal(size=(8, 2)), [1, -1] * 4)
        for seed in range(3)
    },
}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def planar_fit(points, labels):
    points, targets = torch.tensor(points).float(), torch.tensor(labels).float()[:, None]
    return relu.fit(points, targets, width=256, schedule=relu.PLANAR, generator=seeded())


def random_heads(count, inputs, width, outputs):
    flat = torch.randn(count, (inputs + outputs + 1) * width + outputs, generator=seeded())
    return relu.Heads(flat.double(), inputs=inputs, width=width, outputs=outputs)


@pytest.fixture(scope="module")
def problem():
    """A head fitted to 30 points of 4 classes, and 6 more points with their nearest codes."""
    points = torch.randn(36, 16, generator=seeded()) / 4
    codes = class_codes(4, like=points)
    targets = codes[points[:30, :4].argmax(dim=1)]
    base = relu.fit(points[:30], targets, width=256, schedule=relu.USUAL, generator=seeded())
    return base, points[30:], codes[base.heads(points[30:])[0].argmax(dim=1)]


@pytest.mark.parametrize("name", PROBLEMS)
def test_norm_is_within_two_percent_of_the_convex_optimum(name):
    points, labels = (np.array(part, dtype=float) for part in PROBLEMS[name])
    optimum, fit = pilanci_ergen_norm(points, labels), planar_fit(points, labels)
    assert dictionary_norm(points, labels) == pytest.approx(optimum, rel=1e-3)
    assert fit.worst_residual() < 0.05
    assert float(fit.norm()) == pytest.approx(optimum, rel=0.02)
    weights = fit.heads.u.square().sum() + fit.heads.v.square().sum()
    assert float(weights) / 2 == pytest.approx(optimum, rel=0.02)


def test_a_refit_reaches_the_optimum_of_the_larger_problem():
    points, labels = (np.array(part, dtype=float) for part in PROBLEMS["six"])
    base = planar_fit(points[:-1], labels[:-1])
    (refit,) = relu.refits(base, torch.tensor(points[-1:]).float(), -torch.ones(1, 1))
    assert float(refit.norm()) > float(base.norm()) + 1
    assert float(refit.norm()) == pytest.approx(pilanci_ergen_norm(points, labels), rel=0.02)


def test_a_hard_label_never_looks_cheap_while_its_refit_swings():
    base = planar_fit([[-0.25, 0.6], [-0.8, -0.6], [0.25, 0.6], [0.8, -0.6]], [-1, -1, 1, 1])
    beside_a_negative = base.points[0, 1] + 0.1 * torch.randn(40, 2, generator=seeded())
    (fits,) = relu.refits(base, beside_a_negative, torch.ones(40, 1))
    assert fits.worst_residual() > 0.05
    assert (fits.norm() > base.norm() + 1).all()


def test_dead_neurons_stay_clear_of_subnormal_floats():
    base = planar_fit([[-1, 0], [1, 0]], [-1, 1])
    squares = relu.control(base).heads.u.square()
    assert (squares < 1e-12).float().mean() > 0.5
    assert (squares < torch.finfo(squares.dtype).tiny).float().mean() < 0.01


@pytest.mark.parametrize("ramp", [0.0, 1.5])
def test_written_out_gradients_equal_autograd(ramp):
    heads, gradient = random_heads(2, 3, 5, 4), random_heads(2, 3, 5, 4)
    points, targets, multipliers = (
        torch.randn(2, 7, 11, generator=seeded(1)).double().split([3, 4, 4], dim=2)
    )
    relu._differentiate(
        relu.Fit(heads, points, targets, multipliers, relu.USUAL), ramp, out=gradient
    )

    free = relu.Heads(heads.flat.clone().requires_grad_(), **heads.sizes)
    z = points @ free.u + free.b
    hidden = z.relu()
    if ramp:  # relu's values, with the slope of its mean over the ramp
        mean = ((z + ramp / 2).relu() ** 2 - (z - ramp / 2).relu() ** 2) / (2 * ramp)
        hidden = mean + (hidden - mean).detach()
    r = hidden @ free.v.mT + free.c - targets
    weights = free.u.square().sum() + free.v.square().sum()
    (weights / 2 + (multipliers * r + relu.USUAL.penalty / 2 * r**2).sum()).backward()
    assert_close(gradient.flat, free.flat.grad)


def test_refits_interpolate_and_leave_the_base_alone(problem):
    base, points, targets = problem
    weights, multipliers = base.heads.flat.clone(), base.multipliers.clone()
    (fits,) = relu.refits(base, points, targets, stack=6)
    control = relu.control(base)
    assert (base.heads(points)[0] - targets).norm(dim=1).min() > 0.2
    assert (fits.heads(points[:, None])[:, 0] - targets).norm(dim=1).max() < 0.05
    assert fits.worst_residual() < 0.05
    assert (fits.norm() > control.norm()).all()
    assert torch.equal(base.heads.flat, weights)
    assert torch.equal(base.multipliers, multipliers)


def test_the_size_of_a_stack_does_not_matter(problem):
    alone, together = (
        torch.cat([fits.norm() for fits in relu.refits(*problem, stack=stack)]) for stack in (1, 4)
    )
    assert alone.max() - alone.min() > 0.1
    assert_close(alone, together, atol=1e-4, rtol=0)


def test_rounding_does_not_grow_in_a_refit(problem):
    base, points, targets = problem
    nudged = base.copy()
    nudged.heads.flat.copy_(last_bit_changed(base.heads.flat))
    first, second = (next(relu.refits(fit, points, targets)) for fit in (base, nudged))
    assert_close(first.norm(), second.norm(), atol=1e-4, rtol=0)
    assert_close(first.heads(points), second.heads(points), atol=1e-4, rtol=0)


def test_rounding_in_the_steps_of_a_planar_refit_does_not_grow(monkeypatch):
    """Another stack or processor rounds each step differently, as this one is made to."""
    base, differentiate = planar_fit(*PROBLEMS["six"]), relu._differentiate
    points = 0.7 * torch.randn(8, 2, generator=seeded())
    targets = base.heads(points)[0].sign()

    def rounded_otherwise(*args, out):
        residuals = differentiate(*args, out=out)
        out.flat.copy_(last_bit_changed(out.flat))
        return residuals

    (first,) = relu.refits(base, points, targets)
    monkeypatch.setattr(relu, "_differentiate", rounded_otherwise)
    (second,) = relu.refits(base, points, targets)
    assert_close(first.norm(), second.norm(), atol=1e-4, rtol=0)


def test_stacks_and_blocks_keep_to_the_memory_budget(problem, monkeypatch):
    base, points, targets = problem
    monkeypatch.setattr(relu, "_CPU_FLOATS", 1000)
    assert [len(fits.points) for fits in relu.refits(base, points[:2], targets[:2])] == [1, 1]
    expected = (base.heads(points) - targets).square().sum(dim=2)
    assert_close(relu.squared_changes(base.heads, points, targets), expected)


@pytest.mark.parametrize("unit", [False, True])
def test_tangent_kernel_equals_products_of_autograd_gradients(unit):
    head, points = random_heads(1, 3, 16, 1), torch.randn(12, 3, generator=seeded(1)).double()

    def outputs(flat):
        return relu.Heads(flat, **head.sizes)(points).flatten()

    gradients = torch.autograd.functional.jacobian(outputs, head.flat)[:, 0]
    if unit:
        gradients = torch.nn.functional.normalize(gradients)
    k = gradients @ gradients.T
    gram = k[:5, :5] + 1e-4 * k[:5, :5].diagonal().mean() * torch.eye(5)
    expected = k[5:, 5:] - k[5:, :5] @ torch.linalg.solve(gram, k[:5, 5:])
    sites = TangentKernel(head, points[:5], unit=unit).sites(points[5:])
    assert_close(sites.covariance(sites), expected)
    assert_close(sites.variance(), expected.diagonal())
