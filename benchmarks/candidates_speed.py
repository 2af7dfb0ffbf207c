"""The time of a round with `candidates=10000`, on MNIST and on a million shifted copies of it."""

import contextlib
import io
import statistics
import time

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import Tensor
from torch.utils.data import Dataset

from al_lightning import ActiveDataModule, MaxiMinSelection
from benchmarks.callback_overhead import BATCH_SIZE, QUERY_SIZE, STEPS, learner
from benchmarks.convnets import mnist, quiet_trainer
from benchmarks.harness import arguments, markdown_table, one_thread

CASES = [(60_000, 10_000), (1_000_000, 10_000), (60_000, None)]


class Shifted(Dataset):
    """MNIST again and again, each time moved by other pixels. It is read one image at a time."""

    def __init__(self, size: int) -> None:
        self.size, (self.images, self.labels) = size, mnist()[0].tensors

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        copy, row = divmod(index, len(self.images))
        return self.images[row].roll((copy % 5 - 2, copy // 5 - 2), (1, 2)), self.labels[row]


class Clock(Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_round_start(self, *_: object) -> None:
        self.times.append(time.process_time())


def round_seconds(size: int, candidates: int | None, rounds: int) -> float:
    """The median time from the start of one round to that of the next."""
    budget, clock = (rounds + 1) * QUERY_SIZE, Clock()
    selection = MaxiMinSelection(
        budget=budget, query_size=QUERY_SIZE, candidates=candidates, seed=0
    )
    trainer = quiet_trainer(selection, "cpu", STEPS)
    trainer.callbacks.append(clock)
    with contextlib.redirect_stdout(io.StringIO()):
        trainer.fit(learner(), datamodule=ActiveDataModule(Shifted(size), batch_size=BATCH_SIZE))
    return statistics.median(np.diff(clock.times))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    one_thread()
    torch.set_flush_denormal(True)
    seconds = [round_seconds(*case, parser.parse_args().rounds) for case in CASES]
    rows = [
        (f"{size:,}", candidates, f"{took:.2f}", f"{took / seconds[0]:.2f}")
        for (size, candidates), took in zip(CASES, seconds, strict=True)
    ]
    print(markdown_table(["Pool", "`candidates`", "CPU seconds", "Times the first"], rows))


if __name__ == "__main__":
    main()
