import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import binom, binomtest, chisquare, norm

from al_lightning.quality.audit import draw_audit, estimate_accuracy

HUGE = 10**9  # a pool so large that the labelled rows count for nothing


def pool(size, sharpness, seed):
    """Logits that favour class 0, and true classes that agree more often at a wider margin."""
    random = np.random.default_rng(seed)
    margins = random.exponential(sharpness, size)
    truth = (random.random(size) > expit(margins)).astype(int)
    return np.stack([margins, np.zeros(size)], axis=1), truth


def plain_estimate(right, count):
    """The estimate when the margins say nothing."""
    audit = {row: int(row >= right) for row in range(count)}
    return estimate_accuracy(np.tile([1.0, 0], (count, 1)), audit=audit, trained={}, pool_size=HUGE)


def test_each_place_in_the_draw_is_uniform_over_what_is_not_taken():
    draws = np.array([draw_audit(8, 3, taken={1, 4}, seed=seed)[0] for seed in range(1200)])
    for place in draws.T:
        counts = np.bincount(place, minlength=8)
        assert counts[[1, 4]].sum() == 0
        assert chisquare(np.delete(counts, [1, 4])).pvalue > 0.001
    assert draw_audit(8, 3, taken={1, 4}, seed=0)[1] == 0.5


def test_an_audit_that_grows_goes_on_where_it_stopped():
    first, _ = draw_audit(50, 5, seed=-3)
    assert first + draw_audit(50, 4, taken=first, seed=-3)[0] == draw_audit(50, 9, seed=-3)[0]
    assert draw_audit(3, 5, taken=[0, 2], seed=0) == ([1], 1.0)
    assert draw_audit(1, 5, taken=[0], seed=0)[0] == []


def test_the_estimate_matches_a_general_optimiser():
    logits, truth = pool(400, 2, seed=0)
    audit, trained, rest = np.split(np.arange(400), [60, 100])
    ranks = (logits[:, :1] > logits[rest, 0]).mean(axis=1) + np.isin(range(400), rest) / 600
    score = norm.ppf((ranks * 60 + 0.5) / 61)

    def loss(beta):
        signed = (beta[0] + beta[1] * score[audit]) * (1 - 2 * truth[audit])
        return np.logaddexp(0, -signed).sum() + (beta[1] - 1) ** 2 / 2

    a, b = minimize(loss, [0, 0]).x
    expected = (np.sum(truth[:100] == 0) + expit(a + b * score[rest]).sum()) / 400
    found = estimate_accuracy(
        logits, audit={i: truth[i] for i in audit}, trained={i: truth[i] for i in trained}
    )
    assert found.value == pytest.approx(expected, abs=1e-4)
    assert (found.right, found.audited) == (np.sum(truth[audit] == 0), 60)


def test_without_margins_the_interval_is_wilsons():
    wilson = binomtest(70, 100).proportion_ci(method="wilson")
    assert plain_estimate(70, 100)[:3] == pytest.approx((0.7, *wilson), abs=1e-6)


@pytest.mark.parametrize("count", [5, 20, 100])
def test_exact_coverage_holds_up_to_perfect_accuracy(count):
    _, low, high, *_ = np.array([plain_estimate(right, count) for right in range(count + 1)]).T
    accuracy = 1 - np.geomspace(1e-4, 0.5, 500)[:, None]
    chances = binom.pmf(np.arange(count + 1), count, accuracy)
    coverage = (chances * ((low <= accuracy) & (accuracy <= high))).sum(axis=1)
    assert coverage[accuracy[:, 0] > 0.9].min() > 0.93  # Wilson's falls to 0.84
    assert coverage.min() > 0.91  # a count of a few labels is coarse, for Wilson's as well


@pytest.mark.parametrize("sharpness", [1, 4, 30])
def test_it_covers_after_selection_and_is_narrower_than_wilsons(sharpness):
    covered, widths = [], []
    for seed in range(150):
        logits, truth = pool(1000, sharpness, seed)
        picks = logits[:, 0].argsort()[:100]  # labelled before the audit began, and memorised
        truth[picks] = 0
        rows, _ = draw_audit(1000, 50, taken=picks, seed=seed)
        found = estimate_accuracy(
            logits, audit={i: truth[i] for i in rows}, trained=dict.fromkeys(picks, 0)
        )
        wilson = binomtest(found.right, 50).proportion_ci(method="wilson")
        assert 0 <= found.low <= found.value <= found.high <= 1
        covered.append(found.low <= np.mean(truth == 0) <= found.high)
        widths.append(found.high - found.low - (wilson.high - wilson.low))
    assert np.mean(covered) >= 0.93
    assert np.mean(widths) < 0


def test_the_audit_may_hold_the_only_error_of_the_pool():
    logits, _ = pool(2000, 4, seed=0)
    found = estimate_accuracy(logits, audit=dict.fromkeys(range(300), 0) | {0: 1}, trained={})
    assert found.high == 1999 / 2000


def test_a_pool_that_is_all_labelled_is_counted_exactly():
    found = estimate_accuracy(np.eye(4), audit={0: 0, 1: 0}, trained={2: 2, 3: 3})
    assert found == (0.75, 0.75, 0.75, 1, 2)


def test_the_form_and_scale_of_the_logits_do_not_matter():
    logits, truth = pool(200, 2, seed=1)
    labels = {"audit": dict(enumerate(truth[:30])), "trained": {}}
    half = torch.tensor(logits, requires_grad=True).bfloat16()
    masked = np.pad(8 * half.double().numpy(force=True), [(0, 0), (0, 1)], constant_values=-np.inf)
    assert estimate_accuracy(half, **labels) == pytest.approx(estimate_accuracy(masked, **labels))


def test_there_is_no_estimate_without_answers_or_from_a_broken_model():
    assert estimate_accuracy(np.eye(3), audit={}, trained={0: 0}) is None
    assert estimate_accuracy([[1, 0], [np.nan, 0]], audit={0: 0}, trained={}) is None


def test_an_audit_that_was_trained_on_is_refused():
    with pytest.raises(ValueError, match="Row 1 is in the audit and was trained on"):
        estimate_accuracy(np.eye(3), audit={1: 1}, trained={1: 1})
