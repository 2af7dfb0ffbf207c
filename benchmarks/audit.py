"""How often the audit's 95% interval covers the accuracy on the pool, and how wide it is.

Each run draws a pool and an audit, and then buys labels by margin sampling, which takes the most
errors out of the pool, for a ridge regression.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.stats import binomtest

from al_lightning.quality.audit import draw_audit, estimate_accuracy
from benchmarks.embedded import human_labels, load
from benchmarks.harness import Results, arguments, markdown_table, one_thread

POOLS = ("mnist", "fashion", "trec", "agnews", "cifar10n", "clinc150", "zeros-and-ones")
SIZE, AUDITS = 5000, (30, 100, 300)
LABELS = (40, 80, 120, 160, 240, 320, 640, 1280)  # after each round


@cache
def examples(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Features of unit length with a constant column, and what the annotators would answer."""
    x, y = (part.numpy() for part in load("mnist" if name == "zeros-and-ones" else name)[:2])
    if name == "zeros-and-ones":
        x, y = x[y < 2], y[y < 2]
    if name in ("agnews", "cifar10n"):
        y = human_labels(name)[:, 0].numpy()
    x = x - x.mean(axis=0)
    x = x @ np.linalg.eigh(x.T @ x).eigenvectors[:, -128:]
    return np.hstack([x / np.linalg.norm(x, axis=1, keepdims=True), np.ones_like(x[:, :1])]), y


def rounds(name: str, seed: int) -> Iterator[tuple[int, float, list]]:
    """Each round's labels, its accuracy on the pool, and its estimate from each size of audit."""
    random, (x, y) = np.random.default_rng(seed), examples(name)
    rows = random.permutation(len(x))[:SIZE]
    x, y, codes = x[rows], y[rows], np.eye(y.max() + 1, dtype=x.dtype)
    audit, _ = draw_audit(SIZE, max(AUDITS), seed=seed)
    margins, labeled = random.random(SIZE), np.empty(0, int)
    for count in LABELS:
        margins[audit] = margins[labeled] = np.inf
        labeled = np.concatenate([labeled, margins.argsort()[: count - len(labeled)]])
        gram = x[labeled].T @ x[labeled] + 0.3 * np.eye(x.shape[1], dtype=x.dtype)
        logits = x @ np.linalg.solve(gram, x[labeled].T @ codes[y[labeled]])
        margins = np.diff(np.sort(logits)[:, -2:])[:, 0]
        trained = dict(zip(labeled.tolist(), y[labeled].tolist(), strict=True))
        estimates = [
            estimate_accuracy(logits, audit={row: y[row] for row in audit[:size]}, trained=trained)
            for size in AUDITS
        ]
        yield count, float(np.mean(logits.argmax(axis=1) == y)), estimates


def measure(pool: str, runs: int, first_seed: int) -> dict:
    """For each size of audit: the intervals' means in each round."""
    curves, figures = (
        [list(rounds(pool, seed)) for seed in range(first_seed, first_seed + runs)],
        {},
    )
    for place, size in enumerate(AUDITS):
        intervals = [[against_wilson(found[place], truth) for _, truth, found in c] for c in curves]
        figures[str(size)] = {"intervals": (100 * np.mean(intervals, axis=0)).round(2).tolist()}
    return figures


def against_wilson(estimate, truth: float) -> list[float]:
    """Whether our interval and Wilson's cover the truth, their widths, and our error."""
    low, high = wilson(estimate.right, estimate.audited)
    covers = estimate.low <= truth <= estimate.high, low <= truth <= high
    return [truth, *covers, estimate.high - estimate.low, high - low, estimate.value - truth]


@cache
def wilson(right: int, count: int) -> tuple[float, float]:
    return binomtest(right, count).proportion_ci(method="wilson")


def main() -> None:
    parser = arguments(__doc__, results="audit", pools=POOLS)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=100)
    args = parser.parse_args()
    one_thread()
    results = Results(args.results, redo=args.redo)
    settings = {"runs": args.runs, "first_seed": args.first_seed}
    found = {pool: results.run(measure, pool=pool, **settings) for pool in args.pools}
    header = ["Pool", "Audit", "Truth", "Covers", "Wilson's", "Width", "Wilson's", "Bias"]
    rows, audits = [], [(pool, *each) for pool in found for each in found[pool].items()]
    for pool, size, figures in audits:
        means = np.array(figures["intervals"])
        values = [*means.mean(axis=0), means[:, 1].min()]
        rows.append([pool, size, *(f"{value:.1f}" for value in values)])
    print(markdown_table([*header, "Covers in the worst round"], rows))


if __name__ == "__main__":
    main()
