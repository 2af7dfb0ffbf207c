"""The callback's time against hand-written loops that train, embed and select alike."""

import contextlib
import io
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from al_lightning import ActiveDataModule, MaxiMinSelection
from al_lightning.selectors import KernelMaxiMin, Pool
from benchmarks.convnets import Learner, mnist, quiet_trainer, small_cnn
from benchmarks.harness import Results, arguments, markdown_table, mean_and_error, one_thread
from benchmarks.turns import seconds_in_turns

STEPS, BATCH_SIZE, QUERY_SIZE, ROUNDS = 150, 64, 50, 4


def learner() -> Learner:
    torch.manual_seed(0)
    return Learner(small_cnn(), nn.CrossEntropyLoss(), 2e-3)


def with_callback(train: TensorDataset, steps: int = STEPS) -> None:
    selection = MaxiMinSelection(budget=ROUNDS * QUERY_SIZE, query_size=QUERY_SIZE, seed=0)
    data = ActiveDataModule(train, batch_size=BATCH_SIZE)
    quiet_trainer(selection, "cpu", steps).fit(learner(), datamodule=data)


def by_hand(train: TensorDataset, fit: Callable[[Learner, DataLoader], None]) -> None:
    (x, y), model, rows = train.tensors, learner(), torch.empty(0, dtype=torch.long)
    for _ in range(ROUNDS):
        with torch.no_grad():
            features = torch.cat([model.layers[:-1](part) for part in x.split(4 * BATCH_SIZE)])
            logits = model.layers[-1](features)
        pool = Pool(features, labeled=rows, labels=y[rows], num_classes=10, logits=logits)
        rows = torch.cat([rows, KernelMaxiMin().select(pool, QUERY_SIZE)])
        model = learner()
        fit(model, DataLoader(Subset(train, rows.tolist()), BATCH_SIZE, shuffle=True))


def fit_with_a_trainer(model: Learner, loader: DataLoader) -> None:
    quiet_trainer(None, "cpu", STEPS).fit(model, loader)


def fit_with_torch_alone(model: Learner, loader: DataLoader) -> None:
    optimizer, batches = model.configure_optimizers(), (b for _ in range(STEPS) for b in loader)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model.training_step(next(batches)).backward()
        optimizer.step()


def main() -> None:
    parser = arguments(__doc__, results="callback_overhead")
    parser.add_argument("--repeats", type=int, default=4)
    args = parser.parse_args()
    one_thread()
    torch.set_flush_denormal(True)  # or the time would depend on which labels were picked
    results, train = Results(args.results, redo=args.redo), mnist()[0]
    ways = {
        "The callback": with_callback,
        "By hand, a Trainer for each round": partial(by_hand, fit=fit_with_a_trainer),
        "By hand, without Lightning": partial(by_hand, fit=fit_with_torch_alone),
    }

    def measure(repeat: int) -> dict[str, float]:
        seconds = seconds_in_turns(*(partial(way, train) for way in ways.values()))
        return dict(zip(ways, seconds, strict=True))

    with contextlib.redirect_stdout(io.StringIO()):
        with_callback(TensorDataset(*train[:500]), steps=2)  # for the imports that it needs
        runs = [results.run(measure, repeat=repeat) for repeat in range(args.repeats)]
    rows = []
    for name in ways:
        ratios = mean_and_error((run["The callback"] / run[name] for run in runs), digits=2)
        rows.append((name, f"{np.mean([run[name] for run in runs]):.1f}", ratios))
    print(markdown_table(["", "CPU seconds", "The callback takes, times that"], rows))


if __name__ == "__main__":
    main()
