"""Labels of each task, as code gives them, as people type them and as the store holds them."""

import json
import random

import numpy as np
import pytest
import torch
from PIL import Image

from al_lightning.tasks import MultiLabel, Regression, Segmentation, Tagging
from al_lightning.tasks.base import Example
from al_lightning.tasks.tagging.spans import Scheme, Span

TOPICS = MultiLabel.of(["cat", "dog", "salt, pepper", "none"])
NUMBER = Regression.of(["price"])
TAGS = Tagging.of(["O", "B-city", "I-city", "B-day", "I-day"])
STREET = Segmentation.of(["road", "sky", "car"]).with_settings(ignore=255)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("dog|cat", [0, 1]),
        (" CAT ; Dog;", [0, 1]),
        ("cat, salt, pepper, dog", [0, 1, 2]),
        ("['cat', 'dog']", [0, 1]),
        ("none", [3]),
        ("(none)", []),
        ("Skip", None),
    ],
)
def test_typed_sets(cell, value):
    assert TOPICS.read(cell) == value
    assert TOPICS.read(TOPICS.format(value)) == value


@pytest.mark.parametrize(
    "label",
    [
        [1, 0, 1, 0],
        torch.tensor([1.0, 0, 1, 0]),
        np.array([1, 0, 1, 0], bool),
        {2, 0},
        [2, 0],
        ("cat", "salt, pepper"),
    ],
)
def test_sets_in_code(label):
    assert TOPICS.parse(label) == [0, 2]


def test_with_two_classes_a_list_of_numbers_is_refused_since_it_may_be_multi_hot():
    two = MultiLabel.of(["a", "b"])
    assert (two.parse([0, 1]), two.parse({0, 1})) == ([1], [0, 1])
    with pytest.raises(ValueError, match="not a multi-hot vector"):
        two.parse([1])


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("1,5", 1.5),
        ("'-2", -2),
        ("−3.5E-1", -0.35),
        ("1.234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("1\u00a0234", 1234),
        ("1.234.567", 1234567),
        ("0,125", 0.125),
        ("1.250", 1.25),
    ],
)
def test_typed_numbers(cell, number):
    assert NUMBER.read(cell) == [number]


@pytest.mark.parametrize(
    ("task", "cell", "message"),
    [
        (NUMBER, "1,250", "could mean 1250 or 1.250"),
        (NUMBER, "nan", "not a number"),
        (NUMBER, "1e99", "not a finite number"),
        (NUMBER, "12 kg", "not a number"),
        (NUMBER, "1,234,5", "not a number"),
        (NUMBER, "1|2", "2 numbers"),
        (TOPICS, "cat|dgo", "nearest is 'dog'"),
        (TOPICS, "cat|skip", "no list of classes"),
        (TAGS, "O B-town", "unknown class 'B-town'"),
        (STREET, "missing.png", "can't be read as a PNG"),
    ],
)
def test_bad_cells(task, cell, message):
    with pytest.raises(ValueError, match=message):
        task.read(cell)


def test_several_numbers():
    task = Regression.of(["x", "y"])
    assert [task.read(c) for c in ("1,5|2", "1,5; 2", "1.5, 2", "[1.5, 2]")] == [[1.5, 2]] * 4


@pytest.mark.parametrize("prefixes", ["BI", "BIES", "BILU"])
def test_spans_survive_their_tags(prefixes):
    scheme, draw = Scheme(["O", *(f"{p}-{t}" for t in "xy" for p in prefixes)]), random.Random(0)
    for _ in range(200):
        cuts = sorted(draw.sample(range(10), 5))
        spans = [
            Span(*cuts[at : at + 2], draw.choice("xy")) for at in range(4) if draw.random() < 0.7
        ]
        assert scheme.spans(scheme.tags(spans, 9)) == spans


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(3, 40, "city")], "outside"),
        ([(2, 3, "city")], "outside"),
        ([(0, 6, "city"), (3, 11, "day")], "share a word"),
        ([(3, 9, "city")], "only part of 'New York'.*spaces"),
        ([(4, 11, "city")], "only part of"),
        ([(0, 2, "town")], "unknown tag"),
    ],
)
def test_bad_spans(spans, message):
    with pytest.raises(ValueError, match=message):
        TAGS.fitted(TAGS.parse(spans), Example(text="to New York"))


def test_no_spans_is_an_answer():
    assert TAGS.fitted(TAGS.parse([]), Example(text="to New York")) == [0, 0, 0]


def test_a_text_with_a_word_that_has_no_token_is_refused_unless_it_was_cut_short():
    example = Example(own=[-100, 0, 0, -100], text="to \u200b Oslo")
    with pytest.raises(ValueError, match="3 words, and 2 of its tokens"):
        TAGS.check_text(example)
    assert TAGS.fitted([0, 0, 1], example._replace(is_longest=lambda: True)) == [0, 0, 1]


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "I;16"])
def test_masks_in_every_kind_of_png(mode, tmp_path):
    pixels = np.array([[0, 1, 255], [2, 2, 0]], np.uint8)
    image = Image.fromarray(pixels.astype("u2") if mode == "I;16" else pixels)
    (image if mode == "I;16" else image.convert(mode)).save(tmp_path / "mask.png")
    value = json.loads(json.dumps(STREET.parse(tmp_path / "mask.png")))
    assert STREET.mask(value).tolist() == pixels.tolist()
    assert STREET.format(value) == "2×3 mask: road, sky, car"


@pytest.mark.parametrize("pixels", [[[0, 1], [1, 0]], [[0, -100], [0, 0]], [[1, -100], [0, 0]]])
def test_a_mask_of_two_classes_survives_its_file(pixels, tmp_path):
    task = Segmentation.of(["ground", "crack"]).with_settings(ignore=-100)
    (tmp_path / "mask.png").write_bytes(task.png(value := task.parse(pixels)))
    assert task.parse(tmp_path / "mask.png") == value
    assert task.mask(value).tolist() == pixels


def test_a_mask_in_colour_is_refused():
    with pytest.raises(ValueError, match="in colour"):
        STREET.parse(Image.new("RGB", (2, 2), "red"))


def test_merging_classes_rewrites_no_answer():
    def merged(task, name, into):
        return task.with_classes(task.classes.after([task.classes.merging(name, into=into)]))

    assert merged(TOPICS, "cat", "dog").format([0, 1, 3]) == "dog|none"
    mask = STREET.parse([[0, 1], [2, 255]])
    assert merged(STREET, "road", "car").mask(mask).tolist() == [[1, 0], [1, 255]]


def test_votes_come_to_their_majority_or_median():
    def agreed(task, *labels):
        votes = [(0, who, task.target(task.parse(label))) for who, label in enumerate(labels)]
        return task.value(task.consensus(votes, {}, None)[0])

    assert agreed(TOPICS, {0, 1}, {1, 2}, {0, 3}) == [0, 1]
    assert agreed(NUMBER, 1, 2, 90) == [2]
    assert agreed(TAGS, "O B-city", "B-day B-city", "B-day O") == [3, 1]
    assert agreed(STREET, [[0, 1], [2, 2]], [[1, 1], [0, 2]], [[1, 0], [0, 0]]) == STREET.parse(
        [[1, 1], [0, 2]]
    )
