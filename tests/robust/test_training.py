"""RobustLoss in whole training runs: under DDP, and on MNIST where that is on disk."""

import gzip
import os
import sys
from itertools import chain, count, islice
from pathlib import Path
from statistics import fmean

import pytest
import torch
from torch import distributed, nn

from al_lightning.robust import RobustLoss

DATA = Path(os.environ.get("AL_LIGHTNING_DATA", Path(__file__).parents[3] / "shared" / "data"))
LABELS, TESTED = 300, 2000


@pytest.fixture(scope="module")
def mnist():
    """The images and digits of MNIST's test set, which is large enough to train on as well."""
    if not (DATA / "mnist").is_dir():
        pytest.skip("needs MNIST, in the folder that AL_LIGHTNING_DATA names")

    def read(stem, header):
        content = gzip.decompress((DATA / "mnist" / f"t10k-{stem}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    images = read("images-idx3", 16).view(-1, 1, 28, 28) / 255
    return nn.functional.avg_pool2d(images, 2), read("labels-idx1", 8).long()


def accuracy(mnist, loss, seed, *, noise=0.0, classes=10, sgd=False, steps=400):
    """Train a small CNN on 300 labels, a share ``noise`` of them wrong, and test it on others."""
    torch.manual_seed(seed)
    rows = torch.randperm(len(mnist[1]))[: LABELS + TESTED]
    x, test_x = mnist[0][rows].split([LABELS, TESTED])
    y, test_y = (mnist[1][rows] % classes).split([LABELS, TESTED])
    y = (y + (torch.arange(LABELS) < noise * LABELS) * torch.randint(1, classes, y.shape)) % classes
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, classes)),
    ).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    if sgd:
        optimizer = torch.optim.SGD(network.parameters(), 0.05, 0.9, weight_decay=5e-4, fused=True)
    batches = chain.from_iterable(torch.randperm(LABELS).split(32) for _ in count())
    for batch in islice(batches, steps):
        optimizer.zero_grad()
        loss(network(x[batch]), y[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        return 100 * float((network(test_x).argmax(dim=1) == test_y).float().mean())


@pytest.mark.parametrize(
    ("sgd", "noise", "seeds", "least"),
    [(False, 0, 1, -1.5), (False, 0.4, 2, 15), (True, 0.4, 1, 10)],
)
def test_its_lead_over_cross_entropy(mnist, sgd, noise, seeds, least):
    ours, theirs = (
        fmean(accuracy(mnist, loss(), seed, noise=noise, sgd=sgd) for seed in range(seeds))
        for loss in (RobustLoss, nn.CrossEntropyLoss)
    )
    assert ours - theirs >= least


def test_two_clean_classes_never_collapse_into_one(mnist):
    runs = [accuracy(mnist, RobustLoss(), seed, classes=2, steps=200) for seed in range(12)]
    assert min(runs) > 82


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.loss = nn.Linear(4, 4), RobustLoss()

    def forward(self, x, target):
        return self.loss(self.head(x), target)


def train_one_rank(rank, folder):
    """Rank 1 has wrong labels and larger batches."""
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    torch.manual_seed(rank)
    model, size = Model(), 32 * (1 + rank)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(60):
        true, wrong = torch.randint(4, (size,)), torch.arange(size) < rank * size / 4
        optimizer.zero_grad()
        parallel(3 * torch.eye(4)[true], (true + wrong) % 4).backward()
        optimizer.step()
    outcome = {"weight": model.head.weight, "rate": model.loss.estimated_noise_rate}
    torch.save(outcome, folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_each_rank_keeps_its_own_window(tmp_path):
    # A fork imports nothing again, but autograd refuses it once it has threads for a GPU.
    method = "fork" if sys.platform == "linux" and not torch.cuda.is_available() else "spawn"
    torch.multiprocessing.start_processes(train_one_rank, (tmp_path,), 2, start_method=method)
    clean, noisy = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(clean["weight"], noisy["weight"])
    assert clean["rate"] < 0.02
    assert noisy["rate"] == pytest.approx(0.25, abs=0.05)
