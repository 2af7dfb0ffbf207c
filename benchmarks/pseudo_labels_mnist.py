"""The small CNN on all of MNIST, through the callback, with pseudo-labels and without."""

import contextlib
import io

import numpy as np
import torch
from lightning.pytorch import seed_everything

from al_lightning import ActiveDataModule, MaxiMinSelection
from benchmarks.callback_labels import Tested
from benchmarks.convnets import mnist, quiet_trainer, small_cnn
from benchmarks.harness import (
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    one_thread,
    paired_gain,
    timed,
)

QUERY_SIZE, BUDGET = 20, 100


def measure(pseudo_labels: bool, steps: int, seed: int) -> dict[str, object]:
    seed_everything(seed, verbose=False)
    model = Tested(small_cnn(), torch.nn.CrossEntropyLoss(), 2e-3)
    data = ActiveDataModule(mnist()[0], batch_size=64, drop_last=True, query_batch_size=256)
    learning = MaxiMinSelection(
        budget=BUDGET, query_size=QUERY_SIZE, seed=seed, pseudo_labels=pseudo_labels
    )
    with contextlib.redirect_stdout(io.StringIO()):
        _, seconds = timed(
            lambda: quiet_trainer(learning, "cpu", steps).fit(model, datamodule=data)
        )
    accuracy = [round(record.metrics["accuracy"], 2) for record in learning.history]
    print(pseudo_labels, seed, accuracy, f"{seconds:.0f} s", flush=True)
    return {"accuracy": accuracy, "seconds": round(seconds)}


def main() -> None:
    parser = arguments(__doc__, results="pseudo_labels_mnist", seeds=range(100, 105))
    parser.add_argument("--steps", type=int, default=1000, help="of training, in each round")
    args = parser.parse_args()
    one_thread()
    torch.set_flush_denormal(True)
    results = Results(args.results, redo=args.redo)
    runs = [
        [
            results.run(measure, pseudo_labels=on, steps=args.steps, seed=seed)
            for on in (False, True)
        ]
        for seed in args.seeds
    ]
    off, on = np.array([[run["accuracy"] for run in pair] for pair in runs]).transpose(1, 2, 0)
    seconds = np.mean([[run["seconds"] for run in pair] for pair in runs], axis=0)
    rows = [
        ["Without", *map(mean_and_error, off), f"{seconds[0]:.0f}"],
        ["With", *map(mean_and_error, on), f"{seconds[1]:.0f}"],
        ["Gain", *map(paired_gain, on, off), ""],
    ]
    labels = map(str, range(QUERY_SIZE, BUDGET + 1, QUERY_SIZE))
    print(markdown_table(["Labels", *labels, "CPU seconds"], rows))


if __name__ == "__main__":
    main()
