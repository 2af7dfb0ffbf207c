"""RobustLoss under wrong labels, beside cross-entropy, generalised cross-entropy and cleanlab.

Finished runs are kept in benchmarks/results, so the command resumes where it stopped. After a
change to the loss, pass `--redo`.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import fmean

import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from al_lightning.robust import RobustLoss, noise_scores
from benchmarks.harness import Results, arguments, markdown_table, mean_and_error, paired_gain
from benchmarks.robust_tasks import NOISES, TASKS, Loss, draw, generalised_cross_entropy, train

SEEDS = range(7000, 7005)  # the loss was tuned on others
FOLDS = 5
LOSSES: dict[str, Callable[[], Loss]] = {
    "ce": nn.CrossEntropyLoss,
    "gce": lambda: generalised_cross_entropy,
    "robust": RobustLoss,
    "robust-ce": partial(RobustLoss, base="ce"),
}
FIGURES = ("accuracy", "recall", "auroc", "rate")
Figures = dict[str, float]  # percentages; "recall" is that of the worst class
Runs = dict[str, list[Figures]]  # by method, one per seed


def with_loss(task_name: str, noise: str, loss: Loss, seed: int) -> Figures:
    """Train once. The labels are ranked by the network that trained on them."""
    task = TASKS[task_name]
    x, y, wrong = draw(task, noise, seed)
    network, splits = train(task, loss, x, y, seed), task.data()
    predicted = torch.cat([network(part).argmax(dim=1) for part in splits.test_x.split(500)])
    right = (predicted == splits.test_y).float()
    recalls = splits.test_y.bincount(right) / splits.test_y.bincount()
    figures = {"accuracy": 100 * float(right.mean()), "recall": 100 * float(recalls.min())}
    if wrong.any():
        figures["auroc"] = 100 * roc_auc_score(wrong, noise_scores(network(x), y).nan_to_num())
    if isinstance(loss, RobustLoss):
        figures["rate"] = 100 * loss.estimated_noise_rate
    return figures


def with_cleanlab(task_name: str, noise: str, seed: int) -> Figures:
    """Rank the labels by cleanlab's default score, from cross-validated cross-entropy networks."""
    from cleanlab.rank import get_label_quality_scores

    task = TASKS[task_name]
    x, y, wrong = draw(task, noise, seed)
    folds = y.argsort(stable=True).argsort() % FOLDS  # stratified
    probabilities = torch.empty(len(y), task.classes, dtype=torch.float64)
    for held in (folds == fold for fold in range(FOLDS)):
        network = train(task, nn.CrossEntropyLoss(), x[~held], y[~held], seed)
        probabilities[held] = network(x[held]).double().softmax(dim=1)
    quality = get_label_quality_scores(y.numpy(), probabilities.numpy())
    return {"auroc": 100 * roc_auc_score(wrong, -quality)}


def measure(task: str, noise: str, method: str, seed: int) -> Figures:
    if method == "cleanlab":
        figures = with_cleanlab(task, noise, seed)
    else:
        figures = with_loss(task, noise, LOSSES[method](), seed)
    return {name: round(value, 2) for name, value in figures.items()}


def columns(runs: Runs, figure: str) -> dict[str, str]:
    """Each method's mean and, for accuracy, the lead of RobustLoss over each other method."""
    values = {method: [one[figure] for one in runs[method] if figure in one] for method in runs}
    values = {method: sample for method, sample in values.items() if sample}
    cells = {method: f"{fmean(sample):.1f}" for method, sample in values.items()}
    if "robust" not in values:
        return cells
    if figure != "accuracy":
        return cells | {"robust": mean_and_error(values["robust"])}
    others = [method for method in values if method != "robust"]
    return cells | {f"robust − {k}": paired_gain(values["robust"], values[k]) for k in others}


def main() -> None:
    subsets = {"tasks": TASKS, "noises": NOISES, "methods": [*LOSSES, "cleanlab"]}
    parser = arguments(__doc__, results="robust_accuracy", seeds=SEEDS, **subsets)
    parser.set_defaults(methods=["ce", "gce", "robust"])
    options = parser.parse_args()
    run = partial(Results(options.results, redo=options.redo).run, measure)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are slow
    settings: dict[tuple[str, str], Runs] = {}
    for task, noise in product(options.tasks, options.noises):
        settings[task, noise] = {
            method: [run(task=task, noise=noise, method=method, seed=s) for s in options.seeds]
            for method in options.methods
            if (noise, method) != ("clean", "cleanlab")
        }
    for figure in FIGURES:
        table = {key: cells for key, runs in settings.items() if (cells := columns(runs, figure))}
        if table:
            rows = [[*key, *cells.values()] for key, cells in table.items()]
            header = ["Task", "Noise", *next(iter(table.values()))]
            print(f"\n{figure} (%)\n\n{markdown_table(header, rows)}")


if __name__ == "__main__":
    main()
