"""Test accuracy of logistic regression on frozen features, as each selector buys labels.

Every finished run is stored, so the command resumes where it stopped. Once the default results file
holds every run, the table and curves of docs/benchmarks/selection.md are rewritten from it.
"""

import itertools
import statistics
import warnings

import torch
from sklearn.linear_model import LogisticRegression

from al_lightning import selectors
from al_lightning.selectors import Pool, Selector
from benchmarks import frozen_report
from benchmarks.data import Splits
from benchmarks.harness import Results, arguments, mean_and_error, one_thread
from benchmarks.peers import Peer
from benchmarks.pools import TASKS, Task, draw_pool

SEEDS = [100, 101, 102, 103, 104]  # the default score was tuned on seeds below 100
COMPARED: dict[str, Selector] = {
    frozen_report.OURS: selectors.KernelMaxiMin(),
    "Random": Peer("RandomSampling"),
    "Margin": Peer("UncertaintySampling", method="margin_sampling"),
    "Entropy": Peer("UncertaintySampling", method="entropy"),
    "CoreSet": Peer("CoreSet"),
    "Badge": Peer("Badge"),
    "TypiClust": Peer("TypiClust"),
    "MaxHerding": Peer("MaxHerding"),
    "UHerding": selectors.UHerding(),  # scikit-activeml 1.0 has none
}
SELECTORS = COMPARED | {
    f"our {name}": getattr(selectors, name)() for name in frozen_report.BASELINES
}


def curve(task: Task, data: Splits, selector: Selector, seed: int, device: str) -> list[float]:
    """Test accuracy in percent after each round, from no labels."""
    generator = torch.Generator().manual_seed(seed)
    x, y, test_x, test_y = data
    classes = int(test_y.max()) + 1
    rows, logits, accuracies = y[:0], None, []
    for _ in range(task.rounds):
        pool = Pool(x.to(device), labeled=rows, labels=y[rows], num_classes=classes, logits=logits)
        rows = torch.cat([rows, selector.select(pool, task.batch, generator=generator).cpu()])
        assert len(rows.unique()) == len(pool.labeled) + task.batch, "a row was picked twice"
        model = LogisticRegression(C=100, max_iter=300).fit(x[rows].numpy(), y[rows].numpy())
        accuracies.append(round(100 * model.score(test_x.numpy(), test_y.numpy()), 2))
        logits = torch.full((len(x), classes), -100.0)  # classes with no label yet
        logits[:, model.classes_] = torch.from_numpy(model.predict_log_proba(x.numpy())).float()
    return accuracies


def main() -> None:
    parser = arguments(
        __doc__, results="frozen_features", seeds=SEEDS, tasks=TASKS, selectors=SELECTORS
    )
    parser.add_argument("--device", default="cpu", help="where our selectors run")
    args = parser.parse_args()
    is_default_file = args.results == parser.get_default("results")
    if args.device != "cpu" and is_default_file:
        parser.error("the default results file holds runs on a CPU: name another with --results")
    warnings.filterwarnings("ignore", "The number of unique classes")
    one_thread()

    def measure(task: str, selector: str, seed: int) -> dict[str, list[float]]:
        data = draw_pool(TASKS[task], seed)
        return {"accuracy": curve(TASKS[task], data, SELECTORS[selector], seed, args.device)}

    results = Results(args.results, redo=args.redo)
    for task, name in itertools.product(args.tasks, args.selectors):
        if _is_reported(task, name):
            runs = (results.run(measure, task=task, selector=name, seed=s) for s in args.seeds)
            means = (statistics.fmean(run["accuracy"]) for run in runs)
            print(f"{task:20} {name:14} {mean_and_error(means)}", flush=True)

    needed = {
        (task, name): [results.stored(task=task, selector=name, seed=seed) for seed in SEEDS]
        for task, name in itertools.product(TASKS, SELECTORS)
        if _is_reported(task, name)
    }
    if is_default_file and all(map(all, needed.values())):
        curves = {pair: [run["accuracy"] for run in runs] for pair, runs in needed.items()}
        frozen_report.write(curves, [name for name in COMPARED if name != frozen_report.OURS])
        print(f"Wrote {frozen_report.PAGE}")


def _is_reported(task: str, name: str) -> bool:
    return name in COMPARED or task in frozen_report.BASELINE_TASKS


if __name__ == "__main__":
    main()
