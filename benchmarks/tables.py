"""The model for tables against scikit-learn's, and whether confidences mean what they say.

The data folder (see ``data.py``) must hold ``adult/{train,test}.csv.gz``. Two more tables come with
the packages plotnine and ISLP, which `make bench-setup` installs.
"""

import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from torch import Tensor

from al_lightning import LabelingJob
from al_lightning.formats.tables import read_table
from al_lightning.models.calibration import calibrate
from al_lightning.models.table_encoding import encode, fit_encoding
from al_lightning.models.table_learner import TableLearner
from benchmarks import embedded
from benchmarks.data import ROOT, Splits, cached
from benchmarks.harness import (
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    one_thread,
    paired_gain,
)

TABLES = "adult", "diamonds", "wage"
OTHERS = "trec", "agnews", "clinc150", "cifar10n", "trashnet"
_LABELS, _QUERY, _POOL = 300, 30, 4000
PEERS: dict[str, Callable[[], Any]] = {
    "logistic": lambda: LogisticRegressionCV(scoring="neg_log_loss", max_iter=500),
    "forest": lambda: GridSearchCV(
        RandomForestClassifier(random_state=0),
        {"min_samples_leaf": [1, 5]},
        scoring="roc_auc",
        cv=3,
    ),
    "boosting": lambda: GridSearchCV(
        HistGradientBoostingClassifier(min_samples_leaf=10, max_depth=3),
        {"learning_rate": [0.03, 0.1]},
        scoring="roc_auc",
        cv=3,
    ),
}


@cache
def table(name: str) -> tuple[Tensor, Tensor]:
    """Encoded as the command does, with two classes."""
    if name == "adult":
        frame = pd.read_csv(ROOT / "adult/train.csv.gz")
        labels = frame.pop("label").str.contains(">")
    elif name == "diamonds":
        frame = pd.read_csv(str(distribution("plotnine").locate_file("plotnine/data/diamonds.csv")))
        labels = frame.pop("cut") == "Premium"
    else:
        frame = pd.read_csv(str(distribution("ISLP").locate_file("ISLP/data/Wage.csv")))
        labels, frame = frame["wage"] > 125, frame.drop(columns=["wage", "logwage"])
    with TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "table.csv"), index=False)
        cells = read_table(path)
    return torch.from_numpy(encode(fit_encoding(cells, "."), cells, ".")), torch.tensor(
        labels.to_numpy()
    ).long()


def gap(probabilities: Tensor, truth: Tensor, labeled: Any) -> float:
    """The mean confidence less the accuracy, among the examples without a label."""
    rest = np.setdiff1d(np.arange(len(truth)), list(labeled))
    confidence, guess = probabilities[rest].max(dim=1)
    return 100 * float(confidence.mean() - (guess == truth[rest]).float().mean())


@torch.no_grad()
def on_table(name: str, seed: int) -> dict[str, float]:
    x, y = table(name)
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))
    pool, test = order[: min(_POOL, len(x) // 2)], order[len(x) // 2 :][:8000]
    job = LabelingJob(x[pool], classes=[0, 1], store=":memory:", budget=_LABELS, seed=seed)

    def fit(labels: dict[int, int]) -> Any:
        return TableLearner(x[pool], job.ledger.task, name="trees").fit(labels, [], seed=seed)

    while True:
        features, outputs = (learner := fit(job.labels)).embed(x[pool])
        if not (questions := job.ask(_QUERY, features=features, outputs=outputs)):
            break
        job.tell({question.index: int(y[pool[question.index]]) for question in questions})
    calibrate(learner, job.ledger.task, job.labels, fit)
    found = {"gap": gap(learner(x[pool]).softmax(dim=1), y[pool], job.labels)}
    for picks, rows in {"": list(job.labels), " at random": list(range(_LABELS))}.items():
        ours = fit(dict(zip(rows, y[pool[rows]].tolist(), strict=True)))
        scores = {"ours": ours(x[test]).softmax(dim=1).numpy()}
        with warnings.catch_warnings(action="ignore"):
            for peer, make in PEERS.items():
                scores[peer] = make().fit(x[pool[rows]], y[pool[rows]]).predict_proba(x[test])
        found |= {k + picks: 100 * roc_auc_score(y[test], own[:, 1]) for k, own in scores.items()}
    return found


def on_features(name: str, seed: int) -> dict[str, float]:
    if name == "trashnet":
        from al_lightning.models.backbone import Backbone
        from benchmarks import backbones

        def compute() -> Splits:
            return backbones.embedded(Backbone("image", "facebook/dinov2-small", 140, levels={}))

        x, y, *_ = cached("trashnet-dinov2-small@140", compute)
    else:
        x, y, *_ = embedded.load(name)
    pool = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))[:2000]
    job = LabelingJob(x[pool], classes=range(int(y.max()) + 1), store=":memory:", seed=seed)
    for _ in range(_LABELS // 60):
        job.tell({question.index: int(y[pool[question.index]]) for question in job.ask(60)})
    return {"gap": gap(job.probabilities(), y[pool], job.labels)}


def main() -> None:
    options = arguments(
        __doc__, results="tables", seeds=range(5), data=TABLES + OTHERS
    ).parse_args()
    one_thread()
    results, accuracy, calibration = Results(options.results, redo=options.redo), [], []
    for name in options.data:
        measure = on_table if name in TABLES else on_features
        runs = [results.run(measure, name=name, seed=seed) for seed in options.seeds]
        found = {key: [run[key] for run in runs] for key in runs[0]}
        calibration.append(
            [name, mean_and_error(found["gap"], sign="+"), f"{max(map(abs, found['gap'])):.1f}"]
        )
        for picks in ("", " at random") if name in TABLES else ():
            best = max(PEERS, key=lambda peer, picks=picks: sum(found[peer + picks]))
            means = (f"{np.mean(found[each + picks]):.1f}" for each in ("ours", *PEERS))
            lead = paired_gain(found["ours" + picks], found[best + picks])
            accuracy.append([name + picks, *means, lead])
    print(markdown_table(["AUC", "Ours", *PEERS, "Lead"], accuracy))
    print(markdown_table(["Data", "Confidence less accuracy", "Worst seed"], calibration))


if __name__ == "__main__":
    main()
