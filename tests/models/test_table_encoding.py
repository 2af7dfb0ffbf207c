import math

import numpy as np
import pytest

from al_lightning.formats.numbers import decimal_mark
from al_lightning.formats.tables import Table
from al_lightning.models.table_encoding import (
    category,
    encode,
    encode_records,
    fit_encoding,
    warn_of_strange_columns,
)


def cells(separator=",", **columns):
    """A table, and its decimal mark."""
    rows = dict(enumerate(zip(*columns.values(), strict=True), start=2))
    return Table.of_rows("t.csv", [*columns], rows), decimal_mark(columns.values(), separator)


def features(**columns):
    return encode(fit_encoding(*cells(**columns)), *cells(**columns))


def test_numbers_are_scaled_and_gaps_and_categories_marked():
    table = cells(age=["10", "20", "", "30"], town=["Ely", " ely", "Rye", "NA"], same=["x"] * 4)
    encoding = fit_encoding(*table)
    assert encoding == [
        {"name": "age", "centre": 20, "scale": pytest.approx(6.8), "gaps": True},
        {"name": "town", "categories": ["ely", "", "rye"]},
    ]
    step = (10 / 6.8) / math.hypot(1, 10 / 6.8 / 4)
    expected = [[-step, 0, 1, 0, 0], [0, 0, 1, 0, 0], [0, 1, 0, 0, 1], [step, 0, 0, 1, 0]]
    np.testing.assert_allclose(encode(encoding, *table), expected, rtol=1e-6)
    unseen = cells(town=["Oslo"], other=["1"], age=["1e300"])
    np.testing.assert_allclose(encode(encoding, *unseen), [[4, 0, 0, 0, 0]])


@pytest.mark.parametrize(
    "spelt",
    [
        ["1,234.50", "-0.25", "n/a", "7"],
        ["1.234,5", "-0,25", "#N/A", "7,0"],
        ["$1 234.5", "(.25)", "?", " +7E0 "],
        ["１２３４.５", "0.25-", "#DIV/0!", "7"],
        ["123450%", "−25%", "inf", "700%"],
    ],
)
def test_every_spelling_of_a_number_gives_the_same_features(spelt):
    np.testing.assert_allclose(features(x=spelt), features(x=["1234.5", "-0.25", "", "7"]))


def test_a_lone_comma_groups_thousands_in_a_file_with_commas_between_its_cells():
    np.testing.assert_allclose(features(x=["1,234", "7", "0"]), features(x=["1234", "7", "0"]))


@pytest.mark.parametrize("cell", ["1.234", "1,234"])
def test_among_semicolons_a_lone_mark_is_refused(cell):
    with pytest.raises(ValueError, match=f"row 2: '{cell}' could.*`data.decimal`"):
        features(separator=";", x=[cell, "7"])


@pytest.mark.parametrize("mark", [".", ",", "", "?"])
def test_floats_in_dicts_are_read_under_any_mark(mark):
    encoding = fit_encoding(*cells(x=["1", "2", "3"], kind=["0.125", "a", "b"]))
    found = encode_records(encoding, [{"x": 1.125, "kind": 0.125}], mark)
    np.testing.assert_allclose(found, encode(encoding, *cells(x=["1.1250"], kind=["0.125"])))


def test_new_rows_in_other_units_are_named(recwarn):
    days = ["2021-03-14", "2022-11-02", "2020-01-25"]
    encoding = fit_encoding(*cells(day=days, town=["Ely", "Rye", "Ely"]))
    warn_of_strange_columns(encoding, *cells(day=["2025-01-01", ""], town=["Oslo", "ely"]))
    assert not recwarn
    warn_of_strange_columns(encoding, *cells(day=["44269", "44867"], town=["1", "2"]))
    assert [str(each.message).split("'")[1] for each in recwarn] == ["day", "town"]
    with pytest.raises(ValueError, match="row 2: in the date '14/03/2021'"):
        encode(encoding, *cells(day=["14/03/2021"], town=["Ely"]))


def test_dates_are_numbers():
    def number(cell):
        return float(category(cell, "."))

    assert number("2024-03-01") - number("2024-02-28T12:00:00") == 1.5
    spelt = "2024/03/01", "1.3.2024", "1 Mar 2024", "March 1, 2024"
    assert {number(date) for date in spelt} == {number("2024-03-01")}
    with pytest.warns(UserWarning, match="in dates such as '01/03/2024' the day or the month"):
        assert features(x=["1", "2"], day=["01/03/2024", "02/03/2024"]).shape == (2, 1)


def test_numbers_can_be_categories_however_they_are_spelt():
    encoding = fit_encoding(*cells(zip=["01234", "7", "1234"]), categorical=["zip"])
    assert encode(encoding, *cells(zip=["1234.0", "7"])).tolist() == [[1, 0], [0, 1]]


def test_a_word_among_numbers_is_named():
    with pytest.raises(ValueError, match=r"t.csv, row 32: '1O' is no number.*data.categorical"):
        fit_encoding(*cells(x=[*map(str, range(30)), "1O"]))
    with pytest.warns(UserWarning, match="read as categories, since it holds '3\\+'"):
        assert features(x=["1", "2", "3+"]).tolist() == np.eye(3).tolist()


def test_free_text_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="'note' is not learned from"):
        found = features(x=[str(n) for n in range(30)], note=[f"note {n}" for n in range(30)])
    assert found.shape == (30, 1)


def test_a_missing_column_is_named():
    with pytest.raises(ValueError, match=r"t.csv lacks the columns \['x'\]"):
        encode(fit_encoding(*cells(x=["1", "2"])), *cells(y=["1"]))
