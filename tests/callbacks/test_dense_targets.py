"""What a loss leaves out and how a model decodes, for masks and tags, with a known true score."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import TensorDataset
from torchmetrics.classification import MulticlassJaccardIndex
from torchmetrics.functional.classification import multiclass_jaccard_index

from al_lightning import ActiveDataModule
from tests.callbacks.test_tasks import SIZE, Module, Oracle, UNet
from tests.kit import Run


def fit(model, train, task, **data):
    """The audit's indices, its estimate and the labels."""
    data = ActiveDataModule(train, task=task, store="labels.db", **data)
    run = Run(model=model, data=data, selection={"budget": 24, "audit": 12}).fit()
    trained = [index for record in run.selection.history for index in record.queried]
    audit = [index for index in data.labels if index not in trained][-12:]
    metrics = run.selection.history[-1].metrics
    return audit, metrics.get("estimated_miou", metrics.get("estimated_f1")), data.labels


# Masks


def pictures():
    x = torch.randn(SIZE, 1, 8, 6)
    return x, torch.bucketize(x[:, 0], torch.tensor([-0.6, 0, 0.6]))


def one_hot(y):
    return F.one_hot(y, 4).movedim(-1, 1).float()


def dice(logits, planes, kept=1):
    p = logits.softmax(1) * kept
    return 1 - 2 * (p * planes).sum() / (p + planes * kept).sum()


def masked_dice(logits, y, keeps):
    kept = keeps(y)
    return dice(logits, one_hot(y * kept), kept[:, None])


def selecting(logits, y):
    kept = y != 255
    return F.cross_entropy(logits.movedim(1, -1)[kept], y[kept])


def weighing_the_foreground(logits, y):
    weights = 1 + (y != 0)
    return (weights * F.cross_entropy(logits, y, reduction="none")).mean()


class Declared(nn.Module):
    ignore_index = 3

    def forward(self, logits, y):
        return masked_dice(logits, y, lambda y: ~y.eq(self.ignore_index))


class MetricFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.metric = MulticlassJaccardIndex(4, ignore_index=1)

    def forward(self, logits, y):
        self.metric(logits, y)
        return F.cross_entropy(logits, y, ignore_index=0)


@pytest.mark.parametrize(
    ("loss", "ignore"),
    [
        (nn.CrossEntropyLoss(ignore_index=0), 0),
        (MetricFirst(), 0),
        (Declared(), 3),
        (partial(masked_dice, keeps=lambda y: y != 0), 0),
        (partial(masked_dice, keeps=lambda y: y.clone() != 255), 255),
        (partial(masked_dice, keeps=lambda y: y >= 0), -100),
        (partial(masked_dice, keeps=lambda y: y < 4), 4),
        (selecting, 255),
        (weighing_the_foreground, -100),
    ],
)
def test_pixels_that_are_left_out_reach_the_loss_as_it_ignores_them(loss, ignore):
    (x, y), model = pictures(), Module(UNet(4), loss)
    y[:, 0] = 255
    oracle = Oracle(y.__getitem__)
    audit, estimate, _ = fit(model, TensorDataset(x, 0 * y), "segmentation", oracle=oracle)
    assert {int(n) for _, mask in model.seen for n in mask[0]} == {ignore}
    true = y.where(y != 255, ignore)[audit]
    expected = multiclass_jaccard_index(model(x[audit]), true, 4, ignore_index=ignore)
    assert estimate == pytest.approx(float(expected))
    if isinstance(loss, MetricFirst):
        assert loss.metric.update_count == 4  # the steps of two rounds


@pytest.mark.parametrize("has_oracle", [False, True])
@pytest.mark.parametrize(("axis", "on"), [(1, 1), (3, 1), (1, 255)])
def test_a_data_set_with_a_plane_for_each_class_is_trained_on_planes(axis, on, has_oracle):
    x, y = pictures()
    planes = on * one_hot(y).movedim(1, axis)
    model = Module(UNet(4), lambda out, y: dice(out, y.movedim(axis, 1) / on))
    data = {"oracle": Oracle(y.__getitem__)} if has_oracle else {}
    own = planes.roll(1, 0) if has_oracle else planes
    audit, estimate, labels = fit(model, TensorDataset(x, own), "segmentation", **data)
    assert all(np.array_equal(mask, y[index]) for index, mask in labels.items())
    for image, mask in model.seen:
        assert torch.equal(mask, planes[(x == image).flatten(1).all(dim=1)][0])
    assert estimate == pytest.approx(float(multiclass_jaccard_index(model(x[audit]), y[audit], 4)))


@pytest.mark.parametrize("width", [3, 4])
def test_planes_without_the_background_are_refused_before_any_is_bought(width):
    (x, y), oracle = pictures(), Oracle(None)
    model = Module(UNet(width), F.binary_cross_entropy_with_logits)
    with pytest.raises(ValueError, match=r"not one-hot.*background included"):
        fit(model, TensorDataset(x, one_hot(y)[:, 1:]), "segmentation", oracle=oracle)
    assert oracle.asked == []


def test_starting_masks_in_black_and_white_are_read_for_the_model_s_two_classes():
    x, y = pictures()
    y = (y > 1).long()
    Image.fromarray(255 * y[5].byte().numpy()).save("5.png")
    data = {"oracle": Oracle(y.__getitem__), "labeled": {5: "5.png"}}
    *_, labels = fit(Module(UNet(2), F.cross_entropy), list(x), "segmentation", **data)
    assert np.array_equal(labels[5], y[5])


@pytest.mark.parametrize("binary", [lambda y: y > 127, lambda y: y == 255, lambda y: y / 255])
def test_a_step_that_makes_white_the_second_class_ignores_nothing(binary):
    x, y = pictures()
    y = (y > 1).long()
    model = Module(UNet(2), lambda out, y: F.cross_entropy(out, binary(y).long(), ignore_index=255))
    *_, labels = fit(model, TensorDataset(x, 255 * y), "segmentation")
    assert all(np.array_equal(mask, y[index]) for index, mask in labels.items())


# Tags

NAMES = ["O", "B-city", "I-city"]


def texts():
    words = [torch.randint(1, 30, (length,)) for length in torch.randint(3, 8, (SIZE,))]
    return words, [text % 3 for text in words]


def tagger(count):
    return nn.Sequential(nn.Embedding(30, 8), nn.Linear(8, count))


def f1(true, guessed):
    spelt = ([[NAMES[tag] for tag in row] for row in rows] for rows in (true, guessed))
    return pytest.approx(pytest.importorskip("seqeval.metrics").f1_score(*spelt))


@pytest.mark.parametrize("collates", [False, True])
@pytest.mark.parametrize(("pad", "name"), [(0, "<pad>"), (0, "filler"), (3, "PAD")])
def test_a_padding_tag_is_no_word(pad, name, collates):
    (words, tags), shift = texts(), int(pad == 0)
    names = [*NAMES[:pad], name, *NAMES[pad:]]

    def padded(pairs):
        x, y = zip(*sorted(pairs, key=lambda pair: len(pair[0]) * collates), strict=True)
        return pad_sequence(x, True), pad_sequence(y, True, pad)

    # The first token is a special one.
    train = [(F.pad(x, (1, 0)), F.pad(0 * x + shift, (1, 0), value=pad)) for x in words]
    model = Module(tagger(4), lambda out, y: F.cross_entropy(out.mT, y, ignore_index=pad))
    audit, estimate, _ = fit(
        model,
        train if collates else TensorDataset(*padded(train)),
        "tagging",
        classes=names,
        oracle=Oracle(lambda index: [NAMES[tag] for tag in tags[index]]),
        collate_fn=padded if collates else None,
    )
    assert all(torch.equal(y, (x % 3 + shift).where(x > 0, pad)) for x, y in model.seen)
    best = ([names[tag] for tag in model(words[index]).argmax(1)] for index in audit)
    guessed = [[NAMES.index(tag) if tag in NAMES else 0 for tag in row] for row in best]
    assert estimate == f1([tags[index] for index in audit], guessed)


class Transitions(nn.Module):
    """Decodes like a CRF that never lets a span begin right after another."""

    def __init__(self):
        super().__init__()
        self.transitions, self.batch_first = nn.Parameter(torch.zeros(3, 3)), False

    def paths(self, scores, mask):
        rows = [row[kept].argmax(1).tolist() for row, kept in zip(scores, mask, strict=True)]
        return [
            [2 if n == 1 and at and row[at - 1] else n for at, n in enumerate(row)] for row in rows
        ]


class Crf(Transitions):
    def decode(self, scores, mask):
        return self.paths(scores.transpose(0, 1), mask.T)


class Decoding(Module):
    def __init__(self, returns, crf):
        super().__init__(tagger(3), None)
        self.returns, self.crf = returns, crf

    def forward(self, x, mask):
        return self.returns(self.net(x), self.crf.paths(self.net(x), mask > 0), mask)

    def training_step(self, batch, batch_idx):
        x, mask, y = batch
        return -(self.net(x).log_softmax(2).gather(2, y[..., None])[..., 0] * mask).mean()


class Predicting(Decoding):
    def predict_step(self, batch, batch_idx):
        return self.crf.paths(self.net(batch[0]), batch[1] > 0)


@pytest.mark.parametrize(
    ("kind", "returns", "crf"),
    [
        (Decoding, lambda scores, tags, mask: tags, Transitions),
        (Decoding, lambda scores, tags, mask: (scores, tags), Transitions),
        (Decoding, lambda scores, tags, mask: {"logits": scores, "tags": tags}, Transitions),
        (
            Decoding,
            lambda _, tags, __: pad_sequence([*map(torch.tensor, tags)], True, -1),
            Transitions,
        ),
        (Predicting, lambda scores, tags, mask: scores, Transitions),
        (Decoding, lambda scores, tags, mask: (scores, mask * 1), Crf),
    ],
)
def test_the_estimate_is_of_the_tags_that_the_model_decodes(kind, returns, crf):
    (words, tags), model = texts(), kind(returns, crf())
    x, y = pad_sequence(words, True), pad_sequence(tags, True)
    audit, estimate, _ = fit(model, TensorDataset(x, (x > 0).long(), y), "tagging", classes=NAMES)
    true, scores = [tags[index] for index in audit], model.net(x[audit])
    assert estimate == f1(true, model.crf.paths(scores, x[audit] > 0))
    assert estimate != f1(true, [model.net(words[index]).argmax(1) for index in audit])
