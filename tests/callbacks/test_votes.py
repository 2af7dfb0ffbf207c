"""Several annotators in a real Trainer: votes, their consensus, second opinions and suspects."""

import random
from pathlib import Path

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

from al_lightning import Answer, ReplayOracle
from al_lightning.labels.ledger import Ledger, Reply
from tests.cli.command import call
from tests.job.kit import crowd
from tests.kit import Run, blobs, module

RELABEL = {"relabel": True, "budget": 120, "query_size": 20}


def fit(oracle, *callbacks, ckpt_path=None, store="labels.db", **selection):
    data = {"train": blobs(150), "oracle": oracle, "store": store, "batch_size": 64}
    return Run(*callbacks, data=data, selection=selection, max_epochs=1).fit(ckpt_path=ckpt_path)


def test_a_careful_annotator_outweighs_two_careless_ones_and_a_correction_overrules_all():
    draw = random.Random(0)

    def panel(indices):
        return [
            [Answer(i % 3, annotator="careful")]
            + [Answer(draw.randrange(3), annotator=name) for name in ("<b>hasty", "tired")]
            for i in indices
        ]

    run = fit(panel, budget=90, query_size=45)
    # Only the features tell who is careful. A majority vote would get about 57 right.
    assert sum(label == index % 3 for index, label in run.data.labels.items()) >= 80
    assert sorted(run.model.seen[1]) == sorted(run.data.labels.items())
    assert module(blobs(150), store="labels.db").labels == run.data.labels
    with Ledger.of_store("labels.db", "read") as job:
        assert [person.answers for person in job.annotators()] == [90, 90, 90]
        disputed = job.disputes()[0].id

    call("report labels.db")
    page = Path("report.html").read_text()
    assert "<td>&lt;b&gt;hasty</td><td>90</td>" in page
    assert f"careful: {int(disputed) % 3}" in page

    other = (run.data.labels[int(disputed)] + 1) % 3
    call(f"labels correct labels.db {disputed} {other}")
    assert (int(disputed), other) in fit(panel, budget=90, query_size=45).model.seen[0]


def test_a_run_with_second_opinions_resumes_to_the_unbroken_one():
    saver = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    unbroken = fit(ReplayOracle(crowd(0.35)), saver, store=None, **RELABEL)
    resumed = fit(ReplayOracle(crowd(0.35)), ckpt_path="saved/epoch=3.ckpt", store=None, **RELABEL)
    assert sum(len(record.queried) for record in unbroken.selection.history) == 120
    assert resumed.data.labels == unbroken.data.labels
    assert resumed.model.seen[5] == unbroken.model.seen[5]


def test_a_label_that_the_model_has_memorised_is_suspect_until_it_is_confirmed():
    def suspects():
        start = {index: index % 3 for index in range(60)} | {7: 2}
        data = {"labeled": start, "store": "labels.db", "batch_size": 60}
        run = Run(data=data, selection={"budget": 60}, max_epochs=30).fit()
        return run.selection.history[-1].suspects

    assert 7 in suspects()[:3]
    with Ledger.of_store("labels.db", "read") as job:
        assert {s.id: s.guess for s in job.records.rounds[0].suspects}["7"] == 1
    with Ledger.of_store("labels.db", "write") as job:
        job.answer([Reply("7", 2, "page", "correction")])
    assert 7 not in suspects()


@pytest.mark.parametrize("votes", [[(0, 1)], [("a", 0, 1)], [(0, 0, 1.5)]])
def test_bad_recorded_votes(votes):
    with pytest.raises(ValueError, match=r"an index, an annotator and a class|not a class number"):
        ReplayOracle(votes)
