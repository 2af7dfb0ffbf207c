"""Pools on which spreading labels should find little, or be misled.

The data folder must also hold ``protein/`` and ``power-plant/``, each with one gzipped table. Here,
unlike in ``pools.py``, a class that is rare in the pool is rare in the test set too.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.data import ROOT, Splits, components

_TEST = 4000


def binned_table(name: str, quantiles: list[float]) -> Splits:
    """A table's standardised columns. The classes are ranges of its last column."""
    (path,) = (ROOT / name).glob("*.csv.gz")
    table = torch.from_numpy(np.loadtxt(path, delimiter=",", skiprows=1, dtype=np.float32))
    x, target = table[:, :-1], table[:, -1].contiguous()
    x = (x - x.mean(dim=0)) / x.std(dim=0) / x.shape[1] ** 0.5
    classes = torch.bucketize(target, target.quantile(torch.tensor(quantiles)))
    return _split(pad(x, (0, 1), value=2.0), classes)  # the constant survives unit length


def crosscut() -> Splits:
    """Synthetic: ten clear clusters, and two classes that cut through every one of them."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(10_000, 32, generator=generator)
    classes = (x[:, 0] > 0).long()
    x[:, 1:] += 1.5 * torch.randn(10, 31, generator=generator).repeat(1000, 1)
    return _split(x, classes)


def regrouped(name: str, groups: list[int]) -> Splits:
    """Images whose ten classes are merged into ``groups``."""
    data, group = components(name), torch.tensor(groups)
    return data._replace(train_y=group[data.train_y], test_y=group[data.test_y])


def long_tail() -> Splits:
    """Fashion-MNIST, with each class 0.65 times as common as the one before."""
    data, generator = components("fashion-mnist"), torch.Generator().manual_seed(0)
    kept = torch.rand(len(data.train_y), generator=generator) < 0.65**data.train_y
    return _split(data.train_x[kept], data.train_y[kept])


def _split(x: Tensor, y: Tensor) -> Splits:
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    train, test = order[_TEST:], order[:_TEST]
    return Splits(x[train], y[train], x[test], y[test])


SOURCES: dict[str, Callable[[], Splits]] = {
    "protein-thirds": partial(binned_table, "protein", [1 / 3, 2 / 3]),
    "power-peaks": partial(binned_table, "power-plant", [0.95]),
    "crosscut": crosscut,
    "mnist-parity": partial(regrouped, "mnist", [0, 1] * 5),
    "shirt-or-not": partial(regrouped, "fashion-mnist", [int(k == 6) for k in range(10)]),
    "long-tail": long_tail,
}
