from pathlib import Path

import numpy as np
import pytest

from al_lightning.formats.text import FileFaults
from al_lightning.models.machine_labels import for_classes
from al_lightning.sources import Texts
from al_lightning.sources.base import Listing
from al_lightning.sources.prior_file import read_prior
from al_lightning.tasks import TASKS
from tests import spreadsheets

NOTHING = [np.nan] * 2
TEXTS = ["one", "=two", "three\nlines", "four"]


def read(content, task="classification", classes=("cat", "dog")):
    Path("p.csv").write_bytes(content.encode())
    source = Texts(path="t.csv", prior="p.csv")
    source.reading["text_column"] = "headline"
    pool = Listing(["a", "007", "c", "123456789012345678"], TEXTS, {}, str)
    return read_prior(source, pool, TASKS[task].of(classes))


def same(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("form", spreadsheets.FORMS)
def test_labels_with_confidences(form):
    rows = [["id", "label", "confidence"], ["a", "cat", "0.8"], ["7", "dog", ""], ["c", "", "1"]]
    same(read(spreadsheets.FORMS[form](rows)), [[0.9, 0.1], [0, 1], NOTHING, NOTHING])


def test_a_confidence_below_chance_keeps_its_label():
    found = read("id;label;confidence\na;dog;0\n007;dog;0,2\nc;dog;30%\n")
    same(found[:3, 1], [0.505, 0.6, 0.65])


def test_a_column_for_each_class():
    content = "id,Dog,cat,label\na,0.2,0.6,cat\n007,1,,dog\nc,,,\n"
    same(read(content), [[0.75, 0.25], [0, 1], NOTHING, NOTHING])
    same(read(content, "multilabel"), [[0.6, 0.2], [0, 1], NOTHING, NOTHING])
    with pytest.warns(UserWarning, match="no column for .'added'"):
        same(read("id,cat,dog\na,TRUE,FALSE\n", classes=["cat", "dog", "added"])[0], [1, 0, 0])


def test_several_classes():
    found = read("id,label,confidence\na,cat|dog,0.5\n007,none,\nc,NA,\n", "multilabel")
    same(found, [[0.75, 0.75], [0, 0], NOTHING, NOTHING])


def test_texts_stand_in_for_ids():
    content = 'headline,prediction\none,cat\none,dog\n\'=two,dog\n"three\r\nlines",cat\n,cat\n'
    same(read(content), [[0.5, 0.5], [0, 1], [1, 0], NOTHING])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\na,cat\nz,cat\n", "row 3: unknown id 'z'. The data has ids such as 'a'"),
        ("id,label\n1.23457E+17,cat\n", "a spreadsheet may have changed the id"),
        ("id,label\na,dgo\n", "row 2: unknown class 'dgo'. The nearest is 'dog'"),
        ("id,label\na,cat\na,dog\n", "row 3: an earlier row says otherwise"),
        ("id,label,confidence\na,cat,85\n", "from 0 to 1, such as 0.85 or 85%, not '85'"),
        ("id,label,confidence\na,cat,high\n", "from 0 to 1"),
        ("id,cat,dgo\na,1,0\n", r"lacks \['dog'\]"),
        ("id,cat,dog\na,#DIV/0!,0.2\n", "the column 'cat' holds '#DIV/0!'"),
        ("id,llm_label\na,cat\n", "needs the column 'label'"),
        ("label\ncat\n", "the column 'id' is missing"),
        ("text,label\nfive,cat\n", "no text 'five'"),
        ("id,label\na,\n", "holds no label"),
        ("id,label\n", "holds no label"),
    ],
)
def test_faults(content, message):
    with pytest.raises(FileFaults, match=message):
        read(content)


def test_classes_that_change_during_a_job():
    old = TASKS["classification"].of(["cat", "dog", "puppy"])
    merged = old.classes.after([old.classes.merging("puppy", into="dog")])
    new = old.with_classes(merged.after(merged.adding(["bird"])))
    prior = np.array([[0.4, 0.3, 0.3], [np.nan] * 3])
    same(for_classes(prior, old, new), [[0.4, 0.6, 0], [np.nan] * 3])
