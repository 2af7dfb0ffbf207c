"""Each rank's peak memory over a query, with four CPU ranks and synthetic features. Needs Linux."""

import torch
from lightning.pytorch import Trainer
from torch import nn
from torch.utils.data import TensorDataset

from al_lightning import ActiveDataModule, MaxiMinSelection
from al_lightning.callbacks.job_client import JobClient
from al_lightning.job.job import RoundTargets
from benchmarks.convnets import Learner
from benchmarks.harness import arguments, markdown_table, one_thread, peak_bytes

RANKS = 4


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--size", type=int, default=2_000_000)
    parser.add_argument("--features", type=int, default=512)
    args = parser.parse_args()
    one_thread()
    torch.manual_seed(0)
    x = torch.randn(args.size, 16)
    train = TensorDataset(x, x[:, :10].argmax(dim=1))
    layers = nn.Sequential(nn.Linear(16, args.features), nn.ReLU(), nn.Linear(args.features, 10))
    trainer = Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp_fork",
        max_steps=50,
        callbacks=MaxiMinSelection(budget=200, query_size=100, seed=0),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    next_round = JobClient.next_round

    def measured(client: JobClient, last: RoundTargets, started: float) -> object:
        found = []
        peak = peak_bytes(lambda: found.append(next_round(client, last, started)))
        peaks = trainer.strategy.all_gather(torch.tensor(peak / 1e6)).tolist()
        if trainer.is_global_zero and last.round == 0:
            rows = [(rank, f"{mb:.0f}", f"{mb / peaks[1]:.2f}") for rank, mb in enumerate(peaks)]
            print(markdown_table(["Rank", "MB", "Times rank 1's"], rows))
            print(f"All features together are {args.size * args.features * 4 / 1e6:.0f} MB.")
        return found[0]

    JobClient.next_round = measured
    data = ActiveDataModule(train, labeled=range(100), query_batch_size=1024)
    trainer.fit(Learner(layers, nn.CrossEntropyLoss(), 1e-2), datamodule=data)


if __name__ == "__main__":
    main()
