import random

import pytest
import torch
from lightning.pytorch.callbacks import TQDMProgressBar
from torch import nn
from torch.utils.data import Dataset, TensorDataset

from al_lightning import ActiveLearning, MaxiMinSelection, RobustLoss
from al_lightning.selectors import KernelMaxiMin, Margin, Random, ReLUMaxiMin
from al_lightning.selectors.base import BaseSelector
from tests.kit import Net, Oracle, Run, Unlabeled, Validated, blobs, module


@pytest.mark.parametrize("seed", range(6))
def test_every_epoch_sees_exactly_the_labels_so_far(seed):
    draw = random.Random(seed)
    start = draw.sample(range(90), draw.choice([0, 0, 1, 5]))
    budget, size, epochs = draw.randint(8, 25), draw.randint(3, 9), draw.randint(1, 3)
    oracle = Oracle()
    run = Run(
        data={"oracle": oracle, "labeled": start, "batch_size": draw.randint(1, 7)},
        selection={"budget": budget, "query_size": size},
        max_epochs=epochs,
    ).fit()

    assert run.counts == [*range(len(start) or size, budget, size), budget]
    assert oracle.asked == run.data.labeled_indices
    assert len(set(oracle.asked)) == budget
    assert start + [i for record in run.selection.history for i in record.queried] == oracle.asked
    assert len(run.model.seen) == epochs * len(run.counts)
    for epoch, seen in run.model.seen.items():
        labeled = oracle.asked[: run.counts[epoch // epochs]]
        assert sorted(seen) == [(index, index % 3) for index in sorted(labeled)]
    assert run.trainer.max_epochs == epochs


def test_a_run_with_an_oracle_never_reads_the_targets():
    class Secret:
        def __getattribute__(self, name):
            if name not in ("__class__", "__dict__"):
                raise AssertionError("a target was read")
            return super().__getattribute__(name)

        __int__ = __index__ = __float__ = __eq__ = __bool__ = __hash__ = None

    class Guarded(Unlabeled):
        def __getitem__(self, index):
            return self.inputs[index], Secret()

    guarded = Run(data={"train": Guarded(blobs()), "oracle": Oracle()}).fit()
    bare = Run(data={"train": Unlabeled(blobs()), "oracle": Oracle()}).fit()
    assert guarded.data.labels == bare.data.labels == Run().fit().data.labels


def test_one_seed_gives_one_run_whatever_the_global_generator():
    def run(seed, outside):
        torch.manual_seed(outside)
        return Run(model=Net(middle=nn.Dropout(0.3)), selection={"seed": seed}).fit()

    first, again, other = run(1, 10), run(1, 11), run(2, 10)
    assert first.selection.history == again.selection.history
    assert torch.equal(first.model.head.weight, again.model.head.weight)
    assert not torch.equal(first.model.head.weight, other.model.head.weight)
    assert run(None, 5).selection.history == run(None, 5).selection.history


@pytest.mark.parametrize("reset", [True, False])
def test_reset_decides_where_a_round_starts(reset):
    weights = Run(selection={"reset": reset}).fit().model.first_weights
    assert [torch.equal(weights[0], weights[epoch]) for epoch in (1, 2, 4)] == [False, reset, reset]


@pytest.mark.parametrize("head", ["kernel", "relu"])
@pytest.mark.parametrize("score", ["damped", "data", "norm"])
def test_each_head_and_score_buys_what_its_selector_picks(head, score, monkeypatch):
    kind, calls = {"kernel": KernelMaxiMin, "relu": ReLUMaxiMin}[head], []
    real = kind.select_with_scores

    def noting(self, *arguments, **options):
        picks = real(self, *arguments, **options)
        if type(self) is kind:
            calls.append((self.score, picks.rows.tolist()))
        return picks

    monkeypatch.setattr(BaseSelector, "select_with_scores", noting)
    run = Run(selection={"head": head, "score": score, "budget": 9, "query_size": 6}).fit()
    assert calls == [(score, record.queried) for record in run.selection.history]
    assert run.counts == [6, 9]


def test_a_selector_needs_only_select_and_gets_the_head_s_input_and_output():
    pools = []

    class Last:
        def select(self, pool, count, *, generator=None):
            pools.append((pool, run.model.body(inputs[:, :4]), run.model(inputs)))
            return pool.unlabeled[-count:].tolist()

    inputs = blobs().tensors[0]
    run = Run(selection=ActiveLearning(Last(), budget=4, query_size=2))
    assert run.fit().data.labeled_indices == [88, 89, 86, 87]
    pool, features, logits = pools[1]
    assert (pool.labeled.tolist(), pool.labels.tolist()) == ([88, 89], [1, 2])
    torch.testing.assert_close(pool.features, features)
    torch.testing.assert_close(pool.logits, logits)


def test_selection_reads_the_query_view_and_training_does_not():
    class Spy(Random):
        def select(self, pool, count, *, generator=None):
            assert (pool.features == pool.features[0]).all()
            return super().select(pool, count, generator=generator)

    view = TensorDataset(torch.zeros(90, 5), torch.zeros(90))
    run = Run(data={"query_view": view}, selection=ActiveLearning(Spy(), budget=8, query_size=4))
    assert sorted(run.fit().model.seen[3]) == sorted(run.data.labels.items())


def test_skips_cost_no_budget_and_are_not_asked_again():
    oracle = Oracle(skips=range(0, 90, 2))
    run = Run(data={"oracle": oracle}).fit()
    assert len(run.data.labels) == run.counts[-1] == 18
    assert len(set(oracle.asked)) == len(oracle.asked) > 18
    assert run.data.skipped_indices == [index for index in oracle.asked if index % 2 == 0]


def test_a_budget_above_the_pool_warns_and_labels_everything():
    with pytest.warns(UserWarning, match="larger than the pool of 10"):
        run = Run(data={"train": blobs(10)}).fit()
    assert run.counts == [6, 10]


@pytest.mark.parametrize("selector", [None, Margin()])
def test_one_class_and_identical_features_are_no_error(selector):
    train = TensorDataset(torch.ones(30, 5), torch.zeros(30, dtype=torch.long))
    selection = selector and ActiveLearning(selector, budget=18, query_size=6)
    assert len(Run(data={"train": train}, selection=selection).fit().data.labels) == 18


def test_each_round_prints_one_line_and_the_pool_shows_a_bar(capsys):
    Run(TQDMProgressBar(), enable_progress_bar=True).fit()
    printed = "".join(capsys.readouterr())
    assert [printed.count(f"Round {n}: {6 * n + 6} labels") for n in range(3)] == [1, 1, 1]
    assert "Embedding the pool" in printed


def test_the_default_progress_bar_survives_the_rounds():
    assert Run(enable_progress_bar=True).fit().counts == [6, 12, 18]


def test_a_metric_of_one_round_is_not_reported_for_the_next():
    class Once(Net):
        def on_train_epoch_end(self):
            if self.current_epoch == 0:
                self.log("once", 1.0)

    history = Run(model=Once()).fit().selection.history
    assert ["once" in record.metrics for record in history] == [True, False, False]


class Scripted(Net):
    """Logs a given score in each round of one epoch."""

    def __init__(self, scores):
        super().__init__()
        self.scores = scores

    def on_train_epoch_end(self):
        self.log("score", self.scores[self.current_epoch])


@pytest.mark.parametrize(
    ("rule", "rounds"),
    [
        ({"mode": "max", "target": 0.75}, 3),
        ({"mode": "max", "patience": 2}, 5),
        ({"mode": "max", "patience": 2, "min_delta": 0.6}, 3),
        ({"mode": "min", "patience": 1}, 2),
        ({"mode": "min", "target": 0.0}, 7),
    ],
)
def test_the_run_can_stop_before_its_budget(rule, rounds):
    model = Scripted([0.25, 0.5, 0.75, 0.5, 0.75, 1.0, 1.0])
    selection = {"budget": 14, "query_size": 2, "monitor": "score", **rule}
    run = Run(model=model, selection=selection, max_epochs=1).fit()
    assert (len(run.counts), len(run.data.labels)) == (rounds, 2 * rounds)


@pytest.mark.parametrize("robust", [False, True])
def test_wrong_labels_head_the_suspects(robust):
    start = {index: index % 3 for index in range(5, 65)} | {7: 2, 30: 1}
    model = Validated()
    if robust:
        model.criterion = RobustLoss()
        model.loss = model.criterion.forward
    data = {"labeled": start, "batch_size": 30}
    run = Run(model=model, data=data, selection={"budget": 60}, max_epochs=10).fit()
    (record,) = run.selection.history
    assert set(record.suspects[:2]) == {7, 30}
    assert ("noise_rate" in record.metrics) == robust


@pytest.mark.parametrize(("reset", "expected"), [(True, [2, 4]), (False, [])])
def test_a_robust_loss_is_reset_with_the_weights(reset, expected):
    model, epochs = Net(), []
    model.criterion = RobustLoss()
    model.loss = model.criterion.forward
    clear = model.criterion.reset
    model.criterion.reset = lambda: (epochs.append(model.current_epoch), clear())
    Run(model=model, selection={"reset": reset}).fit()
    assert sorted(set(epochs)) == expected


def test_a_checkpoint_from_before_the_robust_loss_resumes(tmp_path):
    Run(selection={"budget": 12}).fit().trainer.save_checkpoint(tmp_path / "plain.ckpt")
    model = Net()
    model.criterion = RobustLoss()
    model.loss = model.criterion.forward
    assert Run(model=model).fit(ckpt_path=tmp_path / "plain.ckpt").counts == [6, 12, 18]


def test_the_oracle_s_labels_replace_those_in_dict_examples():
    class Records(Dataset):
        def __len__(self):
            return 90

        def __getitem__(self, index):
            return {"x": inputs[index], "label": -100}

    class ByName(Net):
        def training_step(self, batch, batch_idx):
            return super().training_step((batch["x"], batch["label"]), batch_idx)

    inputs = blobs().tensors[0]
    selection = MaxiMinSelection(budget=8, query_size=4)
    run = Run(model=ByName(), data=module(Records(), oracle=Oracle()), selection=selection).fit()
    assert sorted(run.model.seen[3]) == [(i, i % 3) for i in sorted(run.data.labels)]
