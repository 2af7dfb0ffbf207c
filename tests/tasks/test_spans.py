"""Tag schemes, against seqeval."""

import random

import pytest
import torch

from al_lightning.tasks import Tagging
from al_lightning.tasks.base import Example
from al_lightning.tasks.tagging.spans import Scheme, Span, words_within

AS_IOBES = str.maketrans("MLUW", "IESS")


def tags_of(letters, form="{}-{}"):
    return [form.format(letter, type_) for type_ in ("per", "geo-loc") for letter in letters]


@pytest.mark.parametrize(
    "names",
    [
        *(
            ["O", *tags_of(letters)]
            for letters in ("I", "BI", "IE", "BIES", "BILU", "BMES", "BMEW")
        ),
        ["I-per", "B-geo-loc", "O", "I-geo-loc"],
        ["O", *tags_of("BI", "{1}-{0}")],
        ["none", *tags_of("BI")],
        tags_of("BMES"),
        ["B", "M", "E", "S"],
        ["O", "B", "I"],
    ],
    ids=" ".join,
)
def test_the_estimate_is_seqeval_s_f1(names):
    metrics, draw = pytest.importorskip("seqeval.metrics"), random.Random(0)
    true = [draw.choices(range(len(names)), k=draw.randint(1, 9)) for _ in range(200)]
    guessed = [[draw.choice([n, n, draw.randrange(len(names))]) for n in row] for row in true]
    logits = [torch.eye(len(names))[row] for row in guessed]
    found = Tagging.of(names).estimate(lambda _: logits, dict(enumerate(true)), {})

    spelt = [name.replace("none", "O").translate(AS_IOBES) for name in names]
    rows = ([[spelt[n] for n in row] for row in each] for each in (true, guessed))
    assert found[0] == pytest.approx(metrics.f1_score(*rows, suffix="per-B" in names))


def test_letters_that_are_parts_of_speech_are_no_scheme():
    assert Scheme(["N", "O", "S", "B", "E", "V"]).types == ["N", "S", "B", "E", "V"]
    assert Scheme(["S-curve", "U-turn"]).spans([1, 1]) == [
        Span(0, 1, "U-turn"),
        Span(1, 2, "U-turn"),
    ]


def test_padding_is_no_type_of_span():
    scheme = Scheme(["<pad>", "O", "B-city", "I-city", "[CLS]"])
    assert (scheme.types, scheme.spans([4, 2, 0, 3])) == (
        ["city"],
        [(1, 2, "city"), (3, 4, "city")],
    )


@pytest.mark.parametrize("letters", ["BI", "IE", "BMES", "BILU"])
def test_adjacent_spans_stay_apart(letters):
    task, text = Tagging.of(["O", *tags_of(letters)]), "ask Ann Lee Bo Cy Di"
    value = task.fitted(
        task.parse([(4, 11, "per"), (12, 14, "per"), (15, 20, "per")]), Example(text=text)
    )
    assert task.spans(value) == [(1, 3, "per"), (3, 4, "per"), (4, 6, "per")]


def test_iob1_parts_spans_with_b_and_refuses_those_that_it_cannot_part():
    task, example = Tagging.of(["O", "I-per", "I-loc", "B-loc"]), Example(text="Oslo Bergen Bo")
    assert task.spans(task.read("I-loc B-loc I-per")) == [
        (0, 1, "loc"),
        (1, 2, "loc"),
        (2, 3, "per"),
    ]
    value = task.fitted(task.parse([(0, 4, "loc"), (5, 11, "loc")]), example)
    assert task.spans(value) == [(0, 1, "loc"), (1, 2, "loc")]
    with pytest.raises(ValueError, match=r"words 2 to 3. Add B-per"):
        task.fitted(task.parse([(5, 11, "per"), (12, 14, "per")]), example)


def test_a_span_grows_over_punctuation_alone():
    assert words_within(Span(4, 8, "city"), "to «Oslo», now") == (1, 2, "city")
    for text in ("in 北京大学 now", "in Oslo's now", "in A320neo now"):
        with pytest.raises(ValueError, match="put spaces between the words"):
            words_within(Span(3, 5, "city"), text)
