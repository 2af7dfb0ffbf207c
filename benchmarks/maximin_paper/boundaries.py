"""Finding a decision boundary: thresholds on a line (figure 2), a curve in a square (figure 5)."""

import math

import torch
from torch import Tensor

from al_lightning.interpolation.spline import Spline
from al_lightning.selectors import ReLUMaxiMin
from benchmarks.harness import mean_and_error
from benchmarks.maximin_paper.drawing import Result, draw_errors, draw_picks, panels
from benchmarks.maximin_paper.simulation import (
    SCORES,
    kernel_errors,
    kernel_selectors,
    labeling_order,
    labels_to_no_error,
    seeded,
)

BANDWIDTH = 0.1


def thresholds(k: int = 4, size: int = 500, budget: int = 60, seeds: range = range(10)) -> Result:
    """Figure 2 and both corollaries: 4 thresholds among 500 points, from the two ends."""
    selectors = {f"kernel, {name}": each for name, each in kernel_selectors(BANDWIDTH).items()}
    selectors |= {f"ReLU, {score}": ReLUMaxiMin(score=score) for score in SCORES}
    x = torch.linspace(0, 1, size, dtype=torch.float64)[:, None]
    jitter = (torch.rand(len(seeds), k, generator=seeded(0), dtype=x.dtype) - 0.5) / 2
    cuts = (torch.arange(1, k + 1) + jitter) / (k + 1)
    figure, axes = panels("abe;cde", 12, 5.5)
    free, errors = iter("abcd"), {}
    for name, selector in selectors.items():
        runs = []
        for seed in seeds:
            y = torch.searchsorted(cuts[seed], x[:, 0]) % 2
            rows = labeling_order(selector, x, y, [1] * (budget - 2), seed, start=[0, size - 1])
            if isinstance(selector, ReLUMaxiMin):
                runs.append(_spline_errors(x[:, 0], y, rows))
            else:
                runs.append(kernel_errors(BANDWIDTH, x[rows], y[rows], x, y))
            if seed == seeds[0] and "random" not in name:
                panel = axes[next(free)]
                panel.vlines(cuts[seed], 0, budget, color="lightgray", zorder=0)
                panel.scatter(x[rows], range(1, budget + 1), c=y[rows], s=14, cmap="coolwarm")
                panel.set(title=name, xlabel="x", ylabel="Label number")
        errors[name] = torch.stack(runs)
    draw_errors(axes["e"], errors)
    return figure, _table(errors, early=15)


def curve(size: int = 500, budget: int = 120, seeds: range = range(5)) -> Result:
    """Figure 5: a sine boundary among 500 points of the unit square."""
    figure, axes = panels("abcgg;defgg", 12, 5)
    free, errors = iter("abcdef"), {}
    for name, selector in kernel_selectors(BANDWIDTH).items():
        runs = []
        for seed in seeds:
            x = torch.rand(size, 2, generator=seeded(seed), dtype=torch.float64)
            y = (x[:, 1] > 0.5 + 0.25 * torch.sin(2 * math.pi * x[:, 0])).long()
            rows = labeling_order(selector, x, y, [1] * budget, seed)
            runs.append(kernel_errors(BANDWIDTH, x[rows], y[rows], x, y))
            if seed == seeds[0] and name in SCORES:
                for count in (15, 40, 80):
                    draw_picks(axes[next(free)], x, y, rows[:count], f"{name}, {count} labels")
        errors[name] = torch.stack(runs)
    draw_errors(axes["g"], errors)
    return figure, _table(errors, early=15)


def _spline_errors(x: Tensor, y: Tensor, rows: Tensor) -> Tensor:
    prefixes = (rows[: count + 1] for count in range(len(rows)))
    values = torch.stack([Spline(x[known], 2 * y[known].double() - 1)(x) for known in prefixes])
    return ((values > 0) != y.bool()).double().mean(dim=1)


def _table(errors: dict[str, Tensor], early: int) -> list[list[object]]:
    table: list[list[object]] = [
        ["Selector", f"Error at {early} labels, %", "Labels to no error: median (range)"]
    ]
    for name, runs in errors.items():
        spent = labels_to_no_error(runs)
        least, median, most = (
            f"{count:.0f}" if count.isfinite() else f"over {runs.shape[1]}"
            for count in (spent.min(), spent.median(), spent.max())
        )
        cell = median if least == most else f"{median} ({least} to {most})"
        table.append([name, mean_and_error((100 * runs[:, early - 1]).tolist()), cell])
    return table
