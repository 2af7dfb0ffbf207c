"""Test accuracy of logistic regression on frozen features, with pseudo-labels and without.

The rounds are those of ``frozen_features.py``, whose stored runs are the ones without. The head
learns from as many pseudo-labels as ten epochs would draw, with the weight that one epoch gives.
"""

import statistics
import warnings
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from al_lightning.models.zero_shot import name_prior
from al_lightning.propagation.propagator import Propagator
from al_lightning.propagation.pseudo_labels import draw
from al_lightning.selectors import KernelMaxiMin, Pool
from benchmarks import embedded, frozen_features, frozen_report, pools
from benchmarks.data import Splits
from benchmarks.harness import (
    RESULTS,
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    one_thread,
    paired_gain,
)
from benchmarks.pools import Task, draw_pool

EPOCHS = 10
TASKS = pools.TASKS | {
    "trec": Task("trec", 10, 20),
    "agnews": Task("agnews", 10, 20),
    "cifar10n": Task("cifar10n", 10, 20),
}
# Runs with a prior. They are short, since a prior matters at the start.
PRIOR_TASKS = {
    "clinc150-names": Task("clinc150", 1, 150),
    "agnews-priors": Task("agnews", 5, 8),
    "trec-priors": Task("trec", 5, 12),
}
PRIORS = ("names", "noise", "wrong")


def make_prior(kind: str, source: str, x: Tensor, seed: int) -> Tensor:
    prior = name_prior(x, embedded.name_features(source))
    if kind == "noise":
        scores = torch.randn(prior.shape, generator=torch.Generator().manual_seed(seed))
        return (2.5 * scores).softmax(dim=1)
    return prior.roll(1, dims=1) if kind == "wrong" else prior


def curve(task: Task, data: Splits, prior: Tensor | None, seed: int) -> dict[str, list[float]]:
    """After each round, the test accuracy in percent and the number of pseudo-labels."""
    generator, draws = (torch.Generator().manual_seed(seed) for _ in range(2))
    x, y, test_x, test_y = data
    classes, indices = int(test_y.max()) + 1, torch.arange(len(x))
    propagator = Propagator(prior=prior)
    propagator.add_view(x)
    rows, logits = y[:0], None
    figures: dict[str, list[float]] = {"accuracy": [], "pseudo_labels": []}
    for _ in range(task.rounds):
        pool = partial(Pool, x, num_classes=classes, logits=logits)
        guided = propagator.guide(pool(labeled=rows, labels=y[rows]), indices)
        rows = torch.cat([rows, KernelMaxiMin().select(guided, task.batch, generator=generator)])
        pseudo = propagator.pseudo_labels(pool(labeled=rows, labels=y[rows]), indices)
        drawn = torch.cat([draw(pseudo, len(rows), draws) for _ in range(EPOCHS)])
        drawn, times = drawn.unique(return_counts=True)
        model = LogisticRegression(C=100, max_iter=300).fit(
            x[torch.cat([rows, pseudo.indices[drawn]])].numpy(),
            torch.cat([y[rows], pseudo.classes[drawn]]).numpy(),
            sample_weight=torch.cat([torch.ones(len(rows)), times / EPOCHS]).numpy(),
        )
        figures["accuracy"].append(round(100 * model.score(test_x.numpy(), test_y.numpy()), 2))
        figures["pseudo_labels"].append(len(pseudo.indices))
        logits = torch.full((len(x), classes), -100.0)
        logits[:, model.classes_] = torch.from_numpy(model.predict_log_proba(x.numpy())).float()
    return figures


def measure(task: str, method: str, seed: int) -> dict[str, list[float]]:
    spec = (TASKS | PRIOR_TASKS)[task]
    data = draw_pool(spec, seed)
    if method == "without":
        return {"accuracy": frozen_features.curve(spec, data, KernelMaxiMin(), seed, "cpu")}
    prior = make_prior(method, spec.source, data.train_x, seed) if method in PRIORS else None
    return curve(spec, data, prior, seed)


def main() -> None:
    parser = arguments(
        __doc__, results="pseudo_labels", seeds=frozen_features.SEEDS, tasks=TASKS | PRIOR_TASKS
    )
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The number of unique classes")
    one_thread()
    pools.SOURCES.update({n: partial(embedded.load, n) for n in ("trec", "agnews", "cifar10n")})
    results = Results(args.results, redo=args.redo)
    earlier = Results(RESULTS / "frozen_features.jsonl")

    def curves(task: str, method: str) -> np.ndarray:
        runs = [
            (method == "without" and earlier.stored(task=task, selector=frozen_report.OURS, seed=s))
            or results.run(measure, task=task, method=method, seed=s)
            for s in args.seeds
        ]
        return np.array([run["accuracy"] for run in runs])

    rows = []
    for task in (name for name in args.tasks if name in TASKS):
        ours, theirs = curves(task, "with"), curves(task, "without")
        worst = int((ours - theirs).mean(axis=0).argmin())
        rows.append(
            [
                task,
                f"{statistics.fmean(theirs.flat):.1f}",
                paired_gain(ours.mean(axis=1), theirs.mean(axis=1)),
                *(paired_gain(ours[:, i], theirs[:, i]) for i in (0, -1, worst)),
                (worst + 1) * TASKS[task].batch,
            ]
        )
        print(*rows[-1], sep="  ", flush=True)
    header = ["Pool", "Without", "Gain", "First round", "Last round", "Worst round", "Its labels"]
    print(markdown_table(header, rows))
    for task in (name for name in args.tasks if name in PRIOR_TASKS):
        spec = PRIOR_TASKS[task]
        methods = ("without", "with", *(PRIORS if spec.rounds > 1 else PRIORS[:1]))
        rows = [[m, *map(mean_and_error, curves(task, m).T)] for m in methods]
        labels = (str(spec.batch * (i + 1)) for i in range(spec.rounds))
        print("", markdown_table([task, *labels], rows), sep="\n", flush=True)


if __name__ == "__main__":
    main()
