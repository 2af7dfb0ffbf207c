"""A file of class names, as people save one."""

from pathlib import Path

import pytest

from al_lightning.sources.class_list import read_names

NAMES = ["bug", "café", "tench, a fish"]


def names_in(name, content):
    Path(name).write_bytes(content.encode())
    return read_names(name, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "\ufeffbug \r\ncafé\r\ntench, a fish\r\n\r\n"),
        ("c.csv", 'bug\ncafé\n"tench, a fish"\n'),
        ("c.csv", 'sep=,\n"bug",\n"café",\n"tench, a fish",\n'),
        ("c.csv", 'Class\nbug\ncafé\n"tench, a fish"\n'),
        ("c.csv", "id;name\n0;bug\n1;café\n2;tench, a fish\n"),
        ("c.csv", 'Our classes\n\nclass,description\nbug,a\ncafé,b\n"tench, a fish",c\n'),
        ("c.csv", 'Our classes\n\nclass\nbug\ncafé\n"tench, a fish"\n'),
        ("c.csv", "sep=;\nClass; Description\nbug;a\ncafé;b\ntench, a fish;c\n"),
        ("c.txt", "class\tdescription\nbug\ta\ncafé\tb\ntench, a fish\tc\n"),
        ("c.txt", "# Exported today\nbug\ncafé\ntench, a fish\n"),
        ("c.txt", "```\nbug\ncafé\ntench, a fish\n```"),
        ("c.txt", "Our classes:\n\nbug\ncafé\ntench, a fish\n"),
        ("c.txt", "Our classes\n- bug\n- café\n- tench, a fish\n"),
        ("c.txt", "bug\n\ncafé\n\ntench, a fish\n"),
        ("c.txt", 'bug, café, "tench, a fish"'),
    ],
)
def test_forms_of_one_list(name, content):
    assert names_in(name, content) == NAMES


@pytest.mark.parametrize("start", ["Our classes\n", "cat,dog", "Classes"])
def test_a_line_that_may_be_no_class_is_refused(start):
    with pytest.raises(ValueError, match=f"the line '{start.strip()}' may be a title"):
        names_in("c.txt", f"{start}\nbug\ncafé\n")


def test_a_class_may_be_called_like_a_header():
    assert names_in("c.csv", "date\nname\nplace\n") == ["date", "name", "place"]
