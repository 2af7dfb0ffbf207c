"""No state leaks between rounds: the last round equals a plain fit on its labels."""

import warnings
from pathlib import Path

import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, Subset

from tests.kit import Net, Run, Validated, blobs, quiet_trainer


class Backboned(Validated):
    def __init__(self, middle=None):
        super().__init__(middle=middle)
        self.backbone = self.body

    def configure_optimizers(self):
        return torch.optim.SGD([p for p in self.parameters() if p.requires_grad], lr=0.1)


def averaging(name, **options):
    if not hasattr(callbacks, name):
        pytest.skip("needs a newer Lightning")
    return getattr(callbacks, name)(**options)


def swa():
    return callbacks.StochasticWeightAveraging(0.05, 0.5, annealing_epochs=2, device="cpu")


KINDS = {
    "averaging": (lambda: averaging("WeightAveraging"), None),
    "ema": (lambda: averaging("EMAWeightAveraging", decay=0.5, update_starting_at_step=3), None),
    "swa": (swa, None),
    "swa with batch norm": (swa, lambda: nn.BatchNorm1d(8)),
    "finetuning": (lambda: callbacks.BackboneFinetuning(2), lambda: nn.BatchNorm1d(8)),
    "accumulation": (lambda: callbacks.GradientAccumulationScheduler({0: 2, 2: 1}), None),
    "pruning": (lambda: callbacks.ModelPruning("l1_unstructured", amount=lambda e: 0.1 * e), None),
}


def build(kind, *others):
    callback, middle = KINDS[kind]
    data = {"shuffle": False, "batch_size": 3, "val": blobs(30, seed=1)}
    model = Backboned(middle and middle())
    return Run(callback(), *others, model=model, data=data, selection={"budget": 12}, max_epochs=4)


@pytest.mark.parametrize("kind", KINDS)
def test_the_last_round_is_a_plain_fit_with_the_same_callback(kind):
    run, plain = build(kind).fit(), build(kind)
    trainer = quiet_trainer(KINDS[kind][0](), max_epochs=4)
    val = DataLoader(blobs(30, seed=1), 3)
    trainer.fit(plain.model, DataLoader(Subset(blobs(), run.data.labeled_indices), 3), val)
    assert_close(run.model.state_dict(), plain.model.state_dict())
    (final,) = quiet_trainer().validate(plain.model, val, verbose=False)
    if kind != "pruning":  # which prunes once more after validation, as in a plain fit
        assert run.selection.history[-1].metrics["val_loss"] == pytest.approx(final["val_loss"])
    assert (run.trainer.max_epochs, run.trainer.accumulate_grad_batches) == (4, 1)


@pytest.mark.parametrize("kind", ["averaging", "swa", "finetuning", "accumulation"])
def test_a_checkpoint_from_a_later_round_resumes_its_schedule(kind):
    saver = ModelCheckpoint("saved", "{epoch}", save_top_k=-1, save_on_train_epoch_end=True)
    unbroken = build(kind, saver).fit()
    for epoch in (3, 6):
        resumed = build(kind).fit(ckpt_path=f"saved/epoch={epoch}.ckpt")
        assert_close(resumed.model.head.weight, unbroken.model.head.weight)
        assert_close(resumed.model.body[0].weight, unbroken.model.body[0].weight)


def test_a_new_round_s_higher_loss_is_no_spike():
    class Falling(Net):
        def loss(self, logits, y):
            return 0 * logits.sum() + 100.0 ** (1 - self.current_epoch % 2)

    assert Run(callbacks.SpikeDetection(warmup=1), model=Falling()).fit().counts == [6, 12, 18]


@pytest.mark.parametrize(
    "limits",
    [
        {"max_steps": 7},
        {"max_epochs": 3, "check_val_every_n_epoch": 5},
        {"max_epochs": 3, "check_val_every_n_epoch": 2},
        {"max_epochs": 2, "val_check_interval": 2},
        {"max_epochs": 2},
    ],
)
def test_a_round_s_metrics_are_of_its_final_model(limits):
    class Checking(Validated):
        def on_validation_start(self):
            steps.append(self.global_step)

        def on_round_end(self, record):
            inputs, targets = blobs(30, seed=1).tensors
            with torch.no_grad():
                finals.append(float(self.loss(self(inputs), targets)))

    finals, steps = [], []
    data = {"val": blobs(30, seed=1), "batch_size": 8}
    history = Run(model=Checking(), data=data, **limits).fit().selection.history
    assert [record.metrics["val_loss"] for record in history] == pytest.approx(finals)
    assert all("train_loss" in record.metrics for record in history)
    assert len(set(steps)) == len(steps)  # and no model is validated twice


def saved_files():
    return {str(path.resolve()) for path in Path("saved").iterdir()}


@pytest.mark.parametrize("options", [{"monitor": "train_loss", "save_top_k": 2}, {}])
@pytest.mark.parametrize("again", ["the same trainer", "a checkpoint", "the store"])
def test_save_top_k_bounds_one_fit_and_spares_another_s_files(options, again):
    def build():
        saver = ModelCheckpoint("saved", **options)
        return saver, Run(saver, data={"store": "labels.db"}, max_epochs=3)

    saver, run = build()
    run.fit()
    first = saved_files()
    assert len(first) == saver.save_top_k
    assert all(torch.load(path)["epoch"] >= 6 for path in first)
    path = saver.best_model_path if again == "a checkpoint" else None
    if again != "the same trainer":
        saver, run = build()
    run.selection.budget = 30
    run.fit(ckpt_path=path)
    assert first < saved_files()
    assert len(saved_files()) == 2 * saver.save_top_k


def test_weights_from_on_train_start_begin_every_round_and_the_hook_is_named():
    class Loading(Net):
        def on_train_start(self):
            self.head.weight.data.fill_(0.25)

    with pytest.warns(UserWarning, match="on_train_start") as caught:
        weights = Run(model=Loading()).fit().model.first_weights
    assert all((weights[epoch] == 0.25).all() for epoch in (0, 2, 4))
    said = " ".join(str(warning.message) for warning in caught)
    assert "Loading.on_train_start runs once" in said
    assert "the first query was chosen before" in said


def test_a_lambda_callback_that_runs_once_is_named():
    with pytest.warns(UserWarning, match="LambdaCallback's `on_train_start` runs once"):
        Run(callbacks.LambdaCallback(on_train_start=lambda *_: None)).fit()


def test_a_layer_that_the_module_freezes_by_the_epoch_is_named_and_learns_in_each_round():
    class Freezing(Net):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.body.requires_grad_(False)

    with pytest.warns(UserWarning, match=r"`requires_grad` of body\.0\.weight.*BaseFinetuning"):
        model = Run(model=Freezing()).fit().model
    assert not torch.equal(model.body[0].weight, Net().body[0].weight)


@pytest.mark.filterwarnings("ignore:`requires_grad`")
def test_a_layer_that_is_frozen_before_it_learns_stays_frozen():
    class Freezing(Net):
        def on_train_epoch_start(self):
            if self.current_epoch == 0:
                self.body.requires_grad_(False)

    assert torch.equal(Run(model=Freezing()).fit().model.body[0].weight, Net().body[0].weight)


def test_the_round_hooks_reach_callbacks_and_the_module_and_nothing_else_warns():
    events = []

    class Watching(callbacks.Callback):
        def on_round_start(self, trainer, pl_module):
            events.append(("start", len(trainer.datamodule.labels)))

        def round_metrics(self, trainer, pl_module):
            return {"epochs": trainer.current_epoch + 1}

    class Ending(Net):
        def on_round_end(self, record):
            events.append(("end", record.labeled, record.metrics["epochs"]))

    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="al_lightning")
        Run(Watching(), model=Ending(), selection={"budget": 12}).fit()
    assert events == [("start", 6), ("end", 6, 2), ("start", 12), ("end", 12, 4)]
