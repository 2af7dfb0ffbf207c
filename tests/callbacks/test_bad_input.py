import pytest
import torch
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
from torch.utils.data import DataLoader, TensorDataset

from al_lightning import ActiveDataModule, ActiveLearning, MaxiMinSelection
from al_lightning.selectors import Random
from tests.kit import Net, Oracle, Run, blobs, module, quiet_trainer


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "`budget` must be a whole number of at least 1"),
        ({"budget": 0.1}, "`budget` must be a whole number"),
        ({"query_size": -1}, "`query_size` must be a whole number of at least 1"),
        ({"score": "best"}, "Unknown score 'best'.*'damped'"),
        ({"head": "mlp"}, "Unknown head 'mlp'.*'kernel', 'relu'"),
        ({"target": 0.9}, "give `monitor`"),
        ({"monitor": "val_acc", "target": 0.9}, "'max', 'min'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        MaxiMinSelection(**{"budget": 10, "query_size": 5} | options)


def test_a_selector_class_is_not_a_selector():
    with pytest.raises(TypeError, match=r"KernelMaxiMin\(\)"):
        ActiveLearning(Random, budget=4, query_size=2)


def test_a_trainer_without_the_data_module():
    trainer = quiet_trainer(MaxiMinSelection(budget=4, query_size=2))
    with pytest.raises(TypeError, match="needs an ActiveDataModule"):
        trainer.fit(Net(), DataLoader(blobs()))


def test_the_data_module_without_the_callback():
    with pytest.raises(RuntimeError, match="Add `MaxiMinSelection`"):
        quiet_trainer().fit(Net(), datamodule=module())
    model = Net()
    quiet_trainer().fit(model, datamodule=module(labeled=[4, 8]))
    assert sorted(model.seen[1]) == [(4, 1), (8, 2)]


def broken_features():
    inputs, targets = blobs().tensors
    inputs[50, 0] = torch.nan
    return TensorDataset(inputs, targets)


@pytest.mark.parametrize(
    ("data", "trainer", "message"),
    [
        ({"train": broken_features()}, {}, "features are not finite.*row 50"),
        ({"classes": ["a", "b"]}, {}, "names 2 classes.*3 logits"),
        ({"labeled": {0: 7}}, {}, "starting label of example 0"),
        ({}, {"max_epochs": 0}, "train on none"),
        ({}, {"max_epochs": -1}, "Nothing would end the first round"),
    ],
)
def test_errors_that_come_before_any_label_is_bought(data, trainer, message):
    oracle = Oracle()
    with pytest.raises(ValueError, match=message):
        Run(data=data | {"oracle": oracle}, **trainer).fit()
    assert oracle.asked == []


def test_targets_beyond_the_logits():
    with pytest.raises(ValueError, match="Targets must be class numbers below"):
        Run(data={"train": blobs(classes=4)}, selection={"budget": 90, "query_size": 90}).fit()


@pytest.mark.parametrize(
    ("reply", "error", "message", "kept"),
    [
        ([0, 1], ValueError, "returned 2 labels for 3 indices", 0),
        ({0: 1}, TypeError, "one label per index", 0),
        (None, TypeError, "one label per index", 0),
        ([0, 3, 1], ValueError, "bad label.*3 is not a class number from 0 to 2", 2),
        ([0.5, "dog", -1], ValueError, "0.5 is not.*'dog' is not.*-1 is not", 0),
    ],
)
def test_a_bad_reply_keeps_what_can_be_kept(reply, error, message, kept):
    run = Run(data={"oracle": lambda indices: reply}, selection={"query_size": 3})
    with pytest.raises(error, match=message):
        run.fit()
    assert len(module(store=run.data.store).labels) == kept


@pytest.mark.parametrize("rows", [[0, 0], [0], [0, 90], [0.0, 1.0], [0, 5]])
def test_a_selector_s_bad_picks_are_not_bought(rows):
    class Fixed:
        def select(self, pool, count, *, generator=None):
            return torch.tensor(rows)

    oracle = Oracle()
    selection = ActiveLearning(Fixed(), budget=4, query_size=2)
    with pytest.raises(ValueError, match="2 distinct unlabelled rows"):
        Run(data={"oracle": oracle, "labeled": {5: 2}}, selection=selection).fit()
    assert oracle.asked == []


def test_an_unlogged_monitor_lists_the_metrics():
    with pytest.raises(ValueError, match=r"'acc' was not logged.*train_loss"):
        Run(selection={"monitor": "acc", "mode": "max", "target": 1}).fit()


def test_two_callbacks():
    with pytest.raises((ValueError, RuntimeError), match=r"one .*callback"):
        Run(ActiveLearning(Random(), budget=4, query_size=2)).fit()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (FSDPStrategy, "FSDP"),
        (DeepSpeedStrategy, "DeepSpeed"),
        (ModelParallelStrategy, "model-parallel"),
    ],
)
def test_sharded_strategies_are_refused_by_name(kind, name):
    run = Run()
    run.trainer.datamodule = run.data
    # These can't be built without GPUs or more packages, and only their type is looked at.
    run.trainer._accelerator_connector.strategy = kind.__new__(kind)
    with pytest.raises(ValueError, match=f"The {name} strategy is not supported.*'ddp'"):
        run.selection.setup(run.trainer, run.model, "fit")


@pytest.mark.parametrize("old_data_module", [False, True])
def test_pytorch_lightning_names_the_import_to_change(old_data_module):
    import pytorch_lightning as pl

    class Old(pl.LightningModule):
        def training_step(self, batch): ...
        def configure_optimizers(self): ...

    def fit():
        data = ActiveDataModule.wrap(pl.LightningDataModule()) if old_data_module else module()
        selection = MaxiMinSelection(budget=4, query_size=2)
        pl.Trainer(callbacks=[selection], logger=False).fit(Old(), datamodule=data)

    with pytest.raises(TypeError, match=r"import lightning\.pytorch as pl"):
        fit()
