"""A file of class names, as people save one."""

from pathlib import Path

import pytest

from al_lightning.cli.class_list import current_task
from al_lightning.tasks import Classification

NAMES = ["bug", "café", "tench, a fish"]


def names_in(name, content):
    Path(name).write_bytes(content.encode())
    return current_task(Classification, name, Path("labels.db")).classes.names


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "\ufeffbug \r\ncafé\r\ntench, a fish\r\n\r\n"),
        ("c.csv", 'bug\ncafé\n"tench, a fish"\n'),
        ("c.csv", 'sep=,\n"bug",\n"café",\n"tench, a fish",\n'),
        ("c.csv", 'Class\nbug\ncafé\n"tench, a fish"\n'),
        ("c.csv", "id;name\n0;bug\n1;café\n2;tench, a fish\n"),
    ],
)
def test_forms_of_one_list(name, content):
    assert names_in(name, content) == NAMES


@pytest.mark.parametrize("start", ["# Exported today", "Our classes\n", "```", "cat,dog", "- cat"])
def test_a_line_that_may_be_no_class_is_named(start):
    with pytest.warns(UserWarning, match=f"the line '{start.strip()}' is read as the name"):
        assert names_in("c.txt", f"{start}\nbug\ncafé\n") == [start.strip(), "bug", "café"]
