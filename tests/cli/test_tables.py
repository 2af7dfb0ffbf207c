"""`data=table` and `data=embeddings`, which need no backbone, and `predict` for them."""

import json
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from al_lightning import SavedModel
from al_lightning.features import stored
from al_lightning.formats.tables import read_table
from al_lightning.models.table_learner import TableLearner
from al_lightning.sources.table import content_ids
from tests import spreadsheets
from tests.cli.command import call
from tests.spreadsheets import fill, read

PLAN = "data.classes=[low,high] output_dir=out query_size=12 trainer.max_steps=40"
TABLE, EMBEDDINGS = f"run data=table data.path=t.csv {PLAN}", f"run data=embeddings {PLAN}"
TOWNS = ["Ely", "Köln", ""]


def people(count, first=0):
    """The class shows in the income, which is missing in some rows, and in the town."""
    return [
        {
            "id": f"p{n}",
            "income": "" if n % 7 == 0 else f"{1000 + 5000 * (n % 2) + n}.5",
            "town": TOWNS[n % 2 if n % 5 or n % 7 == 0 else 2],
            "label": ("low", "high")[n % 2],
        }
        for n in range(first, first + count)
    ]


def write(path, records, *, without=()):
    names = [name for name in records[0] if name not in without]
    table = [names, *([record[name] for name in names] for record in records)]
    Path(path).write_bytes(spreadsheets.text(table).encode())


def predicted(path):
    return {row["id"]: row["prediction"] for row in read(path)}


@pytest.fixture
def started():
    """A table whose first 20 rows have labels."""
    write("t.csv", [row | {"label": row["label"] * (n < 20)} for n, row in enumerate(people(40))])
    return f"{TABLE} budget=20"


def test_a_table_from_its_first_query_to_predictions():
    truth = {row["id"]: row["label"] for row in people(90)}
    write("t.csv", people(60), without=["label"])
    write("test.csv", people(30, 60))
    call(f"{TABLE} data.test=test.csv")
    shown = {
        row["id"]: f"income: {row['income']}".strip() + f"\ntown: {row['town']}".rstrip()
        for row in people(60)
    }
    query = read("out/labels/round-000.csv")
    assert [row["text"] for row in query] == [shown[row["id"]] for row in query]
    fill("out/labels/round-000.csv", lambda row: truth[row["id"]])
    call(f"{TABLE} data.test=test.csv")
    assert read("out/rounds.csv")[0]["test_acc"] == "1.0"
    rest = predicted("out/predictions.csv")
    assert len(rest) == 48
    assert rest.items() <= truth.items()
    call("predict out test.csv -o new.csv")
    assert predicted("new.csv") == dict(list(truth.items())[60:])
    records = [{"Income": 6020, "town": None}, {"Income": np.nan, "town": "ELY"}]
    assert SavedModel("out/model.pt").predict(records) == ["high", "low"]


def test_rows_without_ids_keep_their_labels_when_the_table_is_sorted_and_respelt():
    records = [*people(30), people(2)[1]]
    write("t.csv", records, without=["id", "label"])
    call(TABLE)
    before = {row["id"]: row["text"] for row in read("out/labels/round-000.csv")}
    fill("out/labels/round-000.csv", lambda row: "high" if "Köln" in row["text"] else "low")
    table = [
        ["Town", "Income"],
        *([r["town"], r["income"].replace(".5", ",50")] for r in records[::-1]),
    ]
    Path("t.csv").write_bytes(spreadsheets.text(table, delimiter=";").encode())
    call(TABLE)
    assert read("out/rounds.csv")[0]["labeled"] == "12"
    rest = predicted("out/predictions.csv")
    assert len(rest.keys() | before.keys()) == len(rest) + 12 == 31


@pytest.mark.parametrize("form", spreadsheets.FORMS)
def test_every_spreadsheet_form_gives_the_clean_file_s_cells(form):
    table = [list(people(1)[0]), *(list(row.values()) for row in people(6))]
    Path("t.csv").write_bytes(spreadsheets.FORMS[form](table).encode())
    columns = read_table(Path("t.csv"), used=["id", "label"]).columns
    found = zip(columns["id"], columns["income"], columns["town"], strict=True)
    assert sorted(found) == [tuple(row[:3]) for row in table[1:]]


def test_parquet_gives_what_csv_does(started):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    records = [row | {"income": float(row["income"] or 0) or None} for row in read("t.csv")]
    parquet.write_table(pyarrow.Table.from_pylist(records), "t.parquet", row_group_size=7)
    call(started)
    call(f"{started} data.path=t.parquet output_dir=other")
    assert read("other/predictions.csv") == read("out/predictions.csv")


def test_a_fault_in_the_input_leaves_the_output_as_it_was(started):
    call(started)
    Path("new.csv").write_text("earlier")
    write("t.csv", [*people(3), people(1)[0] | {"income": "lots"}])
    with pytest.raises(SystemExit, match="row 5: 'lots' is no number"):
        call("predict out t.csv -o new.csv")
    assert Path("new.csv").read_text() == "earlier"


def test_files_that_are_open_in_excel_do_not_end_the_run(started, monkeypatch, capsys):
    def replace(path, target, real=Path.replace):
        if Path(target).name in ("predictions.csv", "rounds.csv"):
            raise PermissionError(13, "Access is denied")
        return real(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    call(f"{started} budget=30")
    said = capsys.readouterr().err
    assert "predictions.csv is out of date" in said
    assert "rounds.csv is out of date" in said
    assert len(read("out/labels/round-000.csv")) == 10


def test_the_same_command_goes_on_after_the_classes_change(started, capsys):
    call(started)
    call("labels classes out rename low poor")
    call("labels classes out add middle")
    for line in (started, f"{started} data.classes=null"):
        call(line)
        assert SavedModel("out/model.pt").classes == ["poor", "high", "middle"]
        assert set(predicted("out/predictions.csv").values()) == {"poor", "high"}
    assert capsys.readouterr().err.count("The classes have been changed") == 1
    with pytest.raises(SystemExit, match=r"lacks \['middle'\].*leave `data.classes` out"):
        call(f"{started} data.classes=[poor,high,other]")


def measured(count, first=0):
    return [
        {"id": n, "x": x, "kind": "ab"[n % 2], "Area": 3000 * x + 1000 * (n % 2), "Cold": -x / 100}
        for n in range(first, first + count)
        for x in [n * 7 % 23]
    ]


def test_several_outputs_have_a_column_each():
    blank = {"Area": "", "Cold": "NA"}
    write("t.csv", [row | (blank if row["id"] >= 30 else {}) for row in measured(60)])
    write("test.csv", measured(20, 60))
    line = f"{TABLE} task=regression data.classes=[cold,area] data.test=test.csv budget=40"
    call(f"{line} trainer.max_steps=100 stop.target=1")
    assert 1 < float(read("out/rounds.csv")[0]["test_rmse"]) < 1000
    query = read("out/labels/round-000.csv")
    assert len(query) == 10
    assert not any("area" in row["text"] for row in query)
    call("predict out test.csv -o new.csv")
    for guess, truth in zip(read("new.csv"), measured(20, 60), strict=True):
        assert float(guess["area"]) == pytest.approx(truth["Area"], abs=3000)
        assert float(guess["cold"]) == pytest.approx(truth["Cold"], abs=0.01)
    call("report out")
    page = Path("out/report.html").read_text()
    assert "Test RMSE" in page
    assert "<tr><td>cold</td><td>-0.22</td>" in page


def test_classes_that_have_a_column_each_are_starting_labels():
    ticks = [{"id": n, "x": n, "low": int(n < 4), "high": ["", "TRUE"][n > 1]} for n in range(6)]
    write("t.csv", [*ticks, {"id": 9, "x": 0, "low": "", "high": ""}])
    call(f"{TABLE} task=multilabel budget=6 trainer.max_steps=1")
    call("labels export out -o all.csv")
    assert [row["label"] for row in read("all.csv")] == 2 * ["low"] + 2 * ["low|high"] + 2 * [
        "high"
    ]
    assert [row["text"] for row in read("out/predictions.csv")] == ["x: 0"]


def embeddings(count):
    noise = np.random.default_rng(count).normal(size=(count, 6))
    return noise + 8 * np.eye(6)[np.arange(count) % 2]


def test_bare_embeddings_are_known_by_their_rows():
    np.save("x.npy", embeddings(40).astype(np.float16))
    call(f"{EMBEDDINGS} data.path=x.npy")
    fill("out/labels/round-000.csv", lambda row: ("low", "high")[int(row["id"]) % 2])
    call(f"{EMBEDDINGS} data.path=x.npy")
    np.save("new.npy", np.asfortranarray(embeddings(1100)))
    call("predict out new.npy -o new.csv")
    assert predicted("new.csv") == {str(n): ("low", "high")[n % 2] for n in range(1100)}
    np.save("x.npy", embeddings(41)[:40])
    with pytest.raises(SystemExit, match="given for other data"):
        call(f"{EMBEDDINGS} data.path=x.npy")


@pytest.mark.parametrize("kind", ["table", "embeddings"])
def test_features_on_disk_give_what_those_in_memory_do(kind, started, monkeypatch):
    np.save("x.npy", np.asfortranarray(embeddings(40)))
    line = started if kind == "table" else f"{EMBEDDINGS} data.path=x.npy data.table=t.csv"
    call(f"{line} budget=30")
    monkeypatch.setattr(stored, "MOST_BYTES", 50)
    monkeypatch.setattr("al_lightning.cli.recording.LARGE_POOL", 10)
    call(f"{line} budget=30 output_dir=disk")
    for name in ("predictions.csv", "labels/round-000.csv"):
        assert read(f"disk/{name}") == read(f"out/{name}")


def test_a_round_on_a_large_pool_reads_only_its_candidates(monkeypatch, capsys):
    def spy(self, wanted, real=stored.StoredRows.read):
        rows_read.update(np.arange(len(self))[wanted].tolist())
        return real(self, wanted)

    rows_read = set()
    np.save("x.npy", embeddings(40_000))
    monkeypatch.setattr(stored, "MOST_BYTES", 50)
    monkeypatch.setattr(stored.StoredRows, "read", spy)
    for name, size in {
        "job.candidates.LARGE_POOL": 99,
        "job.candidates._USUAL_CANDIDATES": 50,
        "cli.recording.LARGE_POOL": 99,
    }.items():
        monkeypatch.setattr(f"al_lightning.{name}", size)
    monkeypatch.setattr("al_lightning.cli.recording.MOST_PREDICTED", 99)
    call(f"{EMBEDDINGS} data.path=x.npy")
    assert len(rows_read) < 17_500  # most of them give the features' mean
    fill("out/labels/round-000.csv", lambda row: ("low", "high")[int(row["id"]) % 2])
    call(f"{EMBEDDINGS} data.path=x.npy")
    assert len(rows_read) < 25_000
    assert "al-lightning predict out x.npy -o FILE" in capsys.readouterr().out
    query = read("out/labels/round-001.csv")
    assert len(query) == 12
    assert sum(row["guess"] == ("low", "high")[int(row["id"]) % 2] for row in query) > 8


def test_the_ids_of_rows_are_the_documented_hashes():
    Path("t.csv").write_text("b,A\n1.50,Köln\n1e400,\n1.5, Ｋo\u0308ln\n```\n")
    rows_ = [{"a": "köln", "b": "1.5"}, {"a": "", "b": "inf"}]
    first, second = ("r" + sha256(json.dumps(row).encode()).hexdigest()[:16] for row in rows_)
    assert list(content_ids([read_table(Path("t.csv"))], ".")) == [first, second, f"{first}-2"]


def test_embeddings_with_a_table_of_ids_texts_and_labels(started):
    np.save("x.npy", embeddings(40))
    np.save("test.npy", embeddings(10))
    write("test.csv", people(10), without=["id", "income", "town"])
    files = "data.path=x.npy data.table=t.csv data.test=test.npy data.test_table=test.csv"
    call(f"{EMBEDDINGS} {files} data.text_column=town budget=20")
    assert read("out/rounds.csv")[0]["test_acc"] == "1.0"
    rest = [(row["id"], row["prediction"], row["text"]) for row in read("out/predictions.csv")]
    assert rest == [(row["id"], row["label"], row["town"]) for row in people(20, 20)]


def test_a_table_of_nothing_but_ids_shows_them():
    np.save("x.npy", np.eye(14))
    write("t.csv", [{"id": f"p{n}"} for n in range(14)])
    call(f"{EMBEDDINGS} data.path=x.npy data.table=t.csv budget=12")
    query = read("out/labels/round-000.csv")
    assert len(query) == 12
    assert [row["text"] for row in query] == [row["id"] for row in query]


def test_a_typo_among_the_answers_is_found_before_any_model_loads(monkeypatch):
    write("t.csv", people(20), without=["label"])
    call(f"{TABLE} budget=12")
    first = read("out/labels/round-000.csv")[0]["id"]
    write("out/labels/round-000.csv", [{"id": first, "label": "hihg"}])
    monkeypatch.delattr("al_lightning.cli.run.check_components")
    with pytest.raises(SystemExit, match="row 2: unknown class 'hihg'"):
        call(f"{TABLE} budget=12")


def test_a_tuned_head_withstands_wrong_labels():
    noise, truth = np.random.default_rng(0).normal(size=(400, 64)), np.arange(400) % 2
    np.save("x.npy", noise + 5 * np.eye(64)[truth])
    given = [{"id": n, "label": ("low", "high")[(n + (n % 5 == 0)) % 2]} for n in range(60)]
    write("start.csv", given)
    accuracies = []
    for tune in ("false", "true"):
        options = f"model.tune={tune} budget=60 trainer.max_steps=100"
        call(f"{EMBEDDINGS} data.path=x.npy data.labels=start.csv pseudo_labels=false {options}")
        guesses = predicted("out/predictions.csv").items()
        accuracies.append(np.mean([(name == "high") == truth[int(n)] for n, name in guesses]))
    assert accuracies[0] < 0.95 < accuracies[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TABLE} data.ignore=[twon]", "the column 'twon' is missing.*data.ignore"),
        (f"{TABLE} data.id_column=town", "row 4: the id 'Ely' is also that of row 2"),
        (f"{TABLE} data.test=t.csv", "row 22: a test row needs a label"),
        (f"{TABLE} data.path=bare.csv", "Add a header row"),
        (f"{TABLE} data.path=sums.csv", "row 4: this looks like a row of totals"),
        (f"{EMBEDDINGS} data.path=t.csv", "is not a whole .npy file"),
        (f"{EMBEDDINGS} data.path=x.npy", "the row at index 2 holds NaN"),
        (
            f"{EMBEDDINGS} data.path=x.npy data.table=t.csv",
            "has 40 rows below its header, and x.npy has 3",
        ),
    ],
)
def test_faults(started, line, message):
    np.save("x.npy", [[1.0], [2.0], [np.nan]])
    Path("sums.csv").write_text("id,x\na,1\nb,2\nTotal,3\n")
    Path("bare.csv").write_text("1.5,2\n3.5,4\n")
    with pytest.raises(SystemExit, match=message):
        call(line)


def test_the_last_model_learns_the_audit_and_later_rounds_do_not(capsys, monkeypatch):
    rounds, start = [], TableLearner.start

    def noted(self, labels, *arguments):
        rounds.append(set(labels))
        start(self, labels, *arguments)

    monkeypatch.setattr(TableLearner, "start", noted)
    write("t.csv", people(60), without=["label"])
    for budget in (18, 18, 30, 30):
        rounds.clear()
        call(f"{TABLE.replace('max_steps=40', 'max_steps=1')} audit=6 budget={budget}")
        for path in Path("out/labels").glob("*.csv"):
            fill(path, lambda row: ("low", "high")[int(row["id"][1:]) % 2])
    measured, shipped = rounds[:2]
    assert (len(measured), len(shipped - measured)) == (24, 6)
    assert "model.pt has learnt the audit's 6 labels too" in capsys.readouterr().out
    rest = read("out/predictions.csv")
    rows = [people(1, int(row["id"][1:]))[0] for row in rest]
    chances = SavedModel("out/model.pt").probabilities(rows).amax(dim=1).tolist()
    assert [float(row["confidence"]) for row in rest] == pytest.approx(chances, abs=1e-3)
