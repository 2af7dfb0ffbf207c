"""The accuracy of consensus labels on real votes beside three peers, and its cost on many votes.

The data folder must hold ``crowd-rte/``. A seed draws which of each example's votes are used. On
RTE the features are four measures of word overlap, and on CIFAR-10N those of a ResNet-18. CROWDLAB
gets five-fold logistic regression on the same features.
"""

import re
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd

from al_lightning.quality import consensus
from benchmarks import crowds
from benchmarks.data import ROOT
from benchmarks.embedded import human_labels
from benchmarks.harness import (
    Results,
    arguments,
    in_fresh_process,
    markdown_table,
    one_thread,
    paired_gain,
    peak_bytes,
    timed,
)

TASKS = ("rte-1", "rte-3", "rte-10", "cifar10n-2", "cifar10n-3")
PEERS = ("Majority", "Dawid-Skene", "CROWDLAB")
IMAGES = 4000  # drawn by each seed


def rte() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    items = pd.read_csv(ROOT / "crowd-rte" / "items.csv.gz")
    votes = pd.read_csv(ROOT / "crowd-rte" / "annotations.csv.gz")
    votes["id"] = pd.Index(items["id"]).get_indexer(votes["id"])
    features = []
    for pair in zip(items["text"], items["hypothesis"], strict=True):
        text, claim = (re.findall(r"\w+", part.lower()) for part in pair)
        pairs = set(pairwise(text))
        shared = [word in text for word in claim], [p in pairs for p in pairwise(claim)]
        features.append([*map(np.mean, shared), np.log(len(text)), np.log(len(claim))])
    x = (features - np.mean(features, axis=0)) / np.std(features, axis=0)
    return votes[["id", "annotator", "label"]].to_numpy(), x, items["label"].to_numpy()


def cifar10n(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    data = crowds.standardised("cifar10n")
    rows = random.permutation(len(data.train_x))[:IMAGES]
    labels = human_labels("cifar10n")[rows].numpy()
    votes = np.column_stack([*np.indices(labels.shape).reshape(2, -1), labels.ravel()])
    return votes, data.train_x[rows].numpy(), data.train_y[rows].numpy()


def draw_votes(task: str, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """So many of each example's votes as the task names, the features and the true classes."""
    (name, count), random = task.split("-"), np.random.default_rng(seed)
    votes, x, truth = rte() if name == "rte" else cifar10n(random)
    return pd.DataFrame(random.permutation(votes)).groupby(0).head(int(count)).to_numpy(), x, truth


def measure(task: str, seed: int) -> dict[str, float]:
    from crowdkit.aggregation import DawidSkene, MajorityVote

    votes, x, truth = draw_votes(task, seed)
    table, classes = pd.DataFrame(votes, columns=["task", "worker", "label"]), int(truth.max()) + 1
    labels = {
        peer: model.fit_predict(table).sort_index().to_numpy(int)
        for peer, model in zip(PEERS, (MajorityVote(), DawidSkene()), strict=False)
    }
    labels["CROWDLAB"] = labels["Majority"]  # it refuses lone votes, which it would leave alone
    if len(votes) > len(truth):
        p, matrix = crowds.cross_validated(x, labels["Majority"], 3), crowds.as_matrix(votes)
        labels["CROWDLAB"] = crowds.crowdlab(matrix, p)
    for method, features in (("Votes alone", None), ("With features", x)):
        found = consensus(votes, num_classes=classes, features=features)
        labels[method] = found.probabilities.argmax(axis=1)
    return {key: round(100 * float(np.mean(value == truth)), 2) for key, value in labels.items()}


def cost(classes: int) -> dict[str, float]:
    """A million simulated votes by 1,000 annotators, five on each example."""
    one_thread()
    random = np.random.default_rng(0)
    example, who = np.arange(10**6) // 5, random.integers(1000, size=10**6)
    truth, skill = random.integers(classes, size=200_000), random.uniform(0.2, 0.95, 1000)
    knows, guess = random.random(10**6) < skill[who], random.integers(classes, size=10**6)
    votes, figures = np.stack([example, who, np.where(knows, truth[example], guess)], axis=1), {}

    def job() -> None:
        found, figures["seconds"] = timed(lambda: consensus(votes, num_classes=classes))
        figures["right"] = crowds.percent_right(found.probabilities, truth)

    return {"megabytes": peak_bytes(job) / 1e6, **figures}


def main() -> None:
    parser = arguments(__doc__, results="consensus", seeds=crowds.SEEDS, tasks=TASKS)
    parser.add_argument("--classes", nargs="*", type=int, default=[2, 10, 150, 1000])
    args = parser.parse_args()
    one_thread()
    warnings.simplefilter("ignore")
    results, rows = Results(args.results, redo=args.redo), []
    methods = (*PEERS, "Votes alone", "With features")
    for task in args.tasks:
        runs = [results.run(measure, task=task, seed=seed) for seed in args.seeds]
        columns = [[run[method] for run in runs] for method in methods]
        peers, ours = columns[: len(PEERS)], columns[len(PEERS) :]
        means = (f"{np.mean(column):.1f}" for column in peers)
        best = max(peers, key=sum)
        leads = (f"{np.mean(own):.1f} ({paired_gain(own, best, digits=2)})" for own in ours)
        rows.append([task, *means, *leads])
    print(markdown_table(["Votes", *methods], rows))
    for classes in args.classes:
        run = results.run(lambda classes: in_fresh_process(cost, classes), classes=classes)
        print(f"{classes} classes:", ", ".join(f"{v:.1f} {key}" for key, v in run.items()))


if __name__ == "__main__":
    main()
