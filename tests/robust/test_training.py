"""RobustLoss in whole training runs: under DDP, and on MNIST where that is on disk."""

import gzip
import os
import subprocess
import sys
from functools import cache
from itertools import count, islice
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from torch import nn

from al_lightning.robust import RobustLoss

DATA = Path(os.environ.get("AL_LIGHTNING_DATA", Path(__file__).parents[3] / "shared" / "data"))
needs_mnist = pytest.mark.skipif(
    not (DATA / "mnist").is_dir(), reason="needs MNIST, in the folder that AL_LIGHTNING_DATA names"
)


@cache
def mnist(split):
    images, digits = (
        torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8))
        for path in sorted(DATA.glob(f"mnist/{split}-*-ubyte.gz"))
    )
    return images[16:].view(-1, 1, 28, 28), digits[8:].long()


def accuracy(loss, seed, *, noise=0.0, sgd=False, classes=10, steps=400):
    """Of a small CNN trained on 300 labels, of which the share ``noise`` is wrong."""
    (images, digits), draws = mnist("train"), torch.Generator().manual_seed(seed)
    rows = torch.randperm(len(digits), generator=draws)[:300]
    wrong = torch.randperm(300, generator=draws) < 300 * noise
    x = images[rows] / 255
    y = (digits[rows] + wrong * torch.randint(1, classes, (300,), generator=draws)) % classes
    torch.manual_seed(seed)
    body = nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 5, stride=2), nn.ReLU()
    net = nn.Sequential(*body, nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, classes))
    weights = net.to(memory_format=torch.channels_last).parameters()
    if sgd:
        optimizer = torch.optim.SGD(weights, 0.05, 0.9, weight_decay=5e-4, fused=True)
    else:
        optimizer = torch.optim.Adam(weights, fused=True)
    for batch in islice((b for _ in count() for b in torch.randperm(300).split(32)), steps):
        optimizer.zero_grad()
        loss(net(x[batch]), y[batch]).backward()
        optimizer.step()
    images, digits = (part[:2000] for part in mnist("t10k"))
    right = net.requires_grad_(False)(images / 255).argmax(dim=1) == digits % classes
    return 100 * right.float().mean().item()


@needs_mnist
@pytest.mark.parametrize(
    ("sgd", "noise", "seeds", "least"),
    [(False, 0, 1, -1.5), (False, 0.4, 2, 15), (True, 0.4, 1, 10)],
)
def test_its_lead_over_cross_entropy(sgd, noise, seeds, least):
    ours, theirs = (
        fmean(accuracy(loss(), seed, noise=noise, sgd=sgd) for seed in range(seeds))
        for loss in (RobustLoss, nn.CrossEntropyLoss)
    )
    assert ours - theirs >= least


@needs_mnist
def test_two_clean_classes_never_collapse_into_one():
    assert min(accuracy(RobustLoss(), seed, classes=2, steps=200) for seed in range(12)) > 82


def test_each_rank_keeps_its_own_window(tmp_path):
    command, root = [sys.executable, "-m", "tests.robust.two_ranks"], Path(__file__).parents[2]
    subprocess.run([*command, tmp_path], cwd=root, check=True, timeout=300)
    clean, noisy = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(clean["weight"], noisy["weight"])
    assert clean["rate"] < 0.02
    assert noisy["rate"] == pytest.approx(0.25, abs=0.05)
