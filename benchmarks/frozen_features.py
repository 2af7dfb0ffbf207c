"""Test accuracy of logistic regression on frozen features, as each selector buys labels.

Every finished run is stored, so the command resumes where it stopped. Once the default results file
holds every run, the tables and curves of docs/selection-benchmarks.md are rewritten from it.
"""

import argparse
import itertools
import json
import statistics
import warnings
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from al_lightning import selectors
from al_lightning.selectors import Pool, Selector
from benchmarks import frozen_report
from benchmarks.data import Splits
from benchmarks.harness import mean_and_error
from benchmarks.peers import Peer
from benchmarks.pools import TASKS, Task, draw_pool

RESULTS = Path(__file__).parent / "results" / "frozen_features.jsonl"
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


def stored(path: Path) -> dict[tuple[str, str, int], list[float]]:
    """Read the finished runs. A later line replaces an earlier one."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {(task, name, seed): run for task, name, seed, run in map(json.loads, lines)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--selectors", nargs="+", choices=SELECTORS, default=list(SELECTORS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--redo", action="store_true", help="replace these runs if they are stored")
    parser.add_argument("--device", default="cpu", help="where our selectors run")
    parser.add_argument("--results", type=Path, default=RESULTS, help="where runs are stored")
    args = parser.parse_args()
    if args.device != "cpu" and args.results == RESULTS:
        parser.error("the default results file holds runs on a CPU: name another with --results")
    warnings.filterwarnings("ignore", "The number of unique classes")
    torch.set_num_threads(1)
    threadpool_limits(1)

    runs = stored(args.results)
    for task, name in itertools.product(args.tasks, args.selectors):
        if not _is_reported(task, name):
            continue
        for seed in args.seeds:
            if args.redo or (task, name, seed) not in runs:
                data = draw_pool(TASKS[task], seed)
                run = curve(TASKS[task], data, SELECTORS[name], seed, args.device)
                runs[task, name, seed] = run
                with args.results.open("a", encoding="utf-8") as file:
                    file.write(json.dumps([task, name, seed, run]) + "\n")
        means = (statistics.fmean(runs[task, name, seed]) for seed in args.seeds)
        print(f"{task:20} {name:14} {mean_and_error(means)}", flush=True)

    needed = [pair for pair in itertools.product(TASKS, SELECTORS) if _is_reported(*pair)]
    if args.results == RESULTS and all((*pair, s) in runs for pair in needed for s in SEEDS):
        curves = {pair: [runs[(*pair, seed)] for seed in SEEDS] for pair in needed}
        frozen_report.write(curves, [name for name in COMPARED if name != frozen_report.OURS])
        print(f"Wrote {frozen_report.PAGE}")


def _is_reported(task: str, name: str) -> bool:
    return name in COMPARED or task in frozen_report.BASELINE_TASKS


if __name__ == "__main__":
    main()
