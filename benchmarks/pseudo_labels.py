"""Test accuracy of logistic regression on frozen features, with pseudo-labels and without.

The rounds are those of ``frozen_features.py``. The head learns from as many pseudo-labels as ten
epochs would draw, with the weight that one gives.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from al_lightning.models.zero_shot import name_prior
from al_lightning.propagation.propagator import Propagator
from al_lightning.propagation.pseudo_labels import PseudoLabels, draw
from al_lightning.selectors import KernelMaxiMin, Pool
from benchmarks import awkward_pools, embedded, pools
from benchmarks.data import Splits
from benchmarks.harness import (
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    one_thread,
    paired_gain,
)
from benchmarks.pools import Task, draw_pool

SEEDS = range(5)
EPOCHS = 10
EMBEDDED = ("trec", "agnews", "cifar10n")
TASKS = pools.TASKS | {name: Task(name, 10 if name == "trec" else 5, 20) for name in EMBEDDED}
TASKS |= {name: Task(name, 5, 20) for name in awkward_pools.SOURCES}
# Runs with a prior are short, since a prior matters at the start.
PRIOR_TASKS = {
    "clinc150-names": Task("clinc150", 1, 150),
    "agnews-priors": Task("agnews", 4, 8),
    "trec-priors": Task("trec", 4, 12),
}
PRIORS = ("names", "noise", "wrong")
RARE = ("mnist-rare", "clinc60-rare", "long-tail")

Curves = Callable[..., np.ndarray]  # (task, method, figure) to [seeds, rounds]


def make_prior(kind: str, source: str, x: Tensor, seed: int) -> Tensor:
    """From the class names, from noise as sharp as that, or from the next class's name."""
    prior = name_prior(x, embedded.name_features(source))
    if kind == "noise":
        scores = torch.randn(prior.shape, generator=torch.Generator().manual_seed(seed))
        return (2.5 * scores).softmax(dim=1)
    return prior.roll(1, dims=1) if kind == "wrong" else prior


def fit_head(data: Splits, rows: Tensor, pseudo: PseudoLabels, generator: torch.Generator):
    drawn = torch.cat([draw(pseudo, len(rows), generator) for _ in range(EPOCHS)])
    drawn, times = drawn.unique(return_counts=True)
    x = data.train_x[torch.cat([rows, pseudo.indices[drawn]])]
    y = torch.cat([data.train_y[rows], pseudo.classes[drawn]])
    weights = torch.cat([torch.ones(len(rows)), times / EPOCHS])
    head = LogisticRegression(C=100, max_iter=300) if len(y.unique()) > 1 else DummyClassifier()
    return head.fit(x.numpy(), y.numpy(), sample_weight=weights.numpy())


def measure(task: str, method: str, seed: int, rounds: int | None = None) -> dict[str, list[float]]:
    """After each round, the percentage right of the test set, and of its rare classes.

    A prior whose name ends in ``" alone"`` guides the queries, with no pseudo-labels.
    """
    spec = (TASKS | PRIOR_TASKS)[task]
    x, y, test_x, test_y = data = draw_pool(spec, seed)
    picks, draws = (torch.Generator().manual_seed(seed) for _ in range(2))
    classes, indices = int(test_y.max()) + 1, torch.arange(len(x))
    is_rare = (y.bincount(minlength=classes) < len(y) / classes / 2)[test_y].numpy()
    kind = method.removesuffix(" alone")
    prior = make_prior(kind, spec.source, x, seed) if kind in PRIORS else None
    propagator = None
    if method != "without":
        propagator = Propagator(prior=prior, pseudo_labels=kind == method)
        propagator.add_view(x)

    rows, logits, pseudo = y[:0], None, PseudoLabels.none()
    figures: dict[str, list[float]] = {"accuracy": [], "rare": [], "pseudo_labels": []}
    for _ in range(rounds or spec.rounds):
        pool = Pool(x, labeled=rows, labels=y[rows], num_classes=classes, logits=logits)
        pool = propagator.guide(pool, indices) if propagator else pool
        rows = torch.cat([rows, KernelMaxiMin().select(pool, spec.batch, generator=picks)])
        if propagator:
            pool = Pool(x, labeled=rows, labels=y[rows], num_classes=classes, logits=logits)
            pseudo = propagator.pseudo_labels(pool, indices)
        head = fit_head(data, rows, pseudo, draws)
        right = 100.0 * (head.predict(test_x.numpy()) == test_y.numpy())
        figures["accuracy"].append(round(right.mean(), 2))
        figures["rare"] += [round(right[is_rare].mean(), 2)] if is_rare.any() else []
        figures["pseudo_labels"].append(len(pseudo.indices))
        logits = torch.full((len(x), classes), -100.0)
        with np.errstate(divide="ignore"):
            known = head.predict_log_proba(x.numpy()).clip(-100)
        logits[:, head.classes_] = torch.from_numpy(known).float()
    return figures


def gain_table(pairs: dict[str, tuple[int, np.ndarray, np.ndarray]]) -> str:
    """From each pool's labels per round, and its curves with pseudo-labels and without."""
    rows = []
    for name, (batch, ours, theirs) in pairs.items():
        worst = int((ours - theirs).mean(axis=0).argmin())
        rows.append(
            [
                name,
                f"{batch} to {batch * ours.shape[1]}",
                f"{theirs.mean():.1f}",
                paired_gain(ours.mean(axis=1), theirs.mean(axis=1)),
                *(paired_gain(ours[:, i], theirs[:, i]) for i in (0, -1)),
                f"{paired_gain(ours[:, worst], theirs[:, worst])} at {(worst + 1) * batch}",
            ]
        )
    header = ["Pool", "Labels", "Without", "Mean gain", "First round", "Last round", "Worst round"]
    return markdown_table(header, rows)


def gains(tasks: list[str], curves: Curves) -> str:
    return gain_table(
        {t: (TASKS[t].batch, curves(t, "with"), curves(t, "without")) for t in tasks if t in TASKS}
    )


def two_per_class(tasks: list[str], curves: Curves) -> str:
    rounds = {"mnist-small": 1, "fashion-small": 1, "clinc150-small": 4, "cifar10n": 0}
    scores = {
        task: [curves(task, method)[:, number] for method in ("without", "with")]
        for task, number in rounds.items()
        if task in tasks
    }
    scores |= {"Mean": np.mean(list(scores.values()), axis=0)} if scores else {}
    rows = [
        [name, mean_and_error(theirs), mean_and_error(ours), paired_gain(ours, theirs)]
        for name, (theirs, ours) in scores.items()
    ]
    return markdown_table(["Two labels per class", "Without", "With", "Gain"], rows)


def rare_classes(tasks: list[str], curves: Curves) -> str:
    rows = []
    for task in (name for name in tasks if name in RARE):
        ours, theirs = (curves(task, method, "rare") for method in ("with", "without"))
        ends = (paired_gain(ours[:, i], theirs[:, i]) for i in (0, -1))
        rows.append(
            [task, f"{theirs.mean():.1f}", paired_gain(ours.mean(1), theirs.mean(1)), *ends]
        )
    header = ["Rare classes of", "Without", "Mean gain", "First round", "Last round"]
    return markdown_table(header, rows)


def priors(tasks: list[str], curves: Curves) -> str:
    tables = []
    for task in (name for name in tasks if name in PRIOR_TASKS):
        spec, base = PRIOR_TASKS[task], curves(task, "with")
        rows = [[m, *map(mean_and_error, curves(task, m).T)] for m in ("without", "with")]
        for prior in PRIORS if spec.rounds > 1 else PRIORS[:1]:
            rows.append([f"with, {prior}: gain", *map(paired_gain, curves(task, prior).T, base.T)])
        ours, theirs = curves(task, "names alone"), curves(task, "without")
        rows.append(["without, names: gain", *map(paired_gain, ours.T, theirs.T)])
        labels = (str(spec.batch * (i + 1)) for i in range(spec.rounds))
        tables.append(markdown_table([task, *labels], rows))
    return "\n\n".join(tables)


TABLES = {table.__name__: table for table in (gains, two_per_class, rare_classes, priors)}


def main() -> None:
    args = arguments(
        __doc__,
        results="pseudo_labels",
        seeds=SEEDS,
        tasks=TASKS | PRIOR_TASKS,
        tables=TABLES,
    ).parse_args()
    warnings.filterwarnings("ignore", "The number of unique classes")
    one_thread()
    pools.SOURCES |= awkward_pools.SOURCES | {n: partial(embedded.load, n) for n in EMBEDDED}
    results = Results(args.results, redo=args.redo)

    def curves(task: str, method: str, figure: str = "accuracy") -> np.ndarray:
        runs = (results.run(measure, task=task, method=method, seed=seed) for seed in args.seeds)
        return np.array([run[figure] for run in runs])

    for name in args.tables:
        print(TABLES[name](args.tasks, curves), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
