"""The accuracy that is lost by choosing questions ahead, against strict rounds.

The page's own ``Pace`` says when to choose and to train, on a simulated clock, while a simulated
person gives a true label each second. The model is logistic regression on frozen features.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from al_lightning.numerics.logistic import logistic
from al_lightning.oracles.base import Backlog
from al_lightning.selectors import KernelMaxiMin, Pool
from al_lightning.tasks.networks import Standardize
from al_lightning.web.leases import AHEAD
from al_lightning.web.pace import Pace
from benchmarks import harness
from benchmarks.data import Splits
from benchmarks.embedded import load

BUDGET, QUERY_SIZE = 500, 20
MEASURED_AT = range(100, BUDGET + 1, 100)
DATA = "cifar10n", "clinc150"
TIMINGS = (5, 1), (24, 3)  # seconds to train a round, and to choose questions
_PENALTY = 1 / 32  # the middle one of those that the command tries


@cache
def standardized(name: str) -> Splits:
    data = load(name)
    standardize = Standardize(data.train_x.shape[1:])
    standardize.fit(data.train_x)
    return data._replace(train_x=standardize(data.train_x), test_x=standardize(data.test_x))


class Job:
    def __init__(self, data: Splits, seed: int) -> None:
        self.data, self.generator = data, torch.Generator().manual_seed(seed)
        self.classes = int(data.train_y.max()) + 1
        self.chosen: list[int] = []
        self._logits: Tensor | None = None

    def choose(self, count: int, answered: int) -> None:
        labeled = self.chosen[:answered]
        pool = Pool(
            self.data.train_x,
            labeled=labeled,
            labels=self.data.train_y[labeled],
            num_classes=self.classes,
            logits=self._logits,
            pending=self.chosen[answered:],
        )
        self.chosen += KernelMaxiMin().select(pool, count, generator=self.generator).tolist()

    def train(self, answered: int) -> None:
        self._logits = self._predict(answered, self.data.train_x)

    def accuracy(self, answered: int) -> float:
        guesses = self._predict(answered, self.data.test_x).argmax(dim=1)
        return 100 * float((guesses == self.data.test_y).double().mean())

    def _predict(self, answered: int, inputs: Tensor) -> Tensor:
        rows = self.chosen[:answered]
        x = pad(self.data.train_x[rows], (0, 1), value=1.0)
        targets = torch.eye(self.classes)[self.data.train_y[rows]]
        weights = logistic(x, targets, _PENALTY * float(x.square().sum(dim=1).mean()))
        return inputs @ weights[:-1] + weights[-1]


def in_strict_rounds(job: Job) -> None:
    for answered in range(0, BUDGET, QUERY_SIZE):
        if answered:
            job.train(answered)
        job.choose(QUERY_SIZE, answered)


def ahead(job: Job, training: float, choosing: float) -> None:
    pace, now, trained = Pace(), 0.0, 0
    answer_times: list[float] = []
    while room := BUDGET - len(job.chosen):
        answered = sum(time <= now for time in answer_times)
        backlog = Backlog(len(job.chosen) - answered, answered - trained, QUERY_SIZE)
        if count := min(pace.demand(backlog, needed=AHEAD, answers=answered, now=now), room):
            job.choose(count, answered)
            now += choosing
            free = max([now, *answer_times[-1:]])
            answer_times += [free + place + 1 for place in range(count)]
        elif backlog.fresh >= QUERY_SIZE:
            pace.begin_training(now)
            job.train(trained := answered)
            now += training
        else:
            now += 1


def measure(data: str, way: str, seed: int, **timings: float) -> harness.Figures:
    job = Job(standardized(data), seed)
    if way == "random":
        job.chosen = torch.randperm(len(job.data.train_x), generator=job.generator).tolist()
    elif way == "strict":
        in_strict_rounds(job)
    else:
        ahead(job, **timings)
    return {"accuracies": [round(job.accuracy(count), 2) for count in MEASURED_AT]}


def main() -> None:
    parser = harness.arguments(__doc__, results="choosing_ahead", seeds=range(5), data=DATA)
    options = parser.parse_args()
    results, rows = harness.Results(options.results, redo=options.redo), []
    harness.one_thread()
    ways: list[dict[str, Any]] = [{"way": "random"}, {"way": "strict"}]
    ways += [{"way": "ahead", "training": first, "choosing": second} for first, second in TIMINGS]
    for data in options.data:
        curves = np.array(
            [
                [results.run(measure, data=data, seed=seed, **way)["accuracies"] for way in ways]
                for seed in options.seeds
            ]
        )
        for name, table in {"mean": curves.mean(axis=2), f"at {BUDGET}": curves[..., -1]}.items():
            random, strict, *others = table.T
            gains = [harness.paired_gain(each, strict, digits=2) for each in others]
            rows.append([data, name, *map(harness.mean_and_error, (random, strict)), *gains])
    gains = [f"Ahead − strict, rounds of {training} s" for training, _ in TIMINGS]
    print(harness.markdown_table(["Data", "", "Random", "Strict", *gains], rows))


if __name__ == "__main__":
    main()
