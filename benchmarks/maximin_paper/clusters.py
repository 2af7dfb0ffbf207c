"""Exploring clusters that each hold one class (figures 6 and 7)."""

import math

import torch
from torch import Tensor

from benchmarks.harness import mean_and_error
from benchmarks.maximin_paper.drawing import Result, draw_errors, draw_picks, panels
from benchmarks.maximin_paper.simulation import (
    SCORES,
    kernel_errors,
    kernel_selectors,
    labeling_order,
    seeded,
)

BANDWIDTH = 0.1
CLUSTERS = 13


def discs(seed: int, each: int = 30, radius: float = 0.04) -> tuple[Tensor, Tensor, Tensor]:
    """Points on discs that are strewn over the unit square, their classes, and their discs."""
    generator, centres = seeded(seed), torch.empty(0, 2)
    while len(centres) < CLUSTERS:
        centre = torch.rand(1, 2, generator=generator)
        if ((centres - centre).norm(dim=1) > 4 * radius).all():
            centres = torch.cat([centres, centre])
    disc = torch.arange(CLUSTERS).repeat_interleave(each)
    area, turn = torch.rand(2, len(disc), generator=generator)
    offsets = torch.view_as_real(torch.polar(radius * area.sqrt(), 2 * math.pi * turn))
    return (centres[disc] + offsets).double(), disc % 2, disc


def clusters(budget: int = 40, seeds: range = range(10)) -> Result:
    """Figures 6 and 7: 13 clusters of 30 points."""
    figure, axes = panels("abc", 12, 4)
    table: list[list[object]] = [
        ["Selector", "Clusters reached by 13 labels", "Runs that reach all", "Error at 13, %"]
    ]
    free, errors = iter("ab"), {}
    for name, selector in kernel_selectors(BANDWIDTH).items():
        runs, reached = [], []
        for seed in seeds:
            x, y, disc = discs(seed)
            rows = labeling_order(selector, x, y, [1] * budget, seed)
            runs.append(kernel_errors(BANDWIDTH, x[rows], y[rows], x, y))
            reached.append(len(disc[rows[:CLUSTERS]].unique()))
            if seed == seeds[0] and name in SCORES:
                draw_picks(axes[next(free)], x, y, rows[:CLUSTERS], f"{name}, {CLUSTERS} labels")
        errors[name] = torch.stack(runs)
        error = mean_and_error((100 * errors[name][:, CLUSTERS - 1]).tolist())
        complete = f"{reached.count(CLUSTERS)} of {len(seeds)}"
        table.append([name, mean_and_error(reached), complete, error])
    draw_errors(axes["c"], errors)
    return figure, table
