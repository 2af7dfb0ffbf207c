"""The two-layer ReLU network that interpolates given points with the least weight norm.

The head is f(z) = Σ_n v_n relu(u_n·z + b_n) + c (Karzand and Nowak, eq. 9). We minimise
W = ½ Σ_n (‖u_n‖² + ‖v_n‖²) subject to f(z_i) = t_i, by Adam on the augmented Lagrangian

    A = W + Σ_i λ_i·r_i + (ρ/2) Σ_i ‖r_i‖²,   r_i = f(z_i) − t_i.

The constants assume centred inputs whose mean ‖z‖² is 1. Gradients are written out, so that many
heads train as one stack, and under ``torch.inference_mode``.

The least norm puts kinks exactly on the points, where relu's slope jumps, and Adam takes full steps
however small the gradient. So with exact gradients the training is chaotic: a change in the last
bit sends a kink to the other side of a point, and grows to several percent of a score. The slope
therefore rises over a narrow ramp, and Adam's denominator has a floor that damps small gradients.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import hardsigmoid

# Floats that a stack of refits may hold: a CPU is fastest within its cache, a GPU when it is full.
_CPU_FLOATS = 2**20
_GPU_FLOATS = 2**28
_LEAST_STACK = 5
# Dead neurons decay into subnormal floats, on which a CPU is slow. A nudge this small stops that.
_STIR = 1e-14
_MAX_DISCOUNT = 0.05  # how far R̂ may fall below R


class Schedule(NamedTuple):
    """The solver's constants."""

    penalty: float  # ρ
    dual_rate: float  # η, in λ ← λ + ηρr
    steps: int = 1500
    rate: float = 0.02  # for a small problem: see `_peak_rate`
    refit_steps: int = 100
    refit_rate: float = 0.02
    momentum: float = 0.8
    starts: int = 1  # random starts, of which the one with the least norm is kept
    ramp: float = 0.02  # the range of u·z + b over which relu's slope goes from 0 to 1
    floor: float = 0.03  # of Adam's denominator
    refit_in_float64: bool = False

    def exact(self) -> "Schedule":
        """Plain Adam on the exact gradient: faster and nearer the least norm, but chaotic."""
        return self._replace(ramp=0.0, floor=0.0)


# A soft penalty conditions the problem well, so the fit gets closer to the least norm.
USUAL = Schedule(penalty=2.0, dual_rate=0.1, momentum=0.9, refit_rate=0.012)
STIFF = Schedule(penalty=20.0, dual_rate=0.03, floor=0.3)
# In one or two dimensions few neurons survive. It takes long steps and several starts to get past
# the local minima, and a refit has far to go. It must revive dead neurons, which a floor would
# stop, so it relies on float64 instead: so little rounding has no time to grow.
PLANAR = STIFF.exact()._replace(rate=0.1, starts=4, refit_steps=400, refit_in_float64=True)


class Heads:
    """A stack of B heads, as views of one ``[B, P]`` tensor, which Adam updates in one go."""

    def __init__(self, flat: Tensor, *, inputs: int, width: int, outputs: int) -> None:
        self.flat = flat
        self.sizes = {"inputs": inputs, "width": width, "outputs": outputs}
        u, v, b, c = flat.split([inputs * width, outputs * width, width, outputs], dim=1)
        self.u = u.unflatten(1, (inputs, width))
        self.v = v.unflatten(1, (outputs, width))
        self.b, self.c = b.unsqueeze(1), c.unsqueeze(1)

    def copies(self, count: int, *, of: int = 0) -> "Heads":
        return Heads(self.flat[of].repeat(count, 1), **self.sizes)

    def hidden(self, points: Tensor) -> Tensor:
        """Map ``[n, d]`` or ``[B, n, d]`` to the activations ``[B, n, H]``."""
        return torch.baddbmm(self.b, points.expand(len(self.flat), -1, -1), self.u).relu_()

    def read_out(self, hidden: Tensor) -> Tensor:
        return torch.baddbmm(self.c, hidden, self.v.mT)

    def __call__(self, points: Tensor) -> Tensor:
        """Map ``[n, d]`` or ``[B, n, d]`` to the outputs ``[B, n, K]``."""
        return self.read_out(self.hidden(points))

    def path_norm(self) -> Tensor:
        """R = Σ_n ‖u_n‖‖v_n‖ per head. At the optimum it equals W, and eq. 6's norm is √(2R)."""
        return (self.u.square().sum(dim=1) * self.v.square().sum(dim=1)).sqrt().sum(dim=1)


@dataclass(frozen=True)
class Fit:
    """Heads, the constraints that each was trained on, and their multipliers."""

    heads: Heads
    points: Tensor  # [B, L, d]
    targets: Tensor  # [B, L, K]
    multipliers: Tensor  # [B, L, K]
    schedule: Schedule

    def copy(self, index: int = 0) -> "Fit":
        """One fit of the stack, which can be trained without changing this one."""
        heads, row = self.heads.copies(1, of=index), [index]
        return Fit(heads, self.points[row], self.targets[row], self.multipliers[row], self.schedule)

    def to(self, dtype: torch.dtype) -> "Fit":
        heads = Heads(self.heads.flat.to(dtype), **self.heads.sizes)
        points, targets = self.points.to(dtype), self.targets.to(dtype)
        return Fit(heads, points, targets, self.multipliers.to(dtype), self.schedule)

    def residuals(self) -> Tensor:
        return self.heads(self.points) - self.targets

    def worst_residual(self) -> float:
        return float(self.residuals().norm(dim=2).max())

    def norm(self) -> Tensor:
        """R̂ per head: R, plus the first-order price of what is left of the residuals."""
        r, norm = self.residuals(), self.heads.path_norm()
        price = ((self.multipliers + self.schedule.penalty / 2 * r) * r).sum(dim=(1, 2))
        # A fit that is still swinging has large multipliers of either sign. Unchecked, their
        # discount would pass a very hard label off as the easiest.
        return norm + price.maximum(-_MAX_DISCOUNT * norm)


def fit(
    points: Tensor, targets: Tensor, *, width: int, schedule: Schedule, generator: torch.Generator
) -> Fit:
    """Train one head from scratch to map ``points`` ``[L, d]`` to ``targets`` ``[L, K]``.

    ``generator`` is on the CPU, so that every device starts from the same weights.
    """
    (size, inputs), outputs = points.shape, targets.shape[1]
    flat = points.new_zeros(schedule.starts, (inputs + outputs + 1) * width + outputs)
    heads = Heads(flat, inputs=inputs, width=width, outputs=outputs)
    for weights in (heads.u, heads.v):
        directions = torch.randn(weights.shape, generator=generator, device="cpu")
        weights.copy_(0.1 * torch.nn.functional.normalize(directions, dim=1))
    # Each kink starts on a point, so that no neuron is dead or linear from the outset.
    anchors = torch.randint(size, (schedule.starts, width), generator=generator, device="cpu")
    heads.b.copy_(-(points[anchors].mT * heads.u).sum(dim=1, keepdim=True))
    points, targets = (x.expand(schedule.starts, -1, -1) for x in (points, targets))
    fits = Fit(heads, points, targets, torch.zeros_like(targets), schedule)
    _train(fits, schedule.steps, _peak_rate(schedule, targets[0]), soften=True)
    return fits.copy(int(fits.norm().argmin()))


def control(base: Fit) -> Fit:
    """Refit with no new point. Differences from this, not from ``base``, cancel the drift."""
    return _retrain(base.copy())


def refits(
    base: Fit, points: Tensor, targets: Tensor, *, stack: int | None = None
) -> Iterator[Fit]:
    """Refit ``base`` once per row of ``points`` and ``targets``, with that one constraint added.

    Yields the refits in order, ``stack`` at a time: by default as many as suit the device.
    """

    def extended(old: Tensor, new: Tensor) -> Tensor:
        return torch.cat([old.expand(len(new), -1, -1), new.unsqueeze(1)], dim=1)

    stack = stack or _stack_size(base)
    for point, target in zip(points.split(stack), targets.split(stack), strict=True):
        start = Fit(
            base.heads.copies(len(point)),
            extended(base.points, point),
            extended(base.targets, target),
            extended(base.multipliers, torch.zeros_like(target)),
            base.schedule,
        )
        yield _retrain(start)


def squared_changes(heads: Heads, points: Tensor, before: Tensor) -> Tensor:
    """Return ``[B, n]``: ‖f(x) − before(x)‖² for each head f and each of the ``points`` x."""
    per_point = len(heads.flat) * (heads.sizes["width"] + heads.sizes["outputs"])
    step = max(1, _float_budget(points.device) // per_point)
    blocks = zip(points.split(step), before.split(step), strict=True)
    return torch.cat([heads(x).sub_(old).square_().sum(dim=2) for x, old in blocks], dim=1)


def _peak_rate(schedule: Schedule, targets: Tensor) -> float:
    """Longer steps for more constraints, which need larger weights.

    With steps too short, the multipliers outrun the weights and both oscillate. With steps too
    long for a small problem, most neurons die, and a refit has none to recruit.
    """
    constraints = len(targets) * len(targets.cpu().unique(dim=0))
    return min(0.1, schedule.rate * max(1.0, math.sqrt(constraints / 400)))


def _float_budget(device: torch.device) -> int:
    return _CPU_FLOATS if device.type == "cpu" else _GPU_FLOATS


def _stack_size(base: Fit) -> int:
    inputs, width, outputs = base.heads.sizes.values()
    per_point = 3 * width + inputs + 4 * outputs
    per_head = 5 * base.heads.flat.shape[1] + per_point * (base.points.shape[1] + 1)
    size = _float_budget(base.points.device) // per_head
    # A problem this large amplifies rounding most, and gains little from a stack, in which a head's
    # place would decide how it is rounded.
    return size if size >= _LEAST_STACK else 1


def _retrain(start: Fit) -> Fit:
    schedule, dtype = start.schedule, start.points.dtype
    if schedule.refit_in_float64 and not start.points.is_mps:  # Apple's GPUs lack it
        start = start.to(torch.float64)
    return _train(start, schedule.refit_steps, schedule.refit_rate).to(dtype)


def _train(state: Fit, steps: int, peak_rate: float, *, soften: bool = False) -> Fit:
    """Update the weights and multipliers in place. Adam is elementwise, so heads don't interact."""
    schedule, weights = state.schedule, state.heads.flat
    gradient = Heads(torch.empty_like(weights), **state.heads.sizes)
    mean, square, scale = (torch.zeros_like(weights) for _ in range(3))
    for step in range(steps):
        decay = (1 + math.cos(math.pi * step / steps)) / 2
        # A first fit's long steps are stable only on a softer problem. It sharpens as they shorten.
        ramp = schedule.ramp * (1 + 4 * soften * decay)
        floor = schedule.floor * (1 + 9 * soften * decay)
        residuals = _differentiate(state, ramp, out=gradient)
        state.multipliers.add_(residuals, alpha=schedule.dual_rate * schedule.penalty)
        warm_up = min(1.0, 10 * (step + 1) / steps)
        rate, seen = peak_rate * warm_up * decay, 1 - 0.99 ** (step + 1)
        # Adam, with both bias corrections folded into the rate.
        rate *= math.sqrt(seen) / (1 - schedule.momentum ** (step + 1))
        mean.lerp_(gradient.flat, 1 - schedule.momentum)
        square.lerp_(gradient.flat.square_(), 0.01)
        if step % 16 == 0:
            mean.add_(_STIR)
        torch.add(square, 1e-16 + seen * floor**2, out=scale)
        weights.addcmul_(mean, scale.rsqrt_(), value=-rate)
    return state


def _differentiate(state: Fit, ramp: float, *, out: Heads) -> Tensor:
    """Write ∇A into ``out``, with relu's slope averaged over ``ramp``. Return the residuals."""
    heads = state.heads
    hidden = torch.baddbmm(heads.b, state.points, heads.u)
    slopes = hardsigmoid(hidden * (6 / ramp), inplace=True) if ramp else None  # rises over ±3
    hidden.relu_()
    residuals = heads.read_out(hidden).sub_(state.targets)
    pull = torch.add(state.multipliers, residuals, alpha=state.schedule.penalty)  # ∂A/∂f
    torch.add(heads.v, torch.bmm(pull.mT, hidden), out=out.v)
    torch.sum(pull, dim=1, keepdim=True, out=out.c)
    back = torch.bmm(pull, heads.v)  # ∂A/∂(u·z + b), once it has the slopes
    back.mul_(hidden.sign_() if slopes is None else slopes)
    torch.add(heads.u, torch.bmm(state.points.mT, back), out=out.u)
    torch.sum(back, dim=1, keepdim=True, out=out.b)
    return residuals
