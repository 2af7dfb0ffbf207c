import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import average_precision_score

from al_lightning.quality import experts, geometry, ridge, suspicion
from al_lightning.quality.ridge import KernelRidge
from al_lightning.quality.suspects import review
from al_lightning.selectors import Pool
from tests.quality.crowds import answers, blobs, pool_of

FEATURES, TRUTH = blobs(500, 4)
LABELS = answers(TRUTH[:200], 0.8, 4)
WRONG = TRUTH[:200] != LABELS


def test_leaving_out_matches_fitting_again():
    x, targets = FEATURES[:30], np.eye(4)[LABELS[:30]]
    squares = cdist(x, x, "sqeuclidean")
    gram = 1 + np.exp(-squares / np.median(pdist(x, "sqeuclidean")))

    def without(rows, penalty):
        rest = np.delete(np.arange(30), rows)
        system = gram[np.ix_(rest, rest)] + penalty * np.eye(len(rest))
        return gram[:, rest] @ np.linalg.solve(system, targets[rest])

    slow = {r: np.array([without([i], r)[i] for i in range(30)]) for r in ridge._RIDGES}
    best = min(slow, key=lambda r: np.square(slow[r] - targets).sum())
    fit, fold = KernelRidge.fit(x, targets), np.array([2, 3, 17])
    assert fit.left_out == pytest.approx(slow[best], abs=2e-3)
    assert fit.kernel(x) @ fit.weights(fold) == pytest.approx(without(fold, best), abs=2e-3)


@pytest.mark.parametrize("size", [1, 13, 39, 181, 500])
def test_the_search_by_groups_finds_the_nearest_anchors(size):
    points, anchors = blobs(150, 4, seed=1)[0], FEATURES[:size]
    found = geometry.neighbours(points, anchors).indices.reshape(150, -1)
    slow = cdist(points, anchors).argsort()[:, : found.shape[1]]
    assert (np.sort(found) == np.sort(slow)).all()


def test_wrong_labels_come_first_with_their_true_class():
    found = review(pool_of(FEATURES, LABELS, 4))
    assert average_precision_score(WRONG, found.suspicion) > 0.95
    assert np.mean(found.likelier[WRONG] == TRUTH[:200][WRONG]) > 0.9
    assert (found.likelier != LABELS).all()
    assert found.suspicion.mean() == pytest.approx(WRONG.mean(), abs=0.04)
    assert review(pool_of(FEATURES, TRUTH[:200], 4)).suspicion.mean() < 0.02


def test_random_labels_are_not_predicted_from_themselves():
    random = np.random.default_rng(0)
    features, labels = random.standard_normal((300, 400)), random.integers(2, size=300)
    targets = np.eye(2, dtype="f")[labels]
    space = geometry.Geometry.of([features])
    fit = experts.Experts.fit(space, np.arange(300), targets, targets + 0.1)
    assert (np.mean(fit.left_out.argmax(axis=2) == labels, axis=1) < 0.58).all()
    assert np.mean(fit.scores(np.arange(300), leave_out=False)[0].argmax(axis=1) == labels) > 0.7


def test_the_order_of_the_labels_and_the_logits_do_not_matter():
    order, features = np.random.default_rng(0).permutation(200), torch.from_numpy(FEATURES)
    logits = torch.zeros(500, 4)
    logits[range(200), LABELS] = 9
    shuffled = Pool(features, labeled=order, labels=LABELS[order], num_classes=4, logits=logits)
    torch.testing.assert_close(suspicion(shuffled), suspicion(pool_of(features, LABELS, 4))[order])


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[:200],
        lambda x: 1e-20 * x.astype(float) + 1e-17,
        lambda x: 1e25 * x,
        lambda x: np.exp(x),
        lambda x: np.tile(x[:250], 140),
        lambda x: torch.from_numpy(x).half(),
    ],
    ids=["labelled only", "tiny", "huge", "skewed", "wide", "half"],
)
def test_features_of_any_kind(change):
    scores = suspicion(pool_of(change(FEATURES), LABELS, 4))
    assert average_precision_score(WRONG, scores) > 0.9


def test_past_every_limit_on_size_it_works_from_samples(monkeypatch):
    for module, name, limit in [
        (geometry, "ANCHORS", 100),
        (geometry, "_MOST_AXES", 7),
        (experts, "ANCHORS", 100),
        (experts, "_MOST_FITTED", 150),
        (ridge, "_LANDMARKS", 50),
    ]:
        monkeypatch.setattr(module, name, limit)
    assert average_precision_score(WRONG, suspicion(pool_of(FEATURES, LABELS, 4))) > 0.85


@pytest.mark.parametrize("labels", [[], [1], [1, 1], [0, 1, 2]])
@pytest.mark.parametrize("features", [FEATURES[:3], np.zeros((3, 2)), FEATURES[:3, :1]])
def test_the_smallest_pools(labels, features):
    scores = suspicion(pool_of(features, labels, 4))
    assert scores.shape == (len(labels),)
    assert ((scores >= 0) & (scores < 0.5)).all()


def test_another_view_and_more_votes_count():
    noise = np.random.default_rng(1).standard_normal((500, 8))
    pool = pool_of(noise, LABELS, 4)
    assert average_precision_score(WRONG, review(pool).suspicion) < 0.4
    assert average_precision_score(WRONG, review(pool, views=[FEATURES]).suspicion) > 0.8

    pool = pool_of(FEATURES, LABELS, 4)
    worst = review(pool).suspicion.argmax()
    votes = [[worst, annotator, LABELS[worst]] for annotator in range(8)]
    assert review(pool, votes=votes).suspicion[worst] < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_second_opinions_on_the_worst_labels_do_not_spoil_the_judgement_of_the_rest(seed):
    features, truth = blobs(400, 8, spread=0.9, seed=seed)
    labels = answers(truth[:200], 0.8, 8, seed)
    pool, wrong = pool_of(features, labels, 8), labels != truth[:200]
    before = review(pool).suspicion
    worst = [row for row in np.argsort(-before) if wrong[row]][:6]
    votes = [(row, 0, label) for row, label in enumerate(labels)]
    after = review(pool, votes=votes + [(row, 0, truth[row]) for row in worst]).suspicion
    assert np.corrcoef(before, after)[0, 1] > 0.97
