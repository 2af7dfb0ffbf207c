import shutil
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn

from al_lightning import LabelStoreError
from tests.kit import Net, Oracle, Run, Validated, blobs, module, quiet_trainer


class Noisy(Validated):
    def __init__(self, schedule=None, seed=0):
        super().__init__(middle=nn.Dropout(0.3), seed=seed)
        self.schedule = schedule

    def configure_optimizers(self):
        optimizer, schedulers = super().configure_optimizers(), torch.optim.lr_scheduler
        if self.schedule == "cycle":
            steps = self.trainer.estimated_stepping_batches
            cycle = schedulers.OneCycleLR(optimizer, 0.1, total_steps=steps)
            return [optimizer], [{"scheduler": cycle, "interval": "step"}]
        if self.schedule == "plateau":
            plateau = schedulers.ReduceLROnPlateau(optimizer, "max", patience=0, factor=0.5)
            return {"optimizer": optimizer, "lr_scheduler": plateau, "monitor": "val_loss"}
        if self.schedule == "epoch":
            return [optimizer], [schedulers.ExponentialLR(optimizer, 0.5)]
        return optimizer


SAVERS = {
    "step": {"every_n_train_steps": 1},
    "epoch": {"save_on_train_epoch_end": True},
    "validation": {"save_on_train_epoch_end": False},
}
SETTINGS = {
    "plain": (None, {}),
    "cycle": ("cycle", {"max_steps": 5}),
    "plateau": ("plateau", {"max_epochs": 3}),
    "epoch": ("epoch", {"accumulate_grad_batches": 2}),
    "stopper": (None, {"max_epochs": 5}),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("when", SAVERS)
def test_every_checkpoint_resumes_to_the_unbroken_run(when, setting):
    schedule, limits = SETTINGS[setting]

    def build(*callbacks, seed=0):
        if setting == "stopper":
            callbacks += (EarlyStopping("val_loss", mode="max", patience=1),)
        data, selection = {"val": blobs(6, seed=1)}, {"budget": 12, "seed": seed}
        return Run(
            *callbacks, model=Noisy(schedule, seed), data=data, selection=selection, **limits
        )

    unbroken = build(ModelCheckpoint("saved", save_top_k=-1, **SAVERS[when])).fit()
    paths = sorted(Path("saved").iterdir())
    assert len(paths) >= 3
    for path in paths:
        torch.load(path, weights_only=True)
        resumed = build(seed=99).fit(ckpt_path=path)  # the checkpoint's weights and seed win
        assert resumed.data.labels == unbroken.data.labels, path
        assert torch.equal(resumed.model.head.weight, unbroken.model.head.weight), path
        assert resumed.selection.history == unbroken.selection.history, path


@pytest.mark.parametrize("named_store", [True, False])
def test_an_early_checkpoint_asks_for_no_stored_label(named_store):
    data = {"store": "labels.db"} if named_store else {}
    first = Run(ModelCheckpoint("saved", save_top_k=-1), data=data | {"oracle": Oracle()}).fit()
    oracle = Oracle()
    resumed = Run(data=data | {"oracle": oracle}).fit(ckpt_path=min(Path("saved").iterdir()))
    assert oracle.asked == []
    assert resumed.selection.history == first.selection.history


@pytest.mark.parametrize("failing_query", [0, 1, 2])
def test_after_an_oracle_s_error_the_store_continues_the_same_run(failing_query):
    class Failing(Oracle):
        def __call__(self, indices):
            if len(self.queries) == failing_query:
                raise ConnectionError("the labellers went home")
            return super().__call__(indices)

    before, after = Failing(), Oracle()
    with pytest.raises(ConnectionError):
        Run(data={"oracle": before, "store": "labels.db"}).fit()
    assert module(store="labels.db").labeled_indices == before.asked

    restarted = Run(data={"oracle": after, "store": "labels.db"}).fit()
    unbroken = Run().fit()
    assert before.asked + after.asked == unbroken.data.labeled_indices
    assert restarted.selection.history == unbroken.selection.history


def test_a_default_store_is_announced_and_never_picked_up_unasked(capsys):
    first, second = (Run(data={"oracle": Oracle()}, default_root_dir="logs").fit() for _ in "12")
    assert f"store={str(first.data.store)!r}" in capsys.readouterr().out
    assert first.data.store != second.data.store
    assert sorted(Path("logs").resolve().glob("*.db")) == sorted(
        run.data.store.resolve() for run in (first, second)
    )
    assert Run().fit().data.store is None


def test_ids_keep_labels_on_their_examples_when_the_order_changes():
    names = [f"file-{index}" for index in range(90)]
    first = Run(data={"oracle": Oracle(), "ids": names, "store": "labels.db"}).fit()
    backwards = torch.utils.data.Subset(blobs(), range(89, -1, -1))
    later = module(backwards, ids=names[::-1], store="labels.db")
    assert {89 - index: label for index, label in later.labels.items()} == first.data.labels


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": blobs(91)}, "another data set, of 90 examples"),
        ({"train": blobs(seed=1)}, "the examples or their order differ"),
        ({"ids": [f"file-{index}" for index in range(90)]}, "lacks 18 of its 18 ids"),
        ({"classes": "cba"}, r"made for the classes \['a', 'b', 'c'\]"),
    ],
)
def test_another_run_s_store_is_refused_by_name_and_left_alone(data, message):
    Run(data={"store": "labels.db", "classes": list("abc")}).fit()
    content, oracle = Path("labels.db").read_bytes(), Oracle()
    data = data | {"classes": list(data.get("classes", "abc")), "oracle": oracle}
    with pytest.raises(LabelStoreError, match=rf"labels\.db does not fit this run.*{message}"):
        Run(data=data | {"store": "labels.db"}).fit()
    assert (Path("labels.db").read_bytes(), oracle.asked) == (content, [])


def test_a_store_that_a_run_is_writing_is_refused():
    class Intruder(Net):
        def on_train_start(self):
            with pytest.raises(LabelStoreError, match=r"labels\.db is in use by another run"):
                Run(data={"store": "labels.db"}).fit()
            self.log("refused", 1.0)

    run = Run(model=Intruder(), data={"store": "labels.db"}).fit()
    assert "refused" in run.selection.history[0].metrics


def test_a_checkpoint_from_a_newer_release_is_refused():
    Run().fit().trainer.save_checkpoint("run.ckpt")
    checkpoint = torch.load("run.ckpt")
    checkpoint["callbacks"]["ActiveLearning"]["version"] += 1
    torch.save(checkpoint, "run.ckpt")
    with pytest.raises(ValueError, match="Upgrade al-lightning"):
        Run().fit(ckpt_path="run.ckpt")


def test_a_checkpoint_from_before_the_callback_starts_a_run_from_its_weights():
    trainer, model = quiet_trainer(), Net()
    trainer.fit(model, torch.utils.data.DataLoader(blobs(), 30))
    trainer.save_checkpoint("plain.ckpt")
    run = Run().fit(ckpt_path="plain.ckpt")
    assert run.model.epoch_sizes() == [6, 6, 12, 12, 18, 18]
    assert torch.equal(run.model.first_weights[4], model.head.weight)


@pytest.mark.parametrize("move", [shutil.copytree, shutil.move])
def test_a_copied_job_resumes_with_its_own_store(move):
    saver = ModelCheckpoint("job/saved", "last")
    options = {"default_root_dir": "job/logs", "data": {"oracle": Oracle()}}
    store = Run(saver, selection={"budget": 12}, **options).fit().data.store
    before = store.read_bytes()
    move("job", "copy")
    resumed = Run(data={"oracle": Oracle()}).fit(ckpt_path="copy/saved/last.ckpt")
    assert resumed.data.store == Path("copy/logs", store.name).resolve()
    assert len(module(store=resumed.data.store).labels) == 18
    assert move is shutil.move or store.read_bytes() == before


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
def test_a_checkpoint_that_is_cut_short_points_to_the_store(share):
    Run(data={"store": "labels.db"}).fit().trainer.save_checkpoint("run.ckpt")
    content = Path("run.ckpt").read_bytes()
    Path("run.ckpt").write_bytes(content[: int(share * len(content))])
    with pytest.raises(RuntimeError, match=r"run\.ckpt is cut short.*store alone is enough"):
        Run(data={"store": "labels.db"}).fit(ckpt_path="run.ckpt")
