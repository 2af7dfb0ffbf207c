"""A frozen backbone runs once for each example, and one that only seems frozen runs each round."""

import mmap
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from torch import nn

from al_lightning import ActiveLearning
from al_lightning.features import frozen
from al_lightning.selectors import Margin
from tests.kit import Net, Run, blobs

SIZE = 200


class Frozen(Net):
    def __init__(self, middle=None):
        super().__init__(middle=middle)
        self.hidden, self.scale, self.rows = nn.Linear(8, 8), 1.0, 0
        self.body.requires_grad_(False)

    def features(self, x):
        self.rows += 0 if self.training else len(x)
        return self.body(self.scale * x[:, :4])

    def forward(self, x):
        return self.head(self.hidden(self.features(x)).relu())


class WithoutGradients(Frozen):
    def setup(self, stage):
        self.requires_grad_(True)

    features = torch.no_grad()(Frozen.features)


class NotOptimized(WithoutGradients):
    features = Frozen.features

    def configure_optimizers(self):
        return torch.optim.Adam([*self.hidden.parameters(), *self.head.parameters()], lr=0.05)


class Residual(Frozen):
    def forward(self, x):
        features = self.features(x)
        return self.head(features + self.hidden(features))


class Annealed(Frozen):
    def on_round_start(self):
        self.scale *= 1.01


class OneWeightMoves(Frozen):
    """Only example 117 shows it, which a check of a few examples would miss."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(SIZE, 8).requires_grad_(False)

    def features(self, x):
        return super().features(x) + self.table(x[:, 4].long())

    def on_round_start(self):
        self.table.weight.data[117] += 1 + self.current_epoch


class Compared(Margin, Callback):
    """Compares each pool with a pass of its own through the whole model."""

    def setup(self, trainer, pl_module, stage):
        self._model, self._pools = pl_module, 0

    def select(self, pool, count, *, generator=None):
        model, rows = self._model, self._model.rows
        with torch.no_grad():
            torch.testing.assert_close(pool.logits, model.eval()(blobs(SIZE).tensors[0]))
            torch.testing.assert_close(pool.logits, model.head(pool.features))
        model.train().rows, self._pools = rows, self._pools + 1
        return super().select(pool, count, generator=generator)


def passes(model, embed=None, **data):
    """How many times a run of four queries takes the pool through the backbone."""
    selector = Compared()
    selection = ActiveLearning(selector, budget=24, query_size=6, seed=0, embed=embed)
    Run(selector, model=model, data={"train": blobs(SIZE), **data}, selection=selection).fit()
    assert selector._pools == 4
    return model.rows // SIZE


@pytest.mark.parametrize("kind", [Frozen, WithoutGradients, NotOptimized])
def test_a_frozen_backbone_runs_once(kind):
    assert passes(kind()) == 1


def test_so_it_does_with_a_function_to_embed_and_a_collate_function_that_sorts():
    def embed(module, batch):
        features = module.hidden(module.features(batch[0])).relu()
        return features, module.head(features)

    def collate(examples):
        return torch.utils.data.default_collate(sorted(examples, key=lambda each: each[0][0]))

    assert passes(Frozen(), embed, collate_fn=collate) == 1


@pytest.mark.parametrize(
    "make",
    [Residual, Annealed, OneWeightMoves, lambda: Frozen(nn.BatchNorm1d(8))],
    ids=["residual head", "an attribute changes", "a weight changes", "BatchNorm's means change"],
)
def test_anything_else_runs_in_each_round(make):
    assert passes(make()) >= 4


def test_what_does_not_fit_in_the_cache_runs_again(monkeypatch):
    monkeypatch.setattr(frozen, "_MOST_BYTES", 100 * 8 * 4)
    assert passes(Frozen()) == 2


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's count of memory")
def test_a_deterministic_trainer_takes_no_memory_for_rows_that_the_cache_lacks():
    class Measured(Frozen):
        def on_fit_start(self):
            self.used = []
            self.on_round_start()

        def on_round_start(self):
            self.used.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)

    try:
        used = Run(model=Measured(), deterministic=True).fit().model.used
    finally:
        torch.use_deterministic_algorithms(False)
    assert max(used) - used[0] < frozen._MOST_BYTES / 4
