"""What a run makes of its answers folder, as the files and the store change between runs."""

import json

import pytest

from al_lightning.labels.ledger import Reply
from al_lightning.labels.records import CORRECTION, RELABEL
from al_lightning.tasks import Classification
from tests import spreadsheets
from tests.labels.answer_folder import Folder, annotation, tasks


@pytest.fixture
def folder():
    return Folder()


def votes(folder, id_="a"):
    return [(label, name) for label, name, _ in folder.rows(id_)]


# Files that give no answer


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("notes.txt", "Ask about the blurred ones", "the column 'id' is missing"),
        ("round-000.txt", "id\tlabel\na\tcat\n".encode("utf-16"), "CSV UTF-8"),
        ("other.txt", "id,label\nz,zebra\n", "unknown id 'z'"),
        ("round-000.csv.bak", "id,label\na,cat\n", "it is a .bak file"),
        ("~answers.csv", "id,label\na,cat\n", "temporary file"),
        ("from Bo/round-000.csv", "id,label\na,cat\n", "subfolder"),
        ("answers.csv", "id,class\na,cat\n", "the column 'label' is missing"),
        ("answers.csv", "", "the file is empty"),
        ("round-000 (1).csv", "id,label,text\na,,note\n", "its column `label` is empty"),
        ("round-000.csv", "id,label,text,guess,\na,,note,,cat\n", "a column without a name"),
        ("round-000.csv", "id,label,text,mine\na,,note,kat\n", "its column `label` is empty"),
        ("round-000.csv", "id,label,text,guess\na,,note,cat\n", "`guess` has been changed"),
        ("round-000.tasks.json", tasks({"a": []}), "it has no annotations"),
        ("export.json", tasks({"a": []}), "it has no annotations"),
        ("export.json", "[]", "holds no task"),
        ("settings.json", '{"theme": "dark"}', "not a Label Studio export"),
    ],
)
def test_a_file_that_gives_no_answer_is_named_with_the_reason(folder, name, content, reason):
    folder.write(name, content)
    (said,) = folder.run()
    assert (name in said, reason in said, folder.labels()) == (True, True, {}), said


def test_our_own_files_and_litter_are_not_named(folder):
    folder.ask("de", guess=2)
    ours = ["labels.db.v1.bak", "labels.db.page", "round-000/0000.png", ".fingerprints.json"]
    for name in (*ours, ".DS_Store", "Thumbs.db", "~$round-000.xlsx", "round-000/desktop.ini"):
        folder.write(name, b"\0")
    assert folder.run() == []


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("round-000.txt", "id\tlabel\na\tdog\n"),
        ("answers", "id,label\na,dog\n"),
        ("round-000.tasks.json", tasks({"a": [annotation(1, "dog")]})),
        ("17", json.dumps(annotation(17, "dog", task={"id": 1, "data": {"al_id": "a"}}))),
    ],
)
def test_answers_under_an_unusual_name_are_read(folder, name, content):
    folder.write(name, content)
    assert (folder.run(), folder.labels()) == ([], {"a": "dog"})


def test_a_query_that_has_lost_its_columns_is_a_fault(folder):
    folder.write("round-000.csv", "id,class\na,cat\n")
    with pytest.raises(ValueError, match="the column 'label' is missing"):
        folder.run()


def test_every_query_s_guesses_have_one_model_version(folder):
    folder.ask("d", guess=0)
    folder.ask("e", guess=0)
    queries = [json.loads((folder.path / f"round-00{n}.tasks.json").read_text()) for n in (1, 2)]
    assert len({query[0]["predictions"][0]["model_version"] for query in queries}) == 1


# Reopened examples


@pytest.mark.parametrize("label", ["skip", "dog"])
def test_an_answer_from_before_a_reopening_stays_aside_and_a_new_one_counts(folder, label):
    folder.fill(0, a=label)
    folder.write("copy.csv", f"id,label\na,{label}\n")
    folder.run()
    with folder.job() as job:
        job.answer([Reply("a", None, "correction", CORRECTION)] * (label != "skip"))
        job.reopen()
    folder.fill(0, b="cat")
    folder.run()
    folder.ask("a")
    folder.run()
    assert (folder.labels(), folder.pending()) == ({"b": "cat"}, "ca")
    folder.fill(1, a=label)
    folder.run()
    assert (folder.labels(), folder.pending()) == ({"b": "cat", "a": label}, "c")


def test_likewise_a_cancelled_annotation(folder):
    old = [annotation(1, None), annotation(2, None)]
    folder.write("export.json", tasks({"a": old}))
    folder.run()
    with folder.job() as job:
        assert job.reopen() == ["a"]
    folder.ask("a")
    folder.write("export.json", tasks({"a": old}))
    folder.run()
    assert folder.labels() == {}
    folder.write("export.json", tasks({"a": [*old, annotation(3, None, completed_by=1)]}))
    folder.run()
    assert folder.labels() == {"a": "skip"}


# Classes that change


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("typed", [("puppy", "dog", "bird"), ("1", "2", "3")])
def test_a_file_answered_before_the_classes_changed_reads_as_it_did(folder, typed, stored):
    folder.fill(0, **dict(zip("abc", typed, strict=True)))
    if stored:
        folder.run()
    with folder.job() as job:
        job.change_classes("merge", "puppy", "dog")
        job.change_classes("rename", "bird", "wren")
        job.change_classes("add", "bird")
    if stored:
        folder.fill(0)  # saved again
    folder.ask("de")
    folder.fill(1, d="2", e="bird")
    folder.run()
    assert folder.labels() == {"a": "dog", "b": "dog", "c": "wren", "d": "wren", "e": "bird"}


def test_a_number_that_may_have_been_typed_before_or_after_a_merge_is_refused(folder):
    with folder.job() as job:
        job.change_classes("merge", "puppy", "dog")
    folder.fill(0, a="0", b="1", c="2")
    with pytest.raises(ValueError, match=r"^[^\n]*row 4: '2' meant 'dog' .* 'bird' since[^\n]*$"):
        folder.run()


def test_a_class_may_be_added_after_it_was_typed(folder):
    folder.fill(0, a="fish")
    with folder.job() as job:
        job.change_classes("add", "fish")
    folder.run()
    assert folder.labels() == {"a": "fish"}


def test_the_labelling_config_follows_the_classes_until_it_is_edited(folder):
    path = folder.path / "label-studio.xml"
    with folder.job() as job:
        job.change_classes("merge", "puppy", "dog")
    assert "paste it again" in folder.run()[0]
    assert path.read_bytes() == Classification.of(["cat", "dog", "bird"]).control().config(
        images=False
    )
    path.write_text(edited := path.read_text().replace('"cat"', '"cat" hotkey="c"'))
    assert folder.run() == []
    with folder.job() as job:
        job.change_classes("rename", "bird", "wren")
    assert "add ['wren'] and remove ['bird']" in folder.run()[0]
    assert path.read_text() == edited


# Several annotators


def test_named_answers_that_disagree_are_votes(folder):
    folder.write("team.csv", "id,label,annotator\na,cat,Ann\na,dog,Bo\nb,cat,ann \nb,skip,Bo\n")
    folder.run()
    folder.write("more.csv", "id,label,annotator\na,dog,Cy\na,cat,ANN\n")
    folder.run()
    assert votes(folder) == [("cat", "Ann"), ("dog", "Bo"), ("dog", "Cy")]
    assert folder.labels() == {"a": "dog", "b": "cat"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,dog,Ann", "disagrees with the stored answer 'cat'"),
        ("a,dog,", "disagrees with the stored answer 'cat'"),
        ("b,dog,Bo\nb,cat,Bo", "row 3: 'cat' for id 'b' disagrees with 'dog'"),
        ("b,dog,Bo\nb,cat,", "row 3: 'cat' for id 'b' disagrees with 'dog'"),
    ],
)
def test_only_different_people_may_disagree(folder, rows, message):
    folder.write("first.csv", "id,label,annotator\na,cat,Ann\n")
    folder.run()
    folder.write("second.csv", f"id,label,annotator\n{rows}\n")
    with pytest.raises(ValueError, match=message):
        folder.run()


@pytest.mark.parametrize("order", [1, -1])
def test_each_annotation_is_stored_once_from_exports_of_any_kind(folder, order):
    person = {"id": 7, "email": "ann@example.com"}
    own = [annotation(1, "dog", completed_by=person, lead_time=2.5), annotation(2, "dog")]
    files = [
        ("full.json", tasks({"a": [*own, annotation(3, "cat")]})),
        ("flat.csv", "al_id,annotation_id,annotator,label,lead_time\na,1,7,dog,2.5\n"),
        ("2", json.dumps(own[1] | {"task": {"data": {"al_id": "a"}}})),
    ]
    for name, content in files[::order]:
        folder.write(name, content)
        folder.run()
    with folder.job() as job:
        rows = {row.annotator: (row.value, row.duration) for row in job.records.answers}
        assert len(job.records.answers) == 3
    assert rows == {
        person["email"] if order == 1 else "7": (2, 2.5),
        "2": (2, None),
        "3": (0, None),
    }


def test_annotations_of_two_installs_are_told_apart(folder):
    folder.write("one.json", tasks({"a": [annotation(1, "dog"), annotation(2, "cat")]}))
    folder.write("two.json", tasks({"a": [annotation(1, "dog", unique_id="other")]}))
    folder.run()
    assert len({name for _, name in votes(folder)}) == 3
    assert folder.labels() == {"a": "dog"}


@pytest.mark.parametrize("dated", [True, False])
def test_an_edit_replaces_the_vote_and_an_old_export_does_not_undo_it(folder, dated):
    old, new = (
        tasks({"a": [annotation(1, label, updated_at=f"2020-01-0{day}T10:00:00Z" * dated)]})
        for day, label in ((1, "cat"), (2, "dog"))
    )
    for name, content in (("old.json", old), ("new.json", new), ("old.json", old)):
        folder.write(name, content)
        folder.run()
    assert (votes(folder), folder.labels()) == ([("cat", "1"), ("dog", "1")], {"a": "dog"})


def test_a_tie_stays_open_until_it_is_broken(folder):
    tie = [annotation(1, "cat"), annotation(2, "dog"), annotation(3, None)]
    folder.write("export.json", tasks({"a": tie, "b": tie}))
    assert ["tie between ['cat', 'dog']" in said for said in folder.run()] == [True, True]
    assert folder.pending() == "abc"
    folder.write("export.json", tasks({"a": [*tie, annotation(4, "dog")], "b": tie}))
    folder.fill(0, b="bird")
    assert (folder.run(), folder.labels()) == ([], {"a": "dog", "b": "bird"})


def test_ground_truth_overrules_votes_and_a_later_correction_overrules_that(folder):
    own = [annotation(1, "cat"), annotation(2, "cat"), annotation(3, "dog")]
    folder.write("export.json", tasks({"a": own}))
    folder.run()
    own[2]["ground_truth"] = True
    folder.write("export.json", tasks({"a": own}))
    folder.run()
    assert (folder.labels(), folder.rows()[3:]) == ({"a": "dog"}, [("dog", "3", CORRECTION)])
    with folder.job() as job:
        job.answer([Reply("a", 3, "correction", CORRECTION)])
    folder.run()
    assert folder.labels() == {"a": "bird"}


@pytest.mark.parametrize("by_release_1", [False, True])
def test_an_annotation_that_is_rejected_later_is_taken_back(folder, by_release_1):
    with folder.job() as job:
        job.answer([Reply("a", 0, "export.json")] * by_release_1)
    for label, action, expected in (
        ("cat", "submitted", {"a": "cat"}),
        ("cat", "rejected", {}),
        ("dog", "updated", {"a": "dog"}),
    ):
        folder.write("export.json", tasks({"a": [annotation(1, label, last_action=action)]}))
        folder.run()
        assert (folder.labels(), "a" in folder.pending()) == (expected, not expected)


def test_answers_that_release_1_stored_without_names_are_not_counted_again(folder):
    with folder.job() as job:
        job.answer(Reply(id_, 2, "monday.json") for id_ in "ab")
        job.answer([Reply("c", 2, "team.csv")])
    three = [annotation(1, "dog"), annotation(2, "cat"), annotation(3, "dog")]
    folder.write("friday.json", tasks({"a": three, "b": three[:1]}))
    folder.write("team.csv", "id,label,annotator\nc,dog,Ann\n")
    assert folder.run() == []
    assert sorted(label for label, _ in votes(folder)) == ["cat", "dog", "dog"]
    assert votes(folder, "b") == votes(folder, "c") == [("dog", None)]
    folder.write("friday.json", tasks({"b": [annotation(1, "cat")]}))
    with pytest.raises(ValueError, match="disagrees with the stored answer 'dog'"):
        folder.run()


# Second opinions


@pytest.mark.parametrize("second", ["cat", "dog", "skip"])
def test_a_nameless_second_opinion_is_a_vote(folder, second):
    folder.fill(0, a="cat", b="dog", c="dog")
    folder.ask("a", purpose=RELABEL)
    assert spreadsheets.read(folder.path / "round-001.csv")[0]["label"] == ""
    assert (folder.run(), folder.pending()) == ([], "a")
    folder.fill(1, a=second)
    folder.run()
    assert (votes(folder), folder.pending()) == ([("cat", None), (second, None)], "")
    if second != "skip":
        folder.fill(1, a="bird")
        with pytest.raises(ValueError, match=f"disagrees with the stored answer '{second}'"):
            folder.run()


def test_a_second_opinion_from_label_studio_may_tie(folder):
    folder.write("export.json", tasks({"a": [annotation(1, "cat")]}))
    folder.ask("a", purpose=RELABEL)
    folder.write("export.json", tasks({"a": [annotation(1, "cat"), annotation(2, "dog")]}))
    folder.run()
    assert (votes(folder), folder.pending()) == ([("cat", "1"), ("dog", "2")], "bc")


@pytest.mark.parametrize("in_table", [True, False])
def test_someone_who_answers_twice_still_has_one_vote(folder, in_table):
    first = [annotation(1, "cat"), annotation(2, "cat"), annotation(3, "dog")]
    folder.write("export.json", tasks({"a": first}))
    folder.ask("a", purpose=RELABEL)
    if in_table:
        folder.write("round-001.csv", "id,label,annotator\na,dog,3\n")
    else:
        folder.write("export.json", tasks({"a": [*first, annotation(4, "dog", completed_by=3)]}))
    assert "has answered id 'a' before" in folder.run()[0]
    assert (folder.labels(), folder.pending()) == ({"a": "cat"}, "bc")
