"""How faithful and how fast the ReLU head's refits are.

python -m benchmarks.relu_refits [fidelity] [speed] [rounds] [optimum] [--device cuda]
"""

import logging
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations

import cvxpy as cp
import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor, nn

from al_lightning.interpolation import relu
from al_lightning.selectors import Pool
from al_lightning.selectors.maximin.relu import ReLUMaxiMin
from al_lightning.selectors.maximin.relu_search import HeadSearch
from al_lightning.selectors.maximin.relu_space import HeadSpace
from benchmarks.data import components
from benchmarks.harness import arguments, markdown_table, one_thread, timed

Table = Iterator[list[object]]  # the header, then the rows
WIDTH = 256
SLOW = relu.USUAL.exact()._replace(
    penalty=1.0, steps=8000, rate=0.015, refit_steps=1000, refit_rate=0.01
)


def mnist_pool(size: int, labels: int, seed: int, device: str) -> Pool:
    data = components("mnist")
    rows = torch.randperm(len(data.train_x), generator=torch.Generator().manual_seed(seed))[:size]
    features, classes = data.train_x[rows].to(device), data.train_y[rows]
    return Pool(features, labeled=range(labels), labels=classes[:labels], num_classes=10)


def fitted(space: HeadSpace, schedule: relu.Schedule, seed: int) -> relu.Fit:
    generator = torch.Generator().manual_seed(seed)
    return relu.fit(
        space.fitted, space.targets, width=WIDTH, schedule=schedule, generator=generator
    )


def slow_scores(space: HeadSpace, rows: Tensor, seed: int) -> tuple[dict[str, Tensor], float]:
    """Both scores from another start, long refits and three labels each; the worst residual."""
    base, pool = fitted(space, SLOW, seed), space.points(space.pool.unlabeled)
    control, points = relu.control(base), space.points(rows)
    labels = (base.heads(points)[0] @ space.codes.T).topk(3).indices
    fits = list(relu.refits(base, points.repeat_interleave(3, dim=0), space.codes[labels.ravel()]))
    norms = torch.cat([fit.norm() for fit in fits]).view(-1, 3)
    moves = torch.cat([fit.heads(pool) - control.heads(pool) for fit in fits])
    least, easiest = norms.min(dim=1, keepdim=True)
    change = moves.square().sum(dim=2).mean(dim=1).view(-1, 3).gather(1, easiest)
    scores = {"norm": least[:, 0] - control.norm(), "data": change[:, 0]}
    return scores, max(fit.worst_residual() for fit in fits)


def fidelity(device: str, seeds: range = range(3), candidates: int = 32) -> Table:
    """Spearman's correlation with slow refits: the mean over draws, and the worst draw."""
    methods = [(score, way) for way in ("refit", "screen") for score in ("norm", "data")]
    yield ["Labels", *(f'"{score}", {way}' for score, way in methods), "Slow refits' residual"]
    for labels in (60, 200):
        agreement, residuals = {method: [] for method in methods}, []
        for seed in seeds:
            generator = torch.Generator().manual_seed(seed)
            pool = mnist_pool(1000, labels, seed, device)
            space = HeadSpace(pool, normalize=True, generator=generator)
            rows, base = pool.unlabeled[:candidates], fitted(space, relu.USUAL, seed)
            slow, residual = slow_scores(space, rows, seed + 1000)
            residuals.append(residual)
            for score, way in methods:
                search = HeadSearch(space, base, score, generator)
                ours = search.refit_scores(rows) if way == "refit" else search.screen_scores(rows)
                agreement[score, way].append(spearmanr(ours.cpu(), slow[score].cpu()).statistic)
        cells = [f"{statistics.fmean(each):.3f} ({min(each):.3f})" for each in agreement.values()]
        yield [labels, *cells, f"{max(residuals):.4f}"]


def seconds(work: Callable[[], object], device: str) -> float:
    return timed(work, device)[1]


def train_fresh_head(points: Tensor, targets: Tensor) -> None:
    """What one would write by hand: autograd, Adam and a little weight decay."""
    layers = nn.Linear(points.shape[1], WIDTH), nn.Linear(WIDTH, targets.shape[1])
    head = nn.Sequential(layers[0], nn.ReLU(), layers[1]).to(points.device)
    optimizer = torch.optim.Adam(head.parameters(), lr=0.01)
    for _ in range(1500):
        decay = sum(layer.weight.square().sum() for layer in layers)
        optimizer.zero_grad()
        (((head(points) - targets).square().sum() + 0.01 * decay) / 2).backward()
        optimizer.step()


def speed(device: str, repeats: int = 3, refits: int = 60) -> Table:
    """The median time of one refit, beside two ways of training a head from scratch."""
    yield ["Labels", "Refit", "Fresh head, autograd", "Ratio", "Fresh head, our solver", "Ratio"]
    for labels in (60, 200, 500):
        pool = mnist_pool(1000, labels, 0, device)
        space = HeadSpace(pool, normalize=True, generator=torch.Generator().manual_seed(0))
        base, points = fitted(space, relu.USUAL, 0), space.points(pool.unlabeled[:refits])
        targets = space.codes[(base.heads(points)[0] @ space.codes.T).argmax(dim=1)]
        times = [
            (
                seconds(partial(list, relu.refits(base, points, targets)), device) / refits,
                seconds(partial(train_fresh_head, space.fitted, space.targets), device),
                seconds(partial(fitted, space, relu.USUAL, 0), device),
            )
            for _ in range(repeats)
        ]
        ours, *fresh = (statistics.median(column) for column in zip(*times, strict=True))
        cells = [cell for t in fresh for cell in (f"{1000 * t:,.0f} ms", f"{t / ours:.0f}")]
        yield [labels, f"{1000 * ours:.1f} ms", *cells]


def rounds(device: str) -> Table:
    """The time to pick 20, at the default score."""
    logging.disable(logging.WARNING)  # the table shows where the refits stop
    yield ["Pool", "Labels", "Default", "`refit=False`"]
    for size, labels in ((4000, 200), (60_000, 200), (60_000, 500), (60_000, 10_000)):
        pool = mnist_pool(size, labels, 0, device)
        work = (partial(ReLUMaxiMin(refit=refit).select, pool, 20) for refit in (True, False))
        yield [f"{size:,}", f"{labels:,}", *(f"{seconds(each, device):.1f} s" for each in work)]


def least_norm(points: np.ndarray, labels: np.ndarray) -> float:
    """The exact least norm of a network through points in general position in the plane.

    Among neurons that are active on the same points, the problem is convex (Pilanci and Ergen).
    Every such set is cut off by a line through two points, each of which is on either side.
    """
    cuts = set()
    for i, j in permutations(range(len(points)), 2):
        dx, dy = points[j] - points[i]
        left = {*np.flatnonzero((points - points[i]) @ [-dy, dx] > 0)} - {i, j}
        cuts |= {frozenset(left | on_it) for on_it in (set(), {i}, {j}, {i, j})}
    active = np.array([[row in cut for cut in cuts] for row in range(len(points))], dtype=float)
    active = np.hstack([active, active])  # one neuron of each sign
    weights, biases = cp.Variable((2, active.shape[1])), cp.Variable((1, active.shape[1]))
    inputs = points @ weights + np.ones((len(points), 1)) @ biases
    outputs = cp.multiply(active, inputs) @ np.repeat([1, -1], len(cuts)) + cp.Variable()
    constraints = [outputs == labels, cp.multiply(2 * active - 1, inputs) >= 0]
    return cp.Problem(cp.Minimize(cp.sum(cp.norm(weights, axis=0))), constraints).solve()


def optimum(device: str, seeds: range = range(100, 140)) -> Table:
    """The fitted norm over the convex program's optimum, on 8 random points in the plane."""
    labels, gaps = np.arange(8) % 2, []
    for seed in seeds:
        points = np.random.default_rng(seed).normal(size=(8, 2))
        features = torch.tensor(points, dtype=torch.float32, device=device)
        pool = Pool(features, labeled=range(8), labels=labels, num_classes=2)
        space = HeadSpace(pool, normalize=False, generator=torch.Generator().manual_seed(seed))
        norm = float(fitted(space, relu.PLANAR, seed).norm()) / space.scale
        gaps.append(abs(norm / least_norm(points, 2 * labels - 1) - 1))
    yield ["Problems", "Within 2%", "Median gap", "Largest gap"]
    within = sum(gap <= 0.02 for gap in gaps)
    yield [len(gaps), within, f"{statistics.median(gaps):.2%}", f"{max(gaps):.1%}"]


def main() -> None:
    parts = {part.__name__: part for part in (fidelity, speed, rounds, optimum)}
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}: choose from {', '.join(parts)}")
    one_thread()
    for name in options.parts:
        header, *rows = parts[name](options.device)
        print(f"{parts[name].__doc__}\n\n{markdown_table(header, rows)}\n", flush=True)


if __name__ == "__main__":
    main()
