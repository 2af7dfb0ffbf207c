"""A machine's labels are evidence. The pools are synthetic."""

import numpy as np
import pytest
import torch

from al_lightning import LabelingJob
from al_lightning.job.trust import _ridge
from tests.job.kit import CLASSES, answer, new_job
from tests.spreadsheets import read

TRUTH = np.arange(300) % 3


def accuracy(job, rows=slice(None)):
    return np.mean((np.array(job.predict()) == np.array(CLASSES)[TRUTH])[rows])


def noise():
    return np.random.default_rng(0).normal(size=(300, 20))


def test_leaving_a_row_out_agrees_with_a_fit_without_it():
    x, targets = torch.randn(12, 5), torch.randn(12, 2)
    left_out = _ridge(x, targets, 0.7)[1]
    for row in range(12):
        a, b = (np.delete(part.numpy(), row, axis=0) for part in (x, targets))
        weights = np.linalg.solve(a.T @ a + 0.7 * np.eye(5), a.T @ b)
        assert left_out[row].numpy() == pytest.approx(x[row].numpy() @ weights, abs=1e-4)


def test_a_good_machine_is_not_spoilt_by_features_that_say_nothing():
    said = (TRUTH + (np.arange(300) % 7 == 0)) % 3
    job = LabelingJob(noise(), classes=CLASSES, store=":memory:", seed=0, prior=np.eye(3)[said])
    assert job.predict() == [CLASSES[number] for number in said]
    assert job.status().spent == 0
    answer(job)
    assert accuracy(job) >= np.mean(said == TRUTH)
    job.tell({1: "cat"})
    job.export("all.csv")
    assert job.predict()[1] == read("all.csv")[1]["label"] == "cat"


@torch.inference_mode()
def test_a_machine_that_mixes_up_the_classes_is_found_out():
    job = new_job(300, prior=np.eye(3)[(TRUTH + 1) % 3])
    assert accuracy(job) == 0
    answer(job, 60)
    assert accuracy(job) > 0.95
    assert job.predict(3 * np.eye(4)[:3]) == CLASSES


def test_what_a_stated_confidence_means_is_learnt():
    """This machine is right only where it says that it is unsure."""
    is_wrong = np.arange(300) % 4 == 0
    hot = np.eye(3)[(TRUTH + is_wrong) % 3]
    prior = np.where(is_wrong[:, None], hot, 0.3 + 0.1 * hot)
    job = LabelingJob(noise(), classes=CLASSES, store=":memory:", seed=0, prior=prior)
    job.tell({index: index % 3 for index in range(150)})
    sure = job.probabilities()[150:][np.eye(3, dtype=bool)[hot.argmax(axis=1)][150:]].numpy()
    assert sure[is_wrong[150:]].mean() < 0.5 < sure[~is_wrong[150:]].mean()


def test_where_the_machine_says_nothing_its_other_labels_stand_in():
    prior = np.eye(3)[TRUTH]
    prior[60:] = np.nan
    assert accuracy(new_job(300, prior=prior), slice(60, None)) > 0.9


def test_a_good_model_earns_its_weight_across_restarts():
    """Neither the prior nor the job's own features say anything."""
    prior, outputs = np.eye(3)[np.arange(300) // 100], 3 * np.eye(3)[TRUTH]
    for _ in range(4):
        job = LabelingJob(noise(), classes=CLASSES, store="labels.db", seed=0, prior=prior)
        job.tell({question.index: question.index % 3 for question in job.ask(20, outputs=outputs)})
    job.export("all.csv")
    assert [row["label"] for row in read("all.csv")] == [CLASSES[number] for number in TRUTH]


def test_several_classes():
    hot = np.random.default_rng(1).random((300, 3)) < 0.3
    options = {"classes": CLASSES, "store": ":memory:", "seed": 0, "task": "multilabel"}
    job = LabelingJob(noise(), prior=0.1 + 0.8 * hot, **options)
    questions = answer(job, 20, lambda index: hot[index].astype(int))
    assert all(question.guess is not None for question in questions)
    assert ((job.probabilities().numpy() > 0.5) == hot).all()
