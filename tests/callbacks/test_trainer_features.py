from datetime import timedelta
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, Timer
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau

from tests.kit import Net, Oracle, Run, Validated, blobs, module


class Scripted(Validated):
    """Logs `score` from a list, by epoch of the fit."""

    def __init__(self, scores):
        super().__init__()
        self.scores = scores

    def on_validation_epoch_end(self):
        self.log("score", self.scores[self.current_epoch])


def epochs_per_round(run):
    return [run.model.epoch_sizes().count(count) for count in run.counts]


@pytest.mark.parametrize("at_epoch_end", [True, False])
def test_early_stopping_ends_a_round_and_forgets_its_best(at_epoch_end):
    model = Scripted([3.0, 1.0, 2.0, 2.0, 9.0, 8.0, 7.0, 7.0, 7.0, 5.0, 5.0, 5.0])
    stopper = EarlyStopping("score", patience=2, check_on_train_epoch_end=at_epoch_end)
    run = Run(stopper, model=model, data={"val": blobs(6)}, max_epochs=-1).fit()
    assert epochs_per_round(run) == [4, 5, 3]


def test_min_epochs_holds_in_each_round():
    stopper = EarlyStopping("score", patience=1)
    run = Run(
        stopper, model=Scripted([1.0] * 12), data={"val": blobs(6)}, min_epochs=4, max_epochs=9
    )
    assert epochs_per_round(run.fit()) == [4, 4, 4]


class StopAt(Callback):
    def on_train_epoch_end(self, trainer, _):
        trainer.should_stop |= trainer.current_epoch == 2


class RunsOutOfTime(Timer):
    def time_elapsed(self, stage="train"):
        return 1e9 * (self.epoch >= 2)

    def on_train_epoch_start(self, trainer, _):
        self.epoch = trainer.current_epoch

    epoch = 0


@pytest.mark.parametrize(
    "stopper",
    [
        StopAt,
        lambda: RunsOutOfTime(timedelta(hours=1)),
        lambda: RunsOutOfTime(timedelta(hours=1), interval="epoch"),
        lambda: EarlyStopping("score", patience=5),
    ],
)
def test_any_other_stop_ends_the_fit_and_buys_nothing(stopper):
    oracle = Oracle()
    model = Scripted([2.0, 1.0, float("nan")])
    run = Run(stopper(), model=model, data={"val": blobs(6), "oracle": oracle}).fit()
    assert (len(oracle.asked), len(run.model.seen)) == (12, 3)


def test_the_best_checkpoint_is_of_the_last_round_and_testing_it_rewinds_no_label():
    saver, oracle = ModelCheckpoint("saved", monitor="score"), Oracle()
    data = {"val": blobs(6), "test": blobs(6), "oracle": oracle}
    run = Run(saver, model=Scripted([1.0, 2.0, 4.0, 3.0, 5.0, 6.0, 0.0]), data=data).fit()
    best = torch.load(saver.best_model_path, weights_only=True)
    assert (best["epoch"], saver.best_model_score) == (4, 5.0)
    assert torch.equal(best["state_dict"]["head.weight"], run.model.first_weights[5])

    for path in ("best", *map(str, sorted(Path("saved").iterdir()))):
        run.trainer.test(run.model, datamodule=run.data, ckpt_path=path, verbose=False)
        run.trainer.validate(run.model, datamodule=run.data, ckpt_path=path, verbose=False)
        assert run.data.labeled_indices == oracle.asked
        assert run.counts == [6, 12, 18]


@pytest.mark.parametrize("accumulate", [1, 2])
def test_max_steps_bounds_each_round(accumulate):
    steps = []

    class Counting(Net):
        def on_before_optimizer_step(self, optimizer):
            steps.append(len(self.trainer.train_dataloader.dataset))

    run = Run(model=Counting(), max_steps=7, accumulate_grad_batches=accumulate).fit()
    assert steps == [6] * 7 + [12] * 7 + [18] * 7
    assert (run.trainer.max_steps, run.trainer.global_step) == (7, 21)


@pytest.mark.parametrize(
    ("limits", "totals"),
    [
        ({"max_epochs": 3}, [6, 9, 15]),
        ({"max_epochs": 3, "accumulate_grad_batches": 2}, [3, 6, 9]),
        ({"max_steps": 5}, [5, 5, 5]),
    ],
)
@pytest.mark.parametrize("oracle", [None, Oracle()])
def test_one_cycle_runs_once_per_round(limits, totals, oracle):
    cycles = []

    class Cyclic(Net):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            steps = self.trainer.estimated_stepping_batches
            cycles.append(OneCycleLR(optimizer, 0.1, total_steps=steps))
            return [optimizer], [{"scheduler": cycles[-1], "interval": "step"}]

    Run(model=Cyclic(), data={"oracle": oracle}, **limits).fit()
    used = [(cycle.last_epoch, cycle.total_steps) for cycle in cycles if cycle.last_epoch]
    assert used == list(zip(totals, totals, strict=True))


def test_a_plateau_scheduler_starts_afresh_each_round():
    rates = []

    class Plateau(Scripted):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=1.0)
            scheduler = ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
            return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "score"}

        def on_train_epoch_start(self):
            rates.append(self.trainer.optimizers[0].param_groups[0]["lr"])

    Run(model=Plateau([float(n) for n in range(9)]), data={"val": blobs(6)}, max_epochs=3).fit()
    assert rates == [1.0, 1.0, 0.5] * 3


def test_manual_optimisation_matches_automatic():
    class Manual(Net):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def training_step(self, batch, batch_idx):
            self.optimizers().zero_grad()
            self.manual_backward(super().training_step(batch, batch_idx))
            self.optimizers().step()

    manual, automatic = Run(model=Manual()).fit(), Run().fit()
    assert manual.selection.history == automatic.selection.history


@pytest.mark.parametrize(
    ("accelerator", "precision"),
    [
        ("cpu", "bf16-mixed"),
        ("cpu", "64-true"),
        *(
            pytest.param("cuda", precision, marks=pytest.mark.gpu)
            for precision in ("32-true", "16-mixed", "bf16-mixed")
        ),
    ],
)
@pytest.mark.parametrize("head", ["kernel", "relu"])
def test_precisions(accelerator, precision, head):
    selection = {"head": head, "budget": 12}
    run = Run(selection=selection, accelerator=accelerator, devices=1, precision=precision).fit()
    assert run.model.epoch_sizes() == [6, 6, 12, 12]


@pytest.mark.parametrize("whole", [True, False])
def test_a_compiled_model_gives_the_same_run(whole):
    model = Net()
    if whole:
        if torch.__version__ < "2.7":
            pytest.skip("this torch can't compile `self.log`, with or without our callback")
        model = torch.compile(model, backend="eager")
    else:
        model.body = torch.compile(model.body, backend="eager")
    assert Run(model=model).fit().data.labels == Run().fit().data.labels


@pytest.mark.parametrize(
    ("data", "trainer", "sizes"),
    [
        ({"batch_size": 8, "drop_last": True}, {}, [6, 8, 16]),
        ({"batch_size": 5}, {}, [6, 12, 18]),  # would leave BatchNorm a batch of one
        ({"val": blobs(6)}, {"val_check_interval": 4}, [6, 12, 18]),
        ({}, {"limit_train_batches": 0.25}, [4, 4, 4]),
    ],
)
def test_tiny_labelled_sets_still_train(data, trainer, sizes):
    run = Run(model=Validated(middle=nn.BatchNorm1d(8)), data=data, max_epochs=1, **trainer).fit()
    assert run.model.epoch_sizes() == sizes


def test_a_single_label_trains_batch_norm():
    run = Run(model=Net(middle=nn.BatchNorm1d(8)), selection={"budget": 2, "query_size": 1})
    assert run.fit().counts == [1, 2]


@pytest.mark.parametrize(
    ("data", "sizes"),
    [
        ({"batch_size": 16, "drop_last": True}, [10, 10, 16]),
        ({"batch_size": 17, "drop_last": True}, [5, 10, 15]),
        ({"batch_size": 16}, [5, 10, 15]),
    ],
)
def test_with_drop_last_an_even_batch_size_gives_even_batches(data, sizes):
    run = Run(data=data, selection={"budget": 15, "query_size": 5}, max_epochs=1).fit()
    assert run.model.epoch_sizes() == sizes
    assert dict(run.model.seen[2]) == run.data.labels


def test_lazy_layers_are_reset_too():
    model = Net()
    model.head = nn.LazyLinear(3)
    weights = Run(model=model).fit().model.first_weights
    assert torch.equal(weights[0], weights[4])


def test_frozen_batch_norm_stays_frozen():
    model = Net(middle=nn.BatchNorm1d(8).eval())
    Run(model=model).fit()
    assert (model.body[1].num_batches_tracked, model.head.training) == (0, True)


@pytest.mark.parametrize("action", ["fast_dev_run", "validate", "test", "lr_find", "batch_size"])
def test_trial_runs_buy_nothing(action, tmp_path):
    oracle, model = Oracle(), Validated()
    model.lr = 0.1
    data = module(val=blobs(6), test=blobs(6), oracle=oracle, store=tmp_path / "labels.db")
    run = Run(model=model, data=data, fast_dev_run=action == "fast_dev_run")
    if action == "lr_find":
        with pytest.warns(UserWarning, match="made-up"):
            Tuner(run.trainer).lr_find(model, datamodule=data, num_training=15)
        assert model.lr == 0.1
    elif action == "batch_size":
        Tuner(run.trainer).scale_batch_size(model, datamodule=data, max_trials=2)
    else:
        getattr(run.trainer, action.replace("fast_dev_run", "fit"))(model, datamodule=data)
    assert (oracle.asked, data.labels, run.selection.history) == ([], {}, [])

    if action != "fast_dev_run":
        model.seen.clear()
        assert run.fit().counts == [6, 12, 18]
        assert model.epoch_sizes() == [6, 6, 12, 12, 18, 18]


def test_a_failing_sanity_check_buys_nothing():
    class Broken(Validated):
        def on_validation_epoch_end(self):
            raise KeyError("a bug in validation")

    oracle = Oracle()
    with pytest.raises(KeyError, match="a bug in validation"):
        Run(model=Broken(), data={"val": blobs(6), "oracle": oracle}).fit()
    assert oracle.asked == []


def test_a_second_fit_goes_on_only_with_more_budget():
    run = Run(selection={"budget": 12}).fit()
    with pytest.warns(UserWarning, match="Raise `budget`"):
        run.fit()
    run.selection.budget = 18
    assert run.fit().selection.history == Run().fit().selection.history
    assert run.model.epoch_sizes() == [6, 6, 12, 12, 18, 18]
