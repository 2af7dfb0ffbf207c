"""What release 1 stored opens whole, and its runs go on. Only the public API is used."""

import html
import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import TensorDataset

import al_lightning as al
from al_lightning import selectors
from tests.releases import make_release_1 as release
from tests.releases.make_release_1 import CLASSES, STEPS, Labeller, Net, command, data_module, fit

# Lightning warns that the checkpoints were written in another folder, at another interval.
pytestmark = pytest.mark.filterwarnings("ignore:The dirpath has changed", "ignore:Be aware that")

EXPECTED = json.loads((release.FOLDER / "expected.json").read_bytes())
STORES = {"store_with_ids": {"ids": release.IDS, "classes": CLASSES}, "store_without_ids": {}}
OWN_RUNS = ["csv_run", "folder_run"]


def copied(name):
    """Put a fixture into the working folder, and return what release 1 read from it."""
    shutil.copytree(release.FOLDER / name, Path.cwd(), dirs_exist_ok=True)
    if name in OWN_RUNS:
        release.write_backbone(name)
    return EXPECTED[name]


def cut_to(found, expected):
    """``found`` without the keys and columns that later releases have added."""
    if isinstance(expected, dict):
        return {key: cut_to(found[key], expected[key]) for key in expected if key in found}
    if isinstance(expected, list) and len(found) == len(expected):
        return list(map(cut_to, found, expected))
    return found


def assert_holds(found, expected):
    if "status" in expected:  # which named the open query after the count
        counts = {name: text.split()[0] for name, text in expected["status"].items()}
        expected = expected | {"status": counts}
    assert cut_to(found, expected) == expected


def assert_continues(store, expected):
    """Every old answer is still there, in its place. Returns the answers that came after."""
    answers, old = release.store_contents(store)["answers"], expected["store"]["answers"]
    assert_holds(answers[: len(old)], old)
    new = answers[len(old) :]
    assert len({row["id"] for row in new} - {row["id"] for row in old}) == len(new)
    return new


def labels_of(expected):
    return [tuple(pair) for pair in expected["labels"]]


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_no_fixture_names_the_folder_in_which_it_was_made():
    for folder in release.FOLDER.parent.glob("release_?"):
        for path, content in files_in(folder).items():
            assert not any(root in content for root in (b"/tmp/", b"/home/", b"/Users/")), path


@pytest.mark.parametrize(
    ("name", "store"),
    [
        *((name, "labels.db") for name in (*STORES, "checkpoints")),
        ("query_folder", "queries"),
        *((name, "out") for name in OWN_RUNS),
    ],
)
def test_the_command_reads_a_store_whole_and_leaves_it_as_it_was(name, store):
    shutil.copytree(release.FOLDER / name, Path.cwd(), dirs_exist_ok=True)
    (path,) = Path().rglob("labels.db")
    before = path.read_bytes()
    assert_holds(release.store_contents(store), EXPECTED[name]["store"])
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", STORES)
def test_a_store_goes_on_with_its_pending_question(name):
    expected, oracle, net = copied(name), Labeller(), Net()
    data = data_module(oracle=oracle, store="labels.db", labeled={0: 0, 1: 1}, **STORES[name])
    assert list(data.labels.items()) == labels_of(expected)
    assert data.skipped_indices == expected["skipped"]

    learning = al.MaxiMinSelection(budget=19, query_size=4, seed=0)
    fit(learning, data, net)
    pending, last = oracle.calls
    assert pending == expected["pending"]
    bought = [(index, index % 3) for index in pending + last]
    assert list(data.labels.items()) == labels_of(expected) + bought
    assert data.skipped_indices == expected["skipped"]
    assert net.trained_on[0] == 1  # the correction, and not the starting label
    assert_holds(release.history(learning)[:4], expected["history"])
    assert [(r.round, r.labeled, r.queried) for r in learning.history[4:]] == [
        (4, 17, pending),
        (5, 19, last),
    ]
    assert len(assert_continues("labels.db", expected)) == 6


@pytest.mark.parametrize("name", STORES)
def test_the_command_adds_to_a_store_before_any_run(name):
    expected = copied(name)
    ids = STORES[name].get("ids", range(release.SIZE))
    answered = expected["pending"][0]
    release.write_rows("more.csv", [{"id": ids[answered], "label": 2}])
    command("labels import labels.db more.csv")
    command(f"labels correct labels.db {ids[1]} 0")

    oracle = Labeller()
    data = data_module(oracle=oracle, store="labels.db", **STORES[name])
    fit(al.MaxiMinSelection(budget=17, query_size=4, seed=0), data)
    assert oracle.calls == [expected["pending"][1:]]
    rest = {index: index % 3 for index in expected["pending"]}
    assert data.labels == dict(expected["labels"]) | rest | {answered: 2, 1: 0}


def test_ids_find_their_examples_in_another_order():
    expected, reverse = copied("store_with_ids"), list(range(release.SIZE))[::-1]
    train = TensorDataset(*release.blobs()[reverse])
    data = data_module(train, store="labels.db", ids=release.IDS[::-1], classes=CLASSES)
    assert data.labels == {reverse[index]: label for index, label in expected["labels"]}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("store_without_ids", {}),  # only the sketch can tell
        ("store_with_ids", {"ids": range(release.SIZE), "classes": CLASSES}),
        ("store_with_ids", {"ids": release.IDS, "classes": CLASSES[::-1]}),
    ],
)
def test_a_store_still_refuses_other_examples_or_classes(name, options):
    expected, oracle = copied(name), Labeller()
    x, y = release.blobs().tensors
    train = TensorDataset(x if options else x.flip(0), y)
    data = data_module(train, oracle=oracle, store="labels.db", **options)
    with pytest.raises(al.LabelStoreError, match=r"another data set|classes"):
        fit(al.MaxiMinSelection(budget=20, query_size=4), data)
    assert oracle.calls == []
    assert_holds(release.store_contents("labels.db"), expected["store"])


def resumed(checkpoint, budget, train=None, **options):
    """With other initial weights and no seed, so that both must come from the checkpoint."""
    oracle, net = Labeller(), Net(seed=1)
    data = data_module(train, oracle=oracle, classes=CLASSES, **options)
    learning = al.ActiveLearning(selectors.Random(), budget=budget, query_size=4)
    fit(learning, data, net, callbacks=[ModelCheckpoint("all")], ckpt_path=f"{checkpoint}.ckpt")
    return oracle, net, data, learning


@pytest.mark.parametrize(("checkpoint", "step"), [("mid_round", 9), ("round_end", 2 * STEPS)])
def test_a_checkpoint_alone_goes_on_as_its_run_did(checkpoint, step):
    expected = copied("checkpoints")
    oracle, net, data, learning = resumed(checkpoint, 11, store="new.db")
    assert oracle.calls == [expected["calls"][2]]
    assert net.weights == pytest.approx(expected["weights"][step : 3 * STEPS], abs=1e-4)
    assert list(data.labels.items()) == labels_of(expected)[:11]
    assert data.skipped_indices == expected["skipped"]
    for record, old in zip(learning.history, expected["history"][:3], strict=True):
        assert (record.labeled, record.queried) == (old["labeled"], old["queried"])
        assert record.metrics["loss"] == pytest.approx(old["metrics"]["loss"], abs=1e-3)
    assert release.store_contents("new.db")["status"]["Labelled"] == "11"


@pytest.mark.parametrize("checkpoint", ["mid_round", "round_end"])
def test_a_checkpoint_finds_its_store_and_buys_nothing_twice(checkpoint):
    expected = copied("checkpoints")
    oracle, _, data, learning = resumed(checkpoint, 19)
    pending = expected["calls"][-1]
    assert data.store.samefile("labels.db")
    assert oracle.calls == [pending]
    assert list(data.labels.items()) == labels_of(expected) + [(i, i % 3) for i in pending]
    assert [record.labeled for record in learning.history] == [3, 7, 11, 15, 19]
    assert len(assert_continues("labels.db", expected)) == 4


def test_a_correction_outlasts_an_older_checkpoint():
    expected = copied("checkpoints")
    index, label = expected["labels"][0]
    command(f"labels correct labels.db {index} {(label + 1) % 3}")
    _, net, data, _ = resumed("mid_round", 15)
    assert data.labels[index] == (label + 1) % 3
    assert net.weights[0] == expected["weights"][0]  # what trained on the old label is dropped


def test_a_checkpoint_still_refuses_other_examples():
    copied("checkpoints")
    x, y = release.blobs().tensors
    with pytest.raises((ValueError, al.LabelStoreError), match="another data set"):
        resumed("mid_round", 11, TensorDataset(x.flip(0), y), store="new.db")


def test_a_query_folder_keeps_its_files_and_waits_for_the_rest():
    expected = copied("query_folder")
    queries = {path: data for path, data in files_in("queries").items() if "round" in path.name}
    asked = [int(row["id"]) for row in release.read_rows("queries/round-001.csv")]

    def run():
        data = data_module(oracle=al.FileOracle("queries", texts=release.TEXTS), classes=CLASSES)
        fit(learning := al.MaxiMinSelection(budget=12, query_size=4, seed=0), data)
        assert_holds(release.history(learning)[:1], expected["history"])
        return list(data.labels.items())

    assert run() == labels_of(expected) + [(index, index % 3) for index in asked[:2]]
    assert {path: path.read_bytes() for path in Path("queries").glob("round*")} == queries
    release.answer("queries/round-001.csv")
    labels = run()
    assert labels == labels_of(expected) + [(index, index % 3) for index in asked]
    following = {int(row["id"]) for row in release.read_rows("queries/round-002.csv")}
    assert len(following - dict(labels).keys()) == 4


def assert_predicts(model, name):
    expected, inputs = EXPECTED[name], release.model_inputs(name)
    assert model.classes == expected["classes"]
    probabilities = torch.tensor(expected["probabilities"])
    torch.testing.assert_close(model.probabilities(inputs), probabilities, atol=1e-3, rtol=0)
    assert model.predict(inputs) == expected["predictions"]


@pytest.mark.parametrize("name", [*OWN_RUNS, "simulated_run", "cnn_model"])
def test_a_model_predicts_as_it_did(name):
    copied(name)
    assert_predicts(al.SavedModel(*Path().rglob("model.pt")), name)


def report_with_its_examples():
    shown = [json.loads(path.read_bytes()) for path in Path("out/examples").iterdir()]
    command("report out")
    page = html.unescape(Path("out/report.html").read_text(encoding="utf-8"))
    examples = [example for file in shown for example in file["picks"]]
    assert len(examples) >= 10
    assert all((example["image"] or example["text"]) in page for example in examples)
    return page


@pytest.mark.parametrize("name", ["csv_run", "simulated_run"])
def test_the_report_shows_an_old_run(name):
    shutil.copytree(release.FOLDER / name / "out", "out")
    rounds = json.loads(Path("out/run.json").read_bytes())["rounds"]
    page = report_with_its_examples()
    if name == "simulated_run":
        assert f"{rounds[-1]['metrics']['test_acc']:.1%}" in page


@pytest.mark.parametrize("name", OWN_RUNS)
def test_a_run_on_a_users_data_goes_on(name, capsys):
    expected = copied(name)
    old_rounds = release.read_rows("out/rounds.csv")
    release.answer("out/labels/round-002.csv")
    answered = [(row["id"], row["label"]) for row in release.read_rows("out/labels/round-002.csv")]
    command(f"{release.RUNS[name]} budget=20")
    assert "changed" not in capsys.readouterr().err

    assert [(row["id"], row["label"]) for row in assert_continues("out", expected)] == answered
    labels = release.store_contents("out")["labels"]
    assert_holds(labels[:12], expected["store"]["labels"])  # the correction beats the old query
    following = {row["id"] for row in release.read_rows("out/labels/round-003.csv")}
    assert len(following - {row["id"] for row in labels}) == len(following) == 3
    rounds = release.read_rows("out/rounds.csv")
    assert_holds(rounds, [*old_rounds, {"round": "2", "labeled": "17"}])
    assert al.SavedModel("out/model.pt").predict(release.model_inputs(name))[1:3] == CLASSES[1:]
    command("report out")
    assert CLASSES[2] in Path("out/report.html").read_text(encoding="utf-8")


def test_fingerprints_still_tell_when_files_have_changed(capsys):
    expected = copied("folder_run")
    asked = [Path(row["file"]) for row in release.read_rows("out/labels/round-001.csv")]
    line = f"{release.RUNS['folder_run']} budget=17"
    originals = files_in("photos")
    for path, content in originals.items():
        path.write_bytes(content + b"edited")
    with pytest.raises(SystemExit, match=r"other data|another data set"):
        command(line)
    assert_holds(release.store_contents("out"), expected["store"])

    for path, content in (originals | {asked[0]: originals[asked[0]] + b"edited"}).items():
        path.write_bytes(content)
    command(line)
    (warning,) = [text for text in capsys.readouterr().err.splitlines() if "changed" in text]
    assert [path.name in warning for path in asked] == [True] + [False] * 5


@pytest.mark.parametrize("form", ["state", "hyperparameter"])
def test_a_robust_loss_remembers_its_examples(form):
    expected, loss = copied("robust_loss"), al.RobustLoss()
    if form == "state":
        loss.load_state_dict(torch.load("state.pt", weights_only=True))
    else:
        loss = pickle.loads(Path("loss.pickle").read_bytes())
    assert loss.estimated_noise_rate == pytest.approx(expected["rate"])
    assert loss(*release.loss_batch(1, 30)).item() == pytest.approx(expected["next_loss"], rel=1e-4)
