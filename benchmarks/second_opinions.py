"""Test accuracy on CIFAR-10 after the same number of answers, as each strategy spends them.

Every strategy fits the same regularised logistic regression to its consensus labels. ActiveLab
brings its own consensus and picks; the others pick with KernelMaxiMin.
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch

from al_lightning.numerics.logistic import logistic
from al_lightning.quality import consensus
from al_lightning.quality.relabel import second_opinions
from al_lightning.selectors import KernelMaxiMin, Pool
from benchmarks import crowds
from benchmarks.embedded import human_labels
from benchmarks.harness import (
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    one_thread,
    paired_gain,
)

POOL, ROUNDS, QUERY, CLASSES = 3000, 6, 150, 10
CROWDS = ("cifar10n", "mixed", "right")
STRATEGIES = ("relabel", "one vote", "three votes", "ActiveLab")
MIXED = np.linspace(0.4, 14 / 15, 10)  # simulated accuracies: a third of the answers are wrong


class Crowd(NamedTuple):
    """``[examples, turns]``: who answers each time an example is asked about, and what."""

    who: np.ndarray
    says: np.ndarray

    def votes(self, asked: np.ndarray) -> np.ndarray:
        rows, turns = np.nonzero(np.arange(self.who.shape[1]) < asked[:, None])
        return np.stack([rows, self.who[rows, turns], self.says[rows, turns]], axis=1)


def draw_crowd(name: str, rows: np.ndarray, truth: np.ndarray, seed: int) -> Crowd:
    random = np.random.default_rng([seed, 1])
    who = random.random((len(rows), 3 if name == "cifar10n" else len(MIXED))).argsort(axis=1)
    if name == "cifar10n":
        return Crowd(who, human_labels(name).numpy()[rows[:, None], who])
    other = (truth[:, None] + random.integers(1, CLASSES, who.shape)) % CLASSES
    is_right = (random.random(who.shape) < MIXED[who]) | (name == "right")
    return Crowd(who, np.where(is_right, truth[:, None], other))


def active_lab(x: np.ndarray, votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """CROWDLAB's labels of the voted rows, and ActiveLab's score of every row, best lowest."""
    from cleanlab import multiannotator

    matrix, is_voted = crowds.as_matrix(votes), np.isin(np.arange(len(x)), votes[:, 0])
    majority = multiannotator.get_majority_vote_label(matrix, verbose=False)
    p = crowds.cross_validated(x[is_voted], majority, 3, x[~is_voted])
    voted, rest = p[: len(matrix)], p[len(matrix) :]
    scores = np.empty(len(x))
    both = multiannotator.get_active_learning_scores(matrix, voted, rest)
    scores[is_voted], scores[~is_voted] = both
    return majority if len(votes) == len(matrix) else crowds.crowdlab(matrix, voted), scores


def measure(crowd: str, strategy: str, seed: int) -> dict[str, float]:
    data = crowds.standardised("cifar10n")
    rows = np.random.default_rng(seed).permutation(len(data.train_x))[:POOL]
    x, truth = data.train_x[rows], data.train_y[rows].numpy()
    people, generator = draw_crowd(crowd, rows, truth, seed), torch.Generator().manual_seed(seed)
    asked, pool = np.zeros(POOL, int), Pool(x, num_classes=CLASSES)
    votes, scores, repeats = people.votes(asked), None, 3 if strategy == "three votes" else 1
    for _ in range(ROUNDS):
        closed = np.flatnonzero(asked == people.who.shape[1])
        if scores is None:
            query = KernelMaxiMin().select(pool, QUERY // repeats, generator=generator).tolist()
        else:
            scores[closed] = np.inf
            query = scores.argsort()[:QUERY].tolist()
        if strategy == "relabel":
            query = (second_opinions(pool, votes, query, closed=closed) + query)[:QUERY]
        asked[query] += repeats
        votes, labeled = people.votes(asked), np.flatnonzero(asked)
        if strategy == "ActiveLab":
            labels, scores = active_lab(x.numpy(), votes)
        else:
            votes[:, 1] *= crowd != "cifar10n"  # its three columns are not three people
            labels = people.says[labeled, 0]
            is_split = np.isin(labeled, votes[votes[:, 2] != people.says[votes[:, 0], 0], 0])
            if is_split.any():
                found = consensus(votes, num_classes=CLASSES, features=x.numpy()).probabilities
                labels = np.where(is_split, found[labeled].argmax(axis=1), labels)
        head = logistic(x[labeled], torch.eye(CLASSES)[labels], x.shape[1] / 4)
        pool = Pool(x, labeled=labeled, labels=labels, num_classes=CLASSES, logits=x @ head)
    return {
        "accuracy": crowds.percent_right(data.test_x @ head, data.test_y),
        "repeats": round(100 * (1 - len(labeled) / len(votes)), 2),
        "wrong": round(100 * float(np.mean(labels != truth[labeled])), 2),
    }


def main() -> None:
    options = {"crowds": CROWDS, "strategies": STRATEGIES}
    args = arguments(__doc__, results="second_opinions", seeds=crowds.SEEDS, **options).parse_args()
    one_thread()
    warnings.simplefilter("ignore")
    results, table = Results(args.results, redo=args.redo), []
    for crowd in args.crowds:
        ours = None
        for strategy in args.strategies:
            if crowd == "right" and strategy not in STRATEGIES[:2]:
                continue
            runs = [
                results.run(measure, crowd=crowd, strategy=strategy, seed=s) for s in args.seeds
            ]
            accuracy, *shares = ([run[key] for run in runs] for key in runs[0])
            lead = paired_gain(ours, accuracy) if ours else ""
            ours = ours or accuracy
            means = (f"{np.mean(share):.1f}" for share in shares)
            table.append([crowd, strategy, mean_and_error(accuracy), lead, *means])
    header = ["Crowd", "Strategy", "Accuracy", "Lead of the first", "Repeats", "Wrong labels"]
    print(markdown_table(header, table))


if __name__ == "__main__":
    main()
