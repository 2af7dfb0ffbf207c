"""The paper's convex methods on two Gaussian blobs: how well they solve, and how long they take."""

from functools import partial
from statistics import fmean, median

import numpy as np
import torch

from al_lightning.robust import SimpleComplexClassifier, instance_complexity
from al_lightning.robust.kernels import gaussian
from al_lightning.robust.query_program import QueryProgram, solve_with_scs
from al_lightning.robust.saddle import solve_with_nesterov, solve_with_tseng
from al_lightning.selectors import Pool, RobustActive
from benchmarks.harness import arguments, markdown_table, mean_and_error, paired_gain, timed


def blobs(size: int, seed: int, wrong: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Labels alternate −1, +1, with x ~ N((2y, 0), I). The first share ``wrong`` is flipped."""
    y = np.resize([-1.0, 1.0], size)
    x = np.random.default_rng(seed).normal(np.outer(y, [2, 0]))
    return x, np.where(np.arange(size) < wrong * size, -y, y)


def solvers() -> str:
    """10 labels, 20 candidates and 3 picks."""
    programs = [
        QueryProgram(gaussian(x, x, 0.1), y[:10], 3) for x, y in (blobs(30, s) for s in range(5))
    ]
    rows, reference = [], None
    for solve in (solve_with_scs, solve_with_tseng, solve_with_nesterov):
        points, seconds = zip(*(timed(partial(solve, one)) for one in programs), strict=True)
        values = np.array(list(map(QueryProgram.objective, programs, points)))
        reference = values if reference is None else reference
        worst = abs(values / reference - 1).max()
        rows.append([solve.__name__, f"{worst:.2%}", f"{median(seconds):.1f}"])
    return markdown_table(["Solver", "Farthest from SCS's objective", "Median seconds"], rows)


def classifier() -> str:
    """60 examples, of which 6 are a far cluster of wrong labels."""
    test, accuracy = blobs(2000, 99), {}
    options = {"SVM": {"noise_rate": 0, "n_init": 1}, "1 start": {"n_init": 1}, "10 starts": {}}
    for seed in range(10):
        x, y = blobs(60, seed)
        x[:6], y[:6] = np.random.default_rng(seed).normal([12, 4], size=(6, 2)), -1
        for name, given in options.items():
            model = SimpleComplexClassifier(kernel="linear", **given).fit(x, y)
            accuracy.setdefault(name, []).append(100 * model.score(*test))
    rows = [[k, mean_and_error(v), paired_gain(v, accuracy["SVM"])] for k, v in accuracy.items()]
    return markdown_table(["Fit", "Accuracy", "Over the SVM"], rows)


def bound() -> str:
    """20 examples, 2 of them flipped."""
    fits = (SimpleComplexClassifier(solver="sdp").fit(*blobs(20, s, 0.1)) for s in range(10))
    ratios = [fit.lower_bound_ / fit.objective_ for fit in fits]
    return f"The SDP's value is {min(ratios):.0%} to {max(ratios):.0%} of J."


def outliers() -> str:
    """10 labels, 3 picks, and 3 of the 20 candidates moved to radius 8."""
    shares = {True: [], False: []}
    for seed in range(5):
        x, rows = torch.from_numpy(blobs(30, seed)[0]), torch.arange(10)
        x[-3:] *= 8 / x[-3:].norm(dim=1, keepdim=True)
        pool = Pool(x, labeled=rows, labels=rows % 2, num_classes=2)
        for on, found in shares.items():
            picks = RobustActive(density_filter=on).select(pool, 3, generator=torch.manual_seed(0))
            found.append(float((picks >= 27).float().mean()))
    without, with_it = fmean(shares[False]), fmean(shares[True])
    return f"Outliers are {without:.0%} of the picks without the filter, and {with_it:.0%} with it."


def limits() -> str:
    """Each method at its size limit, and the selector's largest program, with 10% flipped."""
    x, y = blobs(60, 0, 0.1)
    calls = {
        "classifier": lambda: SimpleComplexClassifier().fit(*blobs(1000, 0, 0.1)),
        "complex_gamma": lambda: SimpleComplexClassifier(complex_gamma=50).fit(*blobs(300, 0, 0.1)),
        "sdp": lambda: SimpleComplexClassifier(solver="sdp").fit(*blobs(100, 0, 0.1)),
        "instance_complexity": lambda: instance_complexity(*blobs(200, 0, 0.1)),
        "RobustActive": lambda: solve_with_scs(QueryProgram(gaussian(x, x, 0.1), y[:20], 10)),
    }
    rows = [[name, f"{timed(call)[1]:.0f}"] for name, call in calls.items()]
    return markdown_table(["Method", "Seconds"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (solvers, classifier, bound, outliers, limits)}
    for name in arguments(__doc__, parts=parts).parse_args().parts:
        print(parts[name].__doc__, parts[name](), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
