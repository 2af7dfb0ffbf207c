"""Batches and labels as users bring them. Each row of the pool must be its own example's."""

import copy
from collections import namedtuple
from dataclasses import dataclass
from enum import Enum
from operator import itemgetter

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset, default_collate

from al_lightning import ActiveDataModule, ActiveLearning, NoisyOracle
from al_lightning.selectors import Random
from tests.callbacks.test_models import Still
from tests.kit import Net, Oracle, Run, Unlabeled, blobs, module

SIZE = 30
ROWS = [(torch.tensor([float(index)]), index % 3) for index in range(SIZE)]
Batch = namedtuple("Batch", "label x")
Size = Enum("Size", "small medium large")


@dataclass
class Record:
    x: torch.Tensor
    target: object


class Mirror(Still):
    """Its features are its input, which is the example's index."""

    def __init__(self, unpack):
        super().__init__()
        self.head, self.unpack, self.seen = nn.Linear(1, 3), unpack, set()

    def training_step(self, batch):
        x, y = self.unpack(batch)
        logits = self.head(x)
        loss = F.cross_entropy(logits, y)
        self.seen |= {
            (int(a), int(b if b.ndim == 0 else b.argmax())) for a, b in zip(x, y, strict=True)
        }
        return loss


class Noting(Random):
    def select(self, pool, count, *, generator=None):
        self._rows = pool.features[:, 0].long().tolist()
        return super().select(pool, count, generator=generator)


def pool_rows(train, unpack=tuple, kind=Mirror, **options):
    selector, model, oracle = Noting(), kind(unpack), Oracle()
    selection = ActiveLearning(selector, budget=12, query_size=6, seed=0)
    data = ActiveDataModule(train, batch_size=4, query_batch_size=7, oracle=oracle, **options)
    Run(model=model, data=data, selection=selection, max_epochs=1).fit()
    assert model.seen - {(-1, -100)} <= {(index, index % 3) for index in oracle.asked}
    assert len(model.seen) >= 9
    return selector._rows


def descending(examples):
    return default_collate(sorted(examples, key=lambda pair: -float(pair[0])))


def one_hot(collate):
    def encode(examples):
        x, y = collate(examples)
        return x, F.one_hot(y, 3).float()

    return encode


COLLATES = {
    "sorts": descending,
    "sorts only the later batches": lambda e: (descending if e[0][0] > 9 else default_collate)(e),
    "shuffles": lambda e: default_collate([e[at] for at in torch.randperm(len(e))]),
    "repeats": lambda e: default_collate([*e, e[0]]),
    "pads": lambda e: default_collate([(torch.tensor([-1.0]), -100), *e]),
    "drops the odd one out": lambda e: default_collate(e[: max(len(e) // 2 * 2, 1)]),
    "hides the labels": one_hot(default_collate),
    "sorts and hides the labels": one_hot(descending),
    "reverses and hides the labels": one_hot(lambda e: default_collate(e[::-1])),
}


@pytest.mark.filterwarnings("ignore:The pool's examples differ")
@pytest.mark.parametrize("name", COLLATES)
def test_a_collate_function_that(name):
    assert pool_rows(ROWS, collate_fn=COLLATES[name]) == list(range(SIZE))


def test_a_sorting_collate_function_in_a_worker():
    assert pool_rows(ROWS, collate_fn=descending, num_workers=1) == list(range(SIZE))


def by_size(batch):
    order = batch[0][:, 0].argsort(descending=True)
    return batch[0][order], batch[1][order]


class Hooked(Mirror):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        return by_size(batch)


@pytest.mark.parametrize("options", [{"unpack": by_size}, {"kind": Hooked}])
def test_a_step_or_a_hook_that_sorts_its_batch(options):
    with pytest.warns(UserWarning, match="reorders the rows of a batch"):
        assert pool_rows(ROWS, **options) == list(range(SIZE))


def test_a_layer_after_the_head_counts_once_it_has_learnt():
    class Checking(Random):
        def select(self, pool, count, *, generator=None):
            with torch.no_grad():
                pairs.append((pool.logits, copy.deepcopy(model.head).eval()(pool.features)))
            return super().select(pool, count, generator=generator)

    model, pairs = Net(), []
    model.head = nn.Sequential(model.head, nn.BatchNorm1d(3))
    model.on_train_epoch_start = lambda: None
    Run(model=model, selection=ActiveLearning(Checking(), budget=12, query_size=6)).fit()
    torch.testing.assert_close(*pairs[-1])


def test_pairs_whose_label_comes_first():
    with pytest.warns(UserWarning, match="the first of an example's two fields"):
        rows = pool_rows([(y, x.repeat(2)) for x, y in ROWS], lambda b: (b[1][:, :1], b[0]))
    assert rows == list(range(SIZE))


@pytest.mark.filterwarnings("ignore:The label could be any")
@pytest.mark.parametrize("reads_index", [False, True])
def test_a_field_that_only_looks_like_the_label_is_never_taken_for_it(reads_index):
    class Indexed(Net):
        def training_step(self, batch, batch_idx):
            self.last = batch[1].tolist() if reads_index else None
            return self.loss(self(batch[0]), batch[2])

    x, y = blobs().tensors
    data = {"train": [*zip(x, range(90), 0 * y, strict=True)], "oracle": Oracle()}
    with pytest.raises(ValueError, match="`target_key=2`"):
        Run(model=Indexed(), data=data).fit()
    assert data["oracle"].asked == []
    assert Run(model=Indexed(), data=data | {"target_key": 2}).fit().counts == [6, 12, 18]


def test_a_placeholder_under_an_unknown_key_is_never_trained_on():
    rows, unpack = [{"x": x, "species": 0} for x, _ in ROWS], itemgetter("x", "species")
    with pytest.raises(ValueError, match=r"never reads it.*`target_key='species'`"):
        pool_rows(rows, unpack)
    assert pool_rows(rows, unpack, target_key="species") == list(range(SIZE))
    assert pool_rows(rows, itemgetter("x", "label")) == list(range(SIZE))


def test_a_boolean_placeholder_takes_a_third_class():
    assert pool_rows([(x, torch.tensor(False)) for x, _ in ROWS]) == list(range(SIZE))


@pytest.mark.parametrize(
    ("classes", "answers"),
    [
        ({"b": 1, "c": 2, "a": 0}, "abc"),
        ({1: "b", 2: "c", 0: "a"}, "abc"),
        ([0.5, 1.0, 1.5], [0.5, 1.0, 1.5]),
        (Size, list(Size)),
    ],
)
def test_classes_as_dicts_fractions_and_enums(classes, answers):
    run = Run(data={"classes": classes, "oracle": lambda asked: [answers[i % 3] for i in asked]})
    labels = run.fit().data.labels
    assert labels == {index: index % 3 for index in run.data.labeled_indices}


def test_examples_that_are_always_dropped_are_named_and_never_bought():
    def without_fives(examples):
        return default_collate([pair for pair in examples if pair[0] % 5 != 0])

    with pytest.warns(UserWarning, match="drops 6 examples, such as index 0"):
        rows = pool_rows(ROWS, collate_fn=without_fives)
    assert rows == [index for index in range(SIZE) if index % 5]


def test_a_collate_function_that_puts_lengths_before_the_labels():
    def collate(examples):
        x, y = descending(examples)
        return x, torch.ones(len(x)), y

    assert pool_rows(ROWS, lambda b: (b[0] / b[1][:, None], b[2]), collate_fn=collate) == [
        *range(SIZE)
    ]


def test_named_tuples_whose_label_comes_first():
    train = [Batch(-1, x) for x, _ in ROWS]
    assert pool_rows(train, lambda batch: (batch.x, batch.label)) == list(range(SIZE))


def test_data_classes_as_examples_and_as_batches():
    def collate(examples):
        return Record(*descending([(example.x, example.target) for example in examples]))

    train = [Record(x, None) for x, _ in ROWS]
    assert pool_rows(train, lambda b: (b.x, b.target), collate_fn=collate) == list(range(SIZE))


@pytest.mark.parametrize("placeholder", [{}, {"y": torch.tensor([-1])}])
def test_pytorch_geometric_graphs(placeholder):
    geometric = pytest.importorskip("torch_geometric")
    train = [geometric.data.Data(x=x.repeat(2 + y, 1), **placeholder) for x, y in ROWS]

    def unpack(batch):
        return geometric.nn.global_max_pool(batch.x, batch.batch), batch.y

    assert pool_rows(train, unpack) == list(range(SIZE))


def test_random_augmentation_without_a_query_view_is_named():
    class Jittered(Unlabeled):
        def __getitem__(self, index):
            return self.inputs[index] + 0.01 * torch.rand(5)

    with pytest.warns(UserWarning, match="`query_view`"):
        Run(data={"train": Jittered(blobs()), "oracle": Oracle()}, selection={"budget": 6}).fit()


# Labels


@pytest.mark.parametrize(
    ("classes", "answers"),
    [
        ([1, 2, 3], [1, 2, 3]),
        ([2, 0, 1], [np.int64(2), 0.0, "1"]),
        (np.array([10, 20, 30]), [10, torch.tensor(20), 2]),
        (["1", "2", "3"], [0, 1, 2]),
    ],
)
def test_an_integer_names_its_class_where_the_classes_are_integers(classes, answers):
    data = {"classes": classes, "oracle": lambda indices: [answers[i % 3] for i in indices]}
    labels = (
        Run(data=data | {"labeled": {4: answers[1]}}, selection={"budget": 9}).fit().data.labels
    )
    assert labels == {index: index % 3 for index in labels}


def test_a_class_number_that_integer_classes_hide_is_refused():
    with pytest.raises(ValueError, match=r"0 is not one of the classes \[1, 2, 3\]"):
        module(classes=[1, 2, 3], labeled={0: 0})


@pytest.mark.parametrize("oracle", [None, NoisyOracle(blobs().tensors[1], rate=0)])
def test_a_simulation_s_targets_stay_class_numbers(oracle):
    run = Run(data={"classes": [1, 2, 3], "oracle": oracle, "labeled": [1]}).fit()
    assert run.data.labels == {index: index % 3 for index in run.data.labels}


@pytest.mark.parametrize("placeholder", [torch.nan, -1.0, 0.37])
@pytest.mark.parametrize("form", [torch.tensor, float, np.float32])
def test_float_placeholders_train_with_cross_entropy(placeholder, form):
    train = [(x, form(placeholder)) for x in blobs().tensors[0]]
    run = Run(data={"train": train, "oracle": Oracle()}, selection={"budget": 6}).fit()
    assert sorted(run.model.seen[0]) == sorted((i, i % 3) for i in run.data.labels)


class OneOutput(Still):
    def __init__(self, loss):
        super().__init__()
        self.head, self.loss = nn.Linear(5, 1), loss

    def training_step(self, batch):
        return self.loss(self.head(batch[0]).squeeze(1), batch[1].float())


@pytest.mark.parametrize("targets", [torch.rand(90), torch.full((90,), torch.nan)])
def test_regression_is_refused_before_any_label_is_bought_and_a_binary_head_is_not(targets):
    oracle, train = Oracle(), TensorDataset(blobs().tensors[0], targets)
    with pytest.raises(ValueError, match="looks like regression"):
        Run(model=OneOutput(F.mse_loss), data={"train": train, "oracle": oracle}).fit()
    assert oracle.asked == []
    data = {"train": train, "oracle": lambda indices: [index % 2 for index in indices]}
    assert (
        Run(model=OneOutput(F.binary_cross_entropy_with_logits), data=data).fit().counts[-1] == 18
    )


def test_a_loss_is_found_by_running_it_although_the_module_never_names_it():
    train = TensorDataset(blobs().tensors[0], torch.zeros(90))
    with pytest.raises(ValueError, match="looks like regression"):
        Run(model=OneOutput(F.mse_loss), data={"train": train, "oracle": Oracle()}).fit()


@pytest.mark.parametrize(
    ("series", "labels"),
    [
        (pd.Series([2, 2, 1], index=[20, 27, 31]), {20: 2, 27: 2, 31: 1}),
        (pd.Series(["c", None, "a"]), {0: 2, 2: 0}),
        (pd.Series([np.nan, 1.0, 0.0]), {1: 1, 2: 0}),
        (pd.Series([pd.NA, 1], dtype="Int64"), {1: 1}),
        (pd.Series([40, 5], index=[7, 8]), {40: 1, 5: 2}),
        (pd.Index([1, 2]), {1: 1, 2: 2}),
        ({3: np.nan, 4: "a"}, {4: 0}),
    ],
)
def test_starting_labels_from_pandas(series, labels):
    assert module(labeled=series, classes=list("abc")).labels == labels


@pytest.mark.parametrize("series", [pd.Series([2, 0, 1], index=[20, 27, 31]), pd.Series([True])])
def test_a_series_that_could_mean_two_things_is_refused(series):
    with pytest.raises(ValueError, match=r"to_dict\(\)"):
        module(labeled=series)


@pytest.mark.parametrize(
    "reply", [lambda s: s, pd.Series.to_dict, lambda s: s.rename("k{}".format)]
)
def test_an_oracle_s_series_or_dict_is_matched_by_its_keys(reply):
    truth = pd.Series(np.arange(90) % 3)
    data = {
        "oracle": lambda asked: reply(truth[truth.index.isin(asked)]),
        "ids": map("k{}".format, range(90)),
    }
    labels = Run(model=Net(), data=data).fit().data.labels
    assert labels == {index: index % 3 for index in labels}
