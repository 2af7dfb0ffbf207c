"""A cell means the same number to every reader."""

import random

import pytest

from al_lightning.formats.numbers import decimal_mark, read_number
from al_lightning.tasks import Classification, MultiLabel, Regression


@pytest.mark.parametrize("seed", range(10))
def test_a_column_is_read_as_it_was_written_in_any_locale(seed):
    rng = random.Random(seed)
    numbers = [0.5] + [round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 7), 3) for _ in range(50)]
    mark, group = rng.choice([".,", ",.", ", ", ".'", (".", ""), (",", "")])
    cells = [f"{n:,.{rng.choice([3, 4]) if n % 1 else 0}f}" for n in numbers] + ["1,000"]
    cells = [cell.translate({44: group, 46: mark}) for cell in cells]
    assert decimal_mark([cells], rng.choice(",;")) == mark
    assert [read_number(cell, mark) for cell in cells] == [*numbers, 1000]


@pytest.mark.parametrize("cell", ["1,250", "3 5", "1.2.2024", "nan", "1,2,3", "1_000"])
def test_no_label_is_guessed_from(cell):
    with pytest.raises(ValueError, match=r"could mean|not a number"):
        Regression.of(["size"]).read(cell)


def test_a_class_that_is_named_by_a_number():
    assert Classification.of(["2", "1000"]).read("1,000") == 1
    assert Classification.of(["2", "1000"]).read("2,0") == 0
    for cell in ("1,000", "1.000"):
        with pytest.raises(ValueError, match="could be any of the classes"):
            Classification.of(["1", "1000"]).read(cell)


@pytest.mark.parametrize(
    ("classes", "cell", "expected"),
    [
        ("012", "2,0", [0, 2]),
        ("012", "2.0", [2]),
        ("012", "[0, 2]", [0, 2]),
        ("012", "[0, 0, 1]", [2]),
        ("abc", "[1. 0. 1.]", [0, 2]),
        ("abc", "(True, False, False)", [0]),
        ("abc", "0,0,0", []),
        ("abc", "0|1", [0, 1]),
        ("ab", "[0, 1]", [1]),
        ("01", "0,1", [0, 1]),
        ("ab", "0,1", "could be a multi-hot vector"),
        ("abc", "[0, 0, 1, 0]", "not a multi-hot vector of 3"),
    ],
)
def test_several_classes(classes, cell, expected):
    task = MultiLabel.of(list(classes))
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            task.read(cell)
    else:
        assert task.read(cell) == expected
