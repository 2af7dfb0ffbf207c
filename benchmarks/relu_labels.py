"""Test accuracy of logistic regression on frozen features, as the ReLU head buys labels.

Finished runs are kept in benchmarks/results, so the command resumes where it stopped.
"""

import statistics
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from sklearn.linear_model import LogisticRegression

from al_lightning.selectors import KernelMaxiMin, Margin, Pool, Random, ReLUMaxiMin, Selector
from benchmarks.data import Splits, clinc150, components
from benchmarks.harness import (
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    one_thread,
    paired_gain,
    timed,
)

POOL = 4000


class Task(NamedTuple):
    load: Callable[[], Splits]
    batch: int  # the first batch is random
    budget: int
    c: float  # the learner's inverse regularisation
    seeds: range = range(300, 310)


TASKS = {
    "mnist": Task(cache(partial(components, "mnist")), batch=20, budget=200, c=1),
    "fashion": Task(cache(partial(components, "fashion-mnist")), batch=20, budget=200, c=1),
    "clinc150": Task(cache(clinc150), batch=100, budget=400, c=100, seeds=range(300, 305)),
}
SELECTORS = {
    "random": Random(),
    "margin": Margin(),
    "relu": ReLUMaxiMin(),
    "relu-screen": ReLUMaxiMin(refit=False),
    "kernel": KernelMaxiMin(),
    "relu-screen-data": ReLUMaxiMin(score="data", refit=False),
    "relu-screen-norm": ReLUMaxiMin(score="norm", refit=False),
    "relu-data": ReLUMaxiMin(score="data"),
    "relu-norm": ReLUMaxiMin(score="norm"),
}


def run(task: Task, selector: Selector, seed: int) -> dict[str, list[float]]:
    """The accuracy in percent after each chosen batch, and the seconds that choosing took."""
    data, generator = task.load(), torch.Generator().manual_seed(seed)
    members = torch.randperm(len(data.train_x), generator=generator)[:POOL]
    x, y, classes = data.train_x[members], data.train_y[members], int(data.train_y.max()) + 1
    rows, accuracies, seconds = torch.arange(task.batch), [], []
    while True:
        model = LogisticRegression(C=task.c, max_iter=300).fit(x[rows].numpy(), y[rows].numpy())
        accuracies.append(100 * model.score(data.test_x.numpy(), data.test_y.numpy()))
        if len(rows) >= task.budget:
            return {"accuracy": accuracies[1:], "seconds": seconds}
        logits = torch.full((POOL, classes), -100.0)  # classes with no label yet
        logits[:, model.classes_] = torch.from_numpy(model.decision_function(x.numpy())).float()
        pool = Pool(x, labeled=rows, labels=y[rows], num_classes=classes, logits=logits)
        picks, took = timed(partial(selector.select, pool, task.batch, generator=generator))
        rows = torch.cat([rows, picks])
        seconds.append(took)


def measure(task: str, selector: str, seed: int) -> dict[str, list[float]]:
    figures = run(TASKS[task], SELECTORS[selector], seed)
    return {name: [round(x, 2) for x in values] for name, values in figures.items()}


def main() -> None:
    parser = arguments(__doc__, results="relu_labels", seeds=(), tasks=TASKS, selectors=SELECTORS)
    parser.set_defaults(tasks=["mnist", "clinc150"], selectors=list(SELECTORS)[:5])
    args = parser.parse_args()
    results = Results(args.results, redo=args.redo)
    one_thread()
    warnings.filterwarnings("ignore", "The number of unique classes")
    for task in args.tasks:
        seeds = args.seeds or TASKS[task].seeds
        runs = {
            name: [results.run(measure, task=task, selector=name, seed=seed) for seed in seeds]
            for name in dict.fromkeys(["margin", "kernel", *args.selectors])
        }
        means = {name: [statistics.fmean(r["accuracy"]) for r in runs[name]] for name in runs}
        rows = [
            [
                name,
                mean_and_error(means[name]),
                mean_and_error(r["accuracy"][-1] for r in runs[name]),
                paired_gain(means[name], means["margin"]),
                paired_gain(means[name], means["kernel"]),
                f"{statistics.fmean(s for r in runs[name] for s in r['seconds']):.2f}",
            ]
            for name in runs
        ]
        header = [task, "Mean", "Last round", "Over margin", "Over kernel", "Seconds per round"]
        print(markdown_table(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
