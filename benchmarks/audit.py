"""How often the audit's 95% interval covers the accuracy on the pool, and how wide it is.

Each run draws a pool and an audit, and then buys labels by margin sampling, which takes the most
errors out of the pool, for a ridge regression. The curves also test the forecast, as do the stored
ones of ``frozen_features`` and ``callback_labels``.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.stats import binomtest

from al_lightning.quality.audit import draw_audit, estimate_accuracy
from al_lightning.quality.forecast import forecast
from benchmarks.embedded import human_labels, load
from benchmarks.harness import RESULTS, Results, arguments, markdown_table, one_thread
from benchmarks.pools import TASKS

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
    """For each size of audit: the intervals' means in each round, and how the forecasts fared."""
    classes, figures = int(examples(pool)[1].max()) + 1, {}
    curves = [list(rounds(pool, seed)) for seed in range(first_seed, first_seed + runs)]
    for place, size in enumerate(AUDITS):
        intervals, forecasts = [], []
        for curve in curves:
            history, truths = [], {count: truth for count, truth, _ in curve}
            intervals.append([against_wilson(found[place], truth) for _, truth, found in curve])
            for count, _, estimates in curve:
                history.append((count, estimates[place].value))
                if 2 * count in truths:
                    ahead = forecast(history, num_classes=classes, estimate=estimates[place])
                    forecasts.append(verdict(ahead, truths[2 * count]))
        means = (100 * np.mean(intervals, axis=0)).round(2).tolist()
        figures[str(size)] = {"intervals": means, "forecasts": summary(forecasts)}
    return figures


def against_wilson(estimate, truth: float) -> list[float]:
    """Whether our interval and Wilson's cover the truth, their widths, and our error."""
    low, high = wilson(estimate.right, estimate.audited)
    covers = estimate.low <= truth <= estimate.high, low <= truth <= high
    return [truth, *covers, estimate.high - estimate.low, high - low, estimate.value - truth]


@cache
def wilson(right: int, count: int) -> tuple[float, float]:
    return binomtest(right, count).proportion_ci(method="wilson")


def verdict(found, truth: float) -> tuple[bool, float] | None:
    return found and (found.low <= truth <= found.high, found.high - found.low)


def summary(verdicts: list) -> list[str]:
    given = [entry for entry in verdicts if entry]
    figures = [f"{100 * mean:.0f}" for mean in np.mean(given, axis=0)] if given else ["–", "–"]
    return [f"{len(given)} of {len(verdicts)}", *figures]


def stored_curves() -> Iterator[tuple[str, int, int, list[float]]]:
    """The group, the classes, the query size and the test accuracies of stored runs."""

    def runs(name: str) -> Iterator[tuple[dict, list[float]]]:
        for line in (RESULTS / f"{name}.jsonl").read_text(encoding="utf-8").splitlines():
            run = json.loads(line)
            yield run["settings"], run["figures"]["accuracy"]

    for settings, curve in runs("frozen_features"):
        task = TASKS[settings["task"]]
        if settings["seed"] > 102:  # the range was fitted on the others
            classes = {"clinc150": 150, "clinc60": 60}.get(task.source, 10)
            yield f"{task.source}{', flawed' * bool(task.flaws)}", classes, task.batch, curve
    for settings, curve in runs("callback_labels"):
        batch = {"small": 20, "batchbald": 10, "noisy": 100}[settings["protocol"]]
        yield "CNNs on MNIST", 10, batch, curve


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
    print(markdown_table([*header, "Covers in the worst round"], rows), end="\n\n")

    verdicts = defaultdict(list)
    for group, classes, batch, curve in stored_curves():
        history = [(batch * (i + 1), accuracy / 100) for i, accuracy in enumerate(curve)]
        for known in range(1, len(curve) // 2 + 1):
            ahead = forecast(history[:known], num_classes=classes)
            verdicts[group].append(verdict(ahead, history[2 * known - 1][1]))
    rows = [[group, "test set", *summary(entries)] for group, entries in verdicts.items()]
    rows += [[pool, f"audit of {size}", *figures["forecasts"]] for pool, size, figures in audits]
    print(markdown_table(["Curves", "From", "Forecasts", "Hold", "Width"], rows))


if __name__ == "__main__":
    main()
