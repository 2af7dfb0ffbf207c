"""On synthetic tables."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import ExtraTreesRegressor

from al_lightning import LabelingJob, SavedModel
from al_lightning.models.calibration import calibrate
from al_lightning.models.learner import Learner
from al_lightning.models.saved_model import save_model
from al_lightning.models.table_learner import TableLearner, _flattened
from al_lightning.tasks import TASKS
from al_lightning.tasks.trees import LinearAndTrees


def fitted(task, x, targets, classes=("a", "b", "c")):
    task = TASKS[task].of(classes)
    return TableLearner(x, task, name="trees").fit(dict(enumerate(targets)), [], seed=0), task


def test_the_arrays_predict_as_scikit_learn_s_trees_do():
    x, y = torch.randn(200, 5), torch.randn(100, 2)
    forests = [ExtraTreesRegressor(3, max_depth=depth).fit(x[:100], y) for depth in (2, None)]
    model = LinearAndTrees(5, 2, "identity")
    arrays = _flattened(forests, [0.3, 0.7]) | {"share": 0.0}
    model.load_state_dict({k: torch.as_tensor(own) for k, own in arrays.items()}, strict=False)
    expected = 0.3 * forests[0].predict(x) + 0.7 * forests[1].predict(x)
    assert model(x).detach().numpy() == pytest.approx(expected, abs=1e-5)


def test_the_labels_decide_between_a_line_and_trees():
    x = torch.randn(900, 4)
    shares = []
    for y in (x.sum(dim=1) > 0, (x[:, 0].abs() < 0.7) & (x[:, 1] > -1)):
        learner, _ = fitted("classification", x, y[:200].long().tolist())
        assert (learner(x).argmax(dim=1) == y)[200:].float().mean() > 0.93
        shares.append(float(learner.network[1].share))
    assert shares[0] > 0.6 > 0.2 > shares[1]


def test_several_classes_and_numbers_outlast_a_model_file(tmp_path):
    x = torch.randn(300, 3)
    hot = [tuple(row.nonzero()[:, 0].tolist()) for row in x > 0.5]
    numbers = [(100 + 10 * abs(a), b) for a, b, _ in x.tolist()]
    for name, targets, classes in (("multilabel", hot, "abc"), ("regression", numbers, "xy")):
        learner, task = fitted(name, x, targets[:150], list(classes))
        save_model(tmp_path / "model.pt", "trees", learner.network, task=task, shape=[3])
        found = SavedModel(tmp_path / "model.pt").network(x).detach()
        assert torch.equal(found, learner(x))
        if name == "multilabel":
            assert ((found > 0) == (x > 0.5))[150:].float().mean() > 0.95
        else:
            truth = torch.tensor(numbers)[150:]
            assert ((found[150:] - truth).square().mean(dim=0) < 0.4 * truth.var(dim=0)).all()


@pytest.mark.parametrize("labels", [[1], [0, 0, 0], [0, 1]])
def test_a_few_labels_are_enough(labels):
    learner, _ = fitted("classification", x := torch.randn(9, 2), labels)
    assert set(learner(x).argmax(dim=1).tolist()) <= set(labels)


def test_calibration_brings_confidence_down_to_accuracy():
    x, task = torch.randn(2000, 30), TASKS["classification"].of(["a", "b"])
    y = torch.bernoulli((1.5 * x[:, 0]).sigmoid()).long()
    labels = dict(enumerate(y[:400].tolist()))

    def fit(own):
        return Learner(x, task, name="mlp", lr=0.01).fit(own, [], seed=0, steps=100)

    def gap():
        confidence, guess = learner(x[400:]).detach().softmax(dim=1).max(dim=1)
        return float(confidence.mean() - (guess == y[400:]).float().mean())

    learner = fit(labels)
    assert gap() > 0.2
    calibrate(learner, task, labels, fit)
    assert abs(gap()) < 0.12


def test_asking_a_job_for_probabilities_changes_no_label_and_no_question():
    x = np.random.default_rng(0).normal(size=(90, 4)) + 2 * np.eye(4)[np.arange(90) % 3]
    jobs = [LabelingJob(x, classes=list("abc"), store=":memory:", seed=0) for _ in range(2)]
    for job in jobs:
        job.tell({index: index % 3 for index in range(30)})
        job.status()
    assert ["abc"[n] for n in jobs[0].probabilities().argmax(dim=1)] == jobs[1].predict()
    assert jobs[0].ask(5) == jobs[1].ask(5)
