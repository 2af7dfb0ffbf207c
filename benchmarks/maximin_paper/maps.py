"""Both scores over a square with four labels (figures 3, 4, 10 and 11)."""

from collections.abc import Callable
from functools import partial

import torch
from matplotlib.axes import Axes
from torch import Tensor

from al_lightning.interpolation import relu
from al_lightning.interpolation.kernel import KernelInterpolant, LaplaceKernel
from al_lightning.selectors import KernelMaxiMin, Pool, ReLUMaxiMin
from al_lightning.selectors.maximin.relu_space import HeadSpace
from benchmarks.maximin_paper.drawing import Result, panels
from benchmarks.maximin_paper.simulation import SCORES, seeded

BANDWIDTH = 1.0
WIDTH = 100  # as in section 6
SIDE = 31
GRID = torch.cartesian_prod(*2 * [torch.linspace(-1, 1, SIDE)])


def kernel_maps() -> Result:
    """Figures 3 and 4: the kernel's scores."""
    return _maps(partial(KernelMaxiMin, bandwidth=BANDWIDTH, normalize=False), _kernel)


def network_maps() -> Result:
    """Figures 10 and 11: the network's scores, with every point refitted."""
    return _maps(partial(ReLUMaxiMin, width=WIDTH, normalize=False), _network)


def _kernel(pool: Pool) -> Tensor:
    known = pool.features[pool.labeled]
    f = KernelInterpolant(LaplaceKernel(BANDWIDTH), known, pool.labels, num_classes=2)
    return f(pool.features).norm(dim=1)


def _network(pool: Pool) -> Tensor:
    space = HeadSpace(pool, normalize=False, generator=seeded(0))
    fit = relu.fit(
        space.fitted, space.targets, width=WIDTH, schedule=relu.PLANAR, generator=seeded(0)
    )
    return fit.heads(space.points(torch.arange(len(pool))))[0].norm(dim=1)


def _maps(
    selector: Callable[..., KernelMaxiMin | ReLUMaxiMin], magnitude: Callable[[Pool], Tensor]
) -> Result:
    x, y = GRID.T
    few = (x.abs() < 0.15) & ((y - 0.8).abs() < 0.1)
    many = (x.abs() < 0.45) & ((y + 0.5).abs() < 0.25)
    scenes = {
        "even": ([[-0.25, 0.6], [-0.8, -0.6], [0.25, 0.6], [0.8, -0.6]], [0, 0, 1, 1], x < 2),
        "uneven": ([[0, 1], [0, 0.6], [0, 0], [0, -1]], [1, 0, 0, 1], few | many),
    }
    figure, axes = panels("abc;def", 11, 6)
    free, table = iter(axes.values()), [["Pool", *(f'"{score}" picks' for score in SCORES)]]
    for scene, (points, labels, in_pool) in scenes.items():
        known = torch.tensor(points)
        square, pool = (
            Pool(torch.cat([known, others]), labeled=range(4), labels=labels, num_classes=2)
            for others in (GRID, GRID[in_pool])
        )
        _draw(next(free), magnitude(square)[4:], pool, f"{scene} pool, |f|")
        table.append([scene])
        for score in SCORES:
            scores = torch.full((len(GRID),), torch.nan)
            scores[in_pool] = selector(score=score).scores(pool)[4:]
            best, panel = GRID[scores.nan_to_num(-1).argmax()], next(free)
            _draw(panel, scores, pool, f"{scene} pool, {score}")
            panel.scatter(*best, marker="*", s=150, c="red", edgecolors="black")
            table[-1].append(f"({best[0]:z.2f}, {best[1]:z.2f})")
    return figure, table


def _draw(axes: Axes, values: Tensor, pool: Pool, title: str) -> None:
    edge = 1 + 1 / (SIDE - 1)
    image = axes.imshow(values.view(SIDE, SIDE).T, origin="lower", extent=(-edge, edge) * 2)
    axes.figure.colorbar(image, ax=axes)
    for label, marker in enumerate("oP"):
        points = pool.features[pool.labeled[pool.labels == label]]
        axes.scatter(*points.T, marker=marker, s=70, c="white", edgecolors="black", clip_on=False)
    axes.set(title=title, xticks=[-1, 0, 1], yticks=[-1, 0, 1])
