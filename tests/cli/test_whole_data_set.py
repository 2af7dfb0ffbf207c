"""`max_error`, and `dataset.csv`."""

from pathlib import Path

import pytest

from al_lightning.cli import learners
from al_lightning.cli.run import for_each_job
from al_lightning.models.learner import Learner
from al_lightning.sources import Texts
from al_lightning.tasks import TASKS
from tests.cli.command import call
from tests.cli.test_tables import people, write
from tests.spreadsheets import fill, read

TABLE = "run data=table data.path=t.csv data.classes=[low,high] output_dir=out"


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_a_machine_s_labels_are_mended_until_the_bound_is_met(task, capsys):
    rows = people(150)
    truth = {row["id"]: row["label"] for row in rows}
    write("t.csv", rows, without=["label"])
    said = [row | {"label": "low"} if n % 5 == 0 else row for n, row in enumerate(rows)]
    write("p.csv", said, without=["income", "town"])
    line = f"{TABLE} task={task} data.prior=p.csv max_error=0.2 trainer.max_steps=20 logger=none"
    call(line)
    assert [row["label"] for row in read("out/dataset.csv")] == [row["label"] for row in said]
    answered = set()
    while queries := {*Path("out/labels").glob("round-*.csv")} - answered:
        for query in queries:
            fill(query, lambda row: truth[row["id"]])
        answered |= queries
        call(line)
    assert "With 95% confidence, at most" in capsys.readouterr().out
    dataset = read("out/dataset.csv")
    assert [row["id"] for row in dataset] == [*truth]
    assert sum(row["label"] != truth[row["id"]] for row in dataset) <= 30
    asked = {row["id"] for query in answered for row in read(query)}
    assert {row["id"] for row in dataset if row["source"] == "person"} == asked
    assert len(asked) < 100
    assert float(read("out/rounds.csv")[-1]["error_bound"]) <= 0.2


def test_a_cap_reports_its_bound_and_rounds_train_by_their_labels(monkeypatch, capsys):
    steps = []
    monkeypatch.setattr(Learner, "round_steps", lambda _, labels, batch_size=1: labels // 4)
    monkeypatch.setattr(
        learners.LearnerModule,
        "on_round_end",
        lambda module, last: steps.append((last.labeled // 4, module.global_step)),
        raising=False,
    )
    call("run max_error=0.01 budget=60 output_dir=out logger=none")
    assert "The budget is spent. For more questions, raise it. With 95%" in capsys.readouterr().out
    assert len(steps) > 1
    assert sum(wanted for wanted, _ in steps) == steps[-1][1]
    assert not Path("out/dataset.csv").exists()


def test_only_the_user_sets_a_budget_beside_a_bound():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/e.yaml").write_text("# @package _global_\nbudget: 300\nmax_error: 0.1")
    jobs = []
    for line in ("-m max_error=0.1,null", "--config-dir mine +experiment=e"):
        for_each_job("run", line.split(), lambda s: jobs.append((s["budget"], s["query_size"])))
    assert jobs == [(None, None), (300, 20), (300, None)]


def test_the_user_s_own_columns_come_back_as_they_were():
    rows = [
        row | {"label": row["label"] * (n < 6), "Source": "=1+1", "Debt": f"-{n}.50"}
        for n, row in enumerate(people(12))
    ]
    write("t.csv", rows)
    call(f"{TABLE} budget=6 trainer.max_steps=20 logger=none")
    dataset = read("out/dataset.csv")
    assert [*dataset[0].items()] == [
        *{"id": "p0", "label": "low", "source": "person", "confidence": "1"}.items(),
        *{"income": "", "town": "Ely", "label_original": "low"}.items(),
        *{"Source_original": "'=1+1", "Debt": "-0.50"}.items(),
    ]
    guessed = {row["id"]: row["label"] for row in dataset if row["source"] == "model"}
    assert guessed == {row["id"]: row["prediction"] for row in read("out/predictions.csv")}


def test_a_bound_counts_every_copy_of_a_text():
    write("t.csv", [{"Text": text, "Day": day} for day, text in enumerate("babb")])
    source, task = Texts(), TASKS["classification"].of(["x", "y"])
    once = source.listing(Path("t.csv"), task)
    source.keeps_copies = True
    every = source.listing(Path("t.csv"), task)
    assert [*every.columns["Day"]] == [*"0123"]
    assert {*every.ids} - {*once.ids} == {f"{every.ids[0]}-2", f"{every.ids[0]}-3"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("max_error=5", "such as 0.05"),
        ("max_error=0.05 task=regression", "`max_error`"),
        ("max_error=0.05 budget=0", "`budget` must be"),
        ("budget=null", "`budget` must be"),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(SystemExit, match=message):
        call(f"{TABLE} {overrides}")
