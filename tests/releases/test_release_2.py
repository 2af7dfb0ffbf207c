"""What release 2 stored opens whole, and its jobs go on. Only the public API is used."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

import al_lightning as al
from tests.releases import make_release_2 as release
from tests.releases.make_release_1 import STEPS, read_rows
from tests.releases.make_release_2 import FITS, RUNS, WITH_STORES, number_in, shown_in
from tests.releases.test_release_1 import assert_holds, report_with_its_examples

# Lightning warns that the checkpoints were written in another folder, at another interval.
pytestmark = pytest.mark.filterwarnings("ignore:The dirpath has changed", "ignore:Be aware that")

STORES = dict.fromkeys(RUNS, "out") | {"masks": "queries"}
STORES |= {f"checkpoints/{name}": "labels.db" for name in WITH_STORES}


@pytest.fixture
def _hub(tmp_path_factory):
    with release.hub(tmp_path_factory.getbasetemp() / "hub"):
        yield


def copied(name):
    """Put a fixture into the working folder, and return what release 2 read from it."""
    shutil.copytree(release.FOLDER / name, Path.cwd(), dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_bytes())


def assert_continues(found, before, later):
    """The old answers are in their places, and the new ones are those that release 2 stored."""
    count = len(before["answers"])
    assert_holds(found["answers"][:count], before["answers"])
    new, expected = (
        sorted((row["id"], row["label"], row["kind"], row["annotator"]) for row in rows[count:])
        for rows in (found["answers"], later["answers"])
    )
    assert new == expected != []
    assert [found[key] for key in ("labels", "classes", "status")] == [
        later[key] for key in ("labels", "classes", "status")
    ]


def assert_same_prediction(found, expected):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same_prediction(*pair)
    elif isinstance(expected, str) and not expected.lstrip("-").replace(".", "", 1).isdigit():
        assert found == expected
    else:
        assert float(found) == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize("name", STORES)
def test_the_command_reads_a_store_whole_and_leaves_it_as_it_was(name):
    expected = copied(name)
    (path,) = Path().rglob("labels.db")
    before = path.read_bytes()
    found = release.store_contents(STORES[name])
    assert_holds(found, expected["store"])
    assert found["labels"] == expected["store"]["labels"]
    assert path.read_bytes() == before


@pytest.mark.usefixtures("_hub")
@pytest.mark.parametrize("name", RUNS)
def test_a_model_predicts_as_it_did(name):
    expected = copied(name)
    found = release.model_outputs(name)
    for key, value in expected["model"].items():
        assert_same_prediction(found[key], value)
    for row, old in zip(release.predicted(name), expected["all"], strict=True):
        assert (row["id"], number_in(shown_in(row))) == (old["id"], number_in(shown_in(old)))
        for column in old.keys() - {"id", "text", "file"}:
            assert_same_prediction(row[column], old[column])


@pytest.mark.usefixtures("_hub")
@pytest.mark.parametrize("name", RUNS)
def test_a_run_goes_on_with_each_label_on_its_example(name, capsys):
    expected = copied(name)
    last, _ = release.open_rows()
    found, later = release.go_on(name), expected["later"]
    assert "changed" not in capsys.readouterr().err
    if name == "embeddings":  # a tie between two people, which today's features decide
        assert found["store"]["labels"]["2"] in ("cat", "éléphant")
        later["store"]["labels"]["2"] = found["store"]["labels"]["2"]
    assert_continues(found["store"], expected["store"], later["store"])
    # Ids that hash an example's values still lead to the same examples.
    assert (found["rest"], found["labeled"]) == (later["rest"], later["labeled"])

    query, rows = release.open_rows()
    assert query > last
    if "relabel" not in RUNS[name][1]:
        assert not {row["id"] for row in rows} & found["store"]["labels"].keys()
    release.run(name, release.budget_of(name))  # with nothing new to read
    assert release.store_contents("out")["answers"] == found["store"]["answers"]


def test_new_guesses_for_label_studio_fit_the_upgraded_config():
    copied("semicolons")
    release.go_on("semicolons")
    boxes = ElementTree.parse("out/labels/label-studio.xml").iter("TextArea")
    first, *_ = json.loads(release.open_rows()[0].with_suffix(".tasks.json").read_bytes())
    guessed = [result["from_name"] for result in first["predictions"][0]["result"]]
    assert guessed == [box.get("name") for box in boxes] != []


@pytest.mark.usefixtures("_hub")
def test_cached_features_of_an_unknown_revision_are_not_used():
    copied("texts")
    with closing(sqlite3.connect("out/features.db")) as cache, cache:
        assert cache.execute("UPDATE features SET vector = zeroblob(length(vector))").rowcount > 36
    release.go_on("texts")
    assert len({row["confidence"] for row in read_rows("out/predictions.csv")}) > 3


@pytest.mark.parametrize("name", RUNS)
def test_the_report_shows_an_old_run(name):
    copied(name)
    report_with_its_examples()


def test_a_folder_of_masks_goes_on():
    expected = copied("masks")
    asked = [row["id"] for row in read_rows("queries/round-001.csv")]
    release.draw_masks(slice(2, None))
    assert dict(release.labels_of(release.fit_masks(12))) == dict(expected["later"]["labels"])
    found = release.store_contents("queries")
    assert_continues(found, expected["store"], expected["later"]["store"])
    following = {row["id"] for row in read_rows("queries/round-002.csv")}
    assert len(following - found["labels"].keys() - {*asked}) == 4
    release.fit_masks(12)
    assert release.store_contents("queries")["answers"] == found["answers"]


@pytest.mark.parametrize(("checkpoint", "step"), [("mid_round", 9), ("round_end", 2 * STEPS)])
@pytest.mark.parametrize("name", FITS)
def test_a_checkpoint_goes_on_and_buys_nothing_twice(name, checkpoint, step, monkeypatch):
    expected, oracle = copied(f"checkpoints/{name}"), release.Labeller(FITS[name][0])
    if name == "robust":  # its hyperparameters hold an object
        monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    has_store = name in WITH_STORES
    *answered, pending = expected["calls"]
    net, data, _ = release.fit_task(
        name,
        len(expected["labels"]) + len(pending) * has_store,
        oracle=oracle,
        store=None if has_store else "new.db",
        callbacks=[ModelCheckpoint("all")],
        ckpt_path=f"{checkpoint}.ckpt",
    )
    assert oracle.calls == [pending if has_store else answered[-1]]
    assert net.weights[: 2 * STEPS - step] == pytest.approx(expected["weights"][step:], abs=1e-4)
    assert net.weights[2 * STEPS - step] == pytest.approx(expected["weights"][0])
    assert release.labels_of(data)[: len(expected["labels"])] == expected["labels"]
    if has_store:
        answers = release.store_contents("labels.db")["answers"]
        assert_holds(answers[: -len(pending)], expected["store"]["answers"])


def test_a_robust_loss_among_the_hyperparameters_is_whole():
    copied("checkpoints/robust")
    loss = release.Net.load_from_checkpoint("mid_round.ckpt", weights_only=False).loss
    assert (type(loss), loss.base) == (al.RobustLoss, "ce")
    assert loss.get_extra_state()["records"].shape[1] == 2 * 3
