import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from al_lightning.numerics import sources
from al_lightning.quality import belief, suspicion
from al_lightning.quality.suspects import review
from al_lightning.selectors import Pool
from tests.quality.crowds import answers, blobs, pool_of

FEATURES, TRUTH = blobs(500, 4)
LABELS = answers(TRUTH[:200], 0.8, 4)
WRONG = TRUTH[:200] != LABELS


def test_wrong_labels_come_first_with_their_true_class():
    found = review(pool_of(FEATURES, LABELS, 4))
    assert average_precision_score(WRONG, found.suspicion) > 0.95
    assert np.mean(found.likelier[WRONG] == TRUTH[:200][WRONG]) > 0.9
    assert (found.likelier != LABELS).all()
    assert found.suspicion.mean() == pytest.approx(WRONG.mean(), abs=0.04)
    assert review(pool_of(FEATURES, TRUTH[:200], 4)).suspicion.mean() < 0.02


def test_right_labels_of_classes_that_overlap_are_seldom_suspected():
    features, truth = blobs(1000, 4, spread=1.0, width=30)
    assert np.mean(review(pool_of(features, truth[:500], 4)).suspicion > 0.3) < 0.02


def test_a_stray_label_is_suspected_though_it_is_the_only_one_of_its_class():
    labels = np.where(np.arange(200) == 7, 4, TRUTH[:200])
    assert review(pool_of(FEATURES, labels, 5)).suspicion.argmax() == 7


def test_random_labels_are_not_predicted_from_themselves():
    random = np.random.default_rng(0)
    features, labels = random.standard_normal((300, 400)), random.integers(2, size=300)
    found = belief.Belief.of_pool(pool_of(features, labels, 2), None)
    assert np.mean(found.prior.argmax(axis=1) == labels) < 0.58
    kernel = found.ensemble.sources[sources.KERNEL]
    assert np.mean(kernel.scores(torch.arange(300)).argmax(dim=1).numpy() == labels) > 0.7
    seen = labels[np.random.default_rng(0).permutation(300)]
    for source in found.ensemble.sources.values():
        assert np.mean(source.held_out.argmax(dim=1).numpy() == seen) < 0.58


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
        (belief, "SAMPLE_SIZE", 100),
        (belief, "_MAX_SPREAD", 100),
        (sources, "SAMPLE_SIZE", 100),
        (sources, "MAX_FITTED", 150),
        (sources, "_DIMENSIONS", 7),
    ]:
        monkeypatch.setattr(module, name, limit)
    assert average_precision_score(WRONG, suspicion(pool_of(FEATURES, LABELS, 4))) > 0.85


@pytest.mark.parametrize("labels", [[], [1], [1, 1], [0, 1, 2]])
@pytest.mark.parametrize("features", [FEATURES[:3], np.zeros((3, 2)), FEATURES[:3, :1]])
def test_the_smallest_pools(labels, features):
    scores = suspicion(pool_of(features, labels, 4))
    assert scores.shape == (len(labels),)
    assert ((scores >= 0) & (scores < 0.5)).all()


def test_useless_features_find_nothing_and_more_votes_count():
    noise = np.random.default_rng(1).standard_normal((500, 8))
    pool = pool_of(noise, LABELS, 4)
    assert average_precision_score(WRONG, review(pool).suspicion) < 0.4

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
