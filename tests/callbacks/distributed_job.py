"""Run by `test_distributed.py`: a whole run, a resumed one, one with pseudo-labels and an
audit, and one whose oracle fails.
"""

import json
import sys
from pathlib import Path

import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn

from al_lightning import ActiveLearning
from al_lightning.selectors import KernelMaxiMin
from tests.kit import Oracle, Run, Validated, blobs


class Checked(KernelMaxiMin):
    """Compares the gathered pool with rank 0's own pass over all of it."""

    def select(self, pool, count, *, generator=None):
        model = self._model
        with torch.no_grad():
            own = Validated.forward(model.eval(), blobs(91).tensors[0].to(model.device))
        model.train().pool_errors.append(float((pool.logits - own).abs().max()))
        return super().select(pool, count, generator=generator)


class Reporting(Validated):
    def __init__(self, name):
        super().__init__(middle=nn.BatchNorm1d(8))
        self.name, self.embedded, self.pool_errors = name, [], []

    def setup(self, stage):
        self.selection = next(c for c in self.trainer.callbacks if isinstance(c, ActiveLearning))
        self.selection.selector._model = self

    def forward(self, x):
        if len(x) > 20:  # only a batch of the pool is so large
            self.embedded = x[:, 4].long().tolist()
        return super().forward(x)

    def on_train_end(self):
        data = self.trainer.datamodule
        save(
            f"{self.name}{self.global_rank}",
            data,
            self.selection,
            queries=len(data.al_link.oracle.function.queries),
            embedded=self.embedded,
            pool_errors=self.pool_errors,
            seen=[[index for index, _ in seen] for seen in self.seen.values()],
        )


class Failing(Oracle):
    def __call__(self, indices):
        if self.queries:
            raise ConnectionError("the labellers went home")
        return super().__call__(indices)


def save(name, data, selection, **more):
    counts = [record.labeled for record in selection.history]
    content = {"labeled": data.labeled_indices, "counts": counts, **more}
    Path(f"{name}.json").write_text(json.dumps(content))


def build(name, oracle, store):
    data = {"train": blobs(91), "val": blobs(9), "query_batch_size": 64}
    return Run(
        EarlyStopping("val_loss", patience=5),
        ModelCheckpoint(name, "{epoch}", save_top_k=-1),
        model=Reporting(name),
        data=data | {"oracle": oracle, "store": store},
        selection=ActiveLearning(Checked(), budget=17, query_size=7, seed=0),
        strategy=sys.argv[1],
        accelerator=sys.argv[2],
        devices=2,
    )


if __name__ == "__main__":
    whole = build("rank", Oracle(log=Path("asked.txt")), "labels.db").fit()
    if whole.trainer.is_global_zero:
        save("parent", whole.data, whole.selection)
    if sys.argv[1] == "ddp":
        resumed = build("again", Oracle(), "again.db").fit(ckpt_path="rank/epoch=0.ckpt")
        if resumed.trainer.is_global_zero:
            save("resumed", resumed.data, resumed.selection)
        selection = {"budget": 24, "query_size": 7, "pseudo_labels": True, "audit": 10}
        options = {"strategy": "ddp", "accelerator": sys.argv[2], "devices": 2}
        spread = Run(data={"oracle": Oracle()}, selection=selection, **options).fit()
        metrics = spread.selection.history[-1].metrics
        name = f"spread{spread.trainer.global_rank}"
        save(name, spread.data, spread.selection, seen=spread.model.seen[3], metrics=metrics)
    build("failing", Failing(), "failing.db").fit()
