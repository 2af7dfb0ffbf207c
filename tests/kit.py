"""A small data set, a model that notes what it sees, and an oracle that notes what it is asked."""

from collections import defaultdict

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset, TensorDataset

from al_lightning import ActiveDataModule, MaxiMinSelection

CLASSES = 3


def blobs(size=90, *, classes=CLASSES, seed=0):
    """Gaussian clusters. The last feature is the example's index, which `Net` only notes."""
    generator = torch.Generator().manual_seed(seed)
    targets = torch.arange(size) % classes
    points = 3 * F.one_hot(targets, 4) + torch.randn(size, 4, generator=generator)
    return TensorDataset(torch.cat([points, torch.arange(size)[:, None]], dim=1), targets)


class Unlabeled(Dataset):
    def __init__(self, dataset):
        self.inputs = dataset.tensors[0]

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return self.inputs[index]


class Net(LightningModule):
    def __init__(self, classes=CLASSES, middle=None, seed=0):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.body = nn.Sequential(nn.Linear(4, 8), middle or nn.Identity(), nn.ReLU())
            self.head = nn.Linear(8, classes)
        self.seen = defaultdict(list)  # epoch -> (index, label)
        self.first_weights = {}

    def forward(self, x):
        return self.head(self.body(x[:, :4]))

    def loss(self, logits, y):
        return F.cross_entropy(logits, y)

    def on_train_epoch_start(self):
        self.first_weights[self.current_epoch] = self.head.weight.detach().cpu().clone()

    def training_step(self, batch, batch_idx):
        x, y = batch
        self.seen[self.current_epoch] += zip(x[:, 4].long().tolist(), y.tolist(), strict=True)
        loss = self.loss(self(x), y)
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)

    def epoch_sizes(self):
        return [len(examples) for examples in self.seen.values()]


class Validated(Net):
    def validation_step(self, batch, batch_idx):
        x, y = batch
        logits = self(x)
        accuracy = (logits.argmax(dim=1) == y).float().mean()
        self.log_dict({"val_loss": F.cross_entropy(logits, y), "val_acc": accuracy}, sync_dist=True)

    test_step = validation_step


class Oracle:
    """Knows the classes of `blobs`. With `log`, it also appends each query to that file."""

    def __init__(self, *, skips=(), log=None):
        self.queries, self.skips, self.log = [], set(skips), log

    @property
    def asked(self):
        return [index for query in self.queries for index in query]

    def __call__(self, indices):
        self.queries.append(list(indices))
        if self.log is not None:
            with self.log.open("a") as file:
                print(*indices, file=file)
        return [None if index in self.skips else index % CLASSES for index in indices]


def quiet_trainer(*callbacks, **options):
    defaults = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": any("Checkpoint" in type(c).__name__ for c in callbacks),
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "max_epochs": None if "max_steps" in options else 2,
    }
    return Trainer(callbacks=list(callbacks), **defaults | options)


class Run:
    """A model, data module, callback and Trainer, each replaceable: 18 labels in three rounds."""

    def __init__(self, *callbacks, model=None, data=None, selection=None, **trainer_options):
        self.model = Net() if model is None else model
        self.data = data if isinstance(data, ActiveDataModule) else module(**data or {})
        if selection is None or isinstance(selection, dict):
            defaults = {"budget": 18, "query_size": 6, "seed": 0}
            selection = MaxiMinSelection(**defaults | (selection or {}))
        self.selection = selection
        self.trainer = quiet_trainer(selection, *callbacks, **trainer_options)

    def fit(self, **options):
        self.trainer.fit(self.model, datamodule=self.data, **options)
        return self

    @property
    def counts(self):
        return [record.labeled for record in self.selection.history]


def module(train=None, **options):
    return ActiveDataModule(blobs() if train is None else train, **{"batch_size": 4} | options)
