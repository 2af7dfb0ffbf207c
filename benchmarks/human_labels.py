"""Test accuracy and suspects after 500 answers by real people, or after 500 true labels.

The command's linear head buys labels with KernelMaxiMin from 10,000 examples, with and without its
tuning. The last round of each run is also trained with ``loss=robust``, and on as many random
examples.
"""

import numpy as np
import torch
from sklearn.metrics import average_precision_score

from al_lightning import RobustLoss
from al_lightning.quality.head import HeadPrior, tune_head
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

    def train(rows: torch.Tensor) -> tuple[Pool, torch.nn.Module, HeadPrior | None]:
        known = {"labeled": rows, "labels": y[rows], "num_classes": classes}
        prior = tune_head(Pool(x, **known)) if tune else None
        head = crowds.train_head(Pool(x, **known), torch.nn.functional.cross_entropy, prior)
        return Pool(x, **known, logits=head(x)), head, prior

    pool = Pool(x, num_classes=classes)
    for _ in range(BUDGET // QUERY):
        picks = KernelMaxiMin().select(pool, QUERY, generator=generator)
        pool, head, prior = train(torch.cat([pool.labeled, picks]))
    heads = {"ce": head, "robust": crowds.train_head(pool, loss := RobustLoss(), prior)}
    heads["random"] = train(torch.randperm(len(x), generator=generator)[:BUDGET])[1]
    figures = {k: crowds.percent_right(head(data.test_x), data.test_y) for k, head in heads.items()}
    wrong = (pool.labels != data.train_y[pool.labeled]).numpy()
    figures |= {RATES[0]: 100 * wrong.mean(), RATES[1]: 100 * loss.estimated_noise_rate}
    figures |= suspects(pool, heads["robust"], wrong)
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
    results, accuracies, rates, rankings = Results(args.results, redo=args.redo), [], [], []

    def columns(**settings: object) -> dict[str, list[float]]:
        runs = [results.run(measure, **settings, seed=seed) for seed in args.seeds]
        return {key: [run[key] for run in runs] for key in runs[0]}

    for task in args.tasks:
        for answers in args.answers:
            plain, tuned = (columns(task=task, answers=answers, tune=t) for t in (False, True))
            start = plain["ce"]
            others = plain["robust"], tuned["ce"], tuned["robust"], tuned["random"]
            gains = (f"{np.mean(other):.1f} ({paired_gain(other, start)})" for other in others)
            accuracies.append([task, answers, f"{np.mean(start):.1f}", *gains])
            for name, runs in (("default", tuned), ("untuned", plain)):
                rates.append([task, answers, name, *(f"{np.mean(runs[k]):.1f}" for k in RATES)])
                if answers == "people":
                    peer = max((runs[key] for key in runs if "cleanlab" in key), key=sum)
                    compared = runs["noise_scores"], peer, runs["suspicion"]
                    lead = paired_gain(runs["suspicion"], peer, digits=3)
                    rankings.append([task, name, *(f"{np.mean(c):.3f}" for c in compared), lead])
    heads = ["Untuned", "Untuned, robust", "Default", "Default, robust", "Default, random picks"]
    print(markdown_table(["", "Answers", *heads], accuracies), end="\n\n")
    print(markdown_table(["", "Answers", "Head", *RATES], rates), end="\n\n")
    print(markdown_table(["", "Head", "noise_scores", "cleanlab", "suspicion", "Lead"], rankings))


if __name__ == "__main__":
    main()
