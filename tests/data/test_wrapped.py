import pytest
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import (
    DataLoader,
    RandomSampler,
    Sampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
    get_worker_info,
)

from al_lightning import ActiveDataModule
from tests.kit import Oracle, Run, Validated, blobs


def collate(examples):
    return default_collate(examples) | {"in_worker": get_worker_info() is not None}


class Theirs(LightningDataModule):
    """Dict examples with wrong labels, which only its own hooks turn into batches for `Net`."""

    num_classes = 3

    def __init__(self, **loader_options):
        super().__init__()
        self.options, self.calls, self.in_worker = loader_options, [], set()

    def prepare_data(self):
        self.calls.append("prepare_data")

    def setup(self, stage):
        self.calls.append(stage)
        self.train = [{"x": x, "label": (y + 1) % 3} for x, y in blobs()]

    def teardown(self, stage):
        self.calls.append("teardown")

    def train_dataloader(self):
        return DataLoader(self.train, 5, collate_fn=collate, **self.options)

    def val_dataloader(self):
        return DataLoader([{"x": x, "label": y} for x, y in blobs(9)], 9, collate_fn=collate)

    def on_before_batch_transfer(self, batch, dataloader_idx):
        if len(batch["x"]) != 9 and self.trainer.current_epoch:
            self.in_worker.add((self.trainer.training, batch["in_worker"]))
        return {"pair": (batch["x"], batch["label"])}

    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        return {"moved": [part.to(device) for part in batch["pair"]]}

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch["moved"]


def fit(theirs, **options):
    return Run(model=Validated(), data=ActiveDataModule.wrap(theirs, **options)).fit()


@pytest.mark.parametrize("workers", [0, 1])
def test_collate_workers_and_hooks_are_kept_and_the_oracle_s_labels_are_used(workers):
    theirs = Theirs(shuffle=True, num_workers=workers, persistent_workers=bool(workers))
    run = fit(theirs, oracle=Oracle())
    assert run.model.epoch_sizes() == [6, 6, 12, 12, 18, 18]
    assert sorted(run.model.seen[5]) == sorted((i, i % 3) for i in run.data.labeled_indices)
    assert run.trainer.global_step == 2 * (2 + 3 + 4)  # in batches of 5
    assert theirs.in_worker == {(True, bool(workers)), (False, bool(workers))}
    assert theirs.calls == ["prepare_data", "fit", "teardown"]
    assert "val_acc" in run.selection.history[-1].metrics
    assert run.data.num_classes == 3


def test_without_an_oracle_the_data_set_s_labels_are_revealed():
    labels = fit(Theirs()).data.labels
    assert labels == {index: (index + 1) % 3 for index in labels}


class Backwards(Sampler):
    def __len__(self):
        return 30

    def __iter__(self):
        return iter(range(89, 59, -1))


@pytest.mark.filterwarnings("ignore:.*shuffled uniformly")
@pytest.mark.parametrize(
    "sampler",
    [
        SubsetRandomSampler(range(60, 90)),
        list(range(60, 90)),
        WeightedRandomSampler(torch.arange(90) // 60, 90),
        Backwards(),
    ],
)
def test_a_split_made_by_a_sampler_is_respected(sampler):
    run = fit(Theirs(sampler=sampler))
    assert sorted(run.data.labeled_indices + run.data.unlabeled_indices) == list(range(60, 90))


def test_a_new_sample_for_each_epoch_is_no_split():
    run = fit(Theirs(sampler=RandomSampler(range(90), num_samples=30)))
    assert len(run.data.labeled_indices + run.data.unlabeled_indices) == 90


def test_a_weighted_sampler_is_replaced_with_a_warning():
    with pytest.warns(UserWarning, match="WeightedRandomSampler"):
        assert fit(Theirs(sampler=WeightedRandomSampler(torch.ones(90), 90))).counts == [6, 12, 18]


def test_only_a_data_module_can_be_wrapped():
    with pytest.raises(TypeError, match=r"ActiveDataModule\(train\)"):
        ActiveDataModule.wrap(blobs())
