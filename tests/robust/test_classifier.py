import importlib
import sys
from unittest import mock

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from al_lightning.robust import SimpleComplexClassifier
from tests.robust.problems import blobs, primal_svm


@pytest.mark.filterwarnings("ignore")
def test_it_keeps_scikit_learn_s_conventions():
    results = check_estimator(SimpleComplexClassifier(n_init=1, noise_rate=0.02), on_fail=None)
    assert len(results) > 40
    assert [one["check_name"] for one in results if one["status"] == "failed"] == []


def test_without_noise_it_is_the_svm():
    x, y = blobs(30, flips=3)
    features = np.column_stack([x, np.ones(30)])
    value, w = primal_svm(features, y)
    model = SimpleComplexClassifier(kernel="linear", noise_rate=0, n_init=1).fit(x, y)
    assert model.objective_ == pytest.approx(value, rel=1e-4)
    np.testing.assert_allclose(model.decision_function(x), features @ w, atol=1e-2)


def test_a_far_cluster_of_wrong_labels_is_set_aside():
    (x, y), test = blobs(60, seed=1), blobs(1000, seed=99)
    x[:6], y[:6] = np.add(x[:6], [12, 4]), -1
    svm = SimpleComplexClassifier(kernel="linear", noise_rate=0, n_init=1).fit(x, y)
    model = SimpleComplexClassifier(kernel="linear", noise_rate=0.1).fit(x, y)
    assert np.flatnonzero(model.noise_scores_ > 0.5).tolist() == list(range(6))
    assert model.score(*test) > 0.95 > 0.9 > svm.score(*test)


def test_it_finds_wrong_labels_among_many_named_classes():
    x, true = make_blobs(60, centers=[(0, 0), (9, 0), (0, 9)], random_state=0)
    names = np.array(["ant", "bee", "fly"])
    model = SimpleComplexClassifier(n_init=2).fit(x, names[(true + (np.arange(60) < 4)) % 3])
    assert model.predict(x).tolist() == names[true].tolist()
    assert model.noise_scores_[:4].min() > 0.99
    assert model.noise_scores_[4:].mean() < 0.15  # a budget too large is spent on right labels


@pytest.mark.parametrize("complex_gamma", [None, 5.0])
def test_the_sdp_bounds_the_objective(complex_gamma):
    model = SimpleComplexClassifier(solver="sdp", n_init=1, complex_gamma=complex_gamma)
    model.fit(*blobs(16, flips=2))
    assert 0 < model.lower_bound_ <= model.objective_ + 1e-4


@pytest.mark.parametrize(
    ("options", "size", "message"),
    [
        ({}, 1001, "at most 1,000 examples.*RobustLoss"),
        ({"solver": "sdp"}, 101, "at most 100 examples.*alternating"),
        ({"complex_gamma": 1.0}, 301, "at most 300 examples.*None"),
        ({"noise_rate": 20}, 8, "noise_rate"),
        ({"solver": "scs"}, 8, "Choose one of 'alternating'"),
        ({"kernel": "poly"}, 8, "Choose one of 'rbf'"),
        ({"lam": 0}, 8, "`lam` must"),
        ({"gamma": np.nan}, 8, "`gamma` must"),
        ({"n_init": 0}, 8, "`n_init` must"),
        ({}, 1, "only one class"),
    ],
)
def test_bad_requests_are_refused(options, size, message):
    with pytest.raises(ValueError, match=message):
        SimpleComplexClassifier(**options).fit(*blobs(size))


def test_it_warns_of_stopping_early_and_of_a_lost_class():
    x, y = blobs(20, flips=2)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SimpleComplexClassifier(max_iter=1).fit(x, y)
    with pytest.warns(UserWarning, match=r"classes \[1\] was set aside"):
        SimpleComplexClassifier(kernel="linear").fit(x, (np.arange(20) == 5).astype(int))


def test_the_loss_loads_without_the_solvers():
    solvers = {"cvxpy", "sklearn"}
    others = {
        k: v for k, v in sys.modules.items() if k.split(".")[0] not in {*solvers, "al_lightning"}
    }
    with mock.patch.dict(sys.modules, others, clear=True):
        assert importlib.import_module("al_lightning.robust").RobustLoss
        assert not solvers & set(sys.modules)
