"""Test accuracy of logistic regression on frozen features, as the ReLU head buys labels.

Finished runs are kept in benchmarks/results, so the command resumes where it stopped.
"""

import argparse
import json
import statistics
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
from sklearn.linear_model import LogisticRegression

from al_lightning.selectors import KernelMaxiMin, Margin, Pool, Random, ReLUMaxiMin, Selector
from benchmarks.data import Splits, clinc150, components
from benchmarks.harness import markdown_table, mean_and_error, paired_gain

POOL = 4000
RESULTS = Path(__file__).parent / "results" / "relu_labels.jsonl"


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
        start = time.process_time()
        rows = torch.cat([rows, selector.select(pool, task.batch, generator=generator)])
        seconds.append(time.process_time() - start)


def stored_run(path: Path, task: str, selector: str, seed: int) -> dict:
    """The run as ``path`` holds it. If it is not there yet, it is made and added."""
    key = {"task": task, "selector": selector, "seed": seed}
    for row in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        if key.items() <= row.items():
            return row
    figures = run(TASKS[task], SELECTORS[selector], seed)
    row = key | {name: [round(x, 2) for x in values] for name, values in figures.items()}
    with path.open("a") as file:
        print(json.dumps(row), file=file)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["mnist", "clinc150"])
    parser.add_argument("--selectors", nargs="+", choices=SELECTORS, default=list(SELECTORS)[:5])
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--results", type=Path, default=RESULTS, help="a new file measures afresh")
    args = parser.parse_args()
    args.results.parent.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "The number of unique classes")
    for task in args.tasks:
        seeds = args.seeds or TASKS[task].seeds
        runs = {
            name: [stored_run(args.results, task, name, seed) for seed in seeds]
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
