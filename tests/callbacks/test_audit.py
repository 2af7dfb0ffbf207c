"""`audit` in a real Trainer. The estimator itself is in `tests/quality`."""

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

from al_lightning import AwaitingLabels, FileOracle, MaxiMinSelection
from al_lightning.labels.ledger import Ledger
from al_lightning.quality.audit import estimate_accuracy
from tests.kit import Oracle, Run, blobs
from tests.spreadsheets import fill, read

PLAN = {"budget": 32, "audit": 20}


def audit_questions():
    with Ledger.of_store("labels.db", "read") as job:
        return [question for question in job.records.questions if question.purpose == "audit"]


@pytest.mark.parametrize("pseudo_labels", [False, True])
def test_the_audit_is_part_of_the_budget_is_never_trained_on_and_measures_each_round(pseudo_labels):
    oracle, selection = Oracle(), PLAN | {"pseudo_labels": pseudo_labels}
    run = Run(data={"oracle": oracle, "store": "labels.db"}, selection=selection).fit()
    audit = [int(question.id) for question in audit_questions()]
    assert (oracle.queries[0], run.counts) == (audit, [6, 12])
    assert len(set(oracle.asked)) == len(oracle.asked) == len(run.data.labels) == 32
    assert {(q.probability, q.guess) for q in audit_questions()} == {(20 / 90, None)}
    assert not {index for seen in run.model.seen.values() for index, _ in seen} & set(audit)

    inputs, targets = blobs().tensors
    audited = {index: int(targets[index]) for index in audit}
    trained = {index: int(targets[index]) for index in oracle.asked[20:]}
    expected = estimate_accuracy(run.model(inputs).detach(), audit=audited, trained=trained)
    for record in run.selection.history:
        low, value, high = (record.metrics[f"estimated_acc{end}"] for end in ("_low", "", "_high"))
        assert 0 <= low <= value <= high <= 1
        assert not set(record.queried + record.suspects) & set(audit)
    assert (value, low, high) == pytest.approx(expected[:3], abs=1e-4)
    assert high - low < 0.4


def test_a_resumed_run_keeps_its_audit():
    unbroken = Run(ModelCheckpoint("saved", "{epoch}", save_top_k=-1), selection=PLAN).fit()
    resumed = Run(selection=PLAN | {"seed": 7}).fit(ckpt_path="saved/epoch=0.ckpt")
    assert resumed.selection.history == unbroken.selection.history


def test_the_estimate_can_end_the_run():
    rule = {"budget": 80, "monitor": "estimated_acc", "mode": "max", "target": 0.8}
    history = Run(selection=PLAN | rule, max_epochs=5).fit().selection.history
    reached = [record.metrics["estimated_acc"] >= 0.8 for record in history]
    assert reached == [False] * (len(history) - 1) + [True]
    assert len(history) < 10


def test_people_get_the_audit_with_the_first_query_and_no_round_waits_for_it():
    def script():
        oracle = FileOracle("labels", texts=["text"] * 90)
        rule = {"monitor": "estimated_acc", "mode": "max", "target": 0.0}
        return Run(data={"oracle": oracle}, selection=PLAN | rule).fit().selection.history

    with pytest.raises(AwaitingLabels, match=r"26 labels.*round-000\.csv and .*round-001\.csv"):
        script()
    fill("labels/round-001.csv", lambda row: int(row["id"]) % 3)
    assert "estimated_acc" not in script()[0].metrics
    assert all(row["guess"] for row in read("labels/round-002.csv"))
    assert not any(row["guess"] for row in read("labels/round-000.csv"))
    fill("labels/round-000.csv", lambda row: int(row["id"]) % 3)
    assert "estimated_acc" in script()[0].metrics


def test_an_audit_that_takes_the_whole_budget_is_refused_before_the_fit():
    with pytest.raises(ValueError, match="none of the budget of 10"):
        MaxiMinSelection(budget=10, query_size=5, audit=10)
