"""How well labels are spread: accuracy on the unlabelled part of a pool of frozen features.

Every method gets the same features, and the same random labels: so many of each class.
"""

import statistics
import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from torch.nn.functional import normalize

from al_lightning.models.zero_shot import name_prior
from al_lightning.propagation import propagate
from al_lightning.selectors import Pool
from benchmarks.embedded import load, name_features
from benchmarks.harness import (
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    one_thread,
    paired_gain,
)
from benchmarks.pools import POOL_SIZE

SOURCES = ("mnist", "fashion", "cifar10n", "clinc150", "agnews", "trec")
TEXTS = SOURCES[3:]
PER_CLASS = (1, 2, 5)
OURS, NAMES = "propagate", "propagate, with class names"
# Of LabelSpreading's two settings, the second is its default and the first suits few labels.
PEERS = ("Labels alone", "LabelSpreading 0.99", "LabelSpreading 0.2", "SelfTraining", "Poisson")


def measure(source: str, seed: int) -> dict[str, list[float]]:
    import graphlearning

    data, generator = load(source), torch.Generator().manual_seed(seed)
    rows = torch.randperm(len(data.train_x), generator=generator)[:POOL_SIZE]
    x, y = normalize(data.train_x[rows]), data.train_y[rows]
    classes, features = int(y.max()) + 1, x.numpy()
    distances, nearest = NearestNeighbors(n_neighbors=11).fit(features).kneighbors(features)
    graph = graphlearning.weightmatrix.knn(None, 10, knn_data=(nearest, distances + 1e-6))
    figures: dict[str, list[float]] = {}
    for count in PER_CLASS:
        labeled = torch.cat([(y == k).nonzero()[:count, 0] for k in range(classes)])
        known, labels, partial = labeled.numpy(), y[labeled].numpy(), np.full(len(y), -1)
        partial[known] = labels
        pool = Pool(x, labeled=labeled, labels=y[labeled], num_classes=classes)
        head = LogisticRegression(C=100, max_iter=300)
        guesses = {
            OURS: propagate(pool).argmax(dim=1).numpy(),
            "Labels alone": head.fit(features[known], labels).predict(features),
            "SelfTraining": SelfTrainingClassifier(head).fit(features, partial).predict(features),
            "Poisson": graphlearning.ssl.poisson(graph).fit_predict(known, labels),
        }
        for alpha in (0.99, 0.2):
            spreading = LabelSpreading("knn", n_neighbors=10, alpha=alpha, max_iter=100)
            guesses[f"LabelSpreading {alpha}"] = spreading.fit(features, partial).transduction_
        if source in TEXTS:
            prior = name_prior(x, name_features(source))
            guesses[NAMES] = propagate(pool, prior=prior).argmax(dim=1).numpy()
        for method, guessed in guesses.items():
            right = (guessed == y.numpy())[partial < 0]
            figures.setdefault(method, []).append(round(100 * float(right.mean()), 2))
    return figures


def main() -> None:
    parser = arguments(__doc__, results="propagation_peers", seeds=range(5), sources=SOURCES)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    one_thread()
    results = Results(args.results, redo=args.redo)
    runs = {s: [results.run(measure, source=s, seed=n) for n in args.seeds] for s in args.sources}
    for column, count in enumerate(PER_CLASS):
        scores = {
            method: {
                s: [run[method][column] for run in runs[s]] for s in runs if method in runs[s][0]
            }
            for method in (OURS, NAMES, *PEERS)
        }
        means = {
            m: list(map(statistics.fmean, zip(*v.values(), strict=True))) for m, v in scores.items()
        }
        rows = [
            [
                method,
                *(mean_and_error(by_source[s]) if s in by_source else "" for s in runs),
                "" if method == NAMES else mean_and_error(means[method]),
                paired_gain(means[OURS], means[method]) if method in PEERS else "",
            ]
            for method, by_source in scores.items()
        ]
        print(markdown_table([f"{count} per class", *runs, "Mean", "Our lead"], rows), end="\n\n")


if __name__ == "__main__":
    main()
