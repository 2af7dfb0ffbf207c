"""Test accuracy and suspects after 500 answers by real people, or after 500 true labels.

The command's linear head buys labels with KernelMaxiMin from 10,000 examples, with and without its
tuning. ``model.tune=false`` is release 1's default, and the suspects are sought among its labels.
The last round of each run is also trained with ``loss=robust``.
"""

import numpy as np
import torch
from sklearn.metrics import average_precision_score

from al_lightning import RobustLoss
from al_lightning.quality.head import tune_head
from al_lightning.quality.suspects import review
from al_lightning.robust import noise_scores
from al_lightning.selectors import KernelMaxiMin, Pool
from benchmarks import crowds
from benchmarks.embedded import human_labels
from benchmarks.harness import Results, arguments, markdown_table, one_thread, paired_gain

TASKS, ANSWERS = ("agnews", "cifar10n"), ("people", "true")
BUDGET, QUERY = 500, 50
CS = (0.3, 1, 3, 10)  # cleanlab is reported at whichever of these and of its scores does best
SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
RATES = ("Wrong", "RobustLoss's rate", "Mean suspicion")


def measure(task: str, answers: str, tune: bool, seed: int) -> dict[str, float]:
    data, people = crowds.standardised(task), human_labels(task)
    x, y = data.train_x, people[:, seed % people.shape[1]] if answers == "people" else data.train_y
    generator, classes = torch.Generator().manual_seed(seed), int(y.max()) + 1
    pool = Pool(x, num_classes=classes)
    for _ in range(BUDGET // QUERY):
        rows = torch.cat([pool.labeled, KernelMaxiMin().select(pool, QUERY, generator=generator)])
        known = {"labeled": rows, "labels": y[rows], "num_classes": classes}
        prior = tune_head(Pool(x, **known), robust=True) if tune else None
        head = crowds.train_head(Pool(x, **known), torch.nn.functional.cross_entropy, prior)
        pool = Pool(x, **known, logits=head(x))
    heads = {"ce": head, "robust": crowds.train_head(pool, loss := RobustLoss(), prior)}
    figures = {k: crowds.percent_right(head(data.test_x), data.test_y) for k, head in heads.items()}
    wrong = (pool.labels != data.train_y[pool.labeled]).numpy()
    figures |= {RATES[0]: 100 * wrong.mean(), RATES[1]: 100 * loss.estimated_noise_rate}
    figures |= {} if tune else suspects(pool, heads["robust"], wrong)
    return {key: round(float(value), 4) for key, value in figures.items()}


def suspects(pool: Pool, head: torch.nn.Module, wrong: np.ndarray) -> dict[str, float]:
    """The mean suspicion, and each method's average precision at finding the wrong labels."""
    from cleanlab.rank import get_label_quality_scores

    x, labels, found = pool.features[pool.labeled], pool.labels.numpy(), review(pool)
    figures = {RATES[2]: 100 * found.suspicion.mean()}
    if wrong.any():
        scores = {"suspicion": found.suspicion, "noise_scores": noise_scores(head(x), pool.labels)}
        for c in CS:
            p = crowds.cross_validated(x.numpy(), labels, c)
            for score in SCORES:
                scores[f"cleanlab {c} {score}"] = -get_label_quality_scores(labels, p, method=score)
        figures |= {key: average_precision_score(wrong, value) for key, value in scores.items()}
    return figures


def main() -> None:
    subsets = {"tasks": TASKS, "answers": ANSWERS}
    args = arguments(__doc__, results="human_labels", seeds=crowds.SEEDS, **subsets).parse_args()
    one_thread()
    results, accuracies, rankings = Results(args.results, redo=args.redo), [], []

    def columns(**settings: object) -> dict[str, list[float]]:
        runs = [results.run(measure, **settings, seed=seed) for seed in args.seeds]
        return {key: [run[key] for run in runs] for key in runs[0]}

    for task in args.tasks:
        for answers in args.answers:
            plain, tuned = (columns(task=task, answers=answers, tune=t) for t in (False, True))
            start, *others = (runs[loss] for runs in (plain, tuned) for loss in ("ce", "robust"))
            gains = (f"{np.mean(other):.1f} ({paired_gain(other, start)})" for other in others)
            rates = (f"{np.mean(plain[key]):.1f}" for key in RATES)
            accuracies.append([task, answers, f"{np.mean(start):.1f}", *gains, *rates])
            if answers == "people":
                peer = max((plain[key] for key in plain if "cleanlab" in key), key=sum)
                compared = plain["noise_scores"], peer, plain["suspicion"]
                lead = paired_gain(plain["suspicion"], peer, digits=3)
                rankings.append([task, *(f"{np.mean(each):.3f}" for each in compared), lead])
    header = ["", "Answers", "Untuned", "Untuned, robust", "Default", "Default, robust", *RATES]
    print(markdown_table(header, accuracies), end="\n\n")
    print(markdown_table(["", "noise_scores", "cleanlab", "suspicion", "Lead"], rankings))


if __name__ == "__main__":
    main()
